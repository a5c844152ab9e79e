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
    let bytes = range.start * size_of::<T>()..range.end * size_of::<T>();
    assert!(bytes.len().is_multiple_of(RELEASE_BYTES), "the kernel would round {bytes:?} up");
    // SAFETY: `Atomics` permits storing zeros behind a shared reference.
    unsafe { slab.release(bytes) };
}

/// Drops a vector, and first frees the pages that lie wholly within it.
pub(crate) fn release_vector<T>(mut values: Vec<T>) {
    values.clear();
    let room = values.spare_capacity_mut().as_mut_ptr_range();
    // SAFETY: it only returns a number.
    let page_bytes = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
    let start = room.start.map_addr(|address| address.next_multiple_of(page_bytes));
    let bytes = room.end.addr().saturating_sub(start.addr()) / page_bytes * page_bytes;
    // SAFETY: the pages lie within the vector's spare room, which may hold anything.
    unsafe { libc::madvise(start.cast(), bytes, libc::MADV_DONTNEED) };
}

/// Frees the pages of the heap that hold nothing. glibc otherwise keeps all below its last block.
pub(crate) fn trim_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes the allocator's own locks, and touches only free blocks.
    unsafe {
        libc::malloc_trim(0);
    }
}
