//! Rings against a model, with a writer and readers stepped by hand.

use std::ops::ControlFlow;

use super::*;

fn rings(lanes: usize, slots: usize, client_bytes: usize, total_bytes: usize) -> Rings {
    let sizes = Sizes { lanes, slots, client_bytes, total_bytes, prefault_bytes: 0 };
    Rings::new(sizes, Vec::new()).unwrap()
}

/// A frame is a line: its lane, its number, and padding that depends on the number.
fn frame(lane: usize, number: u64, padding: usize) -> (String, String) {
    let letter = char::from(b'a' + (number % 26) as u8);
    (format!("{lane} {number} {padding} "), format!("{}\n", letter.to_string().repeat(padding)))
}

/// Reads as a socket would take it, and writes each report into the stream as a line.
struct Client {
    reader: Reader,
    stream: Vec<u8>,
    is_in_round: bool,
}

impl Client {
    /// Returns whether the round has ended.
    fn read(&mut self, bytes_max: usize) -> bool {
        if !std::mem::replace(&mut self.is_in_round, true) {
            self.reader.begin_round();
        }
        let mut left = bytes_max;
        self.reader.peek(|bytes| {
            let taken = bytes.len().min(left);
            self.stream.extend_from_slice(&bytes[..taken]);
            left -= taken;
            if left == 0 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        self.reader.consume(bytes_max - left, |_, _| {});
        let step = self.reader.report(|report| match report {
            Report::Lost(losses) => note(&mut self.stream, losses),
            Report::Notice(text) => self.stream.extend_from_slice(text),
            Report::Mark(_) | Report::Remark(_) => unreachable!(),
        });
        self.is_in_round = step != ControlFlow::Break(true);
        !self.is_in_round
    }

    fn drop_backlog(&mut self) {
        let dropped = self.reader.drop_backlog(&mut self.stream);
        note(&mut self.stream, dropped.losses);
        self.is_in_round = false;
    }

    fn finish(&mut self) -> String {
        (0..2).for_each(|_| while !self.read(usize::MAX) {});
        String::from_utf8(std::mem::take(&mut self.stream)).unwrap()
    }
}

fn note(stream: &mut Vec<u8>, losses: Losses) {
    losses
        .iter()
        .for_each(|(cause, amount)| stream.extend(format!("{cause:?} {amount}\n").bytes()));
}

/// The client of the next free slot.
fn client(readers: &mut Readers) -> Client {
    Client { reader: readers.open().unwrap(), stream: Vec::new(), is_in_round: false }
}

#[test]
fn every_message_is_delivered_whole_and_in_order_or_reported_lost() {
    const SLOTS: usize = 3;
    let mut lost_anywhere = 0;
    for seed in 0..30 {
        let mut random = fastrand::Rng::with_seed(seed);
        let lanes = random.usize(1..=2);
        let total_bytes = random.choice([160 << 10, 1 << 20]).unwrap();
        let Rings { fabric, mut writers, mut readers } = rings(lanes, SLOTS, 64 << 10, total_bytes);
        let mut writers: Vec<_> = (0..lanes).map(|_| writers.open().unwrap()).collect();
        let mut clients: Vec<_> = (0..SLOTS).map(|_| client(&mut readers)).collect();
        let (mut sent, mut gaps) = (vec![0; lanes], 0);
        for _ in 0..1500 {
            let lane = random.usize(..lanes);
            let writer = &mut writers[lane];
            match random.u8(..100) {
                0..50 => {
                    let size = random.choice([20, 20, 200, 1100, 9000]).unwrap();
                    let (head, body) = frame(lane, sent[lane], random.usize(..size));
                    sent[lane] += 1;
                    if random.bool() {
                        writer.begin_sharing(&[body.as_bytes()]);
                    }
                    for slot in 0..SLOTS as Slot {
                        match writer.is_sharing() {
                            true => writer.push_shared(slot, &[head.as_bytes()], 1),
                            false => writer.push(slot, &[head.as_bytes(), body.as_bytes()]),
                        };
                    }
                    writer.end_sharing();
                }
                50..53 => {
                    (0..SLOTS as Slot)
                        .for_each(|slot| writer.push_notice(slot, LossCause::Gap, 7, b"Gap 7\n"));
                    gaps += 7;
                }
                53..70 => writer.commit(),
                70 if random.u8(..4) == 0 => clients[random.usize(..SLOTS)].drop_backlog(),
                // The last client reads far less than the first.
                _ => {
                    let slot = random.usize(..SLOTS);
                    clients[slot].read(random.usize(1..60_000 >> (3 * slot)));
                }
            }
        }
        writers.iter_mut().for_each(Writer::commit);

        for client in &mut clients {
            let (mut next, mut delivered, mut lost, mut gaps_told) = (vec![0; lanes], 0, 0, 0);
            for line in client.finish().split_inclusive('\n') {
                let fields: Vec<_> = line.split_ascii_whitespace().collect();
                let number: u64 = fields[1].parse().unwrap();
                match fields[0] {
                    "Slow" => lost += number,
                    "Gap" => gaps_told += number,
                    lane => {
                        let lane: usize = lane.parse().unwrap();
                        let (head, body) = frame(lane, number, fields[2].parse().unwrap());
                        assert_eq!(line, head + &body, "seed {seed}");
                        assert!(number >= next[lane], "seed {seed}");
                        // With one lane, each report stands exactly where its messages would have.
                        assert!(lanes > 1 || number == delivered + lost, "seed {seed}");
                        next[lane] = number + 1;
                        delivered += 1;
                    }
                }
            }
            assert_eq!((delivered + lost, gaps_told), (sent.iter().sum(), gaps), "seed {seed}");
            assert_eq!(client.reader.take_delivered(), delivered, "seed {seed}");
            lost_anywhere += lost;
        }
        assert_eq!(fabric.bytes_in_use(), 0, "seed {seed} leaks");
    }
    assert!(lost_anywhere > 1000);
}

#[test]
fn stalled_clients_leave_room_for_one_that_keeps_up() {
    const STALLED: Slot = 20;
    let Rings { fabric, mut writers, mut readers } =
        rings(1, STALLED as usize + 1, 64 << 20, 1 << 20);
    let mut writer = writers.open().unwrap();
    let mut healthy = (0..=STALLED).map(|_| client(&mut readers)).last().unwrap();
    let line = [b"x".repeat(999), b"\n".to_vec()].concat();
    for _ in 0..500 {
        (0..=STALLED).for_each(|slot| _ = writer.push(slot, &[&line]));
        writer.commit();
        assert_eq!(healthy.finish().as_bytes(), line);
    }
    assert!(fabric.is_pool_low());
}

#[test]
fn only_the_furthest_behind_is_asked_to_drop_its_backlog() {
    let Rings { fabric, mut writers, mut readers } = rings(1, 2, 64 << 20, 1 << 20);
    let mut writer = writers.open().unwrap();
    for turn in (0..).take_while(|_| !fabric.is_pool_low()) {
        writer.push(u32::from(turn % 4 > 0), &[&[0; 1000]]);
        writer.commit();
    }
    assert_eq!(fabric.request_backlog_drops(0..2), [1]);
    assert_eq!([(); 2].map(|()| readers.open().unwrap().take_drop_request()), [false, true]);
}

#[test]
fn a_slot_begins_afresh_for_its_next_client() {
    let Rings { mut writers, mut readers, .. } = rings(1, 1, 16 << 10, 1 << 20);
    let mut writer = writers.open().unwrap();
    let queued = (0..100).filter(|_| writer.push(0, &[&[0; 1000]])).count() as u64;
    writer.commit();
    let first = readers.open().unwrap();
    assert_eq!(readers.recycle(first), queued);

    let mut next = client(&mut readers);
    assert!(!next.reader.has_overflowed());
    writer.push(0, &[b"new\n"]);
    writer.commit();
    assert_eq!(next.finish(), "new\n");
}

#[test]
fn a_writer_does_not_take_one_keeper_of_blocks_for_the_last() {
    let Rings { mut writers, mut readers, .. } = rings(1, 1, 16 << 10, 1 << 20);
    let mut writer = writers.open().unwrap();
    for _ in 0..3 {
        let mut keeper = client(&mut readers);
        keeper.reader.keep_blocks();
        for text in ["one\n", "two\n"] {
            writer.push(0, &[text.as_bytes()]);
            writer.commit();
            assert_eq!(keeper.finish(), text);
        }
        readers.recycle(keeper.reader);
    }
}

#[test]
fn no_lane_has_two_writers_and_no_slot_two_readers() {
    let Rings { mut writers, mut readers, .. } = rings(5, 3, 16 << 10, 1 << 20);
    let lanes = |writers: &mut Writers| -> Vec<Lane> {
        std::iter::from_fn(|| Some(writers.open().ok()?.lane())).collect()
    };
    assert_eq!(lanes(&mut writers.split_off_last(2)), [3, 4]);
    assert_eq!(lanes(&mut writers), [0, 1, 2]);

    let mut open: Vec<_> = std::iter::from_fn(|| readers.open()).collect();
    assert_eq!(open.iter().map(Reader::slot).collect::<Vec<_>>(), [0, 1, 2]);
    readers.recycle(open.remove(1));
    assert_eq!([(); 2].map(|()| readers.open().map(|reader| reader.slot())), [Some(1), None]);
}

#[test]
fn a_reader_that_is_recycled_too_soon_reads_no_freed_block() {
    let Rings { fabric, mut writers, mut readers } = rings(1, 1, 64 << 10, 1 << 20);
    let mut writer = writers.open().unwrap();
    (0..10).for_each(|_| assert!(writer.push(0, &[&[b'x'; 1000]])));
    writer.commit();
    writer.push(0, &[b"late\n"]);
    let first = readers.open().unwrap();
    assert_eq!(readers.recycle(first), 10);
    writer.commit();
    assert_eq!(client(&mut readers).finish(), "late\n");
    assert_eq!(fabric.bytes_in_use(), 0);
}

#[test]
fn a_commit_counts_the_holders_of_a_payload_that_is_still_shared() {
    let Rings { fabric, mut writers, mut readers } = rings(1, 2, 64 << 10, 1 << 20);
    let mut writer = writers.open().unwrap();
    writer.begin_sharing(&[b"payload\n"]);
    (0..2).for_each(|slot| assert!(writer.push_shared(slot, &[b"head "], 1)));
    writer.commit();
    assert!(!writer.is_sharing());
    (0..2).for_each(|_| assert_eq!(client(&mut readers).finish(), "head payload\n"));
    assert_eq!(fabric.bytes_in_use(), 0);
}

#[test]
#[should_panic = "a short frame of 0 bytes"]
fn an_empty_frame_gets_no_space_in_a_ring_that_is_not_claimed() {
    rings(1, 1, 16 << 10, 1 << 20).writers.open().unwrap().reserve(0, 0);
}

#[test]
fn a_ready_set_yields_each_member_once() {
    let set = ReadySet::new(70_000).unwrap();
    [69_999, 0, 64, 4096, 64].into_iter().for_each(|number| set.insert(number));
    let mut drained = Vec::new();
    set.drain(|number| drained.push(number));
    assert_eq!(drained, [0, 64, 4096, 69_999]);
    assert!(set.is_empty());
}
