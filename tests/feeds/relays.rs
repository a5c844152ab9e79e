//! Relays, as a plain socket and as a second server hear them.

use std::fs;
use std::net::UdpSocket;

use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::common::{
    PATIENCE, Server, capture, iex, labelcast, mold, unused_address, wait_until, with_network,
};
use crate::serve;

const END_OF_SESSION: usize = 0xFFFF;

/// An older application.
struct Receiver(UdpSocket);

#[derive(Debug, PartialEq)]
struct Packet {
    session: Vec<u8>,
    first: u64,
    count: usize,
    messages: Vec<Vec<u8>>,
}

impl Receiver {
    fn new() -> Self {
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        Self(socket)
    }

    fn address(&self) -> std::net::SocketAddr {
        self.0.local_addr().unwrap()
    }

    fn datagram(&self) -> Vec<u8> {
        let mut buffer = vec![0; 1 << 16];
        let length = self.0.recv(&mut buffer).unwrap();
        buffer[..length].to_vec()
    }

    /// The next MoldUDP64 packet that is wanted.
    fn next(&self, is_wanted: impl Fn(&Packet) -> bool) -> Packet {
        let read = || {
            let datagram = self.datagram();
            let (mut rest, mut messages) = (&datagram[20..], Vec::new());
            while let Some((length, after)) = rest.split_first_chunk() {
                let message;
                (message, rest) = after.split_at(u16::from_be_bytes(*length).into());
                messages.push(message.to_vec());
            }
            let first = u64::from_be_bytes(datagram[10..18].try_into().unwrap());
            let count = u16::from_be_bytes([datagram[18], datagram[19]]).into();
            Packet { session: datagram[..10].to_vec(), first, count, messages }
        };
        std::iter::repeat_with(read).find(is_wanted).unwrap()
    }

    /// So many messages, each as `NUMBER PAYLOAD`.
    fn messages(&self, count: usize) -> Vec<String> {
        let packets = std::iter::repeat_with(|| self.next(|packet| !packet.messages.is_empty()));
        let messages = packets.flat_map(|packet| (packet.first..).zip(packet.messages));
        messages.take(count).map(|(number, it)| format!("{number} {}", it.escape_ascii())).collect()
    }
}

#[test]
fn the_iex_capture_is_filtered_byte_for_byte_onto_two_groups() {
    let Some(path) = capture("iex-tops.pcap.gz") else { return };
    let datagrams = iex::read(&path);
    with_network(|network| {
        let [source, a, b] = [(); 3].map(|()| network.group());
        let template = "label=iex.{ascii:0:1}.{ascii:10:8}";
        let b_iface = if network.has_multicast() { "&b_iface=lo" } else { "" };
        let out = a.url("mold", &format!("name=out&{template}&b={}{b_iface}", b.address()));
        let (below, mut client) = serve(&[&out]);
        let relays = ["iex.T.*", "**.AAPL"].map(|pattern| format!("--relay={pattern}={out}&ttl=0"));
        let mut server =
            Server::start(&["--feed", &source.url("iextp", template), &relays[0], &relays[1]]);
        let mut sent = 0;
        for (burst, number) in datagrams.chunks(24).zip(1..) {
            burst.iter().for_each(|datagram| source.send(datagram));
            let messages = burst.iter().flat_map(iex::Datagram::messages);
            for (_, label, payload) in
                messages.filter(|it| it.1.starts_with("iex.T.") || it.1.ends_with(".AAPL"))
            {
                let got = client.message();
                assert_eq!((got.subject, &got.payload[..]), (label, payload));
                sent += 1;
            }
            server
                .wait_for_metric("feed_datagrams_total", (24 * number).min(datagrams.len() as u64));
        }
        assert!(sent > 6000);
        server.wait_for_metric("relay_messages_total relay=\"out\"", sent);
        below.wait_for_metric("feed_repeats_total", sent);
        assert!(server.stop(libc::SIGTERM).success());
        client.expect_nothing();
    });
}

#[test]
fn every_loss_leaves_a_gap_which_heartbeats_show_and_requests_do_not_fill() {
    with_network(|network| {
        let (source, receiver, requests) = (network.group(), Receiver::new(), unused_address());
        let relay =
            format!("--relay=a.*=mold://{}?session=OUT&rerequest={requests}", receiver.address());
        let server = Server::start(&["--feed", &source.url("mold", ""), &relay]);
        source.send(mold::packet("S", 1, &["a.x one", "b.x other", "a.y \0\u{1}"]));
        assert_eq!(receiver.messages(2), ["1 one", r"2 \x00\x01"]);
        source.send(mold::heartbeat("S", 9));
        assert_eq!(receiver.next(|packet| packet.first > 3).first, 8);

        // One is larger than the relay's datagrams, and one than any.
        let (mut publisher, large) = (server.connect(), "x".repeat(9000));
        for payload in [&large, &"x".repeat(66_000), "last"] {
            publisher.publish("a.x", payload);
        }
        assert!(receiver.messages(2) == [format!("8 {large}"), "10 last".to_owned()]);
        assert_eq!(["relay_skipped_total", "relay_lost_total"].map(|it| server.metric(it)), [6, 1]);

        let requester = Receiver::new();
        for (first, answered, count) in [(2_u64, 2, 1), (3, 8, 1), (9, 10, 1), (1, 1, 2)] {
            let request = [&b"OUT       "[..], &first.to_be_bytes(), &[0, 20]].concat();
            requester.0.send_to(&request, requests).unwrap();
            let reply = requester.next(|_| true);
            assert_eq!((reply.first, reply.count), (answered, count), "from {first}");
        }
        server.wait_for_metric("relay_requests_answered_total", 4);
    });
}

