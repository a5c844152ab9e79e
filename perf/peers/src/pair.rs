//! Measures a writer and a reader that have a core each, whether they are threads or processes.

use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{array, fmt, hint};

use anyhow::{Context, Result, ensure};
use bytemuck::bytes_of;
use crossbeam::utils::CachePadded;
use labelcast::tooling::load::schedule::{LatencyRecorder, Schedule};
use labelcast::{Message, Publisher};
use serde::{Deserialize, Serialize};

use crate::table::{Latency, Metric, Section};

pub const LABEL: &str = "md.v0.s0000000.quote";
/// The most messages in flight.
pub const WINDOW: u64 = 16_384;
pub const BATCH: usize = 64;
/// How long one end may wait for the other.
pub const TIMEOUT: Duration = Duration::from_secs(5);
const TIMED_PER_SECOND: u32 = 20_000;
const WARM_UP: Duration = Duration::from_millis(50);

/// Its sequence number, over and over.
pub type Payload = [u64; 8];

pub trait Writer<const N: usize> {
    fn write(&mut self, payloads: &[Payload; N]) -> Result<()>;

    /// Does its library's housekeeping, at a moment when no message is due.
    fn idle(&mut self) -> Result<()> {
        Ok(())
    }
}

pub trait Reader<const N: usize> {
    /// Passes on what comes next, if anything, as a label and a payload.
    fn read(&mut self, sleeps: bool, check: impl FnMut(&[u8], &[u8]) -> Result<()>) -> Result<()>;
}

impl<const N: usize> Writer<N> for Publisher {
    fn write(&mut self, payloads: &[Payload; N]) -> Result<()> {
        let messages = payloads.each_ref().map(|payload| Message::new(LABEL, bytes_of(payload)));
        Ok(self.publish_all(&messages)?)
    }
}

/// The first two give a rate, and the others a latency.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Case {
    Single,
    Batched,
    Spinning,
    Blocking,
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Single => f.write_str("one at a time"),
            Self::Batched => write!(f, "{BATCH} at a time"),
            Self::Spinning => f.write_str("reader spinning"),
            Self::Blocking => f.write_str("reader blocking"),
        }
    }
}

#[derive(Clone, Copy)]
pub enum Figure {
    PerSecond(f64),
    /// One way, from when each message was due.
    Latency(Latency),
}

impl Figure {
    pub fn record(self, section: &mut Section, rate: Metric, case: Case, side: &'static str) {
        match self {
            Self::PerSecond(value) => section.record(rate, &case.to_string(), side, value),
            Self::Latency(latency) => section.record_latency(&case.to_string(), side, &latency),
        }
    }
}

/// What the two ends tell each other. Processes map it, so it must hold no pointer, and nobody may
/// block on its cells.
pub struct Progress {
    /// Messages checked so far, roughly.
    read: CachePadded<AtomicU64>,
    /// Messages in the run, once that is known.
    total: CachePadded<AtomicU64>,
    /// When the reader became ready.
    start: OnceLock<Instant>,
    figure: OnceLock<Figure>,
}

impl Progress {
    pub fn new() -> Self {
        Self {
            read: CachePadded::default(),
            total: AtomicU64::new(u64::MAX).into(),
            start: OnceLock::new(),
            figure: OnceLock::new(),
        }
    }

    /// It counts only if both ends succeeded.
    pub fn figure(&self) -> Result<Figure> {
        self.figure.get().copied().context("nothing was measured")
    }
}

/// One run of one case.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Trial {
    pub case: Case,
    pub length: Duration,
}

impl Trial {
    fn is_timed(self) -> bool {
        matches!(self.case, Case::Spinning | Case::Blocking)
    }

    /// Waits for the reader, and then writes the run's messages.
    pub fn write<const N: usize>(
        self,
        writer: &mut impl Writer<N>,
        progress: &Progress,
    ) -> Result<()> {
        let start = spin_until("the reader", || {
            writer.idle()?;
            Ok(progress.start.get().copied())
        });
        let outcome = start.and_then(|start| match self.is_timed() {
            true => self.follow_schedule(writer, start, progress),
            false => self.saturate(writer, start, progress),
        });
        outcome.inspect_err(|_| progress.total.store(0, Relaxed))
    }

