//! Memory that is reserved at start and costs nothing until it is touched.
#![allow(unsafe_code)]

use std::io;
use std::ops::{Deref, DerefMut, Range};
use std::ptr::{self, NonNull};

pub(crate) use bytemuck::Zeroable;

use super::release::RELEASE_BYTES;

/// Of the processor's cache.
pub(crate) const LINE_BYTES: usize = 64;

/// A fixed number of zeroed values, in pages that the kernel supplies on first use.
pub(crate) struct Slab<T> {
    start: NonNull<T>,
    len: usize,
}

// SAFETY: a slab owns its values, as a boxed slice does.
unsafe impl<T: Send> Send for Slab<T> {}
// SAFETY: as above.
unsafe impl<T: Sync> Sync for Slab<T> {}

impl<T: Zeroable> Slab<T> {
    pub(crate) fn zeroed(len: usize) -> io::Result<Self> {
        const { assert!(align_of::<T>() <= 4096 && !std::mem::needs_drop::<T>()) };
        let bytes = len.checked_mul(size_of::<T>()).ok_or(io::ErrorKind::OutOfMemory)?;
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: a new anonymous mapping overlaps nothing.
        let start = unsafe { libc::mmap(ptr::null_mut(), bytes, access, flags, -1, 0) };
        match NonNull::new(start.cast()) {
            Some(typed) if start != libc::MAP_FAILED => Ok(Self { start: typed, len }),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

impl<T> Slab<T> {
    /// Asks for huge pages, which spare random reads their TLB misses. The kernel may decline.
    pub(crate) fn with_huge_pages(self) -> Self {
        self.advise_huge_pages(self.len);
        self
    }

    pub(super) fn advise_huge_pages(&self, values: usize) {
        let bytes = values.min(self.len) * size_of::<T>();
        // SAFETY: the range is in our own mapping, and this advice leaves its contents alone.
        unsafe { libc::madvise(self.start.as_ptr().cast(), bytes, libc::MADV_HUGEPAGE) };
    }

    /// Gives whole pages back to the kernel, after which they read as zeros.
    ///
    /// # Safety
    /// The caller must be allowed to store zeros in these bytes.
    pub(super) unsafe fn release(&self, bytes: Range<usize>) {
        assert!(bytes.start <= bytes.end && bytes.end <= self.bytes());
        let start = self.start.as_ptr().wrapping_byte_add(bytes.start);
        // SAFETY: the range is in our own private mapping, and the caller may overwrite it.
        unsafe { libc::madvise(start.cast(), bytes.len(), libc::MADV_DONTNEED) };
    }

    fn bytes(&self) -> usize {
        self.len * size_of::<T>()
    }
}

impl<T> Deref for Slab<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        // SAFETY: the mapping holds `len` values, and zero is a valid `T`.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }
}

impl<T> DerefMut for Slab<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as in `deref`; `&mut self` excludes other access.
        unsafe { std::slice::from_raw_parts_mut(self.start.as_ptr(), self.len) }
    }
}

impl<T> Drop for Slab<T> {
    fn drop(&mut self) {
        // SAFETY: the range is our own mapping, and every borrow of it has ended.
        unsafe { libc::munmap(self.start.as_ptr().cast(), self.bytes()) };
    }
}

/// A page and a cache line, so that the starts of blocks fall in different cache sets.
pub(crate) const BLOCK_BYTES: usize = 4096 + 64;

/// Blocks of bytes that threads hand to each other. The callers say who may touch what.
pub(crate) struct Blocks(Slab<[u8; BLOCK_BYTES]>);

impl Blocks {
    pub(crate) fn reserve(count: usize) -> io::Result<Self> {
        Slab::zeroed(count).map(Self)
    }

    /// Has the kernel supply the first blocks now, in huge pages if it will.
    pub(crate) fn prefault(&mut self, count: usize) {
        self.0.advise_huge_pages(count);
        let count = count.min(self.0.len);
        // A read would only map the kernel's page of zeros.
        for page in self.0[..count].as_flattened_mut().chunks_mut(4096) {
            page[0] = std::hint::black_box(0);
        }
    }

    /// Gives back the pages that lie wholly within these blocks, which may be none.
    ///
    /// # Safety
    /// Nobody may touch the blocks during the call.
    pub(crate) unsafe fn release(&self, blocks: Range<u32>) {
        let start = (blocks.start as usize * BLOCK_BYTES).next_multiple_of(RELEASE_BYTES);
        let end = blocks.end as usize * BLOCK_BYTES / RELEASE_BYTES * RELEASE_BYTES;
        if start < end {
            // SAFETY: the bytes lie within the blocks, which the caller may overwrite.
            unsafe { self.0.release(start..end) };
        }
    }

    /// # Safety
    /// Nobody may write to the range while the slice lives.
    #[inline]
    pub(crate) unsafe fn read(&self, block: u32, range: Range<usize>) -> &[u8] {
        // SAFETY: the range is in bounds, and the caller excludes writers.
        unsafe { &*self.locate(block, range) }
    }

    /// # Safety
    /// Nobody else may touch the range while the slice lives.
    #[inline]
    #[expect(clippy::mut_from_ref)]
    pub(crate) unsafe fn write(&self, block: u32, range: Range<usize>) -> &mut [u8] {
        // SAFETY: the range is in bounds, and the caller excludes other access.
        unsafe { &mut *self.locate(block, range) }
    }

