//! Wakes the tasks that await subscribers.
//!
//! An executor's waker may lock or allocate, so no producer calls one. Producers signal a wake
//! queue, as they do for a worker, and `lc-tasks` calls the wakers.

use std::collections::{HashMap, HashSet};
use std::sync::Mutex;
use std::task::Waker;

use super::shared::Shared;
use crate::ring::{Fabric, Slot, WakeQueue};
use crate::supervisor::{Phase, Supervisor, lock};

pub(super) struct TaskWakers {
    pub(super) wake_queue: usize,
    wakers: Mutex<HashMap<Slot, Waker>>,
    /// Every subscriber, whichever way it waits.
    subscribers: Mutex<HashSet<Slot>>,
}

impl TaskWakers {
    pub(super) fn new(wake_queue: usize) -> Self {
        Self { wake_queue, wakers: Mutex::default(), subscribers: Mutex::default() }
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
            doorbell.sleep(None);
        }
    }
}
