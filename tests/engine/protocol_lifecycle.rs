//! What the server says unasked: INFO, PING and lame duck.

use std::mem::discriminant;
use std::net::TcpStream;
use std::time::Duration;

use labelcast::{Config, Engine};
use serde_json::Value;

use crate::common::{Connection, Frame, NatsServer, PATIENCE, wait_until};

fn listening() -> Config {
    Config::new().listen("127.0.0.1:0".parse().unwrap())
}

#[test]
fn info_has_every_field_of_nats_server_with_its_type() {
    let engine = Engine::start(listening()).unwrap();
    let mut info = Connection::open(engine.client_address().unwrap()).info;
    let fields = info.as_object_mut().unwrap();
    assert_eq!(fields.remove("labelcast").unwrap(), env!("CARGO_PKG_VERSION"));
    assert_eq!(fields.remove("labelcast_resumes").unwrap(), true);
    fields.sort_keys();
    assert_eq!(
        fields.keys().cloned().collect::<Vec<_>>().join(" "),
        "api_lvl client_id client_ip go headers host max_payload port proto server_id server_name \
         version xkey"
    );
    let Some(reference) = NatsServer::start() else { return };
    let theirs = Connection::open(reference.address).info;
    // Only some builds have a commit.
    for (key, value) in theirs.as_object().unwrap().iter().filter(|it| it.0 != "git_commit") {
        assert_eq!(fields.get(key).map(discriminant), Some(discriminant(value)), "{key}");
    }
    for key in ["client_ip", "headers", "host", "max_payload", "proto"] {
        assert_eq!(fields[key], theirs[key], "{key}");
    }
}

#[test]
fn two_pings_may_go_unanswered() {
    let check = |address| {
        let mut client = Connection::open(address);
        client.send("CONNECT {\"verbose\":false}\r\n");
        let output = String::from_utf8(client.read_to_end()).unwrap();
        assert_eq!(output, "PING\r\nPING\r\n-ERR 'Stale Connection'\r\n");
    };
    let engine = Engine::start(listening().ping_interval(Duration::from_millis(300))).unwrap();
    check(engine.client_address().unwrap());
    if let Some(reference) = NatsServer::configured("ping_interval: \"300ms\"") {
        check(reference.address);
    }
}

#[test]
fn a_lame_duck_repeats_its_info_and_serves_only_those_it_has() {
    // On an address of its own, no other test can take the port once it is closed.
    let config = Config::new().listen("127.1.1.1:0".parse().unwrap()).lame_duck_grace(PATIENCE);
    let engine = Engine::start(config).unwrap();
    let address = engine.client_address().unwrap();
    let mut client = Connection::connect(address);
    let mut old_protocol = Connection::connect_with(address, r#""protocol":0"#);
    client.subscribe("a", "1");
    engine.begin_lame_duck();

    let Frame::Line(line) = client.frame() else { panic!("expected INFO") };
    let mut expected = client.info.clone();
    expected["ldm"] = true.into();
    assert_eq!(serde_json::from_str::<Value>(&line["INFO ".len()..]).unwrap(), expected);
    wait_until("the port is closed", || TcpStream::connect(address).is_err());
    old_protocol.publish("a", "still");
    old_protocol.expect_nothing();
    assert_eq!(client.drain_lines(), ["a still"]);
}

#[test]
fn after_its_grace_a_lame_duck_closes_without_an_error() {
    let engine = Engine::start(listening().lame_duck_grace(Duration::from_millis(50))).unwrap();
    let clients = [(); 3].map(|()| Connection::connect(engine.client_address().unwrap()));
    engine.begin_lame_duck();
    for mut client in clients {
        let output = String::from_utf8(client.read_to_end()).unwrap();
        assert!(output.starts_with("INFO {") && output.lines().count() == 1, "{output}");
    }
    wait_until("it has no connections", || engine.connections() == 0);
}

#[test]
fn a_lame_duck_sends_a_client_its_backlog_first() {
    const COUNT: usize = 2000;
    let engine = Engine::start(listening().lame_duck_grace(Duration::ZERO)).unwrap();
    let mut client = Connection::connect_with(engine.client_address().unwrap(), r#""protocol":0"#);
    client.subscribe("a", "1");
    let mut publisher = engine.publisher().unwrap();
    (0..COUNT).for_each(|_| publisher.publish("a", &[b'x'; 10_000]).unwrap());
    engine.begin_lame_duck();
    let frame_bytes = "MSG a 1 10000\r\n".len() + 10_000 + 2;
    assert_eq!(client.read_to_end().len(), COUNT * frame_bytes);
}
