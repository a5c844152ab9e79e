//! Datagrams in, labels out.

use labelcast::FeedSender;
use serde_json::json;

use crate::common::{Connection, Group, Server, Threads, mold, with_network};

on_both_layouts!(
    a_client_gets_only_its_labels,
    records_are_split_and_labelled,
    each_of_several_feeds_keeps_its_order,
    groups_on_one_port_stay_apart,
    repeats_are_dropped,
    gaps_and_resets_arrive_in_order_with_the_data,
    a_heartbeat_reveals_a_gap_to_every_listener,
    iextp_reports_gaps_under_its_session_number,
    overruns_account_for_all_that_the_kernel_dropped,
    malformed_input_is_counted_by_reason,
    the_largest_datagram_is_delivered_whole,
    a_spinning_server_delivers_and_stops,
    the_feed_sender_is_understood,
);

/// A server with one feed named `f`, and a client that has `>` as sid 1 and `$LC.loss` as sid 2.
fn with_feed(
    threads: Threads,
    (scheme, options): (&str, &str),
    test: impl FnOnce(&Group, &Server, &mut Connection),
) {
    with_network(|network| {
        let group = network.group();
        let url = group.url(scheme, format!("name=f&{options}").trim_end_matches('&'));
        let server = Server::start_on(threads, &["--feed", &url]);
        let mut client = server.connect();
        client.subscribe(">", "1");
        client.subscribe("$LC.loss", "2");
        test(&group, &server, &mut client);
        client.expect_nothing();
    });
}

#[track_caller]
fn expect_lines(client: &mut Connection, lines: &[&str]) {
    lines.iter().for_each(|line| assert_eq!(client.message().line(), *line));
}

fn a_client_gets_only_its_labels(threads: Threads) {
    with_feed(threads, ("mold", ""), |group, server, everything| {
        let mut client = server.connect();
        client.subscribe("px.*", "1");
        group.send(mold::packet("A", 1, &["px.a one two", "other 2", "px.b"]));
        client.expect("MSG px.a 1 7\r\none two\r\nMSG px.b 1 0\r\n\r\n");
        expect_lines(everything, &["px.a one two", "other 2", "px.b "]);
    });
}

