//! The socket of one client or link, joined to its session and its outbox.

mod progress;
mod protocol;

use std::io::ErrorKind;
use std::sync::Arc;

use self::progress::Progress;
pub(super) use self::protocol::Protocol;
use crate::client::{ClientStats, Closed, Flushed, Outbox, Stop, Traffic};
use crate::link::Imports;
use crate::nats;
use crate::net::{FrameFault, Received, Transport};
use crate::ring::{Pace, PipeWriter, Reader, Slot};
use crate::router::{ClientId, Review, Router, SlowPath};
use crate::sys::clock::{Stamp, Time};
use crate::sys::tcp;

/// How often a dismissed client that is still reading is given more time.
const DISMISSAL_REMINDERS_MAX: u32 = 10;
/// The `PONG`s that may wait for a link that pings and does not read.
const LINK_PONG_BYTES_MAX: usize = 1 << 20;

pub(super) struct Connection {
    pub(super) transport: Transport,
    pub(super) session: Protocol,
    pub(super) outbox: Outbox,
    stats: Arc<ClientStats>,
    /// Input that the session has not taken yet, from `unread_start`.
    unread: Vec<u8>,
    unread_start: usize,
    state: State,
    // Polling is edge-triggered, so these hold until the socket says otherwise.
    is_readable: bool,
    is_writable: bool,
    peer_has_closed: bool,
    /// Keep-alive intervals that have ended since it last sent anything.
    silent_intervals: usize,
    /// The bytes that had been written when the last of them ended.
    written_at_ping: u64,
    progress: Progress,
    /// While it is detached: the unsent bytes that its socket could hold before.
    unsent_limit: Option<u32>,
    /// When its progress is next looked at, if it is in its worker's queue for that.
    pub(super) next_check: Option<Time>,
    dismissal: Option<Dismissal>,
    /// Whether it is in its worker's queue of connections to read, or is paused.
    pub(super) is_queued: bool,
    /// The subscriber whose ring it has nearly filled.
    pub(super) paced_by: Option<Slot>,
    /// It is not paced until then, because another of its subscribers keeps up.
    pub(super) unpaced_until: Time,
    /// Whether it is in its worker's queues for spare time.
    pub(super) is_deferred: bool,
    pub(super) waits_for_scan: bool,
    /// Its requests whose resumes have yet to catch up. Its input waits for them.
    pub(super) resuming: u32,
    pub(super) waits_for_values: bool,
    /// When it is next flushed for the sake of an interval or of its values.
    pub(super) screen_timer: Time,
    pub(super) next_ping: Time,
    pub(super) has_sent_large_message: bool,
}

/// A client's message of which only part has been read.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct IncompleteMessage {
    pub(super) payload_bytes: usize,
    /// The bytes that the client will have sent in all, once it is whole.
    end: u64,
}

/// A connection in lame duck mode is sent its backlog and then the end of the output. It stays open
/// until the client closes it, since a closed socket would answer any input with a reset.
#[derive(Default)]
struct Dismissal {
    /// The bytes written, and those of them that were unacknowledged, at the last reminder.
    progress: Option<(u64, usize)>,
    reminders: u32,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Reading,
    /// Input that has been read waits for the control thread, or for the next turn.
    Waiting,
    /// It ends once it has been sent what it is owed, as far as its socket has room.
    Closing(Closed),
}

impl Connection {
    /// `unread` is what the acceptor has read.
    pub(super) fn new(
        transport: Transport,
        unread: Vec<u8>,
        session: Protocol,
        reader: Reader,
        stats: Arc<ClientStats>,
    ) -> Self {
        Self {
            transport,
            session,
            outbox: Outbox::new(stats.id, reader),
            stats,
            unread,
            unread_start: 0,
            state: State::Waiting,
            is_readable: true,
            is_writable: true,
            peer_has_closed: false,
            silent_intervals: 0,
            written_at_ping: 0,
            progress: Progress::KeepsUp,
            unsent_limit: None,
            next_check: None,
            dismissal: None,
            is_queued: false,
            paced_by: None,
            unpaced_until: Time::default(),
            is_deferred: false,
            waits_for_scan: false,
            resuming: 0,
            waits_for_values: false,
            screen_timer: Time::NEVER,
            next_ping: Time::NEVER,
            has_sent_large_message: false,
        }
    }

    pub(super) fn id(&self) -> ClientId {
        self.stats.id
    }

    pub(super) fn into_reader(self) -> Reader {
        self.outbox.into_reader()
    }

