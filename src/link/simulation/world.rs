//! A tree of clusters. Each server has the real table, and links carry the real lines.

use std::collections::{BTreeMap, VecDeque};

use fastrand::Rng;

use crate::label::Pattern;
use crate::link::interest::{Effects, HeldInterest, Limits, Peer, Table, parse_announcement};
use crate::link::wire::{Announcement, Dialect};
use crate::ring::Slot;
use crate::router::topology::{Location, Side};

pub(super) const SERVERS: usize = 100;

pub(super) struct World {
    pub(super) random: Rng,
    pub(super) clusters: Vec<Cluster>,
    pub(super) servers: Vec<Server>,
    last_link: Slot,
}

pub(super) struct Cluster {
    /// A lone server may have none.
    name: String,
    pub(super) members: Vec<usize>,
    parent: Option<usize>,
    dialect: Dialect,
}

pub(super) struct Server {
    pub(super) cluster: usize,
    table: Table,
    pub(super) ends: Ends,
    /// Patterns and their queue groups.
    pub(super) subscribers: Vec<(Pattern, &'static str)>,
}

/// Both ends of a link have the same number.
#[derive(Default)]
pub(super) struct Ends(pub(super) BTreeMap<Slot, End>);

pub(super) struct End {
    pub(super) peer: Peer,
    pub(super) far_server: usize,
    /// The link is cut, and this end has yet to notice.
    is_dead: bool,
    unsent: VecDeque<Vec<u8>>,
    pub(super) entries: BTreeMap<u64, Entry>,
}

pub(super) struct Entry {
    pub(super) subject: Pattern,
    pub(super) queue: String,
    pub(super) location: Location,
    pub(super) weight: u32,
}

impl Effects for Ends {
    fn announce(&mut self, link: Slot, announcement: Announcement<'_>, dialect: Dialect, _: bool) {
        let mut line = Vec::new();
        announcement.write(dialect, &mut line);
        self.0.get_mut(&link).unwrap().unsent.push_back(line);
    }

    fn hold(
        &mut self,
        link: Slot,
        HeldInterest { id, subject, queue, location, weight, .. }: HeldInterest<'_>,
    ) -> bool {
        let entries = &mut self.0.get_mut(&link).unwrap().entries;
        let subject = str::from_utf8(subject).unwrap();
        let subject = subject.trim_start_matches("$LC.match.").parse().unwrap();
        let queue = String::from_utf8(queue.into()).unwrap();
        entries.insert(id, Entry { subject, queue, location, weight });
        entries.retain(|_, entry| entry.weight > 0);
        true
    }
}

impl Server {
    fn new(cluster: usize, random: &mut Rng) -> Self {
        let limits = Limits { exact: usize::MAX, all: usize::MAX, widened: 0 };
        let table = Table::new(&random.u64(..).to_string(), limits);
        Self { cluster, table, ends: Ends::default(), subscribers: Vec::new() }
    }
}

impl World {
    /// Each cluster's routes have one of the `dialects`.
    pub(super) fn new(seed: u64, dialects: &[Dialect]) -> Self {
        let mut random = Rng::with_seed(seed);
        let (mut clusters, mut servers) = (Vec::<Cluster>::new(), Vec::new());
        while servers.len() < SERVERS {
            let (number, first) = (clusters.len(), servers.len());
            let members: Vec<_> = (first..SERVERS.min(first + random.usize(1..=5))).collect();
            servers.extend(members.iter().map(|_| Server::new(number, &mut random)));
            let parent = (number > 0).then(|| random.usize(..number));
            // Without a name, a leaf that moved to another hub would meet its own old interest.
            let has_one_hub = parent.is_some_and(|parent| clusters[parent].members.len() == 1);
            let is_nameless = members.len() == 1 && has_one_hub;
            clusters.push(Cluster {
                name: if is_nameless { String::new() } else { format!("c{number}") },
                members,
                parent,
                dialect: *random.choice(dialects).unwrap(),
            });
        }
        Self { random, clusters, servers, last_link: 0 }
    }

    pub(super) fn subscribe(&mut self, at: usize, pattern: Pattern, queue: &'static str) {
        let Server { table, ends, subscribers, .. } = &mut self.servers[at];
        table.change_local(pattern.alternatives(), queue.as_bytes(), true, ends);
        subscribers.push((pattern, queue));
    }

    pub(super) fn unsubscribe_one(&mut self, at: usize) {
        let Server { table, ends, subscribers, .. } = &mut self.servers[at];
        if let Some(index) = self.random.choice(0..subscribers.len()) {
            let (pattern, queue) = subscribers.swap_remove(index);
            table.change_local(pattern.alternatives(), queue.as_bytes(), false, ends);
        }
    }

