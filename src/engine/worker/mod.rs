//! The agent that serves connections: it routes what they publish, and writes out their rings.

mod large_messages;
mod resume;
mod screens;
mod spare_time;

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use crossbeam::channel::Receiver;
use mio::{Registry, Token};

use self::large_messages::{LARGE_BYTES, LargeMessages};
use self::screens::Screens;
use super::commands::{Command, WorkerCommand};
use super::connection::{Connection, Protocol};
use super::shared::Shared;
use crate::client::{Closed, Flushed};
use crate::link::Imports;
use crate::monitor::LatencyRecorder;
use crate::nats::Violation;
use crate::ring::{Lane, ReadySet, Slot};
use crate::router::{ClientId, Move, Resumes, Router, SlowPath, Walker};
use crate::sys::clock::{Stamp, Time};
use crate::sys::tcp;

const READ_BYTES: usize = 64 << 10;
/// Besides one for each readable connection, the reads in one turn. As with a feed, reading on
/// while there is more makes for larger writes.
const TURN_EXTRA_READS_MAX: usize = 32;
/// How long a publisher goes unread at a time. With the poll's rounding, it stays within 10 ms.
const PAUSE_MAX: Duration = Duration::from_millis(8);
const PAUSE_CHECK_INTERVAL: Duration = Duration::from_millis(1);
/// What is read between two pauses. It sets the slowest subscriber that pacing can save.
const PACED_READ_BYTES: usize = 1 << 10;
/// A publisher is not paced for this long after it has sent something to a client that keeps up.
const UNPACED_TIME: Duration = Duration::from_millis(100);

/// How long a turn may read connections, and how long it may write to them.
#[derive(Clone, Copy)]
pub(super) struct TurnTimes {
    pub(super) reading: Duration,
    pub(super) writing: Duration,
}

pub(super) struct Worker {
    shared: Arc<Shared>,
    lane: Lane,
    commands: Receiver<WorkerCommand>,
    registry: Registry,
    /// By slot.
    connections: Vec<Option<Box<Connection>>>,
    to_read: VecDeque<Slot>,
    to_flush: VecDeque<Slot>,
    slow_path: SlowPath,
    resumes: Resumes,
    imports: Imports,
    catching_up: spare_time::Queue,
    screens: Screens,
    /// Publishers that go unread, each with the time at which it is read regardless.
    paused: Vec<(Slot, Time)>,
    pings: BTreeSet<(Time, Slot)>,
    /// Connections whose sockets are full, and when to see whether each still reads.
    checks: VecDeque<(Time, Slot)>,
    scratch: Box<[u8]>,
    large_messages: LargeMessages,
    written: Vec<(Stamp, u32)>,
    latency: LatencyRecorder,
    /// When the clock was last read.
    now: Time,
    is_reading: bool,
}

impl Worker {
    pub(super) fn new(
        shared: Arc<Shared>,
        lane: Lane,
        (commands, moves): (Receiver<WorkerCommand>, Receiver<(ClientId, Move)>),
        registry: Registry,
        large_messages_max: usize,
    ) -> Self {
        // One read must not be able to take a subscriber from healthy to full.
        let read_bytes = READ_BYTES.min(shared.config.client_buffer / 8);
        let quota_bytes = large_messages_max * shared.config.size_limits().payload_bytes;
        let (routing, counters) = (shared.routing.clone(), shared.stats.routers[lane].clone());
        let limits = shared.config.registry_limits().pattern;
        Self {
            imports: Imports::new(Arc::clone(&routing), Arc::clone(&shared.stats.feeds)),
            resumes: Resumes::new(Arc::clone(&routing), Arc::clone(&counters)),
            slow_path: SlowPath::new(routing, counters, moves, limits),
            catching_up: spare_time::Queue::default(),
            screens: Screens::new(Walker::new(&shared.routing)),
            shared,
            lane,
            commands,
            registry,
            connections: Vec::new(),
            to_read: VecDeque::new(),
            to_flush: VecDeque::new(),
            paused: Vec::new(),
            pings: BTreeSet::new(),
            checks: VecDeque::new(),
            scratch: vec![0; read_bytes].into(),
            large_messages: LargeMessages::new(quota_bytes),
            written: Vec::new(),
            latency: LatencyRecorder::new(),
            now: Time::now(),
            is_reading: true,
        }
    }

