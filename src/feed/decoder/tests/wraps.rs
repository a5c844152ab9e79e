//! Numbered packets, numbers that wrap, and packets without numbers among them.

use super::*;
use crate::feed::Line::{A, B};
use crate::feed::format::{Delivery, Description, Sequencing, Split};

/// A number of one byte, a channel, and then lines.
fn rig(options: &str) -> Rig {
    Rig::new("udp", &format!("skip=2&split=lines&{options}"))
}

fn packet(number: u64, text: impl std::fmt::Display) -> Vec<u8> {
    [&[number as u8, 0][..], text.to_string().as_bytes()].concat()
}

fn rtp(ssrc: u8, number: u16) -> Vec<u8> {
    [&[0x80, 96][..], &number.to_be_bytes(), &[0; 7], &[ssrc, b'0' + ssrc]].concat()
}

#[test]
fn a_wrap_is_no_gap_and_a_gap_across_one_has_the_sender_s_numbers() {
    let mut rig = rig("seq=u8:0");
    (200..1020).for_each(|number| rig.expect(packet(number, number), &number.to_string()));
    rig.expect(packet(1019, 1019), "");
    rig.expect(packet(1030, "a\nb"), "gap 252+10, a, b");
    rig.expect(packet(1031, ""), "");
    rig.expect(packet(1033, ""), "gap 7+2");
}

#[test]
fn messages_may_wrap_within_a_packet() {
    let mut rig = rig("seq=u8:0&seq_counts=messages");
    rig.expect(packet(254, "a\nb\nc"), "a, b, c");
    rig.expect(packet(0, "c\nd"), "d");
    rig.expect(packet(3, "f"), "gap 2+1, f");
}

#[test]
fn with_few_numbers_a_loss_of_most_of_a_round_is_a_gap() {
    let mut rig = rig("seq=u8:0:0xf0");
    (0..20).for_each(|number| rig.expect(packet(number << 4, number), &number.to_string()));
    rig.expect(packet(32 << 4, 32), "gap 4+12, 32");
}

#[test]
fn a_sender_that_repeats_itself_every_round_cannot_hide_an_outage() {
    let mut rig = rig("seq=u8:0");
    (0..300).for_each(|number| rig.expect(packet(number, "same"), "same"));
    rig.after_ms(4000).expect(packet(500, "same"), "gap 44+200, same");
    (501..1100).for_each(|number| rig.expect(packet(number, "same"), "same"));
    rig.expect(packet(1098, "same"), "");
    rig.expect(packet(1250, "same"), "gap 76+150, same");
}

#[test]
fn a_line_may_lag_by_many_rounds() {
    let mut rig = rig(&format!("seq=u8:0:0x0f&{TWO_LINES}"));
    for batch in [0..64, 64..128] {
        batch
            .clone()
            .for_each(|number| rig.on(A).expect(packet(number, number), &number.to_string()));
        batch.for_each(|number| rig.on(B).expect(packet(number, number), ""));
    }
    rig.expect(packet(128, 128), "128");
    rig.expect_in_the_end("");
}

#[test]
fn channels_are_numbered_apart_and_a_held_message_keeps_its_header() {
    let mut rig =
        rig("seq=u8:0&seq_counts=messages&channel=c{u8:1}&gap_wait=1s&label=m.{packet:u8:0}");
    rig.expect(b"\x01\x07a", "m.1 a");
    rig.expect(b"\x03\x07c", "");
    rig.expect(b"\x09\x08x", "m.9 x");
    rig.expect_in_the_end("gap c72+1, m.3 c");
}

