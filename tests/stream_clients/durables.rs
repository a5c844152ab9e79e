//! Reading a durable through the library.

use std::time::{Duration, SystemTime};

use labelcast::remote::{Start, StreamConfig, StreamError};
use serde_json::{Value, json};

use crate::common::{PATIENCE, wait_until};
use crate::site::{KINDS, Kind, Site, next};

on_both_servers!(
    what_is_not_acknowledged_goes_to_the_next_subscriber,
    flow_control_and_heartbeats_are_answered_and_hidden,
    pulls_keep_within_the_consumers_limits,
    a_push_consumer_takes_one_subscriber_or_a_group,
    a_deleted_consumer_is_reported,
    making_a_durable_never_changes_one,
    a_streams_times_are_those_of_its_deliveries,
);

fn what_is_not_acknowledged_goes_to_the_next_subscriber(site: &mut Site) {
    site.add_stream("S", &["a"]);
    let began = SystemTime::now();
    site.store_numbers("a", 1..=3);
    for kind in KINDS {
        let name = format!("{kind:?}");
        site.add_durable("S", &name, kind, json!({}));
        let mut durable = site.subscribe("S", &name, "a").unwrap();
        let [first, second, third] = [(); 3].map(|()| next(&mut durable));
        assert_eq!((second.sequence, second.attempt, &second.payload[..]), (2, 1, &b"2"[..]));
        assert!((began..SystemTime::now()).contains(&second.time));
        durable.ack([&first, &third]).unwrap();
        drop(durable);

        let mut durable = site.subscribe("S", &name, "a").unwrap();
        let again = next(&mut durable);
        assert_eq!((again.sequence, again.attempt), (2, 2));
        durable.ack([&again]).unwrap();
        durable.close().unwrap();
        site.await_settled("S", &name);
    }
}

fn flow_control_and_heartbeats_are_answered_and_hidden(site: &mut Site) {
    site.add_stream("S", &["a"]);
    let settings =
        json!({ "ack_policy": "none", "flow_control": true, "idle_heartbeat": 100_000_000 });
    site.add_durable("S", "D", Kind::Push, settings);
    // More than the largest window.
    site.store((0..400).map(|_| ("a".to_owned(), "x".repeat(100_000))));

    let mut durable = site.subscribe("S", "D", "a").unwrap();
    assert!((1..=400).all(|sequence| next(&mut durable).sequence == sequence));
    assert_eq!(durable.recv_timeout(Duration::from_millis(350)).unwrap(), None);
    // A stored message is no heartbeat, whatever it looks like.
    site.connect().send("HPUB a 22 22\r\nNATS/1.0 100\r\nA: 1\r\n\r\n\r\nPING\r\n");
    assert_eq!(next(&mut durable).sequence, 401);
}

fn pulls_keep_within_the_consumers_limits(site: &mut Site) {
    site.add_stream("S", &["a"]);
    let limits = json!({ "max_batch": 3, "max_bytes": 1000, "max_expires": 50_000_000 });
    site.add_durable("S", "D", Kind::Pull, limits);
    site.store([10, 10, 10, 10, 600, 600, 5000, 10].map(|bytes| ("a".into(), "x".repeat(bytes))));
    let mut durable = site.subscribe("S", "D", "a").unwrap();
    assert!((1..=8).all(|sequence| next(&mut durable).sequence == sequence));
    assert_eq!(durable.recv_timeout(Duration::from_millis(200)).unwrap(), None);
    site.store_numbers("a", [9]);
    assert_eq!(next(&mut durable).sequence, 9);
}

fn a_push_consumer_takes_one_subscriber_or_a_group(site: &mut Site) {
    site.add_stream("S", &["a"]);
    site.store_numbers("a", [1]);
    site.add_durable("S", "alone", Kind::Push, json!({}));
    site.add_durable("S", "shared", Kind::Push, json!({ "deliver_group": "team" }));
    for (name, is_shared) in [("alone", false), ("shared", true)] {
        let mut first = site.subscribe("S", name, "a").unwrap();
        assert_eq!(next(&mut first).sequence, 1);
        match site.subscribe("S", name, "a") {
            Err(StreamError::Bound(_)) => assert!(!is_shared),
            second => assert!(second.is_ok() && is_shared),
        }
    }
}

fn a_deleted_consumer_is_reported(site: &mut Site) {
    site.add_stream("S", &["a"]);
    for kind in KINDS {
        site.add_durable("S", "D", kind, json!({}));
        let mut durable = site.subscribe("S", "D", "a").unwrap();
        wait_until("it is subscribed", || {
            assert_eq!(durable.recv_timeout(Duration::from_millis(1)).unwrap(), None);
            let info = site.consumer("S", "D");
            info["push_bound"] == true || info["num_waiting"] == 1
        });
        site.api("CONSUMER.DELETE.S.D", Value::Null);
        let outcome = durable.recv_timeout(PATIENCE);
        assert!(matches!(outcome, Err(StreamError::NoConsumer(_))), "{kind:?}: {outcome:?}");
    }
}

fn making_a_durable_never_changes_one(site: &mut Site) {
    site.add_stream("S", &["a.*"]);
    let mut streams = site.streams();
    assert!(streams.create_durable("S", "D", "a.1", Start::First).unwrap());
    assert!(!streams.create_durable("S", "D", "a.2", Start::New).unwrap());
    assert_eq!(streams.consumers("S").unwrap()[0].filters(), ["a.1"]);
}

fn a_streams_times_are_those_of_its_deliveries(site: &mut Site) {
    let times = || {
        let state = site.streams().info("S").unwrap().state;
        [state.first_time(), state.last_time()]
    };
    site.add_stream("S", &["a"]);
    assert_eq!(times(), [None, None]);

    site.store_numbers("a", [1]);
    site.store_numbers("a", [2]);
    site.add_durable("S", "D", Kind::Pull, json!({}));
    let mut durable = site.subscribe("S", "D", "a").unwrap();
    let delivered = [(); 2].map(|()| next(&mut durable).time);
    assert_eq!(times(), delivered.map(Some));
    let shown = site.run("stream info S");
    for (sequence, time) in (1..).zip(delivered.map(humantime::format_rfc3339_nanos)) {
        assert!(shown.contains(&format!(" {sequence} at {time}\n")), "{shown}");
    }

    site.run("stream purge S");
    assert_eq!(times()[0], None);
}

#[test]
fn a_limit_of_zero_does_not_make_a_stream_without_limits() {
    let mut configs = [(); 4].map(|()| StreamConfig::new("S", ["a"]));
    configs[0].max_messages = Some(0);
    configs[1].max_messages_per_subject = Some(0);
    configs[2].max_bytes = Some(0);
    configs[3].max_age = Some(Duration::ZERO);
    let names = ["max_messages", "max_messages_per_subject", "max_bytes", "max_age"];
    let site = Site::labelcast();
    for (config, name) in configs.iter().zip(names) {
        let error = site.streams().create(config).unwrap_err().to_string();
        assert!(error.starts_with(&format!("{name} is zero")), "{error}");
    }
    assert_eq!(site.streams().list().unwrap(), []);
}
