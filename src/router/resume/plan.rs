//! Which of the history's messages a resume is owed, feed by feed.

use std::sync::Arc;

use super::feed_plan::{FeedPlan, Search, State, notice};
use super::fetch::Page;
use crate::history::{Cursor, Entry, Offset, Track};
use crate::position::{self, Origin, Position};
use crate::ring::LossCause;
use crate::router::loss::LossNotice;
use crate::router::progress::Board;
use crate::router::table::RoutingTable;
use crate::router::topology::Location;
use crate::router::trie::Trie;
use crate::sys::clock::Time;
use crate::sys::memory::equal_short;

/// In place of a track: a page from a linked server.
pub(super) const FETCHED: Track = Track::MAX;

/// Where a message stands to a resume.
pub(super) enum Owed<'a> {
    No,
    /// If the queue matches it.
    Yes,
    /// If this trie of the queue's has it for the request's patterns alone.
    IfNamed(&'a Trie),
    /// If it has it for any other.
    IfOther(&'a Trie),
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
        let mut earlier = std::mem::take(&mut self.feeds);
        for (position, is_local) in positions {
            let same = earlier.iter().position(|it| it.feed() == position.origin().feed());
            let starts =
                same.map_or_else(|| self.starts.clone(), |it| earlier.swap_remove(it).starts);
            self.feeds.push_mut(FeedPlan::new(position, is_local, starts)).named.clone_from(&named);
        }
        // The page that it waits for has the number of the last request.
        earlier
            .iter_mut()
            .filter(|it| matches!(it.state, State::Asked))
            .for_each(FeedPlan::start_over);
        self.feeds.append(&mut earlier);
    }

    /// Whether producers may serve it from now on, once it has read to the heads.
    pub(super) fn is_settled(&self, board: &Board) -> bool {
        self.feeds.iter().all(|feed| feed.is_placed() && !feed.awaits_link(board))
    }

    /// Whether linked servers have said what they cannot give.
    pub(super) fn has_heard(&self) -> bool {
        self.feeds.iter().all(|feed| feed.has_heard)
    }

    /// Whether more is known to be on its way from a linked server.
    pub(super) fn is_fetching(&self, now: Time) -> bool {
        self.feeds.iter().any(|feed| match feed.state {
            State::Due(at) => at <= now,
            State::Asked | State::Fetched(..) => true,
            State::Waiting | State::Placed { .. } => false,
        })
    }

    /// The position after which to ask for a page now. It waits for one page at a time.
    pub(super) fn next_fetch(&mut self, now: Time) -> Option<Position> {
        if self.feeds.iter().any(|feed| matches!(feed.state, State::Asked)) {
            return None;
        }
        let due =
            self.feeds.iter_mut().filter(|it| matches!(it.state, State::Due(at) if at <= now));
        let feed = due.min_by_key(|feed| feed.has_heard)?;
        feed.state = State::Asked;
        Some(feed.position.clone())
    }

    /// Returns the page's notice.
    pub(super) fn add_page(&mut self, mut page: Page) -> Option<LossNotice<'static>> {
        let feed = self.feeds.iter_mut().find(|feed| matches!(feed.state, State::Asked))?;
        let notice = page.notice.take();
        (feed.state, feed.has_heard) = (State::Fetched(Box::new(page), 0), true);
        notice
    }

    pub(super) fn has_page(&self) -> bool {
        self.feeds.iter().any(|feed| matches!(feed.state, State::Fetched(..)))
    }

    /// Lends a page, with its feed and how much of it has been served.
    pub(super) fn take_page(&mut self) -> Option<(usize, Box<Page>, usize)> {
        let index = self.feeds.iter().position(|feed| matches!(feed.state, State::Fetched(..)))?;
        let State::Fetched(page, served) =
            std::mem::replace(&mut self.feeds[index].state, State::Asked)
        else {
            return None;
        };
        Some((index, page, served))
    }

    /// Takes it back, with the position and time of the last message that has been served of it.
    pub(super) fn return_page(
        &mut self,
        (index, page, served): (usize, Box<Page>, usize),
        last: Option<(Position, u64)>,
    ) {
        self.settle();
        let feed = &mut self.feeds[index];
        if let Some(last) = last {
            feed.position = last.0.clone();
            feed.floor = Some(last);
        }
        if served < page.frames.len() {
            feed.state = State::Fetched(page, served);
        } else if feed.end_page(page.end, Time::now()) {
            feed.state = State::Placed { track: FETCHED };
            rewind(&mut self.cursors, &feed.starts);
        }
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
            rewind(&mut self.cursors, &feed.starts);
        }
        notices
    }

    /// Makes it owed the feeds that it has no position of from a time on. Returns notices for those
    /// that it cannot have all of.
    pub(super) fn go_back(
        &mut self,
        link: Location,
        since: Time,
        search: &Search<'_>,
    ) -> Vec<LossNotice<'static>> {
        let mut notices = Vec::new();
        for latest in (0..self.starts.len()).flat_map(|track| search.board.feeds_in(track)) {
            let origin = latest.position.origin();
            if latest.read_at < since || self.has_feed(origin.feed()) {
                continue;
            }
            if !RoutingTable::is_feed_track(latest.track) {
                // Its supplier's history is searched by position alone.
                let is_others = latest.via.reaches(link);
                notices.extend(is_others.then(|| notice(LossCause::Expired, &latest.position)));
                continue;
            }
            let mut ends = search.index.ends().into_iter();
            let is_indexed = ends.any(|it| it.0 == latest.track && it.1.offset() >= latest.end);
            notices.extend(self.add_since(
                origin.numbering,
                latest.track,
                is_indexed,
                since,
                search,
            ));
        }
        // The board may be behind the index, as well as ahead of it.
        for (numbering, track) in search.index.feeds_since(since) {
            if RoutingTable::is_feed_track(track) && !self.has_feed(position::feed_of(numbering)) {
                notices.extend(self.add_since(numbering, track, true, since, search));
            }
        }
        notices
    }

    fn has_feed(&self, feed: &[u8]) -> bool {
        self.feeds.iter().any(|it| it.feed() == feed)
    }

    /// The same for one of this server's own feeds. Unless its last message `is_indexed`, they may
    /// all lie beyond the index, and so after the request.
    fn add_since(
        &mut self,
        numbering: &[u8],
        track: Track,
        is_indexed: bool,
        since: Time,
        search: &Search<'_>,
    ) -> Option<LossNotice<'static>> {
        let starts = search.index.starts_since(position::feed_of(numbering), since);
        let is_whole = since + search.history_age >= search.now
            && search.index.history().is_whole_since(track, since)
            && !(is_indexed && starts.is_empty());
        let position = Position::new(Origin { numbering, ..Origin::NONE }, None);
        let plan = self.feeds.push_mut(FeedPlan::placed(position, track, self.starts.clone()));
        for (track, cursor) in starts {
            plan.starts[track] = cursor.offset();
            if cursor.offset() < self.cursors[track].offset() {
                self.cursors[track] = cursor;
            }
        }
        (!is_whole).then(|| notice(LossCause::Expired, &plan.position))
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
            let mut feeds = self.feeds.iter_mut();
            match feeds.find(|it| it.feed() == latest.position.origin().feed()) {
                Some(feed) if matches!(feed.state, State::Placed { track: FETCHED }) => {
                    feed.start_over()
                }
                None if self.starts[track] < to.min(latest.end) => {
                    notices.push(notice(LossCause::Expired, &latest.position))
                }
                _ => {}
            }
        }
        for feed in &mut self.feeds {
            if matches!(feed.state, State::Placed { track: own } if own == track)
                && feed.starts[track] < to
            {
                feed.start_over();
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
            named if track == FETCHED => named.as_deref().map_or(Owed::Yes, Owed::IfNamed),
            _ if !feed.has_begun(track, entry) => Owed::No,
            Some(named) if feed.has_fetched(origin) && is_muted => Owed::IfOther(named),
            _ if feed.has_fetched(origin) => Owed::No,
            Some(named) if !is_muted || entry.offset < feed.whole_from[track] => {
                Owed::IfNamed(named)
            }
            _ => Owed::Yes,
        }
    }

    /// Notes a message that it has been given, after [`owed`](Self::owed) for the same.
    #[inline]
    pub(super) fn delivered(&mut self, track: Track, origin: Origin<'_>, check: u32) {
        match self.find(&origin).map(|index| &mut self.feeds[index]) {
            Some(feed) if track == FETCHED || feed.has_fetched(&origin) => {}
            Some(feed) => {
                feed.position.set(origin, Some(check));
                (feed.state, feed.floor) = (State::Placed { track }, None);
            }
            None => {
                let position = Position::new(origin, Some(check));
                self.feeds.push(FeedPlan::placed(position, track, self.starts.clone()));
            }
        }
    }

    /// A notice of the history as it is owed, if it is.
    pub(super) fn owed_notice<'a>(
        &self,
        track: Track,
        entry: &Entry<'_>,
        notice: &LossNotice<'a>,
    ) -> Option<LossNotice<'a>> {
        let name = notice.feed_key();
        let Some(feed) = self.feeds.iter().find(|feed| Some(feed.feed()) == name.as_deref()) else {
            let is_owed = entry.is_since(self.generation) && entry.offset >= self.starts[track];
            return is_owed.then(|| notice.clone());
        };
        let notice = feed.has_begun(track, entry).then(|| notice.clone())?;
        if feed.has_fetched_notice(&notice) {
            None
        } else if feed.starts[track] == entry.offset {
            notice.after(&feed.position)
        } else {
            Some(notice)
        }
    }

    #[inline]
    fn find(&mut self, origin: &Origin<'_>) -> Option<usize> {
        let is_latest =
            |it: &FeedPlan| equal_short(it.position.origin().numbering, origin.numbering);
        if !self.feeds.get(self.latest).is_some_and(is_latest) {
            self.latest = self.feeds.iter().position(|it| it.feed() == origin.feed())?;
        }
        Some(self.latest)
    }

    /// Says that it has had what lies before its cursors, so that they may go back for one feed.
    fn settle(&mut self) {
        let placed = self.feeds.iter_mut().filter(|feed| feed.is_placed());
        for starts in placed.map(|feed| &mut feed.starts).chain([&mut self.starts]) {
            for (start, cursor) in starts.iter_mut().zip(&self.cursors) {
                *start = cursor.offset().max(*start);
            }
        }
    }
}

