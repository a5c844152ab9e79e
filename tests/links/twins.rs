//! Members of one cluster that read the same feed, or only seem to.

use std::ops::Range;

use crate::client::Client;
use crate::common::wait_until;
use crate::node::Make::{self, Labelcast};
use crate::node::{Node, makes};
use crate::positions::gap;

/// Two twins, of which the first is the senior, and a third member without the feed.
struct Cluster {
    twins: Vec<Node>,
    third: Node,
}

impl Cluster {
    fn start(make: Make) -> Self {
        let third = make.named("third").cluster("c").start();
        let twins = ["a", "b"].map(|name| Labelcast.named(name).beside(&third).with_feed().start());
        twins[0].wait_for_links(&["b", "third"]);
        twins[1].wait_for_links(&["a", "third"]);
        Self { twins: twins.into(), third }
    }

    fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.twins.iter().chain([&self.third])
    }

    /// One on each member, whose subscription both twins know.
    fn clients(&self, subject: &str) -> Vec<Client> {
        let mut clients: Vec<_> = self.nodes().map(|node| node.client().sub(subject)).collect();
        self.sync(&mut clients);
        clients
    }

    fn sync(&self, clients: &mut [Client]) {
        for twin in &self.twins {
            clients.iter_mut().for_each(|client| client.sync_with(&mut twin.client()));
        }
    }

    fn feed(&self, order: [usize; 2], numbers: Range<u64>) {
        order.iter().for_each(|&twin| self.twins[twin].feed("px.a", numbers.clone()));
    }
}

/// Waits until the members of a group have had exactly these between them.
#[track_caller]
fn expect_shared(members: &mut [Client], numbers: Range<u64>) {
    let mut seen = Vec::new();
    wait_until("the group has had them all", || {
        seen.extend(
            members.iter_mut().flat_map(Client::take).map(|it| it.text().parse::<u64>().unwrap()),
        );
        seen.len() >= numbers.clone().count()
    });
    seen.sort_unstable();
    assert_eq!(seen, numbers.collect::<Vec<_>>());
}

#[test]
fn every_client_and_group_gets_each_message_once_and_the_survivor_takes_over() {
    for (make, doomed) in makes().into_iter().flat_map(|make| [(make, 0), (make, 1)]) {
        let mut cluster = Cluster::start(make);
        let (mut clients, mut members) = (cluster.clients("px.*"), cluster.clients("px.* q"));
        cluster.feed([1, 0], 1..100);
        cluster.feed([0, 1], 100..200);
        clients.iter_mut().for_each(|client| _ = client.expect_numbers("px.a", 1..200));
        expect_shared(&mut members, 1..200);

        // A stop lets the junior know exactly how far the senior had got.
        let mut stopped = cluster.twins.remove(doomed);
        stopped.process.signal(libc::SIGTERM);
        stopped.process.wait();
        _ = (clients.remove(doomed), members.remove(doomed));
        cluster.twins[0].wait_for_links(&["third"]);
        cluster.twins[0].feed("px.a", 200..300);
        clients.iter_mut().for_each(|client| _ = client.expect_numbers("px.a", 200..300));
        expect_shared(&mut members, 200..300);

        cluster.twins.push(stopped.kill().start());
        cluster.sync(&mut clients);
        cluster.sync(&mut members);
        cluster.feed([1, 0], 300..400);
        clients.iter_mut().for_each(|client| _ = client.expect_numbers("px.a", 300..400));
        expect_shared(&mut members, 300..400);
        cluster.sync(&mut clients);
        assert!(clients.iter_mut().chain(&mut members).all(|client| client.take().is_empty()));
    }
}

#[test]
fn a_junior_serves_what_a_dead_or_deaf_senior_never_had() {
    for (make, dies) in makes().into_iter().take(2).flat_map(|make| [(make, true), (make, false)]) {
        let mut cluster = Cluster::start(make);
        let mut clients = cluster.clients("px.*");
        cluster.feed([0, 1], 1..100);
        cluster.twins[1].feed("px.a", 100..150);
        clients[2].expect_numbers("px.a", 1..100);
        if dies {
            // What a killed server had yet to prove would come twice.
            wait_until("all is proven", || cluster.twins[1].metric("twin_proofs_total") == 99);
            assert_eq!(cluster.twins[1].metric("feeds_standing_by"), 1);
            _ = (cluster.twins.remove(0), clients.remove(0));
        }
        cluster.twins.last().unwrap().feed("px.a", 150..200);
        clients.pop().unwrap().expect_numbers("px.a", 100..200);
        clients.iter_mut().for_each(|client| _ = client.expect_numbers("px.a", 1..200));
    }
}

