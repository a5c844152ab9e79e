//! A pinned thread, which steps a receiver and a worker. Either may have nothing to do.

use std::sync::Arc;
use std::sync::atomic::Ordering::Release;
use std::time::{Duration, Instant};

use mio::{Events, Poll, Token};

use super::shared::Shared;
use super::worker::Worker;
use crate::config::Idle;
use crate::feed::{FIRST_FEED_TOKEN, Receiver};
use crate::ring::Lane;
use crate::router::Router;
use crate::supervisor::Phase;
use crate::sys::clock::Time;

pub(super) const DOORBELL: Token = Token(usize::MAX);

/// How long a stop waits for clients that take nothing, and for any client.
const DRAIN_IDLE_MAX: Duration = Duration::from_secs(1);
const DRAIN_TIME_MAX: Duration = Duration::from_secs(10);

/// How long a turn reads connections, of which a thousand may have much to say. Longer makes for
/// larger writes, but a feed's socket cannot wait.
const READING_TIME: Duration = Duration::from_millis(8);
const READING_TIME_BESIDE_FEEDS: Duration = Duration::from_millis(2);

pub(super) struct Dataplane {
    pub(super) shared: Arc<Shared>,
    pub(super) lane: Lane,
    pub(super) poll: Poll,
    pub(super) router: Router,
    pub(super) receiver: Receiver,
    pub(super) worker: Worker,
}

impl Dataplane {
    pub(super) fn run(mut self, on_ready: impl FnOnce()) {
        let mut events = Events::with_capacity(1024);
        self.router.warm_up();
        self.shared.supervisor.add_producer();
        on_ready();
        while !self.shared.supervisor.has_reached(Phase::Draining) {
            self.wait(&mut events);
            self.run_once();
        }
        self.drain(&mut events);
    }

    fn run_once(&mut self) {
        self.router.begin_turn();
        let flush = &mut || self.worker.flush_ready();
        let has_overflowed = self.receiver.run_once(self.poll.registry(), &mut self.router, flush);
        // What a feed has just brought goes out before anything else is done.
        self.worker.flush_ready();
        if has_overflowed {
            self.shared.routing.has_announced.store(true, Release);
            self.shared.routing.control.ring();
        }
        self.router.begin_turn();
        let time = if self.receiver.has_feeds() { READING_TIME_BESIDE_FEEDS } else { READING_TIME };
        self.worker.run_once(&mut self.router, Time::now(), time);
    }

    /// Learns which sockets are ready. Sleeps only if there is nothing to do.
    fn wait(&mut self, events: &mut Events) {
        let has_work = |this: &Self| this.receiver.has_work() || this.worker.has_work();
        if self.shared.config.idle == Idle::Spin || has_work(self) {
            return self.poll(events, Some(Duration::ZERO));
        }
        self.shared.fabric().wake_queues()[self.lane].doorbell.arm();
        let must_stay_up = has_work(self) || self.shared.supervisor.has_reached(Phase::Draining);
        let timeout = self.worker.timeout().into_iter().chain(self.receiver.timeout()).min();
        self.poll(events, must_stay_up.then_some(Duration::ZERO).or(timeout));
        self.shared.fabric().wake_queues()[self.lane].doorbell.disarm();
    }

    fn poll(&mut self, events: &mut Events, timeout: Option<Duration>) {
        // With a live poll and room for events, the only error is an interrupting signal.
        _ = self.poll.poll(events, timeout);
        for event in events.iter().filter(|event| event.token() != DOORBELL) {
            match event.token().0.checked_sub(FIRST_FEED_TOKEN) {
                Some(port) => self.receiver.on_readable(port),
                None => self.worker.on_event(event),
            }
        }
        self.receiver.on_polled();
    }

    /// Routes what the feeds' sockets hold, and writes all that any thread has routed.
    fn drain(&mut self, events: &mut Events) {
        let began = Instant::now();
        self.worker.stop_reading();
        self.poll(events, Some(Duration::ZERO));
        // A busy feed would never run dry, so this ends soon in any case.
        while self.receiver.has_work() && began.elapsed() < DRAIN_IDLE_MAX / 10 {
            self.run_once();
        }
        self.receiver.finish(&mut self.router, &mut || self.worker.flush_ready());
        self.shared.supervisor.remove_producer();
        let (mut progress, mut last_progress) = (None, Instant::now());
        while last_progress.elapsed() < DRAIN_IDLE_MAX && began.elapsed() < DRAIN_TIME_MAX {
            let nobody_routes = self.shared.supervisor.producers() == 0;
            self.worker.run_once(&mut self.router, Time::now(), READING_TIME);
            // A closed socket answers any input with a reset and forgets what it had yet to send,
            // so it stays open until the client has all of it.
            let in_sockets = self.worker.bytes_in_sockets();
            if nobody_routes && in_sockets == 0 && self.worker.is_flushed() {
                break;
            }
            let now = (self.worker.messages_written(), in_sockets);
            if progress.replace(now) != Some(now) {
                last_progress = Instant::now();
            }
            self.poll(events, Some(Duration::from_millis(u64::from(!self.worker.has_work()))));
        }
        self.worker.close_all();
    }
}
