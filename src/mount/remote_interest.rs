//! What one connection has asked of its sub-broker, and what it has yet to ask.
//!
//! A labelcast is given the exact remainders, as the patterns of one response queue or, if the user
//! may not have that, as `$LC.match` subjects. Any other server is given widened subjects. Subjects
//! are all in one queue group of the connection's own. In each case the server itself sends a
//! message once, however many of them match it.

use std::time::{Duration, Instant};

use super::refusals::Refusals;
use super::requests::Requests;
use super::resume::Outcome;
use super::spelling::{as_match_subject, as_pattern, as_subject};
use super::subscriptions::{SubscriptionTable, Text};
use crate::label::{Label, Step, remainders};
use crate::link::Probe;
use crate::remote::{Client, Error, Message};
use crate::router::{LOSS_SUBJECT, SubscribeOptions};

pub(super) const QUEUE_SID: u64 = 1;
pub(super) const LOSS_SID: u64 = 2;
const FIRST_SUBJECT_SID: u64 = 3;
pub(super) const FIRST_PROBE_SID: u64 = 1 << 60;
/// nats-server matches a message first and delivers it later. Were a subject ended right after
/// another had taken its place, a message caught in between would go to neither.
const SUBJECT_LINGER: Duration = Duration::from_millis(500);
/// A sub-broker that takes a long list slowly must not seem silent meanwhile.
const LINES_PER_PING: usize = 128;

/// How long a line the sub-broker takes. It does not say, and it hangs up on a longer one.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum LineLimit {
    /// Enough for any remainder. A connection tries that before any client depends on it.
    Ample,
    /// It has taken a `CONNECT`, and is sent nothing longer.
    Tight,
}

impl LineLimit {
    const AMPLE_LINE_BYTES: usize = 1100;

    fn subject_bytes(self) -> usize {
        if self == Self::Ample { 1040 } else { 104 }
    }
}

/// Why a `SUB` was refused.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum RefusalKind {
    Forbidden,
    NoRoom,
    Invalid,
}

/// How far a connection has got with resuming.
enum Resuming {
    No,
    /// Patterns are held back until all those that were here are known.
    Gathering(SubscribeOptions),
    Gathered(SubscribeOptions),
    Asked,
    Ended(Outcome),
}

pub(super) struct RemoteInterest {
    /// Names the connection's queue group and its response queue.
    token: String,
    pub(super) probe_name: String,
    pub(super) queue: Vec<u8>,
    pub(super) refusals: Refusals,
    is_labelcast: bool,
    can_resume: bool,
    subject_bytes_max: usize,
    /// Of the requests that [`open`](Self::open) tries, how many have yet to succeed.
    unproven: usize,
    probes: SubscriptionTable,
    subjects: SubscriptionTable,
    patterns: SubscriptionTable,
    requests: Requests,
    resuming: Resuming,
    /// The subjects that were last sent, and whether the sub-broker ran out of room for them.
    batch: Vec<Text>,
    is_full: bool,
}

impl RemoteInterest {
    /// Sends a trial probe, and finds out whether tagged requests work. The `PONG` ends that.
    pub(super) fn open(
        client: &mut Client,
        server_id: &str,
        line_limit: LineLimit,
        now: Instant,
    ) -> Result<Self, Error> {
        if line_limit == LineLimit::Ample {
            client.queue_idle_line(LineLimit::AMPLE_LINE_BYTES);
        }
        let token: String = (0..22).map(|_| fastrand::alphanumeric()).collect();
        let mut this = Self {
            queue: format!("_INBOX.{token}").into(),
            probe_name: Probe::name(server_id, &token),
            token,
            refusals: Refusals::default(),
            is_labelcast: client.is_labelcast(),
            can_resume: client.server_resumes,
            subject_bytes_max: line_limit.subject_bytes(),
            unproven: Requests::SUBJECTS.len(),
            probes: SubscriptionTable::new(Duration::ZERO, FIRST_PROBE_SID),
            subjects: SubscriptionTable::new(SUBJECT_LINGER, FIRST_SUBJECT_SID),
            patterns: SubscriptionTable::new(Duration::ZERO, 0),
            requests: Requests::default(),
            resuming: Resuming::No,
            batch: Vec::new(),
            is_full: false,
        };
        if client.is_labelcast() {
            client.subscribe(LOSS_SUBJECT.as_bytes(), LOSS_SID)?;
            client.subscribe(&this.queue, QUEUE_SID)?;
            for subject in Requests::SUBJECTS {
                client.publish(subject, Some(&this.queue), b"")?;
            }
        }
        this.probes.count(Probe::Trial.subject(&this.probe_name), true);
        this.send_difference(client, now);
        Ok(this)
    }

    /// `after` says where to resume, if anywhere.
    pub(super) fn end_loop_check(&mut self, after: Option<SubscribeOptions>) {
        match (after, self.unproven == 0 && self.can_resume) {
            (Some(options), true) => self.resuming = Resuming::Gathering(options),
            (Some(_), false) => self.resuming = Resuming::Ended(Outcome::Refused),
            (None, true) => self.requests.ask_for_positions(),
            (None, false) => {}
        }
        self.probes.count(Probe::Kept.subject(&self.probe_name), true);
        self.probes.count(Probe::Trial.subject(&self.probe_name), false);
    }

