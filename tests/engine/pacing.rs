//! Publishers that outrun their subscribers, and bursts that must close nobody.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use socket2::SockRef;

use crate::common::{Connection, Server, Threads, wait_until, with_network};

on_both_layouts!(
    a_steady_reader_with_a_small_buffer_loses_nothing,
    a_steady_reader_with_the_default_buffer_loses_nothing,
    nobody_waits_for_a_client_that_has_stopped,
    nobody_waits_for_a_reader_that_chose_to_lose_messages,
    one_write_of_tiny_publishes_fits_a_small_buffer,
);

const PAUSES: &str = "publisher_pauses_total";

fn subscriber(server: &Server) -> Connection {
    let mut client = server.connect();
    client.subscribe("a", "1");
    client
}

/// Runs `publish` beside `read`, which is told whether the publisher has yet to be paused so many
/// times. The monitor is asked on a thread of its own, since a reader that waited for it would stop.
fn race(
    server: &Server,
    pauses: u64,
    publish: impl FnOnce() + Send,
    read: impl FnOnce(&dyn Fn() -> bool),
) {
    let dawdles = AtomicBool::new(true);
    thread::scope(|scope| {
        scope.spawn(publish);
        scope.spawn(|| {
            wait_until("the publisher is paused", || server.metric(PAUSES) >= pauses);
            dawdles.store(false, Relaxed);
        });
        read(&|| dawdles.load(Relaxed));
    });
}

/// Publishes without a break. Until the publisher has been paused, the reader rests after each
/// `stride` messages.
fn outrun(server: &Server, count: usize, payload_bytes: usize, stride: usize) {
    let (mut reader, mut publisher) = (subscriber(server), server.connect());
    let (padding, published) = ("x".repeat(payload_bytes - 8), AtomicUsize::new(usize::MAX));
    let publish = || {
        let mut sent = 0;
        let mut send = |more| {
            (sent..sent + more).for_each(|n| publisher.publish("a", format!("{n:08}{padding}")));
            sent += more;
        };
        // On a busy machine it takes more to get ahead of the reader.
        wait_until("the publisher has outrun the reader", || {
            send(count / 4);
            server.metric(PAUSES) >= 50
        });
        send(count);
        published.store(sent, Relaxed);
        publisher.publish("a", "");
    };
    race(server, 50, publish, |dawdles| {
        let messages = std::iter::repeat_with(|| reader.message());
        let mut received = 0;
        for message in messages.take_while(|message| !message.payload.is_empty()) {
            assert_eq!(message.text()[..8].parse(), Ok(received));
            if received % stride == 0 && dawdles() {
                thread::sleep(Duration::from_millis(20));
            }
            received += 1;
        }
        assert_eq!(received, published.load(Relaxed));
    });
}

fn a_steady_reader_with_a_small_buffer_loses_nothing(threads: Threads) {
    outrun(&Server::start_on(threads, &["--client-buffer=256KiB"]), 8000, 1000, 200);
}

fn a_steady_reader_with_the_default_buffer_loses_nothing(threads: Threads) {
    outrun(&Server::start_on(threads, &[]), 4000, 16_000, 12);
}

#[test]
fn a_reader_that_is_already_behind_is_still_paced_for() {
    let server = Server::start_on(Threads::Shared, &[]);
    let (mut reader, mut publisher) = (subscriber(&server), server.connect());
    SockRef::from(reader.stream()).set_recv_buffer_size(128 << 10).unwrap();
    (0..1000).for_each(|_| publisher.publish("a", [0; 16_000]));
    publisher.expect_nothing();
    // Too little for the poll to report room.
    for _ in 0..30 {
        reader.message();
        thread::sleep(Duration::from_millis(10));
    }
    let publish = || (0..5000).for_each(|_| publisher.publish("a", [0; 16_000]));
    race(&server, 20, publish, |dawdles| {
        for _ in 30..6000 {
            assert_eq!(reader.message().payload.len(), 16_000);
            if dawdles() {
                thread::sleep(Duration::from_millis(10));
            }
        }
    });
}

fn nobody_waits_for_a_client_that_has_stopped(threads: Threads) {
    let server = Server::start_on(threads, &["--client-buffer=256KiB"]);
    let (_stopped, mut publisher) = (subscriber(&server), server.connect());
    let mut publish = || {
        (0..500).for_each(|_| publisher.publish("a", [0; 16_000]));
        publisher.expect_nothing();
        server.metric(PAUSES)
    };
    // A message is lost only once the publisher is no longer paced.
    wait_until("it counts as stopped", || {
        publish();
        server.metric("deliveries_lost_total") > 0
    });
    assert_eq!(publish(), publish());
}

