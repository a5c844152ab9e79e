//! Delivery by a pull consumer: the waiting requests, which are served round robin.

use std::collections::VecDeque;
use std::time::Duration;

use serde::Deserialize;

use super::deliver::{Readiness, heartbeat};
use super::{Config, Sequences};
use crate::router::Message;
use crate::stream::Host;
use crate::stream::error::Error;
use crate::stream::headers::Status;
use crate::stream::json::Object;
use crate::stream::time::{after, duration, go_duration};
use crate::sys::clock::Time;

const HEARTBEAT_PERIOD_MIN: Duration = Duration::from_millis(10);
const TIMEOUT: &str = "408 Request Timeout";

pub(super) struct Pull {
    inbox: Box<[u8]>,
    /// What is left of the request.
    messages: u64,
    bytes: Option<usize>,
    expires: Time,
    no_wait: bool,
    has_had_turn: bool,
    has_received: bool,
    heartbeat: Option<Duration>,
    last_sent: Time,
    /// What the subscriber has room for, once that has been asked in this turn.
    room: Option<usize>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Body {
    batch: i64,
    max_bytes: i64,
    expires: i64,
    no_wait: bool,
    idle_heartbeat: i64,
}

impl Body {
    fn parse(text: &[u8]) -> Result<Self, Error> {
        if let Ok(batch) = serde_json::from_slice(text) {
            return Ok(Self { batch, ..Self::default() });
        }
        let object = Object::parse(text)?;
        let unsupported = ["group", "id", "min_ack_pending", "min_pending", "priority"];
        object.refuse(&unsupported, Error::bad_request)?;
        object.read()
    }
}

impl Pull {
    /// The error is a status line.
    pub(super) fn parse(
        inbox: &[u8],
        body: &[u8],
        config: &Config,
        now: Time,
    ) -> Result<Self, String> {
        let body =
            Body::parse(body).map_err(|it| format!("400 Bad Request - {}", it.description))?;
        let exceeds = |wanted: i64, limit: i64| limit > 0 && wanted > limit;
        // nats-py asks for heartbeats with such a pull, and drops what it has if that is refused.
        let is_immediate = body.no_wait && body.expires <= 0;
        if body.idle_heartbeat > (body.expires / 2).max(0) && !is_immediate {
            return Err("400 Bad Request - heartbeat value too large".to_owned());
        }
        if exceeds(body.batch, config.max_batch) {
            return Err(format!("409 Exceeded MaxRequestBatch of {}", config.max_batch));
        }
        if exceeds(body.expires, config.max_expires) {
            let limit = go_duration(duration(config.max_expires).unwrap_or_default());
            return Err(format!("409 Exceeded MaxRequestExpires of {limit}"));
        }
        if exceeds(body.max_bytes, config.max_bytes) {
            return Err(format!("409 Exceeded MaxRequestMaxBytes of {}", config.max_bytes));
        }
        Ok(Self {
            inbox: inbox.into(),
            messages: body.batch.max(1) as u64,
            bytes: (body.max_bytes > 0).then_some(body.max_bytes as usize),
            expires: after(now, duration(body.expires)),
            no_wait: body.no_wait,
            has_had_turn: false,
            has_received: false,
            heartbeat: duration(body.idle_heartbeat).map(|period| period.max(HEARTBEAT_PERIOD_MIN)),
            last_sent: now,
            room: None,
        })
    }

    /// Whether it wants only what is there already.
    fn wants_only_available(&self) -> bool {
        self.no_wait && (self.has_received || self.expires == Time::NEVER)
    }

