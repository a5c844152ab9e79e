//! Damage is reported where it is and never served; a torn tail is trimmed.

use std::path::Path;
use std::time::{Duration, Instant};

use super::rig::{Rig, SMALL, append_next, fill, read_all, segment_paths};
use super::simulated::{Image, Simulated};
use crate::stream::store::checkpoint::CHECKPOINT;
use crate::stream::store::error::Remedy;
use crate::stream::store::files::Files;
use crate::stream::store::frame::{FRAME_HEADER_BYTES, SEGMENT_HEADER_BYTES};
use crate::stream::store::{Error, Filter, Limits, Purge, Stream};

fn edited(image: Image, edit: impl FnOnce(&Simulated)) -> Image {
    let disk = Simulated::new(image, 0);
    edit(&disk);
    disk.state().image.clone()
}

fn flip(disk: &Simulated, path: &Path, offset: u64) {
    let mut byte = [0];
    assert_eq!(disk.read(path, offset, &mut byte).unwrap(), 1);
    disk.write(path, offset, &[byte[0] ^ 1 << (offset % 8)]).unwrap();
}

/// Checks that the error names the frame that holds `offset`. No frame here is longer than 400.
#[track_caller]
fn assert_damaged(error: Option<Error>, file: &Path, offset: u64) {
    let Some(Error::Damaged { path, offset: reported, .. }) = error else {
        panic!("{offset}: {error:?}")
    };
    assert_eq!(path, file);
    assert!((reported..reported + 400).contains(&offset), "{reported} for {offset}");
}

#[track_caller]
fn assert_missing(image: Image, file: &Path) {
    let error = Rig::open(image).err();
    assert!(matches!(&error, Some(Error::Missing { path, .. }) if path == file), "{error:?}");
}

/// A closed stream of 100 messages, reopened with damage in the middle of its first segment.
fn with_damage(limits: Limits) -> (Rig, Stream) {
    let (rig, mut stream) = Rig::new(limits);
    fill(&mut stream, 100, 3);
    stream.close().unwrap();
    flip(&rig.disk, &segment_paths(&stream)[0], 1000);
    let (rig, mut streams) = Rig::open(rig.image()).unwrap();
    (rig, streams.remove(0))
}

#[test]
fn any_flipped_bit_in_a_synced_log_stops_recovery_and_changes_no_file() {
    let (rig, stream) = Rig::filled(35);
    let paths = segment_paths(&stream);
    assert_eq!(paths.len(), 2);
    for (index, path) in paths.iter().enumerate() {
        // The first header is before the checkpoint, and the last frame only notes a sync.
        let length = rig.disk.length(path).unwrap();
        for offset in [SEGMENT_HEADER_BYTES as u64..length, 0..length - FRAME_HEADER_BYTES as u64]
            [index]
            .clone()
        {
            let disk = Simulated::new(edited(rig.image(), |disk| flip(disk, path, offset)), 0);
            let opened = Rig::open_with(disk.clone(), SMALL, Duration::ZERO);
            assert_damaged(opened.err(), path, offset);
            assert!(paths.iter().all(|path| disk.length(path).ok() == rig.disk.length(path).ok()));
        }
    }
}

#[test]
fn damage_behind_the_checkpoint_is_reported_when_read_and_the_rest_is_served() {
    let (rig, mut stream) = Rig::filled(100);
    stream.close().unwrap();
    let (path, segment) = (&segment_paths(&stream)[1], &stream.log.segments[1]);
    for offset in (0..u64::from(segment.blocks.last().unwrap().offset) - 50).step_by(7) {
        let (_rig, mut streams) =
            Rig::open(edited(rig.image(), |disk| flip(disk, path, offset))).unwrap();
        let (seqs, outcome) = read_all(&mut streams[0]);
        if outcome.is_ok() {
            // The damage is in a frame that has no message in or after it in its block.
            assert!(seqs.into_iter().eq(1..=100));
            continue;
        }
        assert_damaged(outcome.err(), path, offset);
        let next = seqs.len() as u64 + 1;
        assert!(seqs.into_iter().eq(1..next));
        assert_damaged(streams[0].get(next).err(), path, offset);
        assert!((next + 10..=100).all(|seq| streams[0].get(seq).unwrap().is_some()));
    }
}

