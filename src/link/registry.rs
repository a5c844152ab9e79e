//! The links that are up, as the control thread keeps them, and the interest that crosses them.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use hashlink::LruCache;

use super::agent::{LinkEvent, PeerInfo};
use super::fetches::Fetches;
use super::imports::outage;
use super::interest::{Effects, HeldInterest, Limits, Outcome, Peer, Table};
use super::stats::{LinkStats, LinksStats};
use super::widen::{cut_at_wildcard, widen_spelled};
use super::wire::{Announcement, Dialect, LOOP_PREFIX};
use super::{Lines, LinkId, LinkSettings, PeerEvent, error_line};
use crate::client::{ClientStats, Closed, shortened};
use crate::feed::FeedList;
use crate::label::has_wildcard;
use crate::mailbox::Mailbox;
use crate::ring::Slot;
use crate::router::PageRequest;
use crate::router::topology::Side;
use crate::router::{
    FarEnd, InterestChange, LOSS_SUBJECT, LinkEnd, LinkForm, LinkInterest, Registry, RoutingTable,
    TargetKind,
};
use crate::sys::clock::Time;

/// As in nats-server. A link that closes a loop would otherwise come straight back.
const LOOP_PAUSE: Duration = Duration::from_secs(30);
/// A link may have at least so many widened entries, which take about a megabyte.
const WIDENED_ENTRIES_MIN: usize = 50_000;
/// What nats-server says for each entry past its `max_subscriptions`. The link stays.
const PEER_IS_FULL: &str = "maximum subscriptions exceeded";

/// Longer than the other members pause between their attempts to dial.
const JOIN_TIME: Duration = Duration::from_secs(3);
const LOST_NAMES_MAX: usize = 4096;
/// A peer may name any number of origins.
const LISTENERS_MAX: usize = 4096;

pub(crate) struct LinkRegistry {
    table: Table,
    links: HashMap<Slot, LinkState>,
    /// Lines that have yet to be sent to the links' workers.
    unsent: HashMap<Slot, Lines>,
    /// Links that their workers have yet to be asked to close, each with its `-ERR`.
    closing: Vec<(Slot, Vec<u8>)>,
    /// The names of nats-servers that listened for loss when their links ended.
    lost: LruCache<String, ()>,
    name: String,
    feeds: Arc<FeedList>,
    /// Whether the settings name a hub.
    has_hub: bool,
    /// Until then, a member that has just started may still be finding the others.
    joins_until: Time,
    fetches: Fetches,
    stats: Arc<LinksStats>,
    agent: Mailbox<LinkEvent>,
}

/// This end of one link.
struct LinkState {
    id: LinkId,
    end: LinkEnd,
    /// The origins under which a nats-server has subscribed to loss notices.
    listeners: HashSet<Box<[u8]>>,
    /// It is a nats-server that had lost its link, and has yet to be told.
    has_returned: bool,
    far_end: FarEnd,
    takes_headers: bool,
    stats: Arc<LinkStats>,
    /// Its hub denies some subjects.
    limits_imports: bool,
    /// Why this end is closing it.
    cause: Option<String>,
    /// The peer's last `-ERR`.
    last_error: Option<String>,
    /// How often each warning has occurred.
    warnings: HashMap<&'static str, u64>,
}

impl LinkState {
    /// A client can cause these at will, so each is logged ever less often, with its count.
    fn warn(&mut self, what: &'static str, example: &[u8]) {
        let times = self.warnings.entry(what).or_default();
        *times += 1;
        if times.is_power_of_two() {
            let ClientStats { peer, name, .. } = &*self.stats.connection;
            let example = String::from_utf8_lossy(&example[..example.len().min(256)]);
            tracing::warn!(%peer, name, times = *times, last = &*example, "{what}");
        }
    }
}

/// Carries out what the table asks for.
struct TableEffects<'a> {
    registry: &'a mut Registry,
    links: &'a HashMap<Slot, LinkState>,
    unsent: &'a mut HashMap<Slot, Lines>,
}

