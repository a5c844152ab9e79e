//! Matches a batch of labels against a trie.
//!
//! Cache misses and mispredicted branches are the cost of matching. The labels advance together, a
//! node at a time: each step prefetches what the label needs next, the other labels' steps hide
//! the wait, and neighbours mostly take the same branches.

use std::collections::HashMap;
use std::iter::successors;

use super::arena::{Cell, Words};
use super::cache::MatchCache;
use super::globs::{GlobSearch, Input};
use super::node::{Field, Node};
use super::queue::Queue;
use super::table::{Bucket, Table};
use super::text::Labels;
use super::{Trie, bits, first_labels};
use crate::label::LABEL_BYTES_CEILING;
use crate::sys::memory::prefetch;

/// The most labels in one walk.
pub(crate) const LABELS_MAX: usize = 64;
/// Room for a feed's longest labels, each with a dot after it.
const BATCH_BYTES: usize = LABELS_MAX * (LABEL_BYTES_CEILING + 1);

/// A label, and where its next segment begins in the text: at its end when there is none.
#[derive(Clone, Copy, Default)]
struct Cursor {
    label: u32,
    at: u32,
}

impl Cursor {
    fn moved_to(self, at: u32) -> Self {
        Self { at, ..self }
    }

    #[inline(always)]
    fn index(self) -> usize {
        // It changes nothing, and spares the arrays their bounds checks.
        self.label as usize % LABELS_MAX
    }
}

#[derive(Clone, Copy, Default)]
struct Probe {
    table: Table,
    cursor: Cursor,
    hash: u32,
    bucket: Cell,
}

/// The values of one matching pattern. A label's hits form a list.
#[derive(Clone, Copy, Default)]
struct Hit {
    values: Table,
    previous: u32,
}

const NO_HIT: u32 = u32::MAX;

/// The working memory of walks, and the result of the last one. It grows only when a batch
/// meets more of the trie than any before it, or has longer labels than a feed can.
pub(crate) struct Walk {
    labels: Labels,
    state: State,
}

struct State {
    visits: Queue<(Cell, Cursor)>,
    probes: Queue<Probe>,
    hits: Queue<Hit>,
    last_hits: [u32; LABELS_MAX],
    /// A bit for each label that has a hit.
    matched: u64,
    /// The values of each such label's hit, or none if it has several.
    sole_hits: [Table; LABELS_MAX],
    /// One past the dot that follows each label.
    ends: [u32; LABELS_MAX],
    /// For each label and node after `**`: the earliest offset from which it has been entered.
    /// Entering each offset once is what keeps several `**` from being exponential.
    skipped_from: HashMap<(u32, Cell), u32, ahash::RandomState>,
    globs: GlobSearch,
}

impl Default for Walk {
    fn default() -> Self {
        let state = State {
            visits: Queue::with_capacity(LABELS_MAX * 64),
            probes: Queue::with_capacity(LABELS_MAX * 16),
            hits: Queue::with_capacity(LABELS_MAX * 16),
            last_hits: [NO_HIT; LABELS_MAX],
            matched: 0,
            sole_hits: [Table::EMPTY; LABELS_MAX],
            ends: [0; LABELS_MAX],
            skipped_from: HashMap::with_capacity_and_hasher(LABELS_MAX * 4, Default::default()),
            globs: GlobSearch::new(),
        };
        Self { labels: Labels::with_capacity(BATCH_BYTES), state }
    }
}

impl Walk {
    /// Matches up to [`LABELS_MAX`] labels. An empty segment is taken for any other.
    pub(crate) fn run<'a, T>(
        &mut self,
        trie: &Trie,
        items: &'a [T],
        label_of: impl Fn(&'a T) -> &'a [u8],
    ) {
        let text = self.labels.fill(items.iter().map(label_of).enumerate(), &mut self.state.ends);
        let input = Input { words: &trie.words, text, seed: &trie.seed };
        self.state.clear();
        self.state.run(input, trie.root, first_labels(items.len()));
    }

    /// The same, but walks only for the labels whose values the cache does not know.
    #[inline]
    pub(crate) fn run_cached<'a, T>(
        &mut self,
        (trie, cache): (&Trie, &mut MatchCache),
        items: &'a [T],
        label_of: impl Fn(&'a T) -> &'a [u8] + Copy,
    ) {
        if !cache.begin(items.len(), trie.version) {
            return self.run(trie, items, label_of);
        }
        let known = cache.look_up(&trie.seed, items.iter().map(label_of));
        let (state, unknown) = (&mut self.state, first_labels(items.len()) & !known);
        state.clear();
        bits(known).for_each(|label| state.set_known(label, cache.values(label)));
        if unknown != 0 {
            let labels = bits(unknown).map(|label| (label, label_of(&items[label])));
            let text = self.labels.fill(labels, &mut state.ends);
            let input = Input { words: &trie.words, text, seed: &trie.seed };
            state.run(input, trie.root, unknown);
            state.fill_cache(cache, unknown);
        }
    }

