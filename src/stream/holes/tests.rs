//! What consumers are told of holes, compared with a plain list of them.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use serde_json::{Value, json};

use crate::fuzz::service::Service;
use crate::router::{LOSS_HEADER, header_values};
use crate::stream::store::tests::EditableDisk;

struct Site {
    service: Service,
    disk: EditableDisk,
}

/// A message's sequence, the times that it has been delivered, and its notices.
type Delivery = (u64, u64, Vec<Value>);

impl Site {
    fn new(mut stream: Value) -> Self {
        let disk = EditableDisk::default();
        let mut service = Service::start(&disk, Duration::ZERO).unwrap();
        (stream["name"], stream["subjects"]) = (json!("S"), json!(["s.>"]));
        assert_eq!(service.ask(&format!("STREAM.CREATE.S {stream}"))["did_create"], true);
        Self { service, disk }
    }

    fn add_consumer(&mut self, name: &str, filter: &str) {
        let config = json!({
            "durable_name": name, "filter_subject": filter, "ack_policy": "explicit",
            "ack_wait": 1u64 << 60, "max_ack_pending": -1,
        });
        let body = json!({"stream_name": "S", "config": config});
        assert_eq!(self.service.ask(&format!("CONSUMER.CREATE.S.{name} {body}"))["name"], name);
    }

    fn run(&mut self, script: &str) {
        script.lines().for_each(|line| _ = self.service.run(line.trim().as_bytes()));
    }

    /// A crash comes once all that waits for a timer has been written.
    fn restart(mut self, is_clean: bool) -> Self {
        self.run("wait 1000\nwait 1000");
        if is_clean {
            self.service.stop()
        } else {
            drop(self.service)
        }
        Self { service: Service::start(&self.disk, Duration::ZERO).unwrap(), ..self }
    }

    fn pull(&mut self, name: &str, batch: u64) -> Vec<Delivery> {
        self.service.take_deliveries();
        self.run(&format!(
            r#"$JS.API.CONSUMER.MSG.NEXT.S.{name} {{"batch":{batch},"no_wait":true}}"#
        ));
        let read = |[reply, headers]: [String; 2]| {
            let number = |index| reply.split('.').nth(index).unwrap().parse().unwrap();
            let json = header_values(headers.as_bytes(), LOSS_HEADER).next();
            (
                number(5),
                number(4),
                json.map_or(Vec::new(), |it| serde_json::from_slice(it).unwrap()),
            )
        };
        self.service.take_deliveries().into_iter().map(read).collect()
    }

    /// All that a new consumer is told, by sequence.
    fn told(&mut self) -> Value {
        self.add_consumer("ALL", ">");
        let told = self.pull("ALL", 1000).into_iter().filter(|it| !it.2.is_empty());
        told.map(|(seq, _, notices)| (seq.to_string(), Value::from(notices))).collect()
    }
}

/// `stop` and `crash` restart the server.
fn told_after(script: &str) -> Value {
    let step = |mut site: Site, line: &str| match line.trim() {
        word @ ("stop" | "crash") => site.restart(word == "stop"),
        line => {
            site.run(line);
            site
        }
    };
    script.split(';').fold(Site::new(json!({})), step).told()
}

#[test]
fn a_restart_is_a_hole_unless_it_can_have_cost_nothing() {
    let unknown = json!({"cause": "unrecorded", "stream": "S"});
    let numbers = |first, messages| {
        json!([{
            "cause": "unrecorded", "stream": "S", "feed": "f", "session": "S", "first": first,
            "messages": messages,
        }])
    };
    let gap = json!({"cause": "gap", "feed": "f", "messages": 3});
    for end in ["stop", "crash"] {
        for (script, expected) in [
            ("s.a; END; s.a; END; s.a", json!({})),
            ("s.a; GAP; s.a; END; s.a", json!({})),
            ("s.a; GAP; s.a; feed 9 s.a", json!({"3": [gap]})),
            ("END; feed 9 s.a", json!({"1": [unknown]})),
            ("feed 1 s.a; feed 2 s.a; END; END; feed 3 s.a; END; feed 4 s.a", json!({})),
            ("feed 1 s.a; feed 2 s.a; END; END; feed 9 s.a", json!({"3": numbers(3, 6)})),
            (
                "feed 1 s.a; GAP; feed 5 s.a; END; feed 7 s.a",
                json!({"2": [gap], "3": numbers(6, 1)}),
            ),
            ("feed 1 s.a; GAP; END; feed 5 s.a", json!({"2": [gap, unknown]})),
            ("feed 1 s.a; END; GAP; feed 5 s.a", json!({"2": [unknown, gap]})),
            ("feed 5 s.a; END; feed 1 s.a", json!({"2": [unknown]})),
            ("feed 1 s.a; END; s.a", json!({"2": [unknown]})),
            ("feed 1 s.a; feed 3 s.a; END; feed 5 s.a", json!({"3": [unknown]})),
            ("feed 1 s.a; s.a; feed 2 s.a; END; END; feed 3 s.a", json!({"4": [unknown]})),
        ] {
            let script = script.replace("END", end).replace("GAP", &format!("loss {gap}"));
            assert_eq!(told_after(&script), expected, "{script}");
        }
    }
}

