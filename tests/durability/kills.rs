//! `kill -9` at random moments.

use std::collections::BTreeSet;
use std::io::Write;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;

use fastrand::Rng;
use serde_json::json;

use crate::client::{Client, payload, segments, serve, stream_seq};
use crate::common::Server;

/// The most publishes that await an answer.
const WINDOW: u64 = 400;

fn subject(seq: u64) -> String {
    // One rare subject for each stretch, which keeps old segments alive.
    if seq.is_multiple_of(97) { format!("s.rare.{seq}") } else { format!("s.{}", seq % 10) }
}

/// Publishes from `first` on without waiting, and kills the server as the `count`th is answered.
/// Each message is made from the sequence that it must get.
fn publish_until_killed(
    server: &mut Server,
    first: u64,
    count: u64,
    bytes: usize,
    mut meanwhile: impl FnMut(),
) -> u64 {
    let mut publisher = server.connect();
    publisher.subscribe("acks", "1");
    let (mut socket, allowed) =
        (publisher.stream().try_clone().unwrap(), AtomicU64::new(first + WINDOW));
    thread::scope(|scope| {
        let sender = scope.spawn(|| {
            for seq in first.. {
                while seq > allowed.load(Relaxed) {
                    thread::park();
                }
                let line = format!("PUB {} acks {bytes}\r\n", subject(seq));
                if socket
                    .write_all(&[line.as_bytes(), &payload(seq, bytes), b"\r\n"].concat())
                    .is_err()
                {
                    return;
                }
            }
        });
        // Whether this ends well or not, the sender must.
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            for seq in first..first + count {
                assert_eq!(publisher.message().json(), json!({"stream": "S", "seq": seq}));
                allowed.store(seq + WINDOW, Relaxed);
                sender.thread().unpark();
                if seq.is_multiple_of(200) {
                    meanwhile();
                }
            }
        }));
        server.stop(libc::SIGKILL);
        allowed.store(u64::MAX, Relaxed);
        sender.thread().unpark();
        outcome.unwrap();
    });
    first + count - 1
}

#[test]
fn every_acknowledged_message_is_there_in_order_and_a_durable_resumes() {
    let (store, mut rng) = (tempfile::tempdir().unwrap(), Rng::with_seed(1));
    let mut server = serve(store.path());
    let mut client = Client::connect(&server);
    client.create(json!({"name": "S", "subjects": ["s.>"]}));
    client.create_durable("S", "D");
    let (mut last_seq, mut settled) = (0, BTreeSet::new());
    for _ in 0..10 {
        let count = rng.u64(1..2500);
        let acknowledged = publish_until_killed(&mut server, last_seq + 1, count, 1500, || {
            let messages = client.pull("S", "D", 20);
            for message in &messages {
                assert!(
                    !settled.contains(&stream_seq(message)),
                    "an acknowledged delivery came again"
                );
                assert_eq!(message.payload, payload(stream_seq(message), 1500));
            }
            // Some stay pending. The receipt for the last ack covers those before it.
            let acked: Vec<_> =
                messages.iter().filter(|m| !stream_seq(m).is_multiple_of(7)).collect();
            acked.iter().for_each(|message| client.connection.publish(&message.reply, "+ACK"));
            assert_eq!(client.request(&acked[0].reply, "+ACK").payload, b"");
            settled.extend(acked.into_iter().map(stream_seq));
        });
        server = serve(store.path());
        client = Client::connect(&server);
        last_seq = client.state("S", "last_seq");
        assert!(last_seq >= acknowledged, "{last_seq} of {acknowledged}");

        let info = client.api("CONSUMER.INFO.S.D", json!({}));
        let delivered = info["delivered"]["stream_seq"].as_u64().unwrap();
        assert!(delivered >= settled.last().copied().unwrap_or(0));
        assert_eq!(info["num_ack_pending"], delivered - settled.len() as u64);
        assert_eq!(info["num_pending"], last_seq - delivered);
    }
    assert!(segments(store.path()).len() > 1 && settled.len() > 100);
    let messages = client.read_all("S");
    assert_eq!(messages.len() as u64, last_seq);
    for (message, seq) in messages.iter().zip(1..) {
        assert_eq!((stream_seq(message), &message.subject), (seq, &subject(seq)));
        assert_eq!(message.payload, payload(seq, 1500));
    }
}

