//! Feeds: joining them, decoding and sequencing their datagrams, and sending them.
//!
//! A [`Feed`] is parsed from a URL, and its [`Decoder`] turns datagrams into labelled messages. No
//! datagram can make it panic or allocate. The decoder is made of `format`, which reads the bytes,
//! `sequence`, which orders the messages, and `output`, which gives them their `label` from the
//! `tables`. Only `receive` and `send` touch a socket or a clock.

mod counters;
mod decoder;
mod error;
pub mod format;
pub(crate) mod label;
mod limits;
mod line;
mod offline;
mod output;
mod receive;
mod recent_gaps;
mod send;
mod sequence;
pub(crate) mod tables;
mod url;

pub(crate) use counters::{FeedCounters, FeedList, FeedStats, LineCounters};
pub(crate) use decoder::Decoder;
pub use error::FeedError;
pub use label::LabelWriter;
pub(crate) use limits::FeedLimits;
pub(crate) use line::{Arrival, Line};
pub use offline::{FeedCounts, FeedDecoder, FeedEvent};
pub(crate) use output::{Marks, Notice, Sink, Stamp};
pub(crate) use receive::xdp::XdpMode;
#[cfg(any(test, fuzzing))]
pub(crate) use receive::xdp::packet as xdp_packet;
pub(crate) use receive::{
    FIRST_FEED_TOKEN, Feeds, LossLog, Receiver, TURN_MATCHES_MAX, xdp_obstacles,
};
pub use send::{FeedSendError, FeedSender, FeedSenderBuilder, FeedSenderCounts};
pub use url::Feed;

/// Property tests run the same cases every time, so a failure needs no file to replay it.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(0xFEED),
        failure_persistence: None,
        ..Default::default()
    }
}
