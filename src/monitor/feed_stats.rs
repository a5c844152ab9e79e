//! What the monitor knows of a feed.

use std::net::SocketAddr;
use std::sync::Arc;

use crate::feed::{FeedCounters, Line, LineCounters};

pub(crate) struct FeedStats {
    pub(crate) name: String,
    pub(crate) address: SocketAddr,
    pub(crate) b_address: Option<SocketAddr>,
    /// The receive buffer that the kernel granted.
    pub(crate) buffer_bytes: usize,
    pub(crate) counters: Arc<FeedCounters>,
}

impl FeedStats {
    /// The A line, and the B line if there is one.
    pub(super) fn lines(&self) -> impl Iterator<Item = (Line, SocketAddr, &LineCounters)> {
        let addresses = [self.address].into_iter().chain(self.b_address);
        let lines = Line::BOTH.into_iter().zip(addresses);
        lines.map(|(line, address)| (line, address, &self.counters.lines[line as usize]))
    }
}
