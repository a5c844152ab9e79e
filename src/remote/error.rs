//! Why a client's call failed.

use std::io;

use super::parser::Malformed;
use crate::escape::printable_message;
use crate::net::{Endpoint, TlsError, TlsFault};

/// Why a [`Client`](super::Client)'s call failed. No error holds a secret.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Nothing accepted the connection.
    #[error("cannot connect to {url}: {cause}; {}", cure(cause))]
    #[non_exhaustive]
    Unreachable {
        /// The server, without credentials.
        url: String,
        /// What the system said.
        cause: io::Error,
    },
    /// The server was silent for too long.
    #[error(
        "the server did not answer in time; check that it is running, and that the URL names its client port"
    )]
    TimedOut,
    /// The server does not speak the NATS protocol.
    #[error("the server sent {0}; {cure}", cure = .0.cure())]
    Malformed(Malformed),
    /// The endpoint requires TLS, and the server has none.
    #[error(
        "the server does not offer TLS, so nothing was sent; give it a certificate, \
         or use nats:// without TLS settings"
    )]
    TlsNotOffered,
    /// A PEM file is unusable, or the handshake failed.
    #[error("{reason}")]
    #[non_exhaustive]
    Tls {
        /// The cause, and its cure.
        reason: String,
        /// What to change.
        fault: TlsFault,
    },
    /// The credentials are missing or wrong.
    #[error("the server refused: {0}; give a valid token, or user and password")]
    Unauthorized(String),
    /// The user's permissions forbid a subject. The connection stays open.
    #[error("the server refused: {0}; use labels that this user is allowed, or another user")]
    NotPermitted(String),
    /// Any other `-ERR`. The client can go on if the server leaves the connection open.
    #[error("the server refused: {0}")]
    Refused(String),
    /// The server ended the connection without a reason.
    #[error("the server closed the connection; its log should say why")]
    Closed,
    /// A subject or a queue group cannot be sent. Nothing was queued.
    #[error("\"{0}\" is empty, or has white space or a control byte; write such a byte as %XX")]
    BadSubject(String),
    /// Nothing was queued.
    #[error("a payload of {bytes} bytes is over the server's max_payload of {max_bytes}")]
    #[non_exhaustive]
    PayloadTooLarge {
        /// The payload's size.
        bytes: usize,
        /// The server's limit.
        max_bytes: usize,
    },
    /// The server rejected a tagged request, which changed nothing. The connection stays open.
    #[error("the server refused the patterns: {reason}")]
    #[non_exhaustive]
    Rejected {
        /// 400 for a bad pattern or option, 403 for permissions, and 413 for a limit.
        code: u16,
        /// The cause, and its cure.
        reason: String,
    },
    /// Tags and subjects under `$LC` need a labelcast.
    #[error("the server is not labelcast, and knows only plain subjects; name a labelcast server")]
    NotLabelcast,
    /// The list of servers is empty.
    #[error("there is no server to connect to; name at least one")]
    NoServer,
    /// A connection ended before a PING had confirmed what was published on it. The client goes on.
    #[error(
        "the connection ended, and the last {messages} published messages may not have arrived; \
         publish them again if a repeat does no harm"
    )]
    #[non_exhaustive]
    Unconfirmed {
        /// How many were published since the last PING that was answered.
        messages: u64,
    },
    /// The socket failed.
    #[error("the connection to the server failed")]
    Io(#[source] io::Error),
}

fn cure(cause: &io::Error) -> &'static str {
    match cause.kind() {
        io::ErrorKind::PermissionDenied => {
            "run as a user who may reach it: for a socket's file, its owner or one of its group"
        }
        _ => "start a server there, or name another",
    }
}

impl Error {
    pub(crate) fn unreachable(server: &Endpoint, cause: io::Error) -> Self {
        Self::Unreachable { url: server.to_string(), cause }
    }

    /// The error for an `-ERR` with this text.
    pub(crate) fn refusal(reason: &[u8]) -> Self {
        let reason = printable_message(&String::from_utf8_lossy(reason));
        match reason.to_ascii_lowercase() {
            text if text.starts_with("authorization violation") => Self::Unauthorized(reason),
            text if text.starts_with("permissions violation") => Self::NotPermitted(reason),
            _ => Self::Refused(reason),
        }
    }

    /// Whether connecting again may help.
    pub fn is_outage(&self) -> bool {
        match self {
            Self::Unreachable { .. } | Self::TimedOut | Self::Closed | Self::Io(_) => true,
            Self::Refused(reason) => ["stale connection", "slow consumer", "maximum connections"]
                .iter()
                .any(|passing| reason.to_ascii_lowercase().starts_with(passing)),
            _ => false,
        }
    }
}

impl From<TlsError> for Error {
    fn from(TlsError { reason, fault }: TlsError) -> Self {
        Self::Tls { reason, fault }
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        TlsError::within(&error).map_or(Self::Io(error), Self::from)
    }
}
