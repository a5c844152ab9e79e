//! Feeds that a new link shows before it has been asked for any position of them.

use std::net::UdpSocket;

use labelcast::tooling::unused_address;

use crate::client::Client;
use crate::common::wait_until;
use crate::feed_kit::Cable;
use crate::node::Make::Labelcast;
use crate::node::{Node, Plan};
use crate::positions::{MARKERS, follower, outage};

/// Starts a server with a feed `u` that has no numbers, and returns what sends to that.
fn with_plain_feed(plan: Plan) -> (Node, impl Fn(&str)) {
    let (address, socket) = (unused_address(), UdpSocket::bind("127.0.0.1:0").unwrap());
    let node = plan.flags([format!("--feed=udp://{address}?name=u")]).start();
    (node, move |text: &str| _ = socket.send_to(text.as_bytes(), address).unwrap())
}

#[test]
fn the_missed_start_of_a_feed_that_the_hub_had_yet_to_hear_of_is_an_outage() {
    // The first message may come all the same, because somebody at the hub wants it.
    for first_label in ["px.a", "px.open"] {
        let source = Labelcast.named("source").with_feed().start();
        let upper = Cable::to(source.leaf_address());
        let (hub, send) = with_plain_feed(Labelcast.named("hub").hub(upper.url()));
        let lower = Cable::to(hub.leaf_address());
        let leaf = Labelcast.named("leaf").hub(lower.url()).start();
        let mut at_hub = hub.client();
        at_hub.send("SUB px.open 1\r\n");
        let mut client = follower(&leaf, &[&hub, &source]);
        lower.pull();
        hub.wait_for_links(&["source"]);
        // Interest crosses in order, so the leaf's has gone from the source after this.
        at_hub.sync_with(&mut source.client());
        let held = upper.hold();
        source.feed(first_label, 1..2);
        source.feed("px.a", 2..10);
        lower.plug_in();
        // It comes only once the hub has decided what the leaf is owed.
        send("px.hub 1");
        assert_eq!(client.next_of_feed().subject, "px.hub");
        drop(held);
        client.expect_notice(outage("hub"));
        if first_label == "px.open" {
            client.expect_numbers("px.open", 1..2);
        }
        source.wait_for_interest(MARKERS);
        source.feed("px.a", 10..20);
        client.expect_numbers("px.a", 10..20);
        assert_eq!(client.heard_from(&mut source.client()), [""; 0]);
    }
}

/// A leaf's link, which has brought nothing, is down for longer than the leaf's history.
fn outstay(
    leaf: Plan,
    meanwhile: impl FnOnce(&Node, &Node),
    check: impl FnOnce(&mut Client, &Node, &Node),
) {
    let hub = Labelcast.named("hub").with_feed().start();
    let cable = Cable::to(hub.leaf_address());
    let leaf = leaf.hub(cable.url()).flags(["--history=1s"]).start();
    let (below, send) = with_plain_feed(Labelcast.named("below").below(&leaf));
    let mut client = follower(&leaf, &[&hub, &below]);
    send("px.below 1");
    assert_eq!(client.next_of_feed().subject, "px.below");
    cable.pull();
    leaf.wait_for_links(&["below"]);
    meanwhile(&hub, &leaf);
    // Its notice comes once the leaf has given up on both.
    drop(below);
    while client.next_of_feed().subject != "$LC.loss" {}
    cable.plug_in();
    check(&mut client, &hub, &leaf);
}

#[test]
fn a_link_that_outstayed_the_history_tells_of_what_was_published_or_began_meanwhile() {
    let publish: fn(&Node, &Node) = |hub, _| {
        let mut publisher = hub.client();
        publisher.publish("px.published", "");
        publisher.expect_nothing();
    };
    for meanwhile in [publish, |hub, _| hub.feed("px.a", 1..10)] {
        outstay(Labelcast.named("leaf"), meanwhile, |client, _, _| {
            client.expect_notice(outage("hub"))
        });
    }
}

