//! The subjects that have messages in a stream.

use std::collections::{BTreeMap, VecDeque};
use std::ops::{Bound, Index, IndexMut};
use std::sync::Arc;

use ahash::HashMap;

use super::record::Writer;
use super::{Filter, Message, Storage};

/// The size of a subject's slot, which stays allocated after the subject has gone.
const SLOT_BYTES: usize = 96;
/// What it takes in tables that have just grown, and in a checkpoint while that is written.
const INDEX_BYTES: usize = 224;

/// Valid while the subject has a message.
pub(super) type SubjectId = u32;

/// What it takes to remove a message without reading it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct MessageRef {
    pub(super) seq: u64,
    pub(super) size: u32,
}

impl MessageRef {
    #[inline]
    pub(super) fn of(message: &Message<'_>, storage: Storage) -> Self {
        Self { seq: message.seq, size: storage.size_of(message) }
    }
}

#[derive(Default)]
pub(super) struct Subject {
    pub(super) name: Arc<[u8]>,
    pub(super) count: u64,
    /// How many of them are in the active segment.
    pub(super) active_count: u32,
    /// No message is later. Its size is zero if it has been removed.
    pub(super) last: MessageRef,
    /// Its first few messages, as far as they are known.
    pub(super) oldest: VecDeque<MessageRef>,
    /// Every message below this is in `oldest`.
    pub(super) unseen_seq: u64,
}

impl Subject {
    /// No message is earlier.
    pub(super) fn start_seq(&self) -> u64 {
        self.first().map_or(self.unseen_seq, |first| first.seq)
    }

    pub(super) fn first(&self) -> Option<MessageRef> {
        self.oldest.front().copied().or_else(|| self.last().filter(|_| self.count == 1))
    }

    pub(super) fn last(&self) -> Option<MessageRef> {
        match self.last.size {
            0 => self.oldest.back().copied().filter(|_| self.is_all_known()),
            _ => Some(self.last),
        }
    }

    pub(super) fn is_all_known(&self) -> bool {
        self.oldest.len() as u64 == self.count
    }

    pub(super) fn remember(&mut self, entry: MessageRef) {
        self.oldest.push_back(entry);
        self.unseen_seq = entry.seq + 1;
    }
}

#[derive(Default)]
pub(super) struct Subjects {
    slots: Vec<Subject>,
    free: Vec<SubjectId>,
    by_name: HashMap<Arc<[u8]>, SubjectId>,
    in_order: BTreeMap<Arc<[u8]>, SubjectId>,
    /// Has every subject with an `active_count`, and perhaps others and repeats.
    active: Vec<SubjectId>,
    name_bytes: usize,
}

impl Subjects {
    pub(super) fn len(&self) -> usize {
        self.by_name.len()
    }

    /// About the most that they take, if each may remember `lookahead` messages.
    pub(super) fn memory_bytes(&self, lookahead: usize) -> usize {
        // A queue grows by doubling, from four.
        let entries = if lookahead == 0 { 0 } else { lookahead.next_power_of_two().max(4) };
        let each = INDEX_BYTES + entries * size_of::<MessageRef>();
        // A checkpoint copies the names, into a buffer that may have to grow.
        self.slots.len() * SLOT_BYTES + self.len() * each + 3 * self.name_bytes
    }

    #[inline]
    pub(super) fn find(&self, name: &[u8]) -> Option<SubjectId> {
        self.by_name.get(name).copied()
    }

    pub(super) fn insert(&mut self, subject: Subject) -> SubjectId {
        let id = self.free.pop().unwrap_or_else(|| {
            self.slots.push(Subject::default());
            (self.slots.len() - 1) as SubjectId
        });
        self.name_bytes += subject.name.len();
        self.by_name.insert(subject.name.clone(), id);
        self.in_order.insert(subject.name.clone(), id);
        if subject.active_count > 0 {
            self.active.push(id);
        }
        self[id] = subject;
        id
    }

