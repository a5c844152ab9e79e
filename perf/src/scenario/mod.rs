//! Workloads that `labelcast bench` cannot run. Their load comes from threads of this process.

mod capture;
mod crowd;
mod day;
mod follower;
mod handshake;
mod iex;
mod last;
mod leaf;
mod load;
mod loaded;
mod publish;
mod record;
mod replay;
mod restart;
mod resume;
mod ring;
mod store;
mod storm;
mod subscribe;

use anyhow::Result;
use clap::ValueEnum;
use labelcast::tooling::load::day::Exchange;

pub use self::crowd::Neighbours;
use self::store::Durability;
use crate::choice::name_of;
use crate::record::{Case, Record};
use crate::side::Side;
use crate::tally::Tally;
use crate::testbed::Testbed;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Scenario {
    /// A capture of IEX's quotes and trades in a loop, to 100 clients
    Iex,
    /// A day of ITCH by symbol, beside the same bytes under a plain template
    Itch,
    /// The same for PITCH, with a million live orders
    Pitch,
    /// The same with ten million
    PitchFull,
    /// The time from a datagram to a client in shared memory, beside a bare relay into a ring
    Ring,
    /// The time from a SUB until it is in force, among a million under churn
    Subscribe,
    /// 1,000 clients reconnect with 1,000 subscriptions each, while calm runs
    Storm,
    /// A healthy client on a feed, beside up to 10,000 stalled ones under each policy
    Crowd,
    /// The same, beside copies of a SUB, a queue group, globs, a slow reader or idle consumers
    Careless,
    /// A client that has missed a million messages catches up, on every label and on one
    Resume,
    /// A healthy client on a feed, beside 1,000 that resume at once
    ResumeCrowd,
    /// One client on a whole feed, with positions and without
    Positions,
    /// Pipelined publishes to a stream, each synced to disk before its acknowledgement
    StoreSync,
    /// The same, acknowledged at once and synced every second
    StoreInterval,
    /// Reading a stream of a million messages, by pull and by push
    Replay,
    /// The highest rate at which labelcast records a feed without loss
    Record,
    /// Memory and restart time, with a million and ten million messages stored
    Restart,
    /// A feed that crosses one leaf link to its subscriber
    Leaf,
    /// The time until a new client has 100,000 last values
    Last,
    /// A healthy client, beside 1,000 that each ask for a million last values
    LastCrowd,
}

impl Scenario {
    pub fn run(self, testbed: &Testbed, sides: &[Side], runs: u32) -> Result<Vec<Record>> {
        if matches!(self, Self::Crowd | Self::Careless | Self::ResumeCrowd) {
            return Ok(crowd::compare(testbed, self, sides, runs));
        }
        let can_run = |side: &Side| match side {
            _ if self == Self::Ring => matches!(side, Side::Shm | Side::Floor),
            Side::Labelcast => true,
            _ if matches!(self, Self::Positions | Self::Itch | Self::Pitch | Self::PitchFull) => {
                false
            }
            // These ask about feeds and last values, and nats-server has neither.
            Side::Nats => !matches!(self, Self::Record | Self::Storm | Self::LastCrowd),
            Side::LabelcastPub => matches!(self, Self::Iex | Self::Leaf),
            Side::Shm | Side::Xdp | Side::XdpShm | Side::Dedicated | Side::Floor => false,
        };
        let sides = sides.iter().copied().filter(can_run).collect();
        let mut tally = Tally::new(Case::whole(name_of(self)), sides, runs);
        match self {
            Self::Iex => iex::compare(testbed, &mut tally)?,
            Self::Itch => day::compare(testbed, Exchange::Itch, 1_000_000, &mut tally),
            Self::Pitch => day::compare(testbed, Exchange::Pitch, 1_000_000, &mut tally),
            Self::PitchFull => day::compare(testbed, Exchange::Pitch, 10_000_000, &mut tally),
            Self::Ring => ring::compare(testbed, &mut tally),
            Self::Subscribe => subscribe::compare(testbed, &mut tally),
            Self::Storm => storm::compare(testbed, &mut tally),
            Self::Crowd | Self::Careless | Self::ResumeCrowd => {
                unreachable!("they have a tally for each case")
            }
            Self::Resume => resume::compare(testbed, &mut tally),
            Self::Positions => resume::compare_live(testbed, &mut tally),
            Self::StoreSync => publish::compare(testbed, Durability::Always, &mut tally),
            Self::StoreInterval => publish::compare(testbed, Durability::Interval, &mut tally),
            Self::Replay => replay::compare(testbed, &mut tally),
            Self::Record => record::search(testbed, &mut tally),
            Self::Restart => restart::compare(testbed, &mut tally),
            Self::Leaf => leaf::compare(testbed, &mut tally),
            Self::Last => last::compare(testbed, &mut tally),
            Self::LastCrowd => last::beside_crowd(testbed, &mut tally),
        }
        Ok(tally.summarise(&[]))
    }
}
