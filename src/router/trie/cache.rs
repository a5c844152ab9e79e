//! One producer's memory of the labels that matched one value, or none.
//!
//! A label with more values costs more to serve than to match, and is not kept. Any change
//! to the trie outdates every entry: finding out which it left alone costs as much as a walk.

use bytemuck::Zeroable;

use super::table::Table;
use super::text::Seed;
use super::walk::LABELS_MAX;
use crate::sys::memory::{Slab, prefetch};

const ENTRY_TEXT_BYTES: usize = 24;
/// A label that is longer than one entry's text takes both entries of its line.
const LABEL_BYTES_MAX: usize = 2 * ENTRY_TEXT_BYTES;
const LENGTH_BITS: u32 = 6;
pub(super) const STAMPS: u64 = 1 << (u32::BITS - LENGTH_BITS);

const LINES_MIN: usize = 64;
const LINES_MAX: usize = 128 << 10;
/// It is reviewed after so many look-ups for each line.
const REVIEW_LOOK_UPS: usize = 8;
/// Where it costs more than it saves, it rests for as long as this many reviews would take.
const REST_REVIEWS: usize = 32;

/// With the label's length, it has every byte of up to [`ENTRY_TEXT_BYTES`].
type Words = [u64; 3];

#[derive(Clone, Copy, Zeroable)]
struct Entry {
    text: Words,
    values: u32,
    /// The stamp of the version in which it was right, above the label's length. Zero if unused.
    tag: u32,
}

#[derive(Clone, Copy, Zeroable)]
#[repr(align(64))]
struct Line([Entry; 2]);

#[derive(Clone, Copy, Default)]
struct Key {
    head: Words,
    /// Only a long label has one.
    tail: Words,
    length: u32,
    line: u32,
}

/// What has happened since the last review.
#[derive(Default)]
struct Tally {
    look_ups: usize,
    hits: usize,
    evictions: usize,
}

/// It serves the versions of one builder, and never an older after a newer. It takes memory only
/// as more labels compete for it.
pub(crate) struct MatchCache {
    /// `None` if there was no address space for it.
    lines: Option<Slab<Line>>,
    used_lines: usize,
    /// The version whose stamp is zero.
    epoch: u64,
    stamp: u32,
    keys: [Key; LABELS_MAX],
    /// The values of each label that was found.
    found: [Table; LABELS_MAX],
    /// A bit for each label that has a key.
    keyed: u64,
    tally: Tally,
    /// The labels that are yet to pass it by.
    rest: usize,
}

impl Key {
    #[inline(always)]
    fn is_long(&self) -> bool {
        self.length as usize > ENTRY_TEXT_BYTES
    }
}

impl Entry {
    #[inline(always)]
    fn has(&self, text: &Words, length: u32) -> bool {
        let [a, b, c] = std::array::from_fn(|index| self.text[index] ^ text[index]);
        a | b | c | u64::from((self.tag % (1 << LENGTH_BITS)) ^ length) == 0
    }
}

impl MatchCache {
    pub(crate) fn new() -> Self {
        Self {
            lines: Slab::zeroed(LINES_MAX).ok(),
            used_lines: LINES_MIN,
            epoch: 0,
            stamp: 0,
            keys: [Key::default(); LABELS_MAX],
            found: [Table::EMPTY; LABELS_MAX],
            keyed: 0,
            tally: Tally::default(),
            rest: 0,
        }
    }

    /// Begins a batch of labels in a version. Returns `false` if they are better matched without it.
    #[inline]
    pub(super) fn begin(&mut self, labels: usize, version: u64) -> bool {
        if self.tally.look_ups >= REVIEW_LOOK_UPS * self.used_lines {
            self.review();
        }
        if self.rest > 0 || self.lines.is_none() {
            self.rest = self.rest.saturating_sub(labels);
            return false;
        }
        if version.wrapping_sub(self.epoch) >= STAMPS {
            self.start_epoch(version);
        }
        self.stamp = (version - self.epoch) as u32;
        self.tally.look_ups += labels;
        true
    }

