//! Clients that fall behind.

use std::io::Write;
use std::time::Duration;

use fastrand::Rng;
use socket2::SockRef;

use crate::common::{Connection, Delivery, Server, Threads, mold, wait_until, with_network};
use crate::queue::QueueClient;

on_both_layouts!(
    by_default_a_slow_client_is_closed_silently,
    what_the_client_buffer_drops_is_reported_in_place,
    what_the_total_buffer_drops_is_reported_in_place,
    losses_add_up_over_several_publishers,
    a_stalled_client_hears_of_gaps_too,
    the_total_buffer_hits_those_furthest_behind,
    a_client_that_stops_listening_is_closed_only_by_a_new_loss,
    a_message_larger_than_the_buffer_reaches_a_healthy_client,
    unread_pongs_stop_only_their_own_connection,
    unread_answers_stop_only_their_own_connection,
);

const SLOW: &str = "connections_closed_total reason=\"slow\"";
const LOST: &str = "deliveries_lost_total";

/// Publishes messages whose content follows from their number.
struct Source {
    connection: Connection,
    sent: u64,
}

impl Source {
    fn connect(server: &Server) -> Self {
        Self { connection: server.connect(), sent: 0 }
    }

    /// Returns once they have been routed.
    fn publish(&mut self, bytes: usize) {
        let mut input = Vec::new();
        while input.len() < bytes {
            let payload = payload(self.sent);
            write!(input, "PUB n.{} {}\r\n{payload}\r\n", self.sent, payload.len()).unwrap();
            self.sent += 1;
        }
        self.connection.send(input);
        self.connection.expect_nothing();
    }

    /// Publishes in small steps, of which `healthy` must get every message.
    fn publish_until(&mut self, healthy: &mut Ledger, mut is_done: impl FnMut() -> bool) {
        while !is_done() {
            assert!(self.sent < 100_000, "that is more than all buffers hold");
            self.publish(100_000);
            healthy.read_to(self.sent);
            assert_eq!(healthy.lost, 0);
        }
    }
}

/// Short, long and shared payloads take different ways through a ring.
fn payload(number: u64) -> String {
    let mut random = Rng::with_seed(number);
    let longest = random.choice([10, 100, 1000, 3000, 20_000]).unwrap();
    random.alphabetic().to_string().repeat(random.usize(..longest))
}

/// A subscriber that checks that each message is the next one, or the next after a notice.
struct Ledger {
    connection: Connection,
    next: u64,
    lost: u64,
}

impl Ledger {
    fn dropping(server: &Server) -> Self {
        let mut ledger = Self::plain(server);
        ledger.connection.subscribe("$LC.loss", "loss");
        ledger
    }

    fn plain(server: &Server) -> Self {
        let mut connection = server.connect();
        // Left to itself, the kernel could come to hold tens of megabytes.
        SockRef::from(connection.stream()).set_recv_buffer_size(128 << 10).unwrap();
        connection.subscribe("n.*", "1");
        Self { connection, next: 0, lost: 0 }
    }

    #[track_caller]
    fn read_to(&mut self, end: u64) {
        while self.next < end {
            let message = self.connection.message();
            if let Some(lost) = slow_count(&message) {
                (self.next, self.lost) = (self.next + lost, self.lost + lost);
            } else {
                assert_eq!(message.subject, format!("n.{}", self.next));
                assert!(message.text() == payload(self.next), "{message:?}");
                self.next += 1;
            }
        }
    }

    /// Returns how many it lost.
    #[track_caller]
    fn settle(&mut self, source: &Source) -> u64 {
        self.read_to(source.sent);
        self.connection.expect_nothing();
        assert_eq!(self.next, source.sent);
        self.lost
    }
}

fn slow_count(message: &Delivery) -> Option<u64> {
    let notice = (message.subject == "$LC.loss").then(|| message.json())?;
    assert_eq!(notice["cause"], "slow");
    Some(notice["messages"].as_u64().filter(|&count| count > 0).expect("a count"))
}

