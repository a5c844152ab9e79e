//! The cases: who shares the server with the healthy client, and what they subscribe to.

use std::str::FromStr;
use std::time::Duration;
use std::{fmt, iter};

use clap::ValueEnum;
use labelcast::tooling::load::policy::Policy;

use super::super::{Scenario, follower, handshake};
use crate::choice::name_of;
use crate::side::Side;

/// labelcast's default `max_globs`.
const GLOBS_MAX: u32 = 256;
const SIZE_MAX: u32 = 1_000_000;

/// What the neighbours are, and what their size counts.
#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Kind {
    /// There are none.
    #[value(skip)]
    Calm,
    /// Stalled clients on the whole feed, under each policy.
    Disconnect,
    Drop,
    Conflate,
    /// Copies of `SUB >`, held by one client that chose to drop, and that reads all that it can.
    Copies,
    /// The same, but the client never reads.
    StalledCopies,
    /// The same as a NATS client would do it, without a policy.
    PlainCopies,
    /// Members of a queue group, all on one connection that reads.
    Group,
    /// The same, with a connection for each member.
    GroupClients,
    /// Globs that match nothing.
    Globs,
    /// The kilobytes that a client which chose to drop reads in a second. The source is a PUB.
    SlowReader,
    /// Idle consumers of a stream that records the feed, each with a literal filter.
    Consumers,
    /// Clients that resume at once, all on the same label.
    ResumeSame,
    /// The same, each on a label of its own.
    ResumeEach,
    /// The same, but each unsubscribes once it is live, which leaves only the cost of resuming.
    ResumeOnly,
}

/// A case, named `KIND-SIZE` or `calm`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Neighbours {
    pub kind: Kind,
    pub size: u32,
}

/// How the neighbours read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reading {
    Never,
    BytesPerSecond(u32),
    Everything,
    /// Everything, from when they resume.
    Resuming,
}

const CALM: Neighbours = Neighbours { kind: Kind::Calm, size: 0 };

impl Neighbours {
    /// Those of all three scenarios, for when none is named.
    pub fn usual() -> Vec<Self> {
        let sizes = |kind| match kind {
            Kind::Conflate => &[100, 1000, 10_000][..],
            Kind::Copies | Kind::StalledCopies => &[10_000],
            Kind::PlainCopies => &[10_000, 1_000_000],
            Kind::Globs => &[250, 2500],
            Kind::SlowReader | Kind::ResumeSame | Kind::ResumeEach | Kind::ResumeOnly => &[1000],
            _ => &[1000, 10_000],
        };
        let cases = |&kind| sizes(kind).iter().map(move |&size| Self { kind, size });
        Kind::value_variants().iter().flat_map(cases).collect()
    }

    pub fn is_part_of(self, scenario: Scenario) -> bool {
        match self.kind {
            Kind::Calm => true,
            Kind::Disconnect | Kind::Drop | Kind::Conflate => scenario == Scenario::Crowd,
            _ if self.resume() => scenario == Scenario::ResumeCrowd,
            _ => scenario == Scenario::Careless,
        }
    }

    pub fn resume(self) -> bool {
        matches!(self.kind, Kind::ResumeSame | Kind::ResumeEach | Kind::ResumeOnly)
    }

    /// The case that this one is held against: the same source and stream, without neighbours.
    pub fn baseline(self) -> Option<Self> {
        match self.kind {
            Kind::SlowReader => None,
            Kind::Consumers => Some(Self { size: 0, ..self }),
            _ => Some(CALM),
        }
        .filter(|baseline| *baseline != self)
    }

    /// nats-server has no globs, and no policy but to disconnect.
    pub fn can_run(self, side: Side) -> bool {
        match side {
            Side::LabelcastPub | Side::Nats if self.resume() => false,
            Side::LabelcastPub => true,
            Side::Labelcast | Side::Dedicated => self.kind != Kind::SlowReader,
            Side::Nats => self.policy() == Policy::Disconnect && self.kind != Kind::Globs,
            Side::Shm | Side::Xdp | Side::XdpShm | Side::Floor => false,
        }
    }

    pub fn messages_per_second(self) -> u32 {
        if self.kind == Kind::SlowReader { 100_000 } else { 200_000 }
    }

    /// The time in which the stalled sockets fill, or the slow reader's whole `client_buffer`,
    /// or in which the history gets what the neighbours will ask for.
    pub fn warm_up(self) -> Duration {
        let is_large_crowd = self.is_part_of(Scenario::Crowd) && self.size > 1000;
        Duration::from_secs(match self.kind {
            Kind::ResumeSame | Kind::ResumeEach | Kind::ResumeOnly => 4,
            kind if kind == Kind::SlowReader || is_large_crowd => 8,
            _ => 2,
        })
    }

    /// What `max_globs` must be raised to, if anything.
    pub fn max_globs(self) -> Option<u32> {
        (self.kind == Kind::Globs && self.size > GLOBS_MAX).then_some(self.size)
    }

    pub fn reading(self) -> Reading {
        match self.kind {
            Kind::Copies | Kind::Group | Kind::GroupClients => Reading::Everything,
            Kind::SlowReader => Reading::BytesPerSecond(self.size * 1000),
            Kind::ResumeSame | Kind::ResumeEach | Kind::ResumeOnly => Reading::Resuming,
            _ => Reading::Never,
        }
    }

    fn policy(self) -> Policy {
        match self.kind {
            Kind::Drop | Kind::Copies | Kind::StalledCopies | Kind::SlowReader => Policy::Drop,
            Kind::Conflate => Policy::Conflate,
            _ => Policy::Disconnect,
        }
    }

    /// One for each connection.
    pub fn handshakes(self) -> Vec<Vec<u8>> {
        let (connections, subscriptions_each) = match self.kind {
            Kind::Calm | Kind::Consumers => return Vec::new(),
            Kind::Disconnect | Kind::Drop | Kind::Conflate | Kind::GroupClients => (self.size, 1),
            Kind::ResumeSame | Kind::ResumeEach | Kind::ResumeOnly => {
                return vec![follower::HANDSHAKE.to_vec(); self.size as usize];
            }
            Kind::SlowReader => (1, 1),
            _ => (1, self.size),
        };
        let subscription = |number| match self.kind {
            Kind::Copies | Kind::StalledCopies | Kind::PlainCopies => ">".to_owned(),
            Kind::Group | Kind::GroupClients => "md.> workers".to_owned(),
            // The third segment of a label is its symbol.
            Kind::Globs => format!("$LC.match.md.*.*Q{number}*.trade"),
            _ => "md.>".to_owned(),
        };
        let policy = self.policy().subject().map(str::to_owned).into_iter();
        let said =
            handshake::subscribing_to(policy.chain((0..subscriptions_each).map(subscription)));
        iter::repeat_n(said, connections as usize).collect()
    }
}

impl FromStr for Neighbours {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let sized = name.rsplit_once('-').and_then(|(kind, size)| {
            let size = size.parse().ok().filter(|size| *size <= SIZE_MAX)?;
            Some(Self { kind: Kind::from_str(kind, false).ok()?, size })
        });
        sized.or((name == "calm").then_some(CALM)).ok_or_else(|| {
            let kinds: Vec<_> = Kind::value_variants().iter().copied().map(name_of).collect();
            format!(
                "expected calm, or KIND-SIZE with a size up to {SIZE_MAX}; the kinds are {}",
                kinds.join(", ")
            )
        })
    }
}

impl fmt::Display for Neighbours {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            Kind::Calm => f.write_str("calm"),
            kind => write!(f, "{}-{}", name_of(kind), self.size),
        }
    }
}