fn records_are_split_and_labelled(threads: Threads) {
    type Records<'a> = &'a [(&'a str, &'a [u8])];
    let cases: [(&str, &[u8], Records<'_>); 6] = [
        ("", b"a.b x\ny", &[("a.b", b"x\ny")]),
        ("split=lines", b"a 1\r\n\nb 2\nc", &[("a", b"1"), ("b", b"2"), ("c", b"")]),
        (
            "skip=1&split=fixed:3&label=ts.{u16be:1:0x1fff}",
            b"-G\xe0\x65G\x01\x00",
            &[("ts.101", b"G\xe0\x65"), ("ts.256", b"G\x01\x00")],
        ),
        (
            "split=length:u16be:1&label=cat.{u8:0}",
            b"\x30\x00\x04x\x22\x00\x03",
            &[("cat.48", b"\x30\x00\x04x"), ("cat.34", b"\x22\x00\x03")],
        ),
        (
            "split=lines&label=t.{field:1}",
            b"x,A.B *\nx,_\nx,\nx",
            &[("t.A%2EB%20%2A", b"x,A.B *"), ("t.%5F", b"x,_"), ("t._", b"x,"), ("t._", b"x")],
        ),
        ("label=t.{ascii:0:4}.{u32le:2}", b"ab \0", &[("t.ab._", b"ab \0")]),
    ];
    with_network(|network| {
        let groups = cases.map(|_| network.group());
        let feed =
            |(group, case): (&Group, &(&str, _, _))| format!("--feed={}", group.url("udp", case.0));
        let flags: Vec<_> = groups.iter().zip(&cases).map(feed).collect();
        let server =
            Server::start_on(threads, &flags.iter().map(String::as_str).collect::<Vec<_>>());
        let mut client = server.connect();
        client.subscribe(">", "1");
        for (group, (options, datagram, records)) in groups.iter().zip(cases) {
            group.send(datagram);
            for &record in records {
                let message = client.message();
                assert_eq!((&*message.subject, &*message.payload), record, "{options}");
            }
            client.expect_nothing();
        }
    });
}

fn each_of_several_feeds_keeps_its_order(threads: Threads) {
    with_network(|network| {
        let groups = [(); 3].map(|()| network.group());
        let flags = groups.each_ref().map(|group| format!("--feed={}", group.url("mold", "")));
        let server = Server::start_on(threads, &flags.each_ref().map(String::as_str));
        let mut clients = [(); 2].map(|()| (server.connect(), [1; 3]));
        clients.iter_mut().for_each(|(client, _)| client.subscribe("*", "1"));
        for round in 0..50 {
            for first in (1 + round * 200..).step_by(10).take(20) {
                for (feed, group) in groups.iter().enumerate() {
                    let messages: Vec<_> =
                        (first..first + 10).map(|n| format!("{feed} {n}")).collect();
                    group.send(mold::packet("A", first, &messages));
                }
            }
            for (client, next) in &mut clients {
                for _ in 0..3 * 200 {
                    let message = client.message();
                    let next = &mut next[message.subject.parse::<usize>().unwrap()];
                    assert_eq!(message.text(), next.to_string());
                    *next += 1;
                }
            }
        }
    });
}

fn groups_on_one_port_stay_apart(threads: Threads) {
    with_network(|network| {
        let first = network.group();
        let [second, unjoined] = [(); 2].map(|()| network.group_beside(&first));
        let urls = [first.url("udp", "label=first"), second.url("udp", "label=second")];
        let server = Server::start_on(threads, &["--feed", &urls[0], "--feed", &urls[1]]);
        let _neighbour = Server::start(&["--feed", &unjoined.url("udp", "")]);
        let mut client = server.connect();
        client.subscribe(">", "1");
        for (group, line) in [(&first, "first x"), (&second, "second x"), (&first, "first x")] {
            unjoined.send("stray");
            group.send("x");
            expect_lines(&mut client, &[line]);
        }
        server.wait_for_metric("feed_datagrams_total", 3);
    });
}

fn repeats_are_dropped(threads: Threads) {
    with_feed(threads, ("mold", ""), |group, server, client| {
        group.send(mold::packet("A", 7, &["m 7", "m 8"]));
        group.send(mold::packet("A", 7, &["m 7", "m 8"]));
        group.send(mold::packet("A", 8, &["m 8", "m 9"]));
        expect_lines(client, &["m 7", "m 8", "m 9"]);
        server.wait_for_metric("feed_repeats_total", 3);
    });
}

fn gaps_and_resets_arrive_in_order_with_the_data(threads: Threads) {
    with_feed(threads, ("mold", ""), |group, server, client| {
        // One batch then holds all of it.
        server.process.pause();
        group.send(mold::packet("A", 1, &["m 1"]));
        group.send(mold::packet("A", 9, &["m 9"]));
        group.send(mold::packet("A", 2, &["m late"]));
        group.send(mold::packet("B\"", 1, &["m new"]));
        server.process.signal(libc::SIGCONT);
        let gap = r#"$LC.loss {"cause":"gap","feed":"f","session":"A","first":2,"messages":7}"#;
        let reset = r#"$LC.loss {"cause":"reset","feed":"f","session":"B\""}"#;
        expect_lines(client, &["m 1", gap, "m 9", reset, "m new"]);
        server.wait_for_metric("feed_gap_messages_total", 7);
        server.wait_for_metric("feed_resets_total", 1);
    });
}

fn a_heartbeat_reveals_a_gap_to_every_listener(threads: Threads) {
    with_feed(threads, ("mold", ""), |group, server, client| {
        let (mut listener, mut deaf) = (server.connect(), server.connect());
        listener.subscribe("$LC.loss", "loss");
        deaf.subscribe("$LC.>", "1");
        group.send(mold::heartbeat("A", 1));
        group.send(mold::heartbeat("A", 4));
        let gap = json!({"cause": "gap", "feed": "f", "session": "A", "first": 1, "messages": 3});
        assert_eq!(client.message().json(), gap);
        assert_eq!(listener.message().json(), gap);
        deaf.expect_nothing();
    });
}

fn iextp_reports_gaps_under_its_session_number(threads: Threads) {
    let packet = |first: u64, message: &[u8; 3]| {
        let mut header = [0; 40];
        (header[8], header[12], header[14]) = (42, 5, 1);
        header[24..32].copy_from_slice(&first.to_le_bytes());
        [&header[..], &[3, 0], message].concat()
    };
    with_feed(threads, ("iextp", ""), |group, _, client| {
        group.send(packet(1, b"m 1"));
        group.send(packet(3, b"m 3"));
        let gap = r#"$LC.loss {"cause":"gap","feed":"f","session":"42","first":2,"messages":1}"#;
        expect_lines(client, &["m 1", gap, "m 3"]);
    });
}

fn overruns_account_for_all_that_the_kernel_dropped(threads: Threads) {
    const BURST: u64 = 500;
    with_feed(threads, ("udp", "buffer=16KiB"), |group, server, client| {
        let (mut next, mut dropped) = (0, 0);
        for (round, padding) in [0, 1400, 9000].into_iter().enumerate() {
            server.process.pause();
            (next..next + BURST).for_each(|n| group.send(format!("{n} {}", "x".repeat(padding))));
            server.process.signal(libc::SIGCONT);
            let dropped_before = dropped;
            while next < (round as u64 + 1) * BURST {
                let message = client.message();
                if message.subject == "$LC.loss" {
                    let datagrams = message.json()["datagrams"].as_u64().unwrap();
                    let notice = json!({"cause": "overrun", "feed": "f", "datagrams": datagrams});
                    assert_eq!(message.json(), notice);
                    (next, dropped) = (next + datagrams, dropped + datagrams);
                } else {
                    assert_eq!(message.subject, next.to_string());
                    next += 1;
                }
            }
            assert!(dropped > dropped_before);
        }
        assert_eq!(next, 3 * BURST);
        assert_eq!(server.metric("feed_kernel_drops_total"), dropped);
    });
}

fn malformed_input_is_counted_by_reason(threads: Threads) {
    with_feed(threads, ("mold", ""), |group, server, client| {
        let count = |reason, value| {
            server.wait_for_metric(&format!("feed_malformed_total reason=\"{reason}\""), value);
        };
        let (long, deep) = ("x".repeat(1025), ["x"; 65].join("."));
        let labels: [(&str, &[&[u8]]); 7] = [
            ("label_too_long", &[long.as_bytes()]),
            ("label_too_deep", &[deep.as_bytes()]),
            ("label_empty_segment", &[b"", b" payload", b"a..b", b"a."]),
            ("label_wildcard", &[b"a.*", b">"]),
            ("label_control_byte", &[b"a\r\nPING", b"a\tb"]),
            ("label_not_utf8", &[b"\xff"]),
            ("label_reserved", &[b"$LC.loss {}", b"$SYS.x", b"_INBOX.1"]),
        ];
        let mut next = 1;
        for (reason, messages) in labels {
            group.send(mold::packet("A", next, &[messages, &[b"good 1"]].concat()));
            next += messages.len() as u64 + 1;
            expect_lines(client, &["good 1"]);
            count(reason, messages.len() as u64);
        }

        group.send("");
        group.send([0; 19]);
        count("short_header", 2);
        group.send(mold::packet("A", u64::MAX, &["a", "b"]));
        count("sequence_overflow", 1);
        group.send([mold::packet("A", next, &["good 2"]), b"?".into()].concat());
        count("trailing_bytes", 1);
        group.send(mold::packet("A", next + 1, &["good 3", "cut off"]).split_last().unwrap().1);
        count("short_message", 1);
        expect_lines(client, &["good 2", "good 3"]);
        assert_eq!(client.message().json()["first"], next + 2);
    });
}

fn the_largest_datagram_is_delivered_whole(threads: Threads) {
    with_feed(threads, ("udp", "label=big"), |group, _, client| {
        let mut datagram = vec![0; 65_507];
        fastrand::Rng::with_seed(1).fill(&mut datagram);
        group.send(&datagram);
        assert!(client.message().payload == datagram);
    });
}

fn a_spinning_server_delivers_and_stops(threads: Threads) {
    with_network(|network| {
        let group = network.group();
        let mut server = Server::start_on(
            threads,
            &["--idle=spin", "--prefault-buffer=0", "--feed", &group.url("udp", "")],
        );
        let mut client = server.connect();
        client.subscribe("a", "1");
        group.send("a 1");
        expect_lines(&mut client, &["a 1"]);
        assert!(server.stop(libc::SIGTERM).success());
    });
}

fn the_feed_sender_is_understood(threads: Threads) {
    with_feed(threads, ("mold", ""), |group, _, client| {
        let feed = group.url("mold", "").parse().unwrap();
        let mut sender = FeedSender::builder(&feed).ttl(0).open().unwrap();
        (0..1000).for_each(|n| sender.queue("m", n.to_string()).unwrap());
        drop(sender);
        (0..1000).for_each(|n| assert_eq!(client.message().line(), format!("m {n}")));
    });
}