#[test]
fn a_tail_cut_anywhere_is_trimmed_to_whole_frames() {
    let (rig, mut stream) = Rig::filled(5);
    let path = &segment_paths(&stream)[0];
    let synced = rig.disk.length(path).unwrap();
    let mut ends = Vec::new();
    for _ in 0..3 {
        append_next(&mut stream, 3).unwrap();
        stream.commit(Instant::now()).unwrap();
        ends.push(rig.disk.length(path).unwrap());
    }
    for length in synced..=ends[2] {
        let image = edited(rig.image(), |disk| disk.truncate(path, length).unwrap());
        let (rig, mut streams) = Rig::open(image).unwrap();
        let kept = 5 + ends.iter().filter(|end| **end <= length).count() as u64;
        fill(&mut streams[0], 2, 3);
        let (_rig, mut streams) = Rig::open(rig.image()).unwrap();
        assert!(read_all(&mut streams[0]).0.into_iter().eq(1..=kept + 2));
    }
}

#[test]
fn a_missing_or_shortened_segment_is_damage() {
    let (rig, mut stream) = Rig::filled(100);
    let (path, killed) = (&segment_paths(&stream)[1], rig.image());
    stream.close().unwrap();
    for image in [killed, rig.image()] {
        let without = edited(image.clone(), |disk| disk.remove(path).unwrap());
        assert_missing(without, path);
        let shortened = edited(image, |disk| disk.truncate(path, 700).unwrap());
        assert_damaged(Rig::open(shortened).err(), path, 700);
    }
}

#[test]
fn a_log_that_has_lost_a_synced_end_is_damage() {
    let (rig, stream) = Rig::filled(35);
    let path = &segment_paths(&stream)[1];
    assert_missing(edited(rig.image(), |disk| disk.remove(path).unwrap()), path);
    for length in 0..stream.log.synced.offset().into() {
        let shortened = edited(rig.image(), |disk| disk.truncate(path, length).unwrap());
        assert_damaged(Rig::open(shortened).err(), path, length);
    }
}

#[test]
fn the_remedy_for_a_short_segment_depends_on_whether_the_log_went_on() {
    let (rig, mut stream) = Rig::filled(10);
    stream.close().unwrap();
    let (path, length) = (&segment_paths(&stream)[0], stream.log.synced.offset());
    for wanted in [Remedy::Pad { length, end_seq: 11 }, Remedy::Truncate(length)] {
        let error = Rig::open(edited(rig.image(), |disk| disk.truncate(path, 99).unwrap())).err();
        assert!(
            matches!(error, Some(Error::Damaged { remedy, .. }) if remedy == wanted),
            "{error:?}"
        );
        fill(&mut stream, 1, 3);
    }
}

#[test]
fn the_purge_that_is_advised_passes_all_of_a_segments_damage() {
    let (rig, mut stream) = Rig::filled(100);
    let path = &segment_paths(&stream)[0];
    [100, 700, 1200].into_iter().for_each(|offset| flip(&rig.disk, path, offset));
    stream.close().unwrap();
    let (_rig, mut streams) = Rig::open(rig.image()).unwrap();
    let segment = &stream.log.segments[0];
    let error = stream.log.directory.read_blocks(segment, segment.seal_offset).err();
    let Some(Error::Damaged { remedy: Remedy::Purge(seq), .. }) = error else {
        panic!("{error:?}")
    };
    assert!(seq < segment.end_seq);
    streams[0].purge(Filter::ALL, Purge::Below(seq)).unwrap();
    assert!(read_all(&mut streams[0]).0.into_iter().eq(seq..=100));
}

#[test]
fn no_purge_is_advised_for_damage_that_stops_the_start() {
    let (rig, mut stream) = Rig::filled(100);
    stream.close().unwrap();
    stream.purge(&Filter::new(["s.1"]), Purge::All).unwrap();
    stream.commit(Instant::now()).unwrap();
    flip(&rig.disk, &segment_paths(&stream)[0], 1000);
    let error = Rig::open(rig.image()).err();
    assert!(matches!(error, Some(Error::Damaged { remedy: Remedy::Restore, .. })), "{error:?}");
}

#[test]
fn a_purge_passes_a_bad_sector() {
    let (rig, mut stream) = Rig::filled(100);
    rig.disk.state().bad_sector = Some((segment_paths(&stream).remove(0), 700));
    assert!(matches!(read_all(&mut stream).1, Err(Error::Io { .. })));
    assert_eq!(stream.purge(Filter::ALL, Purge::Below(22)).unwrap(), 21);
    assert!(read_all(&mut stream).0.into_iter().eq(22..=100));
}