    /// Call once the patterns that were here when the loop check ended have all been counted.
    pub(super) fn end_gathering(&mut self) {
        if let Resuming::Gathering(options) = &mut self.resuming {
            self.resuming = Resuming::Gathered(std::mem::take(options));
        }
    }

    /// What has come of a resume, once.
    pub(super) fn take_outcome(&mut self) -> Option<Outcome> {
        let Resuming::Ended(outcome) = self.resuming else { return None };
        self.resuming = Resuming::No;
        Some(outcome)
    }

    /// Counts another mount's probe, which goes down unchanged.
    pub(super) fn count_probe(&mut self, steps: &[Step], begins: bool) {
        self.probes.count(as_subject(steps, self.subject_bytes_max), begins);
    }

    /// Counts a pattern that has begun or ended here.
    pub(super) fn count(&mut self, prefix: &Label, steps: &[Step], begins: bool) {
        let bytes_max = self.subject_bytes_max;
        for remainder in remainders(steps, prefix) {
            match remainder {
                // Nothing under it is routed.
                [Step::Literal(first), _, ..] if **first == *b"$LC" => {}
                _ if self.unproven == 0 => self.patterns.count(as_pattern(remainder), begins),
                _ if self.is_labelcast => {
                    self.subjects.count(as_match_subject(remainder, bytes_max), begins)
                }
                _ => self.subjects.count(as_subject(remainder, bytes_max), begins),
            }
        }
    }

    /// Takes the answer to a request.
    pub(super) fn answered(&mut self, answer: &Message<'_>) {
        let error = answer.header("Nats-Service-Error");
        self.unproven = self.unproven.saturating_sub(error.is_none().into());
        if let Some(pattern) = self.requests.answered(error.is_none()) {
            let is_forbidden = answer.header("Nats-Service-Error-Code") == Some("403");
            self.pattern_refused(&pattern, error.unwrap_or_default(), is_forbidden);
        }
        if let Resuming::Asked = self.resuming {
            let (is_whole, published) = (answer.payload.is_empty(), answer.published_ago());
            match error {
                Some(_) => self.give_up_resuming(),
                None => self.resuming = Resuming::Ended(Outcome::Answered { is_whole, published }),
            }
        }
    }

    fn give_up_resuming(&mut self) {
        self.resuming = Resuming::Ended(Outcome::Refused);
        self.requests.ask_for_positions();
    }

    /// A server that has no room does not say for which subject. But from then on it refuses all
    /// the rest of the batch, so each refusal stands for one more from the batch's end.
    pub(super) fn subject_refused(&mut self, why: &str, kind: RefusalKind) {
        self.is_full |= kind == RefusalKind::NoRoom;
        let subject = self.batch.pop_if(|_| self.is_full);
        if subject.is_none_or(|subject| self.subjects.refuse(&subject)) {
            self.refusals.add(why, kind == RefusalKind::Forbidden);
        }
    }

    fn pattern_refused(&mut self, pattern: &Text, why: &str, is_forbidden: bool) {
        if self.patterns.refuse(pattern) {
            let pattern = String::from_utf8_lossy(pattern);
            self.refusals.add(format_args!("{pattern}: {why}"), is_forbidden);
        }
    }

    /// Queues what comes next. Changes merge here for as long as the sub-broker owes an answer.
    /// If it owed none, so that they have been sent, returns the subscriptions that it had by then.
    pub(super) fn send(&mut self, client: &mut Client, now: Instant) -> Option<usize> {
        let subscribed = self.patterns.subscribed() + self.subjects.subscribed();
        let answered_for = self.is_settled(client).then_some(subscribed);
        if answered_for.is_some() {
            self.send_difference(client, now);
        }
        while let Some((subject, headers, body)) = self.requests.next() {
            client.queue_request(subject, &self.queue, &headers, &body);
        }
        answered_for
    }

    pub(super) fn deadline(&self, client: &Client) -> Option<Instant> {
        let deadlines = [self.subjects.deadline(), self.patterns.deadline()];
        deadlines.into_iter().flatten().min().filter(|_| self.is_settled(client))
    }

    pub(super) fn is_settled(&self, client: &Client) -> bool {
        self.requests.is_idle() && !client.awaits_pong()
    }

    fn send_difference(&mut self, client: &mut Client, now: Instant) {
        let subjects = self.subjects.take_difference(now);
        for difference in [&self.probes.take_difference(now), &subjects] {
            for added in difference.added.chunks(LINES_PER_PING) {
                for (subject, sid) in added {
                    client.queue_subscription(subject, Some(self.token.as_bytes()), *sid);
                }
                client.ping();
            }
            for removed in difference.removed.chunks(LINES_PER_PING) {
                removed.iter().for_each(|&(_, sid)| client.unsubscribe(sid));
                client.ping();
            }
        }
        self.batch = subjects.added.into_iter().map(|(subject, _)| subject).collect();
        self.is_full = false;
        if let Resuming::Gathering(_) = self.resuming {
            return;
        }
        let patterns = self.patterns.take_difference(now);
        if let Resuming::Gathered(options) = &self.resuming {
            if self.requests.resume(&patterns, options, client.max_payload_bytes()) {
                self.resuming = Resuming::Asked;
                return;
            }
            self.give_up_resuming();
        }
        for pattern in self.requests.queue(patterns, client.max_payload_bytes()) {
            self.pattern_refused(&pattern, "it is too long; raise max_payload there", false);
        }
    }
}
