//! A recorder that falls behind its feed.

use serde_json::{Value, json};

use crate::common::wait_until;
use crate::kit::{Client, Feed, Site, losses};

const PACKET_MESSAGES: u64 = 50;

/// A feed, and a stream that records half of it too slowly.
struct Race {
    feed: Feed,
    site: Site,
    js: Client,
    next: u64,
    /// The numbers that the stream should have.
    wanted: Vec<u64>,
}

impl Race {
    fn start(flags: &[&str]) -> Self {
        let feed = Feed::new();
        let site = Site::start(&[&[&*feed.flag()], flags].concat());
        let mut js = site.client();
        js.add_stream(json!({}));
        // Each message is tried on each filter, up to the last, so the recorder cannot keep up.
        let others = (0..1000).map(|index| format!("*.*.{index}"));
        let filters: Vec<_> = others.chain(["s.a.b".into()]).collect();
        js.add_consumer(json!({"filter_subjects": filters}));
        Self { feed, site, js, next: 1, wanted: Vec::new() }
    }

    /// Sends packets, each once the server has routed the last, until a metric has moved.
    fn run_until(&mut self, metric: &str, mut skips: impl FnMut() -> bool) {
        let mut witness = self.js.neighbour();
        witness.subscribe("t.end", "1");
        wait_until(metric, || {
            for _ in 0..20 {
                self.next += u64::from(self.next > 1 && skips());
                let numbers = self.next..self.next + PACKET_MESSAGES;
                let line = |number: u64| match number % 2 {
                    _ if number + 1 == numbers.end => "t.end".to_owned(),
                    0 => format!("t.a.b {number}"),
                    _ => {
                        self.wanted.push(number);
                        format!("s.a.b {number:<1000}")
                    }
                };
                self.feed.send(self.next, &Vec::from_iter(numbers.clone().map(line)));
                witness.message();
                self.next = numbers.end;
            }
            self.site.server.metric(metric) > 0
        });
    }

    /// Each message's number, and its notices.
    fn read(&mut self) -> Vec<(u64, Value)> {
        self.js.api("CONSUMER.DELETE.S.C", Value::Null);
        self.feed.send(self.next, &[format!("s.a.b {}", self.next)]);
        self.wanted.push(self.next);
        self.js.add_consumer(json!({"deliver_subject": crate::kit::INBOX}));
        let mut read = Vec::new();
        while read.last().is_none_or(|(number, _)| *number != self.next) {
            let delivery = self.js.next();
            read.push((delivery.text().trim().parse().unwrap(), losses(&delivery)));
        }
        read
    }
}

#[test]
fn what_overflowed_is_read_from_the_history_with_its_notices() {
    // With the second, the backlog is dropped.
    for limit in ["--client-buffer=256KiB", "--total-buffer=4MiB"] {
        let (mut race, mut packets) = (Race::start(&[limit]), 0);
        race.run_until("stream_fetched_total", || {
            packets += 1;
            packets % 10 == 0
        });
        let read = race.read();
        assert!(read.iter().map(|(number, _)| number).eq(&race.wanted), "{limit}");
        let mut gaps = 0;
        for pair in read.windows(2).filter(|pair| !pair[1].1.is_null()) {
            let [gap] = &pair[1].1.as_array().unwrap()[..] else { panic!("{pair:?}") };
            assert_eq!((&gap["cause"], &gap["messages"]), (&json!("gap"), &json!(1)));
            assert!((pair[0].0..pair[1].0).contains(&gap["first"].as_u64().unwrap()));
            gaps += 1;
        }
        assert_eq!((gaps, &race.js.state()["missed"]), (packets / 10, &Value::Null));
    }
}

#[test]
fn what_the_history_has_overwritten_is_counted_where_it_is_missing() {
    let mut race = Race::start(&["--client-buffer=256KiB", "--history-buffer=1MiB"]);
    race.run_until("stream_missed_total", || false);
    let (read, mut missed) = (race.read(), 0);
    let mut wanted = race.wanted.iter();
    for (number, notices) in read {
        let skipped = wanted.position(|&it| it == number).expect("it is in order");
        let hole = json!([{"cause": "unrecorded", "stream": "S", "messages": skipped}]);
        assert_eq!(notices, if skipped > 0 { hole } else { Value::Null }, "before {number}");
        missed += skipped;
    }
    assert_eq!(race.js.state()["missed"], missed);
}
