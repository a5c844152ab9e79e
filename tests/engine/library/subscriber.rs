//! Receiving in the engine's own process.

use std::thread;
use std::time::Duration;

use futures::FutureExt;
use labelcast::{Config, Error, Event, LossCause, Subscriber};

use super::{describe, next, start};
use crate::common::{block_on_tokio, metric, mold, wait_for, wait_until, with_network};

fn queued(subscriber: &mut Subscriber) -> Vec<String> {
    std::iter::from_fn(|| subscriber.try_recv().unwrap().map(describe)).collect()
}

#[test]
fn the_five_actions_hold_when_they_return() {
    let (_engine, mut publisher, mut subscriber) = start(Config::new());
    let mut probe = |subscriber: &mut Subscriber| {
        ["a", "b", "c"].iter().for_each(|label| publisher.publish(label, b"").unwrap());
        queued(subscriber).concat()
    };
    subscriber.add("t", ["b", " [ab] ", "b"]).unwrap();
    subscriber.add("", ["b"]).unwrap();
    assert_eq!(subscriber.list("t").unwrap(), ["[ab]", "b"]);
    assert_eq!(probe(&mut subscriber), "a b ");
    subscriber.remove("t", ["[ab]", "absent"]).unwrap();
    assert_eq!(probe(&mut subscriber), "b ");
    subscriber.set("t", ["c"]).unwrap();
    assert_eq!(probe(&mut subscriber), "b c ");
    subscriber.clear("").unwrap();
    assert!(matches!(subscriber.set("t", ["a", "a..b"]), Err(Error::Pattern(_))));
    assert_eq!(probe(&mut subscriber), "c ");
}

/// Each message is sent only when the last has been taken, so a missed wake-up stops the exchange.
fn check_wake_ups(receive: fn(&mut Subscriber) -> String) {
    const COUNT: usize = 2000;
    let (engine, mut publisher, mut subscriber) = start(Config::new());
    let (mut echoer, mut listener) = (engine.publisher().unwrap(), engine.subscriber().unwrap());
    subscriber.add("", ["ping"]).unwrap();
    listener.add("", ["pong"]).unwrap();
    let echo = thread::spawn(move || {
        (0..COUNT)
            .for_each(|_| echoer.publish("pong", receive(&mut subscriber).as_bytes()).unwrap());
    });
    for n in 0..COUNT {
        publisher.publish("ping", n.to_string().as_bytes()).unwrap();
        assert_eq!(next(&mut listener), format!("pong ping {n}"));
    }
    echo.join().unwrap();
}

#[test]
fn it_receives_by_polling() {
    check_wake_ups(|subscriber| {
        wait_for("a message", || subscriber.try_recv().unwrap().map(describe))
    });
}

#[test]
fn it_receives_by_blocking() {
    check_wake_ups(|subscriber| describe(subscriber.recv_timeout(Duration::MAX).unwrap().unwrap()));
}

#[test]
fn it_receives_on_tokio() {
    check_wake_ups(|subscriber| describe(block_on_tokio(subscriber.recv()).unwrap()));
}

#[test]
fn it_receives_on_another_executor() {
    check_wake_ups(|subscriber| describe(futures::executor::block_on(subscriber.recv()).unwrap()));
}

#[test]
fn it_can_give_up_one_way_of_waiting_for_another() {
    check_wake_ups(|subscriber| {
        if let Some(event) = subscriber.recv().now_or_never() {
            return describe(event.unwrap());
        }
        if let Some(event) = subscriber.recv_timeout(Duration::from_micros(1)).unwrap() {
            return describe(event);
        }
        match fastrand::bool() {
            true => next(subscriber),
            false => describe(futures::executor::block_on(subscriber.recv().boxed()).unwrap()),
        }
    });
}

#[test]
fn a_timeout_yields_nothing() {
    let (_engine, _, mut subscriber) = start(Config::new());
    for timeout in [Duration::ZERO, Duration::from_millis(5)] {
        let began = std::time::Instant::now();
        assert_eq!(subscriber.recv_timeout(timeout).unwrap(), None);
        assert!(began.elapsed() >= timeout);
    }
}

#[test]
fn gaps_and_resets_come_in_line_with_a_feed() {
    with_network(|network| {
        let group = network.group();
        let feed = group.url("mold", "name=f").parse().unwrap();
        let (_engine, _, mut subscriber) = start(Config::new().feed(feed));
        subscriber.add("", ["m"]).unwrap();
        for (session, first) in [("A", 1), ("A", 5), ("B", 1)] {
            group.send(mold::packet(session, first, &[format!("m {session}{first}")]));
        }
        let gap = r#"{"cause":"gap","feed":"f","session":"A","first":2,"messages":3}"#;
        let reset = r#"{"cause":"reset","feed":"f","session":"B"}"#;
        assert_eq!([(); 5].map(|()| next(&mut subscriber)), ["m A1", gap, "m A5", reset, "m B1"]);
    });
}