    /// Ends it with a status that says how much of it is unfilled.
    fn end(&self, line: &str, host: &mut dyn Host) {
        let status = Status::new(line).with("Nats-Pending-Messages", self.messages);
        status.with("Nats-Pending-Bytes", self.bytes.unwrap_or(0)).send(&self.inbox, host);
    }
}

#[derive(Default)]
pub(super) struct Pulls(VecDeque<Pull>);

impl Pulls {
    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    /// `available` is how many messages the consumer has. The error is a status line.
    pub(super) fn admit(
        &mut self,
        pull: Pull,
        available: u64,
        config: &Config,
        host: &mut dyn Host,
    ) -> Result<(), &'static str> {
        let is_full = |this: &Self| this.len() as i64 >= config.max_waiting;
        if pull.wants_only_available() && available == 0 {
            return Err("404 No Messages");
        }
        if pull.wants_only_available() || is_full(self) {
            self.drop_abandoned(host);
        }
        let claimed = || self.0.iter().map(|it| it.messages).fold(0, u64::saturating_add);
        if pull.wants_only_available() && claimed() >= available {
            return Err("408 Requests Pending");
        }
        if is_full(self) {
            return Err("409 Exceeded MaxWaiting");
        }
        self.0.push_back(pull);
        Ok(())
    }

    /// Drops the pulls whose inboxes have no subscriber any more.
    pub(super) fn drop_abandoned(&mut self, host: &mut dyn Host) {
        self.0.retain(|pull| host.room(&pull.inbox).is_some());
    }

    /// Ends the pulls that expired since the last turn, because their clients no longer listen.
    pub(super) fn begin_turn(&mut self, now: Time, host: &mut dyn Host) {
        self.0.retain_mut(|pull| {
            let is_over = pull.has_had_turn && pull.expires <= now;
            if is_over {
                pull.end(TIMEOUT, host);
            }
            (pull.has_had_turn, pull.room) = (true, None);
            !is_over
        });
    }

    /// Moves a pull that has room for a message to the front, if there is one.
    pub(super) fn readiness(&mut self, host: &mut dyn Host) -> Readiness {
        for _ in 0..self.len() {
            let first = &mut self.0[0];
            first.room = first.room.or_else(|| host.room(&first.inbox));
            match first.room {
                None => drop(self.0.pop_front()),
                Some(0) => self.0.rotate_left(1),
                Some(_) => return Readiness::Ready,
            }
        }
        if self.0.is_empty() { Readiness::None } else { Readiness::SlowClient }
    }

    /// Where the next message would go.
    pub(super) fn first_inbox(&self) -> &[u8] {
        self.0.front().map_or(b"", |pull| &pull.inbox)
    }

    /// Offers the first pull a message that counts as `size` bytes. Returns whether it was sent.
    pub(super) fn send(
        &mut self,
        message: &Message<'_>,
        size: usize,
        now: Time,
        host: &mut dyn Host,
    ) -> bool {
        let Some(mut pull) = self.0.pop_front() else { return false };
        if pull.bytes.is_some_and(|left| left < size) {
            pull.end("409 Message Size Exceeds MaxBytes", host);
            return false;
        }
        host.send(&Message { label: &pull.inbox, ..*message });
        (pull.messages, pull.bytes) = (pull.messages - 1, pull.bytes.map(|left| left - size));
        (pull.has_received, pull.last_sent) = (true, now);
        pull.room = pull.room.map(|room| room.saturating_sub(size));
        match (pull.messages, pull.bytes) {
            (0, None) | (_, Some(0)) => {}
            (0, Some(_)) => pull.end("409 Batch Completed", host),
            _ => self.0.push_back(pull),
        }
        true
    }

    /// Ends the pulls that have expired, and sends the heartbeats that are due. If the consumer
    /// `is_drained`, also ends the `no_wait` pulls. Returns when there will be more to do.
    pub(super) fn run_timers(
        &mut self,
        is_drained: bool,
        delivered: Sequences,
        now: Time,
        host: &mut dyn Host,
    ) -> Time {
        let mut next = Time::NEVER;
        self.0.retain_mut(|pull| {
            if pull.expires <= now || is_drained && pull.wants_only_available() {
                pull.end(TIMEOUT, host);
                return false;
            }
            if after(pull.last_sent, pull.heartbeat) <= now {
                if host.room(&pull.inbox).is_none() {
                    return false;
                }
                heartbeat(delivered).send(&pull.inbox, host);
                pull.last_sent = now;
            }
            next = next.min(pull.expires).min(after(pull.last_sent, pull.heartbeat));
            true
        });
        next
    }

    pub(super) fn end_all(&mut self, line: &str, host: &mut dyn Host) {
        self.0.drain(..).for_each(|pull| pull.end(line, host));
    }
}
