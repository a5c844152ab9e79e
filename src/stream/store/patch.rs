//! Zeros that replace erased bytes in a segment, and the checksums that go with them.
//!
//! A crash can tear an overwritten frame, so a patch is written only once a checkpoint holds it,
//! and recovery writes it again. Until it is synced, reads apply it to what they get.

use std::ops::Range;
use std::sync::Mutex;

use super::frame::{FRAME_HEADER_BYTES, SegmentKey};
use super::segment::StreamDirectory;
use super::{Error, Result};
use crate::supervisor::lock;

/// The changes to one frame. Offsets count from the start of the file.
#[derive(Clone)]
pub(super) struct Patch {
    pub(super) key: SegmentKey,
    pub(super) offset: u32,
    pub(super) header: [u8; FRAME_HEADER_BYTES],
    pub(super) zeros: Vec<Range<u32>>,
}

impl Patch {
    /// Changes what it covers of `bytes`, which were read from `start`.
    pub(super) fn apply(&self, bytes: &mut [u8], start: u32) {
        let length = bytes.len();
        let index = |offset: u32| (offset.saturating_sub(start) as usize).min(length);
        if self.offset >= start
            && let Some(header) = bytes[index(self.offset)..].first_chunk_mut()
        {
            *header = self.header;
        }
        self.zeros.iter().for_each(|run| bytes[index(run.start)..index(run.end)].fill(0));
    }
}

/// Keeps a sync of the log and a sync of patches apart. They may share a file, and Linux tells only
/// one of them that it has dropped the writes of both.
#[derive(Default)]
pub(super) struct SyncLock {
    pub(super) mutex: Mutex<()>,
    /// A failed sync of patches, until the next sync of the log takes it.
    fault: Mutex<Option<Error>>,
}

impl SyncLock {
    pub(super) fn take_fault(&self) -> Result<()> {
        lock(&self.fault).take().map_or(Ok(()), Err)
    }
}

impl StreamDirectory {
    /// Reads a segment as it will be once its patches are written.
    pub(super) fn read(
        &self,
        key: SegmentKey,
        range: Range<u32>,
        bytes: &mut Vec<u8>,
    ) -> Result<()> {
        self.volume.read(&self.path_of(key), range.start, range.len(), bytes)?;
        let index = |offset| self.patches.partition_point(|it| (it.key, it.offset) < (key, offset));
        let patches = self.patches.get(index(range.start)..index(range.end)).unwrap_or_default();
        patches.iter().for_each(|patch| patch.apply(bytes, range.start));
        Ok(())
    }

    /// Writes and syncs the patches, except those whose files have gone.
    pub(super) fn write_patches(&self) -> Result<()> {
        for patches in self.patches.chunk_by(|a, b| a.key == b.key) {
            let path = self.path_of(patches[0].key);
            let length = u32::try_from(self.volume.length(&path)?).unwrap_or(u32::MAX);
            if length == 0 {
                continue;
            }
            let _guard = lock(&self.syncs.mutex);
            for patch in patches.iter().filter(|patch| patch.offset < length) {
                self.volume.write(&path, patch.offset, &patch.header)?;
                for run in patch.zeros.iter().map(|run| run.start..run.end.min(length)) {
                    self.volume.write(&path, run.start, &vec![0; run.len()])?;
                }
            }
            let synced = self.volume.sync(&path);
            synced.inspect_err(|error| *lock(&self.syncs.fault) = Some(error.clone()))?;
        }
        Ok(())
    }
}
