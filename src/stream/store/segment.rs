//! What is kept in memory about one segment file, and how its parts are read.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use ahash::HashMap;

use super::error::Remedy;
use super::frame::{Framing, SEGMENT_HEADER_BYTES, SegmentKey};
use super::patch::{Patch, SyncLock};
use super::record::{Reader, Record};
use super::volume::Volume;
use super::{Error, Message, Result};

/// A run of whole frames, which is read as one.
#[derive(Clone, Copy)]
pub(super) struct Block {
    pub(super) offset: u32,
    /// Its messages have at least this sequence, and earlier ones less.
    pub(super) seq: u64,
    /// Its messages have at least this time, and earlier ones at most.
    pub(super) time: u64,
}

#[derive(Clone, Default)]
pub(super) struct Segment {
    pub(super) key: SegmentKey,
    /// Never empty.
    pub(super) blocks: Vec<Block>,
    /// Where the blocks end and the seal begins. Not maintained for the active segment.
    pub(super) seal_offset: u32,
    /// Not maintained for the active segment.
    pub(super) length: u32,
    /// One more than the last sequence in or before it.
    pub(super) end_seq: u64,
    pub(super) last_time: u64,
    /// How many of its messages have not been removed.
    pub(super) live: u32,
    pub(super) live_bytes: u64,
    /// How many its summary counts.
    pub(super) summarized: u32,
    pub(super) has_headers: bool,
    /// It may hold the subject of a removed message, in that message or in a record of its removal.
    pub(super) has_removed_subjects: bool,
    /// Messages that were removed, but are still in the file. Those below the stream's first
    /// sequence need not be listed.
    pub(super) dead: SeqSet,
    /// Keeps compaction and readers of the summary from meeting the same damage again.
    pub(super) is_damaged: bool,
}

impl Segment {
    /// An empty one that follows the message `seq - 1`, which was stored at `time`.
    pub(super) fn new(key: SegmentKey, seq: u64, time: u64) -> Self {
        Self {
            key,
            blocks: vec![Block { offset: 0, seq, time }],
            seal_offset: SEGMENT_HEADER_BYTES as u32,
            length: SEGMENT_HEADER_BYTES as u32,
            end_seq: seq,
            last_time: time,
            ..Self::default()
        }
    }

    pub(super) fn start_seq(&self) -> u64 {
        self.blocks[0].seq
    }

    #[inline]
    pub(super) fn last_block_offset(&self) -> u32 {
        self.blocks[self.blocks.len() - 1].offset
    }

    pub(super) fn start_block(&mut self, offset: u32) {
        if offset > self.last_block_offset() {
            self.blocks.push(Block { offset, seq: self.end_seq, time: self.last_time });
        }
    }

    #[inline]
    pub(super) fn add(&mut self, message: &Message<'_>, size: u32) {
        self.end_seq = message.seq + 1;
        self.last_time = message.time;
        self.live += 1;
        self.live_bytes += u64::from(size);
        self.has_headers |= !message.headers.is_empty();
    }

    /// The block that would hold `seq`.
    pub(super) fn block_of(&self, seq: u64) -> usize {
        self.blocks.partition_point(|block| block.seq <= seq).saturating_sub(1)
    }

    #[inline]
    pub(super) fn block_end_seq(&self, block: usize) -> u64 {
        self.blocks.get(block + 1).map_or(self.end_seq, |next| next.seq)
    }

    /// Not for the last block of the active segment.
    pub(super) fn block_range(&self, block: usize) -> Range<u32> {
        let end = self.blocks.get(block + 1).map_or(self.seal_offset, |next| next.offset);
        self.blocks[block].offset..end
    }
}

/// Sequences, as bits in words of 64.
#[derive(Clone, Default)]
pub(super) struct SeqSet(pub(super) HashMap<u64, u64>);

impl SeqSet {
    #[inline]
    pub(super) fn contains(&self, seq: u64) -> bool {
        !self.0.is_empty()
            && self.0.get(&(seq / 64)).is_some_and(|word| word >> (seq % 64) & 1 == 1)
    }

