//! Which of the history's messages a resume is owed, feed by feed.

use std::sync::Arc;
use std::time::Duration;

use crate::history::{Cursor, Entry, Index, Offset, Place, Starts, Track};
use crate::position::{Origin, Position};
use crate::ring::LossCause;
use crate::router::loss::LossNotice;
use crate::router::progress::Board;
use crate::router::table::RoutingTable;
use crate::router::trie::Trie;
use crate::sys::clock::Time;

/// A twin lags by far less. A server that is still behind has heard a sender that began again.
const WAIT_MAX: Duration = Duration::from_secs(10);

/// What a search for positions works with.
pub(super) struct Search<'a> {
    pub(super) index: &'a mut Index,
    pub(super) board: &'a Board,
    pub(super) history_age: Duration,
    pub(super) now: Time,
}

/// Where a message stands to a resume.
pub(super) enum Owed<'a> {
    No,
    /// If the queue matches it.
    Yes,
    /// If this trie of the queue's has it for the request's patterns alone.
    IfNamed(&'a Trie),
}

enum State {
    Waiting { since: Time, withholds_since: Option<Time> },
    Placed { track: Track },
}

struct FeedPlan {
    /// The one that was given, and then that of the last message delivered.
    position: Position,
    /// Only the history of a feed that this server reads is known to be whole.
    is_local: bool,
    state: State,
    /// For each track, where it is owed something.
    starts: Box<[Offset]>,
    /// And where that is so for all of the queue's patterns.
    whole_from: Box<[Offset]>,
    named: Option<Arc<Trie>>,
}

pub(super) struct Plan {
    /// From this generation on, producers have served it nothing that has a position.
    generation: u64,
    feeds: Vec<FeedPlan>,
    /// The one that the last message was of.
    latest: usize,
    /// For each track, where it is owed something of any other feed.
    starts: Box<[Offset]>,
    /// How far it has read each track.
    pub(super) cursors: Box<[Cursor]>,
    /// All tracks, those in which a feed begins before those in which it goes on.
    pub(super) order: Vec<Track>,
}

impl Plan {
    pub(super) fn new(generation: u64, heads: &[Offset]) -> Self {
        Self {
            generation,
            feeds: Vec::new(),
            latest: 0,
            starts: heads.into(),
            cursors: heads.iter().copied().map(Cursor::at).collect(),
            order: (0..heads.len()).collect(),
        }
    }

    /// Takes a request's positions, which then wait to be [placed](Self::place).
    pub(super) fn add(&mut self, positions: Vec<(Position, bool)>, named: Option<Arc<Trie>>) {
        self.settle();
        let (since, mut earlier) = (Time::now(), std::mem::take(&mut self.feeds));
        for (position, is_local) in positions {
            let same = earlier.iter().position(|it| it.feed() == position.origin().feed());
            let starts =
                same.map_or_else(|| self.starts.clone(), |it| earlier.swap_remove(it).starts);
            self.feeds.push(FeedPlan {
                position,
                is_local,
                state: State::Waiting { since, withholds_since: None },
                whole_from: starts.clone(),
                starts,
                named: named.clone(),
            });
        }
        self.feeds.append(&mut earlier);
    }

    pub(super) fn is_waiting(&self) -> bool {
        self.feeds.iter().any(|feed| matches!(feed.state, State::Waiting { .. }))
    }

