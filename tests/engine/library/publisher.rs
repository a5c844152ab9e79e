//! Publishing from the engine's own process.

use std::thread;

use labelcast::{Config, Error, Event, Message};

use super::{listening, next, start};
use crate::common::{Connection, PATIENCE};

#[test]
fn each_of_several_threads_is_heard_in_order() {
    const EACH: usize = 20_000;
    let (engine, _, mut subscriber) = start(listening());
    let mut client = Connection::connect(engine.client_address().unwrap());
    client.subscribe("*", "1");
    subscriber.add("", ["*"]).unwrap();
    let check_order = |next_line: &mut dyn FnMut() -> String| {
        let mut counts = [0; 3];
        for _ in 0..3 * EACH {
            let line = next_line();
            let publisher: usize = line[..1].parse().unwrap();
            assert_eq!(line, format!("{publisher} {}", counts[publisher]));
            counts[publisher] += 1;
        }
    };
    thread::scope(|scope| {
        for (label, batch_size) in [("0", 1), ("1", 7), ("2", 5000)] {
            let mut publisher = engine.publisher().unwrap();
            scope.spawn(move || {
                let numbers: Vec<_> = (0..EACH).map(|n| n.to_string()).collect();
                let all: Vec<_> =
                    numbers.iter().map(|n| Message::new(label, n.as_bytes())).collect();
                all.chunks(batch_size).for_each(|batch| publisher.publish_all(batch).unwrap());
            });
        }
        scope.spawn(|| check_order(&mut || client.message().line()));
        check_order(&mut || next(&mut subscriber));
    });
}

#[test]
fn replies_and_headers_pass_between_library_and_clients() {
    const HEADERS: &[u8] = b"NATS/1.0\r\nK: v\r\n\r\n";
    let (engine, mut publisher, mut subscriber) = start(listening());
    let mut client = Connection::connect(engine.client_address().unwrap());
    subscriber.add("", ["service"]).unwrap();
    client.subscribe("inbox", "1");

    client.publish_with_header("service inbox", "K: v", "?");
    let request = Message::new("service", b"?").with_reply("inbox").with_headers(HEADERS);
    assert_eq!(subscriber.recv_timeout(PATIENCE).unwrap(), Some(Event::Message(request)));
    let answer = Message::new("inbox", b"!").with_reply("again").with_headers(HEADERS);
    publisher.publish_all(&[answer]).unwrap();
    engine.stop().unwrap();
    assert_eq!(client.read_to_end(), b"HMSG inbox 1 again 18 19\r\nNATS/1.0\r\nK: v\r\n\r\n!\r\n");
}

#[test]
fn one_invalid_message_stops_its_whole_batch() {
    let (_engine, mut publisher, mut subscriber) = start(Config::new().max_payload(20));
    subscriber.add("", ["**"]).unwrap();
    let good = Message::new("a", &[b'x'; 20]);
    let labels = ["", "a..b", "a b", "a\r\nPING", "$LC.loss"].map(|label| Message::new(label, b""));
    let others = [
        good.with_reply("two words"),
        Message::new("a", b"").with_headers(b"K: v"),
        good.with_headers(b"NATS/1.0\r\n\r\n"),
        Message::new("a", &[0; 21]),
    ];
    for bad in labels.into_iter().chain(others) {
        assert!(publisher.publish_all(&[good, bad]).is_err(), "{bad:?}");
    }
    assert_eq!(subscriber.try_recv().unwrap(), None);
    publisher.publish_all(&[good]).unwrap();
    assert_eq!(subscriber.try_recv().unwrap(), Some(Event::Message(good)));
}

#[test]
fn a_dropped_publisher_makes_room_for_another() {
    let (engine, mut publisher, mut subscriber) = start(Config::new().max_publishers(1));
    subscriber.add("", ["a"]).unwrap();
    assert!(
        matches!(engine.publisher(), Err(Error::Limit(text)) if text.contains("max_publishers"))
    );
    publisher.publish("a", b"1").unwrap();
    drop(publisher);
    engine.publisher().unwrap().publish("a", b"2").unwrap();
    assert_eq!([(); 2].map(|()| next(&mut subscriber)), ["a 1", "a 2"]);
}
