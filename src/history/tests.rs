use std::sync::Arc;
use std::time::Duration;

use super::*;
use crate::sys::clock::Time;

const AGE: Duration = Duration::from_secs(30);

fn history(chunks: usize, tracks: usize) -> Arc<History> {
    Arc::new(History::new(Retention { age: AGE, chunks, chunk_bytes: 4096 }, tracks).unwrap())
}

fn at(seconds: u64) -> Time {
    Time(0) + Duration::from_secs(seconds)
}

/// A message whose payload follows from its number.
fn append(writer: &mut Writer, number: u64) -> bool {
    let payload = vec![number as u8; number as usize * 37 % 900];
    let fields =
        Fields { label: &number.to_ne_bytes(), reply: b"r", headers: b"h", payload: &payload };
    writer.append(Record::Message(fields), 7).is_some()
}

fn commit_all(writer: &mut Writer) {
    writer.set_routed(Cursor::at(writer.end()));
    writer.commit();
}

/// Reads to the head. An overrun gives `None`.
fn read(history: &History, track: Track, cursor: &mut Offset, seen: &mut Vec<Option<u64>>) {
    loop {
        match history.read(track, Cursor::at(*cursor)) {
            Ok(None) => return,
            Err(Overrun { resume_at }) => {
                *cursor = resume_at;
                seen.push(None);
            }
            Ok(Some(pinned)) => {
                for entry in pinned.entries() {
                    *cursor = entry.end;
                    let Item::Message(Fields { label, payload, .. }, _) = entry.item else {
                        continue;
                    };
                    let number = u64::from_ne_bytes(label.try_into().unwrap());
                    assert_eq!(payload, vec![number as u8; number as usize * 37 % 900]);
                    seen.push(Some(number));
                }
            }
        }
    }
}

/// Every number comes once and in order, unless an overrun stands in its place.
#[track_caller]
fn check(seen: &[Option<u64>], count: u64) {
    let (mut next, mut was_overrun) = (0, false);
    for number in seen.iter().copied().chain([Some(count)]) {
        if let Some(number) = number {
            assert!(number == next || number > next && was_overrun, "{number} came for {next}");
            next = number + 1;
        }
        was_overrun = number.is_none();
    }
}

#[test]
fn a_reader_gets_every_record_or_learns_that_it_was_overrun() {
    let mut overruns = 0;
    for seed in 0..100 {
        let (mut random, history) = (fastrand::Rng::with_seed(seed), history(8, 3));
        let track = |track| (Writer::new(history.clone(), track), 0, 0, Vec::new());
        let mut tracks = [0, 1, 2].map(track);
        for step in 0..600 {
            let (writer, count, cursor, seen) = &mut tracks[random.usize(..3)];
            writer.set_time(at(step));
            match random.u8(..40) {
                0 => read(&history, writer.track(), cursor, seen),
                1 => _ = history.release_expired(at(step)),
                2..10 => commit_all(writer),
                10..14 => {
                    let some = writer.backlog(7).take(random.usize(..5)).last().map(|it| it.end);
                    some.into_iter().for_each(|end| writer.set_routed(Cursor::at(end)));
                    writer.commit();
                }
                _ => *count += u64::from(append(writer, *count)),
            }
        }
        for (writer, count, cursor, seen) in &mut tracks {
            commit_all(writer);
            read(&history, writer.track(), cursor, seen);
            check(seen, *count);
            overruns += seen.iter().filter(|number| number.is_none()).count();
        }
    }
    assert!(overruns > 0);
}

#[test]
fn readers_on_other_threads_never_see_a_record_change() {
    const COUNT: u64 = 20_000;
    let history = history(4, 1);
    std::thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| {
                let (mut cursor, mut seen) = (0, Vec::new());
                while seen.last() != Some(&Some(COUNT - 1)) {
                    read(&history, 0, &mut cursor, &mut seen);
                    std::thread::yield_now();
                }
                check(&seen, COUNT);
            });
        }
        let mut writer = Writer::new(history.clone(), 0);
        for number in 0..COUNT {
            assert!(append(&mut writer, number), "two readers cannot pin every chunk");
            commit_all(&mut writer);
        }
    });
}

#[test]
fn a_cursor_gives_each_message_its_position_wherever_it_begins() {
    let history = history(64, 1);
    let mut writer = Writer::new(history.clone(), 0);
    for number in 0..200 {
        writer.set_numbering(&[b'a' + (number / 20) as u8]);
        if number % 10 == 0 {
            writer.set_stamp(Stamp {
                sequence: number,
                received_ns: number / 10,
                ..Stamp::default()
            });
        }
        if number % 31 == 3 {
            writer.skip_message()
        } else {
            assert!(append(&mut writer, number))
        }
        commit_all(&mut writer);
    }
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..20 {
        let (mut cursor, mut next) = (Cursor::default(), 0);
        while let Some(pinned) = history.read(0, cursor).unwrap() {
            let mut entries = pinned.entries();
            for entry in entries.by_ref().take(random.usize(1..6)) {
                if let Item::Message(Fields { label, .. }, origin) = entry.item {
                    assert_eq!(label, u64::to_ne_bytes(next));
                    let numbering = [b'a' + (next / 20) as u8];
                    assert_eq!((origin.numbering, origin.sequence), (&numbering[..], next));
                    assert_eq!(origin.received_ns, next / 10);
                } else {
                    assert!(matches!(entry.item, Item::Hole) && next % 31 == 3);
                }
                next += 1;
            }
            let end = entries.cursor();
            let ways = [end, cursor.moved_to(end.offset()), Cursor::at(end.offset())];
            cursor = ways[random.usize(..3)];
        }
        assert_eq!(next, 200);
    }
}

#[test]
fn it_takes_only_the_memory_that_its_age_needs_and_gives_that_back() {
    let history = history(64, 1);
    let mut writer = Writer::new(history.clone(), 0);
    for second in 0..1000 {
        writer.set_time(at(second));
        assert!(append(&mut writer, 10));
        commit_all(&mut writer);
    }
    // A chunk takes ten seconds' messages.
    assert_eq!(history.bytes_in_use(), 4 * 4096);
    let mut seen = Vec::new();
    read(&history, 0, &mut 0, &mut seen);
    assert!(seen.iter().flatten().count() >= 30);

    assert!(history.release_expired(at(1015)).is_some_and(|due| due > at(1015)));
    assert_eq!(history.bytes_in_use(), 2 * 4096);
    assert_eq!((history.release_expired(at(1031)), history.bytes_in_use()), (None, 0));
    assert!(append(&mut writer, 10));
}

#[test]
fn a_backlog_is_never_overwritten_and_leaves_half_to_the_others() {
    let history = history(8, 2);
    let [mut behind, mut other] = [0, 1].map(|track| Writer::new(history.clone(), track));
    let count = (0..).take_while(|&number| append(&mut behind, number)).count() as u64;
    assert_eq!(history.bytes_in_use(), 4 * 4096);
    for number in 0..1000 {
        assert!(append(&mut other, number));
        commit_all(&mut other);
    }
    commit_all(&mut behind);
    let mut seen = Vec::new();
    read(&history, 0, &mut 0, &mut seen);
    assert_eq!(seen, (0..count).map(Some).collect::<Vec<_>>());
}
