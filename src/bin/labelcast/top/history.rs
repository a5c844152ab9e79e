//! The readings so far, and how counters have moved between them.

use std::collections::VecDeque;
use std::mem;

use super::sample::{Sample, Server};

/// One for each column of a chart on a very wide terminal.
const POINTS_MAX: usize = 256;

pub struct History {
    pub latest: Sample,
    /// From the same run of the same server.
    pub previous: Option<Sample>,
    /// The newest is first.
    pub points: VecDeque<Point>,
}

/// What the charts keep of one interval.
pub struct Point {
    pub in_per_second: u64,
    pub out_per_second: u64,
    pub p99_ns: u64,
    pub buffered_bytes: u64,
}

/// A counter's value, and its rate if it was also in the previous reading.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Trend {
    pub total: u64,
    pub per_second: Option<f64>,
}

impl History {
    pub fn new(first: Sample) -> Self {
        Self { latest: first, previous: None, points: VecDeque::new() }
    }

    pub fn push(&mut self, sample: Sample) {
        if sample.server.server_id != self.latest.server.server_id {
            *self = Self::new(sample);
            return;
        }
        self.previous = Some(mem::replace(&mut self.latest, sample));
        let rate = |trend: Trend| trend.per_second.unwrap_or_default() as u64;
        self.points.push_front(Point {
            in_per_second: rate(self.server_trend(|server| server.in_msgs)),
            out_per_second: rate(self.server_trend(|server| server.out_msgs)),
            p99_ns: self.latest.server.latency.as_ref().map_or(0, |latency| latency.p99_ns),
            buffered_bytes: self.latest.server.buffered_bytes,
        });
        self.points.truncate(POINTS_MAX);
    }

    pub fn server_trend(&self, counter: fn(&Server) -> u64) -> Trend {
        let before = self.previous.as_ref().map(|previous| &previous.server);
        self.trend(&self.latest.server, before, counter)
    }

    /// `now` is from the latest reading, and `before` from the previous one.
    pub fn trend<T>(&self, now: &T, before: Option<&T>, counter: fn(&T) -> u64) -> Trend {
        let total = counter(now);
        let per_second = self.previous.as_ref().zip(before).and_then(|(previous, before)| {
            let seconds = (self.latest.taken - previous.taken).as_secs_f64();
            Some(total.checked_sub(counter(before))? as f64 / seconds)
        });
        Trend { total, per_second }
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, Instant};

    use super::*;

    #[test]
    fn rates_start_again_with_a_new_server() {
        let start = Instant::now();
        let sample = |seconds, server_id: &str, in_msgs| Sample {
            taken: start + Duration::from_secs(seconds),
            opened: None,
            server: Server { server_id: server_id.into(), in_msgs, ..Default::default() },
            feeds: Default::default(),
            links: Default::default(),
            mounts: Default::default(),
            streams: Default::default(),
            clients: Default::default(),
        };
        let rate = |history: &History| history.server_trend(|server| server.in_msgs).per_second;

        let mut history = History::new(sample(0, "A", 10));
        assert_eq!(rate(&history), None);
        history.push(sample(2, "A", 50));
        assert_eq!(rate(&history), Some(20.0));
        history.push(sample(3, "B", 70));
        assert_eq!((rate(&history), history.points.len()), (None, 0));
    }
}
