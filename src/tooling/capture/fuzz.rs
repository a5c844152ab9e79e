//! What the target `capture` in `fuzz/` asserts. The input is a capture file.

use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;
use std::{env, fs, process};

use indicatif::ProgressBar;

use super::{Groups, Summary, read};

type Found = Vec<(Duration, SocketAddr, SocketAddr, Vec<u8>)>;

/// Every frame is accounted for, and a file that is cut short gives the first of the same
/// datagrams. Returns how many there are.
pub fn check(input: &[u8]) -> usize {
    let path = env::temp_dir().join(format!("labelcast-fuzz-{}", process::id()));
    let [whole, cut] = [input, &input[..input.len() * 3 / 4]].map(|bytes| datagrams(&path, bytes));
    assert!(whole.starts_with(&cut) || input.starts_with(b"\x1f\x8b"));
    whole.len()
}

fn datagrams(path: &Path, bytes: &[u8]) -> Found {
    fs::write(path, bytes).unwrap();
    let (mut found, mut groups) = (Found::new(), Groups::default());
    let summary = read(path, &ProgressBar::hidden(), |it| {
        groups.add(&it);
        found.push((it.time, it.source, it.destination, it.payload.to_vec()));
        Ok(())
    });
    fs::remove_file(path).unwrap();
    if let Ok(Summary { frames, fragments, datagrams, skipped, .. }) = summary {
        let ended = datagrams + skipped.not_udp + skipped.clipped + skipped.malformed;
        assert!((frames - fragments..=frames).contains(&(ended + skipped.unknown_link)));
        assert!(skipped.incomplete <= fragments);
        assert_eq!(groups.busiest_first().iter().map(|it| it.datagrams).sum::<u64>(), datagrams);
    }
    found
}

#[test]
fn the_seeds_pass() {
    for seed in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/fuzz/seeds/capture")).unwrap() {
        let path = seed.unwrap().path();
        assert!(check(&fs::read(&path).unwrap()) > 0, "{path:?} has no datagram");
    }
}
