//! The HTTP monitor, and the counters that it reads.

mod connz;
mod feed_stats;
mod feedz;
mod http;
mod latency;
pub(crate) mod links;
mod metrics;
pub(crate) mod mounts;
mod query;
mod readings;
mod routes;
mod stats;
pub(crate) mod streams;
mod time;
mod varz;

pub(crate) use http::Monitor;
#[cfg(any(test, fuzzing))]
pub(crate) use http::respond;
pub(crate) use latency::LatencyRecorder;
pub(crate) use stats::{ClientStats, FeedStats, Refused, ServerFacts, Stats, Traffic};
