//! The keeper and the walks, against a map of each label's last message.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;

use super::table::{Arrival, Table, Way};
use super::{Keeper, LastValues, Scope, Slice, ValueWalk, Walker};
use crate::history::{History, Retention};
use crate::label::Pattern;
use crate::nats::jetstream::HOOKS;
use crate::ring::{Doorbell, Rings, Sizes};
use crate::router::{Ingress, Message, Router, RoutingTable};
use crate::sys::clock::Time;

const CHUNK_BYTES: usize = 4096;

type Values = BTreeMap<String, String>;

struct Rig {
    routers: [Router; 2],
    keeper: Keeper,
    walker: Walker,
    now: Time,
}

fn patterns(texts: &[impl AsRef<str>]) -> Vec<Pattern> {
    texts.iter().map(|text| text.as_ref().parse().unwrap()).collect()
}

impl Rig {
    fn new(kept: Vec<Pattern>, bytes_max: usize, chunks: usize) -> Self {
        let (client_bytes, total_bytes) = (1 << 20, 1 << 20);
        let sizes = Sizes { lanes: 2, slots: 1, client_bytes, total_bytes, prefault_bytes: 0 };
        let Rings { fabric, mut writers, .. } = Rings::new(sizes, Vec::new()).unwrap();
        let retention = Retention { age: Duration::MAX, chunks, chunk_bytes: CHUNK_BYTES };
        let history = History::new(retention, RoutingTable::tracks_for(2)).unwrap();
        let mut routing =
            RoutingTable::new(fabric, history, Doorbell::new(None), 16, HOOKS).unwrap();
        routing.last_values = LastValues::new(kept, bytes_max).map(Arc::new);
        let routing = Arc::new(routing);
        Self {
            routers: [(); 2]
                .map(|()| Router::new(routing.clone(), writers.open().unwrap(), Arc::default())),
            keeper: Keeper::new(&routing).unwrap(),
            walker: Walker::new(&routing).unwrap(),
            now: Time::now(),
        }
    }

    fn publish(&mut self, router: usize, label: &str, payload: &str) {
        self.now = self.now.max(Time::now()) + Duration::from_nanos(1);
        let router = &mut self.routers[router];
        router.set_time(self.now);
        router.route_from(&[Message::new(label, payload.as_bytes())], &Ingress::ENGINE);
        router.commit();
    }

    /// The values, the notice, and the number of slices.
    fn walk(&mut self, patterns: &[Pattern]) -> (Values, String, usize) {
        self.keeper.run_once();
        let scope = Scope::new(patterns.iter().flat_map(Pattern::alternatives));
        let (mut walk, mut values, mut slices) =
            (ValueWalk::new(scope, u64::MAX), Values::new(), 1);
        let mut take = |value: &Message<'_>, _| {
            let payload = String::from_utf8(value.payload.to_vec()).unwrap();
            assert!(values.insert(value.label().into(), payload).is_none(), "{value:?} came twice");
        };
        while self.walker.slice(&mut walk, 0, &mut take) != Slice::Done {
            slices += 1;
        }
        let mut notice = Vec::new();
        walk.notice().into_iter().for_each(|it| it.write_json(&mut notice));
        (values, String::from_utf8(notice).unwrap(), slices)
    }

    /// The values as one line, and then the notice.
    fn describe(&mut self, pattern: &str) -> String {
        let (values, notice, _) = self.walk(&patterns(&[pattern]));
        values.iter().map(|(label, payload)| format!("{label}={payload} ")).collect::<String>()
            + &notice
    }
}

fn text(random: &mut Rng, segments: &[&str]) -> String {
    let parts = (0..random.usize(1..5)).map(|_| segments[random.usize(..segments.len())]);
    parts.collect::<Vec<_>>().join(".")
}

