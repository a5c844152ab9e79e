//! Times, written as nats-server writes them.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

pub(super) fn timestamp(time: SystemTime) -> String {
    humantime::format_rfc3339_micros(time.max(UNIX_EPOCH)).to_string()
}

/// Zero if the clock has been set back past `start`.
pub(super) fn age(start: SystemTime) -> Duration {
    start.elapsed().unwrap_or_default()
}

/// Such as `2d0h4m9s`.
pub(super) fn uptime(age: Duration) -> String {
    let seconds = age.as_secs();
    let parts = [(seconds / 86_400, 'd'), (seconds / 3600 % 24, 'h'), (seconds / 60 % 60, 'm')];
    let parts = parts.into_iter().skip_while(|&(count, _)| count == 0).chain([(seconds % 60, 's')]);
    parts.map(|(count, unit)| format!("{count}{unit}")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_uptime_starts_at_its_largest_unit() {
        let shown = [0, 61, 3600, 173_049].map(|seconds| uptime(Duration::from_secs(seconds)));
        assert_eq!(shown, ["0s", "1m1s", "1h0m0s", "2d0h4m9s"]);
    }
}
