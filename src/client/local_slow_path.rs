//! The one slow path that all of the library's subscribers share.
//!
//! It has a lock, which no producer takes. `lc-slow-path` scans and sweeps it, so that it keeps up
//! while nobody reads. A subscriber scans too, as far as it must, so that a call finds all that was
//! published before it. An inbox's lock is taken before this one.

use std::collections::HashSet;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use crossbeam::channel::Receiver;

use super::local::ThrottledCounters;
use crate::label::PatternLimits;
use crate::ring::{Doorbell, Fabric, Mark, Slot};
use crate::router::{ClientId, Move, Replayed, RouterCounters, RoutingTable, SlowPath};
use crate::supervisor::{Phase, Supervisor, lock};
use crate::sys::clock::Time;

/// How often the history is looked at while a subscriber waits, or a move does.
const POLL_INTERVAL: Duration = Duration::from_millis(1);
/// The steps for one hold of the lock. A sweep must free entries faster than a scan adds them.
const SCAN_STEPS: usize = 8;
const SWEEP_STEPS: usize = 32;

pub(crate) struct LocalSlowPath {
    fabric: Arc<Fabric>,
    /// Only a holder of the lock adds to them.
    counters: Arc<RouterCounters>,
    throttled: Arc<ThrottledCounters>,
    /// Producers ring its doorbell as the history grows.
    wake_queue: usize,
    /// Held while waiting for `state`, so that a thread which takes that in a loop lets others in.
    turnstile: Mutex<()>,
    state: Mutex<State>,
}

struct State {
    path: SlowPath,
    /// The subscribers whose slots are still theirs.
    open: HashSet<ClientId, ahash::RandomState>,
    /// Those to be woken when there is news.
    waiting: HashSet<Slot, ahash::RandomState>,
    has_news: bool,
    next_wake: Time,
}

impl State {
    /// Returns whether there may be more to scan.
    fn scan(&mut self) -> bool {
        let steps = (0..SCAN_STEPS).take_while(|_| self.path.scan()).count();
        self.has_news |= steps > 0;
        // Only `UNSUB` needs them.
        drop(self.path.take_credits());
        steps == SCAN_STEPS
    }
}

impl LocalSlowPath {
    pub(crate) fn new(
        routing: &Arc<RoutingTable>,
        (counters, throttled): (Arc<RouterCounters>, Arc<ThrottledCounters>),
        (wake_queue, moves): (usize, Receiver<(ClientId, Move)>),
        limits: PatternLimits,
    ) -> Self {
        let path = SlowPath::new(Arc::clone(routing), Arc::clone(&counters), moves, limits);
        let (open, waiting, has_news, next_wake) = Default::default();
        Self {
            fabric: Arc::clone(&routing.fabric),
            counters,
            throttled,
            wake_queue,
            turnstile: Mutex::new(()),
            state: Mutex::new(State { path, open, waiting, has_news, next_wake }),
        }
    }

    pub(crate) fn open(&self, client: ClientId) {
        self.lock().open.insert(client);
    }

    /// Frees what a subscriber held. From then on nothing here changes the state of its slot.
    pub(crate) fn close(&self, client: ClientId) {
        let mut state = self.lock();
        state.open.remove(&client);
        self.forget(&mut state, client);
    }

    /// As [`SlowPath::heads`].
    pub(super) fn add_heads(&self, heads: &mut Vec<Mark>) {
        heads.extend(self.lock().path.heads());
    }

    /// As [`SlowPath::replay`], but `None` only while a move waits to be in force.
    pub(super) fn replay(
        &self,
        client: ClientId,
        until: Mark,
        out: &mut Vec<u8>,
        bytes_max: usize,
    ) -> Option<Replayed> {
        let mut state = self.scan_to(until);
        let replayed = state.path.replay(client, until, out, bytes_max)?;
        self.counters.dropped.add(replayed.newly_lost);
        self.throttled.skipped.fetch_add(replayed.newly_conflated, Relaxed);
        Some(replayed)
    }

    /// What waits here for a subscriber.
    pub(super) fn lag_bytes(&self, client: ClientId) -> usize {
        let mut heads = Vec::new();
        self.add_heads(&mut heads);
        heads.into_iter().for_each(|head| drop(self.scan_to(head)));
        self.lock().path.lag_bytes(client)
    }

    pub(super) fn drop_backlog(&self, client: ClientId, slot: Slot) {
        let mut state = self.lock();
        state.path.drop_backlog(client);
        self.fabric.set_deferred(slot, 0);
    }

    /// Has a subscriber woken when the scan moves on. It must look once more before it sleeps.
    pub(super) fn arm(&self, slot: Slot) {
        let mut state = self.lock();
        if state.waiting.insert(slot) && state.waiting.len() == 1 {
            self.doorbell().ring();
        }
    }

    pub(crate) fn run(&self, supervisor: &Supervisor) {
        loop {
            self.doorbell().arm();
            if supervisor.has_reached(Phase::Stopped) {
                return;
            }
            let now = Time::now();
            match self.run_once(now) {
                Time::NEVER => self.doorbell().sleep(None),
                due if due > now => self.doorbell().sleep(Some(now.until(due))),
                _ => {}
            }
        }
    }

    /// Returns when it next has something to do, unless its doorbell rings.
    fn run_once(&self, now: Time) -> Time {
        let mut state = self.lock();
        let has_more = state.scan();
        for _ in 0..SWEEP_STEPS {
            if now >= state.path.next_sweep() {
                self.sweep(&mut state, now);
            }
        }
        let mut woken = Vec::new();
        if state.has_news && now >= state.next_wake {
            (state.has_news, state.next_wake) = (false, now + POLL_INTERVAL);
            woken.extend(state.waiting.drain());
        }
        let must_poll = state.path.has_moves()
            || !state.waiting.is_empty() && (state.has_news || !state.path.is_idle());
        let poll = if must_poll { now + POLL_INTERVAL } else { Time::NEVER };
        let due = if has_more { now } else { poll.min(state.path.next_sweep()) };
        drop(state);
        woken.into_iter().for_each(|slot| self.fabric.wake(slot));
        due
    }

    /// A subscriber's policy is to drop.
    fn sweep(&self, state: &mut State, now: Time) {
        let Some(review) = state.path.sweep(now) else { return };
        self.counters.dropped.add(review.newly_lost);
        self.throttled.skipped.fetch_add(review.newly_conflated, Relaxed);
        // It may have left while its subscription was on its way here.
        if !state.open.contains(&review.client) {
            return self.forget(state, review.client);
        }
        let (fabric, slot) = (&self.fabric, review.slot);
        let has_overflowed = review.lag_bytes > 0
            && review.lag_bytes + fabric.ring_bytes(slot) > fabric.client_bytes();
        if has_overflowed {
            state.path.drop_backlog(review.client);
        }
        fabric.set_deferred(slot, if has_overflowed { 0 } else { review.lag_bytes });
        fabric.end_detachments(slot, review.ended_detachments);
        state.has_news |= review.ended_detachments > 0;
    }

    fn forget(&self, state: &mut State, client: ClientId) {
        self.counters.dropped.add(state.path.forget(client));
        state.has_news = true;
    }

    /// Stops short of the mark if a move is in the way.
    fn scan_to(&self, mark: Mark) -> MutexGuard<'_, State> {
        loop {
            let mut state = self.lock();
            if state.path.has_reached(mark) || !state.scan() {
                return state;
            }
        }
    }

    fn doorbell(&self) -> &Doorbell {
        &self.fabric.wake_queues()[self.wake_queue].doorbell
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        let _turn = lock(&self.turnstile);
        lock(&self.state)
    }
}
