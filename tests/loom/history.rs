//! The real `src/history`, with chunks so small that two records fill one.

#[path = "../../src/history/chunks.rs"]
mod chunks;
#[path = "../../src/history/reader.rs"]
mod reader;
#[path = "../../src/history/record.rs"]
mod record;
#[path = "../../src/history/writer.rs"]
mod writer;

use std::sync::Arc;
use std::time::Duration;

use chunks::{History, Retention};
use loom::thread;
use record::{Fields, Record};
use writer::Writer;

use crate::model;
use crate::sys::clock::Time;

fn history(chunks: usize, tracks: usize) -> Arc<History> {
    let retention = Retention { age: Duration::from_secs(1), chunks, chunk_bytes: 64 };
    Arc::new(History::new(retention, tracks).unwrap())
}

/// Commits each number in turn, and returns those for which there was room.
fn write(history: &Arc<History>, track: usize, numbers: &[u8]) -> Vec<u8> {
    let mut writer = Writer::new(Arc::clone(history), track);
    let append = |&number: &u8| {
        let fields = Fields { label: &[number; 4], headers: b"", payload: &[number; 8] };
        let is_appended = writer.append(Record::Message(fields), 0).is_some();
        writer.set_routed(writer.end());
        writer.commit();
        is_appended
    };
    numbers.iter().copied().filter(append).collect()
}

/// Reads track 0 to its head. An overrun gives `None`.
fn read(history: &History, cursor: &mut u64, seen: &mut Vec<Option<u8>>) {
    loop {
        match history.read(0, *cursor) {
            Ok(None) => return,
            Err(overrun) => (*cursor, ()) = (overrun.resume_at, seen.push(None)),
            Ok(Some(pinned)) => {
                for entry in pinned.entries() {
                    let Record::Message(fields) = entry.record else { unreachable!() };
                    assert_eq!(fields.payload, [fields.label[0]; 8]);
                    seen.push(Some(fields.label[0]));
                    *cursor = entry.end;
                }
            }
        }
    }
}

/// What was written comes once and in order, unless an overrun stands in its place.
fn check(seen: &[Option<u8>], written: &[u8]) {
    let (mut rest, mut was_overrun) = (written, false);
    for &number in seen {
        if let Some(number) = number {
            let skipped = rest.iter().position(|&it| it == number).expect("it is new");
            assert!(skipped == 0 || was_overrun, "{seen:?} of {written:?}");
            rest = &rest[skipped + 1..];
        }
        was_overrun = number.is_none();
    }
    assert!(rest.is_empty() || was_overrun, "{seen:?} of {written:?}");
}

/// Runs `others` beside a writer of track 0, and checks what a reader finds meanwhile and after.
fn race(chunks: usize, numbers: &'static [u8], others: fn(&Arc<History>), reads_meanwhile: bool) {
    model(move || {
        let (history, mut cursor, mut seen) = (history(chunks, 2), 0, Vec::new());
        let shared = Arc::clone(&history);
        let writer = thread::spawn(move || write(&shared, 0, numbers));
        others(&history);
        if reads_meanwhile {
            read(&history, &mut cursor, &mut seen);
        }
        let written = writer.join().unwrap();
        read(&history, &mut cursor, &mut seen);
        check(&seen, &written);
    });
}

#[test]
fn a_reader_is_overrun_and_never_torn_while_the_writer_goes_round() {
    race(2, &[1, 2, 3, 4, 5, 6, 7], |_| {}, true);
}

#[test]
fn writers_take_each_others_chunks_but_never_one_in_use() {
    race(2, &[1, 2, 3], |history| _ = write(history, 1, &[11, 12, 13]), false);
}

#[test]
fn memory_is_released_only_when_nobody_is_at_it() {
    race(2, &[1, 2, 3], |history| _ = history.release_expired(Time(u64::MAX / 2)), true);
}
