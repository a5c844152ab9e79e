//! Wake-ups that cost a system call only when the other side has said that it will sleep.

use std::io;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::time::Duration;

use crossbeam::utils::CachePadded;

use super::ready::ReadySet;
use crate::sys::memory::Zeroable;
use crate::sys::sync::{AtomicU32, fence, futex_wait, futex_wake};

/// A consumer's request to be told of new work, good for one wake-up.
///
/// The consumer arms it and then looks for work once more. A producer publishes work, issues a
/// `SeqCst` fence and calls [`take`](Self::take).
#[derive(Zeroable)]
pub(super) struct WakeFlag(AtomicU32);

impl WakeFlag {
    const ARMED: u32 = 1;

    pub(super) fn arm(&self) {
        // Release pairs with the swap in `take`, whose caller goes on to read how to tell us.
        self.0.store(Self::ARMED, Release);
        // Pairs with the producer's fence: either we see its work when we look again, or it sees
        // the flag. Without it both can miss.
        fence(SeqCst);
    }

    pub(super) fn disarm(&self) {
        self.0.store(0, Relaxed);
    }

    /// Whether the caller is the one who must tell the consumer.
    pub(super) fn take(&self) -> bool {
        self.0.load(Relaxed) == Self::ARMED && self.0.swap(0, Acquire) == Self::ARMED
    }

    /// Sleeps until the flag is taken. May return early.
    pub(super) fn sleep(&self, timeout: Option<Duration>) {
        futex_wait(&self.0, Self::ARMED, timeout);
    }

    pub(super) fn wake_sleeper(&self) {
        futex_wake(&self.0);
    }
}

/// Wakes one thread, which sleeps either in a mio poll or in [`sleep`](Self::sleep).
pub(crate) struct Doorbell {
    flag: CachePadded<WakeFlag>,
    poll: Option<mio::Waker>,
}

impl Doorbell {
    pub(crate) fn new(poll: Option<mio::Waker>) -> Self {
        Self { flag: CachePadded::new(WakeFlag(AtomicU32::new(0))), poll }
    }

    /// Announces a sleep. The caller must look for work once more before it sleeps.
    pub(crate) fn arm(&self) {
        self.flag.arm();
    }

    pub(crate) fn disarm(&self) {
        self.flag.disarm();
    }

    pub(crate) fn sleep(&self, timeout: Option<Duration>) {
        self.flag.sleep(timeout);
    }

    /// Call after publishing work.
    pub(crate) fn ring(&self) {
        fence(SeqCst);
        if self.flag.take() {
            match &self.poll {
                // Writing to an open eventfd does not fail.
                Some(waker) => drop(waker.wake()),
                None => self.flag.wake_sleeper(),
            }
        }
    }
}

/// Where a thread that serves many clients learns which of them need it.
pub(crate) struct WakeQueue {
    pub(crate) ready: ReadySet,
    pub(crate) doorbell: Doorbell,
}

impl WakeQueue {
    pub(crate) fn new(slots: usize, doorbell: Doorbell) -> io::Result<Self> {
        Ok(Self { ready: ReadySet::new(slots)?, doorbell })
    }
}
