//! The messages of one track that one selection has matched, kept once for all its members.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, HashMap};
use std::ops::Range;

use smallvec::SmallVec;

pub(super) use super::segment::Totals;
use super::segment::{Entry, Segment};
use crate::history::{Offset, Track};
use crate::router::message::Message;

/// Most are short enough to be compared without another cache miss.
type Label = SmallVec<[u8; 32]>;
/// What the map and the allocator add to one.
const LABEL_OVERHEAD_BYTES: usize = 96;
/// A larger log gives its pages back as it is trimmed. The allocator would do that for all of them
/// at once, and stop the thread for milliseconds.
const LARGE_BYTES: usize = 2 << 20;

pub(super) struct Log {
    pub(super) track: Track,
    pub(super) totals: Totals,
    /// Each by an index that is above its own entries', and not above the next segment's.
    full: BTreeMap<u64, Segment>,
    last: Segment,
    /// If it conflates: the index of each label's one entry.
    latest: Option<HashMap<Label, u64, ahash::RandomState>>,
    /// How many entries it holds, and the size of their frames.
    pub(super) entries: u64,
    pub(super) bytes: usize,
    pub(super) memory: usize,
    needs: Needs,
    /// Where trimming goes on.
    trimmed_to: u64,
}

/// What the present sweep has found that members need.
#[derive(Default)]
struct Needs {
    /// All from this entry on.
    from: u64,
    /// The spans of those that have left, and the end of those that trimming has reached.
    spans: BinaryHeap<Reverse<(u64, u64)>>,
    spanned_to: u64,
}

impl Needs {
    /// The indexes must come in order.
    fn include(&mut self, index: u64) -> bool {
        while let Some(&Reverse((_, end))) = self.spans.peek().filter(|it| it.0.0 <= index) {
            self.spans.pop();
            self.spanned_to = self.spanned_to.max(end);
        }
        index >= self.from || index < self.spanned_to
    }
}

impl Log {
    pub(super) fn new(track: Track, conflates: bool) -> Self {
        let (totals, full, last, needs, entries, bytes, memory, trimmed_to) = Default::default();
        let latest = conflates.then(HashMap::default);
        Self { track, totals, full, last, latest, entries, bytes, memory, needs, trimmed_to }
    }

    /// Whether a message would take an older one's place.
    pub(super) fn would_replace(&self, message: &Message<'_>) -> bool {
        message.reply.is_empty()
            && self.latest.as_ref().is_some_and(|it| it.contains_key(message.label))
    }

    pub(super) fn store(&mut self, message: &Message<'_>, offset: Offset) {
        let index = self.totals.matched;
        // Each request is owed its own answer, so none replaces another.
        if let Some(latest) = self.latest.as_mut().filter(|_| message.reply.is_empty()) {
            if let Some(old) = latest.get_mut(message.label) {
                let old = std::mem::replace(old, index);
                self.shorten(old, |segment, _| segment.remove(old));
                self.entries -= 1;
            } else {
                latest.insert(message.label.into(), index);
                self.memory += message.label.len() + LABEL_OVERHEAD_BYTES;
            }
        }
        self.memory -= self.last.memory();
        if !self.last.has_room_for(message) {
            let next = self.last.successor();
            let mut full = std::mem::replace(&mut self.last, next);
            if full.bytes * 2 < full.memory() {
                full.shrink_to_fit();
            }
            self.memory += full.memory();
            self.full.insert(index, full);
        }
        let after = self.last.push(self.totals, offset, message).after();
        self.bytes += (after.bytes - self.totals.bytes) as usize;
        self.memory += self.last.memory();
        (self.totals, self.entries) = (after, self.entries + 1);
    }

