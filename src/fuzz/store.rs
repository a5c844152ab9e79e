//! The input is a byte that picks a store, and then edits of five bytes each to its files.
//!
//! If the first byte is odd the checksums are made good again, as after a bug in what wrote the
//! store, or an edit by hand.

use std::collections::BTreeSet;
use std::sync::LazyLock;
use std::time::Duration;

use super::service::Service;
use super::take;
use crate::stream::store::tests::{Edit, EditableDisk};
use crate::stream::store::{Cursor, Filter, Message, Stream, Totals};

const EDITS_MAX: usize = 8;

/// The stream's limits, and whether the server was stopped rather than killed.
const HISTORIES: [(&str, bool); 4] = [
    ("", true),
    ("", false),
    (r#","max_msgs_per_subject":9,"max_age":90000000000"#, true),
    (r#","max_msgs":60,"max_bytes":9000,"discard":"new","retention":"workqueue""#, false),
];

/// It reads and removes in every way that there is.
const LATER_USE: &str = r#"$JS.API.STREAM.INFO.S {"subjects_filter":">","deleted_details":true}
$JS.API.CONSUMER.INFO.S.C
$JS.API.CONSUMER.MSG.NEXT.S.C 5
$JS.API.STREAM.MSG.GET.S {"last_by_subj":"s.1"}
$JS.API.STREAM.MSG.GET.S {"start_time":"2020-09-13T12:27:20Z"}
loss {"cause":"slow","messages":1}
feed 7 s.2 more
~s.0 more
s.1 Nats-Expected-Last-Subject-Sequence:1|
$JS.API.STREAM.MSG.DELETE.S {"seq":44}
$JS.API.STREAM.PURGE.S {"filter":"s.2","keep":2}
$JS.API.STREAM.PURGE.S {"seq":50}
wait 85000
$JS.API.STREAM.PURGE.S {"keep":1}
$JS.API.STREAM.INFO.S"#;

static STORES: LazyLock<[(EditableDisk, Duration); 4]> =
    LazyLock::new(|| HISTORIES.map(live_through));

/// Damage is refused, or else is never served and leaves counts that agree with the messages. A
/// forgery may be believed, but it must not make the server panic, spin or fill its memory.
pub fn check(mut input: &[u8]) -> usize {
    let Some([choice]) = take(&mut input) else { return 0 };
    let ((sound, elapsed), is_forged) = (&STORES[usize::from(choice >> 1 & 3)], choice & 1 == 1);
    let edits = std::iter::from_fn(|| take(&mut input)).take(EDITS_MAX);
    let edits = edits.map(|[file, high, low, kind, value]| {
        (file.into(), u16::from_be_bytes([high, low]).into(), edit(kind, value))
    });
    let disk = sound.edited(edits, is_forged);

    let Ok((_store, logs)) = disk.open() else { return 0 };
    for mut log in logs {
        let totals = log.totals();
        let counted = audit(&mut log, |message| {
            assert!(is_forged || message.payload == payload(message.seq).as_bytes());
        });
        assert!(is_forged || counted.is_none_or(|counted| counted == totals));
    }
    let Ok(mut service) = Service::start(&disk, *elapsed) else { return 0 };
    let answers = LATER_USE.lines().flat_map(|line| service.run(line.as_bytes()));
    let accepted = answers.filter(|answer| answer.get("error").is_none()).count();
    service.stop();
    accepted
}

fn edit(kind: u8, value: u8) -> Edit {
    match kind % 16 {
        0..=5 => Edit::Fill(value, 1),
        6..=9 => Edit::Add(value % 2 * 254 + 1),
        10 | 11 => Edit::Fill(value, 4),
        12 | 13 => Edit::Fill(value, 8),
        14 => Edit::Truncate,
        _ => Edit::Remove,
    }
}

fn payload(seq: u64) -> String {
    format!("{seq:020}")
}

/// Leaves sealed and compacted segments, a checkpoint, and records of every kind.
fn live_through((limits, is_stopped): (&str, bool)) -> (EditableDisk, Duration) {
    let disk = EditableDisk::default();
    let mut service = Service::start(&disk, Duration::ZERO).unwrap();
    let mut run = |line: String| {
        let answers = service.run(line.as_bytes());
        assert!(answers.iter().all(|answer| answer.get("error").is_none()), "{answers:?}");
    };
    run(format!(r#"$JS.API.STREAM.CREATE.S {{"name":"S","subjects":["s.*"]{limits}}}"#));
    let config = r#"{"durable_name":"C","ack_policy":"explicit"}"#;
    run(format!(r#"$JS.API.CONSUMER.CREATE.S.C {{"stream_name":"S","config":{config}}}"#));
    for seq in 1..=66 {
        let headers = if seq % 7 == 0 { format!("Nats-Msg-Id:{seq}|") } else { String::new() };
        run(format!("~s.{} {headers}{}", seq % 3, payload(seq)));
        match seq {
            20 | 60 => run("$JS.API.CONSUMER.MSG.NEXT.S.C 3".into()),
            10 | 62 => run(r#"loss {"cause":"slow","messages":5}"#.into()),
            22 => run("$JS.ACK.S.C.1.2.2.0.0 +ACK".into()),
            30 => run(r#"$JS.API.STREAM.PURGE.S {"filter":"s.1","seq":20}"#.into()),
            50 | 64 => run(format!(r#"$JS.API.STREAM.MSG.DELETE.S {{"seq":{}}}"#, seq - 2)),
            _ if seq % 3 == 0 => run("wait 2000".into()),
            _ => {}
        }
    }
    let elapsed = service.elapsed;
    if is_stopped {
        service.stop();
    }
    (disk, elapsed)
}

/// The totals as the messages show them, unless some cannot be read.
pub(super) fn audit(log: &mut Stream, mut visit: impl FnMut(&Message<'_>)) -> Option<Totals> {
    let (claimed, mut cursor, mut subjects) = (log.totals(), Cursor::at(0), BTreeSet::new());
    let (mut counted, mut previous) = (Totals { messages: 0, bytes: 0, ..claimed }, 0);
    while cursor.next_seq() <= claimed.last_seq {
        let read = log.read(&mut cursor, &Filter::default(), claimed.last_seq).ok()?;
        let Some(message @ Message { seq, time, subject, headers, payload }) = read else {
            continue;
        };
        assert!(seq > previous && (claimed.first_seq..=claimed.last_seq).contains(&seq));
        visit(&message);
        if counted.messages == 0 {
            (counted.first_seq, counted.first_time) = (seq, time);
        }
        let overhead = if headers.is_empty() { 30 } else { 34 };
        counted.bytes += (overhead + subject.len() + headers.len() + payload.len()) as u64;
        (counted.messages, previous) = (counted.messages + 1, seq);
        subjects.insert(subject.to_vec());
    }
    Some(Totals { subjects: subjects.len() as u64, ..counted })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn progress_that_no_consumer_can_make_stops_the_start() {
        for (consumer_seq, line) in [(1, [0, 1, 1]), (1, [1, 0, 1]), (1, [1, 1, !0]), (!0, [1; 3])]
        {
            let (consumer_seq, line): (u64, [u64; 3]) = (consumer_seq, line);
            let delivered = serde_json::json!({"consumer_seq": consumer_seq, "stream_seq": 1});
            let entry = serde_json::json!({"delivered": delivered, "pending": [line]});
            let disk = STORES[0].0.edited([], false);
            {
                let (_store, mut logs) = disk.open().unwrap();
                logs[0].journal("C", entry.to_string().as_bytes()).unwrap();
                logs[0].sync().unwrap();
            }
            let error = Service::start(&disk, STORES[0].1).err().unwrap();
            assert!(error.contains("no consumer can reach"), "{error}");
        }
    }
}
