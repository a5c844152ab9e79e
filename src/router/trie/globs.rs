//! Finds the globs at a junction that match a segment.
//!
//! A glob is filed under all of its literal text: first its prefix, then its suffix, and then each
//! infix in turn. Each of those is the key of an anchor, below the one before. A search enters only
//! the anchors whose text the segment has, so it never tries a glob whose literals are not all there.

use super::arena::{Cell, Words};
use super::node::{Field, Node};
use super::table::{Bucket, Table};
use super::text::{Seed, Text};
use crate::label::{Glob, glob_matches};

/// The longest prefix or suffix. The rest of a longer one is taken for an infix.
const END_BYTES_MAX: usize = 32;
/// A longer infix is cut in several, which bounds the look-ups at each byte of a segment.
const INFIX_BYTES_MAX: usize = 8;
/// Each takes a node, so a long glob is filed under its first few alone.
const INFIXES_MAX: usize = 16;

/// The keys of the anchors on the way to a glob.
pub(super) struct Literals {
    pub(super) prefix: Vec<u8>,
    pub(super) suffix: Vec<u8>,
    pub(super) infixes: Vec<Vec<u8>>,
}

impl Literals {
    pub(super) fn of(glob: &Glob) -> Self {
        let mut runs = glob.literal_runs();
        let [first, .., last] = &mut runs[..] else { unreachable!("a glob has a wildcard") };
        let prefix = first.drain(..first.len().min(END_BYTES_MAX)).collect();
        let suffix = last.split_off(last.len().saturating_sub(END_BYTES_MAX));
        let infixes = runs.iter().flat_map(|run| run.chunks(INFIX_BYTES_MAX));
        Self { prefix, suffix, infixes: infixes.take(INFIXES_MAX).map(Vec::from).collect() }
    }
}

/// What a prefix or a suffix adds to its parent's summary: a bit for its length.
pub(super) fn end_summary(key: &[u8]) -> u32 {
    1 << (key.len() - 1)
}

/// The same for an infix, with a bit for its first byte above those for the lengths.
pub(super) fn infix_summary(key: &[u8]) -> u32 {
    end_summary(key) | first_byte_bit(key[0])
}

#[inline]
fn first_byte_bit(byte: u8) -> u32 {
    const BITS: u8 = u32::BITS as u8 - INFIX_BYTES_MAX as u8;
    1 << INFIX_BYTES_MAX << (byte % BITS)
}

/// What a walk reads.
#[derive(Clone, Copy)]
pub(super) struct Input<'a> {
    pub(super) words: &'a Words,
    pub(super) text: Text<'a>,
    pub(super) seed: &'a Seed,
}

/// An anchor whose key has been found, and the text that is left for those below it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Visit {
    anchor: Cell,
    start: u32,
    end: u32,
}

/// The working memory of searches, and the result of the last one.
pub(super) struct GlobSearch {
    /// The nodes that follow the globs that matched.
    pub(super) found: Vec<Cell>,
    visits: Vec<Visit>,
    infixes: Vec<Visit>,
    glob_text: Vec<u8>,
    /// Anchors entered and globs tried.
    #[cfg(test)]
    pub(super) work: usize,
}

impl GlobSearch {
    pub(super) fn new() -> Self {
        Self {
            found: Vec::with_capacity(1024),
            visits: Vec::with_capacity(256),
            infixes: Vec::with_capacity(256),
            glob_text: Vec::with_capacity(1024),
            #[cfg(test)]
            work: 0,
        }
    }

