//! A producer, a worker and a client around one segment of shared memory.

use std::ops::ControlFlow;
use std::sync::Arc;

use loom::thread;

use crate::ring::{
    Doorbell, Piece, PipeWriter, Reader, Rings, SegmentReader, SegmentSizes, Segments, Sizes,
    WakeQueue,
};
use crate::sys::memory::BLOCK_BYTES;
use crate::sys::shared::Mapping;
use crate::{FRAME_BYTES, model, produce};

/// A direct ring then holds two runs of one frame, and the pipe nearly six frames.
const RING_BYTES: usize = 256;

struct Worker {
    reader: Reader,
    pipe: PipeWriter,
}

fn connect() -> (Rings, Worker, SegmentReader) {
    let bytes = 8 * BLOCK_BYTES;
    let sizes =
        Sizes { lanes: 1, slots: 1, client_bytes: bytes, total_bytes: bytes, prefault_bytes: 0 };
    let segments =
        SegmentSizes { ring_bytes: RING_BYTES, total_bytes: 2 * RING_BYTES, receivers: 1 };
    let wake_queues = vec![WakeQueue::new(1, Doorbell::new(None)).unwrap()];
    let mut rings = Rings::with_segments(sizes, segments, wake_queues).unwrap();
    let segment = Segments::open(&rings.fabric).unwrap().unwrap();
    let mut worker = Worker { reader: rings.readers.open().unwrap(), pipe: segment.pipe };
    rings.fabric.assign(0, Some(0));
    worker.reader.attach(&worker.pipe);
    worker.pipe.trust_cursors();
    worker.flush();
    let client = SegmentReader::new(Mapping::of(segment.rings), Mapping::of(segment.cursors));
    (rings, worker, client.unwrap())
}

impl Worker {
    /// The pipe must have room.
    fn flush(&mut self) {
        self.pipe.begin_flush();
        self.reader.begin_round();
        let mut bytes = Vec::new();
        while self.reader.copy_next(&mut bytes) > 0 {}
        assert_eq!(self.reader.report(|_| unreachable!()), ControlFlow::Break(true));
        assert_eq!(self.pipe.write([&bytes[..]]), bytes.len());
        self.pipe.end_flush(true);
    }
}

/// Reads once. The tests' pipes end between frames.
fn read(client: &mut SegmentReader, seen: &mut Vec<u8>) -> bool {
    let take = |piece: Piece<'_>| {
        let (Piece::Frames(bytes) | Piece::Pipe(bytes)) = piece;
        seen.extend_from_slice(bytes);
    };
    client.read(take).unwrap()
}

fn numbers(seen: &[u8]) -> Vec<u8> {
    let whole = |frame: &[u8]| (frame == [frame[0]; FRAME_BYTES]).then_some(frame[0]).unwrap();
    seen.chunks(FRAME_BYTES).map(whole).collect()
}

#[test]
fn a_direct_ring_is_never_written_while_it_is_read() {
    model(|| {
        let (mut rings, mut worker, mut client) = connect();
        // The last ones go round the ring if the client has been quick, and are spilled if not.
        let producer = produce(&mut rings.writers, 0, &[&[1], &[2], &[3], &[4], &[5]]);
        let mut seen = Vec::new();
        (0..2).for_each(|_| _ = read(&mut client, &mut seen));
        producer.join().unwrap();
        worker.flush();
        while read(&mut client, &mut seen) {}
        assert_eq!(numbers(&seen), [1, 2, 3, 4, 5]);
    });
}

#[test]
fn frames_keep_their_order_from_the_pipe_to_the_direct_ring() {
    model(|| {
        let (mut rings, mut worker, mut client) = connect();
        worker.reader.divert_direct_frames();
        let producer = produce(&mut rings.writers, 0, &[&[1], &[2]]);
        let worker = thread::spawn(move || {
            worker.flush();
            worker
        });
        let mut seen = Vec::new();
        read(&mut client, &mut seen);
        producer.join().unwrap();
        worker.join().unwrap().flush();
        while read(&mut client, &mut seen) {}
        assert_eq!(numbers(&seen), [1, 2]);
    });
}

#[test]
fn frames_keep_their_order_from_the_direct_ring_to_the_pipe() {
    model(|| {
        let (mut rings, mut worker, mut client) = connect();
        // The fourth does not fit.
        let producer = produce(&mut rings.writers, 0, &[&[1, 2, 3, 4]]);
        let worker = thread::spawn(move || {
            worker.flush();
            worker
        });
        let mut seen = Vec::new();
        read(&mut client, &mut seen);
        producer.join().unwrap();
        let mut worker = worker.join().unwrap();
        worker.flush();
        while read(&mut client, &mut seen) {}
        assert_eq!(numbers(&seen), [1, 2, 3, 4]);
        assert!(rings.fabric.written_directly(0).messages >= 3);
    });
}

#[test]
fn a_client_that_would_sleep_through_a_direct_run_is_woken() {
    model(|| {
        let (mut rings, mut worker, mut client) = connect();
        let producer = produce(&mut rings.writers, 0, &[&[1]]);
        let fabric = Arc::clone(&rings.fabric);
        // It is woken only if a worker that hears of it also finds that it is owed that.
        let early = thread::spawn(move || {
            let mut is_woken = false;
            fabric.wake_queues()[0].ready.drain(|_| is_woken = worker.pipe.take_wake_up());
            (worker, is_woken)
        });
        client.arm();
        let has_read = read(&mut client, &mut Vec::new());
        producer.join().unwrap();
        let (mut worker, mut is_woken) = early.join().unwrap();
        rings.fabric.wake_queues()[0].ready.drain(|_| is_woken |= worker.pipe.take_wake_up());
        assert!(has_read || is_woken);
    });
}

#[test]
fn a_client_that_would_sleep_through_the_pipe_is_woken() {
    model(|| {
        let (_rings, mut worker, mut client) = connect();
        let worker = thread::spawn(move || {
            worker.pipe.write([&[1; FRAME_BYTES][..]]);
            worker.pipe.take_wake_up()
        });
        client.arm();
        let has_read = read(&mut client, &mut Vec::new());
        assert!(worker.join().unwrap() || has_read);
    });
}

#[test]
fn a_worker_that_finds_the_pipe_full_is_told_of_room() {
    model(|| {
        let (_rings, mut worker, mut client) = connect();
        assert_eq!(worker.pipe.write([&[1; RING_BYTES][..]]), RING_BYTES);
        let worker = thread::spawn(move || worker.pipe.write([&[2; 4][..]]));
        let mut seen = Vec::new();
        read(&mut client, &mut seen);
        assert_eq!(seen[..RING_BYTES], [1; RING_BYTES]);
        assert!(worker.join().unwrap() == 4 || client.take_owes_room());
    });
}
