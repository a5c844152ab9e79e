//! The real IEX capture goes to twins on two lines, while they are killed and restarted in turn.
//! Each stock client must get exactly its messages: byte for byte, once, and in order.

use std::env;
use std::ops::Range;

use serde_json::Value;

use crate::common::iex::{self, Datagram};
use crate::common::{Connection, Group, Network, Server, capture, wait_until};
use crate::examples::{Example, Language};
use crate::twins::{Twins, with_multicast};

const KILLS_VARIABLE: &str = "LABELCAST_TEST_KILLS";
/// The smallest usual socket buffer holds this many.
const BURST_DATAGRAMS: usize = 24;

/// Their patterns, and an inbox and `$LC.loss` for each.
const SUBSCRIPTIONS: u64 = 5 + 2 * 3;
const MARKERS: u64 = 100;

type Wants = fn(&str) -> bool;

/// Dense, overlapping and sparse. The last resumes mostly from `$LC.position`.
const CLIENTS: [(Language, &[&str], Wants); 3] = [
    (Language::Python, &["iex.>"], |_| true),
    (Language::JavaScript, &["iex.[QT].*", "**.A*"], |label| {
        label.starts_with("iex.Q.") || label.starts_with("iex.T.") || label[6..].starts_with('A')
    }),
    (Language::Rust, &["iex.T.*", "iex.*.AAPL"], |label| {
        label.starts_with("iex.T.") || label.ends_with(".AAPL")
    }),
];

#[test]
fn stock_clients_miss_nothing_while_their_servers_are_killed_in_turn() {
    with_capture(|network, datagrams| {
        let replay = Replay::start(network, datagrams, false, |_| Vec::new());
        let urls = replay.twins.urls();
        replay.run(&urls, |replay| await_subscriptions(&replay.twins.servers));
    });
}

#[test]
fn they_miss_nothing_while_two_leaves_of_one_hub_are_killed_in_turn() {
    with_capture(|network, datagrams| {
        let replay = Replay::start(network, datagrams, true, |_| Vec::new());
        let urls = replay.twins.urls();
        replay.run(&urls, |Replay { hub, twins, .. }| {
            await_subscriptions(&twins.servers);
            let _markers = twins.servers.each_ref().map(mark);
            let has_crossed =
                || hub.iter().all(|it| it.metric("link_subscriptions") >= 2 * MARKERS);
            wait_until("their interest has reached the hub", has_crossed);
        });
    });
}

/// Counts those of clients alone, since the metric has links' interest too.
fn await_subscriptions(servers: &[Server]) {
    let of_clients = |server: &Server| {
        let page: Value = server.get("/connz").1.parse().unwrap();
        let clients = page["connections"].as_array().unwrap().iter();
        clients.map(|client| client["subscriptions"].as_u64().unwrap()).sum::<u64>()
    };
    let count = || servers.iter().map(of_clients).sum::<u64>();
    wait_until("the clients have subscribed", || count() == SUBSCRIPTIONS);
}

/// Interest crosses a link in order, so these subscriptions follow the clients'.
fn mark(leaf: &Server) -> Connection {
    let mut marker = leaf.connect();
    (0..MARKERS).for_each(|sid| marker.subscribe(&format!("marker.{sid}"), &sid.to_string()));
    marker
}

#[test]
fn behind_a_leaf_of_twins_in_one_cluster_they_miss_nothing_either() {
    behind_a_leaf(|twin| {
        let (own, other) = (format!("127.0.0.1:622{twin}"), format!("127.0.0.1:622{}", 1 - twin));
        vec![
            "--cluster-name=hub".into(),
            format!("--cluster-listen={own}"),
            format!("--route={other}"),
        ]
    });
}

#[test]
fn behind_a_leaf_of_twins_that_are_not_linked_they_miss_nothing_either() {
    behind_a_leaf(|_| Vec::new());
}

fn behind_a_leaf(flags: fn(usize) -> Vec<String>) {
    with_capture(|network, datagrams| {
        let for_leaves = |twin| vec![format!("--leaf-listen=127.0.0.1:742{twin}")];
        let replay = Replay::start(network, datagrams, false, |twin| {
            [flags(twin), for_leaves(twin)].concat()
        });
        let leaf = Server::start(&[
            "--cores=none",
            "--history=10m",
            "--leaf=127.0.0.1:7420",
            "--leaf=127.0.0.1:7421",
        ]);
        replay.run(&leaf.url(), |Replay { twins, .. }| {
            await_subscriptions(std::slice::from_ref(&leaf));
            let _marker = mark(&leaf);
            wait_until("their interest has reached both hubs", || {
                twins.running().all(|(_, hub)| hub.metric("link_subscriptions") >= MARKERS)
            });
        });
    });
}

fn with_capture(test: impl FnOnce(&mut Network, &[Datagram])) {
    let Some(path) = capture("iex-tops.pcap.gz").filter(|_| Language::install_all()) else {
        return;
    };
    with_multicast(|network| test(network, &iex::read(&path)));
}

struct Replay<'a> {
    datagrams: &'a [Datagram],
    lines: [Group; 2],
    hub: Option<Server>,
    twins: Twins,
    /// How many datagrams the hub, or each twin, has been sent since it started.
    owed: [u64; 2],
    random: fastrand::Rng,
}

