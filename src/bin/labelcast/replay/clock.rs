//! When each datagram of a replay is due.

use std::time::Duration;

/// A capture's clock that steps back by less than this is only out of order, as when interfaces
/// are merged. By more, it has been set, or one capture follows another.
const DISORDER_MAX: Duration = Duration::from_secs(1);
/// A replay that falls further behind than this goes on from there, and does not flood to catch up.
const LAG_MAX: Duration = Duration::from_millis(50);

#[derive(Clone, Copy)]
pub enum Timing {
    /// The capture's own, this many times as fast.
    Speed(f64),
    /// Datagrams a second, where 0 is no limit.
    Rate(u32),
}

pub struct ReplayClock {
    timing: Timing,
    /// The latest time in the capture so far.
    latest: Option<Duration>,
    /// When the last datagram was due, from the start of the replay.
    due: Duration,
}

impl ReplayClock {
    pub fn new(timing: Timing) -> Self {
        Self { timing, latest: None, due: Duration::ZERO }
    }

    /// How long to wait with a datagram that was captured at `time`, once `elapsed` has passed.
    pub fn pause(&mut self, time: Duration, elapsed: Duration) -> Duration {
        let Some(latest) = self.latest else {
            (self.latest, self.due) = (Some(time), elapsed);
            return Duration::ZERO;
        };
        if time > latest || latest - time > DISORDER_MAX {
            self.latest = Some(time);
        }
        let interval = match self.timing {
            Timing::Speed(speed) => {
                let seconds = time.saturating_sub(latest).as_secs_f64() / speed;
                Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)
            }
            Timing::Rate(rate) => Duration::from_secs(1).checked_div(rate).unwrap_or_default(),
        };
        self.due = self.due.saturating_add(interval).max(elapsed.saturating_sub(LAG_MAX));
        self.due.saturating_sub(elapsed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// When datagrams with these times go, all in milliseconds. Sending the first takes `stall`.
    fn sent_at<const N: usize>(timing: Timing, times: [u64; N], mut stall: u64) -> [u128; N] {
        let (mut clock, mut elapsed) = (ReplayClock::new(timing), Duration::ZERO);
        times.map(|time| {
            elapsed += clock.pause(Duration::from_millis(time), elapsed);
            let sent = elapsed.as_millis();
            elapsed += Duration::from_millis(std::mem::take(&mut stall));
            sent
        })
    }

    #[test]
    fn the_pace_is_the_captures_own_or_a_rate() {
        assert_eq!(sent_at(Timing::Speed(1.0), [9_000, 9_010, 9_500], 0), [0, 10, 500]);
        assert_eq!(sent_at(Timing::Speed(10.0), [9_000, 9_010, 9_500], 0), [0, 1, 50]);
        assert_eq!(sent_at(Timing::Rate(4), [9_000, 9_010, 9_500], 0), [0, 250, 500]);
        assert_eq!(sent_at(Timing::Rate(0), [9_000, 9_010, 9_500], 0), [0, 0, 0]);
    }

    #[test]
    fn a_clock_that_steps_back_neither_stalls_nor_floods() {
        assert_eq!(sent_at(Timing::Speed(1.0), [9_000, 8_900, 9_010], 0), [0, 0, 10]);
        assert_eq!(sent_at(Timing::Speed(1.0), [9_000, 1_000, 1_010], 0), [0, 0, 10]);
    }

    #[test]
    fn a_short_stall_is_made_up_and_a_long_one_is_not() {
        assert_eq!(sent_at(Timing::Rate(10), [0; 3], 120), [0, 120, 200]);
        assert_eq!(sent_at(Timing::Rate(10), [0; 3], 5_000), [0, 5_000, 5_050]);
    }
}
