//! What the store's work costs in space, reads and syncs, and what a full disk does to it.

use std::time::{Duration, Instant};

use super::rig::{Rig, SMALL, append_next, fill, read_all};
use super::simulated::{Image, Simulated};
use crate::stream::store::values::Tuning;
use crate::stream::store::{Cursor, Error, Filter, Limits, Purge, Storage, Stream};

const SEGMENT_BYTES: usize = SMALL.segment_bytes as usize;

fn read_bytes<T>(rig: &Rig, work: impl FnOnce() -> T) -> (T, usize) {
    let before = rig.disk.state().read_bytes;
    (work(), rig.disk.state().read_bytes - before)
}

fn log_bytes(stream: &Stream) -> usize {
    stream.log.sealed().iter().map(|segment| segment.length as usize).sum()
}

#[test]
fn one_sync_covers_all_that_came_during_the_one_before() {
    let (rig, mut stream) = Rig::new(Limits::default());
    let before = rig.disk.state().syncs;
    for _ in 0..10 {
        append_next(&mut stream, 1).unwrap();
        stream.commit(Instant::now()).unwrap();
    }
    for safe_seq in [0, 1, 10] {
        stream.commit(Instant::now()).unwrap();
        assert_eq!(stream.safe_seq(), safe_seq);
        rig.run_syncs();
    }
    assert_eq!(rig.disk.state().syncs - before, 2);
    assert!(stream.is_idle());
}

#[test]
fn an_interval_delays_the_sync_of_appends_but_not_of_removals() {
    let (interval, now) = (Duration::from_secs(1), Instant::now());
    let disk = Simulated::new(Image::default(), 0);
    let (rig, _) = Rig::open_with(disk, SMALL, interval).unwrap();
    let mut stream = rig.store.create("S", Storage::File, Limits::default(), b"").unwrap();
    let turn = |stream: &mut Stream, now| {
        stream.commit(now).unwrap();
        let was_safe = stream.is_safe(stream.lsn());
        rig.run_syncs();
        stream.commit(now).unwrap();
        (was_safe, stream.is_idle())
    };
    append_next(&mut stream, 1).unwrap();
    assert_eq!(turn(&mut stream, now), (true, false));
    assert_eq!((stream.safe_seq(), stream.deadline()), (1, Some(now + interval)));
    assert_eq!(turn(&mut stream, now + interval), (true, true));
    stream.remove(1).unwrap();
    assert_eq!(turn(&mut stream, now + interval), (false, true));
}

#[test]
fn an_idle_stream_soon_needs_no_more_calls() {
    let (rig, mut stream) = Rig::new(Limits { max_per_subject: Some(1), ..Limits::default() });
    fill(&mut stream, 200, 3);
    for _ in 0..10 {
        stream.commit(stream.deadline().unwrap_or_else(Instant::now)).unwrap();
        rig.run_syncs();
        rig.run_maintenance();
    }
    assert!(stream.is_idle() && stream.deadline().is_none());
}

#[test]
fn last_values_take_bounded_space_though_every_segment_keeps_one() {
    for storage in [Storage::File, Storage::Memory] {
        let (rig, _) = Rig::open(Image::default()).unwrap();
        let limits = Limits { max_per_subject: Some(1), ..Limits::default() };
        let mut stream = rig.store.create("S", storage, limits, b"").unwrap();
        for round in 0..100 {
            stream.append(format!("rare.{round}").as_bytes(), b"", b"", 0).unwrap();
            fill(&mut stream, 40, 2);
        }
        let (live, used) = (stream.totals().bytes as usize, rig.disk.state().image.used_bytes());
        assert_eq!(stream.totals().messages, 102);
        assert!(log_bytes(&stream) < 3 * live, "{} for {live}", log_bytes(&stream));
        assert!(stream.log.segments.len() < 60);
        assert!(used < 70_000, "{used} of the 400,000 that were written");
    }
}

#[test]
fn journals_take_bounded_space() {
    let (rig, mut stream) = Rig::new(Limits::default());
    fill(&mut stream, 1, 1);
    for _ in 0..2000 {
        if stream.journal("C", &[7; 100]).unwrap() {
            stream.save("C", &[7; 100]).unwrap();
        }
        stream.sync().unwrap();
    }
    assert!(rig.disk.state().image.used_bytes() < 20 * SEGMENT_BYTES);
}

