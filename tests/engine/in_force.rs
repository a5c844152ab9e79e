//! When a change holds. The control thread is asynchronous, and clients must not be able to tell.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use crate::common::{Group, Server, Threads, wait_until, with_network};
use crate::queue::QueueClient;

on_both_layouts!(
    changes_hold_at_once_beside_other_traffic,
    nothing_follows_the_pong_of_an_unsub,
    a_new_client_gets_nothing_of_its_predecessor,
);

fn changes_hold_at_once_beside_other_traffic(threads: Threads) {
    with_network(|network| {
        let group = network.group();
        let server = Server::start_on(threads, &["--feed", &group.url("udp", "")]);
        with_noise(&server, || check_changes(&server, &group, 100));
    });
}

#[test]
fn changes_hold_at_once_with_a_million_subscriptions() {
    with_network(|network| {
        let group = network.group();
        let server = Server::start_on(Threads::Several, &["--feed", &group.url("udp", "")]);
        let mut holder = server.connect();
        for first in (0..1_000_000).step_by(10_000) {
            let line = |n| format!("SUB md.{}.{n} {n}\r\n", n / 1000);
            holder.send((first..first + 10_000).map(line).collect::<String>());
        }
        holder.expect_nothing();
        server.wait_for_metric("subscriptions", 1_000_000);
        holder.send("SUB one.more x\r\n");
        holder.expect("-ERR 'maximum subscriptions exceeded'\r\n");
        group.send("md.999.999999 last");
        holder.expect("MSG md.999.999999 999999 4\r\nlast\r\n");

        check_changes(&server, &group, 200);
        drop(holder);
        wait_until("their removal is under way", || server.metric("subscriptions") < 1_000_000);
        check_changes(&server, &group, 20);
    });
}

fn check_changes(server: &Server, feed: &Group, rounds: usize) {
    let (mut client, mut other) = (QueueClient::connect(server), server.connect());
    for n in 0..rounds {
        let own = &mut client.connection;
        own.send(format!("SUB own.{n} 1\r\nPUB own.{n} 0\r\n\r\nUNSUB 1\r\nPUB own.{n} 0\r\n\r\n"));
        assert_eq!(own.drain_lines(), [format!("own.{n} ")]);

        own.subscribe(&format!("other.{n}"), "1");
        other.publish(&format!("other.{n}"), "");
        other.expect_nothing();
        assert_eq!(own.drain_lines(), [format!("other.{n} ")]);

        own.send("UNSUB 1\r\n");
        own.subscribe(&format!("feed.{n}"), "2");
        feed.send(format!("feed.{n}"));
        assert_eq!(own.message().subject, format!("feed.{n}"));
        own.send("UNSUB 2\r\n");

        client.change("set", format!("tagged.{n}.*"));
        feed.send(format!("tagged.{}.old", n.wrapping_sub(1)));
        feed.send(format!("tagged.{n}.new"));
        assert_eq!(client.connection.message().subject, format!("tagged.{n}.new"));
    }
}

fn nothing_follows_the_pong_of_an_unsub(threads: Threads) {
    let server = Server::start_on(threads, &[]);
    let mut client = QueueClient::connect(&server);
    with_noise(&server, || {
        for _ in 0..100 {
            client.connection.send("SUB noise 1\r\n");
            assert_eq!(client.connection.message().sid, "1");
            client.connection.send("UNSUB 1\r\n");
            client.connection.drain();
            client.connection.expect_nothing();

            client.change("add", "noise");
            assert_eq!(client.connection.message().sid, "q");
            client.change("clear", "");
            client.connection.expect_nothing();
        }
    });
}

fn a_new_client_gets_nothing_of_its_predecessor(threads: Threads) {
    let server = Server::start_on(threads, &["--max-connections=8"]);
    with_noise(&server, || {
        for _ in 0..200 {
            // Connecting is a round trip, in which nothing may arrive.
            let mut client = server.connect();
            client.subscribe("$LC.loss", "1");
            client.send("SUB noise 2\r\n");
            assert_eq!(client.message().subject, "noise");
            client.send("SUB . 3\r\nPUB nobody noise 0\r\n\r\n");
            drop(client);
            wait_until("a slot is free", || server.metric("clients") < 6);
        }
    });
    server.wait_for_metric("clients", 0);
    server.wait_for_metric("buffered_bytes", 0);
    let settled = server.metric("deliveries_total") + server.metric("deliveries_lost_total");
    assert_eq!(settled, server.metric("matches_total"));
}

/// Runs `test` while another connection keeps publishing to `noise`.
fn with_noise(server: &Server, test: impl FnOnce()) {
    struct StopOnDrop<'a>(&'a AtomicBool);

    impl Drop for StopOnDrop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }

    let (mut publisher, should_stop) = (server.connect(), AtomicBool::new(false));
    let burst = "PUB noise 0\r\n\r\n".repeat(100);
    thread::scope(|scope| {
        scope.spawn(|| {
            while !should_stop.load(Relaxed) {
                publisher.send(&burst);
                publisher.expect_nothing();
            }
        });
        let _stop = StopOnDrop(&should_stop);
        test();
    });
}
