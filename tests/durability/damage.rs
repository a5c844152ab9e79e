//! Files that were changed behind the server's back.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::json;

use crate::client::{Client, payload, refusal, segments, serve, stream_seq};
use crate::common::wait_until;

const BYTES: usize = 4000;

/// Stores 100 messages, one to a frame, ends the server by `signal`, and returns their file.
fn record(store: &Path, signal: libc::c_int) -> PathBuf {
    let mut server = serve(store);
    let mut client = Client::connect(&server);
    client.create(json!({"name": "S"}));
    (1..=100).for_each(|seq| assert_eq!(client.store("S", payload(seq, BYTES)), seq));
    server.stop(signal);
    segments(store).remove(0)
}

/// Flips a bit in a message's payload, and returns where. Doing it again undoes it.
fn flip(file: &Path, seq: u64) -> usize {
    let mut bytes = fs::read(file).unwrap();
    let offset = memchr::memmem::find(&bytes, &payload(seq, 16)).unwrap() + 100;
    bytes[offset] ^= 1;
    fs::write(file, bytes).unwrap();
    offset
}

#[track_caller]
fn number_after(log: &str, marker: &str) -> u64 {
    let (_, rest) = log.split_once(marker).unwrap_or_else(|| panic!("no {marker:?} in {log}"));
    rest.split(|c: char| !c.is_ascii_digit()).next().unwrap().parse().unwrap()
}

/// Does what `truncate -s` does.
fn set_length(file: &Path, length: u64) {
    let file = fs::File::options().write(true).create(true).truncate(false).open(file);
    file.unwrap().set_len(length).unwrap();
}

#[track_caller]
fn assert_names_frame(log: &str, file: &Path, offset: usize) {
    let reported = number_after(log, &format!("{} is damaged at offset ", file.display())) as usize;
    assert!((reported..reported + 200).contains(&offset), "{reported} for {offset}");
}

#[test]
fn damage_in_the_log_after_a_kill_stops_the_start_and_discards_nothing() {
    let store = tempfile::tempdir().unwrap();
    let file = record(store.path(), libc::SIGKILL);
    for seq in [1, 50, 100] {
        let offset = flip(&file, seq);
        assert_names_frame(&refusal(store.path()), &file, offset);
        flip(&file, seq);
    }
    let server = serve(store.path());
    assert!(Client::connect(&server).read_all("S").iter().map(stream_seq).eq(1..=100));
}

#[test]
fn damage_after_a_clean_stop_is_logged_and_never_served_and_can_be_purged() {
    let store = tempfile::tempdir().unwrap();
    let file = record(store.path(), libc::SIGTERM);
    let offset = flip(&file, 50);
    let server = serve(store.path());
    wait_until("the damage is logged", || server.process.log().contains("is damaged"));
    assert_names_frame(&server.process.log(), &file, offset);

    let mut client = Client::connect(&server);
    let reply = client.try_api("STREAM.MSG.GET.S", json!({"seq": 50}));
    assert!(reply["error"]["code"].as_u64().unwrap() >= 500, "{reply}");
    client.api("STREAM.MSG.GET.S", json!({"seq": 100}));
    client.create_durable("S", "D");
    client
        .connection
        .publish("$JS.API.CONSUMER.MSG.NEXT.S.D inbox", r#"{"batch":100,"expires":2000000000}"#);
    let delivered = std::iter::repeat_with(|| client.connection.message());
    assert!(delivered.take_while(|m| !m.reply.is_empty()).map(|m| stream_seq(&m)).eq(1..50));
    server.wait_for_metric("stream_failing stream=\"S\"", 1);

    assert_eq!(client.store("S", "more"), 101);
    let before = number_after(&server.process.log(), "--before ");
    assert!((51..=67).contains(&before), "{before}");
    client.api("STREAM.PURGE.S", json!({"seq": before}));
    assert!(client.pull("S", "D", 102 - before).iter().map(stream_seq).eq(before..=101));
    server.wait_for_metric("stream_failing stream=\"S\"", 0);
}

#[test]
fn a_torn_tail_is_trimmed_and_logged() {
    let store = tempfile::tempdir().unwrap();
    let file = record(store.path(), libc::SIGKILL);
    let bytes = fs::read(&file).unwrap();
    fs::write(&file, [&bytes, &bytes[32..2020]].concat()).unwrap();
    let server = serve(store.path());
    assert_eq!(server.process.logged_after("trimmed a torn tail of "), "1988");
    let mut client = Client::connect(&server);
    assert_eq!(client.store("S", "more"), 101);
    assert!(client.read_all("S").iter().map(stream_seq).eq(1..=101));
}

#[test]
fn a_log_cut_short_after_a_kill_stops_the_start_until_its_end_is_given_up() {
    let store = tempfile::tempdir().unwrap();
    let file = record(store.path(), libc::SIGKILL);
    let end = flip(&file, 50);
    set_length(&file, end as u64);
    let log = refusal(store.path());
    assert_names_frame(&log, &file, end);

    set_length(&file, number_after(&log, "truncate -s "));
    fs::remove_file(file.with_file_name("synced")).unwrap();
    let server = serve(store.path());
    let mut client = Client::connect(&server);
    assert_eq!(client.store("S", "more"), 50);
    assert!(client.read_all("S").iter().map(stream_seq).eq(1..=50));
}

#[test]
fn a_deleted_segment_stops_the_start_until_its_messages_are_given_up() {
    let store = tempfile::tempdir().unwrap();
    let mut server = serve(store.path());
    let mut client = Client::connect(&server);
    client.create(json!({"name": "S"}));
    (1..=20).for_each(|seq| assert_eq!(client.store("S", payload(seq, 500_000)), seq));
    server.stop(libc::SIGTERM);
    let file = segments(store.path()).remove(0);
    fs::remove_file(&file).unwrap();
    let log = refusal(store.path());
    assert!(log.contains(&format!("{} is missing", file.display())), "{log}");

    set_length(&file, number_after(&log, "truncate -s "));
    let server = serve(store.path());
    let mut client = Client::connect(&server);
    client.api("STREAM.PURGE.S", json!({"seq": number_after(&log, "--before ")}));
    assert!(client.read_all("S").iter().map(stream_seq).eq(18..=20));
}
