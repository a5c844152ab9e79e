//! One member of a queue group gets each message, wherever the members are.

use crate::client::Client;
use crate::common::wait_until;
use crate::node::Make::Labelcast;
use crate::node::{Node, makes, pairs};
use crate::peer::Peer;

/// How many of `count` messages each client gets. Each message must reach exactly one.
fn spread(publisher: &mut Client, members: &mut [Client], count: usize) -> Vec<usize> {
    members.iter_mut().for_each(|member| member.sync_with(publisher));
    publisher.send((0..count).map(|at| format!("PUB job 5\r\n{at:05}\r\n")).collect::<String>());
    let (mut shares, mut all) = (vec![0; members.len()], Vec::new());
    wait_until("every message has arrived", || {
        for (member, share) in members.iter_mut().zip(&mut shares) {
            let heard = member.heard_from(publisher);
            *share += heard.len();
            all.extend(heard);
        }
        all.len() >= count
    });
    all.sort();
    assert!(all.into_iter().eq((0..count).map(|at| format!("job {at:05}"))));
    shares
}

/// A client that is in the group this many times.
fn member(node: &Node, weight: usize) -> Client {
    let mut client = node.client();
    (0..weight).for_each(|sid| client.send(format!("SUB job q {sid}\r\n")));
    client
}

#[test]
fn members_in_the_producers_cluster_come_before_those_of_leaves() {
    for (near, far) in pairs() {
        println!("{near:?} beside {far:?}");
        let a = near.named("a").cluster("hub").start();
        let b = far.named("b").beside(&a).start();
        let leaf = Labelcast.named("leaf").below(&a).start();
        let mut members = [&leaf, &a, &b].map(|node| member(node, 1));
        let shares = spread(&mut a.client(), &mut members, 400);
        assert!(shares[0] == 0 && shares[1] + shares[2] == 400, "{shares:?}");
        assert!(near != Labelcast || shares[1] > 100 && shares[2] > 100, "{shares:?}");
        assert_eq!(spread(&mut leaf.client(), &mut members, 100), [100, 0, 0]);
    }
}

#[test]
fn leaves_share_by_weight_whether_attached_here_or_to_another_member() {
    let a = Labelcast.named("a").cluster("hub").start();
    let b = Labelcast.named("b").beside(&a).start();
    let c = Labelcast.named("c").beside(&a).start();
    let weights = [2, 2, 3, 3];
    let plans = makes().into_iter().cycle().zip([&a, &a, &a, &b]).enumerate();
    let leaves: Vec<_> =
        plans.map(|(at, (make, hub))| make.named(&format!("l{at}")).below(hub).start()).collect();
    let mut members: Vec<_> = leaves.iter().zip(weights).map(|(it, n)| member(it, n)).collect();
    // From `c` every message crosses a route first, and is drawn for again at its end.
    for producer in [&a, &c] {
        let shares = spread(&mut producer.client(), &mut members, 10_000);
        for (share, weight) in shares.iter().zip(weights) {
            assert!(share.abs_diff(weight * 1000) <= weight * 100, "{shares:?}");
        }
    }
}

#[test]
fn a_link_gets_one_copy_that_names_its_groups_and_serves_only_those_named() {
    let hub = Labelcast.named("hub").start();
    let (mut client, mut leaf) =
        (hub.client().sub("in").sub("in p").sub("in q"), Peer::leaf(&hub, "site"));
    leaf.expect_set("LS+ in;LS+ in p 1;LS+ in q 1");
    leaf.say("LS+ out;LS+ * g 1;LS+ out g 2;LS+ out h 1;LMSG in 1;a;LMSG in | q z 1;b");
    let mut heard = [(); 3].map(|()| client.next()).map(|it| format!("{} {}", it.text(), it.sid));
    heard.sort();
    assert_eq!(heard, ["a in", "b in", "b in/q"]);
    client.publish("out r", "c");
    assert!(["LMSG out + r g h 1", "LMSG out + r h g 1"].contains(&&*leaf.line()));
    assert_eq!(client.take(), []);
}

#[test]
fn a_message_that_no_narrow_member_wants_does_not_circle() {
    let hub = Labelcast.named("hub").cluster("hub").start();
    let [mut from, mut other] = ["R", "S"].map(|id| Peer::route(&hub, "hub", id, r#""lnoc":true"#));
    let mut client = hub.client().sub("$LC.match.job.a* narrow").sub("seen");
    other.expect_set("RS+ $G job.* narrow 1;RS+ $G seen");
    other.say("RS+ $G job.* narrow 1;RS+ $G job.* absent 1;RMSG $G seen 0;");
    client.next();
    from.say("RMSG $G job.b | narrow 1;x;RMSG $G job.b | absent 1;y");
    other.expect("RMSG $G job.b | absent 1;y");
}

#[test]
fn among_labelcasts_a_member_is_drawn_only_for_what_it_matches() {
    let a = Labelcast.named("a").cluster("hub").start();
    let b = Labelcast.named("b").beside(&a).start();
    let [c, d] = [("c", &a), ("d", &b)].map(|(name, hub)| Labelcast.named(name).below(hub).start());
    let producer = Labelcast.named("producer").below(&a).start();
    let mut members = [(&a, "x*"), (&b, "j*.**.z"), (&c, "j[!o]b"), (&d, "jo?")]
        .map(|(node, pattern)| node.client().sub(&format!("$LC.match.{pattern} q")));
    for node in [&producer, &a, &b, &c] {
        assert_eq!(
            spread(&mut node.client(), &mut members, 200),
            [0, 0, 0, 200],
            "from {}",
            node.ip
        );
    }
}

#[test]
fn a_members_pattern_is_widened_by_a_hub_whose_limits_it_exceeds() {
    let hub = Labelcast.named("hub").flags(["--max-double-stars=1"]).start();
    let leaf = Labelcast.named("leaf").below(&hub).start();
    let (mut publisher, mut member) = (hub.client(), leaf.client().sub("$LC.match.**.j*.**.z q"));
    member.sync_with(&mut publisher);
    ["a.b.c.z", "a.job.c.z"].iter().for_each(|label| publisher.publish(label, "x"));
    assert_eq!(member.heard_from(&mut publisher), ["a.job.c.z x"]);
}

#[test]
fn groups_with_very_long_names_cost_no_link() {
    let hub = Labelcast.named("hub").start();
    let leaf = Labelcast.named("leaf").below(&hub).start();
    let (mut publisher, mut greedy) = (hub.client(), leaf.client());
    (0..20).for_each(|sid| greedy.send(format!("SUB job {sid:04000} {sid}\r\n")));
    greedy.sync_with(&mut publisher);
    publisher.publish("job", "");
    assert_eq!(greedy.heard_from(&mut publisher).len(), 8);
    assert_eq!(hub.json("/varz")["lost_msgs"], 12);
    assert_eq!(hub.metric("links_opened_total{kind=\"leaf\"}"), 1);
}
