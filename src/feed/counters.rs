//! What is counted of feeds.

use std::net::SocketAddr;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use serde::Serialize;

use super::Line;
use super::format::Malformed;
use super::receive::xdp::XdpMode;
use super::recent_gaps::RecentGaps;
use crate::counter::Counter;
use crate::position::Position;
use crate::supervisor::lock;

/// One feed's totals. Only its decoder writes them, and `/feeds` shows them by these names.
#[derive(Debug, Default, Serialize)]
pub(crate) struct FeedCounters {
    pub datagrams: Counter,
    /// Bytes of UDP payload.
    pub bytes: Counter,
    /// Messages passed on with a valid label.
    pub messages: Counter,
    /// Heartbeat and end-of-session packets.
    pub heartbeats: Counter,
    /// Messages dropped as copies of what was delivered or reported.
    pub repeats: Counter,
    /// Datagrams dropped without proof that they were copies.
    pub unverified: Counter,
    pub gaps: Counter,
    /// Messages missing in those gaps.
    pub gap_messages: Counter,
    #[serde(skip)]
    pub recent_gaps: RecentGaps,
    pub resets: Counter,
    /// Datagrams that the kernel dropped, nearly always for lack of buffer.
    pub kernel_drops: Counter,
    /// Those of them that AF_XDP left to the socket, and that never reached it.
    #[serde(skip)]
    pub never_came: Counter,
    /// Frames that came through AF_XDP with a wrong checksum, or with an impossible header.
    pub bad_checksums: Counter,
    pub bad_headers: Counter,
    /// In the order of [`Malformed::ALL`].
    #[serde(skip)]
    pub malformed: [Counter; Malformed::ALL.len()],
    /// Sessions forgotten to make room for a new one, at the limit on senders.
    pub senders_forgotten: Counter,
    /// Requests sent to the request server.
    pub rerequests: Counter,
    /// Messages that its replies supplied.
    pub recovered: Counter,
    /// Holes given up before their time, for lack of room.
    pub reorder_overflows: Counter,
    /// Datagrams that the feed's options leave out.
    pub ignored: Counter,
    /// Messages delivered without the instrument that their labels should have.
    pub unlabelled: Counter,
    /// Those that have been learnt and hold now.
    pub symbols: Counter,
    /// Those that are live now.
    pub orders: Counter,
    /// Those that made room in a full table.
    pub symbols_forgotten: Counter,
    pub orders_forgotten: Counter,
    /// Goes up whenever the symbols change, so that they are saved.
    #[serde(skip)]
    pub table_changes: Counter,
    /// In the order of [`Line::ALL`].
    #[serde(skip)]
    pub lines: [LineCounters; Line::ALL.len()],
}

#[derive(Debug, Default)]
pub(crate) struct LineCounters {
    pub datagrams: Counter,
    /// Those of them that came through AF_XDP.
    pub xdp_datagrams: Counter,
    /// How the line is read, while that is through AF_XDP. No receiver takes the lock.
    pub xdp_mode: Mutex<Option<XdpMode>>,
    /// Times that the line was joined again. The thread that does so writes it.
    pub rejoins: Counter,
    /// Set when the line is logged as silent, and cleared by the receiver at its next datagram.
    pub is_silent: AtomicBool,
    first_received: OnceLock<Instant>,
    /// Counted from `first_received`, since an `Instant` does not fit an atomic.
    last_received_ns: Counter,
}

impl FeedCounters {
    /// The time since the last datagram on either line, if there has been one.
    pub(crate) fn silence(&self, now: Instant) -> Option<Duration> {
        self.lines[..Line::Directory as usize].iter().filter_map(|line| line.silence(now)).min()
    }

    pub(crate) fn malformed_by_reason(&self) -> impl Iterator<Item = (&'static str, u64)> {
        Malformed::ALL
            .into_iter()
            .map(|(reason, name)| (name, self.malformed[reason as usize].get()))
    }

    #[cold]
    pub(super) fn count_malformed(&self, reason: Malformed) {
        self.malformed[reason as usize].add(1);
    }
}

impl LineCounters {
    pub(crate) fn last_received(&self) -> Option<Instant> {
        Some(*self.first_received.get()? + Duration::from_nanos(self.last_received_ns.get()))
    }

    /// The time since the last datagram, if there has been one.
    pub(crate) fn silence(&self, now: Instant) -> Option<Duration> {
        self.last_received().map(|last| now.saturating_duration_since(last))
    }

    pub(super) fn mark_received(&self, now: Instant) {
        let first_received = *self.first_received.get_or_init(|| now);
        self.last_received_ns.set(now.saturating_duration_since(first_received).as_nanos() as u64);
    }
}

/// What the monitor shows of one joined feed.
pub(crate) struct FeedStats {
    pub(crate) name: String,
    /// Another server that reads it gives its messages the same positions.
    pub(crate) may_have_twins: bool,
    pub(crate) address: SocketAddr,
    pub(crate) b_address: Option<SocketAddr>,
    pub(crate) directory_address: Option<SocketAddr>,
    /// The receive buffer that the kernel granted.
    pub(crate) buffer_bytes: usize,
    /// Zero if no silence is a fault.
    pub(crate) max_silence: Duration,
    pub(crate) counters: Arc<FeedCounters>,
}

impl FeedStats {
    /// Whether the A line or the B line has been heard lately enough.
    pub(crate) fn is_live(&self, now: Instant) -> bool {
        self.max_silence.is_zero()
            || self.counters.silence(now).is_some_and(|it| it < self.max_silence)
    }

    /// The A line, and any others.
    pub(crate) fn lines(&self) -> impl Iterator<Item = (Line, SocketAddr, &LineCounters)> {
        let addresses = [Some(self.address), self.b_address, self.directory_address];
        let lines = Line::ALL.into_iter().zip(addresses);
        lines.filter_map(|(line, address)| {
            Some((line, address?, &self.counters.lines[line as usize]))
        })
    }
}

/// The feeds that are joined, in the order of the settings.
#[derive(Default)]
pub(crate) struct FeedList {
    feeds: Mutex<Vec<Arc<FeedStats>>>,
    /// The bytes of feeds that a reload has removed. It changes under the lock of `feeds`.
    removed_bytes: Counter,
}

impl FeedList {
    pub(crate) fn read(&self) -> Vec<Arc<FeedStats>> {
        lock(&self.feeds).clone()
    }

    /// Whether this server itself reads the feed of a position.
    pub(crate) fn reads(&self, position: &Position) -> bool {
        matches!(position.mount_and_feed(), (None, name) if lock(&self.feeds).iter().any(|it| it.name == name))
    }

    pub(super) fn set(&self, feeds: &[Arc<FeedStats>]) {
        let mut present = lock(&self.feeds);
        let removed = present.iter().filter(|old| !feeds.iter().any(|new| Arc::ptr_eq(old, new)));
        self.removed_bytes.add(removed.map(|feed| feed.counters.bytes.get()).sum());
        *present = feeds.to_vec();
    }

    /// Since the start.
    pub(crate) fn total_bytes(&self) -> u64 {
        let feeds = lock(&self.feeds);
        let present: u64 = feeds.iter().map(|feed| feed.counters.bytes.get()).sum();
        present + self.removed_bytes.get()
    }
}
