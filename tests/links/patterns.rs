//! The full pattern language: widened on a link, and filtered exactly at this end.

use std::time::Duration;

use labelcast::{Config, Engine, Event};

use crate::client::Client;
use crate::common::{PATIENCE, wait_until};
use crate::node::Make::Labelcast;
use crate::node::makes;
use crate::peer::Peer;

fn edit(client: &mut Client, action: &str, patterns: &str) {
    client.publish(&format!("$LC.{action} queue"), patterns);
    assert_eq!(client.next().line(), "queue ");
}

#[test]
fn tagged_patterns_globs_and_signal_filters_work_across_every_link() {
    for make in makes() {
        let far = make.named("far").cluster("hub").start();
        for near in [Labelcast.named("leaf").below(&far), Labelcast.named("member").beside(&far)] {
            let near = near.start();
            let (mut publisher, mut client) = (far.client(), near.client().sub("queue"));
            let mut check = |client: &mut Client, expected: &[&str]| {
                client.sync_with(&mut publisher);
                for label in "px.AAPL px.MSFT px.IBM a.z a.b.c.z a.b foo.x.alarm.chng foo.x.t.chng"
                    .split(' ')
                {
                    publisher.publish(label, "");
                }
                let heard = client.heard_from(&mut publisher);
                assert_eq!(
                    heard.iter().map(|it| it.trim()).collect::<Vec<_>>(),
                    expected,
                    "{make:?}"
                );
            };
            let signal = r#"{"path":"foo","method":"chng","property":"alarm"}"#;
            edit(&mut client, "add.t", &format!("px.A*\npx.M???\npx.AAPL\na.**.z\n{signal}"));
            check(&mut client, &["px.AAPL", "px.MSFT", "a.z", "a.b.c.z", "foo.x.alarm.chng"]);
            edit(&mut client, "remove.t", "px.A*\npx.AAPL\na.**.z");
            check(&mut client, &["px.MSFT", "foo.x.alarm.chng"]);
            edit(&mut client, "clear.t", "");
            check(&mut client.sub("$LC.match.px.[H-J]*"), &["px.IBM"]);
        }
    }
}

#[test]
fn widened_patterns_are_counted_and_nothing_under_lc_crosses() {
    let hub = Labelcast.named("hub").start();
    let mut leaf = Peer::leaf(&hub, "site");
    let mut client = hub.client().sub("$LC.loss").sub("$LC.other").sub("queue");
    leaf.expect("LS+ queue");
    edit(&mut client, "add.t", "px.A*\npx.B*");
    edit(&mut client, "set.t", "px.C*");
    let mut client = client.sub("marker");
    leaf.expect("LS+ px.*;LS+ marker");
    edit(&mut client, "clear.t", "");
    leaf.expect("LS- px.*");

    leaf.say(
        "LS+ >;LS+ $LC.loss;LS+ $LC.match.x;LMSG $LC.other 0;;LMSG $LC.loss 0;;LMSG marker 0;",
    );
    assert_eq!(client.next().subject, "marker");
    edit(&mut client, "clear.t", "");
    ["$JS.API.INFO", "$KV.a.b", "end"].iter().for_each(|label| client.publish(label, "x"));
    leaf.expect("LMSG end 1;x");
}

#[test]
fn an_embedded_engine_without_a_listener_is_a_leaf() {
    let hub = Labelcast.named("hub").start();
    let engine = Engine::start(Config::new().leaf(hub.leaf_address().into())).unwrap();
    let (mut subscriber, mut client) = (engine.subscriber().unwrap(), hub.client().sub("up"));
    subscriber.add("", ["down.A*"]).unwrap();
    let mut publisher = engine.publisher().unwrap();
    wait_until("the link carries a message up", || {
        publisher.publish("up", b"").unwrap();
        !client.take().is_empty()
    });
    ["down.B", "down.A"].iter().for_each(|label| client.publish(label, ""));
    match subscriber.recv_timeout(PATIENCE).unwrap() {
        Some(Event::Message(message)) => assert_eq!(message.label(), "down.A"),
        other => panic!("{other:?}"),
    }
    assert!(subscriber.recv_timeout(Duration::ZERO).unwrap().is_none());
    engine.stop().unwrap();
    hub.wait_for_links(&[]);
}
