//! How an outbox moves its rings into a [`ConflationTable`], and that into the socket.

use std::io::{self, Write};
use std::ops::ControlFlow;

use super::conflation_table::{ConflationTable, Entry};
use super::{
    Closed, FLUSH_BYTES_MAX, Flushed, Outbox, join, write_losses, write_notice, write_report,
};
use crate::ring::{LossCause, Losses, Report};
use crate::router::{LossNotice, SlowPath};

/// How much is copied at a time. What has left the table can no longer be replaced.
const CHUNK_BYTES: usize = 16 << 10;

impl Outbox {
    /// Empties the rings into the table, and asks to hear of the next message.
    pub(super) fn conflate(&mut self, slow_path: &mut SlowPath) {
        while !self.reader.is_between_frames() {
            self.reader.copy_next(&mut self.front);
        }
        self.counts.delivered += self.reader.take_delivered();
        let new = || Box::new(ConflationTable::new(self.reader.bytes_max()));
        let mut table = self.conflation.take().unwrap_or_else(new);
        table.keeps_all = !self.listeners.conflates;
        let (mut frames, mut taken, mut began_round) = (Vec::new(), 0, false);
        while self.after_round.is_some() || !(began_round || self.is_held()) {
            // From here on the rings fill up, and the client's own policy applies.
            if table.keeps_all && table.bytes >= self.reader.bytes_max() / 4 {
                break;
            }
            if taken >= FLUSH_BYTES_MAX {
                self.reader.wake();
                break;
            }
            if self.after_round.is_none() {
                let prompt = self.begin_round(slow_path);
                match table.reply_bytes {
                    0 => join(&mut self.front, prompt),
                    _ => table.add_replies(prompt),
                }
                began_round = true;
            }
            let has_replayed = !self.marks.owed.is_empty();
            if has_replayed {
                let Some(piece) = self.replay(slow_path, CHUNK_BYTES) else {
                    self.reader.wake();
                    break;
                };
                piece.report(|report| add_report(&mut table, report));
                frames = piece.frames;
                taken += if self.has_intervals() { CHUNK_BYTES } else { frames.len() };
            } else {
                self.reader.copy_frames(&mut frames, CHUNK_BYTES);
                taken += frames.len();
                self.throttle(&mut frames);
            }
            let cost = table.add_frames(&frames);
            self.counts.conflated += cost.replaced;
            self.counts.dropped += cost.dropped;
            frames.clear();
            if has_replayed {
                continue;
            }
            let step = self.marks.report(&mut self.reader, |report| add_report(&mut table, report));
            if step == ControlFlow::Break(true) {
                table.add_replies(self.after_round.take().unwrap_or_default());
            }
        }
        // They count as delivered when they leave the table.
        self.reader.take_delivered();
        self.put_back(Some(table));
    }

    /// Writes the table out. `None` once it is gone, and the rings come next.
    pub(super) fn flush_conflated(
        &mut self,
        socket: &mut impl Write,
    ) -> Result<Option<Flushed>, Closed> {
        let mut written = 0;
        while self.conflation.is_some() {
            if written >= FLUSH_BYTES_MAX {
                return Ok(Some(Flushed::Partly));
            }
            if self.front.is_empty() {
                self.take_chunk()?;
                continue;
            }
            match socket.write(&self.front[self.front_sent..]) {
                Ok(bytes) => {
                    written += bytes;
                    self.counts.bytes += bytes as u64;
                    self.advance_front(bytes);
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    return Ok(Some(Flushed::Blocked));
                }
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(_) => return Err(Closed::ByPeer),
            }
        }
        Ok(None)
    }

    /// Drops the table. Returns what that lost, and the replies that it held.
    pub(super) fn drop_conflated(&mut self) -> (Losses, Vec<u8>) {
        let (mut losses, mut replies) = (Losses::default(), Vec::new());
        let Some(mut table) = self.conflation.take() else { return (losses, replies) };
        self.counts.dropped += table.messages;
        losses.add(LossCause::Slow, table.messages);
        losses.add(LossCause::Conflated, table.replaced);
        while let Some(entry) = table.pop() {
            match entry {
                Entry::Message(_) => {}
                Entry::Notice(json) => {
                    summary(&json).into_iter().for_each(|(cause, amount)| losses.add(cause, amount))
                }
                Entry::Lost(more) => losses.merge(*more),
                Entry::Replies(more) => join(&mut replies, more.into()),
            }
        }
        self.put_back(None);
        (losses, replies)
    }

    fn take_chunk(&mut self) -> Result<(), Closed> {
        let Some(mut table) = self.conflation.take() else { return Ok(()) };
        let cost = table.add_frames(&self.take_due().0);
        self.counts.conflated += cost.replaced;
        self.counts.dropped += cost.dropped;
        let (sids, mut has_unreported_loss) = (&self.listeners.sids, false);
        // What was replaced came before its replacement, so its notice does too.
        let mut replaced = Losses::default();
        replaced.add(LossCause::Conflated, std::mem::take(&mut table.replaced));
        write_losses(&mut self.front, sids, replaced);
        let mut is_empty = false;
        while self.front.len() < CHUNK_BYTES && !is_empty {
            match table.pop() {
                Some(Entry::Message(frame)) => {
                    self.counts.delivered += 1;
                    join(&mut self.front, frame.into());
                }
                Some(Entry::Notice(json)) => write_notice(&mut self.front, sids, &json),
                Some(Entry::Lost(losses)) => {
                    has_unreported_loss |=
                        !write_report(&mut self.front, sids, Report::Lost(*losses));
                }
                Some(Entry::Replies(replies)) => join(&mut self.front, replies.into()),
                None => is_empty = true,
            }
        }
        self.put_back((!is_empty).then_some(table));
        if has_unreported_loss { Err(Closed::Slow) } else { Ok(()) }
    }

    /// Puts the table back, and charges the client for it.
    fn put_back(&mut self, table: Option<Box<ConflationTable>>) {
        self.conflation = table;
        self.charge();
    }
}

fn add_report(table: &mut ConflationTable, report: Report<'_>) {
    match report {
        Report::Notice(json) => {
            if !table.add_notice(json)
                && let Some((cause, amount)) = summary(json)
            {
                table.add_loss(cause, amount);
            }
        }
        Report::Lost(losses) => {
            losses.iter().for_each(|(cause, amount)| table.add_loss(cause, amount))
        }
        // A position that is out of date only makes a resume read more.
        Report::Mark(_) | Report::Remark(_) => {}
    }
}

/// What survives of a notice when it is merged.
fn summary(json: &[u8]) -> Option<(LossCause, u64)> {
    let notice: LossNotice<'_> = serde_json::from_slice(json).ok()?;
    Some((notice.cause, notice.amount()))
}
