//! Subscriptions that want at most one message for each label in each interval.

use std::collections::HashMap;
use std::time::Instant;

use socket2::SockRef;

use crate::common::{Connection, Delivery, Server, Threads, mold, wait_until, with_network};
use crate::last_values::{connect_with_queue, number_of, publish_round, request};

on_both_layouts!(
    the_first_comes_at_once_and_the_newest_in_the_end,
    a_stalled_screen_loses_nothing_to_what_it_skips,
    a_crowd_of_screens_leaves_the_fast_path_and_gets_the_newest,
);

/// Reads until each label has had this number. Only the sid `1` may get anything, and nothing may
/// go back. Returns how many messages that was.
#[track_caller]
fn read_to(client: &mut Connection, labels: usize, last: u64) -> u64 {
    let (mut newest, mut done, mut count) = (HashMap::new(), 0, 0);
    while done < labels {
        let message = client.message();
        assert_eq!(message.sid, "1", "{message:?}");
        let number = number_of(&message);
        assert!(newest.insert(message.subject, number) < Some(number));
        (done, count) = (done + usize::from(number == last), count + 1);
    }
    count
}

fn the_first_comes_at_once_and_the_newest_in_the_end(threads: Threads) {
    let server = Server::start_on(threads, &[]);
    let (mut publisher, mut client, began) = (server.connect(), server.connect(), Instant::now());
    client.subscribe("$LC.loss", "2");
    client.subscribe("$LC.every.50ms.n.*", "1");
    (1..=300).for_each(|number| publish_round(&mut publisher, 10, number));
    let count = read_to(&mut client, 10, 300);
    assert!(count <= 10 * (began.elapsed().as_millis() as u64 / 50 + 1), "{count}");
    server.wait_for_metric("deliveries_total", count);
    server.wait_for_metric("deliveries_conflated_total", 3000 - count);
    server.wait_for_metric("buffered_bytes", 0);
    client.expect_nothing();
}

fn a_stalled_screen_loses_nothing_to_what_it_skips(threads: Threads) {
    let server = Server::start_on(threads, &["--client-buffer=4MiB"]);
    let (mut publisher, mut client) = (server.connect(), server.connect());
    SockRef::from(client.stream()).set_recv_buffer_size(32 << 10).unwrap();
    client.subscribe("$LC.every.1ms.n.*", "1");
    (1..=300).for_each(|number| publish_round(&mut publisher, 1000, number));
    assert!(read_to(&mut client, 1000, 300) < 300_000);
    assert_eq!(server.metric("deliveries_lost_total"), 0);
}

fn a_crowd_of_screens_leaves_the_fast_path_and_gets_the_newest(threads: Threads) {
    let server = Server::start_on(threads, &[]);
    let (mut publisher, mut number) = (server.connect(), 0);
    let mut crowd: Vec<_> = (0..40).map(|_| server.connect()).collect();
    for (client, policy) in crowd.iter_mut().zip(["$LC.loss", "other"].into_iter().cycle()) {
        client.subscribe(policy, "2");
        client.subscribe("$LC.every.100ms.n.*", "1");
    }
    wait_until("they are all detached", || {
        for _ in 0..50 {
            number += 1;
            publish_round(&mut publisher, 100, number);
        }
        server.metric("clients_detached") == 40
    });
    let last = number + 200;
    (number + 1..=last).for_each(|number| publish_round(&mut publisher, 100, number));
    crowd.iter_mut().for_each(|client| _ = read_to(client, 100, last));
    wait_until("every match is accounted for", || {
        server.metric("deliveries_total") + server.metric("deliveries_conflated_total")
            == server.metric("matches_total")
    });
}