#[test]
fn a_relay_that_falls_behind_numbers_what_it_lost() {
    let receiver = Receiver::new();
    let relay = format!("--relay=n=mold://{}", receiver.address());
    let mut server = Server::start(&[&relay, "--client-buffer=16KiB"]);
    let (mut publisher, mut sent) = (server.connect(), 0);
    wait_until("it has lost messages", || {
        // Each burst is several times its buffer.
        let burst: String =
            (sent + 1..=sent + 500).map(|n| format!("PUB n 200\r\n{n:0200}\r\n")).collect();
        publisher.send(burst);
        publisher.expect_nothing();
        sent += 500;
        server.metric("relay_lost_total") > 0
    });
    wait_until("all are accounted for", || {
        server.metric("relay_messages_total") + server.metric("relay_skipped_total") == sent
    });
    // The receiver's own socket may have overflowed, but a heartbeat follows.
    receiver.next(|packet| {
        let mut numbered = (packet.first..).zip(&packet.messages);
        assert!(
            numbered.all(|(number, message)| *message == format!("{number:0200}").into_bytes())
        );
        packet.first == sent + 1
    });
    server.stop(libc::SIGTERM);
    assert_eq!(receiver.next(|packet| packet.count == END_OF_SESSION).first, sent + 1);
}

#[test]
fn reloads_add_change_and_remove_relays() {
    let ([kept, plain], requests, file) =
        ([(); 2].map(|()| Receiver::new()), unused_address(), NamedTempFile::new().unwrap());
    let mold = format!("mold://{}?name=kept&rerequest={requests}", kept.address());
    let write = |relays: &[String]| fs::write(&file, format!("relays = {relays:?}")).unwrap();
    write(&[format!("a={mold}")]);
    let server = Server::start(&["--config", file.path().to_str().unwrap()]);
    let mut publisher = server.connect();
    let mut reload = |relays: &[String], metric: &str, payload: &str| {
        write(relays);
        let before = server.metric(metric);
        server.process.signal(libc::SIGHUP);
        server.wait_for_metric(metric, before + 1);
        wait_until("it is over", || {
            server.process.log().matches(" reloaded").count() as u64
                == server.metric("reloads_total")
        });
        ["a", "b"].iter().for_each(|label| publisher.publish(label, format!("{label}-{payload}")));
        publisher.expect_nothing();
    };
    reload(
        &[format!("a={mold}"), format!("b=udp://{}", plain.address())],
        "reloads_total",
        "added",
    );
    assert_eq!(
        (kept.messages(1), plain.datagram()),
        (vec!["1 a-added".to_owned()], b"b-added".to_vec())
    );
    reload(&[format!("b={mold}")], "reloads_total", "changed");
    assert_eq!(kept.messages(1), ["2 b-changed"]);
    server.process.logged_after(&format!(
        "a reload changed relays removed=\"{}\" changed=\"kept\"",
        plain.address()
    ));

    let unusable = format!("a=mold://{}?rerequest={}", plain.address(), plain.address());
    reload(&[unusable], "reload_failures_total", "refused");
    assert_eq!(kept.messages(1), ["3 b-refused"]);
    // Nor does one end for a successor that cannot start.
    let unusable = format!("a=mold://{}?rerequest={}", kept.address(), plain.address());
    reload(&[unusable], "reload_failures_total", "kept");
    assert_eq!(kept.messages(1), ["4 b-kept"]);
    plain.0.set_nonblocking(true).unwrap();
    assert!(plain.0.recv(&mut [0]).is_err(), "a refused relay has announced itself");

    // The same addresses with another option: the old session ends, and then a new one begins.
    reload(&[format!("a={mold}&session=NEW")], "reloads_total", "replaced");
    assert_eq!(kept.next(|packet| packet.count == END_OF_SESSION).first, 5);
    let first = kept.next(|packet| !packet.messages.is_empty());
    assert_eq!(
        (&first.session[..3], first.first, &first.messages[0][..]),
        (&b"NEW"[..], 1, &b"a-replaced"[..])
    );
    let listed: Value = server.get("/relays").1.parse().unwrap();
    assert_eq!((&listed["total"], &listed["relays"][0]["name"]), (&json!(1), &json!("kept")));
}

#[test]
fn what_comes_back_through_a_link_is_not_relayed_again() {
    let output = format!("mold://{}", unused_address());
    let hub = Server::start(&["--feed", &output, "--leaf-listen", "127.0.0.1:0"]);
    let leaf_url = hub.process.logged_after("accepting leaves address=");
    let leaf = Server::start(&["--leaf", &leaf_url, "--relay", &format!("a={output}")]);
    let mut client = leaf.connect();
    client.subscribe("a", "1");
    wait_until("the relay knows its own output", || {
        client.publish("a", "a x");
        leaf.process.log().contains("own output has come back")
    });
    // The payload `x` has no label, so this would be a loop of one turn.
    assert_eq!(hub.metric("feed_malformed_total"), 0);
}

#[test]
fn check_finds_a_relay_that_cannot_work() {
    let url = format!("mold://{}", unused_address());
    for (relay, words) in [
        (format!("{url}?ttl=2"), "would feed its own server"),
        ("mold://239.255.0.1:1?iface=none0".to_owned(), "none0"),
        ("mold://127.0.0.1:1?rerequest=192.0.2.1:1".to_owned(), "set its rerequest"),
    ] {
        let arguments = ["check", "--feed", &url, "--relay", &format!(">={relay}")];
        let output = labelcast().args(arguments).output().unwrap();
        let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(!output.status.success() && said.contains(words), "{said}");
    }
}
