//! What a feed's decoder counts.

use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use super::Malformed;
use crate::counter::Counter;

/// One feed's totals. Only its decoder writes them.
#[derive(Debug, Default)]
pub(crate) struct FeedCounters {
    pub datagrams: Counter,
    /// Bytes of UDP payload.
    pub bytes: Counter,
    /// Messages passed on with a valid label.
    pub messages: Counter,
    /// Heartbeat and end-of-session packets.
    pub heartbeats: Counter,
    /// Messages dropped because their number was past, or from before a restart.
    pub repeats: Counter,
    pub gaps: Counter,
    /// Messages missing in those gaps.
    pub gap_messages: Counter,
    pub resets: Counter,
    /// Datagrams that the kernel dropped, nearly always for lack of buffer.
    pub kernel_drops: Counter,
    /// In the order of [`Malformed::ALL`].
    pub malformed: [Counter; Malformed::ALL.len()],
    /// Sessions forgotten to make room for a new one, at the limit on senders.
    pub senders_forgotten: Counter,
    /// Requests sent to the request server.
    pub rerequests: Counter,
    /// Messages that its replies supplied.
    pub recovered: Counter,
    /// Holes given up before their time, for lack of room.
    pub reorder_overflows: Counter,
    /// In the order of [`Line::BOTH`](super::Line::BOTH).
    pub lines: [LineCounters; 2],
}

#[derive(Debug, Default)]
pub(crate) struct LineCounters {
    pub datagrams: Counter,
    /// Times that the line was joined again. The thread that does so writes it.
    pub rejoins: Counter,
    /// Set when the line is logged as silent, and cleared by the receiver that next hears it.
    pub is_alarmed: AtomicBool,
    first_heard: OnceLock<Instant>,
    /// Counted from `first_heard`, since an `Instant` does not fit an atomic.
    last_heard_ns: Counter,
}

impl FeedCounters {
    /// The time since the last datagram on either line, if there has been one.
    pub(crate) fn silence(&self, now: Instant) -> Option<Duration> {
        self.lines.iter().filter_map(|line| line.silence(now)).min()
    }

    pub(crate) fn malformed_by_reason(&self) -> impl Iterator<Item = (&'static str, u64)> {
        Malformed::ALL.into_iter().map(Malformed::name).zip(self.malformed.iter().map(Counter::get))
    }

    #[cold]
    pub(super) fn count_malformed(&self, reason: Malformed) {
        self.malformed[reason as usize].add(1);
    }
}

impl LineCounters {
    pub(crate) fn last_heard(&self) -> Option<Instant> {
        Some(*self.first_heard.get()? + Duration::from_nanos(self.last_heard_ns.get()))
    }

    /// The time since the last datagram, if there has been one.
    pub(crate) fn silence(&self, now: Instant) -> Option<Duration> {
        self.last_heard().map(|heard| now.saturating_duration_since(heard))
    }

    pub(super) fn mark_heard(&self, now: Instant) {
        let first_heard = *self.first_heard.get_or_init(|| now);
        self.last_heard_ns.set(now.saturating_duration_since(first_heard).as_nanos() as u64);
    }
}
