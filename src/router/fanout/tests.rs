//! Queue groups, through a real registry, router and rings.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use super::{Ingress, Router};
use crate::label::Pattern;
use crate::nats::jetstream::HOOKS;
use crate::ring::{Reader, Rings, Sizes, Slot};
use crate::router::{
    Message, Permissions, Registry, RegistryLimits, RoutingTable, Rules, Subscribe, TargetKind,
};

const CLIENTS: usize = 4;

/// How many messages each sid got.
type Counts = BTreeMap<usize, usize>;

struct Rig {
    registry: Registry,
    router: Router,
    readers: Vec<Reader>,
}

impl Rig {
    fn new(targets: usize) -> Self {
        let (client_bytes, total_bytes) = (256 << 10, 4 << 20);
        let sizes =
            Sizes { lanes: 1, slots: CLIENTS, client_bytes, total_bytes, prefault_bytes: 0 };
        let Rings { fabric, mut writers, mut readers } = Rings::new(sizes, Vec::new()).unwrap();
        let routing = RoutingTable::small(&fabric, targets, HOOKS);
        let limits = RegistryLimits {
            pattern: Default::default(),
            patterns_per_client: usize::MAX,
            globs_per_anchor: 256,
            pattern_bytes: usize::MAX,
        };
        Self {
            registry: Registry::new(Arc::clone(&routing), limits),
            router: Router::new(routing, writers.open().unwrap(), Arc::default()),
            readers: (0..CLIENTS).map(|_| readers.open().unwrap()).collect(),
        }
    }

    fn slot(&self, client: usize) -> Slot {
        self.readers[client].slot()
    }

    /// No member takes its own client's messages.
    fn join(&mut self, client: usize, subject: &str, group: &str, sid: usize) {
        let request = Subscribe {
            sid: sid.to_string().as_bytes().into(),
            subject: subject.as_bytes().into(),
            queue_group: Some(group.as_bytes().into()),
            kind: TargetKind::Client,
            headers: false,
            echo: false,
        };
        self.registry.subscribe(self.slot(client), &request).unwrap();
    }

    fn unsubscribe(&mut self, client: usize, sid: usize, after: u64) {
        self.registry.unsubscribe(self.slot(client), sid.to_string().as_bytes(), after);
    }

    fn publish_changes(&mut self) {
        self.registry.tidy();
        self.registry.publish(|_, _| {}, |_, _| {});
        self.registry.reclaim();
    }

    /// Routes a millisecond's messages, from a client or else from a feed.
    fn route(&mut self, from: Option<usize>, label: &str, messages: usize) {
        let ingress = Ingress { slot: from.map(|client| self.slot(client)), ..Ingress::ENGINE };
        self.router.set_time(self.router.time() + Duration::from_millis(1));
        self.router.begin_turn();
        self.router.route_all(&vec![Message::new(label, b""); messages], &ingress);
        self.router.commit();
    }

    fn read(&mut self, client: usize, counts: &mut Counts) {
        let (reader, mut frames) = (&mut self.readers[client], Vec::new());
        reader.begin_round();
        reader.copy_frames(&mut frames, usize::MAX);
        while reader.report(|_| {}) != ControlFlow::Break(true) {
            reader.copy_frames(&mut frames, usize::MAX);
        }
        let text = String::from_utf8(frames).unwrap();
        for sid in text.lines().filter_map(|line| line.split(' ').nth(2)) {
            *counts.entry(sid.parse().unwrap()).or_default() += 1;
        }
    }

    fn deliver(&mut self, from: Option<usize>, label: &str, messages: usize) -> Counts {
        let mut counts = Counts::new();
        self.publish_changes();
        self.route(from, label, messages);
        (0..CLIENTS).for_each(|client| self.read(client, &mut counts));
        counts
    }
}

#[test]
fn a_message_looks_at_as_little_of_a_large_group_as_of_a_small_one() {
    for members in [10, 10_000] {
        let mut rig = Rig::new(1 << 16);
        (0..members).for_each(|sid| rig.join(sid % 3, "a.>", "g", sid));
        assert_eq!(rig.deliver(Some(3), "a.b", 1000).values().sum::<usize>(), 1000);
        assert_eq!((rig.router.matches.len(), rig.router.selector.lottery.examined), (1, 1000));
    }
}

