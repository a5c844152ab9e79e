//! Outages, loss below, and limits.

use std::collections::HashSet;
use std::net::{TcpListener, UdpSocket};

use serde_json::json;

use crate::common::{Connection, mold, unused_address, wait_until};
use crate::kit::*;

#[test]
fn an_outage_gives_a_notice_at_every_level_and_the_mount_subscribes_again() {
    let listen = format!("--listen={}", unused_address());
    let mut rack = serve(&[&listen]);
    let site = mounting("rack1", rack.url());
    let top = mounting("site.ny", site.url());
    let mut client = queue_client(&top, "$LC.loss **.alarm");
    let mut near = queue_client(&site, "$LC.loss");
    await_mount(&site, "rack1", "subscriptions", 1);

    rack.stop(libc::SIGKILL);
    assert_eq!(near.message().text(), r#"{"cause":"outage","mount":"rack1"}"#);
    assert_eq!(client.message().text(), r#"{"cause":"outage","mount":"site.ny.rack1"}"#);
    await_mount(&site, "rack1", "state", "down");
    assert_eq!(site.metric("mount_up"), 0);
    change(&mut client, "add", "**.door");

    let rack = serve(&[&listen]);
    await_mount(&site, "rack1", "subscriptions", 2);
    publish_all(rack.address, "alarm door");
    expect_labels(&mut client, "site.ny.rack1.alarm site.ny.rack1.door");
    assert_eq!(site.metric("mount_outages_total"), 1);
}

#[test]
fn a_frozen_sub_broker_delays_nobody_and_is_given_up() {
    let (frozen, healthy) = (serve(&[]), serve(&[]));
    let top = Reloadable::start("");
    top.mount(&[("a", &frozen), ("b", &healthy)]);
    let top = &top.server;
    await_mount(top, "a", "state", "up");
    frozen.process.pause();

    // Far more than the socket's buffers would hold of the requests.
    let mut client = queue_client(top, "$LC.loss *.x");
    let bulk: Vec<_> = (0..1000).map(|n| format!("a.{n}.{}", "y".repeat(900))).collect();
    let mut other = queue_client(top, "");
    for action in ["add", "remove"].repeat(4) {
        change(&mut other, action, &bulk.join(" "));
    }
    await_mount(top, "b", "subscriptions", 1);
    publish_all(healthy.address, "x");
    let mut two = [client.message().line(), client.message().line()];
    two.sort();
    assert_eq!(two, [r#"$LC.loss {"cause":"outage","mount":"a"}"#, "b.x "]);

    frozen.process.signal(libc::SIGCONT);
    await_mount(top, "a", "subscriptions", 1);
    publish_all(frozen.address, "x");
    expect_labels(&mut client, "a.x");
}

#[test]
fn a_server_starts_answers_and_stops_while_a_sub_broker_says_nothing() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut top = serve(&[&format!("--mount=a={}", silent.local_addr().unwrap())]);
    let _held = Connection::accept(&silent);
    let mut client = queue_client(&top, "**");
    publish_all(top.address, "a.x");
    expect_labels(&mut client, "a.x");
    assert!(top.stop(libc::SIGTERM).success());
}

#[test]
fn a_gap_below_arrives_in_line_and_names_the_mount() {
    let address = unused_address();
    let below = serve(&[&format!("--feed=mold://{address}?name=px")]);
    let top = mounting("site", below.url());
    let mut client = queue_client(&top, "$LC.loss site.*");
    await_mount(&top, "site", "subscriptions", 1);
    let sender = UdpSocket::bind("127.0.0.1:0").unwrap();
    for (sequence, message) in [(1, "a 1"), (5, "b 2")] {
        sender.send_to(&mold::packet("SESSION001", sequence, &[message]), address).unwrap();
    }
    expect_labels(&mut client, "site.a");
    let gap = json!({
        "cause": "gap", "feed": "px", "mount": "site", "session": "SESSION001",
        "first": 2, "messages": 3,
    });
    assert_eq!(client.message().json(), gap);
    expect_labels(&mut client, "site.b");
}

#[test]
fn what_a_slow_mount_loses_is_counted_in_its_notices() {
    const SENT: u64 = 400;
    let below = serve(&["--client-buffer=256KiB"]);
    let top = mounting("site", below.url());
    let mut client = queue_client(&top, "$LC.loss site.*");
    await_mount(&top, "site", "subscriptions", 1);
    top.process.pause();
    let mut publisher = below.connect();
    (0..SENT).for_each(|_| publisher.publish("x", [b'x'; 60_000]));
    publisher.expect_nothing();
    top.process.signal(libc::SIGCONT);

    let (mut received, mut lost) = (0, 0);
    while received + lost < SENT {
        match client.message() {
            message if message.subject == "site.x" => received += 1,
            notice => {
                let notice = notice.json();
                assert!(notice["cause"] == "outage" && notice["mount"] == "site", "{notice}");
                lost += notice["messages"].as_u64().unwrap();
            }
        }
    }
    assert!(lost > 0 && received + lost == SENT, "{received} + {lost}");
}

#[test]
fn what_a_limit_at_either_end_keeps_out_gives_a_notice() {
    let below = serve(&["--max-double-stars=1"]);
    let top = serve(&["--max-payload=1KiB", &format!("--mount=site={}", below.url())]);
    let mut client = queue_client(&top, "$LC.loss site.x");
    let _other = queue_client(&top, "site.**.a.**.b");
    assert_eq!(client.message().text(), r#"{"cause":"outage","mount":"site"}"#);
    await_mount(&top, "site", "subscriptions", 2);
    let mut publisher = below.connect();
    publisher.publish("x", [0; 2000]);
    assert_eq!(client.message().text(), r#"{"cause":"outage","mount":"site","messages":1}"#);
    publisher.publish("x", "");
    expect_labels(&mut client, "site.x");
    assert_eq!((top.metric("mount_refusals_total"), top.metric("mount_discarded_total")), (1, 1));
}

#[test]
fn remainders_past_a_limit_below_get_the_room_that_others_leave() {
    let below = serve(&["--max-patterns=1003"]);
    let top = mounting("site", below.url());
    let many = |name: &str| (0..1000).map(|n| format!("site.{name}.{n} ")).collect::<String>();
    let mut client = queue_client(&top, &many("old"));
    await_mount(&top, "site", "subscriptions", 1000);
    change(&mut client, "set", &many("new"));
    await_mount(&top, "site", "refusals", 1000);

    let mut arrived = HashSet::new();
    let labels = many("new").replace("site.", "");
    wait_until("every label comes up", || {
        publish_all(below.address, labels.trim());
        arrived.extend(client.drain().into_iter().map(|message| message.subject));
        arrived.len() == 1000
    });
    assert_eq!(mount(&top, "site")["refusals"], 1000);
}

#[test]
fn a_remainder_that_is_malformed_below_is_reported_once() {
    let below = serve(&["--max-double-stars=1"]);
    let top = mounting("site", below.url());
    let mut client = queue_client(&top, "site.x site.**.a.**.b");
    await_mount(&top, "site", "refusals", 1);
    change(&mut client, "set", "site.x");
    await_mount(&top, "site", "subscriptions", 1);
    assert_eq!(mount(&top, "site")["refusals"], 1);
}
