//! Producers, a worker and a client take seeded turns at a real segment.

use std::collections::VecDeque;
use std::fs::File;
use std::ops::ControlFlow;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering::Relaxed;

use super::*;
use crate::sys::shared::{Mapping, MemoryFile};

const RING_BYTES: usize = 4096;
const LANES: usize = 3;

fn rings(segment_rings: usize) -> Rings {
    let (client_bytes, total_bytes) = (16 << 20, 32 << 20);
    let sizes = Sizes { lanes: LANES, slots: 2, client_bytes, total_bytes, prefault_bytes: 0 };
    let total_bytes = segment_rings * RING_BYTES;
    let segments = SegmentSizes { ring_bytes: RING_BYTES, total_bytes, receivers: 1 };
    Rings::with_segments(sizes, segments, Vec::new()).unwrap()
}

/// A worker and its client. A frame is a line, which begins with its source and its number.
struct Connection {
    reader: Reader,
    pipe: PipeWriter,
    unwritten: VecDeque<u8>,
    client: SegmentReader,
    cursors: Mapping,
    files: [MemoryFile; 2],
    partial: Vec<u8>,
    input: Vec<u8>,
}

impl Connection {
    fn open(rings: &mut Rings) -> Option<Self> {
        let NewSegment { mut pipe, rings: file, cursors } =
            Segments::open(&rings.fabric).unwrap()?;
        let mut reader = rings.readers.open().unwrap();
        reader.attach(&pipe);
        let [own, other] = [(); 2].map(|()| Mapping::writable(&cursors).unwrap());
        let client = SegmentReader::new(Mapping::read_only(&file).unwrap(), own).unwrap();
        cursors.seal().unwrap();
        pipe.trust_cursors();
        let (unwritten, partial, input) = Default::default();
        let files = [file, cursors];
        Some(Self { reader, pipe, unwritten, client, cursors: other, files, partial, input })
    }

    /// Writes up to so many bytes. A `reply` follows all that was committed before it.
    fn flush(&mut self, reply: &str, bytes_max: usize) {
        self.pipe.begin_flush();
        self.reader.begin_round();
        let mut frames = Vec::new();
        while self.reader.copy_next(&mut frames) > 0 {}
        assert_eq!(self.reader.report(|_| panic!("nothing is lost")), ControlFlow::Break(true));
        self.unwritten.extend(frames.into_iter().chain(reply.bytes()));
        let unwritten = self.unwritten.make_contiguous();
        let written = self.pipe.write(unwritten[..bytes_max.min(unwritten.len())].chunks(700));
        self.unwritten.drain(..written);
        self.pipe.end_flush(self.unwritten.is_empty());
    }

    fn read(&mut self) -> bool {
        let has_read = self.client.read(|piece| match piece {
            Piece::Frames(frames) => self.input.extend_from_slice(frames),
            Piece::Pipe(bytes) => self.partial.extend_from_slice(bytes),
        });
        let whole = memchr::memrchr(b'\n', &self.partial).map_or(0, |at| at + 1);
        self.input.extend(self.partial.drain(..whole));
        has_read.unwrap()
    }

    fn settle(&mut self) {
        self.flush("", usize::MAX);
        while self.read() {
            self.flush("", usize::MAX);
        }
    }
}

fn frame(lane: usize, number: usize) -> String {
    let padding = [0, 20, 70, 900, 1500, 5000]
        [number * 7 % 61 % if number.is_multiple_of(5) { 6 } else { 3 }];
    format!("{lane} {number} {}\n", "x".repeat(padding))
}