    /// Whether it has held more text than any feed can give it. Its queues grow with the text.
    pub(crate) fn is_oversized(&self) -> bool {
        self.labels.capacity() > BATCH_BYTES
    }

    /// The anchors that all its runs have entered, and the globs that they have tried.
    #[cfg(test)]
    pub(super) fn glob_work(&self) -> usize {
        self.state.globs.work
    }

    /// Whether the last run had to look past the root.
    #[cfg(test)]
    pub(super) fn has_walked(&self) -> bool {
        self.state.visits.len() > 0
    }

    /// Starts loading what collecting the labels' values will read. A value that stands alone
    /// needs no loading, and goes to `on_lone`.
    #[inline]
    pub(crate) fn prefetch_values(&self, trie: &Trie, mut on_lone: impl FnMut(u32)) {
        for hit in self.state.hits.as_slice() {
            match hit.values.only() {
                Some(value) => on_lone(value),
                None => hit.values.prefetch(&trie.words),
            }
        }
    }

    /// A label's value, if it has exactly one.
    #[inline]
    pub(crate) fn sole_value(&self, label: usize) -> Option<u32> {
        self.state.sole_hits[label % LABELS_MAX].only().filter(|_| self.matched(label))
    }

    /// A bit for each label that has a value.
    #[inline]
    pub(crate) fn matched_labels(&self) -> u64 {
        self.state.matched
    }

    #[inline]
    pub(crate) fn matched(&self, label: usize) -> bool {
        self.state.matched >> label & 1 == 1
    }

    /// Replaces the contents of `values` with a label's. A value repeats if it matched in several
    /// ways, which only one with `**` or with several patterns can.
    #[inline]
    pub(crate) fn collect(&self, trie: &Trie, label: usize, values: &mut Vec<u32>) {
        values.clear();
        self.append(trie, label, values);
    }

    /// Matches one label, and appends its values.
    pub(crate) fn add_values(&mut self, trie: &Trie, label: &[u8], values: &mut Vec<u32>) {
        self.run(trie, &[label], |label| label);
        self.append(trie, 0, values);
    }

    /// Matches one label, and says in bounded time whether it has more than a few dozen values.
    pub(crate) fn matches_many(
        &mut self,
        trie: &Trie,
        label: &[u8],
        scratch: &mut Vec<u32>,
    ) -> bool {
        const FEW: usize = 32;
        self.run(trie, &[label], |label| label);
        scratch.clear();
        self.sample(trie, 0, FEW, scratch);
        scratch.len() >= FEW
            || self.state.hits.as_slice().iter().any(|hit| hit.values.is_directory())
    }

    #[inline]
    fn append(&self, trie: &Trie, label: usize, values: &mut Vec<u32>) {
        let mut index = self.state.last_hits[label];
        while let Some(hit) = self.state.hits.as_slice().get(index as usize) {
            hit.values.collect(&trie.words, values);
            index = hit.previous;
        }
    }

    /// Appends some of a label's values, in bounded time: about `count`, or those that are cheap.
    #[inline]
    pub(crate) fn sample(&self, trie: &Trie, label: usize, count: usize, values: &mut Vec<u32>) {
        let hit_at = |index: u32| self.state.hits.as_slice().get(index as usize);
        let hits = successors(hit_at(self.state.last_hits[label]), |hit| hit_at(hit.previous));
        for hit in hits.take(count) {
            if values.len() < count && !hit.values.is_directory() {
                hit.values.collect(&trie.words, values);
            }
        }
    }
}

impl State {
    #[inline(always)]
    fn clear(&mut self) {
        self.hits.clear();
        self.matched = 0;
    }

    /// Gives a label one value or none, with no walk.
    #[inline(always)]
    fn set_known(&mut self, label: usize, values: Table) {
        let has_value = !values.is_empty();
        self.last_hits[label] = if has_value { self.hits.len() as u32 } else { NO_HIT };
        self.hits.push_if(has_value, Hit { values, previous: NO_HIT });
        self.sole_hits[label] = values;
        self.matched |= u64::from(has_value) << label;
    }

    #[inline(never)]
    fn fill_cache(&self, cache: &mut MatchCache, labels: u64) {
        for label in bits(labels) {
            let (is_matched, sole) = (self.matched >> label & 1 == 1, self.sole_hits[label]);
            if !is_matched || sole.only().is_some() {
                cache.put(label, if is_matched { sole } else { Table::EMPTY });
            }
        }
    }

