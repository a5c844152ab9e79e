//! Clients: those that speak NATS over a socket, and those in the engine's own process.
//!
//! The [`Acceptor`] greets and authenticates. A worker then feeds a [`Session`] what the client
//! sends. The session routes publishes itself, and gathers [`Change`]s for the control thread, which
//! applies them and returns [`Replies`]. The [`Outbox`] merges those with the client's rings.

pub(crate) mod acceptor;
mod asks;
mod change;
mod denial;
pub(crate) mod inbox;
mod lame_duck;
pub(crate) mod local;
pub(crate) mod local_screen;
pub(crate) mod local_slow_path;
mod marks;
mod outbox;
mod refusal;
mod replies;
mod request;
mod server_info;
mod session;
mod stats;
mod throttle;

pub(crate) use acceptor::{Acceptor, PendingConnection};
pub(crate) use change::Change;
pub(crate) use lame_duck::LameDuck;
pub(crate) use outbox::{Flushed, Gave, Outbox};
pub(crate) use refusal::Refusal;
pub(crate) use replies::Replies;
pub(crate) use server_info::{ClientUrls, ServerInfo};
pub(crate) use session::{Counts, Session, Stop};
pub(crate) use stats::{ClientStats, Departure, Refused, RefusedCounters, Traffic, shortened};

use crate::nats::Violation;
use crate::net::FrameFault;

/// Why a connection ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Closed {
    #[error("it closed the connection")]
    ByPeer,
    #[error(
        "it fell too far behind; raise client_buffer or total_buffer, or have it subscribe to \
         $LC.loss so that messages are dropped instead"
    )]
    Slow,
    #[error(
        "its queue groups, UNSUB limits or requests held up a feed, and cannot be served in spare \
         time; have it subscribe to less, or give the server more cores"
    )]
    Costly,
    #[error(
        "its resume could not be whole; raise history or history_buffer, or have it subscribe to \
         $LC.loss so that it is told instead"
    )]
    Expired,
    #[error("it left pings unanswered; raise ping_interval or max_pings_out if it is alive")]
    Stale,
    #[error("the server is in lame duck mode")]
    LameDuck,
    #[error("it sent {0}")]
    Violation(Violation),
    #[error("it sent {0}")]
    BadFrame(FrameFault),
    /// The control thread has closed it, and knows why.
    #[error("this server closed it")]
    ByServer,
}
