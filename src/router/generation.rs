//! How a producer learns that the control thread may be waiting for it.

use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};

use crate::sys::sync::{AtomicU64, fence};

/// The number of the newest snapshot.
#[derive(Default)]
pub(super) struct Generation(AtomicU64);

impl Generation {
    /// A snapshot that is loaded after this call is no older than the number.
    #[inline]
    pub(super) fn get(&self) -> u64 {
        self.0.load(Acquire)
    }

    /// The control thread calls this after a swap, and before it looks at who holds older ones.
    pub(super) fn set(&self, generation: u64) {
        self.0.store(generation, Release);
        // Pairs with the fence below: either we see that a producer has let go, or it sees this
        // number and wakes us. Without it both can miss, and an answer would never go out.
        fence(SeqCst);
    }

    /// A producer calls this after it has let go of a snapshot, with the number that it
    /// [got](Self::get) before it loaded that.
    #[inline]
    pub(super) fn has_passed(&self, generation: u64) -> bool {
        fence(SeqCst);
        self.get() != generation
    }
}
