//! The credentials and TLS settings of every listener, as one value that a reload replaces.

use std::sync::{Arc, RwLock};

use arc_swap::ArcSwap;

use super::{Access, AllowedPages, LinkSecurity, Port};
use crate::error::Error;
use crate::net::PortTls;

/// The settings in force. A reload replaces them whole.
pub(crate) type SharedSecurity = Arc<ArcSwap<Security>>;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Listener {
    Client,
    Cluster,
    Leaf,
}

impl From<Port> for Listener {
    fn from(port: Port) -> Self {
        if port == Port::Cluster { Self::Cluster } else { Self::Leaf }
    }
}

pub(crate) struct Security {
    pub(crate) access: Access,
    pub(crate) tls: PortTls,
    pub(crate) links: LinkSecurity,
    pub(crate) pages: AllowedPages,
    /// How many reloads have gone before.
    pub(crate) generation: u64,
    /// An agent that admits connections holds this for reading during each turn, and a reload for
    /// writing. So all that the old settings admitted reach the control thread before its review.
    pub(crate) turn_lock: Arc<RwLock<()>>,
}

impl Security {
    pub(crate) fn new(
        access: Access,
        tls: PortTls,
        links: LinkSecurity,
        pages: AllowedPages,
    ) -> Self {
        Self { access, tls, links, pages, generation: 0, turn_lock: Arc::default() }
    }

    pub(crate) fn access_of(&self, listener: Listener) -> &Access {
        let leaves = &self.links.port(Port::Leaf).access;
        match listener {
            Listener::Cluster => &self.links.port(Port::Cluster).access,
            Listener::Leaf if leaves.is_required() => leaves,
            // As in nats-server, a leaf is otherwise held to what clients are.
            Listener::Leaf | Listener::Client => &self.access,
        }
    }

    pub(super) fn tls_of(&self, listener: Listener) -> &PortTls {
        match listener {
            Listener::Client => &self.tls,
            Listener::Cluster => &self.links.port(Port::Cluster).tls,
            Listener::Leaf => &self.links.port(Port::Leaf).tls,
        }
    }

    /// The keys whose files hold something else than they did.
    pub(crate) fn renewed_certificates(&self, old: &Self) -> Vec<&'static str> {
        let ports = [
            (Listener::Client, ["tls_cert", "tls_client_ca"]),
            (Listener::Cluster, ["cluster_tls_cert", "cluster_tls_ca"]),
            (Listener::Leaf, ["leaf_tls_cert", "leaf_tls_client_ca"]),
        ];
        let renewed = ports.into_iter().flat_map(|(port, keys)| {
            let [old, new] = [old, self].map(|security| security.tls_of(port).digests);
            (0..keys.len()).filter(move |&file| old[file] != new[file]).map(move |file| keys[file])
        });
        renewed.collect()
    }

    /// Readies these settings to replace `old`. A file that was cut short must not open the
    /// server, so a reload may remove no kind of protection.
    pub(crate) fn prepare_reload(&mut self, old: &Self) -> Result<(), Error> {
        let protections = [
            ("authentication", old.access.is_required(), self.access.is_required()),
            ("TLS", old.tls.is_required, self.tls.is_required),
            ("client certificates", old.tls.requires_certificate, self.tls.requires_certificate),
        ];
        let of_links = old.links.protections().into_iter().zip(self.links.protections());
        let mut protections =
            protections.into_iter().chain(of_links.map(|((name, had), (_, has))| (name, had, has)));
        if let Some((name, ..)) = protections.find(|(_, had, has)| *had && !has) {
            return Err(Error::Config(format!(
                "a reload cannot turn off {name}; if that is meant, restart the server"
            )));
        }
        self.links.prepare_reload(&old.links)?;
        self.access.inherit(&old.access);
        (self.generation, self.turn_lock) = (old.generation + 1, Arc::clone(&old.turn_lock));
        Ok(())
    }
}
