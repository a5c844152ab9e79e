//! The thread that answers a sender's MoldUDP64 re-requests.

use std::io;
use std::net::SocketAddr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use mio::net::UdpSocket;
use mio::{Events, Interest, Poll, Token, Waker};

use super::FeedSenderCounts;
use super::retransmit_buffer::RetransmitBuffer;
use crate::feed::format::{MoldRequest, MoldSession};
use crate::supervisor::{Supervisor, lock};

/// The token bucket's size, as a time at the full rate.
const BURST: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug)]
pub(super) struct ResponderSettings {
    pub session: MoldSession,
    pub datagram_bytes: u16,
    pub history_bytes: usize,
    pub replies_per_second: u32,
}

/// Dropping it closes the socket.
#[derive(Debug)]
pub(super) struct Responder {
    server: Arc<RequestServer>,
    waker: Waker,
    thread: Option<JoinHandle<()>>,
}

#[derive(Debug)]
struct RequestServer {
    socket: UdpSocket,
    settings: ResponderSettings,
    counts: Arc<Mutex<FeedSenderCounts>>,
    history: Mutex<RetransmitBuffer>,
    is_stopping: AtomicBool,
}

impl Responder {
    pub(super) fn start(
        supervisor: &Supervisor,
        address: SocketAddr,
        settings: ResponderSettings,
        counts: Arc<Mutex<FeedSenderCounts>>,
    ) -> io::Result<Self> {
        let mut socket = UdpSocket::bind(address)?;
        let poll = Poll::new()?;
        poll.registry().register(&mut socket, Token(0), Interest::READABLE)?;
        let waker = Waker::new(poll.registry(), Token(1))?;

        let history = Mutex::new(RetransmitBuffer::new(settings.history_bytes));
        let is_stopping = AtomicBool::new(false);
        let server = Arc::new(RequestServer { socket, settings, counts, history, is_stopping });
        let running = Arc::clone(&server);
        let thread = supervisor.spawn("lc-requests", move || running.run(poll))?;
        Ok(Self { server, waker, thread: Some(thread) })
    }

    /// Makes a packet available. `end` is the number after that of its last message.
    pub(super) fn keep(&self, packet: &[u8], end: u64) {
        lock(&self.server.history).keep(packet, end);
    }
}

impl Drop for Responder {
    fn drop(&mut self) {
        self.server.is_stopping.store(true, Relaxed);
        if let (Ok(()), Some(thread)) = (self.waker.wake(), self.thread.take()) {
            let _ = thread.join();
        }
    }
}

impl RequestServer {
    fn run(&self, mut poll: Poll) {
        let mut rate_limit = ReplyRateLimit::new(self.settings.replies_per_second, Instant::now());
        let mut events = Events::with_capacity(2);
        // Longer than a request, so that a longer datagram is not cut down to one.
        let mut buffer = [0; 32];
        while !self.is_stopping.load(Relaxed) {
            // Requests over the limit wait in the socket: that is quicker than a receiver's retry.
            let pause = rate_limit.pause(Instant::now());
            if pause.is_none()
                && let Ok((length, requester)) = self.socket.recv_from(&mut buffer)
            {
                self.answer(&buffer[..length], requester, &mut rate_limit);
            } else {
                let _ = poll.poll(&mut events, pause);
            }
        }
    }

    fn answer(&self, datagram: &[u8], requester: SocketAddr, rate_limit: &mut ReplyRateLimit) {
        let reply = MoldRequest::parse(datagram)
            .filter(|request| request.session == self.settings.session)
            .and_then(|request| lock(&self.history).reply(request, self.settings.datagram_bytes));
        let sent = reply.and_then(|mut reply| {
            let now = Instant::now();
            rate_limit.spend(now);
            if rate_limit.pause(now).is_some() {
                lock(&self.counts).reply_pauses += 1;
            }
            reply.take(|packet, _| self.socket.send_to(packet, requester))
        });
        match sent {
            Some(Ok(_)) => lock(&self.counts).requests_answered += 1,
            _ => lock(&self.counts).requests_unanswered += 1,
        }
    }
}

/// A token bucket for replies, each of which may be seventy times the size of its request.
#[derive(Debug)]
struct ReplyRateLimit {
    time_per_reply: Duration,
    /// When the bucket will be full again.
    full_at: Instant,
}

impl ReplyRateLimit {
    fn new(replies_per_second: u32, now: Instant) -> Self {
        Self { time_per_reply: Duration::from_secs(1) / replies_per_second, full_at: now }
    }

    /// How long the next reply must wait, if at all.
    fn pause(&self, now: Instant) -> Option<Duration> {
        Some(self.full_at.saturating_duration_since(now + BURST)).filter(|pause| !pause.is_zero())
    }

    fn spend(&mut self, now: Instant) {
        self.full_at = self.full_at.max(now) + self.time_per_reply;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_silence_earns_one_burst_and_then_the_rate_holds() {
        let mut rate_limit = ReplyRateLimit::new(1_000, Instant::now());
        let start = Instant::now() + Duration::from_secs(3_600);
        let mut now = start;
        let times = [(); 1_101].map(|()| {
            now += rate_limit.pause(now).unwrap_or_default();
            rate_limit.spend(now);
            (now - start).as_millis()
        });
        assert_eq!([times[100], times[101], times[1_100]], [0, 1, 1_000]);
    }
}
