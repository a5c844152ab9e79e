//! Frames that the kernel would refuse, and odd ones that it would not.

use super::wire::{IP, UDP, Wire, edited, frame};
use super::{GROUP, GROUP_V6, expect_lines, overrun, url, with_xdp};
use crate::serve;

fn changed(mut frame: Vec<u8>, edit: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    edit(&mut frame);
    frame
}

/// Each frame, and the counter that it moves if it is refused.
fn cases() -> Vec<(Vec<u8>, Option<&'static str>)> {
    const UDP_V6: usize = IP + 40;
    let (checksum, header) = (Some("feed_bad_checksums_total"), Some("feed_bad_headers_total"));
    let (v4, v6) = (|| frame(GROUP, "a odd"), || frame(GROUP_V6, "a odd"));
    let unchecked = || changed(v4(), |frame| frame[UDP + 6..][..2].fill(0));
    vec![
        (v4(), None),
        (v6(), None),
        (unchecked(), None),
        (changed(v4(), |frame| frame.resize(60, 0xee)), None),
        (changed(v6(), |frame| frame.extend([0xee; 9])), None),
        // The IP packet goes on after the datagram.
        (edited(changed(v4(), |frame| frame.extend([0xee; 3])), |frame| frame[IP + 3] += 3), None),
        (changed(v4(), |frame| frame[IP + 8] += 1), checksum),
        (changed(v4(), |frame| frame[UDP + 12] ^= 1), checksum),
        (changed(v6(), |frame| frame[UDP_V6 + 12] ^= 1), checksum),
        (changed(v6(), |frame| frame[UDP_V6 + 6..][..2].fill(0)), checksum),
        (edited(unchecked(), |frame| frame[IP + 3] += 1), header),
        (edited(unchecked(), |frame| frame[IP + 3] -= 1), header),
        (edited(unchecked(), |frame| frame[IP + 3] = 19), header),
        (edited(unchecked(), |frame| frame[IP + 12] = 224), header),
        (edited(unchecked(), |frame| frame[IP + 12] = 127), header),
        (edited(unchecked(), |frame| frame[IP + 12..][..4].fill(0)), header),
        (
            changed(v6(), |frame| frame[IP + 8..][..16].copy_from_slice(&1_u128.to_be_bytes())),
            header,
        ),
        (changed(unchecked(), |frame| frame[UDP + 5] += 1), header),
        (changed(unchecked(), |frame| frame[UDP + 5] = 7), header),
        (changed(v6(), |frame| frame[IP + 5] += 1), header),
        (changed(v6(), |frame| frame[UDP_V6 + 5] += 1), header),
    ]
}

#[test]
fn a_damaged_frame_is_counted_and_announced_where_the_kernel_would_drop_it() {
    with_xdp(|far| {
        far.connect(0, "");
        let wire = Wire::new(far, "far0");
        // The same frames go to an ordinary socket first, to show what the kernel does.
        for io in ["io=socket", "io=xdp"] {
            let feeds = [url("udp", GROUP, "name=4"), url("udp", GROUP_V6, "name=6")];
            let (server, mut client) = serve(&feeds.map(|url| url.replace("io=xdp", io)));
            for (case, counter) in cases() {
                let (group, name) = if case[IP] >> 4 == 4 { (GROUP, "4") } else { (GROUP_V6, "6") };
                let before = counter.map(|counter| (counter, server.metric(counter)));
                wire.send(&case);
                wire.send(&frame(group, "a next"));
                match before {
                    None => expect_lines(&mut client, &["a odd"]),
                    Some((counter, before)) if io == "io=xdp" => {
                        assert_eq!(client.message().json(), overrun(name, 1), "{case:x?}");
                        assert_eq!(server.metric(counter), before + 1, "{case:x?}");
                    }
                    Some(_) => {}
                }
                assert_eq!(client.message().line(), "a next", "{io} {case:x?}");
            }
            if io == "io=xdp" {
                server.process.logged_after("a feed has damaged frames");
                assert_eq!(server.metric("feed_kernel_drops_total"), 0);
            }
        }
    });
}
