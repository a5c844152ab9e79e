//! Interest and messages keep the leaf cluster that they came from.

use crate::client::assert_all_hear_all;
use crate::node::Make::{Labelcast, New, Old};
use crate::node::{Node, has_nats_servers, makes};
use crate::peer::Peer;

const LNOCU: &str = r#""lnoc":true,"lnocu":true"#;
const LNOC: &str = r#""lnoc":true"#;

#[test]
fn a_client_and_a_leaf_are_two_entries_for_a_peer_with_lnocu() {
    let hub = Labelcast.named("hub").cluster("hub").start();
    let mut route = Peer::route(&hub, "hub", "R", LNOCU);
    assert_eq!((&route.0.info["lnoc"], &route.0.info["lnocu"]), (&true.into(), &true.into()));
    let mut leaf = Peer::leaf(&hub, "site");
    leaf.say("LS+ a;LS+ a q 3");
    route.expect_set("LS+ site $G a;LS+ site $G a q 3");
    let mut client = hub.client().sub("a").sub("a q");
    route.expect("RS+ $G a;RS+ $G a q 1");

    let mut late = Peer::route(&hub, "hub", "S", LNOCU);
    late.expect_set("LS+ site $G a;LS+ site $G a q 3;RS+ $G a;RS+ $G a q 1");
    leaf.say("LS- a");
    route.expect("LS- site $G a");
    client.unsub("a");
    route.expect("RS- $G a");
    drop(leaf);
    route.expect("LS- site $G a q");
}

#[test]
fn removing_a_peers_entry_leaves_its_other_one() {
    let hub = Labelcast.named("hub").cluster("hub").start();
    let (mut client, mut route) = (hub.client().sub("seen"), Peer::route(&hub, "hub", "R", LNOCU));
    route.expect("RS+ $G seen");
    route.say("RS+ $G a;LS+ site $G a;LS+ site $G b;RS+ $G end;LS- site $G a;LS- site $G b");
    route.say("RMSG $G seen 0;");
    client.next();
    ["a", "b", "end"].iter().for_each(|label| client.publish(label, "x"));
    route.expect("RMSG $G a 1;x;RMSG $G end 1;x");
}

#[test]
fn a_peer_without_lnocu_removes_an_entry_without_naming_its_origin() {
    let hub = Labelcast.named("hub").cluster("hub").start();
    let (mut client, mut route) = (hub.client().sub("seen"), Peer::route(&hub, "hub", "R", LNOC));
    route.expect("RS+ $G seen");
    route.say("LS+ site $G a;RS+ $G end;LS-  $G a;RMSG $G seen 0;");
    client.next();
    ["a", "end"].iter().for_each(|label| client.publish(label, "x"));
    route.expect("RMSG $G end 1;x");
}

#[test]
fn a_leaf_gets_neither_its_own_interest_nor_its_own_messages() {
    let hub = Labelcast.named("hub").cluster("hub").start();
    let (mut route, mut leaf) = (Peer::route(&hub, "hub", "R", LNOCU), Peer::leaf(&hub, "site"));
    leaf.say("LS+ a");
    route.expect("LS+ site $G a");
    route.say("LS+ site $G own;LS+ other $G b");
    route.say("LMSG site $G a 0 3;own;LMSG other $G a 0 5;other");
    leaf.expect("LS+ b;LMSG a 5;other");
    leaf.say("LMSG own 1;x;LMSG a 1;y;LMSG b r 1;z");
    route.expect("LMSG site $G b r 0 1;z");
}

#[test]
fn after_a_hub_member_restarts_nothing_returns_to_a_leaf_cluster() {
    let modern = makes().into_iter().filter(|make| *make != Old).collect::<Vec<_>>();
    for (&stays, &restarts) in modern.iter().zip(modern.iter().rev()) {
        let a = stays.named("a").cluster("hub").start();
        let b = restarts.named("b").beside(&a).start();
        let c = Labelcast.named("c").cluster("site").below(&a).start();
        let mut subscriber = c.client().sub("own");
        subscriber.sync_with(&mut b.client());

        let b = b.kill().start();
        subscriber.sync_with(&mut b.client());
        let mut newcomer = Peer::leaf(&b, "site");
        let _marker = a.client().sub("marker");
        while let line = newcomer.line()
            && line != "LS+ marker"
        {
            assert_ne!(line, "LS+ own");
        }
        drop(newcomer);
        let d = Labelcast.named("d").beside(&c).below(&b).start();
        d.wait_for_links(&["b", "c"]);
        assert_all_hear_all([&a, &b, &c, &d].map(Node::client));
    }
}

#[test]
fn an_old_peer_is_still_heard_after_a_client_or_a_leaf_unsubscribes() {
    if !has_nats_servers() {
        return;
    }
    let old = Old.named("old").cluster("hub").start();
    let hub = Labelcast.named("hub").beside(&old).start();
    let leaf = New.named("leaf").below(&hub).start();
    let mut publisher = old.client();
    for (index, group) in ["", " q"].into_iter().cycle().take(8).enumerate() {
        let (label, nodes) = (format!("a.{index}"), [[&hub, &leaf], [&leaf, &hub]][index / 4]);
        let subject = format!("{label}{group}");
        let mut clients = nodes.map(|node| {
            let mut client = node.client().sub(&subject);
            client.sync_with(&mut publisher);
            client
        });
        clients.rotate_left(index / 2 % 2);
        let [mut leaves, mut stays] = clients;
        leaves.unsub(&subject);
        leaves.sync_with(&mut publisher);
        leaves.sync_with(&mut publisher);
        publisher.publish(&label, "x");
        assert_eq!(stays.heard_from(&mut publisher), [format!("{label} x")], "case {index}");
    }
}

#[test]
fn beside_an_old_peer_that_forgets_origins_no_message_arrives_twice() {
    if !has_nats_servers() {
        return;
    }
    let a = Labelcast.named("a").cluster("hub").start();
    let old = Old.named("old").beside(&a).start();
    let d = Labelcast.named("d").cluster("site").below(&old).start();
    let mut first = d.client().sub("own");
    first.sync_with(&mut a.client());

    // The old peer now lists the leaf's interest as its own.
    let a = a.kill().start();
    let c = Labelcast.named("c").beside(&d).below(&a).start();
    a.wait_for_links(&["c", "old"]);
    d.wait_for_links(&["c", "old"]);
    let mut subscribers = [first, c.client().sub("own")];
    assert_all_hear_all([&a, &old, &c, &d].map(Node::client));
    for node in [&a, &old, &c, &d] {
        let mut publisher = node.client();
        subscribers.iter_mut().for_each(|subscriber| subscriber.sync_with(&mut publisher));
        publisher.publish("own", "x");
        for subscriber in &mut subscribers {
            subscriber.sync_with(&mut publisher);
            // A second copy would come by way of the hub.
            [&a, &old].iter().for_each(|hub| subscriber.sync_with(&mut hub.client()));
            assert_eq!(subscriber.take().len(), 1);
        }
    }
}
