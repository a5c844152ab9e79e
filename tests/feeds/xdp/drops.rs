//! A ring that overflows. The smallest holds 64 frames.

use serde_json::json;

use super::order::many_senders;
use super::{FOUR_QUEUES, GROUP, OTHER_GROUP, expect_lines, overrun, url, with_xdp};
use crate::common::{Server, mold};
use crate::{expect_numbered, listen, numbered, serve};

#[test]
fn each_feed_is_told_of_its_own_drops() {
    with_xdp(|far| {
        far.connect(0, "");
        let sender = far.socket(0, "10.77.0.2");
        let feeds = [(GROUP, "a"), (OTHER_GROUP, "b")].map(|(group, name)| {
            format!("--feed={}", url("udp", group, &format!("buffer=1KiB&name={name}")))
        });
        for idle in ["--idle=park", "--idle=spin"] {
            let server = Server::start(&[&feeds[0], &feeds[1], idle]);
            let mut client = listen(&server);
            // More than go round the socket's frames.
            for round in 1..=40 {
                server.process.pause();
                (0..100).for_each(|it| {
                    _ = sender.send_to(format!("a {it}").as_bytes(), GROUP).unwrap()
                });
                (0..7).for_each(|_| _ = sender.send_to(b"b lost", OTHER_GROUP).unwrap());
                server.process.signal(libc::SIGCONT);
                (0..64).for_each(|number| expect_lines(&mut client, &[&format!("a {number}")]));
                assert_eq!(client.message().json(), overrun("a", 36));
                assert_eq!(client.message().json(), overrun("b", 7));
                assert_eq!(server.metric(r#"feed_kernel_drops_total feed="b""#), 7 * round);
            }
            server.process.logged_after("overflowed its socket");
        }
    });
}

#[test]
fn under_a_flood_every_datagram_is_delivered_or_announced_in_its_place() {
    const DATAGRAMS: u64 = 30_000;
    with_xdp(|far| {
        far.connect(0, "");
        let (server, mut client) = serve(&[url("udp", GROUP, "buffer=1KiB")]);
        let sender = far.socket(0, "10.77.0.2");
        for number in 0..DATAGRAMS {
            sender.send_to(format!("a {number}").as_bytes(), GROUP).unwrap();
            match number % 1000 {
                0 => server.process.pause(),
                200 => server.process.signal(libc::SIGCONT),
                _ => {}
            }
        }
        let (mut next, mut dropped) = (0, 0);
        while next < DATAGRAMS {
            let message = client.message();
            if message.subject == "$LC.loss" {
                let datagrams = message.json()["datagrams"].as_u64().unwrap();
                (next, dropped) = (next + datagrams, dropped + datagrams);
            } else {
                assert_eq!(message.line(), format!("a {next}"));
                next += 1;
            }
        }
        assert!(dropped > 0);
        assert_eq!((next, server.metric("feed_kernel_drops_total")), (DATAGRAMS, dropped));
    });
}

#[test]
fn the_drops_of_every_queue_are_counted() {
    with_xdp(|far| {
        far.connect_with(0, FOUR_QUEUES, FOUR_QUEUES);
        let (server, _client) = serve(&[url("udp", GROUP, "buffer=1KiB")]);
        let senders = many_senders(far);
        server.process.pause();
        senders.iter().cycle().take(3000).for_each(|it| _ = it.send_to(b"a", GROUP).unwrap());
        server.process.signal(libc::SIGCONT);
        server.wait_for_metric("feed_datagrams_total", 4 * 64);
        server.wait_for_metric("feed_kernel_drops_total", 3000 - 4 * 64);
    });
}

#[test]
fn a_feed_with_numbers_gets_an_overrun_and_then_its_gap() {
    with_xdp(|far| {
        far.connect(0, "");
        let (server, mut client) = serve(&[url("mold", GROUP, "buffer=1KiB")]);
        let sender = far.socket(0, "10.77.0.2");
        server.process.pause();
        (1..=100).for_each(|number| _ = sender.send_to(&numbered(number..=number), GROUP).unwrap());
        server.process.signal(libc::SIGCONT);
        expect_numbered(&mut client, 1..=64);
        assert_eq!(client.message().json(), overrun("f", 36));
        sender.send_to(&mold::heartbeat("S", 101), GROUP).unwrap();
        let gap = json!({"cause": "gap", "feed": "f", "session": "S", "first": 65, "messages": 36});
        assert_eq!(client.message().json(), gap);
    });
}
