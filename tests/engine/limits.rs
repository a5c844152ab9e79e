//! The default limits at their edges, and clients that try to use the server up.

use std::io::Write;
use std::net::TcpStream;
use std::time::Duration;
use std::{fs, thread};

use rlimit::Resource;

use crate::common::{
    Connection, Frame, Server, Threads, in_own_process, mold, report_shortfall, wait_until,
    with_network,
};
use crate::queue::QueueClient;

/// A server that is ended if it takes this many MiB more than it had at its start.
fn capped(mib: u64, flags: &[&str]) -> Server {
    let server = Server::start_on(Threads::Shared, flags);
    let started = server.process.thread_status("VmData").remove(0);
    let bytes = (started.trim_end_matches(" kB").parse::<u64>().unwrap() << 10) + (mib << 20);
    let id = server.process.id() as libc::pid_t;
    rlimit::prlimit(id, Resource::DATA, Some((bytes, bytes)), None).unwrap();
    server
}

#[track_caller]
fn assert_served(client: &mut Connection) {
    client.subscribe("health", "h");
    client.publish("health", "ok");
    assert_eq!(client.drain_lines(), ["health ok"]);
}

#[test]
fn a_payload_may_have_1_mib_with_its_headers() {
    let server = capped(32, &[]);
    let mut client = server.connect();
    client.subscribe("a", "1");
    client.publish("a", vec![b'x'; 1 << 20]);
    assert_eq!(client.message().payload.len(), 1 << 20);
    for line in ["PUB a 1048577", "HPUB a 12 1048577", "PUB a 999999999"] {
        let mut offender = server.connect();
        offender.send(format!("{line}\r\n"));
        assert_eq!(offender.read_to_end(), b"-ERR 'Maximum Payload Violation'\r\n", "{line}");
    }
    assert_served(&mut client);
}

#[test]
fn a_line_may_have_4096_bytes_as_the_first_or_later() {
    let server = capped(32, &[]);
    let line = |bytes: usize| format!("{:<1$}}}\r\n", "CONNECT {\"verbose\":false", bytes - 1);
    for mut client in [Connection::open(server.address), server.connect()] {
        client.send(line(4096));
        client.expect_nothing();
    }
    for mut client in [Connection::open(server.address), server.connect()] {
        client.send(line(4097));
        assert_eq!(client.read_to_end(), b"-ERR 'maximum control line exceeded'\r\n");
    }
}

#[test]
fn a_pattern_in_a_sub_has_the_limits_of_the_full_language() {
    let server = capped(32, &[]);
    let mut client = server.connect();
    let patterns = |over: usize| {
        ["x".repeat(1024 + over), vec!["x"; 64 + over].join("."), vec!["**.x"; 8 + over].join(".")]
    };
    for (sid, (at, past)) in patterns(0).iter().zip(patterns(1)).enumerate() {
        client.send(format!("SUB $LC.match.{past} {sid}\r\n"));
        assert_eq!(client.frames_until_pong(), [Frame::Line("-ERR 'Invalid Subject'".into())]);
        client.subscribe(&format!("$LC.match.{at}"), &sid.to_string());
    }
    // The worst case for a matcher that backtracks.
    client.publish(&vec!["x"; 2000].join("."), "");
    assert_eq!(client.drain().len(), 1);
}

#[test]
fn a_feed_label_may_have_1024_bytes_and_64_segments() {
    with_network(|network| {
        let group = network.group();
        let server = capped(32, &["--feed", &group.url("udp", "")]);
        let mut client = server.connect();
        client.subscribe(">", "1");
        let labels = |over: usize| ["x".repeat(1024 + over), vec!["x"; 64 + over].join(".")];
        for (at, past) in labels(0).iter().zip(labels(1)) {
            group.send(past);
            group.send(at);
            assert_eq!(client.message().subject, *at);
        }
        server.wait_for_metric("feed_malformed_total", 2);
    });
}

#[test]
fn a_feed_remembers_1024_senders() {
    with_network(|network| {
        let group = network.group();
        let server = capped(32, &["--feed", &group.url("mold", "")]);
        let mut client = server.connect();
        client.subscribe("a", "1");
        for (sessions, forgotten) in [(0..1024, 0), (1024..1100, 76)] {
            for session in sessions {
                group.send(mold::packet(&format!("S{session}"), 1, &[format!("a {session}")]));
                assert_eq!(client.message().text(), session.to_string());
            }
            server.wait_for_metric("feed_senders_forgotten_total", forgotten);
        }
    });
}

#[test]
fn a_connection_may_have_a_million_patterns() {
    let server = capped(1024, &[]);
    let mut client = QueueClient::connect(&server);
    // Two are its own subscriptions.
    let patterns: Vec<_> = (2..1_000_000).map(|n| format!("a.{n}")).collect();
    patterns.chunks(50_000).for_each(|chunk| client.change("add", chunk.join("\n")));
    let refusal = client.refusal("add", "b");
    assert!(refusal.starts_with("413 ") && refusal.contains("max_patterns"), "{refusal}");
    assert_eq!(client.probe("a.2 b a.999999"), "a.2 a.999999");
}

