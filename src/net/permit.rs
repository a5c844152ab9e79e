//! The limit on connections.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// The places that are still free.
#[derive(Clone)]
pub(crate) struct ConnectionLimit(Arc<AtomicUsize>);

/// A connection's place, from its arrival until its slot is free again.
pub(crate) struct ConnectionPermit(Arc<AtomicUsize>);

impl ConnectionLimit {
    pub(crate) fn new(places: usize) -> Self {
        Self(Arc::new(places.into()))
    }

    pub(crate) fn take(&self) -> Option<ConnectionPermit> {
        self.0.fetch_update(Relaxed, Relaxed, |free| free.checked_sub(1)).ok()?;
        Some(ConnectionPermit(Arc::clone(&self.0)))
    }
}

impl Drop for ConnectionPermit {
    fn drop(&mut self) {
        self.0.fetch_add(1, Relaxed);
    }
}
