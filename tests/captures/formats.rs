//! Every kind of file and frame is read rightly, and every fault in one is told.

use std::io::Write;
use std::process::Stdio;
use std::time::Duration;
use std::{fs, slice};

use serde_json::{Value, json};

use crate::common::labelcast;
use crate::files::{Format, START, gzip, pcap};
use crate::frames::{Link, frame, packets};
use crate::run::{Listener, Outcome, on_file, on_path, piped};

const FROM: &str = "192.0.2.1:4000";
const TO: &str = "233.252.0.1:5000";
const IPV6: (&str, &str) = ("[2001:db8::1]:4000", "[ff15::1]:5000");
const PCAPNG: Format = Format { is_pcapng: true, has_nanoseconds: false, is_big_endian: false };

fn inspect(file: &[u8]) -> Outcome {
    on_file("inspect", file, &["--json"])
}

/// The payloads that `replay` finds in a file of one group.
fn replayed(file: &[u8]) -> Vec<Vec<u8>> {
    let listener = Listener::new();
    on_file("replay", file, &["--to", &listener.url(), "--rate=0"]).expect(0, "sent");
    listener.drain()
}

fn noise(seed: u64, bytes: usize) -> Vec<u8> {
    let mut noise = vec![0; bytes];
    fastrand::Rng::with_seed(seed).fill(&mut noise);
    noise
}

#[test]
fn every_file_format_gives_the_same_datagrams_and_times() {
    let frames = ["a", "bb", "ccc"].map(|payload| frame(FROM, TO, payload));
    for format in Format::all() {
        let plain = format.file(Link::Ethernet, &frames, Duration::from_nanos(250_000_125));
        // As when two gzipped files are joined by `cat`.
        let in_members = [gzip(&plain[..3]), gzip(&plain[3..])].concat();
        for (file, is_gzipped) in [(gzip(&plain), true), (in_members, true), (plain, false)] {
            let outcome = inspect(&file);
            assert_eq!((outcome.status, outcome.errors.as_str()), (0, ""), "{format:?}");
            let report = outcome.json();
            assert_eq!(report["format"], if format.is_pcapng { "pcapng" } else { "pcap" });
            assert_eq!(
                (&report["gzipped"], &report["cut_short"]),
                (&json!(is_gzipped), &json!(false))
            );
            assert_eq!(report["start"], "2026-01-05T14:30:00.000000000Z");
            assert_eq!(report["seconds"], if format.has_nanoseconds { 0.500_000_25 } else { 0.5 });
            assert_eq!(replayed(&file), [&b"a"[..], b"bb", b"ccc"], "{format:?}");
        }
    }
}

#[test]
fn every_link_is_read_with_vlan_tags_padding_and_fragments() {
    let payloads = [noise(1, 1), noise(2, 17_160), Vec::new(), noise(3, 1_473)];
    for link in [Link::Ethernet, Link::Cooked, Link::Cooked2, Link::Raw, Link::Loopback] {
        let has_tags = !matches!(link, Link::Raw | Link::Loopback);
        for vlans in [&[][..], &[123], &[7, 123]].into_iter().take(if has_tags { 3 } else { 1 }) {
            for (from, to) in [(FROM, TO), IPV6] {
                let packets =
                    (0..).zip(&payloads).flat_map(|(id, it)| packets(from, to, id, it, 1_480));
                let frames: Vec<_> = packets.map(|packet| link.wrap(&packet, vlans)).collect();
                let file = Format::default().file(link, &frames, Duration::ZERO);
                assert!(replayed(&file) == payloads, "{link:?} {vlans:?} {to}");

                let report = inspect(&file).json();
                assert_eq!([&report["frames"], &report["fragments"]], [16, 14]);
                let group = &report["groups"][0];
                assert_eq!((&group["address"], &group["bytes"]), (&json!(to), &json!(18_634)));
                assert_eq!(group["vlans"], json!(vlans[..vlans.len().min(1)]));
            }
        }
    }
}

