//! What is left of an erased message, whenever the power is cut.

use std::time::Instant;

use fastrand::Rng;

use super::rig::{Rig, fill, payload, read_all, segment_paths};
use super::simulated::Image;
use crate::stream::store::files::Files;
use crate::stream::store::{Filter, Limits, Purge, Stream};

const SUBJECT: &[u8] = b"secret.subject";
const HEADERS: &[u8] = b"NATS/1.0\r\nNats-Msg-Id: secret id\r\n\r\n";
const PAYLOAD: &[u8] = b"secret payload";

/// Leaves the subject in dead messages, removals, a purge, seals and a checkpoint. Returns the
/// sequence of its only live message, which has `later` after it.
fn history(later: u64) -> (Rig, Stream, u64) {
    let (rig, mut stream) = Rig::new(Limits::default());
    for round in 0..3 {
        let seq = stream.append(SUBJECT, b"", b"earlier", 0).unwrap();
        fill(&mut stream, 40, 3);
        match round {
            0 => drop(stream.purge(&Filter::new([SUBJECT]), Purge::All).unwrap()),
            _ => drop(stream.remove(seq).unwrap()),
        }
    }
    let seq = stream.append(SUBJECT, HEADERS, PAYLOAD, 0).unwrap();
    stream.close().unwrap();
    fill(&mut stream, later, 3);
    (rig, stream, seq)
}

#[track_caller]
fn assert_erased(image: &Image, rng: &mut Rng) {
    let mut cut = image.clone();
    cut.cut_power(rng);
    assert!(!image.has(b"secret") && !cut.has(b"secret"));
}

#[test]
fn a_power_cut_at_any_point_leaves_a_message_whole_or_erased() {
    for later in [0, 3, 60] {
        let (mut crash_after, mut outcomes) = (0, [0; 2]);
        loop {
            let (rig, mut stream, seq) = history(later);
            rig.disk.state().crash_after = Some(crash_after);
            assert!(stream.erase(seq).unwrap());
            let lsn = stream.lsn();
            assert!(!stream.is_erased(lsn));
            stream.sync().unwrap();
            assert!(stream.is_erased(lsn));
            let others = read_all(&mut stream).0;
            assert_eq!(others.len() as u64, 120 + later);
            let crashed = rig.disk.state().crashed.take();
            for seed in 0..12 {
                let rng = &mut Rng::with_seed(seed);
                assert_erased(&rig.image(), rng);
                let mut image = crashed.clone().unwrap_or_else(|| rig.image());
                image.cut_power(rng);
                let (rig, mut streams) = Rig::open(image).unwrap();
                let stream = &mut streams[0];
                let kept = stream.get(seq).unwrap().map(|it| [it.subject, it.headers, it.payload]);
                assert!(kept.is_none_or(|kept| kept == [SUBJECT, HEADERS, PAYLOAD]));
                outcomes[usize::from(kept.is_some())] += 1;
                if stream.erase(seq).unwrap() {
                    assert!(crashed.is_some());
                    stream.sync().unwrap();
                }
                assert_erased(&rig.image(), rng);
                assert_eq!(read_all(stream).0, others);
                assert_eq!(stream.seq_of_id(stream.digest(b"secret id").unwrap()), Some(seq));
            }
            if crashed.is_none() {
                break;
            }
            crash_after += 1;
        }
        assert!(crash_after > 20 && !outcomes.contains(&0), "{crash_after} {outcomes:?}");
    }
}

#[test]
fn a_subject_goes_with_the_last_message_that_has_it() {
    let (rig, mut stream, first) = history(60);
    let last = stream.append(SUBJECT, b"", b"later", 0).unwrap();
    let other = stream.append(b"other", b"", b"", 0).unwrap();
    for seq in [first, other] {
        stream.erase(seq).unwrap();
        stream.sync().unwrap();
    }
    assert!(!rig.image().has(PAYLOAD) && !rig.image().has(b"secret id"));
    assert_eq!(stream.get(last).unwrap().unwrap().subject, SUBJECT);
    stream.erase(last).unwrap();
    stream.sync().unwrap();
    assert_erased(&rig.image(), &mut Rng::with_seed(0));
}

#[test]
fn a_copy_that_a_failed_compaction_left_goes_too() {
    let (rig, mut stream, seq) = history(60);
    let stray = stream.log.directory.path.join("0000000001-7.seg");
    rig.disk.write(&stray, 0, PAYLOAD).unwrap();
    stream.erase(seq).unwrap();
    stream.sync().unwrap();
    assert_erased(&rig.image(), &mut Rng::with_seed(0));
}

#[test]
fn a_full_disk_does_not_stop_it() {
    let (rig, mut stream, seq) = history(60);
    let used_bytes = rig.image().used_bytes();
    rig.disk.state().capacity = Some(used_bytes);
    stream.erase(seq).unwrap();
    stream.sync().unwrap();
    assert_erased(&rig.image(), &mut Rng::with_seed(0));
}

#[test]
fn damage_stops_it_only_in_the_messages_own_block() {
    let (rig, mut stream, seq) = history(60);
    stream.erase(seq).unwrap();
    let (lsn, index) = (stream.lsn(), stream.log.segment_of(seq));
    let segment = &stream.log.segments[index];
    let offset = segment.blocks[segment.block_of(seq)].offset.max(32);
    rig.disk.state().bad_sector = Some((segment_paths(&stream)[index].clone(), offset.into()));
    stream.sync().unwrap();
    assert!(stream.cannot_erase() && !stream.is_erased(lsn));

    let last_block = stream.log.segments[0].last_block_offset() - 1;
    rig.disk.state().bad_sector = Some((segment_paths(&stream)[0].clone(), last_block.into()));
    stream.commit(stream.deadline().unwrap()).unwrap();
    stream.sync().unwrap();
    assert!(!stream.cannot_erase() && stream.is_erased(lsn) && !rig.image().has(PAYLOAD));
}

#[test]
fn it_reads_little_of_a_long_stream_and_nothing_on_the_callers_thread() {
    let (rig, mut stream) = Rig::new(Limits::default());
    fill(&mut stream, 3000, u64::MAX);
    for seq in (1001..3000).step_by(100) {
        stream.erase(seq).unwrap();
        let (lsn, before) = (stream.lsn(), rig.disk.state().read_bytes);
        while !stream.is_erased(lsn) {
            let costs = || {
                let disk = rig.disk.state();
                (disk.read_bytes, disk.syncs)
            };
            let earlier = costs();
            stream.commit(Instant::now()).unwrap();
            assert_eq!(costs(), earlier);
            rig.run_syncs();
            rig.run_maintenance();
        }
        assert!(rig.disk.state().read_bytes - before < 8000);
        assert!(!rig.image().has(&payload(seq)));
    }
}
