//! A publisher in one process and a reader in another, which meet in shared memory.
//!
//! Both are children of this program, so that every thread of a library stays on its end's core.

#[cfg(feature = "aeron")]
mod aeron;
#[cfg(feature = "iceoryx2")]
mod iceoryx2;
mod labelcast;
mod memory;

use std::process::{Command, Stdio};
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, Result, bail};
use labelcast_perf::metric::Unit;
use labelcast_perf::placement::place;
use labelcast_perf::server::check_success;
use serde::{Deserialize, Serialize};

use self::memory::SharedState;
use crate::Cores;
use crate::pair::{BATCH, Case, Figure, Reader, Trial, Writer, spin_until};
use crate::table::{Metric, Section};

/// A library's two ends, for `N` messages at a time. Their files belong in `/dev/shm`.
trait Transport {
    fn writer<const N: usize>() -> Result<impl Writer<N>>;

    /// The writer exists by now. All that it writes after this returns must arrive.
    fn reader<const N: usize>() -> Result<impl Reader<N>>;
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
enum Side {
    Labelcast,
    Iceoryx2,
    Aeron,
}

impl Side {
    const ALL: [Self; 3] = [Self::Labelcast, Self::Iceoryx2, Self::Aeron];

    fn name(self) -> &'static str {
        match self {
            Self::Labelcast => "labelcast",
            Self::Iceoryx2 => "iceoryx2",
            Self::Aeron => "Aeron IPC",
        }
    }

    /// Why it cannot run.
    fn obstacle(self) -> Option<&'static str> {
        match self {
            Self::Iceoryx2 if !cfg!(feature = "iceoryx2") => {
                Some("not run, for want of the feature `iceoryx2`, which ICEORYX2=1 turns on")
            }
            Self::Aeron if !cfg!(feature = "aeron") => {
                Some("not run, for want of the feature `aeron`, which AERON=1 turns on")
            }
            _ => None,
        }
    }
}

/// Those of the peers that are not also among the brokers.
pub fn versions() -> Vec<String> {
    vec![
        #[cfg(feature = "iceoryx2")]
        iceoryx2::version(),
    ]
}

pub fn compare(cores: Cores, runs: u32, length: Duration) -> Result<Section> {
    let rate = Metric("Messages from one process to another", Unit::PerSecond);
    let mut section = Section::new("Processes", Side::ALL.map(Side::name).into(), runs);
    for case in (0..runs).flat_map(|_| [Case::Single, Case::Batched, Case::Spinning]) {
        for side in Side::ALL.into_iter().filter(|side| side.obstacle().is_none()) {
            // The thread's end takes its files with it, and kills any child that is left.
            let outcome = thread::spawn(move || run(side, Trial { case, length }, cores)).join();
            match outcome.expect("a run does not panic") {
                Ok(figure) => figure.record(&mut section, rate, case, side.name()),
                Err(error) if side == Side::Labelcast => return Err(error),
                Err(error) => {
                    let text = format!("a run FAILED: {error:#}");
                    section.note(&case.to_string(), side.name(), &text);
                }
            }
        }
    }
    for peer in [Side::Iceoryx2, Side::Aeron] {
        let departure = "it carries no label and matches nothing, and a batch is one message to it";
        section.note("all", peer.name(), peer.obstacle().unwrap_or(departure));
    }
    Ok(section)
}

fn run(side: Side, trial: Trial, cores: Cores) -> Result<Figure> {
    memory::isolate().context("cannot mount a private /dev/shm; try as root")?;
    let shared = SharedState::create().context("cannot share memory with the two ends")?;
    let mut writer = Job { side, trial, writes: true }.command(cores.generator)?;
    let mut reader = Job { side, trial, writes: false }.command(cores.server)?;

    let writer = writer.spawn().context("cannot start the writer")?;
    let read = reader.output().context("cannot start the reader");
    shared.has_reader_ended.store(true, Release);
    match (check_success(&writer.wait_with_output()?), check_success(&read?)) {
        (Ok(()), Ok(())) => shared.progress.figure(),
        // Either may have caused the other.
        (Err(writer), Err(reader)) => bail!("the writer: {writer}; the reader: {reader}"),
        (Err(error), _) => Err(error.context("the writer")),
        (_, Err(error)) => Err(error.context("the reader")),
    }
}

/// One end of a run, which this program plays in a process of its own.
#[derive(Serialize, Deserialize)]
pub struct Job {
    side: Side,
    trial: Trial,
    writes: bool,
}

impl Job {
    /// The first argument of such a process. The second is its job, as JSON.
    pub const COMMAND: &str = "--end";

    fn command(&self, core: usize) -> Result<Command> {
        let mut command = Command::new(env::current_exe().context("cannot find this executable")?);
        command.args([Self::COMMAND, &serde_json::to_string(self)?]);
        command.stdout(Stdio::null()).stderr(Stdio::piped());
        #[cfg(feature = "aeron")]
        command.envs(aeron::ENVIRONMENT);
        place(&mut command, core, false);
        Ok(command)
    }

    pub fn run(json: &str) -> Result<()> {
        let job: Self = serde_json::from_str(json)?;
        match job.trial.case {
            Case::Batched => job.run_batches_of::<BATCH>(),
            _ => job.run_batches_of::<1>(),
        }
    }

    fn run_batches_of<const N: usize>(&self) -> Result<()> {
        match self.side {
            Side::Labelcast => self.play::<labelcast::Labelcast, N>(),
            #[cfg(feature = "iceoryx2")]
            Side::Iceoryx2 => self.play::<iceoryx2::Iceoryx2, N>(),
            #[cfg(feature = "aeron")]
            Side::Aeron => self.play::<aeron::Aeron, N>(),
            #[cfg(not(all(feature = "iceoryx2", feature = "aeron")))]
            side => bail!("{} is not a peer in this build", side.name()),
        }
    }

    fn play<T: Transport, const N: usize>(&self) -> Result<()> {
        let shared = SharedState::open().context("cannot share memory with the other end")?;
        if !self.writes {
            spin_until("the writer", || Ok(shared.has_writer.load(Acquire).then_some(())))?;
            return self.trial.read(&mut T::reader::<N>()?, &shared.progress);
        }
        let mut writer = T::writer::<N>()?;
        shared.has_writer.store(true, Release);
        self.trial.write(&mut writer, &shared.progress)?;
        // Closing sooner could take away what is still in flight.
        spin_until("the reader to end", || {
            writer.idle()?;
            Ok(shared.has_reader_ended.load(Acquire).then_some(()))
        })
    }
}
