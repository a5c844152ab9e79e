//! What each link has announced, and what each must be told.
//!
//! | Held by | Told to routes | To leaves | To hubs |
//! | --- | --- | --- | --- |
//! | a client | yes | yes | yes |
//! | a route | no | all but its origin | no |
//! | a leaf | with its origin | all but its cluster | yes |
//! | a hub | no | yes | no |
//!
//! Nothing is stored about what a link was told: it follows from the holders of each topic. A
//! change therefore costs one step for each link and each holder, however many topics there are.

mod table;
#[cfg(test)]
mod tests;
mod topic;

pub(crate) use table::Table;

use super::wire::Dialect;
use crate::router::reach::{Place, Side};

pub(crate) type LinkId = u32;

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
    pub(crate) fn place(&self, link: LinkId) -> Place {
        match self.side {
            Side::Local => Place::LOCAL,
            Side::Route => Place::route(b""),
            Side::Down => Place::down(&self.cluster, link),
            Side::Up => Place::up(&self.cluster, link),
        }
    }
}

/// What the table asks of the engine.
pub(crate) trait Effects {
    /// Sends a line. Those for one link must reach it in order.
    fn tell(&mut self, link: LinkId, line: &[u8]);

    /// Starts or stops routing a subject to a link, or changes its weight.
    fn hold(&mut self, link: LinkId, held: Held<'_>);
}

/// One entry of a link's interest.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Held<'a> {
    /// The same for as long as the entry lasts, and never used again.
    pub(crate) id: u64,
    pub(crate) subject: &'a [u8],
    /// Empty for plain interest.
    pub(crate) queue: &'a [u8],
    pub(crate) place: Place,
    /// 0 ends the entry.
    pub(crate) weight: u32,
}

/// Why a link must be closed. The text goes in its `-ERR`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Refusal {
    /// nats-server knows it by its first two words, and then waits before it dials again.
    #[error("Loop detected: leaf links must form a tree; remove one of them")]
    Loop,
    #[error("one link may have {0} subscriptions; raise max_patterns")]
    TooMany(usize),
}
