//! What labelcast does not support, and its own limits.

use serde_json::{Value, json};

use crate::kit::{Site, codes, consumer, status, stream};

#[track_caller]
fn assert_names(answer: &Value, words: &str) {
    let description = answer["error"]["description"].as_str().unwrap_or_default();
    assert!(description.contains(words), "{words}: {answer}");
}

#[test]
fn what_is_not_supported_is_refused_by_name_and_is_in_the_manual() {
    let manual = include_str!("../../docs/reference/jetstream.md");
    let site = Site::start(&[]);
    let js = &mut site.client();
    let each = |settings: Value| {
        let settings = settings.as_object().unwrap().clone().into_iter();
        settings.inspect(|(key, _)| assert!(manual.contains(&format!("`{key}`")), "{key}"))
    };
    for (key, value) in each(json!({
        "mirror": {"name": "T"}, "sources": [{"name": "T"}], "republish": {"src": ">", "dest": "r.>"},
        "subject_transform": {"dest": "t.>"}, "placement": {"tags": ["ssd"]}, "compression": "s2",
        "first_seq": 9, "consumer_limits": {"max_ack_pending": 1},
        "allow_msg_ttl": true, "allow_atomic": true, "persist_mode": "async", "num_replicas": 2,
        "retention": "interest",
    })) {
        assert_names(&js.try_api("STREAM.CREATE.S", stream(json!({&key: value}))), &key);
    }
    for subject in ["$LC.loss", "$JS.ACK.>"] {
        let refusal = js.try_api("STREAM.CREATE.S", stream(json!({"subjects": [subject]})));
        assert_names(&refusal, "the server's own");
    }
    assert_names(&js.try_api("STREAM.CREATE.S", stream(json!({"subjects": [">"]}))), "no-ack");
    assert_names(
        &js.try_api("STREAM.CREATE.S", stream(json!({"description": "x".repeat(4097)}))),
        "4096",
    );
    let metadata = json!({"metadata": {"a": "x".repeat(128 << 10)}});
    assert_names(&js.try_api("STREAM.CREATE.S", stream(metadata)), "128 KiB");
    js.add_stream(json!({"compression": "none", "consumer_limits": {}, "allow_msg_ttl": false}));
    for (key, value) in each(json!({
        "rate_limit_bps": 8, "sample_freq": "10%", "pause_until": "2100-01-01T00:00:00Z",
        "priority_groups": ["a"], "num_replicas": 3, "deliver_subject": "$JS.API.STREAM.PURGE.S",
    })) {
        assert_names(&js.try_api("CONSUMER.CREATE.S.C", consumer(json!({&key: value}))), &key);
    }
    for verb in ["STREAM.SNAPSHOT.S", "STREAM.RESTORE.T", "CONSUMER.PAUSE.S.C"] {
        assert_names(&js.try_api(verb, Value::Null), "does not support");
    }
    assert_names(&js.store_with("a", "Nats-TTL: 5s"), "Nats-TTL");
    assert_names(&js.try_api("STREAM.MSG.GET.S", json!({"seq": 1, "batch": 2})), "batch");
    js.add_consumer(json!({}));
    js.pull(json!({"batch": 1, "group": "a"}));
    assert!(status(&js.next()).contains("does not support group"));
    assert_eq!(js.extent(), [0, 0, 0]);
}

#[test]
fn the_servers_limits_name_their_settings() {
    let site = Site::start(&["--max-memory-store=1000", "--max-file-store=1000"]);
    let js = &mut site.client();
    for (storage, setting) in [("memory", "max_memory_store"), ("file", "max_file_store")] {
        let greedy = stream(json!({"storage": storage, "max_bytes": 1001}));
        assert_names(&js.try_api("STREAM.CREATE.S", greedy), setting);
        js.add_stream(json!({"storage": storage}));
        js.store_many(1, 600);
        let refusal = js.request("s.a", [0; 600]).json();
        assert_eq!(codes(&refusal), "503/10023");
        assert_names(&refusal, setting);
        js.api("STREAM.PURGE.S", Value::Null);
        js.store_many(1, 600);
        js.api("STREAM.DELETE.S", Value::Null);
    }
}

#[test]
fn no_request_upsets_the_store() {
    let site = Site::start(&[]);
    let js = &mut site.client();
    let mut random = fastrand::Rng::with_seed(5);
    let values = [json!(-1), json!(1), json!(i64::MAX), json!(u64::MAX), json!("é\n"), json!(true)];
    let keys = "seq keep offset filter subjects_filter deleted_details batch expires max_bytes \
        no_wait idle_heartbeat max_msgs max_age max_msgs_per_subject duplicate_window ack_wait \
        opt_start_seq max_deliver max_ack_pending inactive_threshold max_expires last_by_subj";
    let keys: Vec<_> = keys.split(' ').collect();
    let verbs = "STREAM.UPDATE.S STREAM.INFO.S STREAM.PURGE.S STREAM.NAMES STREAM.MSG.GET.S \
        STREAM.MSG.DELETE.S CONSUMER.CREATE.S.C CONSUMER.MSG.NEXT.S.C CONSUMER.LIST.S DIRECT.GET.S";
    let verbs: Vec<_> = verbs.split(' ').collect();
    js.connection.send("SUB junk junk\r\n");
    for _ in 0..40 {
        js.add_stream(json!({"storage": "memory", "allow_direct": true}));
        for _ in 0..150 {
            let key = *random.choice(&keys).unwrap();
            let mut body = json!({key: random.choice(&values), "storage": "memory"});
            body["ack_policy"] = "explicit".into();
            if key == "opt_start_seq" {
                body["deliver_policy"] = "by_start_sequence".into();
            }
            let verb = random.choice(&verbs).unwrap();
            let body = if verb.contains("CREATE") { consumer(body) } else { stream(body) };
            js.connection.publish(&format!("$JS.API.{verb} junk"), body.to_string());
            js.connection.publish("s.a", "");
            let seq = random.choice([0, 1, 7, u64::MAX]).unwrap();
            let word =
                random.choice(["", "+WPI", "+NXT {", r#"-NAK {"delay":9223372036854775807}"#]);
            js.connection.publish(&format!("$JS.ACK.S.C.1.{seq}.1.1.1 junk"), word.unwrap());
        }
        js.api("STREAM.DELETE.S", Value::Null);
    }
    assert_eq!(site.server.get("/healthz").0, 200);
}

#[test]
fn a_stream_of_everything_records_neither_the_api_nor_what_the_store_sends() {
    let site = Site::start(&[]);
    let js = &mut site.client();
    js.add_stream(json!({"subjects": [">"], "no_ack": true}));
    js.connection.publish("a.b", "");
    js.add_consumer(json!({"ack_policy": "explicit"}));
    js.pull(json!(100));
    let delivery = js.next();
    js.ack(&delivery, "");
    let info = js.api("STREAM.INFO.S", json!({"subjects_filter": ">"}));
    assert_eq!(info["state"]["subjects"], json!({"a.b": 1}));
}
