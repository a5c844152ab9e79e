//! The system calls that the standard library lacks.
#![allow(unsafe_code)]

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command};
use std::time::Duration;
use std::{io, mem, ptr};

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
    let place = placer(cores, takes_turns);
    let prepare = move || {
        // SAFETY: the call takes no pointers.
        match unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong) } {
            0 => place(),
            _ => Err(io::Error::last_os_error()),
        }
    };
    // SAFETY: between fork and exec, `prepare` makes system calls and neither allocates nor locks.
    unsafe { command.pre_exec(prepare) };
}

/// The same core and policy, for the calling thread.
pub fn place_this_thread(core: usize, takes_turns: bool) -> io::Result<()> {
    placer(&[core], takes_turns)()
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

/// Writes out all that is dirty on the file system of `path`.
pub fn sync_file_system(path: &Path) -> io::Result<()> {
    let directory = File::open(path)?;
    // SAFETY: the call takes no pointers, and the descriptor is open.
    match unsafe { libc::syncfs(directory.as_raw_fd()) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Sends SIGTERM to a child that has not been waited for.
pub fn terminate(child: &Child) -> io::Result<()> {
    // SAFETY: the call takes no pointers.
    match unsafe { libc::kill(child.id() as libc::pid_t, libc::SIGTERM) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Buffers for `recvmmsg`.
pub struct DatagramBatch {
    headers: Vec<libc::mmsghdr>,
    /// `headers` points into these, and these into `slots`, so neither is ever resized.
    _vectors: Vec<libc::iovec>,
    slots: Vec<u8>,
    slot_bytes: usize,
}

impl DatagramBatch {
    /// Room for `count` datagrams of up to `slot_bytes` each.
    pub fn new(count: usize, slot_bytes: usize) -> Self {
        let mut slots = vec![0u8; count * slot_bytes];
        let base = slots.as_mut_ptr();
        let vector = |slot| libc::iovec {
            iov_base: base.wrapping_add(slot * slot_bytes).cast(),
            iov_len: slot_bytes,
        };
        let mut vectors: Vec<libc::iovec> = (0..count).map(vector).collect();
        let header = |vector: &mut libc::iovec| {
            // SAFETY: `mmsghdr` holds only integers and raw pointers, for which zero is valid.
            let mut header: libc::mmsghdr = unsafe { mem::zeroed() };
            header.msg_hdr.msg_iov = vector;
            header.msg_hdr.msg_iovlen = 1;
            header
        };
        let headers = vectors.iter_mut().map(header).collect();
        Self { headers, _vectors: vectors, slots, slot_bytes }
    }

    /// Reads as many of the waiting datagrams as fit, without blocking.
    pub fn receive(
        &mut self,
        socket: &impl AsRawFd,
    ) -> io::Result<impl ExactSizeIterator<Item = &[u8]>> {
        let (headers, count) = (self.headers.as_mut_ptr(), self.headers.len() as u32);
        // SAFETY: each of the `count` headers leads to its own slot, all of which `self` owns, and
        // `&mut self` excludes any other access until the call returns.
        let received = unsafe {
            libc::recvmmsg(
                socket.as_raw_fd(),
                headers,
                count,
                libc::MSG_DONTWAIT as _,
                ptr::null_mut(),
            )
        };
        let received = usize::try_from(received).or_else(|_| match io::Error::last_os_error() {
            error if error.kind() == io::ErrorKind::WouldBlock => Ok(0),
            error => Err(error),
        })?;
        let filled = self.slots.chunks_exact(self.slot_bytes).zip(&self.headers[..received]);
        Ok(filled.map(|(slot, header)| &slot[..header.msg_len as usize]))
    }
}