#[test]
fn restarts_counts_and_rare_filters_read_little_of_a_long_stream() {
    let tuning = Tuning { segment_bytes: 32 << 10, block_bytes: 4 << 10, ..SMALL };
    let open = |image| Rig::open_with(Simulated::new(image, 0), tuning, Duration::ZERO);
    let (rig, _) = open(Image::default()).unwrap();
    let mut stream = rig.store.create("S", Storage::File, Limits::default(), b"").unwrap();
    for subject in ["rare.a", "rare.b"] {
        fill(&mut stream, 20_000, 4);
        stream.append(subject.as_bytes(), b"", b"", 0).unwrap();
    }
    stream.sync().unwrap();
    let stored = log_bytes(&stream);

    let (rig, mut streams) = open(rig.image()).unwrap();
    let stream = &mut streams[0];
    assert!(rig.disk.state().read_bytes < stored / 8);
    let (count, read) = read_bytes(&rig, || stream.count_from(&Filter::new(["s.2"]), 10_000));
    assert!(count.unwrap() == 7500 && read < stored / 20, "{read} of {stored}");
    let (seq, read) = read_bytes(&rig, || stream.next_seq(&Filter::new(["*.b"]), 0));
    assert!(seq.unwrap() == Some(40_002) && read < stored / 20, "{read} of {stored}");
    let ((), read) = read_bytes(&rig, || stream.headers_since(0, |_| panic!()).unwrap());
    assert_eq!(read, 0);

    let mut cursor = Cursor::at(0);
    assert_eq!(stream.read(&mut cursor, &Filter::new(["*.b"]), u64::MAX).unwrap(), None);
    assert!((2..40_000).contains(&cursor.next_seq()), "one call searches only so far");
    let (count, read) = read_bytes(&rig, || stream.purge(Filter::ALL, Purge::Keep(10)));
    assert!(count.unwrap() == 39_992 && read < stored / 20, "{read} of {stored}");
}

#[test]
fn a_limit_per_subject_does_not_read_the_stream_once_for_each_subject() {
    let (rig, mut stream) = Rig::new(Limits { max_per_subject: Some(3), ..Limits::default() });
    fill(&mut stream, 1500, 500);
    stream.close().unwrap();
    let (rig, mut streams) = Rig::open(rig.image()).unwrap();
    let ((), read) = read_bytes(&rig, || fill(&mut streams[0], 1500, 500));
    assert!(read < 6 * log_bytes(&stream), "{read} of {}", log_bytes(&stream));
}

#[test]
fn a_full_disk_refuses_appends_until_a_purge_makes_room() {
    for (filter, purge) in [(">", Purge::All), (">", Purge::Keep(50)), ("s.*", Purge::Keep(50))] {
        let (rig, mut stream) = Rig::new(Limits::default());
        rig.disk.state().capacity = Some(20 * SEGMENT_BYTES);
        for _ in 0..3 {
            let error = loop {
                match append_next(&mut stream, 3) {
                    Ok(_) => stream.sync().unwrap(),
                    Err(error) => break error,
                }
            };
            assert!(
                matches!(error, Error::Io { cause, .. } if cause.kind() == std::io::ErrorKind::StorageFull)
            );
            let totals = stream.totals();
            assert!(totals.messages > 200 && stream.safe_seq() == totals.last_seq);
            assert!(read_all(&mut stream).0.into_iter().eq(totals.first_seq..=totals.last_seq));
            stream.purge(&Filter::new([filter]), purge).unwrap();
        }
    }
}

#[test]
fn restarts_on_a_full_disk_do_not_give_the_reserve_away() {
    let mut image = Rig::new(Limits::default()).0.image();
    for round in 0..12 {
        let disk = Simulated::new(image, 0);
        disk.state().capacity = Some(20 * SEGMENT_BYTES);
        let (rig, mut streams) = Rig::open_with(disk, SMALL, Duration::ZERO).unwrap();
        let stream = &mut streams[0];
        while append_next(stream, 3).is_ok() {
            stream.sync().unwrap();
        }
        image = rig.image();
        if round == 11 {
            stream.purge(Filter::ALL, Purge::Keep(50)).unwrap();
            fill(stream, 100, 3);
        }
    }
}
