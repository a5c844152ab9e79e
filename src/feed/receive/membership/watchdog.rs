//! The thread that looks after joined feeds, so that receivers need only read them.
//!
//! It sleeps until the host's network changes, or a line's silence could have grown too long. With
//! every line silent and no `io=xdp` it has no timer at all, and a receiver wakes it when one
//! gets a datagram.

use std::os::fd::AsRawFd;
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token, Waker};

use super::{Memberships, ports, rejoin, silence};
use crate::error::Error;
use crate::supervisor::{Phase, Supervisor, lock};
use crate::sys::deadline::Deadline;
use crate::sys::netlink::NetworkChanges;

/// Changes come in bursts, and one check of every line will do for a whole burst.
const SETTLE_TIME: Duration = Duration::from_millis(20);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// Dropping it ends the thread.
pub(super) struct Watchdog {
    memberships: Arc<Mutex<Memberships>>,
    waker: Arc<Waker>,
    thread: Option<JoinHandle<()>>,
}

/// While it lives, the watchdog changes nothing.
pub(super) struct Pause {
    memberships: Arc<Mutex<Memberships>>,
    waker: Arc<Waker>,
}

impl Watchdog {
    pub(super) fn start(
        memberships: Arc<Mutex<Memberships>>,
        supervisor: &Supervisor,
    ) -> Result<Self, Error> {
        let poll = Poll::new()?;
        let waker = Arc::new(Waker::new(poll.registry(), Token(0))?);
        let changes = NetworkChanges::subscribe().and_then(|changes| {
            let source = &mut SourceFd(&changes.as_raw_fd());
            poll.registry().register(source, Token(1), Interest::READABLE).map(|()| changes)
        });
        let changes = changes.inspect_err(|error| {
            tracing::warn!(%error, "feeds will not follow their interfaces; allow AF_NETLINK");
        });
        let (watched, changes, lent) = (Arc::clone(&memberships), changes.ok(), supervisor.clone());
        let thread = supervisor.spawn("lc-feeds", move || run(poll, changes, &watched, &lent))?;
        Ok(Self { memberships, waker, thread: Some(thread) })
    }

    pub(super) fn waker(&self) -> Arc<Waker> {
        Arc::clone(&self.waker)
    }

    pub(super) fn pause(&self) -> Pause {
        lock(&self.memberships).is_paused = true;
        Pause { memberships: Arc::clone(&self.memberships), waker: self.waker() }
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        lock(&self.memberships).is_closed = true;
        _ = self.waker.wake();
        _ = self.thread.take().map(JoinHandle::join);
    }
}

impl Drop for Pause {
    fn drop(&mut self) {
        lock(&self.memberships).is_paused = false;
        _ = self.waker.wake();
    }
}

fn run(
    mut poll: Poll,
    changes: Option<NetworkChanges>,
    memberships: &Mutex<Memberships>,
    supervisor: &Supervisor,
) {
    let mut events = Events::with_capacity(2);
    let (mut deleted, mut wake_up) = (Vec::new(), Deadline::default());
    // The network may have changed between the first join and the subscription.
    let mut next_check = Deadline::default();
    next_check.bring_forward(Some(Instant::now()));
    loop {
        // The only error is an interrupting signal.
        _ = poll.poll(&mut events, wake_up.timeout());
        let mut memberships = lock(memberships);
        if memberships.is_closed || supervisor.has_reached(Phase::Draining) {
            return;
        }
        let now = Instant::now();
        if changes.as_ref().is_some_and(|changes| changes.read(&mut deleted)) {
            next_check.bring_forward(Some(now + SETTLE_TIME));
        }
        wake_up = Deadline::default();
        if memberships.is_paused {
            continue;
        }
        if next_check.has_come(now) {
            let must_retry = rejoin::follow_interfaces(&mut memberships, &deleted, supervisor);
            deleted.clear();
            next_check = Deadline::default();
            next_check.bring_forward(must_retry.then_some(now + RETRY_INTERVAL));
        }
        wake_up = next_check;
        if ports::tend(&mut memberships, supervisor) {
            wake_up.bring_forward(Some(now + RETRY_INTERVAL));
        }
        for feed in &mut memberships.joined {
            wake_up.bring_forward(silence::watch(feed, now).time());
        }
    }
}
