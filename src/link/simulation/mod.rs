//! A hundred servers go through random subscribing, lost links and restarts. Once they settle,
//! what they hold and what they deliver is compared with what the tree alone says it should be.

mod world;

use std::collections::{BTreeMap, BTreeSet};

use self::world::{SERVERS, World};
use super::widen::widen;
use super::wire::Dialect;
use crate::router::topology::{Location, Side, draw};

/// A group's members all have one pattern.
const SUBSCRIPTIONS: [(&str, &str); 10] = [
    ("a.x", ""),
    ("a.y", ""),
    ("a.*", ""),
    ("a.x*", ""),
    ("b.x", ""),
    ("**.y", ""),
    ("a.x", "q"),
    ("b.*", "r"),
    ("*.y?", "s"),
    ("c", "t"),
];
const LABELS: [&str; 7] = ["a.x", "a.y", "a.yy", "b.x", "b.z.y", "c", "nobody"];

/// A server, and the index of one of its subscribers.
type Subscriber = (usize, usize);

impl World {
    /// `crowding` is how many times in 16 a step subscribes. It unsubscribes 3 times.
    fn churn(&mut self, crowding: u8) {
        for _ in 0..2500 {
            let at = self.random.usize(..SERVERS);
            match self.random.u8(..16) {
                roll if roll < crowding => {
                    let (pattern, queue) = self.random.choice(SUBSCRIPTIONS).unwrap();
                    self.subscribe(at, pattern.parse().unwrap(), queue);
                }
                4..7 => self.unsubscribe_one(at),
                7 if self.random.u8(..4) == 0 => self.restart(at),
                7 => self.cut_one(at),
                8..10 => self.dial(at),
                _ => _ = self.advance(at, 20),
            }
        }
        self.settle();
    }

    /// The server, its leaves, and so on down.
    fn below(&self, at: usize) -> Vec<usize> {
        let leaves = self.servers[at].ends.0.values().filter(|end| end.peer.side == Side::Down);
        leaves.flat_map(|end| self.below(end.far_server)).chain([at]).collect()
    }

    fn assert_each_link_holds_what_is_beyond_it(&self) {
        for (at, server) in self.servers.iter().enumerate() {
            for end in server.ends.0.values() {
                let mut beyond = self.below(end.far_server);
                if end.peer.side == Side::Up {
                    let members = self.clusters[server.cluster].members.iter();
                    let ours: BTreeSet<_> =
                        members.flat_map(|&member| self.below(member)).collect();
                    beyond = (0..SERVERS).filter(|other| !ours.contains(other)).collect();
                }
                let subscribers = beyond.iter().flat_map(|&other| &self.servers[other].subscribers);
                let wanted =
                    subscribers.map(|(it, queue)| (widen(&it.alternatives()[0]), *queue, 1));
                let entries = end.entries.values();
                let held =
                    entries.map(|it| (widen(&it.subject.alternatives()[0]), &*it.queue, it.weight));
                assert_eq!(sum(held), sum(wanted), "at {at}, of {}", end.far_server);
            }
        }
    }

    /// `groups` are those that the link named, or `None` for a message that is published here.
    fn route(
        &mut self,
        (at, from, link): (usize, Location, Option<u32>),
        (label, groups): (&str, Option<&[String]>),
        served: &mut Vec<Subscriber>,
    ) {
        let server = &self.servers[at];
        let mut onward: BTreeMap<u32, Vec<String>> = BTreeMap::new();
        let mut members: BTreeMap<&str, Vec<(Location, u32, usize)>> = BTreeMap::new();
        let own = server.subscribers.iter().enumerate().filter(|(_, it)| it.0.matches(label));
        for (index, &(_, queue)) in own {
            match queue {
                "" => served.push((at, index)),
                _ => members.entry(queue).or_default().push((Location::LOCAL, 1, index)),
            }
        }
        for (&id, end) in server.ends.0.iter().filter(|(id, _)| Some(**id) != link) {
            for entry in end.entries.values().filter(|entry| entry.subject.matches(label)) {
                if !entry.queue.is_empty() {
                    let member = (entry.location, entry.weight, id as usize);
                    members.entry(&entry.queue).or_default().push(member);
                } else if from.reaches(entry.location) {
                    onward.entry(id).or_default();
                }
            }
        }
        members.retain(|group, _| groups.is_none_or(|named| named.iter().any(|it| it == group)));
        for (group, members) in members {
            let weights = members.iter().map(|&(location, weight, _)| (location, weight));
            match draw(from, weights, &mut self.random).map(|index| members[index]) {
                Some((Location::LOCAL, _, index)) => served.push((at, index)),
                // A second route is for a member that has just gone, or that was only widened.
                Some((to, ..)) if to.side() == Side::Route && from.side() == Side::Route => {}
                Some((.., id)) => onward.entry(id as u32).or_default().push(group.into()),
                None => {}
            }
        }
        for (id, groups) in onward {
            let next = self.servers[at].ends.0[&id].far_server;
            let peer = &self.servers[next].ends.0[&id].peer;
            let has_origin = peer.side == Side::Route && from.is_named();
            let from = if has_origin { from.routed() } else { peer.location(id) };
            self.route((next, from, Some(id)), (label, Some(&groups)), served);
        }
    }

