//! How an outbox gives last values, and applies intervals.

use std::collections::VecDeque;

use super::{Outbox, write_notice};
use crate::client::Change;
use crate::client::asks::{Asks, Pending, Rounds, Step};
use crate::client::replies::Replies;
use crate::client::throttle::{Offered, Throttles};
use crate::label::ShortBytes;
use crate::router::frame::{self, NatsFrame};
use crate::router::{LastValues, Message, Order, Walker};
use crate::sys::clock::Time;

/// Values are written once there are so many bytes of them.
const WRITE_BYTES: usize = 32 << 10;
/// The labels and the bytes that are released at one time.
const RELEASE_MAX: (usize, usize) = (256, 16 << 10);

/// What only a client that has asked for last values or intervals has.
#[derive(Default)]
pub(super) struct Screen {
    /// The rings wait until so many more batches of changes are in force.
    awaited_batches: u32,
    pub(super) asks: Asks,
    /// The bytes of answers that have been put among the replies, and have moved the later ones.
    answer_bytes: usize,
    pub(super) throttles: Throttles,
    /// Spent subscriptions that have ended, each with the round that has the last of its frames.
    ended: VecDeque<(u64, ShortBytes)>,
    /// For the control thread.
    changes: Vec<Change>,
    is_closing: bool,
}

/// What a turn at giving values calls for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Gave {
    /// Another turn.
    Little,
    /// The same, once the keeper has let go of the table.
    Nothing,
    /// A flush.
    Enough,
}

impl Outbox {
    /// Must precede the sending of each batch of changes. If that `may_ask` for values or for an
    /// interval, the rings wait until it is in force.
    pub(crate) fn note_batch(&mut self, may_ask: bool) {
        self.unapplied_batches += 1;
        if may_ask {
            self.screen.get_or_insert_default().awaited_batches = self.unapplied_batches;
            self.reader.divert_direct_frames();
        }
    }

    /// Takes the outcome of the oldest batch of changes, which is in force.
    pub(crate) fn take_applied(&mut self, mut replies: Replies) {
        for order in std::mem::take(&mut replies.orders) {
            self.take_order(order);
        }
        self.replies.append(replies);
        self.unapplied_batches = self.unapplied_batches.saturating_sub(1);
        if let Some(screen) = &mut self.screen {
            screen.awaited_batches = screen.awaited_batches.saturating_sub(1);
            self.reader.wake();
            self.charge();
        }
    }

    #[inline]
    pub(crate) fn has_screen(&self) -> bool {
        self.screen.is_some()
    }

    #[inline]
    pub(crate) fn owes_values(&self) -> bool {
        self.screen.as_ref().is_some_and(|screen| !screen.asks.is_empty())
    }

    /// Whether [`give_values`](Self::give_values) would get anywhere.
    pub(crate) fn can_give_values(&self, values: &LastValues) -> bool {
        self.screen.as_ref().is_some_and(|screen| screen.asks.can_step(self.rounds(), values))
            && self.catch_up_room() > 0
            && !values.seeds.are_awaited()
    }

    /// Adds a few of the values that it owes.
    pub(crate) fn give_values(&mut self, walker: &mut Walker) -> Gave {
        let (rounds, room) = (self.rounds(), self.catch_up_room());
        let Some(screen) = self.screen.as_mut().filter(|it| !it.asks.is_empty()) else {
            return Gave::Enough;
        };
        if self.reader.unread_bytes() > self.reader.bytes_max() / 4 {
            screen.asks.relieve(rounds);
        }
        if room == 0 || walker.values().seeds.are_awaited() {
            return Gave::Enough;
        }
        let (mut frames, mut count) = (Vec::new(), 0);
        let step = screen.asks.step(rounds, (walker, self.reader.slot()), |ask, value| {
            frame::write_nats(&mut frames, value, &ask.sid, ask.takes_headers);
            count += 1;
        });
        self.add_catch_up(frames, count);
        match step {
            Step::Round | Step::Keeper => return Gave::Enough,
            Step::Locked => return Gave::Nothing,
            Step::Sliced => {}
            Step::Done(pending) => self.answer(pending),
        }
        let is_little = self.owes_values() && self.catch_up.frames.len() < WRITE_BYTES;
        if is_little { Gave::Little } else { Gave::Enough }
    }

    /// When an interval next ends.
    pub(crate) fn interval_due(&self) -> Time {
        self.screen.as_ref().map_or(Time::NEVER, |screen| screen.throttles.due())
    }

    /// For a connection that is about to end, and must first get the newest of each label.
    pub(crate) fn end_intervals(&mut self) {
        if let Some(screen) = self.screen.as_mut().filter(|it| !it.throttles.is_empty()) {
            screen.throttles.end_intervals();
            self.reader.wake();
        }
    }

    /// For one that is closed at once. It gets no more values, and no answers about them.
    pub(crate) fn cancel_values(&mut self) {
        if let Some(screen) = &mut self.screen {
            (screen.asks, screen.is_closing) = (Asks::default(), true);
        }
    }

