//! Gives memory back to the kernel.
#![allow(unsafe_code)]

use std::ops::Range;

use super::memory::Slab;

/// A multiple of every size that a page has on Linux.
pub(crate) const RELEASE_BYTES: usize = 64 << 10;

/// # Safety
/// The type consists of atomic integers, so that it may become zero behind a shared reference.
pub(crate) unsafe trait Atomics {}

/// Makes values zero, and frees their pages. Both ends must be multiples of [`RELEASE_BYTES`].
pub(crate) fn release_pages<T: Atomics>(slab: &Slab<T>, range: Range<usize>) {
    let (start, bytes) = (slab[range.clone()].as_ptr(), range.len() * size_of::<T>());
    assert!(bytes.is_multiple_of(RELEASE_BYTES), "the kernel would round {bytes} bytes up");
    // SAFETY: the range is in the slab's private mapping, where this has the effect of storing
    // zeros, which `Atomics` permits.
    unsafe { libc::madvise(start.cast_mut().cast(), bytes, libc::MADV_DONTNEED) };
}

/// Frees the pages of the heap that hold nothing. glibc otherwise keeps all below its last block.
pub(crate) fn trim_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes the allocator's own locks, and touches only free blocks.
    unsafe {
        libc::malloc_trim(0);
    }
}