    /// Returns the number of deliveries.
    fn assert_each_message_arrives_once(&mut self, checks_groups: bool) -> usize {
        let mut deliveries = 0;
        for _ in 0..40 {
            let (at, label) = (self.random.usize(..SERVERS), self.random.choice(LABELS).unwrap());
            let mut served = Vec::new();
            self.route((at, Location::LOCAL, None), (label, None), &mut served);
            served.sort_unstable();
            let of = |(server, index): Subscriber| &self.servers[server].subscribers[index];
            let all = self.servers.iter().enumerate();
            let all = all.flat_map(|(at, it)| (0..it.subscribers.len()).map(move |n| (at, n)));
            let wanting: Vec<_> = all.filter(|&it| of(it).0.matches(label)).collect();
            for group in ["", "q", "r", "s", "t"] {
                let [served, wanting] = [&served, &wanting]
                    .map(|all| all.iter().filter(|&&it| of(it).1 == group).collect::<Vec<_>>());
                let is_near =
                    |it: &&Subscriber| self.servers[it.0].cluster == self.servers[at].cluster;
                if group.is_empty() {
                    assert_eq!(served, wanting, "{label} from {at}");
                } else if checks_groups {
                    assert_eq!(served.len(), wanting.len().min(1), "{label} from {at} in {group}");
                    assert_eq!(served.iter().any(is_near), wanting.iter().any(is_near));
                } else {
                    assert!(served.len() <= 1, "{label} from {at} in {group}");
                }
            }
            deliveries += served.len();
        }
        deliveries
    }

    fn assert_all_interest_ends(&mut self) {
        for at in 0..SERVERS {
            (0..self.servers[at].subscribers.len()).for_each(|_| self.unsubscribe_one(at));
        }
        self.settle();
        self.assert_each_link_holds_what_is_beyond_it();
    }
}

/// Members by subject and queue group. Plain interest counts once.
fn sum<'a>(entries: impl Iterator<Item = (Vec<u8>, &'a str, u32)>) -> BTreeMap<String, u32> {
    let mut sums = BTreeMap::new();
    for (subject, queue, weight) in entries {
        let sum = sums.entry(format!("{} {queue}", subject.escape_ascii())).or_default();
        *sum = if queue.is_empty() { 1 } else { *sum + weight };
    }
    sums
}

/// `SEED=N` replays one, or tries another.
fn seeds() -> impl Iterator<Item = u64> {
    let given = std::env::var("SEED").ok().map(|seed| seed.parse().expect("SEED is a number"));
    given.map_or(1..=2, |seed| seed..=seed).inspect(|seed| println!("replay with SEED={seed}"))
}

#[test]
fn once_it_settles_every_message_arrives_once_and_no_interest_is_stale() {
    for seed in seeds() {
        let mut world = World::new(seed, &[Dialect::Route]);
        for crowding in [4, 1] {
            world.churn(crowding);
            world.assert_each_link_holds_what_is_beyond_it();
            assert!(world.assert_each_message_arrives_once(true) > 40);
        }
        world.assert_all_interest_ends();
    }
}

/// Such routes cannot keep origins apart, so a leaf may be offered its own interest.
#[test]
fn without_lnocu_plain_subscribers_still_get_each_message_once() {
    for seed in seeds() {
        let mut world = World::new(seed, &[Dialect::Route, Dialect::RouteLnoc]);
        for crowding in [4, 1] {
            world.churn(crowding);
            assert!(world.assert_each_message_arrives_once(false) > 40);
        }
        world.assert_all_interest_ends();
    }
}
