//! Twins on one feed, which are killed and restarted in turn. Their clients, and those of their
//! leaf, must get every message once and in order, and no notice.

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::server::Server;
use super::topology::COMMON_SETTINGS;
use super::{timeline, wait};
use crate::harness::network::Network;
use crate::harness::numbered::{Follower, NumberedFeed};

const NAMES: [&str; 2] = ["twin-a", "twin-b"];
const PATTERNS: [&str; 2] = ["px.>", "px.A*"];

pub struct FailoverCheck {
    feed: NumberedFeed,
    twins: [Option<Server>; 2],
    /// Where each twin accepts clients, which is the same after a restart.
    addresses: [SocketAddr; 2],
    /// With where they connect.
    followers: Vec<(&'static str, Follower)>,
    directory: PathBuf,
    pub kills: u64,
}

impl FailoverCheck {
    pub fn begin(network: &Network, lines: [SocketAddr; 2], directory: &Path) -> Result<Self> {
        // An address of their own, so that no other socket takes a port while its twin is down.
        let host = [127, fastrand::u8(1..), fastrand::u8(..), fastrand::u8(1..255)];
        let mut this = Self {
            feed: NumberedFeed::open(network, lines)?,
            twins: [None, None],
            addresses: [(host, 0).into(); 2],
            followers: Vec::new(),
            directory: directory.to_owned(),
            kills: 0,
        };
        (0..NAMES.len()).try_for_each(|twin| this.start(twin))?;
        for pattern in PATTERNS {
            let follower =
                wait::retry(|| Follower::connect(this.addresses.map(Into::into), pattern))?;
            this.followers.push(("the twins", follower));
        }
        this.settle().map(|()| this)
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

    /// What the clients of the twins, or of their leaf, have got.
    pub fn received(&self) -> u64 {
        self.followers.iter().map(|(_, follower)| follower.received).sum()
    }

    pub fn servers(&mut self) -> impl Iterator<Item = &mut Server> {
        self.twins.iter_mut().flatten()
    }

    fn start(&mut self, twin: usize) -> Result<()> {
        let (feed, listen) = (&self.feed.urls[twin], self.addresses[twin]);
        let settings = format!(
            r#"{COMMON_SETTINGS}
            feeds = ["{feed}"]
            listen = "{listen}"
            history = "10m"
            history_buffer = "8MiB"
            "#
        );
        fs::write(self.directory.join(NAMES[twin]).with_extension("toml"), settings)?;
        let server = self.twins[twin].insert(Server::start(NAMES[twin], &self.directory)?);
        self.addresses[twin] = server.address("listening")?;
        Ok(())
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
