//! What routes and leaf links say to each other, as bytes in and bytes out.

mod announcement;
mod discard;
mod handshake;
mod pages;
mod parse;
mod positions;
#[cfg(test)]
mod tests;
mod values;

pub(crate) use announcement::{Announcement, LOOP_PREFIX, OwnedAnnouncement};
pub(crate) use discard::Discard;
pub(crate) use handshake::{Connect, Info};
pub(crate) use pages::{FetchLine, OwnedPage};
pub(crate) use parse::{Delivery, Operation, parse};
pub(crate) use positions::ResumeLine;
pub(crate) use values::{ValuesEnd, ValuesPage};

/// The one account that labelcast has. Every line on a route names it.
pub(crate) const ACCOUNT: &[u8] = b"$G";

/// The grammar of a link. Routes differ in what they can say of a leaf's cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Dialect {
    Leaf,
    /// With `lnocu`: the origin is part of an entry's key.
    Route,
    /// With `lnoc` alone, as in nats-server 2.9: an entry keeps the origin that it began with.
    RouteLnoc,
    /// With neither: there are no origins.
    RoutePlain,
}

impl Dialect {
    /// From the peer's `INFO`. Its `CONNECT` may leave `lnocu` out.
    pub(crate) fn of_route(info: &Info) -> Self {
        match (info.lnoc, info.lnocu) {
            (true, true) => Self::Route,
            (true, false) => Self::RouteLnoc,
            (false, _) => Self::RoutePlain,
        }
    }
}

/// A breach of the protocol, which ends the link unless it can be [discarded](Discard).
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Fault {
    #[error("a verb that this kind of link does not have; check the port in the URL")]
    UnknownOperation,
    #[error("a payload that CR LF does not follow")]
    UnendedPayload,
    #[error("a payload over max_payload's highest value, or a quarter of total_buffer")]
    PayloadTooLarge,
    #[error("a line over the limit for links")]
    LineTooLong,
    #[error("a subject with a carriage return in it")]
    BadSubject,
    #[error("a wrong number of fields, or a size or weight that is not a number")]
    BadArguments,
    #[error("a position, or a feed's message, that is malformed")]
    BadPosition,
    #[error("an INFO or CONNECT that is not a JSON object of the expected types")]
    BadJson,
}
