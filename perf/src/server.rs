//! A server's process, from its start to its end.

use std::net::{SocketAddr, TcpStream};
use std::path::PathBuf;
use std::process::{Command, Output};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use labelcast::tooling::process::{ChildProcess, Process, Signal};

/// Long enough to read a large store from end to end.
const START_TIMEOUT: Duration = Duration::from_secs(60);

/// A running server, which ends when this is dropped.
pub struct Server(ChildProcess);

impl Server {
    /// Returns once it accepts connections at `listen`.
    pub fn start(command: &mut Command, listen: SocketAddr, log: PathBuf) -> Result<Self> {
        let child = ChildProcess::spawn(command, log);
        let program = command.get_program().display();
        let mut server = Self(child.context(format!("cannot start {program}"))?);
        let started = Instant::now();
        while TcpStream::connect(listen).is_err() {
            server.check_alive()?;
            ensure!(started.elapsed() < START_TIMEOUT, "{program} never listened on {listen}");
            thread::sleep(Duration::from_millis(1));
        }
        Ok(server)
    }

    pub fn id(&self) -> u32 {
        self.0.id()
    }

    pub fn process(&self) -> Result<Process> {
        self.0.process().context("cannot find the server's process")
    }

    /// Lets it end in good order, whereas dropping it is a crash.
    pub fn stop(mut self) -> Result<()> {
        self.0.signal(Signal::SIGTERM)?;
        Ok(self.0.wait().map(drop)?)
    }

    /// Ends it, and waits until its memory can no longer disturb a timed run. A virtual machine
    /// gives freed memory back to its host over several seconds, and pauses as it does.
    pub fn end_and_settle(self) -> Result<()> {
        const BYTES_PER_SECOND: u64 = 128 << 20;
        let seconds = self.process()?.peak_rss_bytes()? / BYTES_PER_SECOND;
        drop(self);
        thread::sleep(Duration::from_secs(seconds));
        Ok(())
    }

    pub fn check_alive(&mut self) -> Result<()> {
        if let Some(status) = self.0.exit_status()? {
            bail!("the server ended ({status}): {}", reason_in(&self.0.log()));
        }
        Ok(())
    }
}

/// Fails with the reason that a program gave, unless it succeeded.
pub fn check_success(Output { status, stderr, .. }: &Output) -> Result<()> {
    ensure!(status.success(), "{} ({status})", reason_in(&String::from_utf8_lossy(stderr)));
    Ok(())
}

/// The line that says why a program failed: its last, unless usage hints follow an error.
fn reason_in(log: &str) -> &str {
    let usage_error = log.lines().find_map(|line| line.strip_prefix("error: "));
    let line = usage_error.or(log.trim_end().lines().next_back()).unwrap_or("it gave no reason");
    line.strip_prefix("labelcast: ").unwrap_or(line)
}
