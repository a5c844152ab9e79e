//! The HTTP monitor.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::{Command, Stdio};

use labelcast::{Config, Engine, User};
use serde_json::{Value, json};
use socket2::SockRef;

use crate::common::{
    Connection, PATIENCE, Server, holds_in_time, mold, tool, wait_until, with_network,
};

pub const HOSTILE_NAME: &str = "\x1b[2J\"} 1\n\\\r\0\u{9b}\u{202e}<b>";

#[test]
fn health_is_reported_whatever_other_connections_do() {
    let server = Server::start(&[]);
    let _silent: Vec<_> = (0..100).map(|_| TcpStream::connect(server.monitor).unwrap()).collect();
    for (request, status) in [("\x01\r\n\r\n", "400"), ("POST /healthz HTTP/1.1\r\n\r\n", "405")] {
        let (mut stream, mut response) =
            (TcpStream::connect(server.monitor).unwrap(), String::new());
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.write_all(request.as_bytes()).unwrap();
        stream.read_to_string(&mut response).unwrap();
        assert!(response.starts_with(&format!("HTTP/1.1 {status} ")), "{response}");
    }
    assert_eq!(server.get("/absent").0, 404);
    assert_eq!(server.get("/healthz?probe=1"), (200, r#"{"status":"ok"}"#.into()));
}

#[test]
fn a_web_page_cannot_read_a_monitor_on_loopback_under_its_own_name() {
    let server = Server::start(&[]);
    let own = "127.0.0.1:8222 [::1]:8222 [::ffff:127.0.0.1] LOCALHOST. a.localhost:1 node7:8222";
    let foreign = "a.example a.example.:8222 localhost.example 127.0.0.1.example alocalhost.a";
    for (hosts, status) in [(own, "200"), (foreign, "403")] {
        for host in hosts.split(' ') {
            let mut stream = TcpStream::connect(server.monitor).unwrap();
            stream.set_read_timeout(Some(PATIENCE)).unwrap();
            let request = format!("GET /connz HTTP/1.1\r\nhOST: {host}\r\n\r\n");
            stream.write_all(request.as_bytes()).unwrap();
            let response = std::io::read_to_string(stream).unwrap();
            assert!(response.starts_with(&format!("HTTP/1.1 {status} ")), "{host}: {response}");
            assert_eq!(response.contains("connections"), status == "200");
        }
    }
}

#[test]
fn metrics_follow_the_traffic() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    client.send(
        "SUB a 1\r\nSUB * 2\r\nPUB a 0\r\n\r\nPUB b 0\r\n\r\nPUB c.d 0\r\n\r\nPUB a 0\r\n\r\n",
    );
    client.drain();
    drop(server.connect());
    let expected = [
        ("messages_total", 4),
        ("matches_total", 5),
        ("deliveries_total", 5),
        ("deliveries_lost_total", 0),
        ("subscriptions", 2),
        ("connections_accepted_total", 2),
        ("connections_closed_total reason=\"peer\"", 1),
        ("clients", 1),
    ];
    expected.into_iter().for_each(|(query, value)| server.wait_for_metric(query, value));
}

#[test]
fn metrics_are_prometheus_text_whatever_a_feed_is_called() {
    with_network(|network| {
        let group = network.group();
        let server = Server::start(&["--feed", &group.url("udp", r#"name=a"} 9\n"#)]);
        group.send("a");
        server.wait_for_metric("messages_total", 1);
        let (status, text) = server.get("/metrics");
        assert_eq!(status, 200);
        assert!(
            text.contains("\nlabelcast_feed_datagrams_total{feed=\"a\\\"} 9\\\\n\"} 1\n"),
            "{text}"
        );
        for sample in text.lines().filter(|line| !line.starts_with('#')) {
            let name = sample.split([' ', '{']).next().unwrap();
            let name = name.trim_end_matches("_sum").trim_end_matches("_count");
            assert!(
                name.starts_with("labelcast_") && text.contains(&format!("# TYPE {name} ")),
                "{sample}"
            );
        }
    });
}

pub fn json(server: &Server, path: &str) -> Value {
    let (status, body) = server.get(path);
    assert_eq!(status, 200, "{body}");
    serde_json::from_str(&body).unwrap()
}

/// One field of each entry on a page of `/connz`.
fn connz(server: &Server, query: &str, field: &str) -> Vec<Value> {
    let page = json(server, &format!("/connz?{query}"));
    page["connections"].as_array().unwrap().iter().map(|entry| entry[field].clone()).collect()
}

pub fn connect_as(server: &Server, name: &str) -> Connection {
    Connection::connect_with(server.address, &format!(r#""name":{}"#, json!(name)))
}

/// Clients that have stopped reading, and have each lost messages.
pub fn stall(server: &Server, names: &[&str]) -> Vec<Connection> {
    let subscribe = |name: &&str| {
        let mut client = connect_as(server, name);
        SockRef::from(client.stream()).set_recv_buffer_size(4096).unwrap();
        client.subscribe("$LC.loss", "loss");
        client.subscribe("bulk", "1");
        client
    };
    let stalled = names.iter().map(subscribe).collect();
    let mut publisher = server.connect();
    wait_until("each has lost messages", || {
        (0..32).for_each(|_| publisher.publish("bulk", [b'x'; 16 << 10]));
        publisher.expect_nothing();
        let losses = connz(server, &format!("sort=lost&limit={}", names.len()), "lost_msgs");
        losses.iter().all(|lost| *lost != 0)
    });
    stalled
}

#[track_caller]
fn wait_for_fields(server: &Server, path: &str, pointer: &str, expected: Value) {
    let found = || -> Value {
        let document = json(server, path);
        let object = document.pointer(pointer).unwrap_or(&Value::Null);
        let keys = expected.as_object().unwrap().keys();
        keys.map(|key| (key.clone(), object[key].clone())).collect()
    };
    if !holds_in_time(|| found() == expected) {
        assert_eq!(found(), expected);
    }
}

#[test]
fn the_index_lists_pages_that_exist() {
    let server = Server::start(&[]);
    let (_, index) = server.get("/");
    let paths = index.lines().filter(|line| line.starts_with('/'));
    let statuses: Vec<_> = paths
        .map(|line| server.get(&format!("{}?label=a", line.split(' ').next().unwrap())).0)
        .collect();
    assert_eq!(statuses, [200; 12]);
}

#[test]
fn varz_and_connz_count_as_nats_does() {
    let server = Server::start(&["--name=north", "--client-buffer=2MiB"]);
    let members = r#""name":"desk","lang":"go","version":"1.2""#;
    let mut client = Connection::connect_with(server.address, members);
    client.send("SUB a 1\r\nSUB * 2\r\nPUB a 2\r\nhi\r\nPUB b 0\r\n\r\n");
    client.drain();

    let totals = json!({
        "server_name": "north", "port": server.address.port(), "max_pending": 2 << 20,
        "connections": 1, "total_connections": 1, "subscriptions": 2, "in_msgs": 2, "out_msgs": 3,
        "slow_consumers": 0, "lost_msgs": 0, "auth_required": false,
    });
    wait_for_fields(&server, "/varz", "", totals);
    let entry = json!({
        "name": "desk", "lang": "go", "version": "1.2", "ip": "127.0.0.1",
        "port": client.stream().local_addr().unwrap().port(),
        "subscriptions": 2, "in_msgs": 2, "out_msgs": 3, "lost_msgs": 0, "tls": false,
    });
    wait_for_fields(&server, "/connz", "/connections/0", entry);

    drop(client);
    wait_for_fields(&server, "/connz", "", json!({"total": 0, "connections": []}));
}

#[test]
fn in_bytes_are_headers_and_payloads() {
    const INPUT: &str = "SUB a 1\r\nPUB a reply 5\r\nhello\r\nPUB nobody 0\r\n\r\n\
                         HPUB a 18 20\r\nNATS/1.0\r\nA: 1\r\n\r\nhi\r\n";
    let publish = |address| {
        let mut client = Connection::connect_with(address, r#""headers":true"#);
        client.send(INPUT);
        client.drain();
        client
    };
    let server = Server::start(&[]);
    let _client = publish(server.address);
    let expected = json!({"in_msgs": 3, "in_bytes": 25});
    wait_for_fields(&server, "/connz", "/connections/0", expected.clone());
    wait_for_fields(&server, "/varz", "", expected);
}

#[test]
fn in_bytes_does_not_fall_when_a_feed_is_removed() {
    with_network(|network| {
        let (group, any_port) = (network.group(), "127.0.0.1:0".parse().unwrap());
        let config = Config::new().monitor(any_port);
        let engine =
            Engine::start(config.clone().feed(group.url("udp", "").parse().unwrap())).unwrap();
        let has_counted = || {
            let mut stream = TcpStream::connect(engine.monitor_address().unwrap()).unwrap();
            stream.write_all(b"GET /varz HTTP/1.0\r\n\r\n").unwrap();
            std::io::read_to_string(stream).unwrap().contains(r#""in_bytes": 5,"#)
        };
        group.send("a 123");
        wait_until("the datagram is counted", has_counted);
        engine.reload(config).unwrap();
        assert!(has_counted());
    });
}

#[test]
fn connz_is_paged_and_sorted() {
    let server = Server::start(&["--client-buffer=1MiB"]);
    let mut clients = ["a", "b", "c"].map(|name| connect_as(&server, name));
    clients[1].subscribe("x", "1");
    assert_eq!(connz(&server, "", "name"), ["a", "b", "c"]);
    assert_eq!(connz(&server, "sort=cid&offset=1&limit=1", "name"), ["b"]);
    assert!(connz(&server, "offset=99999999999", "name").is_empty());
    let page = json!({"total": 3, "offset": 2, "limit": 5, "num_connections": 1});
    wait_for_fields(&server, "/connz?offset=2&limit=5", "", page);
    let last_id = &connz(&server, "", "cid")[2];
    assert_eq!(connz(&server, &format!("cid={last_id}"), "name"), ["c"]);
    wait_until("b leads", || connz(&server, "sort=subs", "name") == ["b", "a", "c"]);

    let _stalled = stall(&server, &["stalled"]);
    assert_eq!(connz(&server, "sort=pending&limit=1", "name"), ["stalled"]);
}

#[test]
fn a_bad_parameter_gets_its_cause_and_cure() {
    let server = Server::start(&[]);
    for (path, words) in [
        ("/connz?offset=-1", r#"offset cannot be "-1"; give a whole number"#),
        ("/feeds?limit=ten", r#"limit cannot be "ten"; give a whole number"#),
        ("/connz?state=closed", r#"state cannot be "closed"; use one of open"#),
        ("/connz?sort=size", r#"sort cannot be "size"; use one of cid, start, pending"#),
    ] {
        let (status, body) = server.get(path);
        assert!(status == 400 && body.contains(words), "{path}: {status} {body}");
    }
}

#[test]
fn feeds_tell_their_troubles() {
    with_network(|network| {
        let (busy, silent) = (network.group(), network.group());
        let feeds = [busy.url("mold", "name=busy"), silent.url("mold", "name=silent")];
        let server = Server::start(&["--feed", &feeds[0], "--feed", &feeds[1]]);
        busy.send(mold::packet("S", 1, &["a 1", "a..b 2"]));
        busy.send(mold::packet("S", 1, &["a 1"]));
        busy.send(mold::packet("S", 10, &["a 10"]));

        let counts = json!({
            "name": "busy", "address": busy.address(), "datagrams": 3, "messages": 2,
            "repeats": 1, "gaps": 1, "gap_messages": 7, "kernel_drops": 0,
        });
        wait_for_fields(&server, "/feeds", "/feeds/0", counts);
        let feed = || json(&server, "/feedz")["feeds"][0].take();
        assert_eq!(feed()["malformed"]["label_empty_segment"], 1);
        wait_until("the silence grows", || feed()["silence_ms"].as_u64() > Some(20));

        let never_heard = json!({"name": "silent", "silence_ms": null});
        wait_for_fields(&server, "/feeds?offset=1&limit=1", "/feeds/0", never_heard);
        let (_, metrics) = server.get("/metrics");
        assert!(metrics.contains("labelcast_feed_silence_seconds{feed=\"silent\"} +Inf\n"));
    });
}

#[test]
fn latency_is_reported_once_something_is_delivered() {
    with_network(|network| {
        let group = network.group();
        let server = Server::start(&["--feed", &group.url("udp", "")]);
        assert_eq!(json(&server, "/varz")["latency"], Value::Null);
        let mut client = server.connect();
        client.subscribe("a", "1");
        group.send("a 1");
        client.message();

        server.wait_for_metric("latency_seconds_count", 1);
        let varz = json(&server, "/varz");
        let [median, max] = ["p50_ns", "max_ns"].map(|key| varz["latency"][key].as_u64().unwrap());
        assert!(0 < median && median <= max && u128::from(max) < PATIENCE.as_nanos(), "{varz}");
        assert!(varz["trie"]["max_publish_ns"].as_u64() > Some(0), "{varz}");
    });
}

#[test]
fn promtool_accepts_the_metrics_whatever_things_are_called() {
    let Some(promtool) = tool("promtool") else { return };
    with_network(|network| {
        let feed = network.group().url("udp", r#"name=a"} 9\"#);
        let server = Server::start(&["--feed", &feed, "--name=n\"\\", "--client-buffer=1MiB"]);
        let _stalled = stall(&server, &[HOSTILE_NAME, HOSTILE_NAME]);
        assert_eq!(connz(&server, "limit=1", "name"), [HOSTILE_NAME]);
        let (_, metrics) = server.get("/metrics");
        assert_eq!(metrics.matches("\nlabelcast_client_lag_bytes{").count(), 2, "{metrics}");

        let mut check = Command::new(promtool);
        check.args(["check", "metrics"]).stdin(Stdio::piped()).stderr(Stdio::piped());
        let mut check = check.spawn().unwrap();
        check.stdin.take().unwrap().write_all(metrics.as_bytes()).unwrap();
        let verdict = check.wait_with_output().unwrap();
        assert!(verdict.status.success(), "{}{metrics}", String::from_utf8_lossy(&verdict.stderr));
    });
}

#[test]
fn answers_stay_bounded_with_thousands_of_clients() {
    const IDLE: usize = 3000;
    rlimit::increase_nofile_limit(u64::MAX).unwrap();
    let server = Server::start(&["--client-buffer=256KiB"]);
    let long_name = "n".repeat(3000);
    let _stalled = stall(&server, &[long_name.as_str(); 15]);
    let _idle: Vec<_> = (0..IDLE).map(|_| connect_as(&server, "idle")).collect();

    let (_, metrics) = server.get("/metrics");
    assert_eq!(metrics.matches("\nlabelcast_client_lag_bytes{").count(), 10, "{metrics}");
    assert!(metrics.len() < 32 << 10, "{metrics}");
    wait_for_fields(&server, "/connz", "", json!({"total": IDLE + 15, "num_connections": 1024}));
}

#[test]
fn users_are_named_and_secrets_are_not() {
    let any_port = "127.0.0.1:0".parse().unwrap();
    let open = || Config::new().listen(any_port).monitor(any_port);
    for (config, right, wrong, is_named) in [
        (
            open().user(User::new("ann", "hunter2")),
            r#""user":"ann","pass":"hunter2""#,
            r#""user":"ann","pass":"hunter3""#,
            true,
        ),
        (open().token("hunter2"), r#""auth_token":"hunter2""#, r#""auth_token":"hunter3""#, false),
    ] {
        let engine = Engine::start(config).unwrap();
        let get = |path: &str| {
            let mut stream = TcpStream::connect(engine.monitor_address().unwrap()).unwrap();
            stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).unwrap();
            std::io::read_to_string(stream).unwrap()
        };
        let _admitted = Connection::connect_with(engine.client_address().unwrap(), right);
        let mut refused = Connection::open(engine.client_address().unwrap());
        refused.send(format!("CONNECT {{{wrong}}}\r\n"));
        wait_until("the refusal is counted", || get("/varz").contains(r#""authentication": 1"#));

        let pages = ["/varz", "/connz?auth=1", "/feeds", "/metrics"].map(get).concat();
        assert!(pages.contains(r#""auth_required": true"#) && !pages.contains("hunter"), "{pages}");
        assert_eq!(pages.contains(r#""authorized_user": "ann""#), is_named, "{pages}");
        assert_eq!(get("/connz?user=%61nn").contains(r#""total": 1"#), is_named);
    }
}