    /// Searches for the segment from `start` to `end`.
    #[inline]
    pub(super) fn run(&mut self, input: &Input<'_>, junction: Node, start: u32, end: u32) {
        self.found.clear();
        if let Some(anchor) = junction.table(Field::NO_PREFIX).only() {
            self.visits.push(Visit { anchor, start, end });
        }
        for length in lengths(junction.get(Field::PREFIX_SUMMARY), end - start) {
            if let Some(anchor) = find(input, junction.table(Field::PREFIXES), start, length) {
                self.visits.push(Visit { anchor, start: start + length, end });
            }
        }
        while let Some(visit) = self.visits.pop() {
            self.visit(input, visit);
        }
        let Input { words, text, .. } = *input;
        self.found.retain_mut(|cell| {
            #[cfg(test)]
            (self.work += 1);
            let glob = Node::read(words, *cell);
            glob.copy_key(words, &mut self.glob_text);
            glob_matches(&self.glob_text, &text.0[start as usize..end as usize])
                && glob.table(Field::ANY).only().map(|child| *cell = child).is_some()
        });
    }

    fn visit(&mut self, input: &Input<'_>, Visit { anchor, start, end }: Visit) {
        #[cfg(test)]
        (self.work += 1);
        let anchor = Node::read(input.words, anchor);
        anchor.table(Field::GLOBS).collect(input.words, &mut self.found);
        for length in lengths(anchor.get(Field::SUFFIX_SUMMARY), end - start) {
            if let Some(anchor) = find(input, anchor.table(Field::SUFFIXES), end - length, length) {
                self.visits.push(Visit { anchor, start, end: end - length });
            }
        }
        if !anchor.table(Field::INFIXES).is_empty() {
            self.scan(input, anchor, start, end);
        }
    }

    /// Finds an anchor's infixes in one pass over the text.
    fn scan(&mut self, input: &Input<'_>, anchor: Node, start: u32, end: u32) {
        let (infixes, summary) = (anchor.table(Field::INFIXES), anchor.get(Field::INFIX_SUMMARY));
        for (at, &byte) in (start..).zip(&input.text.0[start as usize..end as usize]) {
            if summary & first_byte_bit(byte) != 0 {
                for length in lengths(summary % (1 << INFIX_BYTES_MAX), end - at) {
                    if let Some(anchor) = find(input, infixes, at, length) {
                        self.infixes.push(Visit { anchor, start: at + length, end });
                    }
                }
            }
        }
        // The first occurrence leaves the most text. Entering at the others would repeat matches,
        // and take exponential time.
        self.infixes.sort_unstable();
        self.infixes.dedup_by_key(|visit| visit.anchor);
        self.visits.append(&mut self.infixes);
    }
}

/// The anchor whose key is `length` bytes of the text. The table is not empty.
#[inline(always)]
fn find(input: &Input<'_>, anchors: Table, start: u32, length: u32) -> Option<Cell> {
    let Input { words, text, seed } = *input;
    let cell = match anchors.only() {
        Some(cell) => cell,
        None => {
            let hash = seed.anchor_at(text, start, length as usize);
            match Bucket::at(words, anchors.home(words, hash)).guess(hash) {
                Some((cell, is_found)) => is_found.then_some(cell)?,
                None => return search(input, anchors, hash, start, length),
            }
        }
    };
    has_key(input, cell, start, length).then_some(cell)
}

#[cold]
fn search(input: &Input<'_>, anchors: Table, hash: u32, start: u32, length: u32) -> Option<Cell> {
    let mut found = None;
    anchors.candidates(input.words, hash, |cell| {
        found = found.or(has_key(input, cell, start, length).then_some(cell));
    });
    found
}

#[inline]
fn has_key(input: &Input<'_>, anchor: Cell, start: u32, length: u32) -> bool {
    let anchor = Node::read(input.words, anchor);
    anchor.key_len() == length as usize && anchor.key_is_at(input.words, input.text, start)
}

/// The lengths that a summary has bits for, up to `length_max`.
#[inline]
fn lengths(mut summary: u32, length_max: u32) -> impl Iterator<Item = u32> {
    std::iter::from_fn(move || {
        let length = summary.trailing_zeros() + 1;
        summary &= summary.checked_sub(1)?;
        (length <= length_max).then_some(length)
    })
}