fn by_default_a_slow_client_is_closed_silently(threads: Threads) {
    let server = Server::start_on(threads, &["--client-buffer=1MiB"]);
    let (mut stalled, mut healthy) = (Ledger::plain(&server), Ledger::plain(&server));
    let mut source = Source::connect(&server);
    source.publish_until(&mut healthy, || server.metric(SLOW) == 1);

    let output = stalled.connection.read_to_end();
    let frame = |n| format!("MSG n.{n} 1 {}\r\n{}\r\n", payload(n).len(), payload(n));
    assert!((0..source.sent).map(frame).collect::<String>().as_bytes().starts_with(&output));
    let peer = stalled.connection.stream().local_addr().unwrap();
    assert_eq!(server.process.logged_after("peer="), peer.to_string());
    assert!(server.process.log().contains("client_buffer"));
    server.wait_for_metric("buffered_bytes", 0);
}

fn what_the_client_buffer_drops_is_reported_in_place(threads: Threads) {
    stall_at_random(&Server::start_on(threads, &["--client-buffer=256KiB"]));
}

fn what_the_total_buffer_drops_is_reported_in_place(threads: Threads) {
    stall_at_random(&Server::start_on(threads, &["--total-buffer=2MiB"]));
}

fn stall_at_random(server: &Server) {
    let mut random = Rng::with_seed(1);
    let mut ledgers = [(); 3].map(|()| Ledger::dropping(server));
    let mut source = Source::connect(server);
    for _ in 0..40 {
        source.publish(random.usize(1..3 << 20));
        for ledger in &mut ledgers {
            if random.u8(..3) == 0 {
                ledger.read_to(random.u64(ledger.next..=source.sent));
            }
        }
    }
    // The last messages are lost, so no later one can carry their notice along.
    source.publish(12 << 20);
    let lost = ledgers.each_mut().map(|ledger| ledger.settle(&source));
    assert!(lost.iter().all(|&lost| lost > 0), "{lost:?}");

    let (matched, lost) = (3 * source.sent, lost.iter().sum());
    server.wait_for_metric("matches_total", matched);
    server.wait_for_metric(LOST, lost);
    server.wait_for_metric("deliveries_total", matched - lost);
    server.wait_for_metric("buffered_bytes", 0);
}

fn losses_add_up_over_several_publishers(threads: Threads) {
    const EACH: u64 = 6_000;
    let server = Server::start_on(threads, &["--client-buffer=64KiB", "--total-buffer=1MiB"]);
    let publishers = [(); 2].map(|()| server.connect());
    let Ledger { mut connection, .. } = Ledger::dropping(&server);
    let (mut next, mut delivered, mut lost) = ([0; 2], 0, 0);
    std::thread::scope(|scope| {
        for (index, mut publisher) in publishers.into_iter().enumerate() {
            let subject = format!("n.{index}");
            scope.spawn(move || {
                (0..EACH).for_each(|n| publisher.publish(&subject, format!("{n:<1500}")))
            });
        }
        wait_until("something is lost", || server.metric(LOST) > 0);
        while delivered + lost < 2 * EACH {
            let message = connection.message();
            if let Some(count) = slow_count(&message) {
                lost += count;
                continue;
            }
            let number: u64 = message.text().trim_end().parse().unwrap();
            let next = &mut next[usize::from(message.subject == "n.1")];
            assert!(number >= *next, "{number} came late");
            (*next, delivered) = (number + 1, delivered + 1);
            assert!(*next <= delivered + lost, "a message overtook the notice of a loss before it");
        }
    });
    connection.expect_nothing();
    assert_eq!(delivered + lost, 2 * EACH);
}

fn a_stalled_client_hears_of_gaps_too(threads: Threads) {
    with_network(|network| {
        let group = network.group();
        let flags = ["--client-buffer=256KiB", "--feed", &group.url("mold", "")];
        let server = Server::start_on(threads, &flags);
        let Ledger { mut connection, .. } = Ledger::dropping(&server);
        // Every other message is missing. Far more notices are owed than the buffer takes.
        let mut sent = 0;
        while server.metric(LOST) < 2000 {
            for _ in 0..16 {
                group.send(mold::packet("A", 1 + 2 * sent, &[format!("n.x {:4000}", "")]));
                sent += 1;
            }
            server.wait_for_metric("feed_datagrams_total", sent);
        }
        let (mut matched, mut missing) = (0, 0);
        while matched < sent || missing < sent - 1 {
            let message = connection.message();
            match (message.subject == "$LC.loss").then(|| message.json()) {
                Some(notice) if notice["cause"] == "gap" => {
                    missing += notice["messages"].as_u64().unwrap()
                }
                _ => matched += slow_count(&message).unwrap_or(1),
            }
        }
        connection.expect_nothing();
        assert_eq!((matched, missing), (sent, sent - 1));
    });
}

