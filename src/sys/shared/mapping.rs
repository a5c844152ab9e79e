//! Sealed files in memory, and mappings of them.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};

const READ_WRITE: libc::c_int = libc::PROT_READ | libc::PROT_WRITE;
const UNBACKED: libc::c_int = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;

/// Its size is sealed, so no holder can make another's mapping fault by cutting it short.
pub(crate) struct MemoryFile(File);

impl MemoryFile {
    /// It takes memory only as it is touched. `name` shows in `/proc/PID/maps`.
    pub(crate) fn create(name: &str, bytes: usize) -> io::Result<Self> {
        let flags = MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING;
        let file = File::from(memfd_create(name, flags)?);
        file.set_len(bytes as u64)?;
        fcntl(&file, FcntlArg::F_ADD_SEALS(SealFlag::F_SEAL_SHRINK | SealFlag::F_SEAL_GROW))?;
        Ok(Self(file))
    }

    /// From now on, only the mappings that may write already can change it. Nobody can punch a hole
    /// in it either, which would make those mappings wait for the kernel.
    pub(crate) fn seal(&self) -> io::Result<()> {
        let seals = SealFlag::F_SEAL_FUTURE_WRITE | SealFlag::F_SEAL_SEAL;
        Ok(fcntl(&self.0, FcntlArg::F_ADD_SEALS(seals)).map(drop)?)
    }

    fn bytes(&self) -> io::Result<usize> {
        Ok(self.0.metadata()?.len() as usize)
    }
}

impl TryFrom<OwnedFd> for MemoryFile {
    type Error = io::Error;

    fn try_from(descriptor: OwnedFd) -> io::Result<Self> {
        let seals = SealFlag::from_bits_truncate(fcntl(&descriptor, FcntlArg::F_GET_SEALS)?);
        match seals.contains(SealFlag::F_SEAL_SHRINK) {
            true => Ok(Self(descriptor.into())),
            false => Err(io::Error::other("the shared memory is not sealed")),
        }
    }
}

impl AsFd for MemoryFile {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// A range of addresses. The callers say who may touch its bytes.
pub(crate) struct Mapping {
    start: *mut u8,
    bytes: usize,
    /// A failed replacement may have unmapped the range, which may be another's by now.
    is_lost: AtomicBool,
}

// SAFETY: it owns its range, and every access but an atomic one is an unsafe call.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Zeros that take no memory, in whose place a file can be [attached](Self::attach).
    pub(crate) fn reserve(bytes: usize) -> io::Result<Self> {
        Self::new(bytes, READ_WRITE, UNBACKED, -1)
    }

    pub(crate) fn writable(file: &MemoryFile) -> io::Result<Self> {
        Self::new(file.bytes()?, READ_WRITE, libc::MAP_SHARED, file.0.as_raw_fd())
    }

    /// Its words allow only relaxed loads.
    pub(crate) fn read_only(file: &MemoryFile) -> io::Result<Self> {
        Self::new(file.bytes()?, libc::PROT_READ, libc::MAP_SHARED, file.0.as_raw_fd())
    }

    fn new(bytes: usize, access: libc::c_int, flags: libc::c_int, file: RawFd) -> io::Result<Self> {
        // SAFETY: a new mapping overlaps nothing.
        match unsafe { libc::mmap(ptr::null_mut(), bytes, access, flags, file, 0) } {
            libc::MAP_FAILED => Err(io::Error::last_os_error()),
            start => Ok(Self { start: start.cast(), bytes, is_lost: AtomicBool::new(false) }),
        }
    }

    /// Puts a file of the same size in its place.
    ///
    /// # Safety
    /// No slice of it may be alive, and after a failure it may only be dropped.
    pub(crate) unsafe fn attach(&self, file: &MemoryFile) -> io::Result<()> {
        assert_eq!(file.bytes()?, self.bytes);
        // SAFETY: the caller's promise is the same.
        unsafe { self.replace(libc::MAP_SHARED, file.0.as_raw_fd()) }
    }

    /// Lets go of the file, and keeps the addresses.
    ///
    /// # Safety
    /// As for [`attach`](Self::attach).
    pub(crate) unsafe fn detach(&self) -> io::Result<()> {
        // SAFETY: the caller's promise is the same.
        unsafe { self.replace(UNBACKED, -1) }
    }

    unsafe fn replace(&self, flags: libc::c_int, file: RawFd) -> io::Result<()> {
        let (start, flags) = (self.start.cast(), flags | libc::MAP_FIXED);
        // SAFETY: the range is our own, and only atomics, which may change, refer to it.
        if unsafe { libc::mmap(start, self.bytes, READ_WRITE, flags, file, 0) } == start {
            return Ok(());
        }
        self.is_lost.store(true, Relaxed);
        Err(io::Error::last_os_error())
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    /// Has the kernel supply these pages now. Before Linux 5.14 they come as they are touched.
    pub(crate) fn prefault(&self, range: Range<usize>) {
        let pages = self.locate(range);
        // SAFETY: the range is in our own mapping, and this advice leaves its contents alone.
        unsafe { libc::madvise(pages.cast(), pages.len(), libc::MADV_POPULATE_WRITE) };
    }

    #[inline]
    pub(crate) fn word(&self, offset: usize) -> &AtomicU64 {
        assert!(offset.is_multiple_of(size_of::<u64>()));
        // SAFETY: it is aligned and in bounds, and whoever takes the same bytes as a slice has
        // promised that nobody else touches them.
        unsafe { AtomicU64::from_ptr(self.locate(offset..offset + size_of::<u64>()).cast()) }
    }

    /// The first four bytes, which must not be used in any other way.
    pub(super) fn futex(&self) -> &AtomicU32 {
        // SAFETY: a mapping begins at a page, and the range is in bounds.
        unsafe { AtomicU32::from_ptr(self.locate(0..size_of::<u32>()).cast()) }
    }

    /// # Safety
    /// Nobody may write to the range while the slice lives.
    #[inline]
    pub(crate) unsafe fn read(&self, range: Range<usize>) -> &[u8] {
        // SAFETY: the range is in bounds, and the caller excludes writers.
        unsafe { &*self.locate(range) }
    }

    /// # Safety
    /// The mapping must be writable, and no other thread may touch the range while the slice lives.
    #[inline]
    #[expect(clippy::mut_from_ref)]
    pub(crate) unsafe fn write(&self, range: Range<usize>) -> &mut [u8] {
        // SAFETY: the range is in bounds, and the caller excludes other access.
        unsafe { &mut *self.locate(range) }
    }

    /// Starts fetching a line that is about to be written. Any place is harmless.
    #[inline]
    pub(crate) fn prefetch(&self, offset: usize) {
        crate::sys::memory::prefetch_for_writing(self.start.wrapping_add(offset));
    }

    #[inline]
    fn locate(&self, range: Range<usize>) -> *mut [u8] {
        assert!(range.start <= range.end && range.end <= self.bytes);
        ptr::slice_from_raw_parts_mut(self.start.wrapping_add(range.start), range.end - range.start)
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        if !self.is_lost.load(Relaxed) {
            // SAFETY: the range is our own mapping, and every borrow of it has ended.
            unsafe { libc::munmap(self.start.cast(), self.bytes) };
        }
    }
}
