//! One feed's sockets and decoder, on the thread that reads them.

use std::io;
use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::time::Instant;

use mio::net::UdpSocket;
use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};

use super::staging::{Numberings, Staging, TurnContext};
use super::xdp::packet::Damage;
use super::xdp::{Bypass, Splice};
use super::{BATCH_DATAGRAMS_MAX, LAST_BATCHES_MAX};
use crate::feed::{Arrival, Decoder, FeedStats, Line, Sink};
use crate::sys::deadline::Deadline;
use crate::sys::udp::{self, Datagram, DatagramBatch};

/// A feed's inputs are its lines, and then the socket that sends requests and gets their replies.
pub(super) const INPUTS: usize = REQUEST_INPUT + 1;
const REQUEST_INPUT: usize = Line::ALL.len();

/// Roughly what the kernel charges a socket's buffer for a datagram, besides its bytes.
const DATAGRAM_OVERHEAD_BYTES: usize = 1024;

pub(crate) struct Reader {
    pub(super) stats: Arc<FeedStats>,
    pub(super) inputs: [Input; INPUTS],
    request_server: Option<SocketAddr>,
    pub(super) is_xdp: bool,
    pub(super) decoder: Decoder,
    numberings: Numberings,
    /// The feed that this one is to carry on from, until it has.
    pub(super) predecessor: Option<Arc<FeedStats>>,
}

#[derive(Default)]
pub(super) struct Input {
    /// `None` if the feed has no such input, or its interface is gone.
    socket: Option<Arc<UdpSocket>>,
    /// With `io=xdp`, where most of the line's datagrams go instead. The socket is then read only
    /// through its `splice`.
    pub(super) bypass: Option<Bypass>,
    pub(super) splice: Option<Splice>,
    /// The socket's running count of drops, as far as it has been reported.
    drops_seen: u32,
    /// When the kernel received the last datagram that was read.
    received_ns: u64,
    /// What has been read since the socket was last empty.
    burst_bytes: usize,
    /// Whether it has a turn coming. Polling is edge-triggered, so it keeps getting one until a
    /// read finds the socket empty.
    pub(super) is_queued: bool,
}

impl Reader {
    pub(super) fn new(
        stats: Arc<FeedStats>,
        inputs: [Input; INPUTS],
        request_server: Option<SocketAddr>,
        decoder: Decoder,
    ) -> Self {
        let is_xdp = inputs.iter().any(|input| input.bypass.is_some());
        let numberings = Numberings::new(&stats.name);
        Self { stats, inputs, request_server, is_xdp, decoder, numberings, predecessor: None }
    }

    pub(super) fn has_several_inputs(&self) -> bool {
        self.stats.lines().count() > 1 || self.request_server.is_some()
    }

    /// Carries on from its predecessor, which first empties the sockets that are to be closed.
    pub(super) fn take_over(
        &mut self,
        old: &mut Self,
        datagrams: &mut DatagramBatch,
        context: &mut TurnContext<'_>,
    ) {
        for index in 0..INPUTS {
            let theirs = &old.inputs[index];
            match self.inputs.iter_mut().find(|ours| ours.has_socket_of(theirs)) {
                Some(ours) => {
                    let (socket, bypass) = (ours.socket.take(), ours.bypass.take());
                    *ours = Input { socket, bypass, ..*theirs };
                }
                None => old.drain(index, datagrams, context),
            }
        }
        let mut staging =
            Staging::new(&old.stats.name, &mut old.numberings, context, Instant::now());
        self.decoder.take_over(&mut old.decoder, &mut staging);
    }

    /// Routes all that an input's socket holds, before it is closed.
    pub(super) fn drain(
        &mut self,
        input: usize,
        datagrams: &mut DatagramBatch,
        context: &mut TurnContext<'_>,
    ) {
        _ = (0..LAST_BATCHES_MAX).all(|_| self.read(input, datagrams, context));
    }

    /// Appends one batch from an input to the history. Returns whether its socket may hold more.
    pub(super) fn read(
        &mut self,
        input: usize,
        datagrams: &mut DatagramBatch,
        context: &mut TurnContext<'_>,
    ) -> bool {
        let count = self.read_at_most(BATCH_DATAGRAMS_MAX, input, datagrams, context);
        count.is_none_or(|count| count == BATCH_DATAGRAMS_MAX)
    }