fn rewind(cursors: &mut [Cursor], starts: &[Offset]) {
    for (cursor, &start) in cursors.iter_mut().zip(starts) {
        *cursor = cursor.moved_to(cursor.offset().min(start));
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::history::{Fields, History, Index, Record, Retention, Writer};
    use crate::ring::Mark;
    use crate::router::Message;
    use crate::router::progress::Progress;

    #[test]
    fn a_feed_that_has_just_begun_is_owed_whole_whether_the_board_or_the_index_is_ahead() {
        for (is_on_board, is_indexed) in [(true, true), (true, false), (false, true)] {
            let (age, since) = (Duration::from_secs(30), Time::now());
            let history = Arc::new(History::new(Retention::new(age, 1 << 20), 2).unwrap());
            let (mut writer, board) = (Writer::new(Arc::clone(&history), 0), Board::new(2));
            let origin = Origin { numbering: b"f S", sequence: 1, received_ns: 0 };
            writer.set_time(since);
            writer.set_origin(origin, 0);
            let fields = Fields { label: b"a", reply: b"", headers: b"", payload: b"" };
            let offset = writer.append(Record::Message(fields), 0).unwrap();
            writer.set_routed(Cursor::at(writer.end()));
            writer.commit();

            let mut progress = Progress::default();
            let message = Message { origin, ..Message::plain(b"a", b"") };
            progress.now = since;
            progress.note(&message, (Mark { track: 0, offset: offset + 1 }, Location::LOCAL), None);
            assert!(!is_on_board || progress.show(&board));
            // The request came after what is indexed, and before the rest.
            let heads = if is_indexed { history.heads() } else { vec![0, 0] };
            let index = &mut Index::new(Arc::clone(&history), 0..2);
            while index.advance(&heads, since) {}

            let mut plan = Plan::new(1, &heads);
            let search = Search { index, board: &board, history_age: age, now: since };
            assert!(plan.go_back(Location::LOCAL, since, &search).is_empty());
            assert!(plan.cursors[0].offset() <= offset && plan.feeds[0].starts[0] <= offset);
        }
    }
}
