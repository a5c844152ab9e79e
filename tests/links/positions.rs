//! Positions and notices across links, and what a link that was down fetches again.

use serde_json::{Value, json};

use crate::client::Client;
use crate::common::{wait_for, wait_until};
use crate::feed_kit::Cable;
use crate::node::Make::Labelcast;
use crate::node::{Node, nats_makes};

pub const MARKERS: u64 = 50;
const POSITIONS: &str = "LC-Positions: on";

pub fn gap(first: u64, messages: u64) -> Value {
    json!({"cause": "gap", "feed": "f", "session": "S", "first": first, "messages": messages})
}

pub fn outage(link: &str) -> Value {
    json!({"cause": "outage", "link": link})
}

/// A client of `near` that follows `px.*`, once `far` knows so.
pub fn follower(near: &Node, far: &[&Node]) -> Client {
    let before: Vec<_> = far.iter().map(|far| far.interest()).collect();
    let mut client = near.client();
    assert_eq!(client.follow(POSITIONS, "px.*"), "");
    // Interest crosses in order, so these follow the pattern. A probe would count as published.
    // Their first segment is fixed, since a random one may share its bucket with a published label.
    (0..MARKERS).for_each(|it| client.send(format!("SUB marker.{} m{it}\r\n", fastrand::u64(..))));
    far.iter().zip(before).for_each(|(far, before)| far.wait_for_interest(before + MARKERS));
    client
}

#[test]
fn positions_and_notices_cross_any_depth_in_both_directions() {
    let top = Labelcast.named("top").cluster("c").start();
    let member = Labelcast.named("member").beside(&top).start();
    let source = Labelcast.named("source").below(&top).with_feed().start();
    let middle = Labelcast.named("middle").below(&member).start();
    let end = Labelcast.named("end").below(&middle).start();
    let [mut near, mut far] = [&source, &end].map(|node| follower(node, &[]));
    far.sync_with(&mut source.client());

    source.feed("px.a", 1..4);
    source.feed("px.a", 11..12);
    source.feed("other", 12..20);
    let [near, far] = [&mut near, &mut far].map(|client| {
        let third = client.expect_numbers("px.a", 1..4);
        client.expect_notice(gap(4, 7));
        client.expect_numbers("px.a", 11..12);
        (third.headers, client.expect_position(19))
    });
    assert_eq!(near, far);
}

#[test]
fn a_link_that_was_down_fetches_what_it_missed() {
    let hub = Labelcast.named("hub").with_feed().start();
    let cable = Cable::to(hub.leaf_address());
    let leaf = Labelcast.named("leaf").hub(cable.url()).start();
    let mut client = follower(&leaf, &[&hub]);
    // At first the leaf has no position at all.
    for first in [1, 301] {
        cable.pull();
        hub.wait_for_links(&[]);
        hub.feed("px.a", first..first + 100);
        hub.feed("px.a", first + 107..first + 200);
        // Nobody behind the link wants it.
        hub.client().publish("news", "");
        cable.plug_in();
        hub.feed("px.a", first + 200..first + 300);
        client.expect_numbers("px.a", first..first + 100);
        client.expect_notice(gap(first + 100, 7));
        client.expect_numbers("px.a", first + 107..first + 300);
    }
    assert_eq!(client.heard_from(&mut hub.client()), [""; 0]);
}

#[test]
fn a_link_that_overflowed_fetches_what_it_missed() {
    let hub = Labelcast.named("hub").with_feed().flags(["--client-buffer=1MiB"]).start();
    let leaf = Labelcast.named("leaf").below(&hub).start();
    let mut client = follower(&leaf, &[&hub]);
    hub.feed("px.a", 1..10);
    client.expect_numbers("px.a", 1..10);
    leaf.process.signal(libc::SIGSTOP);
    hub.feed_padded("px.a", 10..20_000, 1000);
    hub.wait_for_log("it fell too far behind");
    leaf.process.signal(libc::SIGCONT);
    client.expect_numbers("px.a", 10..20_000);
    assert_eq!(client.heard_from(&mut hub.client()), [""; 0]);
}

