//! Servers that die, stall, meet twice or form a loop.

use std::io::Write;
use std::net::Shutdown;

use crate::client::assert_all_hear_all;
use crate::common::{Connection, Frame, wait_until};
use crate::node::Make::Labelcast;
use crate::node::{Node, makes, pairs};
use crate::peer::{NO_PINGS, PATIENT, Peer};

#[test]
fn either_end_of_either_link_may_be_killed_and_restarted() {
    let restart_both = |accepts: Node, dials: Node| {
        let mut subscriber = dials.client().sub("kept");
        subscriber.sync_with(&mut accepts.client());
        let accepts = accepts.kill().start();
        let mut publisher = accepts.client();
        subscriber.sync_with(&mut publisher);
        publisher.publish("kept", "x");
        assert_eq!(subscriber.heard_from(&mut publisher), ["kept x"]);
        let dials = dials.kill().start();
        assert_all_hear_all([&accepts, &dials].map(Node::client));
    };
    std::thread::scope(|scope| {
        for (first, second) in pairs() {
            scope.spawn(move || {
                let hub = first.named("hub").start();
                let leaf = second.named("leaf").below(&hub).start();
                restart_both(hub, leaf);
                let seed = first.named("seed").cluster("east").start();
                let member = second.named("member").beside(&seed).start();
                restart_both(seed, member);
            });
        }
    });
}

#[test]
fn a_dead_peers_interest_is_withdrawn_everywhere() {
    let a = Labelcast.named("a").cluster("hub").start();
    let b = Labelcast.named("b").beside(&a).start();
    let leaf = Labelcast.named("leaf").below(&b).start();
    let (mut service, mut asker) = (leaf.client().sub("service"), a.client().sub("inbox"));
    service.sync_with(&mut asker);
    leaf.kill();
    wait_until("it is withdrawn", || a.metric("link_subscriptions{kind=\"route\"}") == 0);
    asker.publish("service inbox", "");
    assert!(asker.next().headers.starts_with("NATS/1.0 503"));
}

#[test]
fn a_leaf_fails_over_to_a_member_that_it_was_only_told_of() {
    for (hub, leaf) in pairs() {
        println!("{hub:?} above {leaf:?}");
        let a = hub.named("a").cluster("hub").start();
        let leaf = leaf.named("leaf").below(&a).start();
        let mut subscriber = leaf.client();
        subscriber.sync_with(&mut a.client());
        let b = Labelcast.named("b").beside(&a).start();
        subscriber.sync_with(&mut b.client());
        a.kill();
        b.wait_for_links(&["leaf"]);
        subscriber.sync_with(&mut b.client());
    }
}

#[test]
fn of_two_hubs_in_one_cluster_a_leaf_uses_one_at_a_time() {
    let a = Labelcast.named("a").cluster("hub").start();
    let b = Labelcast.named("b").beside(&a).start();
    let leaf = Labelcast.named("leaf").below(&a).below(&b).start();
    assert_all_hear_all([&a, &b, &leaf].map(Node::client));
    let page = leaf.json("/links");
    assert_eq!(page["total"], 1);
    let (used, spare) = if page["links"][0]["name"] == "a" { (a, b) } else { (b, a) };
    used.kill();
    spare.wait_for_links(&["leaf"]);
    assert_all_hear_all([&spare, &leaf].map(Node::client));
}

#[test]
fn members_that_all_dial_each_other_and_themselves_end_with_one_route_each() {
    let plans = ["a", "b", "c", "d", "e"].into_iter().zip([Labelcast].into_iter().chain(makes()));
    let (names, plans): (Vec<_>, Vec<_>) =
        plans.map(|(name, make)| (name, make.named(name).cluster("east"))).unzip();
    let everyone =
        |plan: &crate::node::Plan| plans.iter().fold(plan.clone(), |it, seed| it.beside(seed));
    let nodes: Vec<_> = std::thread::scope(|scope| {
        let starts: Vec<_> =
            plans.iter().map(|plan| scope.spawn(|| everyone(plan).start())).collect();
        starts.into_iter().map(|start| start.join().unwrap()).collect()
    });
    nodes[0].wait_for_links(&names[1..]);
    assert_all_hear_all(nodes.iter().map(Node::client));
    wait_until("nobody is left to dial", || nodes[0].metric("links_missing") == 0);
}

