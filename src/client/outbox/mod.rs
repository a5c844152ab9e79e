//! All that is on its way to one client: its rings, its replies, and its loss notices.

mod catch_up;
mod conflate;
mod conflation_table;
mod detached;
#[cfg(test)]
mod failover_tests;
mod screen;
#[cfg(test)]
mod screen_tests;
#[cfg(test)]
mod tests;

use std::io::{self, IoSlice, Write};
use std::ops::ControlFlow;

use arrayvec::ArrayVec;

use self::catch_up::CatchUp;
use self::conflation_table::ConflationTable;
pub(crate) use self::screen::Gave;
use self::screen::Screen;
use super::Closed;
use super::marks::Marks;
use super::replies::{Replies, join};
use crate::ring::{LossCause, Losses, Reader, Report};
use crate::router::{ClientId, LOSS_SUBJECT, Listeners, LossNotice, Message, SlowPath, frame};
use crate::sys::clock::{Stamp, Time};

/// A connection is not read while this much of its replies is unsent.
const REPLY_BYTES_MAX: usize = 1 << 20;
/// What one flush may write before other clients and feeds get their turn. It is more than one
/// turn of reading can queue, so a client that keeps up never falls behind for want of turns.
const FLUSH_BYTES_MAX: usize = 4 << 20;
const SLICES_MAX: usize = 256;
/// What cannot be written straight from the rings is gathered for one write, up to about this
/// much. It is also all that a detached client gets in one turn.
const GATHER_BYTES_MAX: usize = 16 << 10;
/// What a detached client with an interval is replayed in one turn.
const THROTTLED_PIECE_BYTES: usize = 4 << 10;

/// How a flush ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Flushed {
    /// Nothing is left, and the client's wake queue will hear of the next message.
    All,
    /// The turn is over. Flush again soon.
    Partly,
    /// What comes next is on the slow path, whose scan has yet to reach it.
    Waiting,
    /// The socket is full.
    Blocked,
}

#[derive(Default)]
pub(crate) struct Counts {
    pub(crate) delivered: u64,
    pub(crate) bytes: u64,
    /// Messages dropped with a backlog, or for want of room in the conflation table.
    pub(crate) dropped: u64,
    pub(crate) conflated: u64,
    pub(crate) unthrottled: u64,
}

pub(crate) struct Outbox {
    client: ClientId,
    reader: Reader,
    marks: Marks,
    /// Replies that wait for the next round.
    pub(crate) replies: Replies,
    /// What goes out before anything else, from `front_sent`. It grows only between frames.
    front: Vec<u8>,
    front_sent: usize,
    /// The replies that follow the round that is under way, if one is.
    after_round: Option<Vec<u8>>,
    rounds_begun: u64,
    catch_up: CatchUp,
    screen: Option<Box<Screen>>,
    unapplied_batches: u32,
    listeners: Listeners,
    /// What a client that conflates has fallen behind by. It comes between `front` and the rings.
    conflation: Option<Box<ConflationTable>>,
    counts: Counts,
    is_abandoned: bool,
}

impl Outbox {
    pub(crate) fn new(client: ClientId, reader: Reader) -> Self {
        let listeners = or_own_losses(Listeners::default(), &reader);
        Self {
            client,
            reader,
            marks: Marks::default(),
            replies: Replies::default(),
            front: Vec::new(),
            front_sent: 0,
            after_round: None,
            rounds_begun: 0,
            catch_up: CatchUp::default(),
            screen: None,
            unapplied_batches: 0,
            listeners,
            conflation: None,
            counts: Counts::default(),
            is_abandoned: false,
        }
    }

    pub(crate) fn reader(&self) -> &Reader {
        &self.reader
    }

    pub(crate) fn into_reader(self) -> Reader {
        self.reader
    }

    pub(crate) fn set_listeners(&mut self, listeners: Listeners) {
        self.reader.set_conflates(listeners.conflates);
        self.listeners = or_own_losses(listeners, &self.reader);
    }

    /// Whether it has chosen to lose messages rather than be closed.
    pub(crate) fn accepts_loss(&self) -> bool {
        !self.listeners.sids.is_empty()
    }

    /// Whether a frame would go out unchanged, with nothing to precede it but what its ring holds.
    pub(crate) fn passes_frames_as_they_come(&self) -> bool {
        !(self.is_held() || self.owes_values() || self.has_intervals() || self.reader.is_detached())
    }

    /// What has happened since the last call.
    pub(crate) fn take_counts(&mut self) -> Counts {
        self.counts.delivered += self.reader.take_delivered();
        if self.has_screen() {
            self.charge();
        }
        std::mem::take(&mut self.counts)
    }

    /// Says that nothing more can be written. From now on, everything is thrown away.
    pub(crate) fn abandon(&mut self) {
        self.is_abandoned = true;
        self.discard();
    }

    pub(crate) fn is_abandoned(&self) -> bool {
        self.is_abandoned
    }

    pub(crate) fn has_replies(&self) -> bool {
        self.replies.len() > 0
    }

