//! The memory that patterns take, so that one is refused before an allocation can fail.

use crate::label::Step;
use crate::sys::memory::Slab;

/// What the owner of a trie keeps beside each pattern, at most: its entries in hash tables that
/// have just doubled, its target, and the allocator's headers.
const PATTERN_BYTES: usize = 256;
/// The growth between two looks at the address space.
const PROBE_STEP_BYTES: usize = 256 << 10;
/// Left for the rest of the process, and for a step in which each allocation takes a page.
const SPARE_BYTES: usize = 16 << 20;

pub(super) struct Footprint {
    pub(super) bytes_max: usize,
    /// Outside the trie's array.
    heap_bytes: usize,
    /// The total up to which there is known to be address space.
    probed_bytes: usize,
}

impl Footprint {
    pub(super) fn new() -> Self {
        Self { bytes_max: usize::MAX, heap_bytes: 0, probed_bytes: PROBE_STEP_BYTES }
    }

    pub(super) fn charge(&mut self, bytes: usize) {
        self.heap_bytes += bytes;
    }

    pub(super) fn refund(&mut self, bytes: usize) {
        self.heap_bytes -= bytes;
    }

    pub(super) fn heap_bytes(&self) -> usize {
        self.heap_bytes
    }

    /// Address space that has been given back may go to others.
    pub(super) fn forget_probes(&mut self) {
        self.probed_bytes = PROBE_STEP_BYTES;
    }

    /// `next_array_bytes` is what the trie would map if it outgrew its array.
    pub(super) fn has_room(&mut self, trie_bytes: usize, next_array_bytes: usize) -> bool {
        let bytes = trie_bytes + self.heap_bytes;
        // Only the kernel knows what `ulimit` and strict overcommit leave. A hash table that
        // doubles needs its new memory all at once.
        let can_map =
            || Slab::<u8>::zeroed(SPARE_BYTES + self.heap_bytes + next_array_bytes).is_ok();
        if bytes >= self.probed_bytes && bytes < self.bytes_max && can_map() {
            self.probed_bytes = bytes + PROBE_STEP_BYTES;
        }
        bytes < self.probed_bytes.min(self.bytes_max)
    }
}

/// What one alternative of a pattern takes outside the trie, with its text.
pub(super) fn bytes_beside(steps: &[Step]) -> usize {
    let text_bytes = |step: &Step| match step {
        Step::Literal(segment) => segment.len() + 1,
        Step::Glob(glob) => glob.as_bytes().len() + 1,
        _ => 2,
    };
    PATTERN_BYTES + steps.iter().map(text_bytes).sum::<usize>()
}
