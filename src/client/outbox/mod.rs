//! All that is on its way to one client: its rings, its replies, and its loss notices.

mod conflate;
mod conflation_table;

use std::io::{self, IoSlice, Write};
use std::ops::ControlFlow;

use arrayvec::ArrayVec;

use self::conflation_table::ConflationTable;
use super::Closed;
use super::replies::{Replies, join};
use crate::ring::{LossCause, Losses, Reader, Report};
use crate::router::{LOSS_SUBJECT, Listeners, LossNotice, Message, frame};
use crate::sys::clock::Stamp;

/// A connection is not read while this much of its replies is unsent.
const REPLY_BYTES_MAX: usize = 1 << 20;
/// What one flush may write before other clients and feeds get their turn. It is more than one
/// turn of reading can queue, so a client that keeps up never falls behind for want of turns.
const FLUSH_BYTES_MAX: usize = 4 << 20;
const SLICES_MAX: usize = 256;
/// Notices that follow each other are gathered for one write, up to about this much.
const NOTICE_BYTES_MAX: usize = 16 << 10;

/// How a flush ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Flushed {
    /// Nothing is left, and the client's wake queue will hear of the next message.
    All,
    /// The turn is over. Flush again soon.
    Partly,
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
}

pub(crate) struct Outbox {
    reader: Reader,
    /// Replies that wait for the next round.
    pub(crate) replies: Replies,
    /// What goes out before anything else, from `front_sent`. It grows only between frames.
    front: Vec<u8>,
    front_sent: usize,
    /// The replies that follow the round that is under way, if one is.
    after_round: Option<Vec<u8>>,
    listeners: Listeners,
    /// What a client that conflates has fallen behind by. It comes between `front` and the rings.
    conflation: Option<Box<ConflationTable>>,
    counts: Counts,
    is_abandoned: bool,
}

impl Outbox {
    pub(crate) fn new(reader: Reader) -> Self {
        Self {
            reader,
            replies: Replies::default(),
            front: Vec::new(),
            front_sent: 0,
            after_round: None,
            listeners: Listeners::default(),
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
        self.listeners = listeners;
    }

    pub(crate) fn conflates(&self) -> bool {
        self.listeners.conflates
    }

    /// What has happened since the last call.
    pub(crate) fn take_counts(&mut self) -> Counts {
        self.counts.delivered += self.reader.take_delivered();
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
        waiting + self.front.len() - self.front_sent < REPLY_BYTES_MAX
    }

    /// Applies the client's policy to a backlog that has grown too long. It follows a flush, so a
    /// client that could take its backlog is not blamed for it.
    pub(crate) fn apply_slow_policy(&mut self, flushed: Flushed) -> Result<(), Closed> {
        if self.is_abandoned {
            self.discard();
            return Ok(());
        }
        let must_drop = self.reader.take_drop_request() && flushed != Flushed::All;
        if self.listeners.sids.is_empty() && (must_drop || self.reader.has_overflowed()) {
            return Err(Closed::Slow);
        }
        if must_drop {
            let dropped = self.reader.drop_backlog(&mut self.front);
            self.counts.dropped += dropped.messages;
            let (mut losses, replies) = self.drop_conflated();
            losses.merge(dropped.losses);
            write_losses(&mut self.front, &self.listeners.sids, losses);
            join(&mut self.front, replies);
            join(&mut self.front, self.after_round.take().unwrap_or_default());
        }
        if self.listeners.conflates && flushed == Flushed::Blocked {
            self.conflate();
        }
        Ok(())
    }

    /// Writes to a socket that does not block, and adds to `runs` when each run of messages that it
    /// finishes was read, and how many it has.
    pub(crate) fn flush(
        &mut self,
        socket: &mut impl Write,
        runs: &mut Vec<(Stamp, u32)>,
    ) -> Result<Flushed, Closed> {
        if let Some(flushed) = self.flush_conflated(socket)? {
            return Ok(flushed);
        }
        let mut written = 0;
        // Only a round that began in this call is sure to have left the wake flag armed.
        let mut began_round = false;
        loop {
            if self.after_round.is_none() && !began_round {
                let prompt = self.begin_round();
                join(&mut self.front, prompt);
                began_round = true;
            }
            match self.write_some(socket, runs) {
                Ok(Some(bytes)) => written += bytes,
                Ok(None) if self.after_round.is_some() => self.take_reports()?,
                Ok(None) => return Ok(Flushed::All),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    return Ok(Flushed::Blocked);
                }
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(_) => return Err(Closed::ByPeer),
            }
            if written >= FLUSH_BYTES_MAX {
                return Ok(Flushed::Partly);
            }
        }
    }

    fn discard(&mut self) {
        self.drop_conflated();
        self.counts.dropped += self.reader.drop_backlog(&mut self.front).messages;
        (self.front, self.front_sent) = (Vec::new(), 0);
        (self.replies, self.after_round) = (Replies::default(), None);
    }

    /// Returns the replies that may go before it.
    fn begin_round(&mut self) -> Vec<u8> {
        self.reader.arm();
        self.reader.begin_round();
        let (prompt, held) = self.replies.take();
        self.after_round = Some(held);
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
        self.reader.peek(|bytes| match slices.try_push(IoSlice::new(bytes)) {
            Ok(()) => ControlFlow::Continue(()),
            Err(_full) => ControlFlow::Break(()),
        });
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

    /// Turns the reports that come next into notices, and ends the round if they are its last.
    fn take_reports(&mut self) -> Result<(), Closed> {
        let (sids, mut has_unreported_loss) = (&self.listeners.sids, false);
        while self.front.len() < NOTICE_BYTES_MAX {
            let step = self.reader.report(|report| match report {
                Report::Notice(json) => write_notice(&mut self.front, sids, json),
                Report::Lost(losses) => {
                    has_unreported_loss |= sids.is_empty() && losses[LossCause::Slow] > 0;
                    write_losses(&mut self.front, sids, losses);
                }
            });
            if let ControlFlow::Break(round_is_over) = step {
                if round_is_over {
                    join(&mut self.front, self.after_round.take().unwrap_or_default());
                }
                break;
            }
        }
        if has_unreported_loss { Err(Closed::Slow) } else { Ok(()) }
    }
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
