//! Removal of messages: one by one, and by limits.

use super::record::Record;
use super::subjects::{MessageRef, SubjectId};
use super::{Cursor, Filter, Result, Storage, Stream};

/// More removals than this are reported only as too many.
const REMOVALS_MAX: usize = 1 << 16;
/// How long expiry pauses after meeting messages that cannot be read.
const EXPIRY_PAUSE_NS: u64 = 10_000_000_000;

/// The stream's first message.
#[derive(Default)]
pub(super) struct FirstMessage {
    /// `None` if there is none, or it could not be read.
    pub(super) entry: Option<(SubjectId, MessageRef)>,
    pub(super) time: u64,
    cursor: Cursor,
}

#[derive(Default)]
pub(super) struct Removals {
    /// Each sequence, and the length of its subject.
    entries: Vec<(u64, usize)>,
    subjects: Vec<u8>,
    pub(super) overflowed: bool,
}

impl Removals {
    fn push(&mut self, seq: u64, subject: &[u8]) {
        self.overflowed |= self.entries.len() == REMOVALS_MAX;
        if !self.overflowed {
            self.entries.push((seq, subject.len()));
            self.subjects.extend_from_slice(subject);
        }
    }
}

impl Stream {
    /// Visits the sequence and subject of each message removed since the last call, for whatever
    /// reason. Returns false, having visited none, if they were too many: count afresh then.
    pub(crate) fn take_removals(&mut self, mut visit: impl FnMut(u64, &[u8])) -> bool {
        if self.removals.overflowed {
            self.removals = Removals::default();
            return false;
        }
        let mut rest = &self.removals.subjects[..];
        for (seq, length) in self.removals.entries.drain(..) {
            visit(seq, rest.split_off(..length).unwrap_or_default());
        }
        self.removals.subjects.clear();
        true
    }

    /// Removes one message, and says whether it was there.
    pub(crate) fn remove(&mut self, seq: u64) -> Result<bool> {
        self.remove_one(seq, false)
    }

    pub(super) fn remove_one(&mut self, seq: u64, erases: bool) -> Result<bool> {
        let Some(found) = self.log.find(&mut Cursor::at(seq), Filter::ALL, seq)? else {
            return Ok(false);
        };
        let (id, entry) = self.identify(found)?;
        self.record_removal(id, entry, erases)?;
        if erases {
            self.erasures.waiting.push((seq, Box::from(&*self.subjects[id].name)));
        }
        self.discard(id, entry)?;
        self.end_synced_change();
        Ok(true)
    }

    /// Removes what is older than `max_age`.
    pub(crate) fn expire(&mut self, now: u64) -> Result<()> {
        let Some(age) = self.limits.max_age_ns() else { return Ok(()) };
        if self.next_expiry().is_none_or(|expiry| now < expiry) {
            return Ok(());
        }
        let removed = self.remove_older((now - age).saturating_add(1));
        if removed.is_err() {
            self.expiry_retry_time = now.saturating_add(EXPIRY_PAUSE_NS);
        }
        self.record_first_seq();
        self.end_change();
        removed
    }

    fn remove_older(&mut self, time: u64) -> Result<()> {
        self.remove_below(self.seq_before_time(time))?;
        while self.messages > 0 {
            let (id, entry) = self.first()?;
            if self.first_message.time >= time {
                break;
            }
            self.discard_oldest(id, entry)?;
        }
        Ok(())
    }

    /// When `expire` next has work.
    pub(crate) fn next_expiry(&self) -> Option<u64> {
        let age = self.limits.max_age_ns().filter(|_| self.messages > 0)?;
        Some(self.first_message.time.checked_add(age)?.max(self.expiry_retry_time))
    }

    /// Enforces every limit except `max_age`.
    pub(super) fn apply_limits(&mut self) -> Result<()> {
        self.is_over_limits = true;
        if let Some(max) = self.limits.max_per_subject {
            let over =
                self.subjects.matching(Filter::ALL).filter(|id| self.subjects[*id].count > max);
            for id in over.collect::<Vec<_>>() {
                while self.subjects[id].count > max {
                    let oldest = self.oldest_of(id)?;
                    self.evict(id, oldest)?;
                    self.end_change();
                }
            }
        }
        self.trim_oldest()?;
        self.is_over_limits = false;
        Ok(())
    }

    #[inline]
    pub(super) fn trim_oldest(&mut self) -> Result<()> {
        while self.limits.max_messages.is_some_and(|max| self.messages > max)
            || self.limits.max_bytes.is_some_and(|max| self.bytes > max)
        {
            let (id, entry) = self.first()?;
            self.discard_oldest(id, entry)?;
            self.record_first_seq();
        }
        Ok(())
    }

