//! The interest of this server and of all its links.

use std::collections::BTreeMap;
use std::collections::hash_map::Entry as Slot;

use ahash::HashMap;

use super::topic::{LOOP_PREFIX, Name, Topic};
use super::{Effects, Held, LinkId, Peer, Refusal};
use crate::label::{Step, subject_steps};
use crate::link::widen::{spell_all, widen_all, widen_spelled};
use crate::link::wire::{Announcement, Dialect};
use crate::router::is_control;
use crate::router::reach::{Place, Side, stays_off_leaves};

/// A queue group without members. Interest in its name brings each message over a route, where
/// it serves the plain subscribers, while their own entry is being replaced.
const STAND_IN_GROUP: &[u8] = b"$LC.stand-in";

pub(crate) struct Table {
    own_probe: Name,
    entries_per_link_max: usize,
    topics: HashMap<Name, Topic>,
    links: BTreeMap<LinkId, Link>,
    last_id: u64,
    line: Vec<u8>,
}

struct Link {
    peer: Peer,
    far: Place,
    /// What it has announced. Only a route with `lnocu` has keys with other places than `far`.
    entries: HashMap<(Name, Place), Entry>,
    /// How many entries it has been told of.
    told: usize,
}

struct Entry {
    id: u64,
    place: Place,
    weight: u32,
}

impl Table {
    /// `unique` is a token that no other server has.
    pub(crate) fn new(unique: &str, entries_per_link_max: usize) -> Self {
        Self {
            own_probe: Name::new(&[LOOP_PREFIX, unique.as_bytes()].concat(), b""),
            entries_per_link_max,
            topics: HashMap::default(),
            links: BTreeMap::new(),
            last_id: 0,
            line: Vec::new(),
        }
    }

    /// How many entries a link has announced.
    pub(crate) fn held_by(&self, link: LinkId) -> usize {
        self.links.get(&link).map_or(0, |link| link.entries.len())
    }

    /// How many entries have been announced to a link.
    pub(crate) fn told_to(&self, link: LinkId) -> usize {
        self.links.get(&link).map_or(0, |link| link.told)
    }

