//! Crowds of subscribers that stop calling, which go to the slow path and come back.

use std::net::SocketAddr;
use std::thread;

use labelcast::{Config, Engine, Error, Event, LossCause, Message, Publisher, Subscriber};

use crate::common::{
    Group, PATIENCE, block_on_tokio, metric, mold, wait_for, wait_until, with_network,
};

const CROWD: u64 = 100;
const ROUND: u64 = 500;

enum Source {
    Feed(Group),
    Publisher(Box<Publisher>),
}

/// Numbered messages, and one subscriber that must get them all.
struct Site {
    engine: Engine,
    monitor: SocketAddr,
    source: Source,
    healthy: Viewer,
    sent: u64,
}

impl Site {
    fn start(config: Config, group: Option<Group>) -> Self {
        let config =
            group.iter().fold(config, |it, group| it.feed(group.url("mold", "").parse().unwrap()));
        let engine = Engine::start(config.monitor("127.0.0.1:0".parse().unwrap())).unwrap();
        let source = group
            .map_or_else(|| Source::Publisher(engine.publisher().unwrap().into()), Source::Feed);
        let (monitor, healthy) = (engine.monitor_address().unwrap(), Viewer::new(&engine));
        Self { engine, monitor, source, healthy, sent: 0 }
    }

    fn metric(&self, name: &str) -> u64 {
        metric(self.monitor, name)
    }

    fn send_round(&mut self) {
        assert!(self.sent < 1_000_000, "that is more than all buffers hold");
        for _ in 0..ROUND / 100 {
            let payloads = (self.sent..self.sent + 100).map(|number| format!("{number:<40}"));
            match &mut self.source {
                Source::Feed(group) => {
                    let messages: Vec<_> = payloads.map(|it| format!("n {it}")).collect();
                    group.send(mold::packet("S", self.sent + 1, &messages));
                }
                Source::Publisher(publisher) => {
                    let payloads: Vec<_> = payloads.collect();
                    let messages = payloads.iter().map(|it| Message::new("n", it.as_bytes()));
                    publisher.publish_all(&messages.collect::<Vec<_>>()).unwrap();
                }
            }
            self.sent += 100;
        }
        self.healthy.read_to(self.sent, blocking);
        assert_eq!(self.healthy.lost, 0);
    }

    /// Returns once the whole crowd, and nobody else, is on the slow path.
    fn stall_crowd(&mut self) -> Vec<Viewer> {
        let crowd = (0..CROWD).map(|_| Viewer::new(&self.engine)).collect();
        loop {
            while self.metric("clients_detached") < CROWD {
                self.send_round();
            }
            // It does not read while this thread sends, so it may have gone with the crowd.
            self.healthy = Viewer { next: self.sent, ..Viewer::new(&self.engine) };
            // The answers show that the moves are in force, and then that the count is fresh.
            (0..2).for_each(|_| self.healthy.subscriber.add("", ["n"]).unwrap());
            if self.metric("clients_detached") == CROWD {
                return crowd;
            }
        }
    }

    fn expect_all_accounted_and_freed(&mut self, crowd: &mut [Viewer]) {
        wait_until("every match is accounted for", || {
            self.metric("deliveries_total") + self.metric("deliveries_lost_total")
                == self.metric("matches_total")
        });
        // Only a call shows that a subscriber is reading again.
        wait_until("all have left the slow path", || {
            for viewer in crowd.iter_mut().chain([&mut self.healthy]) {
                assert!(viewer.subscriber.try_recv().unwrap().is_none());
            }
            self.metric("clients_detached") == 0
        });
        wait_until("nothing is held", || self.metric("buffered_bytes") == 0);
    }
}

/// Checks that each number comes in its turn, or is covered by a notice in its place.
struct Viewer {
    subscriber: Subscriber,
    next: u64,
    lost: u64,
}

/// A message's number, or how many were lost.
type Outcome = Result<u64, u64>;

fn outcome(event: Event<'_>) -> Outcome {
    match event {
        Event::Message(it) => Ok(str::from_utf8(it.payload()).unwrap().trim().parse().unwrap()),
        Event::Loss(loss) if loss.cause() == LossCause::Slow && loss.is_exact() => {
            Err(loss.messages().unwrap())
        }
        other => panic!("{other:?}"),
    }
}

