//! The engine's own atomics, under every interleaving that loom can reach with a few preemptions.
//!
//! The modules under test are the real source files, compiled against models of `src/sys`.
#![allow(unsafe_code, dead_code)]

#[path = "../../src/router/generation.rs"]
mod generation;
mod history;
#[path = "../../src/position/mod.rs"]
#[allow(unused_imports, unfulfilled_lint_expectations)]
mod position;
mod ring;
mod segment;
mod sys;
#[path = "../../src/router/target.rs"]
mod target;

use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Duration;

use loom::thread;
use ring::{Doorbell, LossCause, Reader, Report, Rings, Sizes, WakeQueue, Writers};
use sys::memory::BLOCK_BYTES;
use target::{Allowance, TargetPool, Targets};

const FRAME_BYTES: usize = 44;

fn model(test: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(2);
    builder.check(move || {
        // Made here, so that making it orders nothing between the threads.
        let _ = &*sys::sync::KERNEL;
        test();
    });
}

fn rings(lanes: usize, slots: usize, client_blocks: usize, wake_queues: Vec<WakeQueue>) -> Rings {
    let (client_bytes, total_bytes) = (client_blocks * BLOCK_BYTES, 16 * BLOCK_BYTES);
    let sizes = Sizes { lanes, slots, client_bytes, total_bytes, prefault_bytes: 0 };
    Rings::new(sizes, wake_queues).unwrap()
}

/// Commits each batch of numbered frames, on a thread and a lane of its own.
fn produce(writers: &mut Writers, slot: u32, batches: &'static [&[u8]]) -> thread::JoinHandle<()> {
    let mut writer = writers.open().unwrap();
    thread::spawn(move || {
        for batch in batches {
            batch.iter().for_each(|&number| _ = writer.push(slot, &[&[number; FRAME_BYTES]]));
            writer.commit();
        }
    })
}

/// Reads one round. A frame gives its number, and a lost message gives `None`.
fn read_round(reader: &mut Reader, seen: &mut Vec<Option<u8>>) {
    reader.begin_round();
    loop {
        let mut bytes = Vec::new();
        while reader.copy_next(&mut bytes) > 0 {}
        for frame in bytes.chunks(FRAME_BYTES) {
            assert_eq!(frame, [frame[0]; FRAME_BYTES]);
            seen.push(Some(frame[0]));
        }
        let step = reader.report(|report| match report {
            Report::Lost(losses) => seen.extend((0..losses[LossCause::Slow]).map(|_| None)),
            Report::Notice(_) | Report::Mark(_) | Report::Remark(_) => unreachable!(),
        });
        if step == ControlFlow::Break(true) {
            return;
        }
    }
}

/// Sleeps whenever it has nothing, so it ends only if no wake-up is lost.
fn consume(rings: &mut Rings, count: usize) -> (Reader, Vec<Option<u8>>) {
    let (mut reader, mut seen) = (rings.readers.open().unwrap(), Vec::new());
    loop {
        reader.arm();
        read_round(&mut reader, &mut seen);
        if seen.len() >= count {
            return (reader, seen);
        }
        rings.fabric.sleep(0, Duration::MAX);
    }
}

#[test]
fn frames_arrive_in_order_while_the_reader_frees_blocks_and_sleeps() {
    model(|| {
        let mut rings = rings(1, 1, 8, Vec::new());
        let producer = produce(&mut rings.writers, 0, &[&[1], &[2, 3], &[4]]);
        let (_, seen) = consume(&mut rings, 4);
        producer.join().unwrap();
        assert_eq!(seen, [1, 2, 3, 4].map(Some));
        assert_eq!(rings.fabric.bytes_in_use(), 0);
    });
}