#[test]
fn the_first_route_stays_and_the_last_leaf_link_does() {
    let hub = Labelcast.named("hub").cluster("hub").start();
    let (mut route, leaf) =
        (Peer::route(&hub, "hub", "R", r#""lnoc":true"#), Peer::leaf(&hub, "site"));
    hub.wait_for_links(&["R", "site"]);
    assert_eq!(Peer::route(&hub, "hub", "R", r#""lnoc":true"#).last_words(), "");
    let mut second = Peer::leaf(&hub, "site");
    assert!(leaf.last_words().contains("has replaced it"));
    second.say("LS+ a");
    route.expect("LS+ site $G a");
}

#[test]
fn a_ring_of_leaf_links_is_broken_and_reported() {
    for make in makes() {
        let [a, b, c] = [Labelcast.named("a"), make.named("b"), Labelcast.named("c")];
        let nodes = [a.clone().below(&b), b.below(&c), c.below(&a)].map(|plan| plan.start());
        wait_until("a loop is logged", || {
            nodes.iter().any(|node| node.process.log().contains("Loop detected"))
        });
    }
}

#[test]
fn a_stalled_link_is_closed_delays_nobody_and_comes_back() {
    let hub = Labelcast.named("hub").flags(["--client-buffer=1MiB", NO_PINGS]).start();
    let leaf = Labelcast.named("leaf").below(&hub).start();
    let (mut publisher, mut far) = (hub.client().sub("px"), leaf.client().sub("$LC.match.p[y]"));
    far.sync_with(&mut publisher);
    leaf.process.pause();
    let payload = vec![b'x'; 100_000];
    wait_until("the link is closed", || {
        for _ in 0..20 {
            publisher.publish("px", &payload);
            assert_eq!(publisher.next().payload.len(), payload.len());
        }
        hub.metric("links_closed_total{kind=\"leaf\",reason=\"slow\"}") == 1
    });
    leaf.process.signal(libc::SIGCONT);
    far.sync_with(&mut publisher);
}

#[test]
fn long_lists_of_interest_cross_in_both_directions_at_once() {
    const COUNT: u64 = 8000;
    let hub = Labelcast.named("hub").flags([NO_PINGS]);
    let leaf = Labelcast.named("leaf").flags([NO_PINGS]).below(&hub).start();
    let hub = hub.start();
    hub.wait_for_links(&["leaf"]);
    let padding = "x".repeat(1000);
    let subscriptions: String =
        (0..COUNT).map(|at| format!("SUB {padding}.{at} {at}\r\n")).collect();
    let [mut above, mut below] = [&hub, &leaf].map(Node::client);
    hub.process.pause();
    below.send(&subscriptions);
    below.take();
    leaf.process.pause();
    hub.process.signal(libc::SIGCONT);
    above.send(&subscriptions);
    above.take();
    leaf.process.signal(libc::SIGCONT);
    above.sync_with(&mut below);
    below.sync_with(&mut above);
    assert!(hub.metric("link_subscriptions{kind=\"leaf\"}") > COUNT);
    assert_eq!(hub.metric("links_opened_total{kind=\"leaf\"}"), 1);
}

#[test]
fn a_peer_that_breaks_the_protocol_loses_its_link_and_nothing_else() {
    let hub = Labelcast.named("hub").flags(["--max-payload=1KiB"]).start();
    let long_line = format!("INFO {}", "a".repeat(1_200_000));
    for (lines, complaint) in [
        ("RS+ $G a", "a verb that this kind of link does not have"),
        ("LMSG a 99999999", "over max_payload"),
        ("LMSG a 1;xy", "CR LF does not follow"),
        ("HMSG a 5 2", "a wrong number of fields"),
        (&long_line, "a line over"),
    ] {
        let leaf = Peer::leaf(&hub, "site");
        // It may hang up before the end of a long line.
        _ = leaf.0.stream().write_all(format!("{}\r\n", lines.replace(';', "\r\n")).as_bytes());
        assert!(leaf.last_words().contains(complaint), "{complaint}");
        hub.wait_for_log(complaint);
    }
    let mut client = hub.client().sub("inbox");
    client.publish("a inbox", "");
    assert!(client.next().headers.starts_with("NATS/1.0 503"));
}

#[test]
fn a_client_that_is_connecting_hears_of_a_change_after_its_first_pong() {
    let a = Labelcast.named("a").cluster("east").start();
    let mut client = Connection::open(a.client_address());
    let b = Labelcast.named("b").beside(&a).start();
    let url = b.client_address().to_string();
    wait_until("it is offered", || {
        Connection::open(a.client_address()).info.to_string().contains(&url)
    });
    client.send("CONNECT {\"verbose\":false,\"protocol\":1}\r\n");
    wait_until("it is admitted", || a.json("/varz")["connections"] == 1);
    client.expect_nothing();
    assert!(matches!(client.frame(), Frame::Line(line) if line.contains(&url)));
}

#[test]
fn a_peer_that_is_dialled_need_say_nothing_but_its_info() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = listener.local_addr().unwrap().to_string();
    let node = Labelcast.named("a").cluster("east").route(url).start();
    let mut route = Peer(Connection::accept(&listener));
    route.say(r#"INFO {"server_id":"R","server_name":"quiet"}"#);
    node.wait_for_links(&["quiet"]);
}

#[test]
fn an_endless_line_is_counted_as_refused_before_its_connection_closes() {
    let node = Labelcast.named("a").cluster("east").flags([PATIENT]).start();
    for refused in 1..=20 {
        let mut peer = Connection::open(node.route_address());
        // It is only just too long, so the end of the input comes in the same turn.
        peer.send("x".repeat((64 << 10) + 100));
        // The server may have reset the connection already.
        _ = peer.stream().shutdown(Shutdown::Write);
        peer.read_to_end();
        assert_eq!(node.metric("links_refused_total"), refused);
    }
    node.wait_for_log("it sent a line over the limit for links");
}
