//! Files whose checksums are good, and whose contents cannot be true.

use super::rig::{Rig, read_all};
use crate::stream::store::checkpoint::CHECKPOINT;
use crate::stream::store::record::Record;
use crate::stream::store::subjects::Subject;
use crate::stream::store::{Error, Filter, Lsn, Purge, Result, Stream};

type Fault = fn(&mut Stream);

/// A stream of 100 messages on 3 subjects, reopened from a checkpoint that was written after
/// `fault`.
fn checkpointed(fault: Fault) -> Result<(Rig, Stream)> {
    let (rig, mut stream) = Rig::filled(100);
    stream.close().unwrap();
    fault(&mut stream);
    let directory = &stream.log.directory;
    directory
        .volume
        .replace(&directory.path.join(CHECKPOINT), &stream.encode_checkpoint())
        .unwrap();
    Rig::open(rig.image()).map(|(rig, mut streams)| (rig, streams.remove(0)))
}

fn subject<'a>(stream: &'a mut Stream, name: &str) -> &'a mut Subject {
    let id = stream.subjects.find(name.as_bytes()).unwrap();
    &mut stream.subjects[id]
}

#[track_caller]
fn assert_damaged<T>(outcome: Result<T>, suffix: &str) {
    let error = outcome.err();
    let is_named = |path: &std::path::Path| path.to_str().unwrap().ends_with(suffix);
    assert!(matches!(&error, Some(Error::Damaged { path, .. }) if is_named(path)), "{error:?}");
}

#[test]
fn a_checkpoint_that_contradicts_itself_is_refused() {
    assert_eq!(checkpointed(|_| {}).unwrap().1.totals().messages, 100);
    let faults: [Fault; _] = [
        |it| it.log.first_seq = 0,
        |it| it.log.first_seq = 102,
        |it| it.log.active_mut().end_seq = u64::MAX,
        |it| it.log.segments.swap(0, 1),
        |it| it.log.segments[0].end_seq += 1,
        |it| it.log.segments[0].live -= 1,
        |it| it.log.segments[0].live_bytes = u64::MAX,
        |it| it.log.segments[0].seal_offset = u32::MAX,
        |it| it.log.segments[0].blocks[0].seq = 0,
        |it| it.log.segments[0].blocks[1].seq = 99,
        |it| it.log.segments[0].blocks[1].offset = u32::MAX,
        |it| subject(it, "s.1").count += 1,
        |it| subject(it, "s.1").active_count += 1,
        |it| subject(it, "s.1").last.seq = u64::MAX,
        |it| subject(it, "s.1").unseen_seq = u64::MAX,
        |it| subject(it, "s.1").name = b"s.2"[..].into(),
    ];
    for (index, fault) in faults.into_iter().enumerate() {
        println!("fault {index}");
        assert_damaged(checkpointed(fault), CHECKPOINT);
    }
}

#[test]
fn counts_that_the_segments_do_not_bear_out_fail_a_removal() {
    let (_rig, mut stream) = checkpointed(|it| it.log.active_mut().live_bytes = 1).unwrap();
    assert_damaged(stream.remove(100), CHECKPOINT);
    assert_eq!(stream.totals().messages, 100);

    let (_rig, mut stream) = checkpointed(|it| {
        subject(it, "s.1").count -= 30;
        subject(it, "s.2").count += 30;
    })
    .unwrap();
    assert_damaged(stream.purge(Filter::ALL, Purge::Below(90)), CHECKPOINT);
}

#[test]
fn a_segment_that_is_fuller_than_its_count_is_not_compacted_for_ever() {
    let (_rig, mut stream) = checkpointed(|it| it.log.segments[1].live_bytes = 1).unwrap();
    stream.sync().unwrap();
    assert!(stream.log.segments[1].is_damaged);
    assert_eq!(read_all(&mut stream).0, Vec::from_iter(1..=100));
}

#[test]
fn a_frame_that_cannot_follow_the_others_stops_recovery() {
    let faults: [Fault; _] = [
        |it| it.log.push(&Record::Remove { seq: 11, size: 73, subject: b"s.1", erases: false }),
        |it| it.log.push(&Record::Remove { seq: 0, size: 73, subject: b"s.1", erases: false }),
        |it| {
            it.log.push(&Record::Remove { seq: 4, size: u32::MAX, subject: b"s.1", erases: false })
        },
        |it| it.log.push_synced(Lsn::new(1, u32::MAX)),
    ];
    for fault in faults {
        let (rig, mut stream) = Rig::filled(10);
        fault(&mut stream);
        stream.log.flush().unwrap();
        assert_damaged(Rig::open(rig.image()), ".seg");
    }
}