    /// Follows a flush, and lets go of what is no longer needed. Returns what the control thread
    /// must know to apply the counts of `UNSUB`s.
    pub(crate) fn tidy_screen(&mut self) -> Vec<Change> {
        let finished = self.rounds_begun - u64::from(self.after_round.is_some());
        let Some(screen) = &mut self.screen else { return Vec::new() };
        while let Some((_, sid)) = screen.ended.pop_front_if(|ended| ended.0 <= finished) {
            if screen.throttles.is_spent(&sid) {
                screen.throttles.remove(&sid);
            }
        }
        let mut changes = std::mem::take(&mut screen.changes);
        changes.extend(screen.throttles.spent.drain(..).map(|sid| Change::Spent { sid }));
        self.charge();
        self.screen.take_if(|screen| {
            screen.awaited_batches == 0 && screen.asks.is_empty() && screen.throttles.is_empty()
        });
        changes
    }

    #[inline]
    pub(super) fn is_held_for_values(&self) -> bool {
        let holds = |it: &Screen| it.awaited_batches > 0 || it.asks.holds(self.rounds_begun);
        self.screen.as_deref().is_some_and(holds)
    }

    #[inline]
    pub(super) fn has_intervals(&self) -> bool {
        self.screen.as_ref().is_some_and(|screen| !screen.throttles.is_empty())
    }

    /// Takes out of whole frames those that must wait for their intervals. Returns how many.
    pub(super) fn throttle(&mut self, frames: &mut Vec<u8>) -> u64 {
        let Some(screen) = self.screen.as_mut().filter(|it| !it.throttles.is_empty()) else {
            return 0;
        };
        screen.throttles.sift(frames, Time::now(), self.reader.throttle_bytes_max(), |mut rest| {
            let NatsFrame { bytes, label_and_sid, has_reply } = NatsFrame::split_off(&mut rest);
            let space = label_and_sid.iter().rposition(|&byte| byte == b' ').unwrap_or_default();
            let (label, sid) = (&label_and_sid[..space], &label_and_sid[space + 1..]);
            Offered { sid, label, has_reply, bytes }
        })
    }

    /// Takes frames from the rings, and adds to the front those that need not wait.
    pub(super) fn copy_throttled(&mut self, bytes: usize) -> usize {
        let mut frames = Vec::new();
        self.reader.copy_frames(&mut frames, bytes);
        let taken = frames.len();
        self.counts.delivered += self.reader.take_delivered() - self.throttle(&mut frames);
        super::join(&mut self.front, frames);
        taken
    }

    /// Some of the frames whose intervals have ended, and their number.
    pub(super) fn take_due(&mut self) -> (Vec<u8>, u64) {
        let mut frames = Vec::new();
        let release = |it: &mut Screen| it.throttles.release(Time::now(), &mut frames, RELEASE_MAX);
        let count = self.screen.as_deref_mut().map_or(0, release);
        (frames, count)
    }

    /// Counts the conflation table and the intervals against the client, and against the pool.
    pub(super) fn charge(&mut self) {
        let table = self.conflation.as_ref();
        let (mut bytes, mut messages) = table.map_or((0, 0), |it| (it.bytes, it.messages));
        if let Some(totals) = self.screen.as_mut().map(|screen| &mut screen.throttles.totals) {
            (bytes, messages) = (bytes + totals.bytes, messages + totals.waiting);
            self.counts.conflated += std::mem::take(&mut totals.skipped);
            self.counts.unthrottled += std::mem::take(&mut totals.unthrottled);
        }
        self.reader.set_conflated(bytes, messages);
    }

    fn rounds(&self) -> Rounds {
        let (is_in_round, has_leftovers) = (self.after_round.is_some(), self.conflation.is_some());
        Rounds { begun: self.rounds_begun, is_in_round, has_leftovers }
    }

    fn take_order(&mut self, order: Order) {
        let (rounds, place) = (self.rounds(), self.replies.barrier().len());
        let screen = self.screen.get_or_insert_default();
        match order {
            Order::Values(_) if screen.is_closing || self.is_abandoned => {}
            Order::Values(ask) => {
                screen.asks.push(ask, rounds, place.wrapping_sub(screen.answer_bytes))
            }
            Order::Every { sid, interval } => {
                if screen.throttles.is_spent(&sid) {
                    screen.throttles.remove(&sid);
                }
                screen.throttles.set(&sid, interval);
            }
            Order::Limit { sid, messages } => {
                let has_had = screen.asks.limit(&sid, messages);
                screen.throttles.limit(&sid, messages, has_had);
            }
            Order::End { sid } => {
                screen.asks.limit(&sid, 0);
                match screen.throttles.is_spent(&sid) {
                    true => screen.ended.push_back((rounds.begun + 1, sid)),
                    false => screen.throttles.remove(&sid),
                }
            }
        }
        // From now on the rings are read in whole frames.
        while self.has_intervals() && !self.reader.is_between_frames() {
            self.reader.copy_next(&mut self.front);
        }
    }

    /// Tells of what was not kept, and puts the answer where it would have been among the replies.
    fn answer(&mut self, Pending { ask, place, sent, limit, .. }: Pending) {
        let mut json = Vec::new();
        if let Some(notice) = ask.walk.notice() {
            notice.write_json(&mut json);
            write_notice(&mut self.catch_up.frames, &self.listeners.sids, &json);
        }
        let Some(screen) = &mut self.screen else { return };
        if sent > 0 && limit > 0 {
            screen.changes.push(Change::GaveValues { sid: ask.sid, values: sent });
        }
        let Some([subject, sid]) = ask.answer else { return };
        let (mut answer, at) = (Vec::new(), place.wrapping_add(screen.answer_bytes));
        frame::write_nats(&mut answer, &Message::plain(&subject, &json), &sid, true);
        screen.answer_bytes += answer.len();
        self.replies.barrier().splice(at..at, answer);
    }
}
