//! Publishers that outrun their subscribers, and bursts that must close nobody.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::thread;
use std::time::Duration;

use socket2::SockRef;

use crate::common::{Connection, Server, Threads, with_network};

on_both_layouts!(
    a_steady_reader_with_a_small_buffer_loses_nothing,
    a_steady_reader_with_the_default_buffer_loses_nothing,
    nobody_waits_for_a_client_that_has_stopped,
    one_write_of_tiny_publishes_fits_a_small_buffer,
);

const PAUSES: &str = "publisher_pauses_total";

fn subscriber(server: &Server) -> Connection {
    let mut client = server.connect();
    client.subscribe("a", "1");
    client
}

/// A busy machine can hold a reader up for 200 ms, and the server then rightly takes it to have
/// stopped. So a run that closes a slow client is repeated, and only five in a row are a failure.
fn with_steady_reader(threads: Threads, flags: &[&str], test: impl Fn(&Server)) {
    for runs_left in (0..5).rev() {
        let server = Server::start_on(threads, flags);
        let Err(failure) = catch_unwind(AssertUnwindSafe(|| test(&server))) else { return };
        if runs_left == 0 || server.metric("connections_closed_total reason=\"slow\"") == 0 {
            resume_unwind(failure);
        }
    }
}

/// Publishes without a break. Until the publisher has been paused, the reader rests after each
/// `stride` messages.
fn outrun(server: &Server, count: usize, payload_bytes: usize, stride: usize) {
    let (mut reader, mut publisher) = (subscriber(server), server.connect());
    let padding = "x".repeat(payload_bytes - 8);
    thread::scope(|scope| {
        scope.spawn(|| (0..count).for_each(|n| publisher.publish("a", format!("{n:08}{padding}"))));
        let mut dawdles = true;
        for n in 0..count {
            assert_eq!(reader.message().text()[..8].parse(), Ok(n));
            if dawdles && n % stride == 0 {
                thread::sleep(Duration::from_millis(20));
                dawdles = server.metric(PAUSES) < 50;
            }
        }
    });
    assert!(server.metric(PAUSES) > 0, "the publisher never outran the reader");
}

fn a_steady_reader_with_a_small_buffer_loses_nothing(threads: Threads) {
    with_steady_reader(threads, &["--client-buffer=256KiB"], |it| outrun(it, 20_000, 1000, 200));
}

fn a_steady_reader_with_the_default_buffer_loses_nothing(threads: Threads) {
    with_steady_reader(threads, &[], |it| outrun(it, 10_000, 16_000, 32));
}

#[test]
fn a_reader_that_is_already_behind_is_still_paced_for() {
    with_steady_reader(Threads::Shared, &[], outrun_from_behind);
}

fn outrun_from_behind(server: &Server) {
    let (mut reader, mut publisher) = (subscriber(server), server.connect());
    SockRef::from(reader.stream()).set_recv_buffer_size(128 << 10).unwrap();
    (0..1000).for_each(|_| publisher.publish("a", [0; 16_000]));
    publisher.expect_nothing();
    // Too little for the poll to report room.
    for _ in 0..30 {
        reader.message();
        thread::sleep(Duration::from_millis(10));
    }
    thread::scope(|scope| {
        scope.spawn(|| (0..5000).for_each(|_| publisher.publish("a", [0; 16_000])));
        let mut dawdles = true;
        for _ in 30..6000 {
            assert_eq!(reader.message().payload.len(), 16_000);
            if dawdles {
                thread::sleep(Duration::from_millis(10));
                dawdles = server.metric(PAUSES) < 20;
            }
        }
    });
}

fn nobody_waits_for_a_client_that_has_stopped(threads: Threads) {
    let server = Server::start_on(threads, &["--client-buffer=256KiB"]);
    let (mut stopped, mut publisher) = (subscriber(&server), server.connect());
    stopped.subscribe("$LC.loss", "2");
    let mut publish = || {
        (0..500).for_each(|_| publisher.publish("a", [0; 16_000]));
        publisher.expect_nothing();
        server.metric(PAUSES)
    };
    // It takes a moment to tell that it has stopped, and its socket may grow for a while.
    let mut pauses = publish();
    assert!((0..10).any(|_| {
        let before = pauses;
        pauses = publish();
        pauses == before
    }));
    assert!(server.metric("deliveries_lost_total") > 0);
}

/// Its socket finds a little room long after it stopped, which must not pass for reading.
#[test]
fn a_client_that_stopped_long_ago_causes_no_pause_at_all() {
    let pauses = || {
        let server = Server::start_on(Threads::Shared, &["--client-buffer=32MiB"]);
        let (stopped, mut publisher) = (subscriber(&server), server.connect());
        SockRef::from(stopped.stream()).set_recv_buffer_size(128 << 10).unwrap();
        for messages in [500, 2000] {
            // How long it has been stopped is the condition.
            thread::sleep(Duration::from_millis(700));
            (0..messages).for_each(|_| publisher.publish("a", [0; 16_000]));
            publisher.expect_nothing();
        }
        server.metric(PAUSES)
    };
    // The kernel may really send a little more, at a time of its choosing.
    assert!((0..5).any(|_| pauses() == 0));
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
