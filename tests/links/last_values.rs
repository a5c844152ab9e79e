//! A server that links later than a label's last message still has that value.

use std::collections::BTreeMap;
use std::ops::Range;

use serde_json::json;

use crate::client::Client;
use crate::common::wait_until;
use crate::feed_kit::Cable;
use crate::node::Make::Labelcast;
use crate::node::{Node, Plan, nats_makes};

fn keeping(name: &str) -> Plan {
    Labelcast.named(name).flags(["--last-values=px.*"])
}

fn publish(node: &Node, labels: Range<u32>, price: &str) {
    publish_by(&mut node.client(), labels, price);
}

fn publish_by(publisher: &mut Client, labels: Range<u32>, price: &str) {
    let lines = labels.map(|label| format!("PUB px.{label} {}\r\n{price}\r\n", price.len()));
    publisher.send(lines.collect::<String>());
    assert!(publisher.take().is_empty());
}

/// All that comes before the `PONG` after one `SUB`.
fn screen(node: &Node) -> BTreeMap<String, String> {
    let mut client = node.client();
    client.send("SUB $LC.loss loss\r\nSUB $LC.last.px.* 1\r\n");
    let all = client.take().into_iter().map(|it| (it.subject.clone(), it.text().to_owned()));
    // A notice that names a link is for all who listen, and may meet any request.
    all.filter(|it| !it.1.contains("link")).collect()
}

fn prices(labels: Range<u32>, price: &str) -> impl Iterator<Item = (String, String)> {
    labels.map(move |label| (format!("px.{label}"), price.to_owned()))
}

fn next_value(client: &mut Client) -> (String, u64) {
    let value = client.next_of_feed();
    (value.line(), value.header("LC-Age").unwrap().parse().unwrap())
}

#[test]
fn leaves_that_start_at_noon_have_every_price_from_their_first_moment() {
    let hub = keeping("hub").start();
    // Far more than may be on the way at one time.
    let price = "1".repeat(100);
    publish(&hub, 0..30_000, &price);
    let middle = keeping("middle").below(&hub);
    let leaf = keeping("leaf").below(&middle);
    let (middle, leaf) = (middle.start(), leaf.start());
    assert!(screen(&leaf) == prices(0..30_000, &price).collect());
    assert_eq!(middle.metric("last_values"), 30_000);
}

#[test]
fn a_value_keeps_its_headers_its_position_and_its_age() {
    let hub = keeping("hub").with_feed().start();
    hub.feed("px.a", 1..10);
    let mut publisher = hub.client();
    publisher.publish_with_header("px.b", "Venue: X", "2");
    publisher.take();
    let mut there = hub.client().sub("$LC.last.px.a");
    let (_, age_there) = next_value(&mut there);

    let leaf = keeping("leaf").below(&hub).start();
    let mut client = leaf.client();
    client.send("SUB queue queue\r\n");
    client.publish_with_header("$LC.set queue", "LC-Last: on\r\nLC-Positions: on", "px.*");
    let (first, second) = (client.next_of_feed(), client.next_of_feed());
    assert_eq!((first.line(), second.line()), ("px.a 9".into(), "px.b 2".into()));
    assert!(first.header("LC-Position").unwrap().starts_with("f S 9 "));
    assert!(first.header("LC-Age").unwrap().parse::<u64>().unwrap() >= age_there);
    assert_eq!(second.header("Venue"), Some("X"));
}

#[test]
fn a_twin_that_starts_again_has_the_prices_of_the_other() {
    let first = keeping("a").cluster("c").start();
    let second = keeping("b").beside(&first).start();
    publish(&first, 0..100, "1");
    let second = second.kill();
    publish(&first, 50..150, "2");
    let expected: BTreeMap<_, _> = prices(0..50, "1").chain(prices(50..150, "2")).collect();
    let second = second.start();
    assert_eq!(screen(&second), expected);
    assert_eq!(screen(&first.kill().start()), expected);
}

#[test]
fn what_changed_while_a_link_was_down_replaces_only_what_is_older() {
    let hub = keeping("hub").start();
    let cable = Cable::to(hub.leaf_address());
    let leaf = keeping("leaf").hub(cable.url()).start();
    publish(&hub, 0..3, "1");
    wait_until("it has them", || leaf.metric("last_values") == 3);
    cable.pull();
    leaf.wait_for_links(&[]);
    publish(&hub, 1..4, "2");
    cable.plug_in();
    wait_until("it has the new one", || leaf.metric("last_values") == 4);
    assert_eq!(screen(&leaf), prices(0..1, "1").chain(prices(1..4, "2")).collect());
}

