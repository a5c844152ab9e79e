//! Why a handshake is over without a link.

use std::io::{self, ErrorKind};

use crate::auth::Revocation;
use crate::link::wire::Fault;
use crate::link::{LinkId, error_line};
use crate::net::TlsError;

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Failure {
    /// The peer closed the connection, or is expected to come back with another.
    Closed,
    /// This link leads there already.
    Duplicate(LinkId),
    /// The peer is this very server.
    Ourselves,
    /// A hub that wants no TLS was so slow to greet that this end began with TLS.
    GuessedTls,
    Tls(String),
    Refused {
        /// For this end's log.
        cause: String,
        /// The text of the `-ERR` that the peer gets, if any.
        reply: Option<&'static str>,
    },
}

impl Failure {
    pub(crate) fn because(cause: impl ToString) -> Self {
        Self::Refused { cause: cause.to_string(), reply: None }
    }

    pub(crate) fn with_reply(cause: impl ToString, reply: &'static str) -> Self {
        Self::Refused { cause: cause.to_string(), reply: Some(reply) }
    }

    pub(crate) fn unauthorised(cause: &str) -> Self {
        Self::with_reply(cause, "Authorization Violation")
    }

    /// What to send before closing.
    pub(crate) fn reply_line(&self) -> Vec<u8> {
        match self {
            Self::Refused { reply: Some(reply), .. } => error_line(reply),
            _ => Vec::new(),
        }
    }
}

impl From<Fault> for Failure {
    fn from(fault: Fault) -> Self {
        Self::because(format_args!("it sent {fault}"))
    }
}

impl From<Revocation> for Failure {
    fn from(revocation: Revocation) -> Self {
        Self::because(revocation.cause())
    }
}

impl From<TlsError> for Failure {
    fn from(error: TlsError) -> Self {
        Self::Tls(error.reason)
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            ErrorKind::ConnectionReset | ErrorKind::BrokenPipe | ErrorKind::UnexpectedEof => {
                Self::Closed
            }
            _ => TlsError::within(&error).map_or_else(|| Self::because(error), Self::from),
        }
    }
}
