//! Delivery by a push consumer: one subject, with heartbeats and flow control.

use super::deliver::{Readiness, heartbeat};
use super::{Config, Sequences};
use crate::router::Message;
use crate::stream::headers::Status;
use crate::stream::time::{after, duration};
use crate::stream::{Host, InterestCheck};
use crate::sys::clock::Time;

/// The flow control window starts at the minimum, and doubles with each reply up to the maximum.
const WINDOW_BYTES_MIN: usize = 2 << 20;
const WINDOW_BYTES_MAX: usize = 32 << 20;

pub(super) struct Push {
    /// The deliver subject and the consumer's owner, as a return address.
    pub(super) address: Vec<u8>,
    pub(super) has_subscriber: InterestCheck,
    /// What `has_subscriber` last returned.
    pub(super) is_bound: bool,
    last_sent: Time,
    /// What the subscriber has room for, once that has been asked in this turn.
    room: Option<usize>,
    window_bytes: usize,
    /// Sent since the client last answered a request for flow control.
    sent_bytes: usize,
    /// The prefix of the subjects of flow control requests.
    request_prefix: String,
    /// The subject of the request that awaits its answer.
    request: Option<String>,
}

impl Push {
    pub(super) fn new(stream: &str, consumer: &str) -> Self {
        Self {
            address: Vec::new(),
            has_subscriber: Box::new(|| false),
            is_bound: false,
            last_sent: Time::default(),
            room: None,
            window_bytes: WINDOW_BYTES_MIN,
            sent_bytes: 0,
            request_prefix: format!("$JS.FC.{stream}.{consumer}."),
            request: None,
        }
    }

    pub(super) fn has_interest_changed(&self) -> bool {
        (self.has_subscriber)() != self.is_bound
    }

    pub(super) fn begin_turn(&mut self, now: Time) {
        self.room = None;
        if self.has_interest_changed() {
            // A new subscriber starts flow control afresh.
            (self.is_bound, self.last_sent) = (!self.is_bound, now);
            (self.window_bytes, self.sent_bytes, self.request) = (WINDOW_BYTES_MIN, 0, None);
        }
    }

    pub(super) fn readiness(&mut self, host: &mut dyn Host) -> Readiness {
        if self.request.is_some() && self.sent_bytes > self.window_bytes {
            return Readiness::None;
        }
        let room = self.room.get_or_insert_with(|| host.room(&self.address).unwrap_or(0));
        if *room > 0 { Readiness::Ready } else { Readiness::SlowClient }
    }

    /// Whether its subject has subscribers, but none to whom its owner may deliver.
    pub(super) fn is_forbidden(&self, host: &mut dyn Host) -> bool {
        host.room(&self.address).is_none() && (self.has_subscriber)()
    }

    /// Sends a message that counts as `size` bytes.
    pub(super) fn send(
        &mut self,
        message: &Message<'_>,
        size: usize,
        config: &Config,
        now: Time,
        host: &mut dyn Host,
    ) {
        let label = &self.address[..];
        host.send(&Message { label, ..*message });
        (self.last_sent, self.room) = (now, self.room.map(|room| room.saturating_sub(size)));
        self.sent_bytes += size;
        if config.flow_control && self.request.is_none() && self.sent_bytes > self.window_bytes / 2
        {
            let request = format!("{}{:08x}", self.request_prefix, fastrand::u32(..));
            host.send(&Status::new("100 FlowControl Request").to(label).with_reply(&request));
            self.request = Some(request);
        }
    }

    /// Takes an answer to the request for flow control whose subject ends with `id`.
    pub(super) fn resume(&mut self, id: &str) {
        if self.request.take_if(|request| request[self.request_prefix.len()..] == *id).is_some() {
            (self.window_bytes, self.sent_bytes) = (WINDOW_BYTES_MAX.min(2 * self.window_bytes), 0);
        }
    }

    /// Sends a heartbeat if one is due, and returns when the next is.
    pub(super) fn run_timers(
        &mut self,
        config: &Config,
        delivered: Sequences,
        now: Time,
        host: &mut dyn Host,
    ) -> Time {
        let period = duration(config.idle_heartbeat).filter(|_| self.is_bound);
        if after(self.last_sent, period) <= now {
            let mut status = heartbeat(delivered);
            if let Some(request) = &self.request {
                status = status.with("Nats-Consumer-Stalled", request);
            }
            status.send(&self.address, host);
            self.last_sent = now;
        }
        after(self.last_sent, period)
    }
}
