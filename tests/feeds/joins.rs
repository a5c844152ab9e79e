//! Each feed hears what it names, and goes on hearing it.

use std::collections::BTreeSet;
use std::fs;

use crate::common::{Connection, Server, wait_until, with_network};
use crate::far_host::{ip, with_far_host};
use crate::{expect_numbered, numbered, serve};

/// Sends until each expected line has come, since a new link takes a moment to carry anything.
/// Returns all the lines that came.
fn send_until(client: &mut Connection, expected: &[String], send: impl Fn()) -> BTreeSet<String> {
    let mut heard = BTreeSet::new();
    wait_until(&format!("{expected:?} are heard"), || {
        send();
        heard.extend(client.drain_lines());
        expected.iter().all(|line| heard.contains(line))
    });
    heard
}

fn only_the_named_interface_or_source_is_heard(group: &str, host: fn(u8, u8) -> String) {
    with_far_host(|far| {
        (0..2).for_each(|link| far.connect(link, ""));
        let (_server, mut client) = serve(&[
            format!("udp://{group}?name=a&label=link0&iface=near0"),
            format!("udp://{group}?name=b&label=link1&iface={}", host(1, 1)),
            format!("udp://{group}?name=c&label=from2&iface=near0&source={}", host(0, 2)),
            format!("udp://{group}?name=d&label=from3&iface=near0&source={}", host(0, 3)),
        ]);
        let senders = [(0, 2), (0, 3), (1, 2)].map(|(link, number)| {
            (far.socket(link, &host(link, number)), format!("{link}-{number}"))
        });
        let expected = ["link0 0-2", "link0 0-3", "link1 1-2", "from2 0-2", "from3 0-3"];
        let expected = expected.map(str::to_owned);
        // By the second round every path is open, so anything that can leak does.
        for _ in 0..3 {
            let heard = send_until(&mut client, &expected, || {
                senders
                    .iter()
                    .for_each(|(socket, name)| _ = socket.send_to(name.as_bytes(), group));
            });
            assert_eq!(heard, expected.clone().into());
        }
    });
}

#[test]
fn only_the_named_interface_or_source_is_heard_on_ipv4() {
    only_the_named_interface_or_source_is_heard("232.77.0.1:5000", |link, host| {
        format!("10.77.{link}.{host}")
    });
}

#[test]
fn only_the_named_interface_or_source_is_heard_on_ipv6() {
    only_the_named_interface_or_source_is_heard("[ff35::77]:5000", |link, host| {
        format!("fd77:{link}::{host}")
    });
}

#[test]
fn a_b_line_has_its_own_interface_and_source() {
    with_far_host(|far| {
        (0..2).for_each(|link| far.connect(link, ""));
        let group = "232.77.0.1:5000";
        let url = format!("mold://{group}?iface=near0&b={group}&b_iface=near1&b_source=10.77.1.3");
        let (server, mut client) = serve(&[url]);
        let [a, stranger, b] = [(0, "10.77.0.2"), (1, "10.77.1.2"), (1, "10.77.1.3")]
            .map(|(link, address)| far.socket(link, address));
        for (socket, line) in [(&a, "a"), (&b, "b")] {
            wait_until("the line is heard", || {
                _ = socket.send_to(&crate::common::mold::heartbeat("S", 1), group);
                server.metric(&format!("feed_line_datagrams_total line=\"{line}\"")) > 0
            });
        }
        stranger.send_to(&crate::common::mold::packet("S", 1, &["m forged"]), group).unwrap();
        b.send_to(&numbered(1..=1), group).unwrap();
        expect_numbered(&mut client, 1..=1);
        a.send_to(&numbered(1..=2), group).unwrap();
        expect_numbered(&mut client, 2..=2);
    });
}

fn descriptors(server: &Server) -> usize {
    fs::read_dir(format!("/proc/{}/fd", server.process.id())).unwrap().count()
}

#[test]
fn data_resumes_each_time_that_an_interface_is_made_again() {
    const ROUNDS: u64 = 25;
    let feeds = [
        ("named", "239.77.0.1:5000", "iface=near0"),
        ("twin", "239.77.0.1:5000", "iface=10.77.0.1"),
        ("sourced", "232.77.0.1:5000", "iface=near0&source=10.77.0.2"),
        ("routed", "239.78.0.1:5000", ""),
        ("unicast", "10.77.0.1:5001", "iface=near0"),
        ("six", "[ff15::77]:5000", "iface=near0"),
        ("six_routed", "[ff15::78]:5000", ""),
    ];
    with_far_host(|far| {
        let connect = |options| {
            far.connect(0, options);
            ip("route add 239.78.0.0/16 dev near0");
        };
        connect("");
        wait_until("IPv6 groups have a route", || {
            fs::read_to_string("/proc/thread-self/net/ipv6_route").unwrap().contains("ff000000")
        });
        let (server, mut client) = serve(&feeds.map(|(name, address, options)| {
            format!("udp://{address}?name={name}&label={name}&{options}")
        }));
        let descriptors_at_start = descriptors(&server);
        for round in 0..ROUNDS {
            // In some rounds the server sees only the end: a new interface, with the old index.
            let is_unseen = round % 5 >= 3;
            is_unseen.then(|| server.process.pause());
            ip("link del near0");
            connect(if is_unseen { "index 500" } else { "" });
            server.process.signal(libc::SIGCONT);
            let sockets = ["10.77.0.2", "fd77::2"].map(|address| far.socket(0, address));
            send_until(&mut client, &feeds.map(|(name, ..)| format!("{name} {round}")), || {
                for (_, address, _) in feeds {
                    let socket = &sockets[usize::from(address.starts_with('['))];
                    _ = socket.send_to(round.to_string().as_bytes(), address);
                }
            });
        }
        wait_until("no socket has leaked", || descriptors(&server) == descriptors_at_start);
        assert!(server.metric("feed_line_rejoins_total feed=\"named\"") >= ROUNDS);
        server.process.logged_after("has lost its interface");
        server.process.logged_after("is joined again feed=");
    });
}

#[test]
fn an_interface_that_goes_down_and_up_needs_no_new_socket() {
    with_far_host(|far| {
        far.connect(0, "");
        let group = "239.77.0.1:5000";
        let (server, mut client) = serve(&[format!("udp://{group}?iface=near0")]);
        let socket = far.socket(0, "10.77.0.2");
        for line in ["m before", "m after"] {
            send_until(&mut client, &[line.into()], || _ = socket.send_to(line.as_bytes(), group));
            ip("link set near0 down\nlink set near0 up");
        }
        assert_eq!(server.metric("feed_line_rejoins_total"), 0);
    });
}

#[test]
fn sixty_one_groups_on_one_port_all_receive() {
    with_network(|network| {
        let first = network.group();
        let groups: Vec<_> = (0..61).map(|_| network.group_beside(&first)).collect();
        let urls: Vec<_> =
            groups.iter().zip(0..).map(|(at, n)| at.url("udp", &format!("label=g{n}"))).collect();
        let (server, mut client) = serve(&urls);
        for (number, group) in groups.iter().enumerate() {
            group.send(number.to_string());
            assert_eq!(client.message().line(), format!("g{number} {number}"));
        }
        server.wait_for_metric("feed_datagrams_total", 61);
    });
}
