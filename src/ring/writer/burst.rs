//! How much a lane queues before its readers get their chance.

use std::ops::RangeInclusive;

use super::Writer;

/// What a thread queues before it writes any of it out. More makes for fewer and larger writes;
/// less keeps the blocks in cache. So it is so many blocks for each ring, within these bounds.
const BURST_BLOCKS_FOR_EACH: u32 = 8;
const BURST_OVERFLOW_BLOCKS: RangeInclusive<u32> = 128..=4096;

/// What a lane has queued since its rings were last drained.
#[derive(Default)]
pub(super) struct Burst {
    pub(super) blocks: u32,
    /// Blocks that followed a full one.
    pub(super) overflow_blocks: u32,
    /// The rings that were empty when they were given something.
    pub(super) rings: u32,
    /// More could cost a client that keeps up its messages.
    pub(super) is_full: bool,
}

impl Writer {
    /// Whether enough was pushed in this burst to make for large writes.
    pub(crate) fn should_drain(&self) -> bool {
        let (least, most) = BURST_OVERFLOW_BLOCKS.into_inner();
        let enough = self.burst.rings.saturating_mul(BURST_BLOCKS_FOR_EACH).clamp(least, most);
        self.burst.is_full || self.burst.overflow_blocks >= enough
    }

    pub(crate) fn rings_in_burst(&self) -> u32 {
        self.burst.rings
    }

    /// Whether the readers need their chance before another message is pushed.
    #[inline]
    pub(crate) fn must_drain(&self) -> bool {
        self.burst.is_full
    }

    /// Says that the readers have yet to have their chance.
    pub(crate) fn end_burst(&mut self) {
        self.burst.is_full = true;
    }

    pub(crate) fn begin_burst(&mut self) {
        self.burst = Burst::default();
    }
}