    pub(crate) fn has_room_for_replies(&self) -> bool {
        let waiting = self.replies.len() + self.after_round.as_ref().map_or(0, Vec::len);
        let waiting = waiting + self.conflation.as_ref().map_or(0, |table| table.reply_bytes);
        let waiting = waiting + self.screen.as_ref().map_or(0, |screen| screen.asks.bytes);
        waiting + self.front.len() - self.front_sent < REPLY_BYTES_MAX
    }

    /// Applies the client's policy to a backlog that has grown too long. It follows a flush, so a
    /// client that could take its backlog is not blamed for it.
    pub(crate) fn apply_slow_policy(
        &mut self,
        flushed: Flushed,
        slow_path: &mut SlowPath,
    ) -> Result<(), Closed> {
        if self.is_abandoned {
            self.drop_deferred(slow_path);
            self.discard();
            return Ok(());
        }
        let must_drop =
            self.reader.take_drop_request() && (flushed != Flushed::All || self.is_held());
        if !self.accepts_loss() && (must_drop || self.reader.has_overflowed()) {
            return Err(Closed::Slow);
        }
        if must_drop {
            self.drop_deferred(slow_path);
            let dropped = self.reader.drop_backlog(&mut self.front);
            self.counts.dropped += dropped.messages;
            let (mut losses, replies) = self.drop_conflated();
            losses.merge(dropped.losses);
            write_losses(&mut self.front, &self.listeners.sids, losses);
            join(&mut self.front, replies);
            // The slow path's notice is still to come, and these replies must follow it.
            self.marks.owed.extend(slow_path.heads().filter(|_| self.reader.is_detached()));
            if self.marks.owed.is_empty() {
                join(&mut self.front, self.after_round.take().unwrap_or_default());
            }
        }
        // The slow path conflates for a whole crowd at once, so it is left to while the rings allow.
        let has_room = || self.reader.ring_bytes() < self.reader.bytes_max() / 8;
        // What an interval would skip must not fill the rings either.
        if (self.listeners.conflates || self.has_intervals())
            && flushed == Flushed::Blocked
            && (!self.is_held() || self.after_round.is_some())
            && !(self.reader.is_detached() && has_room())
        {
            self.conflate(slow_path);
        }
        Ok(())
    }

