//! Crowds of stalled clients and careless ones, which go to the slow path and come back.

use std::collections::HashMap;
use std::io::Write;

use socket2::SockRef;

use crate::common::{Connection, Group, Server, Threads, mold, wait_until, with_network};

on_both_layouts!(
    a_stalled_crowd_catches_up_and_rejoins,
    past_their_buffers_each_of_a_crowd_meets_its_policy,
    a_burst_to_a_crowd_that_would_fill_the_pool_costs_the_healthy_client_nothing,
    a_client_with_many_copies_is_named_and_gets_them_all,
    a_detached_client_is_a_responder_and_gets_requests_in_order,
    a_limit_on_a_detached_subscription_is_exact,
    a_client_in_thousands_of_queue_groups_is_closed_and_the_feed_goes_on,
);

const LABELS: u64 = 50;
const CROWD: u64 = 30;
/// The messages of a round. All sockets can hold that many.
const ROUND: u64 = 2000;

/// A feed, and one client that must get all of it.
struct Feed {
    group: Group,
    server: Server,
    healthy: Viewer,
    sent: u64,
}

impl Feed {
    fn with(threads: Threads, flags: &[&str], test: impl FnOnce(Self)) {
        with_network(|network| {
            let group = network.group();
            let url = group.url("mold", "");
            let server = Server::start_on(threads, &[&["--feed", &url], flags].concat());
            let healthy = Viewer::connect(&server, "n.*", None);
            test(Self { group, server, healthy, sent: 0 });
        });
    }

    fn send_round(&mut self) {
        self.send_round_unread();
        self.healthy.read_to(self.sent);
        assert_eq!(self.healthy.reported, 0);
    }

    fn send_round_unread(&mut self) {
        assert!(self.sent < 2_000_000, "that is more than all buffers hold");
        for _ in 0..ROUND / 100 {
            let message = |number: u64| format!("n.{} {number:<40}", number % LABELS);
            let messages: Vec<_> = (self.sent..self.sent + 100).map(message).collect();
            self.group.send(mold::packet("S", self.sent + 1, &messages));
            self.sent += 100;
        }
    }

    fn send_until(&mut self, mut is_done: impl FnMut(&Server) -> bool) {
        while !is_done(&self.server) {
            self.send_round();
        }
    }

    /// One crowd for each policy. They connect in turns, since the newest are detached first.
    fn crowds<const N: usize>(&self, policies: [Option<&str>; N]) -> [Vec<Viewer>; N] {
        let mut crowds = [const { Vec::new() }; N];
        for index in (0..N).cycle().take(N * CROWD as usize) {
            crowds[index].push(Viewer::connect(&self.server, "n.*", policies[index]));
        }
        crowds
    }
}

/// Checks that the numbers rise, and that none is missing without a notice before it.
struct Viewer {
    connection: Connection,
    newest: HashMap<String, u64>,
    next: u64,
    delivered: u64,
    reported: u64,
}

impl Viewer {
    fn connect(server: &Server, subject: &str, policy: Option<&str>) -> Self {
        let mut connection = server.connect();
        SockRef::from(connection.stream()).set_recv_buffer_size(128 << 10).unwrap();
        connection.subscribe(subject, "1");
        policy.into_iter().for_each(|policy| connection.subscribe(policy, "2"));
        Self { connection, newest: HashMap::new(), next: 0, delivered: 0, reported: 0 }
    }

    #[track_caller]
    fn read_to(&mut self, matched: u64) {
        while self.delivered + self.reported < matched {
            let message = self.connection.message();
            if message.subject == "$LC.loss" {
                assert!(message.json().get("exact").is_none());
                self.reported += message.json()["messages"].as_u64().unwrap();
                continue;
            }
            let number: u64 = message.text().trim_end().parse().unwrap();
            assert!(number >= self.next, "{number} came late");
            self.newest.insert(message.subject, number);
            (self.next, self.delivered) = (number + 1, self.delivered + 1);
        }
        assert_eq!(self.delivered + self.reported, matched);
    }

    #[track_caller]
    fn expect_newest(&self, sent: u64) {
        let newest = (sent - LABELS..sent).map(|number| (format!("n.{}", number % LABELS), number));
        assert_eq!(self.newest, newest.collect());
    }
}

/// Reading the whole crowd would take long, and show no more.
fn keep_newest(crowd: &mut Vec<Viewer>) {
    crowd.drain(..crowd.len() - 2);
}

fn is_detached(server: &Server, name: &str) -> bool {
    let connz: serde_json::Value = serde_json::from_str(&server.get("/connz").1).unwrap();
    connz["connections"]
        .as_array()
        .unwrap()
        .iter()
        .any(|it| it["name"] == name && it["detached"] == true)
}

fn expect_all_accounted(server: &Server) {
    wait_until("every match is accounted for", || {
        let parts = ["", "_lost", "_conflated", "_cancelled"];
        let counts = parts.map(|part| server.metric(&format!("deliveries{part}_total")));
        counts.iter().sum::<u64>() == server.metric("matches_total")
    });
}