#[test]
fn a_mount_concerns_only_the_streams_that_overlap_its_prefix() {
    let [own, other] = ["s.ny", "t"].map(|mount| json!({"cause": "outage", "mount": mount}));
    let script = format!("feed 1 s.a; loss {other}; feed 2 s.a; loss {own}; feed 3 s.a");
    assert_eq!(told_after(&script), json!({"3": [own]}));
}

#[test]
fn refused_messages_are_one_hole_however_many_they_are() {
    let mut site = Site::new(json!({"max_msgs": 1, "discard": "new"}));
    (0..=500).for_each(|number| site.run(&format!("feed {number} s.a")));
    site.run("$JS.API.STREAM.PURGE.S\nfeed 501 s.a");
    assert_eq!(site.service.streams.streams["S"].log.holes_from(0).count(), 1);
    let expected = json!({"2": [{"cause": "unrecorded", "stream": "S", "messages": 500}]});
    assert_eq!(site.told(), expected);
}

#[test]
fn a_message_that_is_withheld_leaves_its_holes_to_the_next() {
    let mut site = Site::new(json!({}));
    site.add_consumer("C", ">");
    site.run("feed 1 s.a\nloss {\"cause\":\"reset\"}\nfeed 2 s.secret");
    assert_eq!(site.pull("C", 9), [(1, 1, vec![])]);
    let mut site = site.restart(true);
    site.run("feed 3 s.a");
    assert_eq!(site.pull("C", 9), [(3, 1, vec![json!({"cause": "reset"})])]);
}

#[test]
fn a_new_consumer_is_told_of_holes_among_removed_messages_only_if_it_asked_for_those() {
    let mut site = Site::new(json!({"max_msgs": 1}));
    site.run("feed 1 s.a\nloss {\"cause\":\"reset\"}\nfeed 2 s.a\nfeed 3 s.a");
    for (policy, start, notices) in
        [("all", 0, 0), ("last_per_subject", 0, 0), ("by_start_sequence", 2, 1)]
    {
        let config = json!({
            "durable_name": policy, "deliver_policy": policy, "opt_start_seq": start,
            "filter_subject": ">",
        });
        let body = json!({"stream_name": "S", "config": config});
        site.service.ask(&format!("CONSUMER.CREATE.S.{policy} {body}"));
        site = site.restart(true);
        assert_eq!(site.pull(policy, 1)[0].2.len(), notices, "{policy}");
    }
}

#[derive(Default)]
struct ModelConsumer {
    last: u64,
    /// The messages in the gaps before each that is unacknowledged.
    pending: BTreeMap<u64, u64>,
}

