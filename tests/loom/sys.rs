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
    use std::io;
    use std::ops::{Deref, DerefMut, Range};

    /// Loom's atomics have to be constructed, so here "zeroed" means the default.
    pub use std::prelude::v1::Default as Zeroable;

    use super::region::Region;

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

    pub const LINE_BYTES: usize = 64;

    pub fn prefetch<T>(_values: &[T], _index: usize) {}

    pub fn equal_short(a: &[u8], b: &[u8]) -> bool {
        a == b
    }

    pub fn copy_short(from: &[u8], to: &mut [u8]) {
        to.copy_from_slice(from);
    }

    pub fn join_short<const N: usize>(parts: [(&[u8], usize); N], out: &mut [u8]) {
        out.copy_from_slice(&parts.map(|(part, counted)| &part[..counted]).concat());
    }

    pub fn whole(part: &[u8]) -> (&[u8], usize) {
        (part, part.len())
    }

    /// Small, so that a few frames cross a block. A record of losses and one frame must fit.
    pub const BLOCK_BYTES: usize = 192;

    pub struct Blocks(Region);

    impl Blocks {
        pub fn reserve(count: usize) -> io::Result<Self> {
            Region::reserve(count * BLOCK_BYTES).map(Self)
        }

        pub unsafe fn read(&self, block: u32, range: Range<usize>) -> &[u8] {
            // SAFETY: the caller's promise is the real type's.
            unsafe { self.0.read(locate(block, range)) }
        }

        #[expect(clippy::mut_from_ref)]
        pub unsafe fn write(&self, block: u32, range: Range<usize>) -> &mut [u8] {
            // SAFETY: the caller's promise is the real type's.
            unsafe { self.0.write(locate(block, range)) }
        }

        pub fn prefault(&mut self, _count: usize) {}

        pub fn prefetch(&self, _block: u32, _offset: usize) {}

        pub fn prefetch_whole(&self, _block: u32) {}
    }

    fn locate(block: u32, range: Range<usize>) -> Range<usize> {
        assert!(range.end <= BLOCK_BYTES);
        let start = block as usize * BLOCK_BYTES;
        start + range.start..start + range.end
    }
}

pub mod region {
    use std::cell::UnsafeCell;
    use std::io;
    use std::ops::Range;

    use super::memory::Slab;

    /// Races are tracked for this many bytes together. The tests' frames are multiples of it.
    const GRAIN_BYTES: usize = 4;

    pub struct Region {
        bytes: Slab<UnsafeCell<u8>>,
        grains: Slab<loom::cell::UnsafeCell<()>>,
    }

    // SAFETY: loom runs one thread at a time, and fails the test where two accesses could race.
    unsafe impl Sync for Region {}

    impl Region {
        pub fn reserve(bytes: usize) -> io::Result<Self> {
            Ok(Self { bytes: Slab::zeroed(bytes)?, grains: Slab::zeroed(bytes / GRAIN_BYTES)? })
        }

        pub unsafe fn read(&self, range: Range<usize>) -> &[u8] {
            // SAFETY: the caller's promise is the real type's.
            unsafe { &*self.locate(range, |grain| grain.with(|_| ())) }
        }

        #[expect(clippy::mut_from_ref)]
        pub unsafe fn write(&self, range: Range<usize>) -> &mut [u8] {
            // SAFETY: the caller's promise is the real type's.
            unsafe { &mut *self.locate(range, |grain| grain.with_mut(|_| ())) }
        }

        pub fn prefault(&mut self) {}

        pub fn prefetch(&self, _offset: usize) {}

        pub unsafe fn release(&self, range: Range<usize>) {
            // SAFETY: the caller's promise is the real type's.
            unsafe { self.write(range) }.fill(0);
        }

        fn locate(&self, range: Range<usize>, touch: fn(&loom::cell::UnsafeCell<()>)) -> *mut [u8] {
            let grains = range.start / GRAIN_BYTES..range.end.div_ceil(GRAIN_BYTES);
            self.grains[grains].iter().for_each(touch);
            let cells = &self.bytes[range];
            std::ptr::slice_from_raw_parts_mut(UnsafeCell::raw_get(cells.as_ptr()), cells.len())
        }
    }
}

pub mod shared {
    use std::io;
    use std::ops::Range;
    use std::sync::{Arc, OnceLock};

    use super::memory::Slab;
    use super::region::Region;
    use super::sync::AtomicU64;

    /// A word and the bytes at its offset are apart here, as no code reads one as the other.
    #[derive(Clone)]
    pub struct MemoryFile(Arc<(Region, Slab<AtomicU64>)>);

    impl MemoryFile {
        pub fn create(_name: &str, bytes: usize) -> io::Result<Self> {
            Ok(Self(Arc::new((Region::reserve(bytes)?, Slab::zeroed(bytes / 8)?))))
        }

        pub fn seal(&self) -> io::Result<()> {
            Ok(())
        }
    }

    pub struct Mapping(OnceLock<MemoryFile>);

    impl Mapping {
        pub fn reserve(_bytes: usize) -> io::Result<Self> {
            Ok(Self(OnceLock::new()))
        }

        pub fn of(file: MemoryFile) -> Self {
            Self(file.into())
        }

        pub unsafe fn attach(&self, file: &MemoryFile) -> io::Result<()> {
            self.0.set(file.clone()).map_err(|_| io::Error::other("a model has one client"))
        }

        pub unsafe fn detach(&self) -> io::Result<()> {
            Ok(())
        }

        pub fn bytes(&self) -> usize {
            8 * self.memory().1.len()
        }

        pub fn word(&self, offset: usize) -> &AtomicU64 {
            &self.memory().1[offset / 8]
        }

        pub unsafe fn read(&self, range: Range<usize>) -> &[u8] {
            // SAFETY: the caller's promise is the real type's.
            unsafe { self.memory().0.read(range) }
        }

        #[expect(clippy::mut_from_ref)]
        pub unsafe fn write(&self, range: Range<usize>) -> &mut [u8] {
            // SAFETY: the caller's promise is the real type's.
            unsafe { self.memory().0.write(range) }
        }

        pub fn prefault(&self, _range: Range<usize>) {}

        pub fn prefetch(&self, _offset: usize) {}

        fn memory(&self) -> &(Region, Slab<AtomicU64>) {
            &self.0.get().unwrap().0
        }
    }
}
