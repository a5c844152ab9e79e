//! Clients that begin with the last value of each label.

use std::collections::HashMap;
use std::io::Write;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use labelcast::{Config, Engine};
use socket2::SockRef;

use crate::common::{Connection, Delivery, Frame, Server, Threads, mold, wait_until, with_network};
use crate::security_kit::{
    expect_violation, listening, log_in, patterns, publish_all, received, user,
};

on_both_layouts!(
    a_sub_gets_the_values_of_feeds_and_publishers_and_then_live_messages,
    the_answer_follows_the_values_of_the_new_patterns,
    under_a_flood_each_label_goes_on_from_its_value,
    a_crowd_that_asks_and_does_not_read_holds_up_nobody,
);

/// With a response queue, whose sid is `q`, and an inbox.
pub fn connect_with_queue(server: &Server) -> Connection {
    let mut client = server.connect();
    client.subscribe("queue", "q");
    client.subscribe("reply", "r");
    client
}

/// Returns what came before the answer, and the answer.
#[track_caller]
pub fn request(
    client: &mut Connection,
    action: &str,
    headers: &str,
    patterns: &str,
) -> (Vec<Delivery>, Delivery) {
    let headers = format!("Response-Queue: queue\r\n{headers}");
    client.publish_with_header(&format!("$LC.{action} reply"), headers.trim_end(), patterns);
    let mut before = Vec::new();
    loop {
        match client.message() {
            answer if answer.sid == "r" => return (before, answer),
            message => before.push(message),
        }
    }
}

/// Gives the labels `n.0` and so on this number. Returns once they are routed.
pub fn publish_round(publisher: &mut Connection, labels: usize, number: u64) {
    let mut input = Vec::new();
    (0..labels).for_each(|label| write!(input, "PUB n.{label} 40\r\n{number:<40}\r\n").unwrap());
    publisher.send(input);
    publisher.expect_nothing();
}

pub fn number_of(message: &Delivery) -> u64 {
    message.text().trim_end().parse().unwrap()
}

fn lines(messages: &[Delivery]) -> Vec<String> {
    messages.iter().map(Delivery::line).collect()
}

fn ask(server: &Server, pattern: &str) -> Vec<String> {
    let mut client = server.connect();
    client.send(format!("SUB $LC.loss 1\r\nSUB $LC.last.{pattern} 2\r\n"));
    client.drain_lines()
}