    pub(super) fn first_in(&self, range: Range<u64>) -> Option<Entry<'_>> {
        let full = self.full.range(range.start + 1..).map(|(_, segment)| segment);
        let first = full.chain([&self.last]).find_map(|segment| segment.first_from(range.start));
        first.filter(|entry| entry.before.matched < range.end)
    }

    /// Says that a member needs the entries from this one on, or else only up to its end.
    pub(super) fn keep(&mut self, from: u64, end: Option<u64>) {
        match end {
            Some(end) => self.needs.spans.push(Reverse((from, end))),
            None => self.needs.from = self.needs.from.min(from),
        }
    }

    /// Removes what nobody needs from one more segment. Returns `false` if none is left to look at.
    pub(super) fn trim_segment(&mut self) -> bool {
        if self.trimmed_to >= self.needs.from {
            return false;
        }
        let (mut latest, mut freed, mut removed) = (self.latest.take(), 0, 0);
        self.trimmed_to = self.shorten(self.trimmed_to, |segment, needs| {
            segment.retain(|entry| {
                let is_needed = needs.include(entry.before.matched);
                if let Some(latest) = latest.as_mut().filter(|_| !is_needed)
                    && let Message { label, reply: [], .. } = entry.message()
                {
                    latest.remove(label);
                    freed += label.len() + LABEL_OVERHEAD_BYTES;
                }
                removed += u64::from(!is_needed);
                is_needed
            });
        });
        (self.memory, self.entries) = (self.memory - freed, self.entries - removed);
        self.latest = latest;
        true
    }

    /// Ends a sweep. In the next, the members say again what they need.
    pub(super) fn forget_needs(&mut self) {
        self.needs = Needs { from: self.totals.matched, ..Needs::default() };
        self.trimmed_to = 0;
        if self.bytes == 0 {
            self.memory -= std::mem::take(&mut self.last).memory();
            self.latest.iter_mut().for_each(HashMap::shrink_to_fit);
        }
    }

    /// Has entries removed from the segment that an index belongs to, and returns where that ends.
    fn shorten(&mut self, index: u64, remove: impl FnOnce(&mut Segment, &mut Needs)) -> u64 {
        let full = self.full.range_mut(index + 1..).next().map(|(&end, segment)| (end, segment));
        let is_full = full.is_some();
        let (end, segment) = full.unwrap_or((self.totals.matched, &mut self.last));
        (self.bytes, self.memory) = (self.bytes - segment.bytes, self.memory - segment.memory());
        remove(segment, &mut self.needs);
        if is_full && segment.bytes == 0 {
            let emptied = self.full.remove(&end);
            emptied.filter(|_| self.memory > LARGE_BYTES).into_iter().for_each(Segment::release);
            return end;
        }
        if segment.compact() && is_full {
            segment.shrink_to_fit();
        }
        (self.bytes, self.memory) = (self.bytes + segment.bytes, self.memory + segment.memory());
        end
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[derive(Clone, Debug)]
    enum Action {
        Store {
            label: u8,
            payload_bytes: usize,
            is_request: bool,
        },
        Skip,
        /// Each is in hundredths of what has matched.
        Sweep {
            from: u64,
            spans: Vec<(u64, u64)>,
        },
    }

    fn action() -> impl Strategy<Value = Action> {
        let payload_bytes = prop_oneof![20 => 0..12_000usize, 1 => 60_000..150_000usize];
        let store = (0..40u8, payload_bytes, prop::bool::weighted(0.1));
        let sweep = (0..=100u64, prop::collection::vec((0..100u64, 0..30u64), 0..3));
        prop_oneof![
            40 => store.prop_map(|(label, payload_bytes, is_request)| {
                Action::Store { label, payload_bytes, is_request }
            }),
            4 => Just(Action::Skip),
            1 => sweep.prop_map(|(from, spans)| Action::Sweep { from, spans }),
        ]
    }

    fn sweep(log: &mut Log, from: u64, spans: &[Range<u64>]) {
        log.forget_needs();
        log.keep(from, None);
        spans.iter().for_each(|span| log.keep(span.start, Some(span.end)));
        while log.trim_segment() {}
        log.forget_needs();
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 64,
            rng_seed: prop::test_runner::RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        #[test]
        fn a_log_holds_what_a_map_would_in_memory_that_follows_its_size(
            conflates: bool,
            actions in prop::collection::vec(action(), 0..300),
        ) {
            let (mut log, mut model) = (Log::new(0, conflates), BTreeMap::new());
            for action in actions {
                let index = log.totals.matched;
                match action {
                    Action::Store { label, payload_bytes, is_request } => {
                        let payload = vec![index as u8; payload_bytes];
                        let reply: &[u8] = if is_request { b"inbox" } else { b"" };
                        log.store(&Message { reply, ..Message::plain(&[label], &payload) }, index);
                        if conflates && !is_request {
                            model.retain(|_, (old, was_request, _)| *old != label || *was_request);
                        }
                        model.insert(index, (label, is_request, payload));
                    }
                    Action::Skip => log.totals.matched += 1,
                    Action::Sweep { from, spans } => {
                        let at = |hundredths| index * hundredths / 100;
                        let span = |&(start, length)| at(start)..at(start + length);
                        let spans: Vec<_> = spans.iter().map(span).collect();
                        sweep(&mut log, at(from), &spans);
                        model.retain(|it, _| *it >= at(from) || spans.iter().any(|s| s.contains(it)));
                    }
                }
                prop_assert_eq!(log.entries, model.len() as u64);
                prop_assert!(log.memory <= 3 * log.bytes + (300 << 10));
            }
            let end = log.totals.matched;
            for start in 0..=end {
                let found = log.first_in(start..end).map(|it| (it.offset, it.message().payload));
                let expected = model.range(start..).next().map(|(&at, it)| (at, &it.2[..]));
                prop_assert_eq!(found, expected);
            }
            sweep(&mut log, end, &[]);
            prop_assert_eq!((log.bytes, log.memory), (0, 0));
        }
    }
}