    /// Makes a subject for its first message, which must then be added.
    pub(super) fn insert_new(&mut self, name: &[u8], seq: u64) -> SubjectId {
        self.insert(Subject { name: name.into(), unseen_seq: seq, ..Subject::default() })
    }

    /// Counts a subject's newest message, and remembers it if it is among the first `lookahead`.
    #[inline]
    pub(super) fn add(
        &mut self,
        id: SubjectId,
        entry: MessageRef,
        is_active: bool,
        lookahead: usize,
    ) {
        let subject = &mut self.slots[id as usize];
        if subject.oldest.len() < lookahead && subject.is_all_known() {
            subject.remember(entry);
        }
        subject.count += 1;
        subject.last = entry;
        if is_active {
            subject.active_count += 1;
            if subject.active_count == 1 {
                self.active.push(id);
            }
        }
    }

    pub(super) fn remove(&mut self, id: SubjectId, seq: u64, is_active: bool) {
        let subject = &mut self[id];
        subject.active_count -= u32::from(is_active);
        if subject.last.seq == seq {
            subject.last.size = 0;
        }
        if let Ok(position) = subject.oldest.binary_search_by_key(&seq, |entry| entry.seq) {
            subject.oldest.remove(position);
        }
        self.subtract(id, 1);
    }

    /// Removes the `count` messages that a subject has below `seq`, none in the active segment.
    pub(super) fn remove_below(&mut self, id: SubjectId, seq: u64, count: u64) {
        let subject = &mut self[id];
        subject.oldest.retain(|entry| entry.seq >= seq);
        subject.unseen_seq = subject.unseen_seq.max(seq);
        self.subtract(id, count);
    }

    fn subtract(&mut self, id: SubjectId, count: u64) {
        self[id].count -= count;
        if self[id].count == 0 {
            let subject = std::mem::take(&mut self[id]);
            self.name_bytes -= subject.name.len();
            self.by_name.remove(&subject.name);
            self.in_order.remove(&subject.name);
            self.free.push(id);
        }
    }

    /// The summary of the active segment, whose counts start again.
    pub(super) fn take_summary(&mut self) -> Vec<u8> {
        let mut summary = Vec::new();
        for id in self.active.drain(..) {
            let subject = &mut self.slots[id as usize];
            if subject.active_count > 0 {
                summary.put_bytes(&subject.name);
                summary.put_u32(std::mem::take(&mut subject.active_count));
            }
        }
        summary
    }

    /// In no order.
    pub(super) fn iter(&self) -> impl Iterator<Item = &Subject> {
        self.slots.iter().filter(|subject| subject.count > 0)
    }

    /// In bytewise order, those above `after` that may match.
    pub(super) fn candidates<'a>(
        &'a self,
        filter: &'a Filter,
        after: Option<&[u8]>,
    ) -> impl Iterator<Item = SubjectId> + use<'a> {
        let prefix = filter.prefix();
        let start = match after {
            Some(after) if after >= prefix => Bound::Excluded(after),
            _ => Bound::Included(prefix),
        };
        let range = self.in_order.range::<[u8], _>((start, Bound::Unbounded));
        range.take_while(move |(name, _)| name.starts_with(prefix)).map(|(_, id)| *id)
    }

    pub(super) fn matching<'a>(&'a self, filter: &'a Filter) -> impl Iterator<Item = SubjectId> {
        let named =
            filter.is_literal().then(|| filter.subjects().filter_map(|name| self.find(name)));
        let searched = named
            .is_none()
            .then(|| self.candidates(filter, None).filter(|id| filter.matches(&self[*id].name)));
        named.into_iter().flatten().chain(searched.into_iter().flatten())
    }
}

impl Index<SubjectId> for Subjects {
    type Output = Subject;

    #[inline]
    fn index(&self, id: SubjectId) -> &Subject {
        &self.slots[id as usize]
    }
}

impl IndexMut<SubjectId> for Subjects {
    #[inline]
    fn index_mut(&mut self, id: SubjectId) -> &mut Subject {
        &mut self.slots[id as usize]
    }
}
