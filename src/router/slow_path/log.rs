//! The messages of one track that one selection has matched, kept once for all its members.

use std::collections::{BTreeMap, HashMap};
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
    /// As far as the present sweep has found, no member needs an entry before this one.
    pub(super) first_needed: u64,
}

impl Log {
    pub(super) fn new(track: Track, conflates: bool) -> Self {
        let (totals, entries) = Default::default();
        let latest = conflates.then(HashMap::default);
        Self { track, totals, entries, latest, memory: 0, first_needed: 0 }
    }

    /// Whether a message with this label would take an older one's place.
    pub(super) fn would_replace(&self, label: &[u8]) -> bool {
        self.latest.as_ref().is_some_and(|latest| latest.contains_key(label))
    }

    pub(super) fn store(&mut self, frame: Arc<[u8]>, offset: Offset) {
        let (index, entry) = (self.totals.matched, Entry { before: self.totals, offset, frame });
        if let Some(latest) = &mut self.latest {
            let label = entry.message().label;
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

    /// Removes the first entry if nobody needs it, and says whether.
    pub(super) fn trim_one(&mut self) -> bool {
        let first = self.entries.first_entry().filter(|first| *first.key() < self.first_needed);
        let Some(entry) = first.map(|first| first.remove()) else { return false };
        self.memory -= entry.memory();
        if let Some(latest) = &mut self.latest {
            latest.remove(entry.message().label);
        }
        true
    }
}
