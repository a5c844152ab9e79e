//! Sockets, TLS and WebSocket, for every kind of connection: clients, links, mounts and the client library.
//!
//! A [`Transport`] is accepted through a [`PendingSet`], or dialled at an [`Endpoint`]. Its first
//! lines are read with [`Transport::read_line`], and TLS may start before or after any of them.

mod dial;
mod endpoint;
mod handshake;
mod listen;
mod peer;
mod pending;
mod permit;
mod port_tls;
mod shared_output;
#[cfg(feature = "tls")]
pub(crate) mod tls;
mod tls_error;
mod transport;
mod websocket;

pub(crate) use dial::{Backoff, connect_to_any};
pub use endpoint::{Credentials, Endpoint, EndpointError};
#[cfg(feature = "config-file")]
pub(crate) use endpoint::{LEAF_PORT, ROUTE_PORT};
pub(crate) use handshake::Progress;
pub(crate) use listen::{Listener, listen, listen_locally};
pub(crate) use peer::Peer;
pub(crate) use pending::{Accepted, PendingSet};
pub(crate) use permit::{ConnectionLimit, ConnectionPermit};
pub(crate) use port_tls::PortTls;
pub(crate) use tls_error::TlsError;
pub use tls_error::TlsFault;
pub(crate) use transport::{Received, Transport};
#[cfg(any(test, fuzzing))]
pub(crate) use websocket::decode_pieces;
pub(crate) use websocket::{FrameFault, Role, upgrade};
