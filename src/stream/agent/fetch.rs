//! Reads from the history what a recorder's ring had no room for.
//!
//! The ring says exactly how much it lost, so whatever is not found here is exactly what is gone.
//! That must be told before the messages that follow it. So once something proves to be missing
//! from the history, what is left there is counted before any more is read.

use std::collections::BTreeMap;

use arrayvec::ArrayVec;

use super::selection::Selection;
use crate::client::inbox::Batch;
use crate::client::inbox::recorder::{Part, Stretch};
use crate::history::{Cursor, Entry, History, Item, Offset, Overrun, Track};
use crate::ring::{LossCause, Losses};
use crate::router::{LABELS_MAX, Loss, LossNotice, Message, RoutingTable, frame};

/// A step ends once it has this much, or has read this many groups of entries.
const STEP_BYTES: usize = 32 << 10;
const STEP_GROUPS: usize = 64;

pub(super) struct Fetch {
    passes: ArrayVec<Pass, 2>,
    /// What has been neither found nor given up.
    owed: Losses,
    /// Something is missing, and has yet to be told.
    is_counting: bool,
}

/// The way through one track.
struct Pass {
    wanted: Wanted,
    cursor: Cursor,
    /// How far the count has got, once it has begun.
    counted_to: Option<Cursor>,
    /// What it found in each chunk, by the offset at which that starts.
    counts: BTreeMap<Offset, Losses>,
}

#[derive(Clone, Copy)]
struct Wanted {
    track: Track,
    first: Offset,
    last: Offset,
}

/// Why a pass cannot simply go on.
enum Stop {
    /// The producer has committed its rings, and is about to commit its track.
    Uncommitted,
    Missing,
}

impl Fetch {
    /// `near` has any cursor for each track. One just before the stretch saves some reading.
    pub(super) fn new(stretch: &Stretch, near: &[Cursor]) -> Self {
        let tracks = RoutingTable::tracks_for(stretch.lane)..;
        let passes = tracks.zip(stretch.parts).filter_map(|(track, part)| {
            let Part { span, skips_first } = part?;
            let wanted =
                Wanted { track, first: span.first + u64::from(skips_first), last: span.last };
            let cursor = near[track].moved_to(span.first);
            Some(Pass { wanted, cursor, counted_to: None, counts: BTreeMap::new() })
        });
        Self { passes: passes.collect(), owed: stretch.losses, is_counting: false }
    }

    pub(super) fn cursors(&self) -> impl Iterator<Item = (Track, Cursor)> {
        self.passes.iter().map(|pass| (pass.wanted.track, pass.cursor))
    }

    /// Does a bounded amount, which may leave the empty batch so. What cannot be read goes among
    /// its losses, where messages count as `Slow`. Returns whether it has finished.
    pub(super) fn step(&mut self, history: &History, of: &Selection, batch: &mut Batch) -> bool {
        for _ in 0..STEP_GROUPS {
            if !batch.losses.is_empty() || batch.frames.len() >= STEP_BYTES {
                break;
            }
            let is_counting = self.is_counting;
            let outcome = match self.passes.iter_mut().find(|it| it.has_more(is_counting)) {
                Some(pass) if is_counting => pass.count_group(history, of),
                Some(pass) => pass.fetch_group(history, of, &mut self.owed, batch),
                None => {
                    self.give_up_the_missing(history, batch);
                    self.is_counting = false;
                    if !is_counting {
                        return true;
                    }
                    continue;
                }
            };
            match outcome {
                Ok(()) => {}
                Err(Stop::Missing) => self.is_counting = true,
                Err(Stop::Uncommitted) => {
                    std::thread::yield_now();
                    break;
                }
            }
        }
        false
    }

    /// Every pass is finished, or else counted and has had nothing of its cursor's chunk since.
    fn give_up_the_missing(&mut self, history: &History, batch: &mut Batch) {
        let mut left = Losses::default();
        for pass in self.passes.iter().filter(|pass| pass.has_more(false)) {
            let counts = pass.counts.range(history.chunk_start(pass.cursor.offset())..);
            counts.for_each(|(_, held)| left.merge(*held));
        }
        for (cause, owed) in self.owed.iter().filter(|&(cause, owed)| owed > left[cause]) {
            batch.losses.push_back(Loss(LossNotice::new(cause, owed - left[cause])));
            self.owed[cause] = left[cause];
        }
    }
}

