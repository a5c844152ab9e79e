//! Checks the credentials of new connections, for an agent that must never wait.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use crossbeam::channel::{self, Receiver, Sender};
use mio::Waker;

use super::passwords::{CheckResult, Job, PasswordChecker};
use super::throttle::{Guess, Throttle};
use super::{Decision, Identity, Listener, Login, Security};

/// How long a login waits for a peer that has guessed too much.
const THROTTLED_WAIT_MAX: Duration = Duration::from_secs(3);
const REVIEW_INTERVAL: Duration = Duration::from_millis(25);

pub(crate) enum Outcome {
    Admitted(Identity),
    Refused,
    /// It was never checked, and may be right.
    Throttled,
}

/// Why a login was [throttled](Outcome::Throttled), for the log.
pub(crate) const THROTTLED: &str = "its address has offered too many wrong credentials, so these were not checked; find the \
     client there that is guessing";

/// Dropping it withdraws the login.
pub(crate) struct PendingLogin {
    _wanted: Arc<()>,
}

pub(super) struct LoginRequest {
    id: u64,
    address: IpAddr,
    listener: Listener,
    login: Login,
    arrived: Instant,
    wanted: Weak<()>,
    pub(super) guess: Guess,
    /// The generation of the settings for which `guess` was made.
    generation: u64,
}

impl LoginRequest {
    pub(super) fn is_wanted(&self) -> bool {
        self.wanted.strong_count() > 0
    }
}

pub(crate) struct Authenticator {
    throttle: Throttle,
    /// In order of arrival.
    throttled: VecDeque<LoginRequest>,
    throttled_per_peer_max: usize,
    next_review: Instant,
    jobs: Sender<Job>,
    results: Receiver<CheckResult>,
    checks_queued: usize,
    outcomes: VecDeque<(u64, Outcome)>,
}

impl Authenticator {
    /// The waker is woken whenever bcrypt has a result.
    pub(crate) fn new(waker: Arc<Waker>, throttled_per_peer_max: usize) -> (Self, PasswordChecker) {
        let ((jobs, job_receiver), (result_sender, results)) =
            (channel::unbounded(), channel::unbounded());
        let now = Instant::now();
        let this = Self {
            throttle: Throttle::new(now),
            throttled: VecDeque::new(),
            throttled_per_peer_max,
            next_review: now,
            jobs,
            results,
            checks_queued: 0,
            outcomes: VecDeque::new(),
        };
        (this, PasswordChecker::new(job_receiver, result_sender, waker))
    }

    /// Begins each turn of the agent, which must take all outcomes before the turn ends.
    pub(crate) fn run_once(&mut self, security: &Security, now: Instant) {
        // The throttle's clock stands still between reviews, so no newcomer overtakes the queue.
        if self.throttled.is_empty() || now >= self.next_review {
            self.throttle.set_time(now);
            self.next_review = now + REVIEW_INTERVAL;
            for request in std::mem::take(&mut self.throttled) {
                let kept = self.apply_throttle(request, security, now);
                self.throttled.extend(kept);
            }
        }
        while let Ok((request, is_right)) = self.results.try_recv() {
            self.checks_queued -= 1;
            match is_right {
                None => {}
                Some(false) if request.generation == security.generation => self.refuse(request),
                Some(is_right) => {
                    if is_right {
                        self.throttle.note_right(&request.guess);
                    }
                    // A right password is now remembered, unless a reload has changed it.
                    self.authenticate(request, security);
                }
            }
        }
    }

    /// Its outcome will have this id.
    pub(crate) fn submit(
        &mut self,
        id: u64,
        (address, listener): (IpAddr, Listener),
        login: Login,
        security: &Security,
    ) -> PendingLogin {
        let (_wanted, arrived, generation) = (Arc::new(()), Instant::now(), security.generation);
        let guess = self.throttle.guess(address, listener, &login, generation);
        let wanted = Arc::downgrade(&_wanted);
        let request =
            LoginRequest { id, address, listener, login, arrived, wanted, guess, generation };
        if let Some(request) = self.apply_throttle(request, security, arrived) {
            let mut of_peer = self.throttled.iter().filter(|it| it.guess.peer() == guess.peer());
            if self.throttled.len() >= self.throttled_per_peer_max
                && of_peer.nth(self.throttled_per_peer_max - 1).is_some()
            {
                self.outcomes.push_back((id, Outcome::Throttled));
            } else {
                self.throttled.push_back(request);
            }
        }
        PendingLogin { _wanted }
    }

    pub(crate) fn next_outcome(&mut self) -> Option<(u64, Outcome)> {
        self.outcomes.pop_front()
    }

    /// The logins that wait for the throttle or for bcrypt.
    pub(crate) fn waiting(&self) -> usize {
        self.throttled.len() + self.checks_queued
    }

    /// How soon it must run again, even without an event.
    pub(crate) fn timeout(&self, now: Instant) -> Option<Duration> {
        (!self.throttled.is_empty()).then(|| self.next_review.saturating_duration_since(now))
    }

    /// Gives the request back if it must go on waiting.
    fn apply_throttle(
        &mut self,
        request: LoginRequest,
        security: &Security,
        now: Instant,
    ) -> Option<LoginRequest> {
        if !request.is_wanted() {
            return None;
        }
        let request = self.update_generation(request, security);
        let waited = now.saturating_duration_since(request.arrived);
        if !security.access_of(request.listener).is_required() {
            self.authenticate(request, security);
        } else if request.login == Login::None {
            self.outcomes.push_back((request.id, Outcome::Refused));
        } else if let Some(delay) = self.throttle.repeat_delay(&request.guess) {
            if waited < delay {
                return Some(request);
            }
            self.refuse(request);
        } else if self.throttle.allows(&request.guess) {
            self.authenticate(request, security);
        } else if waited < THROTTLED_WAIT_MAX {
            return Some(request);
        } else {
            self.outcomes.push_back((request.id, Outcome::Throttled));
        }
        None
    }

    fn authenticate(&mut self, request: LoginRequest, security: &Security) {
        let request = self.update_generation(request, security);
        match security.access_of(request.listener).decide(&request.login) {
            Decision::Admit(identity) => {
                if identity != Identity::Anonymous {
                    self.throttle.note_admitted(&request.guess);
                }
                self.outcomes.push_back((request.id, Outcome::Admitted(identity)));
            }
            Decision::Refuse => self.refuse(request),
            Decision::Check(check) => {
                // Charge a wrong guess now: the delay gives it away, so the peer may not wait.
                match check.is_wrong() {
                    true => self.throttle.note_wrong(&request.guess),
                    false => self.throttle.begin_check(&request.guess),
                }
                self.checks_queued += 1;
                _ = self.jobs.send(Job { request, check });
            }
        }
    }

    fn refuse(&mut self, request: LoginRequest) {
        self.throttle.note_refused(&request.guess);
        self.outcomes.push_back((request.id, Outcome::Refused));
    }

    /// What was wrong before a reload may be right now.
    fn update_generation(&self, request: LoginRequest, security: &Security) -> LoginRequest {
        let (LoginRequest { address, listener, login, .. }, generation) =
            (&request, security.generation);
        if request.generation == generation {
            return request;
        }
        let guess = self.throttle.guess(*address, *listener, login, generation);
        LoginRequest { guess, generation, ..request }
    }
}
