//! A word that tells other processes of this one's end, even by SIGKILL, without a system call.
//!
//! It is a robust futex: when the thread that holds it ends, the kernel marks it.
#![allow(unsafe_code)]

use std::io;
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::fence;

use super::{Mapping, MemoryFile};

const OWNER_DIED: u32 = 0x4000_0000;

pub(crate) struct Liveness(Mapping);

/// The kernel's `robust_list_head`, and the one entry of its circular list. Both are in private
/// memory, so that a reader of the word learns no address.
#[repr(C)]
struct RobustList {
    first: *const *const RobustList,
    /// From an entry to its futex.
    futex_offset: isize,
    pending: *const (),
    entry: *const RobustList,
}

/// Marks the word, and takes back a list that is about to leave the stack.
struct Holding<'a>(&'a Liveness);

impl Liveness {
    /// Returns it with the file that others [watch](Self::watch).
    pub(crate) fn create() -> io::Result<(Self, MemoryFile)> {
        let file = MemoryFile::create("labelcast-liveness", size_of::<u32>())?;
        let mapping = Mapping::writable(&file)?;
        file.seal().map(|()| (Self(mapping), file))
    }

    pub(crate) fn watch(file: &MemoryFile) -> io::Result<Self> {
        let mapping = Mapping::read_only(file)?;
        let is_whole = mapping.bytes() >= size_of::<u32>();
        is_whole.then_some(Self(mapping)).ok_or(io::ErrorKind::InvalidData.into())
    }

    /// The word shows life until `wait` returns, or the process ends. The calling thread loses the
    /// C library's robust mutexes, and so should do nothing else.
    pub(crate) fn hold(self, wait: impl FnOnce()) {
        let mut list = RobustList {
            first: ptr::null(),
            futex_offset: 0,
            pending: ptr::null(),
            entry: ptr::null(),
        };
        (list.entry, list.first) = (&raw const list, &raw const list.entry);
        list.futex_offset = self.0.futex().as_ptr().addr().wrapping_sub(list.first.addr()) as isize;
        // SAFETY: it only returns a number.
        self.0.futex().store(unsafe { libc::gettid() } as u32, Relaxed);
        let _holding = Holding(&self);
        // SAFETY: `_holding` takes the list back before it or the mapping goes.
        unsafe { set_robust_list(&raw const list) };
        wait();
    }

    /// If so, all that the owner wrote before an orderly end can be seen.
    #[inline]
    pub(crate) fn has_ended(&self) -> bool {
        let has_ended = self.0.futex().load(Relaxed) & OWNER_DIED != 0;
        // Pairs with the Release in `Holding::drop`. Read-only memory allows no stronger load.
        fence(Acquire);
        has_ended
    }
}

impl Drop for Holding<'_> {
    fn drop(&mut self) {
        self.0.0.futex().store(OWNER_DIED, Release);
        // SAFETY: no list is a valid list.
        unsafe { set_robust_list(ptr::null()) };
    }
}

/// # Safety
/// The list and its futex must stay valid until the next call, or the thread's end.
unsafe fn set_robust_list(list: *const RobustList) {
    let head_bytes = std::mem::offset_of!(RobustList, entry);
    // SAFETY: the kernel only keeps the address, which the caller vouches for.
    unsafe { libc::syscall(libc::SYS_set_robust_list, list, head_bytes) };
}
