//! Finds a position in the history.
//!
//! An index is its owner's alone, and follows the history only while that looks for something. So
//! it costs producers nothing, and a thousand searches share one pass.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use ahash::RandomState;

use super::chunks::{History, Offset, Track};
use super::cursor::{Cursor, Item};
use super::reader::Overrun;
use crate::position::{Origin, Position, Scale};
use crate::sys::clock::Time;

/// A step takes a few microseconds.
const STEP_ENTRIES: usize = 512;
const CATCH_UP_STEPS: usize = 8;
/// A search reads one run, so this keeps it short.
const RUN_BYTES_MAX: u64 = 64 << 10;
/// A run expires as a whole, so it covers only this fraction of the history's age.
const RUNS_FOR_EACH_AGE: u32 = 16;

/// Where to read on, in each track that has the feed's later messages. The first comes first.
pub(crate) type Starts = Vec<(Track, Cursor)>;

/// How a position stands to the history.
#[derive(Debug)]
pub(crate) enum Place {
    /// All that follows it is there.
    Found(Starts),
    /// Its sender has sent the same bytes under that number more than once, and this is the last
    /// time. Or else another session has followed before its number came, and this is the end of its own.
    Ambiguous(Starts),
    /// What follows it is there, but for `count` of the sender's numbers.
    Expired { first: u64, count: u64, scale: Scale, starts: Starts },
    /// Its number has yet to come.
    Ahead,
    /// The history has other messages under its number, or only other sessions.
    Unknown,
    /// The history has nothing of its feed.
    Empty,
}

impl Place {
    /// For a position that lies before the oldest message that is left.
    pub(crate) fn before(scale: Scale, sequence: u64, kept_from: u64, starts: Starts) -> Self {
        match scale.numbers_missing(sequence, kept_from) {
            0 => Self::Found(starts),
            count => Self::Expired { first: scale.first_open(sequence), count, scale, starts },
        }
    }

    /// None for a position that it has not found.
    pub(crate) fn into_starts(self) -> Starts {
        match self {
            Self::Found(starts) | Self::Ambiguous(starts) | Self::Expired { starts, .. } => starts,
            Self::Ahead | Self::Unknown | Self::Empty => Vec::new(),
        }
    }
}

/// What the history has under a message's number.
pub(crate) enum Lookup {
    /// That message, which ends here.
    Same(Track, Cursor),
    Differs,
    /// Nothing, though it has higher numbers.
    Passed,
    Unseen,
}

/// Messages of one numbering that lie close together in one chunk, and whose numbers rise.
#[derive(Clone, Copy)]
struct Run {
    track: Track,
    start: Cursor,
    end: Offset,
    first: u64,
    last: u64,
    began: Time,
    ended: Time,
}

#[derive(Default)]
struct Feed {
    /// In the order in which they were read.
    runs: HashMap<Box<[u8]>, VecDeque<Run>, RandomState>,
}

pub(crate) struct Index {
    history: Arc<History>,
    /// How far it has got in each of its tracks.
    cursors: Vec<(Track, Cursor)>,
    feeds: HashMap<Box<[u8]>, Feed, RandomState>,
    next_pruning: Time,
}

impl Index {
    pub(crate) fn new(history: Arc<History>, tracks: impl Iterator<Item = Track>) -> Self {
        let cursors = tracks.map(|track| (track, Cursor::default())).collect();
        Self { history, cursors, feeds: HashMap::default(), next_pruning: Time::default() }
    }

    /// Takes one step towards `heads`, which has a place for every track. Returns `false` if it was
    /// there already.
    pub(crate) fn advance(&mut self, heads: &[Offset], now: Time) -> bool {
        let is_behind = |(track, cursor): &(Track, Cursor)| cursor.offset() < heads[*track];
        let Some(index) = self.cursors.iter().position(is_behind) else { return false };
        if now >= self.next_pruning {
            self.next_pruning = now + self.history.retention.age / RUNS_FOR_EACH_AGE;
            self.feeds.retain(|_, feed| feed.prune(&self.history, now));
        }
        let (track, from) = self.cursors[index];
        self.cursors[index].1 = self.add_some(track, from).unwrap_or(Cursor::at(heads[track]));
        true
    }