#[test]
fn a_loss_is_reported_in_its_place_without_more_traffic() {
    model(|| {
        // Three frames fill the one block that the client may hold.
        let mut rings = rings(1, 1, 1, Vec::new());
        let producer = produce(&mut rings.writers, 0, &[&[0, 1, 2, 3], &[4, 5]]);
        let (mut reader, mut seen) = consume(&mut rings, 6);
        producer.join().unwrap();
        read_round(&mut reader, &mut seen);
        assert_eq!(seen[..4], [Some(0), Some(1), Some(2), None]);
        assert_eq!(seen.len(), 6);
        assert!(
            (0..).zip(&seen).all(|(place, number)| number.is_none_or(|number| number == place)),
            "{seen:?}"
        );
    });
}

#[test]
fn a_reader_may_begin_to_keep_its_blocks_at_any_time() {
    model(|| {
        // Four frames cross a block, which a client that may hold two always has room for.
        let mut rings = rings(1, 1, 2, Vec::new());
        let producer = produce(&mut rings.writers, 0, &[&[1], &[2, 3], &[4]]);
        let (mut reader, mut seen) = (rings.readers.open().unwrap(), Vec::new());
        read_round(&mut reader, &mut seen);
        reader.keep_blocks();
        (0..2).for_each(|_| read_round(&mut reader, &mut seen));
        producer.join().unwrap();
        read_round(&mut reader, &mut seen);
        assert_eq!(seen, [1, 2, 3, 4].map(Some));
        assert!(reader.ring_bytes() == 0 && rings.fabric.bytes_in_use() <= BLOCK_BYTES);
    });
}

#[test]
fn a_reader_that_keeps_its_blocks_hears_of_a_loss_in_its_place() {
    model(|| {
        let mut rings = rings(1, 1, 1, Vec::new());
        let (mut reader, mut seen) = (rings.readers.open().unwrap(), Vec::new());
        reader.keep_blocks();
        let producer = produce(&mut rings.writers, 0, &[&[0], &[1, 2, 3, 4, 5, 6], &[7]]);
        (0..2).for_each(|_| read_round(&mut reader, &mut seen));
        producer.join().unwrap();
        read_round(&mut reader, &mut seen);
        assert_eq!(seen.len(), 8);
        assert!(seen.contains(&None), "{seen:?}");
        assert!((0..).zip(&seen).all(|(at, it)| it.is_none_or(|it| it == at)), "{seen:?}");
    });
}

#[test]
fn losses_are_reported_with_the_span_of_exactly_those() {
    model(|| {
        let mut rings = rings(1, 1, 0, Vec::new());
        let (mut writer, mut reader) =
            (rings.writers.open().unwrap(), rings.readers.open().unwrap());
        let producer = thread::spawn(move || {
            for offset in 1..=3 {
                writer.keep_at(offset);
                assert!(!writer.push(0, &[&[0; FRAME_BYTES]]));
                writer.extend_span(0);
                writer.commit();
            }
        });
        let mut lost = 0;
        let mut read_round = || {
            reader.begin_round();
            _ = reader.report_with_place(|_, [span, _], report| {
                let Report::Lost(losses) = report else { unreachable!() };
                lost += losses[LossCause::Slow];
                assert_eq!((span.first, span.last), (1, lost));
            });
        };
        read_round();
        producer.join().unwrap();
        read_round();
        assert_eq!(lost, 3);
    });
}

#[test]
fn a_sleeping_wake_queue_hears_of_every_producer() {
    model(|| {
        // More than 64 slots make the ready set two levels deep.
        let wake_queue = WakeQueue::new(65, Doorbell::new(None)).unwrap();
        let Rings { fabric, mut writers, mut readers } = rings(2, 2, 8, vec![wake_queue]);
        let mut readers = [0, 1].map(|slot| {
            fabric.assign(slot, Some(0));
            fabric.arm(slot);
            readers.open().unwrap()
        });
        let producers = [produce(&mut writers, 0, &[&[1]]), produce(&mut writers, 1, &[&[2]])];
        let (wake_queue, mut seen) = (&fabric.wake_queues()[0], Vec::new());
        loop {
            wake_queue.doorbell.arm();
            wake_queue.ready.drain(|slot| read_round(&mut readers[slot as usize], &mut seen));
            if seen.len() == 2 {
                break;
            }
            wake_queue.doorbell.sleep(None);
        }
        producers.into_iter().for_each(|producer| producer.join().unwrap());
        seen.sort_unstable();
        assert_eq!(seen, [Some(1), Some(2)]);
    });
}

