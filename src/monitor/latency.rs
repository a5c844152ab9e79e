//! The time from the read that brought a message to the write that took it to a client.

use std::sync::Mutex;
use std::time::Duration;

use hdrhistogram::Histogram;

use crate::sys::clock::{Stamp, Time};

/// Percentiles cover the present period and the one before it.
const PERIOD: Duration = Duration::from_secs(10);
const HAND_OVER_AFTER: Duration = Duration::from_millis(250);

/// Of fixed size, so that recording never allocates. Values are nanoseconds.
fn histogram() -> Histogram<u64> {
    Histogram::new_with_bounds(128, 1 << 40, 2).expect("the bounds are valid")
}

/// What all workers have handed over.
pub(crate) struct Latency {
    present: Histogram<u64>,
    previous: Histogram<u64>,
    period_end: Time,
    /// Deliveries timed since the start.
    pub(crate) count: u64,
    pub(crate) sum_seconds: f64,
}

impl Default for Latency {
    fn default() -> Self {
        Self {
            present: histogram(),
            previous: histogram(),
            period_end: Time::now() + PERIOD,
            count: 0,
            sum_seconds: 0.0,
        }
    }
}

impl Latency {
    /// The deliveries of the last 10 to 20 seconds, in nanoseconds.
    pub(crate) fn recent(&mut self, now: Time) -> Histogram<u64> {
        self.rotate(now);
        self.present.clone() + &self.previous
    }

    fn rotate(&mut self, now: Time) {
        if now >= self.period_end {
            std::mem::swap(&mut self.present, &mut self.previous);
            self.present.reset();
            if now >= self.period_end + PERIOD {
                self.previous.reset();
                self.period_end = now;
            }
            self.period_end = self.period_end + PERIOD;
        }
    }
}

/// One worker's own record, which it hands over a few times a second.
pub(crate) struct LatencyRecorder {
    histogram: Histogram<u64>,
    sum_nanos: u128,
    due: Time,
}

impl LatencyRecorder {
    pub(crate) fn new() -> Self {
        Self { histogram: histogram(), sum_nanos: 0, due: Time::NEVER }
    }

    #[inline]
    pub(crate) fn record(&mut self, read: Stamp, written: Time, messages: u32) {
        let nanos = written.nanos_since(read);
        self.histogram.saturating_record_n(nanos, messages.into());
        self.sum_nanos += u128::from(nanos) * u128::from(messages);
        if self.due == Time::NEVER {
            self.due = written + HAND_OVER_AFTER;
        }
    }

    /// When to call [`hand_over`](Self::hand_over).
    pub(crate) fn due(&self) -> Time {
        self.due
    }

    /// Never waits: if a scrape has the lock, this is due again later.
    pub(crate) fn hand_over(&mut self, latency: &Mutex<Latency>, now: Time) {
        let Ok(mut latency) = latency.try_lock() else {
            self.due = now + HAND_OVER_AFTER;
            return;
        };
        latency.rotate(now);
        latency.present += &self.histogram;
        latency.count += self.histogram.len();
        latency.sum_seconds += std::mem::take(&mut self.sum_nanos) as f64 / 1e9;
        self.histogram.reset();
        self.due = Time::NEVER;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_weigh_messages_and_forget_old_ones() {
        let (latency, mut recorder) = (Mutex::new(Latency::default()), LatencyRecorder::new());
        let read = Time::now();
        recorder.record(read.stamp(), read + Duration::from_micros(100), 9);
        recorder.record(read.stamp(), read + Duration::from_secs(1), 1);
        recorder.hand_over(&latency, read);
        let mut latency = latency.into_inner().unwrap();
        let recent = latency.recent(read + PERIOD);
        assert!((99_000..102_000).contains(&recent.value_at_quantile(0.9)));
        assert!(recent.max() >= 999_000_000);
        assert!(latency.recent(read + 2 * PERIOD).is_empty());
        assert_eq!(latency.count, 10);
    }
}