fn a_sub_gets_the_values_of_feeds_and_publishers_and_then_live_messages(threads: Threads) {
    with_network(|network| {
        let group = network.group();
        let flags =
            ["--feed", &group.url("mold", "name=f"), "--last-values=px.>", "--last-values=_*.>"];
        let server = Server::start_on(threads, &flags);
        group.send(mold::packet("S", 1, &["px.a 1", "px.b 1", "px.a 2", "other 1"]));
        server.wait_for_metric("messages_total", 4);
        let (mut first, mut second) = (server.connect(), server.connect());
        for number in 0..20 {
            let publisher = if number % 2 == 0 { &mut second } else { &mut first };
            publisher.publish_with_header("px.c", "Venue: X\r\nLC-Age: 99999", number.to_string());
            publisher.expect_nothing();
        }
        first.send("PUB px.b reply 7\r\nrequest\r\nPUB _INBOX.1 6\r\nanswer\r\n");
        first.expect_nothing();

        let mut client = server.connect();
        client.send("SUB $LC.last.** 1\r\n");
        let values = client.drain();
        assert_eq!(lines(&values), ["px.a 2", "px.b 1", "px.c 19"]);
        assert!(
            values.iter().all(|it| it.header("LC-Age").unwrap().parse::<u32>().unwrap() < 99999)
        );
        assert_eq!((values[0].header("LC-Position"), values[2].header("Venue")), (None, Some("X")));
        group.send(mold::packet("S", 5, &["px.a 3"]));
        let live = client.message();
        assert_eq!((live.line(), live.headers), ("px.a 3".into(), String::new()));

        let mut plain = Connection::connect_with(server.address, r#""headers":false"#);
        plain.send("SUB $LC.last.px.c 1\r\nPING\r\n");
        plain.expect("MSG px.c 1 2\r\n19\r\nPONG\r\n");
        let headers = "LC-Last: on\r\nLC-Positions: on";
        let (values, _) = request(&mut connect_with_queue(&server), "add", headers, "px.a");
        assert!(values[0].header("LC-Position").unwrap().starts_with("f S 5 "), "{values:?}");
        assert!(values[0].header("LC-Time").is_some() && values[0].header("LC-Age").is_some());
        assert_eq!((server.metric("last_values"), server.metric("last_values_sent_total")), (3, 5));
    });
}

fn the_answer_follows_the_values_of_the_new_patterns(threads: Threads) {
    let server = Server::start_on(threads, &["--last-values=n.*"]);
    publish_round(&mut server.connect(), 20_000, 7);
    let mut client = connect_with_queue(&server);
    for (action, patterns, count) in [
        ("set", "n.1\nn.1?", 11),
        ("set", "n.1\nn.1?\nn.2", 1),
        ("add", "n.2", 0),
        ("add.other", "n.2\nnone", 1),
        ("add", "n.*\nn.3", 20_000),
    ] {
        let (values, answer) = request(&mut client, action, "LC-Last: on", patterns);
        assert_eq!((values.len(), answer.text(), &*answer.headers), (count, "", ""), "{patterns}");
        client.expect_nothing();
    }
    server.wait_for_metric("deliveries_total", server.metric("matches_total"));
}

fn under_a_flood_each_label_goes_on_from_its_value(threads: Threads) {
    const LABELS: usize = 500;
    let server = Server::start_on(threads, &["--last-values=n.*"]);
    let (mut publisher, is_over) = (server.connect(), AtomicBool::new(false));
    publish_round(&mut publisher, LABELS, 0);
    let check = |messages: &[Delivery], newest: &mut HashMap<String, u64>| {
        for message in messages {
            let (number, is_value) = (number_of(message), message.header("LC-Age").is_some());
            let last = newest.insert(message.subject.clone(), number);
            assert!(last.is_none_or(|last| number == last + u64::from(!is_value)), "{message:?}");
        }
    };
    thread::scope(|scope| {
        scope.spawn(|| {
            let numbers = (1..2000).take_while(|_| !is_over.load(Relaxed));
            numbers.for_each(|number| publish_round(&mut publisher, LABELS, number));
        });
        for _ in 0..10 {
            let (mut client, mut newest) = (server.connect(), HashMap::new());
            client.send("SUB $LC.last.n.* 1\r\n");
            let first = client.drain();
            assert!(first.is_sorted_by_key(|message| message.header("LC-Age").is_none()));
            check(&first, &mut newest);
            assert_eq!(newest.len(), LABELS);
            check(&client.drain(), &mut newest);

            // This queue is live for half of the labels already.
            let (mut client, mut newest) = (connect_with_queue(&server), HashMap::new());
            check(&request(&mut client, "add.a", "", "n.*[02468]").0, &mut newest);
            check(&request(&mut client, "add.b", "LC-Last: on", "n.*").0, &mut newest);
            assert_eq!(newest.len(), LABELS);
            check(&client.drain(), &mut newest);
        }
        is_over.store(true, Relaxed);
    });
}

fn a_crowd_that_asks_and_does_not_read_holds_up_nobody(threads: Threads) {
    const LABELS: usize = 50_000;
    let server = Server::start_on(threads, &["--last-values=n.*"]);
    let (mut publisher, mut healthy) = (server.connect(), server.connect());
    publish_round(&mut publisher, LABELS, 1);
    healthy.subscribe("n.0", "1");
    let mut crowd: Vec<_> = (0..30).map(|_| server.connect()).collect();
    for client in &mut crowd {
        SockRef::from(client.stream()).set_recv_buffer_size(64 << 10).unwrap();
        client.send("SUB $LC.last.n.* 1\r\n");
    }
    server.wait_for_metric("subscriptions", 31);
    publish_round(&mut publisher, 1, 2);
    assert_eq!(number_of(&healthy.message()), 2);
    assert_eq!(ask(&server, "n.7").len(), 1);
    // Values are made only as fast as they are read.
    assert!(server.metric("last_values_sent_total") < 30 * LABELS as u64);
    let messages = crowd[29].drain();
    assert!((LABELS..=LABELS + 1).contains(&messages.len()));
    assert_eq!(messages.iter().rfind(|it| it.subject == "n.0").map(number_of), Some(2));
    // Neither an UNSUB nor its count waits for the rest.
    crowd[0].send("UNSUB 1\r\n");
    crowd[1].send("UNSUB 1 5\r\n");
    server.wait_for_metric("subscriptions", 29);
    assert!(crowd[..2].iter_mut().all(|client| client.drain().len() < LABELS));
    drop(crowd);
    server.wait_for_metric("buffered_bytes", 0);
}

#[test]
fn thousands_of_subs_at_once_each_get_their_value() {
    let server = Server::start(&["--last-values=n.*"]);
    publish_round(&mut server.connect(), 10_000, 1);
    let mut client = server.connect();
    let subs = (0..10_000).map(|label| format!("SUB $LC.last.n.{label} {label}\r\n"));
    let (mut stream, input) = (client.stream().try_clone().unwrap(), subs.collect::<String>());
    let writer = thread::spawn(move || stream.write_all(input.as_bytes()).unwrap());
    for label in 0..10_000 {
        let value = client.message();
        assert_eq!((value.subject, value.sid), (format!("n.{label}"), label.to_string()));
    }
    writer.join().unwrap();
    client.expect_nothing();
}

#[test]
fn values_count_towards_the_limit_of_an_unsub() {
    let server = Server::start(&["--last-values=n.*"]);
    let (mut publisher, mut client) = (server.connect(), server.connect());
    publish_round(&mut publisher, 3, 1);
    client.send("SUB $LC.last.n.* 1\r\nUNSUB 1 2\r\nSUB $LC.last.n.* 2\r\nUNSUB 2 4\r\nSUB $LC.last.n.* 3\r\n");
    let sids =
        |client: &mut Connection| client.drain().into_iter().map(|it| it.sid).collect::<String>();
    assert_eq!(sids(&mut client), "11222333");
    client.send("UNSUB 3 5\r\n");
    client.expect_nothing();
    publish_round(&mut publisher, 3, 2);
    assert!(["233", "323"].contains(&&*sids(&mut client)));
    server.wait_for_metric("subscriptions", 0);
}

#[test]
fn a_detached_publisher_without_echo_still_sets_values() {
    let server = Server::start(&["--last-values=n.*"]);
    let mut publisher = Connection::connect_with(server.address, r#""echo":false"#);
    // So many copies begin on the slow path.
    let copies = (0..400).map(|sid| format!("SUB n.0 {sid}\r\n")).collect::<String>();
    let mut other = server.connect();
    for client in [&mut publisher, &mut other] {
        client.send(&copies);
        client.expect_nothing();
    }
    (1..=2).for_each(|number| publish_round(&mut publisher, 1, number));
    assert_eq!(other.drain().len(), 800);
    assert_eq!(ask(&server, "n.*").concat().trim_end(), "n.0 2");
}

#[test]
fn a_bad_request_is_refused_with_its_cure_and_changes_nothing() {
    let server = Server::start(&[]);
    let mut client = connect_with_queue(&server);
    for (headers, cure) in [
        ("LC-Last: on\r\nLC-Every: 1h", "set last_values"),
        ("LC-Last: yes", "give on or off"),
        ("LC-Every: 250", "such as 250ms"),
    ] {
        let (_, answer) = request(&mut client, "add", headers, "n.*");
        assert_eq!(answer.header("Nats-Service-Error-Code"), Some("400"));
        assert!(answer.header("Nats-Service-Error").unwrap().contains(cure), "{answer:?}");
    }
    client.send("SUB $LC.last.n.* 1\r\n");
    let refusal =
        r#"Subscription to "$LC.last.n.*": this server keeps no last values; set last_values"#;
    expect_violation(&mut client, refusal);
    for subject in
        ["every.1.5s.n.*", "every.0s.n.*", "every.1s", "every.", "last.", "every.1s.n.* group"]
    {
        client.send(format!("SUB $LC.{subject} 1\r\n"));
        assert_eq!(client.frames_until_pong(), [Frame::Line("-ERR 'Invalid Subject'".into())]);
    }
    client.subscribe("$LC.every.1s.n.0", "1");
    publish_round(&mut server.connect(), 2, 1);
    assert_eq!(client.drain().iter().map(|it| &*it.sid).collect::<Vec<_>>(), ["1"]);

    let error = Engine::start(Config::new().last_values(["px..a"])).unwrap_err().to_string();
    assert!(error.starts_with(r#"last_values: "px..a": "#), "{error}");
}

#[test]
fn labels_that_do_not_fit_are_counted_logged_and_told() {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("labelcast.toml");
    std::fs::write(&file, "last_values = ['n.*', 'big']\nlast_values_buffer = '4KiB'").unwrap();
    let server = Server::start(&["--config", file.to_str().unwrap()]);
    let mut publisher = server.connect();
    publisher.publish("big", "small");
    publisher.publish("big", vec![b'x'; 900 << 10]);
    publisher.expect_nothing();
    assert_eq!(ask(&server, "big"), [r#"$LC.loss {"cause":"unkept","messages":1}"#]);
    publish_round(&mut publisher, 100, 1);
    publish_round(&mut publisher, 1, 2);

    let mut client = connect_with_queue(&server);
    client.subscribe("$LC.loss", "1");
    let (mut values, answer) = request(&mut client, "add", "LC-Last: on", "n.*");
    let notice = r#"{"cause":"unkept","messages":0,"exact":false}"#;
    assert_eq!((answer.text(), values.pop().unwrap().text()), (notice, notice));
    assert_eq!((values.len() as u64, number_of(&values[0])), (server.metric("last_values"), 2));
    assert_eq!(server.metric("last_values_unkept_total"), 101 - values.len() as u64);
    assert!(server.metric("last_values_bytes") <= server.metric("last_values_buffer_bytes"));
    assert_eq!(ask(&server, "n.0").len(), 1);
    server.process.logged_after("raise last_values_buffer");
}

#[test]
fn a_user_gets_only_the_values_that_it_may_receive() {
    let ann = user("ann").allow_subscribe(patterns("md.>")).deny_subscribe(patterns("md.secret.>"));
    let engine =
        Engine::start(listening().user(user("root")).user(ann).last_values([">"])).unwrap();
    publish_all(&mut log_in(&engine, "root"), "hr.pay md.open md.secret.plan");
    let mut ann = log_in(&engine, "ann");
    for (sid, prefix) in ["$LC.last", "$LC.every.1s"].into_iter().enumerate() {
        for pattern in ["hr.**", "md.secret.plan"] {
            ann.send(format!("SUB {prefix}.{pattern} 9\r\n"));
            expect_violation(&mut ann, &format!("Subscription to \"{prefix}.{pattern}\""));
        }
        ann.send(format!("SUB {prefix}.** {sid}\r\n"));
        assert_eq!(received(&mut ann), "md.open");
    }
}

#[test]
fn a_leaf_and_a_mounting_server_keep_values_with_no_client() {
    let hub = Server::start(&["--leaf-listen=127.0.0.1:0"]);
    let address = hub.process.logged_after("accepting leaves address=");
    let leaf = Server::start(&[&format!("--leaf=nats://{address}"), "--last-values=px.[ab]"]);
    let top = Server::start(&[&format!("--mount=ny={}", hub.url()), "--last-values=ny.px.[ab]"]);
    let mut publisher = hub.connect();
    for (server, prefix) in [(&leaf, ""), (&top, "ny.")] {
        wait_until("its interest has crossed", || {
            publisher.publish("px.a", "1");
            server.metric("last_values") == 1
        });
        assert_eq!(ask(server, &format!("{prefix}px.*"))[0], format!("{prefix}px.a 1"));

        // Both kinds of SUB are interest too, beyond what is kept.
        let mut client = server.connect();
        client.send(format!("SUB $LC.last.{prefix}q.1 1\r\nSUB $LC.every.1ms.{prefix}q.2 2\r\n"));
        for label in ["q.1", "q.2"] {
            wait_until("the SUB has crossed", || {
                publisher.publish(label, "");
                client.drain().iter().any(|message| message.subject.ends_with(label))
            });
        }
    }
}
