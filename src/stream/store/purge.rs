//! Removal of many messages at once.

use super::record::{Record, summary_counts};
use super::subjects::{MessageRef, Subjects};
use super::{Cursor, Filter, Purge, Result, Stream};

impl Stream {
    /// Returns how many messages went.
    pub(crate) fn purge(&mut self, filter: &Filter, purge: Purge) -> Result<u64> {
        let (messages, bytes) = (self.messages, self.bytes);
        let below = match purge {
            Purge::All | Purge::Keep(0) => u64::MAX,
            Purge::Below(seq) => seq,
            Purge::Keep(count) => self.start_of_newest(filter, count)?,
        };
        let mut reached = 0;
        let removed = self.remove_matching(filter, below, &mut reached);
        if self.messages < messages {
            // Only as far as it got, so that replaying it removes the same messages.
            self.log_record(&Record::Purge { below: reached, filter: filter.clone() });
            self.end_synced_change();
            self.reclaim_after_purge(bytes - self.bytes);
        }
        removed.map(|()| messages - self.messages)
    }

    /// Removes matches in order. Even after an error, none is left below `reached`.
    pub(super) fn remove_matching(
        &mut self,
        filter: &Filter,
        below: u64,
        reached: &mut u64,
    ) -> Result<()> {
        let below = below.min(self.log.last_seq() + 1);
        if filter.is_all() {
            let removed = self.remove_below(below);
            *reached = self.log.first_seq;
            return removed;
        }
        let count = self.count_from(filter, 0)?.checked_sub(self.count_from(filter, below)?);
        let count = count.ok_or_else(|| self.inconsistency())?;
        let mut cursor = Cursor::at(self.span_of(filter).start);
        for _ in 0..count {
            let found = self.log.find(&mut cursor, filter, below - 1)?;
            let (id, entry) = self.identify(found.ok_or_else(|| self.inconsistency())?)?;
            self.discard_oldest(id, entry)?;
            *reached = entry.seq + 1;
        }
        Ok(())
    }

    pub(super) fn remove_below(&mut self, below: u64) -> Result<()> {
        let removed = self.discard_below(below);
        self.find_first();
        removed
    }

    fn discard_below(&mut self, below: u64) -> Result<()> {
        if below > self.log.last_seq() && self.messages > 0 {
            self.subjects = Subjects::default();
            self.discard_segments(self.log.segments.len());
        }
        while self.messages > 0 && self.log.first_seq < below {
            let (index, kept) =
                (self.log.segment_of(self.log.first_seq), self.log.segment_of(below));
            if index < kept
                && let Some(summary) = self.log.exact_summary(index)
            {
                let end_seq = self.log.segments[index].end_seq;
                for (name, count) in summary_counts(&summary) {
                    let id = self.subjects.find(name);
                    let id = id.filter(|&id| self.subjects[id].count >= count.into());
                    let id = id.ok_or_else(|| self.inconsistency())?;
                    self.subjects.remove_below(id, end_seq, count.into());
                }
                self.discard_segments(index + 1);
                continue;
            }
            match self.first() {
                Ok((id, entry)) if entry.seq < below => self.discard_oldest(id, entry)?,
                Ok(_) => break,
                Err(error) if error.is_loss() => {
                    self.recount_from(below)?;
                    tracing::warn!("damaged messages were purged or have expired: {error}");
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Accounts, in all but the subjects, for the removal of the first `count` segments' messages.
    fn discard_segments(&mut self, count: usize) {
        for segment in &mut self.log.segments[..count] {
            self.messages -= u64::from(std::mem::take(&mut segment.live));
            segment.has_removed_subjects = true;
            self.bytes -= segment.live_bytes;
            self.maintenance.removed_bytes += std::mem::take(&mut segment.live_bytes);
        }
        self.removals.overflowed = true;
        self.first_message.entry = None;
        self.log.first_seq = self.log.segments[count - 1].end_seq;
    }

    /// Removes all below `seq` without reading it, by reading and counting what stays.
    fn recount_from(&mut self, seq: u64) -> Result<()> {
        let (mut subjects, mut cursor) = (Subjects::default(), Cursor::at(seq));
        let index = self.log.segment_of(seq);
        let (mut live, mut live_bytes) = (0, 0);
        while let Some(found) = self.log.find(&mut cursor, Filter::ALL, u64::MAX)? {
            let message = self.log.message(found);
            let entry = MessageRef::of(&message, self.storage);
            let id = subjects.find(message.subject);
            let id = id.unwrap_or_else(|| subjects.insert_new(message.subject, entry.seq));
            subjects.add(id, entry, entry.seq >= self.log.active().start_seq(), 0);
            if entry.seq < self.log.segments[index].end_seq {
                (live, live_bytes) = (live + 1, live_bytes + u64::from(entry.size));
            }
        }
        self.discard_segments(index + 1);
        let segment = &mut self.log.segments[index];
        (segment.live, segment.live_bytes) = (live, live_bytes);
        self.messages += u64::from(live);
        self.bytes += live_bytes;
        (self.subjects, self.log.first_seq) = (subjects, seq);
        Ok(())
    }

    /// The sequence below which all but the `kept` newest matches lie.
    fn start_of_newest(&mut self, filter: &Filter, kept: u64) -> Result<u64> {
        let mut excess = self.count_from(filter, 0)?.saturating_sub(kept);
        let mut cursor = Cursor::at(self.span_of(filter).start);
        for segment in self.log.sealed().iter().filter(|_| filter.is_all()) {
            let Some(rest) = excess.checked_sub(segment.live.into()) else { break };
            excess = rest;
            cursor.skip_to(segment.end_seq);
        }
        for _ in 0..excess {
            self.log.find(&mut cursor, filter, u64::MAX)?;
        }
        Ok(cursor.next_seq())
    }
}
