//! A worker's end of a segment: it writes the pipe, and says when producers may write directly.
#![allow(unsafe_code)]

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use super::layout::{cursors, header};
use super::segment::Lease;
use crate::sys::sync::fence;

pub(crate) struct PipeWriter {
    pub(in crate::ring) lease: Arc<Lease>,
    tail: u64,
    /// The client's place, as last loaded.
    head: u64,
    /// Until then the client could make a load from its cursors wait for the kernel.
    trusts_cursors: bool,
    /// The client has yet to be woken for something that was written.
    has_news: bool,
    is_closed: bool,
    /// Each lane's count of spills, when the present flush began.
    spills: Vec<u64>,
}

impl PipeWriter {
    pub(super) fn new(lease: Arc<Lease>) -> Self {
        let (trusts_cursors, has_news, is_closed, spills) = Default::default();
        Self { lease, tail: 0, head: 0, trusts_cursors, has_news, is_closed, spills }
    }

    /// Says that the cursors' file is sealed.
    pub(crate) fn trust_cursors(&mut self) {
        self.trusts_cursors = true;
    }

    /// Appends as much as there is room for. After a 0, the client will say when there is more.
    pub(crate) fn write<'a>(&mut self, parts: impl IntoIterator<Item = &'a [u8]>) -> usize {
        let (before, layout) = (self.tail, self.lease.layout());
        for part in parts {
            let room = self.room_for(part.len(), self.tail == before);
            let mut rest = &part[..part.len().min(room)];
            let place = self.tail;
            self.tail += rest.len() as u64;
            for range in layout.pipe_parts(place, rest.len()) {
                let piece = rest.split_off(..range.len()).expect("the parts add up");
                // SAFETY: only this writer touches the pipe, which the client cannot write.
                unsafe { self.lease.segment().rings.write(range) }.copy_from_slice(piece);
            }
            if room < part.len() {
                break;
            }
        }
        if self.tail != before {
            // Pairs with the client's acquiring load. It then also sees the runs that were
            // committed before anything here was, which it must read first.
            self.lease.segment().rings.word(header::PIPE_TAIL).store(self.tail, Release);
            self.has_news = true;
        }
        (self.tail - before) as usize
    }

    /// Must precede the flush's round.
    pub(crate) fn begin_flush(&mut self) {
        let direct = &self.lease.segment().direct;
        self.spills.clear();
        self.spills.extend(direct.iter().map(|ring| ring.spills.load(Acquire)));
    }

    /// If the flush `is_whole`, a round began and ended in it, and nothing is left to precede a new
    /// frame. Producers may then write directly.
    pub(crate) fn end_flush(&mut self, is_whole: bool) {
        let segment = self.lease.segment();
        if !is_whole || !self.trusts_cursors || self.is_closed {
            return segment.shut();
        }
        // Storing what is there would take the line from the producer for nothing.
        if segment.gate.load(Relaxed) != self.tail {
            segment.gate.store(self.tail, Release);
        }
        for (ring, &spills) in segment.direct.iter().zip(&self.spills) {
            if ring.forwarded.load(Relaxed) != spills {
                ring.forwarded.store(spills, Release);
            }
        }
    }

    /// Whether the client sleeps, and has something to read. The caller must then wake it.
    pub(crate) fn take_wake_up(&mut self) -> bool {
        let segment = self.lease.segment();
        let is_owed =
            segment.owes_wake_up.load(Relaxed) != 0 && segment.owes_wake_up.swap(0, Acquire) != 0;
        if !self.trusts_cursors || !std::mem::take(&mut self.has_news) {
            return is_owed;
        }
        fence(SeqCst);
        segment.take_sleeper() || is_owed
    }

    /// Tells a client that polls that nothing more will come.
    pub(crate) fn close(&mut self) {
        let segment = self.lease.segment();
        segment.shut();
        segment.rings.word(header::IS_CLOSED).store(1, Release);
        self.is_closed = true;
    }

    /// It looks at the client's cursor only if it has to. If there is no room at all and the caller
    /// `will_wait`, it asks to be told of any.
    fn room_for(&mut self, bytes: usize, will_wait: bool) -> usize {
        if self.room() < bytes && self.trusts_cursors {
            self.load_head();
            if self.room() == 0 && will_wait {
                self.lease.segment().cursors.word(cursors::WANTS_ROOM).store(1, Relaxed);
                // Pairs with the fence in `SegmentReader::read_pipe`: either we see its new
                // place, or it sees the request. Without it both can miss.
                fence(SeqCst);
                self.load_head();
            }
        }
        self.room()
    }

    fn room(&self) -> usize {
        self.lease.layout().ring_bytes - (self.tail - self.head) as usize
    }

    fn load_head(&mut self) {
        let word = self.lease.segment().cursors.word(cursors::PIPE_HEAD);
        self.head = self.lease.layout().checked_head(word, self.tail).unwrap_or(self.head);
    }
}

impl Drop for PipeWriter {
    fn drop(&mut self) {
        self.close();
    }
}
