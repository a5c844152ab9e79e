//! Rings of mounts.

use crate::common::{Server, wait_until};
use crate::kit::*;

#[test]
fn the_mount_that_closes_a_ring_stays_down_until_the_ring_is_broken() {
    let [a, b, c] = [(); 3].map(|()| Reloadable::start(""));
    let mut clients = [&a, &b, &c].map(|it| queue_client(&it.server, "**"));
    a.mount(&[("b", &b.server)]);
    b.mount(&[("c", &c.server)]);
    await_mount(&a.server, "b", "subscriptions", 1);
    await_mount(&b.server, "c", "subscriptions", 1);
    c.mount(&[("a", &a.server)]);
    await_mount(&c.server, "a", "state", "ring");
    assert_eq!(c.server.metric("mount_ring"), 1);
    c.server.process.logged_after("would close a ring");

    publish_all(c.server.address, "one two");
    for (client, prefix) in clients.iter_mut().zip(["b.c.", "c.", ""]) {
        expect_labels(client, &format!("{prefix}one {prefix}two"));
    }
    assert_eq!(mount(&c.server, "a")["messages"], 0);
    assert_eq!(a.server.metric("mount_outages_total") + b.server.metric("mount_outages_total"), 0);

    a.mount(&[]);
    await_mount(&c.server, "a", "state", "up");
    publish_all(a.server.address, "three");
    expect_labels(&mut clients[1], "c.a.three");
}

#[test]
fn a_server_that_mounts_itself_is_a_ring_and_a_diamond_is_not() {
    let (top, bottom) = (Reloadable::start(""), serve(&[]));
    let middle = mounting("bottom", bottom.url());
    top.mount(&[("self", &top.server), ("middle", &middle), ("bottom", &bottom)]);
    for (prefix, state) in [("self", "ring"), ("middle", "up"), ("bottom", "up")] {
        await_mount(&top.server, prefix, "state", state);
    }
}

#[test]
fn of_two_mounts_that_close_a_ring_together_one_comes_up() {
    let [a, b] = [(); 2].map(|()| Reloadable::start(""));
    std::thread::scope(|scope| {
        scope.spawn(|| a.mount(&[("other", &b.server)]));
        b.mount(&[("other", &a.server)]);
    });
    let state = |server: &Server| mount(server, "other")["state"].to_string();
    wait_until("one is up", || {
        let states = state(&a.server) + &state(&b.server);
        states.contains("up") && states.contains("ring")
    });
}

#[test]
fn a_mount_waits_for_its_probe_to_go_round_a_slow_ring() {
    let ([a, b, c], other) = ([(); 3].map(|()| Reloadable::start("")), serve(&[]));
    let _client = queue_client(&a.server, "b.c.x");
    a.mount(&[("b", &b.server)]);
    b.mount(&[("c", &c.server)]);
    await_mount(&b.server, "c", "subscriptions", 1);
    b.server.process.pause();

    // Two other trials pass meanwhile, one after the other.
    for prefix in ["first", "second"] {
        c.mount(&[("a", &a.server), (prefix, &other)]);
        await_mount(&c.server, prefix, "state", "up");
    }
    b.server.process.signal(libc::SIGCONT);
    await_mount(&c.server, "a", "state", "ring");
    assert_eq!(c.server.process.log().matches("a mount is up").count(), 2);
}

#[test]
fn a_client_cannot_make_up_a_ring() {
    let (top, below) = (Reloadable::start(""), serve(&[]));
    let varz: serde_json::Value = serde_json::from_str(&below.get("/varz").1).unwrap();
    let probe = format!("_INBOX.mount-ring.kept.{}-x", varz["server_id"].as_str().unwrap());
    let _client = queue_client(&top.server, &probe);
    top.mount(&[("site", &below)]);
    await_mount(&top.server, "site", "state", "up");
    assert_eq!(top.server.metric("mount_outages_total"), 0);
}
