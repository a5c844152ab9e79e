//! Keeps the links that may bring the same feed on one worker.
//!
//! Only there can one's messages be told for copies of another's, and only messages that one
//! thread routes keep their order when one link takes over from another.

use hashlink::LruCache;

use super::Identity;
use crate::router::topology::Side;

const KEYS_MAX: usize = 1 << 16;

#[derive(PartialEq, Eq, Hash)]
enum Key {
    Name(String),
    Feed(u32),
}

pub(crate) struct Placement {
    /// Whether this server has routes or hubs, which may bring any feed.
    has_upstream: bool,
    workers: LruCache<Key, usize>,
}

impl Placement {
    /// It has the routes and the hubs that are labelcasts, and decides for which feeds to stand by.
    pub(crate) const FIRST_WORKER: usize = 0;

    pub(crate) fn new(has_upstream: bool) -> Self {
        Self { has_upstream, workers: LruCache::new(KEYS_MAX) }
    }

    /// `least_busy` is for a link that is like no other.
    pub(crate) fn worker_for(&mut self, side: Side, peer: &Identity, least_busy: usize) -> usize {
        if !peer.takes_positions {
            return least_busy;
        }
        if side != Side::Down || self.has_upstream && !peer.feeds.is_empty() {
            return Self::FIRST_WORKER;
        }
        let feeds = peer.feeds.iter().map(|&key| Key::Feed(key));
        let keys: Vec<_> = feeds.chain([Key::Name(peer.name.clone())]).collect();
        let worker =
            keys.iter().find_map(|key| self.workers.get(key).copied()).unwrap_or(least_busy);
        keys.into_iter().for_each(|key| _ = self.workers.insert(key, worker));
        worker
    }
}
