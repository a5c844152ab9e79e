//! `labelcast stream`.

use std::net::SocketAddr;

use serde_json::{Value, json};

use crate::common::{NatsServer, Server, labelcast};
use crate::site::{Kind, Site, assert_failed};

on_both_servers!(
    a_stream_is_added_shown_and_removed,
    a_purge_takes_only_what_it_is_told_to,
    a_list_has_every_page,
    a_subject_may_begin_with_a_wildcard,
    subjects_cannot_drive_a_terminal,
    bad_input_is_refused_and_changes_nothing,
);

/// The lines of a table, with one space between the cells.
fn rows(table: &str) -> Vec<String> {
    table.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" ")).collect()
}

fn a_stream_is_added_shown_and_removed(site: &mut Site) {
    assert_eq!(site.json("stream ls"), json!([]));
    assert!(site.run("stream ls").starts_with("no streams"));
    let add = "stream add PX px.> fx.* --memory --max-messages 9 --max-per-subject 2 \
               --max-bytes 1MiB --max-age 2h";
    assert!(rows(&site.run(add)).contains(&"limits 9 messages, 2 per subject, 1.0 MiB, 2h".into()));
    let config = site.api("STREAM.INFO.PX", Value::Null)["config"].take();
    let expected = json!({
        "subjects": ["px.>", "fx.*"], "storage": "memory", "max_msgs": 9,
        "max_msgs_per_subject": 2, "max_bytes": 1 << 20, "max_age": 7_200_000_000_000u64,
    });
    expected.as_object().unwrap().iter().for_each(|(key, value)| assert_eq!(config[key], *value));
    assert_eq!(site.json(add)["config"], config);

    site.store_numbers("px.A", 1..=3);
    site.store_numbers("fx.B", [4]);
    site.add_durable("PX", "D", Kind::Pull, json!({ "filter_subject": "px.A" }));
    let info = site.json("stream info PX");
    assert_eq!(info["state"], site.api("STREAM.INFO.PX", Value::Null)["state"]);
    assert_eq!(info["consumers"][0]["name"], "D");
    let shown = rows(&site.run("stream info PX"));
    assert!(shown.contains(&"messages 3".into()) && shown.contains(&"D pull 2 0 px.A".into()));
    let listed = &rows(&site.run("stream ls"))[1];
    assert!(listed.starts_with("PX memory 3 ") && listed.ends_with(" 1 px.> fx.*"), "{listed}");

    assert_eq!(rows(&site.run("stream subjects PX")), ["SUBJECT MESSAGES", "fx.B 1", "px.A 2"]);
    assert_eq!(site.json("stream subjects PX px.*")["state"]["subjects"], json!({ "px.A": 2 }));
    assert_eq!(rows(&site.run("stream subjects PX none")), ["SUBJECT MESSAGES"]);

    site.run("stream rm PX --durable D");
    assert_eq!(site.json("stream info PX")["consumers"], json!([]));
    assert_eq!(site.json("stream rm PX"), json!({ "success": true }));
    assert_eq!(site.json("stream ls"), json!([]));
}

fn a_purge_takes_only_what_it_is_told_to(site: &mut Site) {
    site.run("stream add S a b");
    site.store_numbers("a", 1..=10);
    site.store_numbers("b", 11..=20);
    for (arguments, purged, left) in [
        (" --before 0", 0, json!({ "a": 10, "b": 10 })),
        (" --before 1", 0, json!({ "a": 10, "b": 10 })),
        (" --before 3", 2, json!({ "a": 8, "b": 10 })),
        (" b --keep 4", 6, json!({ "a": 8, "b": 4 })),
        (" a", 8, json!({ "b": 4 })),
        ("", 4, Value::Null),
    ] {
        assert_eq!(site.json(&format!("stream purge S{arguments}"))["purged"], purged);
        assert_eq!(site.json("stream subjects S")["state"]["subjects"], left, "{arguments}");
    }
}

fn a_list_has_every_page(site: &mut Site) {
    let names = Vec::from_iter((0..260).map(|number| format!("S{number:03}")));
    for name in &names {
        site.api(&format!("STREAM.CREATE.{name}"), json!({ "name": name, "storage": "memory" }));
    }
    let listed = site.json("stream ls");
    assert!(listed.as_array().unwrap().iter().map(|info| &info["config"]["name"]).eq(&names));
}

fn subjects_cannot_drive_a_terminal(site: &mut Site) {
    site.run("stream add S a.*");
    let subject = "a.東\u{202e}\"";
    site.store_numbers(subject, [1]);
    assert_eq!(rows(&site.run("stream subjects S"))[1], r#"a.東\xe2\x80\xae" 1"#);
    assert!(!site.run("stream subjects S --json").contains('\u{202e}'));
    assert_eq!(site.json("stream subjects S")["state"]["subjects"], json!({ subject: 1 }));
}

fn bad_input_is_refused_and_changes_nothing(site: &mut Site) {
    site.run("stream add S a.>");
    site.store_numbers("a.b", [1]);
    for (arguments, status, words) in [
        ("add T", 2, "SUBJECT"),
        ("add T.U b", 2, "cannot name a stream"),
        ("add ../T b", 2, "cannot name a stream"),
        ("add T b..c", 2, "not a subject"),
        ("add T b.>.c", 2, "last segment"),
        ("add T b.**", 2, "NATS subjects"),
        ("add T b --max-age 5", 2, "with its unit"),
        ("add T b --max-bytes lots", 2, "such as 10GiB"),
        ("add T b --max-messages 0", 2, "--max-messages"),
        ("add T a.b", 1, "overlap"),
        ("add S b", 1, "the server refused"),
        ("info T", 1, "no stream T"),
        ("info *", 2, "cannot name a stream"),
        ("subjects T", 1, "no stream T"),
        ("subjects S a.b*", 2, "NATS subjects"),
        ("purge T", 1, "no stream T"),
        ("purge S ", 2, "not a subject"),
        ("purge S --keep 1 --before 2", 2, "cannot be used with"),
        ("rm T", 1, "no stream T"),
        ("rm S\r\nPING", 2, "cannot name a stream"),
        ("rm S --durable D", 1, "no consumer D"),
        ("rm S --durable=", 2, "cannot name a consumer"),
    ] {
        site.refuses(&format!("stream {arguments}"), status, words);
    }
    let listed = site.json("stream ls");
    assert_eq!((&listed[0]["state"]["messages"], &listed[1]), (&json!(1), &Value::Null));
}

#[test]
fn a_server_without_streams_says_how_to_get_them() {
    let check = |address: SocketAddr| {
        let output = labelcast().args(["stream", "ls", &format!("--server={address}")]).output();
        assert_failed(&output.unwrap(), 1, "start labelcast with --store");
    };
    check(Server::start(&[]).address);
    if let Some(server) = NatsServer::start() {
        check(server.address);
    }
}

fn a_subject_may_begin_with_a_wildcard(site: &mut Site) {
    site.run("stream add TRADES *.T.* --memory");
    site.store_numbers("iex.T.A", 1..=2);
    assert_eq!(site.json("stream subjects TRADES")["state"]["subjects"], json!({ "iex.T.A": 2 }));
    site.run("stream rm TRADES");
    assert_eq!(site.json("stream add ALL > --memory --no-ack")["config"]["no_ack"], true);
}
