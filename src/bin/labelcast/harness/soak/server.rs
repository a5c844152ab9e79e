//! A `labelcast serve` of the soak's own.

use std::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use labelcast::tooling::process::{ChildProcess, Process, Signal};

use super::wait;
use crate::environment;

const LOG_LINES_SHOWN: usize = 10;

pub struct Server {
    name: &'static str,
    child: ChildProcess,
}

impl Server {
    /// Runs it with `NAME.toml` in `directory`.
    pub fn start(name: &'static str, directory: &Path) -> Result<Self> {
        let log = directory.join(name).with_extension("log");
        // This names the running program even after an upgrade has replaced its file.
        let mut command = Command::new("/proc/self/exe");
        command.arg0("labelcast").args(["serve", "--name", name]);
        command.arg("--config").arg(log.with_extension("toml"));
        command.env_remove(environment::TOKEN).env_remove("NOTIFY_SOCKET");
        // glibc would keep each thread's freed memory for that thread alone. The total would then
        // step up whenever chance gave one worker more of the stalled clients than it had had.
        command.env("MALLOC_ARENA_MAX", "1");
        // Ctrl-C must reach only the soak, which would otherwise see its servers fail.
        command.process_group(0);
        let child = ChildProcess::spawn(&mut command, log);
        Ok(Self { name, child: child.with_context(|| format!("cannot start the {name}"))? })
    }

    /// The address that it logs with these words, such as `listening`, once it has.
    pub fn address(&mut self, words: &str) -> Result<SocketAddr> {
        let marker = format!("{words} address=");
        let logged = wait::retry(|| {
            let has_ended = self.child.exit_status()?.is_some();
            let log = self.child.log();
            let rest = log.split_once(&marker).map(|(_, rest)| rest);
            let address = rest.and_then(|rest| rest.split_once(char::is_whitespace));
            ensure!(has_ended || address.is_some(), "the {} is never {words}", self.name);
            Ok(address.map(|(address, _)| address.parse()))
        })?;
        Ok(logged.with_context(|| self.diagnosis())??)
    }

    pub fn process(&self) -> Result<Process> {
        Ok(self.child.process()?)
    }

    pub fn signal(&mut self, signal: Signal) -> Result<()> {
        self.check_running()?;
        Ok(self.child.signal(signal)?)
    }

    pub fn check_running(&mut self) -> Result<()> {
        match self.child.exit_status()? {
            Some(status) => bail!("the {} ended with {status}", self.name),
            None => Ok(()),
        }
    }

    /// It must obey SIGTERM, and exit 0.
    pub fn stop(&mut self) -> Result<()> {
        self.signal(Signal::SIGTERM)?;
        let Self { name, child } = self;
        let status = wait::retry(|| {
            child.exit_status()?.with_context(|| format!("the {name} never stops"))
        })?;
        ensure!(status.success(), "the {name} stopped with {status}");
        Ok(())
    }

    /// Whether it is running, and the end of its log.
    pub fn diagnosis(&mut self) -> String {
        let state = self.check_running().err().map(|end| end.to_string());
        let state = state.unwrap_or_else(|| format!("the {} was running", self.name));
        let log = self.child.log();
        let lines: Vec<_> = log.lines().collect();
        let last = &lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..];
        format!("{state}, and its log ends:\n  {}", last.join("\n  "))
    }
}
