//! What the control thread and the other threads send each other.

use std::convert::Infallible;
use std::sync::Arc;

use crossbeam::channel::Sender;

use super::connection::Connection;
use super::revocation::Admitted;
use crate::auth::{Identity, Revocation};
use crate::client::local::LocalCommand;
use crate::client::{Change, Closed, PendingConnection, Replies};
use crate::history::Offset;
use crate::link::agent::LinkCommand;
use crate::link::{Lines, PeerEvent};
use crate::mailbox::Done;
use crate::monitor::inquiry::Inquiry;
use crate::mount::InterestMailbox;
use crate::ring::Slot;
use crate::router::{
    Credit, HandOver, Listeners, PageRequest, Permissions, ResumeEvent, RoutingTable, Standby,
};

/// To the control thread.
pub(super) enum Command {
    // From the features.
    Admit((Box<PendingConnection>, Identity)),
    Link(LinkCommand),
    Local(LocalCommand),
    Inquire(Inquiry),
    /// There is a mount now. Tell its thread of every pattern, and then of each change.
    FollowInterest(InterestMailbox),

    // From the workers. The first two are answered with `WorkerCommand::Applied`.
    Apply {
        slot: Slot,
        changes: Vec<Change>,
    },
    LinkEvents {
        slot: Slot,
        events: Vec<PeerEvent>,
    },
    Credit(Vec<Credit>),
    HandOver(HandOver),
    Fetch(PageRequest),
    Standby(Vec<Standby>),
    Disconnected {
        slot: Slot,
        connection: Box<Connection>,
        reason: Closed,
    },

    // From the engine's handle.
    ListAdmissions {
        done: Done<Vec<Admitted>>,
    },
    Revoke {
        admitted: Admitted,
        revocation: Revocation,
        /// Dropped once the connection is closed.
        closed: Sender<Infallible>,
    },
    /// The users have been replaced.
    RenewPermissions {
        done: Done<()>,
    },
    BeginLameDuck,
}

/// Wakes the control thread once every command that holds it has been carried out.
pub(super) struct Receipt(pub(super) Arc<RoutingTable>);

impl Drop for Receipt {
    fn drop(&mut self) {
        self.0.control.ring();
    }
}

/// To a worker. All commands for a slot's client come before the `Adopt` of its next one.
pub(super) enum WorkerCommand {
    Adopt {
        slot: Slot,
        connection: Box<Connection>,
    },
    Listeners {
        slot: Slot,
        listeners: Listeners,
    },
    /// The client's oldest batch of changes holds on every thread.
    Applied {
        slot: Slot,
        replies: Replies,
    },
    /// A request's event comes before its `Applied`.
    Resume(ResumeEvent),
    /// Producers are about to stand by for these feeds, and have not passed these heads.
    Watch {
        feeds: Vec<Standby>,
        heads: Vec<Offset>,
    },
    SetPermissions {
        slot: Slot,
        permissions: Permissions,
    },
    SendInfo {
        slot: Slot,
        line: Vec<u8>,
    },
    /// Lines for a link, which go out before any message that is routed to it from now on.
    Announce {
        slot: Slot,
        lines: Lines,
        _receipt: Arc<Receipt>,
    },
    Close {
        slot: Slot,
        closing_line: Vec<u8>,
    },
    /// At once, since it holds up a feed.
    CloseCostly {
        slot: Slot,
    },
    /// Send the client what it is owed and close, for lame duck mode. It is repeated each second.
    Dismiss {
        slot: Slot,
    },
}
