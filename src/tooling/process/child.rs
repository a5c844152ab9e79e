//! A child process that logs to a file, and cannot outlive its parent.

use std::fs::{self, File};
use std::io;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};

use nix::sys::prctl;
use nix::sys::signal::{self, Signal};
use nix::unistd::Pid;

use super::Process;

/// Dropping it kills the process, since a graceful stop would wait on stalled clients.
pub struct ChildProcess {
    child: Child,
    log: PathBuf,
}

impl ChildProcess {
    /// Its standard error goes to the file `log`.
    pub fn spawn(command: &mut Command, log: PathBuf) -> io::Result<Self> {
        die_with_parent(command);
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(File::create(&log)?);
        Ok(Self { child: command.spawn()?, log })
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn process(&self) -> io::Result<Process> {
        Process::find(self.id())
    }

    /// `None` while it runs.
    pub fn exit_status(&mut self) -> io::Result<Option<ExitStatus>> {
        self.child.try_wait()
    }

    pub fn wait(&mut self) -> io::Result<ExitStatus> {
        self.child.wait()
    }

    /// Does nothing once it has ended, when its id may be another process's.
    pub fn signal(&mut self, signal: Signal) -> io::Result<()> {
        if self.exit_status()?.is_none() {
            signal::kill(Pid::from_raw(self.id().cast_signed()), signal)?;
        }
        Ok(())
    }

    /// What it has logged so far.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }
}

impl Drop for ChildProcess {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

/// Has the kernel kill the command's process when the thread that started it ends.
#[allow(unsafe_code)]
pub fn die_with_parent(command: &mut Command) {
    // SAFETY: the closure makes one system call, and so neither allocates nor locks.
    unsafe { command.pre_exec(|| Ok(prctl::set_pdeathsig(Signal::SIGKILL)?)) };
}
