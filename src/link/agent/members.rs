//! Who is at the far end of each link, and what each is told of the others.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Instant;

use super::dialler::{Dialler, State};
use super::info::route_scheme;
use super::pending::{PendingLink, own_ip};
use super::{DiallerId, LinkAgent, LinkCommand, LinkId, NewLink, PeerInfo};
use crate::auth::Port;
use crate::client::{ClientUrls, shortened};
use crate::link::handshake::{Failure, Handshake};
use crate::link::identity::feed_keys;
use crate::link::interest::Peer;
use crate::link::settings::parse_host_port;
use crate::link::wire::{Dialect, Info};
use crate::link::{Identity, granted_by, shared_feeds};
use crate::net::{ConnectionPermit, Endpoint};
use crate::router::Permissions;
use crate::router::topology::Side;
use crate::supervisor::Phase;

/// Of the addresses that one member gives for itself, as many as are passed on.
const URLS_PER_MEMBER_MAX: usize = 16;

#[derive(Default)]
pub(super) struct Members(BTreeMap<LinkId, Member>);

struct Member {
    side: Side,
    /// For a leaf, the parts of its `CONNECT` that an `INFO` would have.
    info: Info,
    /// A leaf's own account. One server may link once for each.
    account: String,
    /// This end's address on the link.
    own_ip: IpAddr,
    dialler: Option<DiallerId>,
}

impl Members {
    pub(super) fn route_to(&self, server_id: &str) -> Option<LinkId> {
        self.on(Side::Route).find(|(_, it)| it.info.server_id == server_id).map(|(id, _)| id)
    }

    pub(super) fn routes(&self) -> impl Iterator<Item = &Info> {
        self.on(Side::Route).map(|(_, member)| &member.info)
    }

    pub(super) fn remove(&mut self, id: LinkId) {
        self.0.remove(&id);
    }

    fn on(&self, side: Side) -> impl Iterator<Item = (LinkId, &Member)> {
        self.0.iter().filter(move |(_, it)| it.side == side).map(|(&id, it)| (id, it))
    }

    /// One of the lists in the `INFO` of every other member that is not about to leave.
    fn urls(&self, list: fn(&Info) -> &[String]) -> BTreeSet<String> {
        let staying = self.on(Side::Route).filter(|(_, member)| !member.info.ldm);
        let urls = staying.flat_map(|(_, it)| list(&it.info).iter().take(URLS_PER_MEMBER_MAX));
        urls.filter(|url| parse_host_port(url).is_some()).cloned().collect()
    }
}

impl LinkAgent {
    pub(super) fn check_new_route(&self, peer: &Info) -> Result<(), Failure> {
        self.members.route_to(&peer.server_id).map_or(Ok(()), |link| Err(Failure::Duplicate(link)))
    }

    /// A second link to one cluster would be a loop, and a second to one server replaces the first.
    pub(super) fn check_new_hub(&self, peer: &Info) -> Result<(), Failure> {
        let linked = self.members.on(Side::Up).map(|(id, hub)| (id, &hub.info));
        let under_way =
            self.pending.connections().filter_map(|PendingLink { id, handshake, .. }| {
                (handshake.port == Port::Leaf && handshake.awaits_ack())
                    .then_some((*id, &handshake.info))
            });
        let same = linked.chain(under_way).find(|(_, hub)| {
            hub.server_id == peer.server_id
                || !hub.cluster.is_empty() && hub.cluster == peer.cluster
        });
        same.map_or(Ok(()), |(link, _)| Err(Failure::Duplicate(link)))
    }

    /// Whether an accepted route must be made anew, so that its peer learns this server's addresses.
    /// If so, this end dials.
    pub(super) fn must_link_again(&mut self, link: &PendingLink) -> bool {
        let (info, address, now) = (&link.handshake.info, link.address, Instant::now());
        let has_addresses = self.context.server.address.or(self.address(Port::Leaf)).is_some()
            && !self.context.supervisor.has_reached(Phase::LameDuck);
        if link.has_our_addresses || !has_addresses || !self.jetstream.asks_for_retry(info, now) {
            return false;
        }
        tracing::debug!(peer = %address, "linking again, to tell a nats-server our addresses");
        if let Some(dialler) =
            route_url(&member_url(info, address)).and_then(|it| self.dialler_for(it))
        {
            dialler.expected_id = Some(info.server_id.clone());
            dialler.dial_soon(now);
        }
        true
    }

