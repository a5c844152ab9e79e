//! Positions cross mounts, and a mount resumes where it was.

use serde_json::json;

use crate::common::{Connection, Delivery, NatsServer, Server, mold, wait_until};
use crate::twins::{Prices, with_multicast};

const OUTAGE: &str = r#"$LC.loss {"cause":"outage","mount":"site"}"#;

fn mounting(mount: &str, flags: &[&str]) -> Server {
    Server::start(&[&["--cores=none", &format!("--mount={mount}")], flags].concat())
}

/// Returns once the server's mount has asked for the one pattern.
fn watching(server: &Server, pattern: &str) -> Connection {
    let mut client = server.connect();
    client.subscribe("queue", "q");
    client.publish_with_header("$LC.set queue", "LC-Positions: on", format!("$LC.loss\n{pattern}"));
    assert_eq!(next(&mut client).line(), "queue ");
    server.wait_for_metric("mount_subscriptions", 1);
    client
}

fn next(client: &mut Connection) -> Delivery {
    std::iter::repeat_with(|| client.message()).find(|it| it.subject != "$LC.position").unwrap()
}

/// These come next, with commas between them.
#[track_caller]
fn expect(client: &mut Connection, lines: &str) {
    lines.split(", ").for_each(|line| assert_eq!(next(client).line(), line));
}

#[test]
fn positions_and_times_cross_any_depth_and_a_quiet_feed_is_followed() {
    with_multicast(|network| {
        let mut feed = Prices::new(network);
        let rack = Server::start(&["--cores=none", &feed.flag("px")]);
        let site = mounting(&format!("rack1={}", rack.url()), &[]);
        let top = mounting(&format!("site.ny={}", site.url()), &[]);
        let mut client = watching(&top, "site.ny.rack1.a");
        site.wait_for_metric("mount_subscriptions", 1);
        let mut near = rack.connect();
        near.subscribe("queue", "q");
        near.publish_with_header("$LC.set queue", "LC-Positions: on", "*");
        expect(&mut near, "queue ");

        feed.send("a b");
        for (above, subject) in
            [(next(&mut client), "site.ny.rack1.a"), (client.message(), "$LC.position")]
        {
            let below = next(&mut near);
            let position = format!("site.ny.rack1/{}", below.header("LC-Position").unwrap());
            assert_eq!((&*above.subject, above.header("LC-Position")), (subject, Some(&*position)));
            assert_eq!(above.header("LC-Time"), below.header("LC-Time"));
        }
    });
}

#[test]
fn a_mount_resumes_on_a_twin_with_the_gaps_in_their_places() {
    with_multicast(|network| {
        let mut feed = Prices::new(network);
        let mut twins = feed.twins(&[]);
        let top = mounting(&format!("site={}", twins.urls()), &[]);
        let mut client = watching(&top, "site.a");
        feed.send("a");
        expect(&mut client, "site.a 1");
        top.process.pause();
        twins.kill(0);
        feed.send("a b");
        feed.lose(2);
        feed.send("a");
        twins.servers[1].wait_for_metric("feed_messages_total", 4);
        top.process.signal(libc::SIGCONT);

        expect(&mut client, "site.a 2");
        let gap = json!({
            "cause": "gap", "feed": "px", "mount": "site", "session": "S", "first": 4, "messages": 2,
        });
        assert_eq!(next(&mut client).json(), gap);
        feed.send("a");
        expect(&mut client, "site.a 6, site.a 7");
    });
}

#[test]
fn only_what_cannot_be_fetched_is_an_outage() {
    with_multicast(|network| {
        let mut feed = Prices::new(network);
        let mut twins = feed.twins(&[]);
        let top = mounting(&format!("site={}", twins.urls()), &["--history=10m"]);
        let mut client = watching(&top, "site.*");
        twins.kill(1);
        feed.send("a");
        expect(&mut client, "site.a 1");
        twins.kill(0);
        feed.send("a");
        twins.restart(1);
        feed.send("a");
        expect(&mut client, &format!("{OUTAGE}, site.a 3"));

        // From now on, a break may cost a published message.
        twins.restart(0);
        twins.servers[1].connect().publish("published", "x");
        expect(&mut client, "site.published x");
        twins.kill(1);
        feed.send("a");
        expect(&mut client, &format!("{OUTAGE}, site.a 4"));
    });
}