#[test]
fn a_stalled_client_is_closed_at_64_mib() {
    let server = capped(32, &[]);
    let (mut stalled, mut publisher) = (server.connect(), server.connect());
    stalled.subscribe("a", "1");
    let payload = vec![0; 1 << 20];
    // The sockets hold a few MiB more.
    for (mib, closed) in [(62, 0), (20, 1)] {
        (0..mib).for_each(|_| publisher.publish("a", &payload));
        publisher.expect_nothing();
        server.wait_for_metric("connections_closed_total reason=\"slow\"", closed);
    }
    assert_served(&mut publisher);
}

#[test]
fn stalled_clients_together_stay_within_the_total_buffer() {
    let server = capped(32, &["--total-buffer=8MiB"]);
    let mut stalled: Vec<_> = (0..8).map(|_| server.connect()).collect();
    stalled.iter_mut().for_each(|client| client.subscribe("a", "1"));
    let mut healthy = server.connect();
    healthy.subscribe("a", "1");
    for _ in 0..300 {
        (0..100).for_each(|_| healthy.publish("a", [0; 1000]));
        assert_eq!(healthy.drain().len(), 100);
    }
    server.wait_for_metric("connections_closed_total reason=\"slow\"", 8);
    assert!(server.process.resident_kib() < 24 << 10);
}

#[test]
fn floods_that_are_never_read_end_in_a_closed_or_unread_connection() {
    let server = capped(96, &[]);
    let mut healthy = server.connect();
    let mut random = fastrand::Rng::with_seed(1);
    let floods: [Vec<u8>; 5] = [
        std::iter::repeat_with(|| random.u8(..)).take(1 << 16).collect(),
        vec![b'x'; 1 << 16],
        "PING\r\n".repeat(10_000).into(),
        "PUB $LC.list queue 0\r\n\r\n".repeat(2000).into(),
        format!("PUB $LC.{} queue 0\r\n\r\n", "?".repeat(80)).repeat(1000).into(),
    ];
    let flooders = floods.map(|flood| {
        let mut client = QueueClient::connect(&server);
        client.change("add", (0..100).map(|n| format!("{n:0100}\n")).collect::<String>());
        let mut stream = client.connection.stream();
        stream.set_write_timeout(Some(Duration::from_millis(200))).unwrap();
        assert!((0..4000).any(|_| stream.write_all(&flood).is_err()), "the server keeps reading");
        assert_served(&mut healthy);
        client
    });
    drop(flooders);
    server.wait_for_metric("clients", 1);
}

#[test]
fn half_open_connections_give_their_places_back() {
    let server = capped(32, &["--max-connections=201"]);
    let mut healthy = server.connect();
    let open = |input| {
        let mut client = Connection::open(server.address);
        client.send(input);
        client
    };
    let inputs = ["", "CONNECT {", "PUB a 1048576\r\nx", "SUB a 1\r\nPU"];
    let crowd: Vec<_> = inputs.repeat(50).into_iter().map(open).collect();
    assert_served(&mut healthy);
    drop(crowd);
    server.wait_for_metric("connections_accepted_total", 101);
    server.wait_for_metric("clients", 1);
    let mut successors: Vec<_> = (0..200).map(|_| server.connect()).collect();
    assert_served(&mut successors[199]);
}

#[test]
fn ten_thousand_idle_connections_take_32_kib_each_and_no_cpu() {
    in_own_process(|| {
        let count = (rlimit::increase_nofile_limit(10_100).unwrap() as usize - 100).min(10_000);
        if count < 10_000 {
            report_shortfall(&format!("the limit on open files allows only {count} connections"));
        }
        let server = Server::start_on(Threads::Shared, &[]);
        let mut healthy = server.connect();
        let before = server.process.resident_kib();
        let mut sockets: Vec<TcpStream> = Vec::new();
        while sockets.len() < count {
            // In batches, since a round trip for each is slow on a busy host.
            let numbers = sockets.len()..count.min(sockets.len() + 100);
            for n in numbers {
                let mut socket = TcpStream::connect(server.address).unwrap();
                let input = format!("CONNECT {{\"verbose\":false}}\r\nSUB idle.{n} 1\r\n");
                socket.write_all(input.as_bytes()).unwrap();
                sockets.push(socket);
            }
            server.connect().expect_nothing();
        }
        server.wait_for_metric("subscriptions", count as u64);
        let each = (server.process.resident_kib().saturating_sub(before) << 10) / count;
        println!("{each} bytes for each of {count} connections");
        assert!(each <= 32 << 10);

        let ticks = || {
            let stat = fs::read_to_string(format!("/proc/{}/stat", server.process.id())).unwrap();
            stat.split(' ').skip(13).take(2).map(str::to_owned).collect::<Vec<_>>()
        };
        wait_until("a second passes without CPU time", || {
            let before = ticks();
            thread::sleep(Duration::from_secs(1));
            ticks() == before
        });
        assert_served(&mut healthy);
    });
}
