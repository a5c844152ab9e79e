//! What the server says of itself, to clients, to other servers and on the monitor.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::SystemTime;

use arc_swap::ArcSwap;

use crate::auth::Security;
use crate::nats::Info;
use crate::net::Peer;

pub(crate) struct ServerInfo {
    pub(crate) id: String,
    pub(crate) name: String,
    pub(crate) cluster: Option<String>,
    pub(crate) started: SystemTime,
    /// The client port.
    pub(crate) address: Option<SocketAddr>,
    pub(crate) websocket_address: Option<SocketAddr>,
    pub(crate) max_connections: usize,
    pub(crate) max_payload: usize,
    pub(crate) max_control_line: usize,
    pub(crate) client_buffer: usize,
    pub(crate) total_buffer: usize,
    pub(crate) has_jetstream: bool,
    pub(crate) client_urls: ArcSwap<ClientUrls>,
    pub(crate) auth_required: AtomicBool,
    pub(crate) tls_required: AtomicBool,
    pub(crate) is_lame_duck: AtomicBool,
}

/// The addresses at which clients can reach the cluster.
#[derive(Default, PartialEq, Eq)]
pub(crate) struct ClientUrls {
    pub own: Option<String>,
    pub others: BTreeSet<String>,
}

impl ServerInfo {
    /// The `INFO` line for one client.
    pub(crate) fn line(
        &self,
        security: &Security,
        client_id: u64,
        peer: Peer,
        is_websocket: bool,
    ) -> Vec<u8> {
        let is_remote = peer.pid().is_none();
        let address = if is_websocket { self.websocket_address } else { self.address };
        let address = address.unwrap_or(SocketAddr::from((Ipv4Addr::UNSPECIFIED, 0)));
        let (urls, ldm) = (self.client_urls.load(), self.is_lame_duck.load(Relaxed));
        // The members' client ports are of no use to a browser.
        let urls = urls.own.iter().filter(|_| !ldm).chain(&urls.others).filter(|_| !is_websocket);
        let info = Info {
            server_id: &self.id,
            server_name: &self.name,
            host: address.ip(),
            port: address.port(),
            max_payload: self.max_payload,
            client_id,
            client_ip: peer.address().ip(),
            jetstream: self.has_jetstream,
            auth_required: security.access.is_required(),
            tls_required: is_remote && security.tls.is_required,
            tls_verify: is_remote && security.tls.requires_certificate,
            ldm,
            cluster: self.cluster.as_deref(),
            connect_urls: urls.cloned().collect(),
        };
        info.line()
    }
}
