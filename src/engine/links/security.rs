//! The credentials and certificates of routes and leaf links. A reload replaces them whole.

use std::io;

use super::Port;
use super::config::{LinksConfig, PortConfig};
use crate::client::{Access, User};
use crate::engine::error::Error;
use crate::engine::transport::Transport;
use crate::remote::{Credentials, Endpoint};

pub(in crate::engine) struct LinkSecurity {
    cluster: PortSecurity,
    leaf: PortSecurity,
    /// For routes whose URLs have none, such as those that gossip names.
    route_credentials: Credentials,
    #[cfg(feature = "tls")]
    route_tls: Option<crate::engine::Tls>,
}

pub(in crate::engine) struct PortSecurity {
    pub access: Access,
    #[cfg(feature = "tls")]
    tls: Option<std::sync::Arc<rustls::ServerConfig>>,
    pub requires_tls: bool,
    pub requires_certificate: bool,
}

impl LinkSecurity {
    pub fn load(config: &LinksConfig) -> Result<Self, Error> {
        let own = match (&config.cluster.user, &config.cluster.password) {
            (Some(name), Some(password)) if !password.is_hash() => {
                Some(Credentials::User { name: name.clone(), password: password.0.clone() })
            }
            _ => None,
        };
        let mut in_urls = config.cluster.dial.iter().map(Endpoint::credentials);
        let in_a_url = in_urls.find(|credentials| **credentials != Credentials::None);
        // Files that cannot be used are found now, though each dial reads them afresh.
        #[cfg(feature = "tls")]
        for hub in config.leaf.dial.iter().filter(|hub| hub.requires_tls) {
            hub.clone().tls_session().map_err(|error| Error::Config(format!("{hub}: {error}")))?;
        }
        Ok(Self {
            cluster: PortSecurity::load(&config.cluster, "cluster")?,
            leaf: PortSecurity::load(&config.leaf, "leaf")?,
            route_credentials: own.or_else(|| in_a_url.cloned()).unwrap_or_default(),
            #[cfg(feature = "tls")]
            route_tls: config.cluster.tls.clone(),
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
            ("TLS on routes", self.cluster.requires_tls),
            ("the authentication of leaves", self.leaf.access.is_required()),
            ("TLS for leaves", self.leaf.requires_tls),
            ("the certificates of leaves", self.leaf.requires_certificate),
        ]
    }

    /// Adds what every member presents to another.
    pub(super) fn equip_route(&self, mut member: Endpoint) -> Endpoint {
        if *member.credentials() == Credentials::None {
            member = member.with_credentials(self.route_credentials.clone());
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
    fn load(config: &PortConfig, name: &str) -> Result<Self, Error> {
        let user = config.user.as_ref().zip(config.password.as_ref());
        let user = user.map(|(user, password)| User::new(user, &password.0));
        let access = Access::new(None, user.as_slice())
            .map_err(|cause| Error::Config(format!("{name}_password: {cause}")))?;
        #[cfg(feature = "tls")]
        return Ok(Self {
            access,
            tls: config.tls.as_ref().map(crate::engine::Tls::load).transpose()?,
            requires_tls: config.tls.is_some(),
            requires_certificate: config.tls.as_ref().is_some_and(|tls| tls.client_ca.is_some()),
        });
        #[cfg(not(feature = "tls"))]
        Ok(Self { access, requires_tls: false, requires_certificate: false })
    }

    /// Starts TLS on an accepted connection, if it is required.
    pub(super) fn protect(&self, _transport: &mut Transport) -> io::Result<()> {
        #[cfg(feature = "tls")]
        if let Some(config) = &self.tls {
            return _transport.start_tls(config);
        }
        Ok(())
    }
}
