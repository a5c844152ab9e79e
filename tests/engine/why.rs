//! `labelcast why`, `/subsz` and `/connz?subs`.

use std::collections::BTreeSet;
use std::net::TcpListener;

use labelcast::{Config, Engine, User};
use serde_json::{Value, json};

use crate::common::{
    Connection, NatsServer, Server, get, labelcast, mold, wait_until, with_network,
};
use crate::monitor::{HOSTILE_NAME, connect_as, json, stall};
use crate::queue::QueueClient;
use crate::security_kit::{PASSWORD, connect_with, credentials, listening, patterns};

fn why(monitor: impl ToString, arguments: &[&str]) -> (Option<i32>, String) {
    let output = labelcast()
        .args(["why", "--monitor", &monitor.to_string()])
        .args(arguments)
        .output()
        .unwrap();
    (output.status.code(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

fn answer(monitor: impl ToString, arguments: &[&str]) -> Value {
    let (status, text) = why(monitor, &[arguments, &["--json"]].concat());
    assert_eq!(status, Some(0), "{text}");
    text.parse().unwrap()
}

/// Those of an answer, or of one of its clients.
fn reasons(of: &Value) -> String {
    let all = of["reasons"].as_array().unwrap().iter();
    all.map(|it| it["reason"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
}

#[test]
fn each_client_that_gets_nothing_has_its_own_reason() {
    let users = [
        User::new("all", PASSWORD),
        User::new("barred", PASSWORD).deny_subscribe(patterns("px.AAPL")),
        User::new("narrow", PASSWORD).allow_subscribe(patterns("px.AAPL px.IBM")),
    ];
    let config =
        users.into_iter().fold(listening(), Config::user).monitor(([127, 0, 0, 1], 0).into());
    let engine = Engine::start(config.clone()).unwrap();
    let monitor = engine.monitor_address().unwrap();
    let cases = [
        ("right", "all", "SUB px.* 1", "", "gets it whenever it comes"),
        ("typo", "all", "SUB px.APPL 1", "typo", "px.APPL may be a typo for px.AAPL"),
        ("glob", "all", "SUB px.AA* 1", "glob", "subscribe to $LC.match.px.AA*"),
        ("other", "all", "SUB px.MSFT 1", "not_subscribed", "no subscription that matches"),
        ("ann", "barred", "SUB px.* 1", "permission", "its user \"barred\" has no permission"),
        ("bob", "narrow", "SUB px.* 1", "refused", "subscribe to $LC.match.px.*"),
        ("member", "all", "SUB px.AAPL workers 1", "queue_group", "\"workers\""),
        ("screen", "all", "SUB $LC.every.1s.px.A* 1", "interval", "only the newest"),
        (
            "tagged",
            "all",
            "SUB q 1\r\nPUB $LC.add.t q 7\r\npx.aapl",
            "typo",
            "px.aapl in the tag \"t\"",
        ),
        ("broken", "all", "SUB q 1\r\nPUB $LC.add.t q 8\r\npx..AAPL", "refused", "line 1: "),
    ];
    let _clients = cases.map(|(name, user, operations, ..)| {
        let mut client =
            connect_with(&engine, &format!("\"name\":\"{name}\",{}", credentials(user, PASSWORD)));
        client.send(format!("{operations}\r\n"));
        client.frames_until_pong();
        client
    });
    let all = answer(monitor, &["px.AAPL"]);
    assert_eq!(all["num_subscriptions"], 4);
    for (client, (name, _, _, reason, words)) in
        all["clients"].as_array().unwrap().iter().zip(cases)
    {
        assert_eq!((client["name"].as_str(), &*reasons(client)), (Some(name), reason));
        assert_eq!(client["receives"], ["", "queue_group", "interval"].contains(&reason), "{name}");
        for chosen in [name, &client["cid"].to_string()] {
            let (_, text) = why(monitor, &["px.AAPL", "--client", chosen]);
            assert!(text.contains(words) && !text.contains("--client"), "{text}");
        }
    }
    assert_eq!(
        reasons(&answer(monitor, &["px.AAPL", "--client=nobody"])),
        "not_carried not_connected"
    );
    assert_eq!(why(monitor, &["px..AAPL"]).0, Some(2));
    assert!(
        matches!(why(monitor, &["px.*"]), (Some(2), text) if text.contains("without wildcards"))
    );

    engine.reload(config).unwrap();
    assert!(why(monitor, &["px.AAPL", "--client=bob"]).1.contains("have it subscribe again"));
}

#[test]
fn a_silent_feed_and_a_label_that_never_came_are_told_apart() {
    with_network(|network| {
        let [busy, silent] = [network.group(), network.group()];
        let feeds = [
            busy.url("mold", "name=busy&max_silence=1h"),
            silent.url("mold", "name=quiet&max_silence=1h"),
        ];
        let server =
            Server::start(&["--feed", &feeds[0], "--feed", &feeds[1], "--history-buffer=1MiB"]);
        busy.send(mold::packet("S", 1, &["px.AAPL 1", "px.IBM 2", "px.AAPL 3"]));
        server.wait_for_metric("messages_total", 3);
        let carried = answer(server.monitor, &["px.AAPL"]);
        assert_eq!(
            (&carried["carried"]["feed"], &carried["carried"]["messages"]),
            (&json!("busy"), &json!(2))
        );
        assert_eq!(reasons(&carried), "");
        assert_eq!(reasons(&answer(server.monitor, &["px.MSFT"])), "feed_silent not_carried");
        assert!(why(server.monitor, &["px.MSFT"]).1.contains("the feed \"quiet\" is silent"));

        silent.send(mold::heartbeat("S", 1));
        server.wait_for_metric("feed_datagrams_total", 2);
        assert_eq!(reasons(&answer(server.monitor, &["px.MSFT"])), "not_carried");
        for near in ["AAPL", "px.APPL", "px.AAPL.x"] {
            let (_, text) = why(server.monitor, &[near]);
            assert!(
                text.contains("has never come") && text.contains("have come: px.AAPL"),
                "{text}"
            );
        }

        // Once the history has been overwritten, it can no longer say "never".
        for number in 4..1500 {
            busy.send(mold::packet("S", number, &[format!("px.IBM {number:01000}")]));
            if number % 20 == 19 {
                server.wait_for_metric("messages_total", number);
            }
        }
        let (_, text) = why(server.monitor, &["px.AAPL"]);
        assert!(text.contains("no feed has carried the label in the last"), "{text}");
        assert_eq!(answer(server.monitor, &["px.IBM"])["carried"]["feed"], "busy");
    });
}

#[test]
fn a_missing_link_and_a_mount_that_is_down_are_named() {
    let nobody = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("nats://{}", nobody.local_addr().unwrap());
    let server = Server::start(&[&format!("--leaf={url}"), &format!("--mount=site.ny={url}")]);
    wait_until("it dials", || server.metric("links_missing") == 1);
    assert_eq!(reasons(&answer(server.monitor, &["site.nyc.a"])), "link_missing not_carried");
    assert_eq!(
        reasons(&answer(server.monitor, &["site.ny.a"])),
        "link_missing mount_down not_carried"
    );
    assert!(
        why(server.monitor, &["a"]).1.contains(&format!("the link to the hub {url} is missing"))
    );

    let hub = Server::start(&["--leaf-listen=127.0.0.1:0"]);
    let leaf = Server::start(&[
        "--name=south",
        "--leaf",
        &hub.process.logged_after("accepting leaves address="),
    ]);
    let mut client = leaf.connect();
    client.subscribe("px.*", "1");
    wait_until("the hub names the leaf", || {
        why(hub.monitor, &["px.A"]).1.contains("link \"south\": px.*")
    });
    drop(leaf);
    wait_until("the hub misses the leaf", || {
        why(hub.monitor, &["px.A"]).1.contains("the link from the leaf \"south\" ended")
    });
}

#[test]
fn a_last_value_or_a_count_shows_that_a_label_has_come() {
    let server = Server::start(&["--last-values=kept"]);
    let mut client = server.connect();
    client.subscribe("heard", "1");
    ["kept", "heard"].iter().for_each(|label| client.publish(label, ""));
    client.message();
    server.wait_for_metric("last_values", 1);
    assert!(why(server.monitor, &["kept"]).1.contains("since its last value is"));
    assert!(why(server.monitor, &["heard"]).1.contains("has had 1 of its messages"));
}

#[test]
fn long_subjects_make_short_pages() {
    let server = Server::start(&[]);
    let (mut client, long) = (server.connect(), "x".repeat(3000));
    client.send((0..2000).map(|sid| format!("SUB {long} {sid}\r\n")).collect::<String>());
    client.expect_nothing();
    let page = json(&server, "/subsz?subs=1&limit=4096");
    let listed = page["subscriptions_list"].as_array().unwrap().len();
    assert!((1300..1400).contains(&listed) && page["limit"] == listed, "{listed}");
}

#[test]
fn a_slow_client_is_named_while_it_lags_and_after_it_is_closed() {
    let server = Server::start(&["--client-buffer=1MiB"]);
    let mut closed = connect_as(&server, "closed");
    closed.subscribe("bulk", "1");
    let _stalled = stall(&server, &[HOSTILE_NAME]);
    let mut publisher = server.connect();
    wait_until("it is closed", || {
        (0..32).for_each(|_| publisher.publish("bulk", [b'x'; 16 << 10]));
        server.metric("connections_closed_total reason=\"slow\"") == 1
    });
    for (name, receives) in [(HOSTILE_NAME, true), ("closed", false)] {
        let all = answer(server.monitor, &["bulk"]);
        let client =
            all["clients"].as_array().unwrap().iter().find(|it| it["name"] == name).unwrap();
        assert_eq!((&*reasons(client), &client["receives"]), ("slow", &json!(receives)));
    }
    let (_, text) = why(server.monitor, &["bulk"]);
    assert!(
        text.contains("closed as slow") && text.lines().all(|it| !it.contains(char::is_control)),
        "{text:?}"
    );
}

#[test]
fn subscriptions_are_listed_as_nats_server_lists_them() {
    let Some(reference) = NatsServer::start_with(&["-m", "-1"]) else { return };
    let server = Server::start(&[]);
    let monitor = reference.process.logged_after("http monitor on ").parse().unwrap();
    let [theirs, ours] = [(reference.address, monitor), (server.address, server.monitor)].map(|(address, monitor)| {
        let mut client = Connection::connect(address);
        client.send("SUB a.* 1\r\nSUB a.b g 2\r\nSUB c 3\r\nUNSUB 1 5\r\nPUB a.b 0\r\n\r\nPUB a.c 0\r\n\r\n");
        client.drain();
        let list = |path, pointer| {
            let page: Value = get(monitor, path).1.parse().unwrap();
            let fields = |it: &Value| match it.as_str() {
                Some(subject) => subject.to_owned(),
                None => json!(["subject", "qgroup", "sid", "msgs", "max"].map(|key| &it[key])).to_string(),
            };
            page.pointer(pointer).unwrap().as_array().unwrap().iter().map(fields).collect::<BTreeSet<_>>()
        };
        [
            list("/subsz?subs=1&test=a.b", "/subscriptions_list"),
            list("/connz?subs=1", "/connections/0/subscriptions_list"),
            list("/connz?subs=detail", "/connections/0/subscriptions_list_detail"),
        ]
    });
    assert_eq!(ours, theirs);
    assert_eq!(ours.map(|list| list.len()), [2, 3, 3]);
}

#[test]
fn pages_cover_every_subscription_and_pattern_once() {
    let server = Server::start(&[]);
    let _clients = [0, 2500, 1].map(|count| {
        let mut client = server.connect();
        client.send((0..count).map(|sid| format!("SUB s.{sid} {sid}\r\n")).collect::<String>());
        client.expect_nothing();
        client
    });
    let mut tagged = QueueClient::connect(&server);
    for tag in ["a", "b"] {
        tagged.change(
            &format!("add.{tag}"),
            (0..700).map(|n| format!("{tag}.{n}\n")).collect::<String>(),
        );
    }
    let mut seen = BTreeSet::new();
    for offset in (0..2600).step_by(700) {
        let page = json(&server, &format!("/subsz?subs=1&limit=700&offset={offset}"));
        assert_eq!((&page["total"], &page["num_subscriptions"]), (&json!(2503), &json!(3903)));
        for entry in page["subscriptions_list"].as_array().unwrap() {
            assert!(seen.insert(format!("{} {}", entry["cid"], entry["sid"])));
        }
    }
    assert_eq!(seen.len(), 2503);

    let mut patterns = BTreeSet::new();
    for offset in [0, 1024] {
        let entry = json(&server, &format!("/subsz?test=b.7&patterns_offset={offset}"))["subscriptions_list"][0].take();
        assert_eq!((&entry["subject"], &entry["num_patterns"]), (&json!("queue"), &json!(1400)));
        for (tag, texts) in entry["tags"].as_object().unwrap() {
            let mut texts = texts.as_array().unwrap().iter().map(|it| it.as_str().unwrap());
            assert!(texts.all(|text| text.starts_with(tag) && patterns.insert(text.to_owned())));
        }
    }
    assert_eq!(patterns.len(), 1400);
    assert_eq!(answer(server.monitor, &["b.7"])["subscriptions"][0]["tags"], json!({"b": ["b.7"]}));
    assert_eq!(json(&server, "/subsz?subs=1&cid=99")["total"], 0);
}

#[test]
fn beyond_loopback_nothing_shows_a_subscription_until_a_setting_allows() {
    with_network(|network| {
        if !network.has_multicast() {
            return;
        }
        let config = listening().monitor(([0, 0, 0, 0], 0).into());
        let engine = Engine::start(config.clone()).unwrap();
        let monitor = ([127, 0, 0, 1], engine.monitor_address().unwrap().port()).into();
        let mut client = Connection::connect(engine.client_address().unwrap());
        client.send("SUB merger.acme 1\r\nSUB merger..acme 2\r\n");
        client.frames_until_pong();
        let paths = "/subsz?subs=1 /subsz?test=merger.acme /connz?subs=1 /connz?subs=detail /why?label=merger.acme";
        for path in paths.split(' ') {
            let (_, body) = get(monitor, path);
            assert!(
                !body.contains("merger") && body.contains("set monitor_subscriptions"),
                "{path}: {body}"
            );
        }
        let (status, text) = why(monitor, &["merger.acme"]);
        assert!(status == Some(1) && text.contains("set monitor_subscriptions"), "{text}");

        engine.reload(config.monitor_subscriptions(true)).unwrap();
        assert!(paths.split(' ').all(|path| get(monitor, path).1.contains("merger.acme")));
    });
}
