//! The feeds whose shared audience this server leaves to a twin.
//!
//! Queue groups, and nats-servers that are members or hubs, cannot tell one twin's messages from
//! another's. They are the **shared audience**, which only the senior twin serves while it is proven to have
//! the same messages.

use std::sync::Arc;

use super::loss::feed_hash;
use crate::history::Offset;
use crate::position::escaped;

/// What producers are to do about one feed.
#[derive(Clone)]
pub(crate) struct Standby {
    /// As positions have it.
    pub(crate) feed: Arc<[u8]>,
    /// As notices' records have it.
    pub(super) feed_hash: u64,
    /// For each track, from where they are to serve the shared audience after all.
    pub(crate) takeover: Option<Arc<[Offset]>>,
}

impl Standby {
    pub(crate) fn new(feed: &str) -> Self {
        Self { feed: escaped(feed).into(), feed_hash: feed_hash(Some(feed)), takeover: None }
    }
}
