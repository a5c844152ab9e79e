//! Two network namespaces, whose cable is pulled and put back.

use std::net::Ipv4Addr;
use std::process::Command;
use std::sync::mpsc;
use std::thread;

use crate::client::Client;
use crate::common::{report_shortfall, tool, with_network};
use crate::node::Make::Labelcast;
use crate::node::{Plan, makes};

const NEAR: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
const FAR: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 2);

fn ip(arguments: &str) -> bool {
    Command::new("ip").args(arguments.split(' ')).status().unwrap().success()
}

/// Starts a server in a new namespace, joined to this thread's by the interface `near`.
fn start_far(plan: Plan) -> Option<(crate::node::Node, Client)> {
    let ((to_near, from_far), (to_far, from_near)) = (mpsc::channel(), mpsc::channel());
    let far = thread::spawn(move || {
        let mut started = None;
        with_network(|_| {
            let thread = std::fs::read_link("/proc/thread-self").unwrap();
            to_near.send(thread.file_name().unwrap().to_str().unwrap().to_owned()).unwrap();
            if from_near.recv().unwrap() {
                assert!(ip(&format!("address add {FAR}/24 dev far")) && ip("link set far up"));
                let node = plan.start();
                let client = node.client();
                started = Some((node, client));
            }
        });
        started
    });
    let thread = from_far.recv().unwrap();
    let is_joined = ip(&format!("link add near type veth peer name far netns {thread}"))
        && ip(&format!("address add {NEAR}/24 dev near"))
        && ip("link set near up");
    to_far.send(is_joined).unwrap();
    far.join().unwrap()
}

fn cut_and_heal(join: fn(Plan, &Plan) -> Plan) {
    with_network(|network| {
        if !network.has_multicast() || tool("ip").is_none() {
            return;
        }
        for make in makes() {
            println!("{make:?} at the far end");
            let quick = ["--link-ping-interval=500ms", "--connect-timeout=2s"];
            let far = make.named("far").cluster("hub").alone_at(FAR).flags(quick);
            let Some((far, there)) = start_far(far.setting("", "ping_interval: \"1s\"")) else {
                return report_shortfall("skipped, since this kernel makes no veth pair");
            };
            let near = join(Labelcast.named("near").alone_at(NEAR).flags(quick), &far).start();
            let (mut here, mut there) = (near.client().sub("a"), there.sub("dropped"));
            here.sync_with(&mut there);

            assert!(ip("link set near down"));
            near.wait_for_log("it left pings unanswered");
            let mut here = here.sub("b");
            let mut there = there.sub("c");
            there.unsub("dropped");
            here.publish("a", "within");
            assert_eq!(here.next().line(), "a within");

            assert!(ip("link set near up"));
            here.sync_with(&mut there);
            there.sync_with(&mut here);
            here.publish("c", "out");
            ["a", "b"].iter().for_each(|label| there.publish(label, "in"));
            assert_eq!(here.heard_from(&mut there), ["a in", "b in"]);
            assert_eq!(there.heard_from(&mut here), ["c out"]);
            here.publish("dropped b", "");
            assert!(here.next().headers.starts_with("NATS/1.0 503"));
            assert!(ip("link delete near"));
        }
    });
}

#[test]
fn a_route_heals_with_the_interest_of_the_moment() {
    cut_and_heal(Plan::beside);
}

#[test]
fn so_does_a_leaf_link() {
    cut_and_heal(Plan::below);
}