impl Effects for TableEffects<'_> {
    fn announce(
        &mut self,
        link: Slot,
        announcement: Announcement<'_>,
        dialect: Dialect,
        begins: bool,
    ) {
        let subject = announcement.subject;
        // A hub narrows a wildcard itself, but answers a literal that it denies with an error.
        if self.links[&link].limits_imports
            && dialect == Dialect::Leaf
            && !(has_wildcard(subject) || subject.starts_with(LOOP_PREFIX))
            && !self.registry.may_publish(link, subject)
        {
            return;
        }
        announcement.write(dialect, self.unsent.entry(link).or_default().next_line(begins));
    }

    fn hold(&mut self, link: Slot, held: HeldInterest<'_>) -> bool {
        let HeldInterest { id, subject, queue, location, weight, is_last_resort } = held;
        let LinkState { far_end, takes_headers, .. } = &self.links[&link];
        let wanted = LinkInterest { id, subject, queue_group: queue, location, weight };
        match is_last_resort && weight > 0 {
            true => self.registry.release_reserve(link),
            false => self.registry.reserve_for_link(link),
        }
        let mut hold = |subject: &[u8]| {
            let wanted = LinkInterest { subject, ..wanted };
            self.registry.set_link_interest(link, (*far_end, *takes_headers), wanted).is_ok()
        };
        let is_held = hold(subject);
        // The table widens plain interest itself.
        if is_held || queue.is_empty() {
            return is_held;
        }
        // The limits on patterns may be lower here than at the peer.
        let wide = widen_spelled(subject).unwrap_or_else(|| subject.to_vec());
        hold(&wide) || hold(&cut_at_wildcard(&wide))
    }
}

impl LinkRegistry {
    pub(crate) fn new(
        name: String,
        (feeds, settings): (Arc<FeedList>, &LinkSettings),
        max_patterns: usize,
        max_subscriptions: usize,
        stats: Arc<LinksStats>,
        agent: Mailbox<LinkEvent>,
    ) -> Self {
        // Not the server's id, with which any client of a nats-server could feign a loop.
        let probe: String = (0..22).map(|_| fastrand::alphanumeric()).collect();
        let widened = max_patterns.max(WIDENED_ENTRIES_MIN);
        Self {
            table: Table::new(
                &probe,
                Limits { exact: max_patterns, all: max_subscriptions, widened },
            ),
            links: HashMap::new(),
            unsent: HashMap::new(),
            closing: Vec::new(),
            lost: LruCache::new(LOST_NAMES_MAX),
            name,
            feeds,
            has_hub: !settings.leaf.dial.is_empty(),
            joins_until: Time::now()
                + if settings.cluster_name().is_empty() { Duration::ZERO } else { JOIN_TIME },
            fetches: Fetches::default(),
            stats,
            agent,
        }
    }

    pub(crate) fn has_routes(&self) -> bool {
        self.links.values().any(|link| link.end.location.side() == Side::Route)
    }

    pub(crate) fn len(&self) -> usize {
        self.links.len()
    }

