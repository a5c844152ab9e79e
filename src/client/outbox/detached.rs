//! How an outbox merges what a detached client is owed on the slow path with its rings.

use super::Outbox;
use crate::ring::{LossCause, Losses, Report};
use crate::router::{LossNotice, Review, SlowPath};

/// What a step of replaying found. The reports come before the frames.
pub(super) struct Piece {
    pub(super) frames: Vec<u8>,
    pub(super) messages: u64,
    /// There is more before the mark.
    pub(super) has_more: bool,
    losses: Losses,
    /// A count of messages that is only a lower bound.
    inexact: Option<u64>,
}

impl Piece {
    pub(super) fn report(&self, mut report: impl FnMut(Report<'_>)) {
        if self.losses != Losses::default() {
            report(Report::Lost(self.losses));
        }
        if let Some(messages) = self.inexact {
            let mut json = Vec::new();
            LossNotice { exact: Some(false), ..LossNotice::new(LossCause::Slow, messages) }
                .write_json(&mut json);
            report(Report::Notice(&json));
        }
    }
}

impl Outbox {
    /// Applies the client's policy to how it stands on the slow path. Returns whether it may stay.
    pub(crate) fn take_review(&mut self, review: &Review, slow_path: &mut SlowPath) -> bool {
        self.counts.dropped += review.newly_lost;
        self.counts.conflated += review.newly_conflated;
        self.reader.set_deferred(review.lag_bytes);
        self.reader.end_detachments(review.ended_detachments);
        let has_overflowed = review.lag_bytes > 0
            && review.lag_bytes + self.reader.ring_bytes() > self.reader.bytes_max();
        if !self.accepts_loss() {
            return self.is_abandoned || !(has_overflowed || review.has_lost);
        }
        // The log of one that conflates passes its limit only while another of its members reads.
        if has_overflowed
            && (!self.listeners.conflates || review.lag_bytes / 2 > self.reader.bytes_max())
        {
            self.drop_deferred(slow_path);
        }
        true
    }

    pub(super) fn drop_deferred(&mut self, slow_path: &mut SlowPath) {
        // One that conflates is still owed the newest of whatever comes next.
        match self.listeners.conflates && !self.is_abandoned {
            true => slow_path.skip_backlog(self.client),
            false => slow_path.drop_backlog(self.client),
        }
        self.reader.set_deferred(0);
    }

    /// Replays about `bytes_max` towards the next mark, which there must be. `None` if that has to
    /// wait for the scan.
    pub(super) fn replay(&mut self, slow_path: &mut SlowPath, bytes_max: usize) -> Option<Piece> {
        let mut frames = Vec::new();
        let replayed =
            slow_path.replay(self.client, *self.marks.owed.last()?, &mut frames, bytes_max)?;
        if replayed.is_done {
            self.marks.owed.pop();
        }
        self.counts.dropped += replayed.newly_lost;
        self.counts.conflated += replayed.newly_conflated;
        let messages = replayed.messages - self.throttle(&mut frames);
        let mut losses = Losses::default();
        losses.add(LossCause::Conflated, replayed.conflated - replayed.throttled);
        let inexact = (replayed.is_inexact && self.accepts_loss()).then_some(replayed.lost);
        if inexact.is_none() {
            // Any count at all closes a client that cannot be told.
            losses.add(LossCause::Slow, replayed.lost + u64::from(replayed.is_inexact));
        }
        Some(Piece { frames, messages, has_more: !replayed.is_done, losses, inexact })
    }
}
