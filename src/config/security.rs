//! Loads the users and certificates that the settings name, and looks for ports left unguarded.

use std::net::SocketAddr;

use super::Config;
use crate::auth::{Access, AllowedPages, LinkSecurity, Port, Security};
use crate::error::Error;
use crate::link::LinkSettings;
use crate::net::PortTls;

impl Config {
    pub(crate) fn load_security(&self) -> Result<Security, Error> {
        let access = Access::new(self.token.as_ref(), &self.users).map_err(Error::Config)?;
        let LinkSettings { cluster, leaf, .. } = &self.link_settings();
        let links = LinkSecurity::load(cluster, leaf, self.cluster_trusted)?;
        #[cfg(feature = "tls")]
        let tls = PortTls::load(self.tls.as_ref(), self.tls_first)?;
        #[cfg(not(feature = "tls"))]
        let tls = PortTls::default();
        for (prefix, is_first, tls) in [
            ("tls", self.tls_first, &tls),
            ("leaf_tls", self.leaf_tls_first, &links.port(Port::Leaf).tls),
        ] {
            if is_first && !tls.is_required {
                let cure = format!("set {prefix}_cert and {prefix}_key too");
                return Err(Error::Config(format!("{prefix}_first needs TLS; {cure}")));
            }
        }
        let pages = AllowedPages::new(&self.websocket_origins).map_err(Error::Config)?;
        Ok(Security::new(access, tls, links, pages))
    }

    /// Refuses a link port that would be a way round the clients' authentication. The ports are
    /// those of `listening`, since a reload leaves them open whatever its own settings say.
    pub(crate) fn check_link_ports(&self, listening: &Self) -> Result<(), Error> {
        let LinkSettings { cluster, leaf, .. } = &self.link_settings();
        let (has_passwords, verifies_clients) = (self.has_credentials(), self.verifies_clients());
        let guards_clients = has_passwords || verifies_clients;
        let admits_any_route = listening.cluster_listen.is_some() && !cluster.is_guarded();
        let complaint = if guards_clients && admits_any_route && !self.cluster_trusted {
            "cluster_listen would let anyone read and publish as a route, though clients must \
             authenticate; set cluster_user and cluster_password, or cluster_tls_cert, or set \
             cluster_trusted if only members can reach it"
        } else if has_passwords
            && listening.cluster_listen.is_some()
            && self.clients_pass_as_members()
            && !self.cluster_trusted
        {
            "an authority in cluster_tls_ca is also in tls_client_ca, so a client could read and \
             publish as a route, without its password; set cluster_user and cluster_password, or \
             give the members an authority of their own"
        } else if verifies_clients && listening.leaf_listen.is_some() && !leaf.is_guarded() {
            // A leaf inherits the clients' passwords, but not another port's TLS.
            "leaf_listen would admit peers without the certificate that tls_client_ca asks of \
             clients; set leaf_tls_client_ca, or leaf_user and leaf_password"
        } else {
            return Ok(());
        };
        Err(Error::Config(complaint.to_owned()))
    }

    /// Whether a client's certificate is all that a route needs.
    fn clients_pass_as_members(&self) -> bool {
        #[cfg(feature = "tls")]
        if let (Some(clients), Some(members)) = (&self.tls, &self.cluster_tls)
            && self.cluster_user.is_none()
            // A file that cannot be read is reported when it is loaded.
            && let (Ok(Some(clients)), Ok(Some(members))) =
                (clients.authorities(), members.authorities())
        {
            return clients.overlaps(&members);
        }
        false
    }

    pub(super) fn has_credentials(&self) -> bool {
        self.token.is_some() || !self.users.is_empty()
    }

    pub(super) fn verifies_clients(&self) -> bool {
        #[cfg(feature = "tls")]
        return self.tls.as_ref().is_some_and(|tls| tls.client_ca.is_some());
        #[cfg(not(feature = "tls"))]
        false
    }

    /// The monitor's address is that of `listening`, since a reload does not move it.
    pub(crate) fn may_show_subscriptions(&self, listening: &Self) -> bool {
        self.monitor_subscriptions || listening.monitor.filter(is_exposed).is_none()
    }

    /// Each with its key.
    pub(super) fn exposed_client_ports(&self) -> impl Iterator<Item = (&'static str, SocketAddr)> {
        let ports = [("listen", self.listen), ("websocket_listen", self.websocket_listen)];
        ports.into_iter().filter_map(|(key, address)| Some((key, address.filter(is_exposed)?)))
    }

    pub(crate) fn warn_if_exposed(&self, security: &Security) {
        let is_open = !(security.access.is_required() || security.tls.requires_certificate);
        for (_, address) in self.exposed_client_ports().filter(|_| is_open) {
            tracing::warn!(
                %address,
                "anyone who reaches this address may publish and subscribe, as there is no \
                 authentication; set a token or users, or listen on loopback"
            );
        }
        for (port, address, cure) in [
            (Port::Cluster, self.cluster_listen, "cluster_user or cluster_tls_cert"),
            (Port::Leaf, self.leaf_listen, "leaf_user or leaf_tls_client_ca"),
        ] {
            let guard = security.links.port(port);
            let is_guarded = guard.access.is_required()
                || guard.tls.requires_certificate
                || port == Port::Leaf && security.access.is_required()
                || port == Port::Cluster && security.links.is_cluster_trusted;
            if let Some(address) = address.filter(is_exposed)
                && !is_guarded
            {
                tracing::warn!(
                    %address,
                    "anyone who reaches this address may link to the server, and then publish and \
                     subscribe, as there is no authentication; set {cure}"
                );
            }
        }
    }
}

pub(super) fn is_exposed(address: &SocketAddr) -> bool {
    !address.ip().to_canonical().is_loopback()
}
