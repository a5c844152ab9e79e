//! Events at a steady rate, and how late they turn out to be.

use std::array;
use std::time::{Duration, Instant};

use hdrhistogram::Histogram;

use super::report::Percentiles;

const LATENCY_MAX: Duration = Duration::from_secs(3600);
const SIGNIFICANT_DIGITS: u8 = 3;
const CURVE_POINTS_PER_NINE: f64 = 6.0;

/// Says when each of a series of events, numbered from 0, is due.
#[derive(Clone, Copy)]
pub struct Schedule {
    start: Instant,
    /// The event that is due at the start.
    first: u64,
    interval_ns: f64,
}

impl Schedule {
    pub fn new(start: Instant, per_second: u32) -> Self {
        Self { start, first: 0, interval_ns: 1e9 / f64::from(per_second) }
    }

    /// Counts this many events as past at the start.
    pub fn after(self, events: u64) -> Self {
        Self { first: events, ..self }
    }

    /// How many events have fallen due by `now`.
    pub fn due_count(self, now: Instant) -> u64 {
        self.first + (self.elapsed_ns(now) / self.interval_ns) as u64 + 1
    }

    fn lateness_ns(self, event: u64, now: Instant) -> u64 {
        (self.elapsed_ns(now) - (event - self.first) as f64 * self.interval_ns) as u64
    }

    fn elapsed_ns(self, now: Instant) -> f64 {
        now.duration_since(self.start).as_nanos() as u64 as f64
    }
}

/// Times deliveries from when their messages were due, not from when they were sent, so that a
/// server which holds the sender up is charged for the wait.
pub struct LatencyRecorder {
    schedule: Schedule,
    first_measured: u64,
    histogram: Histogram<u64>,
}

impl LatencyRecorder {
    /// Messages that fall due during `warm_up` are left out, whenever they arrive.
    pub fn new(schedule: Schedule, warm_up: Duration) -> Self {
        let first_measured = schedule.due_count(schedule.start + warm_up);
        Self { schedule, first_measured, histogram: latency_histogram() }
    }

    #[inline]
    pub fn record(&mut self, sequence: u64, arrived: Instant) {
        if sequence >= self.first_measured {
            self.histogram.saturating_record(self.schedule.lateness_ns(sequence, arrived));
        }
    }

    /// `None` if nothing was measured.
    pub fn percentiles(&self) -> Option<Percentiles> {
        let quantiles = [0.5, 0.9, 0.99, 0.999, 1.0];
        let [p50, p90, p99, p99_9, max] = quantiles.map(|q| self.histogram.value_at_quantile(q));
        let curve = array::from_fn(|point| {
            let quantile = 1.0 - 0.1f64.powf(point as f64 / CURVE_POINTS_PER_NINE);
            ((quantile * 1e6).round() / 1e4, self.histogram.value_at_quantile(quantile))
        });
        (!self.histogram.is_empty()).then_some(Percentiles { p50, p90, p99, p99_9, max, curve })
    }
}

/// For nanoseconds. Its bounds are fixed, so that recording never allocates.
pub fn latency_histogram() -> Histogram<u64> {
    Histogram::new_with_max(LATENCY_MAX.as_nanos() as u64, SIGNIFICANT_DIGITS)
        .expect("the bounds are valid")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pause_is_charged_to_every_message_that_it_delayed() {
        let (start, second) = (Instant::now(), Duration::from_secs(1));
        let schedule = Schedule::new(start, 1000);
        assert_eq!(schedule.due_count(start + 2 * second), 2001);

        let mut latencies = LatencyRecorder::new(schedule, second);
        (0..2001).for_each(|sequence| latencies.record(sequence, start + 2 * second));
        let Percentiles { p50, p90, max, curve, .. } = latencies.percentiles().unwrap();
        assert_eq!([p50, p90, max].map(|ns| ns / 1_000_000), [499, 899, 999]);
        assert_eq!([curve[0], curve[6], curve[24]], [(0.0, 0), (90.0, p90), (99.99, max)]);
    }

    #[test]
    fn a_later_run_is_not_charged_for_the_earlier_ones() {
        let (start, millisecond) = (Instant::now(), Duration::from_millis(1));
        let schedule = Schedule::new(start, 1000).after(500);
        assert_eq!(schedule.due_count(start + 2 * millisecond), 503);
        assert_eq!(schedule.lateness_ns(502, start + 3 * millisecond), 1_000_000);
    }
}
