//! Finds messages in a log, a block at a time.

use super::frame::SegmentKey;
use super::log::Log;
use super::record::{Reader, summary_counts};
use super::{Filter, Message, Result};

const CACHED_BLOCKS_MAX: usize = 8;
/// Large messages make large blocks, of which fewer are kept.
const CACHED_BYTES_MAX: usize = 4 << 20;

/// A reader's position. It is small, holds no buffer, and stays valid whatever the stream does.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Cursor {
    next_seq: u64,
    /// Where to continue, if that segment is still there.
    position: BlockPosition,
}

#[derive(Clone, Copy, Debug, Default)]
struct BlockPosition {
    key: SegmentKey,
    segment: u32,
    block: u32,
    /// From the start of the block.
    offset: u32,
}

impl Cursor {
    pub(crate) fn at(seq: u64) -> Self {
        Self { next_seq: seq, position: BlockPosition::default() }
    }

    /// Everything below this has been returned or skipped.
    pub(crate) fn next_seq(&self) -> u64 {
        self.next_seq
    }

    #[inline]
    pub(super) fn skip_to(&mut self, seq: u64) {
        self.next_seq = self.next_seq.max(seq);
    }
}

/// Where a message is in memory, until the log is next used.
#[derive(Clone, Copy)]
pub(super) struct Found {
    in_tail: bool,
    offset: usize,
}

/// The valid parts of the blocks last read, the latest first.
#[derive(Default)]
pub(super) struct Cache(Vec<(SegmentKey, usize, Vec<u8>)>);

impl Cache {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl Log {
    #[inline]
    pub(super) fn message(&self, found: Found) -> Message<'_> {
        let bytes = if found.in_tail { &self.tail } else { &self.cache.0[0].2 };
        Reader(&bytes[found.offset..]).message().expect("the search has decoded this message")
    }

    /// The next match up to `up_to`, however far away.
    #[inline]
    pub(super) fn find(
        &mut self,
        cursor: &mut Cursor,
        filter: &Filter,
        up_to: u64,
    ) -> Result<Option<Found>> {
        while cursor.next_seq <= up_to.min(self.last_seq()) {
            if let Some(found) = self.search_block(cursor, filter, up_to)? {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    /// Whether the segment's summary rules out a match.
    pub(super) fn has_no_match(&mut self, segment: usize, filter: &Filter) -> bool {
        self.segments[segment].live == 0
            || !filter.is_all()
                && self.summary(segment).is_some_and(|summary| {
                    !summary_counts(&summary).any(|(subject, _)| filter.matches(subject))
                })
    }

    /// The next match in the cursor's block. If there is none, the cursor leaves the block.
    #[inline]
    pub(super) fn search_block(
        &mut self,
        cursor: &mut Cursor,
        filter: &Filter,
        up_to: u64,
    ) -> Result<Option<Found>> {
        let end_seq = up_to.min(self.last_seq()) + 1;
        cursor.skip_to(self.first_seq.min(end_seq));
        if cursor.next_seq >= end_seq
            || !self.is_positioned(cursor) && !self.seek(cursor, filter, end_seq)
        {
            return Ok(None);
        }
        let (index, block) = (cursor.position.segment as usize, cursor.position.block as usize);
        let block_offset = self.segments[index].blocks[block].offset;
        let in_tail = index + 1 == self.segments.len() && block_offset >= self.tail_offset;
        if !in_tail {
            self.load(index, block)?;
        }
        let segment = &self.segments[index];
        let (bytes, start) = if in_tail {
            let end = segment.blocks.get(block + 1).map(|next| next.offset - self.tail_offset);
            let end = end.map_or(self.tail.len(), |end| end as usize);
            (&self.tail[..end], (block_offset - self.tail_offset) as usize)
        } else {
            (&self.cache.0[0].2[..], 0)
        };
        let damaged =
            |at: usize| self.directory.damaged_block(segment, block_offset as usize + at - start);

        let rest = bytes.get(start + cursor.position.offset as usize..);
        let mut reader = Reader(rest.ok_or_else(|| damaged(bytes.len()))?);
        while reader.skip_to_message().ok_or_else(|| damaged(start))? {
            let offset = bytes.len() - reader.0.len();
            let message = reader.message().ok_or_else(|| damaged(offset))?;
            if message.seq >= end_seq {
                cursor.next_seq = end_seq;
                return Ok(None);
            }
            cursor.position.offset = (bytes.len() - reader.0.len() - start) as u32;
            if message.seq >= cursor.next_seq {
                cursor.next_seq = message.seq + 1;
                if filter.matches(message.subject) && !segment.dead.contains(message.seq) {
                    return Ok(Some(Found { in_tail, offset }));
                }
            }
        }
        let block_end_seq = segment.block_end_seq(block).min(end_seq);
        if !in_tail
            && cursor.next_seq < block_end_seq
            && bytes.len() < segment.block_range(block).len()
        {
            return Err(damaged(bytes.len()));
        }
        cursor.skip_to(block_end_seq);
        Ok(None)
    }

    #[inline]
    fn is_positioned(&self, cursor: &Cursor) -> bool {
        let BlockPosition { key, segment, block, .. } = cursor.position;
        self.segments.get(segment as usize).is_some_and(|segment| {
            segment.key == key && cursor.next_seq < segment.block_end_seq(block as usize)
        })
    }

    /// Puts the cursor at the start of its block, or else passes a segment and returns false.
    fn seek(&mut self, cursor: &mut Cursor, filter: &Filter, end_seq: u64) -> bool {
        let index = self.segment_of(cursor.next_seq);
        // The summary is worth reading only if the whole segment would be read without it.
        let is_entering = cursor.next_seq <= self.segments[index].start_seq();
        let can_skip = self.has_no_match(index, if is_entering { filter } else { Filter::ALL });
        let segment = &self.segments[index];
        if can_skip {
            cursor.skip_to(segment.end_seq.min(end_seq));
            return false;
        }
        cursor.skip_to(segment.start_seq().min(end_seq));
        let block = segment.block_of(cursor.next_seq) as u32;
        cursor.position =
            BlockPosition { key: segment.key, segment: index as u32, block, offset: 0 };
        true
    }

    /// Brings a block to the front of the cache.
    #[inline]
    fn load(&mut self, index: usize, block: usize) -> Result<()> {
        let key = self.segments[index].key;
        match self.cache.0.iter().position(|cached| (cached.0, cached.1) == (key, block)) {
            Some(0) => {}
            Some(position) => self.cache.0[..=position].rotate_right(1),
            None => self.read_block(index, block)?,
        }
        Ok(())
    }

    fn read_block(&mut self, index: usize, block: usize) -> Result<()> {
        let (segment, cache) = (&self.segments[index], &mut self.cache.0);
        let mut bytes = Vec::new();
        while cache.len() >= CACHED_BLOCKS_MAX
            || cache.iter().map(|cached| cached.2.capacity()).sum::<usize>() > CACHED_BYTES_MAX
        {
            bytes = cache.pop().unwrap_or_default().2;
        }
        let range = segment.block_range(block);
        bytes.shrink_to(range.len().max(self.tuning.block_bytes as usize) * 2);
        self.directory.read_valid(segment.key, range, &mut bytes)?;
        cache.insert(0, (segment.key, block, bytes));
        Ok(())
    }
}