    /// Returns whether a full socket has room again.
    pub(super) fn on_event(&mut self, event: &mio::event::Event) -> bool {
        self.peer_has_closed |= event.is_read_closed() || event.is_error();
        self.is_readable |= event.is_readable() || self.peer_has_closed;
        let can_write = event.is_writable() || event.is_write_closed() || event.is_error();
        can_write && !std::mem::replace(&mut self.is_writable, true)
    }

    /// Whether [`read`](Self::read) has anything to do.
    pub(super) fn wants_reading(&self) -> bool {
        let has_input = match self.state {
            State::Reading => self.is_readable && self.session.wants_input(),
            State::Waiting => !self.session.is_changing(),
            State::Closing(_) => false,
        };
        // Two servers with long lists of interest would each wait for the other to read.
        has_input && (self.session.is_link() || self.outbox.has_room_for_replies())
    }

    /// Whether it has something to write that no ring will announce.
    pub(super) fn wants_flushing(&self) -> bool {
        self.outbox.has_replies()
            || matches!(self.state, State::Closing(_))
            || matches!(&self.session, Protocol::Link(link) if link.has_values_waiting())
    }

    /// Whether it takes nothing more that is not queued already.
    pub(super) fn is_ending(&self) -> bool {
        matches!(self.state, State::Closing(_)) || self.outbox.is_abandoned()
    }

    pub(super) fn is_blocked(&self) -> bool {
        !self.is_writable
    }

    /// Takes up input that was waiting, or else reads once. The caller commits the router.
    pub(super) fn read(
        &mut self,
        scratch: &mut [u8],
        (router, imports): (&mut Router, &mut Imports),
        totals: &Traffic,
    ) {
        let fresh = match self.state {
            State::Waiting => &[][..],
            _ => match self.receive(scratch) {
                0 => return,
                count => &scratch[..count],
            },
        };
        router.set_time(Time::now());
        let stop = if self.unread.is_empty() {
            let (used, stop) =
                self.session.handle_bytes(fresh, (router, imports), &mut self.outbox.replies);
            self.unread.extend_from_slice(&fresh[used..]);
            stop
        } else {
            if !fresh.is_empty() {
                self.unread.drain(..std::mem::take(&mut self.unread_start));
                self.unread.extend_from_slice(fresh);
            }
            let input = &self.unread[self.unread_start..];
            let (used, stop) =
                self.session.handle_bytes(input, (router, imports), &mut self.outbox.replies);
            self.unread_start += used;
            stop
        };
        self.release_input();
        let counts = self.session.take_counts();
        for traffic in self.traffic(totals) {
            traffic.bytes_in.add(fresh.len() as u64);
            traffic.messages_in.add(counts.published);
            traffic.message_bytes_in.add(counts.published_bytes);
            traffic.denied.add(counts.denied);
        }
        match stop {
            Stop::Incomplete => self.state = State::Reading,
            Stop::Waiting => self.state = State::Waiting,
            Stop::Violation(violation) => {
                self.begin_closing(Closed::Violation(violation), violation.reply())
            }
        }
    }

    /// A client's message of which this much has been read, and not yet all.
    pub(super) fn incomplete_message(&self, bytes_min: usize) -> Option<IncompleteMessage> {
        let part = &self.unread[self.unread_start..];
        if part.len() < bytes_min || self.state != State::Reading || self.session.is_link() {
            return None;
        }
        let (payload_bytes, bytes) = nats::announced_sizes(part)?;
        let end = self.bytes_received() - part.len() as u64 + bytes as u64;
        Some(IncompleteMessage { payload_bytes, end })
    }

    /// Whether the socket holds all that will come of the message, so that it cannot stall.
    pub(super) fn has_all_arrived(&self, message: IncompleteMessage) -> bool {
        self.peer_has_closed
            || self.bytes_received() + tcp::unread_bytes(&self.transport.stream) as u64
                >= message.end
    }

    pub(super) fn bytes_received(&self) -> u64 {
        self.stats.traffic.bytes_in.get()
    }

    /// Gives up the room that an earlier message took.
    pub(super) fn shrink_input(&mut self) {
        let rest = &self.unread[self.unread_start..];
        if rest.len() < self.unread.capacity() {
            (self.unread, self.unread_start) = (rest.to_vec(), 0);
        }
    }

    /// Counts the input that the acceptor read.
    pub(super) fn count_greeting(&self, totals: &Traffic) {
        self.traffic(totals).for_each(|traffic| traffic.bytes_in.add(self.unread.len() as u64));
    }

    pub(super) fn count_pause(&self, totals: &Traffic) {
        self.traffic(totals).for_each(|traffic| traffic.pauses.add(1));
    }

