//! The interest that each link has announced, and what must be announced to each.
//!
//! | Held by | Announced to routes | To leaves | To hubs |
//! | --- | --- | --- | --- |
//! | a client | yes | yes | yes |
//! | a route | no | all but its origin | no |
//! | a leaf | with its origin | all but its cluster | yes |
//! | a hub | no | yes | no |
//!
//! What was announced to a link is not stored, since it follows from the holders of each topic. A
//! change therefore costs one step for each link and each holder, however many topics there are.

mod overflow;
mod table;
#[cfg(test)]
mod tests;
mod topic;

pub(crate) use table::Table;
pub(crate) use topic::QUEUE_ENTRY_BYTES_MAX;

use super::wire::{self, Announcement, Dialect, Operation};
use crate::nats::SizeLimits;
use crate::ring::Slot;
use crate::router::topology::{Location, Side};

/// The far end of a link, as its handshake described it.
#[derive(Clone, Debug)]
pub(crate) struct Peer {
    pub(crate) side: Side,
    pub(crate) dialect: Dialect,
    /// A leaf's or a hub's. It may be empty.
    pub(crate) cluster: Box<[u8]>,
    /// A leaf that does not want the interest of other leaves.
    pub(crate) isolate: bool,
    /// A labelcast. Queue members cross with their exact patterns, so that none is drawn for a
    /// label that it does not match.
    pub(crate) takes_patterns: bool,
}

impl Peer {
    /// Where the peer's own clients are.
    pub(crate) fn location(&self, link: Slot) -> Location {
        match self.side {
            Side::Local => Location::LOCAL,
            Side::Route => Location::route(b""),
            Side::Down => Location::down(&self.cluster, link),
            Side::Up => Location::up(&self.cluster, link),
        }
    }
}

/// What the table asks of the engine.
pub(crate) trait Effects {
    /// Sends a line of interest. A link's lines must reach it in order. `begins` says that the
    /// peer does not have the entry yet.
    fn announce(
        &mut self,
        link: Slot,
        announcement: Announcement<'_>,
        dialect: Dialect,
        begins: bool,
    );

    /// Starts or stops routing a subject to a link, or changes its weight. Returns false if it
    /// cannot start.
    fn hold(&mut self, link: Slot, held: HeldInterest<'_>) -> bool;
}

/// One entry of a link's interest.
#[derive(Clone, Copy, Debug)]
pub(crate) struct HeldInterest<'a> {
    /// The same for as long as the entry lasts, and never used again.
    pub(crate) id: u64,
    pub(crate) subject: &'a [u8],
    /// Empty for plain interest.
    pub(crate) queue: &'a [u8],
    pub(crate) location: Location,
    /// 0 ends the entry.
    pub(crate) weight: u32,
    /// It is the `>` that stands for every entry that there was no room for.
    pub(crate) is_last_resort: bool,
}

/// How many entries one link may have.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    /// Past this many, plain interest is widened to an aggregate, such as `px.>`.
    pub(crate) exact: usize,
    /// Past this many, the entries that cannot be widened are refused.
    pub(crate) all: usize,
    /// Past this many widened entries, their aggregates last as long as the link.
    pub(crate) widened: usize,
}

/// What became of a line of interest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    Accepted,
    Widened,
    /// It is in force here, but is too long to pass on.
    LocalOnly,
    NoRoom,
}

/// The link must be closed, with this in its `-ERR`. nats-server knows it by its first two words,
/// and then waits before it dials again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("Loop detected: leaf links must form a tree; remove one of them")]
pub(crate) struct Loop;

/// Reads back one whole line that this server wrote, if it is a line of interest.
pub(crate) fn parse_announcement(line: &[u8], dialect: Dialect) -> Option<Announcement<'_>> {
    const NO_LIMIT: SizeLimits = SizeLimits { line_bytes: usize::MAX / 2, payload_bytes: 0 };
    match wire::parse(line, dialect, NO_LIMIT) {
        Ok(Some((Operation::Interest(announcement), _))) => Some(announcement),
        _ => None,
    }
}
