//! The thread that looks after joined feeds, so that receivers need only read them.
//!
//! It sleeps until the host's network changes, or a line's silence could have grown too long. With
//! every line silent it has no timer at all, and a receiver wakes it when one is heard again.

use std::os::fd::AsRawFd;
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token, Waker};

use super::{Roster, rejoin, silence};
use crate::engine::error::Error;
use crate::engine::shared::{Phase, Shared, lock};
use crate::engine::start::spawn;
use crate::feed::Due;
use crate::sys::netlink::NetworkChanges;

/// Changes come in flurries, and looking at every line for each would be a waste.
const SETTLE_TIME: Duration = Duration::from_millis(20);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// Dropping it ends the thread.
pub(super) struct Keeper {
    roster: Arc<Mutex<Roster>>,
    waker: Arc<Waker>,
    thread: Option<JoinHandle<()>>,
}

/// While it lives, the keeper changes nothing.
pub(super) struct Pause {
    roster: Arc<Mutex<Roster>>,
    waker: Arc<Waker>,
}

impl Keeper {
    pub(super) fn start(roster: Arc<Mutex<Roster>>, shared: &Arc<Shared>) -> Result<Self, Error> {
        let poll = Poll::new()?;
        let waker = Arc::new(Waker::new(poll.registry(), Token(0))?);
        let changes = NetworkChanges::subscribe().and_then(|changes| {
            let source = &mut SourceFd(&changes.as_raw_fd());
            poll.registry().register(source, Token(1), Interest::READABLE).map(|()| changes)
        });
        let changes = changes.inspect_err(|error| {
            tracing::warn!(%error, "feeds will not follow their interfaces; allow AF_NETLINK");
        });
        let (kept, changes) = (Arc::clone(&roster), changes.ok());
        let thread = spawn(shared, "lc-feeds", move |shared| run(poll, changes, &kept, shared))?;
        Ok(Self { roster, waker, thread: Some(thread) })
    }

    pub(super) fn waker(&self) -> Arc<Waker> {
        Arc::clone(&self.waker)
    }

    pub(super) fn pause(&self) -> Pause {
        lock(&self.roster).is_paused = true;
        Pause { roster: Arc::clone(&self.roster), waker: self.waker() }
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        lock(&self.roster).is_closed = true;
        _ = self.waker.wake();
        _ = self.thread.take().map(JoinHandle::join);
    }
}

impl Drop for Pause {
    fn drop(&mut self) {
        lock(&self.roster).is_paused = false;
        _ = self.waker.wake();
    }
}

fn run(mut poll: Poll, changes: Option<NetworkChanges>, roster: &Mutex<Roster>, shared: &Shared) {
    let mut events = Events::with_capacity(2);
    let (mut deleted, mut wake_up) = (Vec::new(), Due::default());
    // The network may have changed between the first join and the subscription.
    let mut next_look = Due::default();
    next_look.bring_forward(Some(Instant::now()));
    loop {
        let timeout = wake_up.time().map(|time| time.saturating_duration_since(Instant::now()));
        // The only error is an interrupting signal.
        _ = poll.poll(&mut events, timeout);
        let mut roster = lock(roster);
        if roster.is_closed || shared.has_reached(Phase::Draining) {
            return;
        }
        let now = Instant::now();
        if changes.as_ref().is_some_and(|changes| changes.read(&mut deleted)) {
            next_look.bring_forward(Some(now + SETTLE_TIME));
        }
        wake_up = Due::default();
        if roster.is_paused {
            continue;
        }
        if next_look.has_come(now) {
            let must_retry = rejoin::follow_interfaces(&mut roster, &deleted, shared);
            deleted.clear();
            next_look = Due::default();
            next_look.bring_forward(must_retry.then_some(now + RETRY_INTERVAL));
        }
        wake_up = next_look;
        for feed in &mut roster.joined {
            wake_up.bring_forward(silence::watch(feed, now).time());
        }
    }
}