fn a_stalled_crowd_catches_up_and_rejoins(threads: Threads) {
    Feed::with(threads, &[], |mut feed| {
        let policies = [None, Some("$LC.loss"), Some("$LC.loss.conflate")];
        let [mut plain, mut dropping, mut conflating] = feed.crowds(policies);
        let mut selective = Viewer::connect(&feed.server, "n.7", None);
        feed.send_until(|server| server.metric("clients_detached") >= CROWD);
        (0..15).for_each(|_| feed.send_round());
        [&mut plain, &mut dropping, &mut conflating].into_iter().for_each(keep_newest);

        for viewer in plain.iter_mut().chain(&mut dropping).chain(&mut conflating) {
            viewer.read_to(feed.sent);
            viewer.expect_newest(feed.sent);
        }
        selective.read_to(feed.sent / LABELS);
        assert!(plain.iter().chain(&dropping).chain([&selective]).all(|it| it.reported == 0));
        assert!(conflating.iter().all(|it| it.reported > 0));

        feed.server.wait_for_metric("clients_detached", 0);
        feed.send_round();
        for viewer in plain.iter_mut().chain(&mut dropping).chain(&mut conflating) {
            viewer.read_to(feed.sent);
            viewer.connection.expect_nothing();
        }
        expect_all_accounted(&feed.server);
        feed.server.wait_for_metric("buffered_bytes", 0);
    });
}

fn past_their_buffers_each_of_a_crowd_meets_its_policy(threads: Threads) {
    const SLOW: &str = "connections_closed_total reason=\"slow\"";
    Feed::with(threads, &["--client-buffer=2MiB"], |mut feed| {
        let policies = [None, Some("$LC.loss"), Some("$LC.loss.conflate")];
        let [_plain, mut dropping, mut conflating] = feed.crowds(policies);
        feed.send_until(|server| server.metric("clients_detached") >= CROWD);
        feed.send_until(|server| server.metric(SLOW) == CROWD);
        // The counters tell of the loss before the clients read.
        let lost = feed.server.metric("deliveries_lost_total");
        feed.send_until(|server| {
            server.metric("deliveries_lost_total") > lost + 20 * CROWD * ROUND
        });

        [&mut dropping, &mut conflating].into_iter().for_each(keep_newest);
        dropping.iter_mut().chain(&mut conflating).for_each(|viewer| viewer.read_to(feed.sent));
        assert!(dropping.iter().all(|it| it.reported > 0));
        conflating.iter().for_each(|viewer| viewer.expect_newest(feed.sent));
        expect_all_accounted(&feed.server);
        assert_eq!(feed.server.metric(SLOW), CROWD);
    });
}

fn a_burst_to_a_crowd_that_would_fill_the_pool_costs_the_healthy_client_nothing(threads: Threads) {
    Feed::with(threads, &["--total-buffer=16MiB"], |mut feed| {
        let _crowds = feed.crowds([Some("$LC.loss"); 10]);
        (0..10).for_each(|_| feed.send_round());
    });
}

