//! The far end of an in-process subscriber's rings.
//!
//! It has a lock, which no producer takes, so that the control thread can drop the backlog of a
//! subscriber that has stopped calling. Frames are copied out a batch at a time, so a borrowed
//! message holds neither the lock nor any of the pool.

#[cfg_attr(not(feature = "streams"), expect(dead_code))]
pub(crate) mod recorder;

use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::sync::{Arc, Mutex};

use self::recorder::Breaks;
use super::asks::Rounds;
use super::local_slow_path::LocalSlowPath;
use super::marks::Marks;
use crate::ring::{LossCause, Losses, Pace, Reader, Report};
use crate::router::{ClientId, Loss, LossNotice, Replayed};

const BATCH_BYTES: usize = 32 << 10;
/// A subscriber that finds nothing so often in a row is spinning.
const SPINNING_POLLS: u32 = 1024;

pub(crate) type SharedInbox = Arc<Mutex<Inbox>>;

pub(crate) struct Inbox {
    /// `None` once the slot has been freed.
    reader: Option<Reader>,
    /// The losses of dropped backlogs, of which the subscriber has yet to be told.
    unreported: Losses,
    is_in_round: bool,
    rounds_begun: u64,
    empty_polls: u32,
    /// For a recorder, what it must see to before it takes more frames.
    breaks: Option<Box<Breaks>>,
    /// For a subscriber, where it is served while it is detached, and its number there.
    slow_path: Option<(Arc<LocalSlowPath>, ClientId)>,
    marks: Marks,
}

/// What a subscriber has taken and not yet yielded.
#[derive(Default)]
pub(crate) struct Batch {
    pub(crate) frames: Vec<u8>,
    pub(crate) next_frame: usize,
    pub(crate) losses: VecDeque<Loss>,
    /// The losses come before the frames, as they do on the slow path. Otherwise they follow.
    pub(crate) losses_lead: bool,
    /// The round in which the last refill stopped short, because a move was not yet in force.
    pub(crate) held_up_in: Option<u64>,
}

impl Batch {
    pub(crate) fn is_empty(&self) -> bool {
        self.next_frame == self.frames.len() && self.losses.is_empty()
    }

    /// Keeps only its losses.
    pub(crate) fn clear(&mut self) {
        self.frames.clear();
        (self.next_frame, self.losses_lead, self.held_up_in) = (0, false, None);
    }

    #[cfg(feature = "streams")]
    pub(crate) fn next_message(&mut self) -> Option<crate::Message<'_>> {
        self.take_messages().next()
    }

    /// Each message is taken as it is yielded.
    #[cfg(feature = "streams")]
    pub(crate) fn take_messages(&mut self) -> impl Iterator<Item = crate::Message<'_>> {
        let Self { frames, next_frame, .. } = self;
        let frames = &frames[..];
        std::iter::from_fn(move || {
            let rest = Some(&frames[*next_frame..]).filter(|rest| !rest.is_empty())?;
            let (message, length) = crate::router::frame::read_local(rest);
            *next_frame += length;
            Some(message)
        })
    }

    fn add_losses(&mut self, losses: Losses) {
        self.losses
            .extend(losses.iter().map(|(cause, amount)| Loss(LossNotice::new(cause, amount))));
    }

    fn add_replayed_losses(&mut self, &Replayed { lost, is_inexact, .. }: &Replayed) {
        if lost > 0 || is_inexact {
            let exact = is_inexact.then_some(false);
            self.losses
                .push_back(Loss(LossNotice { exact, ..LossNotice::new(LossCause::Slow, lost) }));
            self.losses_lead = true;
        }
    }
}

impl Inbox {
    /// For a client that has gone.
    pub(crate) fn new(reader: Reader) -> Self {
        Self {
            reader: Some(reader),
            unreported: Losses::default(),
            is_in_round: false,
            rounds_begun: 0,
            empty_polls: 0,
            breaks: None,
            slow_path: None,
            marks: Marks::default(),
        }
    }

    pub(crate) fn for_recorder(reader: Reader) -> Self {
        Self { breaks: Some(Box::default()), ..Self::new(reader) }
    }

