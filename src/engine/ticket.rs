//! The limit on clients.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// The places that are still free.
pub(super) struct Tickets(Arc<AtomicUsize>);

/// A client's place, from its arrival until its slot is free again.
pub(super) struct Ticket(Arc<AtomicUsize>);

impl Tickets {
    pub(super) fn new(places: usize) -> Self {
        Self(Arc::new(places.into()))
    }

    pub(super) fn take(&self) -> Option<Ticket> {
        self.0.fetch_update(Relaxed, Relaxed, |free| free.checked_sub(1)).ok()?;
        Some(Ticket(Arc::clone(&self.0)))
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.0.fetch_add(1, Relaxed);
    }
}