#[test]
fn members_are_equally_likely_whatever_their_subjects() {
    let mut rig = Rig::new(64);
    let subjects = ["a.b", "a.b", "a.b", "a.b", "a.b", "a.*", "a.*", ">"];
    subjects.iter().enumerate().for_each(|(sid, subject)| rig.join(sid % 3, subject, "g", sid));
    let counts = rig.deliver(Some(3), "a.b", 8000);
    assert_eq!((counts.len(), counts.values().sum()), (8, 8000));
    assert!(counts.values().all(|count| (800..1200).contains(count)), "{counts:?}");
}

#[test]
fn a_moment_of_a_feed_goes_to_few_members_and_a_longer_time_to_all() {
    let mut rig = Rig::new(256);
    (0..100).for_each(|sid| rig.join(sid % 3, "a", "g", sid));
    let mut totals = [0; 100];
    for _ in 0..2000 {
        let counts = rig.deliver(None, "a", 32);
        assert!(counts.len() <= 16, "{counts:?}");
        counts.into_iter().for_each(|(sid, count)| totals[sid] += count);
    }
    assert!(totals.iter().all(|total| (380..900).contains(total)), "{totals:?}");
    assert!(rig.deliver(Some(3), "a", 200).len() > 50);
}

#[test]
fn the_one_member_that_may_have_a_message_is_found_among_many_that_may_not() {
    let mut rig = Rig::new(4096);
    (0..2000).for_each(|sid| rig.join(sid % 2, "a.>", "g", sid));
    rig.join(2, "a.>", "g", 2000);
    let subscribe = Rules::compile(None, &[Pattern::parse("a.b").unwrap()]).unwrap();
    rig.registry.set_permissions(rig.slot(1), Permissions { subscribe, ..Default::default() });
    assert_eq!(rig.deliver(Some(0), "a.b", 20), [(2000, 20)].into());
    rig.unsubscribe(2, 2000, 0);
    assert_eq!(rig.deliver(Some(0), "a.b", 20), [].into());
}

#[test]
fn each_member_gets_its_limit_and_no_message_is_lost_until_all_are_spent() {
    let mut rig = Rig::new(256);
    for sid in 0..100 {
        rig.join(0, "a", "g", sid);
        rig.unsubscribe(0, sid, 2);
    }
    assert_eq!(rig.deliver(None, "a", 200), (0..100).map(|sid| (sid, 2)).collect());
    assert_eq!(rig.deliver(None, "a", 1), [].into());
}

#[test]
fn a_member_without_room_is_passed_over() {
    for subjects in [["a", "a"], ["a", "*"]] {
        let mut rig = Rig::new(16);
        rig.join(0, subjects[0], "g", 0);
        rig.publish_changes();
        rig.route(None, "a", 30_000);
        rig.join(1, subjects[1], "g", 1);
        rig.publish_changes();
        rig.route(None, "a", 1000);
        let mut counts = Counts::new();
        rig.read(1, &mut counts);
        assert!(counts[&1] > 980, "{counts:?}");
    }
}

#[test]
fn a_group_works_when_there_is_no_target_left_for_its_set() {
    let mut rig = Rig::new(3);
    (0..2).for_each(|sid| rig.join(0, "a", "g", sid));
    let counts = rig.deliver(None, "a", 100);
    assert_eq!((counts.len(), counts.values().sum()), (2, 100));
    rig.unsubscribe(0, 0, 0);
    assert_eq!(rig.deliver(None, "a", 100), [(1, 100)].into());
}

