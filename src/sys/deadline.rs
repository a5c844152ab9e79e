//! The earliest of several timers.

use std::time::{Duration, Instant};

/// A time before which nothing needs doing. It may be too early, but is never too late.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Deadline(Option<Instant>);

impl Deadline {
    #[inline]
    pub(crate) fn time(self) -> Option<Instant> {
        self.0
    }

    /// How long a poll may sleep.
    #[inline]
    pub(crate) fn timeout(self) -> Option<Duration> {
        self.0.map(|time| time.saturating_duration_since(Instant::now()))
    }

    #[inline]
    pub(crate) fn has_come(self, now: Instant) -> bool {
        self.0.is_some_and(|time| time <= now)
    }

    #[inline]
    pub(crate) fn bring_forward(&mut self, time: Option<Instant>) {
        if let Some(time) = time {
            self.0 = Some(self.0.map_or(time, |due| due.min(time)));
        }
    }
}