fn the_total_buffer_hits_those_furthest_behind(threads: Threads) {
    let server = Server::start_on(threads, &["--total-buffer=8MiB"]);
    let (mut dropping, _closing) = (Ledger::dropping(&server), Ledger::plain(&server));
    let (mut healthy, mut source) = (Ledger::plain(&server), Source::connect(&server));
    let mut lightly_stalled = server.connect();
    lightly_stalled.subscribe("n.7", "1");

    source.publish_until(&mut healthy, || {
        assert!(server.metric("buffered_bytes") <= 8 << 20);
        server.metric(SLOW) == 1
    });
    // The other stalled client alone now outgrows the buffer.
    let end = source.sent + 5000;
    source.publish_until(&mut healthy, || server.metric("messages_total") >= end);
    assert!(dropping.settle(&source) > 0);
    assert_eq!(lightly_stalled.drain().len(), 1);
    assert_eq!(server.metric(SLOW), 1);
    server.wait_for_metric("buffered_bytes", 0);
}

fn a_client_that_stops_listening_is_closed_only_by_a_new_loss(threads: Threads) {
    let server = Server::start_on(threads, &["--client-buffer=1MiB"]);
    let (mut client, mut healthy) = (Ledger::dropping(&server), Ledger::plain(&server));
    let mut source = Source::connect(&server);
    source.publish_until(&mut healthy, || server.metric(LOST) > 0);
    assert!(client.settle(&source) > 0);

    client.connection.send("UNSUB loss\r\n");
    client.connection.expect_nothing();
    source.publish(1000);
    client.settle(&source);
    source.publish_until(&mut healthy, || server.metric(SLOW) == 1);
}

fn a_message_larger_than_the_buffer_reaches_a_healthy_client(threads: Threads) {
    let server = Server::start_on(threads, &["--client-buffer=64KiB"]);
    let (mut publisher, mut client) = (server.connect(), server.connect());
    client.subscribe("a", "1");
    for _ in 0..5 {
        publisher.publish("a", vec![7; 1 << 20]);
        assert_eq!(client.message().payload.len(), 1 << 20);
        client.expect_nothing();
    }
}

fn unread_pongs_stop_only_their_own_connection(threads: Threads) {
    let server = Server::start_on(threads, &[]);
    let (Ledger { connection: mut flooder, .. }, mut bystander) =
        (Ledger::plain(&server), server.connect());
    flooder.stream().set_write_timeout(Some(Duration::from_millis(300))).unwrap();
    let (pings, mut sent) = ("PING\r\n".repeat(10_000), 0);
    while let Ok(bytes) = flooder.stream().write(&pings.as_bytes()[sent % 6..]) {
        sent += bytes;
        assert!(sent < 128 << 20, "the server keeps reading");
    }
    bystander.expect_nothing();
    flooder.expect(&"PONG\r\n".repeat(sent / 6));
    flooder.send(&"PING\r\n"[sent % 6..]);
    flooder.expect("PONG\r\n");
}

fn unread_answers_stop_only_their_own_connection(threads: Threads) {
    let server = Server::start_on(threads, &[]);
    let mut asker = QueueClient::connect(&server);
    asker.change("add", (0..1000).map(|n| format!("{n:01000}\n")).collect::<String>());
    // A gigabyte of answers.
    asker.connection.send("PUB $LC.list queue 0\r\n\r\n".repeat(1000));
    asker.connection.message();
    let mut bystander = QueueClient::connect(&server);
    (0..200).for_each(|n| bystander.change("set", n.to_string()));
    assert!(server.process.resident_kib() < 64 << 10);
    drop(asker);
    server.wait_for_metric("clients", 1);
}
