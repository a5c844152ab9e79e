//! Runs bcrypt on a thread of its own, for an agent that must not wait for it.

use std::collections::VecDeque;
use std::sync::Arc;

use crossbeam::channel::{Receiver, Sender};
use hashlink::LinkedHashMap;
use mio::Waker;

use super::BcryptCheck;
use super::authenticator::LoginRequest;

pub(super) struct Job {
    pub(super) request: LoginRequest,
    pub(super) check: BcryptCheck,
}

/// Whether the password was right, or `None` if its connection had gone by its turn.
pub(super) type CheckResult = (LoginRequest, Option<bool>);

/// It runs until the agent has gone.
pub(crate) struct PasswordChecker {
    jobs: Receiver<Job>,
    results: Sender<CheckResult>,
    waker: Arc<Waker>,
    /// Peers take turns, so that one with many guesses holds another up for one check only.
    queues: LinkedHashMap<usize, VecDeque<Job>>,
}

impl PasswordChecker {
    pub(super) fn new(
        jobs: Receiver<Job>,
        results: Sender<CheckResult>,
        waker: Arc<Waker>,
    ) -> Self {
        Self { jobs, results, waker, queues: LinkedHashMap::new() }
    }

    pub(crate) fn run(mut self) {
        while let Some(Job { request, check }) = self.next_job() {
            if !request.is_wanted() {
                self.report(request, None);
                continue;
            }
            let (guess, is_right) = (request.guess, check.run());
            self.report(request, Some(is_right));
            // One check answers every queued login that has the same password.
            self.queue_new_jobs();
            for (peer, queue) in std::mem::take(&mut self.queues) {
                let (settled, left): (VecDeque<_>, VecDeque<_>) =
                    queue.into_iter().partition(|job| {
                        job.request.guess == guess || is_right && job.check.is_right()
                    });
                settled.into_iter().for_each(|job| self.report(job.request, Some(is_right)));
                self.queues.extend((!left.is_empty()).then_some((peer, left)));
            }
            self.queues.to_back(&guess.peer());
        }
    }

    fn next_job(&mut self) -> Option<Job> {
        let Some((&peer, _)) = self.queues.front() else { return self.jobs.recv().ok() };
        let queue = &mut self.queues[&peer];
        let job = queue.pop_front();
        if queue.is_empty() {
            self.queues.remove(&peer);
        }
        job
    }

    fn queue_new_jobs(&mut self) {
        for job in self.jobs.try_iter() {
            let peer = job.request.guess.peer();
            match self.queues.get_mut(&peer) {
                Some(queue) => queue.push_back(job),
                None => _ = self.queues.insert(peer, VecDeque::from([job])),
            }
        }
    }

    fn report(&self, request: LoginRequest, is_right: Option<bool>) {
        _ = self.results.send((request, is_right));
        _ = self.waker.wake();
    }
}