    pub(crate) fn for_subscriber(
        reader: Reader,
        slow_path: Arc<LocalSlowPath>,
        client: ClientId,
    ) -> Self {
        Self { slow_path: Some((slow_path, client)), ..Self::new(reader) }
    }

    pub(crate) fn shared(self) -> SharedInbox {
        Arc::new(Mutex::new(self))
    }

    /// Refills an empty batch, unless nothing is committed. Returns how many messages it took.
    pub(crate) fn refill(&mut self, batch: &mut Batch) -> u64 {
        let Some(reader) = &mut self.reader else { return 0 };
        // Producers read that cache line, so a subscriber that polls must not keep writing to it.
        if reader.pace() != Pace::KeepsUp {
            reader.set_pace(Pace::KeepsUp);
        }
        batch.clear();
        if self.unreported != Losses::default() {
            batch.add_losses(std::mem::take(&mut self.unreported));
        }
        let (mut began_round, mut replayed_messages) = (false, 0);
        while batch.is_empty() && (self.is_in_round || !began_round) {
            let slow_path = self.slow_path.as_ref().filter(|_| reader.is_detached());
            if !self.is_in_round {
                // Before the rings' tails, which then cover every frame that precedes these.
                slow_path.iter().for_each(|(path, _)| path.add_heads(&mut self.marks.heads));
                reader.begin_round();
                self.rounds_begun += 1;
                (self.is_in_round, began_round) = (true, true);
            }
            if let Some((&mark, (path, client))) = self.marks.owed.last().zip(slow_path) {
                let Some(replayed) = path.replay(*client, mark, &mut batch.frames, BATCH_BYTES)
                else {
                    batch.held_up_in = Some(self.rounds_begun);
                    break;
                };
                self.marks.owed.pop_if(|_| replayed.is_done);
                batch.add_replayed_losses(&replayed);
                replayed_messages += replayed.messages;
                continue;
            }
            // Any that are left date from a detachment of which it has had everything.
            self.marks.owed.clear();
            reader.copy_frames(&mut batch.frames, BATCH_BYTES);
            let step = self.marks.report(reader, |report| match report {
                Report::Lost(losses) => batch.add_losses(losses),
                Report::Notice(json) => batch.losses.extend(serde_json::from_slice(json).map(Loss)),
                Report::Mark(_) | Report::Remark(_) => {}
            });
            self.is_in_round = step != ControlFlow::Break(true);
        }
        self.empty_polls = if batch.is_empty() { self.empty_polls.wrapping_add(1) } else { 0 };
        if self.empty_polls == SPINNING_POLLS && self.slow_path.is_some() {
            reader.keep_blocks();
        }
        replayed_messages + reader.take_delivered()
    }

    pub(super) fn rounds(&self) -> Rounds {
        Rounds { begun: self.rounds_begun, is_in_round: self.is_in_round, has_leftovers: false }
    }

    /// Says what a subscriber's interval holds, so that the total buffer covers it.
    pub(super) fn set_throttled(&mut self, bytes: usize, messages: u64) {
        self.reader.iter_mut().for_each(|reader| reader.set_conflated(bytes, messages));
    }

    /// What waits for it on the slow path.
    pub(crate) fn deferred_bytes(&self) -> usize {
        self.slow_path.as_ref().map_or(0, |(path, client)| path.lag_bytes(*client))
    }

    /// Drops the backlog, and returns how many messages its rings held.
    pub(crate) fn drop_backlog(&mut self) -> u64 {
        if self.breaks.is_some() {
            return self.drop_recorder_backlog();
        }
        let Some(reader) = &mut self.reader else { return 0 };
        if let Some((path, client)) = self.slow_path.as_ref().filter(|_| reader.is_detached()) {
            path.drop_backlog(*client, reader.slot());
        }
        // With its backlog gone, nothing else would show that it has stopped calling.
        reader.set_pace(Pace::Stalled);
        let dropped = reader.drop_backlog(&mut Vec::new());
        self.unreported.merge(dropped.losses);
        (self.is_in_round, self.marks) = (false, Marks::default());
        dropped.messages
    }

    /// Gives up the rings, for the slot's next client.
    pub(crate) fn take_reader(&mut self) -> Option<Reader> {
        self.reader.take()
    }
}