#[test]
fn a_walk_agrees_with_a_map_whatever_the_patterns_and_the_room() {
    const LITERALS: [&str; 6] = ["a", "ab", "a-", "b", "ba", "a-long-segment"];
    const STEPS: [&str; 10] = ["a", "ab", "a-", "b", "ba", "*", "**", "a*", "?a", "[ab]"];
    for seed in 0..150 {
        let mut random = Rng::with_seed(seed);
        let some_patterns = |random: &mut Rng| {
            patterns(&(0..random.usize(1..14)).map(|_| text(random, &STEPS)).collect::<Vec<_>>())
        };
        let (kept, is_tight) = (some_patterns(&mut random), seed % 3 == 0);
        let mut rig = Rig::new(kept.clone(), if is_tight { 8 << 10 } else { 8 << 20 }, 512);
        let mut model = Values::new();
        for _ in 0..5 {
            for number in 0..300 {
                let label = text(&mut random, &LITERALS);
                let payload = format!("{number:<0$}", random.usize(..200));
                rig.publish(random.usize(..2), &label, &payload);
                model.insert(label, payload);
            }
            let asked = some_patterns(&mut random);
            let mut expected = model.clone();
            expected.retain(|label, _| {
                [&kept, &asked].iter().all(|all| all.iter().any(|it| it.matches(label)))
            });
            let (values, notice, _) = rig.walk(&asked);
            let is_fresh = |(label, payload)| expected.get(label) == Some(payload);
            assert!(values.iter().all(is_fresh), "seed {seed}");
            assert!(values == expected || is_tight && !notice.is_empty(), "seed {seed}");
            assert!(is_tight || notice.is_empty(), "seed {seed}");
            let counters = &rig.walker.values().counters;
            assert!(counters.bytes.get() <= counters.bytes_max.get(), "seed {seed}");
        }
    }
}

#[test]
fn a_literal_or_a_prefix_does_not_walk_the_table() {
    let mut rig = Rig::new(patterns(&[">"]), 8 << 20, 512);
    (0..10_000).for_each(|number| rig.publish(0, &format!("px.{number}.bid"), "1"));
    for (pattern, count) in [("px.77.bid", 1), ("px.77.*", 1), ("px.777*.bid", 11), ("q.>", 0)] {
        let (values, _, slices) = rig.walk(&patterns(&[pattern]));
        assert_eq!((values.len(), slices), (count, 1), "{pattern}");
    }
    assert!(rig.walk(&patterns(&["*.77.bid"])).2 > 50);
}

