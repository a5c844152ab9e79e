//! What is counted of a relay.

use std::sync::{Arc, Mutex};

use serde::Serialize;

use crate::counter::Counter;

/// In the order of the settings.
pub(crate) type RelayList = Mutex<Vec<Arc<RelayStats>>>;

/// `/relays` shows it by these names.
#[derive(Default, Serialize)]
pub(crate) struct RelayStats {
    pub(crate) name: String,
    pub(crate) url: String,
    /// Its subscriber's.
    #[serde(skip)]
    pub(crate) slot: crate::ring::Slot,
    pub(crate) messages: Counter,
    pub(crate) bytes: Counter,
    /// Messages that it was too slow for, or that no datagram holds.
    pub(crate) lost: Counter,
    /// Numbers left out, for those and for what was lost before the relay.
    pub(crate) skipped: Counter,
    /// Datagrams that no line took.
    pub(crate) send_failures: Counter,
    /// Those that one line refused, while the other took them.
    pub(crate) line_failures: Counter,
    pub(crate) requests_answered: Counter,
    pub(crate) requests_unanswered: Counter,
}