#[test]
fn a_last_value_is_never_lost_to_the_message_that_would_have_replaced_it() {
    let (store, mut rng) = (tempfile::tempdir().unwrap(), Rng::with_seed(2));
    let mut server = serve(store.path());
    Client::connect(&server)
        .create(json!({"name": "S", "subjects": ["s.>"], "max_msgs_per_subject": 1}));
    let mut last_seq = 0;
    for _ in 0..8 {
        let acknowledged =
            publish_until_killed(&mut server, last_seq + 1, rng.u64(10..1500), 8000, || {});
        server = serve(store.path());
        let mut client = Client::connect(&server);
        last_seq = client.state("S", "last_seq");
        assert!(last_seq >= acknowledged, "{last_seq} of {acknowledged}");

        let mut seen = BTreeSet::new();
        let mut expected: Vec<_> =
            (1..=last_seq).rev().filter(|seq| seen.insert(subject(*seq))).collect();
        expected.reverse();
        let messages = client.read_all("S");
        assert_eq!(messages.iter().map(stream_seq).collect::<Vec<_>>(), expected);
        assert!(
            messages.iter().all(|message| message.payload == payload(stream_seq(message), 8000))
        );
    }
    let stored: u64 =
        segments(store.path()).iter().map(|path| path.metadata().unwrap().len()).sum();
    assert!(
        last_seq * 8000 > 32 << 20 && stored < 12 << 20,
        "{stored} bytes for {last_seq} messages"
    );
}

#[test]
fn whatever_was_answered_survives_even_with_a_sync_interval() {
    let store = tempfile::tempdir().unwrap();
    let path = store.path().to_str().unwrap();
    for interval in ["0s", "1h"] {
        let mut server = Server::start(&["--store", path, "--store-sync-interval", interval]);
        let mut client = Client::connect(&server);
        client.create(json!({"name": "GONE"}));
        client.create(json!({"name": "S", "subjects": ["s.*"]}));
        client.create_durable("S", "KEPT");
        client.create_durable("S", "GONE");
        (1..=9).for_each(|seq| assert_eq!(client.store(&format!("s.{}", seq % 3), "x"), seq));
        client.api("STREAM.PURGE.S", json!({"filter": "s.0"}));
        client.api("STREAM.MSG.DELETE.S", json!({"seq": 4}));
        client.api("STREAM.UPDATE.S", json!({"name": "S", "subjects": ["s.*"], "max_msgs": 5}));
        client.api("CONSUMER.DELETE.S.GONE", json!({}));
        client.api("STREAM.DELETE.GONE", json!({}));
        client.connection.publish_with_header("s.1 inbox", "Nats-Msg-Id: once", "x");
        assert_eq!(client.connection.message().json()["seq"], 10);
        server.stop(libc::SIGKILL);

        let server = serve(store.path());
        let mut client = Client::connect(&server);
        assert_eq!(client.api("STREAM.NAMES", json!({}))["streams"], json!(["S"]));
        assert_eq!(client.api("CONSUMER.NAMES.S", json!({}))["consumers"], json!(["KEPT"]));
        assert!(client.read_all("S").iter().map(stream_seq).eq([2, 5, 7, 8, 10]));
        client.connection.publish_with_header("s.1 inbox", "Nats-Msg-Id: once", "x");
        assert_eq!(
            client.connection.message().json(),
            json!({"stream": "S", "seq": 10, "duplicate": true})
        );
        client.api("STREAM.DELETE.S", json!({}));
    }
}
