//! A peer's part in a run, which this program plays in a process of its own.

use std::net::TcpListener;
use std::path::Path;
use std::process::{self, Command};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, Result, bail};
use labelcast::tooling::load::labels::Labels;
use labelcast::tooling::load::workload::{Preset, Workload};
use labelcast::tooling::process::Process;
use serde::{Deserialize, Serialize};

use super::Side;
use super::generator::Generator;
use super::peer::{self, Peer};
use super::testbed::{Overrun, STALLED, SlowSetup};

/// How long a peer that has fallen behind gets to deliver the rest.
const OVERRUN_MAX: Duration = Duration::from_secs(8);

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Role {
    Broker,
    Generator {
        broker_id: u32,
    },
    /// Client libraries read in the background, so to stall they are put in a process that stops.
    Stalled,
}

impl Role {
    pub fn name(self) -> &'static str {
        match self {
            Self::Broker => "broker",
            Self::Generator { .. } => "generator",
            Self::Stalled => "stalled",
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Job {
    pub side: Side,
    pub role: Role,
    pub preset: Preset,
    pub labels: u32,
    pub duration: Duration,
    pub setup_limit: Duration,
}

impl Job {
    /// The first argument of such a process. The second is its job, as JSON.
    pub const COMMAND: &str = "--job";

    /// `scratch_dir` is the process's own to make.
    #[cfg_attr(not(feature = "aeron"), allow(unused_variables))]
    pub fn command(&self, scratch_dir: &Path) -> Result<Command> {
        let mut command = Command::new(env::current_exe().context("cannot find this executable")?);
        command.args([Self::COMMAND, &serde_json::to_string(self)?]);
        #[cfg(feature = "zenoh")]
        command.env("ZENOH_RUNTIME", super::zenoh::RUNTIME);
        #[cfg(feature = "aeron")]
        command.envs(super::aeron::environment(self.preset)).env("AERON_DIR", scratch_dir);
        Ok(command)
    }

    pub fn run(json: &str) -> Result<()> {
        let job: Self = serde_json::from_str(json)?;
        match job.side {
            #[cfg(feature = "zenoh")]
            Side::Zenoh => job.play::<super::zenoh::Zenoh>(),
            #[cfg(feature = "zeromq")]
            Side::Zeromq => job.play::<super::zeromq::ZeroMq>(),
            #[cfg(feature = "aeron")]
            Side::Aeron => job.play::<super::aeron::Aeron>(),
            side => bail!("{} is not a peer in this build", side.name()),
        }
    }

    fn play<P: Peer>(&self) -> Result<()> {
        let workload =
            Workload { labels: self.labels, duration: self.duration, ..self.preset.workload() };
        match self.role {
            Role::Broker => P::serve(&workload),
            Role::Generator { broker_id } => self.generate::<P>(&workload, broker_id),
            Role::Stalled => self.stall::<P>(&workload),
        }
    }

    fn generate<P: Peer>(&self, workload: &Workload, broker_id: u32) -> Result<()> {
        let broker = Process::find(broker_id).context("cannot find the broker")?;
        let labels = Labels::new(workload);

        let setup = deadline(self.setup_limit, SlowSetup::EXIT_CODE);
        let clients = P::connect(workload, 0..workload.clients as usize)?;
        let mut generator = Generator::start(workload, &labels, clients)?;
        drop(setup);

        let limit = workload.warm_up + workload.duration + OVERRUN_MAX;
        let _run = deadline(limit, Overrun::EXIT_CODE);
        // Clients are never closed, since some libraries take longer over that than over the run.
        let code = match generator.measure(&broker) {
            Ok(measured) => {
                println!("{}", serde_json::to_string(&measured)?);
                0
            }
            Err(error) => {
                eprintln!("error: {error:#}");
                1
            }
        };
        process::exit(code)
    }

    #[allow(unsafe_code)]
    fn stall<P: Peer>(&self, workload: &Workload) -> Result<()> {
        let first = workload.clients as usize;
        let numbers = first..first + workload.stalled_clients as usize;
        let mut clients = P::connect(workload, numbers.clone())?;
        numbers.clone().try_for_each(|client| clients.subscribe(client, "md.>", None))?;
        peer::await_subscriptions(&mut clients, numbers)?;
        let _ready = TcpListener::bind(STALLED)?;
        // SAFETY: the call takes no pointers.
        unsafe { libc::raise(libc::SIGSTOP) };
        Ok(())
    }
}

/// Ends the process after `limit`, unless the result has been dropped. A library may block forever.
fn deadline(limit: Duration, exit_code: i32) -> mpsc::Sender<()> {
    let (guard, dropped) = mpsc::channel();
    thread::spawn(move || {
        if dropped.recv_timeout(limit) == Err(RecvTimeoutError::Timeout) {
            process::exit(exit_code);
        }
    });
    guard
}
