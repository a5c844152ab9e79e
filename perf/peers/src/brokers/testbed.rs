//! One run: a fresh broker and its load generator, each placed on its core.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use labelcast::tooling::load::report::Rates;
use labelcast::tooling::load::workload::{Pace, Workload};
use labelcast_perf::placement::place;
use labelcast_perf::server::{Server, check_success};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use super::Side;
use super::job::{Job, Role};
use crate::Cores;
use crate::table::Latency;

/// The network namespace is the testbed's own, so any port is free.
pub const fn local(port: u16) -> SocketAddr {
    SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), port)
}

/// Accepts connections once the broker is ready.
pub const BROKER: SocketAddr = local(7000);
/// Accepts connections once the stalled clients have subscribed.
pub const STALLED: SocketAddr = local(7001);
const FEED: &str = "--feed=mold://239.255.0.1:7000?iface=lo";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Placement {
    /// They take turns, a window at a time, so the generator's speed does not set the batch size.
    OneCore,
    CoreEach,
}

impl fmt::Display for Placement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::OneCore { "on one core" } else { "with a core each" })
    }
}

/// The part of `labelcast bench --json` that every side reports.
#[derive(Serialize, Deserialize)]
pub struct Measured {
    pub wall: Rates,
    pub cpu: Rates,
    pub peak_rss_bytes: u64,
    pub latency_ns: Option<Latency>,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot put this many subscriptions in force within {0:?} (--setup-limit)")]
pub struct SlowSetup(pub Duration);

impl SlowSetup {
    /// How a generator says so.
    pub const EXIT_CODE: i32 = 3;
}

#[derive(Debug, thiserror::Error)]
#[error("it fell too far behind to finish")]
pub struct Overrun;

impl Overrun {
    pub const EXIT_CODE: i32 = 4;
}

/// What stays the same from run to run.
pub struct Testbed<'a> {
    pub labelcast: &'a Path,
    pub cores: Cores,
    pub duration: Duration,
    pub setup_limit: Duration,
}

impl Testbed<'_> {
    pub fn run(&self, side: Side, workload: &Workload, placement: Placement) -> Result<Measured> {
        // It is in memory, for the sake of Aeron's buffers.
        let scratch = TempDir::with_prefix_in("labelcast-peers-", "/dev/shm")
            .context("cannot make a directory in /dev/shm")?;
        let socket = (side == Side::Shm).then(|| scratch.path().join("socket"));
        let command = |role: Role, core| -> Result<Command> {
            let mut command = match side.is_labelcast() {
                true => self.labelcast_command(side, role, workload, socket.as_deref()),
                false => {
                    self.job(side, role, workload).command(&scratch.path().join(role.name()))?
                }
            };
            // A peer's threads share a core, and batch better if none preempts another.
            let takes_turns = placement == Placement::OneCore || !side.is_labelcast();
            place(&mut command, core, takes_turns);
            Ok(command)
        };
        let Cores { server, generator } = self.cores;
        let generator = if placement == Placement::OneCore { server } else { generator };

        let start = |role: Role, core, address| {
            let log = scratch.path().join(role.name()).with_extension("log");
            Server::start(&mut command(role, core)?, address, log)
        };
        let mut broker = start(Role::Broker, server, BROKER)?;
        let stalls = workload.stalled_clients > 0 && !side.is_labelcast();
        let _stalled = stalls.then(|| start(Role::Stalled, generator, STALLED)).transpose()?;
        let output = command(Role::Generator { broker_id: broker.id() }, generator)?.output();
        let output = output.context("cannot start the load generator")?;

        broker.check_alive()?;
        match output.status.code().filter(|_| !side.is_labelcast()) {
            Some(SlowSetup::EXIT_CODE) => bail!(SlowSetup(self.setup_limit)),
            Some(Overrun::EXIT_CODE) => bail!(Overrun),
            _ => {}
        }
        check_success(&output)?;
        if matches!(workload.pace, Pace::Rate(_)) {
            broker.end_and_settle()?;
        }
        serde_json::from_slice(&output.stdout).context("cannot read the generator's report")
    }

    /// A rate settles sooner than a tail does.
    fn length(&self, workload: &Workload) -> Duration {
        if matches!(workload.pace, Pace::Rate(_)) { self.duration } else { self.duration / 2 }
    }

    fn job(&self, side: Side, role: Role, workload: &Workload) -> Job {
        Job {
            side,
            role,
            preset: workload.preset,
            labels: workload.labels,
            duration: self.length(workload),
            setup_limit: self.setup_limit,
        }
    }

    /// With a `socket`, the clients connect there and read shared memory.
    fn labelcast_command(
        &self,
        side: Side,
        role: Role,
        workload: &Workload,
        socket: Option<&Path>,
    ) -> Command {
        let mut command = Command::new(self.labelcast);
        if let Role::Generator { broker_id } = role {
            let url = socket.map_or(BROKER.to_string(), |path| format!("shm://{}", path.display()));
            command.args(["bench", "--json", &workload.preset.to_string()]).args([
                format!("--server={url}"),
                format!("--pid={broker_id}"),
                format!("--labels={}", workload.labels),
                format!("--duration={}ms", self.length(workload).as_millis()),
            ]);
        } else {
            let idle = if matches!(workload.pace, Pace::Rate(_)) { "spin" } else { "park" };
            command.arg("serve").args([
                format!("--listen={BROKER}"),
                format!("--monitor={}", local(7002)),
                format!("--cores={}", self.cores.server),
                format!("--idle={idle}"),
            ]);
            command.args(socket.map(|path| format!("--local-listen={}", path.display())));
        }
        command.args(side.has_feed().then_some(FEED));
        command
    }
}
