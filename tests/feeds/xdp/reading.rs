//! What comes through AF_XDP, and what is left alone.

use std::net::{Ipv4Addr, UdpSocket};
use std::time::{Duration, SystemTime};

use labelcast::{Config, Engine, Event, Feed};
use serde_json::json;
use socket2::SockRef;

use super::{GROUP, GROUP_V6, OTHER_GROUP, expect_lines, expect_paths, kernel, url, with_xdp};
use crate::common::exchanges::cme;
use crate::common::{PATIENCE, Server, Threads, report_shortfall, wait_until};
use crate::far_host::{ip, try_script};
use crate::{expect_numbered, first_feed, listen, numbered, serve};

fn patient_socket(address: &str) -> UdpSocket {
    let socket = UdpSocket::bind(address).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket
}

fn next_text(socket: &UdpSocket) -> String {
    let mut bytes = [0; 100];
    let length = socket.recv(&mut bytes).unwrap();
    String::from_utf8_lossy(&bytes[..length]).into_owned()
}

/// The senders are ordinary sockets, so on veth their checksums are left unfinished.
#[test]
fn groups_and_unicast_addresses_of_both_families_share_an_interface() {
    with_xdp(|far| {
        far.connect(0, "");
        let addresses = [GROUP, OTHER_GROUP, "10.77.0.1:5001", GROUP_V6, "[fd77::1]:5001"];
        let senders = ["10.77.0.2", "fd77::2"].map(|address| far.socket(0, address));
        let feeds = addresses.iter().enumerate().map(|(number, address)| {
            format!("--feed={}", url("udp", address, &format!("name={number}&label=f{number}")))
        });
        let feeds: Vec<_> = feeds.collect();
        for (threads, idle) in [(Threads::Several, "--idle=park"), (Threads::Shared, "--idle=spin")]
        {
            let flags: Vec<_> = feeds.iter().map(String::as_str).chain([idle]).collect();
            let server = Server::start_on(threads, &flags);
            let mut client = listen(&server);
            for (number, address) in addresses.into_iter().enumerate() {
                senders[usize::from(address.starts_with('['))].send_to(b"odd", address).unwrap();
                expect_lines(&mut client, &[&format!("f{number} odd")]);
            }
            expect_paths(&server, 5, 0);
            let mode = json!({"device": "near0", "native": true, "zero_copy": false, "queues": 1});
            assert_eq!(first_feed(&server)["lines"][0]["xdp"], mode);
            assert_eq!(server.metric(r#"feed_line_xdp_queues mode="native",zero_copy="false""#), 5);
        }
    });
}

#[test]
fn other_traffic_passes_and_another_socket_on_the_group_gets_none() {
    with_xdp(|far| {
        far.connect(0, "");
        let sender = far.socket(0, "10.77.0.2");
        let (server, mut client) = serve(&[url("udp", GROUP, "source=10.77.0.3")]);
        let join = |address: &str| {
            let socket = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::DGRAM, None);
            let (socket, address) = (socket.unwrap(), address.parse::<std::net::SocketAddrV4>());
            socket.set_reuse_address(true).unwrap();
            socket.set_read_timeout(Some(PATIENCE)).unwrap();
            socket.bind(&address.clone().unwrap().into()).unwrap();
            socket.join_multicast_v4(address.unwrap().ip(), &Ipv4Addr::new(10, 77, 0, 1)).unwrap();
            UdpSocket::from(socket)
        };
        let (same, other_port) = (join(GROUP), "239.77.0.1:5001");
        let others = [
            (GROUP, same.try_clone().unwrap()),
            (other_port, join(other_port)),
            (OTHER_GROUP, join(OTHER_GROUP)),
            ("10.77.0.1:5000", patient_socket("10.77.0.1:5000")),
        ];
        far.socket(0, "10.77.0.3").send_to(b"a taken", GROUP).unwrap();
        expect_lines(&mut client, &["a taken"]);
        for (address, socket) in others {
            sender.send_to(b"a passed", address).unwrap();
            assert_eq!(next_text(&socket), "a passed");
        }
        expect_paths(&server, 1, 0);
        client.expect_nothing();
    });
}

#[test]
fn each_source_goes_to_its_own_feed_and_feeds_with_one_rule_share_it() {
    with_xdp(|far| {
        far.connect(0, "");
        for (group, hosts) in [
            ("232.1.1.1:5000", ["10.77.0.2", "10.77.0.3"]),
            ("[ff35::1]:5000", ["fd77::2", "fd77::3"]),
        ] {
            let feed =
                |name, host| url("udp", group, &format!("name={name}&label={name}&source={host}"));
            let (server, mut client) =
                serve(&[feed("a", hosts[0]), feed("b", hosts[1]), feed("c", hosts[1])]);
            far.socket(0, hosts[0]).send_to(b"2", group).unwrap();
            expect_lines(&mut client, &["a 2"]);
            far.socket(0, hosts[1]).send_to(b"3", group).unwrap();
            expect_lines(&mut client, &["b 3", "c 3"]);
            expect_paths(&server, 3, 0);
        }
    });
}

#[test]
fn a_and_b_lines_fill_each_others_holes_on_one_interface_and_on_two() {
    with_xdp(|far| {
        far.connect(0, "");
        far.connect(1, "");
        for link in [0, 1] {
            // Left to itself, the engine would give each of these a thread in turn.
            let options = format!("b={OTHER_GROUP}&b_iface=near{link}&gap_wait=60s");
            let feeds = [
                "udp://239.77.0.8:5000?iface=near0&io=xdp",
                "udp://239.77.0.9:5000?iface=near1&io=xdp",
                &url("mold", GROUP, &options),
            ];
            let server =
                Server::start_on(Threads::Several, feeds.map(|it| ["--feed", it]).as_flattened());
            let mut client = listen(&server);
            let (a, b) = (far.socket(0, "10.77.0.2"), far.socket(link, &format!("10.77.{link}.3")));
            a.send_to(&numbered(1..=2), GROUP).unwrap();
            a.send_to(&numbered(5..=6), GROUP).unwrap();
            b.send_to(&numbered(1..=4), OTHER_GROUP).unwrap();
            expect_numbered(&mut client, 1..=6);
            expect_paths(&server, 3, 0);
            assert_eq!(server.metric(r#"feed_line_xdp_datagrams_total line="b""#), 1);
        }
    });
}

#[test]
fn a_hole_is_asked_for_and_the_reply_comes_by_the_kernel() {
    with_xdp(|far| {
        far.connect(0, "");
        let (sender, request_server) = (far.socket(0, "10.77.0.2"), far.socket(0, "10.77.0.3"));
        request_server.set_read_timeout(Some(PATIENCE)).unwrap();
        let options = format!("gap_wait=60s&rerequest={}", request_server.local_addr().unwrap());
        let (server, mut client) = serve(&[url("mold", GROUP, &options)]);
        sender.send_to(&numbered(1..=1), GROUP).unwrap();
        sender.send_to(&numbered(4..=4), GROUP).unwrap();
        let (_, asker) = request_server.recv_from(&mut [0; 20]).unwrap();
        request_server.send_to(&numbered(2..=3), asker).unwrap();
        expect_numbered(&mut client, 1..=4);
        server.wait_for_metric("feed_recovered_total", 2);
        expect_paths(&server, 2, 0);
    });
}

#[test]
fn one_directory_teaches_two_feeds() {
    with_xdp(|far| {
        far.connect(0, "");
        let directory = "239.77.0.9:5000";
        let feed =
            |address, name| url("cme", address, &format!("name={name}&directory={directory}"));
        let (server, mut client) = serve(&[feed(GROUP, "a"), feed(OTHER_GROUP, "b")]);
        let sender = far.socket(0, "10.77.0.2");
        sender.send_to(&cme::packet(700, &[cme::definition(11, "ESZ6")]), directory).unwrap();
        for address in [GROUP, OTHER_GROUP] {
            sender.send_to(&cme::packet(1, &[cme::book(1, &[11])]), address).unwrap();
            assert_eq!(client.message().subject, "cme.46.ESZ6");
        }
        expect_paths(&server, 4, 0);
    });
}

#[test]
fn the_time_is_when_the_frame_came_and_not_when_it_was_read() {
    with_xdp(|far| {
        far.connect(0, "");
        let sender = far.socket(0, "10.77.0.2");
        let server = Server::start(&["--feed", &url("udp", GROUP, "")]);
        let mut client = server.connect();
        client.subscribe("queue", "q");
        client.subscribe("reply", "r");
        let headers = "Response-Queue: queue\r\nLC-Positions: on";
        client.publish_with_header("$LC.set reply", headers, "a");
        client.message();
        server.process.pause();
        let witness = patient_socket("10.77.0.1:0");
        let before = SystemTime::now();
        sender.send_to(b"a 1", GROUP).unwrap();
        sender.send_to(b"", witness.local_addr().unwrap()).unwrap();
        next_text(&witness);
        let after = SystemTime::now();
        server.process.signal(libc::SIGCONT);
        let nanos = client.message().header("LC-Time").unwrap().parse().unwrap();
        let time = SystemTime::UNIX_EPOCH + Duration::from_nanos(nanos);
        assert!((before..=after).contains(&time), "{before:?} {time:?} {after:?}");
        expect_paths(&server, 1, 0);
    });
}

#[test]
fn a_driver_without_xdp_is_read_in_generic_mode_and_that_is_said() {
    with_xdp(|_| {
        let (server, mut client) = serve(&["udp://127.0.0.1:5000?iface=lo&io=xdp"]);
        patient_socket("127.0.0.1:0").send_to(b"a 1", "127.0.0.1:5000").unwrap();
        expect_lines(&mut client, &["a 1"]);
        expect_paths(&server, 1, 0);
        assert_eq!(server.metric(r#"feed_line_xdp_queues mode="generic""#), 1);
        assert!(server.process.log().contains("the driver does not run XDP itself"));
    });
}

#[test]
fn a_bridge_or_a_bond_is_read_in_generic_mode() {
    with_xdp(|far| {
        for (link, kind) in [(0, "bridge mcast_snooping 0"), (1, "bond mode active-backup")] {
            far.connect(link, "");
            // Few kernels for tests have bonds.
            if try_script("ip -batch", &format!("link add top{link} up type {kind}")).is_err() {
                if link == 0 {
                    report_shortfall("skipped, since it needs bridges");
                }
                continue;
            }
            let port = format!("link set near{link}");
            ip(&format!("{port} down\n{port} master top{link}\n{port} up"));
            let (server, _client) = serve(&[format!("udp://{GROUP}?iface=top{link}&io=xdp")]);
            let sender = far.socket(link, &format!("10.77.{link}.2"));
            wait_until("it is heard", || {
                _ = sender.send_to(b"a", GROUP);
                server.metric("feed_line_xdp_datagrams_total") > 0
            });
            assert_eq!(first_feed(&server)["lines"][0]["xdp"]["native"], false);
        }
    });
}

#[test]
fn a_sender_on_this_host_is_heard_by_the_socket() {
    with_xdp(|far| {
        far.connect(0, "");
        let (server, mut client) = serve(&[url("mold", GROUP, "")]);
        let sender = patient_socket("10.77.0.1:0");
        SockRef::from(&sender).set_multicast_if_v4(&Ipv4Addr::new(10, 77, 0, 1)).unwrap();
        (1..=100).for_each(|number| _ = sender.send_to(&numbered(number..=number), GROUP).unwrap());
        expect_numbered(&mut client, 1..=100);
        expect_paths(&server, 0, 100);
    });
}

#[test]
fn the_library_reads_it_and_lets_go_when_the_engine_does() {
    with_xdp(|far| {
        far.connect(0, "");
        let feed: Feed = url("udp", GROUP, "").parse().unwrap();
        let engine = Engine::start(Config::new().feed(feed)).unwrap();
        let mut subscriber = engine.subscriber().unwrap();
        subscriber.add("", ["a"]).unwrap();
        assert!(kernel::has_program("near0"));
        far.socket(0, "10.77.0.2").send_to(b"a 1", GROUP).unwrap();
        let event = subscriber.recv_timeout(PATIENCE).unwrap();
        assert!(matches!(event, Some(Event::Message(message)) if message.payload() == b"1"));
        drop(engine);
        // Another test's child may hold the link between its fork and its exec.
        wait_until("the program has gone", || !kernel::has_program("near0"));
    });
}
