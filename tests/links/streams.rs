//! A stream's deliveries, and their acknowledgements, across a link.

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::client::Client;
use crate::common::{Delivery, wait_until};
use crate::node::Make::{self, Labelcast};
use crate::node::{Node, Plan, makes, nats_makes};
use crate::positions::{gap, outage};

pub fn ask(client: &mut Client, subject: &str, body: Value) -> Value {
    client.publish(&format!("$JS.API.{subject} answer"), body.to_string());
    let answer = client.next().json();
    assert_eq!(answer["error"], Value::Null);
    answer
}

/// A server with the stream `S` of `px.>`, and a client of its own.
pub fn start_store(plan: Plan, directory: &TempDir) -> (Node, Client) {
    let path = directory.path().to_str().unwrap();
    let setting = format!("jetstream {{ store_dir: {path:?} }}");
    let node = plan.flags(["--store", path]).setting("", setting).start();
    let mut admin = node.client().sub("answer");
    ask(&mut admin, "STREAM.CREATE.S", json!({"name": "S", "subjects": ["px.>"]}));
    (node, admin)
}

/// Publishes from afar, and has a consumer push the message back.
fn record_and_push(admin: &mut Client, far: &Node, name: &str) {
    let mut client = far.client().sub("stored");
    admin.sync_with(&mut client);
    let label = format!("px.{name}");
    client.publish_with_header(&format!("{label} stored"), "Key: value", "x");
    assert_eq!(client.next().json()["stream"], "S");

    let inbox = format!("deliver.{name}");
    let config = json!({
        "durable_name": name, "deliver_subject": inbox, "filter_subject": label,
        "ack_policy": "explicit",
    });
    ask(
        admin,
        &format!("CONSUMER.DURABLE.CREATE.S.{name}"),
        json!({"stream_name": "S", "config": config}),
    );
    let mut client = client.sub(&inbox);
    let delivery = client.next();
    assert_eq!((delivery.line(), delivery.header("Key")), (format!("{label} x"), Some("value")));
    assert!(
        delivery.reply.starts_with("$JS.ACK.") && !delivery.reply.contains('@'),
        "{delivery:?}"
    );
    admin.sync_with(&mut client);
    client.publish(&delivery.reply, "+ACK");
    wait_until("the acknowledgement counts", || {
        admin.publish(&format!("$JS.API.CONSUMER.INFO.S.{name} answer"), "");
        admin.next().json()["ack_floor"]["consumer_seq"] == 1
    });
}

#[test]
fn a_nats_servers_deliveries_cross_labelcast_and_show_their_subject() {
    nats_makes().into_iter().for_each(deliveries_cross_from);
}

fn deliveries_cross_from(make: Make) {
    let directory = TempDir::new().unwrap();
    let (store, mut admin) = start_store(make.named("store"), &directory);
    let leaf = Labelcast.named("leaf").cluster("site").below(&store).start();
    let below = make.named("below").below(&leaf).start();
    record_and_push(&mut admin, &leaf, "leaf");
    record_and_push(&mut admin, &below, "below");
}

fn labelcast_store_serves(make: Make) {
    let directory = TempDir::new().unwrap();
    let (store, mut admin) = start_store(Labelcast.named("store").cluster("hub"), &directory);
    let leaf = make.named("leaf").below(&store).start();
    let member = make.named("member").beside(&store).start();
    record_and_push(&mut admin, &leaf, "leaf");
    record_and_push(&mut admin, &member, "member");

    // The API itself crosses routes only.
    let mut client = member.client().sub("answer");
    admin.unsub("answer");
    admin.sync_with(&mut client);
    let config = json!({"durable_name": "pull", "ack_policy": "explicit"});
    ask(
        &mut client,
        "CONSUMER.DURABLE.CREATE.S.pull",
        json!({"stream_name": "S", "config": config}),
    );
    client.publish("$JS.API.CONSUMER.MSG.NEXT.S.pull answer", "2");
    assert_eq!([client.next().line(), client.next().line()], ["px.leaf x", "px.member x"]);
    assert_eq!(store.metric("links_opened_total{kind=\"leaf\"}"), 1);
}

#[test]
fn labelcasts_store_records_pushes_and_answers_pulls_across_links() {
    makes().into_iter().for_each(labelcast_store_serves);
}

#[test]
fn a_stream_on_a_leaf_keeps_the_positions_and_the_holes_of_its_hub_s_feed() {
    let directory = TempDir::new().unwrap();
    let hub = Labelcast.named("hub").with_feed().start();
    let (leaf, mut admin) = start_store(Labelcast.named("leaf").below(&hub), &directory);
    let metadata = json!({"labelcast.positions": "on"});
    ask(
        &mut admin,
        "STREAM.UPDATE.S",
        json!({"name": "S", "subjects": ["px.>"], "metadata": metadata}),
    );
    let mut reader = leaf.client().sub("deliver").sub("$LC.loss");
    let config = json!({"durable_name": "C", "deliver_subject": "deliver"});
    ask(&mut admin, "CONSUMER.DURABLE.CREATE.S.C", json!({"stream_name": "S", "config": config}));
    admin.sync_with(&mut hub.client());
    let mut next = |subject: &str| {
        std::iter::repeat_with(|| reader.next()).find(|it| it.subject == subject).unwrap()
    };
    let told =
        |delivery: &Delivery| delivery.header("LC-Loss").map(|it| it.parse::<Value>().unwrap());

    hub.feed("px.a", 1..2);
    hub.feed("px.a", 9..10);
    let [first, second] = [next("px.a"), next("px.a")];
    assert_eq!((told(&first), told(&second)), (None, Some(json!([gap(2, 7)]))));
    assert!(second.header("LC-Position").unwrap().starts_with("f S 9 "));

    drop(hub);
    assert_eq!(next("$LC.loss").json(), outage("hub"));
    // The request waits for the recorder, so that the publish follows the notice.
    ask(&mut admin, "STREAM.INFO.S", json!({}));
    admin.publish("px.b", "");
    assert_eq!(told(&next("px.b")), Some(json!([outage("hub")])));
}
