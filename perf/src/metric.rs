//! The things that are measured, and how their values are written.

use labelcast::tooling::units::{format_bytes, format_count, format_nanoseconds, format_rate};
use serde::{Deserialize, Serialize};

/// Something that is measured.
#[derive(Clone, Copy)]
pub struct Metric {
    /// Its name in JSON.
    pub key: &'static str,
    pub title: &'static str,
    pub unit: Unit,
}

pub const MESSAGES_BY_CPU: Metric =
    Metric::rate("messages_per_cpu_second", "messages by server CPU");
pub const PEAK_MEMORY: Metric = Metric::size("peak_rss_bytes", "peak memory");

impl Metric {
    pub const fn rate(key: &'static str, title: &'static str) -> Self {
        Self { key, title, unit: Unit::PerSecond }
    }

    pub const fn time(key: &'static str, title: &'static str) -> Self {
        Self { key, title, unit: Unit::Nanoseconds }
    }

    pub const fn size(key: &'static str, title: &'static str) -> Self {
        Self { key, title, unit: Unit::Bytes }
    }

    pub const fn share(key: &'static str, title: &'static str) -> Self {
        Self { key, title, unit: Unit::Share }
    }

    pub const fn count(key: &'static str, title: &'static str) -> Self {
        Self { key, title, unit: Unit::Count }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    PerSecond,
    Nanoseconds,
    Bytes,
    /// From 0 to 1.
    Share,
    Count,
}

impl Unit {
    pub fn format(self, value: f64) -> String {
        match self {
            Self::PerSecond => format_rate(value),
            Self::Nanoseconds => format_nanoseconds(value),
            Self::Bytes => format_bytes(value),
            Self::Share => format!("{:.1}%", value * 100.0),
            Self::Count => format_count(value.round() as u64),
        }
    }
}

pub fn median(samples: impl IntoIterator<Item = f64>) -> Option<f64> {
    let mut sorted: Vec<f64> = samples.into_iter().collect();
    sorted.sort_by(f64::total_cmp);
    let last = sorted.len().checked_sub(1)?;
    Some(sorted[last / 2].midpoint(sorted[last.div_ceil(2)]))
}
