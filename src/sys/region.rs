//! A stretch of bytes that threads hand to each other. The callers say who may touch what.
#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::io;
use std::ops::Range;

use super::memory::{Slab, prefetch_for_writing};

pub(crate) struct Region(Slab<UnsafeCell<u8>>);

// SAFETY: every access is an unsafe call, whose caller excludes races.
unsafe impl Sync for Region {}

impl Region {
    /// It takes memory only as it is written. Huge pages would stop a writer for milliseconds each.
    pub(crate) fn reserve(bytes: usize) -> io::Result<Self> {
        Slab::zeroed(bytes).map(Self)
    }

    /// Has the kernel supply all of it now, in huge pages if it will.
    pub(crate) fn prefault(&mut self) {
        self.0.advise_huge_pages(self.0.len());
        // A read would only map the kernel's page of zeros.
        self.0.iter_mut().step_by(4096).for_each(|byte| *byte.get_mut() = std::hint::black_box(0));
    }

    /// # Safety
    /// Nobody may write to the range while the slice lives.
    #[inline]
    pub(crate) unsafe fn read(&self, range: Range<usize>) -> &[u8] {
        // SAFETY: the range is in bounds, and the caller excludes writers.
        unsafe { &*self.locate(range) }
    }

    /// # Safety
    /// Nobody else may touch the range while the slice lives.
    #[inline]
    #[expect(clippy::mut_from_ref)]
    pub(crate) unsafe fn write(&self, range: Range<usize>) -> &mut [u8] {
        // SAFETY: the range is in bounds, and the caller excludes other access.
        unsafe { &mut *self.locate(range) }
    }

    /// Starts fetching a line that is about to be written. Any place is harmless.
    #[inline]
    pub(crate) fn prefetch(&self, offset: usize) {
        prefetch_for_writing(self.0.as_ptr().wrapping_add(offset));
    }

    /// Gives whole pages back to the kernel. They then read as zeros.
    ///
    /// # Safety
    /// Nobody else may touch the range during the call.
    pub(crate) unsafe fn release(&self, range: Range<usize>) {
        // SAFETY: the caller excludes other access.
        unsafe { self.0.release(range) };
    }

    #[inline]
    fn locate(&self, range: Range<usize>) -> *mut [u8] {
        let cells = &self.0[range];
        std::ptr::slice_from_raw_parts_mut(UnsafeCell::raw_get(cells.as_ptr()), cells.len())
    }
}