#[test]
fn what_a_link_cannot_fetch_is_an_outage() {
    let hub = Labelcast.named("hub").with_feed().start();
    let cable = Cable::to(hub.leaf_address());
    let leaf = Labelcast.named("leaf").hub(cable.url()).flags(["--history=3s"]).start();
    let below = Labelcast.named("below").below(&leaf).start();
    let mut client = follower(&below, &[&leaf, &hub]);
    hub.feed("px.a", 1..10);
    client.expect_numbers("px.a", 1..10);

    // A published message has no position.
    cable.pull();
    hub.wait_for_links(&[]);
    let mut publisher = hub.client();
    publisher.publish("px.published", "");
    publisher.expect_nothing();
    hub.feed("px.a", 10..20);
    cable.plug_in();
    client.expect_notice(outage("hub"));
    client.expect_numbers("px.a", 10..20);

    // A hub that starts again has no history.
    cable.pull();
    let hub = hub.kill().start();
    hub.feed("px.a", 30..40);
    cable.plug_in();
    client.expect_notice(outage("hub"));
    client.expect_numbers("px.a", 30..40);

    drop(hub);
    client.expect_notice(outage("hub"));
}

/// A feed begins while a leaf's link is down, and outruns the hub's history. The leaf may read a feed
/// of that name too, whose messages then have `own_label` in place of `px.a`.
fn outrun_history(own_label: Option<&str>, end: u64, check: impl FnOnce(&mut Client, &Node)) {
    let hub = Labelcast.named("hub").with_feed().flags(["--history-buffer=1MiB"]).start();
    let cable = Cable::to(hub.leaf_address());
    let leaf = Labelcast.named("leaf").hub(cable.url());
    let leaf = if own_label.is_some() { leaf.with_feed() } else { leaf }.start();
    let mut client = follower(&leaf, &[&hub]);
    cable.pull();
    hub.wait_for_links(&[]);
    for (node, label) in [(&hub, "px.a")].into_iter().chain(own_label.map(|it| (&leaf, it))) {
        node.feed(label, 1..10);
        node.feed_padded(&format!("unwanted.{label}"), 10..2000, 1000);
        node.feed(label, 2000..end);
    }
    cable.plug_in();
    check(&mut client, &leaf);
    (2000..end).for_each(|number| _ = client.expect_numbers("px.a", number..number + 1));
    assert_eq!(client.heard_from(&mut hub.client()), [""; 0]);
}

#[test]
fn the_overwritten_start_of_a_feed_is_an_outage_even_if_nothing_wanted_follows() {
    for (own_label, end) in [(None, 2010), (Some("other"), 2010), (Some("other"), 2000)] {
        outrun_history(own_label, end, |client, _| client.expect_notice(outage("hub")));
    }
}

#[test]
fn the_overwritten_start_of_a_feed_costs_a_twin_nothing() {
    let check = |client: &mut Client, leaf: &Node| {
        client.expect_numbers("px.a", 1..10);
        wait_until("the copies have come", || leaf.metric("link_copies_dropped_total") == 10);
    };
    outrun_history(Some("px.a"), 2010, check);
}

#[test]
fn a_leaf_carries_on_from_its_hub_s_twin_whichever_is_ahead() {
    for is_clustered in [true, false] {
        let mut plans = ["a", "b"].map(|name| Labelcast.named(name).with_feed());
        if is_clustered {
            plans[0] = plans[0].clone().cluster("c");
            plans[1] = plans[1].clone().beside(&plans[0]);
        }
        let mut hubs = plans.each_ref().map(|plan| Some(plan.start()));
        let leaf = Labelcast.named("leaf").below(&plans[0]).below(&plans[1]).start();
        let mut client = follower(&leaf, &[]);
        let wait_for_leaf = |hubs: &[Option<Node>]| {
            let wanted = if is_clustered { 1 } else { hubs.iter().flatten().count() };
            wait_until("the leaf's interest is at its hubs", || {
                let has_it = |hub: &&Node| {
                    let links = hub.json("/links")["links"].as_array().unwrap().clone();
                    links.iter().any(|it| {
                        it["name"] == "leaf" && it["subscriptions"].as_u64() >= Some(MARKERS)
                    })
                };
                hubs.iter().flatten().filter(has_it).count() == wanted
            });
            hubs.iter().flatten().for_each(|hub| hub.wait_for_interest(0));
        };
        for round in 0..6 {
            let (first, doomed) = (1 + 100 * round, round as usize % 2);
            wait_for_leaf(&hubs);
            hubs.iter().flatten().for_each(|hub| hub.feed("px.a", first..first + 30));
            client.expect_numbers("px.a", first..first + 30);
            let ahead = if round % 4 < 2 { doomed } else { 1 - doomed };
            hubs[ahead].as_ref().unwrap().feed("px.a", first + 30..first + 50);
            hubs[doomed] = None;
            let rest = if ahead == doomed { first + 30 } else { first + 50 }..first + 100;
            hubs[1 - doomed].as_ref().unwrap().feed("px.a", rest);
            client.expect_numbers("px.a", first + 30..first + 100);
            hubs[doomed] = Some(plans[doomed].start());
        }
    }
}

