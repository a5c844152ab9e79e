//! The servers under comparison, and the command that starts each.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fmt, fs};

use anyhow::{Context, Result};
use clap::ValueEnum;
use labelcast::tooling::load::workload::Workload;
use serde::{Deserialize, Serialize};

use crate::certificate::Certificate;
use crate::choice::name_of;
use crate::far_host::FEED_LINK;
use crate::floor;
use crate::job::Job;

/// A server, and the way it is fed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Side {
    /// labelcast, fed MoldUDP64
    Labelcast,
    /// The same, with its clients in shared memory
    Shm,
    /// labelcast, fed MoldUDP64 through AF_XDP; only in `xdp`
    Xdp,
    /// The same, with its clients in shared memory
    XdpShm,
    /// labelcast, fed by PUB as nats-server is
    LabelcastPub,
    /// labelcast, fed MoldUDP64, with a receiver thread and a worker thread; only in `threads`,
    /// `crowd` and `careless`
    Dedicated,
    /// nats-server, with the settings that suit each workload best
    Nats,
    /// A relay that does no matching, which shows what the kernel costs
    Floor,
}

impl Side {
    pub fn has_feed(self) -> bool {
        !matches!(self, Self::LabelcastPub | Self::Nats)
    }

    pub fn has_xdp(self) -> bool {
        matches!(self, Self::Xdp | Self::XdpShm)
    }

    /// The floor ignores SUB, so it would not serve stalled clients at all.
    pub fn can_run(self, workload: &Workload) -> bool {
        self != Self::Floor || workload.stalled_clients == 0
    }
}

impl fmt::Display for Side {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&name_of(*self))
    }
}

/// Options to switch on in nats-server's configuration.
pub type NatsSettings = &'static [&'static str];

/// The settings among which nats-server's best is found.
pub const NATS_CANDIDATES: [NatsSettings; 4] = [
    &[],
    &["disable_sublist_cache"],
    &["no_fast_producer_stall"],
    &["disable_sublist_cache", "no_fast_producer_stall"],
];

/// What one run asks of its server.
pub struct Launch<'a> {
    pub side: Side,
    pub job: &'a Job,
    pub nats_settings: NatsSettings,
    pub listen: SocketAddr,
    pub monitor: SocketAddr,
    pub feed: SocketAddr,
    /// `None` for a server that is fed by PUB.
    pub feed_url: Option<String>,
    /// The receiver's core and the worker's, or one for both.
    pub cores: Vec<usize>,
    pub certificate: Option<&'a Certificate>,
    /// Where streams are kept, if there are to be any.
    pub store: Option<&'a Path>,
    /// For labelcast, in place of its default.
    pub max_globs: Option<u32>,
    pub scratch_dir: &'a Path,
}

impl Launch<'_> {
    /// Where its clients connect.
    pub fn url(&self) -> String {
        match self.local_socket() {
            Some(path) => format!("shm://{path}"),
            None if self.job.uses_websocket => format!("ws://{}", self.listen),
            None => self.listen.to_string(),
        }
    }

    fn local_socket(&self) -> Option<String> {
        matches!(self.side, Side::Shm | Side::XdpShm)
            .then(|| self.scratch_dir.join("socket").display().to_string())
    }
}

pub fn feed_url(address: SocketAddr) -> String {
    format!("mold://{address}{}", if address.ip().is_multicast() { "?iface=lo" } else { "" })
}

/// Where the servers' executables are.
pub struct Programs {
    pub labelcast: PathBuf,
    /// The labelcast whose `bench` makes the load.
    pub generator: PathBuf,
    pub nats_server: PathBuf,
    pub harness: PathBuf,
}

impl Programs {
    pub fn nats_server_version(&self) -> Result<String> {
        let output = Command::new(&self.nats_server).arg("--version").output();
        let output = output.context("cannot run nats-server; set NATS_SERVER, or use perf/run")?;
        Ok(String::from_utf8_lossy(&output.stdout).trim().replace(':', ""))
    }

    pub fn nats_command(&self, file: &Path, configuration: &str) -> Result<Command> {
        fs::write(file, configuration)?;
        let mut command = Command::new(&self.nats_server);
        command.arg("--config").arg(file);
        Ok(command)
    }

    pub fn command(&self, launch: &Launch<'_>) -> Result<Command> {
        let Launch { job, listen, monitor, feed, certificate, .. } = launch;
        let mut command;
        match launch.side {
            Side::Labelcast
            | Side::Shm
            | Side::Xdp
            | Side::XdpShm
            | Side::LabelcastPub
            | Side::Dedicated => {
                let cores: Vec<String> = launch.cores.iter().map(usize::to_string).collect();
                command = Command::new(&self.labelcast);
                command.arg("serve").arg(format!("--cores={}", cores.join(",")));
                command.arg(format!("--monitor={monitor}"));
                match job.uses_websocket {
                    true => command
                        .arg("--listen=127.0.0.1:0")
                        .arg(format!("--websocket-listen={listen}")),
                    false => command.arg(format!("--listen={listen}")),
                };
                command.arg(if job.spins { "--idle=spin" } else { "--idle=park" });
                let xdp =
                    launch.side.has_xdp().then(|| format!("?iface={}&io=xdp", FEED_LINK.name));
                let options = xdp.unwrap_or_default();
                command.args(launch.feed_url.iter().map(|url| format!("--feed={url}{options}")));
                command.args(launch.max_globs.map(|count| format!("--max-globs={count}")));
                if let Some(directory) = launch.store {
                    command.arg("--store").arg(directory);
                }
                command.args(launch.local_socket().map(|path| format!("--local-listen={path}")));
                if launch.side == Side::Dedicated {
                    command.args(["--receivers=1", "--workers=1"]);
                }
                if let Some(Certificate { chain, key }) = certificate {
                    command.arg("--tls-cert").arg(chain).arg("--tls-key").arg(key);
                }
            }
            Side::Nats => {
                let mut text = format!("listen: \"{listen}\"\n");
                if job.uses_websocket {
                    text =
                        format!("listen: \"127.0.0.1:-1\"\nwebsocket {{\n{text}no_tls: true\n}}\n");
                }
                text.extend(launch.nats_settings.iter().map(|name| format!("{name}: true\n")));
                text.extend(launch.store.map(|it| format!("jetstream {{ store_dir: {it:?} }}\n")));
                if let Some(Certificate { chain, key }) = certificate {
                    text += &format!("tls {{ cert_file: {chain:?}, key_file: {key:?} }}\n");
                }
                command = self.nats_command(&launch.scratch_dir.join("nats.conf"), &text)?;
            }
            Side::Floor => {
                command = Command::new(&self.harness);
                command.arg(floor::COMMAND).arg(job.workload.preset.to_string()).args(&job.flags);
                command.args([format!("--listen={listen}"), format!("--feed={feed}")]);
                command.args(job.spins.then_some("--spin"));
            }
        }
        Ok(command)
    }
}
