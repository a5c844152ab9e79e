//! The `Nats-Msg-Id`s in a stream's duplicate window, whatever has become of their messages.

use std::collections::VecDeque;
use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use hashbrown::HashTable;
use sha2::{Digest, Sha256};

use super::{Error, Result, Stream};
use crate::router::header_values;

const PAGE_ENTRIES: usize = 1024;
/// Each table grows by itself, so that no publish waits for all the ids to be moved.
const TABLES: usize = 256;
/// How many ids one call may forget.
const EXPIRY_STEP: usize = 4096;
const NANOS_PER_MILLI: u64 = 1_000_000;

/// A message's id, or nothing.
pub(crate) fn id_in(headers: &[u8]) -> &[u8] {
    header_values(headers, "Nats-Msg-Id").next().unwrap_or_default()
}

/// Stands for an id of any length. It is salted, so nobody can make one id pass for another.
#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub(crate) struct IdDigest([u8; 12]);

#[inline]
pub(super) fn digest(salt: u64, id: &[u8]) -> Option<IdDigest> {
    (!id.is_empty()).then(|| {
        let hash = Sha256::new_with_prefix(salt.to_le_bytes()).chain_update(id).finalize();
        bytemuck::pod_read_unaligned(&hash[..size_of::<IdDigest>()])
    })
}

impl IdDigest {
    fn table(self) -> usize {
        self.0[11].into()
    }

    fn hash(self) -> u64 {
        bytemuck::pod_read_unaligned(&self.0[..8])
    }
}

/// The same in memory and in files.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct IdEntry {
    digest: IdDigest,
    /// The low bits are enough, since the stream's last sequence is near.
    seq: [u8; 6],
    /// Rounded up.
    millis: [u8; 6],
}

impl IdEntry {
    pub(super) fn new(digest: IdDigest, seq: u64, time: u64) -> Self {
        let narrow = |value: u64| std::array::from_fn(|index| value.to_le_bytes()[index]);
        Self { digest, seq: narrow(seq), millis: narrow(time.div_ceil(NANOS_PER_MILLI)) }
    }

    pub(super) fn seq(&self, last_seq: u64) -> u64 {
        last_seq.saturating_sub(last_seq.wrapping_sub(widen(self.seq)) % (1 << 48))
    }

    fn time(&self) -> u64 {
        widen(self.millis).saturating_mul(NANOS_PER_MILLI)
    }
}

fn widen([a, b, c, d, e, f]: [u8; 6]) -> u64 {
    u64::from_le_bytes([a, b, c, d, e, f, 0, 0])
}

/// Entries in the order of their messages, in pages so that growing copies nothing.
#[derive(Default)]
struct Queue {
    pages: VecDeque<Vec<IdEntry>>,
    /// The position of the first page's first entry.
    base: u64,
}

impl Queue {
    /// The low bits of a position are enough, since far fewer entries are held.
    fn get(&self, position: u32) -> &IdEntry {
        let index = position.wrapping_sub(self.base as u32) as usize;
        &self.pages[index / PAGE_ENTRIES][index % PAGE_ENTRIES]
    }

    fn push(&mut self, entry: IdEntry) {
        match self.pages.back_mut().filter(|page| page.len() < PAGE_ENTRIES) {
            Some(page) => page.push(entry),
            None => self.pages.push_back(vec![entry]),
        }
    }
}

#[derive(Default)]
pub(super) struct Ids {
    queue: Queue,
    /// Each id's latest position.
    tables: Vec<HashTable<u32>>,
    /// The positions of the ids that are held. Each id that is stored takes the next one.
    pub(super) positions: Range<u64>,
    /// Ids stored by this time have left the window, though they may still be held.
    expired_time: u64,
    max: Option<u64>,
}

impl Ids {
    pub(super) fn starting_at(position: u64) -> Self {
        let queue = Queue { pages: VecDeque::new(), base: position };
        Self { queue, positions: position..position, ..Self::default() }
    }

    pub(super) fn entries(&self, positions: Range<u64>) -> impl Iterator<Item = &IdEntry> {
        positions.map(|position| self.queue.get(position as u32))
    }

    pub(super) fn push(&mut self, entry: IdEntry) {
        let (Self { queue, tables, positions, .. }, digest) = (self, entry.digest);
        queue.push(entry);
        tables.resize_with(TABLES, HashTable::new);
        let is_same = |position: &u32| queue.get(*position).digest == digest;
        let rehash = |position: &u32| queue.get(*position).digest.hash();
        tables[digest.table()].entry(digest.hash(), is_same, rehash).insert(positions.end as u32);
        positions.end += 1;
    }

    fn find(&self, digest: IdDigest) -> Option<&IdEntry> {
        let is_same = |position: &u32| self.queue.get(*position).digest == digest;
        let position = self.tables.get(digest.table())?.find(digest.hash(), is_same)?;
        Some(self.queue.get(*position)).filter(|entry| entry.time() > self.expired_time)
    }

    fn oldest(&self) -> Option<&IdEntry> {
        self.entries(self.positions.clone()).next()
    }

    /// Forgets the oldest if it has left the window, and says whether it had.
    fn forget_expired(&mut self) -> bool {
        let expired = self.oldest().filter(|entry| entry.time() <= self.expired_time);
        let Some(&IdEntry { digest, .. }) = expired else { return false };
        let Self { queue, tables, positions, .. } = self;
        let table = &mut tables[digest.table()];
        if let Ok(found) = table.find_entry(digest.hash(), |it| *it == positions.start as u32) {
            found.remove();
        }
        if table.len() < table.capacity() / 8 {
            table.shrink_to(table.len() * 2, |position| queue.get(*position).digest.hash());
        }
        positions.start += 1;
        if positions.start - queue.base == PAGE_ENTRIES as u64 {
            queue.pages.pop_front();
            queue.base = positions.start;
        }
        true
    }

    #[cfg(test)]
    pub(super) fn memory_bytes(&self) -> usize {
        let entries: usize = self.queue.pages.iter().map(Vec::capacity).sum();
        entries * size_of::<IdEntry>()
            + self.tables.iter().map(HashTable::allocation_size).sum::<usize>()
    }
}

impl Stream {
    /// `None` for an empty id.
    #[inline]
    pub(crate) fn digest(&self, id: &[u8]) -> Option<IdDigest> {
        digest(self.log.directory.salt, id)
    }

    /// The sequence of the message that had this id, inside the window.
    pub(crate) fn seq_of_id(&self, digest: IdDigest) -> Option<u64> {
        self.ids.find(digest).map(|entry| entry.seq(self.log.last_seq()))
    }

    /// Takes the ids stored by `time` out of the window, and frees a bounded number of them.
    /// Returns when the oldest that is still held was stored.
    pub(crate) fn expire_ids(&mut self, time: u64) -> Option<u64> {
        self.ids.expired_time = time;
        (0..EXPIRY_STEP).all(|_| self.ids.forget_expired());
        self.ids.oldest().map(IdEntry::time)
    }

    /// How many ids it holds in memory.
    pub(crate) fn id_count(&self) -> u64 {
        self.ids.positions.end - self.ids.positions.start
    }

    /// While the window has this many, a message with a new id is refused.
    pub(crate) fn limit_ids(&mut self, max: u64) {
        self.ids.max = Some(max);
    }

    pub(super) fn make_room_for_id(&mut self) -> Result<()> {
        match self.ids.forget_expired() || self.ids.max.is_none_or(|max| self.id_count() < max) {
            true => Ok(()),
            false => Err(Error::TooManyIds),
        }
    }
}
