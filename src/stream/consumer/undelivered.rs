//! The messages that a consumer has yet to deliver for the first time, and how many they are.

use std::collections::BTreeSet;

use super::config::{Config, DeliverPolicy};
use crate::stream::store::{self, Cursor, Filter, Message, Result};

pub(super) struct Undelivered {
    filter: Filter,
    /// Up to this sequence only each subject's last message is wanted. Zero for other policies.
    pub(super) horizon: u64,
    /// The sequences of those last messages that are yet to be delivered.
    last_seqs: BTreeSet<u64>,
    /// Reads what follows the horizon.
    cursor: Cursor,
    /// Where the cursor will be once the message that was peeked at is taken.
    ahead: Cursor,
    /// The matches from the cursor on. `None` if they, and `last_seqs`, must be found afresh.
    count: Option<u64>,
}

impl Undelivered {
    /// The sequence before a new consumer's first, and its horizon.
    pub(super) fn start(config: &Config, log: &mut store::Stream) -> Result<(u64, u64)> {
        let totals = log.totals();
        let first = match config.deliver_policy {
            DeliverPolicy::All => totals.first_seq,
            DeliverPolicy::New => totals.last_seq + 1,
            DeliverPolicy::ByStartSequence => config.opt_start_seq.max(totals.first_seq),
            DeliverPolicy::ByStartTime => log.seq_at_time(config.start_time().unwrap_or(0))?,
            DeliverPolicy::Last => {
                log.last_seq(&Filter::new(config.filters()))?.unwrap_or(totals.last_seq + 1)
            }
            DeliverPolicy::LastPerSubject => return Ok((0, totals.last_seq)),
        };
        Ok((first.saturating_sub(1), 0))
    }

    pub(super) fn new(config: &Config, delivered: u64, horizon: u64) -> Self {
        let cursor = Cursor::at(delivered.max(horizon).saturating_add(1));
        let (filter, last_seqs) = (Filter::new(config.filters()), BTreeSet::new());
        Self { filter, horizon, last_seqs, cursor, ahead: cursor, count: None }
    }

    /// Brings [`pending`](Self::pending) up to date, until [`invalidate`](Self::invalidate).
    pub(super) fn count(&mut self, log: &mut store::Stream, delivered: u64) -> Result<()> {
        if self.count.is_none() {
            if delivered < self.horizon {
                // A subject whose last message is now past the horizon will come with the rest.
                let last_seqs = log.last_per_subject(&self.filter)?.into_iter();
                self.last_seqs =
                    last_seqs.filter(|&seq| seq > delivered && seq <= self.horizon).collect();
            }
            self.count = Some(log.count_from(&self.filter, self.cursor.next_seq())?);
        }
        Ok(())
    }

    pub(super) fn invalidate(&mut self) {
        self.count = None;
        self.last_seqs.clear();
    }

    pub(super) fn pending(&self) -> u64 {
        self.count.unwrap_or(0) + self.last_seqs.len() as u64
    }

    pub(super) fn is_known_empty(&self) -> bool {
        self.count == Some(0) && self.last_seqs.is_empty()
    }

    /// A lower bound on the next message's sequence.
    pub(super) fn next_seq(&self) -> u64 {
        self.last_seqs.first().copied().unwrap_or(self.cursor.next_seq())
    }

    /// Returns whether the message is, or may be, one to deliver. It need not hear of the others.
    pub(super) fn on_append(&mut self, seq: u64, subject: &[u8]) -> bool {
        let Some(count) = &mut self.count else { return true };
        if seq < self.cursor.next_seq() || !self.filter.matches(subject) {
            return false;
        }
        if *count == 0 && seq > self.cursor.next_seq() {
            // A consumer that keeps up thus never reads what it does not want.
            self.cursor = Cursor::at(seq);
        }
        *count += 1;
        true
    }

    pub(super) fn on_removal(&mut self, seq: u64, subject: &[u8]) {
        if seq <= self.horizon {
            self.last_seqs.remove(&seq);
        } else if seq >= self.cursor.next_seq() && self.filter.matches(subject) {
            self.count = self.count.map(|count| count.saturating_sub(1));
        }
    }

    /// Looks a bounded way for the next message, once [`next_seq`](Self::next_seq) is on disk.
    pub(super) fn peek<'a>(&mut self, log: &'a mut store::Stream) -> Result<Option<Message<'a>>> {
        let safe_seq = log.safe_seq();
        let found = match self.last_seqs.first() {
            Some(&seq) => log.get(seq)?,
            None => {
                self.ahead = self.cursor;
                log.read(&mut self.ahead, &self.filter, safe_seq)?
            }
        };
        if found.is_none() && self.last_seqs.pop_first().is_none() {
            self.cursor = self.ahead;
        }
        Ok(found)
    }

    /// Moves past the message that [`peek`](Self::peek) found.
    pub(super) fn take(&mut self) {
        if self.last_seqs.pop_first().is_none() {
            self.cursor = self.ahead;
            self.count = self.count.map(|count| count.saturating_sub(1));
        }
    }
}