#[test]
fn a_price_never_goes_back_on_a_leaf_that_links_while_it_changes() {
    let hub = keeping("hub").start();
    // Only one publisher's messages have an order.
    let mut publisher = hub.client();
    publish_by(&mut publisher, 0..20_000, "0");
    let plan = keeping("leaf").below(&hub);
    let leaf = std::thread::scope(|scope| {
        scope.spawn(|| {
            (1..=40).for_each(|it| publish_by(&mut publisher, 19_000..20_000, &it.to_string()));
        });
        let leaf = plan.start();
        let mut client = leaf.client();
        client.send("SUB $LC.last.px.19999 1\r\n");
        let mut last = None;
        while last != Some(40) {
            let price = Some(client.next().text().parse::<u32>().unwrap());
            assert!(price > last, "{price:?} after {last:?}");
            last = price;
        }
        leaf
    });
    assert!(screen(&leaf) == prices(0..19_000, "0").chain(prices(19_000..20_000, "40")).collect());
}

#[test]
fn a_price_never_goes_back_on_a_server_whose_own_lines_lag_behind_its_link() {
    let hub = keeping("hub").with_feed().start();
    let cable = Cable::to(hub.leaf_address());
    let leaf = keeping("leaf").with_feed().hub(cable.url()).start();
    assert!(screen(&leaf).is_empty());
    [&hub, &leaf].into_iter().for_each(|node| node.feed("px.a", 1..5));
    wait_until("they are twins", || leaf.metric("link_copies_dropped_total") == 4);
    cable.pull();
    leaf.wait_for_links(&[]);
    hub.feed("px.a", 5..10);
    cable.plug_in();
    leaf.wait_for_links(&["hub"]);
    // The link's messages now wait to be proven copies, and the hub's value is past them all.
    let mut client = leaf.client();
    client.send("SUB $LC.last.px.a 1\r\n");
    let mut last = 0;
    while last < 10 {
        let price = client.next().text().parse().unwrap();
        assert!(price > last, "{price} after {last}");
        (price == 9).then(|| hub.feed("px.a", 10..11));
        last = price;
    }
}

#[test]
fn a_client_is_told_while_its_leaf_lacks_the_values_of_its_hub() {
    let unkept = json!({"cause": "unkept", "messages": 0, "exact": false});
    let notice = |leaf: &Node| screen(leaf).remove("$LC.loss").map(|it| it.parse().unwrap());
    let hub = keeping("hub");
    let leaf = keeping("leaf").below(&hub).start();
    assert_eq!(notice(&leaf), Some(unkept));
    let _hub = hub.start();
    wait_until("it is whole", || notice(&leaf).is_none());
}

#[test]
fn a_hub_that_keeps_none_or_is_a_nats_server_leaves_nothing_to_wait_for() {
    for make in nats_makes().into_iter().chain([Labelcast]) {
        let hub = make.named("hub").start();
        let leaf = keeping("leaf").below(&hub).start();
        publish(&leaf, 0..2, "1");
        assert_eq!(screen(&leaf), prices(0..2, "1").collect());
    }
}

#[test]
fn screens_at_any_depth_are_told_to_ask_again_once_what_an_outage_lost_has_come() {
    let hub = keeping("hub").start();
    publish(&hub, 0..3, "1");
    let cable = Cable::to(hub.leaf_address());
    let middle = keeping("middle").hub(cable.url()).start();
    let leaf = keeping("leaf").below(&middle).start();
    let mut clients = [&middle, &leaf].map(|node| node.client().sub("$LC.loss"));
    assert_eq!(screen(&leaf), prices(0..3, "1").collect());
    cable.pull();
    wait_until("it says that they may be stale", || screen(&middle).contains_key("$LC.loss"));
    publish(&hub, 1..4, "2");
    cable.plug_in();
    for (client, (node, link)) in clients.iter_mut().zip([(&middle, "hub"), (&leaf, "middle")]) {
        let notices = std::iter::repeat_with(|| client.next().json());
        assert_eq!(
            notices.into_iter().find(|it| it["cause"] == "unkept").unwrap(),
            json!({"cause": "unkept", "link": link, "messages": 3, "exact": false})
        );
        assert_eq!(screen(node), prices(0..1, "1").chain(prices(1..4, "2")).collect());
    }
}

#[test]
fn a_leaf_of_a_member_that_is_starting_waits_for_all_that_the_member_fetches() {
    let first = keeping("a").cluster("c").start();
    publish(&first, 0..20_000, "1");
    let second = keeping("b").beside(&first).start();
    let leaf = keeping("leaf").below(&second).start();
    assert!(screen(&leaf) == prices(0..20_000, "1").collect());
}