    /// Removes a subject's oldest message.
    pub(super) fn evict(&mut self, id: SubjectId, entry: MessageRef) -> Result<()> {
        self.record_removal(id, entry, false)?;
        self.discard_oldest(id, entry)
    }

    fn record_removal(&mut self, id: SubjectId, entry: MessageRef, erases: bool) -> Result<()> {
        if self.storage == Storage::File {
            // A record that cannot be replayed would stop the next start.
            self.checked_segment_of(id, entry)?;
            let (MessageRef { seq, size }, subject) = (entry, &self.subjects[id].name);
            self.log.push(&Record::Remove { seq, size, subject, erases });
        }
        Ok(())
    }

    fn record_first_seq(&mut self) {
        if self.storage == Storage::File {
            self.log.push_first_seq();
        }
    }

    pub(super) fn discard_oldest(&mut self, id: SubjectId, entry: MessageRef) -> Result<()> {
        let subject = &mut self.subjects[id];
        subject.unseen_seq = subject.unseen_seq.max(entry.seq + 1);
        self.discard(id, entry)
    }

    /// The index of a message's segment. Fails if removing the message would make a count negative.
    #[inline]
    fn checked_segment_of(&self, id: SubjectId, entry: MessageRef) -> Result<usize> {
        let MessageRef { seq, size } = entry;
        let index = self.log.segment_of(seq);
        let (segment, subject) = (&self.log.segments[index], &self.subjects[id]);
        let is_counted = (self.log.first_seq..segment.end_seq).contains(&seq)
            && (segment.live > 0 && segment.live_bytes >= size.into())
            && subject.count > 0
            && (subject.active_count > 0 || index < self.log.sealed().len());
        if is_counted { Ok(index) } else { Err(self.inconsistency()) }
    }

    /// Accounts for the removal of a message.
    pub(super) fn discard(&mut self, id: SubjectId, entry: MessageRef) -> Result<()> {
        let (index, MessageRef { seq, size }) = (self.checked_segment_of(id, entry)?, entry);
        self.removals.push(seq, &self.subjects[id].name);
        self.subjects.remove(id, seq, index + 1 == self.log.segments.len());
        self.messages -= 1;
        self.bytes -= u64::from(size);
        self.maintenance.removed_bytes += u64::from(size);
        let segment = &mut self.log.segments[index];
        segment.has_removed_subjects = true;
        segment.live -= 1;
        segment.live_bytes -= u64::from(size);
        if seq == self.log.first_seq {
            self.log.first_seq += 1;
            self.first_message.entry = None;
            self.find_first();
        } else {
            segment.dead.insert(seq);
        }
        Ok(())
    }

    /// Moves `first_seq` on to the first message. If that cannot be read, whoever needs it next is
    /// told.
    pub(super) fn find_first(&mut self) {
        if self.messages == 0 {
            self.log.first_seq = self.log.last_seq() + 1;
        } else {
            let _ = self.first();
        }
    }

    /// The first message of a stream that has one.
    pub(super) fn first(&mut self) -> Result<(SubjectId, MessageRef)> {
        if let Some(first) = self.first_message.entry {
            return Ok(first);
        }
        let mut cursor = self.first_message.cursor;
        let found = self.log.find(&mut cursor, Filter::ALL, u64::MAX)?;
        let found = found.ok_or_else(|| self.inconsistency())?;
        let (id, entry) = self.identify(found)?;
        self.first_message =
            FirstMessage { entry: Some((id, entry)), time: self.log.message(found).time, cursor };
        self.log.first_seq = entry.seq;
        Ok((id, entry))
    }

    /// A subject's first message.
    #[inline]
    pub(super) fn oldest_of(&mut self, id: SubjectId) -> Result<MessageRef> {
        if self.subjects[id].first().is_none() {
            self.look_ahead(id)?;
        }
        self.subjects[id].first().ok_or_else(|| self.inconsistency())
    }

    /// Finds a subject's oldest messages. It finds other subjects' on the way, so that they need
    /// not read the same blocks again.
    fn look_ahead(&mut self, id: SubjectId) -> Result<()> {
        let lookahead = self.log.tuning.lookahead;
        let start = self.subjects[id].unseen_seq.max(self.log.first_seq);
        let mut cursor = Cursor::at(start);
        while self.subjects[id].oldest.len() < lookahead && !self.subjects[id].is_all_known() {
            let found = match self.log.find(&mut cursor, Filter::ALL, u64::MAX) {
                Ok(Some(found)) => found,
                Err(error) if self.subjects[id].oldest.is_empty() => return Err(error),
                _ => break,
            };
            let (other, entry) = self.identify(found)?;
            let other = &mut self.subjects[other];
            let is_next = (start..=entry.seq).contains(&other.unseen_seq.max(self.log.first_seq));
            if is_next && other.oldest.len() < lookahead {
                other.remember(entry);
            }
        }
        Ok(())
    }
}
