//! Restarts, strays and forgotten senders lose nothing in silence.

use std::ops::RangeInclusive;

use serde_json::{Value, json};

use crate::common::{Connection, Group, Server, mold, wait_until, with_network};
use crate::{expect_numbered, first_feed, listen, numbered, serve};

const FAR: u64 = 1_000_000_000_000;

/// Sends messages of session `S`, ten to a packet. Each is the label and its number.
fn send(group: &Group, label: &str, numbers: RangeInclusive<u64>) {
    let messages: Vec<_> = numbers.clone().map(|number| format!("{label} {number}")).collect();
    for (first, messages) in numbers.step_by(10).zip(messages.chunks(10)) {
        group.send(mold::packet("S", first, messages));
    }
}

#[track_caller]
fn expect(client: &mut Connection, label: &str, numbers: RangeInclusive<u64>) {
    numbers.for_each(|number| assert_eq!(client.message().line(), format!("{label} {number}")));
}

fn reset(session: &str) -> Value {
    json!({"cause": "reset", "feed": "f", "session": session})
}

fn wait_for_silence(server: &Server) {
    wait_until("the feed is silent", || first_feed(server)["silence_ms"].as_u64() > Some(1100));
}

#[test]
fn a_restart_at_once_arrives_whole_from_the_same_port_or_a_new_one() {
    with_network(|network| {
        let mut group = network.group();
        let (_server, mut client) = serve(&[group.url("mold", "name=f")]);
        send(&group, "old", 1..=1000);
        send(&group, "same", 1..=2000);
        group.change_source();
        send(&group, "new", 1..=2000);
        expect(&mut client, "old", 1..=1000);
        for label in ["same", "new"] {
            assert_eq!(client.message().json(), reset("S"));
            expect(&mut client, label, 1..=2000);
        }
    });
}

#[test]
fn a_restart_whose_first_packet_is_lost_brings_the_rest_and_a_gap() {
    with_network(|network| {
        let group = network.group();
        let (server, mut client) = serve(&[group.url("mold", "name=f")]);
        send(&group, "old", 1..=1000);
        expect(&mut client, "old", 1..=1000);
        wait_for_silence(&server);
        send(&group, "new", 11..=2000);
        assert_eq!(client.message().json(), reset("S"));
        let gap = json!({"cause": "gap", "feed": "f", "session": "S", "first": 1, "messages": 10});
        assert_eq!(client.message().json(), gap);
        expect(&mut client, "new", 11..=2000);
    });
}

#[test]
fn what_is_replayed_twice_on_both_lines_arrives_twice() {
    with_network(|network| {
        let (mut a, mut b) = (network.group(), network.group());
        let (server, mut client) = serve(&[a.url("mold", &format!("name=f&b={}", b.address()))]);
        for pass in 1..=2 {
            for line in [&mut a, &mut b] {
                line.change_source();
                send(line, "m", 1..=500);
            }
            (pass > 1).then(|| assert_eq!(client.message().json(), reset("S")));
            expect(&mut client, "m", 1..=500);
            server.wait_for_metric("feed_repeats_total", pass * 500);
            wait_for_silence(&server);
        }
        client.expect_nothing();
    });
}

#[test]
fn strays_on_the_b_line_leave_the_feed_undisturbed() {
    with_network(|network| {
        let (a, b) = (network.group(), network.group());
        let (server, mut client) = serve(&[a.url("mold", &format!("name=f&b={}", b.address()))]);
        let strays =
            [mold::packet("X", 1, &["stray"]), numbered(FAR..=FAR), mold::heartbeat("S", FAR)];
        for number in 1..=30 {
            [&a, &b].iter().for_each(|line| line.send(numbered(number..=number)));
            if (10..13).contains(&number) {
                b.send(&strays[number as usize - 10]);
            }
            server.wait_for_metric("feed_repeats_total", number);
        }
        server.wait_for_metric("feed_unverified_total", 2);
        let (mut next, mut unverified) = (1, 0);
        while next <= 30 || unverified < 2 {
            let message = client.message();
            if message.subject == "$LC.loss" {
                let datagrams = message.json()["datagrams"].as_u64().unwrap();
                let notice = json!({"cause": "unverified", "feed": "f", "datagrams": datagrams});
                assert_eq!(message.json(), notice);
                unverified += datagrams;
            } else {
                assert_eq!(message.line(), format!("m {next}"));
                next += 1;
            }
        }
        client.expect_nothing();
    });
}

#[test]
fn an_overflow_in_a_sessions_last_packets_is_an_overrun() {
    with_network(|network| {
        let group = network.group();
        let (server, mut client) = serve(&[group.url("mold", "name=f&buffer=16KiB")]);
        server.process.pause();
        (1..=500).for_each(|number| group.send(numbered(number..=number)));
        server.process.signal(libc::SIGCONT);
        wait_until("the drops are counted", || server.metric("feed_kernel_drops_total") > 0);
        let dropped = server.metric("feed_kernel_drops_total");
        expect_numbered(&mut client, 1..=500 - dropped);
        let overrun = json!({"cause": "overrun", "feed": "f", "datagrams": dropped});
        assert_eq!(client.message().json(), overrun);
    });
}

#[test]
fn a_session_that_was_forgotten_returns_with_a_reset() {
    with_network(|network| {
        let mut group = network.group();
        let server = Server::start(&["--max-senders=2", "--feed", &group.url("mold", "name=f")]);
        let mut client = listen(&server);
        for session in ["S", "T", "U"] {
            group.change_source();
            group.send(mold::packet(session, 1, &["m 1"]));
            expect_numbered(&mut client, 1..=1);
        }
        group.change_source();
        group.send(numbered(9..=9));
        assert_eq!(client.message().json(), reset("S"));
        expect_numbered(&mut client, 9..=9);
    });
}
