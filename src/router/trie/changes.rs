//! Which labels may have other matches than they had in an older version.
//!
//! A label that matches a pattern has all of its literal segments. So a change is noted under just
//! one of them, and leaves alone every label that lacks that segment.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

const BUCKETS: usize = 8192;

/// The builder writes it before it publishes a version. Whoever reads an older version may see
/// later changes too, which only makes it doubt more.
pub(super) struct Changes {
    /// By the hash of a segment, the last version with a change that was noted under it.
    by_segment: Box<[AtomicU64; BUCKETS]>,
    /// The last with a change to a pattern that has no literal segment.
    anywhere: AtomicU64,
}

impl Changes {
    pub(super) fn new() -> Self {
        Self { by_segment: bytemuck::zeroed_box(), anywhere: AtomicU64::new(0) }
    }

    pub(super) fn note(&self, segment: Option<u32>, version: u64) {
        segment.map_or(&self.anywhere, |hash| self.bucket(hash)).store(version, Relaxed);
    }

    /// No label with these segments has had a change after the version that this returns.
    #[inline(always)]
    pub(super) fn last(&self, segments: impl Iterator<Item = u32>) -> u64 {
        segments
            .map(|hash| self.bucket(hash).load(Relaxed))
            .fold(self.anywhere.load(Relaxed), u64::max)
    }

    #[inline(always)]
    fn bucket(&self, hash: u32) -> &AtomicU64 {
        &self.by_segment[hash as usize % BUCKETS]
    }
}