fn polling(subscriber: &mut Subscriber) -> Outcome {
    wait_for("an event", || subscriber.try_recv().unwrap().map(outcome))
}

fn blocking(subscriber: &mut Subscriber) -> Outcome {
    let began = std::time::Instant::now();
    let event = subscriber.recv_timeout(PATIENCE).unwrap();
    assert!(began.elapsed() < PATIENCE, "it was not woken");
    outcome(event.unwrap())
}

fn awaiting(subscriber: &mut Subscriber) -> Outcome {
    outcome(block_on_tokio(subscriber.recv()).unwrap())
}

impl Viewer {
    fn new(engine: &Engine) -> Self {
        let subscriber = engine.subscriber().unwrap();
        subscriber.add("", ["n", "[n]"]).unwrap();
        Self { subscriber, next: 0, lost: 0 }
    }

    fn read_to(&mut self, end: u64, receive: fn(&mut Subscriber) -> Outcome) {
        while self.next < end {
            match receive(&mut self.subscriber) {
                Ok(number) => assert_eq!(std::mem::replace(&mut self.next, number + 1), number),
                Err(lost) => (self.next, self.lost) = (self.next + lost, self.lost + lost),
            }
        }
        assert_eq!(self.next, end);
    }
}

fn check_catching_up(mut site: Site) {
    let mut crowd = site.stall_crowd();
    // The rings get no more, and the crowd shares one copy of what follows.
    let (held, lag) = (site.metric("buffered_bytes"), crowd[0].subscriber.lag_bytes() as u64);
    (0..20).for_each(|_| site.send_round());
    let grown = crowd[0].subscriber.lag_bytes() as u64 - lag;
    assert!((20 * ROUND * 40..20 * ROUND * 120).contains(&grown), "{grown}");
    assert!(site.metric("buffered_bytes") < held + 10 * grown);

    crowd.truncate(2);
    for viewer in &mut crowd {
        viewer.read_to(site.sent - 1, polling);
        assert!(viewer.subscriber.lag_bytes() > 0);
        viewer.read_to(site.sent, polling);
        assert!(viewer.subscriber.try_recv().unwrap().is_none());
        assert_eq!((viewer.lost, viewer.subscriber.lag_bytes()), (0, 0));
    }
    while site.metric("clients_detached") > 0 {
        site.send_round();
        crowd.iter_mut().for_each(|viewer| viewer.read_to(site.sent, blocking));
    }
    site.send_round();
    for viewer in crowd.iter_mut().chain([&mut site.healthy]) {
        viewer.read_to(site.sent, blocking);
        assert!(viewer.subscriber.try_recv().unwrap().is_none() && viewer.lost == 0);
    }
    site.expect_all_accounted_and_freed(&mut crowd);
}

/// So that no backlog is dropped before the crowd is detached.
fn roomy() -> Config {
    Config::new().client_buffer(64 << 20).total_buffer(2 << 30)
}

#[test]
fn a_stalled_crowd_on_a_feed_catches_up_and_rejoins() {
    with_network(|network| check_catching_up(Site::start(roomy(), Some(network.group()))));
}

#[test]
fn a_stalled_crowd_on_a_publisher_catches_up_and_rejoins() {
    check_catching_up(Site::start(roomy(), None));
}

/// Gives `test` a subscriber to `ping` that has caught up, and the rest of the crowd. Such a one soon
/// rejoins the fast path, so this goes on until one has stayed detached throughout.
fn on_the_slow_path(test: impl Fn(&Engine, &mut Subscriber, &mut [Viewer])) {
    let mut site = Site::start(roomy(), None);
    let mut crowd = site.stall_crowd();
    for tried in 1..CROWD {
        let mut viewer = crowd.pop().unwrap();
        viewer.read_to(site.sent, polling);
        viewer.subscriber.set("", ["ping"]).unwrap();
        test(&site.engine, &mut viewer.subscriber, &mut crowd);
        if site.metric("clients_detached") == CROWD - tried + 1 {
            return;
        }
    }
    panic!("none stayed detached");
}

