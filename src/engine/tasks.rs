//! Wakes the tasks that await subscribers.
//!
//! An executor's waker may lock or allocate, so no producer calls one. Producers signal a desk,
//! as they do for a worker, and the thread at that desk calls the wakers.

use std::collections::{HashMap, HashSet};
use std::sync::Mutex;
use std::task::Waker;

use super::shared::{Phase, Shared, lock};
use crate::crew::Crew;
use crate::ring::{Fabric, Slot};

pub(super) struct Tasks {
    pub(super) desk: usize,
    wakers: Mutex<HashMap<Slot, Waker>>,
    /// Every subscriber, whichever way it waits.
    subscribers: Mutex<HashSet<Slot>>,
}

impl Tasks {
    pub(super) fn new(desk: usize) -> Self {
        Self { desk, wakers: Mutex::default(), subscribers: Mutex::default() }
    }

    pub(super) fn enrol(&self, slot: Slot) {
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
    pub(super) fn wake_all(&self, fabric: &Fabric, crew: &Crew) {
        lock(&self.subscribers).iter().for_each(|&slot| fabric.nudge(slot));
        let wakers = std::mem::take(&mut *lock(&self.wakers));
        wakers.into_values().for_each(|waker| _ = crew.guard(|| waker.wake()));
    }

    pub(super) fn run(shared: &Shared) {
        let desk = &shared.fabric().desks()[shared.tasks.desk];
        loop {
            desk.doorbell.arm();
            if shared.has_reached(Phase::Stopped) {
                return;
            }
            desk.ready.drain(|slot| shared.tasks.take(slot).into_iter().for_each(Waker::wake));
            desk.doorbell.sleep(None);
        }
    }
}
