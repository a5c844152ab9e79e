//! Models of `src/sys`, through which loom sees every atomic, sleep and byte of a ring.

#[path = "../../src/sys/clock.rs"]
pub mod clock;

pub mod sync {
    use std::sync::atomic::Ordering::Relaxed;
    use std::time::Duration;

    pub use loom::sync::atomic::{AtomicI64, AtomicU32, AtomicU64, fence};
    use loom::sync::{Condvar, Mutex};

    loom::lazy_static! {
        pub static ref KERNEL: (Mutex<()>, Condvar) = (Mutex::new(()), Condvar::new());
    }

    /// Never times out, so a lost wake-up is a deadlock, which loom reports.
    pub fn futex_wait(word: &AtomicU32, expected: u32, _timeout: Option<Duration>) {
        let guard = KERNEL.0.lock().unwrap();
        if word.load(Relaxed) == expected {
            drop(KERNEL.1.wait(guard));
        }
    }

    pub fn futex_wake(_word: &AtomicU32) {
        let _guard = KERNEL.0.lock().unwrap();
        KERNEL.1.notify_all();
    }
}

pub mod memory {
    use std::cell::UnsafeCell;
    use std::io;
    use std::ops::{Deref, DerefMut, Range};

    /// Loom's atomics have to be constructed, so here "zeroed" means the default.
    pub use std::prelude::v1::Default as Zeroable;

    pub struct Slab<T>(Vec<T>);

    impl<T: Default> Slab<T> {
        pub fn zeroed(len: usize) -> io::Result<Self> {
            Ok(Self(std::iter::repeat_with(T::default).take(len).collect()))
        }

        pub fn with_huge_pages(self) -> Self {
            self
        }
    }

    impl<T> Deref for Slab<T> {
        type Target = [T];

        fn deref(&self) -> &[T] {
            &self.0
        }
    }

    impl<T> DerefMut for Slab<T> {
        fn deref_mut(&mut self) -> &mut [T] {
            &mut self.0
        }
    }

    pub fn prefetch<T>(_values: &[T], _index: usize) {}

    /// Small, so that a few frames cross a block.
    pub const BLOCK_BYTES: usize = 136;
    /// Races are tracked for this many bytes together. The tests' frames are multiples of it.
    const GRAIN_BYTES: usize = 4;

    pub struct Blocks {
        bytes: Vec<UnsafeCell<u8>>,
        grains: Vec<loom::cell::UnsafeCell<()>>,
    }

    // SAFETY: loom runs one thread at a time, and fails the test where two accesses could race.
    unsafe impl Sync for Blocks {}

    impl Blocks {
        pub fn reserve(count: usize) -> io::Result<Self> {
            let bytes = Slab::zeroed(count * BLOCK_BYTES)?.0;
            Ok(Self { grains: Slab::zeroed(bytes.len() / GRAIN_BYTES)?.0, bytes })
        }

        pub unsafe fn read(&self, block: u32, range: Range<usize>) -> &[u8] {
            // SAFETY: the caller's promise is the real type's.
            unsafe { &*self.locate(block, range, |grain| grain.with(|_| ())) }
        }

        #[expect(clippy::mut_from_ref)]
        pub unsafe fn write(&self, block: u32, range: Range<usize>) -> &mut [u8] {
            // SAFETY: the caller's promise is the real type's.
            unsafe { &mut *self.locate(block, range, |grain| grain.with_mut(|_| ())) }
        }

        pub fn prefault(&mut self, _count: usize) {}

        pub fn prefetch(&self, _block: u32, _offset: usize) {}

        fn locate(
            &self,
            block: u32,
            range: Range<usize>,
            touch: fn(&loom::cell::UnsafeCell<()>),
        ) -> *mut [u8] {
            assert!(range.end <= BLOCK_BYTES);
            let [start, end] = [range.start, range.end].map(|at| block as usize * BLOCK_BYTES + at);
            self.grains[start / GRAIN_BYTES..end.div_ceil(GRAIN_BYTES)].iter().for_each(touch);
            std::ptr::slice_from_raw_parts_mut(
                UnsafeCell::raw_get(self.bytes[start..end].as_ptr()),
                end - start,
            )
        }
    }
}
