//! Last values and intervals, for a subscriber in the process.

use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use labelcast::{Config, Error, Event, Message, SubscribeOptions, Subscriber};

use super::{describe, next, start};
use crate::common::{PATIENCE, block_on_tokio};

fn drain(subscriber: &mut Subscriber) -> Vec<String> {
    std::iter::from_fn(|| subscriber.try_recv().unwrap().map(describe)).collect()
}

#[track_caller]
fn message(event: Option<Event<'_>>) -> Message<'_> {
    match event {
        Some(Event::Message(message)) => message,
        other => panic!("{other:?} is no message"),
    }
}

#[test]
fn values_have_an_age_and_come_before_live_messages() {
    let (_engine, mut publisher, mut subscriber) = start(Config::new().last_values(["px.*"]));
    for (label, payload) in [("px.b", "1"), ("px.a", "1"), ("px.a", "2"), ("other", "1")] {
        publisher.publish(label, payload.as_bytes()).unwrap();
    }
    subscriber.set_with("", ["px.a", "other"], &SubscribeOptions::new().last()).unwrap();
    publisher.publish("px.b", b"2").unwrap();
    let value = message(subscriber.try_recv().unwrap());
    assert!(value.payload() == b"2" && value.age().is_some());
    publisher.publish("px.a", b"3").unwrap();
    let live = message(subscriber.try_recv().unwrap());
    assert!(live.payload() == b"3" && live.age().is_none());

    publisher.publish("px.a", b"4").unwrap();
    subscriber.set_with("", ["px.a", "px.b"], &SubscribeOptions::new().last()).unwrap();
    assert_eq!(drain(&mut subscriber), ["px.a 4", "px.b 2"]);
}

#[test]
fn a_value_is_as_old_as_its_message_in_an_engine_without_a_listener() {
    let (_engine, mut publisher, mut subscriber) = start(Config::new().last_values(["px"]));
    // An age that counted from any earlier moment would then be too great.
    thread::sleep(Duration::from_millis(20));
    let before = Instant::now();
    publisher.publish("px", b"1").unwrap();
    subscriber.set_with("", ["px"], &SubscribeOptions::new().last()).unwrap();
    let age = message(subscriber.try_recv().unwrap()).age().unwrap();
    assert!(age <= before.elapsed(), "{age:?}");
}

#[test]
fn a_subscriber_that_asks_again_under_a_flood_never_goes_back() {
    let (engine, mut publisher, _) = start(Config::new().last_values(["*"]));
    let (labels, is_over) =
        ((0..300).map(|it| it.to_string()).collect::<Vec<_>>(), AtomicBool::new(false));
    let mut round = |number: u64| {
        labels.iter().for_each(|label| publisher.publish(label, &number.to_le_bytes()).unwrap());
    };
    round(0);
    thread::scope(|scope| {
        scope.spawn(|| (1..2000).take_while(|_| !is_over.load(Relaxed)).for_each(round));
        for _ in 0..10 {
            let (mut subscriber, mut newest) = (engine.subscriber().unwrap(), HashMap::new());
            for pattern in ["1*", "*"] {
                subscriber.add_with(pattern, [pattern], &SubscribeOptions::new().last()).unwrap();
                while newest.len() < if pattern == "*" { 300 } else { 111 } {
                    let message = message(subscriber.recv_timeout(PATIENCE).unwrap());
                    let number = u64::from_le_bytes(message.payload().try_into().unwrap());
                    let last = newest.insert(message.label().into_owned(), number);
                    let step = u64::from(message.age().is_none());
                    assert!(last.is_none_or(|last| number == last + step), "{message:?}");
                }
            }
        }
        is_over.store(true, Relaxed);
    });
}

#[test]
fn the_end_of_an_interval_wakes_a_thread_and_a_task() {
    let (engine, mut publisher, mut subscriber) = start(Config::new());
    let every = |interval| SubscribeOptions::new().every(interval);
    subscriber.add_with("", ["*"], &every(Duration::from_millis(20))).unwrap();
    let mut burst =
        |label| ["1", "2", "3"].map(|it| publisher.publish(label, it.as_bytes()).unwrap());
    burst("a");
    assert_eq!([next(&mut subscriber), next(&mut subscriber)], ["a 1", "a 3"]);
    burst("b");
    for expected in ["b 1", "b 3"] {
        assert_eq!(block_on_tokio(async { describe(subscriber.recv().await.unwrap()) }), expected);
    }

    subscriber.add_with("", [""; 0], &every(Duration::from_secs(3600))).unwrap();
    burst("c");
    assert_eq!(drain(&mut subscriber), ["c 1"]);
    drop(engine);
    assert_eq!(next(&mut subscriber), "c 3");
    assert!(matches!(subscriber.try_recv(), Err(Error::Stopped)));
}

#[test]
fn what_cannot_be_given_is_an_error_or_a_loss() {
    let (_engine, _, mut subscriber) = start(Config::new());
    for (options, cure) in [
        (SubscribeOptions::new().last(), "set last_values"),
        (SubscribeOptions::new().every(Duration::from_nanos(1)), "from 1ms"),
        (SubscribeOptions::new().after(["f S 1".parse().unwrap()]), "use remote::Client"),
    ] {
        let error = subscriber.add_with("", ["*"], &options).unwrap_err();
        assert!(matches!(&error, Error::Config(text) if text.contains(cure)), "{error}");
    }
    assert_eq!(subscriber.list("").unwrap(), [""; 0]);

    let (_engine, mut publisher, mut subscriber) =
        start(Config::new().last_values(["*"]).last_values_buffer(1024));
    for (label, payload) in [("a", "1"), ("b", "1"), ("b", &"x".repeat(2000))] {
        publisher.publish(label, payload.as_bytes()).unwrap();
    }
    subscriber.add_with("", ["*"], &SubscribeOptions::new().last()).unwrap();
    assert_eq!(drain(&mut subscriber), ["a 1", r#"{"cause":"unkept","messages":1}"#]);
}