    /// Takes a few steps towards the present heads. Returns whether that was enough.
    pub(crate) fn catch_up(&mut self, now: Time) -> bool {
        let heads = self.history.heads();
        (0..CATCH_UP_STEPS).any(|_| !self.advance(&heads, now))
    }

    /// Goes by what it has reached.
    pub(crate) fn look_up(&self, origin: Origin<'_>, check: u32) -> Lookup {
        let runs = self.feeds.get(origin.feed()).and_then(|feed| feed.runs.get(origin.numbering));
        let (Some(runs), sequence, mut differs) = (runs, origin.sequence, false) else {
            return Lookup::Unseen;
        };
        let is_passed = runs.back().is_some_and(|run| origin.lead_over(run.last) < 0);
        // What an earlier round of numbers that wrap had under it proves nothing.
        if origin.scale().wraps() && runs.back().is_some_and(|run| origin.lead_over(run.last) > 0) {
            return Lookup::Unseen;
        }
        for run in runs.iter().rev().filter(|run| (run.first..=run.last).contains(&sequence)) {
            match run.find(&self.history, origin.numbering, sequence) {
                Ok((cursor, Some(own))) if own == check => return Lookup::Same(run.track, cursor),
                found => differs |= matches!(found, Ok((_, Some(_)))),
            }
        }
        match (differs, is_passed) {
            (true, _) => Lookup::Differs,
            (false, true) => Lookup::Passed,
            (false, false) => Lookup::Unseen,
        }
    }

    /// Where a feed's messages since a time begin in each track, or a little before.
    pub(crate) fn starts_since(&self, feed: &[u8], time: Time) -> Starts {
        let runs = || self.feeds.get(feed).into_iter().flat_map(|it| it.runs.values().flatten());
        let first = |&(track, _): &(Track, Cursor)| {
            let later = runs().filter(|run| run.track == track && run.ended >= time);
            later.map(|run| run.start).min_by_key(Cursor::offset).map(|start| (track, start))
        };
        self.cursors.iter().filter_map(first).collect()
    }

    /// How far it has got in each of its tracks.
    pub(crate) fn ends(&self) -> Starts {
        self.cursors.clone()
    }

    /// The same, but early enough for all feeds' messages since a time.
    pub(crate) fn ends_before(&self, time: Time) -> Starts {
        let mut ends = self.ends();
        for (track, start) in self.feeds.keys().flat_map(|feed| self.starts_since(feed, time)) {
            let earlier =
                ends.iter_mut().filter(|it| it.0 == track && it.1.offset() > start.offset());
            earlier.for_each(|end| end.1 = start);
        }
        ends
    }

    /// For each feed that has had a message since a time, the last one's numbering and track.
    pub(crate) fn feeds_since(&self, time: Time) -> impl Iterator<Item = (&[u8], Track)> {
        self.feeds.values().filter_map(move |feed| {
            let last = feed.runs.iter().filter_map(|(name, runs)| Some((name, runs.back()?)));
            let (numbering, run) = last.max_by_key(|(_, run)| run.ended)?;
            (run.ended >= time).then_some((&numbering[..], run.track))
        })
    }

    pub(crate) fn history(&self) -> &History {
        &self.history
    }

    /// When the newest message that it knows of a feed was read.
    pub(crate) fn last_read_at(&self, feed: &[u8]) -> Option<Time> {
        let numberings = self.feeds.get(feed)?.runs.values();
        numberings.filter_map(|runs| Some(runs.back()?.ended)).max()
    }

    /// Forgets what lies before a part of a track that has been overwritten.
    pub(crate) fn forget_before(&mut self, track: Track, offset: Offset) {
        for runs in self.feeds.values_mut().flat_map(|feed| feed.runs.values_mut()) {
            runs.retain(|run| run.track != track || run.end > offset);
        }
    }