/// With holes that take at most `bytes_max`. Returns whether any were merged.
fn compare_with_the_model(seed: u64, bytes_max: usize) -> bool {
    let mut rng = Rng::with_seed(seed);
    let limits = [json!({}), json!({"max_msgs": 9}), json!({"max_msgs_per_subject": 2})];
    let mut site = Site::new(rng.choice(limits).unwrap());
    let mut consumers = [("A", ">"), ("B", "s.a"), ("C", "s.rare")].map(|(name, filter)| {
        site.add_consumer(name, filter);
        (name, ModelConsumer::default())
    });
    site.run("feed 1 s.b");
    // The messages in gaps before each sequence.
    let (mut holes, mut last_seq, mut has_merged) = (BTreeMap::<u64, u64>::new(), 1, false);
    for _ in 0..500 {
        let stream = site.service.streams.streams.get_mut("S").unwrap();
        stream.holes.stored_bytes_max = bytes_max;
        assert!(stream.log.hole_bytes() <= bytes_max);
        has_merged |= stream.log.holes_from(0).any(|hole| hole.first < hole.last);
        let (name, consumer) = &mut consumers[rng.usize(..3)];
        match rng.u8(..100) {
            0..45 => {
                last_seq += 1;
                let subject =
                    if rng.u8(..20) == 0 { "rare" } else { rng.choice(["a", "b"]).unwrap() };
                site.run(&format!("feed {last_seq} s.{subject}"));
            }
            45..65 => {
                let gap = json!({"cause": "gap", "first": rng.u32(..), "messages": rng.u64(1..99)});
                *holes.entry(last_seq + 1).or_default() += gap["messages"].as_u64().unwrap();
                site.run(&format!("loss {gap}"));
            }
            65..68 => site = site.restart(rng.bool()),
            68 => site.run(r#"$JS.API.STREAM.PURGE.S {"filter":"s.a"}"#),
            69..85 => {
                let Some(&seq) = rng.choice(consumer.pending.keys()) else { continue };
                let word = rng.choice(["+ACK", "-NAK"]).unwrap();
                site.run(&format!("$JS.ACK.S.{name}.1.{seq}.1.0.0 {word}"));
                consumer.pending.retain(|&other, _| other != seq || word == "-NAK");
            }
            _ => {
                let deliveries = site.pull(name, rng.u64(1..9));
                for (seq, times, notices) in deliveries {
                    if times == 1 {
                        let lost = holes.range(consumer.last + 1..=seq).map(|it| it.1).sum();
                        consumer.pending.insert(seq, lost);
                        consumer.last = seq;
                    }
                    let gaps: Vec<_> = notices.iter().filter(|it| it["cause"] == "gap").collect();
                    let told: u64 = gaps.iter().filter_map(|it| it["messages"].as_u64()).sum();
                    let lost = consumer.pending[&seq];
                    assert!(lost == 0 || !gaps.is_empty(), "{name} was not told at {seq}");
                    assert!(
                        has_merged || (told, gaps.is_empty()) == (lost, lost == 0),
                        "{name} at {seq}"
                    );
                }
            }
        }
    }
    // Holes take no sequence, and merging them loses no count.
    site.run("feed 0 s.a");
    let log = &site.service.streams.streams["S"].log;
    let notices =
        log.holes_from(0).flat_map(|it| serde_json::from_slice::<Vec<Value>>(it.notices).unwrap());
    let gaps = notices.filter(|it| it["cause"] == "gap").map(|it| it["messages"].as_u64().unwrap());
    assert_eq!((gaps.sum::<u64>(), log.totals().last_seq), (holes.values().sum(), last_seq + 1));
    has_merged
}

#[test]
fn every_consumer_is_told_of_every_hole_through_limits_redeliveries_and_restarts() {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    for seed in number("SEED").map_or(0..number("SEEDS").unwrap_or(16), |seed| seed..seed + 1) {
        let is_tight = seed % 2 == 1;
        let bytes_max = if is_tight { 2000 } else { super::STORED_BYTES_MAX };
        let outcome = std::panic::catch_unwind(|| compare_with_the_model(seed, bytes_max));
        assert_eq!(outcome.ok(), Some(is_tight), "replay with SEED={seed}");
    }
}

#[test]
fn a_consumer_that_reads_merged_holes_is_told_their_total_once() {
    let mut site = Site::new(json!({}));
    site.service.streams.streams.get_mut("S").unwrap().holes.stored_bytes_max = 1000;
    for number in 1..=200 {
        site.run(&format!("feed {number} s.a"));
        // Two crowds of holes, with a clean run between them.
        if !(50..150).contains(&number) && number < 200 {
            site.run(r#"loss {"cause":"overrun","datagrams":1}"#);
        }
    }
    let told = site.told();
    let told = told.as_object().unwrap();
    assert!((2..=200).all(|seq| told.contains_key(&seq.to_string()) != (51..=150).contains(&seq)));
    let notices = told.values().flat_map(|notices| notices.as_array().unwrap());
    assert_eq!(notices.filter_map(|it| it["datagrams"].as_u64()).sum::<u64>(), 99);
}