#[test]
fn a_message_that_is_too_long_ends_the_value_before_it() {
    let mut rig = Rig::new(patterns(&["*"]), 8 << 20, 16);
    [("a", "1"), ("b", "1"), ("a", &"x".repeat(CHUNK_BYTES))]
        .into_iter()
        .for_each(|(label, payload)| rig.publish(0, label, payload));
    assert_eq!(rig.describe("*"), r#"b=1 {"cause":"unkept","messages":1}"#);
    assert_eq!(rig.describe("b"), "b=1 ");
    rig.publish(0, "a", "2");
    assert_eq!(rig.describe("*"), "a=2 b=1 ");
}

#[test]
fn a_label_that_found_no_room_does_not_get_an_older_value_from_another_thread() {
    let mut rig = Rig::new(patterns(&["*"]), 1024, 16);
    rig.publish(1, "a", "old");
    rig.publish(0, "a", &"x".repeat(2000));
    assert_eq!(rig.describe("a"), r#"{"cause":"unkept","messages":0,"exact":false}"#);
}

#[test]
fn after_an_overrun_no_older_value_is_given() {
    let mut rig = Rig::new(patterns(&["*"]), 8 << 20, 8);
    ["a", "b"].into_iter().for_each(|label| rig.publish(0, label, "old"));
    assert_eq!(rig.describe("*"), "a=old b=old ");
    rig.publish(0, "a", "overwritten");
    (0..5000).for_each(|number| rig.publish(0, "c", &number.to_string()));
    (0..8).for_each(|_| rig.keeper.run_once());
    assert_eq!(rig.describe("*"), r#"c=4999 {"cause":"unkept","messages":2,"exact":false}"#);
    assert_eq!(rig.describe("c"), "c=4999 ");
    assert!(rig.walker.values().counters.overruns.get() > 0);
}

#[test]
fn a_hub_s_value_replaces_what_came_through_a_hub_however_late_that_came() {
    let mut rig = Rig::new(patterns(&["px.*"]), 8 << 20, 16);
    rig.publish(0, "px.local", "here");
    let values = rig.walker.routing().last_values.clone().unwrap();
    let mut seed = super::Seed::new(&values, true);
    for (payload, seconds) in [("late", 0), ("newer", 60)] {
        let age = Duration::from_secs(seconds);
        seed.offer(&Message::new("px.a", payload.as_bytes()), age, Time::now());
    }
    seed.offer(&Message::new("px.local", b"old"), Duration::from_secs(60), Time::now());
    assert_eq!(rig.describe(">"), "px.a=newer px.local=here ");
}

#[test]
fn an_offer_is_taken_only_where_nothing_is_newer() {
    let mut rig = Rig::new(patterns(&["px.*"]), 8 << 20, 16);
    rig.publish(0, "px.a", "live");
    let day = Duration::from_secs(86_400);
    let values = rig.walker.routing().last_values.clone().unwrap();
    let mut seed = super::Seed::new(&values, false);
    for (label, payload, age) in [
        ("px.a", "old", day),
        ("px.b", "older", 2 * day),
        ("px.b", "old", day),
        ("px.b", "oldest", 3 * day),
        ("other", "old", day),
    ] {
        seed.offer(&Message::new(label, payload.as_bytes()), age, Time::now());
    }
    seed.finish(true);
    assert_eq!(rig.describe(">"), "px.a=live px.b=old ");
    let scope = Scope::new(patterns(&["px.b"])[0].alternatives());
    rig.walker
        .slice(&mut ValueWalk::new(scope, 1), 0, |_, age| assert!(age >= day && age < 2 * day));
    rig.publish(1, "px.b", "live");
    assert_eq!(rig.describe("px.b"), "px.b=live ");

    let large = vec![0; 1 << 20];
    values.seeds.expect(true, false);
    let mut seed = super::Seed::new(&values, true);
    (0..100).for_each(|_| seed.offer(&Message::new("px.c", &large), day, Time::now()));
    assert!(!seed.has_room());
    seed.finish(true);
    rig.keeper.run_once();
    assert!(values.seeds.lack_a_hub(), "what found no room must be told of");
}

#[test]
fn a_fetch_ends_only_after_what_was_routed_before_its_end() {
    let mut rig = Rig::new(patterns(&["px.*"]), 8 << 20, 16);
    let values = rig.walker.routing().last_values.clone().unwrap();
    let mut seed = super::Seed::new(&values, true);
    let pass = rig.keeper.begin_pass();
    ["7", "8"].into_iter().for_each(|price| rig.publish(0, "px.a", price));
    seed.offer(&Message::new("px.a", b"8"), Duration::ZERO, rig.now);
    seed.finish(true);
    rig.keeper.finish_pass(pass);
    assert!(!values.seeds.are_settled(), "8 would be given before the 7 that is in a ring");
    assert_eq!(rig.describe("px.a"), "px.a=8 ");
    assert!(values.seeds.are_settled());
}

#[test]
fn a_fetched_value_keeps_the_generation_in_which_its_label_was_last_routed() {
    let (mut table, value) = (Table::new(1 << 20), Message::new("px.a", b"8"));
    for (generation, born, way) in [(5, 1, Way::Track(0)), (0, 2, Way::Offer { asked_at: 2 })] {
        table.put(&value, true, Arrival { generation, born, is_from_hub: true, way });
    }
    assert_eq!(table.get(b"px.a").map(|entry| (entry.born, entry.generation)), Some((2, 5)));
}