    /// Ends a keep-alive interval. Any input counts as an answer to the pings so far.
    pub(super) fn keep_alive(&mut self, pings_out_max: usize) {
        // A link's pings may be behind a long list of interest, which it is still taking.
        let written = self.stats.traffic.bytes_out.get();
        let has_taken_more = std::mem::replace(&mut self.written_at_ping, written) != written;
        if self.session.is_link() && self.is_blocked() && has_taken_more {
            self.silent_intervals = 0;
        }
        self.silent_intervals += 1;
        if self.silent_intervals > pings_out_max {
            self.begin_closing(Closed::Stale, nats::STALE_CONNECTION);
        } else {
            self.outbox.replies.push(nats::PING);
        }
    }

    /// The first call begins the end. A later one completes it, unless the client has read since.
    pub(super) fn dismiss(&mut self) {
        let now =
            (self.stats.traffic.bytes_out.get(), tcp::unacknowledged_bytes(&self.transport.stream));
        self.outbox.end_intervals();
        let dismissal = self.dismissal.get_or_insert_default();
        dismissal.reminders += 1;
        if dismissal.progress.replace(now) == Some(now)
            || dismissal.reminders > DISMISSAL_REMINDERS_MAX
        {
            self.begin_closing(Closed::LameDuck, b"");
        }
    }

    pub(super) fn begin_closing(&mut self, reason: Closed, closing_line: &[u8]) {
        if !matches!(self.state, State::Closing(_)) {
            if reason != Closed::ByPeer {
                self.outbox.cancel_values();
            }
            self.outbox.replies.barrier().extend_from_slice(closing_line);
            self.state = State::Closing(reason);
        }
    }

    /// Writes what it can, and adds to `written` when each run of messages was read. An error
    /// means that the connection is over.
    pub(super) fn flush(
        &mut self,
        written: &mut Vec<(Stamp, u32)>,
        slow_path: &mut SlowPath,
        totals: &Traffic,
    ) -> Result<Flushed, Closed> {
        self.fit_socket();
        let flushed = self.write(written, slow_path);
        let bytes = self.count_output(totals);
        let flushed = flushed?;
        // While it is behind, its worker checks it by the clock.
        let has_news = bytes > 0 && !matches!(self.progress, Progress::Behind { .. });
        let was_keeping_up = self.progress == Progress::KeepsUp;
        if !self.is_blocked() || self.outbox.accepts_loss() || was_keeping_up || has_news {
            self.check_progress();
        }
        let has_more = matches!(flushed, Flushed::Partly | Flushed::Waiting)
            || flushed == Flushed::All && self.outbox.owes_values();
        match self.state {
            State::Closing(reason) if !self.session.is_changing() && !has_more => Err(reason),
            _ => Ok(flushed),
        }
    }

    /// Takes the slow path's word on how far behind it is. Returns whether it may stay.
    pub(super) fn take_review(
        &mut self,
        review: &Review,
        slow_path: &mut SlowPath,
        totals: &Traffic,
    ) -> bool {
        let may_stay = self.outbox.take_review(review, slow_path);
        self.count_output(totals);
        may_stay
    }

    /// For what it was still owed on the slow path when it left.
    pub(super) fn count_undelivered(&self, messages: u64, totals: &Traffic) {
        self.traffic(totals).for_each(|traffic| traffic.dropped.add(messages));
    }

    /// When to [check](Self::check_progress) next, unless that is arranged or needless.
    pub(super) fn plan_check(&mut self, now: Time) -> Option<Time> {
        if self.next_check.is_some() || !matches!(self.progress, Progress::Behind { .. }) {
            return None;
        }
        self.next_check = Some(now + progress::CHECK_INTERVAL);
        self.next_check
    }

    /// Tells the publishers whether to wait for it, and the control thread whether it reads.
    pub(super) fn check_progress(&mut self) {
        if !self.is_blocked() || self.outbox.accepts_loss() {
            self.progress = Progress::KeepsUp;
        } else {
            let (stream, now) = (&self.transport.stream, Time::now());
            let unacknowledged = tcp::unacknowledged_bytes(stream) as u64;
            let acknowledged = self.stats.traffic.bytes_out.get().saturating_sub(unacknowledged);
            // The room that a write found may have been made long ago.
            let idle_nanos = tcp::since_last_sent(stream).as_nanos() as u64;
            self.progress.observe(acknowledged, Time(now.0.saturating_sub(idle_nanos)), now);
        }
        self.outbox.reader().set_pace(self.pace());
    }