#[test]
fn fragments_may_be_shuffled_repeated_and_mixed_with_another_senders() {
    for seed in 0..8 {
        let mut payloads = [noise(seed, 65_507), noise(seed + 8, 3_000), noise(seed + 16, 3_000)];
        let mut all = [
            packets(FROM, TO, 1, &payloads[0], 1_480),
            packets(FROM, TO, 2, &payloads[1], 512),
            packets("192.0.2.2:4000", TO, 2, &payloads[2], 512),
            packets(FROM, TO, 3, &noise(0, 3_000), 512).split_off(1),
        ]
        .concat();
        let repeat = all[3].clone();
        fastrand::Rng::with_seed(seed).shuffle(&mut all);
        all.retain(|packet| *packet != repeat);
        all.splice(..0, [repeat.clone(), repeat]);

        let file = pcap(&all.iter().map(|it| Link::Ethernet.wrap(it, &[])).collect::<Vec<_>>());
        let mut found = replayed(&file);
        found.sort();
        payloads.sort();
        assert!(found == payloads, "seed {seed}");
        inspect(&file).expect(0, "datagrams that lack a fragment: 1\n");
    }
}

#[test]
fn pcapng_has_sections_interfaces_and_other_blocks() {
    let second = Format { has_nanoseconds: true, is_big_endian: true, ..PCAPNG };
    let cooked = Link::Cooked.wrap(&packets(FROM, TO, 0, b"2", 99)[0], &[]);
    let [first, simple, last] = ["1", "3", "4"].map(|payload| frame(FROM, TO, payload));
    let file = [
        PCAPNG.header(Link::Ethernet as u16),
        PCAPNG.interface(Link::Cooked as u16),
        PCAPNG.record(0, START, &first, first.len()),
        PCAPNG.block(0x7777, b"of a kind that is yet to be invented"),
        PCAPNG.record(1, START, &cooked, cooked.len()),
        PCAPNG.record(9, START, &first, first.len()),
        PCAPNG.block(3, &[PCAPNG.words(&[simple.len() as u32]), simple].concat()),
        second.header(Link::Ethernet as u16),
        second.record(0, START + Duration::from_secs(2), &last, last.len()),
    ]
    .concat();
    assert_eq!(replayed(&file), [b"1", b"2", b"3", b"4"]);
    assert_eq!(inspect(&file).expect(0, "malformed frames: 1\n").json()["seconds"], 2.0);
}

#[test]
fn frames_that_give_no_datagram_are_counted_by_cause() {
    let good = frame(FROM, TO, [0; 100]);
    let changed = |at: usize, byte| [&good[..at], &[byte], &good[at + 1..]].concat();
    let (tcp, other_type, udp_too_long) = (changed(23, 6), changed(12, 0x77), changed(38, 9));
    let format = Format::default();
    let mut file = pcap(&[tcp, other_type, udp_too_long, good[..5].to_vec(), good.clone()]);
    file.extend([96, 20].map(|bytes| format.record(0, START, &good[..bytes], good.len())).concat());

    let report = inspect(&file).expect(0, "tcpdump -s 0): 2\n").json();
    let skipped =
        json!({"not_udp": 2, "clipped": 2, "malformed": 2, "unknown_link": 0, "incomplete": 0});
    assert_eq!((&report["datagrams"], &report["skipped"]), (&json!(1), &skipped));

    let wireless = [format.header(105), format.record(0, START, &good, good.len())].concat();
    inspect(&wireless).expect(0, "link type 105, which is not Ethernet");
}

#[test]
fn a_file_cut_short_gives_what_it_has_and_says_so() {
    let frames: Vec<_> = (0..3).map(|seed| frame(FROM, TO, noise(seed, 200))).collect();
    let is_cut = |file: &[u8], datagrams: u64| {
        let report = inspect(file).expect(0, "cut short").json();
        assert_eq!((&report["datagrams"], &report["cut_short"]), (&json!(datagrams), &json!(true)));
    };
    for format in [Format::default(), PCAPNG] {
        let [two, three] =
            [2, 3].map(|n| format.file(Link::Ethernet, &frames[..n], Duration::ZERO));
        for length in [two.len() + 1, two.len() + 16, three.len() - 1] {
            is_cut(&three[..length], 2);
            is_cut(&gzip(&three[..length]), 2);
        }
        is_cut(&three[..10], 0);
        let gzipped = gzip(&three);
        is_cut(&gzipped[..gzipped.len() - 100], 2);
        is_cut(&gzipped[..gzipped.len() - 3], 3);
        assert_eq!(replayed(&gzipped[..gzipped.len() - 100]), [noise(0, 200), noise(1, 200)]);
    }
}

