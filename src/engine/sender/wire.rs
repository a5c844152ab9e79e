//! A session's sockets, and the thread that fills its silences with heartbeats.

use std::io;
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::FIRST_SEQUENCE;
use super::counts::Counters;
use super::line::LineSocket;
use super::responder::Responder;
use crate::crew::Crew;
use crate::engine::shared::lock;
use crate::feed::{MoldPacker, MoldSession, end_of_session, heartbeat};

/// Nothing reveals that the start or the end of a session was lost.
const COPIES: usize = 3;
/// How often a lingering sender says again that its session has ended.
const END_OF_SESSION_INTERVAL: Duration = Duration::from_millis(100);
/// Requests that never stop cannot hold a sender for more than this many times its linger.
const LINGERS_MAX: u32 = 10;

/// One MoldUDP64 session on the network. Dropping it ends the session.
#[derive(Debug)]
pub(super) struct MoldWire {
    lines: Arc<Mutex<Lines>>,
    heartbeats: Option<JoinHandle<()>>,
    responder: Option<Responder>,
    linger: Duration,
}

/// Locked for each send, so that a heartbeat cannot overtake the messages that it counts.
#[derive(Debug)]
pub(super) struct Lines {
    a: LineSocket,
    b: Option<LineSocket>,
    session: MoldSession,
    next: u64,
    last_sent: Instant,
    has_ended: bool,
    counters: Arc<Counters>,
}

impl MoldWire {
    pub(super) fn start(
        crew: &Crew,
        lines: Lines,
        heartbeat_interval: Duration,
        responder: Option<Responder>,
        linger: Duration,
    ) -> io::Result<Self> {
        let lines = Arc::new(Mutex::new(lines));
        let heartbeats = crew.spawn("lc-heartbeat", {
            let lines = Arc::clone(&lines);
            move || {
                while let Some(pause) = beat_if_silent(&lines, heartbeat_interval) {
                    thread::park_timeout(pause);
                }
            }
        })?;
        Ok(Self { lines, heartbeats: Some(heartbeats), responder, linger })
    }

    /// Sends the packer's messages, if it has any. Their numbers are spent even if that fails.
    pub(super) fn send(&self, packer: &mut MoldPacker) -> io::Result<()> {
        let send = |packet: &[u8], next| {
            // First, so that no receiver can learn of a message that it cannot yet ask for.
            if let Some(responder) = &self.responder {
                responder.keep(packet, next);
            }
            let mut lines = lock(&self.lines);
            lines.next = next;
            lines.send(packet)
        };
        packer.take(send).unwrap_or(Ok(()))
    }

    /// Waits until receivers have stopped asking for what they missed.
    fn linger(&self, lines: &mut Lines) {
        let began = Instant::now();
        let mut quiet_since = began;
        let mut answered = lines.counters.requests_answered.get();
        while quiet_since.elapsed() < self.linger
            && began.elapsed() < self.linger.saturating_mul(LINGERS_MAX)
        {
            thread::sleep(END_OF_SESSION_INTERVAL.min(self.linger));
            lines.say_ended();
            let now_answered = lines.counters.requests_answered.get();
            if now_answered != answered {
                (answered, quiet_since) = (now_answered, Instant::now());
            }
        }
    }
}

impl Drop for MoldWire {
    fn drop(&mut self) {
        let mut lines = lock(&self.lines);
        lines.has_ended = true;
        (0..COPIES).for_each(|_| lines.say_ended());
        if self.responder.is_some() && lines.next != FIRST_SEQUENCE {
            self.linger(&mut lines);
        }
        drop(lines);

        if let Some(heartbeats) = self.heartbeats.take() {
            heartbeats.thread().unpark();
            let _ = heartbeats.join();
        }
    }
}

impl Lines {
    pub(super) fn new(
        a: LineSocket,
        b: Option<LineSocket>,
        session: MoldSession,
        counters: Arc<Counters>,
    ) -> Self {
        let last_sent = Instant::now();
        Self { a, b, session, next: FIRST_SEQUENCE, last_sent, has_ended: false, counters }
    }

    /// Fails only if no line takes the packet: to outlive the other is what each is for.
    fn send(&mut self, packet: &[u8]) -> io::Result<()> {
        self.last_sent = Instant::now();
        let on_a = self.a.send(packet);
        let Some(b) = &mut self.b else { return on_a };
        let on_b = b.send(packet);
        if on_a.is_ok() != on_b.is_ok() {
            self.counters.line_failures.add(1);
        }
        on_b.or(on_a)
    }

    /// Receivers start at the first number that they hear, so only this lets them miss message 1.
    pub(super) fn say_begun(&mut self) {
        (0..COPIES).for_each(|_| _ = self.send(&heartbeat(self.session, FIRST_SEQUENCE)));
    }

    fn say_ended(&mut self) {
        let _ = self.send(&end_of_session(self.session, self.next));
    }
}

/// Returns the time until a heartbeat may next be due, or `None` once the session has ended.
fn beat_if_silent(lines: &Mutex<Lines>, interval: Duration) -> Option<Duration> {
    let mut lines = lock(lines);
    if lines.has_ended {
        return None;
    }
    if lines.last_sent.elapsed() >= interval {
        let packet = heartbeat(lines.session, lines.next);
        // The next heartbeat makes up for this one, and a lasting fault fails the next message too.
        let _ = lines.send(&packet);
    }
    Some(interval.saturating_sub(lines.last_sent.elapsed()))
}
