//! Turns the program's stamps, from the monotonic clock, into the times that a socket would give.

use std::time::{Duration, Instant};

use nix::time::{ClockId, clock_gettime};

use crate::sys::udp::wall_clock_ns;
use crate::sys::xdp::Stamp;

/// Two clocks cannot be read at once. Only a larger difference suggests that one has been set.
const JITTER_NS: u64 = 2_000;
/// A stamp that seems further ahead than this has wrapped.
const AHEAD_NS_MAX: i64 = 1_000_000_000;

#[derive(Default)]
pub(super) struct Clock {
    /// From the monotonic clock to the wall clock. Keeping it keeps receive times in order.
    offset_ns: u64,
}

#[derive(Clone, Copy)]
pub(super) struct Now {
    pub instant: Instant,
    pub wall_ns: u64,
    monotonic_ns: u64,
}

impl Clock {
    #[inline]
    pub(super) fn now(&mut self) -> Now {
        let (monotonic_ns, wall_ns) = (monotonic_clock_ns(), wall_clock_ns());
        let most = wall_ns.saturating_sub(monotonic_ns);
        if most.abs_diff(self.offset_ns) > JITTER_NS {
            // The thread may only have been held up between the two readings.
            let least = wall_ns.saturating_sub(monotonic_clock_ns());
            self.offset_ns = self.offset_ns.clamp(least, most);
        }
        Now { instant: Instant::now(), wall_ns: monotonic_ns + self.offset_ns, monotonic_ns }
    }
}

impl Now {
    /// It is negative for a frame that came after this moment.
    #[inline]
    pub(super) fn age_ns(&self, stamp: Stamp) -> i64 {
        let age_ns = stamp.age_ns(self.monotonic_ns);
        if age_ns < -AHEAD_NS_MAX { -age_ns } else { age_ns }
    }

    #[inline]
    pub(super) fn received_ns(&self, stamp: Stamp) -> u64 {
        self.wall_ns.saturating_sub_signed(self.age_ns(stamp))
    }
}

#[inline]
fn monotonic_clock_ns() -> u64 {
    clock_gettime(ClockId::CLOCK_MONOTONIC).map_or(0, |time| Duration::from(time).as_nanos() as u64)
}
