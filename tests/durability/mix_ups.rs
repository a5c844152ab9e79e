//! Sound files in the wrong place, which recovery must not take for debris.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::json;

use crate::client::{Client, copy, files_under, refusal, segments, serve};

/// Leaves the streams `A` and `B` with messages after their checkpoints, and gives their directories.
fn record(store: &Path) -> [PathBuf; 2] {
    let mut server = serve(store);
    let mut client = Client::connect(&server);
    for name in ["A", "B"] {
        client.create(json!({"name": name}));
        client.store(name, name);
    }
    server.stop(libc::SIGKILL);
    [0, 1].map(|index| segments(store)[index].parent().unwrap().into())
}

#[track_caller]
fn assert_refused_untouched(directory: &Path, store: &Path, message: &str) {
    let contents = || files_under(directory).into_iter().map(|file| fs::read(file).unwrap());
    let before: Vec<_> = contents().collect();
    let log = refusal(store);
    assert!(log.contains(message), "{log}");
    assert!(contents().eq(before));
}

#[test]
fn a_file_of_another_stream_stops_the_start_and_nothing_is_trimmed() {
    let (store, other) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let ([a, b], [namesake, _]) = (record(store.path()), record(other.path()));
    let (segment, estranged) = ("0000000001-0.seg", "does not belong with the checkpoint");
    for (source, name, message) in [
        (&b, "checkpoint", r#"is of the stream "B""#),
        (&b, segment, estranged),
        (&namesake, "checkpoint", estranged),
        (&namesake, segment, estranged),
    ] {
        let own = fs::read(a.join(name)).unwrap();
        fs::copy(source.join(name), a.join(name)).unwrap();
        assert_refused_untouched(&a, store.path(), message);
        fs::write(a.join(name), own).unwrap();
    }
    assert_eq!(Client::connect(&serve(store.path())).read_all("A")[0].text(), "A");
}

#[test]
fn a_copy_of_a_streams_directory_does_not_stand_in_for_it() {
    let store = tempfile::tempdir().unwrap();
    let [a, _] = record(store.path());
    let old = a.with_file_name(format!("old{}", a.file_name().unwrap().display()));
    copy(&a, &old);
    assert_refused_untouched(&old, store.path(), r#"is of the stream "A""#);
}

#[test]
fn a_streams_directory_can_be_copied_to_another_store() {
    let (store, other) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let [a, _] = record(store.path());
    serve(other.path()).stop(libc::SIGTERM);
    copy(&a, &other.path().join(a.strip_prefix(store.path()).unwrap()));
    assert_eq!(Client::connect(&serve(other.path())).read_all("A")[0].text(), "A");
}

#[test]
fn somebody_elses_files_are_left_alone() {
    for name in ["format", "reserve", "streams"] {
        let directory = tempfile::tempdir().unwrap();
        fs::write(directory.path().join(name), "mine").unwrap();
        assert_refused_untouched(directory.path(), directory.path(), "choose another directory");
    }
}
