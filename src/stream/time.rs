//! The present, and durations as the API writes them.

use std::time::{Duration, Instant, SystemTime};

use crate::nats::time::nanos;
use crate::sys::clock::Time;

/// One moment, on both clocks. Messages are stamped by the wall; timers ignore it.
#[derive(Clone, Copy)]
pub(crate) struct Now {
    /// Nanoseconds since 1970.
    pub(super) wall: u64,
    pub(super) instant: Instant,
    pub(crate) time: Time,
}

impl Now {
    pub(crate) fn new(wall: SystemTime, instant: Instant) -> Self {
        Self { wall: nanos(wall), instant, time: instant.into() }
    }
}

/// A deadline that has always passed.
pub(super) const AT_ONCE: Time = Time(0);

/// A duration in the API's nanoseconds, where zero and less mean none.
pub(super) fn duration(nanos: i64) -> Option<Duration> {
    (nanos > 0).then(|| Duration::from_nanos(nanos as u64))
}

/// When `duration` has passed since `start`, which without one is never.
pub(super) fn after(start: Time, duration: Option<Duration>) -> Time {
    duration.map_or(Time::NEVER, |duration| start + duration)
}

/// As Go prints a duration, since clients match the texts that hold one.
pub(super) fn go_duration(duration: Duration) -> String {
    let (seconds, nanos) = (duration.as_secs(), duration.subsec_nanos());
    let in_minute = (seconds % 60 * 1_000_000_000 + u64::from(nanos)) as f64 / 1e9;
    match seconds {
        0 => format!("{}ms", f64::from(nanos) / 1e6),
        1..60 => format!("{in_minute}s"),
        60..3600 => format!("{}m{in_minute}s", seconds / 60),
        _ => format!("{}h{}m{in_minute}s", seconds / 3600, seconds / 60 % 60),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_spelt_as_in_go() {
        let shown = [250, 1500, 60_000, 3_723_000].map(Duration::from_millis).map(go_duration);
        assert_eq!(shown, ["250ms", "1.5s", "1m0s", "1h2m3s"]);
    }
}
