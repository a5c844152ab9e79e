//! A `Publisher` and a `Subscriber` on two threads, beside a crossbeam channel that routes nothing.

use std::thread;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use bytemuck::bytes_of;
use crossbeam::channel::{self, Receiver, Sender};
use labelcast::{Config, Engine, Event, Publisher, Subscriber};
use labelcast_perf::metric::Unit;
use labelcast_perf::placement::place_this_thread;

use crate::Cores;
use crate::pair::{
    BATCH, Case, Figure, LABEL, Payload, Progress, Reader, TIMEOUT, Trial, WINDOW, Writer,
};
use crate::table::{Metric, Section};

pub fn compare(cores: Cores, runs: u32, length: Duration) -> Result<Section> {
    let rate = Metric("Messages from one thread to another", Unit::PerSecond);
    let (ours, theirs) = ("labelcast", "crossbeam");
    let mut section = Section::new("Embedded", vec![ours, theirs], runs);
    for _ in 0..runs {
        for case in [Case::Single, Case::Batched, Case::Spinning, Case::Blocking] {
            let trial = Trial { case, length };
            let figures = match case {
                Case::Batched => run_both::<BATCH>(trial, cores)?,
                _ => run_both::<1>(trial, cores)?,
            };
            for (side, figure) in [ours, theirs].into_iter().zip(figures) {
                figure.record(&mut section, rate, case, side);
            }
        }
    }
    section.note("all", theirs, "it matches nothing, and its slots hold messages of one size");
    Ok(section)
}

fn run_both<const N: usize>(trial: Trial, cores: Cores) -> Result<[Figure; 2]> {
    Ok([run::<N>(trial, cores, engine()?)?, run::<N>(trial, cores, bare())?])
}

/// Gives each end a thread and a core.
fn run<const N: usize>(
    trial: Trial,
    cores: Cores,
    (mut writer, mut reader): (impl Writer<N> + Send, impl Reader<N> + Send),
) -> Result<Figure> {
    let progress = &Progress::new();
    thread::scope(|scope| {
        let reader = scope.spawn(move || {
            place_this_thread(cores.server, false)?;
            trial.read(&mut reader, progress)
        });
        let writer = scope.spawn(|| {
            place_this_thread(cores.generator, false)?;
            trial.write(&mut writer, progress)
        });
        let written = writer.join().expect("the writer does not panic");
        reader.join().expect("the reader does not panic").and(written)
    })?;
    progress.figure()
}

fn engine() -> Result<(Publisher, (Subscriber, Engine))> {
    let engine = Engine::start(Config::new())?;
    let subscriber = engine.subscriber()?;
    subscriber.add("", [LABEL])?;
    Ok((engine.publisher()?, (subscriber, engine)))
}

impl<const N: usize> Reader<N> for (Subscriber, Engine) {
    fn read(
        &mut self,
        sleeps: bool,
        mut check: impl FnMut(&[u8], &[u8]) -> Result<()>,
    ) -> Result<()> {
        match if sleeps { self.0.recv_timeout(TIMEOUT)? } else { self.0.try_recv()? } {
            Some(Event::Message(message)) => check(message.label_bytes(), message.payload()),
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
