//! The real `src/history`, with chunks of one or two records.

#[path = "../../src/history/chunks.rs"]
mod chunks;
#[path = "../../src/history/cursor.rs"]
mod cursor;
#[path = "../../src/history/reader.rs"]
mod reader;
#[path = "../../src/history/record.rs"]
mod record;
#[path = "../../src/history/writer.rs"]
mod writer;

use std::sync::Arc;
use std::time::Duration;

use chunks::{History, Retention};
use cursor::{Cursor, Item};
use loom::thread;
use record::{Fields, Record};
use writer::Writer;

use crate::model;
use crate::sys::clock::Time;

fn history(records_each: usize) -> Arc<History> {
    let retention =
        Retention { age: Duration::from_secs(1), chunks: 2, chunk_bytes: 32 * records_each };
    Arc::new(History::new(retention, 2).unwrap())
}

/// Returns whether there was room.
fn append(writer: &mut Writer, number: u8) -> bool {
    let fields = Fields { label: &[number; 2], reply: b"", headers: b"", payload: &[number; 8] };
    let is_appended = writer.append(Record::Message(fields), 0).is_some();
    writer.set_routed(Cursor::at(writer.end()));
    writer.commit();
    is_appended
}

/// Returns the numbers for which there was room.
fn write(history: &Arc<History>, track: usize, numbers: &[u8]) -> Vec<u8> {
    let mut writer = Writer::new(Arc::clone(history), track);
    numbers.iter().copied().filter(|&number| append(&mut writer, number)).collect()
}

#[derive(Default)]
struct Reader {
    cursor: u64,
    /// An overrun gives `None`.
    seen: Vec<Option<u8>>,
}

impl Reader {
    /// Reads one chunk of track 0. Returns `false` at the head.
    fn read(&mut self, history: &History) -> bool {
        match history.read(0, Cursor::at(self.cursor)) {
            Ok(None) => return false,
            Err(overrun) => {
                self.cursor = overrun.resume_at;
                self.seen.push(None);
            }
            Ok(Some(pinned)) => {
                for entry in pinned.entries() {
                    let Item::Message(fields, _) = entry.item else { unreachable!() };
                    assert_eq!(fields.payload, [fields.label[0]; 8]);
                    self.seen.push(Some(fields.label[0]));
                    self.cursor = entry.end;
                }
            }
        }
        true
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

/// Runs `beside` while another thread writes track 0, and then checks what is left of that.
fn race(records_each: usize, numbers: &'static [u8], beside: fn(&Arc<History>, &mut Reader)) {
    model(move || {
        let (history, mut reader) = (history(records_each), Reader::default());
        let shared = Arc::clone(&history);
        let writer = thread::spawn(move || write(&shared, 0, numbers));
        beside(&history, &mut reader);
        let written = writer.join().unwrap();
        while reader.read(&history) {}
        check(&reader.seen, &written);
    });
}

#[test]
fn a_reader_is_overrun_and_never_torn_when_its_chunk_is_taken() {
    race(1, &[1, 2, 3], |history, reader| _ = reader.read(history));
}

#[test]
fn a_reader_shares_a_chunk_with_its_writer() {
    race(2, &[1, 2, 3], |history, reader| _ = reader.read(history) && reader.read(history));
}

#[test]
fn writers_take_each_others_chunks_but_never_one_in_use() {
    race(2, &[1, 2], |history, _| {
        let mut writer = Writer::new(Arc::clone(history), 1);
        // By now the other's chunk has expired, and so is the first choice.
        writer.set_time(Time(u64::MAX / 2));
        assert!(append(&mut writer, 11));
    });
}

#[test]
fn memory_is_released_only_when_nobody_is_at_it() {
    race(2, &[1, 2], |history, _| _ = history.release_expired(Time(u64::MAX / 2)));
}
