//! A `Publisher` and a `Subscriber` on two threads, beside a crossbeam channel that routes nothing.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{array, hint, thread};

use anyhow::{Context, Result, bail, ensure};
use bytemuck::bytes_of;
use crossbeam::channel::{self, Receiver, Sender};
use crossbeam::utils::CachePadded;
use labelcast::tooling::load::schedule::{LatencyRecorder, Schedule};
use labelcast::{Config, Engine, Event, Message, Publisher, Subscriber};
use labelcast_perf::metric::Unit;
use labelcast_perf::placement::place_this_thread;

use crate::Cores;
use crate::table::{Latency, Metric, Section};

const LABEL: &str = "md.v0.s0000000.quote";
const WINDOW: u64 = 16_384;
const BATCH: usize = 64;
const TIMED_PER_SECOND: u32 = 20_000;
const WARM_UP: Duration = Duration::from_millis(50);
/// How long one thread may wait for the other.
const TIMEOUT: Duration = Duration::from_secs(5);

/// Its sequence number, over and over.
type Payload = [u64; 8];

pub fn compare(cores: Cores, runs: u32, length: Duration) -> Result<Section> {
    let pair = Pair { cores, length };
    let rate = Metric("Messages from one thread to another", Unit::PerSecond);
    let (ours, theirs) = ("labelcast", "crossbeam");
    let mut section = Section::new("Embedded", vec![ours, theirs], runs);
    let (single, batched) = ("one at a time", &format!("{BATCH} at a time"));
    for _ in 0..runs {
        section.record(rate, single, ours, pair.throughput::<1>(engine()?)?);
        section.record(rate, single, theirs, pair.throughput::<1>(bare())?);
        section.record(rate, batched, ours, pair.throughput::<BATCH>(engine()?)?);
        section.record(rate, batched, theirs, pair.throughput::<BATCH>(bare())?);
        for (case, sleeps) in [("reader spinning", false), ("reader blocking", true)] {
            section.record_latency(case, ours, &pair.latency(engine()?, sleeps)?);
            section.record_latency(case, theirs, &pair.latency(bare(), sleeps)?);
        }
    }
    section.note("all", theirs, "it matches nothing, and its slots hold messages of one size");
    Ok(section)
}

trait Writer<const N: usize>: Send {
    fn write(&mut self, payloads: &[Payload; N]) -> Result<()>;
}

trait Reader<const N: usize>: Send {
    /// Passes on what comes next, if anything, as a label and a payload.
    fn read(&mut self, sleeps: bool, check: impl FnMut(&[u8], &[u8]) -> Result<()>) -> Result<()>;
}

fn engine() -> Result<(Publisher, (Subscriber, Engine))> {
    let engine = Engine::start(Config::new())?;
    let subscriber = engine.subscriber()?;
    subscriber.add("", [LABEL])?;
    Ok((engine.publisher()?, (subscriber, engine)))
}

impl<const N: usize> Writer<N> for Publisher {
    fn write(&mut self, payloads: &[Payload; N]) -> Result<()> {
        let messages = payloads.each_ref().map(|payload| Message::new(LABEL, bytes_of(payload)));
        Ok(self.publish_all(&messages)?)
    }
}

impl<const N: usize> Reader<N> for (Subscriber, Engine) {
    fn read(
        &mut self,
        sleeps: bool,
        mut check: impl FnMut(&[u8], &[u8]) -> Result<()>,
    ) -> Result<()> {
        match if sleeps { self.0.recv_timeout(TIMEOUT)? } else { self.0.try_recv()? } {
            Some(Event::Message(message)) => check(message.label().as_bytes(), message.payload()),
            Some(other) => bail!("the subscriber got {other:?}"),
            None => Ok(()),
        }
    }
}

/// The channel's best case: labels and payloads of a fixed size, held in its slots.
type Slot<const N: usize> = [([u8; LABEL.len()], Payload); N];

fn bare<const N: usize>() -> (Sender<Slot<N>>, Receiver<Slot<N>>) {
    channel::bounded(WINDOW as usize / N)
}

