//! Feeds: their URLs, framings, sequence numbers and label templates.
//!
//! Nothing here touches a socket or a clock. A [`Feed`] is parsed from a URL, and its [`Decoder`]
//! turns datagrams into labelled messages. No datagram can make it panic or allocate.

mod arbiter;
mod classify;
mod counters;
mod decoder;
mod error;
mod function;
mod integer;
mod label;
mod limits;
mod line;
mod malformed;
mod offline;
mod output;
mod packer;
mod packet;
mod reorder;
mod request;
mod senders;
mod sequence;
mod sequencer;
mod session;
mod split;
mod template;
mod text;
mod url;

pub(crate) use counters::{FeedCounters, LineCounters};
pub(crate) use decoder::Decoder;
pub use error::FeedError;
pub use function::LabelWriter;
pub(crate) use label::{check_feed_label, split_message};
pub(crate) use limits::FeedLimits;
pub(crate) use line::{Arrival, Line};
pub(crate) use malformed::Malformed;
pub use offline::{FeedCounts, FeedDecoder, FeedEvent};
pub(crate) use output::{Notice, Released, Sink};
pub(crate) use packer::{MoldPacker, end_of_session, heartbeat, unpack};
pub(crate) use reorder::Due;
pub(crate) use request::MoldRequest;
pub(crate) use session::MoldSession;
pub(crate) use split::Split;
pub use url::Feed;
pub(crate) use url::Framing;

/// Property tests run the same cases every time, so a failure needs no file to replay it.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(0xFEED),
        failure_persistence: None,
        ..Default::default()
    }
}
