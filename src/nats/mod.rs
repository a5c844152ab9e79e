//! The NATS protocol as bytes in and bytes out: the tokeniser, and what clients say and are told.

mod handshake;
pub(crate) mod jetstream;
mod parse;
pub(crate) mod time;
pub(crate) mod tokeniser;

pub(crate) use handshake::{COMPATIBLE_VERSION, ConnectOptions, Hello, Info};
pub(crate) use parse::{Operation, announced_sizes, parse};
pub(crate) use tokeniser::SizeLimits;

pub(crate) const OK: &[u8] = b"+OK\r\n";
pub(crate) const PING: &[u8] = b"PING\r\n";
pub(crate) const PONG: &[u8] = b"PONG\r\n";
/// The header block that says that nobody took a request.
pub(crate) const NO_RESPONDERS: &[u8] = b"NATS/1.0 503\r\n\r\n";

// Some client libraries give up for good on a text that they do not know, so these are exactly
// nats-server's, and there are no others.
pub(crate) const INVALID_SUBJECT: &[u8] = b"-ERR 'Invalid Subject'\r\n";
pub(crate) const INVALID_PUBLISH_SUBJECT: &[u8] = b"-ERR 'Invalid Publish Subject'\r\n";
pub(crate) const TOO_MANY_SUBSCRIPTIONS: &[u8] = b"-ERR 'maximum subscriptions exceeded'\r\n";
pub(crate) const TOO_MANY_CONNECTIONS: &[u8] = b"-ERR 'maximum connections exceeded'\r\n";
pub(crate) const STALE_CONNECTION: &[u8] = b"-ERR 'Stale Connection'\r\n";
pub(crate) const AUTHORIZATION_VIOLATION: &[u8] = b"-ERR 'Authorization Violation'\r\n";
pub(crate) const AUTHENTICATION_TIMEOUT: &[u8] = b"-ERR 'Authentication Timeout'\r\n";

/// `action` is such as `Publish to`.
pub(crate) fn permissions_violation(
    action: &str,
    subject: &[u8],
    queue_group: Option<&[u8]>,
) -> Vec<u8> {
    let quoted = |text| format!("{:?}", String::from_utf8_lossy(text));
    let queue =
        queue_group.map_or_else(String::new, |name| format!(" using queue {}", quoted(name)));
    format!("-ERR 'Permissions Violation for {action} {}{queue}'\r\n", quoted(subject)).into_bytes()
}

/// The only refusal of a `SUB` that can give a reason, and that libraries do not give up on.
pub(crate) fn refused_subscription(subject: &[u8], reason: impl std::fmt::Display) -> Vec<u8> {
    let subject = String::from_utf8_lossy(subject);
    format!("-ERR 'Permissions Violation for Subscription to {subject:?}: {reason}'\r\n")
        .into_bytes()
}

/// A breach of the protocol, which ends the connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Violation {
    #[error("an unknown verb, or a payload that CR LF does not follow")]
    UnknownOperation,
    #[error("a payload over max_payload")]
    PayloadTooLarge,
    #[error("a line over max_control_line")]
    LineTooLong,
    #[error("a wrong number of fields, or a size that is not a number")]
    BadArguments,
    #[error("a CONNECT that is not a JSON object of options")]
    BadConnect,
    #[error("a CONNECT with a protocol other than 0 or 1")]
    BadProtocol,
    #[error("a CONNECT that asks for no_responders without headers")]
    NoRespondersWithoutHeaders,
    #[error("an HPUB, after a CONNECT that did not ask for headers")]
    HeadersNotAskedFor,
    #[error("an -ERR of its own")]
    ClientError,
    #[error(
        "part of a large message and stalled, while others waited for its memory; allow the \
         process more memory if it is alive"
    )]
    StalledMessage,
}

impl Violation {
    /// What the client is told. As in nats-server, for some that is nothing.
    pub(crate) fn reply(self) -> &'static [u8] {
        match self {
            Self::UnknownOperation => b"-ERR 'Unknown Protocol Operation'\r\n",
            Self::PayloadTooLarge => b"-ERR 'Maximum Payload Violation'\r\n",
            Self::LineTooLong => b"-ERR 'maximum control line exceeded'\r\n",
            Self::StalledMessage => STALE_CONNECTION,
            Self::BadProtocol => b"-ERR 'invalid client protocol'\r\n",
            Self::NoRespondersWithoutHeaders => {
                b"-ERR 'no responders requires headers support'\r\n"
            }
            Self::BadArguments
            | Self::BadConnect
            | Self::HeadersNotAskedFor
            | Self::ClientError => b"",
        }
    }
}
