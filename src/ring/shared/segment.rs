//! The server's side of every segment: its memory, who has it, and what all of them may take.
#![allow(unsafe_code)]

use std::io;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use super::direct::DirectRing;
use super::layout::{FORMAT, Layout, cursors, header};
use super::pipe::PipeWriter;
use crate::ring::{Fabric, Lane};
use crate::sys::memory::{Slab, Zeroable};
use crate::sys::shared::{Mapping, MemoryFile};
use crate::sys::sync::AtomicU64;

/// The default allows no segment.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct SegmentSizes {
    /// A power of two, and a multiple of the page size.
    pub(crate) ring_bytes: usize,
    /// For the rings of all segments together.
    pub(crate) total_bytes: usize,
    /// The first lanes read feeds. Their rings take their memory before a client is admitted.
    pub(crate) receivers: usize,
}

/// What producers have written directly.
#[derive(Clone, Copy, Default)]
pub(crate) struct Written {
    pub(crate) messages: u64,
    pub(crate) bytes: u64,
}

/// The same, with one writer.
#[derive(Zeroable)]
pub(super) struct WrittenCounters {
    messages: AtomicU64,
    bytes: AtomicU64,
}

impl WrittenCounters {
    #[inline]
    pub(super) fn add(&self, messages: u32, bytes: usize) {
        self.messages.store(self.messages.load(Relaxed) + u64::from(messages), Relaxed);
        self.bytes.store(self.bytes.load(Relaxed) + bytes as u64, Relaxed);
    }

    pub(super) fn clear(&self) {
        [&self.messages, &self.bytes].iter().for_each(|counter| counter.store(0, Relaxed));
    }

    fn sum<'a>(all: impl Iterator<Item = &'a Self>) -> Written {
        all.fold(Written::default(), |sum, more| Written {
            messages: sum.messages + more.messages.load(Relaxed),
            bytes: sum.bytes + more.bytes.load(Relaxed),
        })
    }
}

#[derive(Zeroable)]
#[repr(align(128))]
pub(super) struct LaneTotals(pub(super) WrittenCounters);

/// A segment keeps its addresses when its client has gone, and serves the next one. So no producer
/// can be left with a dangling one, however late it is.
pub(crate) struct Segment {
    pub(super) rings: Mapping,
    pub(super) cursors: Mapping,
    pub(super) direct: Slab<DirectRing>,
    /// The place in the pipe that direct runs follow, or [`SHUT`](Self::SHUT).
    pub(super) gate: AtomicU64,
    /// Not 0 if a producer has found the client sleeping, and has left waking it to the worker.
    pub(super) owes_wake_up: AtomicU64,
}

impl Segment {
    /// Producers must spill.
    pub(super) const SHUT: u64 = u64::MAX;

    fn reserve(layout: Layout) -> io::Result<Self> {
        Ok(Self {
            rings: Mapping::reserve(layout.rings_file_bytes())?,
            cursors: Mapping::reserve(layout.cursors_file_bytes())?,
            direct: Slab::zeroed(layout.lanes)?,
            gate: AtomicU64::new(Self::SHUT),
            owes_wake_up: AtomicU64::new(0),
        })
    }

    /// Has producers spill from their next run on. One that has loaded a trie which was published
    /// after this call is sure to see it.
    pub(in crate::ring) fn shut(&self) {
        self.gate.store(Self::SHUT, Relaxed);
    }

    pub(in crate::ring) fn written(&self) -> Written {
        WrittenCounters::sum(self.direct.iter().map(|ring| &ring.written))
    }

    /// Whether the caller is the one who must have the client woken. It has published its work, and
    /// issued the `SeqCst` fence that pairs with the one in `SegmentReader::arm`.
    #[inline]
    pub(super) fn take_sleeper(&self) -> bool {
        let is_sleeping = self.cursors.word(cursors::IS_SLEEPING);
        is_sleeping.load(Relaxed) != 0 && is_sleeping.swap(0, Relaxed) != 0
    }

    /// The same for a producer, which must then notify the client's worker.
    #[inline]
    pub(in crate::ring) fn pass_on_sleeper(&self) -> bool {
        let is_sleeping = self.take_sleeper();
        if is_sleeping {
            self.owes_wake_up.store(1, Release);
        }
        is_sleeping
    }
}

pub(crate) struct Segments {
    pub(super) layout: Layout,
    receivers: usize,
    all: Box<[OnceLock<Segment>]>,
    /// The numbers of those without a client. No producer takes this lock.
    free: Mutex<Vec<u32>>,
    /// How many more rings may take memory.
    spare_rings: AtomicU64,
    pub(super) totals: Slab<LaneTotals>,
}

/// A segment for a new client.
pub(crate) struct NewSegment {
    pub(crate) pipe: PipeWriter,
    /// Sealed, so that the client can only read it.
    pub(crate) rings: MemoryFile,
    /// Seal it once the client has mapped it, and then [say so](PipeWriter::trust_cursors).
    pub(crate) cursors: MemoryFile,
}