    /// Looks for the positions that wait, and goes back to those that it finds. Returns the notices
    /// of what cannot be had.
    pub(super) fn place(
        &mut self,
        search: &mut Search<'_>,
        waits: bool,
    ) -> Vec<LossNotice<'static>> {
        self.settle();
        let mut notices = Vec::new();
        for feed in &mut self.feeds {
            let Some(starts) = feed.place(search, waits, &mut notices) else { continue };
            for &(track, cursor) in starts.iter().rev() {
                feed.starts[track] = cursor.offset();
                self.order.retain(|&other| other != track);
                self.order.insert(0, track);
                if cursor.offset() < self.cursors[track].offset() {
                    self.cursors[track] = cursor;
                }
            }
            feed.state = State::Placed { track: self.order[0] };
            for (cursor, &start) in self.cursors.iter_mut().zip(&feed.starts) {
                *cursor = cursor.moved_to(cursor.offset().min(start));
            }
        }
        notices
    }

    /// Makes it owed the feeds that it has no position of from a time on. Returns notices for those
    /// that it cannot have all of.
    pub(super) fn go_back(&mut self, since: Time, search: &Search<'_>) -> Vec<LossNotice<'static>> {
        let is_kept = since + search.history_age >= search.now;
        let mut notices = Vec::new();
        for latest in (0..self.starts.len()).flat_map(|track| search.board.feeds_in(track)) {
            let feed = latest.position.origin().feed();
            if latest.read_at < since
                || !RoutingTable::is_feed_track(latest.track)
                || self.feeds.iter().any(|it| it.feed() == feed)
            {
                continue;
            }
            let starts = search.index.starts_since(feed, since);
            if !is_kept || starts.is_empty() {
                notices.push(notice(LossCause::Expired, &latest.position));
            }
            let mut plan = FeedPlan {
                state: State::Placed { track: latest.track },
                position: Position::new(Origin { sequence: 0, ..latest.position.origin() }, None),
                is_local: true,
                starts: self.starts.clone(),
                whole_from: self.starts.clone(),
                named: None,
            };
            for (track, cursor) in starts {
                plan.starts[track] = cursor.offset();
                if cursor.offset() < self.cursors[track].offset() {
                    self.cursors[track] = cursor;
                }
            }
            self.feeds.push(plan);
        }
        notices
    }

    /// Goes on past a part of a track that has been overwritten. The feeds that it had positions of
    /// wait to be placed again, and it returns notices for the others.
    pub(super) fn skip(
        &mut self,
        track: Track,
        to: Offset,
        board: &Board,
    ) -> Vec<LossNotice<'static>> {
        self.settle();
        let mut notices = Vec::new();
        for latest in board.feeds_in(track) {
            let known = self.feeds.iter().find(|it| it.feed() == latest.position.origin().feed());
            let start = known.map_or(&self.starts, |feed| &feed.starts)[track];
            if known.is_none_or(|feed| !feed.is_local) && start < to.min(latest.end) {
                notices.push(LossNotice {
                    messages: None,
                    ..notice(LossCause::Expired, &latest.position)
                });
            }
        }
        for feed in &mut self.feeds {
            let is_here = matches!(feed.state, State::Placed { track: own } if own == track);
            if is_here && feed.is_local && feed.starts[track] < to {
                feed.state = State::Waiting { since: Time::now(), withholds_since: None };
            }
            feed.starts[track] = feed.starts[track].max(to);
        }
        self.cursors[track] = Cursor::at(to);
        notices
    }

    #[inline]
    pub(super) fn owed(
        &mut self,
        track: Track,
        entry: &Entry<'_>,
        origin: &Origin<'_>,
    ) -> Owed<'_> {
        let is_muted = entry.is_since(self.generation);
        let Some(index) = self.find(origin) else {
            return if is_muted && entry.offset >= self.starts[track] {
                Owed::Yes
            } else {
                Owed::No
            };
        };
        let feed = &self.feeds[index];
        match &feed.named {
            _ if !feed.has_begun(track, entry) => Owed::No,
            Some(named) if !is_muted || entry.offset < feed.whole_from[track] => {
                Owed::IfNamed(named)
            }
            _ => Owed::Yes,
        }
    }

    /// Notes a message that it has been given, after [`owed`](Self::owed) for the same.
    #[inline]
    pub(super) fn delivered(
        &mut self,
        (track, is_local): (Track, bool),
        origin: Origin<'_>,
        check: u32,
    ) {
        match self.find(&origin).map(|index| &mut self.feeds[index]) {
            Some(feed) => {
                feed.position.set(origin, Some(check));
                feed.state = State::Placed { track };
            }
            None => self.feeds.push(FeedPlan {
                position: Position::new(origin, Some(check)),
                is_local,
                state: State::Placed { track },
                starts: self.starts.clone(),
                whole_from: self.starts.clone(),
                named: None,
            }),
        }
    }

    /// A notice of the history as it is owed, if it is.
    pub(super) fn owed_notice<'a>(
        &self,
        track: Track,
        entry: &Entry<'_>,
        notice: &LossNotice<'a>,
    ) -> Option<LossNotice<'a>> {
        let is_its = |feed: &&FeedPlan| {
            let (mount, name) = feed.position.mount_and_feed();
            (&notice.mount, &notice.feed) == (&mount, &Some(name))
        };
        let Some(feed) = self.feeds.iter().find(is_its) else {
            let is_owed = entry.is_since(self.generation) && entry.offset >= self.starts[track];
            return is_owed.then(|| notice.clone());
        };
        let mut notice = feed.has_begun(track, entry).then(|| notice.clone())?;
        // This server's gap may begin with numbers that the client has had from its twin.
        let is_same = notice.session.as_deref().is_some_and(|it| feed.position.has_session(it));
        if let (true, Some(first), Some(messages)) =
            (is_same, &mut notice.first, &mut notice.messages)
            && let Some(had) =
                feed.position.sequence().checked_sub(*first).filter(|it| it < messages)
            && feed.starts[track] == entry.offset
        {
            (*first, *messages) = (*first + had + 1, *messages - had - 1);
        }
        (notice.messages != Some(0)).then_some(notice)
    }

    #[inline]
    fn find(&mut self, origin: &Origin<'_>) -> Option<usize> {
        let is_latest = |it: &FeedPlan| it.position.origin().numbering == origin.numbering;
        if !self.feeds.get(self.latest).is_some_and(is_latest) {
            self.latest = self.feeds.iter().position(|it| it.feed() == origin.feed())?;
        }
        Some(self.latest)
    }

    /// Says that it has had what lies before its cursors, so that they may go back for one feed.
    fn settle(&mut self) {
        let placed = self.feeds.iter_mut().filter(|it| matches!(it.state, State::Placed { .. }));
        for starts in placed.map(|feed| &mut feed.starts).chain([&mut self.starts]) {
            for (start, cursor) in starts.iter_mut().zip(&self.cursors) {
                *start = cursor.offset().max(*start);
            }
        }
    }
}