#[test]
fn a_first_published_message_that_falls_in_a_break_is_an_outage() {
    with_multicast(|network| {
        let mut feed = Prices::new(network);
        let mut twins = feed.twins(&[]);
        let top = mounting(&format!("site={}", twins.urls()), &["--history=10m"]);
        let mut client = watching(&top, "site.a");
        // A server minds what is published once somebody has asked it for positions.
        let mut publisher = twins.servers[1].connect();
        publisher.subscribe("queue", "q");
        publisher.publish_with_header("$LC.set queue", "LC-Positions: on", "");
        expect(&mut publisher, "queue ");
        feed.send("a");
        expect(&mut client, "site.a 1");
        top.process.pause();
        twins.kill(0);
        publisher.publish("a", "");
        publisher.drain();
        feed.send("a");
        top.process.signal(libc::SIGCONT);
        expect(&mut client, &format!("{OUTAGE}, site.a 2"));
    });
}

#[test]
fn a_break_that_outlasts_the_history_is_announced_once() {
    with_multicast(|network| {
        let mut feed = Prices::new(network);
        let mut twins = feed.twins(&[]);
        let top = mounting(&format!("site={}", twins.servers[0].url()), &["--history=1s"]);
        let mut client = watching(&top, "site.a");
        feed.send("a");
        expect(&mut client, "site.a 1");
        twins.kill(0);
        feed.send("a");
        expect(&mut client, OUTAGE);
        twins.restart(0);
        feed.send("a");
        expect(&mut client, "site.a 3");
    });
}

#[test]
fn a_mount_that_overflows_fetches_what_it_lost() {
    const SENT: u64 = 600;
    with_multicast(|network| {
        let group = network.group();
        let feed = format!("--feed={}", group.url("mold", "name=px"));
        let below =
            Server::start(&["--cores=none", &feed, "--client-buffer=256KiB", "--history=10m"]);
        let top = mounting(&format!("site={}", below.url()), &["--history=10m"]);
        let mut client = watching(&top, "site.a");
        let line = |number: u64| format!("a {number:030000}");
        for number in 1..=SENT {
            group.send(mold::packet("S", number, &[line(number)]));
            below.wait_for_metric("feed_messages_total", number);
            if number == 1 {
                expect(&mut client, &format!("site.{}", line(1)));
                top.process.pause();
            }
        }
        top.process.signal(libc::SIGCONT);
        (2..=SENT).for_each(|number| {
            assert!(next(&mut client).line() == format!("site.{}", line(number)))
        });
        assert!(top.process.log().contains("it fell behind"));
    });
}

#[test]
fn a_resume_that_the_twin_refuses_is_an_outage_and_the_rest_goes_on() {
    with_multicast(|network| {
        let mut feed = Prices::new(network);
        let mut first = Server::start(&["--cores=none", &feed.flag("px")]);
        let strict = Server::start(&["--cores=none", &feed.flag("px"), "--max-double-stars=1"]);
        let top = mounting(&format!("site={},{}", first.url(), strict.url()), &["--history=10m"]);
        let mut client = watching(&top, "site.a");
        client.publish("$LC.add queue", "site.**.x.**.y");
        top.wait_for_metric("mount_subscriptions", 2);
        feed.send("a");
        expect(&mut client, "queue , site.a 1");
        first.stop(libc::SIGKILL);
        expect(&mut client, OUTAGE);
        wait_until("it is up", || top.metric("mount_refusals_total") * top.metric("mount_up") == 1);
        feed.send("a");
        // The refused remainder has a notice of its own.
        expect(&mut client, OUTAGE);
        assert!(next(&mut client).header("LC-Position").unwrap().starts_with("site/px S 2 "));
    });
}

#[test]
fn a_publisher_at_a_nats_server_cannot_forge_a_position() {
    let Some(nats) = NatsServer::start() else { return };
    let top = mounting(&format!("site={}", nats.url()), &[]);
    let (mut client, mut forger) = (watching(&top, "site.a"), Connection::connect(nats.address));
    forger.publish_with_header("a", "LC-Position: px S 1 00000000\r\nLC-Time: 1", "x");
    let message = client.message();
    assert!(message.line() == "site.a x" && !message.headers.contains("LC-"), "{message:?}");
}
