//! The plain values of the store's interface.

use std::time::Duration;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Storage {
    #[default]
    File,
    Memory,
}

impl Storage {
    /// What a message counts towards `max_bytes`, which is what nats-server counts.
    #[inline]
    pub(super) fn size_of(self, message: &Message<'_>) -> u32 {
        let overhead = match self {
            Self::File if message.headers.is_empty() => 30,
            Self::File => 34,
            Self::Memory => 16,
        };
        (overhead + message.subject.len() + message.headers.len() + message.payload.len()) as u32
    }
}

/// What a stream keeps. The default keeps everything.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Limits {
    pub(crate) max_messages: Option<u64>,
    pub(crate) max_bytes: Option<u64>,
    pub(crate) max_age: Option<Duration>,
    pub(crate) max_per_subject: Option<u64>,
    /// Refuses a message that would pass `max_messages` or `max_bytes`, and keeps the old ones.
    pub(crate) discard_new: bool,
    /// The same for `max_per_subject`.
    pub(crate) discard_new_per_subject: bool,
}

impl Limits {
    pub(super) fn max_age_ns(&self) -> Option<u64> {
        self.max_age.map(|age| u64::try_from(age.as_nanos()).unwrap_or(u64::MAX))
    }
}

/// A stream's totals. A new stream has `first_seq` 0, and an emptied one `last_seq + 1`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Totals {
    pub(crate) messages: u64,
    /// Counted as nats-server does.
    pub(crate) bytes: u64,
    pub(crate) first_seq: u64,
    /// Zero if there is no message.
    pub(crate) first_time: u64,
    pub(crate) last_seq: u64,
    pub(crate) last_time: u64,
    pub(crate) subjects: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Message<'a> {
    pub(crate) seq: u64,
    pub(crate) time: u64,
    pub(crate) subject: &'a [u8],
    pub(crate) headers: &'a [u8],
    pub(crate) payload: &'a [u8],
}

/// A position in the log, as a database's LSN is: a segment's number and an offset in it. Later
/// ones compare greater. It is unrelated to a message's sequence.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Lsn(pub(super) u64);

impl Lsn {
    pub(super) fn new(segment_number: u32, offset: u32) -> Self {
        Self(u64::from(segment_number) << 32 | u64::from(offset))
    }

    pub(super) fn segment_number(self) -> u32 {
        (self.0 >> 32) as u32
    }

    pub(super) fn offset(self) -> u32 {
        self.0 as u32
    }
}

/// How much of what matches a purge removes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purge {
    All,
    /// Those with a lower sequence.
    Below(u64),
    /// All but this many of the newest.
    Keep(u64),
}

/// The sizes that shape a stream's files. Tests shrink them; readers do not depend on them.
#[derive(Clone, Copy, Debug)]
pub(super) struct Tuning {
    pub(super) segment_bytes: u32,
    /// What is read and checked to get at one message.
    pub(super) block_bytes: u32,
    /// The most that waits for a commit before it is written.
    pub(super) buffer_bytes: usize,
    /// How many of a subject's oldest messages are remembered, for `max_per_subject`.
    pub(super) lookahead: usize,
    pub(super) reserve_bytes: u64,
    /// The time between attempts on a disk that has failed.
    pub(super) retry_pause: Duration,
}

impl Tuning {
    pub(super) const FILE: Self = Self {
        segment_bytes: 8 << 20,
        block_bytes: 64 << 10,
        buffer_bytes: 256 << 10,
        lookahead: 64,
        reserve_bytes: 2 << 20,
        retry_pause: Duration::from_millis(250),
    };

    /// Smaller segments give memory back sooner.
    pub(super) fn for_memory(self) -> Self {
        Self { segment_bytes: self.segment_bytes / 8, buffer_bytes: self.buffer_bytes / 4, ..self }
    }
}
