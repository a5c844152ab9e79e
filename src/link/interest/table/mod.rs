//! The interest of this server and of all its links.

mod peer_limit;

use std::collections::BTreeMap;

use ahash::HashMap;

use self::peer_limit::PeerLimit;
use super::overflow::{Excess, Overflow};
use super::topic::{Name, Topic};
use super::{Effects, HeldInterest, Limits, Loop, Outcome, Peer};
use crate::label::{Step, subject_steps};
use crate::link::Probe;
use crate::link::widen::{spell_all, widen_all, widen_spelled};
use crate::link::wire::{Announcement, Dialect, LOOP_PREFIX};
use crate::nats::jetstream::stays_off_leaves;
use crate::ring::Slot;
use crate::router::is_control;
use crate::router::topology::{Location, Side};

/// A queue group without members. Interest in its name brings each message over a route, where
/// it serves the plain subscribers, while their own entry is being replaced.
const STAND_IN_GROUP: &[u8] = b"$LC.stand-in";

pub(crate) struct Table {
    own_probe: Name,
    limits: Limits,
    topics: HashMap<Name, Topic>,
    links: BTreeMap<Slot, Link>,
    last_id: u64,
}

struct Link {
    peer: Peer,
    far: Location,
    /// What it has announced. Only a route with `lnocu` has keys with locations other than `far`.
    entries: HashMap<(Name, Location), Entry>,
    overflow: Overflow,
    /// How many entries were announced to it, counting those that its limit hides.
    announced: usize,
    limit: PeerLimit,
}

#[derive(Clone, Copy)]
struct Entry {
    id: u64,
    location: Location,
    weight: u32,
}

impl Table {
    /// `unique` is a token that no other server has, and that no client can guess.
    pub(crate) fn new(unique: &str, limits: Limits) -> Self {
        Self {
            own_probe: Name::new(&[LOOP_PREFIX, unique.as_bytes()].concat(), b""),
            limits,
            topics: HashMap::default(),
            links: BTreeMap::new(),
            last_id: 0,
        }
    }

    /// How many entries are held for a link.
    pub(crate) fn held_by(&self, link: Slot) -> usize {
        let held = |link: &Link| link.entries.len() + link.overflow.aggregates().len();
        self.links.get(&link).map_or(0, held)
    }

    /// How many entries have been announced to a link.
    pub(crate) fn announced_to(&self, link: Slot) -> usize {
        self.links.get(&link).map_or(0, |link| link.announced)
    }