    fn table_and_effects<'a>(
        &'a mut self,
        registry: &'a mut Registry,
    ) -> (&'a mut Table, TableEffects<'a>) {
        (&mut self.table, TableEffects { registry, links: &self.links, unsent: &mut self.unsent })
    }

    fn slot_of(&self, id: LinkId) -> Option<Slot> {
        self.links.iter().find_map(|(&slot, link)| (link.id == id).then_some(slot))
    }

    /// The link has a slot and a worker now.
    pub(crate) fn join(
        &mut self,
        registry: &mut Registry,
        connection: Arc<ClientStats>,
        peer: Peer,
        peer_info: PeerInfo,
    ) {
        let (id, slot) = (connection.id, connection.slot);
        let stats = Arc::new(LinkStats {
            kind: peer.side.into(),
            server_id: shortened(&peer_info.server_id),
            cluster: shortened(&peer_info.cluster),
            is_dialled: peer_info.is_dialled,
            announced: Default::default(),
            connection,
        });
        self.stats.open(&stats);
        let (kind, ClientStats { peer: address, name, .. }) =
            (stats.kind.name(), &*stats.connection);
        tracing::info!(kind, peer = %address, name, cluster = stats.cluster, "linked");

        let far_end = FarEnd {
            form: match peer.dialect {
                Dialect::Leaf => LinkForm::Leaf,
                Dialect::Route | Dialect::RouteLnoc => LinkForm::Route,
                Dialect::RoutePlain => LinkForm::RouteWithoutOrigins,
            },
            is_labelcast: peer_info.reads_requesters,
            takes_positions: peer_info.takes_positions,
            payload_bytes_max: peer_info.payload_bytes_max,
        };
        let (location, takes_positions) = (peer.location(slot), peer_info.takes_positions);
        let end = LinkEnd { slot, location, form: far_end.form, takes_positions };
        if takes_positions {
            registry.open_link(end);
            self.fetches.join(end, peer_info.feeds);
            // Its worker asks for a resume after the first lines, of which there may be none.
            self.unsent.entry(slot).or_default();
        }
        let link = LinkState {
            id,
            end,
            listeners: HashSet::new(),
            has_returned: self.lost.remove(name).is_some(),
            far_end,
            takes_headers: peer_info.takes_headers,
            stats,
            limits_imports: peer_info.grants.publish.is_some(),
            cause: None,
            last_error: None,
            warnings: HashMap::new(),
        };
        registry.set_permissions(slot, peer_info.grants);
        registry.reserve_for_link(slot);
        self.links.insert(slot, link);
        let (table, mut effects) = self.table_and_effects(registry);
        table.join(slot, peer, &mut effects);
    }

    /// The link's worker has let go of it.
    pub(crate) fn forget(
        &mut self,
        registry: &mut Registry,
        slot: Slot,
        reason: Closed,
        is_revoked: bool,
    ) {
        self.withdraw(registry, slot);
        let Some(LinkState { id, stats, cause, last_error, listeners, .. }) =
            self.links.remove(&slot)
        else {
            return;
        };
        if !listeners.is_empty() {
            self.lost.insert(stats.connection.name.clone(), ());
        }
        let cause = cause.or(last_error.map(|text| format!("it said {text:?}")));
        self.stats.close(&stats, reason, is_revoked);
        let is_loop = cause.as_ref().is_some_and(|cause| cause.contains("Loop detected"));
        let cause = match (reason, cause) {
            (Closed::Slow, _) => {
                "it fell too far behind; raise client_buffer or total_buffer".to_owned()
            }
            (Closed::Stale, _) => {
                "it left pings unanswered; raise link_ping_interval if it is alive".to_owned()
            }
            (_, Some(cause)) => cause,
            (reason, None) => reason.to_string(),
        };
        let (kind, ClientStats { peer, name, .. }) = (stats.kind.name(), &*stats.connection);
        tracing::warn!(kind, %peer, name, "lost a link: {cause}");
        self.agent.send(LinkEvent::Ended { id, pause: is_loop.then_some(LOOP_PAUSE) });
    }

    /// Takes in the patterns that have begun and ended here.
    pub(crate) fn follow(&mut self, registry: &mut Registry, changes: &[InterestChange]) {
        let (table, mut effects) = self.table_and_effects(registry);
        for change in changes.iter().filter(|change| change.kind != TargetKind::Link) {
            let queue = change.queue_group.as_deref().unwrap_or_default();
            table.change_local(&change.alternatives, queue, change.begins, &mut effects);
        }
    }

    /// Asks for the next page of a resume here.
    pub(crate) fn fetch(&mut self, registry: &mut Registry, request: PageRequest) {
        self.fetches().ask(registry, request);
    }

    fn fetches(&mut self) -> &mut Fetches {
        let is_hub = |link: &LinkState| link.end.location.side() == Side::Up;
        self.fetches.awaits_links =
            self.has_hub && !self.links.values().any(is_hub) || Time::now() < self.joins_until;
        &mut self.fetches
    }

    pub(crate) fn send(&mut self, id: LinkId, line: &[u8]) {
        if let Some(slot) = self.slot_of(id) {
            self.unsent.entry(slot).or_default().push(line, false);
        }
    }

    pub(crate) fn close(&mut self, registry: &mut Registry, id: LinkId, cause: &str) {
        if let Some(slot) = self.slot_of(id) {
            self.close_slot(registry, slot, cause.to_owned());
        }
    }

    pub(crate) fn take_unsent(&mut self) -> Vec<(Slot, Lines)> {
        for (slot, line) in self.fetches.unsent.drain(..) {
            self.unsent.entry(slot).or_default().push(&line, false);
        }
        for &slot in self.unsent.keys() {
            self.links[&slot].stats.announced.set(self.table.announced_to(slot) as u64);
        }
        self.unsent.drain().collect()
    }

    pub(crate) fn take_closing(&mut self) -> Vec<(Slot, Vec<u8>)> {
        std::mem::take(&mut self.closing)
    }

    pub(crate) fn log_drops(&self, routing: &RoutingTable) {
        let name = |slot| self.links.get(&slot).map(|link| &link.stats.connection.name);
        if let Some((messages, slot)) = routing.misdirected.take() {
            tracing::warn!(
                name = name(slot),
                messages,
                "dropped a linked server's deliveries, whose subscribers here may not have them; have each user make its own consumer"
            );
        }
        if let Some((messages, slot)) = routing.oversized.take() {
            tracing::warn!(
                name = name(slot),
                messages,
                "messages were too large for a linked server, and did not cross; raise its max_payload, or keep subjects under 64 KiB"
            );
        }
    }

    /// Returns how many of its subscriptions there was no room for.
    pub(crate) fn handle_events(
        &mut self,
        registry: &mut Registry,
        slot: Slot,
        events: Vec<PeerEvent>,
    ) -> u64 {
        let mut refused = 0;
        for event in events {
            let Some(link) = self.links.get_mut(&slot) else { break };
            match event {
                PeerEvent::Interest(line) if line.borrow().subject == LOSS_SUBJECT.as_bytes() => {
                    self.handle_listener(registry, slot, line.borrow())
                }
                PeerEvent::Resume { positions, since, has_outstayed } => {
                    registry.resume_link(slot, positions, since, !has_outstayed)
                }
                PeerEvent::Interest(line) => {
                    self.handle_interest(registry, slot, line.borrow(), &mut refused)
                }
                PeerEvent::Fetch(_) | PeerEvent::Page(_) if link.cause.is_some() => {}
                PeerEvent::Fetch(line) => {
                    let is_read = self.feeds.reads(&line.position);
                    self.fetches().take_request(registry, slot, *line, is_read);
                }
                PeerEvent::Page(page) => self.fetches.take_page(registry, slot, &page),
                PeerEvent::Info(json) => self.agent.send(LinkEvent::Info { id: link.id, json }),
                PeerEvent::Error(text) if text == PEER_IS_FULL => {
                    let what = "a peer has reached its max_subscriptions, so it is asked for every \
                                label, and queue groups past that limit get nothing; raise it there";
                    link.warn(what, text.as_bytes());
                    let (table, mut effects) = self.table_and_effects(registry);
                    table.peer_is_full(slot, &mut effects);
                }
                PeerEvent::Discarded(fault) => {
                    self.stats.discarded.add(1);
                    link.warn("discarded what a link sent", fault.to_string().as_bytes());
                }
                PeerEvent::Error(text) => link.last_error = Some(text),
                PeerEvent::Fault(fault) => {
                    self.close_slot(registry, slot, format!("it sent {fault}"))
                }
            }
        }
        if let Some(link) = self.links.get(&slot) {
            link.stats.connection.subscriptions.set(self.table.held_by(slot) as u64);
        }
        refused
    }

    /// A labelcast gets every notice anyway.
    fn handle_listener(&mut self, registry: &mut Registry, slot: Slot, line: Announcement<'_>) {
        let link =
            self.links.get_mut(&slot).filter(|it| !it.end.takes_positions && it.cause.is_none());
        let Some(link) = link.filter(|_| line.queue.is_empty()) else { return };
        match line.weight {
            // Only some peers repeat the origin when an entry ends.
            0 if link.listeners.len() == 1 => link.listeners.clear(),
            0 => _ = link.listeners.remove(line.origin),
            _ if link.listeners.len() < LISTENERS_MAX => {
                _ = link.listeners.insert(line.origin.into())
            }
            _ => {}
        }
        registry.set_link_listener(slot, (!link.listeners.is_empty()).then_some(link.end));
        if line.weight > 0
            && std::mem::take(&mut link.has_returned)
            && registry.may_receive(slot, line.subject)
        {
            let frame =
                link.end.with_notice_parts(&outage(&self.name, None).to_json(), |it| it.concat());
            self.unsent.entry(slot).or_default().push(&frame, false);
        }
    }

    fn handle_interest(
        &mut self,
        registry: &mut Registry,
        slot: Slot,
        line: Announcement<'_>,
        refused: &mut u64,
    ) {
        let (table, mut effects) = self.table_and_effects(registry);
        let what = match table.receive(slot, line, &mut effects) {
            Err(found) => return self.close_slot(registry, slot, found.to_string()),
            Ok(Outcome::Accepted) => return,
            Ok(Outcome::Widened) => {
                "widened a link's subscription, so the link carries more than it needs; raise \
                 max_patterns, max_subscriptions or max_label_segments"
            }
            Ok(Outcome::LocalOnly) => {
                "a link's queue member is too long to pass on to other links; shorten its names"
            }
            Ok(Outcome::NoRoom) => {
                *refused += 1;
                "ignored a link's subscription for want of room; raise max_subscriptions"
            }
        };
        self.links.entry(slot).and_modify(|link| link.warn(what, line.subject));
    }

    /// Withdraws a link's interest from the other links, and announces nothing more to it.
    fn withdraw(&mut self, registry: &mut Registry, slot: Slot) {
        let (table, mut effects) = self.table_and_effects(registry);
        table.leave(slot, &mut effects);
        self.fetches.leave(registry, slot);
        self.unsent.remove(&slot);
    }

    /// Its interest ends at once, since a link that replaces it may be the next to join.
    fn close_slot(&mut self, registry: &mut Registry, slot: Slot, cause: String) {
        self.withdraw(registry, slot);
        registry.depart(slot);
        self.closing.push((slot, error_line(&cause)));
        self.links.entry(slot).and_modify(|link| _ = link.cause.get_or_insert(cause));
    }
}
