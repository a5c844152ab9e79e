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

use super::counts::Counters;
use super::history::History;
use crate::crew::Crew;
use crate::engine::shared::lock;
use crate::feed::{MoldRequest, MoldSession};

/// A silence earns this much time's worth of replies, which may then go back to back.
const BURST: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug)]
pub(super) struct Terms {
    pub session: MoldSession,
    pub datagram_bytes: u16,
    pub history_bytes: usize,
    pub replies_per_second: u32,
}

/// Dropping it closes the socket.
#[derive(Debug)]
pub(super) struct Responder {
    shared: Arc<Shared>,
    waker: Waker,
    thread: Option<JoinHandle<()>>,
}

#[derive(Debug)]
struct Shared {
    history: Mutex<History>,
    is_stopping: AtomicBool,
}

impl Responder {
    pub(super) fn start(
        crew: &Crew,
        address: SocketAddr,
        terms: Terms,
        counters: Arc<Counters>,
    ) -> io::Result<Self> {
        let mut socket = UdpSocket::bind(address)?;
        let poll = Poll::new()?;
        poll.registry().register(&mut socket, Token(0), Interest::READABLE)?;
        let waker = Waker::new(poll.registry(), Token(1))?;

        let history = Mutex::new(History::new(terms.history_bytes));
        let shared = Arc::new(Shared { history, is_stopping: AtomicBool::new(false) });
        let allowance = Allowance::new(terms.replies_per_second, Instant::now());
        let agent = Agent { socket, terms, allowance, shared: Arc::clone(&shared), counters };
        let thread = crew.spawn("lc-requests", || agent.run(poll))?;
        Ok(Self { shared, waker, thread: Some(thread) })
    }

    /// Makes a packet available. `end` is the number after that of its last message.
    pub(super) fn keep(&self, packet: &[u8], end: u64) {
        lock(&self.shared.history).keep(packet, end);
    }
}

impl Drop for Responder {
    fn drop(&mut self) {
        self.shared.is_stopping.store(true, Relaxed);
        if let (Ok(()), Some(thread)) = (self.waker.wake(), self.thread.take()) {
            let _ = thread.join();
        }
    }
}

struct Agent {
    socket: UdpSocket,
    terms: Terms,
    allowance: Allowance,
    shared: Arc<Shared>,
    counters: Arc<Counters>,
}

impl Agent {
    fn run(mut self, mut poll: Poll) {
        let mut events = Events::with_capacity(2);
        // Longer than a request, so that a longer datagram is not cut down to one.
        let mut buffer = [0; 32];
        while !self.shared.is_stopping.load(Relaxed) {
            // Requests over the limit wait in the socket: that is quicker than a receiver's retry.
            let pause = self.allowance.pause(Instant::now());
            if pause.is_none()
                && let Ok((length, asker)) = self.socket.recv_from(&mut buffer)
            {
                self.answer(&buffer[..length], asker);
            } else {
                let _ = poll.poll(&mut events, pause);
            }
        }
    }

    fn answer(&mut self, datagram: &[u8], asker: SocketAddr) {
        let reply = MoldRequest::parse(datagram)
            .filter(|request| request.session == self.terms.session)
            .and_then(|request| {
                lock(&self.shared.history).reply(request, self.terms.datagram_bytes)
            });
        let sent = reply.and_then(|mut reply| {
            let now = Instant::now();
            self.allowance.spend(now);
            if self.allowance.pause(now).is_some() {
                self.counters.reply_pauses.add(1);
            }
            reply.take(|packet, _| self.socket.send_to(packet, asker))
        });
        match sent {
            Some(Ok(_)) => self.counters.requests_answered.add(1),
            _ => self.counters.requests_unanswered.add(1),
        }
    }
}

/// Limits replies, each of which may be seventy times the size of its request.
#[derive(Debug)]
struct Allowance {
    time_per_reply: Duration,
    /// When the replies so far will have been earned.
    paid_at: Instant,
}

impl Allowance {
    fn new(replies_per_second: u32, now: Instant) -> Self {
        Self { time_per_reply: Duration::from_secs(1) / replies_per_second, paid_at: now }
    }

    /// How long the next reply must wait, if at all.
    fn pause(&self, now: Instant) -> Option<Duration> {
        Some(self.paid_at.saturating_duration_since(now + BURST)).filter(|pause| !pause.is_zero())
    }

    fn spend(&mut self, now: Instant) {
        self.paid_at = self.paid_at.max(now) + self.time_per_reply;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_silence_earns_one_burst_and_then_the_rate_holds() {
        let mut allowance = Allowance::new(1_000, Instant::now());
        let start = Instant::now() + Duration::from_secs(3_600);
        let mut now = start;
        let times = [(); 1_101].map(|()| {
            now += allowance.pause(now).unwrap_or_default();
            allowance.spend(now);
            (now - start).as_millis()
        });
        assert_eq!([times[100], times[101], times[1_100]], [0, 1, 1_000]);
    }
}
