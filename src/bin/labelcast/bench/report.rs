//! A run's results, as `--json` prints them.
//!
//! The comparison harness includes this file with `#[path]`, beside `workload.rs`.

use serde::{Deserialize, Serialize};

use super::workload::Preset;

/// The measured part of a run in which every message arrived.
#[derive(Debug, Serialize, Deserialize)]
pub struct Report {
    pub workload: Preset,
    pub fed_by: FedBy,
    pub clients: u32,
    pub labels: u32,
    pub fanout: u32,
    pub seed: u64,
    /// The most messages in flight, unless they were sent on a schedule.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub window: Option<u64>,
    pub messages: u64,
    pub deliveries: u64,
    /// The churn's SUBs and UNSUBs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subscription_changes: Option<u64>,
    /// By the wall clock.
    pub wall: Rates,
    /// By the server's CPU clock.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu: Option<Rates>,
    /// The server's CPU time for taking the connections and their subscriptions.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub set_up_cpu_seconds: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peak_rss_bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub latency_ns: Option<Percentiles>,
}

/// How messages reached the server.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FedBy {
    Mold,
    Pub,
}

/// Throughput by one clock.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Rates {
    pub seconds: f64,
    pub messages_per_second: f64,
    pub deliveries_per_second: f64,
}

/// The time from when a message was due to be sent until a client had read it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Percentiles {
    pub p50: u64,
    pub p90: u64,
    pub p99: u64,
    pub p99_9: u64,
    pub max: u64,
    pub curve: Curve,
}

/// Percentiles from 0 to 99.99, each with its latency, evenly spaced on a scale of nines.
pub type Curve = [(f64, u64); 25];

/// A rate for eyes, such as `4.81 M/s`.
pub fn format_rate(per_second: f64) -> String {
    scaled(per_second, &["/s", "k/s", "M/s", "G/s"])
}

/// A time for eyes, such as `20.3 µs`.
pub fn format_nanoseconds(nanoseconds: f64) -> String {
    scaled(nanoseconds, &["ns", "µs", "ms", "s"])
}

/// A size for eyes, such as `182.0 MiB`.
pub fn format_bytes(bytes: f64) -> String {
    bytesize::ByteSize(bytes as u64).to_string()
}

/// Three significant digits, in whichever of `units`, a thousand apart, suits.
fn scaled(value: f64, units: &[&str]) -> String {
    let step = ((value / 0.9995).log(1000.0) as usize).min(units.len() - 1);
    let value = value / 1000f64.powi(step as i32);
    let decimals = usize::from(value < 99.95) + usize::from(value < 9.995);
    format!("{value:.decimals$} {}", units[step])
}
