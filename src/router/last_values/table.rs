//! The values, by the hash of their labels for the keeper, and in order for those who ask.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::time::Duration;

use arrayvec::ArrayVec;
use hashbrown::HashTable;

use crate::history::Track;
use crate::label::ShortBytes;
use crate::position::Origin;
use crate::router::message::Message;
use crate::router::trie::LABELS_MAX;
use crate::sys::clock::Time;
use crate::sys::memory::prefetch;

/// What a label takes besides its value's bytes: an entry, its places in both indexes, and the
/// allocator's share.
const LABEL_OVERHEAD_BYTES: usize = 144;
/// The index keeps a label up to this length inline.
const INLINE_LABEL_BYTES: usize = 16;

/// When and how a value came.
#[derive(Clone, Copy)]
pub(super) struct Arrival {
    /// That of the trie by which it was routed.
    pub(super) generation: u64,
    /// As a `Time`. Another server's value may be older than this process.
    pub(super) born: i64,
    pub(super) is_from_hub: bool,
    pub(super) way: Way,
}

#[derive(Clone, Copy)]
pub(super) enum Way {
    Track(Track),
    /// It is another server's value.
    Offer {
        asked_at: i64,
    },
}

pub(super) struct Entry {
    /// Its label, numbering, headers and payload, and perhaps room to spare.
    bytes: Box<[u8]>,
    label_bytes: u16,
    numbering_bytes: u16,
    headers_bytes: u16,
    /// With [`FROM_HUB`](Self::FROM_HUB).
    track: u16,
    payload_bytes: u32,
    /// It has a value only if this is the table's epoch.
    epoch: u32,
    pub(super) generation: u64,
    pub(super) born: i64,
    sequence: u64,
    received_ns: u64,
}

impl Entry {
    const FROM_HUB: u16 = 1 << 15;
    const NO_TRACK: u16 = !Self::FROM_HUB;
    const NO_EPOCH: u32 = 0;

    pub(super) fn age(&self, now: Time) -> Duration {
        Duration::from_nanos(now.0.cast_signed().saturating_sub(self.born).max(0).cast_unsigned())
    }

    #[inline]
    fn label(&self) -> &[u8] {
        &self.bytes[..self.label_bytes.into()]
    }

    /// Whether another server's value is newer. Times mislead where a link has lagged, so they
    /// decide only what a feed's numbers, or a value's way through the hub, do not.
    fn yields_to(&self, origin: &Origin<'_>, arrival: &Arrival, asked_at: i64) -> bool {
        let is_of_one_feed = origin.is_some()
            && self.epoch != Self::NO_EPOCH
            && self.message().origin.numbering == origin.numbering;
        // A value may be many rounds old, so numbers that wrap show only which value is the same.
        let is_known = self.sequence == origin.sequence || !origin.scale().wraps();
        if is_of_one_feed && is_known && self.sequence <= origin.sequence {
            return self.sequence < origin.sequence;
        }
        let had_it = !is_of_one_feed && arrival.is_from_hub && self.track & Self::FROM_HUB != 0;
        self.born <= if had_it { asked_at } else { arrival.born }
    }

    #[inline]
    fn message(&self) -> Message<'_> {
        let (label, rest) = self.bytes.split_at(self.label_bytes.into());
        let (numbering, rest) = rest.split_at(self.numbering_bytes.into());
        let (headers, rest) = rest.split_at(self.headers_bytes.into());
        let origin = Origin { numbering, sequence: self.sequence, received_ns: self.received_ns };
        Message {
            label,
            reply: b"",
            headers,
            payload: &rest[..self.payload_bytes as usize],
            origin,
        }
    }
}

pub(super) struct Table {
    entries: Vec<Entry>,
    by_hash: HashTable<u32>,
    in_order: BTreeMap<ShortBytes, u32>,
    hasher: ahash::RandomState,
    epoch: u32,
    bytes_max: usize,
    pub(super) bytes: usize,
    pub(super) values: u64,
    /// Some labels have had messages, and have no entry.
    pub(super) lacks_labels: bool,
    pub(super) changed_by_offers: u64,
    /// When the newest message came for whose label there was no room.
    refused_at: i64,
}

impl Table {
    pub(super) fn new(bytes_max: usize) -> Self {
        Self {
            entries: Vec::new(),
            by_hash: HashTable::new(),
            in_order: BTreeMap::new(),
            hasher: ahash::RandomState::new(),
            epoch: Entry::NO_EPOCH + 1,
            bytes_max,
            bytes: 0,
            values: 0,
            lacks_labels: false,
            changed_by_offers: 0,
            refused_at: i64::MIN,
        }
    }

