//! The ids of a duplicate window: their limit, their size, and their files.

use std::ops::Range;
use std::process::Command;

use super::directory::open;
use super::rig::Rig;
use crate::stream::store::files::Files;
use crate::stream::store::ids::{IdEntry, Ids};
use crate::stream::store::{Error, Filter, Limits, Purge, Result, Stream};

const MILLI: u64 = 1_000_000;

/// The message with the id `number` is stored that many milliseconds into 1970.
fn publish(stream: &mut Stream, number: u64) -> Result<u64> {
    let headers = format!("NATS/1.0\r\nNats-Msg-Id: {number}\r\n\r\n");
    stream.append(b"s", headers.as_bytes(), b"", number * MILLI)
}

fn publish_all(stream: &mut Stream, numbers: Range<u64>) {
    numbers.for_each(|number| assert_eq!(publish(stream, number).unwrap(), number));
}

fn find(stream: &Stream, number: u64) -> Option<u64> {
    stream.seq_of_id(stream.digest(number.to_string().as_bytes()).unwrap())
}

fn id_files(rig: &Rig, stream: &Stream) -> Vec<String> {
    let mut names = rig.disk.list(&stream.log.directory.path).unwrap();
    names.retain(|name| name.starts_with("ids-"));
    names
}

#[test]
fn ids_outlive_their_messages_and_past_the_limit_are_refused() {
    let (rig, mut stream) = Rig::new(Limits { max_messages: Some(1), ..Limits::default() });
    stream.log.tuning.segment_bytes = 1 << 20;
    let end = 100_001;
    publish_all(&mut stream, 1..end - 500);
    stream.close().unwrap();
    publish_all(&mut stream, end - 500..end);
    stream.sync().unwrap();
    assert_eq!(stream.log.segments.len(), 1);

    let (rig, mut streams) = Rig::open(rig.image()).unwrap();
    let stream = &mut streams[0];
    stream.limit_ids(100_000);
    assert!(matches!(publish(stream, end), Err(Error::TooManyIds)));
    assert!((1..end).all(|number| find(stream, number) == Some(number)));
    assert_eq!(find(stream, end), None);

    // What has left the window counts for nothing, even before it is freed.
    stream.expire_ids(70_000 * MILLI);
    assert_eq!((find(stream, 70_000), find(stream, 70_001)), (None, Some(70_001)));
    publish_all(stream, end..end + 5000);
    assert_eq!(publish(stream, 70_000).unwrap(), end + 5000);
    while stream.expire_ids(70_000 * MILLI).unwrap() <= 70_000 * MILLI {}
    assert_eq!(find(stream, 70_000), Some(end + 5000));
    stream.close().unwrap();
    assert_eq!(id_files(&rig, stream), ["ids-0000000001"]);

    while stream.expire_ids(u64::MAX).is_some() {}
    assert!(stream.ids.memory_bytes() < 64 << 10);
}

#[test]
fn damage_loses_only_the_ids_that_no_message_has() {
    let (rig, mut stream) = Rig::new(Limits { max_messages: Some(5), ..Limits::default() });
    publish_all(&mut stream, 1..11);
    stream.close().unwrap();
    let path = stream.log.directory.path.join(&id_files(&rig, &stream)[0]);
    for number in [2, 8] {
        rig.disk.write(&path, (number - 1) * 28, b"damage").unwrap();
    }
    let mut image = rig.image();
    for _ in 0..2 {
        let (rig, mut streams) = Rig::open(image).unwrap();
        streams[0].complete_ids(0).unwrap();
        assert!((1..11).all(|it| find(&streams[0], it) == Some(it).filter(|_| it != 2)));
        streams[0].close().unwrap();
        image = rig.image();
    }
}

#[test]
fn the_ids_of_format_1_are_taken_from_its_messages() {
    let directory = tempfile::tempdir().unwrap();
    let fixture = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/store-1/.");
    assert!(
        Command::new("cp").args(["-r", fixture]).arg(directory.path()).status().unwrap().success()
    );
    for start in 0..3 {
        let (_store, mut streams) = open(directory.path()).unwrap();
        let orders = streams.iter_mut().find(|stream| stream.name() == "ORDERS").unwrap();
        // The first start ends before it has got to them, but after a checkpoint.
        if start > 0 {
            orders.complete_ids(0).unwrap();
            for seq in [2, 4, 7, 10] {
                let digest = orders.digest(format!("order-{seq}").as_bytes()).unwrap();
                assert_eq!(orders.seq_of_id(digest), Some(seq));
            }
            orders.purge(Filter::ALL, Purge::All).unwrap();
        }
        orders.close().unwrap();
    }
}

/// `IDS` sets how many there are. With `--nocapture` it prints the figure.
#[test]
fn an_id_takes_under_forty_bytes() {
    let count = std::env::var("IDS").map_or(200_000, |count| count.parse().unwrap());
    let (mut ids, mut rng) = (Ids::default(), fastrand::Rng::with_seed(0));
    for seq in 0..count {
        ids.push(IdEntry::new(
            bytemuck::pod_read_unaligned(&rng.u128(..).to_le_bytes()[..12]),
            seq,
            1,
        ));
    }
    let each = ids.memory_bytes() as f64 / count as f64;
    println!("{count} ids take {each:.1} bytes each");
    assert!(each < 40.0);
}
