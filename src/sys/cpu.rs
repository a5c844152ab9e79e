//! The cores that a thread may run on, and the claims by which servers keep off each other's.

use std::fs::{File, TryLockError};
use std::time::{Duration, Instant};
use std::{io, thread};

use nix::fcntl::{FcntlArg, fcntl};
use nix::sched::{CpuSet, sched_setaffinity};
use nix::unistd::Pid;

/// Every process can open this, and gets the same inode, whatever its user, its root directory,
/// its mounts and its network. No path under `/run` or `/tmp` is like that.
const HOST_WIDE_FILE: &str = "/proc/self/ns/user";
/// A process that is stopped while it chooses must not keep others from starting.
const TURN_WAIT_MAX: Duration = Duration::from_secs(2);

/// The calling thread's affinity mask.
pub(crate) fn allowed_cores() -> Vec<usize> {
    core_affinity::get_core_ids().into_iter().flatten().map(|core| core.id).collect()
}

/// Lets the calling thread run on every core of its cpuset, isolated ones too.
pub(crate) fn allow_whole_cpuset() {
    let mut all = CpuSet::new();
    (0..CpuSet::count()).for_each(|core| _ = all.set(core));
    // The kernel keeps those of the cpuset.
    _ = sched_setaffinity(Pid::from_raw(0), &all);
}

/// Cores that this process has pinned threads to. A claim is a shared lock on the byte with the
/// core's number, so the kernel ends it when this is dropped, or the process dies.
#[derive(Debug)]
pub(crate) struct CoreClaims(File);

impl CoreClaims {
    /// Claims the cores that `choose` returns. Its argument says whether another process has
    /// claimed a core. No other server chooses meanwhile.
    pub(crate) fn take(
        choose: impl FnOnce(&dyn Fn(usize) -> bool) -> Vec<usize>,
    ) -> io::Result<Self> {
        let claims = Self(File::open(HOST_WIDE_FILE)?);
        let began = Instant::now();
        while matches!(claims.0.try_lock(), Err(TryLockError::WouldBlock))
            && began.elapsed() < TURN_WAIT_MAX
        {
            thread::sleep(Duration::from_millis(1));
        }
        for core in choose(&|core| claims.is_claimed_by_another(core)) {
            fcntl(&claims.0, FcntlArg::F_OFD_SETLK(&byte_lock(libc::F_RDLCK, core)))?;
        }
        claims.0.unlock()?;
        Ok(claims)
    }

    fn is_claimed_by_another(&self, core: usize) -> bool {
        // The kernel overwrites this with a lock that is in its way.
        let mut lock = byte_lock(libc::F_WRLCK, core);
        fcntl(&self.0, FcntlArg::F_OFD_GETLK(&mut lock)).is_ok()
            && i32::from(lock.l_type) != libc::F_UNLCK
    }
}

fn byte_lock(kind: i32, offset: usize) -> libc::flock {
    libc::flock { l_type: kind as _, l_whence: 0, l_start: offset as _, l_len: 1, l_pid: 0 }
}
