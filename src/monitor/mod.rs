//! The HTTP monitor, which shows the counters that each feature keeps.

mod connz;
mod feedz;
mod health;
mod http;
pub(crate) mod inquiry;
mod latency;
mod links;
mod listing;
mod metrics;
mod mounts;
mod query;
mod readings;
mod relays;
mod routes;
mod stats;
mod streams;
mod subsz;
mod varz;
mod why;

pub(crate) use http::Monitor;
#[cfg(any(test, fuzzing))]
pub(crate) use http::respond;
pub(crate) use latency::LatencyRecorder;
pub(crate) use stats::Stats;
