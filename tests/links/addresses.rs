//! The addresses that clients and leaves are offered, as members come and go.

use std::net::{SocketAddr, TcpListener};

use serde_json::{Value, json};

use crate::common::{Connection, Frame, wait_until};
use crate::node::Make::Labelcast;
use crate::node::{Node, makes};
use crate::peer::{PATIENT, Peer};

fn offers(node: &Node, address: SocketAddr) -> bool {
    let urls = &Connection::open(node.client_address()).info["connect_urls"];
    urls.as_array().is_some_and(|urls| urls.contains(&json!(address)))
}

/// Passes over all else.
fn next_info(connection: &mut Connection) -> Value {
    loop {
        if let Frame::Line(line) = connection.frame()
            && let Some(info) = line.strip_prefix("INFO ")
        {
            return serde_json::from_str(info).unwrap();
        }
    }
}

/// It runs for as long as its one client stays, which is returned too.
fn future_duck() -> (Node, Connection) {
    let duck =
        Labelcast.named("duck").cluster("east").flags(["--lame-duck-grace=1h", PATIENT]).start();
    let client = Connection::connect(duck.client_address());
    (duck, client)
}

#[test]
fn clients_are_told_of_members_that_come_and_go() {
    for make in makes() {
        let a = Labelcast.named("a").cluster("east").start();
        let mut client = Connection::connect(a.client_address());
        let mut expect_urls = |expected: &[&Node]| {
            let info = next_info(&mut client);
            let urls: Vec<_> = expected.iter().map(|it| it.client_address().to_string()).collect();
            assert_eq!((&info["cluster"], &info["connect_urls"]), (&"east".into(), &urls.into()));
        };
        let b = make.named("b").beside(&a).start();
        expect_urls(&[&a, &b]);
        wait_until("its clients are told of ours", || offers(&b, a.client_address()));
        b.kill();
        expect_urls(&[&a]);
    }
}

#[test]
fn a_lame_duck_is_no_longer_offered_to_clients() {
    for make in makes() {
        let (duck, _stays) = future_duck();
        let mut subscriber = duck.client();
        let other = make.named("other").beside(&duck).start();
        wait_until("it is offered", || offers(&other, duck.client_address()));
        duck.process.signal(libc::SIGUSR2);
        wait_until("it is not", || !offers(&other, duck.client_address()));
        subscriber.sync_with(&mut other.client());
    }
}

#[test]
fn a_member_that_joins_a_lame_duck_does_not_offer_it() {
    for make in makes() {
        let (duck, mut stays) = future_duck();
        let mut subscriber = duck.client();
        duck.process.signal(libc::SIGUSR2);
        assert_eq!(next_info(&mut stays)["ldm"], true);
        let other = make.named("other").beside(&duck).start();
        subscriber.sync_with(&mut other.client());
        assert!(!offers(&other, duck.client_address()), "{make:?}");
        let urls = &Connection::open(other.leaf_address()).info["leafnode_urls"];
        assert_eq!(urls, &json!([other.leaf_address()]), "{make:?}");
    }
}

#[test]
fn a_route_hears_of_lame_duck_mode_that_began_during_its_handshake() {
    let (duck, _stays) = future_duck();
    let Peer(mut early) = Peer::route(&duck, "east", "early", r#""lnoc":true"#);
    duck.wait_for_links(&["early"]);
    let mut late = Connection::open(duck.route_address());
    assert_eq!(late.info["ldm"], Value::Null);
    duck.process.signal(libc::SIGUSR2);
    assert_eq!(next_info(&mut early)["ldm"], true);
    late.send("CONNECT {\"cluster\":\"east\"}\r\nINFO {\"server_id\":\"late\"}\r\n");
    assert_eq!(next_info(&mut late)["ldm"], true);
}

#[test]
fn a_leaf_hears_of_a_member_that_joined_during_its_handshake() {
    let a = Labelcast.named("a").cluster("east").flags([PATIENT]).start();
    let mut leaf = Connection::open(a.leaf_address());
    let b = Labelcast.named("b").beside(&a).start();
    a.wait_for_links(&["b"]);
    leaf.send("CONNECT {}\r\n");
    assert_eq!(next_info(&mut leaf)["leafnode_urls"], json!([a.leaf_address(), b.leaf_address()]));
}

#[test]
fn news_that_ends_a_dialled_handshake_is_heard() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("nats://{}", listener.local_addr().unwrap());
    let a = Labelcast.named("a").cluster("east").route(url).flags([PATIENT]).start();
    let [old, new] = [1, 2].map(|port| SocketAddr::from(([127, 0, 0, 1], port)));
    let info = |url| format!("INFO {}\r\n", json!({"server_id": "R", "connect_urls": [url]}));
    let mut route = Connection::accept(&listener);
    route.send([old, new].map(info).concat());
    wait_until("the newer address is offered", || offers(&a, new));
    assert!(!offers(&a, old));
}