    /// Returns how many datagrams it read, or `None` if it must be tried again.
    pub(super) fn read_at_most(
        &mut self,
        limit: usize,
        input: usize,
        datagrams: &mut DatagramBatch,
        context: &mut TurnContext<'_>,
    ) -> Option<usize> {
        let line = Line::ALL.get(input).copied();
        let Input { socket: Some(socket), drops_seen, received_ns, burst_bytes, .. } =
            &mut self.inputs[input]
        else {
            return Some(0);
        };
        // An error is one that the socket had pending, and reading has cleared it.
        let count = datagrams.receive(limit, socket).ok()?;
        if count == 0 && *burst_bytes == 0 {
            return Some(0);
        }
        let is_full = count == limit && count > 0;
        let (now, drops_before) = (Instant::now(), *drops_seen);
        let mut staging = Staging::new(&self.stats.name, &mut self.numberings, context, now);
        self.decoder.prefetch(datagrams.iter().map(|datagram| datagram.bytes));
        for datagram in datagrams.iter() {
            *received_ns = datagram.received_ns;
            if let Some(drops) =
                datagram.kernel_drops.and_then(|total| new_drops(drops_seen, total))
            {
                note_drops(&mut self.decoder, line, drops, *received_ns, now, &mut staging);
            }
            *burst_bytes =
                burst_bytes.saturating_add(datagram.bytes.len() + DATAGRAM_OVERHEAD_BYTES);
            let (source, received_ns) = (datagram.source, datagram.received_ns);
            let arrival = &Arrival { line: line.unwrap_or(Line::A), source, now, received_ns };
            if line.is_some() {
                self.decoder.decode(datagram.bytes, arrival, &mut staging);
            } else {
                let is_from_server = self.request_server.is_some_and(|at| at.ip() == source.ip());
                self.decoder.decode_reply(datagram.bytes, is_from_server, arrival, &mut staging);
            }
        }
        // No datagram reports the drops at the end of a burst. Asking costs a system call, so
        // ask only after a burst that may have filled the buffer.
        if !is_full
            && std::mem::take(burst_bytes) >= self.stats.buffer_bytes / 4
            && let Some(drops) =
                udp::kernel_drops(socket).ok().and_then(|all| new_drops(drops_seen, all))
        {
            note_drops(&mut self.decoder, line, drops, *received_ns + 1, now, &mut staging);
        }
        context.has_dropped |= *drops_seen != drops_before;
        if let Some(line) = line.filter(|_| count > 0) {
            context.note_received(&self.stats.counters.lines[line as usize]);
        }
        Some(count)
    }

    /// When the kernel received the next datagram in a line's socket, if there is one.
    pub(super) fn peek_time(&self, line: Line, datagrams: &mut DatagramBatch) -> Option<u64> {
        datagrams.peek_time(self.inputs[line as usize].socket.as_ref()?)
    }

    /// The running count of what a line's socket has dropped, whether or not that was reported.
    pub(super) fn socket_drops(&self, line: Line) -> u32 {
        let Input { socket, drops_seen, .. } = &self.inputs[line as usize];
        socket.as_ref().and_then(|socket| udp::kernel_drops(socket).ok()).unwrap_or(*drops_seen)
    }

