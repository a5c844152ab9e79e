//! Positions and times of receipt, for those who ask.

use std::time::{Duration, SystemTime};

use labelcast::{Config, Engine, Event, Position};

use crate::common::{Delivery, PATIENCE, Server, Threads, mold, with_network};
use crate::queue::QueueClient;

on_both_layouts!(
    only_a_queue_that_asks_gets_positions,
    a_quiet_queue_hears_how_far_the_feed_has_got,
    a_publisher_cannot_forge_a_header_of_the_server,
);

pub fn position(message: &Delivery) -> Position {
    message.header("LC-Position").unwrap_or_else(|| panic!("{message:?}")).parse().unwrap()
}

/// The next message that is not a bare position.
pub fn next(client: &mut QueueClient) -> Delivery {
    loop {
        let early = (!client.received.is_empty()).then(|| client.received.remove(0));
        let message = early.unwrap_or_else(|| client.connection.message());
        if message.subject != "$LC.position" {
            return message;
        }
    }
}

pub fn with_positions(server: &Server, patterns: &str) -> QueueClient {
    let mut client = QueueClient::connect(server);
    assert_eq!(client.ask_with("set", "LC-Positions: on", patterns).headers, "");
    client
}

fn only_a_queue_that_asks_gets_positions(threads: Threads) {
    with_network(|network| {
        let group = network.group();
        let server = Server::start_on(threads, &["--feed", &group.url("mold", "name=a/b,c")]);
        let (mut asking, mut plain) =
            (with_positions(&server, "px.*"), QueueClient::connect(&server));
        plain.change("set", "px.*");
        let before = SystemTime::now();
        group.send(mold::packet("S 1", 7, &["px.a 1", "other 2", "px.b 3"]));
        for (line, sequence) in [("px.a 1", 7), ("px.b 3", 9)] {
            let message = next(&mut asking);
            let text = message.header("LC-Position").unwrap();
            assert!(text.starts_with(&format!("a%2Fb%2Cc S%201 {sequence} ")), "{message:?}");
            let nanos = Duration::from_nanos(message.header("LC-Time").unwrap().parse().unwrap());
            assert!((before..=SystemTime::now()).contains(&(SystemTime::UNIX_EPOCH + nanos)));
            assert_eq!((&*message.line(), &*plain.connection.message().headers), (line, ""));
        }

        asking.connection.publish("px.own", "4");
        assert_eq!(next(&mut asking).headers, "");
        asking.ask_with("add", "LC-Positions: off", "");
        group.send(mold::packet("S 1", 10, &["px.a 5"]));
        assert_eq!(next(&mut asking).headers, "");
    });
}

fn a_quiet_queue_hears_how_far_the_feed_has_got(threads: Threads) {
    with_network(|network| {
        let group = network.group();
        let server = Server::start_on(threads, &["--feed", &group.url("udp", "name=f")]);
        let (mut quiet, mut busy) =
            (with_positions(&server, "none"), with_positions(&server, "px.*"));
        let mut everything = server.connect();
        everything.subscribe(">", "1");
        for text in ["px.a 1", "px.a 2"] {
            group.send(text);
            let (message, news) = (busy.connection.message(), quiet.connection.message());
            assert_eq!(
                (&*news.line(), &*news.sid, &news.headers),
                ("$LC.position ", "q", &message.headers)
            );
            assert_eq!(message.line(), text);
        }
        // One that comes to a feed that stands still must be able to resume too.
        let news = with_positions(&server, "px.*").connection.message();
        assert_eq!((&*news.subject, position(&news).sequence()), ("$LC.position", 2));
        assert_eq!(everything.drain_lines(), ["px.a 1", "px.a 2"]);
        busy.connection.expect_nothing();
    });
}

fn a_publisher_cannot_forge_a_header_of_the_server(threads: Threads) {
    let server = Server::start_on(threads, &[]);
    let mut client = with_positions(&server, "px.*");
    client.connection.publish_with_header(
        "px.a",
        "lc-position: f S 1\r\nOwn: 1\r\nLC-Loss: []",
        "x",
    );
    let message = next(&mut client);
    assert_eq!((&*message.line(), &*message.headers), ("px.a x", "NATS/1.0\r\nOwn: 1\r\n\r\n"));
}

#[test]
fn the_library_s_messages_have_the_same_positions_and_lose_them_when_published_again() {
    with_network(|network| {
        let (ours, theirs) = (network.group(), network.group());
        let feed = ours.url("mold", "name=f").parse().unwrap();
        let engine = Engine::start(Config::new().feed(feed)).unwrap();
        let server = Server::start(&["--feed", &theirs.url("mold", "name=f")]);
        let (mut subscriber, mut client) =
            (engine.subscriber().unwrap(), with_positions(&server, "px.*"));
        subscriber.add("", ["px.*"]).unwrap();
        [ours, theirs].iter().for_each(|group| group.send(mold::packet("S", 5, &["px.a 1"])));

        let Ok(Some(Event::Message(message))) = subscriber.recv_timeout(PATIENCE) else { panic!() };
        assert_eq!(
            (message.position(), message.sequence()),
            (Some(position(&next(&mut client))), Some(5))
        );
        assert!(message.received_at().is_some_and(|time| time <= SystemTime::now()));
        engine.publisher().unwrap().publish_all(&[message]).unwrap();
        let Ok(Some(Event::Message(again))) = subscriber.recv_timeout(PATIENCE) else { panic!() };
        assert_eq!(
            (again.payload(), again.position(), again.received_at()),
            (&b"1"[..], None, None)
        );
    });
}