#[test]
fn a_queue_keeps_its_interval_until_it_is_turned_off() {
    let server = Server::start(&["--last-values=n.*"]);
    let (mut publisher, mut client) = (server.connect(), connect_with_queue(&server));
    client.subscribe("n.0", "1");
    publish_round(&mut publisher, 2, 1);
    assert_eq!(client.drain().len(), 1);
    let (values, _) = request(&mut client, "add", "LC-Every: 1h\r\nLC-Last: on", "n.0");
    assert_eq!(values.iter().map(number_of).collect::<Vec<_>>(), [1]);
    assert_eq!(request(&mut client, "add", "", "n.1").0, []);

    let mut send = |client: &mut Connection, numbers: std::ops::Range<u64>| {
        numbers.for_each(|number| publish_round(&mut publisher, 2, number));
        publisher.send("PUB n.1 inbox 1\r\n0\r\n");
        publisher.expect_nothing();
        let describe = |it: &Delivery| format!("{}:{}={}", it.sid, it.subject, number_of(it));
        client.drain().iter().map(describe).collect::<Vec<_>>()
    };
    // Other subscriptions get everything, and so do requests.
    assert_eq!(send(&mut client, 2..4), ["1:n.0=2", "q:n.1=2", "1:n.0=3", "q:n.1=0"]);
    let (newest, _) = request(&mut client, "add", "LC-Every: off", "");
    assert_eq!(newest.iter().map(number_of).collect::<Vec<_>>(), [3, 3]);
    assert_eq!(send(&mut client, 4..6).len(), 7);
}

#[test]
fn an_interval_holds_for_what_a_resume_replays() {
    with_network(|network| {
        let group = network.group();
        let server = Server::start(&["--feed", &group.url("mold", "name=f"), "--last-values=>"]);
        group.send(mold::packet("S", 1, &["n.a 1", "n.a 2", "n.a 3", "n.a 4"]));
        server.wait_for_metric("messages_total", 4);
        let mut client = connect_with_queue(&server);
        let (before, _) = request(&mut client, "add", "LC-After: f S 1\r\nLC-Every: 1h", "n.*");
        let numbers = |messages: Vec<Delivery>| -> Vec<u64> {
            messages.iter().filter(|it| it.subject == "n.a").map(number_of).collect()
        };
        assert_eq!((numbers(before), numbers(client.drain())), (vec![], vec![2]));
        assert_eq!(numbers(request(&mut client, "add", "LC-Every: off", "").0), [4]);
    });
}

#[test]
fn an_unsub_counts_what_is_delivered_and_not_what_is_skipped() {
    let server = Server::start(&[]);
    let (mut publisher, mut client) = (server.connect(), server.connect());
    client.send("SUB $LC.every.1h.n.* 1\r\nUNSUB 1 3\r\n");
    client.expect_nothing();
    (1..10).for_each(|number| publish_round(&mut publisher, 2, number));
    assert_eq!(client.drain().len(), 2);
    publish_round(&mut publisher, 10, 10);
    assert_eq!(client.drain().iter().map(|it| &*it.subject).collect::<Vec<_>>(), ["n.2"]);
    server.wait_for_metric("subscriptions", 0);
    server.wait_for_metric("buffered_bytes", 0);
}

#[test]
fn labels_past_half_of_the_client_buffer_go_on_at_once() {
    let server = Server::start(&["--client-buffer=256KiB"]);
    let (mut publisher, mut client) = (server.connect(), server.connect());
    client.subscribe("$LC.every.1h.n.*", "1");
    publish_round(&mut publisher, 1500, 1);
    assert_eq!(client.drain().len(), 1500);
    assert!((500..700).contains(&server.metric("interval_overflows_total")));
    assert!(server.metric("buffered_bytes") <= 132 << 10);
}

#[test]
fn a_server_that_stops_first_sends_what_waits() {
    for signal in [libc::SIGTERM, libc::SIGUSR2] {
        let server = Server::start(&["--lame-duck-grace=0s", "--lame-duck-duration=0s"]);
        let mut client = server.connect();
        client.subscribe("$LC.every.1h.a", "1");
        client.send("PUB a 1\r\n1\r\nPUB a 1\r\n2\r\nPUB a 1\r\n3\r\n");
        assert_eq!(client.drain_lines(), ["a 1"]);
        server.process.signal(signal);
        assert!(client.read_to_end().ends_with(b"MSG a 1 1\r\n3\r\n"));
    }
}