    /// Appends datagrams that came through AF_XDP to the history.
    #[inline]
    pub(super) fn accept_frames(
        &mut self,
        line: Line,
        datagrams: &[Datagram<'_>],
        now: Instant,
        now_ns: u64,
        context: &mut TurnContext<'_>,
    ) {
        let mut staging = Staging::at(&self.stats.name, &mut self.numberings, context, now, now_ns);
        self.decoder.prefetch(datagrams.iter().map(|datagram| datagram.bytes));
        for &Datagram { bytes, source, received_ns, .. } in datagrams {
            self.decoder.decode(bytes, &Arrival { line, source, now, received_ns }, &mut staging);
        }
        let counters = &self.stats.counters.lines[line as usize];
        counters.xdp_datagrams.add(datagrams.len() as u64);
        context.note_received(counters);
    }

    /// Takes the drops of an AF_XDP socket as those of the line's own.
    #[cold]
    pub(super) fn drop_frames(
        &mut self,
        line: Line,
        frames: u64,
        until_ns: u64,
        now: Instant,
        context: &mut TurnContext<'_>,
    ) {
        let mut staging = Staging::new(&self.stats.name, &mut self.numberings, context, now);
        note_drops(&mut self.decoder, Some(line), frames, until_ns, now, &mut staging);
        context.has_dropped = true;
    }

    /// A damaged frame is a lost datagram, so clients hear of it as they do of a drop.
    #[cold]
    pub(super) fn reject_frame(
        &mut self,
        line: Line,
        damage: Damage,
        received_ns: u64,
        now: Instant,
        context: &mut TurnContext<'_>,
    ) {
        match damage {
            Damage::Header => self.stats.counters.bad_headers.add(1),
            Damage::Checksum => self.stats.counters.bad_checksums.add(1),
        }
        if line != Line::Directory {
            let mut staging = Staging::new(&self.stats.name, &mut self.numberings, context, now);
            self.decoder.missed(1, received_ns, now, &mut staging);
        }
        context.has_dropped = true;
    }

    /// When [`run_timers`](Self::run_timers) next has something to do.
    pub(super) fn due(&self) -> Deadline {
        let mut due = self.decoder.expiry();
        due.bring_forward(self.decoder.next_request().time());
        due
    }

    pub(super) fn run_timers(
        &mut self,
        now: Instant,
        datagrams: &mut DatagramBatch,
        context: &mut TurnContext<'_>,
    ) {
        if self.decoder.expiry().has_come(now) {
            // If this thread was held up, what fills a hole may have come in good time.
            for input in 0..INPUTS {
                if self.inputs[input].bypass.is_none() {
                    self.read(input, datagrams, context);
                }
            }
            let mut staging = Staging::new(&self.stats.name, &mut self.numberings, context, now);
            self.decoder.expire(now, &mut staging);
        }
        if let Some((socket, server)) =
            self.inputs[REQUEST_INPUT].socket.as_ref().zip(self.request_server)
        {
            // A request that cannot be sent is retried, like one that was lost.
            self.decoder.request(now, |request| _ = socket.send_to(&request.to_bytes(), server));
        }
    }

    /// Reports its holes, and passes on all that waited for them.
    pub(super) fn finish(&mut self, context: &mut TurnContext<'_>) {
        let mut staging =
            Staging::new(&self.stats.name, &mut self.numberings, context, Instant::now());
        self.decoder.finish(&mut staging);
    }
}

impl Input {
    pub(super) fn new(socket: Option<Arc<UdpSocket>>, bypass: Option<Bypass>) -> Self {
        Self { socket, bypass, ..Self::default() }
    }

    pub(super) fn replace(&mut self, new: Self) {
        *self = Self { is_queued: self.is_queued, ..new };
    }

    pub(super) fn register(&self, registry: &Registry, token: Token) -> io::Result<()> {
        let Some(socket) = &self.socket else { return Ok(()) };
        registry.register(&mut SourceFd(&socket.as_raw_fd()), token, Interest::READABLE)
    }

    pub(super) fn deregister(&self, registry: &Registry) {
        if let Some(socket) = &self.socket {
            _ = registry.deregister(&mut SourceFd(&socket.as_raw_fd()));
        }
    }

    fn has_socket_of(&self, other: &Self) -> bool {
        self.socket.as_ref().zip(other.socket.as_ref()).is_some_and(|(a, b)| Arc::ptr_eq(a, b))
    }
}

/// A reply that the kernel drops is no loss, since its hole is asked for again. Nor is a part of
/// the directory, since a symbol that stays unknown has its own notice.
#[cold]
fn note_drops(
    decoder: &mut Decoder,
    line: Option<Line>,
    datagrams: u64,
    until_ns: u64,
    now: Instant,
    sink: &mut impl Sink,
) {
    match line {
        Some(Line::A | Line::B) => decoder.kernel_dropped(datagrams, until_ns, now, sink),
        Some(Line::Directory) | None => decoder.counters().kernel_drops.add(datagrams),
    }
}

/// How much the running count of drops, which wraps, has grown. An older count is ignored.
fn new_drops(seen: &mut u32, total: u32) -> Option<u64> {
    let growth = total.wrapping_sub(*seen);
    (growth.cast_signed() > 0).then(|| {
        *seen = total;
        growth.into()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_drop_is_counted_once_even_when_the_count_wraps() {
        let mut seen = 0;
        let growth = [12, 12, 11, 13].map(|total| new_drops(&mut seen, total));
        assert_eq!(growth, [Some(12), None, None, Some(1)]);
        let growth =
            [1 << 30, 2 << 30, 3 << 30, 18].map(|total| new_drops(&mut seen, total).unwrap());
        assert_eq!(growth.iter().sum::<u64>(), (1 << 32) + 5);
    }
}
