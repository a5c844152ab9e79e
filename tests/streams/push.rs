//! Push consumers: binding, heartbeats and flow control.

use serde_json::json;

use crate::common::wait_until;
use crate::kit::{Client, INBOX, MILLISECOND, consumer, numbers, seqs, status};

on_both_servers!(
    delivery_runs_only_while_someone_subscribes,
    a_group_needs_its_own_subscribers,
    heartbeats_say_what_was_delivered,
    flow_control_stops_delivery_until_it_is_answered,
);

fn await_bound(js: &mut Client, is_bound: bool) {
    wait_until("the binding shows", || (js.consumer_info()["push_bound"] == true) == is_bound);
}

fn delivery_runs_only_while_someone_subscribes(js: &mut Client) {
    js.add_stream(json!({}));
    js.store("a");
    js.add_consumer(json!({"deliver_subject": "d"}));
    js.expect_consumer(json!({"num_pending": 1}));
    js.connection.send("SUB d 7\r\n");
    js.store("b");
    let deliveries = js.take(2);
    assert_eq!((&*deliveries[1].line(), &*deliveries[1].sid), ("s.b b", "7"));
    await_bound(js, true);
    let moved = consumer(json!({"deliver_subject": INBOX}));
    assert_eq!(js.refusal("CONSUMER.CREATE.S.C", moved.clone()), "400/10013");

    js.connection.send("UNSUB 7\r\n");
    await_bound(js, false);
    js.store("c");
    js.expect_consumer(json!({"num_pending": 1}));
    js.api("CONSUMER.CREATE.S.C", moved);
    assert_eq!(numbers(&js.next()), [1, 3, 3, 0]);
}

fn a_group_needs_its_own_subscribers(js: &mut Client) {
    js.add_stream(json!({}));
    js.add_consumer(json!({"deliver_subject": "d", "deliver_group": "g"}));
    js.connection.send("SUB d other 1\r\n");
    js.store("a");
    js.expect_consumer(json!({"num_pending": 1}));
    js.connection.send("UNSUB 1\r\nSUB d g 2\r\nSUB d g 3\r\n");
    js.store("b c");
    assert_eq!(seqs(&js.take(3)), [1, 2, 3]);
}

fn heartbeats_say_what_was_delivered(js: &mut Client) {
    js.add_stream(json!({}));
    js.store("a b");
    let heartbeat = 100 * MILLISECOND;
    js.add_consumer(
        json!({"deliver_subject": INBOX, "idle_heartbeat": heartbeat, "filter_subject": "s.b"}),
    );
    while !status(&js.next()).is_empty() {}
    let beat = js.next();
    assert_eq!((&*beat.subject, status(&beat)), (INBOX, "100 Idle Heartbeat"));
    assert_eq!(beat.header("Nats-Last-Consumer"), Some("1"));
    assert_eq!(beat.header("Nats-Last-Stream"), Some("2"));
}

fn flow_control_stops_delivery_until_it_is_answered(js: &mut Client) {
    const COUNT: usize = 100;
    js.add_stream(json!({}));
    js.store_many(COUNT, 64 << 10);
    let heartbeat = 100 * MILLISECOND;
    js.add_consumer(
        json!({"deliver_subject": INBOX, "idle_heartbeat": heartbeat, "flow_control": true}),
    );
    let (mut received, mut request) = (0, String::new());
    while received < 32 {
        let next = js.next();
        match status(&next) {
            "" => received += 1,
            "100 FlowControl Request" => request = next.reply,
            _ => {}
        }
    }
    assert!(request.starts_with("$JS.FC.S.C."), "{request}");
    assert_eq!(js.next().header("Nats-Consumer-Stalled"), Some(&*request));

    js.connection.publish(&request, "");
    while received < COUNT {
        let next = js.next();
        match status(&next) {
            "" => received += 1,
            "100 FlowControl Request" => js.connection.publish(&next.reply, ""),
            _ => {}
        }
    }
}
