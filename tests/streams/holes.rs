//! What a stream is missing, and how its consumers are told.

use std::process::Output;

use async_nats::jetstream::consumer::PullConsumer;
use futures::StreamExt;
use serde_json::{Value, json};

use crate::common::{Server, block_on_tokio, labelcast, wait_until};
use crate::kit::{Client, Feed, INBOX, MINUTE, Site, assert_has, codes, losses, numbers, stream};

const SIGNALS: [libc::c_int; 2] = [libc::SIGTERM, libc::SIGKILL];

fn gap(first: u64, messages: u64) -> Value {
    json!({"cause": "gap", "feed": "f", "session": "day", "first": first, "messages": messages})
}

fn uncounted() -> Value {
    json!({"cause": "unrecorded", "stream": "S"})
}

#[track_caller]
fn await_last(js: &mut Client, seq: u64) {
    wait_until("it is recorded", || js.state()["last_seq"] == seq);
    // Only a message that is on disk can be fetched.
    js.api("STREAM.MSG.GET.S", json!({"seq": seq}));
}

fn told(js: &mut Client) -> Vec<Value> {
    js.fetch().iter().map(losses).collect()
}

fn run(site: &Site, line: &str) -> Output {
    let server = format!("--server={}", site.server.address);
    let output = labelcast().args(line.split(' ')).arg(server).output().unwrap();
    assert!(output.status.success(), "{line}: {output:?}");
    output
}