    pub(super) fn cut_one(&mut self, at: usize) {
        if let Some(&link) = self.random.choice(self.servers[at].ends.0.keys()) {
            self.cut(at, link);
        }
    }

    pub(super) fn restart(&mut self, at: usize) {
        let links: Vec<_> = self.servers[at].ends.0.keys().copied().collect();
        links.into_iter().for_each(|link| self.cut(at, link));
        self.servers[at] = Server::new(self.servers[at].cluster, &mut self.random);
    }

    /// Makes the links that a server lacks. A far end may still hold on to their predecessors.
    pub(super) fn dial(&mut self, at: usize) {
        let Cluster { members, parent, .. } = &self.clusters[self.servers[at].cluster];
        let live = || self.servers[at].ends.0.values().filter(|end| !end.is_dead);
        let lacks = |other: &usize| *other != at && live().all(|end| end.far_server != *other);
        let routes: Vec<_> = members.iter().copied().filter(lacks).collect();
        let parent = parent.filter(|_| live().all(|end| end.peer.side != Side::Up));
        let hub = parent.and_then(|hub| self.random.choice(&self.clusters[hub].members)).copied();
        routes.into_iter().for_each(|other| self.link([(at, Side::Route), (other, Side::Route)]));
        hub.into_iter().for_each(|hub| self.link([(at, Side::Up), (hub, Side::Down)]));
    }

    /// Delivers up to `lines_max` of what a server has sent on each link, and has it notice the
    /// links that are dead. Returns whether anything happened.
    pub(super) fn advance(&mut self, at: usize, lines_max: usize) -> bool {
        let is_busy = |end: &End| end.is_dead || !end.unsent.is_empty();
        let ends = self.servers[at].ends.0.iter().filter(|(_, end)| is_busy(end));
        let busy: Vec<_> = ends.map(|(&link, _)| link).collect();
        for &link in &busy {
            let Server { table, ends, .. } = &mut self.servers[at];
            let end = ends.0.get_mut(&link).unwrap();
            if end.is_dead {
                ends.0.remove(&link);
                table.leave(link, ends);
                continue;
            }
            let lines: Vec<_> = end.unsent.drain(..lines_max.min(end.unsent.len())).collect();
            let (far_server, dialect) = (end.far_server, end.peer.dialect);
            let Server { table, ends, .. } = &mut self.servers[far_server];
            for line in lines {
                let announcement = parse_announcement(&line, dialect).unwrap();
                table.receive(link, announcement, ends).expect("a tree has no loop");
            }
        }
        !busy.is_empty()
    }

    pub(super) fn settle(&mut self) {
        (0..SERVERS).for_each(|at| self.dial(at));
        while (0..SERVERS).filter(|&at| self.advance(at, usize::MAX)).count() > 0 {}
        for (at, Server { table, ends, .. }) in self.servers.iter().enumerate() {
            for (&link, end) in &ends.0 {
                let held = self.servers[end.far_server].table.held_by(link);
                assert_eq!(table.announced_to(link), held, "from {at} to {}", end.far_server);
            }
        }
    }

    fn link(&mut self, ends: [(usize, Side); 2]) {
        self.last_link += 1;
        let takes_patterns = self.last_link.is_multiple_of(2);
        for [(at, side), (far_server, _)] in [ends, [ends[1], ends[0]]] {
            let far = &self.clusters[self.servers[far_server].cluster];
            let dialect = if side == Side::Route { far.dialect } else { Dialect::Leaf };
            let peer = Peer {
                side,
                dialect,
                cluster: far.name.as_bytes().into(),
                isolate: false,
                takes_patterns,
            };
            let Server { table, ends, .. } = &mut self.servers[at];
            // A nameless leaf's new link replaces its old one, or it would meet its own interest.
            let is_replaced = |end: &End| end.far_server == far_server && far.name.is_empty();
            let replaced: Vec<_> = ends.0.extract_if(.., |_, end| is_replaced(end)).collect();
            replaced.into_iter().for_each(|(link, _)| table.leave(link, ends));
            let (unsent, entries) = Default::default();
            let end = End { peer: peer.clone(), far_server, is_dead: false, unsent, entries };
            ends.0.insert(self.last_link, end);
            table.join(self.last_link, peer, ends);
        }
    }

    fn cut(&mut self, at: usize, link: Slot) {
        for at in [at, self.servers[at].ends.0[&link].far_server] {
            self.servers[at].ends.0.entry(link).and_modify(|end| end.is_dead = true);
        }
    }
}
