//! Mounts beside links and streams.

use serde_json::Value;
use tempfile::TempDir;

use crate::common::{Connection, NatsServer, Server, unused_address, wait_until};
use crate::kit::*;

fn leaf_flag(hub: &Server) -> String {
    format!("--leaf=nats://{}", hub.process.logged_after("accepting leaves address="))
}

#[track_caller]
fn ask_jetstream(client: &mut Connection, action: &str, body: &str) -> Value {
    client.send("SUB answer 9\r\nUNSUB 9 1\r\n");
    client.publish(&format!("$JS.API.{action} answer"), body);
    let answer = client.message().json();
    assert!(answer["error"].is_null(), "{answer}");
    answer
}

#[test]
fn a_leafs_interest_draws_messages_up_a_mount() {
    let below = serve(&[]);
    let hub = serve(&["--leaf-listen=127.0.0.1:0", &format!("--mount=site={}", below.url())]);
    let leaf = serve(&[&leaf_flag(&hub)]);
    let mut client = leaf.connect();
    client.subscribe("*.eq.A", "1");
    await_mount(&hub, "site", "subscriptions", 1);
    publish_all(below.address, "eq.B eq.A");
    expect_labels(&mut client, "site.eq.A");
    assert_eq!(mount(&hub, "site")["messages"], 1);
    drop(leaf);
    await_mount(&hub, "site", "subscriptions", 0);
}

#[test]
fn a_mount_that_a_reload_adds_learns_every_kind_of_interest() {
    let (below, store) = (serve(&[]), TempDir::new().unwrap());
    let settings = format!(
        "store = {:?}\ncluster_name = 'c'\ncluster_listen = '127.0.0.1:0'\n\
         leaf_listen = '127.0.0.1:0'\n",
        store.path()
    );
    let reloadable = Reloadable::start(&settings);
    let top = &reloadable.server;
    let route = format!("--route=nats://{}", top.process.logged_after("accepting routes address="));
    let member = serve(&["--cluster-name=c", "--cluster-listen=127.0.0.1:0", &route]);
    let leaf = serve(&[&leaf_flag(top)]);
    let mut clients = [
        (&member, "site.route", "route"),
        (&member, "site.group workers", "group"),
        (&leaf, "*.leaf", "leaf"),
        (top, "$LC.match.**.gl?b", "glob"),
    ]
    .map(|(server, subject, label)| {
        let mut client = server.connect();
        client.subscribe(subject, "1");
        let here = format!("site.{label}");
        await_label(&mut client, &here, || publish_all(top.address, &here));
        (client, label)
    });
    let mut admin = top.connect();
    ask_jetstream(&mut admin, "STREAM.CREATE.S", r#"{"name":"S","subjects":["site.kept"]}"#);

    assert!(reloadable.reload(&format!("{settings}mount = 'site={}'", below.url())));
    await_mount(top, "site", "subscriptions", 5);
    let mut publisher = Connection::connect(below.address);
    for label in ["other", "route", "group", "leaf", "glob", "kept"] {
        publisher.publish(label, "up");
    }
    for (client, label) in &mut clients {
        while client.message().line() != format!("site.{label} up") {}
    }
    wait_until("it is recorded", || {
        ask_jetstream(&mut admin, "STREAM.INFO.S", "")["state"]["messages"] == 1
    });
    assert_eq!(mount(top, "site")["messages"], 5);

    ask_jetstream(&mut admin, "STREAM.DELETE.S", "");
    drop((member, leaf));
    await_mount(top, "site", "subscriptions", 1);
}

#[test]
fn links_can_close_a_ring_before_the_mount_is_up_or_after() {
    let leaf_listen = format!("--leaf-listen={}", unused_address());
    let hub = serve(&[&leaf_listen]);
    let below = serve(&[&leaf_flag(&hub)]);
    let top = serve(&[&leaf_flag(&hub), &format!("--mount=site={}", below.url())]);
    await_mount(&top, "site", "state", "ring");

    drop(hub);
    await_mount(&top, "site", "state", "up");
    let _hub = serve(&[&leaf_listen]);
    await_mount(&top, "site", "state", "ring");
}

#[test]
fn a_stream_records_what_a_mount_brings() {
    let (below, store) = (serve(&[]), TempDir::new().unwrap());
    let mount = format!("--mount=site={}", below.url());
    let top = serve(&["--store", store.path().to_str().unwrap(), &mount]);
    let mut client = top.connect();
    ask_jetstream(&mut client, "STREAM.CREATE.S", r#"{"name":"S","subjects":["site.eq.*"]}"#);
    await_mount(&top, "site", "subscriptions", 1);
    publish_all(below.address, "eq.A fx.EUR eq.B");
    wait_until("both are recorded", || {
        ask_jetstream(&mut client, "STREAM.INFO.S", "")["state"]["messages"] == 2
    });
}

#[test]
fn a_streams_deliveries_below_do_not_repeat_its_messages() {
    let store = TempDir::new().unwrap();
    let flags = ["-js", "-sd", store.path().to_str().unwrap()];
    let Some(below) = NatsServer::start_with(&flags) else { return };
    let mut client = Connection::connect(below.address);
    ask_jetstream(&mut client, "STREAM.CREATE.S", r#"{"name":"S","subjects":["eq.*"]}"#);
    let consumer = r#"{"stream_name":"S","config":{"deliver_subject":"push.here"}}"#;
    client.subscribe("push.here", "1");
    ask_jetstream(&mut client, "CONSUMER.CREATE.S", consumer);

    let top = mounting("site", below.url());
    let mut above = queue_client(&top, "site.*.*");
    await_mount(&top, "site", "subscriptions", 1);
    client.publish("eq.A", "");
    expect_labels(&mut client, "eq.A");
    client.publish("fx.EUR", "");
    expect_labels(&mut above, "site.eq.A site.fx.EUR");
}
