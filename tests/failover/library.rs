//! `remote::Client` resumes by itself, and says when that cannot be whole.

use std::io::{BufRead, BufReader, Write};
use std::net::Shutdown;
use std::net::TcpListener;
use std::time::{Duration, Instant, SystemTime};

use labelcast::remote::{Client, Endpoint, Error, Received, Wait};
use labelcast::{LossCause, SubscribeOptions};
use socket2::SockRef;

use crate::common::{NatsServer, PATIENCE, Server, wait_until};
use crate::twins::{Prices, Twins, with_multicast};

const OUTAGE: &str = r#"$LC.loss {"cause":"outage"}"#;

fn connect(twins: &Twins) -> Client {
    let servers = twins.servers.iter().map(|server| Endpoint::from(server.address));
    let mut client = Client::connect_to_any(servers, "test").unwrap();
    client.set_wait(Wait::UpTo(Duration::from_millis(20))).unwrap();
    client
}

/// A client with these patterns on the queue 1.
fn watching(twins: &Twins, patterns: &[&str]) -> Client {
    let mut client = connect(twins);
    client.set_patterns(1, "", patterns, &SubscribeOptions::new()).unwrap();
    assert_eq!(flush(&mut client), [""; 0]);
    client
}

fn line(message: &labelcast::remote::Message<'_>) -> String {
    format!("{} {}", message.label.escape_ascii(), String::from_utf8_lossy(message.payload))
}

fn flush(client: &mut Client) -> Vec<String> {
    let mut lines = Vec::new();
    client.flush(PATIENCE, |message| lines.push(line(&message))).unwrap();
    lines
}

/// Reads until the condition holds, and returns what came.
#[track_caller]
fn read_until(client: &mut Client, holds: impl Fn(&Client, &[String]) -> bool) -> Vec<String> {
    let (began, mut lines) = (Instant::now(), Vec::new());
    while !holds(client, &lines) {
        assert!(began.elapsed() < PATIENCE, "only {lines:?} came");
        client.send().unwrap();
        client.receive().unwrap();
        while let Some(message) = client.next_message().unwrap() {
            lines.push(line(&message));
        }
    }
    lines
}

/// Exactly these come, with commas between them.
#[track_caller]
fn expect(client: &mut Client, expected: &str) {
    let expected: Vec<_> = expected.split(", ").collect();
    let lines = read_until(client, |_, lines| lines.len() >= expected.len());
    assert_eq!([lines, flush(client)].concat(), expected);
}

#[test]
fn after_a_kill_every_tag_resumes_in_one_order_and_keeps_its_own_patterns() {
    with_multicast(|network| {
        let mut feed = Prices::new(network);
        let mut twins = feed.twins(&[]);
        let (mut client, none) = (watching(&twins, &["a", "$LC.loss"]), SubscribeOptions::new());
        client.set_patterns(1, "more", ["b", "gone"], &none).unwrap();
        client.add_patterns(1, "more", ["c"], &none).unwrap();
        client.remove_patterns(1, "more", ["gone"]).unwrap();
        client.add_patterns(1, "more", ["rejected", "a..b"], &none).unwrap();
        assert!(matches!(client.flush(PATIENCE, |_| {}), Err(Error::Rejected { code: 400, .. })));
        feed.send("a b");
        expect(&mut client, "a 1, b 2");

        twins.kill(0);
        feed.send("c a gone rejected b a");
        expect(&mut client, "c 3, a 4, b 7, a 8");
        assert_eq!((client.reconnects(), client.server()), (1, &twins.servers[1].address.into()));

        client.set_patterns(1, "more", [""; 0], &none).unwrap();
        flush(&mut client);
        feed.send("b c a");
        expect(&mut client, "a 11");
    });
}

