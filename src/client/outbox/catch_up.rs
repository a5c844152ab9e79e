//! Frames from before a subscription was live, which a worker makes in its spare time.
//!
//! They go out between rounds, and only as fast as the client reads. A **hold** keeps the rings
//! waiting meanwhile, so that no live message overtakes them.

use super::{Closed, Outbox, write_notice};
use crate::router::Output;

/// About what may wait for the socket.
const BYTES_MAX: usize = 64 << 10;

#[derive(Default)]
pub(super) struct CatchUp {
    pub(super) frames: Vec<u8>,
    holds: u32,
    /// The round that ends with the last answer of a resume.
    answer_round: u64,
}

impl Outbox {
    /// The number of a round that will cover all that is in the rings and among the replies now.
    pub(crate) fn next_round(&self) -> u64 {
        self.rounds_begun + 1
    }

    /// Whether that round is over, so that frames which are added now follow it.
    pub(crate) fn has_finished(&self, round: u64) -> bool {
        self.rounds_begun - u64::from(self.after_round.is_some()) >= round
            && self.conflation.is_none()
    }

    /// Begins no round until as many [releases](Self::release) have followed. Replies that wait
    /// for queued messages wait too.
    pub(crate) fn hold(&mut self) {
        self.catch_up.holds += 1;
        self.reader.divert_direct_frames();
    }

    pub(crate) fn release(&mut self) {
        self.catch_up.holds -= 1;
        self.reader.wake();
    }

    pub(crate) fn is_held(&self) -> bool {
        self.catch_up.holds > 0 || self.is_held_for_values()
    }

    /// How many more bytes it takes before the socket has to.
    pub(crate) fn catch_up_room(&self) -> usize {
        let waiting = self.catch_up.frames.len() + self.front.len() - self.front_sent;
        if self.is_abandoned { 0 } else { BYTES_MAX.saturating_sub(waiting) }
    }

    /// Whether the answers of its resumes have gone out.
    pub(crate) fn has_answered_resumes(&self) -> bool {
        self.has_finished(self.catch_up.answer_round)
    }

    /// Does its part for a resume. The caller does the rest, and flushes.
    pub(crate) fn add_resumed(&mut self, output: &mut Output) -> Result<(), Closed> {
        match output {
            Output::Answer(frame) => {
                self.replies.barrier().append(frame);
                self.catch_up.answer_round = self.next_round();
            }
            Output::Frames { frames, messages } => {
                self.add_catch_up(std::mem::take(frames), *messages)
            }
            Output::Notice { is_own: true, .. } if !self.accepts_loss() => {
                return Err(Closed::Expired);
            }
            Output::Notice { json, .. } => {
                write_notice(&mut self.catch_up.frames, &self.listeners.sids, json)
            }
            Output::Hold(_) => self.hold(),
            Output::Release => self.release(),
            Output::CaughtUp | Output::Fetch(_) => {}
        }
        Ok(())
    }

    /// Takes whole frames, of which so many are messages. The caller flushes.
    pub(crate) fn add_catch_up(&mut self, mut frames: Vec<u8>, messages: u64) {
        self.counts.delivered += messages.saturating_sub(self.throttle(&mut frames));
        super::join(&mut self.catch_up.frames, frames);
    }
}
