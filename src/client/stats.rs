//! What is counted of connections.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use super::{Closed, Refusal};
use crate::counter::Counter;
use crate::net::Peer;
use crate::ring::{Fabric, Slot};
use crate::supervisor::lock;

const REFUSALS_KEPT: usize = 4;

/// What has passed between clients and one worker, or one client and its worker.
#[derive(Default)]
pub(crate) struct Traffic {
    /// Messages published.
    pub(crate) messages_in: Counter,
    /// Their headers and payloads, as nats-server counts them.
    pub(crate) message_bytes_in: Counter,
    /// Bytes read, with those of the protocol.
    pub(crate) bytes_in: Counter,
    /// Messages written.
    pub(crate) delivered: Counter,
    /// Bytes written, with those of the protocol.
    pub(crate) bytes_out: Counter,
    /// Messages dropped with a backlog, or for want of room in the conflation table.
    pub(crate) dropped: Counter,
    /// Messages replaced by newer ones.
    pub(crate) conflated: Counter,
    /// Messages that an interval had no room to hold back.
    pub(crate) unthrottled: Counter,
    /// Publishes that permissions refused.
    pub(crate) denied: Counter,
    /// Times that a publisher went unread for a subscriber's sake.
    pub(crate) pauses: Counter,
}

/// One connection. The texts are the client's own, cut to a few hundred bytes.
pub(crate) struct ClientStats {
    pub(crate) id: u64,
    pub(crate) peer: Peer,
    pub(crate) name: String,
    pub(crate) lang: String,
    pub(crate) version: String,
    pub(crate) user: Option<String>,
    pub(crate) is_encrypted: bool,
    pub(crate) is_websocket: bool,
    pub(crate) shares_memory: bool,
    pub(crate) connected: SystemTime,
    pub(crate) traffic: Traffic,
    /// With tagged patterns.
    pub(crate) subscriptions: Counter,
    pub(crate) cost_thousandths: Counter,
    /// The last few, oldest first. No worker takes the lock.
    pub(crate) refusals: Mutex<VecDeque<Refusal>>,
    pub(crate) slot: Slot,
    pub(crate) fabric: Arc<Fabric>,
}

/// A client that the server has closed. Its slot may be another's.
pub(crate) struct Departure {
    pub(crate) client: Arc<ClientStats>,
    pub(crate) time: SystemTime,
    pub(crate) reason: Closed,
    /// With its cure.
    pub(crate) cause: String,
}

/// What a peer says of itself is kept, logged and listed, so it is kept short.
pub(crate) fn shortened(text: &str) -> String {
    text[..text.floor_char_boundary(256)].to_owned()
}

impl ClientStats {
    /// Of a connection in the clear that has said nothing of itself.
    pub(crate) fn new(id: u64, peer: Peer, slot: Slot, fabric: &Arc<Fabric>) -> Self {
        Self {
            id,
            peer,
            name: String::new(),
            lang: String::new(),
            version: String::new(),
            user: None,
            is_encrypted: false,
            is_websocket: false,
            shares_memory: false,
            connected: SystemTime::now(),
            traffic: Traffic::default(),
            subscriptions: Counter::default(),
            cost_thousandths: Counter::default(),
            refusals: Mutex::default(),
            slot,
            fabric: Arc::clone(fabric),
        }
    }

    /// Whether the text is its name, its user or its id.
    pub(crate) fn is_called(&self, text: &str) -> bool {
        self.name == text || self.user.as_deref() == Some(text) || text.parse() == Ok(self.id)
    }

    pub(crate) fn note_refusal(&self, refusal: Refusal) {
        let mut refusals = lock(&self.refusals);
        if refusals.len() == REFUSALS_KEPT {
            refusals.pop_front();
        }
        refusals.push_back(refusal);
    }

    /// The messages that its worker has written, and those that producers have.
    pub(crate) fn delivered(&self) -> u64 {
        self.traffic.delivered.get() + self.fabric.written_directly(self.slot).messages
    }

    /// The same for bytes.
    pub(crate) fn bytes_out(&self) -> u64 {
        self.traffic.bytes_out.get() + self.fabric.written_directly(self.slot).bytes
    }

    /// The memory of its backlog, apart from what its socket or its segment holds.
    pub(crate) fn lag_bytes(&self) -> usize {
        self.fabric.bytes_held(self.slot)
    }

    /// Its frames for each routed message, when it was last measured on the fast path.
    pub(crate) fn cost(&self) -> f64 {
        self.cost_thousandths.get() as f64 / 1000.0
    }

    /// Whether any of its messages come by the slow path.
    pub(crate) fn is_detached(&self) -> bool {
        self.fabric.is_detached(self.slot)
    }

    /// The messages that it has lost by being slow.
    pub(crate) fn lost(&self) -> u64 {
        self.fabric.dropped(self.slot) + self.traffic.dropped.get()
    }
}

/// Why a connection never reached a worker.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Refused {
    Limit,
    Authentication,
    Tls,
    Timeout,
    Protocol,
    Origin,
}

impl Refused {
    /// In the order of the variants.
    pub(crate) const NAMES: [&str; 6] =
        ["limit", "authentication", "tls", "timeout", "protocol", "origin"];
}

/// By [`Refused`].
pub(crate) type RefusedCounters = [Counter; Refused::NAMES.len()];
