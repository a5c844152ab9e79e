//! What is counted of streams.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use serde::Serialize;

use crate::supervisor::lock;

/// What the store shows of itself. The lock is held only to copy.
#[derive(Default)]
pub(crate) struct StoreStats(Mutex<BTreeMap<Arc<str>, StreamStats>>);

#[derive(Clone, Copy, Serialize)]
pub(crate) struct StreamStats {
    pub(crate) storage: &'static str,
    pub(crate) messages: u64,
    pub(crate) bytes: u64,
    pub(crate) subjects: u64,
    pub(crate) first_seq: u64,
    pub(crate) last_seq: u64,
    pub(crate) consumers: u64,
    pub(crate) missed: u64,
    pub(crate) refused: u64,
    pub(crate) fetched: u64,
    pub(crate) notices: u64,
    pub(crate) failing: bool,
}

impl StoreStats {
    #[cfg(feature = "streams")]
    pub(crate) fn show(&self, name: &str, stats: StreamStats) {
        let mut streams = lock(&self.0);
        match streams.get_mut(name) {
            Some(shown) => *shown = stats,
            None => _ = streams.insert(name.into(), stats),
        }
    }

    #[cfg(feature = "streams")]
    pub(crate) fn hide(&self, name: &str) {
        lock(&self.0).remove(name);
    }

    pub(crate) fn read(&self) -> Vec<(Arc<str>, StreamStats)> {
        lock(&self.0).iter().map(|(name, stats)| (Arc::clone(name), *stats)).collect()
    }
}
