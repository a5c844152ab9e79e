//! A stream's segments, and the buffer in which the last of them grows.

use std::path::PathBuf;

use super::frame::{self, SegmentKey};
use super::record::{Record, Writer};
use super::search::Cache;
use super::segment::{Segment, StreamDirectory};
use super::values::Tuning;
use super::{Filter, Lsn, Message, Result};

pub(super) struct Log {
    pub(super) directory: StreamDirectory,
    pub(super) tuning: Tuning,
    /// In order. The last is the active one, which takes the writes.
    pub(super) segments: Vec<Segment>,
    /// Every lower sequence is removed.
    pub(super) first_seq: u64,
    pub(super) cache: Cache,
    /// The active segment from `tail_offset`, where a block starts. Its blocks are read in place.
    pub(super) tail: Vec<u8>,
    pub(super) tail_offset: u32,
    /// How much of `tail` is in the file.
    tail_written: usize,
    active_path: PathBuf,
    /// Where in `tail` the unfinished frame starts.
    frame_start: Option<usize>,
    /// Whether that frame must end by recording `first_seq`.
    has_first_seq_moved: bool,
    /// The previous segment's seal, until it is written.
    seal: Option<(SegmentKey, u32, Vec<u8>)>,
    /// The end of the last change. Only empty frames lie beyond.
    pub(super) changed: Lsn,
    pub(super) written: Lsn,
    pub(super) written_seq: u64,
    pub(super) synced: Lsn,
}

impl Log {
    /// Continues `segments`, which are durable up to their lengths.
    pub(super) fn new(
        directory: StreamDirectory,
        tuning: Tuning,
        segments: Vec<Segment>,
        first_seq: u64,
    ) -> Self {
        let active = &segments[segments.len() - 1];
        let end = Lsn::new(active.key.number, active.length);
        let mut log = Self {
            active_path: directory.path_of(active.key),
            written_seq: active.end_seq - 1,
            tail_offset: active.length,
            directory,
            tuning,
            segments,
            first_seq,
            cache: Cache::default(),
            tail: Vec::new(),
            tail_written: 0,
            frame_start: None,
            has_first_seq_moved: false,
            seal: None,
            changed: end,
            written: end,
            synced: end,
        };
        log.active_mut().start_block(end.offset());
        log
    }

    #[inline]
    pub(super) fn active(&self) -> &Segment {
        &self.segments[self.segments.len() - 1]
    }

    #[inline]
    pub(super) fn active_mut(&mut self) -> &mut Segment {
        let last = self.segments.len() - 1;
        &mut self.segments[last]
    }

    pub(super) fn sealed(&self) -> &[Segment] {
        &self.segments[..self.segments.len() - 1]
    }

    /// The first segment that ends after `seq`, or else the active one.
    #[inline]
    pub(super) fn segment_of(&self, seq: u64) -> usize {
        self.sealed().partition_point(|segment| segment.end_seq <= seq)
    }

    #[inline]
    pub(super) fn last_seq(&self) -> u64 {
        self.active().end_seq - 1
    }

    #[inline]
    pub(super) fn end(&self) -> Lsn {
        Lsn::new(self.active().key.number, self.tail_offset + self.tail.len() as u32)
    }

    #[inline]
    fn open_frame(&mut self) {
        if self.frame_start.is_none() {
            self.frame_start = Some(frame::open_frame(&mut self.tail));
        }
    }

    #[inline]
    pub(super) fn push_message(&mut self, message: &Message<'_>) {
        self.open_frame();
        self.tail.put_message(message);
        self.changed = self.end();
    }

    pub(super) fn push(&mut self, record: &Record<'_>) {
        self.open_frame();
        record.encode(&mut self.tail);
        self.active_mut().has_removed_subjects |= record.has_removed_subject();
        self.changed = self.end();
    }

    /// Records `first_seq`, once for all its moves within a frame.
    pub(super) fn push_first_seq(&mut self) {
        self.open_frame();
        self.has_first_seq_moved = true;
        self.changed = self.end();
    }

    /// Notes a sync in the next frame, by which recovery tells damage from a torn write.
    pub(super) fn push_synced(&mut self, synced: Lsn) {
        self.synced = synced;
        self.open_frame();
    }

