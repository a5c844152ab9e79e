//! A server's process: starting it, and reading what it has used.

mod child;
mod memory;

use std::time::Duration;
use std::{fs, io};

pub use nix::sys::signal::Signal;
use nix::time::ClockId;
use nix::unistd::Pid;

pub use self::child::{ChildProcess, die_with_parent};
pub use self::memory::MemoryMap;

/// A process on this host.
pub struct Process {
    pid: Pid,
    cpu_clock: ClockId,
}

impl Process {
    pub fn find(pid: u32) -> io::Result<Self> {
        let pid = Pid::from_raw(pid.cast_signed());
        Ok(Self { pid, cpu_clock: ClockId::pid_cpu_clock_id(pid)? })
    }

    /// The time that all its threads have run, in user space and in the kernel.
    pub fn cpu_time(&self) -> io::Result<Duration> {
        Ok(self.cpu_clock.now()?.into())
    }

    /// The most memory that it has had resident since it started.
    pub fn peak_rss_bytes(&self) -> io::Result<u64> {
        self.status_bytes("VmHWM:")
    }

    /// The memory that it has resident now.
    pub fn rss_bytes(&self) -> io::Result<u64> {
        self.status_bytes("VmRSS:")
    }

    fn status_bytes(&self, key: &str) -> io::Result<u64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid))?;
        let field = status.lines().find_map(|line| line.strip_prefix(key)?.strip_suffix("kB"));
        let kibibytes = field.and_then(|field| field.trim().parse::<u64>().ok());
        kibibytes.map(|size| size << 10).ok_or_else(|| io::Error::other("it has no memory mapped"))
    }

    pub fn open_descriptors(&self) -> io::Result<u64> {
        Ok(fs::read_dir(format!("/proc/{}/fd", self.pid))?.count() as u64)
    }

    pub fn memory_map(&self) -> anyhow::Result<MemoryMap> {
        MemoryMap::read(self.pid.as_raw())
    }
}