#[test]
fn a_quiet_client_keeps_its_place_fresh_and_waits_out_an_outage_of_both() {
    with_multicast(|network| {
        let mut feed = Prices::new(network);
        let mut twins = feed.twins(&[]);
        let mut client = watching(&twins, &["a", "$LC.loss"]);
        feed.send("b b");
        let is_fresh = |client: &Client| client.positions(1).iter().any(|it| it.sequence() == 2);
        assert_eq!(read_until(&mut client, |client, _| is_fresh(client)), [""; 0]);

        (0..2).for_each(|twin| twins.kill(twin));
        read_until(&mut client, |client, _| client.outage().is_some());
        // An event loop is not held up meanwhile.
        client.set_wait(Wait::Never).unwrap();
        assert_eq!((client.send().unwrap(), client.receive().unwrap()), (false, Received::Nothing));
        twins.restart(1);
        feed.send("a");
        expect(&mut client, "a 3");
        assert!(client.outage().is_none());
    });
}

#[test]
fn a_silent_server_is_given_up() {
    with_multicast(|network| {
        let mut feed = Prices::new(network);
        let twins = feed.twins(&[]);
        let mut client = watching(&twins, &["a"]);
        feed.send("a");
        expect(&mut client, "a 1");
        twins.servers[0].process.pause();
        client.set_max_silence(Duration::from_millis(200));
        feed.send("a a");
        read_until(&mut client, |client, _| client.outage().is_some());
        client.set_max_silence(PATIENCE);
        expect(&mut client, "a 2, a 3");
    });
}

#[test]
fn a_lame_duck_is_left_only_once_there_is_somewhere_to_go() {
    with_multicast(|network| {
        let mut feed = Prices::new(network);
        let mut twins = feed.twins(&["--lame-duck-grace=10m"]);
        let mut client = watching(&twins, &["a"]);
        twins.kill(1);
        twins.servers[0].process.signal(libc::SIGUSR2);
        twins.servers[0].process.logged_after("waiting for clients to leave");
        feed.send("a");
        expect(&mut client, "a 1");
        assert_eq!(client.reconnects(), 0);

        twins.restart(1);
        client.publish(b"b", None, b"confirmed before it leaves").unwrap();
        feed.send("a a");
        let lines = read_until(&mut client, |it, lines| it.reconnects() == 1 && lines.len() >= 2);
        assert_eq!([lines, flush(&mut client)].concat(), ["a 2", "a 3"]);
    });
}

#[test]
fn what_the_twin_never_had_is_reported_once_whether_or_not_the_client_listens() {
    with_multicast(|network| {
        let mut feed = Prices::new(network);
        let mut twins = feed.twins(&[]);
        let mut clients = [watching(&twins, &["a"]), watching(&twins, &["a", "$LC.loss"])];
        twins.kill(1);
        feed.send("a");
        clients.iter_mut().for_each(|client| expect(client, "a 1"));
        twins.kill(0);
        feed.send("a a");
        twins.restart(1);
        feed.send("a");
        twins.servers[1].wait_for_metric("feed_messages_total", 1);
        let expired = r#"{"cause":"expired","feed":"px","session":"S","first":2,"messages":2}"#;
        clients.iter_mut().for_each(|client| expect(client, &format!("$LC.loss {expired}, a 4")));
    });
}

#[test]
fn whatever_cannot_resume_gets_an_outage() {
    with_multicast(|network| {
        let (mut feed, mut late) = (Prices::new(network), Prices::new(network));
        let mut twins = feed.twins(&[&late.flag("late")]);
        let (mut unplaced, mut plain) = (watching(&twins, &["a"]), connect(&twins));
        plain.subscribe(b"a", 1).unwrap();
        plain.subscribe(b"ended", 2).unwrap();
        plain.unsubscribe(2);
        flush(&mut plain);
        twins.kill(0);
        expect(&mut unplaced, OUTAGE);
        expect(&mut plain, OUTAGE);

        twins.restart(0);
        let mut mixed = watching(&twins, &["a", "published"]);
        let mut one_feed = watching(&twins, &["a"]);
        feed.send("a");
        [&mut unplaced, &mut plain, &mut mixed, &mut one_feed]
            .into_iter()
            .for_each(|it| expect(it, "a 1"));
        mixed.publish(b"published", None, b"x").unwrap();
        expect(&mut mixed, "published x");
        twins.kill(0);
        feed.send("a");
        expect(&mut mixed, &format!("{OUTAGE}, a 2"));

        // A feed that began meanwhile has no position to resume from.
        late.send("a");
        twins.servers[1].wait_for_metric("feed_messages_total", 3);
        let mut lines = read_until(&mut one_feed, |_, lines| lines.len() >= 2);
        lines.sort();
        assert_eq!(lines, [OUTAGE, "a 2"]);
    });
}