/// A client that has the label so many times, and is on the slow path for that.
fn detach_careless(feed: &mut Feed, subject: &str, copies: u64) -> Connection {
    let mut careless = Connection::connect_with(feed.server.address, r#""name":"careless""#);
    careless.subscribe("$LC.loss", "0");
    careless.send((1..=copies).map(|sid| format!("SUB {subject} {sid}\r\n")).collect::<String>());
    careless.expect_nothing();
    feed.send_until(|server| server.metric("clients_detached") == 1);
    careless
}

fn a_client_with_many_copies_is_named_and_gets_them_all(threads: Threads) {
    const COPIES: u64 = 1000;
    Feed::with(threads, &["--client-buffer=4MiB"], |mut feed| {
        let mut careless = detach_careless(&mut feed, ">", COPIES);
        wait_until("the log names it", || feed.server.process.log().contains("name=\"careless\""));
        let (_, connz) = feed.server.get("/connz?sort=cost&limit=1");
        assert!(connz.contains("careless"), "{connz}");

        let count = |message: &crate::common::Delivery| match &*message.subject {
            "$LC.loss" => message.json()["messages"].as_u64().unwrap(),
            _ => 1,
        };
        assert_eq!(careless.drain().iter().map(count).sum::<u64>(), feed.sent * COPIES);
        assert!(feed.server.stop(libc::SIGTERM).success());
    });
}

fn a_detached_client_is_a_responder_and_gets_requests_in_order(threads: Threads) {
    Feed::with(threads, &[], |mut feed| {
        let _crowd = feed.crowds([Some("$LC.loss")]);
        let mut stalled = Connection::connect_with(feed.server.address, r#""name":"last""#);
        stalled.send("SUB $LC.loss 1\r\nSUB n.* 2\r\n");
        stalled.subscribe("ask", "3");
        let options = r#""headers":true,"no_responders":true"#;
        let mut asker = Connection::connect_with(feed.server.address, options);
        asker.subscribe("answer", "1");
        // Only a subscription that has matched is worth detaching.
        asker.publish("ask", "0");
        asker.expect_nothing();
        feed.send_until(|server| is_detached(server, "last"));

        let mut input = Vec::new();
        for number in 1..10 {
            let reply = if number % 3 == 0 { " answer" } else { "" };
            write!(input, "PUB ask{reply} 1\r\n{number}\r\n").unwrap();
        }
        asker.send(input);
        asker.expect_nothing();
        let asked = stalled.drain().into_iter().filter(|message| message.subject == "ask");
        assert_eq!(asked.map(|it| it.text().to_owned()).collect::<String>(), "0123456789");
    });
}

fn a_limit_on_a_detached_subscription_is_exact(threads: Threads) {
    Feed::with(threads, &[], |feed| {
        let (mut careless, mut publisher) = (feed.server.connect(), feed.server.connect());
        // So many copies of one subject put the last on the slow path.
        careless.send((1..=400).map(|sid| format!("SUB a {sid}\r\n")).collect::<String>());
        careless.expect_nothing();
        let mut publish = |numbers: std::ops::Range<u32>| {
            publisher.send(numbers.map(|it| format!("PUB a 2\r\n{it:02}\r\n")).collect::<String>());
            publisher.expect_nothing();
        };
        let mut got = Vec::new();
        let mut read = |careless: &mut Connection| {
            let last = careless.drain().into_iter().filter(|it| it.sid == "400");
            got.extend(last.map(|it| it.text().parse::<u32>().unwrap()));
        };
        publish(0..6);
        careless.send("UNSUB 400 10\r\n");
        read(&mut careless);
        publish(6..30);
        read(&mut careless);
        assert_eq!(got, Vec::from_iter(0..10));
        expect_all_accounted(&feed.server);
        assert_eq!(feed.server.metric("deliveries_lost_total"), 0);
    });
}

fn a_client_in_thousands_of_queue_groups_is_closed_and_the_feed_goes_on(threads: Threads) {
    const SLOW: &str = "connections_closed_total reason=\"slow\"";
    Feed::with(threads, &[], |mut feed| {
        let mut costly = Connection::connect_with(feed.server.address, r#""name":"costly""#);
        // It chooses to drop, so that a full buffer does not close it first.
        costly.subscribe("$LC.loss", "0");
        costly.send((1..=20_000).map(|it| format!("SUB > group{it} {it}\r\n")).collect::<String>());
        costly.expect_nothing();
        // A round is 40 million frames. The bursts grow until one is too much for the machine.
        let mut rounds = 1;
        while feed.server.metric(SLOW) == 0 {
            for _ in 0..rounds {
                feed.send_round_unread();
                feed.server.wait_for_metric("feed_messages_total", feed.sent);
            }
            feed.healthy.read_to(feed.sent);
            rounds *= 2;
        }
        wait_until("the log says why", || {
            let log = feed.server.process.log();
            log.lines().any(|it| it.contains("held up a feed") && it.contains("name=\"costly\""))
        });
        feed.send_round();
        assert_eq!(feed.server.metric(SLOW), 1);
        expect_all_accounted(&feed.server);
    });
}

#[test]
fn the_memory_of_backlogs_that_end_one_after_another_is_all_given_back() {
    Feed::with(Threads::Shared, &["--client-buffer=128MiB"], |feed| {
        let (at_rest, mut publisher) = (feed.server.process.resident_kib(), feed.server.connect());
        // The second is too small by itself to be worth a release.
        let stalled = [("large", 1000), ("small", 375)].map(|(label, messages)| {
            let viewer = Viewer::connect(&feed.server, label, None);
            (0..messages).for_each(|_| publisher.publish(label, [1; 80_000]));
            viewer
        });
        publisher.expect_nothing();
        assert!(feed.server.process.resident_kib() > at_rest + (90 << 10));
        for (viewer, left_mib) in stalled.into_iter().zip([48, 16]) {
            drop(viewer);
            let bound = at_rest + (left_mib << 10);
            wait_until("it is back", || feed.server.process.resident_kib() < bound);
        }
    });
}

#[test]
fn the_memory_of_backlogs_and_of_the_history_is_given_back() {
    Feed::with(Threads::Shared, &["--history=1s", "--client-buffer=128MiB"], |mut feed| {
        let at_rest = feed.server.process.resident_kib();
        let (stalled, mut publisher) =
            (Viewer::connect(&feed.server, "big", None), feed.server.connect());
        (0..1000).for_each(|_| publisher.publish("big", [1; 80_000]));
        publisher.expect_nothing();
        feed.send_round();
        assert!(feed.server.process.resident_kib() > at_rest + (60 << 10));

        drop(stalled);
        wait_until("it is back", || feed.server.process.resident_kib() < at_rest + (16 << 10));
        feed.server.wait_for_metric("history_bytes", 0);
        // What was released serves again.
        let mut reader = Viewer::connect(&feed.server, "big", None).connection;
        (0..500).for_each(|_| publisher.publish("big", [2; 80_000]));
        (0..500).for_each(|_| assert!(reader.message().payload == [2; 80_000]));
        feed.send_round();
    });
}
