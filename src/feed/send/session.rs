//! A session's sockets, and the thread that fills its silences with heartbeats.

use std::io;
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::line::LineSocket;
use super::responder::Responder;
use super::{FIRST_SEQUENCE, FeedSenderCounts};
use crate::feed::format::{MoldPacker, MoldSession, end_of_session, heartbeat};
use crate::supervisor::{Supervisor, lock};

/// The start and the end of a session are sent this many times, since nothing reveals their loss.
const COPIES: usize = 3;
/// How often a lingering sender repeats the end of its session.
const END_OF_SESSION_INTERVAL: Duration = Duration::from_millis(100);
/// Requests that never stop cannot hold a sender for more than this many times its linger.
const LINGERS_MAX: u32 = 10;

/// One MoldUDP64 session on the network. Dropping it ends the session.
#[derive(Debug)]
pub(super) struct SessionSender {
    sockets: Arc<Mutex<SessionSockets>>,
    heartbeats: Option<JoinHandle<()>>,
    responder: Option<Responder>,
    linger: Duration,
}

/// Locked for each send, so that a heartbeat cannot overtake the messages that it counts.
#[derive(Debug)]
pub(super) struct SessionSockets {
    a: LineSocket,
    b: Option<LineSocket>,
    session: MoldSession,
    next: u64,
    last_sent: Instant,
    has_ended: bool,
    counts: Arc<Mutex<FeedSenderCounts>>,
}

impl SessionSender {
    pub(super) fn start(
        supervisor: &Supervisor,
        sockets: SessionSockets,
        heartbeat_interval: Duration,
        responder: Option<Responder>,
        linger: Duration,
    ) -> io::Result<Self> {
        let sockets = Arc::new(Mutex::new(sockets));
        let heartbeats = supervisor.spawn("lc-heartbeat", {
            let sockets = Arc::clone(&sockets);
            move || {
                while let Some(pause) = heartbeat_if_idle(&sockets, heartbeat_interval) {
                    thread::park_timeout(pause);
                }
            }
        })?;
        Ok(Self { sockets, heartbeats: Some(heartbeats), responder, linger })
    }

    /// Sends the packer's messages, if it has any. Their numbers are spent even if that fails.
    pub(super) fn send(&self, packer: &mut MoldPacker) -> io::Result<()> {
        let send = |packet: &[u8], next| {
            // First, so that no receiver can learn of a message that it cannot yet ask for.
            if let Some(responder) = &self.responder {
                responder.keep(packet, next);
            }
            let mut sockets = lock(&self.sockets);
            sockets.next = next;
            sockets.send(packet)
        };
        packer.take(send).unwrap_or(Ok(()))
    }

    /// Tells receivers at once, since no message may follow.
    pub(super) fn skip_to(&self, next: u64) {
        let mut sockets = lock(&self.sockets);
        sockets.next = next;
        let packet = heartbeat(sockets.session, next);
        _ = sockets.send(&packet);
    }

    /// Waits until receivers have stopped asking for what they missed.
    fn linger(&self, sockets: &mut SessionSockets) {
        let began = Instant::now();
        let mut quiet_since = began;
        let mut answered = lock(&sockets.counts).requests_answered;
        while quiet_since.elapsed() < self.linger
            && began.elapsed() < self.linger.saturating_mul(LINGERS_MAX)
        {
            thread::sleep(END_OF_SESSION_INTERVAL.min(self.linger));
            sockets.send_end();
            let now_answered = lock(&sockets.counts).requests_answered;
            if now_answered != answered {
                (answered, quiet_since) = (now_answered, Instant::now());
            }
        }
    }
}

impl Drop for SessionSender {
    fn drop(&mut self) {
        let mut sockets = lock(&self.sockets);
        sockets.has_ended = true;
        (0..COPIES).for_each(|_| sockets.send_end());
        if self.responder.is_some() && sockets.next != FIRST_SEQUENCE {
            self.linger(&mut sockets);
        }
        drop(sockets);

        if let Some(heartbeats) = self.heartbeats.take() {
            heartbeats.thread().unpark();
            let _ = heartbeats.join();
        }
    }
}

impl SessionSockets {
    pub(super) fn new(
        a: LineSocket,
        b: Option<LineSocket>,
        session: MoldSession,
        counts: Arc<Mutex<FeedSenderCounts>>,
    ) -> Self {
        let last_sent = Instant::now();
        Self { a, b, session, next: FIRST_SEQUENCE, last_sent, has_ended: false, counts }
    }

    /// Fails only if no line takes the packet, since each is there in case the other fails.
    fn send(&mut self, packet: &[u8]) -> io::Result<()> {
        self.last_sent = Instant::now();
        let on_a = self.a.send(packet);
        let Some(b) = &mut self.b else { return on_a };
        let on_b = b.send(packet);
        if on_a.is_ok() != on_b.is_ok() {
            lock(&self.counts).line_failures += 1;
        }
        on_b.or(on_a)
    }

    /// Receivers start at the first number that they get, so without this they cannot detect the
    /// loss of message 1.
    pub(super) fn send_start(&mut self) {
        (0..COPIES).for_each(|_| _ = self.send(&heartbeat(self.session, FIRST_SEQUENCE)));
    }

    fn send_end(&mut self) {
        let _ = self.send(&end_of_session(self.session, self.next));
    }
}

/// Returns the time until a heartbeat may next be due, or `None` once the session has ended.
fn heartbeat_if_idle(sockets: &Mutex<SessionSockets>, interval: Duration) -> Option<Duration> {
    let mut sockets = lock(sockets);
    if sockets.has_ended {
        return None;
    }
    if sockets.last_sent.elapsed() >= interval {
        let packet = heartbeat(sockets.session, sockets.next);
        // The next heartbeat makes up for this one, and a lasting fault fails the next message too.
        let _ = sockets.send(&packet);
    }
    Some(interval.saturating_sub(sockets.last_sent.elapsed()))
}
