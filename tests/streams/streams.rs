//! Making, changing and listing streams, and their limits.

use serde_json::{Value, json};

use crate::common::wait_until;
use crate::kit::{Client, MILLISECOND, MINUTE, assert_has, codes, status, stream};

on_both_servers!(
    a_new_stream_has_its_defaults_filled_in,
    bad_streams_are_refused,
    an_update_changes_subjects_and_limits,
    streams_are_listed_by_overlap,
    limits_discard_the_old,
    limits_refuse_the_new,
    messages_expire,
    subjects_and_gaps_are_listed,
    the_account_sums_the_streams,
);

fn a_new_stream_has_its_defaults_filled_in(js: &mut Client) {
    let settings = json!({"name": "S", "novelty": 1, "mirror": null});
    let never = "0001-01-01T00:00:00Z";
    let expected = json!({
        "type": "io.nats.jetstream.api.v1.stream_create_response",
        "config": {
            "name": "S", "subjects": ["S"], "retention": "limits", "max_consumers": -1,
            "max_msgs": -1, "max_bytes": -1, "max_age": 0, "max_msgs_per_subject": -1,
            "max_msg_size": -1, "discard": "old", "storage": "file", "num_replicas": 1,
            "duplicate_window": 2 * MINUTE, "compression": "none", "allow_direct": false,
            "sealed": false, "deny_delete": false, "deny_purge": false, "novelty": null,
        },
        "state": {
            "messages": 0, "bytes": 0, "first_seq": 0, "first_ts": never, "last_seq": 0,
            "last_ts": never, "consumer_count": 0,
        },
    });
    let created = js.api("STREAM.CREATE.S", settings.clone());
    assert_has(&created, expected.clone());
    assert_has(&js.api("STREAM.CREATE.S", settings), expected.clone());
    assert_has(&js.api("STREAM.CREATE.S", created["config"].clone()), expected);
}

fn bad_streams_are_refused(js: &mut Client) {
    js.add_stream(json!({}));
    let other = |mut settings: Value| {
        settings["name"] = "T".into();
        settings
    };
    for (verb, body, expected) in [
        ("STREAM.CREATE.S", stream(json!({"max_msgs": 1})), "400/10058"),
        ("STREAM.CREATE.T", stream(json!({})), "400/10056"),
        ("STREAM.CREATE.T", other(json!({"subjects": ["s.a"]})), "400/10065"),
        ("STREAM.CREATE.T", other(json!({"subjects": ["t.*", "t.a"]})), "500/10052"),
        ("STREAM.CREATE.T", other(json!({"subjects": ["t..a"]})), "500/10052"),
        ("STREAM.CREATE.T", other(json!({"subjects": ["$JS.API.>"]})), "500/10052"),
        ("STREAM.CREATE.T", other(json!({"num_replicas": 3})), "500/10074"),
        ("STREAM.CREATE.T", other(json!({"max_age": 5})), "500/10052"),
        ("STREAM.CREATE.T", other(json!({"discard_new_per_subject": true})), "500/10052"),
        ("STREAM.CREATE.T", other(json!({"storage": "tape"})), "400/10025"),
        ("STREAM.CREATE.T", other(json!({"max_msgs": "many"})), "400/10025"),
        ("STREAM.CREATE.a/b", json!({"name": "a/b"}), "400/10128"),
        ("STREAM.UPDATE.S", stream(json!({"storage": "memory"})), "500/10052"),
        ("STREAM.UPDATE.T", other(json!({})), "404/10059"),
        ("STREAM.INFO.T", Value::Null, "404/10059"),
        ("STREAM.DELETE.T", Value::Null, "404/10059"),
        ("STREAM.PURGE.S", json!({"seq": 2, "keep": 1}), "400/10003"),
    ] {
        assert_eq!(js.refusal(verb, body.clone()), expected, "{verb} {body}");
    }
    assert_eq!(codes(&js.request("$JS.API.STREAM.CREATE.T", "{").json()), "400/10025");
    assert_eq!(js.api("STREAM.NAMES", Value::Null)["streams"], json!(["S"]));
    assert_eq!(status(&js.request("t.a", "")), "503");
}

fn an_update_changes_subjects_and_limits(js: &mut Client) {
    js.add_stream(json!({}));
    js.store("a b c");
    js.api("STREAM.UPDATE.S", stream(json!({"subjects": ["t.[a]"], "max_msgs": 2})));
    assert_eq!(js.extent(), [2, 3, 2]);
    assert_eq!(status(&js.request("s.a", "")), "503");
    assert_eq!(status(&js.request("t.a", "")), "503");
    assert_eq!(js.request("t.[a]", "").json(), json!({"stream": "S", "seq": 4}));

    assert_eq!(js.api("STREAM.DELETE.S", Value::Null)["success"], true);
    js.add_stream(json!({}));
    assert_eq!(js.request("s.a", "").json()["seq"], 1);
}

