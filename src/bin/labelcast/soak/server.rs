//! A `labelcast serve` of the soak's own, which cannot outlive it.
#![allow(unsafe_code)]

use std::fs::{self, File};
use std::io;
use std::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, bail, ensure};

use super::patience::Patience;
use crate::environment;

const LOG_LINES_SHOWN: usize = 10;

pub struct Server<'a> {
    name: &'static str,
    child: Child,
    log: PathBuf,
    patience: Patience<'a>,
}

impl<'a> Server<'a> {
    /// Runs it with `NAME.toml` in `directory`.
    pub fn start(name: &'static str, directory: &Path, patience: Patience<'a>) -> Result<Self> {
        let log = directory.join(name).with_extension("log");
        // This names the running program even after an upgrade has replaced its file.
        let mut command = Command::new("/proc/self/exe");
        command.arg0("labelcast").args(["serve", "--name", name, "--listen=127.0.0.1:0"]);
        command.arg("--config").arg(log.with_extension("toml"));
        command.env_remove(environment::TOKEN).env_remove("NOTIFY_SOCKET");
        // glibc would keep each thread's freed memory for that thread alone. The total would then
        // step up whenever chance gave one worker more of the stalled clients than it had had.
        command.env("MALLOC_ARENA_MAX", "1");
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(File::create(&log)?);
        // Ctrl-C must reach only the soak, which would otherwise see its servers fail.
        command.process_group(0);
        // SAFETY: the closure makes one system call, and so neither allocates nor locks.
        unsafe { command.pre_exec(die_with_parent) };
        let child = command.spawn().with_context(|| format!("cannot start the {name}"))?;
        Ok(Self { name, child, log, patience })
    }

    /// The address that it logs with these words, such as `listening`, once it has.
    pub fn address(&mut self, words: &str) -> Result<SocketAddr> {
        let (patience, marker) = (self.patience, format!("{words} address="));
        let logged = patience.retry(|| {
            let has_ended = self.child.try_wait()?.is_some();
            let log = self.read_log();
            let rest = log.split_once(&marker).map(|(_, rest)| rest);
            let address = rest.and_then(|rest| rest.split_once(char::is_whitespace));
            ensure!(has_ended || address.is_some(), "the {} is never {words}", self.name);
            Ok(address.map(|(address, _)| address.parse()))
        })?;
        Ok(logged.with_context(|| self.last_words())??)
    }

    pub fn pid(&self) -> libc::pid_t {
        self.child.id().cast_signed()
    }

    pub fn signal(&mut self, signal: libc::c_int) -> Result<()> {
        self.check_running()?;
        // SAFETY: the call takes no pointers. The id is still the child's, which is not reaped.
        ensure!(unsafe { libc::kill(self.pid(), signal) } == 0, io::Error::last_os_error());
        Ok(())
    }

    pub fn check_running(&mut self) -> Result<()> {
        match self.child.try_wait()? {
            Some(status) => bail!("the {} ended with {status}", self.name),
            None => Ok(()),
        }
    }

    /// It must obey SIGTERM, and exit 0.
    pub fn stop(&mut self) -> Result<()> {
        self.signal(libc::SIGTERM)?;
        let Self { name, patience, .. } = *self;
        let status = patience
            .retry(|| self.child.try_wait()?.with_context(|| format!("the {name} never stops")))?;
        ensure!(status.success(), "the {name} stopped with {status}");
        Ok(())
    }

    /// How it is, and the end of its log.
    pub fn last_words(&mut self) -> String {
        let state = self.check_running().err().map(|end| end.to_string());
        let state = state.unwrap_or_else(|| format!("the {} was running", self.name));
        let log = self.read_log();
        let lines: Vec<_> = log.lines().collect();
        let last = &lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..];
        format!("{state}, and its log ends:\n  {}", last.join("\n  "))
    }

    fn read_log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }
}

impl Drop for Server<'_> {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

fn die_with_parent() -> io::Result<()> {
    // SAFETY: this option takes a signal's number, and no pointer.
    match unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