    pub(super) fn on_event(&mut self, event: &mio::event::Event) {
        let slot = event.token().0 as Slot;
        if find(&mut self.connections, slot).is_some_and(|connection| connection.on_event(event)) {
            self.ready().insert(slot);
        }
        self.schedule_read(slot);
    }

    pub(super) fn has_work(&self) -> bool {
        !self.to_read.is_empty()
            || !self.ready().is_empty()
            || !self.commands.is_empty()
            || self.is_writing()
            || self.has_spare_work()
            || self.is_reading && self.resumes.due().min(self.imports.due()) <= self.now
            || self.screens.has_work()
    }

    /// Whether a round of writes was cut short.
    pub(super) fn is_writing(&self) -> bool {
        !self.to_flush.is_empty()
    }

    /// How soon it must run again, even without an event.
    pub(super) fn timeout(&self) -> Option<Duration> {
        if !self.paused.is_empty() {
            return Some(PAUSE_CHECK_INTERVAL);
        }
        let due = self.pings.first().map_or(Time::NEVER, |ping| ping.0).min(self.latency.due());
        let due = self.checks.front().map_or(due, |check| check.0.min(due));
        let due = due.min(self.large_messages.next_check()).min(self.spare_work_due());
        let due = due.min(self.resumes.due()).min(self.imports.due());
        let due = due.min(self.screens.due());
        (due != Time::NEVER).then(|| self.now.until(due))
    }

    /// Reads, and then writes.
    pub(super) fn run_once(&mut self, router: &mut Router, now: Time, times: TurnTimes) {
        self.now = now;
        for _ in 0..self.commands.len() {
            if let Ok(command) = self.commands.try_recv() {
                self.handle(command);
            }
        }
        self.check_progress();
        self.resume_paused();
        for _ in 0..self.to_read.len() + TURN_EXTRA_READS_MAX {
            let Some(slot) = self.to_read.pop_front() else { break };
            self.read(slot, router);
            if router.should_drain() || router.time() > now + times.reading {
                break;
            }
        }
        self.check_imports(router, now);
        self.keep_alive();
        self.close_stalled_publishers();
        self.wake_screens();
        self.flush_ready(times.writing);
        if self.latency.due() <= self.now {
            self.latency.hand_over(&self.shared.stats.latency, self.now);
        }
    }

    /// Writes once to each client that has something. If the time runs out first, the next call
    /// goes on with the rest.
    pub(super) fn flush_ready(&mut self, time: Duration) {
        if !self.is_writing() {
            let ready = &self.shared.fabric().wake_queues()[self.lane].ready;
            ready.drain(|slot| self.to_flush.push_back(slot));
        }
        let mut until = None;
        while let Some(slot) = self.to_flush.pop_front() {
            if let Some(connection) = find(&mut self.connections, slot)
                && connection.outbox.owes_values()
            {
                self.screens.enqueue(slot, connection);
                continue;
            }
            if self.shared.fabric().is_detached(slot) {
                self.defer(slot);
                continue;
            }
            self.flush(slot);
            // A write reads the clock anyway, and the first must not wait for that.
            if self.is_writing() && self.now > *until.get_or_insert_with(|| Time::now() + time) {
                return;
            }
        }
    }

    pub(super) fn stop_reading(&mut self) {
        self.is_reading = false;
        self.to_read.clear();
        self.pings.clear();
        self.connections.iter_mut().flatten().for_each(|it| it.outbox.end_intervals());
    }

    /// For when no thread routes any more.
    pub(super) fn finish_links(&mut self, router: &mut Router) {
        self.imports.finish(router);
    }

    pub(super) fn messages_written(&self) -> u64 {
        self.shared.stats.workers[self.lane].delivered.get()
    }

    /// What the kernel still holds for clients. It costs a system call for each.
    pub(super) fn bytes_in_sockets(&self) -> usize {
        let connections = self.connections.iter().flatten();
        connections.map(|connection| tcp::unacknowledged_bytes(&connection.transport.stream)).sum()
    }