#[test]
fn a_damaged_file_gives_what_it_has_and_fails() {
    let good = frame(FROM, TO, "a");
    let [old, new] = [Format::default(), PCAPNG]
        .map(|format| format.file(Link::Ethernet, slice::from_ref(&good), Duration::ZERO));
    let mut wrong_checksum = gzip(&old);
    *wrong_checksum.iter_mut().nth_back(5).unwrap() ^= 1;
    for (file, words) in [
        ([old, vec![0xFF; 3 << 20]].concat(), "claims to be over"),
        ([new, PCAPNG.words(&[6, 12, 16])].concat(), "length"),
        (wrong_checksum, "checksum"),
    ] {
        let outcome = inspect(&file).expect(1, "damaged after frame 1").expect(1, words);
        assert_eq!(outcome.json()["datagrams"], 1);
    }
}

#[test]
fn what_is_no_capture_is_refused_with_its_cure() {
    for (file, words) in [
        (Vec::new(), "it is empty"),
        (b"!AIVDM,1,1".to_vec(), "not a pcap or pcapng capture"),
        (gzip(b"\x1b[2J"), r#"it starts with "\x1b[2J""#),
        (b"\x28\xb5\x2f\xfd...".to_vec(), "unpack it with zstdcat"),
        (gzip(&pcap(&[]))[..11].to_vec(), "cut short"),
    ] {
        assert_eq!(inspect(&file).expect(1, words).output, "");
        on_file("replay", &file, &["--to", &Listener::new().url()]).expect(1, words);
    }
    let directory = tempfile::tempdir().unwrap();
    on_path("inspect", directory.path(), &[]).expect(1, "Is a directory");
    on_path("inspect", &directory.path().join("a\nb"), &[]).expect(1, r#"a\nb": No such file"#);
}

#[test]
fn no_change_to_a_file_makes_it_panic() {
    let packets = [packets(FROM, TO, 1, &[0; 40], 24), packets(IPV6.0, IPV6.1, 1, &[0; 40], 24)];
    let frames: Vec<_> = packets.concat().iter().map(|it| Link::Ethernet.wrap(it, &[5])).collect();
    let mut random = fastrand::Rng::with_seed(0xFEED);
    let mut change = |bytes: &[u8]| {
        let mut bytes = bytes.to_vec();
        for _ in 0..2 {
            let at = random.usize(..bytes.len());
            bytes[at] = [0, 0xFF, 44, random.u8(..)][random.usize(..4)];
        }
        bytes
    };
    let feed = format!("--feed=mold://{TO}");
    let changed: Vec<_> = frames.iter().cycle().take(20_000).map(|it| change(it)).collect();
    assert_eq!(on_file("inspect", &pcap(&changed), &["--json", &feed]).json()["frames"], 20_000);
    for format in Format::all().flat_map(|format| [format; 10]) {
        let file = change(&format.file(Link::Ethernet, &frames[..1], Duration::ZERO));
        let outcome = piped(&["inspect", "-", &feed], &file);
        assert!(outcome.status <= 1, "{outcome:?} from {file:x?}");
    }
}

#[test]
fn memory_does_not_grow_with_the_file() {
    let mut command = labelcast();
    command.args(["inspect", "-", "--json"]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = command.stderr(Stdio::null()).spawn().unwrap();
    let (mut pipe, format) = (child.stdin.take().unwrap(), Format::default());
    pipe.write_all(&pcap(&[])).unwrap();

    // Datagrams that never complete are the most that a reader can be made to hold.
    let mut packet = packets(FROM, TO, 0, &[1; 60_000], 8_000).remove(0);
    let [early, late] = [0..2_000, 2_000..12_000].map(|ids| {
        for id in ids {
            packet[4..6].copy_from_slice(&u16::to_be_bytes(id));
            let frame = Link::Ethernet.wrap(&packet, &[]);
            pipe.write_all(&format.record(0, START, &frame, frame.len())).unwrap();
        }
        let status = fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap();
        let kib = status.split_once("RssAnon:").unwrap().1.split_whitespace().next().unwrap();
        kib.parse::<u64>().unwrap()
    });
    drop(pipe);
    let report: Value = serde_json::from_slice(&child.wait_with_output().unwrap().stdout).unwrap();
    assert_eq!(report["skipped"]["incomplete"], 12_000);
    assert!(late < early + 1_024, "80 MB more took it from {early} KiB to {late}");
}
