//! What the monitor asks of the control thread, which alone knows the subscriptions.

use std::ops::Range;
use std::sync::Arc;

use crate::client::ClientStats;
use crate::mailbox::Done;
use crate::router::{Allowance, SubscriptionView};

pub(crate) enum Inquiry {
    List {
        selection: Selection,
        done: Done<Listed>,
    },
    /// Whom a message with this label would reach.
    Reach {
        label: String,
        clients: Vec<Arc<ClientStats>>,
        done: Done<Reach>,
    },
}

/// A page of NATS clients' subscriptions, by client in order of id.
pub(crate) struct Selection {
    /// Or else all.
    pub(crate) client: Option<Arc<ClientStats>>,
    /// Only those that match it.
    pub(crate) label: Option<String>,
    pub(crate) subscriptions: Range<usize>,
    pub(crate) allowance: Allowance,
}

#[derive(Default)]
pub(crate) struct Listed {
    /// Of the allowance. With none left, the page may end early.
    pub(crate) bytes_left: usize,
    pub(crate) total: usize,
    /// Each with its client's id.
    pub(crate) page: Vec<(u64, SubscriptionView)>,
}

pub(crate) struct Reach {
    /// All the subscriptions that match, of any kind.
    pub(crate) matches: usize,
    /// For each client that was asked about, unless it has gone.
    pub(crate) clients: Vec<Option<ClientReach>>,
    /// One subscription each of some links, streams and subscribers in the process, with any link's
    /// name.
    pub(crate) others: Vec<(Option<String>, SubscriptionView)>,
}

pub(crate) struct ClientReach {
    pub(crate) is_permitted: bool,
    /// The first few.
    pub(crate) matches: Vec<SubscriptionView>,
}
