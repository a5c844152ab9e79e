//! A run's own `/dev/shm`, and what its processes share there besides the messages.
#![allow(unsafe_code)]

use std::fs::File;
use std::ops::Deref;
use std::os::fd::AsRawFd;
use std::sync::atomic::AtomicBool;
use std::{io, ptr};

use crate::pair::Progress;

const PATH: &str = "/dev/shm/labelcast-peers";

/// Gives the calling thread and its later children an empty `/dev/shm`. The kernel frees it when
/// the last of them ends, so not even `kill -9` leaves a file behind.
pub fn isolate() -> io::Result<()> {
    let (tmpfs, none) = (c"tmpfs".as_ptr(), ptr::null());
    // Unless the tree is made private first, the mount would also appear outside.
    let private = libc::MS_REC | libc::MS_PRIVATE;
    // SAFETY: each pointer is to a static C string, or is null where the call ignores it.
    let failed = unsafe {
        libc::unshare(libc::CLONE_NEWNS) < 0
            || libc::mount(none, c"/".as_ptr(), none, private, none.cast()) < 0
            || libc::mount(tmpfs, c"/dev/shm".as_ptr(), tmpfs, 0, none.cast()) < 0
    };
    if failed { Err(io::Error::last_os_error()) } else { Ok(()) }
}

pub struct State {
    pub progress: Progress,
    pub has_writer: AtomicBool,
    pub has_reader_ended: AtomicBool,
}

/// A mapping of the run's one [`State`].
pub struct SharedState(*mut State);

impl SharedState {
    /// For the parent, before it starts either end.
    pub fn create() -> io::Result<Self> {
        let file = File::create_new(PATH)?;
        file.set_len(size_of::<State>() as u64)?;
        let this = Self::map(&file)?;
        let state = State {
            progress: Progress::new(),
            has_writer: AtomicBool::new(false),
            has_reader_ended: AtomicBool::new(false),
        };
        // SAFETY: the mapping is long enough and aligned to a page, and nobody else has it yet.
        unsafe { this.0.write(state) };
        Ok(this)
    }

    pub fn open() -> io::Result<Self> {
        Self::map(&File::options().read(true).write(true).open(PATH)?)
    }

    fn map(file: &File) -> io::Result<Self> {
        let (length, access) = (size_of::<State>(), libc::PROT_READ | libc::PROT_WRITE);
        // SAFETY: the kernel chooses the address, so no existing memory is replaced.
        let address = unsafe {
            libc::mmap(ptr::null_mut(), length, access, libc::MAP_SHARED, file.as_raw_fd(), 0)
        };
        if address == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        Ok(Self(address.cast()))
    }
}

impl Deref for SharedState {
    type Target = State;

    fn deref(&self) -> &State {
        // SAFETY: `create` wrote it, in this same executable and so with this layout. It holds no
        // pointer, and atomics guard every change. Its `Instant` is of a clock that the host shares.
        unsafe { &*self.0 }
    }
}

impl Drop for SharedState {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `map` made, and no reference to it outlives `self`.
        unsafe { libc::munmap(self.0.cast(), size_of::<State>()) };
    }
}