    pub(super) fn is_flushed(&self) -> bool {
        !self.has_work()
            && !self.owes_detached_clients()
            && !self.connections.iter().flatten().any(|connection| connection.is_blocked())
    }

    pub(super) fn close_all(&mut self) {
        for mut connection in self.connections.drain(..).flatten() {
            connection.transport.finish(&mut self.scratch);
        }
    }

    fn ready(&self) -> &ReadySet {
        &self.shared.fabric().wake_queues()[self.lane].ready
    }

    fn handle(&mut self, command: WorkerCommand) {
        match command {
            WorkerCommand::Adopt { slot, connection } => self.adopt(slot, connection),
            WorkerCommand::Listeners { slot, listeners } => {
                self.update(slot, |connection| {
                    connection.outbox.set_listeners(listeners);
                    // Publishers must know before the client is told that its choice holds.
                    connection.check_progress();
                });
                // Its policy may have changed.
                self.ready().insert(slot);
            }
            WorkerCommand::Applied { slot, replies } => self.update(slot, |connection| {
                connection.session.applied();
                connection.outbox.take_applied(replies);
            }),
            WorkerCommand::Resume(event) => self.handle_resume(event),
            WorkerCommand::Watch { feeds, heads } => {
                self.imports.twins.watch(feeds, &heads, self.now)
            }
            WorkerCommand::SetPermissions { slot, permissions } => {
                self.update(slot, |connection| {
                    if let Protocol::Client(session) = &mut connection.session {
                        session.set_permissions(permissions);
                    }
                })
            }
            WorkerCommand::SendInfo { slot, line } => self.update(slot, |connection| {
                if let Protocol::Client(session) = &mut connection.session {
                    session.renew_info(line, &mut connection.outbox.replies);
                }
            }),
            WorkerCommand::Announce { slot, lines, _receipt } => self.update(slot, |connection| {
                if let Protocol::Link(session) = &mut connection.session {
                    session.announce(&lines, &mut connection.outbox.replies);
                    connection.outbox.reader().wake();
                }
            }),
            WorkerCommand::Close { slot, closing_line } => self.update(slot, |connection| {
                connection.begin_closing(Closed::ByServer, &closing_line)
            }),
            WorkerCommand::CloseCostly { slot } => self.close(slot, Closed::Costly),
            WorkerCommand::Dismiss { slot } => {
                self.update(slot, Connection::dismiss);
                self.ready().insert(slot);
            }
        }
    }

    fn adopt(&mut self, slot: Slot, mut connection: Box<Connection>) {
        let registered = connection.transport.register(&self.registry, Token(slot as usize));
        self.connections.resize_with(self.connections.len().max(slot as usize + 1), || None);
        connection.count_greeting(&self.shared.stats.workers[self.lane]);
        if let Protocol::Link(session) = &mut connection.session {
            session.open(&mut self.imports, self.now);
        }
        self.connections[slot as usize] = Some(connection);
        if registered.is_err() {
            return self.close(slot, Closed::ByPeer);
        }
        self.ready().insert(slot);
        self.schedule_read(slot);
        self.schedule_ping(slot);
    }

    /// Changes a connection that is still there, and sees to what follows from that.
    fn update(&mut self, slot: Slot, change: impl FnOnce(&mut Connection)) {
        let Some(connection) = find(&mut self.connections, slot) else { return };
        change(connection);
        if connection.wants_flushing() {
            self.ready().insert(slot);
        }
        self.schedule_read(slot);
    }

