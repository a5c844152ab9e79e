//! How far a subscriber of another server has come, so that it can resume there or on a twin.

use std::time::{Duration, Instant, SystemTime};

use ahash::HashMap;

use super::{Position, Stamp};

/// As many as one `LC-After` may have.
const FEEDS_MAX: usize = 4096;

/// A server names all its feeds within a second. The rest allows for clocks that differ, and for
/// servers that pass the names on.
pub(crate) const NAMING_TIME: Duration = Duration::from_secs(3);
/// What was published this shortly before a break may still have been on its way.
const IN_FLIGHT_TIME: Duration = Duration::from_millis(250);

/// The latest position of each feed.
#[derive(Default)]
pub(crate) struct Bookmarks {
    /// Kept as text, since few are ever handed back.
    by_feed: HashMap<Box<[u8]>, Vec<u8>>,
    has_seen_unplaced: bool,
    /// A new feed that shows before this time, in nanoseconds since 1970, may be older than the
    /// connection.
    doubt_until_ns: u64,
    /// When the server was last heard, before a break that has yet to be resumed.
    away_since: Option<Instant>,
}

impl Bookmarks {
    /// Takes the position of a message, or of a `$LC.position`. Returns whether its feed may have
    /// begun during a break, which leaves no position to resume it from. Only a new feed allocates.
    #[inline]
    pub(crate) fn advance(&mut self, stamp: &Stamp<'_>, is_message: bool) -> bool {
        let Some(text) = self.by_feed.get_mut(stamp.feed()) else {
            let is_its_first = is_message && stamp.is_first();
            return self.insert(stamp.feed(), stamp.position)
                && !is_its_first
                && stamp.received_ns < self.doubt_until_ns;
        };
        text.clear();
        text.extend_from_slice(stamp.position);
        false
    }

    /// Takes a place at which to begin, unless its feed has one.
    pub(crate) fn begin_at(&mut self, position: &Position) {
        if !self.by_feed.contains_key(position.origin().feed()) {
            self.insert(position.origin().feed(), position.to_string().as_bytes());
        }
    }

    /// Takes the end of a connection that had delivered everything until `heard_at`.
    pub(crate) fn interrupt(&mut self, heard_at: Instant) {
        self.away_since.get_or_insert(heard_at);
    }

    /// Takes the `LC-Published` of the answer to a resume, and returns whether that fell in the break.
    pub(crate) fn has_missed_published(&mut self, ago: Option<Duration>) -> bool {
        let away = self.away_since.take().map(|since| since.elapsed() + IN_FLIGHT_TIME);
        ago.zip(away).is_some_and(|(ago, away)| ago <= away)
    }

    /// Call when the positions are handed back.
    pub(crate) fn begin_resume(&mut self) {
        self.doubt_until_ns = if self.is_empty() { 0 } else { u64::MAX };
    }

    /// Call once the server has acted on that.
    pub(crate) fn end_resume(&mut self) {
        if self.doubt_until_ns == u64::MAX {
            let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
            self.doubt_until_ns = (now + NAMING_TIME).as_nanos() as u64;
        }
    }

    /// For a subscriber that goes on from the present, and has said so.
    pub(crate) fn forget_positions(&mut self) {
        self.by_feed.clear();
        (self.doubt_until_ns, self.away_since) = (0, None);
    }

    /// Takes note of a message without a position, such as a published one.
    pub(crate) fn see_unplaced(&mut self) {
        self.has_seen_unplaced = true;
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.by_feed.is_empty()
    }

    /// Whether a resume would fetch every kind of message that has been seen.
    pub(crate) fn cover_everything(&self) -> bool {
        !self.is_empty() && !self.has_seen_unplaced
    }

    /// In the order of the feeds' names.
    pub(crate) fn positions(&self) -> Vec<Position> {
        let mut texts: Vec<_> = self.by_feed.values().collect();
        texts.sort();
        texts.into_iter().filter_map(|text| str::from_utf8(text).ok()?.parse().ok()).collect()
    }

    #[cold]
    fn insert(&mut self, feed: &[u8], text: &[u8]) -> bool {
        let parses = str::from_utf8(text).is_ok_and(|text| text.parse::<Position>().is_ok());
        if !parses || self.by_feed.len() == FEEDS_MAX {
            self.see_unplaced();
            return false;
        }
        self.by_feed.insert(feed.into(), text.into());
        true
    }
}