    /// Adds a link, and announces to it all the interest that it should have.
    pub(crate) fn join(&mut self, id: Slot, peer: Peer, effects: &mut impl Effects) {
        self.leave(id, effects);
        let (far, mut announced) = (peer.location(id), 0);
        let clusters: HashMap<_, _> =
            self.links.values().map(|link| (link.far, &*link.peer.cluster)).collect();
        let mut announce = |announcement: Announcement<'_>| {
            effects.announce(id, announcement, peer.dialect, true);
            announced += 1;
        };
        if peer.dialect == Dialect::Leaf {
            announce(self.own_probe.announcement(b"", 1));
        }
        for (name, topic) in &self.topics {
            let (tally, mut has_shared_entry) = (topic.tally(), false);
            for location in
                topic.locations().filter(|&location| name.is_offered(location, &peer, far))
            {
                let has_own_entry = peer.dialect == Dialect::Route && location.is_named();
                if has_own_entry || !std::mem::replace(&mut has_shared_entry, true) {
                    let origin = if has_own_entry { Some(location) } else { None }
                        .or(topic.sole_origin)
                        .map_or(&b""[..], |location| clusters[&location]);
                    let weight = tally.entry_weight(name, location, &peer, far);
                    announce(name.announcement(origin, weight));
                }
            }
        }
        let (entries, overflow, mut limit): (_, _, PeerLimit) = Default::default();
        limit.note_announced(announced);
        self.links.insert(id, Link { peer, far, entries, overflow, announced, limit });
    }

    /// Removes a link, and withdraws its interest from the others. The caller stops routing to it.
    pub(crate) fn leave(&mut self, id: Slot, effects: &mut impl Effects) {
        let Some(Link { peer, far, entries, overflow, .. }) = self.links.remove(&id) else {
            return;
        };
        for aggregate in overflow.aggregates() {
            self.adjust(aggregate.clone(), far, &peer.cluster, -1, effects);
        }
        for ((name, _), Entry { location, weight, .. }) in entries {
            self.adjust_entry(name, location, &peer.cluster, -i64::from(weight), effects);
        }
    }

    /// Takes a line of interest from a link. A subject that is not valid is ignored.
    pub(crate) fn receive(
        &mut self,
        id: Slot,
        Announcement { origin, subject, queue, weight }: Announcement<'_>,
        effects: &mut impl Effects,
    ) -> Result<Outcome, Loop> {
        let Some(link) = self.links.get_mut(&id) else { return Ok(Outcome::Accepted) };
        let name = if queue.is_empty() { Name::new } else { Name::exact }(subject, queue);
        let is_route = link.peer.side == Side::Route;
        if name == self.own_probe {
            return if is_route || weight == 0 { Ok(Outcome::Accepted) } else { Err(Loop) };
        }
        let wide = widen_spelled(subject).filter(|_| link.peer.takes_patterns && name.has_queue());
        let wide = wide.as_deref().unwrap_or(subject);
        let is_barred = is_control(wide) || !is_route && stays_off_leaves(wide);
        let Some(steps) = subject_steps(wide).filter(|_| !is_barred) else {
            return Ok(Outcome::Accepted);
        };
        let location = if is_route { Location::route(origin) } else { link.far };
        let key = if link.peer.dialect == Dialect::Route { location } else { link.far };
        // Sharing the topic's copy of the name.
        let name = self.topics.get_key_value(&name).map_or(name, |(known, _)| known.clone());
        let known = link.entries.get(&(name.clone(), key)).copied();
        self.last_id += 1;
        let before = known.unwrap_or(Entry { id: self.last_id, location, weight: 0 });

        // A wider probe would find nothing, and a wider queue member would take others' messages.
        let can_widen =
            !name.has_queue() && !name.is_loop_probe() && Probe::recognise(&steps).is_none();
        let excess = Excess { subject, key, link: id, far: link.far };
        let cluster = link.peer.cluster.clone();
        if can_widen && link.overflow.has(excess) {
            if weight == 0
                && let Some(ended) = link.overflow.remove(excess, effects)
            {
                self.adjust(ended, excess.far, &cluster, -1, effects);
            }
            return Ok(Outcome::Accepted);
        }
        if weight == before.weight {
            return Ok(Outcome::Accepted);
        }
        // Without `lnocu`, an entry that began as a leaf's may be for the peer's clients too.
        let is_mixed = link.peer.dialect == Dialect::RouteLnoc && queue.is_empty();
        let location = if is_mixed { link.far } else { before.location };
        let held =
            HeldInterest { id: before.id, subject, queue, location, weight, is_last_resort: false };
        let entries_max = if can_widen { self.limits.exact } else { self.limits.all };
        let is_held = (known.is_some() || link.entries.len() < entries_max)
            && (name.is_loop_probe() || effects.hold(id, held));
        if !is_held {
            if can_widen
                && let Ok(begun) =
                    link.overflow.add(excess, self.last_id, self.limits.widened, effects)
            {
                if let Some(aggregate) = begun {
                    self.adjust(aggregate, excess.far, &cluster, 1, effects);
                }
                return Ok(Outcome::Widened);
            }
            return Ok(Outcome::NoRoom);
        }

        match weight {
            0 => link.entries.remove(&(name.clone(), key)),
            _ => link.entries.insert((name.clone(), key), Entry { weight, ..before }),
        };
        let outcome =
            if name.is_too_long() && weight > 0 { Outcome::LocalOnly } else { Outcome::Accepted };
        let change = i64::from(weight) - i64::from(before.weight);
        self.adjust_entry(name, before.location, &cluster, change, effects);
        Ok(outcome)
    }

    /// Adds or removes one subscription, or tagged pattern, of this server's own. `queue` may be
    /// empty.
    pub(crate) fn change_local(
        &mut self,
        alternatives: &[Vec<Step>],
        queue: &[u8],
        begins: bool,
        effects: &mut impl Effects,
    ) {
        for name in local_names(alternatives, queue) {
            self.adjust(name, Location::LOCAL, b"", if begins { 1 } else { -1 }, effects);
        }
    }

    /// Adjusts every name under which a link's entry counts.
    fn adjust_entry(
        &mut self,
        name: Name,
        location: Location,
        cluster: &[u8],
        change: i64,
        effects: &mut impl Effects,
    ) {
        for name in name.widened().into_iter().chain([name]) {
            self.adjust(name, location, cluster, change, effects);
        }
    }

    /// Changes the weight at a location, and announces that. `cluster` is a leaf's, or empty.
    fn adjust(
        &mut self,
        name: Name,
        location: Location,
        cluster: &[u8],
        change: i64,
        effects: &mut impl Effects,
    ) {
        let name = name.shortened();
        let topic = self.topics.entry(name.clone()).or_default();
        let own_origin = Some(location).filter(|location| location.is_named());
        let mut loses_origin = false;
        if matches!(location.side(), Side::Local | Side::Down) {
            if topic.tally().ours == 0 {
                topic.sole_origin = own_origin;
            } else if topic.sole_origin != own_origin {
                loses_origin = topic.sole_origin.take().is_some();
            }
        }
        topic.adjust(location, change);
        let tally = topic.tally();
        let mut relieved = Vec::new();
        for (&id, Link { peer, far, announced, limit, .. }) in &mut self.links {
            if !name.is_offered(location, peer, *far) {
                continue;
            }
            let mut announce = |line, begins| effects.announce(id, line, peer.dialect, begins);
            let weight = tally.entry_weight(&name, location, peer, *far);
            let (begins, ends) = (weight as i64 == change, weight == 0);
            *announced = *announced + usize::from(begins) - usize::from(ends);
            limit.note_announced(*announced);
            relieved.extend((ends && limit.has_room_again(*announced)).then_some(id));
            if limit.hides(&name) {
                continue;
            }
            let is_merged = peer.dialect == Dialect::RouteLnoc;
            if is_merged && loses_origin {
                let stand_in = |weight| {
                    let line =
                        Announcement { queue: STAND_IN_GROUP, ..name.announcement(b"", weight) };
                    (!name.has_queue()).then_some(line)
                };
                let replacement = [0, weight].map(|weight| name.announcement(b"", weight));
                let lines = stand_in(1).into_iter().chain(replacement).chain(stand_in(0));
                lines.for_each(|line| announce(line, line.weight > 0));
            } else if begins || ends || name.has_queue() {
                let origin = if is_merged && topic.sole_origin.is_none() { b"" } else { cluster };
                announce(name.announcement(origin, weight), begins);
            }
        }
        if tally.ours == 0 {
            topic.sole_origin = None;
        }
        if topic.is_empty() {
            self.topics.remove(&name);
        }
        relieved.into_iter().for_each(|id| self.narrow(id, effects));
    }
}

fn local_names(alternatives: &[Vec<Step>], queue: &[u8]) -> impl Iterator<Item = Name> {
    // A client that subscribed to a peer's probe would make that peer see a loop.
    let is_shown = |subject: &[u8]| !is_control(subject) && !subject.starts_with(LOOP_PREFIX);
    let wide = widen_all(alternatives).into_iter().filter(move |subject| is_shown(subject));
    let exact = if queue.is_empty() { Vec::new() } else { spell_all(alternatives) };
    let exact =
        exact.into_iter().filter(move |it| is_shown(widen_spelled(it).as_deref().unwrap_or(it)));
    wide.map(|it| Name::new(&it, queue)).chain(exact.map(|it| Name::exact(&it, queue)))
}