impl Segments {
    pub(in crate::ring) fn new(
        sizes: SegmentSizes,
        lanes: usize,
        slots: usize,
    ) -> io::Result<Self> {
        let rings = sizes.total_bytes.checked_div(sizes.ring_bytes).unwrap_or(0);
        assert!(rings == 0 || sizes.ring_bytes.is_power_of_two() && sizes.receivers <= lanes);
        let count = (rings / (1 + sizes.receivers)).min(slots);
        Ok(Self {
            layout: Layout { ring_bytes: sizes.ring_bytes, lanes },
            receivers: sizes.receivers,
            all: (0..count).map(|_| OnceLock::new()).collect(),
            free: Mutex::new((0..count as u32).rev().collect()),
            spare_rings: AtomicU64::new(rings as u64),
            totals: Slab::zeroed(lanes)?,
        })
    }

    /// `None` if the memory for segments is used up.
    pub(crate) fn open(fabric: &Arc<Fabric>) -> io::Result<Option<NewSegment>> {
        let Self { layout, receivers, all, .. } = &fabric.segments;
        let rings = MemoryFile::create("labelcast-rings", layout.rings_file_bytes())?;
        let cursors = MemoryFile::create("labelcast-cursors", layout.cursors_file_bytes())?;
        let Some(lease) = Lease::take(fabric) else { return Ok(None) };
        let place = &all[lease.number as usize];
        if place.get().is_none() {
            _ = place.set(Segment::reserve(*layout)?);
        }
        let segment = lease.segment();
        // SAFETY: no slot has the segment, and it has no pipe writer, so nobody takes a slice.
        let mapped = unsafe { segment.rings.attach(&rings).and(segment.cursors.attach(&cursors)) };
        if let Err(error) = mapped {
            lease.abandon();
            return Err(error);
        }
        rings.seal()?;
        segment.rings.prefault(layout.ring_start(0)..layout.ring_start(*receivers));
        let words = [
            (header::FORMAT, FORMAT),
            (header::RING_BYTES, layout.ring_bytes as u64),
            (header::LANES, layout.lanes as u64),
        ];
        words.into_iter().for_each(|(at, value)| segment.rings.word(at).store(value, Relaxed));
        Ok(Some(NewSegment { pipe: PipeWriter::new(Arc::new(lease)), rings, cursors }))
    }

    /// For all clients, since the start.
    pub(crate) fn written(&self) -> Written {
        WrittenCounters::sum(self.totals.iter().map(|lane| &lane.0))
    }

    #[inline]
    pub(in crate::ring) fn get(&self, number: u32) -> &Segment {
        self.all[number as usize].get().expect("a lease has made it")
    }

    /// Whether a lane may begin to use one of its rings.
    pub(super) fn admit_ring(&self, lane: Lane) -> bool {
        lane < self.receivers || self.take_rings(1)
    }

    fn take_rings(&self, count: usize) -> bool {
        let take = |spare: u64| spare.checked_sub(count as u64);
        self.spare_rings.fetch_update(Relaxed, Relaxed, take).is_ok()
    }

    fn free(&self) -> std::sync::MutexGuard<'_, Vec<u32>> {
        self.free.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// One client's hold on a segment. Dropping it lets go of the memory.
pub(in crate::ring) struct Lease {
    fabric: Arc<Fabric>,
    pub(in crate::ring) number: u32,
    is_abandoned: bool,
}

impl Lease {
    fn take(fabric: &Arc<Fabric>) -> Option<Self> {
        let segments = &fabric.segments;
        let number = segments.free().pop_if(|_| segments.take_rings(1 + segments.receivers))?;
        Some(Self { fabric: Arc::clone(fabric), number, is_abandoned: false })
    }

    /// The segment's addresses may be lost, so it never serves again.
    fn abandon(mut self) {
        self.is_abandoned = true;
    }

    pub(super) fn layout(&self) -> Layout {
        self.fabric.segments.layout
    }

    pub(in crate::ring) fn segment(&self) -> &Segment {
        self.fabric.segments.get(self.number)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let segments = &self.fabric.segments;
        let mut rings = 1 + segments.receivers;
        if let Some(segment) = segments.all[self.number as usize].get() {
            segment.shut();
            segment.owes_wake_up.store(0, Relaxed);
            for (lane, ring) in segment.direct.iter().enumerate() {
                rings += usize::from(ring.reset() && lane >= segments.receivers);
            }
            // SAFETY: the pipe writer holds a lease, and so has gone. The slot's reader does too,
            // until it is recycled, which is when no producer has anything for the slot.
            self.is_abandoned = self.is_abandoned
                || unsafe { segment.rings.detach().and(segment.cursors.detach()) }.is_err();
        }
        segments.spare_rings.fetch_add(rings as u64, Relaxed);
        segments.free().extend((!self.is_abandoned).then_some(self.number));
    }
}
