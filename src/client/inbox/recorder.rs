//! A recorder's end of its rings. It keeps the place of each loss, so that the recorder can read
//! a feed's messages from the history instead.

use std::collections::VecDeque;
use std::ops::ControlFlow;

use super::{BATCH_BYTES, Batch, Inbox};
use crate::nats::jetstream::takes_refusal;
use crate::ring::{Lane, LossCause, Losses, Reader, Report, Span, Spans};
use crate::router::{Loss, LossNotice, frame};

/// Past this, a publish that a recorder dropped is left to time out.
const REFUSED_MAX: usize = 1 << 16;
/// Past this, the notices of a dropped backlog keep only their amounts.
const BREAKS_MAX: usize = 1024;

/// What comes between a recorder's frames.
pub(crate) enum Break {
    Notice(Loss),
    Lost(Stretch),
}

/// All that one lane had for the recorder for a while, none of which it got.
pub(crate) struct Stretch {
    pub(crate) lane: Lane,
    /// What each of the lane's two tracks has of it.
    pub(crate) parts: [Option<Part>; 2],
    /// Its messages count as `Slow`, and its notices by their causes.
    pub(crate) losses: Losses,
}

#[derive(Clone, Copy)]
pub(crate) struct Part {
    pub(crate) span: Span,
    /// The span's first entry belongs to an earlier stretch.
    pub(crate) skips_first: bool,
}

#[derive(Default)]
pub(super) struct Breaks {
    /// Each with the round in which it was met. A lane's are in order.
    queue: VecDeque<(u64, Break)>,
    /// For each lane, the last entry of each track that a stretch has had.
    covered: Vec<[u64; 2]>,
    /// The reply subjects of the publishes in dropped backlogs.
    refused: Vec<Box<[u8]>>,
}

impl Breaks {
    /// Takes the reader's next report, if one comes next. Returns whether the round goes on.
    fn take_report(&mut self, reader: &mut Reader, round: u64) -> bool {
        let step = reader.report_with_place(|lane, spans, report| match report {
            Report::Lost(losses) => self.add_losses(round, lane, spans, losses),
            Report::Notice(json) => self.add_notice(round, lane, json),
            Report::Mark(_) | Report::Remark(_) => {}
        });
        step != ControlFlow::Break(true)
    }

    fn add_notice(&mut self, round: u64, lane: Lane, json: &[u8]) {
        let Ok(notice) = serde_json::from_slice::<LossNotice<'static>>(json) else { return };
        if self.queue.len() < BREAKS_MAX {
            // The stretches on either side of it must not merge, or it would be read twice.
            return self.queue.push_back((round, Break::Notice(Loss(notice))));
        }
        self.add_losses(round, lane, Spans::default(), amount(notice.cause, notice.amount()));
    }

    fn add_losses(&mut self, round: u64, lane: Lane, spans: Spans, losses: Losses) {
        self.covered.resize(self.covered.len().max(lane + 1), [0; 2]);
        let parts = [0, 1].map(|track| {
            let (Span { first, last }, covered) = (spans[track], self.covered[lane][track]);
            self.covered[lane][track] = covered.max(last);
            let span = Span { first: first.max(covered), last };
            (last > covered).then_some(Part { span, skips_first: first <= covered })
        });
        // No frame is taken while a break waits, so nothing has come between these.
        let stretches = self.queue.iter_mut().rev().map_while(|(_, it)| match it {
            Break::Lost(stretch) => Some(stretch),
            Break::Notice(_) => None,
        });
        let Some(earlier) = { stretches }.find(|stretch| stretch.lane == lane) else {
            let stretch = Stretch { lane, parts, losses };
            return self.queue.push_back((round, Break::Lost(stretch)));
        };
        earlier.losses.merge(losses);
        for (earlier, part) in earlier.parts.iter_mut().zip(parts) {
            part.inspect(|part| earlier.get_or_insert(*part).span.last = part.span.last);
        }
    }

    /// `frames` are whole, and all of one lane.
    fn add_dropped(&mut self, round: u64, lane: Lane, mut frames: &[u8]) {
        let (mut spans, mut messages) = (Spans::default(), 0);
        while !frames.is_empty() {
            let (message, length) = frame::read_local(frames);
            if takes_refusal(&message) && self.refused.len() < REFUSED_MAX {
                self.refused.push(message.reply.into());
            }
            if let Some((track, last)) = frame::read_offset(frames) {
                let first = Some(spans[track].first).filter(|&first| first > 0);
                spans[track] = Span { first: first.unwrap_or(last), last };
            }
            (frames, messages) = (&frames[length..], messages + 1);
        }
        if messages > 0 {
            self.add_losses(round, lane, spans, amount(LossCause::Slow, messages));
        }
    }
}

fn amount(cause: LossCause, amount: u64) -> Losses {
    let mut losses = Losses::default();
    losses.add(cause, amount);
    losses
}

impl Inbox {
    /// Refills an empty batch with frames, or else takes the break that comes next, with its round.
    /// Also returns how many messages it took.
    pub(crate) fn refill_recorder(&mut self, batch: &mut Batch) -> (u64, Option<(u64, Break)>) {
        let (Some(reader), Some(breaks)) = (&mut self.reader, &mut self.breaks) else {
            return (0, None);
        };
        let mut began_round = false;
        while batch.is_empty() && breaks.queue.is_empty() && (self.is_in_round || !began_round) {
            if !self.is_in_round {
                reader.begin_round();
                (self.rounds_begun, began_round) = (self.rounds_begun + 1, true);
            }
            reader.copy_frames(&mut batch.frames, BATCH_BYTES);
            self.is_in_round = breaks.take_report(reader, self.rounds_begun);
        }
        (reader.take_delivered(), breaks.queue.pop_front_if(|_| batch.is_empty()))
    }

    pub(crate) fn next_round(&self) -> u64 {
        self.rounds_begun + 1
    }

    /// Whether that round has been taken to its end, with its breaks.
    pub(crate) fn has_read(&self, round: u64) -> bool {
        let waiting = self.breaks.as_ref().and_then(|breaks| breaks.queue.front());
        self.rounds_begun - u64::from(self.is_in_round) >= round
            && waiting.is_none_or(|(met_in, _)| *met_in > round)
            || self.reader.is_none()
    }

    pub(crate) fn take_refused(&mut self) -> Vec<Box<[u8]>> {
        self.breaks.as_mut().map(|it| std::mem::take(&mut it.refused)).unwrap_or_default()
    }

    /// Turns what a recorder has yet to take into breaks. Returns how many messages that was.
    pub(super) fn drop_recorder_backlog(&mut self) -> u64 {
        let (Some(reader), Some(breaks)) = (&mut self.reader, &mut self.breaks) else { return 0 };
        // This ends the round that had begun, if any, and is a round itself.
        let round = self.rounds_begun + u64::from(!self.is_in_round);
        (self.rounds_begun, self.is_in_round) = (self.rounds_begun + 1, true);
        reader.begin_round();
        let mut frames = Vec::new();
        while self.is_in_round {
            let lane = reader.next_lane();
            while reader.copy_next(&mut frames) > 0 && !reader.is_between_frames() {}
            breaks.add_dropped(round, lane, &frames);
            frames.clear();
            self.is_in_round = breaks.take_report(reader, round);
        }
        reader.take_drop_request();
        reader.take_delivered()
    }
}