#[test]
fn the_next_delivery_tells_of_a_gap_whatever_lay_between() {
    for storage in ["file", "memory"] {
        let feed = Feed::new();
        let site = Site::start(&[&feed.flag()]);
        let js = &mut site.client();
        js.add_stream(json!({"storage": storage}));
        js.add_consumer(json!({"filter_subject": "s.a", "deliver_subject": INBOX}));
        feed.send(1, &["s.a 1", "s.b 2"]);
        feed.send(10, &["s.b 10"]);
        feed.send(12, &["t.a 12", "s.b 13", "s.a 14", "s.a 15"]);
        let pushed = js.take(3);
        assert_eq!(
            Vec::from_iter(pushed.iter().map(losses)),
            [json!(null), json!([gap(3, 7), gap(11, 1)]), json!(null)]
        );
        assert_eq!(numbers(&pushed[1])[..3], [1, 5, 2]);
        assert_has(
            &js.state(),
            json!({"messages": 6, "last_seq": 6, "num_deleted": null, "missed": null}),
        );
        assert_eq!(js.api("STREAM.MSG.GET.S", json!({"seq": 3}))["message"]["hdrs"], Value::Null);
        assert_eq!(site.server.metric(r#"stream_notices_total stream="S""#), 2);
    }
}

#[test]
fn a_hole_outlives_its_neighbours_and_the_server_and_comes_with_each_redelivery() {
    for signal in SIGNALS {
        let feed = Feed::new();
        let mut site = Site::start(&[&feed.flag()]);
        let mut js = site.client();
        js.add_stream(json!({"max_msgs": 2}));
        js.add_consumer(
            json!({"ack_policy": "explicit", "ack_wait": MINUTE, "headers_only": true}),
        );
        feed.send(1, &["s.a 1"]);
        feed.send(9, &["s.a 9", "s.a 10", "s.a 11", "s.a 12"]);
        await_last(&mut js, 5);

        let mut js = site.restart(signal);
        let first = js.fetch();
        assert_eq!((losses(&first[0]), losses(&first[1])), (json!([gap(2, 7)]), json!(null)));
        assert_eq!(first[0].header("Nats-Msg-Size"), Some("2"));
        js.ack(&first[1], "");

        let mut js = site.restart(signal);
        js.ack(&first[0], "-NAK");
        let again = js.fetch();
        assert_eq!((numbers(&again[0])[0], losses(&again[0])), (2, json!([gap(2, 7)])));
        feed.send(13, &["s.a 13"]);
        await_last(&mut js, 6);
        assert_eq!(told(&mut js), [json!(null)]);
    }
}

#[test]
fn a_restart_says_how_many_numbers_it_missed() {
    for signal in SIGNALS {
        let feed = Feed::new();
        let mut site = Site::start(&[&feed.flag()]);
        let mut js = site.client();
        js.add_stream(json!({}));
        js.add_consumer(json!({}));
        feed.send(1, &["s.a 1", "s.a 2"]);
        await_last(&mut js, 2);
        let mut js = site.restart(signal);
        feed.send(103, &["s.a 103"]);
        await_last(&mut js, 3);
        let mut missed = gap(3, 100);
        (missed["cause"], missed["stream"]) = (json!("unrecorded"), json!("S"));
        assert_eq!(told(&mut js), [json!(null), json!(null), json!([missed])]);
    }
}

#[test]
fn one_feed_that_goes_on_unbroken_says_nothing_of_another() {
    for signal in SIGNALS {
        let (feed, other) = (Feed::new(), Feed::new());
        let mut site = Site::start(&[&feed.flag(), &other.flag().replace("name=", "name=other")]);
        let mut js = site.client();
        js.add_stream(json!({}));
        js.add_consumer(json!({}));
        feed.send(1, &["s.a 1"]);
        await_last(&mut js, 1);
        let mut js = site.restart(signal);
        feed.send(2, &["s.a 2"]);
        await_last(&mut js, 2);
        assert_eq!(told(&mut js), [json!(null), json!([uncounted()])]);
    }
}

#[test]
fn a_stream_of_part_of_a_feed_is_told_of_a_restart_unless_the_feed_went_on_unbroken() {
    for (signal, next, expected) in [
        (libc::SIGTERM, 6, json!(null)),
        (libc::SIGTERM, 7, json!([uncounted()])),
        (libc::SIGKILL, 6, json!([uncounted()])),
    ] {
        let feed = Feed::new();
        let mut site = Site::start(&[&feed.flag()]);
        let mut js = site.client();
        js.add_stream(json!({}));
        js.add_consumer(json!({}));
        feed.send(1, &["s.a 1", "t.a 2", "s.a 3", "t.a 4", "t.a 5"]);
        await_last(&mut js, 2);
        let mut js = site.restart(signal);
        feed.send(next, &["t.a", "s.a"]);
        await_last(&mut js, 3);
        assert_eq!(told(&mut js), [json!(null), json!(null), expected], "{signal} {next}");
    }
}

#[test]
fn acknowledged_publishes_have_no_hole_unless_a_power_cut_could_take_them() {
    for (interval, signal, is_told) in [
        ("0s", libc::SIGTERM, false),
        ("0s", libc::SIGKILL, false),
        ("1h", libc::SIGTERM, false),
        ("1h", libc::SIGKILL, true),
    ] {
        let feed = Feed::new();
        let mut site = Site::start(&[&feed.flag(), &format!("--store-sync-interval={interval}")]);
        let mut js = site.client();
        js.add_stream(json!({}));
        js.add_consumer(json!({}));
        js.store("a");
        let mut listener = js.neighbour();
        listener.subscribe("$LC.loss", "1");
        [1, 9].into_iter().for_each(|number| feed.send(number, &["t.a"]));
        assert_eq!(listener.message().json(), gap(2, 7));
        js.store("b");
        let mut js = site.restart(signal);
        js.store("c");
        let last = if is_told { json!([uncounted()]) } else { json!(null) };
        assert_eq!(told(&mut js), [json!(null), json!(null), last], "{interval} {signal}");
    }
}

#[test]
fn plain_publishes_may_have_been_missed_in_any_restart() {
    let mut site = Site::start(&[]);
    let mut js = site.client();
    js.add_stream(json!({}));
    js.add_consumer(json!({}));
    js.connection.publish("s.a", "");
    await_last(&mut js, 1);
    site.restart(libc::SIGTERM);
    let mut js = site.restart(libc::SIGKILL);
    js.store("b c");
    assert_eq!(told(&mut js), [json!(null), json!([uncounted()]), json!(null)]);
}

#[test]
fn an_outage_of_a_mount_is_a_hole() {
    let mut below = Server::start(&[]);
    let site = Site::start(&[&format!("--mount=s={}", below.url())]);
    let js = &mut site.client();
    js.add_stream(json!({}));
    js.add_consumer(json!({"deliver_policy": "new", "filter_subject": "s.after"}));
    let mut publisher = below.connect();
    wait_until("the mount carries the stream's subjects", || {
        publisher.publish("a", "");
        js.state()["messages"] != 0
    });
    js.store("after");
    js.fetch();
    let mut listener = js.neighbour();
    listener.subscribe("$LC.loss", "1");
    below.stop(libc::SIGKILL);
    let outage = listener.message().json();
    assert_has(&outage, json!({"cause": "outage", "mount": "s"}));
    // The request waits for the recorder, so that the publish follows the notice.
    js.state();
    js.store("after");
    assert_eq!(told(js), [json!([outage])]);
}

#[test]
fn a_publisher_cannot_forge_a_hole() {
    let js = &mut Client::with_labelcast();
    js.add_stream(json!({}));
    js.add_consumer(json!({}));
    js.store_with("a", r#"LC-Loss: [{"cause":"reset"}]"#);
    assert_eq!(told(js), [json!(null)]);
}

#[test]
fn positions_are_stored_where_the_metadata_asks() {
    let feed = Feed::new();
    let mut site = Site::start(&[&feed.flag()]);
    let mut js = site.client();
    let metadata = |value| json!({"metadata": {"labelcast.positions": value}, "max_msg_size": 8});
    let refusal = js.try_api("STREAM.CREATE.S", stream(metadata("yes")));
    assert_eq!(codes(&refusal), "500/10052");
    assert!(refusal["error"]["description"].as_str().unwrap().contains(r#"give "on" or "off""#));

    js.add_stream(metadata("on"));
    js.add_consumer(json!({}));
    let mut js = site.restart(libc::SIGTERM);
    feed.send(7, &["s.a 7"]);
    await_last(&mut js, 1);
    js.store("b");
    js.api("STREAM.UPDATE.S", stream(metadata("off")));
    feed.send(8, &["s.a 8"]);
    await_last(&mut js, 3);
    let stored = js.fetch();
    assert!(stored[0].header("LC-Position").unwrap().starts_with("f day 7 "));
    assert!(stored[0].header("LC-Time").unwrap().parse::<u64>().unwrap() > 1 << 60);
    assert_eq!((&*stored[1].headers, &*stored[2].headers), ("", ""));
}

#[test]
fn the_commands_and_a_stock_library_show_holes_and_positions() {
    let feed = Feed::new();
    let site = Site::start(&[&feed.flag()]);
    let added = run(&site, "stream add S s.> --positions").stdout;
    assert!(String::from_utf8(added).unwrap().contains("positions"));
    feed.send(1, &["s.a 1"]);
    feed.send(9, &["s.a 9"]);

    let Output { stdout, stderr, .. } = run(&site, "sub --stream S --durable A --count 2 s.>");
    assert_eq!(stdout, b"s.a 1\ns.a 9\n");
    assert!(String::from_utf8(stderr).unwrap().contains("lost 7 messages in a gap on feed f"));
    let json = run(&site, "sub --stream S --durable B --count 2 --json s.>").stdout;
    let lines: Vec<Value> =
        str::from_utf8(&json).unwrap().lines().map(|it| it.parse().unwrap()).collect();
    assert_eq!(lines[1], json!({"label": "$LC.loss", "loss": gap(2, 7)}));
    assert_eq!((lines.len(), &lines[2]["sequence"]), (3, &json!(2)));

    site.client().add_consumer(json!({"ack_policy": "explicit"}));
    let headers = block_on_tokio(async {
        let js = async_nats::jetstream::new(async_nats::connect(site.server.url()).await.unwrap());
        let consumer: PullConsumer = js.get_consumer_from_stream("C", "S").await.unwrap();
        let mut messages = consumer.messages().await.unwrap().skip(1);
        messages.next().await.unwrap().unwrap().message.headers.unwrap()
    });
    assert_eq!(
        headers.get("LC-Loss").unwrap().as_str().parse::<Value>().unwrap(),
        json!([gap(2, 7)])
    );
    assert!(headers.get("LC-Position").unwrap().as_str().starts_with("f day 9 "));
}