#[test]
fn two_sites_feeds_of_one_name_and_session_both_arrive_whole() {
    let hub = Labelcast.named("hub").start();
    let sites = ["ny", "ldn"].map(|name| Labelcast.named(name).below(&hub).with_feed().start());
    let mut client = follower(&hub, &[&sites[0], &sites[1]]);
    for numbers in [1..20, 20..30] {
        for (site, label) in sites.iter().zip(["px.ny", "px.ldn"]) {
            site.feed(label, numbers.clone());
            client.expect_numbers(label, numbers.clone());
        }
    }
}

#[test]
fn a_nats_server_s_clients_hear_of_loss_and_cannot_forge_it() {
    for make in nats_makes() {
        for is_route in [true, false] {
            let ours = Labelcast.named("ours").cluster("c").with_feed().start();
            let plan = make.named("theirs");
            let theirs = if is_route { plan.beside(&ours) } else { plan.below(&ours) }.start();
            let (mut here, mut there) =
                (follower(&ours, &[]), theirs.client().sub("px.*").sub("$LC.loss"));
            here.sync_with(&mut there);
            there.sync_with(&mut here);
            ours.feed("px.a", 1..2);
            ours.feed("px.a", 5..6);
            for client in [&mut there, &mut here] {
                client.expect_numbers("px.a", 1..2);
                client.expect_notice(gap(2, 3));
                client.expect_numbers("px.a", 5..6);
            }

            there.publish("$LC.loss", gap(7, 1).to_string());
            there.publish_with_header("px.b", "LC-Position: f S 9", "forged");
            let message = here.next_of_feed();
            assert_eq!((&*message.line(), message.header("LC-Position")), ("px.b forged", None));
            drop(theirs);
            here.expect_notice(outage("theirs"));
        }
    }
}

#[test]
fn a_nats_server_s_clients_hear_that_its_link_was_down() {
    let Some(make) = nats_makes().first().copied() else { return };
    let hub = make.named("hub").start();
    let cable = Cable::to(hub.leaf_address());
    let leaf = Labelcast.named("leaf").hub(cable.url()).start();
    let (mut here, mut there) = (leaf.client().sub("$LC.loss"), hub.client().sub("$LC.loss"));
    there.sync_with(&mut here);
    cable.pull();
    here.expect_notice(outage("hub"));
    cable.plug_in();
    there.expect_notice(outage("leaf"));
}

#[test]
fn a_group_hears_of_a_message_that_its_widened_subscription_drew_away() {
    let Some(make) = nats_makes().first().copied() else { return };
    let hub = make.named("hub").start();
    let [narrow, wide] = ["narrow", "wide"].map(|name| Labelcast.named(name).below(&hub).start());
    let mut members =
        [narrow.client().sub("$LC.match.px.A* q"), wide.client().sub("px.* q").sub("$LC.loss")];
    let mut publisher = hub.client();
    members.iter_mut().for_each(|member| member.sync_with(&mut publisher));
    members[1].sync_with(&mut narrow.client());
    let mut listener = hub.client().sub("$LC.loss");
    listener.sync_with(&mut narrow.client());
    (0..200).for_each(|_| publisher.publish("px.B", ""));
    let mut accounted = members[1].heard_from(&mut publisher).len() as u64;
    assert!(accounted < 200);
    while accounted < 200 {
        let notice = listener.next().json();
        assert_eq!((&notice["cause"], &notice["link"]), (&json!("outage"), &json!("hub")));
        accounted += notice["messages"].as_u64().unwrap();
    }
    assert_eq!(accounted, 200);
}