impl Pass {
    fn has_more(&self, to_count: bool) -> bool {
        let is_counted = self.counted_to.is_some_and(|it| self.wanted.is_behind(it));
        !(self.wanted.is_behind(self.cursor) || to_count && is_counted)
    }

    fn fetch_group(
        &mut self,
        history: &History,
        of: &Selection,
        owed: &mut Losses,
        batch: &mut Batch,
    ) -> Result<(), Stop> {
        let mut has_hole = false;
        let next = self.wanted.read_group(history, self.cursor, of, |entry| {
            let (cause, amount) = worth(entry);
            owed[cause] = owed[cause].saturating_sub(amount);
            match entry.item {
                Item::Message(fields, origin) => {
                    frame::write_local(&mut batch.frames, &Message::of_history(fields, origin));
                }
                Item::Notice(body) => {
                    let notice = serde_json::from_slice(LossNotice::split_record(body).json);
                    batch.losses.push_back(Loss(notice.unwrap_or(LossNotice::new(cause, amount))));
                }
                Item::Hole => has_hole = true,
            }
        });
        self.cursor = self.follow(next)?;
        if has_hole { Err(Stop::Missing) } else { Ok(()) }
    }

    fn count_group(&mut self, history: &History, of: &Selection) -> Result<(), Stop> {
        let from = self.counted_to.unwrap_or(self.cursor);
        let next = self.wanted.read_group(history, from, of, |entry| {
            let (cause, amount) = worth(entry);
            self.counts.entry(history.chunk_start(entry.offset)).or_default().add(cause, amount);
        });
        self.counted_to = Some(self.follow(next)?);
        Ok(())
    }

    /// After an overrun, moves on to where the history has something again.
    fn follow(&mut self, next: Result<Option<Cursor>, Overrun>) -> Result<Cursor, Stop> {
        let Err(Overrun { resume_at }) = next else {
            return next.ok().flatten().ok_or(Stop::Uncommitted);
        };
        self.cursor = Cursor::at(resume_at);
        self.counted_to.take_if(|counted_to| counted_to.offset() < resume_at);
        Err(Stop::Missing)
    }
}

impl Wanted {
    fn is_behind(&self, cursor: Cursor) -> bool {
        cursor.offset() > self.last
    }

    /// Visits the selected messages among the next few entries, and then any other entry that ends
    /// them. Returns where the next group begins, or `None` if this one has yet to be committed.
    fn read_group(
        &self,
        history: &History,
        from: Cursor,
        selection: &Selection,
        visit: impl FnMut(&Entry<'_>),
    ) -> Result<Option<Cursor>, Overrun> {
        let Some(pinned) = history.read(self.track, from)? else { return Ok(None) };
        let (mut reader, mut other) = (pinned.entries(), None);
        let mut entries = ArrayVec::<_, LABELS_MAX>::new();
        let mut labels = ArrayVec::<_, LABELS_MAX>::new();
        for _ in 0..LABELS_MAX {
            if other.is_some() || self.is_behind(reader.cursor()) {
                break;
            }
            let Some(entry) = reader.next() else { break };
            match entry.item {
                _ if !(self.first..=self.last).contains(&entry.offset) => {}
                // What was published is there only at times, and may have had its error already.
                Item::Message(fields, origin)
                    if !Message::of_history(fields, origin).is_of_feed() => {}
                Item::Message(fields, _) => {
                    labels.push(fields.label);
                    entries.push(entry);
                }
                Item::Notice(_) | Item::Hole => other = Some(entry),
            }
        }
        let selected = selection.select(self.track, &entries, &labels);
        let messages = entries.iter().enumerate().filter(|(index, _)| selected >> index & 1 == 1);
        messages.map(|(_, entry)| entry).chain(&other).for_each(visit);
        Ok(Some(reader.cursor()))
    }
}

/// What a ring counted when it lost this.
fn worth(entry: &Entry<'_>) -> (LossCause, u64) {
    match entry.item {
        Item::Message(..) => (LossCause::Slow, 1),
        Item::Notice(body) => {
            let record = LossNotice::split_record(body);
            (record.cause, record.amount)
        }
        Item::Hole => (LossCause::Slow, 0),
    }
}
