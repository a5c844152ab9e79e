//! Spreads the closing of connections over time, so that clients do not all reconnect at once.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use crate::ring::Slot;

/// A few clients need not take the whole of `lame_duck_duration`.
const STEP_MAX: Duration = Duration::from_millis(100);

/// A dismissed connection that takes nothing for this long is not waited for.
const IDLE_MAX: Duration = Duration::from_secs(1);

/// When each connection is next to be dismissed.
pub(crate) struct LameDuck(BTreeSet<(Instant, Slot)>);

impl LameDuck {
    pub(crate) fn new(slots: Vec<Slot>, grace: Duration, duration: Duration, now: Instant) -> Self {
        let step = STEP_MAX.min(duration / slots.len().max(1) as u32);
        let times = (0..).map(|index| now + grace + step * index);
        Self(times.zip(slots).collect())
    }

    /// A connection comes due again and again, for as long as it `is_open`.
    pub(crate) fn pop_due(&mut self, now: Instant, is_open: impl Fn(Slot) -> bool) -> Option<Slot> {
        self.0.first().filter(|first| first.0 <= now)?;
        let (_, slot) = self.0.pop_first()?;
        self.0.extend(is_open(slot).then_some((now + IDLE_MAX, slot)));
        Some(slot)
    }

    pub(crate) fn timeout(&self, now: Instant) -> Option<Duration> {
        self.0.first().map(|first| first.0.saturating_duration_since(now))
    }
}