impl<'a> Replay<'a> {
    /// The twins read the feed, unless there is to be a hub for that. Then they are its leaves.
    fn start(
        network: &mut Network,
        datagrams: &'a [Datagram],
        has_hub: bool,
        flags: impl Fn(usize) -> Vec<String>,
    ) -> Self {
        let lines = [network.group(), network.group()];
        let label = "iex.{ascii:0:1}.{ascii:10:8}";
        let options = format!("name=iex&b={}&gap_wait=10s&label={label}", lines[1].address());
        let (feed, history) =
            (format!("--feed={}", lines[0].url("iextp", &options)), "--history=10m");
        let hub = has_hub.then(|| {
            Server::start(&["--cores=none", &feed, history, "--leaf-listen=127.0.0.1:7422"])
        });
        let source = if has_hub { "--leaf=127.0.0.1:7422" } else { &feed };
        let twins =
            Twins::start(|twin| [vec![source.into(), history.into()], flags(twin)].concat());
        let random = fastrand::Rng::with_seed(1);
        Self { datagrams, lines, hub, twins, owed: [0; 2], random }
    }

    /// `await_clients` returns once their patterns are in force.
    fn run(mut self, urls: &str, await_clients: impl FnOnce(&Self)) {
        let kills = env::var(KILLS_VARIABLE).map_or(4, |text| {
            let kills = text.parse().ok().filter(|kills| (1..=500).contains(kills));
            kills.unwrap_or_else(|| panic!("set {KILLS_VARIABLE} to a number from 1 to 500"))
        });
        let mut clients = CLIENTS.map(|(language, patterns, wants)| {
            let example = Example::start(language, &[&[urls, "--positions"], patterns].concat());
            let all = self.datagrams.iter().flat_map(Datagram::messages);
            let owed: Vec<_> = all.filter(|(_, label, _)| wants(label)).collect();
            Checked { example, owed: owed.into_iter().peekable(), reached: 0, received: 0 }
        });
        await_clients(&self);

        // Each part begins with a message, so that a twin which starts there has all from there on.
        let starts =
            Vec::from_iter((0..self.datagrams.len()).filter(|&at| self.datagrams[at].count() > 0));
        let start = |part: usize| starts.get(part * starts.len() / (2 * kills + 1)).copied();
        let part = |part| start(part).unwrap()..start(part + 1).unwrap_or(self.datagrams.len());
        let parts: Vec<_> = (0..=2 * kills).map(part).collect();
        for (round, parts) in parts.chunks(2).enumerate() {
            // The twin that has just started is of use only to clients that have come this far.
            // The rest of the part is then on its way when the other is killed.
            let middle = parts[0].start.midpoint(parts[0].end);
            self.send(round.min(1) * parts[0].start..middle);
            let first = self.datagrams[parts[0].start].first();
            clients.iter_mut().for_each(|client| client.read_to(first));
            self.send(middle..parts[0].end);
            if let Some(meanwhile) = parts.get(1) {
                self.twins.kill(round % 2);
                self.send(meanwhile.clone());
                // The twin comes back empty. A client or a leaf that still lacked some of this part,
                // and turned to that twin, would be told that it had lost it.
                let last = self.datagrams[meanwhile.end].first() - 1;
                clients.iter_mut().for_each(|client| client.read_to(last));
                self.restart(round % 2);
            }
        }
        for client in &mut clients {
            client.read_to(iex::TOPS_MESSAGES);
            println!(
                "{:?} got {} messages through {kills} kills",
                client.example.language, client.received
            );
        }
    }

    /// Each line loses a tenth, and never what the other loses.
    fn send(&mut self, range: Range<usize>) {
        for burst in self.datagrams[range].chunks(BURST_DATAGRAMS) {
            self.await_reading();
            for datagram in burst {
                let losing = self.random.usize(..10);
                for (_, line) in self.lines.iter().enumerate().filter(|&(line, _)| line != losing) {
                    line.send(datagram);
                    self.owed = self.owed.map(|count| count + 1);
                }
            }
        }
    }

    fn await_reading(&self) {
        let readers = match &self.hub {
            Some(hub) => vec![(0, hub)],
            None => self.twins.running().collect(),
        };
        readers
            .into_iter()
            .for_each(|(at, it)| it.wait_for_metric("feed_datagrams_total", self.owed[at]));
    }

    fn restart(&mut self, twin: usize) {
        self.twins.restart(twin);
        match self.hub {
            Some(_) => self.twins.servers[twin].wait_for_metric("links", 1),
            None => self.owed[twin] = 0,
        }
    }
}

struct Checked<'a> {
    example: Example,
    owed: std::iter::Peekable<std::vec::IntoIter<(u64, String, &'a [u8])>>,
    /// The number in the last position that it printed.
    reached: u64,
    received: u64,
}

impl Checked<'_> {
    fn read_to(&mut self, sequence: u64) {
        while self.reached < sequence {
            let (line, language) = (self.example.line(), self.example.language);
            let fields: Vec<_> = line.split('\t').collect();
            let [label, hex, position, _time] = fields[..] else { panic!("{language:?}: {line}") };
            let number = position.split(' ').nth(2).unwrap().parse().unwrap();
            assert!(number >= self.reached, "{language:?} went back from {}: {line}", self.reached);
            self.reached = number;
            let owed =
                self.owed.next_if(|(owed, ..)| *owed <= number).map(|(number, label, payload)| {
                    (
                        number,
                        label,
                        payload.iter().map(|it| format!("{it:02x}")).collect::<String>(),
                    )
                });
            let got = (label != "$LC.position").then(|| (number, label.to_owned(), hex.to_owned()));
            assert_eq!(got, owed, "{language:?}: {line}");
            self.received += u64::from(got.is_some());
        }
    }
}
