//! What the server's process has used, seen from outside.
#![allow(unsafe_code)]

use std::time::Duration;
use std::{fs, io};

/// A process on this host.
pub struct Process {
    pid: libc::pid_t,
    cpu_clock: libc::clockid_t,
}

impl Process {
    pub fn find(pid: libc::pid_t) -> io::Result<Self> {
        let mut cpu_clock = 0;
        // SAFETY: the call writes one `clockid_t`, to a local that outlives it.
        match unsafe { libc::clock_getcpuclockid(pid, &mut cpu_clock) } {
            0 => Ok(Self { pid, cpu_clock }),
            code => Err(io::Error::from_raw_os_error(code)),
        }
    }

    /// The time that all its threads have run, in user space and in the kernel.
    pub fn cpu_time(&self) -> io::Result<Duration> {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: the call writes one `timespec`, to a local that outlives it.
        match unsafe { libc::clock_gettime(self.cpu_clock, &mut time) } {
            0 => Ok(Duration::new(time.tv_sec as u64, time.tv_nsec as u32)),
            _ => Err(io::Error::last_os_error()),
        }
    }

    /// The most memory that it has had resident since it started.
    pub fn peak_rss_bytes(&self) -> io::Result<u64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid))?;
        let field = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
        let kibibytes = field.and_then(|field| field.trim().parse::<u64>().ok());
        kibibytes.map(|size| size << 10).ok_or_else(|| io::Error::other("it has no memory mapped"))
    }
}
