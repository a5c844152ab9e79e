//! Rates, times, sizes and counts, as people read and type them.

use std::ops::RangeInclusive;
use std::time::Duration;

const DURATIONS: RangeInclusive<Duration> = Duration::from_millis(1)..=Duration::from_hours(24);

/// Such as `4.81 M/s`.
pub fn format_rate(per_second: f64) -> String {
    scaled(per_second, &["/s", "k/s", "M/s", "G/s"])
}

/// Such as `20.3 µs`.
pub fn format_nanoseconds(nanoseconds: f64) -> String {
    scaled(nanoseconds, &["ns", "µs", "ms", "s"])
}

/// Such as `182.0 MiB`.
pub fn format_bytes(bytes: f64) -> String {
    bytesize::ByteSize(bytes as u64).to_string()
}

/// Such as `1,234,567`.
pub fn format_count(count: u64) -> String {
    indicatif::HumanCount(count).to_string()
}

pub fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    let duration = humantime::parse_duration(text).ok().filter(|time| DURATIONS.contains(time));
    duration.ok_or("expected a time from 1ms to 24h, such as 500ms or 2s")
}

/// Three significant digits, in whichever of `units`, a thousand apart, suits.
fn scaled(value: f64, units: &[&str]) -> String {
    let step = ((value / 0.9995).log(1000.0) as usize).min(units.len() - 1);
    let value = value / 1000f64.powi(step as i32);
    let decimals = usize::from(value < 99.95) + usize::from(value < 9.995);
    format!("{value:.decimals$} {}", units[step])
}