    pub(super) fn insert(&mut self, seq: u64) {
        *self.0.entry(seq / 64).or_default() |= 1 << (seq % 64);
    }

    /// Adds what `now` has and `before` had not.
    pub(super) fn add_difference(&mut self, now: &Self, before: &Self) {
        for (index, word) in &now.0 {
            let added = word & !before.0.get(index).unwrap_or(&0);
            if added != 0 {
                *self.0.entry(*index).or_default() |= added;
            }
        }
    }
}

/// A stream's directory.
#[derive(Clone)]
pub(super) struct StreamDirectory {
    pub(super) volume: Arc<Volume>,
    pub(super) path: PathBuf,
    pub(super) salt: u64,
    /// Those that the files may lack, in order.
    pub(super) patches: Arc<[Patch]>,
    pub(super) syncs: Arc<SyncLock>,
}

impl StreamDirectory {
    pub(super) fn new(volume: Arc<Volume>, path: PathBuf, salt: u64) -> Self {
        Self { volume, path, salt, patches: Arc::default(), syncs: Arc::default() }
    }

    pub(super) fn path_of(&self, key: SegmentKey) -> PathBuf {
        self.path.join(key.file_name())
    }

    pub(super) fn framing(&self, key: SegmentKey) -> Framing {
        Framing { salt: self.salt, key }
    }

    pub(super) fn damaged(&self, key: SegmentKey, offset: usize, remedy: Remedy) -> Error {
        Error::damaged(&self.path_of(key), offset, remedy)
    }

    /// For damage among a segment's messages.
    #[cold]
    pub(super) fn damaged_block(&self, segment: &Segment, offset: usize) -> Error {
        let block = segment.blocks.partition_point(|block| block.offset as usize <= offset);
        let end_seq = segment.block_end_seq(block.saturating_sub(1));
        self.damaged(segment.key, offset, Remedy::Purge(end_seq))
    }

    /// Reads whole frames into `bytes`, stopping before any that is not valid.
    pub(super) fn read_valid(
        &self,
        key: SegmentKey,
        range: Range<u32>,
        bytes: &mut Vec<u8>,
    ) -> Result<()> {
        self.read(key, range.clone(), bytes)?;
        bytes.truncate(self.framing(key).valid_length(bytes, range.start));
        Ok(())
    }

    /// Reads whole frames, all of which must be valid.
    pub(super) fn read_whole(&self, key: SegmentKey, range: Range<u32>) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.read_valid(key, range.clone(), &mut bytes)?;
        if bytes.len() < range.len() {
            return Err(self.damaged(key, range.start as usize + bytes.len(), Remedy::Restore));
        }
        Ok(bytes)
    }

    /// Reads a segment's first `length` bytes, which are whole blocks. An error names the first
    /// damage, and a remedy for all of it.
    pub(super) fn read_blocks(&self, segment: &Segment, length: u32) -> Result<Vec<u8>> {
        let outcome = self.read_whole(segment.key, 0..length);
        let Err(Error::Damaged { offset, .. }) = outcome else { return outcome };
        let is_damaged = |&block: &usize| {
            let end = segment.blocks.get(block + 1).map_or(length, |next| next.offset);
            self.read_whole(segment.key, segment.blocks[block].offset..end).is_err()
        };
        let last = (0..segment.blocks.len()).rfind(is_damaged).unwrap_or(0);
        Err(self.damaged(segment.key, offset as usize, Remedy::Purge(segment.block_end_seq(last))))
    }

    pub(super) fn read_summary(&self, segment: &Segment) -> Result<Vec<u8>> {
        let Segment { key, seal_offset, length, .. } = *segment;
        let mut bytes = Vec::new();
        self.read(key, seal_offset..length, &mut bytes)?;
        let frame = self.framing(key).frame(&bytes, seal_offset);
        match frame.and_then(|frame| Record::decode(&mut Reader(frame.body))) {
            Some(Record::Seal { summary }) => Ok(summary.to_vec()),
            _ => Err(self.damaged(key, seal_offset as usize, Remedy::NotNeeded)),
        }
    }
}