    fn read(&mut self, slot: Slot, router: &mut Router) {
        let Some(connection) = find(&mut self.connections, slot) else { return };
        connection.is_queued = false;
        if !connection.wants_reading() {
            return;
        }
        let large_message = connection.incomplete_message(LARGE_BYTES);
        if let Some(message) = large_message {
            let is_first = !connection.has_sent_large_message;
            if !self.large_messages.admit(slot, message.payload_bytes, is_first, self.now)
                && !connection.has_all_arrived(message)
            {
                return connection.shrink_input();
            }
        }
        let (fabric, totals) = (self.shared.fabric(), &self.shared.stats.workers[self.lane]);
        let is_congested = |subscriber: &Slot| fabric.is_congested(*subscriber);
        let paced_by = connection.paced_by.filter(is_congested);
        let space = if paced_by.is_some() { PACED_READ_BYTES } else { self.scratch.len() };
        connection.read(&mut self.scratch[..space], (router, &mut self.imports), totals);
        // A link carries others' feeds, which one subscriber here must not slow.
        let congested = router.take_congested().filter(|_| !connection.session.is_link());
        let congested = congested.or(paced_by);
        let is_at_risk = congested.is_some() || router.time() < connection.unpaced_until;
        if is_at_risk && router.has_subscriber_that_keeps_up() {
            connection.unpaced_until = router.time() + UNPACED_TIME;
        }
        router.commit();
        connection.paced_by = congested.filter(|_| router.time() >= connection.unpaced_until);
        if connection.paced_by.is_some() {
            connection.is_queued = true;
            connection.count_pause(totals);
            self.paused.push((slot, router.time() + PAUSE_MAX));
        }
        if let Some(command) = screens::take_command(slot, connection) {
            self.shared.control.send(command);
        }
        if large_message.is_some() && connection.incomplete_message(LARGE_BYTES) != large_message {
            connection.has_sent_large_message = true;
            self.end_large_message(slot);
        }
        self.update(slot, |_| {});
    }

    /// Comparing what links have brought may take twice as long as reading it, which began at `began`.
    fn check_imports(&mut self, router: &mut Router, began: Time) {
        if self.imports.due() > router.time().max(began) || !self.is_reading {
            return;
        }
        let mut now = Time::now();
        let until = now + 2 * began.until(now);
        while self.imports.due() <= now && now <= until && !router.should_drain() {
            self.imports.step(router, now);
            router.commit();
            now = Time::now();
        }
        let changes = self.imports.twins.take_changes();
        if !changes.is_empty() {
            self.shared.control.send(Command::Standby(changes));
        }
    }

    fn end_large_message(&mut self, slot: Slot) {
        for next in self.large_messages.release(slot) {
            self.schedule_read(next);
        }
    }

    fn close_stalled_publishers(&mut self) {
        if self.now < self.large_messages.next_check() {
            return;
        }
        let sent = |slot: Slot| {
            let connection = self.connections[slot as usize].as_ref()?;
            (!connection.is_queued).then(|| connection.bytes_received())
        };
        for slot in self.large_messages.stalled(self.now, sent) {
            let violation = Violation::StalledMessage;
            self.update(slot, |it| {
                it.begin_closing(Closed::Violation(violation), violation.reply())
            });
        }
    }

    /// Reads a publisher again when its subscriber has caught up or stopped, or its time is up.
    fn resume_paused(&mut self) {
        for index in (0..self.paused.len()).rev() {
            let ((slot, until), fabric) = (self.paused[index], &self.shared.routing.fabric);
            let subscriber =
                find(&mut self.connections, slot).and_then(|connection| connection.paced_by);
            if let Some(subscriber) =
                subscriber.filter(|&subscriber| fabric.is_congested(subscriber))
            {
                if self.now < until {
                    continue;
                }
                fabric.probe(subscriber);
            }
            self.paused.swap_remove(index);
            self.update(slot, |connection| connection.is_queued = false);
        }
    }

    fn check_progress(&mut self) {
        while let Some((due, slot)) = self.checks.pop_front_if(|check| check.0 <= self.now) {
            if let Some(connection) = find(&mut self.connections, slot)
                && connection.next_check.take_if(|planned| *planned == due).is_some()
            {
                connection.check_progress();
                self.checks.extend(connection.plan_check(self.now).map(|due| (due, slot)));
            }
        }
    }

    fn keep_alive(&mut self) {
        let pings_out_max = self.shared.config.max_pings_out;
        while let Some(&(due, slot)) = self.pings.first().filter(|ping| ping.0 <= self.now) {
            self.pings.remove(&(due, slot));
            // The answers of one that waits unread are behind its message.
            if !self.large_messages.is_waiting(slot) {
                self.update(slot, |connection| connection.keep_alive(pings_out_max));
            }
            self.schedule_ping(slot);
        }
    }