#[test]
fn only_the_twin_that_serves_a_client_tells_it_of_a_gap() {
    for make in makes().into_iter().take(2) {
        let cluster = Cluster::start(make);
        let mut clients: Vec<_> =
            cluster.clients("px.*").into_iter().map(|it| it.sub("$LC.loss")).collect();
        cluster.sync(&mut clients);
        // The third member takes the feed from the twin that it hears first.
        cluster.twins[0].feed("px.a", 1..10);
        clients[2].expect_numbers("px.a", 1..10);
        cluster.twins[1].feed("px.a", 1..10);
        clients[..2].iter_mut().for_each(|client| _ = client.expect_numbers("px.a", 1..10));
        wait_until("both are proven", || {
            cluster.twins.iter().all(|it| it.metric("link_copies_dropped_total") == 9)
        });
        cluster.twins[0].feed("px.a", 10..30);
        cluster.twins[1].feed("px.a", 20..30);
        cluster.twins[0].feed("px.a", 35..40);
        cluster.twins[1].feed("px.a", 30..40);
        for (client, (first, messages)) in clients.iter_mut().zip([(30, 5), (10, 10), (30, 5)]) {
            (first > 10).then(|| client.expect_numbers("px.a", 10..first));
            client.expect_notice(gap(first, messages));
            client.expect_numbers("px.a", first + messages..40);
        }
    }
}

#[test]
fn two_sites_feeds_of_one_name_and_session_are_no_twins() {
    for make in makes().into_iter().take(2) {
        let cluster = Cluster::start(make);
        let (mut clients, mut members) = (cluster.clients("px.*"), cluster.clients("px.ldn q"));
        for numbers in [1..50, 50..100] {
            for (twin, label) in cluster.twins.iter().zip(["px.ny", "px.ldn"]) {
                twin.feed(label, numbers.clone());
            }
            for client in &mut clients {
                let lines: Vec<_> =
                    (0..2 * numbers.clone().count()).map(|_| client.next().line()).collect();
                for label in ["px.ny", "px.ldn"] {
                    let own = lines.iter().filter(|line| line.starts_with(label)).cloned();
                    assert!(
                        own.eq(numbers.clone().map(|number| format!("{label} {number}"))),
                        "{lines:?}"
                    );
                }
            }
            expect_shared(&mut members, numbers);
        }
    }
}

#[test]
fn twins_that_are_leaves_give_a_cluster_of_hubs_each_message_once() {
    for make in makes().into_iter().take(2) {
        let first = make.named("hub-a").cluster("hubs").start();
        let hubs = [make.named("hub-b").beside(&first).start(), first];
        let senior = Labelcast.named("a").cluster("c").below(&hubs[1]).with_feed().start();
        let junior = Labelcast.named("b").beside(&senior).below(&hubs[0]).with_feed().start();
        junior.wait_for_links(&["a", "hub-b"]);
        let [near, far] = hubs;
        let cluster = Cluster { twins: vec![senior, junior], third: near };
        let mut clients = cluster.clients("px.*");
        clients.push(far.client().sub("px.*"));
        cluster.sync(&mut clients);
        cluster.feed([1, 0], 1..100);
        cluster.feed([0, 1], 100..200);
        clients.iter_mut().for_each(|client| _ = client.expect_numbers("px.a", 1..200));
        wait_until("all is proven", || cluster.twins[1].metric("twin_proofs_total") == 199);
        cluster.sync(&mut clients);
        assert!(clients.iter_mut().all(|client| client.take().is_empty()));
    }
}

#[test]
fn a_twin_whose_own_lines_come_back_repeats_nothing_and_reports_no_gap() {
    for deaf in 0..2 {
        let cluster = Cluster::start(Labelcast);
        let mut client = cluster.clients("px.*").remove(deaf).sub("$LC.loss");
        cluster.feed([0, 1], 1..100);
        wait_until("it is proven", || {
            cluster.twins[deaf].metric("link_copies_dropped_total") == 99
        });
        cluster.twins[1 - deaf].feed("px.a", 100..200);
        client.expect_numbers("px.a", 1..200);
        cluster.twins[deaf].feed("px.a", 150..250);
        client.expect_numbers("px.a", 200..250);
        cluster.twins[1 - deaf].feed("px.a", 200..300);
        cluster.twins[deaf].feed("px.a", 250..300);
        client.expect_numbers("px.a", 250..300);
        assert_eq!(client.heard_from(&mut cluster.twins[1 - deaf].client()), [""; 0]);
    }
}

#[test]
fn a_twin_that_was_deaf_from_its_start_repeats_nothing_once_it_hears() {
    for (deaf, does_other_die) in [(0, false), (1, false), (1, true)] {
        let cluster = Cluster::start(Labelcast);
        let mut client = cluster.clients("px.*").remove(deaf);
        let mut twins: Vec<_> = cluster.twins.into_iter().map(Some).collect();
        twins[1 - deaf].as_ref().unwrap().feed("px.a", 1..100);
        client.expect_numbers("px.a", 1..100);
        twins[1 - deaf].take_if(|_| does_other_die);
        twins[deaf].as_ref().unwrap().feed("px.a", 50..150);
        client.expect_numbers("px.a", 100..150);
    }
}
