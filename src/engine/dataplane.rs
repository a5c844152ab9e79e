//! A pinned thread, which steps a receiver and a worker. Either may have nothing to do.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::Ordering::Release;
use std::time::{Duration, Instant};

use mio::{Events, Poll, Token};

use super::lead::Lead;
use super::shared::Shared;
use super::worker::{TurnTimes, Worker};
use crate::config::Idle;
use crate::feed::{FIRST_FEED_TOKEN, Receiver, TURN_MATCHES_MAX};
use crate::ring::Lane;
use crate::router::Router;
use crate::supervisor::Phase;
use crate::sys::clock::Time;

pub(super) const DOORBELL: Token = Token(usize::MAX);

/// How long a stop waits for clients that take nothing, and for any client.
const DRAIN_IDLE_MAX: Duration = Duration::from_secs(1);
const DRAIN_TIME_MAX: Duration = Duration::from_secs(10);

/// A thousand connections may have much to say. Reading for longer makes for larger writes, but a
/// feed's socket cannot wait.
const TIMES: TurnTimes = TurnTimes { reading: Duration::from_millis(8), writing: Duration::MAX };
const TIMES_BESIDE_FEEDS: TurnTimes =
    TurnTimes { reading: Duration::from_millis(2), writing: Duration::from_millis(1) };
/// For the same reason, several turns of routing a backlog may share one round of writes: one turn
/// for so many clients, within these bounds.
const CLIENTS_FOR_AN_UNWRITTEN_TURN: usize = 32;
const UNWRITTEN_TURNS: RangeInclusive<usize> = 8..=16;

pub(super) struct Dataplane {
    pub(super) shared: Arc<Shared>,
    pub(super) lane: Lane,
    pub(super) poll: Poll,
    pub(super) router: Router,
    pub(super) receiver: Receiver,
    pub(super) worker: Worker,
    pub(super) lead: Lead,
    pub(super) unwritten_turns: usize,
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
        let began =
            (self.worker.has_detached_clients() || self.worker.has_resumes()).then(Time::now);
        let has_feeds = self.receiver.has_feeds();
        let times = if has_feeds { TIMES_BESIDE_FEEDS } else { TIMES };
        if has_feeds && self.lead.is_too_long(&self.router, self.shared.fabric()) {
            self.router.end_turn();
            // The worker may be waiting for this very core.
            std::thread::yield_now();
        }
        let flush = &mut || flush_all(&mut self.worker);
        if self.receiver.run_once(self.poll.registry(), &mut self.router, flush) {
            self.shared.routing.has_announced.store(true, Release);
            self.shared.routing.control.ring();
        }
        if self.router.has_takeover() {
            self.router.take_over();
        }
        if self.can_route_more() {
            self.unwritten_turns += 1;
        } else {
            self.unwritten_turns = 0;
            // What a feed has just brought goes out before anything else is done.
            self.worker.flush_ready(times.writing);
            if !self.worker.is_writing() {
                self.router.begin_turn();
                let now = Time::now();
                self.router.report_progress(now);
                self.worker.run_once(&mut self.router, now, times);
            }
            // Until every client has had its write, the feeds only go into the history.
            if self.worker.is_writing() {
                self.router.end_turn();
            } else {
                self.router.begin_turn();
                self.lead.note_round();
            }
        }
        if let Some(began) = began {
            self.worker.use_spare_time(began, has_feeds);
            self.worker.serve_resumes(began);
        }
    }

    fn can_route_more(&self) -> bool {
        let (least, most) = UNWRITTEN_TURNS.into_inner();
        let turns = self.router.clients_to_write() / CLIENTS_FOR_AN_UNWRITTEN_TURN;
        self.router.has_backlog()
            && !self.router.should_drain()
            && self.unwritten_turns < turns.clamp(least, most)
    }

    /// Learns which sockets are ready. Sleeps only if there is nothing to do.
    fn wait(&mut self, events: &mut Events) {
        let has_work = |this: &Self| {
            this.receiver.has_work()
                || this.router.has_backlog()
                || this.router.has_takeover()
                || this.worker.has_work()
        };
        if self.shared.config.idle == Idle::Spin || has_work(self) {
            return self.poll(events, Some(Duration::ZERO));
        }
        self.shared.fabric().wake_queues()[self.lane].doorbell.arm();
        let must_stay_up = has_work(self) || self.shared.supervisor.has_reached(Phase::Draining);
        let timeouts =
            [self.worker.timeout(), self.receiver.timeout(), self.router.progress_timeout()];
        let timeout = timeouts.into_iter().flatten().min();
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
        self.receiver.finish(&mut self.router, &mut || flush_all(&mut self.worker));
        // A stop under overload must still be prompt. Every client is about to be closed anyway.
        while self.router.has_backlog() && began.elapsed() < DRAIN_IDLE_MAX {
            flush_all(&mut self.worker);
            self.router.begin_turn();
            self.router.route_backlog(TURN_MATCHES_MAX);
            self.router.commit();
            self.router.report_backlog();
        }
        if self.router.has_backlog() {
            tracing::warn!(
                "stopped in an overload, with messages that were read and not yet routed"
            );
        }
        self.shared.supervisor.remove_producer();
        let (mut progress, mut last_progress) = (None, Instant::now());
        while last_progress.elapsed() < DRAIN_IDLE_MAX && began.elapsed() < DRAIN_TIME_MAX {
            let nobody_routes = self.shared.supervisor.producers() == 0;
            if nobody_routes {
                self.worker.finish_links(&mut self.router);
            }
            let now = Time::now();
            self.worker.run_once(&mut self.router, now, TIMES);
            self.worker.use_spare_time(now, false);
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

fn flush_all(worker: &mut Worker) {
    if worker.is_writing() {
        worker.flush_ready(Duration::MAX);
    }
    worker.flush_ready(Duration::MAX);
}
