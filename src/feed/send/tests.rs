use std::net::{SocketAddr, UdpSocket};
use std::time::Duration;

use super::*;
use crate::feed::format::{MoldRequest, MoldSession, end_of_session, heartbeat, pack};
use crate::sys::loopback::unused_address;

const SESSION: MoldSession = *b"TEST      ";

struct Listener(UdpSocket);

impl Listener {
    fn new() -> Self {
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        socket.set_read_timeout(Some(Duration::from_secs(10))).unwrap();
        Self(socket)
    }

    fn address(&self) -> SocketAddr {
        self.0.local_addr().unwrap()
    }

    fn feed(&self, scheme: &str, options: &str) -> Feed {
        format!("{scheme}://{}?{options}", self.address()).parse().unwrap()
    }

    /// A builder with a known session, and no heartbeats.
    fn builder(&self, scheme: &str, options: &str) -> FeedSenderBuilder {
        let builder = FeedSender::builder(&self.feed(scheme, options));
        builder.session("TEST").heartbeat_interval(Duration::MAX)
    }

    fn expect_start(&self) {
        (0..3).for_each(|_| assert_eq!(self.next(), heartbeat(SESSION, 1)));
    }

    fn next(&self) -> Vec<u8> {
        let mut buffer = vec![0; 1 << 16];
        let length = self.0.recv(&mut buffer).unwrap();
        buffer[..length].to_vec()
    }
}

fn packet(first: u64, messages: &[&str]) -> Vec<u8> {
    pack(SESSION, first, messages)
}

#[test]
fn queued_messages_go_out_when_full_sent_or_dropped() {
    let listener = Listener::new();
    let mut sender = listener.builder("mold", "").datagram_bytes(32).open().unwrap();
    for payload in ["1", "2", "3"] {
        sender.queue("a", payload).unwrap();
    }
    assert_eq!(listener.next(), packet(1, &["a 1", "a 2"]));
    sender.send("a", "4").unwrap();
    assert_eq!(listener.next(), packet(3, &["a 3", "a 4"]));
    sender.queue_raw("a 5").unwrap();
    drop(sender);
    assert_eq!(listener.next(), packet(5, &["a 5"]));
    assert_eq!(listener.next(), end_of_session(SESSION, 6));
}

#[test]
fn heartbeats_count_only_what_was_sent() {
    let listener = Listener::new();
    let builder = listener.builder("mold", "").heartbeat_interval(Duration::from_millis(5));
    let mut sender = builder.open().unwrap();
    assert_eq!(listener.next(), heartbeat(SESSION, 1));
    sender.send("a", "1").unwrap();
    sender.queue("a", "2").unwrap();
    while listener.next() != packet(1, &["a 1"]) {}
    assert_eq!(listener.next(), heartbeat(SESSION, 2));
}

#[test]
fn each_sender_has_a_fresh_session() {
    let [first, second] = [(); 2].map(|()| {
        let listener = Listener::new();
        drop(FeedSender::open(&listener.feed("mold", "")).unwrap());
        listener.next()
    });
    assert_ne!(first[..10], second[..10]);
}

#[test]
fn a_feed_with_a_template_takes_only_raw_messages() {
    let listener = Listener::new();
    let mut sender = listener.builder("mold", "label=x.{u8:0}").open().unwrap();
    assert!(matches!(sender.send("a", "1"), Err(FeedSendError::HasTemplate)));
    sender.send_raw("$\0").unwrap();
    assert_eq!(listener.next(), packet(1, &["$\0"]));
}

#[test]
fn plain_udp_is_one_message_a_datagram() {
    let listener = Listener::new();
    let mut sender = listener.builder("udp", "").open().unwrap();
    sender.queue("a", "1").unwrap();
    sender.queue("b", "2").unwrap();
    assert_eq!([listener.next(), listener.next()], [b"a 1", b"b 2"]);
}

#[test]
fn a_refused_message_spends_no_number() {
    let listener = Listener::new();
    let mut sender = listener.builder("mold", "").open().unwrap();
    assert!(matches!(sender.send("a b", "1"), Err(FeedSendError::BadLabel { .. })));
    assert!(matches!(sender.send_raw("a.* 1"), Err(FeedSendError::BadLabel { .. })));
    let too_large = sender.send("a", [0; 1_449]);
    assert!(matches!(too_large, Err(FeedSendError::TooLarge { bytes: 1_451, max_bytes: 1_450 })));
    let largest = format!("a {}", "x".repeat(1_448));
    sender.send_raw(&largest).unwrap();
    assert_eq!(listener.next(), packet(1, &[&largest]));
}

#[test]
fn a_sender_needs_no_listener() {
    // A socket that is connected to itself holds the port, and refuses everyone else.
    let deaf = Listener::new();
    deaf.0.connect(deaf.0.local_addr().unwrap()).unwrap();
    let mut sender = deaf.builder("mold", "").open().unwrap();
    (0..10).try_for_each(|_| sender.send("a", "1")).unwrap();
}

