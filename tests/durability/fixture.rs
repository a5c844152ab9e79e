//! Stores that each version of the format wrote, which every later labelcast must open.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::client::{Client, copy, files_under, payload, serve, stream_seq};
use crate::common::{Delivery, crate_root, wait_until};

fn order(client: &mut Client, seq: u64) {
    let (subject, id) = (format!("orders.{} inbox", seq % 3), format!("Nats-Msg-Id: order-{seq}"));
    client.connection.publish_with_header(&subject, &id, payload(seq, 32));
    assert_eq!(client.connection.message().json()["seq"], seq);
}

/// Leaves a hole of so many messages, and a message after it.
fn miss(client: &mut Client, messages: usize) {
    (0..messages).for_each(|_| client.connection.publish("holes", "too long"));
    client.store("holes", "x");
}

/// Leaves a compacted segment, checkpoints with removals and a consumer in them, and after those a
/// log with every kind of change.
fn write(store: &Path) {
    let mut server = serve(store);
    let mut client = Client::connect(&server);
    client.create(json!({"name": "LAST", "subjects": ["last.*"], "max_msgs_per_subject": 1}));
    for (subject, value) in [("a", "1"), ("b", &"x".repeat(300_000)), ("c", "3"), ("b", "4")] {
        client.store(&format!("last.{subject}"), value);
    }
    wait_until("it is compacted", || {
        files_under(store).iter().any(|file| file.ends_with("0000000001-1.seg"))
    });
    client.create(json!({"name": "ORDERS", "subjects": ["orders.*"]}));
    client.create_durable("ORDERS", "BILLING");
    (1..=6).for_each(|seq| order(&mut client, seq));
    client.api("STREAM.MSG.DELETE.ORDERS", json!({"seq": 5}));
    client.create(json!({"name": "HOLES", "subjects": ["holes"], "max_msg_size": 1}));
    miss(&mut client, 2);
    let delivered = client.pull("ORDERS", "BILLING", 2);
    client.request(&delivered[0].reply, "+ACK");
    assert!(server.stop(libc::SIGTERM).success());

    let mut server = serve(store);
    let mut client = Client::connect(&server);
    client.store("last.c", "5");
    miss(&mut client, 3);
    client.api(
        "STREAM.UPDATE.ORDERS",
        json!({"name": "ORDERS", "subjects": ["orders.*"], "max_msgs": 8}),
    );
    (7..=10).for_each(|seq| order(&mut client, seq));
    client.api("STREAM.PURGE.ORDERS", json!({"filter": "orders.0", "keep": 1}));
    client.create_durable("ORDERS", "AUDIT");
    client.create_durable("ORDERS", "GONE");
    client.api("CONSUMER.DELETE.ORDERS.GONE", json!({}));
    let delivered = client.pull("ORDERS", "BILLING", 1);
    client.request(&delivered[0].reply, "+ACK");
    server.stop(libc::SIGKILL);
}

fn check(store: &Path, version: u32) {
    let server = serve(store);
    let mut client = Client::connect(&server);
    if version >= 3 {
        let hole = |count| json!([{"cause": "unrecorded", "stream": "HOLES", "messages": count}]);
        let told = |it: &Delivery| it.header("LC-Loss").unwrap().parse::<Value>().unwrap();
        assert!(client.read_all("HOLES").iter().map(told).eq([2, 3].map(hole)));
        client.api("STREAM.DELETE.HOLES", json!({}));
    }
    assert_eq!(client.api("STREAM.NAMES", json!({}))["streams"], json!(["LAST", "ORDERS"]));
    assert_eq!(
        client.api("CONSUMER.NAMES.ORDERS", json!({}))["consumers"],
        json!(["AUDIT", "BILLING"])
    );
    assert_eq!(client.api("STREAM.INFO.ORDERS", json!({}))["config"]["max_msgs"], 8);
    let info = client.api("STREAM.INFO.ORDERS", json!({"subjects_filter": ">"}));
    assert_eq!(info["state"]["subjects"], json!({"orders.0": 1, "orders.1": 3, "orders.2": 2}));

    let orders = client.pull("ORDERS", "AUDIT", 6);
    assert!(orders.iter().map(stream_seq).eq([2, 4, 7, 8, 9, 10]));
    for (order, seq) in orders.iter().map(|order| (order, stream_seq(order))) {
        assert_eq!(
            (&order.subject, &order.payload),
            (&format!("orders.{}", seq % 3), &payload(seq, 32))
        );
        assert_eq!(order.header("Nats-Msg-Id"), Some(&*format!("order-{seq}")));
    }
    let info = client.api("CONSUMER.INFO.ORDERS.BILLING", json!({}));
    assert_eq!(info["delivered"]["stream_seq"], 4);
    assert_eq!((&info["num_ack_pending"], &info["num_pending"]), (&json!(1), &json!(4)));
    assert_eq!(stream_seq(&client.pull("ORDERS", "BILLING", 1)[0]), 7);

    assert_eq!(client.store("last.a", "6"), 6);
    let last = client.read_all("LAST");
    assert!(last.iter().map(|m| m.line()).eq(["last.b 4", "last.c 5", "last.a 6"]));
    // Earlier versions do not say that the stream took only acknowledged publishes.
    assert!(last.iter().map(|m| m.header("LC-Loss").is_some()).eq([false, false, version < 3]));
    let log = server.process.log();
    assert!(!log.contains("damaged") && !log.contains("torn"), "{log}");
}

#[test]
fn a_store_of_format_1_opens_whole() {
    let store = tempfile::tempdir().unwrap();
    copy(&crate_root().join("tests/fixtures/store-1"), store.path());
    check(store.path(), 1);
    assert_eq!(fs::read_to_string(store.path().join("format")).unwrap(), "labelcast store 3\n");
}

#[test]
fn a_store_of_format_2_opens_whole() {
    let store = tempfile::tempdir().unwrap();
    copy(&crate_root().join("tests/fixtures/store-2"), store.path());
    check(store.path(), 2);
}

#[test]
fn a_store_of_format_3_opens_whole() {
    let store = tempfile::tempdir().unwrap();
    copy(&crate_root().join("tests/fixtures/store-3"), store.path());
    check(store.path(), 3);
}

#[test]
#[ignore = "writes the fixture of a new format version, and leaves an existing one alone"]
fn write_the_fixture() {
    let store = tempfile::tempdir().unwrap();
    write(store.path());
    let format = fs::read_to_string(store.path().join("format")).unwrap();
    let version = format.split_whitespace().last().unwrap();
    let fixture = crate_root().join(format!("tests/fixtures/store-{version}"));
    if !fixture.exists() {
        copy(store.path(), &fixture);
    }
    check(store.path(), version.parse().unwrap());
}
