//! Spreads messages over time.

use std::time::{Duration, Instant};

// At these rates, Linux's default socket buffer holds about 20 ms of a MoldUDP64 feed.
const DEFAULT_TIME_PER_MESSAGE: Duration = Duration::from_micros(10);
const DEFAULT_TIME_PER_BYTE: Duration = Duration::from_nanos(100);
/// How far from its time a message may go. It lets messages share datagrams and sleeps, and it is
/// all the credit that a silence earns, so that no burst follows one.
const SLACK: Duration = Duration::from_millis(1);

pub struct Pacer {
    time_per_message: Duration,
    time_per_byte: Duration,
    next_due: Instant,
}

impl Pacer {
    /// A rate of 0 is no limit. Without one, both messages and bytes are limited.
    pub fn new(per_second: Option<u32>, now: Instant) -> Self {
        let (time_per_message, time_per_byte) = match per_second {
            None => (DEFAULT_TIME_PER_MESSAGE, DEFAULT_TIME_PER_BYTE),
            Some(rate) => {
                (Duration::from_secs(1).checked_div(rate).unwrap_or_default(), Duration::ZERO)
            }
        };
        Self { time_per_message, time_per_byte, next_due: now }
    }

    /// Books a message, and returns how long it must wait, if at all.
    pub fn admit(&mut self, bytes: usize, now: Instant) -> Option<Duration> {
        let due = self.next_due.max(now - SLACK);
        self.next_due = due + self.time_per_message.max(self.time_per_byte * bytes as u32);
        Some(due.saturating_duration_since(now)).filter(|pause| *pause >= SLACK)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The whole milliseconds that these messages take, after an hour's silence.
    fn milliseconds(per_second: Option<u32>, count: u32, bytes: usize) -> u128 {
        let mut pacer = Pacer::new(per_second, Instant::now());
        let start = Instant::now() + Duration::from_secs(3600);
        let end =
            (0..count).fold(start, |now, _| now + pacer.admit(bytes, now).unwrap_or_default());
        (end - start).as_millis()
    }

    #[test]
    fn a_given_rate_counts_messages_only() {
        assert_eq!(milliseconds(Some(10), 1, 1400), 0);
        assert_eq!(milliseconds(Some(10), 11, 1400), 999);
        assert_eq!(milliseconds(Some(0), 100_000, 1400), 0);
    }

    #[test]
    fn the_default_limits_messages_and_bytes() {
        assert_eq!(milliseconds(None, 100_001, 20), 999);
        assert_eq!(milliseconds(None, 10_001, 1000), 999);
    }
}