    #[inline]
    pub(super) fn is_block_full(&self) -> bool {
        self.end().offset() - self.active().last_block_offset() >= self.tuning.block_bytes
    }

    pub(super) fn unwritten_bytes(&self) -> usize {
        self.tail.len() - self.tail_written
    }

    /// Call this only between changes, so that a crash cannot split one.
    pub(super) fn close_frame(&mut self) {
        let Some(start) = self.frame_start.take() else { return };
        if std::mem::take(&mut self.has_first_seq_moved) {
            let purge = Record::Purge { below: self.first_seq, filter: Filter::default() };
            purge.encode(&mut self.tail);
            self.changed = self.end();
        }
        let framing = self.directory.framing(self.active().key);
        framing.close(&mut self.tail[start..], self.tail_offset + start as u32, self.synced);
        self.end_full_block();
    }

    fn end_full_block(&mut self) {
        if self.is_block_full() {
            let end = self.end().offset();
            self.active_mut().start_block(end);
        }
    }

    /// Writes what is buffered. After a failure it is all still buffered, to go to the same place.
    pub(super) fn flush(&mut self) -> Result<()> {
        self.close_frame();
        if let Some((key, offset, seal)) = &self.seal {
            self.directory.volume.write(&self.directory.path_of(*key), *offset, seal)?;
            self.seal = None;
        }
        if self.unwritten_bytes() > 0 {
            let offset = self.tail_offset + self.tail_written as u32;
            self.directory.volume.write(
                &self.active_path,
                offset,
                &self.tail[self.tail_written..],
            )?;
            self.note_written();
        }
        Ok(())
    }

    /// Takes the whole tail to be in the file, and lets go of all but its last block.
    pub(super) fn note_written(&mut self) {
        self.end_full_block();
        let block_offset = self.active().last_block_offset();
        self.tail.drain(..(block_offset - self.tail_offset) as usize);
        self.tail_offset = block_offset;
        self.tail_written = self.tail.len();
        self.written = self.end();
        self.written_seq = self.last_seq();
    }

    /// Ends the active segment, which has been flushed, and starts the next.
    pub(super) fn seal(&mut self, summary: &[u8]) {
        let (key, offset) = (self.active().key, self.end().offset());
        let mut seal = Vec::new();
        frame::open_frame(&mut seal);
        Record::Seal { summary }.encode(&mut seal);
        self.directory.framing(key).close(&mut seal, offset, self.synced);
        self.start_segment(offset, offset + seal.len() as u32);
        self.seal = Some((key, offset, seal));
    }

    /// Starts a segment, after one that was sealed at `seal_offset`.
    pub(super) fn start_segment(&mut self, seal_offset: u32, length: u32) {
        let sealed = self.active_mut();
        (sealed.seal_offset, sealed.length, sealed.summarized) = (seal_offset, length, sealed.live);
        sealed.blocks.shrink_to_fit();
        let key = SegmentKey::original(sealed.key.number + 1);
        let next = Segment::new(key, sealed.end_seq, sealed.last_time);
        self.written = Lsn::new(sealed.key.number, seal_offset);
        self.segments.push(next);
        self.active_path = self.directory.path_of(key);
        self.tail.clear();
        self.tail.extend(self.directory.framing(key).segment_header());
        (self.tail_offset, self.tail_written) = (0, 0);
        self.changed = self.end();
    }

    /// A sealed segment's summary, if it can be read. Callers fall back on reading the messages.
    pub(super) fn summary(&mut self, index: usize) -> Option<Vec<u8>> {
        let segment = self.sealed().get(index)?;
        if segment.is_damaged || self.seal.as_ref().is_some_and(|seal| seal.0 == segment.key) {
            return None;
        }
        let summary = self.directory.read_summary(segment);
        self.segments[index].is_damaged = summary.is_err();
        summary.inspect_err(|error| tracing::error!("{error}")).ok()
    }

    /// A summary that counts no message that has since been removed.
    pub(super) fn exact_summary(&mut self, index: usize) -> Option<Vec<u8>> {
        let segment = &self.segments[index];
        if segment.live == segment.summarized { self.summary(index) } else { None }
    }

    /// Gives back the memory of buffers.
    pub(super) fn shrink(&mut self) {
        self.cache = Cache::default();
        self.tail.shrink_to_fit();
    }
}