    /// Walks for the `labels` in the text.
    #[inline(never)]
    fn run(&mut self, input: Input<'_>, root: Cell, labels: u64) {
        self.visits.clear();
        self.skipped_from.clear();
        let first = Node::read(input.words, root).sole_literal().unwrap_or(root);
        let mut at = 0;
        for label in bits(labels) {
            self.last_hits[label] = NO_HIT;
            self.descend(input, first, Cursor { label: label as u32, at });
            at = self.ends[label];
        }
        let mut next = 0;
        while next < self.visits.len() || self.probes.len() > 0 {
            if self.probes.len() > 0 {
                self.probe(&input);
            }
            let round = next..self.visits.len();
            next = round.end;
            for index in round {
                let (cell, cursor) = self.visits.get(index);
                self.descend(input, cell, cursor);
            }
        }
    }

    /// Visits a node, and those below it that take no look-up to reach. They were mostly made
    /// together, and so share its lines.
    #[inline(always)]
    fn descend(&mut self, input: Input<'_>, cell: Cell, cursor: Cursor) {
        let mut next = Some((cell, cursor));
        while let Some((cell, cursor)) = next {
            next = self.visit(input, cell, cursor);
        }
    }

    /// Queues the branches that the label takes from a node, but for one, which it may return.
    #[inline(always)]
    fn visit(
        &mut self,
        input: Input<'_>,
        cell: Cell,
        mut cursor: Cursor,
    ) -> Option<(Cell, Cursor)> {
        let Input { words, text, .. } = input;
        let (node, end) = (Node::read(words, cell), self.ends[cursor.index()]);
        if node.key_len() > 0 {
            let dot = cursor.at as usize + node.key_len();
            if dot >= end as usize || text.0[dot] != b'.' || !node.key_is_at(words, text, cursor.at)
            {
                return None;
            }
            cursor.at = dot as u32 + 1;
        }
        if cursor.at == end {
            self.hit(node.table(Field::HERE), cursor);
            return None;
        }
        self.hit(node.table(Field::REST), cursor);
        if let Some(junction) = node.table(Field::JUNCTION).only() {
            self.visit_junction(&input, junction, cursor);
        }
        let (any, literals) = (node.table(Field::ANY).only(), node.table(Field::LITERALS));
        match literals.only() {
            Some(child) if any.is_none() => return Some((child, cursor)),
            Some(child) => self.enqueue(words, true, child, cursor),
            None if literals.is_empty() => {}
            None => self.probes.push(Probe { table: literals, cursor, hash: 0, bucket: 0 }),
        }
        Some((any?, cursor.moved_to(text.next_segment(cursor.at))))
    }

    #[inline(never)]
    fn probe(&mut self, &Input { words, text, seed }: &Input<'_>) {
        for probe in self.probes.as_mut_slice() {
            probe.hash = seed.segment(text, probe.cursor.at);
            probe.bucket = probe.table.home(words, probe.hash);
            prefetch(words, probe.bucket as usize);
        }
        for index in 0..self.probes.len() {
            let Probe { cursor, hash, bucket, .. } = self.probes.get(index);
            match Bucket::at(words, bucket).guess(hash) {
                Some((child, is_found)) => self.enqueue(words, is_found, child, cursor),
                None => self.search(words, index),
            }
        }
        self.probes.clear();
    }

    #[cold]
    fn search(&mut self, words: &Words, probe: usize) {
        let Probe { table, cursor, hash, .. } = self.probes.get(probe);
        table.candidates(words, hash, |child| self.enqueue(words, true, child, cursor));
    }

    #[inline(always)]
    fn enqueue(&mut self, words: &Words, is_wanted: bool, cell: Cell, cursor: Cursor) {
        let line = std::hint::select_unpredictable(is_wanted, cell, 0) as usize;
        // A node with a short key spans two lines at most.
        prefetch(words, line);
        prefetch(words, line + 4);
        self.visits.push_if(is_wanted, (cell, cursor));
    }

    #[inline(always)]
    fn hit(&mut self, values: Table, cursor: Cursor) {
        if !values.is_empty() {
            let last = &mut self.last_hits[cursor.index()];
            let previous = std::mem::replace(last, self.hits.len() as u32);
            self.hits.push(Hit { values, previous });
            self.sole_hits[cursor.index()] = if previous == NO_HIT { values } else { Table::EMPTY };
            self.matched |= 1 << cursor.index();
        }
    }

    #[inline(never)]
    fn visit_junction(&mut self, input: &Input<'_>, junction: Cell, cursor: Cursor) {
        let Input { words, text, .. } = *input;
        let junction = Node::read(words, junction);
        if let Some(child) = junction.table(Field::SKIP).only() {
            // An empty last segment is not skipped to.
            let end = self.ends[cursor.index()] - 1;
            let entered = self.skipped_from.entry((cursor.label, child)).or_insert(end);
            let (mut at, until) = (cursor.at, *entered);
            *entered = at.min(until);
            while at < until {
                self.enqueue(words, true, child, cursor.moved_to(at));
                at = text.next_segment(at);
            }
        }
        let next = text.next_segment(cursor.at);
        self.globs.run(input, junction, cursor.at, next - 1);
        for index in 0..self.globs.found.len() {
            self.enqueue(words, true, self.globs.found[index], cursor.moved_to(next));
        }
    }
}