    /// Starts loading what a batch of labels will need. One at a time, each would wait for three
    /// cache misses in a row.
    #[inline]
    pub(super) fn warm<'a>(&self, labels: impl Iterator<Item = &'a [u8]>) {
        let hashes: ArrayVec<_, LABELS_MAX> = labels.map(|it| self.hasher.hash_one(it)).collect();
        let likely = hashes.iter().filter_map(|&hash| self.by_hash.find(hash, |_| true));
        let places: ArrayVec<_, LABELS_MAX> = likely.collect();
        let indexes: ArrayVec<_, LABELS_MAX> = places.iter().map(|&&it| it as usize).collect();
        for &index in &indexes {
            // An entry may end in the line in which the next begins.
            [index, index + 1].into_iter().for_each(|index| prefetch(&self.entries, index));
        }
        for bytes in indexes.iter().map(|&index| &self.entries[index].bytes) {
            [0, bytes.len() / 2, bytes.len().saturating_sub(1)]
                .into_iter()
                .for_each(|at| prefetch(bytes, at));
        }
    }

    /// Takes a label's next message, unless its value is newer. One that is not `is_whole` only
    /// ends the value before it. Returns `false` if this leaves the label without a value.
    #[inline]
    pub(super) fn put(&mut self, message: &Message<'_>, is_whole: bool, arrival: Arrival) -> bool {
        let &Message { label, headers, payload, origin, .. } = message;
        let parts = [label, origin.numbering, headers, payload];
        let needed = parts.iter().map(|part| part.len()).sum::<usize>();
        let hash = self.hasher.hash_one(label);
        let found = self.find(hash, label).or_else(|| self.add(hash, label, needed, arrival.born));
        let Some(index) = found else { return false };
        let entry = &mut self.entries[index];
        let (track, generation) = match arrival.way {
            // Only one track is in order, and the keeper reads the tracks one after another.
            Way::Track(track) if track == usize::from(entry.track & !Entry::FROM_HUB) => {
                (track as u16, arrival.generation)
            }
            Way::Track(track) if arrival.born >= entry.born => (track as u16, arrival.generation),
            Way::Offer { asked_at } if entry.yields_to(&origin, &arrival, asked_at) => {
                let old = (entry.epoch == self.epoch).then(|| entry.message());
                let differs =
                    old.is_none_or(|old| (old.headers, old.payload) != (headers, payload));
                self.changed_by_offers += u64::from(differs);
                // Whoever has the label's last message in a ring must still pass over it.
                (Entry::NO_TRACK, entry.generation)
            }
            _ => return true,
        };
        let track = track | if arrival.is_from_hub { Entry::FROM_HUB } else { 0 };
        let had = entry.bytes.len();
        let fits = is_whole
            && (origin.numbering.len() | headers.len()) <= u16::MAX.into()
            && payload.len() <= u32::MAX as usize
            && self.bytes + needed.saturating_sub(had) <= self.bytes_max;
        let wanted = if fits { needed } else { label.len() };
        if wanted > had || wanted < had / 2 {
            let mut bytes = vec![0; wanted];
            bytes[..label.len()].copy_from_slice(label);
            (entry.bytes, self.bytes) = (bytes.into(), self.bytes - had + wanted);
        }
        self.values = self.values - u64::from(entry.epoch == self.epoch) + u64::from(fits);
        (entry.track, entry.generation, entry.born) = (track, generation, arrival.born);
        if !fits {
            entry.epoch = Entry::NO_EPOCH;
            return false;
        }
        let mut at = label.len();
        for part in parts[1..].iter().filter(|part| !part.is_empty()) {
            entry.bytes[at..at + part.len()].copy_from_slice(part);
            at += part.len();
        }
        entry.numbering_bytes = origin.numbering.len() as u16;
        (entry.headers_bytes, entry.payload_bytes) = (headers.len() as u16, payload.len() as u32);
        (entry.sequence, entry.received_ns) = (origin.sequence, origin.received_ns);
        entry.epoch = self.epoch;
        true
    }

    /// Says that messages were missed. Any value may be stale now, and any label may be missing.
    pub(super) fn distrust(&mut self) {
        self.epoch = self.epoch.checked_add(1).unwrap_or(Entry::NO_EPOCH + 1);
        (self.values, self.lacks_labels) = (0, true);
    }

    pub(super) fn get(&self, label: &[u8]) -> Option<&Entry> {
        self.find(self.hasher.hash_one(label), label).map(|index| &self.entries[index])
    }

    /// The labels from this one on, in order.
    pub(super) fn starting_at(&self, label: &[u8]) -> impl Iterator<Item = (&[u8], &Entry)> {
        let rest = self.in_order.range::<[u8], _>((Bound::Included(label), Bound::Unbounded));
        rest.map(|(label, &index)| (&label[..], &self.entries[index as usize]))
    }

    /// `None` if the label's last message is not known.
    #[inline]
    pub(super) fn value<'a>(&self, entry: &'a Entry) -> Option<Message<'a>> {
        (entry.epoch == self.epoch).then(|| entry.message())
    }

    #[inline]
    fn find(&self, hash: u64, label: &[u8]) -> Option<usize> {
        let found = self.by_hash.find(hash, |&index| self.entries[index as usize].label() == label);
        found.map(|&index| index as usize)
    }

    /// A new label needs room for a value of so many bytes.
    #[inline(never)]
    fn add(&mut self, hash: u64, label: &[u8], bytes: usize, born: i64) -> Option<usize> {
        let key_bytes = if label.len() > INLINE_LABEL_BYTES { label.len() + 16 } else { 0 };
        let total = self.bytes + LABEL_OVERHEAD_BYTES + key_bytes + bytes;
        let (Ok(index), Ok(label_bytes), true) = (
            u32::try_from(self.entries.len()),
            u16::try_from(label.len()),
            // Another track may have had a newer message of this label, which was too long.
            total <= self.bytes_max && born >= self.refused_at,
        ) else {
            (self.lacks_labels, self.refused_at) = (true, self.refused_at.max(born));
            return None;
        };
        self.bytes = total;
        let mut bytes = vec![0; bytes];
        bytes[..label.len()].copy_from_slice(label);
        self.entries.push(Entry {
            bytes: bytes.into(),
            label_bytes,
            numbering_bytes: 0,
            headers_bytes: 0,
            track: Entry::NO_TRACK,
            payload_bytes: 0,
            epoch: Entry::NO_EPOCH,
            generation: 0,
            born: i64::MIN,
            sequence: 0,
            received_ns: 0,
        });
        let rehash = |&index: &u32| self.hasher.hash_one(self.entries[index as usize].label());
        self.by_hash.insert_unique(hash, index, rehash);
        self.in_order.insert(label.into(), index);
        Some(index as usize)
    }
}
