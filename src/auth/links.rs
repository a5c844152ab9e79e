//! The credentials and certificates of routes and leaf links. A reload replaces them whole.

use std::net::SocketAddr;

use super::{Access, Secret, User};
use crate::error::Error;
#[cfg(feature = "tls")]
use crate::net::tls::Tls;
use crate::net::{Credentials, Endpoint, PortTls};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Port {
    Cluster,
    Leaf,
}

/// One kind of link: where it is accepted and from whom, and whom this server dials.
#[derive(Clone, Debug, Default)]
pub(crate) struct PortSettings {
    pub listen: Option<SocketAddr>,
    pub advertise: Option<String>,
    pub user: Option<String>,
    pub password: Option<Secret>,
    #[cfg(feature = "tls")]
    pub tls: Option<Tls>,
    #[cfg(feature = "tls")]
    pub is_tls_first: bool,
    pub dial: Vec<Endpoint>,
}

impl PortSettings {
    /// Whether it asks a peer for a password or a certificate of its own.
    pub fn is_guarded(&self) -> bool {
        #[cfg(feature = "tls")]
        if self.tls.as_ref().is_some_and(|tls| tls.client_ca.is_some()) {
            return true;
        }
        self.user.is_some()
    }
}

pub(crate) struct LinkSecurity {
    cluster: PortSecurity,
    leaf: PortSecurity,
    pub is_cluster_trusted: bool,
    /// The URLs of `routes` and `leaves`, with the credentials and the trust that now go with them.
    dialled: Vec<(Port, Endpoint)>,
    /// For routes whose URLs have none, such as those that gossip names.
    route_credentials: Option<Credentials>,
    #[cfg(feature = "tls")]
    route_tls: Option<Tls>,
}

pub(crate) struct PortSecurity {
    pub access: Access,
    pub tls: PortTls,
}

impl LinkSecurity {
    pub fn load(
        cluster: &PortSettings,
        leaf: &PortSettings,
        is_cluster_trusted: bool,
    ) -> Result<Self, Error> {
        let own = match (&cluster.user, &cluster.password) {
            (Some(name), Some(password)) if !password.is_hash() => {
                Some(Credentials::User { name: name.clone(), password: password.0.clone() })
            }
            _ => None,
        };
        // Files that cannot be used are found now, though each dial reads them afresh.
        #[cfg(feature = "tls")]
        for hub in leaf.dial.iter().filter(|hub| hub.requires_tls) {
            hub.clone().tls_session().map_err(|error| Error::Config(format!("{hub}: {error}")))?;
        }
        let routes = cluster.dial.iter().map(|url| (Port::Cluster, url.clone()));
        let hubs = leaf.dial.iter().map(|url| (Port::Leaf, url.clone()));
        Ok(Self {
            dialled: routes.chain(hubs).collect(),
            cluster: PortSecurity::load(cluster, "cluster")?,
            leaf: PortSecurity::load(leaf, "leaf")?,
            is_cluster_trusted,
            route_credentials: own,
            #[cfg(feature = "tls")]
            route_tls: cluster.tls.clone(),
        })
    }

    pub fn port(&self, port: Port) -> &PortSecurity {
        match port {
            Port::Cluster => &self.cluster,
            Port::Leaf => &self.leaf,
        }
    }

    /// Each kind of protection, and whether it is in force.
    pub fn protections(&self) -> [(&'static str, bool); 5] {
        [
            ("the authentication of routes", self.cluster.access.is_required()),
            ("TLS on routes", self.cluster.tls.is_required),
            ("the authentication of leaves", self.leaf.access.is_required()),
            ("TLS for leaves", self.leaf.tls.is_required),
            ("the certificates of leaves", self.leaf.tls.requires_certificate),
        ]
    }

    /// Readies these settings to replace `old`.
    pub fn prepare_reload(&mut self, old: &Self) -> Result<(), Error> {
        for (port, url) in &old.dialled {
            match self.configured(*port, url) {
                Some(new) if url.requires_tls && !self.dial_as(*port, new).requires_tls => {
                    return Err(Error::Config(format!(
                        "a reload cannot turn off TLS to {url}; if that is meant, restart the server"
                    )));
                }
                Some(_) => {}
                // It is dialled until the next start.
                None => self.dialled.push((*port, url.clone())),
            }
        }
        self.cluster.access.inherit(&old.cluster.access);
        self.leaf.access.inherit(&old.leaf.access);
        Ok(())
    }

    /// The credentials and the trust with which a peer's URL is now dialled.
    pub fn dial_as(&self, port: Port, url: &Endpoint) -> Endpoint {
        let url = self.configured(port, url).unwrap_or(url).clone();
        if port == Port::Cluster { self.with_cluster_identity(url) } else { url }
    }

    fn configured(&self, port: Port, url: &Endpoint) -> Option<&Endpoint> {
        let mut urls = self.dialled.iter().filter(|it| it.0 == port).map(|it| &it.1);
        urls.find(|it| it.has_same_address(url))
    }

    /// Adds what every member presents to another.
    fn with_cluster_identity(&self, mut member: Endpoint) -> Endpoint {
        if *member.credentials() == Credentials::None {
            let routes = self.dialled.iter().filter(|it| it.0 == Port::Cluster);
            let in_urls = routes.map(|(_, url)| url.credentials());
            let mut known = self.route_credentials.iter().chain(in_urls);
            let credentials = known.find(|credentials| **credentials != Credentials::None);
            member = member.with_credentials(credentials.cloned().unwrap_or_default());
        }
        #[cfg(feature = "tls")]
        if let Some(tls) = &self.route_tls {
            member = tls.client_ca.iter().fold(member, |member, path| member.tls_ca(path));
            member = member.tls_identity(&tls.certificate, &tls.key);
        }
        member
    }
}

impl PortSecurity {
    fn load(config: &PortSettings, name: &str) -> Result<Self, Error> {
        let user = config.user.as_ref().zip(config.password.as_ref());
        let user = user.map(|(user, password)| User::new(user, &password.0));
        let access = Access::new(None, user.as_slice())
            .map_err(|cause| Error::Config(format!("{name}_password: {cause}")))?;
        Ok(Self {
            access,
            #[cfg(feature = "tls")]
            tls: PortTls::load(config.tls.as_ref(), config.is_tls_first)?,
            #[cfg(not(feature = "tls"))]
            tls: PortTls::default(),
        })
    }
}
