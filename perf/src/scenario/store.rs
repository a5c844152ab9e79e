//! A directory with one stream in files, and the servers that are started on it.

use std::fs::File;
use std::net::SocketAddr;

use anyhow::Result;
use labelcast::remote::{StreamConfig, Streams};
use labelcast_perf::server::Server;
use nix::unistd::syncfs;
use tempfile::TempDir;

use crate::side::{Side, feed_url};
use crate::testbed::{Placement, Testbed};

pub const STREAM: &str = "PERF";
pub const PAYLOAD_BYTES: usize = 128;

/// When a server syncs. Both sides are always given the same.
#[derive(Clone, Copy)]
pub enum Durability {
    /// Before each acknowledgement.
    Always,
    /// Every second.
    Interval,
}

pub struct Store<'a> {
    testbed: &'a Testbed,
    side: Side,
    durability: Durability,
    directory: TempDir,
}

/// A server whose stream is ready for use.
pub struct Running {
    pub server: Server,
    pub address: SocketAddr,
    /// labelcast's feed, which the stream records.
    pub feed_url: String,
    pub streams: Streams,
}

impl<'a> Store<'a> {
    /// Makes the stream, with a server that it gives back.
    pub fn create(
        testbed: &'a Testbed,
        side: Side,
        durability: Durability,
        placement: Placement,
    ) -> Result<(Self, Running)> {
        // Otherwise this run's syncs would wait for what a build or the last run left behind.
        syncfs(File::open(&testbed.scratch_dir)?)?;
        let store =
            Self { testbed, side, durability, directory: TempDir::new_in(&testbed.scratch_dir)? };
        let mut running = store.serve(placement)?;
        running.streams.create(&StreamConfig::new(STREAM, ["md.>"]))?;
        Ok((store, running))
    }

    pub fn serve(&self, placement: Placement) -> Result<Running> {
        let [address, _, feed] = self.testbed.free_addresses()?;
        let (directory, feed_url) = (self.directory.path(), feed_url(feed));
        let (nats_interval, interval) = match self.durability {
            Durability::Always => ("always", "0s"),
            Durability::Interval => ("1s", "1s"),
        };
        let mut command;
        if self.side == Side::Nats {
            let jetstream = format!("store_dir: {directory:?}, sync_interval: {nats_interval:?}");
            let text = format!("listen: \"{address}\"\njetstream {{ {jetstream} }}\n");
            command = self.testbed.nats_server("store", &text)?;
        } else {
            command = self.testbed.labelcast(address);
            command.arg("--store").arg(directory);
            command.args(["--store-sync-interval", interval, "--feed", &feed_url]);
        }
        let server = self.testbed.serve(command, "store", address, placement)?;
        Ok(Running {
            server,
            address,
            feed_url,
            streams: Streams::connect(&address.into(), "perf")?,
        })
    }
}

impl Running {
    /// How many messages the stream holds.
    pub fn stored(&mut self) -> Result<u64> {
        Ok(self.streams.info(STREAM)?.state.messages)
    }
}