    /// Hands a link to the control thread, and spreads the word.
    pub(super) fn join(&mut self, link: PendingLink, permit: ConnectionPermit) {
        let own_ip = own_ip(&link.transport).unwrap_or(link.address.ip());
        if link.handshake.port == Port::Cluster {
            self.watch_for_jetstream(&link.handshake.info);
        }
        let admission = Arc::new(self.admission(&link));
        let update = self.update_since_greeting(&link, own_ip);
        let PendingLink { id, mut transport, address, dial, handshake, .. } = link;
        let Handshake { port, input, info, connect, .. } = handshake;
        self.pending.deregister(&mut transport);
        let dialler = dial.map(|(dialler, _)| dialler);
        let side = match (port, dialler) {
            (Port::Cluster, _) => Side::Route,
            (Port::Leaf, Some(_)) => Side::Up,
            (Port::Leaf, None) => Side::Down,
        };
        if side == Side::Down {
            self.replace_leaf(&info, &connect.remote_account);
        }
        let dialect = if side == Side::Route { Dialect::of_route(&info) } else { Dialect::Leaf };
        let cluster = match side {
            Side::Up if info.cluster.is_empty() => &info.server_id,
            _ => &info.cluster,
        };
        let peer = Peer {
            side,
            dialect,
            cluster: cluster.as_bytes().into(),
            isolate: connect.isolate,
            takes_patterns: info.labelcast_patterns,
        };
        let peer_info = PeerInfo {
            server_id: info.server_id.clone(),
            server_name: info.server_name.clone(),
            cluster: info.cluster.clone(),
            version: info.version.clone(),
            takes_headers: info.headers,
            reads_requesters: info.labelcast_link_payload > 0,
            takes_positions: info.labelcast_positions,
            feeds: info.labelcast_feeds.clone(),
            payload_bytes_max: match (info.labelcast_link_payload, side) {
                // A nats-server holds only leaf links to its max_payload, and a leaf does not say it.
                (0, Side::Route) => usize::MAX,
                (0, _) if info.max_payload == 0 => self.context.server.max_payload,
                (0, _) => info.max_payload as usize,
                (bytes, _) => bytes,
            },
            is_dialled: dialler.is_some(),
            grants: if side == Side::Up { granted_by(&info) } else { Permissions::default() },
        };
        let is_twin = side == Side::Route
            && !shared_feeds(&self.context.feeds, Some(&info.labelcast_feeds)).is_empty();
        let own_age = (self.started_micros(), &self.context.server.id);
        let identity = Identity {
            is_senior_twin: is_twin.then(|| (info.labelcast_started, &info.server_id) < own_age),
            name: shortened(&info.server_name),
            id: shortened(&info.server_id),
            cluster: if side == Side::Up { info.cluster.clone() } else { String::new() },
            address: dialler.map(|_| address),
            feeds: info.labelcast_feeds.clone(),
            other_feeds: info.labelcast_other_feeds.clone(),
            takes_positions: info.labelcast_positions,
        };
        let link = NewLink { id, transport, permit, input, peer, address, peer_info, identity };
        self.command(LinkCommand::Join { link: Box::new(link), admission });
        if let Some(update) = update {
            self.command(LinkCommand::Send { id, line: update.line() });
        }

        if let Some(dialler) = dialler.and_then(|dialler| self.diallers.get_mut(&dialler)) {
            dialler.rely_on(id, Instant::now());
        }
        if side == Side::Route {
            self.gossip(id, &info, address, dialler.is_some());
        }
        let account = connect.remote_account;
        self.members.0.insert(id, Member { side, info, account, own_ip, dialler });
        self.note_change(id);
    }

    /// An `INFO` on an established link: an update of the peer itself, or gossip about a newcomer.
    pub(super) fn handle_info(&mut self, link: LinkId, json: &[u8]) {
        let (Some(member), Ok(info)) = (self.members.0.get_mut(&link), Info::parse(json)) else {
            return;
        };
        if member.side == Side::Down {
            return;
        }
        let side = member.side;
        if info.server_id == member.info.server_id {
            member.info.update(info);
            return self.note_change(link);
        }
        if side == Side::Route {
            self.watch_for_jetstream(&info);
        }
        if side == Side::Route
            && info.route_account.is_empty()
            && info.server_id != self.context.server.id
            && self.members.route_to(&info.server_id).is_none()
            && let Some(dialler) = route_url(&info.ip).and_then(|url| self.dialler_for(url))
        {
            dialler.expected_id = Some(info.server_id);
            dialler.dial_soon(Instant::now());
        }
    }

    /// Twins know each other by their handshakes, so a new feed takes new ones.
    pub(super) fn follow_feeds(&mut self) {
        let before = std::mem::replace(&mut self.feed_keys, feed_keys(&self.context.feeds));
        if self.feed_keys.iter().any(|key| !before.contains(key)) {
            for (id, _) in
                self.members.on(Side::Route).filter(|(_, it)| it.info.labelcast_positions)
            {
                self.command(LinkCommand::Close {
                    id,
                    cause: "a reload has added a feed, which the peer must hear of",
                });
            }
        }
    }

    /// Has the other members stop sending clients and leaves here.
    pub(super) fn announce_lame_duck(&self) {
        for (id, member) in self.members.on(Side::Route) {
            self.command(LinkCommand::Send {
                id,
                line: self.route_info(member.own_ip, false).line(),
            });
        }
    }

