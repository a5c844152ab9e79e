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
    Hubs,
    Name(String),
    Feed(u32),
}

pub(crate) struct Placement(LruCache<Key, usize>);

impl Placement {
    /// One worker decides for all of this server's feeds whether it stands by.
    pub(crate) const TWINS_WORKER: usize = 0;

    pub(crate) fn new() -> Self {
        Self(LruCache::new(KEYS_MAX))
    }

    /// `least_busy` is for a link that is like no other.
    pub(crate) fn worker_for(&mut self, side: Side, peer: &Identity, least_busy: usize) -> usize {
        let feeds = peer.feeds.iter().map(|&key| Key::Feed(key));
        let hubs = (side == Side::Up).then_some(Key::Hubs);
        let keys: Vec<_> =
            hubs.into_iter().chain(feeds).chain([Key::Name(peer.name.clone())]).collect();
        let known = || keys.iter().find_map(|key| self.0.get(key).copied());
        let worker =
            peer.is_senior_twin.map(|_| Self::TWINS_WORKER).or_else(known).unwrap_or(least_busy);
        keys.into_iter().for_each(|key| _ = self.0.insert(key, worker));
        worker
    }
}
