//! Twins on one feed and in one cluster, which are killed and restarted in turn. Their clients, and those of their
//! leaf, must get every message once and in order, and no notice.

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use labelcast::tooling::monitor::MonitorUrl;
use labelcast::tooling::unused_host;

use super::server::Server;
use super::topology::COMMON_SETTINGS;
use super::{timeline, wait};
use crate::harness::network::Network;
use crate::harness::numbered::{Follower, NumberedFeed};

const NAMES: [&str; 2] = ["twin-a", "twin-b"];
const LEAF: &str = "twin-leaf";
const SETTINGS: &str = "history = \"10m\"\nhistory_buffer = \"8MiB\"\n";
/// More subscriptions than the clients have.
const MARKERS: u64 = 100;
const PATTERNS: [&str; 2] = ["px.>", "px.A*"];

pub struct FailoverCheck {
    feed: NumberedFeed,
    twins: [Option<Server>; 2],
    /// Where each twin accepts clients, routes and leaves, which is the same after a restart.
    ports: [[SocketAddr; 3]; 2],
    leaf: Option<Server>,
    /// With where they connect.
    followers: Vec<(&'static str, Follower)>,
    directory: PathBuf,
    pub kills: u64,
}

impl FailoverCheck {
    pub fn begin(network: &Network, lines: [SocketAddr; 2], directory: &Path) -> Result<Self> {
        // An address of their own, so that no other socket takes a port while its twin is down.
        let host = unused_host();
        let mut this = Self {
            feed: NumberedFeed::open(network, lines)?,
            twins: [None, None],
            ports: [[(host, 0).into(); 3]; 2],
            leaf: None,
            followers: Vec::new(),
            directory: directory.to_owned(),
            kills: 0,
        };
        (0..NAMES.len()).try_for_each(|twin| this.start(twin))?;
        let leaf = this.start_leaf()?;
        let twins = this.ports.map(|[clients, ..]| clients);
        for (place, servers) in [("the twins", &twins[..]), ("the twins' leaf", &[leaf])] {
            for pattern in PATTERNS {
                let connect = || Follower::connect(servers.iter().map(|&it| it.into()), pattern);
                this.followers.push((place, wait::retry(connect)?));
            }
        }
        this.settle()?;
        this.await_interest(leaf).map(|()| this)
    }

    /// A twin is killed with a burst on its way, and the next burst follows at once.
    pub fn run_round(&mut self, round: u64) -> Result<()> {
        let down = timeline::twin_down(round);
        for twin in 0..NAMES.len() {
            if self.twins[twin].is_none() && down != Some(twin) {
                self.start(twin)?;
            }
        }
        self.send()?;
        self.kills += u64::from(down.and_then(|twin| self.twins[twin].take()).is_some());
        self.send()?;
        self.settle()
    }

    /// What the clients have got, in all.
    pub fn received(&self) -> u64 {
        self.followers.iter().map(|(_, follower)| follower.received).sum()
    }

    pub fn servers(&mut self) -> impl Iterator<Item = &mut Server> {
        self.twins.iter_mut().chain([&mut self.leaf]).flatten()
    }

    fn start(&mut self, twin: usize) -> Result<()> {
        let (feed, [clients, routes, leaves]) = (&self.feed.urls[twin], self.ports[twin]);
        // The first to start is found by the second.
        let others = Vec::from_iter(
            self.twins[1 - twin].is_some().then(|| self.ports[1 - twin][1].to_string()),
        );
        let settings = format!(
            r#"{COMMON_SETTINGS}{SETTINGS}
            feeds = ["{feed}"]
            listen = "{clients}"
            monitor = "127.0.0.1:0"
            cluster_name = "twins"
            cluster_listen = "{routes}"
            routes = {others:?}
            leaf_listen = "{leaves}"
            "#
        );
        fs::write(self.directory.join(NAMES[twin]).with_extension("toml"), settings)?;
        let server = self.twins[twin].insert(Server::start(NAMES[twin], &self.directory)?);
        for (port, words) in
            self.ports[twin].iter_mut().zip(["listening", "accepting routes", "accepting leaves"])
        {
            *port = server.address(words)?;
        }
        Ok(())
    }

    fn start_leaf(&mut self) -> Result<SocketAddr> {
        let hubs = self.ports.map(|[.., leaves]| leaves.to_string());
        let settings =
            format!("{COMMON_SETTINGS}{SETTINGS}listen = \"127.0.0.1:0\"\nleaves = {hubs:?}\n");
        fs::write(self.directory.join(LEAF).with_extension("toml"), settings)?;
        self.leaf.insert(Server::start(LEAF, &self.directory)?).address("listening")
    }

    /// Interest crosses a link in order, so that of the leaf's clients comes before the markers. No
    /// message is published, since the link's end could then be an outage.
    fn await_interest(&mut self, leaf: SocketAddr) -> Result<()> {
        #[derive(serde::Deserialize)]
        struct Page {
            links: Vec<Link>,
        }
        #[derive(serde::Deserialize)]
        struct Link {
            subscriptions: u64,
        }
        let mut marker = wait::connect(&leaf.into(), "soak-barrier")?;
        (0..MARKERS)
            .try_for_each(|sid| marker.subscribe(format!("marker.{sid}").as_bytes(), sid))?;
        wait::flush(&mut marker)?;
        self.twins.iter_mut().flatten().try_for_each(|twin| {
            let monitor = MonitorUrl::from(twin.address("monitoring")?);
            wait::retry(|| {
                let Page { links } = monitor.get("/links")?;
                let has_come = links.iter().any(|link| link.subscriptions >= MARKERS);
                ensure!(has_come, "the leaf's interest never reaches both twins");
                Ok(())
            })
        })
    }

    fn send(&mut self) -> Result<()> {
        self.feed.send(self.twins.each_ref().map(Option::is_some))
    }

    fn settle(&mut self) -> Result<()> {
        let sent = self.feed.sent;
        self.followers.iter_mut().try_for_each(|(place, follower)| {
            wait::until(&format!("it has message {sent}"), || follower.read_towards(sent))
                .with_context(|| format!("a client of {place}, after message {}", follower.reached))
        })
    }
}
