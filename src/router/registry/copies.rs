//! Notices when a client subscribes to one subject again and again.
//!
//! A million such copies would hold a producer up for many milliseconds with their first message,
//! before anyone had measured their cost. So those past a limit begin on the slow path.

use std::collections::HashMap;

pub(super) const COPIES_MAX: u32 = 256;
/// Most clients have fewer subscriptions than this, and so need no table.
const UNCOUNTED: usize = 64;

/// By the hash of the subject.
#[derive(Default)]
pub(super) struct Copies(HashMap<u64, u32, ahash::RandomState>);

impl Copies {
    /// Takes a new subscription of a client that has so many `others`. Returns whether it is past
    /// the limit.
    pub(super) fn add(&mut self, subject: &[u8], others: usize) -> bool {
        if others < UNCOUNTED {
            return false;
        }
        let count = self.0.entry(self.0.hasher().hash_one(subject)).or_default();
        *count += 1;
        *count > COPIES_MAX
    }

    pub(super) fn remove(&mut self, subject: &[u8]) {
        let hash = self.0.hasher().hash_one(subject);
        if let Some(count @ 2..) = self.0.remove(&hash) {
            self.0.insert(hash, count - 1);
        }
    }

    pub(super) fn shrink(&mut self) {
        self.0.shrink_to(2 * self.0.len());
    }
}