    fn saturate<const N: usize>(
        self,
        writer: &mut impl Writer<N>,
        start: Instant,
        progress: &Progress,
    ) -> Result<()> {
        let mut sent = 0;
        let mut write_until = |end: Instant| -> Result<_> {
            while Instant::now() < end {
                if sent + WINDOW / 4 <= progress.read.load(Relaxed) + WINDOW {
                    for _ in 0..WINDOW as usize / 4 / N {
                        writer.write(&payloads_from(sent))?;
                        sent += N as u64;
                    }
                }
                writer.idle()?;
            }
            Ok((Instant::now(), progress.read.load(Relaxed)))
        };
        let first = write_until(start + WARM_UP)?;
        let last = write_until(first.0 + self.length)?;
        let rate = (last.1 - first.1) as f64 / (last.0 - first.0).as_secs_f64();
        _ = progress.figure.set(Figure::PerSecond(rate));
        progress.total.store(sent, Relaxed);
        Ok(())
    }

    fn follow_schedule<const N: usize>(
        self,
        writer: &mut impl Writer<N>,
        start: Instant,
        progress: &Progress,
    ) -> Result<()> {
        let schedule = Schedule::new(start, TIMED_PER_SECOND);
        let count = schedule.due_count(start + WARM_UP + self.length).next_multiple_of(N as u64);
        // Told only afterwards, a reader that blocks would wait for one message more.
        progress.total.store(count, Relaxed);
        for sequence in (0..count).step_by(N) {
            while schedule.due_count(Instant::now()) <= sequence {}
            writer.write(&payloads_from(sequence))?;
            writer.idle()?;
        }
        Ok(())
    }

    /// Starts the run, and checks that all that is written is read, in order.
    pub fn read<const N: usize>(
        self,
        reader: &mut impl Reader<N>,
        progress: &Progress,
    ) -> Result<()> {
        let start = *progress.start.get_or_init(Instant::now);
        if !self.is_timed() {
            return self.check_all(reader, start, progress, |_| {});
        }
        let mut latencies = LatencyRecorder::new(Schedule::new(start, TIMED_PER_SECOND), WARM_UP);
        let record = |sequence| latencies.record(sequence, Instant::now());
        self.check_all(reader, start, progress, record)?;
        if let Some(percentiles) = latencies.percentiles() {
            _ = progress.figure.set(Figure::Latency(percentiles.into()));
        }
        Ok(())
    }

    fn check_all<const N: usize>(
        self,
        reader: &mut impl Reader<N>,
        start: Instant,
        progress: &Progress,
        mut on_message: impl FnMut(u64),
    ) -> Result<()> {
        let give_up = start + WARM_UP + self.length + TIMEOUT;
        let sleeps = self.case == Case::Blocking;
        let (mut count, mut turns) = (0, 0u32);
        while count < progress.total.load(Relaxed) {
            let before = count;
            reader.read(sleeps, |label, payload| {
                let is_next = label == LABEL.as_bytes() && payload == bytes_of(&[count; 8]);
                ensure!(is_next, "message {count} was lost, changed or out of order");
                on_message(count);
                count += 1;
                if count.is_multiple_of(WINDOW / 16) {
                    progress.read.store(count, Relaxed);
                }
                Ok(())
            })?;
            if count == before {
                turns = turns.wrapping_add(1);
                let is_late = (sleeps || turns % 4096 == 0) && Instant::now() > give_up;
                ensure!(!is_late, "message {count} never came");
                hint::spin_loop();
            }
        }
        Ok(())
    }
}

fn payloads_from<const N: usize>(sequence: u64) -> [Payload; N] {
    array::from_fn(|index| [sequence + index as u64; 8])
}

/// Polls for up to [`TIMEOUT`].
pub fn spin_until<T>(what: &str, mut poll: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let give_up = Instant::now() + TIMEOUT;
    loop {
        if let Some(ready) = poll()? {
            return Ok(ready);
        }
        ensure!(Instant::now() < give_up, "waited {TIMEOUT:?} for {what}");
        hint::spin_loop();
    }
}

#[cfg(test)]
mod tests {
    use std::vec;

    use super::*;

    impl Reader<1> for vec::IntoIter<Payload> {
        fn read(
            &mut self,
            _: bool,
            mut check: impl FnMut(&[u8], &[u8]) -> Result<()>,
        ) -> Result<()> {
            self.try_for_each(|payload| check(LABEL.as_bytes(), bytes_of(&payload)))
        }
    }

    #[test]
    fn a_lost_repeated_or_changed_message_fails_the_run() {
        let read = |second: Payload| {
            let progress = Progress::new();
            progress.total.store(2, Relaxed);
            let trial = Trial { case: Case::Single, length: Duration::ZERO };
            trial.read(&mut vec![[0; 8], second].into_iter(), &progress)
        };
        assert!(read([1; 8]).is_ok());
        for wrong in [[2; 8], [0; 8], [1, 1, 1, 1, 1, 1, 1, 0]] {
            assert!(read(wrong).is_err());
        }
    }
}
