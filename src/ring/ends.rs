//! The only source of writers and readers. It yields each once, and none can be cloned, so
//! ownership proves that every ring has a single producer and a single consumer.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use super::fabric::{Fabric, Lane, Sizes, Slot};
use super::reader::Reader;
use super::shared::SegmentSizes;
use super::wake::WakeQueue;
use super::writer::Writer;

/// A new fabric, and both ends of all its rings.
pub(crate) struct Rings {
    pub(crate) fabric: Arc<Fabric>,
    pub(crate) writers: Writers,
    pub(crate) readers: Readers,
}

impl Rings {
    #[cfg(any(test, fuzzing))]
    pub(crate) fn new(sizes: Sizes, wake_queues: Vec<WakeQueue>) -> io::Result<Self> {
        Self::with_segments(sizes, SegmentSizes::default(), wake_queues)
    }

    /// The same, with room for clients in other processes.
    pub(crate) fn with_segments(
        sizes: Sizes,
        segments: SegmentSizes,
        wake_queues: Vec<WakeQueue>,
    ) -> io::Result<Self> {
        let fabric = Arc::new(Fabric::new(sizes, segments, wake_queues)?);
        let writers = Writers { fabric: Arc::clone(&fabric), unopened: 0..sizes.lanes };
        let unopened = 0..sizes.slots as Slot;
        let readers = Readers { fabric: Arc::clone(&fabric), unopened, recycled: Vec::new() };
        Ok(Self { fabric, writers, readers })
    }
}

/// The writers of a range of lanes. A lane costs readers nothing until it is opened.
pub(crate) struct Writers {
    fabric: Arc<Fabric>,
    unopened: Range<Lane>,
}

impl Writers {
    pub(crate) fn is_empty(&self) -> bool {
        self.unopened.is_empty()
    }

    /// Moves the last `count` lanes to another owner.
    pub(crate) fn split_off_last(&mut self, count: usize) -> Self {
        assert!(count <= self.unopened.len());
        let last = self.unopened.end - count..self.unopened.end;
        self.unopened.end = last.start;
        Self { fabric: Arc::clone(&self.fabric), unopened: last }
    }

    /// The writer of the first lane that is left. After a failure, that lane is still left.
    pub(crate) fn open(&mut self) -> io::Result<Writer> {
        if self.is_empty() {
            return Err(io::Error::other("every lane has its writer already"));
        }
        let writer = Writer::new(Arc::clone(&self.fabric), self.unopened.start)?;
        self.unopened.start += 1;
        Ok(writer)
    }
}

/// The readers of the slots that have no client.
pub(crate) struct Readers {
    fabric: Arc<Fabric>,
    unopened: Range<Slot>,
    /// Kept rather than made anew, since only its reader knows where a ring begins.
    recycled: Vec<Reader>,
}

impl Readers {
    /// The reader that was recycled last, or else that of the lowest unused slot.
    pub(crate) fn open(&mut self) -> Option<Reader> {
        let unused = || Some(Reader::new(Arc::clone(&self.fabric), self.unopened.next()?));
        self.recycled.pop().or_else(unused)
    }

    /// Empties a reader's rings for the slot's next client, who would get whatever a producer
    /// still sent to this one. Returns how many messages were left in them.
    pub(crate) fn recycle(&mut self, mut reader: Reader) -> u64 {
        let messages = reader.reset();
        self.recycled.push(reader);
        messages
    }
}