#[test]
fn a_client_resumes_on_any_leaf_at_any_depth() {
    let hub = Labelcast.named("hub").with_feed().start();
    let middle = Labelcast.named("middle").below(&hub).start();
    let leaves = ["one", "two"].map(|name| Labelcast.named(name).below(&middle).start());
    let mut client = follower(&leaves[0], &[&middle, &hub]);
    hub.feed("px.a", 1..10);
    let mut last = client.expect_numbers("px.a", 1..10);
    // No server below the hub has what comes while nobody wants it. It takes several pages.
    for (node, first) in [(&leaves[0], 10), (&leaves[1], 3010), (&middle, 6010)] {
        drop(client);
        hub.feed_padded("px.a", first..first + 1000, 1000);
        hub.feed("other", first + 1007..first + 2000);
        client = node.client();
        std::thread::scope(|scope| {
            scope.spawn(|| hub.feed("px.a", first + 2000..first + 3000));
            assert_eq!(
                client
                    .follow(&format!("LC-After: {}", last.header("LC-Position").unwrap()), "px.*"),
                ""
            );
            client.expect_numbers("px.a", first..first + 1000);
            client.expect_notice(gap(first + 1000, 7));
            last = client.expect_numbers("px.a", first + 2000..first + 3000);
        });
    }
    assert!(client.heard_from(&mut hub.client()).iter().all(|line| line == "$LC.position "));

    let answer = |position| {
        leaves[0]
            .client()
            .follow(&format!("LC-After: {position}"), "none")
            .parse::<Value>()
            .unwrap()
    };
    assert_eq!(answer("f S 5 00000000"), json!({"cause": "reset", "feed": "f", "session": "S"}));
    assert_eq!(answer("g S 5"), json!({"cause": "reset", "feed": "g", "session": "S"}));
}

#[test]
fn a_link_fetches_through_a_server_that_has_started_again() {
    let hub = Labelcast.named("hub").with_feed().start();
    let middle = Labelcast.named("middle").below(&hub).start();
    let leaf = Labelcast.named("leaf").below(&middle).start();
    let mut client = follower(&leaf, &[&middle, &hub]);
    hub.feed("px.a", 1..10);
    client.expect_numbers("px.a", 1..10);
    let middle = middle.kill();
    hub.feed("px.a", 10..500);
    let _middle = middle.start();
    hub.feed("px.a", 500..1000);
    client.expect_numbers("px.a", 10..1000);
    assert!(client.heard_from(&mut hub.client()).iter().all(|line| line == "$LC.position "));
}

#[test]
fn a_sender_that_began_again_while_its_hub_did_too_is_an_outage() {
    let hub = Labelcast.named("hub").with_feed().start();
    let cable = Cable::to(hub.leaf_address());
    let leaf = Labelcast.named("leaf").hub(cable.url()).start();
    let mut client = follower(&leaf, &[&hub]);
    hub.feed("px.a", 5000..5010);
    client.expect_numbers("px.a", 5000..5010);
    cable.pull();
    let hub = hub.kill().start();
    hub.feed("px.b", 1..10);
    cable.plug_in();
    hub.wait_for_interest(MARKERS);
    // Any of these may still come before the link is live.
    let mut number = 10;
    let first = wait_for("something crosses", || {
        hub.feed("px.b", number..number + 1);
        number += 1;
        client.take().into_iter().find(|it| it.subject != "$LC.position")
    });
    assert_eq!(first.json(), outage("hub"));
}

#[test]
fn a_server_that_starts_again_is_sent_nothing_old_and_its_clients_can_resume() {
    for is_route in [true, false] {
        let hub = Labelcast.named("hub").cluster("c").with_feed().start();
        let cable = Cable::to(if is_route { hub.route_address() } else { hub.leaf_address() });
        let plan = Labelcast.named("other");
        let other = match is_route {
            // Nothing listens there, so the hub cannot go around the cable.
            true => plan.cluster("c").route(cable.url()).flags(["--cluster-advertise=127.0.0.1:9"]),
            false => plan.hub(cable.url()),
        }
        .start();
        let (mut client, mut watcher) = (follower(&other, &[&hub]), follower(&hub, &[]));
        hub.feed("px.a", 1..10);
        let last = client.expect_numbers("px.a", 1..10);
        let other = other.kill();
        cable.pull();
        hub.feed("px.a", 10..20);

        let other = other.start();
        let (mut plain, mut resumed) = (other.client().sub("px.*"), other.client());
        let after = format!("LC-After: {}", last.header("LC-Position").unwrap());
        assert_eq!(resumed.follow(&after, "px.*"), "");
        cable.plug_in();
        resumed.expect_numbers("px.a", 10..20);
        hub.feed("px.a", 20..30);
        [&mut resumed, &mut plain].into_iter().for_each(|it| _ = it.expect_numbers("px.a", 20..30));
        watcher.expect_numbers("px.a", 1..30);
    }
}