#[test]
fn a_shared_payload_is_reused_only_after_its_last_reader() {
    model(|| {
        let Rings { fabric, mut writers, mut readers } = rings(1, 2, 8, Vec::new());
        let mut writer = writers.open().unwrap();
        writer.begin_sharing(&[&[7; FRAME_BYTES / 2]]);
        (0..2).for_each(|slot| assert!(writer.push_shared(slot, &[&[7; FRAME_BYTES / 2]], 1)));
        writer.end_sharing();
        writer.commit();
        let mut read = || {
            let mut reader = readers.open().unwrap();
            move || {
                let mut seen = Vec::new();
                read_round(&mut reader, &mut seen);
                assert_eq!(seen, [Some(7)]);
            }
        };
        let (mut read_here, read_there) = (read(), read());
        let other = thread::spawn(read_there);
        read_here();
        // Overwrites whatever has been freed so far.
        writer.begin_sharing(&[&[0; 3 * BLOCK_BYTES]]);
        assert!(writer.is_sharing());
        writer.end_sharing();
        other.join().unwrap();
        assert_eq!(fabric.bytes_in_use(), 0);
    });
}

#[test]
fn two_lanes_count_a_subscription_s_messages_exactly() {
    model(|| {
        let targets = Arc::new(Targets::new(1).unwrap());
        let id = TargetPool::default().create(&targets, (0, 0), 0, b"1").unwrap();
        let race = || {
            let allowances = |lane| {
                let targets = Arc::clone(&targets);
                move || {
                    [(); 2].map(|()| targets.get(id).count_delivery(targets.get(id).egress(), lane))
                }
            };
            let other = thread::spawn(allowances(1));
            [allowances(0)(), other.join().unwrap()].concat()
        };
        assert_eq!(race(), [Allowance::Granted; 4]);
        targets.get(id).move_limit(6);
        let allowances = race();
        let count = |kind| allowances.iter().filter(|&&allowance| allowance == kind).count();
        assert_eq!([Allowance::Granted, Allowance::Last, Allowance::Spent].map(count), [1, 1, 2]);
    });
}

#[test]
fn a_limit_that_is_being_set_ends_no_subscription_early() {
    model(|| {
        let targets = Arc::new(Targets::new(1).unwrap());
        let id = TargetPool::default().create(&targets, (0, 0), 0, b"1").unwrap();
        let for_control = Arc::clone(&targets);
        let control = thread::spawn(move || for_control.get(id).move_limit(2));
        assert_eq!(targets.get(id).count_shared(), Allowance::Granted);
        control.join().unwrap();
        assert_eq!(targets.get(id).count_shared(), Allowance::Last);
    });
}

#[test]
fn the_control_thread_learns_when_a_producer_has_left_the_old_trie() {
    model(|| {
        // Loom cannot see into arc-swap, so a counter stands for the old snapshot's holders.
        let holders = sys::sync::AtomicU32::new(1);
        let shared = Arc::new((generation::Generation::default(), Doorbell::new(None), holders));
        let for_producer = Arc::clone(&shared);
        let producer = thread::spawn(move || {
            let (generation, control, holders) = &*for_producer;
            holders.fetch_sub(1, Release);
            if generation.has_passed(0) {
                control.ring();
            }
        });
        let (generation, control, holders) = &*shared;
        control.arm();
        generation.set(1);
        while holders.load(Acquire) > 0 {
            control.sleep(None);
            control.arm();
        }
        producer.join().unwrap();
    });
}
