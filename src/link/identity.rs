//! What tells that a new link may carry on from one that was lost.

use std::net::SocketAddr;

use xxhash_rust::xxh3::xxh3_64;

use crate::feed::FeedList;
use crate::position::escaped;

/// A handshake names this many feeds at most.
const FEEDS_MAX: usize = 1024;

#[derive(Debug, Default)]
pub(crate) struct Identity {
    pub(crate) name: String,
    /// It is new at each start.
    pub(crate) id: String,
    /// A hub's.
    pub(crate) cluster: String,
    /// Where it was dialled.
    pub(crate) address: Option<SocketAddr>,
    /// The [keys](feed_key) of the sequenced feeds that it reads.
    pub(crate) feeds: Vec<u32>,
    /// And of those that it numbers itself, which have no twins.
    pub(crate) other_feeds: Vec<u32>,
    pub(crate) takes_positions: bool,
    /// For a member of this cluster that reads a feed of the same name: whether it started first.
    pub(crate) is_senior_twin: Option<bool>,
}

impl Identity {
    /// Whether it is that server again, perhaps after a restart, or another of that hub's cluster.
    pub(super) fn replaces(&self, other: &Self) -> bool {
        self.name == other.name
            || !self.cluster.is_empty() && self.cluster == other.cluster
            || self.address.is_some() && self.address == other.address
    }

    pub(super) fn reads(&self, feed: &[u8]) -> bool {
        self.feeds.contains(&feed_key(feed))
    }

    /// Whether it has a feed only through a link or a mount, if at all.
    pub(super) fn imports(&self, feed: &[u8]) -> bool {
        !self.reads(feed) && !self.other_feeds.contains(&feed_key(feed))
    }
}

/// Stands for a feed's name, as positions have it.
pub(super) fn feed_key(feed: &[u8]) -> u32 {
    xxh3_64(feed) as u32
}

/// The names of this server's sequenced feeds, as positions have them. No twin has any other.
pub(super) fn sequenced_feeds(feeds: &FeedList) -> impl Iterator<Item = Vec<u8>> {
    shared_feeds(feeds, None).into_iter().map(|name| escaped(&name))
}

/// What this server says of its sequenced feeds in a handshake.
pub(super) fn feed_keys(feeds: &FeedList) -> Vec<u32> {
    sequenced_feeds(feeds).map(|name| feed_key(&name)).take(FEEDS_MAX).collect()
}

/// And of its other feeds.
pub(super) fn other_feed_keys(feeds: &FeedList) -> Vec<u32> {
    let others = feeds.read().into_iter().filter(|feed| !feed.may_have_twins);
    others.map(|feed| feed_key(&escaped(&feed.name))).take(FEEDS_MAX).collect()
}

/// The names of this server's sequenced feeds that a peer reads too, or all of them without one.
pub(crate) fn shared_feeds(feeds: &FeedList, peer: Option<&[u32]>) -> Vec<String> {
    let is_shared =
        |name: &String| peer.is_none_or(|keys| keys.contains(&feed_key(&escaped(name))));
    let sequenced = feeds.read().into_iter().filter(|feed| feed.may_have_twins);
    sequenced.map(|feed| feed.name.clone()).filter(is_shared).collect()
}