#[test]
fn every_way_of_waiting_is_woken_on_the_slow_path() {
    const COUNT: u64 = 20;
    for receive in [polling, blocking, awaiting] {
        on_the_slow_path(|engine, subscriber, _| {
            let [mut publisher, mut echoer] = [(); 2].map(|()| engine.publisher().unwrap());
            let mut echoes = engine.subscriber().unwrap();
            echoes.add("", ["echo"]).unwrap();
            // Each is sent only when the last has been taken, so a missed wake-up stops the exchange.
            thread::scope(|scope| {
                scope.spawn(|| {
                    for _ in 0..COUNT {
                        let number = receive(subscriber).unwrap();
                        echoer.publish("echo", number.to_string().as_bytes()).unwrap();
                    }
                });
                for number in 0..COUNT {
                    publisher.publish("ping", number.to_string().as_bytes()).unwrap();
                    assert_eq!(blocking(&mut echoes), Ok(number));
                }
            });
        });
    }
}

#[test]
fn try_recv_finds_what_was_published_while_others_change_paths() {
    on_the_slow_path(|engine, subscriber, others| {
        let (mut publisher, editor) = (engine.publisher().unwrap(), &mut others[0].subscriber);
        thread::scope(|scope| {
            // Each edit of a detached subscriber is a move, which the scan cannot pass at once.
            let edits = scope.spawn(move || {
                (0..100).for_each(|number| editor.set("t", [format!("other.{number}")]).unwrap());
            });
            for number in (0..).take_while(|_| !edits.is_finished()) {
                publisher.publish("ping", number.to_string().as_bytes()).unwrap();
                assert_eq!(subscriber.try_recv().unwrap().map(outcome), Some(Ok(number)));
            }
        });
    });
}

#[test]
fn past_its_buffer_or_the_pool_a_detached_subscriber_is_told_what_it_lost() {
    for config in [roomy().client_buffer(1 << 20), roomy().total_buffer(16 << 20)] {
        let mut site = Site::start(config, None);
        let mut crowd = site.stall_crowd();
        // The counters tell of the loss before anyone reads.
        let lost = site.metric("deliveries_lost_total");
        while site.metric("deliveries_lost_total") < lost + 50 * CROWD * ROUND {
            site.send_round();
        }
        crowd.retain(|viewer| viewer.subscriber.lag_bytes() >= 1 << 20);
        crowd.drain(..crowd.len() - 2);
        for viewer in crowd.iter_mut().chain([&mut site.healthy]) {
            viewer.read_to(site.sent, blocking);
            assert!(viewer.subscriber.try_recv().unwrap().is_none());
        }
        assert!(crowd.iter().any(|viewer| viewer.lost > 0));
        site.expect_all_accounted_and_freed(&mut crowd);
    }
}

#[test]
fn edits_hold_when_they_return_and_the_backlog_outlasts_the_engine() {
    let mut site = Site::start(roomy(), None);
    let mut crowd = site.stall_crowd();
    // Only one publisher's messages are in order.
    let Source::Publisher(publisher) = &mut site.source else { unreachable!() };
    let viewer = &mut crowd[0];
    // The last is too long for the history, and so takes the rings.
    let mut probe = |first: u64| {
        for (number, (label, width)) in (first..).zip([("a", 1), ("b", 1), ("a", 1 << 20)]) {
            let payload = number.to_string() + &" ".repeat(width - 8.min(width));
            publisher.publish(label, payload.as_bytes()).unwrap();
        }
    };
    viewer.subscriber.add("t", ["a"]).unwrap();
    probe(10);
    viewer.subscriber.set("t", ["[ab]"]).unwrap();
    probe(20);
    viewer.subscriber.set("t", ["b"]).unwrap();
    probe(30);
    viewer.subscriber.clear("t").unwrap();
    probe(40);
    assert_eq!(site.metric("clients_detached"), CROWD);

    site.engine.stop().unwrap();
    viewer.read_to(site.sent, polling);
    assert_eq!([(); 6].map(|()| polling(&mut viewer.subscriber)), [10, 12, 20, 21, 22, 31].map(Ok));
    assert!(matches!(viewer.subscriber.try_recv(), Err(Error::Stopped)));
}