#[test]
fn a_first_published_message_that_falls_in_a_break_is_an_outage() {
    with_multicast(|network| {
        let mut feed = Prices::new(network);
        let mut twins = feed.twins(&[]);
        twins.kill(0);
        let (mut client, mut other) =
            (watching(&twins, &["a", "news.*"]), watching(&twins, &["a"]));
        feed.send("a");
        for client in [&mut client, &mut other] {
            expect(client, "a 1");
            SockRef::from(&*client).shutdown(Shutdown::Both).unwrap();
        }
        let mut publisher = twins.servers[1].connect();
        publisher.publish("news.x", "");
        publisher.expect_nothing();
        feed.send("a");
        expect(&mut client, &format!("{OUTAGE}, a 2"));
        expect(&mut other, "a 2");
    });
}

#[test]
fn a_screen_gets_its_last_values_again_and_any_interval_is_an_outage() {
    with_multicast(|network| {
        let mut feed = Prices::new(network);
        let mut twins = feed.twins(&["--last-values=*"]);
        feed.send("a a");
        twins.servers[0].wait_for_metric("feed_messages_total", 2);
        let (mut screen, mut paced) = (connect(&twins), connect(&twins));
        let every = SubscribeOptions::new().every(Duration::from_millis(10));
        paced.set_patterns(1, "", ["b"], &every).unwrap();
        read_until(&mut paced, |client, _| !client.positions(1).is_empty());
        screen.set_patterns(1, "", ["a"], &every.last()).unwrap();
        let mut ages = Vec::new();
        screen.flush(PATIENCE, |it| ages.push((line(&it), it.age().is_some()))).unwrap();
        assert_eq!(ages, [("a 2".to_owned(), true)]);

        twins.kill(0);
        feed.send("a b");
        twins.servers[1].wait_for_metric("feed_messages_total", 4);
        expect(&mut screen, &format!("{OUTAGE}, a 3"));
        expect(&mut paced, &format!("{OUTAGE}, b 4"));
    });
}

#[test]
fn patterns_that_fit_no_one_request_are_restored_with_an_outage() {
    with_multicast(|network| {
        let mut feed = Prices::new(network);
        let mut twins = feed.twins(&["--max-payload=1KiB"]);
        let mut client = watching(&twins, &["a"]);
        for part in 0..3 {
            let patterns = (0..100).map(|number| format!("x.{part}.{number}"));
            client.add_patterns(1, "", patterns, &SubscribeOptions::new()).unwrap();
        }
        flush(&mut client);
        feed.send("a");
        expect(&mut client, "a 1");
        twins.kill(0);
        expect(&mut client, OUTAGE);
        feed.send("x.0.0 x.2.99 a");
        expect(&mut client, "x.0.0 2, x.2.99 3, a 4");
    });
}

#[test]
fn a_publisher_is_told_what_was_not_confirmed_and_sends_nothing_twice() {
    with_multicast(|network| {
        let mut twins = Prices::new(network).twins(&[]);
        let (mut client, mut witness) = (connect(&twins), twins.servers[1].connect());
        witness.subscribe("a", "1");
        client.publish(b"a", None, b"confirmed").unwrap();
        flush(&mut client);
        twins.kill(0);
        (0..2).for_each(|_| client.publish(b"a", None, b"lost").unwrap());
        let error = client.flush(PATIENCE, |_| {}).unwrap_err();
        assert!(matches!(error, Error::Unconfirmed { messages: 2, .. }), "{error}");
        client.publish(b"a", None, b"queued meanwhile").unwrap();
        flush(&mut client);
        assert_eq!(witness.drain_lines(), ["a queued meanwhile"]);
    });
}