#[test]
fn a_twin_that_outstayed_the_history_brings_no_repeat_and_no_notice() {
    let feed_both =
        |hub: &Node, leaf: &Node| [hub, leaf].iter().for_each(|it| it.feed("px.a", 1..10));
    outstay(Labelcast.named("leaf").with_feed(), feed_both, |client, hub, leaf| {
        hub.wait_for_interest(MARKERS);
        leaf.feed("px.a", 10..11);
        hub.feed("px.a", 10..11);
        // The leaf's own lines miss this one, so it follows whatever else the link has brought.
        hub.feed("px.a", 11..12);
        client.expect_numbers("px.a", 10..12);
    });
}

#[test]
fn a_feed_without_numbers_that_began_while_a_link_was_down_is_fetched_whole() {
    let (hub, send) = with_plain_feed(Labelcast.named("hub"));
    let cable = Cable::to(hub.leaf_address());
    let leaf = Labelcast.named("leaf").hub(cable.url()).start();
    let mut client = follower(&leaf, &[&hub]);
    cable.pull();
    hub.wait_for_links(&[]);
    ["unwanted 1", "unwanted 2", "px.a 3"].into_iter().for_each(send);
    wait_until("the feed is read", || hub.metric(r#"feed_messages_total{feed="u"}"#) == 3);
    cable.plug_in();
    assert_eq!(client.next_of_feed().subject, "px.a");
    assert_eq!(client.heard_from(&mut hub.client()), [""; 0]);
}

#[test]
fn a_leaf_that_moves_to_another_hub_gives_what_came_between_or_an_outage() {
    // The leaf reads the feed itself, or has it from below.
    for is_read in [true, false] {
        let a = Labelcast.named("a").cluster("c");
        let plans = [a.clone(), Labelcast.named("b").beside(&a)];
        let [to_a, to_b] = plans.each_ref().map(|plan| Cable::to(plan.leaf_address()));
        let start = |plan: &Plan, cable: &Cable| {
            plan.clone().flags([format!("--leaf-advertise={}", cable.address)]).start()
        };
        let (_a, b) = (start(&plans[0], &to_a), start(&plans[1], &to_b));
        to_b.pull();
        let leaf = Labelcast.named("leaf").hub(to_a.url()).hub(to_b.url());
        let middle = (!is_read).then(|| leaf.start());
        let below = |middle| Labelcast.named("source").below(middle);
        let (source, send) = with_plain_feed(if is_read { leaf.clone() } else { below(&leaf) });
        let mut client = follower(&b, &[&source]);
        send("px.a 1");
        assert_eq!(client.next_of_feed().text(), "1");
        to_a.pull();
        let leaf = middle.as_ref().unwrap_or(&source);
        leaf.wait_for_links(if is_read { &[] } else { &["source"] });
        send("px.a 2");
        wait_until("it is read", || source.metric(r#"feed_messages_total{feed="u"}"#) == 2);
        to_b.plug_in();
        client.sync_with(&mut source.client());
        send("px.a 3");
        if is_read {
            assert_eq!(client.next_of_feed().text(), "2");
        } else {
            client.expect_notice(outage("a"));
        }
        assert_eq!(client.next_of_feed().text(), "3");
    }
}

#[test]
fn another_site_s_feed_of_the_same_name_does_not_hide_an_outage() {
    let hub = Labelcast.named("hub").flags(["--history=2s"]).start();
    let (first, send) = with_plain_feed(Labelcast.named("first").below(&hub));
    let mut client = follower(&hub, &[&first]);
    send("px.a 1");
    assert_eq!(client.next_of_feed().text(), "1");
    let cable = Cable::to(hub.leaf_address());
    cable.pull();
    let (second, send) = with_plain_feed(Labelcast.named("second").hub(cable.url()));
    send("unwanted 1");
    wait_until("it is read", || second.metric(r#"feed_messages_total{feed="u"}"#) == 1);
    cable.plug_in();
    second.wait_for_interest(MARKERS);
    // It could not go on from the first one's position, but is whole in its own numbering.
    send("px.a 2");
    assert_eq!(client.next_of_feed().text(), "2");
    drop(first);
    client.expect_notice(outage("first"));
}
