//! What `replay` sends, where, and when.

use std::time::{Duration, Instant};

use crate::common::{Server, mold, with_network};
use crate::files::{Format, pcap};
use crate::frames::{Link, frame};
use crate::run::{Listener, on_file, piped};

const FROM: &str = "192.0.2.1:4000";
const GROUP: &str = "233.252.0.1:5000";

#[test]
fn one_group_goes_to_both_lines_of_to() {
    let [a, b] = [(); 2].map(|()| Listener::new());
    let file = pcap(&[
        frame(FROM, "233.252.0.2:5000", "0"),
        frame(FROM, GROUP, "1"),
        frame("192.0.2.2:4000", GROUP, "2"),
    ]);
    let replay =
        |to: &str, flags: &[&str]| on_file("replay", &file, &[&["--to", to], flags].concat());

    let both = format!("mold://{}?b={}&label=x.{{u8:0}}", a.address(), b.address());
    replay(&both, &["--group", GROUP]).expect(0, "sent 2 datagrams");
    assert_eq!([a.drain(), b.drain()], [[b"1", b"2"]; 2]);
    replay(&a.url(), &["--group", GROUP, "--source=192.0.2.2"]).expect(0, "sent 1 datagram ");
    assert_eq!(a.drain(), [b"2"]);
    on_file("replay", &file, &[]).expect(2, "--to");
}

#[test]
fn nothing_goes_to_the_captures_own_addresses_however_late_they_come_in_it() {
    with_network(|network| {
        if !network.has_multicast() {
            return;
        }
        let (first, last, a) = (network.group(), network.group(), Listener::new());
        let group = first.address().to_string();
        let file = pcap(&[frame(FROM, &group, "1"), frame(FROM, &last.address().to_string(), "2")]);
        for own in [first, last] {
            let as_b = format!("mold://{}?b={}&b_iface=lo", a.address(), own.address());
            for to in [own.url("udp", ""), as_b] {
                on_file("replay", &file, &["--to", &to, "--group", &group])
                    .expect(2, "the capture's own addresses");
            }
        }
        assert!(a.drain().is_empty());
    });
}

#[test]
fn a_group_that_is_unsaid_or_absent_gets_the_list_of_those_present() {
    let listener = Listener::new();
    let to = format!("--to={}", listener.url());
    let file = pcap(&[frame(FROM, GROUP, "1"), frame(FROM, "233.252.0.2:5000", "2")]);
    let present = format!("  {GROUP} (1 from 192.0.2.1)\n  233.252.0.2:5000 (1");
    on_file("replay", &file, &[&to]).expect(2, "with --group").expect(2, &present);
    let absent = on_file("replay", &file, &[&to, "--group=233.252.0.3:5000"]);
    absent.expect(1, "no datagram matches 233.252.0.3:5000").expect(1, &present);
    on_file("replay", &pcap(&[]), &[&to]).expect(1, "no UDP datagram");
    piped(&["replay", "-", &to], &file).expect(2, "with --group");
    assert!(listener.drain().is_empty());

    piped(&["replay", "-", &to, "--group", GROUP], &file).expect(0, "sent 1 datagram ");
    assert_eq!(listener.drain(), [b"1"]);
}

#[test]
fn it_keeps_the_captures_pace_unless_given_another() {
    let listener = Listener::new();
    let to = format!("--to={}", listener.url());
    let frames = ["1", "2", "3"].map(|payload| frame(FROM, GROUP, payload));
    let day = Duration::from_secs(86_400);
    // Were the flag ignored, the last two would take days.
    for (interval, flag) in
        [(Duration::from_millis(150), "--ttl=0"), (day, "--speed=576000"), (day, "--rate=6")]
    {
        let file = Format::default().file(Link::Ethernet, &frames, interval);
        let began = Instant::now();
        on_file("replay", &file, &[&to, flag]).expect(0, "sent 3");
        assert!(began.elapsed() >= Duration::from_millis(299), "{flag}");
        assert_eq!(listener.drain(), [b"1", b"2", b"3"]);
    }
    for bad in ["--speed=0", "--speed=NaN", "--speed=-1"] {
        on_file("replay", &pcap(&frames), &[&to, bad]).expect(2, "a number above 0");
    }
}

#[test]
fn a_short_capture_that_is_replayed_twice_without_a_pause_arrives_twice() {
    with_network(|network| {
        let url = network.group().url("mold", "");
        let server = Server::start(&["--feed", &url]);
        let mut client = server.connect();
        client.subscribe("px.>", "1");

        let labels = ["px.1", "px.2", "px.3"];
        let packets = (1..).zip(labels).map(|(number, label)| mold::packet("S", number, &[label]));
        let file = pcap(&Vec::from_iter(packets.map(|packet| frame(FROM, GROUP, packet))));
        for _ in 0..2 {
            on_file("replay", &file, &["--to", &url, "--ttl=0", "--rate=0"]).expect(0, "sent 3");
        }
        for label in labels.repeat(2) {
            assert_eq!(client.message().subject, label);
        }
        assert_eq!(server.metric("feed_resets_total"), 1);
    });
}

#[test]
fn several_senders_stay_apart_on_their_way_to_a_server() {
    with_network(|network| {
        let url = network.group().url("mold", "");
        let server = Server::start(&["--feed", &url]);
        let mut client = server.connect();
        client.subscribe("px.>", "1");

        let sent = [("ONE", 1), ("TWO", 1), ("ONE", 2), ("TWO", 2)];
        let frames = sent.map(|(session, number)| {
            let from = if session == "ONE" { FROM } else { "192.0.2.2:4000" };
            frame(from, GROUP, mold::packet(session, number, &[format!("px.{session}.{number}")]))
        });
        on_file("replay", &pcap(&frames), &["--to", &url, "--ttl=0"]).expect(0, "sent 4");
        for (session, number) in sent {
            assert_eq!(client.message().subject, format!("px.{session}.{number}"));
        }
        assert_eq!(server.metric("feed_resets_total"), 0);
    });
}
