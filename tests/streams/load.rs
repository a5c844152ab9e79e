//! Feeds, floods and stalled clients.

use std::net::UdpSocket;

use labelcast::{Config, Engine};
use serde_json::{Value, json};

use crate::common::{mold, unused_address, wait_until};
use crate::kit::{Client, INBOX, Site, assert_has, codes, consumer, losses, numbers, seqs, status};

#[test]
fn a_stream_records_a_feed_and_the_monitor_shows_it() {
    let address = unused_address();
    let site = Site::start(&[&format!("--feed=mold://{address}")]);
    let js = &mut site.client();
    js.add_stream(json!({}));
    js.add_consumer(json!({"deliver_subject": INBOX}));
    let sender = UdpSocket::bind("127.0.0.1:0").unwrap();
    sender.send_to(&mold::packet("day", 1, &["s.a 1", "t.a 2", "s.b 3"]), address).unwrap();
    // What the feed loses is not the stream's to count.
    sender.send_to(&mold::packet("day", 9, &["s.a 9"]), address).unwrap();
    let lines: Vec<_> = js.take(3).iter().map(|delivery| delivery.line()).collect();
    assert_eq!(lines, ["s.a 1", "s.b 3", "s.a 9"]);

    let page = |site: &Site| serde_json::from_str::<Value>(&site.server.get("/streams").1).unwrap();
    let expected = json!({
        "name": "S", "storage": "file", "messages": 3, "subjects": 2, "first_seq": 1,
        "last_seq": 3, "consumers": 1, "missed": 0, "failing": false,
    });
    assert_has(&page(&site)["streams"][0], expected);
    assert_eq!(site.server.metric(r#"stream_recorded_total stream="S""#), 3);
    js.api("STREAM.DELETE.S", Value::Null);
    assert_eq!(page(&site)["streams"], json!([]));
}

#[test]
fn a_request_sees_what_its_client_published_before() {
    let site = Site::start(&["--workers=2"]);
    let js = &mut site.client();
    js.add_stream(json!({}));
    js.add_consumer(json!({}));
    for round in 1..=20 {
        js.connection.send("PUB s.a 0\r\n\r\n".repeat(999));
        match round % 2 {
            0 => assert_eq!(js.state()["messages"], round * 999),
            _ => assert_eq!(seqs(&js.fetch()).last(), Some(&(round * 999))),
        }
    }
}

#[test]
fn a_recorder_that_overflows_counts_what_it_missed_and_refuses_publishes() {
    const BURST: usize = 500;
    let mut site = Site::start(&["--client-buffer=256KiB"]);
    let mut js = site.client();
    js.add_stream(json!({}));
    // Each message is tried on each filter, up to the last, so the recorder cannot keep up.
    let others = (0..200).map(|index| format!("*.*.{index}"));
    let filters: Vec<_> = others.chain(["s.a.b".into()]).collect();
    js.add_consumer(json!({"filter_subjects": filters}));
    let mut publisher = js.neighbour();
    let burst = format!("PUB s.a.b answer 1000\r\n{}\r\n", "x".repeat(1000)).repeat(BURST);
    let (mut stored, mut missed) = (0, 0);
    wait_until("it overflows", || {
        publisher.send(&burst);
        for _ in 0..BURST {
            match js.answer().json() {
                refusal if codes(&refusal) == "503/10077" => missed += 1,
                ack => stored += u64::from(ack["seq"] == stored + 1),
            }
        }
        missed > 0
    });
    assert_has(&js.state(), json!({"messages": stored, "missed": missed}));
    site.server.wait_for_metric("stream_missed_total", missed);
    site.server.process.logged_after("a stream missed messages");
    let mut js = site.restart(libc::SIGTERM);
    assert_eq!(js.state()["missed"], missed);
    js.store("a.b");
    let holes = js.fetch().iter().map(losses).filter(|it| !it.is_null()).collect::<Vec<_>>();
    assert_eq!(holes.iter().map(|it| it[0]["messages"].as_u64().unwrap()).sum::<u64>(), missed);
}

#[test]
fn an_acknowledgement_that_overflows_gets_nothing_that_passes_for_a_receipt() {
    const BURST: usize = 250;
    let site = Site::start(&["--client-buffer=256KiB"]);
    let js = &mut site.client();
    js.add_stream(json!({}));
    // The store compares every pair of these, and falls behind.
    let filters: Vec<_> = (0..1000).map(|index| format!("s.a.{index}")).collect();
    let slow = consumer(json!({"filter_subjects": filters})).to_string();
    let blank = " ".repeat(1000);
    let pair = format!(
        "PUB $JS.ACK.S.none.1.1.1.1.1 {INBOX} 1000\r\n{blank}\r\n\
         PUB $JS.API.STREAM.NAMES answer 1000\r\n{blank}\r\n"
    );
    let mut publisher = js.neighbour();
    wait_until("it overflows", || {
        publisher.publish("$JS.API.CONSUMER.CREATE.S.C nowhere", &slow);
        publisher.send(pair.repeat(BURST));
        let (mut answered, mut is_refused) = (0, false);
        while answered < BURST {
            let message = js.connection.message();
            if message.sid == INBOX {
                assert_eq!((status(&message), message.text()), ("503", ""));
            } else {
                answered += 1;
                is_refused |= codes(&message.json()) == "503/10077";
            }
        }
        is_refused
    });
}

#[test]
fn a_refusal_that_nobody_can_be_told_of_counts_as_missed() {
    let site = Site::start(&[]);
    let js = &mut site.client();
    js.add_stream(json!({"max_msgs": 1, "discard": "new"}));
    js.connection.send("PUB s.a 0\r\n\r\n".repeat(3));
    js.request("s.a", "");
    assert_has(&js.state(), json!({"messages": 1, "missed": 2}));
    site.server.wait_for_metric("stream_refused_total", 1);
}

#[test]
fn a_replay_waits_for_a_stalled_client_and_delays_no_other() {
    const COUNT: usize = 3000;
    let site = Site::start(&["--client-buffer=1MiB"]);
    let js = &mut site.client();
    js.add_stream(json!({}));
    (0..COUNT / 50).for_each(|_| js.store_many(50, 10_000));
    let mut stalled = js.neighbour();
    stalled.subscribe("stalled", "1");
    let body = json!({"stream_name": "S", "config": {"name": "P", "deliver_subject": "stalled"}});
    js.api("CONSUMER.CREATE.S.P", body);

    js.add_consumer(json!({}));
    js.pull(json!(COUNT));
    assert!(seqs(&js.take(COUNT)).into_iter().eq(1..=COUNT as u64));
    assert_ne!(js.api("CONSUMER.INFO.S.P", Value::Null)["num_pending"], 0);
    (1..=COUNT as u64).for_each(|seq| assert_eq!(numbers(&stalled.message())[1], seq));
}

#[test]
fn a_page_of_subjects_arrives_whole_and_other_requests_pass_it() {
    let directory = tempfile::tempdir().unwrap();
    let config = Config::new().listen("127.0.0.1:0".parse().unwrap()).store(directory.path());
    let engine = Engine::start(config).unwrap();
    let js = &mut Client::connect(engine.client_address().unwrap());
    js.add_stream(json!({"storage": "memory"}));
    let mut publisher = engine.publisher().unwrap();
    (0..100_002).for_each(|index| publisher.publish(&format!("s.{index:06}"), b"").unwrap());
    assert_eq!(js.state()["num_subjects"], 100_002);

    let request = |verb, reply, body: &str| {
        format!("PUB $JS.API.{verb} {reply} {}\r\n{body}\r\n", body.len())
    };
    let page = request("STREAM.INFO.S", INBOX, r#"{"subjects_filter":">","offset":1}"#);
    js.connection.send(page + &request("STREAM.MSG.GET.S", INBOX, r#"{"seq":1}"#));
    assert_eq!(js.next().json()["message"]["seq"], 1);
    let page = js.next();
    assert!(page.payload.len() > 1 << 20);
    let page = page.json();
    assert_has(&page, json!({"total": 100_002, "offset": 1, "limit": 100_000}));
    let subjects = page["state"]["subjects"].as_object().unwrap();
    assert!(subjects.keys().cloned().eq((1..=100_000).map(|index| format!("s.{index:06}"))));
}

#[test]
fn an_idle_store_sleeps() {
    let site = Site::start(&[]);
    let js = &mut site.client();
    js.add_stream(json!({}));
    js.add_consumer(json!({"ack_policy": "explicit"}));
    js.store("a");
    js.pull(json!(2));
    js.next();
    let activity = || {
        let process = &site.server.process;
        let fields = ["Name", "State", "voluntary_ctxt_switches"];
        let [names, states, switches] = fields.map(|field| process.thread_status(field));
        let store = names.iter().position(|name| name == "lc-store").unwrap();
        (states[store].starts_with('S'), switches[store].clone())
    };
    wait_until("it sleeps through half a second", || {
        let before = activity();
        std::thread::sleep(std::time::Duration::from_millis(500));
        before.0 && activity() == before
    });
}
