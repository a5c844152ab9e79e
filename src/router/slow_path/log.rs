//! The messages of one track that one selection has matched, kept once for all its members.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, HashMap};
use std::ops::Range;
use std::sync::Arc;

use crate::history::{Offset, Track};
use crate::router::frame;
use crate::router::message::Message;

/// What the map and the allocator add to a message.
const ENTRY_OVERHEAD_BYTES: usize = 128;

/// A log's running totals. Their values at some moment are a place in the log.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Totals {
    pub(super) matched: u64,
    /// Those that found room, and were wanted.
    pub(super) stored: u64,
    /// About what frames of those would take.
    pub(super) bytes: u64,
}

pub(super) struct Entry {
    pub(super) before: Totals,
    pub(super) offset: Offset,
    /// A local frame, which other logs may share.
    frame: Arc<[u8]>,
}

impl Entry {
    pub(super) fn message(&self) -> Message<'_> {
        frame::read_local(&self.frame).0
    }

    pub(super) fn after(&self) -> Totals {
        let Totals { matched, stored, bytes } = self.before;
        Totals { matched: matched + 1, stored: stored + 1, bytes: bytes + self.frame.len() as u64 }
    }

    fn memory(&self) -> usize {
        self.frame.len() + ENTRY_OVERHEAD_BYTES
    }
}

pub(super) struct Log {
    pub(super) track: Track,
    pub(super) totals: Totals,
    /// By how many had matched before each.
    entries: BTreeMap<u64, Entry>,
    /// If it conflates: each label's one entry.
    latest: Option<HashMap<Box<[u8]>, u64, ahash::RandomState>>,
    pub(super) memory: usize,
    /// What the present sweep has found that members need: all from this entry on, and the spans
    /// of those that have left.
    needed_from: u64,
    needed_spans: BinaryHeap<Reverse<(u64, u64)>>,
    /// Where trimming goes on.
    trimmed_to: u64,
}

impl Log {
    pub(super) fn new(track: Track, conflates: bool) -> Self {
        let (totals, entries, needed_spans) = Default::default();
        let latest = conflates.then(HashMap::default);
        Self {
            track,
            totals,
            entries,
            latest,
            memory: 0,
            needed_from: 0,
            needed_spans,
            trimmed_to: 0,
        }
    }

    /// Whether a message would take an older one's place.
    pub(super) fn would_replace(&self, message: &Message<'_>) -> bool {
        message.reply.is_empty()
            && self.latest.as_ref().is_some_and(|it| it.contains_key(message.label))
    }

    pub(super) fn store(&mut self, frame: Arc<[u8]>, offset: Offset) {
        let (index, entry) = (self.totals.matched, Entry { before: self.totals, offset, frame });
        let Message { label, reply, .. } = entry.message();
        // Each request is owed its own answer, so none replaces another.
        if let Some(latest) = self.latest.as_mut().filter(|_| reply.is_empty()) {
            match latest.get_mut(label) {
                Some(old) => {
                    let old = self.entries.remove(&std::mem::replace(old, index));
                    self.memory -= old.map_or(0, |old| old.memory());
                }
                None => _ = latest.insert(label.into(), index),
            }
        }
        self.memory += entry.memory();
        self.totals = entry.after();
        self.entries.insert(index, entry);
    }

    pub(super) fn first_in(&self, range: Range<u64>) -> Option<&Entry> {
        self.entries.range(range).next().map(|(_, entry)| entry)
    }

    /// Says that a member needs the entries from this one on, or else only up to its end.
    pub(super) fn keep(&mut self, from: u64, end: Option<u64>) {
        match end {
            Some(end) => self.needed_spans.push(Reverse((from, end))),
            None => self.needed_from = self.needed_from.min(from),
        }
    }

    /// Removes an entry that nobody needs, or passes a span. Returns `false` if there is neither.
    pub(super) fn trim_one(&mut self) -> bool {
        let unneeded = self.trimmed_to..self.needed_from.max(self.trimmed_to);
        let Some((&index, _)) = self.entries.range(unneeded).next() else { return false };
        if let Some(&Reverse((_, end))) = self.needed_spans.peek().filter(|it| it.0.0 <= index) {
            self.needed_spans.pop();
            self.trimmed_to = self.trimmed_to.max(end);
        } else if let Some(entry) = self.entries.remove(&index) {
            self.memory -= entry.memory();
            let message = entry.message();
            if let Some(latest) = self.latest.as_mut().filter(|_| message.reply.is_empty()) {
                latest.remove(message.label);
            }
        }
        true
    }

    /// Ends a sweep. In the next, the members say again what they need.
    pub(super) fn forget_needs(&mut self) {
        (self.needed_from, self.trimmed_to) = (self.totals.matched, 0);
        self.needed_spans = BinaryHeap::new();
    }
}