fn nobody_waits_for_a_reader_that_chose_to_lose_messages(threads: Threads) {
    for policy in ["$LC.loss", "$LC.loss.conflate"] {
        let server = Server::start_on(threads, &["--client-buffer=256KiB"]);
        let (mut reader, mut publisher) = (subscriber(&server), server.connect());
        reader.subscribe(policy, "2");
        for _ in 0..100 {
            (0..20).for_each(|_| publisher.publish("a", [0; 16_000]));
            reader.message();
        }
        publisher.expect_nothing();
        assert!(reader.drain().iter().any(|message| message.subject == "$LC.loss"));
        assert_eq!(server.metric(PAUSES), 0);
    }
}

#[test]
fn nobody_waits_for_a_slow_reader_while_another_keeps_up() {
    let server = Server::start_on(Threads::Shared, &["--client-buffer=4MiB"]);
    let (_slow, mut healthy, mut publisher) =
        (subscriber(&server), subscriber(&server), server.connect());
    while server.metric("connections_closed_total reason=\"slow\"") == 0 {
        (0..10).for_each(|_| publisher.publish("a", [0; 16_000]));
        (0..10).for_each(|_| assert_eq!(healthy.message().payload.len(), 16_000));
    }
    assert_eq!(server.metric(PAUSES), 0);
}

/// Its socket finds a little room long after it stopped, which must not pass for reading.
#[test]
fn a_client_that_stopped_long_ago_causes_no_pause_at_all() {
    let server = Server::start_on(Threads::Shared, &["--client-buffer=32MiB"]);
    let (stopped, mut publisher) = (subscriber(&server), server.connect());
    SockRef::from(stopped.stream()).set_recv_buffer_size(128 << 10).unwrap();
    let mut publish = |messages| {
        (0..messages).for_each(|_| publisher.publish("a", [0; 16_000]));
        publisher.expect_nothing();
    };
    publish(500);
    // How long it has been stopped is the condition.
    thread::sleep(Duration::from_millis(1500));
    publish(2000);
    assert_eq!(server.metric(PAUSES), 0);
}

fn one_write_of_tiny_publishes_fits_a_small_buffer(threads: Threads) {
    let server = Server::start_on(threads, &["--client-buffer=64KiB"]);
    let (mut reader, mut publisher) = (subscriber(&server), subscriber(&server));
    publisher.send((0..3000).map(|n| format!("PUB a 4\r\n{n:04}\r\n")).collect::<String>());
    for client in [&mut publisher, &mut reader] {
        (0..3000).for_each(|n| assert_eq!(client.message().text().parse(), Ok(n)));
        client.expect_nothing();
    }
}

/// The burst's copies are more than the total buffer holds.
fn burst_to_300(flags: &[&str], send: impl FnOnce(&Server, &str)) {
    let server = Server::start_on(Threads::Shared, &[&["--total-buffer=16MiB"], flags].concat());
    let mut clients: Vec<_> = (0..300).map(|_| subscriber(&server)).collect();
    let payload = "x".repeat(1000);
    send(&server, &payload);
    for client in &mut clients {
        (0..60).for_each(|_| assert_eq!(client.message().text(), payload));
        client.expect_nothing();
    }
}

#[test]
fn a_published_burst_to_many_closes_nobody() {
    burst_to_300(&[], |server, payload| {
        let mut publisher = server.connect();
        publisher.send(format!("PUB a 1000\r\n{payload}\r\n").repeat(60));
        publisher.expect_nothing();
    });
}

#[test]
fn a_burst_from_a_feed_to_many_closes_nobody() {
    with_network(|network| {
        let group = network.group();
        burst_to_300(&["--feed", &group.url("udp", "")], |server, payload| {
            // So that one read finds them all.
            server.process.pause();
            (0..60).for_each(|_| group.send(format!("a {payload}")));
            server.process.signal(libc::SIGCONT);
        });
    });
}

#[test]
fn a_list_is_answered_once_however_many_subscriptions_would_take_it() {
    let server = Server::start_on(Threads::Shared, &[]);
    let mut client = server.connect();
    client.send((0..300).map(|sid| format!("SUB queue {sid}\r\n")).collect::<String>());
    client.publish("$LC.add queue", "a");
    client.publish("$LC.list queue", "");
    assert_eq!(client.drain_lines(), ["queue ", "queue a"]);
}