impl<const N: usize> Writer<N> for Sender<Slot<N>> {
    fn write(&mut self, payloads: &[Payload; N]) -> Result<()> {
        let label = LABEL.as_bytes().try_into()?;
        ensure!(self.send(payloads.map(|payload| (label, payload))).is_ok(), "the reader has gone");
        Ok(())
    }
}

impl<const N: usize> Reader<N> for Receiver<Slot<N>> {
    fn read(
        &mut self,
        sleeps: bool,
        mut check: impl FnMut(&[u8], &[u8]) -> Result<()>,
    ) -> Result<()> {
        let slot = if sleeps { self.recv_timeout(TIMEOUT).ok() } else { self.try_recv().ok() };
        slot.iter().flatten().try_for_each(|(label, payload)| check(label, bytes_of(payload)))
    }
}

/// Two threads with a core each.
struct Pair {
    cores: Cores,
    length: Duration,
}

impl Pair {
    fn throughput<const N: usize>(&self, ends: (impl Writer<N>, impl Reader<N>)) -> Result<f64> {
        let (mut writer, reader) = ends;
        let write = |progress: &Progress| {
            let (start, mut sent) = (Instant::now(), 0);
            let mut write_until = |end: Instant| -> Result<_> {
                while Instant::now() < end {
                    if sent + WINDOW / 4 <= progress.read.load(Relaxed) + WINDOW {
                        for _ in 0..WINDOW as usize / 4 / N {
                            writer.write(&array::from_fn(|index| [sent + index as u64; 8]))?;
                            sent += N as u64;
                        }
                    }
                }
                Ok((Instant::now(), progress.read.load(Relaxed)))
            };
            let first = write_until(start + WARM_UP)?;
            let last = write_until(first.0 + self.length)?;
            Ok((sent, (last.1 - first.1) as f64 / (last.0 - first.0).as_secs_f64()))
        };
        self.run(write, reader, false, u64::MAX, |_| {})
    }

    /// One way, from when each message was due.
    fn latency(&self, ends: (impl Writer<1>, impl Reader<1>), sleeps: bool) -> Result<Latency> {
        let (mut writer, reader) = ends;
        let start = Instant::now();
        let schedule = Schedule::new(start, TIMED_PER_SECOND);
        let mut latencies = LatencyRecorder::new(schedule, WARM_UP);
        let count = schedule.due_count(start + WARM_UP + self.length);
        let write = |_: &Progress| {
            for sequence in 0..count {
                while schedule.due_count(Instant::now()) <= sequence {}
                writer.write(&[[sequence; 8]])?;
            }
            Ok((count, ()))
        };
        self.run(write, reader, sleeps, count, |sequence| {
            latencies.record(sequence, Instant::now())
        })?;
        latencies.percentiles().map(Latency::from).context("no message was timed")
    }

    /// Checks that all that is written is read, in order. `write` returns its count and its result.
    fn run<const N: usize, T: Send>(
        &self,
        write: impl FnOnce(&Progress) -> Result<(u64, T)> + Send,
        mut reader: impl Reader<N>,
        sleeps: bool,
        total: u64,
        mut on_message: impl FnMut(u64) + Send,
    ) -> Result<T> {
        let progress = &Progress { read: Default::default(), total: AtomicU64::new(total).into() };
        let give_up = Instant::now() + WARM_UP + self.length + TIMEOUT;
        let read = move || -> Result<()> {
            place_this_thread(self.cores.server, false)?;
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
        };
        thread::scope(|scope| {
            let reader = scope.spawn(read);
            let writer = scope.spawn(|| -> Result<T> {
                place_this_thread(self.cores.generator, false)?;
                let written = write(progress);
                progress.total.store(written.as_ref().map_or(0, |(count, _)| *count), Relaxed);
                Ok(written?.1)
            });
            let written = writer.join().expect("the writer does not panic");
            reader.join().expect("the reader does not panic").and(written)
        })
    }
}

struct Progress {
    /// Messages checked so far, roughly.
    read: CachePadded<AtomicU64>,
    /// Messages in the run, once that is known.
    total: CachePadded<AtomicU64>,
}
