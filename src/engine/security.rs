//! The users and certificates in force. A reload replaces them whole.

use std::io;

use super::config::Config;
use super::error::Error;
use super::links::{LinkSecurity, Port};
use super::transport::Transport;
use crate::client::Access;

pub(super) struct Security {
    pub(super) access: Access,
    #[cfg(feature = "tls")]
    tls: Option<std::sync::Arc<rustls::ServerConfig>>,
    pub(super) requires_tls: bool,
    pub(super) requires_certificate: bool,
    pub(super) links: LinkSecurity,
}

impl Security {
    pub(super) fn load(config: &Config) -> Result<Self, Error> {
        let access = Access::new(config.token.as_ref(), &config.users).map_err(Error::Config)?;
        let links = LinkSecurity::load(&config.links)?;
        #[cfg(feature = "tls")]
        return Ok(Self {
            access,
            links,
            tls: config.tls.as_ref().map(super::tls::Tls::load).transpose()?,
            requires_tls: config.tls.is_some(),
            requires_certificate: config.tls.as_ref().is_some_and(|tls| tls.client_ca.is_some()),
        });
        #[cfg(not(feature = "tls"))]
        Ok(Self { access, links, requires_tls: false, requires_certificate: false })
    }

    /// Readies these settings to replace `old`. A file that was cut short must not open the
    /// server, so a reload may remove no kind of protection.
    pub(super) fn succeed(&self, old: &Self) -> Result<(), Error> {
        let protections = [
            ("authentication", old.access.is_required(), self.access.is_required()),
            ("TLS", old.requires_tls, self.requires_tls),
            ("client certificates", old.requires_certificate, self.requires_certificate),
        ];
        let of_links = old.links.protections().into_iter().zip(self.links.protections());
        let mut protections =
            protections.into_iter().chain(of_links.map(|((name, had), (_, has))| (name, had, has)));
        if let Some((name, ..)) = protections.find(|(_, had, has)| *had && !has) {
            return Err(Error::Config(format!(
                "a reload cannot turn off {name}; if that is meant, restart the server"
            )));
        }
        self.access.inherit(&old.access);
        Ok(())
    }

    pub(super) fn warn_if_exposed(&self, config: &Config) {
        if let Some(address) = config.listen
            && !(address.ip().to_canonical().is_loopback()
                || self.access.is_required()
                || self.requires_certificate)
        {
            tracing::warn!(
                %address,
                "anyone who reaches this address may publish and subscribe, as there is no \
                 authentication; set a token or users, or listen on loopback"
            );
        }
        for (port, address, cure) in [
            (Port::Cluster, config.links.cluster.listen, "cluster_user or cluster_tls_cert"),
            (Port::Leaf, config.links.leaf.listen, "leaf_user or leaf_tls_client_ca"),
        ] {
            let guard = self.links.port(port);
            let is_guarded = guard.access.is_required()
                || guard.requires_certificate
                || port == Port::Leaf && self.access.is_required();
            let is_way_round = port == Port::Cluster && config.unguarded_route_port().is_some();
            if let Some(address) = address
                && (is_way_round || !(is_guarded || address.ip().to_canonical().is_loopback()))
            {
                tracing::warn!(
                    %address,
                    "anyone who reaches this address may link to the server, and then publish and \
                     subscribe, as there is no authentication; set {cure}"
                );
            }
        }
    }

    /// Starts TLS on a new connection, if it is required.
    pub(super) fn protect(&self, _transport: &mut Transport) -> io::Result<()> {
        #[cfg(feature = "tls")]
        if let Some(config) = &self.tls {
            return _transport.start_tls(config);
        }
        Ok(())
    }
}
