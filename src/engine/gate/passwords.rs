//! Runs bcrypt on a thread of its own, for an agent that must not wait for it.

use std::sync::{Arc, Weak};

use crossbeam::channel::{self, Receiver, Sender};
use mio::Waker;

use crate::client::SlowCheck;

struct Job {
    id: u64,
    check: SlowCheck,
    wanted: Weak<()>,
}

/// The agent's end.
pub(in crate::engine) struct Passwords {
    jobs: Sender<Job>,
    verdicts: Receiver<(u64, bool)>,
}

/// The thread's end. It runs until the agent has gone.
pub(in crate::engine) struct PasswordChecker {
    jobs: Receiver<Job>,
    verdicts: Sender<(u64, bool)>,
    waker: Arc<Waker>,
}

impl Passwords {
    /// The waker is woken for each verdict.
    pub(in crate::engine) fn new(waker: Arc<Waker>) -> (Self, PasswordChecker) {
        let ((job_sender, jobs), (verdict_sender, verdicts)) =
            (channel::unbounded(), channel::unbounded());
        (
            Self { jobs: job_sender, verdicts },
            PasswordChecker { jobs, verdicts: verdict_sender, waker },
        )
    }

    /// The check is skipped if what this returns has been dropped by its turn.
    pub(in crate::engine) fn check(&self, id: u64, check: SlowCheck) -> Arc<()> {
        let wanted = Arc::new(());
        _ = self.jobs.send(Job { id, check, wanted: Arc::downgrade(&wanted) });
        wanted
    }

    pub(in crate::engine) fn waiting(&self) -> usize {
        self.jobs.len()
    }

    /// An id, and whether its password was right.
    pub(in crate::engine) fn next_verdict(&self) -> Option<(u64, bool)> {
        self.verdicts.try_recv().ok()
    }
}

impl PasswordChecker {
    pub(in crate::engine) fn run(self) {
        for job in self.jobs.iter().filter(|job| job.wanted.strong_count() > 0) {
            _ = self.verdicts.send((job.id, job.check.run()));
            _ = self.waker.wake();
        }
    }
}
