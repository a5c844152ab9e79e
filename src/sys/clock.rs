//! Time as a number that threads can store in an atomic.

use std::ops::Add;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);

/// Nanoseconds since the process first asked the time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Time(pub(crate) u64);

/// A time in 32 bits. It counts steps of 256 ns, and so comes round again after 18 minutes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Stamp(pub(crate) u32);

impl Time {
    pub(crate) const NEVER: Self = Self(u64::MAX);

    pub(crate) fn now() -> Self {
        Instant::now().into()
    }

    pub(crate) fn stamp(self) -> Stamp {
        Stamp((self.0 >> 8) as u32)
    }

    pub(crate) fn nanos_since(self, stamp: Stamp) -> u64 {
        u64::from(self.stamp().0.wrapping_sub(stamp.0)) << 8
    }

    pub(crate) fn before(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(duration.as_nanos().try_into().unwrap_or(u64::MAX)))
    }

    pub(crate) fn until(self, later: Self) -> Duration {
        Duration::from_nanos(later.0.saturating_sub(self.0))
    }
}

impl From<Instant> for Time {
    fn from(instant: Instant) -> Self {
        Self(instant.saturating_duration_since(*EPOCH).as_nanos() as u64)
    }
}

impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(duration.as_nanos().try_into().unwrap_or(u64::MAX)))
    }
}
