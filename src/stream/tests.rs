//! What a stream's consumers cost, and that they hear of all that concerns them.

use std::time::Duration;

use serde_json::{Value, json};

use super::store::tests::EditableDisk;
use crate::fuzz::service::Service;

fn start(stream: Value) -> (Service, EditableDisk) {
    let disk = EditableDisk::default();
    let mut service = Service::start(&disk, Duration::ZERO).unwrap();
    service.streams.settings.max_consumers = usize::MAX;
    assert_eq!(service.ask(&format!("STREAM.CREATE.S {stream}"))["did_create"], true);
    (service, disk)
}

/// Makes a consumer, or gives it other filters.
fn put_consumer(service: &mut Service, name: &str, filters: &[&str]) {
    let config =
        json!({"durable_name": name, "filter_subjects": filters, "ack_policy": "explicit"});
    let body = json!({"stream_name": "S", "config": config});
    assert_eq!(service.ask(&format!("CONSUMER.CREATE.S.{name} {body}"))["name"], name);
}

fn count(service: &mut Service, name: &str, key: &str) -> u64 {
    service.ask(&format!("CONSUMER.INFO.S.{name}"))[key].as_u64().unwrap()
}

#[test]
fn idle_consumers_are_visited_by_no_append_removal_or_turn() {
    let visits = [10, 1000].map(|idle| {
        let (mut service, _) = start(json!({"name": "S", "subjects": ["s.>"], "max_msgs": 10}));
        for number in 0..idle {
            let name = format!("C{number}");
            let filters = [format!("s.{number}"), format!("s.*.{number}")];
            put_consumer(&mut service, &name, &[&filters[0], &filters[1]]);
            // Half of them wait with a pull.
            if number % 2 == 0 {
                service.run(format!("$JS.API.CONSUMER.MSG.NEXT.S.{name} 5").as_bytes());
            }
        }
        let visits = |service: &Service| service.streams.streams["S"].consumers.visits;
        let before = visits(&service);
        (0..100).for_each(|_| _ = service.run(b"s.other text"));
        assert_eq!(visits(&service), before);

        service.run(b"s.4 text");
        let cost = visits(&service) - before;
        assert_eq!(count(&mut service, "C4", "num_ack_pending"), 1);
        cost
    });
    assert_eq!(visits[0], visits[1]);
}

#[test]
fn a_removal_settles_a_message_that_was_delivered_under_an_earlier_filter() {
    for restarts in [false, true] {
        let (mut service, disk) = start(json!({"name": "S", "subjects": ["s.>"]}));
        put_consumer(&mut service, "C", &["s.a"]);
        service.run(b"s.a text");
        service.run(b"$JS.API.CONSUMER.MSG.NEXT.S.C 1");
        put_consumer(&mut service, "C", &["s.b"]);
        if restarts {
            service.stop();
            service = Service::start(&disk, Duration::ZERO).unwrap();
        }
        assert_eq!(count(&mut service, "C", "num_ack_pending"), 1);
        service.ask(r#"STREAM.MSG.DELETE.S {"seq":1,"no_erase":true}"#);
        assert_eq!(count(&mut service, "C", "num_ack_pending"), 0);
    }
}

#[test]
fn each_consumer_counts_what_its_filters_select_while_all_of_them_change() {
    let long = format!("s.{}", "x".repeat(2000));
    let (deep, subjects) = (format!("*{}", &long[1..]), ["s.a", "s.b", "s.a.b", "s.{a}*", &long]);
    let lists: [&[&str]; 7] =
        [&[], &["s.a"], &["s.*"], &["*.a.>", "s.b"], &["*.{a}*"], &[&deep, "s.a"], &[">"]];
    let (mut service, _) = start(json!({"name": "S", "subjects": ["s.>"], "max_msgs": 12}));
    let (mut random, mut stored) = (fastrand::Rng::with_seed(1), Vec::new());
    let mut consumers = [None; 4];
    for _ in 0..600 {
        let (number, subject) = (random.usize(..4), random.choice(subjects).unwrap());
        match random.u8(..20) {
            0..3 => {
                let filters = *consumers[number].insert(random.choice(lists).unwrap());
                put_consumer(&mut service, &format!("C{number}"), filters);
            }
            3 => {
                service.ask(&format!("CONSUMER.DELETE.S.C{number}"));
                consumers[number] = None;
            }
            4 => {
                service.ask("STREAM.PURGE.S");
                stored.clear();
            }
            _ => {
                service.run(format!("{subject} text").as_bytes());
                stored.insert(0, subject);
                stored.truncate(12);
            }
        }
        if let Some(filters) = consumers[number] {
            let filter = super::store::Filter::new(filters);
            let expected = stored.iter().filter(|it| filter.matches(it.as_bytes())).count();
            assert_eq!(count(&mut service, &format!("C{number}"), "num_pending"), expected as u64);
        }
    }
}
