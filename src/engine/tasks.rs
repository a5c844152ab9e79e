//! Wakes the tasks that await subscribers.
//!
//! An executor's waker may lock or allocate, so no producer calls one. Producers signal a wake
//! queue, as they do for a worker, and `lc-tasks` calls the wakers.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Mutex;
use std::task::Waker;
use std::time::Duration;

use super::shared::Shared;
use crate::ring::{Fabric, Slot, WakeQueue};
use crate::supervisor::{Phase, Supervisor, lock};
use crate::sys::clock::Time;

pub(super) struct TaskWakers {
    pub(super) wake_queue: usize,
    wakers: Mutex<HashMap<Slot, Waker>>,
    /// Every subscriber, whichever way it waits.
    subscribers: Mutex<HashSet<Slot>>,
    /// When the intervals of waiting subscribers end.
    timers: Mutex<BTreeSet<(Time, Slot)>>,
}

impl TaskWakers {
    pub(super) fn new(wake_queue: usize) -> Self {
        let (wakers, subscribers, timers) = Default::default();
        Self { wake_queue, wakers, subscribers, timers }
    }

    pub(super) fn add_subscriber(&self, slot: Slot) {
        lock(&self.subscribers).insert(slot);
    }

    pub(super) fn forget(&self, slot: Slot) {
        lock(&self.subscribers).remove(&slot);
        self.take(slot);
    }

    pub(super) fn register(&self, slot: Slot, waker: &Waker) {
        // Dropped after the lock: dropping a waker may drop a task, and with it a subscriber.
        let _previous = lock(&self.wakers).insert(slot, waker.clone());
    }

    /// Moves the time at which a subscriber's task is woken in any case. Either may be never.
    pub(super) fn move_timer(&self, fabric: &Fabric, slot: Slot, from: Time, to: Time) {
        let mut timers = lock(&self.timers);
        timers.remove(&(from, slot));
        if to != Time::NEVER && timers.insert((to, slot)) && timers.first() == Some(&(to, slot)) {
            fabric.wake_queues()[self.wake_queue].doorbell.ring();
        }
    }

    /// Wakes the tasks whose time has come, and returns how long it is until the next.
    fn fire_timers(&self) -> Option<Duration> {
        loop {
            let (mut timers, now) = (lock(&self.timers), Time::now());
            let &(due, slot) = timers.first()?;
            if due > now {
                return Some(now.until(due));
            }
            timers.pop_first();
            drop(timers);
            self.take(slot).into_iter().for_each(Waker::wake);
        }
    }

    fn take(&self, slot: Slot) -> Option<Waker> {
        lock(&self.wakers).remove(&slot)
    }

    /// Has every subscriber learn that the engine has stopped. It relies on no other thread.
    pub(super) fn wake_all(&self, fabric: &Fabric, supervisor: &Supervisor) {
        lock(&self.subscribers).iter().for_each(|&slot| fabric.wake(slot));
        let wakers = std::mem::take(&mut *lock(&self.wakers));
        wakers.into_values().for_each(|waker| _ = supervisor.guard(|| waker.wake()));
    }

    pub(super) fn run(shared: &Shared) {
        let WakeQueue { ready, doorbell } = &shared.fabric().wake_queues()[shared.tasks.wake_queue];
        loop {
            doorbell.arm();
            if shared.supervisor.has_reached(Phase::Stopped) {
                return;
            }
            ready.drain(|slot| shared.tasks.take(slot).into_iter().for_each(Waker::wake));
            doorbell.sleep(shared.tasks.fire_timers());
        }
    }
}
