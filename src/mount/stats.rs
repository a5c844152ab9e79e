//! What is counted of a mount.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::SystemTime;

use serde::Serialize;

use crate::counter::Counter;
use crate::nats::time::timestamp_micros;
use crate::supervisor::lock;

/// In the order of the settings.
pub(crate) type MountList = Mutex<Vec<Arc<MountStats>>>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum MountState {
    /// Its first attempt is under way.
    #[default]
    Connecting,
    Up,
    Down,
    /// It is kept down, since it would close a ring.
    Ring,
}

#[derive(Clone, Default, Serialize)]
pub(crate) struct Status {
    pub(crate) state: MountState,
    since: String,
    exact: bool,
    pub(crate) error: Option<String>,
}

/// `/mounts` shows it by these names.
#[derive(Default, Serialize)]
pub(crate) struct MountStats {
    pub(crate) prefix: String,
    /// Without credentials.
    url: String,
    #[serde(flatten)]
    status: Mutex<Status>,
    /// The remainders that the sub-broker has answered for.
    pub(crate) subscriptions: Counter,
    pub(crate) messages: Counter,
    pub(crate) bytes: Counter,
    pub(crate) discarded: Counter,
    pub(crate) notices: Counter,
    pub(crate) refusals: Counter,
    pub(crate) outages: Counter,
}

impl MountStats {
    pub(crate) fn new(prefix: String, url: String) -> Self {
        let status = Mutex::new(Status { since: now(), ..Status::default() });
        Self { prefix, url, status, ..Self::default() }
    }

    pub(crate) fn set_up(&self, exact: bool) {
        *self.status() = Status { state: MountState::Up, since: now(), exact, error: None };
    }

    /// Returns whether the reason is news.
    pub(crate) fn set_failed(&self, state: MountState, why: &str) -> bool {
        self.subscriptions.set(0);
        let mut status = self.status();
        if status.state != state {
            (status.state, status.since, status.exact) = (state, now(), false);
        }
        status.error.replace(why.to_owned()).is_none_or(|before| before != why)
    }

    pub(crate) fn status(&self) -> MutexGuard<'_, Status> {
        lock(&self.status)
    }
}

fn now() -> String {
    timestamp_micros(SystemTime::now())
}