    /// Goes by what it has reached. A message that is older than the history's age counts as gone.
    pub(crate) fn place(&mut self, position: &Position, now: Time) -> Place {
        loop {
            let feed = self.feeds.get_mut(position.origin().feed());
            let Some(feed) = feed.and_then(|it| it.prune(&self.history, now).then_some(it)) else {
                return Place::Empty;
            };
            match feed.place(&self.history, position) {
                Ok(place) => return place,
                Err((track, offset)) => self.forget_before(track, offset),
            }
        }
    }

    fn add_some(&mut self, track: Track, from: Cursor) -> Option<Cursor> {
        let history = Arc::clone(&self.history);
        let pinned = match history.read(track, from) {
            Ok(pinned) => pinned?,
            Err(Overrun { resume_at }) => {
                self.forget_before(track, resume_at);
                return Some(Cursor::at(resume_at));
            }
        };
        let (mut entries, mut open) = (pinned.entries(), None::<(Origin<'_>, Run)>);
        for _ in 0..STEP_ENTRIES {
            let before = entries.cursor();
            let Some(entry) = entries.next() else { break };
            let Item::Message(_, origin) = entry.item else { continue };
            let (first, began) = (origin.sequence, entries.read_at());
            let run = Run {
                track,
                start: before,
                end: entry.end,
                first,
                last: first,
                began,
                ended: began,
            };
            let is_joined = open.as_mut().is_some_and(|(last, open)| {
                std::ptr::eq(last.numbering, origin.numbering) && open.join(&run, &history)
            });
            if !is_joined && let Some((origin, run)) = open.replace((origin, run)) {
                self.add(origin, run);
            }
        }
        open.into_iter().for_each(|(origin, run)| self.add(origin, run));
        Some(entries.cursor())
    }

    fn add(&mut self, origin: Origin<'_>, run: Run) {
        if !origin.is_some() {
            return;
        }
        let runs = entry(&mut entry(&mut self.feeds, origin.feed()).runs, origin.numbering);
        if !runs.back_mut().is_some_and(|last| last.join(&run, &self.history)) {
            // A reload may have moved the feed to a track that is indexed earlier.
            let later = runs.iter().rev().take_while(|other| other.began > run.began).count();
            runs.insert(runs.len() - later, run);
        }
    }
}

impl Run {
    fn precedes(&self, other: &Self) -> bool {
        (self.began, self.start.offset()) < (other.began, other.start.offset())
    }

    /// Takes in the next run, if the two make one.
    #[inline]
    fn join(&mut self, next: &Self, history: &History) -> bool {
        let start = self.start.offset();
        let may = next.first > self.last
            && next.track == self.track
            && next.end - start <= RUN_BYTES_MAX
            && history.split(start).0 == history.split(next.end).0
            && (next.ended == self.ended
                || self.began.until(next.ended) <= history.retention.age / RUNS_FOR_EACH_AGE);
        if may {
            (self.end, self.last, self.ended) = (next.end, next.last, next.ended);
        }
        may
    }

    /// Finds the end of its last message whose number is at most `sequence`, and that message's
    /// check if it has the very number. An error says where the track has been overwritten to.
    fn find(
        &self,
        history: &History,
        numbering: &[u8],
        sequence: u64,
    ) -> Result<(Cursor, Option<u32>), (Track, Offset)> {
        let pinned = history.read(self.track, self.start).ok().flatten();
        let pinned = pinned.ok_or((self.track, self.end))?;
        let (mut entries, mut found) = (pinned.entries(), (self.start, None));
        while let Some(entry) = entries.next().filter(|entry| entry.end <= self.end) {
            match entry.item {
                Item::Message(_, origin) if origin.numbering != numbering => {}
                Item::Message(_, origin) if origin.sequence > sequence => break,
                Item::Message(fields, origin) => {
                    let check = || origin.check(fields.label, fields.payload);
                    found = (entries.cursor(), (origin.sequence == sequence).then(check));
                }
                _ => {}
            }
        }
        Ok(found)
    }
}

impl Feed {
    /// Returns whether anything is left.
    fn prune(&mut self, history: &History, now: Time) -> bool {
        let is_gone = |run: &mut Run| {
            run.ended + history.retention.age < now || history.read(run.track, run.start).is_err()
        };
        self.runs.retain(|_, runs| {
            while runs.pop_front_if(is_gone).is_some() {}
            !runs.is_empty()
        });
        !self.runs.is_empty()
    }

    fn place(&self, history: &History, position: &Position) -> Result<Place, (Track, Offset)> {
        let found = self.runs.get_key_value(position.origin().numbering);
        let found = found.or_else(|| self.runs.iter().find(|(it, _)| position.may_be_of(it)));
        let Some((numbering, runs)) = found else { return Ok(Place::Unknown) };
        let scale = Scale::of(numbering);
        let (sequence, mut places, mut differs) = (position.sequence_in(scale), Vec::new(), false);
        for (index, run) in runs.iter().enumerate().rev() {
            // It may lie in a hole after this run, unless the numbers begin again there.
            let next = runs.get(index + 1).filter(|next| next.first > run.last);
            if run.first <= sequence && next.map_or(sequence <= run.last, |it| sequence < it.first)
            {
                let (cursor, check) = run.find(history, numbering, sequence)?;
                match check.zip(position.check()) {
                    Some((ours, theirs)) if ours != theirs => differs = true,
                    _ => places.push((run, cursor)),
                }
            }
            if places.len() > 1 {
                break;
            }
        }
        let (oldest, last) = (&runs[0], &runs[runs.len() - 1]);
        let is_before = |run: &Run| scale.distance(sequence, run.first) > 0;
        // An earlier round of numbers that wrap has other messages under those that are yet to come.
        let comes_round = scale.wraps() && scale.distance(last.last, sequence) > 0;
        Ok(match places[..] {
            [(run, cursor)] => Place::Found(self.starts((run.track, cursor), run.began)),
            [(run, cursor), ..] => Place::Ambiguous(self.starts((run.track, cursor), run.began)),
            [] if is_before(oldest) && !(scale.wraps() && (differs || comes_round)) => {
                let starts = self.starts((oldest.track, oldest.start), oldest.began);
                match Place::before(scale, sequence, oldest.first, starts) {
                    // Nothing shows how much of the other sessions lay between the two.
                    Place::Found(starts) if self.runs.values().any(|it| it[0].precedes(oldest)) => {
                        Place::Ambiguous(starts)
                    }
                    place => place,
                }
            }
            [] if !comes_round && (differs || is_before(last)) => Place::Unknown,
            [] if self.runs.values().any(|it| it[0].began > last.ended) => Place::Ambiguous(
                self.starts((last.track, last.start.moved_to(last.end)), last.began),
            ),
            [] => Place::Ahead,
        })
    }

    /// Adds the other tracks that have had the feed since a time.
    fn starts(&self, first: (Track, Cursor), since: Time) -> Starts {
        let is_later = |run: &&Run| run.track != first.0 && run.began > since;
        let mut later: Vec<_> = self.runs.values().flatten().filter(is_later).collect();
        later.sort_by_key(|run| (run.began, run.end));
        let mut starts = vec![first];
        for run in later {
            if starts.iter().all(|start| start.0 != run.track) {
                starts.push((run.track, run.start));
            }
        }
        starts
    }
}

/// As `entry(..).or_default()`, but it copies the key only to insert it.
fn entry<'m, V: Default>(map: &'m mut HashMap<Box<[u8]>, V, RandomState>, key: &[u8]) -> &'m mut V {
    if !map.contains_key(key) {
        map.insert(key.into(), V::default());
    }
    map.get_mut(key).expect("it has just been inserted")
}