    fn pace(&self) -> Pace {
        match self.outbox.accepts_loss() {
            true if self.is_blocked() => Pace::Stalled,
            true => Pace::KeepsUp,
            false if matches!(self.progress, Progress::Stopped { .. }) => Pace::Stalled,
            false => Pace::Pacing,
        }
    }

    /// A detached client's backlog is shared with others, while a socket would hold a copy for each.
    #[inline]
    fn fit_socket(&mut self) {
        // A socket that has failed holds nothing.
        match (self.outbox.reader().is_detached(), self.unsent_limit) {
            (true, None) if !self.transport.is_local() => {
                self.unsent_limit = tcp::hold_little(&self.transport.stream).ok();
            }
            (false, Some(bytes)) => {
                _ = tcp::set_unsent_limit(&self.transport.stream, bytes);
                self.unsent_limit = None;
            }
            _ => {}
        }
    }

    /// Returns the bytes written since the last call.
    fn count_output(&mut self, totals: &Traffic) -> u64 {
        let counts = self.outbox.take_counts();
        for traffic in self.traffic(totals) {
            traffic.delivered.add(counts.delivered);
            traffic.bytes_out.add(counts.bytes);
            traffic.dropped.add(counts.dropped);
            traffic.conflated.add(counts.conflated);
            traffic.unthrottled.add(counts.unthrottled);
        }
        counts.bytes
    }

    fn write(
        &mut self,
        written: &mut Vec<(Stamp, u32)>,
        slow_path: &mut SlowPath,
    ) -> Result<Flushed, Closed> {
        // The poll reports room only when there is a lot of it, which is too late for a
        // publisher that asks whether this client still reads.
        let should_try = self.outbox.reader().take_probe() || self.is_writable;
        self.transport.shared_pipe().into_iter().for_each(PipeWriter::begin_flush);
        let flushed = match should_try && !self.outbox.is_abandoned() {
            true => self.outbox.flush(&mut self.transport, written, slow_path),
            false => Ok(Flushed::Blocked),
        };
        if let Some(pipe) = self.transport.shared_pipe() {
            pipe.end_flush(flushed == Ok(Flushed::All) && self.outbox.passes_frames_as_they_come());
            self.transport.wake_client();
        }
        // A peer that has gone may have sent publishes first. They are still to be read, and
        // the end of its input then closes the connection.
        let flushed = match (flushed, self.state) {
            (Err(Closed::ByPeer), State::Reading | State::Waiting) => {
                (self.is_readable, self.peer_has_closed) = (true, true);
                self.outbox.abandon();
                Flushed::Blocked
            }
            (flushed, _) => flushed?,
        };
        self.is_writable = flushed != Flushed::Blocked;
        self.outbox.apply_slow_policy(flushed, slow_path)?;
        if let Protocol::Link(session) = &mut self.session
            && session.note_written(&self.outbox.replies) > LINK_PONG_BYTES_MAX
        {
            return Err(Closed::Slow);
        }
        if self.dismissal.is_some() && flushed == Flushed::All && !self.outbox.is_held() {
            self.transport.end_output();
            self.outbox.abandon();
        }
        Ok(flushed)
    }

    /// Its worker's counters and its own.
    fn traffic<'a>(&'a self, totals: &'a Traffic) -> impl Iterator<Item = &'a Traffic> {
        [totals, &self.stats.traffic].into_iter()
    }

    fn receive(&mut self, scratch: &mut [u8]) -> usize {
        match self.transport.read(scratch) {
            Ok(Received { bytes: bytes @ 1.., is_drained }) => {
                // An end that came with the data gets no event of its own.
                self.is_readable = !is_drained || self.peer_has_closed;
                self.silent_intervals = 0;
                return bytes;
            }
            Err(error)
                if error.kind() == ErrorKind::WouldBlock
                    && !(self.outbox.is_abandoned() && self.peer_has_closed) =>
            {
                self.is_readable = false;
            }
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) if let Some(fault) = FrameFault::within(&error) => {
                self.begin_closing(Closed::BadFrame(fault), b"");
            }
            Ok(_) | Err(_) if self.dismissal.is_some() => self.begin_closing(Closed::LameDuck, b""),
            Ok(_) | Err(_) => self.begin_closing(Closed::ByPeer, b""),
        }
        0
    }

    /// Keeps a connection that is about to be idle from holding a large buffer.
    fn release_input(&mut self) {
        let rest = &self.unread[self.unread_start..];
        if rest.is_empty() || !self.is_readable && rest.len() < self.unread.capacity() / 8 {
            self.shrink_input();
        }
    }
}