impl FeedPlan {
    fn feed(&self) -> &[u8] {
        self.position.origin().feed()
    }

    #[inline]
    fn has_begun(&self, track: Track, entry: &Entry<'_>) -> bool {
        matches!(self.state, State::Placed { .. }) && entry.offset >= self.starts[track]
    }

    /// `None` unless it stops waiting now. No starts mean that it goes on from its request.
    fn place(
        &mut self,
        search: &mut Search<'_>,
        waits: bool,
        notices: &mut Vec<LossNotice<'static>>,
    ) -> Option<Starts> {
        let State::Waiting { since, withholds_since } = &mut self.state else { return None };
        let (position, now) = (&self.position, search.now);
        let place = match self.is_local.then(|| search.index.place(position, now)) {
            Some(Place::Empty) => place_by_board(position, search),
            place => place.unwrap_or(Place::Unknown),
        };
        let reset = || notice(LossCause::Reset, position);
        let (notice, starts) = match place {
            Place::Found(starts) => (None, starts),
            Place::Ambiguous(starts) => (Some(reset()), starts),
            Place::Expired { kept_from, starts } => {
                let first = position.sequence() + 1;
                let (first, messages) = (Some(first), Some(kept_from - first));
                (
                    Some(LossNotice { first, messages, ..notice(LossCause::Expired, position) }),
                    starts,
                )
            }
            Place::Unknown => (Some(reset()), Vec::new()),
            Place::Ahead if !waits => (None, Vec::new()),
            Place::Ahead | Place::Empty => {
                search.index.last_read_at(position.origin().feed()).filter(|last| last > since)?;
                let patience = WAIT_MAX.min(search.history_age / 2);
                (*withholds_since.get_or_insert(now) + patience <= now).then_some(())?;
                (Some(reset()), Vec::new())
            }
        };
        notices.extend(notice);
        Some(starts)
    }
}

/// For a feed that has been quiet for so long that only its last position is left.
fn place_by_board(position: &Position, search: &Search<'_>) -> Place {
    let (ends, feed) = (search.index.ends(), position.origin().feed());
    // One that the index has yet to reach is not gone.
    let latest = ends.iter().find_map(|&(track, end)| {
        let mut feeds = search.board.feeds_in(track).into_iter();
        let found = feeds.find(|it| it.position.origin().feed() == feed && it.end <= end.offset());
        Some((found?.position, vec![(track, end)]))
    });
    let Some((latest, starts)) = latest else { return Place::Empty };
    match position.sequence().cmp(&latest.sequence()) {
        _ if !position.may_be_of(latest.origin().numbering) => Place::Unknown,
        std::cmp::Ordering::Greater => Place::Ahead,
        std::cmp::Ordering::Less => {
            Place::Expired { kept_from: latest.sequence().saturating_add(1), starts }
        }
        _ if position.check().is_some_and(|check| Some(check) != latest.check()) => Place::Unknown,
        _ => Place::Found(starts),
    }
}

/// One that names a position's feed and session.
fn notice(cause: LossCause, position: &Position) -> LossNotice<'static> {
    let (mount, feed) = position.mount_and_feed();
    LossNotice {
        mount: mount.map(|it| it.into_owned().into()),
        feed: Some(feed.into_owned().into()),
        session: Some(position.session().into_owned().into()),
        ..LossNotice::new(cause, 0)
    }
}