#[test]
fn a_damaged_packet_is_a_gap_unless_the_other_line_has_it_whole() {
    let options = "skip=1&split=fixed:2&seq=u8:0";
    let mut rig = Rig::new("udp", options);
    rig.expect(b"\x01aab", "aa, gap 1+1");
    rig.expect(b"\x02cc", "cc");
    assert_eq!(rig.malformed(Malformed::ShortMessage), 1);

    let mut rig = Rig::new("udp", &format!("{options}&{TWO_LINES}"));
    rig.expect(b"\x00zz", "zz");
    rig.expect(b"\x01aab", "");
    rig.on(B).expect(b"\x01aabb", "aa, bb");
    rig.expect_in_the_end("");
}

#[test]
fn messages_without_numbers_come_once_from_two_lines_and_as_often_as_they_were_sent() {
    let mut rig = rig(&format!("seq=u8:0&unsequenced=u8:0=0&{TWO_LINES}"));
    rig.on(A).expect(packet(5, "n"), "n");
    rig.expect(packet(0, "x\nx"), "x, x");
    rig.on(B).expect(packet(0, "x"), "");
    rig.expect(packet(0, "x\nx\ny"), "x, y");
    rig.on(A).after_ms(2000).expect(packet(0, "y"), "y");
    rig.expect(packet(6, "m"), "m");
    assert_eq!(rig.kernel_dropped(1), "overrun 1");
}

#[test]
fn a_new_ssrc_is_a_reset_only_if_the_old_one_stops() {
    let mut rig = Rig::new("rtp", "split=fixed:1&label=r");
    for number in 0..3 {
        rig.expect(rtp(1, number), "r 1");
        rig.expect(rtp(2, number), "r 2");
    }
    rig.expect_in_the_end("");
    rig.expect(rtp(2, 3), "r 2");
    rig.expect(rtp(3, 900), "r 3");
    rig.expect_in_the_end("reset 3");
    rig.after_ms(1000).expect(rtp(4, 0), "reset 4, r 4");
}

#[test]
fn a_reset_that_pillar_announces_needs_only_one_more_packet() {
    let packet = |flag: u8, first: u32| {
        [&[20, 0, flag, 1][..], &first.to_le_bytes(), &[0; 8], &[4, 0, 1, 0]].concat()
    };
    let mut rig = Rig::new("pillar", "label=p");
    let mut send = |flag, first| {
        rig.decode(&packet(flag, first))
            .iter()
            .map(|it| it.split(' ').next().unwrap())
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(
        [send(11, 5000), send(11, 5001), send(12, 1), send(11, 2)],
        ["p", "p", "", "reset p p"]
    );
}

#[test]
fn a_template_is_chosen_by_type() {
    let mut rig =
        Rig::new("udp", "type=u8:0&label.A=add.{ascii:1:1}&label.0x42=b&label=rest.{type}");
    [("Ax", "add.x Ax"), ("B", "b B"), ("C", "rest.67 C"), ("", "rest._")]
        .into_iter()
        .for_each(|(sent, got)| rig.expect(sent, got));
}

#[test]
fn a_format_that_panics_loses_only_that_message() {
    struct Careless;
    impl Format for Careless {
        fn sequencing(&self) -> Sequencing {
            Sequencing::packets(0..=u32::MAX.into())
        }
        fn packet<'a>(&mut self, datagram: &'a [u8]) -> Result<Packet<'a>, Malformed> {
            Packet::new(datagram, 1, Split::WHOLE)?
                .session(4)
                .channel(2)
                .numbered(datagram[0].into(), 1)
        }
        fn message(
            &mut self,
            message: &[u8],
            delivery: &mut Delivery<'_>,
        ) -> Result<(), Malformed> {
            delivery
                .deliver(Description::new().type_number(message[1].into()).symbol(&message[..1]));
            Ok(())
        }
    }
    let mut rig =
        Rig::of(&Feed::with_format("own://127.0.0.1:1", || Careless).unwrap(), FeedLimits::DEFAULT);
    rig.expect(b"\x01a", "gap 4/21+1");
    rig.expect(b"\x02ab", "own.98.a ab");
    assert_eq!(rig.malformed(Malformed::FormatPanic), 1);
}
