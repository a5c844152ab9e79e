//! Pins processes and threads to cores, and has those that share one take turns.
#![allow(unsafe_code)]

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;
use std::{io, mem};

use labelcast::tooling::process::die_with_parent;

/// `SCHED_BATCH` stops a waking process from preempting another, but a default slice of a few
/// milliseconds would still end its turn in mid-window. This is the longest that Linux grants;
/// kernels before 6.12 ignore the request.
const TURN: Duration = Duration::from_millis(100);

/// Has `command` run on `core` alone and end with this process. If it `takes_turns`, it neither
/// preempts its neighbour nor is preempted by it. Its threads inherit the core and the policy.
pub fn place(command: &mut Command, core: usize, takes_turns: bool) {
    place_among(command, &[core], takes_turns);
}

/// The same, on any of `cores`.
pub fn place_among(command: &mut Command, cores: &[usize], takes_turns: bool) {
    die_with_parent(command);
    // SAFETY: between fork and exec, the closure makes system calls and neither allocates nor locks.
    unsafe { command.pre_exec(placer(cores, takes_turns)) };
}

/// The same core and policy, for the calling thread.
pub fn place_this_thread(core: usize, takes_turns: bool) -> io::Result<()> {
    placer(&[core], takes_turns)()
}

/// Has the calling thread run only while no other on its core wants to.
pub fn idle_this_thread() -> io::Result<()> {
    // SAFETY: it holds only integers, for which zero is valid.
    let parameters: libc::sched_param = unsafe { mem::zeroed() };
    // SAFETY: the call reads one `sched_param`, and this one outlives it.
    let failed = unsafe { libc::sched_setscheduler(0, libc::SCHED_IDLE, &parameters) } < 0;
    if failed { Err(io::Error::last_os_error()) } else { Ok(()) }
}

fn placer(allowed: &[usize], takes_turns: bool) -> impl Fn() -> io::Result<()> + use<> {
    // SAFETY: both are plain integers, for which zero is valid.
    let (mut cores, mut policy): (libc::cpu_set_t, libc::sched_attr) = unsafe { mem::zeroed() };
    for &core in allowed {
        // SAFETY: this only sets a bit, and checks its bounds.
        unsafe { libc::CPU_SET(core, &mut cores) };
    }
    policy.size = size_of_val(&policy) as u32;
    policy.sched_policy = libc::SCHED_BATCH as u32;
    policy.sched_runtime = TURN.as_nanos() as u64;
    // Asking for less than the present niceness would need a privilege.
    // SAFETY: the call takes no pointers, and cannot fail for the calling process.
    policy.sched_nice = unsafe { libc::getpriority(libc::PRIO_PROCESS, 0) };

    move || {
        // SAFETY: each pointer is to a value that the closure owns, of the size that is stated.
        let failed = unsafe {
            libc::sched_setaffinity(0, size_of_val(&cores), &cores) < 0
                || takes_turns && libc::syscall(libc::SYS_sched_setattr, 0, &policy, 0) < 0
        };
        if failed { Err(io::Error::last_os_error()) } else { Ok(()) }
    }
}
