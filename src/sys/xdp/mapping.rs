//! Memory that the process shares with the kernel.
#![allow(unsafe_code)]

use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicU32;
use std::{io, slice};

use crate::sys::memory::prefetch_address;

#[derive(Debug)]
pub(super) struct Mapping {
    start: NonNull<u8>,
    bytes: usize,
}

// SAFETY: a mapping belongs to no thread.
unsafe impl Send for Mapping {}
// SAFETY: safe code reaches its contents only as atomics.
unsafe impl Sync for Mapping {}

impl Mapping {
    pub(super) fn anonymous(bytes: usize) -> io::Result<Self> {
        Self::new(bytes, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1, 0)
    }

    pub(super) fn of(file: BorrowedFd<'_>, offset: u64, bytes: usize) -> io::Result<Self> {
        let offset = offset.try_into().map_err(|_| io::ErrorKind::Unsupported)?;
        Self::new(bytes, libc::MAP_SHARED | libc::MAP_POPULATE, file.as_raw_fd(), offset)
    }

    fn new(bytes: usize, flags: i32, file: i32, offset: libc::off_t) -> io::Result<Self> {
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: the kernel chooses the address, so the mapping overlaps nothing.
        let start = unsafe { libc::mmap(ptr::null_mut(), bytes, access, flags, file, offset) };
        match NonNull::new(start.cast()) {
            Some(typed) if start != libc::MAP_FAILED => Ok(Self { start: typed, bytes }),
            _ => Err(io::Error::last_os_error()),
        }
    }

    /// Asks for huge pages, which spare a walk through frames its TLB misses.
    pub(super) fn advise_huge_pages(&self) {
        // SAFETY: the range is our own mapping, and this advice leaves its contents alone.
        unsafe { libc::madvise(self.start.as_ptr().cast(), self.bytes, libc::MADV_HUGEPAGE) };
    }

    pub(super) fn address(&self) -> u64 {
        self.start.as_ptr().expose_provenance() as u64
    }

    #[inline]
    pub(super) fn word(&self, offset: usize) -> &AtomicU32 {
        &self.values(offset, 1)[0]
    }

    #[inline]
    pub(super) fn values<T: Shared>(&self, offset: usize, count: usize) -> &[T] {
        assert!(offset.is_multiple_of(align_of::<T>()));
        assert!(offset + count * size_of::<T>() <= self.bytes);
        // SAFETY: the values are aligned and in bounds, and `Shared` allows any bytes and writers.
        unsafe { slice::from_raw_parts(self.start.as_ptr().add(offset).cast(), count) }
    }

    /// # Safety
    /// The kernel may not write to the range while the slice lives.
    #[inline]
    pub(super) unsafe fn bytes(&self, range: Range<usize>) -> &[u8] {
        assert!(range.start <= range.end && range.end <= self.bytes);
        // SAFETY: the range is in bounds, and the caller excludes the writer.
        unsafe { slice::from_raw_parts(self.start.as_ptr().add(range.start), range.len()) }
    }

    #[inline]
    pub(super) fn prefetch(&self, offset: usize) {
        prefetch_address(self.start.as_ptr().wrapping_add(offset));
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the range is our own mapping, and every borrow of it has ended.
        unsafe { libc::munmap(self.start.as_ptr().cast(), self.bytes) };
    }
}

/// # Safety
/// The type must consist of atomic integers.
pub(super) unsafe trait Shared {}

// SAFETY: it is one.
unsafe impl Shared for AtomicU32 {}
// SAFETY: it is one.
unsafe impl Shared for std::sync::atomic::AtomicU64 {}