#[test]
fn a_message_has_its_position_and_another_client_can_begin_there() {
    with_multicast(|network| {
        let mut feed = Prices::new(network);
        let twins = feed.twins(&[]);
        let (mut client, before) = (watching(&twins, &["a"]), SystemTime::now());
        feed.send("a a a");
        let mut positions = Vec::new();
        wait_until("all have come", || {
            let outcome = client.flush(PATIENCE, |message| {
                assert!((before..=SystemTime::now()).contains(&message.received_at().unwrap()));
                assert_eq!((message.age(), message.loss()), (None, None));
                positions.push(message.position().unwrap());
            });
            outcome.map(|()| positions.len() == 3).unwrap()
        });
        assert_eq!(client.positions(1), positions[2..]);

        let mut other = Client::connect(&twins.servers[1].address.into(), "test").unwrap();
        let options = SubscribeOptions::new().after([positions[0].clone()]);
        other.set_patterns(7, "desk", ["a"], &options).unwrap();
        expect(&mut other, "a 2, a 3");
    });
}

#[test]
fn a_nats_server_has_no_tags_and_a_move_to_one_is_an_outage() {
    let Some(nats) = NatsServer::start() else { return };
    let mut first = Server::start(&["--cores=none"]);
    let servers = [first.address, nats.address].map(Endpoint::from);
    let mut client = Client::connect_to_any(servers, "test").unwrap();
    client.subscribe(b"a", 1).unwrap();
    flush(&mut client);
    first.stop(libc::SIGKILL);
    let mut causes = Vec::new();
    client.flush(PATIENCE, |it| causes.push((it.sid, it.loss().unwrap().cause()))).unwrap();
    assert_eq!(causes, [(1, LossCause::Outage)]);
    let refused = client.set_patterns(2, "", ["a"], &SubscribeOptions::new());
    assert!(matches!(refused, Err(Error::NotLabelcast)));
}

#[test]
fn a_move_to_a_labelcast_that_cannot_resume_is_an_outage() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut first = Server::start(&["--cores=none"]);
    let servers = [first.address, listener.local_addr().unwrap()].map(Endpoint::from);
    std::thread::spawn(move || {
        let (mut socket, _) = listener.accept().unwrap();
        let info = r#"INFO {"labelcast":"0.1.0","headers":true,"max_payload":1048576}"#;
        write!(socket, "{info}\r\n").unwrap();
        let lines = BufReader::new(socket.try_clone().unwrap()).lines().map_while(Result::ok);
        lines.filter(|line| line == "PING").for_each(|_| _ = socket.write_all(b"PONG\r\n"));
    });
    let mut client = Client::connect_to_any(servers, "test").unwrap();
    let options = SubscribeOptions::new().after(["f S 1".parse().unwrap()]);
    client.set_patterns(1, "", ["a"], &options).unwrap();
    flush(&mut client);
    first.stop(libc::SIGKILL);
    let mut causes = Vec::new();
    client.flush(PATIENCE, |it| causes.push((it.sid, it.loss().unwrap().cause()))).unwrap();
    assert_eq!(causes, [(1, LossCause::Outage)]);
}

#[test]
fn a_refusal_by_every_server_reaches_the_caller() {
    with_multicast(|network| {
        assert!(matches!(Client::connect_to_any([], "test"), Err(Error::NoServer)));
        let mut twins = Prices::new(network).twins(&[]);
        let mut client = watching(&twins, &["a"]);
        let _guarded = [0, 1].map(|twin| {
            twins.kill(twin);
            Server::start(&[&format!("--listen={}", twins.servers[twin].address), "--token=secret"])
        });
        assert!(matches!(client.flush(PATIENCE, |_| {}), Err(Error::Unauthorized(_))));
    });
}