    /// Adds a link, and tells it all that it is to know.
    pub(crate) fn join(&mut self, id: LinkId, peer: Peer, effects: &mut impl Effects) {
        self.leave(id, effects);
        let (far, mut told) = (peer.place(id), 0);
        let clusters: HashMap<_, _> =
            self.links.values().map(|link| (link.far, &*link.peer.cluster)).collect();
        let mut tell = |announcement: Announcement<'_>| {
            send(announcement, id, peer.dialect, &mut self.line, effects);
            told += 1;
        };
        if peer.dialect == Dialect::Leaf {
            tell(self.own_probe.announce(b"", 1));
        }
        for (name, topic) in &self.topics {
            let (tally, mut has_shared_entry) = (topic.tally(), false);
            for place in topic.places().filter(|&place| name.is_offered(place, &peer, far)) {
                let has_own_entry = peer.dialect == Dialect::Route && place.is_named();
                if has_own_entry || !std::mem::replace(&mut has_shared_entry, true) {
                    let origin = if has_own_entry { Some(place) } else { None }
                        .or(topic.sole_origin)
                        .map_or(&b""[..], |place| clusters[&place]);
                    tell(name.announce(origin, tally.entry_weight(name, place, &peer, far)));
                }
            }
        }
        self.links.insert(id, Link { peer, far, entries: HashMap::default(), told });
    }

    /// Removes a link, and withdraws its interest from the others. The caller stops routing to it.
    pub(crate) fn leave(&mut self, id: LinkId, effects: &mut impl Effects) {
        let Some(Link { peer, entries, .. }) = self.links.remove(&id) else { return };
        for ((name, _), Entry { place, weight, .. }) in entries {
            self.adjust_entry(name, place, &peer.cluster, -i64::from(weight), effects);
        }
    }

    /// Takes a line of interest from a link. A subject that is not valid is ignored.
    pub(crate) fn receive(
        &mut self,
        id: LinkId,
        Announcement { origin, subject, queue, weight }: Announcement<'_>,
        effects: &mut impl Effects,
    ) -> Result<(), Refusal> {
        let Some(link) = self.links.get_mut(&id) else { return Ok(()) };
        let name = if queue.is_empty() { Name::new } else { Name::exact }(subject, queue);
        let is_route = link.peer.side == Side::Route;
        if name == self.own_probe {
            return if is_route || weight == 0 { Ok(()) } else { Err(Refusal::Loop) };
        }
        let wide = widen_spelled(subject).filter(|_| link.peer.takes_patterns && name.has_queue());
        let wide = wide.as_deref().unwrap_or(subject);
        let is_barred = is_control(wide) || !is_route && stays_off_leaves(wide);
        if is_barred || subject_steps(wide).is_none() {
            return Ok(());
        }
        let place = if is_route { Place::route(origin) } else { link.far };
        let key = if link.peer.dialect == Dialect::Route { place } else { link.far };
        // Sharing the topic's copy of the name.
        let name = self.topics.get_key_value(&name).map_or(name, |(known, _)| known.clone());
        let is_full = link.entries.len() >= self.entries_per_link_max;
        let before = match link.entries.entry((name.clone(), key)) {
            Slot::Vacant(_) if weight == 0 => return Ok(()),
            Slot::Vacant(_) if is_full => return Err(Refusal::TooMany(self.entries_per_link_max)),
            Slot::Vacant(slot) => {
                self.last_id += 1;
                Entry { weight: 0, ..*slot.insert(Entry { id: self.last_id, place, weight }) }
            }
            Slot::Occupied(slot) if weight == slot.get().weight => return Ok(()),
            Slot::Occupied(slot) if weight == 0 => slot.remove(),
            Slot::Occupied(mut slot) => slot.insert(Entry { weight, ..*slot.get() }),
        };
        let (place, cluster) = (before.place, link.peer.cluster.clone());
        if !name.is_loop_probe() {
            // Without `lnocu`, an entry that began as a leaf's may be for the peer's clients too.
            let is_mixed = link.peer.dialect == Dialect::RouteLnoc && queue.is_empty();
            let place = if is_mixed { link.far } else { place };
            effects.hold(id, Held { id: before.id, subject, queue, place, weight });
        }
        let change = i64::from(weight) - i64::from(before.weight);
        self.adjust_entry(name, place, &cluster, change, effects);
        Ok(())
    }

    /// Counts one subscription, or tagged pattern, of this server's own. `queue` may be empty.
    pub(crate) fn add_local(
        &mut self,
        alternatives: &[Vec<Step>],
        queue: &[u8],
        effects: &mut impl Effects,
    ) {
        local_names(alternatives, queue)
            .for_each(|name| self.adjust(name, Place::LOCAL, b"", 1, effects));
    }

    /// Undoes one [`add_local`](Self::add_local).
    pub(crate) fn remove_local(
        &mut self,
        alternatives: &[Vec<Step>],
        queue: &[u8],
        effects: &mut impl Effects,
    ) {
        local_names(alternatives, queue)
            .for_each(|name| self.adjust(name, Place::LOCAL, b"", -1, effects));
    }

    /// Adjusts every name under which a link's entry counts.
    fn adjust_entry(
        &mut self,
        name: Name,
        place: Place,
        cluster: &[u8],
        change: i64,
        effects: &mut impl Effects,
    ) {
        for name in name.widened().into_iter().chain([name]) {
            self.adjust(name, place, cluster, change, effects);
        }
    }

    /// Changes the weight at a place, whose cluster is named if it is a leaf, and tells the links.
    fn adjust(
        &mut self,
        name: Name,
        place: Place,
        cluster: &[u8],
        change: i64,
        effects: &mut impl Effects,
    ) {
        let topic = self.topics.entry(name.clone()).or_default();
        let own_origin = Some(place).filter(|place| place.is_named());
        let mut loses_origin = false;
        if matches!(place.side(), Side::Local | Side::Down) {
            if topic.tally().ours == 0 {
                topic.sole_origin = own_origin;
            } else if topic.sole_origin != own_origin {
                loses_origin = topic.sole_origin.take().is_some();
            }
        }
        topic.adjust(place, change);
        let tally = topic.tally();
        for (&id, Link { peer, far, told, .. }) in &mut self.links {
            if !name.is_offered(place, peer, *far) {
                continue;
            }
            let mut tell = |line| send(line, id, peer.dialect, &mut self.line, effects);
            let weight = tally.entry_weight(&name, place, peer, *far);
            let (begins, ends) = (weight as i64 == change, weight == 0);
            *told = *told + usize::from(begins) - usize::from(ends);
            let is_merged = peer.dialect == Dialect::RouteLnoc;
            if is_merged && loses_origin {
                let stand_in = |weight| {
                    let line = Announcement { queue: STAND_IN_GROUP, ..name.announce(b"", weight) };
                    (!name.has_queue()).then_some(line)
                };
                let replacement = [0, weight].map(|weight| name.announce(b"", weight));
                stand_in(1).into_iter().chain(replacement).chain(stand_in(0)).for_each(tell);
            } else if begins || ends || name.has_queue() {
                let origin = if is_merged && topic.sole_origin.is_none() { b"" } else { cluster };
                tell(name.announce(origin, weight));
            }
        }
        if tally.ours == 0 {
            topic.sole_origin = None;
        }
        if topic.is_empty() {
            self.topics.remove(&name);
        }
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

fn send(
    announcement: Announcement<'_>,
    link: LinkId,
    dialect: Dialect,
    line: &mut Vec<u8>,
    effects: &mut impl Effects,
) {
    line.clear();
    announcement.write(dialect, line);
    effects.tell(link, line);
}
