//! Reading a stream.

use std::ops::Range;

use super::checkpoint::CHECKPOINT;
use super::error::Remedy;
use super::record::summary_counts;
use super::search::Found;
use super::subjects::{MessageRef, SubjectId};
use super::{Cursor, Error, Filter, Message, Result, Stream};

/// How many blocks and summaries one `read` may pass without a match.
const SEARCH_STEPS_MAX: usize = 32;

impl Stream {
    pub(crate) fn get(&mut self, seq: u64) -> Result<Option<Message<'_>>> {
        let found = self.log.find(&mut Cursor::at(seq), Filter::ALL, seq)?;
        Ok(found.map(|found| self.log.message(found)))
    }

    /// The cursor's next match with a sequence of at most `up_to`. So that a rare filter holds up
    /// nothing, this also gives `None` after a bounded search: it is done only when
    /// `cursor.next_seq() > up_to`. Copy the cursor beforehand to be able to step back.
    #[inline]
    pub(crate) fn read(
        &mut self,
        cursor: &mut Cursor,
        filter: &Filter,
        up_to: u64,
    ) -> Result<Option<Message<'_>>> {
        let up_to = up_to.min(self.log.last_seq());
        for _ in 0..SEARCH_STEPS_MAX {
            if let Some(found) = self.log.search_block(cursor, filter, up_to)? {
                return Ok(Some(self.log.message(found)));
            }
            if cursor.next_seq() > up_to {
                break;
            }
            if filter.is_literal() {
                let span = self.span_of(filter);
                let next = if cursor.next_seq() < span.end { span.start } else { u64::MAX };
                cursor.skip_to(next.min(up_to + 1));
            }
        }
        Ok(None)
    }

    /// The first match at or after `from`.
    pub(crate) fn next_seq(&mut self, filter: &Filter, from: u64) -> Result<Option<u64>> {
        // A wildcard's span takes longer to work out than its next match usually takes to find.
        let span = self.span_of(if filter.is_literal() { filter } else { Filter::ALL });
        let mut cursor = Cursor::at(from.max(span.start));
        let found = self.log.find(&mut cursor, filter, span.end.saturating_sub(1))?;
        Ok(found.map(|found| self.log.message(found).seq))
    }

    /// The last match. One literal subject costs one look-up.
    pub(crate) fn last_seq(&mut self, filter: &Filter) -> Result<Option<u64>> {
        if filter.is_all() {
            return Ok(self.search_back(filter, self.span_of(filter))?.map(|entry| entry.seq));
        }
        Ok(self.last_per_subject(filter)?.last().copied())
    }

    /// The last sequence of each matching subject, ascending.
    pub(crate) fn last_per_subject(&mut self, filter: &Filter) -> Result<Vec<u64>> {
        let ids: Vec<_> = self.subjects.matching(filter).collect();
        let mut seqs = ids.into_iter().map(|id| self.last_of(id)).collect::<Result<Vec<_>>>()?;
        seqs.sort_unstable();
        Ok(seqs)
    }

    fn last_of(&mut self, id: SubjectId) -> Result<u64> {
        let subject = &self.subjects[id];
        if let Some(last) = subject.last() {
            return Ok(last.seq);
        }
        let (filter, span) =
            (Filter::exactly(&subject.name), subject.start_seq()..subject.last.seq);
        let last = self.search_back(&filter, span)?.ok_or_else(|| self.inconsistency())?;
        self.subjects[id].last = last;
        Ok(last.seq)
    }

    /// The last match in `span`.
    fn search_back(&mut self, filter: &Filter, span: Range<u64>) -> Result<Option<MessageRef>> {
        let mut end = span.end;
        while end > span.start.max(self.log.first_seq) {
            let index = self.log.segments.partition_point(|segment| segment.start_seq() < end);
            let Some(index) = index.checked_sub(1) else { break };
            let is_entering = end >= self.log.segments[index].end_seq;
            let can_skip =
                self.log.has_no_match(index, if is_entering { filter } else { Filter::ALL });
            let segment = &self.log.segments[index];
            if can_skip {
                end = segment.start_seq();
                continue;
            }
            let start = segment.blocks[segment.block_of(end - 1)].seq;
            let (mut cursor, mut last) = (Cursor::at(start), None);
            while let Some(found) = self.log.find(&mut cursor, filter, end - 1)? {
                last = Some(MessageRef::of(&self.log.message(found), self.storage));
            }
            if last.is_some() {
                return Ok(last);
            }
            end = start;
        }
        Ok(None)
    }

    /// The first message stored at or after `time`, or else `last_seq + 1`.
    pub(crate) fn seq_at_time(&mut self, time: u64) -> Result<u64> {
        let mut cursor = Cursor::at(self.seq_before_time(time));
        while let Some(found) = self.log.find(&mut cursor, Filter::ALL, u64::MAX)? {
            let message = self.log.message(found);
            if message.time >= time {
                return Ok(message.seq);
            }
        }
        Ok(self.log.last_seq() + 1)
    }

    /// A sequence below which every message is older than `time`, found without reading.
    pub(super) fn seq_before_time(&self, time: u64) -> u64 {
        let index = self.log.segments.partition_point(|segment| segment.last_time < time);
        self.log.segments.get(index).map_or(u64::MAX, |segment| {
            let block = segment.blocks.partition_point(|block| block.time < time);
            segment.blocks[block.saturating_sub(1)].seq
        })
    }

    /// How many matches there are at or after `from`. This can take milliseconds, so keep the
    /// count up to date from appends and `take_removals`.
    pub(crate) fn count_from(&mut self, filter: &Filter, from: u64) -> Result<u64> {
        let from = from.max(self.log.first_seq);
        if from > self.log.last_seq() {
            return Ok(0);
        }
        let end = if filter.is_all() {
            self.log.last_seq() + 1
        } else {
            match self.count_by_subjects(filter, from) {
                Ok(count) => return Ok(count),
                Err(end) => end,
            }
        };
        let mut count = 0;
        for index in self.log.segment_of(from)..=self.log.segment_of(end - 1) {
            let segment = &self.log.segments[index];
            let is_whole = from <= segment.start_seq().max(self.log.first_seq);
            let span = from.max(segment.start_seq())..end.min(segment.end_seq);
            let has_no_gaps = u64::from(segment.live)
                == segment.end_seq.saturating_sub(segment.start_seq().max(self.log.first_seq));
            count += if segment.live == 0 || is_whole && filter.is_all() {
                segment.live.into()
            } else if has_no_gaps && filter.is_all() {
                span.end - span.start
            } else if is_whole && let Some(summary) = self.log.exact_summary(index) {
                let counts = summary_counts(&summary).filter(|(name, _)| filter.matches(name));
                counts.map(|(_, count)| u64::from(count)).sum()
            } else {
                self.count_by_reading(filter, span)?
            };
        }
        Ok(count)
    }

    /// The count, if no subject has messages on both sides of `from`; else where the matches end.
    fn count_by_subjects(&self, filter: &Filter, from: u64) -> std::result::Result<u64, u64> {
        let (mut count, mut end, mut is_exact) = (0, 0, true);
        for id in self.subjects.matching(filter) {
            let subject = &self.subjects[id];
            if subject.last.seq >= from {
                count += subject.count;
                end = end.max(subject.last.seq + 1);
                is_exact &= subject.start_seq().max(self.log.first_seq) >= from;
            }
        }
        if is_exact { Ok(count) } else { Err(end) }
    }

    fn count_by_reading(&mut self, filter: &Filter, span: Range<u64>) -> Result<u64> {
        let (mut cursor, mut count) = (Cursor::at(span.start), 0);
        while self.log.find(&mut cursor, filter, span.end - 1)?.is_some() {
            count += 1;
        }
        Ok(count)
    }

    /// Visits the matching subjects above `after` with their counts, in bytewise order, looking at
    /// no more than `budget`. Returns the next call's `after`, or `None` at the end.
    pub(crate) fn subjects(
        &self,
        filter: &Filter,
        after: Option<&[u8]>,
        budget: usize,
        mut visit: impl FnMut(&[u8], u64),
    ) -> Option<Box<[u8]>> {
        for (index, id) in self.subjects.candidates(filter, after).enumerate() {
            let subject = &self.subjects[id];
            if filter.matches(&subject.name) {
                visit(&subject.name, subject.count);
            }
            if index + 1 >= budget {
                return Some(Box::from(&*subject.name));
            }
        }
        None
    }

    /// Visits the messages with headers stored at or after `time`, for the window of duplicate
    /// ids. Segments without headers are not read.
    pub(crate) fn headers_since(
        &mut self,
        time: u64,
        mut visit: impl FnMut(Message<'_>),
    ) -> Result<()> {
        let from = self.seq_before_time(time);
        for index in self.log.segment_of(from)..self.log.segments.len() {
            let segment = &self.log.segments[index];
            if !segment.has_headers {
                continue;
            }
            let (mut cursor, up_to) =
                (Cursor::at(from.max(segment.start_seq())), segment.end_seq - 1);
            while let Some(found) = self.log.find(&mut cursor, Filter::ALL, up_to)? {
                let message = self.log.message(found);
                if message.time >= time && !message.headers.is_empty() {
                    visit(message);
                }
            }
        }
        Ok(())
    }

    /// Sequences outside which nothing matches.
    pub(super) fn span_of(&self, filter: &Filter) -> Range<u64> {
        if filter.is_all() {
            return self.log.first_seq..self.log.last_seq() + 1;
        }
        let subjects = self.subjects.matching(filter).map(|id| &self.subjects[id]);
        let spans = subjects.map(|subject| subject.start_seq()..subject.last.seq + 1);
        spans.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or(0..0)
    }

    #[inline]
    pub(super) fn identify(&self, found: Found) -> Result<(SubjectId, MessageRef)> {
        let message = self.log.message(found);
        let id = self.subjects.find(message.subject).ok_or_else(|| self.inconsistency())?;
        Ok((id, MessageRef::of(&message, self.storage)))
    }

    /// The error for counts that disagree with undamaged segments.
    #[cold]
    pub(super) fn inconsistency(&self) -> Error {
        Error::damaged(&self.log.directory.path.join(CHECKPOINT), 0, Remedy::Restore)
    }
}
