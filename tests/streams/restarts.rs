//! What outlives a stop, and a kill.

use serde_json::{Value, json};

use crate::common::wait_until;
use crate::kit::{INBOX, Site, assert_has, numbers, seqs, status};

#[test]
fn streams_ids_and_durables_come_back() {
    for signal in [libc::SIGTERM, libc::SIGKILL] {
        let mut site = Site::start(&[]);
        let mut js = site.client();
        js.api("STREAM.CREATE.M", json!({"name": "M", "storage": "memory"}));
        js.add_stream(json!({"max_msgs": 9, "metadata": {"owner": "desk"}}));
        js.store("a b c d");
        js.store_with("e", "Nats-Msg-Id: e");
        js.add_consumer(json!({"ack_policy": "explicit"}));
        js.pull(json!(3));
        let deliveries = js.take(3);
        js.ack(&deliveries[0], "");
        js.ack(&deliveries[2], "");
        let mut before = [js.api("STREAM.INFO.S", Value::Null), js.consumer_info()];
        before.iter_mut().for_each(|info| _ = info.as_object_mut().unwrap().remove("ts"));

        let mut js = site.restart(signal);
        let [stream, consumer] = before;
        assert_has(&js.api("STREAM.INFO.S", Value::Null), stream);
        assert_has(&js.consumer_info(), consumer);
        assert_eq!(js.api("STREAM.NAMES", Value::Null)["streams"], json!(["S"]));
        assert_has(&js.store_with("f", "Nats-Msg-Id: e"), json!({"seq": 5, "duplicate": true}));
        assert_eq!(js.store_with("f", "Nats-Expected-Last-Msg-Id: e")["seq"], 6);
        js.ack(&deliveries[1], "-NAK");
        let rest = js.fetch();
        assert_eq!((seqs(&rest), numbers(&rest[0])), (vec![2, 4, 5, 6], [2, 2, 4, 3]));
    }
}

#[test]
fn last_values_resume_part_way_and_a_push_consumer_is_bound_again() {
    let mut site = Site::start(&[]);
    let mut js = site.client();
    js.add_stream(json!({}));
    js.store("a b c b a");
    js.add_consumer(json!({
        "deliver_policy": "last_per_subject", "filter_subject": ">", "deliver_subject": INBOX,
        "ack_policy": "explicit", "max_ack_pending": 1,
    }));
    let first = js.next();
    let mut js = site.restart(libc::SIGTERM);
    js.store("c");
    let mut deliveries = vec![first];
    for _ in 0..3 {
        js.ack(deliveries.last().unwrap(), "");
        deliveries.push(js.next());
    }
    assert_eq!(seqs(&deliveries), [3, 4, 5, 6]);
}

#[test]
fn a_deleted_consumer_stays_deleted() {
    let mut site = Site::start(&[]);
    let mut js = site.client();
    js.add_stream(json!({}));
    js.add_consumer(json!({}));
    js.api("CONSUMER.DELETE.S.C", Value::Null);
    assert_eq!(site.restart(libc::SIGKILL).state()["consumer_count"], 0);
}

#[test]
fn a_stop_records_and_answers_all_that_it_has_read() {
    const COUNT: usize = 20_000;
    let mut site = Site::start(&[]);
    let mut js = site.client();
    js.add_stream(json!({}));
    js.add_consumer(json!({"filter_subject": "s.never"}));
    js.pull(json!(4));
    wait_until("the pull waits", || js.consumer_info()["num_waiting"] == 1);
    let mut publisher = js.neighbour();
    publisher.send("PUB s.a answer 1\r\nx\r\n".repeat(COUNT));
    publisher.expect_nothing();
    site.server.process.signal(libc::SIGTERM);

    (1..=COUNT).for_each(|seq| assert_eq!(js.answer().json()["seq"], seq));
    let end = js.next();
    assert_eq!(status(&end), "409 Server Shutdown");
    assert_eq!(end.header("Nats-Pending-Messages"), Some("4"));
    assert!(site.server.process.wait().success());
    assert_eq!(site.start_again().state()["messages"], COUNT);
}
