//! The store's directory, mostly on the real disk.

use std::fs;
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::rig::{Rig, SMALL, append_next, fill, read_all};
use super::simulated::{Image, Simulated};
use crate::stream::store::files::Disk;
use crate::stream::store::tasks::Pool;
use crate::stream::store::volume::Volume;
use crate::stream::store::{Error, Limits, Result, Storage, Store, Stream};

pub(super) fn open(directory: &Path) -> Result<(Store, Vec<Stream>)> {
    Store::open(&Default::default(), directory, Duration::ZERO, || {})
}

#[test]
fn a_sync_ends_on_another_thread_which_says_so() {
    let (directory, (wake, woken)) = (tempfile::tempdir().unwrap(), mpsc::channel());
    let wake = move || wake.send(()).unwrap();
    let (store, _) =
        Store::open(&Default::default(), directory.path(), Duration::ZERO, wake).unwrap();
    let mut stream = store.create("S", Storage::File, Limits::default(), b"").unwrap();
    append_next(&mut stream, 1).unwrap();
    stream.commit(Instant::now()).unwrap();
    assert_eq!(stream.safe_seq(), 0);
    woken.recv_timeout(Duration::from_secs(60)).unwrap();
    stream.commit(Instant::now()).unwrap();
    assert_eq!(stream.safe_seq(), 1);
}

#[test]
fn a_directory_is_opened_once_at_a_time() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("made/on/demand");
    let first = open(&path).unwrap();
    assert!(matches!(open(&path), Err(Error::Locked(locked)) if locked == path));
    drop(first);
    open(&path).unwrap();
}

#[test]
fn a_newer_format_is_refused_and_left_alone() {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("format"), "labelcast store 4\n").unwrap();
    let error = open(directory.path()).err().unwrap().to_string();
    assert!(
        error.contains("format version 4") && error.contains("use a newer labelcast"),
        "{error}"
    );
    assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 1);
}

#[test]
fn any_names_stay_inside_the_directory_and_apart() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("store");
    let (long, longer) = ("é".repeat(300), "é".repeat(301));
    let mut names = [
        "", ".", "..", "../../x", "/x", "a/b", "a_b", "a-b", "A_B", "a\0b", "a.tmp", &long, &longer,
    ];
    let (store, _) = open(&path).unwrap();
    for name in names {
        store.create(name, Storage::File, Limits::default(), name.as_bytes()).unwrap();
    }
    drop(store);
    assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 1);
    assert_eq!(fs::read_dir(path.join("streams")).unwrap().count(), names.len());

    let (store, mut streams) = open(&path).unwrap();
    streams.sort_by_key(|stream| stream.name().to_owned());
    names.sort();
    assert!(streams.iter().map(Stream::name).eq(names));
    for stream in &mut streams {
        assert_eq!(stream.metadata(), stream.name().as_bytes());
        store.delete(stream).unwrap();
    }
    assert_eq!(fs::read_dir(path.join("streams")).unwrap().count(), 0);
}

#[test]
fn open_files_are_bounded() {
    let directory = tempfile::tempdir().unwrap();
    let (disk, pool) =
        (Arc::new(Disk::new(1000)), Pool::start(&Default::default(), Arc::new(|| {})).unwrap());
    let (store, _) = Store::open_on(disk, directory.path(), SMALL, Duration::ZERO, pool).unwrap();
    let mut stream = store.create("S", Storage::File, Limits::default(), b"").unwrap();
    while stream.log.segments.len() < 150 {
        append_next(&mut stream, 1).unwrap();
    }
    read_all(&mut stream).1.unwrap();
    let links = fs::read_dir("/proc/self/fd").unwrap().flat_map(|fd| fs::read_link(fd?.path()));
    assert_eq!(links.filter(|link| link.starts_with(directory.path())).count(), 64);
}

#[test]
fn a_power_cut_leaves_a_stream_made_or_deleted_wholly_or_not_at_all() {
    for seed in 0..600 {
        let (rig, mut old) = Rig::new(Limits::default());
        fill(&mut old, 40, 1);
        rig.disk.state().crash_after = Some(seed as usize % 24);
        rig.store.delete(&mut old).unwrap();
        let was_deleted = rig.disk.state().crashed.is_none();
        rig.store.create("S", Storage::File, Limits::default(), b"new").unwrap();
        let crashed = rig.disk.state().crashed.take();
        let was_made = crashed.is_none();

        let mut image = crashed.unwrap_or_else(|| rig.image());
        image.cut_power(&mut Rng::with_seed(seed));
        match Rig::open(image).unwrap().1.pop() {
            None => assert!(!was_made, "seed {seed}"),
            Some(new) if new.metadata() == b"new" => assert_eq!(new.totals().last_seq, 0),
            Some(mut old) => {
                assert!(!was_deleted && read_all(&mut old).0.len() == 40, "seed {seed}")
            }
        }
    }
}

#[test]
fn a_stream_that_a_killed_process_had_just_made_survives_a_later_power_cut() {
    let mut found = 0;
    for seed in 0..400 {
        let (rig, _) = Rig::open(Image::default()).unwrap();
        rig.disk.state().crash_after = Some(seed as usize % 16);
        rig.store.create("S", Storage::File, Limits::default(), b"").unwrap();
        let Some(killed) = rig.disk.state().crashed.take() else { continue };
        let (rig, mut streams) = Rig::open(killed).unwrap();
        let Some(stream) = streams.first_mut() else { continue };
        fill(stream, 1, 1);
        let mut image = rig.image();
        image.cut_power(&mut Rng::with_seed(seed));
        let streams = Rig::open(image).unwrap().1;
        assert!(streams.iter().map(|stream| stream.totals().messages).eq([1]), "seed {seed}");
        found += 1;
    }
    assert!(found > 0);
}

#[test]
fn a_file_too_long_to_read_back_does_not_replace_the_last() {
    let (volume, path) =
        (Volume::new(Simulated::new(Image::default(), 0)), Path::new("/checkpoint"));
    volume.replace(path, b"sound").unwrap();
    // Its pages are never touched.
    assert!(volume.replace(path, &vec![0; 1 << 32]).is_err());
    assert_eq!(volume.read_from(path, 0).unwrap(), b"sound");
}