#[test]
fn a_damaged_watermark_costs_nothing() {
    let (rig, stream) = Rig::filled(10);
    let file = stream.log.directory.path.join("synced");
    for offset in 0..rig.disk.length(&file).unwrap() {
        let image = edited(rig.image(), |disk| flip(disk, &file, offset));
        assert_eq!(Rig::open(image).unwrap().1[0].totals().messages, 10);
    }
}

#[test]
fn any_flipped_bit_in_a_checkpoint_is_refused() {
    let (rig, mut stream) = Rig::filled(10);
    stream.close().unwrap();
    let file = stream.log.directory.path.join(CHECKPOINT);
    for offset in 0..rig.disk.length(&file).unwrap() {
        match Rig::open(edited(rig.image(), |disk| flip(disk, &file, offset))).err() {
            Some(Error::NewerFormat { .. }) => assert!((8..12).contains(&offset)),
            // The version has become an earlier one, which the rest does not fit.
            error if offset == 8 => assert!(matches!(error, Some(Error::Damaged { .. }))),
            error => assert_damaged(error, &file, offset),
        }
    }
    assert_missing(edited(rig.image(), |disk| disk.remove(&file).unwrap()), &file);
}

#[test]
fn a_damaged_summary_costs_no_message() {
    let (rig, mut stream) = Rig::new(Limits::default());
    fill(&mut stream, 100, 2);
    flip(&rig.disk, &segment_paths(&stream)[1], u64::from(stream.log.segments[1].length) - 1);
    assert_eq!(stream.count_from(&Filter::new(["s.0"]), 11).unwrap(), 45);
    assert_eq!(stream.purge(Filter::ALL, Purge::Below(90)).unwrap(), 89);
}

#[test]
fn limits_stop_at_damage_until_it_is_purged() {
    // In the damaged segment, and in a later one.
    for first in [22, 61] {
        let (rig, mut stream) =
            with_damage(Limits { max_messages: Some(100), ..Limits::default() });
        let path = &segment_paths(&stream)[0];
        assert_damaged((0..30).find_map(|_| append_next(&mut stream, 3).err()), path, 1000);

        stream.purge(Filter::ALL, Purge::Below(first)).unwrap();
        fill(&mut stream, 2, 3);
        let last = stream.totals().last_seq;
        for mut stream in [stream, Rig::open(rig.image()).unwrap().1.remove(0)] {
            assert!(read_all(&mut stream).0.into_iter().eq(first..=last));
            assert_eq!(
                (stream.totals().messages, stream.totals().bytes % 73),
                (last + 1 - first, 0)
            );
            assert_eq!(stream.count_from(&Filter::new(["s.0"]), 0).unwrap(), last / 3 - first / 3);
        }
    }
}

#[test]
fn a_trimmed_frame_does_not_come_back_after_a_second_power_cut() {
    let write = |stream: &mut Stream| {
        append_next(stream, 3).unwrap();
        stream.commit(Instant::now()).unwrap();
    };
    for seed in 0..100 {
        let (rig, mut stream) = Rig::new(Limits::default());
        (0..2).for_each(|_| write(&mut stream));
        let path = &segment_paths(&stream)[0];
        flip(&rig.disk, path, 70);
        rig.disk.sync(path).unwrap();
        let (rig, mut streams) = Rig::open(rig.image()).unwrap();
        write(&mut streams[0]);
        let mut image = rig.image();
        image.cut_power(&mut fastrand::Rng::with_seed(seed));
        assert!(Rig::open(image).unwrap().1[0].totals().last_seq <= 1, "seed {seed}");
    }
}

#[test]
fn damage_expires_with_what_follows_it() {
    let (_rig, mut stream) =
        with_damage(Limits { max_age: Some(Duration::from_nanos(1000)), ..Limits::default() });
    let mut expiries = 0;
    while let Some(time) = stream.next_expiry() {
        // It may fail once, but then it must not ask to be called again at once.
        let _ = stream.expire(time);
        expiries += 1;
        assert!(expiries <= 100);
    }
    assert_eq!(stream.totals().messages, 0);
}

#[test]
fn compaction_leaves_a_damaged_segment_as_it_is() {
    let (rig, mut stream) = Rig::filled(100);
    (2..25).for_each(|seq| assert!(stream.remove(seq).unwrap()));
    let path = &segment_paths(&stream)[0];
    flip(&rig.disk, path, 100);
    stream.close().unwrap();
    let (_rig, mut streams) = Rig::open(rig.image()).unwrap();
    assert_damaged(streams[0].get(1).err(), path, 100);
}
