//! IEX-TP protocols and channels that share a port and a source.

use super::*;

const TOPS: (u16, u32) = (0x8003, 1);
const DEEP: (u16, u32) = (0x8004, 1);
const OTHER_TOPS: (u16, u32) = (0x8003, 2);

/// A packet with one message for each letter.
fn packet((protocol, channel): (u16, u32), session: u32, first: u64, letters: &str) -> Vec<u8> {
    let mut packet = vec![0; 40];
    packet[2..4].copy_from_slice(&protocol.to_le_bytes());
    packet[4..8].copy_from_slice(&channel.to_le_bytes());
    packet[8..12].copy_from_slice(&session.to_le_bytes());
    packet[14..16].copy_from_slice(&(letters.len() as u16).to_le_bytes());
    packet[24..32].copy_from_slice(&first.to_le_bytes());
    packet.extend(letters.bytes().flat_map(|letter| [1, 0, letter]));
    packet
}

#[test]
fn each_is_sequenced_by_itself_under_one_session_id() {
    let mut rig = Rig::new("iextp", "");
    for first in 1..=3 {
        rig.expect(packet(TOPS, 7, first, "t"), "t");
        rig.expect(packet(DEEP, 7, first, "d"), "d");
        rig.expect(packet(OTHER_TOPS, 7, first, "o"), "o");
    }
    rig.expect(packet(DEEP, 7, 3, "d"), "");
    rig.expect_in_the_end("");
    assert_eq!((rig.counters.repeats.get(), rig.counters.resets.get()), (1, 0));
}

#[test]
fn a_new_session_replaces_only_that_of_its_own_channel() {
    let mut rig = Rig::new("iextp", "");
    rig.expect(packet(TOPS, 7, 1, "t"), "t");
    rig.expect(packet(DEEP, 8, 1, "d"), "d");
    rig.expect(packet(TOPS, 7, 2, "t"), "t");
    rig.after_ms(1000).expect(packet(TOPS, 9, 1, "n"), "reset 9/0x8003/1, n");
    rig.expect(packet(TOPS, 7, 2, "t"), "");
    rig.expect(packet(DEEP, 8, 2, "d"), "d");
}

#[test]
fn a_notice_names_the_channel_where_there_are_several() {
    let mut rig = Rig::new("iextp", "");
    rig.expect(packet(TOPS, 7, 1, "t"), "t");
    rig.expect(packet(DEEP, 7, 1, ""), "");
    rig.expect(packet(TOPS, 7, 3, ""), "gap 72+1");
    rig.expect(packet(DEEP, 7, 2, ""), "gap 7/0x8004/11+1");
    rig.expect(packet(DEEP, 7, 2, "d"), "d");
    rig.expect(packet(TOPS, 7, 4, ""), "gap 7/0x8003/13+1");
}

#[test]
fn a_hole_holds_up_only_its_own_channel() {
    let mut rig = Rig::new("iextp", "gap_wait=50ms");
    rig.expect(packet(TOPS, 7, 1, "a"), "a");
    rig.expect(packet(TOPS, 7, 3, "c"), "");
    rig.expect(packet(DEEP, 7, 1, "xy"), "x, y");
    rig.expect(packet(TOPS, 7, 2, "b"), "b, c");
}