    /// Writes to a socket that does not block, and adds to `runs` when each run of messages that it
    /// finishes was read, and how many it has.
    pub(crate) fn flush(
        &mut self,
        socket: &mut impl Write,
        runs: &mut Vec<(Stamp, u32)>,
        slow_path: &mut SlowPath,
    ) -> Result<Flushed, Closed> {
        if let Some(flushed) = self.flush_conflated(socket)? {
            return Ok(flushed);
        }
        let mut written = 0;
        let bytes_max = if self.reader.is_detached() { GATHER_BYTES_MAX } else { FLUSH_BYTES_MAX };
        // Only a round that began in this call is sure to have left the wake flag armed.
        let mut began_round = false;
        loop {
            if self.after_round.is_none() && !began_round {
                let prompt = self.begin_round(slow_path);
                join(&mut self.front, prompt);
                began_round = true;
                if self.has_intervals() {
                    let (due, count) = self.take_due();
                    join(&mut self.front, due);
                    self.counts.delivered += count;
                }
            }
            match self.write_some(socket, runs) {
                Ok(Some(bytes)) => written += bytes,
                Ok(None) if self.after_round.is_some() => {
                    let gathered = self.gather(slow_path, &mut written)?;
                    if let Some(flushed) = gathered.filter(|_| self.front.is_empty()) {
                        return Ok(flushed);
                    }
                }
                Ok(None) if self.has_intervals() && self.interval_due() <= Time::now() => {
                    return Ok(Flushed::Partly);
                }
                Ok(None) => return Ok(Flushed::All),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    return Ok(Flushed::Blocked);
                }
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(_) => return Err(Closed::ByPeer),
            }
            if written >= bytes_max {
                return Ok(Flushed::Partly);
            }
        }
    }

    fn discard(&mut self) {
        self.cancel_values();
        self.drop_conflated();
        self.counts.dropped += self.reader.drop_backlog(&mut self.front).messages;
        (self.front, self.front_sent) = (Vec::new(), 0);
        (self.replies, self.after_round, self.marks, self.catch_up.frames) = Default::default();
    }

    /// Begins one, unless the rings are held. Returns the replies and the frames that go before it.
    fn begin_round(&mut self, slow_path: &SlowPath) -> Vec<u8> {
        let mut prompt = self.replies.take_prompt();
        join(&mut prompt, std::mem::take(&mut self.catch_up.frames));
        if self.is_held() {
            return prompt;
        }
        self.reader.arm();
        // Before the rings' tails, which then cover every frame that precedes these.
        self.marks.heads.clear();
        if self.reader.is_detached() {
            self.marks.heads.extend(slow_path.heads());
        }
        self.reader.begin_round();
        self.rounds_begun += 1;
        // They follow the values too.
        let replies = (!self.owes_values()).then(|| std::mem::take(self.replies.barrier()));
        self.after_round = Some(replies.unwrap_or_default());
        prompt
    }

    /// One system call, straight from the rings' blocks. `None` if there is nothing to write.
    fn write_some(
        &mut self,
        socket: &mut impl Write,
        runs: &mut Vec<(Stamp, u32)>,
    ) -> io::Result<Option<usize>> {
        let front = &self.front[self.front_sent..];
        let mut slices = ArrayVec::<IoSlice<'_>, SLICES_MAX>::new();
        slices.extend((!front.is_empty()).then(|| IoSlice::new(front)));
        let is_ring_next = self.marks.owed.is_empty() && !self.has_intervals();
        if is_ring_next {
            self.reader.peek(|bytes| match slices.try_push(IoSlice::new(bytes)) {
                Ok(()) => ControlFlow::Continue(()),
                Err(_full) => ControlFlow::Break(()),
            });
        }
        if slices.is_empty() {
            // TLS may still hold the last write.
            return socket.flush().map(|()| None);
        }
        let written = socket.write_vectored(&slices)?;
        drop(slices);
        let from_front = written.min(front.len());
        self.reader.consume(written - from_front, |stamp, messages| runs.push((stamp, messages)));
        self.counts.bytes += written as u64;
        self.advance_front(from_front);
        Ok(Some(written))
    }

    fn advance_front(&mut self, sent: usize) {
        self.front_sent += sent;
        if self.front_sent == self.front.len() {
            // Freed rather than cleared, so that an idle client holds no buffer.
            (self.front, self.front_sent) = (Vec::new(), 0);
        }
    }

    /// Gathers what comes next, up to frames that can be written straight from the rings, and ends
    /// the round if that is its last. Returns how the flush ends if the slow path cut it short.
    /// What intervals have looked at is added to `work`.
    fn gather(
        &mut self,
        slow_path: &mut SlowPath,
        work: &mut usize,
    ) -> Result<Option<Flushed>, Closed> {
        let (mut has_marks, mut is_told, mut sifted) = (false, true, 0);
        while self.front.len() < GATHER_BYTES_MAX && sifted < 4 * GATHER_BYTES_MAX && is_told {
            if !self.marks.owed.is_empty() {
                has_marks = true;
                let room = GATHER_BYTES_MAX - self.front.len();
                // A turn is measured in what it writes, and an interval lets little through.
                let room =
                    if self.has_intervals() { room.min(THROTTLED_PIECE_BYTES) } else { room };
                let Some(piece) = self.replay(slow_path, room) else {
                    return Ok(Some(Flushed::Waiting));
                };
                piece.report(|it| {
                    is_told &= write_report(&mut self.front, &self.listeners.sids, it)
                });
                self.counts.delivered += piece.messages;
                join(&mut self.front, piece.frames);
                if piece.has_more && is_told {
                    *work += if self.has_intervals() { GATHER_BYTES_MAX } else { 0 };
                    return Ok(Some(Flushed::Partly));
                }
                continue;
            }
            let step = self.marks.report(&mut self.reader, |report| {
                is_told &= write_report(&mut self.front, &self.listeners.sids, report);
            });
            match step {
                ControlFlow::Continue(()) => {}
                ControlFlow::Break(false) if self.has_intervals() => {
                    let taken = self.copy_throttled(GATHER_BYTES_MAX);
                    (*work, sifted) = (*work + taken, sifted + taken);
                }
                // Frames with marks between them would each take a write of their own.
                ControlFlow::Break(false) if has_marks => {
                    self.reader.copy_frames(&mut self.front, GATHER_BYTES_MAX);
                }
                ControlFlow::Break(false) => break,
                ControlFlow::Break(true) => {
                    join(&mut self.front, self.after_round.take().unwrap_or_default());
                    break;
                }
            }
        }
        if is_told { Ok(None) } else { Err(Closed::Slow) }
    }
}

/// A client in shared memory is never closed for being slow, and so must be told what it loses.
fn or_own_losses(listeners: Listeners, reader: &Reader) -> Listeners {
    match listeners.sids.is_empty() && reader.has_segment() {
        true => Listeners { sids: [b"0"[..].into()].into(), conflates: false },
        false => listeners,
    }
}

/// Returns `false` if the client has lost messages, and has no listener to be told on.
fn write_report(out: &mut Vec<u8>, listeners: &[Box<[u8]>], report: Report<'_>) -> bool {
    match report {
        Report::Notice(json) => write_notice(out, listeners, json),
        Report::Lost(losses) if listeners.is_empty() => return losses[LossCause::Slow] == 0,
        Report::Lost(losses) => write_losses(out, listeners, losses),
        Report::Remark(frame) => out.extend_from_slice(frame),
        Report::Mark(_) => {}
    }
    true
}

fn write_losses(out: &mut Vec<u8>, listeners: &[Box<[u8]>], losses: Losses) {
    for (cause, amount) in losses.iter() {
        let mut json = Vec::new();
        LossNotice::new(cause, amount).write_json(&mut json);
        write_notice(out, listeners, &json);
    }
}

fn write_notice(out: &mut Vec<u8>, listeners: &[Box<[u8]>], json: &[u8]) {
    let notice = Message::new(LOSS_SUBJECT, json);
    listeners.iter().for_each(|sid| frame::write_nats(out, &notice, sid, false));
}
