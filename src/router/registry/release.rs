//! Gives back the memory of a storm of subscriptions, once they have ended.

use super::Registry;
use crate::router::target::Target;
use crate::sys::release::{Atomics, RELEASE_BYTES, release_pages, trim_heap};

/// A smaller fall in the memory of patterns is not worth the work.
const FALL_BYTES_MIN: usize = 4 << 20;

#[allow(unsafe_code)]
// SAFETY: every field of a target is an atomic integer.
unsafe impl Atomics for Target {}

#[derive(Default)]
pub(super) struct Release {
    /// The most that patterns have taken since the last release.
    peak_bytes: usize,
    /// Once this generation is in force, all that the storm took has been recycled.
    generation: Option<u64>,
}

impl Registry {
    /// Before a publication: shrinks the trie and the tables if a storm has ended.
    pub(super) fn begin_release(&mut self) {
        let bytes = self.builder.footprint_bytes() + self.detached.builder.footprint_bytes();
        let peak_bytes = self.release.peak_bytes.max(bytes);
        self.release.peak_bytes = peak_bytes;
        // The work follows what is left, so a fall by a share of the peak has paid for it.
        if peak_bytes - bytes < FALL_BYTES_MIN.max(peak_bytes / 4)
            || self.has_pending_removals()
            || self.is_moving()
        {
            return;
        }
        self.builder.shrink();
        self.detached.builder.shrink();
        (self.removals, self.detached.removals) = Default::default();
        self.groups.shrink();
        self.memberships.shrink();
        for client in self.clients.values_mut() {
            // Not to fit, which could rebuild a large table that is nearly full.
            client.subscriptions.shrink_to(2 * client.subscriptions.len());
            client.copies.shrink();
        }
        self.changed = true;
        let generation = Some(self.retired.published(&self.routing) + 1);
        self.release = Release { peak_bytes: bytes, generation };
    }

    /// After what was retired has been recycled: frees the pages that this has emptied.
    pub(super) fn finish_release(&mut self, in_force: u64) {
        if self.release.generation.take_if(|generation| *generation <= in_force).is_some() {
            for run in self.targets.take_free_runs(RELEASE_BYTES / size_of::<Target>()) {
                release_pages(self.routing.targets.slab(), run);
            }
            trim_heap();
        }
    }
}