fn streams_are_listed_by_overlap(js: &mut Client) {
    assert_has(&js.api("STREAM.NAMES", Value::Null), json!({"total": 0, "streams": null}));
    assert_eq!(js.api("STREAM.LIST", Value::Null)["streams"], json!([]));
    for (name, subject) in [("B", "b.*"), ("A\"é", "a.x"), ("C", "c.>")] {
        js.api(&format!("STREAM.CREATE.{name}"), json!({"name": name, "subjects": [subject]}));
    }
    let page = json!({"total": 3, "offset": 1, "limit": 1024, "streams": ["B", "C"]});
    assert_has(&js.api("STREAM.NAMES", json!({"offset": 1})), page);
    assert_eq!(js.api("STREAM.NAMES", json!({"subject": "*.y"}))["streams"], json!(["B", "C"]));
    let list = js.api("STREAM.LIST", json!({"subject": "a.>"}));
    assert_has(&list, json!({"total": 1, "limit": 256}));
    assert_eq!(list["streams"][0]["config"]["name"], "A\"é");
}

fn limits_discard_the_old(js: &mut Client) {
    for (limit, extent) in [
        (json!({"max_msgs": 2}), [4, 5, 2]),
        (json!({"max_msgs": 2, "storage": "memory"}), [4, 5, 2]),
        (json!({"max_bytes": 110}), [3, 5, 3]),
        (json!({"max_msgs_per_subject": 1}), [1, 5, 3]),
    ] {
        js.add_stream(limit.clone());
        js.store("a b b c b");
        assert_eq!(js.extent(), extent, "{limit}");
        js.start_over();
    }
}

fn limits_refuse_the_new(js: &mut Client) {
    let per_subject =
        json!({"discard": "new", "max_msgs_per_subject": 1, "discard_new_per_subject": true});
    for (limit, expected) in [
        (json!({"discard": "new", "max_msgs": 2}), "503/10077"),
        (json!({"discard": "new", "max_bytes": 80}), "503/10077"),
        (per_subject, "503/10077"),
        (json!({"max_msg_size": 3}), "400/10054"),
    ] {
        js.add_stream(limit.clone());
        js.store("a b");
        let refusal = js.request("s.a", "long").json();
        assert_eq!((&*codes(&refusal), &refusal["seq"]), (expected, &json!(0)), "{limit}");
        assert_eq!(js.extent(), [1, 2, 2]);
        js.start_over();
    }
}

fn messages_expire(js: &mut Client) {
    let info = js.add_stream(json!({"max_age": 100 * MILLISECOND}));
    assert_eq!(info["config"]["duplicate_window"], 100 * MILLISECOND);
    js.store("a b");
    wait_until("both have expired", || js.extent() == [3, 2, 0]);
}

fn subjects_and_gaps_are_listed(js: &mut Client) {
    js.add_stream(json!({}));
    js.store("b a.x c b \"q\\ d");
    js.api("STREAM.MSG.DELETE.S", json!({"seq": 3}));
    js.api("STREAM.MSG.DELETE.S", json!({"seq": 6}));
    let mut info = |body| js.api("STREAM.INFO.S", body);
    let none = json!({"total": 0, "offset": 0, "limit": 0, "state": {"subjects": null}});
    assert_has(&info(Value::Null), none.clone());
    assert_has(&info(json!({"subjects_filter": "s.z", "offset": 1})), none);

    let page = info(json!({"subjects_filter": "s.*", "deleted_details": true}));
    let state = json!({"num_subjects": 3, "num_deleted": 2, "deleted": [3, 6]});
    assert_has(&page, json!({"total": 2, "offset": 0, "limit": 100_000, "state": state}));
    assert_eq!(page["state"]["subjects"], json!({"s.\"q\\": 1, "s.b": 2}));
    let page = info(json!({"subjects_filter": ">", "offset": 2}));
    assert_eq!(page["state"]["subjects"], json!({"s.b": 2}));
    let past_end = json!({"total": 3, "offset": 9, "limit": 100_000, "state": {"subjects": null}});
    assert_has(&info(json!({"subjects_filter": ">", "offset": 9})), past_end);
}

fn the_account_sums_the_streams(js: &mut Client) {
    js.add_stream(json!({"max_bytes": 1000}));
    js.store("a");
    js.add_consumer(json!({}));
    js.refusal("STREAM.INFO.T", Value::Null);
    let expected = json!({
        "memory": 0, "storage": 34, "reserved_memory": 0, "reserved_storage": 1000, "streams": 1,
        "consumers": 1, "api": {"total": 3, "errors": 1}, "limits": {"max_bytes_required": false},
    });
    assert_has(&js.api("INFO", Value::Null), expected);
}