    /// Tells clients and leaves of the cluster's addresses, if they have changed.
    pub(super) fn advertise(&mut self) {
        let known = self.context.server.client_urls.load_full();
        let own_ip = self.members.on(Side::Route).next().map(|(_, member)| member.own_ip);
        let own = own_ip.and_then(|ip| self.client_url(ip)).or_else(|| known.own.clone());
        let urls = ClientUrls { own, others: self.members.urls(|info| &info.connect_urls) };
        if urls != *known {
            self.context.server.client_urls.store(Arc::new(urls));
            self.command(LinkCommand::Advertise);
        }
        let urls = self.members.urls(|info| info.leafnode_urls.as_deref().unwrap_or_default());
        if urls != self.leaf_urls {
            self.leaf_urls = urls;
            for (id, leaf) in self.members.on(Side::Down) {
                self.command(LinkCommand::Send { id, line: self.hub_info(id, leaf.own_ip).line() });
            }
        }
    }

    /// What the members were told while this peer was not yet one of them.
    fn update_since_greeting(&self, link: &PendingLink, own_ip: IpAddr) -> Option<Info> {
        match link.handshake.port {
            Port::Cluster if !self.jetstream.may_offer_to(&link.handshake.info) => {
                link.has_our_addresses.then(|| self.withdrawal(own_ip))
            }
            Port::Cluster => {
                let is_owed = link.handshake.info.labelcast_patterns && !link.has_our_addresses;
                // The mode may have begun since the greeting, and to hear of it twice does no harm.
                Some(self.route_info(own_ip, true)).filter(|info| info.ldm || is_owed)
            }
            Port::Leaf => (link.dial.is_none() && link.leaf_urls != self.leaf_urls)
                .then(|| self.hub_info(link.id, own_ip)),
        }
    }

    fn watch_for_jetstream(&mut self, member: &Info) {
        if !self.jetstream.note(member) {
            return;
        }
        tracing::info!(
            "the cluster has a nats-server with JetStream, whose API is out of reach from here, so \
             the nats-servers' clients are not sent to this member"
        );
        for (id, member) in self.members.on(Side::Route) {
            if !self.jetstream.may_offer_to(&member.info) {
                self.command(LinkCommand::Send { id, line: self.withdrawal(member.own_ip).line() });
            }
        }
    }

    fn note_change(&mut self, link: LinkId) {
        let Member { side, info, dialler, .. } = &self.members.0[&link];
        match side {
            Side::Route => self.advertise(),
            Side::Up if !info.cluster.is_empty() => {
                if let Some(dialler) = dialler.and_then(|dialler| self.diallers.get_mut(&dialler)) {
                    dialler.set_alternatives(info.leafnode_urls.as_deref().unwrap_or_default());
                }
            }
            _ => {}
        }
    }

    /// A leaf that dials again has lost its link, whether or not this end has noticed.
    fn replace_leaf(&mut self, new: &Info, account: &str) {
        let old = self.members.on(Side::Down).find(|(_, old)| {
            (&old.info.server_name, &old.info.cluster) == (&new.server_name, &new.cluster)
                && old.account == account
                && !new.server_name.is_empty()
        });
        if let Some((id, _)) = old {
            self.members.remove(id);
            self.command(LinkCommand::Close {
                id,
                cause: "a leaf of the same name has replaced it",
            });
        }
    }

    /// Has the other members dial a newcomer, and gets ready to dial it should this route fail.
    fn gossip(&mut self, link: LinkId, info: &Info, address: SocketAddr, is_dialled: bool) {
        let ip = member_url(info, address);
        let url = route_url(&ip);
        let line = Info { ip, ..info.clone() }.line();
        for (id, _) in self.members.on(Side::Route) {
            self.command(LinkCommand::Send { id, line: line.clone() });
        }
        if !is_dialled
            && let Some(dialler) = url.and_then(|url| self.dialler_for(url))
            && matches!(dialler.state, State::Due(_))
        {
            dialler.rely_on(link, Instant::now());
        }
    }

    /// The one that dials a member's address. It is made if there is none, and room for one.
    fn dialler_for(&mut self, url: Endpoint) -> Option<&mut Dialler> {
        let config = &self.context.settings;
        let known = self
            .diallers
            .iter()
            .find(|(_, it)| it.port == Port::Cluster && it.endpoint.has_same_address(&url));
        let id = match known {
            Some((&id, _)) => id,
            None if self.diallers.len() >= config.max_links => return None,
            None => {
                self.last_dialler_id += 1;
                self.diallers
                    .insert(self.last_dialler_id, Dialler::learnt(url, &config.cluster.dial));
                self.last_dialler_id
            }
        };
        self.diallers.get_mut(&id)
    }
}

/// Where to dial the member whose route comes from `address`.
fn member_url(info: &Info, address: SocketAddr) -> String {
    match info.ip.as_str() {
        "" => route_scheme(SocketAddr::new(address.ip().to_canonical(), info.port)),
        given => given.to_owned(),
    }
}

fn route_url(ip: &str) -> Option<Endpoint> {
    parse_host_port(ip.strip_prefix("nats-route://")?.trim_end_matches('/'))
}