#[test]
fn both_lines_carry_every_packet() {
    let (a, b) = (Listener::new(), Listener::new());
    let builder = a.builder("mold", &format!("b={}", b.address()));
    let mut sender = builder.open().unwrap();
    sender.send("a", "1").unwrap();
    assert_eq!(sender.close().unwrap(), FeedSenderCounts::default());
    for line in [a, b] {
        line.expect_start();
        assert_eq!(
            [line.next(), line.next()],
            [packet(1, &["a 1"]), end_of_session(SESSION, 2).into()]
        );
    }
}

/// A sender that answers requests, and a socket that is connected to where it does.
fn answering(
    line: &Listener,
    configure: impl Fn(FeedSenderBuilder) -> FeedSenderBuilder,
) -> (FeedSender, Listener) {
    let (asker, address) = (Listener::new(), unused_address());
    let builder = line.builder("mold", &format!("rerequest={address}")).linger(Duration::ZERO);
    asker.0.connect(address).unwrap();
    (configure(builder).open().unwrap(), asker)
}

fn request(first: u64, count: u16) -> [u8; 20] {
    MoldRequest { session: SESSION, first, count }.to_bytes()
}

#[test]
fn a_request_gets_one_packet_of_what_it_asks_for() {
    let line = Listener::new();
    let (mut sender, asker) = answering(&line, |builder| builder.datagram_bytes(35));
    (1..=6).try_for_each(|number| sender.send("a", number.to_string())).unwrap();
    sender.queue("a", "7").unwrap();
    for (first, count, reply) in [
        (2, 1, packet(2, &["a 2"])),
        (1, 500, packet(1, &["a 1", "a 2", "a 3"])),
        (6, 2, packet(6, &["a 6"])),
    ] {
        asker.0.send(&request(first, count)).unwrap();
        assert_eq!(asker.next(), reply);
    }
}

#[test]
fn what_cannot_be_answered_is_counted_and_gets_no_reply() {
    let line = Listener::new();
    let (mut sender, asker) = answering(&line, |builder| builder.history_bytes(128 << 10));
    let message = format!("a {}", "x".repeat(1_400));
    (0..200).try_for_each(|_| sender.send_raw(&message)).unwrap();

    let other_session = MoldRequest { session: *b"OTHER     ", first: 200, count: 1 }.to_bytes();
    let too_long = [&request(200, 1)[..], &[0; 40]].concat();
    let (forgotten, unsent) = (request(1, 100), request(201, 1));
    for bad in [&other_session[..], &too_long, &forgotten, &unsent, &heartbeat(SESSION, 200), b""] {
        asker.0.send(bad).unwrap();
    }
    asker.0.send(&request(150, 1)).unwrap();
    assert_eq!(asker.next(), packet(150, &[&message]));
    let counts = sender.close().unwrap();
    assert_eq!((counts.requests_answered, counts.requests_unanswered), (1, 6));
}

#[test]
fn requests_over_the_rate_are_answered_late() {
    let line = Listener::new();
    let (mut sender, asker) = answering(&line, |builder| builder.reply_rate(100));
    sender.send("a", "1").unwrap();
    let began = std::time::Instant::now();
    (0..31).for_each(|_| _ = asker.0.send(&request(1, 1)).unwrap());
    (0..31).for_each(|_| assert_eq!(asker.next(), packet(1, &["a 1"])));
    // A tenth of a second's worth may go at once.
    assert!(began.elapsed() >= Duration::from_millis(200));
}

#[test]
fn an_ended_session_lingers_to_answer_and_then_frees_its_port() {
    let line = Listener::new();
    let (mut sender, asker) = answering(&line, |builder| builder.linger(Duration::from_secs(2)));
    sender.queue("a", "1").unwrap();
    let closing = std::thread::spawn(|| sender.close().unwrap());
    line.expect_start();
    assert_eq!(line.next(), packet(1, &["a 1"]));
    (0..4).for_each(|_| assert_eq!(line.next(), end_of_session(SESSION, 2)));
    asker.0.send(&request(1, 1)).unwrap();
    assert_eq!(asker.next(), packet(1, &["a 1"]));
    assert_eq!(closing.join().unwrap().requests_answered, 1);
    UdpSocket::bind(asker.0.peer_addr().unwrap()).unwrap();
}

#[test]
fn bad_settings_are_refused_by_name() {
    let listener = Listener::new();
    let mold = || listener.builder("mold", "");
    for (builder, words) in [
        (listener.builder("iextp", ""), "use mold://"),
        (listener.builder("udp", "split=lines"), "without skip, split and seq"),
        (listener.builder("mold", "iface=absent0"), "set iface"),
        (mold().session("ELEVEN-LONG"), "1 to 10 bytes"),
        (mold().datagram_bytes(31), "datagram_bytes is 31"),
        (mold().datagram_bytes(65_508), "to 65507"),
        (mold().heartbeat_interval(Duration::ZERO), "heartbeat_interval"),
        (mold().history_bytes(1_000), "at least 128KiB"),
        (mold().reply_rate(0), "reply_rate must"),
        (mold().reply_rate(5), "need rerequest"),
        (listener.builder("mold", &format!("rerequest={}", listener.address())), "a free port"),
    ] {
        let message = builder.open().unwrap_err().to_string();
        assert!(message.contains(words), "{message}");
    }
}