/// Takes up to `events`, whose payloads must count on from `next`. Returns how many were lost.
fn account(subscriber: &mut Subscriber, next: &mut u64, events: usize) -> u64 {
    let mut lost = 0;
    for _ in 0..events {
        match subscriber.try_recv().unwrap() {
            Some(Event::Loss(loss)) => {
                assert_eq!(loss.cause(), LossCause::Slow);
                lost += loss.messages().unwrap();
                *next += loss.messages().unwrap();
            }
            Some(Event::Message(message)) => {
                let words = message.payload().as_chunks().0;
                assert!(words.iter().all(|word| *word == next.to_le_bytes()), "not number {next}");
                *next += 1;
            }
            _ => break,
        }
    }
    lost
}

#[test]
fn losses_are_reported_in_place_under_random_stalls() {
    let configs = [Config::new().client_buffer(64 << 10), Config::new().total_buffer(512 << 10)];
    for (seed, config) in (0..).zip(configs) {
        let (engine, mut publisher, first) = start(config);
        let mut readers = [first, engine.subscriber().unwrap()].map(|reader| (reader, 0, 0));
        readers.iter().for_each(|(reader, ..)| reader.add("", ["a"]).unwrap());
        let (mut random, mut sent) = (fastrand::Rng::with_seed(seed), 0u64);
        for _ in 0..200 {
            for _ in 0..random.usize(..200) {
                let words = random.choice([1, 8, 200, 600]).unwrap();
                publisher.publish("a", &sent.to_le_bytes().repeat(words)).unwrap();
                sent += 1;
            }
            let (reader, next, lost) = &mut readers[random.usize(..2)];
            *lost += account(reader, next, random.usize(..200));
        }
        for (reader, next, lost) in &mut readers {
            *lost += account(reader, next, usize::MAX);
            assert!(*next == sent && *lost > 0, "seed {seed}: {next} of {sent}, with {lost} lost");
        }
    }
}

#[test]
fn one_that_never_calls_costs_the_others_nothing() {
    const COUNT: u64 = 20_000;
    let (engine, mut publisher, mut healthy) = start(Config::new().total_buffer(1 << 20));
    let mut absent = [(); 3].map(|()| engine.subscriber().unwrap());
    absent.iter().chain([&healthy]).for_each(|subscriber| subscriber.add("", ["a"]).unwrap());
    let mut next = 0;
    for n in 0..COUNT {
        publisher.publish("a", &n.to_le_bytes().repeat(100)).unwrap();
        assert_eq!((account(&mut healthy, &mut next, 2), next), (0, n + 1));
    }
    for subscriber in &mut absent {
        let mut next = 0;
        assert!(account(subscriber, &mut next, usize::MAX) > 0);
        assert_eq!(next, COUNT);
    }
}

#[test]
fn limits_are_named_and_change_nothing() {
    let (engine, mut publisher, subscriber) =
        start(Config::new().max_connections(1).max_patterns(3));
    let is_limit = |error, name| matches!(error, Error::Limit(text) if text.contains(name));
    assert!(is_limit(engine.subscriber().unwrap_err(), "max_connections"));
    subscriber.add("", ["a"]).unwrap();
    assert!(is_limit(subscriber.set("", ["b", "c", "d", "e"]).unwrap_err(), "max_patterns"));
    assert_eq!(subscriber.list("").unwrap(), ["a"]);

    publisher.publish("a", b"unread").unwrap();
    drop(subscriber);
    let mut successor = wait_for("its place is free", || engine.subscriber().ok());
    publisher.publish("a", b"unwanted").unwrap();
    assert_eq!(successor.try_recv().unwrap(), None);
}

#[test]
fn a_subscriber_reads_its_own_lag() {
    let (_engine, mut publisher, mut subscriber) = start(Config::new());
    subscriber.add("", ["a"]).unwrap();
    assert_eq!(subscriber.lag_bytes(), 0);
    (0..1000).for_each(|_| publisher.publish("a", &[0; 1000]).unwrap());
    for left in (1..=1000).rev() {
        assert!((left * 1000..left * 1400 + 50_000).contains(&subscriber.lag_bytes()), "{left}");
        subscriber.try_recv().unwrap().unwrap();
    }
    assert_eq!(subscriber.lag_bytes(), 0);
}

#[test]
fn a_subscriber_that_spins_has_all_its_buffer_and_gives_its_blocks_back() {
    let config = Config::new().client_buffer(256 << 10).monitor("127.0.0.1:0".parse().unwrap());
    let (engine, mut publisher, _) = start(config);
    let in_use = || metric(engine.monitor_address().unwrap(), "buffered_bytes");
    let received_after = |polls: u32| {
        let mut subscriber = engine.subscriber().unwrap();
        subscriber.add("", ["a"]).unwrap();
        (0..polls).for_each(|_| assert!(subscriber.try_recv().unwrap().is_none()));
        publisher.publish("a", b"first").unwrap();
        assert_eq!(queued(&mut subscriber), ["a first"]);
        assert!(queued(&mut subscriber).is_empty());
        let held = in_use();
        (0..10_000).for_each(|_| publisher.publish("a", &[b'x'; 64]).unwrap());
        let events = queued(&mut subscriber);
        assert!(!events.last().unwrap().starts_with("a "), "it overflowed, and was told");
        drop(subscriber);
        wait_until("the blocks to be free", || in_use() == 0);
        (held, events.len())
    };
    let [(held, events), (held_spinning, events_spinning)] = [0, 2000].map(received_after);
    assert!(held == 0 && held_spinning > 0);
    assert!(events_spinning >= events, "{events_spinning} of {events}");
}