#[test]
fn each_group_gets_each_message_once_while_members_come_and_go() {
    const SUBJECTS: [&str; 4] = ["a.b", "a.*", "$LC.match.**.b", "c"];
    let (mut rig, mut random) = (Rig::new(64), fastrand::Rng::with_seed(1));
    let (bytes_at_first, mut members) = (rig.registry.trie_bytes(), BTreeMap::new());
    for _ in 0..3000 {
        for sid in [(); 3].map(|()| random.usize(..24)) {
            if members.remove(&sid).is_some() {
                rig.unsubscribe(sid % 3, sid, 0);
            } else {
                let (subject, group) = (random.choice(SUBJECTS), random.choice(["g", "h"]));
                rig.join(sid % 3, subject.unwrap(), group.unwrap(), sid);
                members.insert(sid, (subject.unwrap(), group.unwrap()));
            }
        }
        let matching = members.values().filter(|(subject, _)| *subject != "c");
        let owed: BTreeSet<_> = matching.map(|&(_, group)| group).collect();
        let mut served = BTreeMap::new();
        for (sid, count) in rig.deliver(None, "a.b", 4) {
            assert_ne!(members[&sid].0, "c");
            *served.entry(members[&sid].1).or_default() += count;
        }
        assert_eq!(served, owed.into_iter().map(|group| (group, 4)).collect());
    }
    (0..3).for_each(|client| rig.registry.depart(rig.readers[client].slot()));
    assert_eq!(rig.deliver(None, "a.b", 1), [].into());
    assert_eq!(rig.registry.trie_bytes(), bytes_at_first);
}

#[test]
fn every_target_serves_again_after_a_storm_and_those_that_stayed_still_work() {
    const TARGETS: usize = 30_000;
    // The group's name and its set take one each.
    let (mut rig, storm) = (Rig::new(TARGETS), 10..TARGETS + 7);
    for round in 0..3 {
        for sid in storm.clone() {
            rig.join(0, "a", "g", sid);
            if (round, sid) == (0, 9000) {
                rig.join(1, "a", "g", 1);
            }
        }
        assert_eq!(rig.deliver(None, "a", 100).values().sum::<usize>(), 100);
        rig.registry.depart(rig.slot(0));
        while rig.registry.has_pending_removals() {
            rig.publish_changes();
        }
        assert_eq!(rig.deliver(None, "a", 100), [(1, 100)].into());
    }
}

#[test]
fn a_client_that_goes_with_most_of_a_group_costs_no_message_a_search() {
    let mut rig = Rig::new(1 << 15);
    let bytes_at_first = rig.registry.trie_bytes();
    (0..20_000).for_each(|sid| rig.join(usize::from(sid % 5000 == 0), "a", "g", sid));
    rig.publish_changes();
    rig.registry.depart(rig.slot(0));
    let counts = rig.deliver(None, "a", 200);
    assert!(rig.registry.has_pending_removals());
    assert!(counts.into_keys().eq((0..20_000).step_by(5000)));
    assert_eq!(rig.router.selector.lottery.examined, 200);

    // A new group takes the number of one that has ended, while its members are still leaving.
    rig.join(2, "b", "old", 1);
    rig.unsubscribe(2, 1, 0);
    rig.publish_changes();
    rig.join(2, "b", "new", 2);
    rig.registry.depart(rig.slot(1));
    assert_eq!(rig.deliver(None, "a", 10), [].into());
    assert_eq!(rig.deliver(None, "b", 10), [(2, 10)].into());
    rig.registry.depart(rig.slot(2));
    while rig.registry.has_pending_removals() {
        rig.publish_changes();
    }
    assert_eq!(rig.registry.trie_bytes(), bytes_at_first);
}

#[test]
fn a_set_of_several_chunks_keeps_exactly_those_who_stay() {
    let mut rig = Rig::new(4096);
    (0..2000).for_each(|sid| rig.join(0, "a", "g", sid));
    rig.publish_changes();
    (0..2000).filter(|sid| sid % 100 != 7).for_each(|sid| rig.unsubscribe(0, sid, 0));
    while rig.registry.has_pending_removals() {
        rig.publish_changes();
    }
    let counts = rig.deliver(Some(1), "a", 1000);
    assert!(counts.into_keys().eq((7..2000).step_by(100)));
    assert_eq!(rig.router.selector.lottery.examined, 1000);
}
