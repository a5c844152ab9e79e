//! Looks for another server. Dialling blocks, so it has a thread, and a client's waits stay short.

use std::io;
use std::time::Duration;

use crossbeam::channel::{self, Receiver, RecvTimeoutError, Sender};

use super::{Client, Endpoint, Error};
use crate::net::Backoff;
use crate::supervisor::Supervisor;

/// The jitter keeps the clients of a restarted server from all returning at once.
const BACKOFF: Backoff =
    Backoff { first: Duration::from_millis(50), longest: Duration::from_secs(2), jitter: 0.5..1.0 };

/// Whom to try, and in which order.
pub(super) struct Candidates {
    pub(super) servers: Vec<Endpoint>,
    pub(super) name: String,
    pub(super) need_labelcast: bool,
}

impl Candidates {
    /// Tries each once, for as long as it `is_wanted`.
    pub(super) fn try_each(&self, is_wanted: impl Fn() -> bool) -> Result<Client, Vec<Error>> {
        let mut errors = Vec::new();
        for server in self.servers.iter().take_while(|_| is_wanted()) {
            match Client::connect(server, &self.name) {
                Ok(client) if client.is_labelcast() || !self.need_labelcast => return Ok(client),
                Ok(_) => errors.push(Error::NotLabelcast),
                Err(error) => errors.push(error),
            }
        }
        Err(errors)
    }
}

/// A refusal says more than a server that is down.
pub(super) fn most_telling(errors: Vec<Error>) -> Error {
    errors.into_iter().min_by_key(Error::is_outage).unwrap_or(Error::NoServer)
}

/// Dropping it ends the search after the attempt that is under way.
pub(super) struct Redial {
    outcome: Receiver<Result<Client, Error>>,
    _wanted: Sender<()>,
}

impl Redial {
    /// It goes on until a server accepts, or all of them refuse for reasons that will last. The
    /// first round waits only after `earlier_failures`.
    pub(super) fn start(candidates: Candidates, earlier_failures: u32) -> io::Result<Self> {
        let ((done, outcome), (_wanted, cancelled)) = (channel::bounded(1), channel::bounded(0));
        Supervisor::default().spawn("lc-redial", move || {
            let waits = |pause| cancelled.recv_timeout(pause) == Err(RecvTimeoutError::Timeout);
            let pause = |failures: u32| failures.checked_sub(1).map(|it| BACKOFF.pause(it));
            for _ in (earlier_failures..).take_while(|&it| waits(pause(it).unwrap_or_default())) {
                let outcome = candidates.try_each(|| waits(Duration::ZERO));
                if !outcome.as_ref().is_err_and(|errors| errors.iter().any(Error::is_outage)) {
                    _ = done.send(outcome.map_err(most_telling));
                    return;
                }
            }
        })?;
        Ok(Self { outcome, _wanted })
    }

    pub(super) fn has_ended(&self) -> bool {
        self.outcome.is_full()
    }

    /// `None` if the search goes on.
    pub(super) fn wait(&self, timeout: Duration) -> Option<Result<Client, Error>> {
        match self.outcome.recv_timeout(timeout) {
            Err(RecvTimeoutError::Timeout) => None,
            outcome => Some(outcome.unwrap_or(Err(Error::Closed))),
        }
    }
}
