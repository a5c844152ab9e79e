//! What this server says of itself in a link's `INFO`.

use std::net::{IpAddr, SocketAddr};
use std::time::UNIX_EPOCH;

use super::LinkAgent;
use crate::auth::Port;
use crate::link::LinkId;
use crate::link::identity::{feed_keys, other_feed_keys};
use crate::link::settings::parse_host_port;
use crate::link::wire::Info;
use crate::nats;
use crate::supervisor::Phase;

impl LinkAgent {
    pub(super) fn route_info(&self, own_ip: IpAddr, has_addresses: bool) -> Info {
        let info = self.own_info(Port::Cluster, own_ip);
        let info = Info { proto: 2, lnoc: true, lnocu: true, ..info };
        if self.context.supervisor.has_reached(Phase::LameDuck) {
            // No addresses: nats-server offers those of a first INFO, whatever its `ldm`.
            return Info { ldm: true, ..info };
        }
        if !has_addresses {
            return info;
        }
        Info {
            connect_urls: self.client_url(own_ip).into_iter().collect(),
            leafnode_urls: self.url(Port::Leaf, own_ip).map(|url| vec![url]),
            ..info
        }
    }

    pub(super) fn hub_info(&self, link: LinkId, own_ip: IpAddr) -> Info {
        let urls = self.url(Port::Leaf, own_ip).into_iter().chain(self.leaf_urls.iter().cloned());
        let info = self.own_info(Port::Leaf, own_ip);
        Info { proto: 1, client_id: link, leafnode_urls: Some(urls.collect()), ..info }
    }

    /// To a nats-server, a member's lame duck mode means only that its address is offered no more.
    pub(super) fn withdrawal(&self, own_ip: IpAddr) -> Info {
        Info { ldm: true, ..self.route_info(own_ip, false) }
    }

    fn own_info(&self, port: Port, own_ip: IpAddr) -> Info {
        let (server, security) = (&self.context.server, self.context.security.load());
        let (guard, config) = (security.links.port(port), &self.context.settings);
        let address = self.url(port, own_ip).as_deref().and_then(parse_host_port);
        let advertised = config.cluster.advertise.as_ref().filter(|_| port == Port::Cluster);
        Info {
            server_id: server.id.clone(),
            server_name: server.name.clone(),
            version: nats::COMPATIBLE_VERSION.to_owned(),
            cluster: config.cluster_name().to_owned(),
            port: address.as_ref().map_or(0, |address| address.port),
            host: address.map(|address| address.host).unwrap_or_default(),
            ip: advertised.map(route_scheme).unwrap_or_else(|| self.bound_route_url(port)),
            max_payload: server.max_payload as u64,
            headers: true,
            labelcast_patterns: true,
            labelcast_link_payload: self.context.limits.payload_bytes,
            labelcast_positions: true,
            labelcast_feeds: feed_keys(&self.context.feeds),
            labelcast_other_feeds: other_feed_keys(&self.context.feeds),
            labelcast_started: self.started_micros(),
            auth_required: guard.access.is_required()
                || port == Port::Leaf && security.access.is_required(),
            tls_required: guard.tls.is_required,
            tls_verify: guard.tls.requires_certificate,
            ..Info::default()
        }
    }

    pub(super) fn started_micros(&self) -> u64 {
        let since_1970 = self.context.server.started.duration_since(UNIX_EPOCH);
        since_1970.unwrap_or_default().as_micros() as u64
    }

    /// A listener on one address must be dialled there, wherever this end's connections come from.
    fn bound_route_url(&self, port: Port) -> String {
        let address = self.address(port).filter(|it| !it.ip().is_unspecified());
        address.filter(|_| port == Port::Cluster).map(route_scheme).unwrap_or_default()
    }

    fn url(&self, port: Port, own_ip: IpAddr) -> Option<String> {
        let config = &self.context.settings;
        let advertised = if port == Port::Leaf { &config.leaf } else { &config.cluster };
        Some(reachable(self.address(port)?, &advertised.advertise, own_ip))
    }

    pub(super) fn client_url(&self, own_ip: IpAddr) -> Option<String> {
        let advertised = &self.context.settings.client_advertise;
        Some(reachable(self.context.server.address?, advertised, own_ip))
    }
}

fn reachable(mut listener: SocketAddr, advertised: &Option<String>, own_ip: IpAddr) -> String {
    if listener.ip().is_unspecified() {
        listener.set_ip(own_ip);
    }
    advertised.clone().unwrap_or_else(|| listener.to_string())
}

pub(super) fn route_scheme(address: impl std::fmt::Display) -> String {
    format!("nats-route://{address}/")
}