    fn schedule_ping(&mut self, slot: Slot) {
        // The kernel tells of a local client's end, and one that only polls should make no call.
        let connection = find(&mut self.connections, slot);
        let Some(connection) = connection.filter(|it| !it.outbox.reader().has_segment()) else {
            return;
        };
        let (config, is_link) = (&self.shared.config, connection.session.is_link());
        let interval = if is_link { config.link_ping_interval } else { config.ping_interval };
        // Rounded up, so that thousands of idle connections share a few wake-ups.
        connection.next_ping =
            Time((self.now + interval).0.next_multiple_of(interval.as_nanos() as u64 / 16));
        self.pings.insert((connection.next_ping, slot));
    }

    fn flush(&mut self, slot: Slot) {
        let Some(connection) = find(&mut self.connections, slot) else { return };
        let totals = &self.shared.stats.workers[self.lane];
        let flushed = connection.flush(&mut self.written, &mut self.slow_path, totals);
        self.checks.extend(connection.plan_check(self.now).map(|due| (due, slot)));
        let is_detached = connection.outbox.reader().is_detached();
        let mut has_screen = connection.outbox.has_screen();
        if !self.written.is_empty() || flushed != Ok(Flushed::All) {
            self.now = Time::now();
            self.written
                .drain(..)
                .for_each(|(read, messages)| self.latency.record(read, self.now, messages));
        }
        if let Protocol::Link(session) = &mut connection.session {
            let (is_drained, replies) =
                (flushed == Ok(Flushed::All), &mut connection.outbox.replies);
            let had_none = replies.len() == 0;
            session.note_flushed(is_drained, self.now, &mut self.imports, replies);
            has_screen = session.has_values_waiting();
            if had_none && replies.len() > 0 {
                self.ready().insert(slot);
            }
        }
        match flushed {
            Ok(Flushed::Partly) => self.ready().insert(slot),
            Ok(Flushed::Waiting) => self.defer_until_news(slot),
            Ok(Flushed::All) if is_detached => self.defer_until_news(slot),
            Ok(Flushed::All | Flushed::Blocked) => {}
            Err(reason) => return self.close(slot, reason),
        }
        if self.resumes.has(slot) {
            self.wake_resumes(slot);
        }
        if has_screen {
            self.plan_screen(slot);
        }
        // It may have gone unread because its replies had no room.
        self.schedule_read(slot);
    }

    fn schedule_read(&mut self, slot: Slot) {
        if let Some(connection) = find(&mut self.connections, slot)
            && self.is_reading
            && !connection.is_queued
            && connection.wants_reading()
        {
            connection.is_queued = true;
            self.to_read.push_back(slot);
        }
    }

    /// The control thread does the rest, logging included, which could block.
    fn close(&mut self, slot: Slot, reason: Closed) {
        let Some(mut connection) = self.connections[slot as usize].take() else { return };
        // A browser reports an error unless its close is answered.
        if !matches!(reason, Closed::ByPeer | Closed::Slow | Closed::Costly)
            || reason == Closed::ByPeer && connection.transport.is_websocket()
        {
            connection.transport.finish(&mut self.scratch);
        }
        self.resumes.forget(slot);
        if let Protocol::Link(session) = &connection.session {
            session.close(reason == Closed::Slow, &mut self.imports);
        }
        let undelivered = self.forget_detached(connection.id());
        connection.count_undelivered(undelivered, &self.shared.stats.workers[self.lane]);
        self.pings.remove(&(connection.next_ping, slot));
        self.screens.cancel_timer(slot, &mut connection);
        self.end_large_message(slot);
        connection.transport.deregister(&self.registry);
        self.shared.control.send(Command::Disconnected { slot, connection, reason });
    }
}

/// Slots in queues and events may be stale, so any of them may have no connection.
fn find(connections: &mut [Option<Box<Connection>>], slot: Slot) -> Option<&mut Connection> {
    connections.get_mut(slot as usize)?.as_deref_mut()
}