    /// Starts fetching a line that is about to be written. Any place is harmless.
    #[inline]
    pub(crate) fn prefetch(&self, block: u32, offset: usize) {
        prefetch_for_writing(
            self.0.start.as_ptr().wrapping_add(block as usize).wrapping_byte_add(offset),
        );
    }

    /// Starts fetching all of a block that is about to be read. Any block is harmless.
    #[inline]
    pub(crate) fn prefetch_whole(&self, block: u32) {
        let start = self.0.start.as_ptr().wrapping_add(block as usize);
        for offset in (0..BLOCK_BYTES).step_by(LINE_BYTES) {
            prefetch_address(start.wrapping_byte_add(offset));
        }
    }

    #[inline]
    fn locate(&self, block: u32, range: Range<usize>) -> *mut [u8] {
        let block = block as usize;
        assert!(block < self.0.len && range.start <= range.end && range.end <= BLOCK_BYTES);
        let start = self.0.start.as_ptr().wrapping_add(block).cast::<u8>();
        ptr::slice_from_raw_parts_mut(start.wrapping_add(range.start), range.end - range.start)
    }
}

/// The same as `==`, but without a call for the lengths that most numberings have.
#[inline(always)]
pub(crate) fn equal_short(a: &[u8], b: &[u8]) -> bool {
    #[inline(always)]
    fn ends<const N: usize>(a: &[u8], b: &[u8]) -> bool {
        a.first_chunk::<N>() == b.first_chunk::<N>() && a.last_chunk::<N>() == b.last_chunk::<N>()
    }
    a.len() == b.len()
        && match a.len() {
            0 => true,
            8..16 => ends::<8>(a, b),
            16..=32 => ends::<16>(a, b),
            _ => a == b,
        }
}

/// For the lengths that most labels and payloads have, two overlapping moves beat a call.
#[inline(always)]
pub(crate) fn copy_short(from: &[u8], to: &mut [u8]) {
    #[inline(always)]
    fn ends<const N: usize>(from: &[u8], to: &mut [u8]) {
        let last = from.len() - N;
        to[..N].copy_from_slice(&from[..N]);
        to[last..].copy_from_slice(&from[last..]);
    }
    match from.len() {
        9..16 => ends::<8>(from, to),
        16..=32 => ends::<16>(from, to),
        33..=64 => ends::<32>(from, to),
        _ => to.copy_from_slice(from),
    }
}

/// Copies parts one after another, with a single check of the bounds. Each comes with how many of its
/// bytes count, so that a short field can be stored as a whole word, which the next part overlaps.
#[inline(always)]
pub(crate) fn join_short<const N: usize>(parts: [(&[u8], usize); N], out: &mut [u8]) {
    const { assert!(N <= 16, "the sum of so few slices' lengths cannot overflow on 64-bit Linux") };
    assert!(parts.iter().map(|(part, _)| part.len()).sum::<usize>() <= out.len());
    let mut at = 0;
    macro_rules! put {
        ($($index:literal)*) => {$(
            // Unrolled by hand, so that parts of constant length become single stores.
            if let Some(&(part, counted)) = parts.get($index) {
                // SAFETY: `at` is at most the sum of the earlier lengths, and all of them fit.
                copy_short(part, unsafe { out.get_unchecked_mut(at..at + part.len()) });
                at += counted.min(part.len());
            }
        )*};
    }
    put!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);
    _ = at;
}

/// A part of which every byte counts.
#[inline(always)]
pub(crate) fn whole(part: &[u8]) -> (&[u8], usize) {
    (part, part.len())
}

/// Starts loading `values[index]` into the cache. Any index is harmless.
#[inline]
pub(crate) fn prefetch<T>(values: &[T], index: usize) {
    prefetch_address(values.as_ptr().wrapping_add(index));
}

#[inline]
pub(super) fn prefetch_address<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and every x86-64 processor has SSE.
    unsafe {
        std::arch::x86_64::_mm_prefetch(address.cast(), std::arch::x86_64::_MM_HINT_T0);
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch never faults, and changes no register.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    let _ = address;
}

/// Takes a line from the other cores' caches too, which a plain prefetch would leave to the store.
#[inline]
pub(super) fn prefetch_for_writing<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and the x86-64 processors without this one take it for a no-op.
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch never faults, and changes no register.
    unsafe {
        std::arch::asm!("prfm pstl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    let _ = address;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn joined_parts_overlap_what_does_not_count() {
        let text: Vec<u8> = (1..=80).collect();
        for length in 0..text.len() {
            let mut out = vec![0; length + 9];
            join_short([(b"ab______", 2), whole(&text[..length]), whole(b"z")], &mut out);
            assert_eq!(out[..length + 3], [b"ab", &text[..length], b"z"].concat());
        }
    }

    #[test]
    #[should_panic = "assertion failed"]
    fn parts_that_would_not_fit_are_refused() {
        join_short([whole(b"abc"), whole(b"de")], &mut [0; 4]);
    }

    #[test]
    fn a_short_comparison_sees_every_byte() {
        for length in 0..40 {
            let text = vec![b'a'; length];
            assert!(equal_short(&text, &text.clone()) && !equal_short(&text, &[b'a'; 40]));
            for index in 0..length {
                let mut other = text.clone();
                other[index] = b'b';
                assert!(!equal_short(&text, &other), "{length} {index}");
            }
        }
    }
}