#[test]
fn each_lane_keeps_its_order_and_a_reply_follows_what_was_committed_before_it() {
    let (mut direct, mut all) = (0, 0);
    for seed in 0..200 {
        let (mut random, mut rings) = (fastrand::Rng::with_seed(seed), rings(1 + LANES));
        let mut writers = [(); LANES].map(|()| rings.writers.open().unwrap());
        let mut connection = Connection::open(&mut rings).unwrap();
        let (mut pushed, mut committed, reads) = ([0; LANES], [0; LANES], random.usize(1..8));
        for _ in 0..400 {
            let lane = random.usize(..LANES);
            match random.usize(..12 + reads) {
                0..5 => {
                    assert!(writers[lane].push(0, &[frame(lane, pushed[lane]).as_bytes()]));
                    pushed[lane] += 1;
                }
                5..8 => {
                    writers[lane].commit();
                    committed[lane] = pushed[lane];
                }
                8 => connection.flush(&format!("reply {committed:?}\n"), usize::MAX),
                9 => connection.flush("", random.usize(..300)),
                10 if lane == 0 => connection.reader.divert_direct_frames(),
                10 | 11 => connection.flush("", usize::MAX),
                _ => _ = connection.read(),
            }
        }
        writers.iter_mut().for_each(Writer::commit);
        connection.settle();

        let mut seen = [0; LANES];
        for line in str::from_utf8(&connection.input).unwrap().split_inclusive('\n') {
            if let Some(before) = line.strip_prefix("reply ") {
                let before: [usize; LANES] = serde_json::from_str(before).unwrap();
                assert!((0..LANES).all(|lane| seen[lane] >= before[lane]), "seed {seed}");
            } else {
                let lane: usize = line[..1].parse().unwrap();
                assert_eq!(line, frame(lane, seen[lane]), "seed {seed}");
                seen[lane] += 1;
            }
        }
        assert_eq!(seen, pushed, "seed {seed}");
        let written = rings.fabric.written_directly(0).messages;
        assert_eq!(written + connection.reader.take_delivered(), seen.iter().sum::<usize>() as u64);
        (direct, all) = (direct + written, all + seen.iter().sum::<usize>() as u64);
    }
    assert!((all / 5..all * 4 / 5).contains(&direct), "{direct} of {all} went directly");
}

#[test]
fn false_cursors_spoil_nothing_of_a_neighbours() {
    for seed in 0..100 {
        let (mut random, mut rings) = (fastrand::Rng::with_seed(seed), rings(4));
        let mut writer = rings.writers.open().unwrap();
        let [mut liar, mut honest] = [(); 2].map(|()| Connection::open(&mut rings).unwrap());
        let mut sent = String::new();
        for number in 0..300 {
            let word = liar.cursors.word(8 * random.usize(..liar.cursors.bytes() / 8));
            let near = rings.fabric.written_directly(0).bytes + random.u64(..2 * RING_BYTES as u64);
            word.store(
                random.choice([0, near, near, u64::MAX - near, near << 40]).unwrap(),
                Relaxed,
            );
            sent += &frame(0, number);
            (0..2).for_each(|slot| assert!(writer.push(slot, &[frame(0, number).as_bytes()])));
            writer.commit();
            liar.flush("", usize::MAX);
            liar.pipe.take_wake_up();
            honest.settle();
        }
        assert_eq!(honest.input, sent.as_bytes(), "seed {seed}");
    }
}

#[test]
fn a_client_can_change_neither_the_rings_nor_the_size_of_a_file() {
    let connection = Connection::open(&mut rings(2)).unwrap();
    for sealed in &connection.files {
        let file = File::from(sealed.as_fd().try_clone_to_owned().unwrap());
        assert!(file.set_len(0).is_err() && file.set_len(1 << 30).is_err());
        assert!(file.write_at(b"x", 0).is_err() && Mapping::writable(sealed).is_err());
        use nix::fcntl::{FallocateFlags as Flags, fallocate};
        let punch = Flags::FALLOC_FL_PUNCH_HOLE | Flags::FALLOC_FL_KEEP_SIZE;
        assert!(fallocate(&file, punch, 0, 4096).is_err());
    }
}

#[test]
fn rings_take_no_more_than_their_total_and_give_it_back() {
    let mut rings = rings(4);
    let mut writers = [(); LANES].map(|()| rings.writers.open().unwrap());
    for _ in 0..3 {
        let mut first = Connection::open(&mut rings).unwrap();
        let second = Connection::open(&mut rings).unwrap();
        assert!(Connection::open(&mut rings).is_none());
        let slot = first.reader.slot();
        let mut send = |connection: &mut Connection| {
            connection.settle();
            connection.input.clear();
            for writer in &mut writers {
                writer.push(slot, &[b"frame\n"]);
                writer.commit();
            }
            connection.settle();
            assert_eq!(connection.input, b"frame\n".repeat(LANES));
        };
        // The lanes that read no feed find no memory, and so spill.
        send(&mut first);
        assert_eq!(rings.fabric.written_directly(slot).messages, 1);
        rings.readers.recycle({ second }.reader);
        send(&mut first);
        assert_eq!(rings.fabric.written_directly(slot).messages, 1 + LANES as u64);
        rings.readers.recycle(first.reader);
    }
}