    /// Returns a bit for each label whose values in this version it has.
    #[inline]
    pub(super) fn look_up<'a>(
        &mut self,
        seed: &Seed,
        labels: impl Iterator<Item = &'a [u8]>,
    ) -> u64 {
        let (lines, mut found) = (self.lines.as_deref().unwrap_or_default(), 0_u64);
        self.keyed = 0;
        for ((index, label), key) in labels.enumerate().zip(&mut self.keys) {
            let hash = if let 1..=ENTRY_TEXT_BYTES = label.len() {
                key.head = words(label);
                seed.words(key.head)
            } else if let 1..=LABEL_BYTES_MAX = label.len() {
                key.head = words(&label[..ENTRY_TEXT_BYTES]);
                key.tail = words(&label[label.len() - ENTRY_TEXT_BYTES..]);
                seed.words(key.head) ^ seed.words(key.tail).rotate_left(1)
            } else {
                continue;
            };
            (key.length, key.line) = (label.len() as u32, hash & (self.used_lines as u32 - 1));
            prefetch(lines, key.line as usize);
            self.keyed |= 1 << index;
        }
        for index in super::bits(self.keyed) {
            let key = &self.keys[index];
            let Line([first, second]) = &lines[key.line as usize];
            let is_first = first.has(&key.head, key.length);
            let is_found = match key.is_long() {
                true => is_first & second.has(&key.tail, key.length),
                false => is_first | second.has(&key.head, key.length),
            };
            let entry = std::hint::select_unpredictable(is_first, first, second);
            self.found[index] = Table(entry.values);
            found |= u64::from(is_found & (entry.tag >> LENGTH_BITS == self.stamp)) << index;
        }
        self.tally.hits += found.count_ones() as usize;
        found
    }

    /// Those of a label that was found.
    #[inline(always)]
    pub(super) fn values(&self, label: usize) -> Table {
        self.found[label]
    }

    /// Keeps the present values of one of the batch's labels, which are one or none.
    #[inline(always)]
    pub(super) fn put(&mut self, label: usize, Table(values): Table) {
        let Some(lines) = self.lines.as_deref_mut().filter(|_| self.keyed >> label & 1 == 1) else {
            return;
        };
        let key = &self.keys[label];
        let Line([first, second]) = &mut lines[key.line as usize];
        let entry = Entry { text: key.head, values, tag: self.stamp << LENGTH_BITS | key.length };
        let is_first = first.has(&key.head, key.length);
        if key.is_long() {
            let is_same = is_first & second.has(&key.tail, key.length);
            self.tally.evictions += usize::from(!is_same & (first.tag != 0));
            *second = Entry { text: key.tail, ..entry };
        } else {
            let is_same = is_first | second.has(&key.head, key.length);
            self.tally.evictions += usize::from(!is_same & (second.tag != 0));
            *second = std::hint::select_unpredictable(is_first, *second, *first);
        }
        *first = entry;
    }

    #[cfg(test)]
    pub(super) fn used_bytes(&self) -> usize {
        self.used_lines * size_of::<Line>()
    }

    #[cfg(test)]
    pub(super) fn is_resting(&self) -> bool {
        self.rest > 0
    }

    #[cold]
    fn review(&mut self) {
        let Tally { look_ups, hits, evictions } = std::mem::take(&mut self.tally);
        // Half of the entries are then in the wrong line, where they wait to be evicted.
        if evictions > look_ups / 16 && self.used_lines < LINES_MAX {
            self.used_lines *= 2;
        } else if 3 * hits < look_ups {
            self.rest = REST_REVIEWS * look_ups;
        }
    }

    #[cold]
    fn start_epoch(&mut self, version: u64) {
        self.epoch = version;
        if let Some(lines) = &mut self.lines {
            lines[..self.used_lines].fill(Line::zeroed());
        }
    }
}

/// Three loads that may overlap, from 1 to [`ENTRY_TEXT_BYTES`] bytes.
#[inline(always)]
fn words(text: &[u8]) -> Words {
    let length = text.len();
    match length {
        8.. => [0, (length - 8) / 2, length - 8]
            .map(|at| bytemuck::pod_read_unaligned(&text[at..at + 8])),
        4.. => {
            let [first, last] =
                [0, length - 4].map(|at| bytemuck::pod_read_unaligned::<u32>(&text[at..at + 4]));
            [first.into(), last.into(), 0]
        }
        _ => [0, length / 2, length - 1].map(|at| text[at].into()),
    }
}
