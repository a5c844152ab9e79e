//! A run's results, as `--json` prints them.

use std::time::Duration;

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

impl Rates {
    pub fn new(messages: u64, deliveries: u64, time: Duration) -> Self {
        let seconds = time.as_secs_f64();
        Self {
            seconds,
            messages_per_second: messages as f64 / seconds,
            deliveries_per_second: deliveries as f64 / seconds,
        }
    }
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
