//! Sessions whose source has moved on to another, and that are heard from all the same.

use Line::{A, B};
use proptest::prelude::*;

use super::*;

#[test]
fn a_new_session_is_a_reset_and_the_old_one_does_not_switch_back() {
    let mut rig = Rig::mold();
    rig.expect(data("A", 1, 2), "A1, A2");
    rig.after_ms(5000).expect(data("B", 1, 1), "reset B, B1");
    rig.expect(data("A", 1, 2), "");
    rig.expect(data("A", 3, 3), "gap A3+1");
    for _ in 0..5 {
        rig.after_ms(1000).expect(end_of_session(session("A"), 4), "");
    }
    rig.expect(data("B", 2, 2), "B2");
    assert_eq!(rig.counters.resets.get(), 1);
}

#[test]
fn two_sessions_that_share_a_source_both_get_through_in_the_end() {
    let mut rig = Rig::mold();
    rig.expect(data("A", 1, 1), "A1");
    rig.expect(data("B", 1, 1), "reset B, B1");
    rig.expect(data("A", 2, 2), "gap A2+1");
    rig.after_ms(500).expect(data("A", 3, 3), "gap A3+1");
    rig.after_ms(500).expect(data("A", 4, 4), "reset A, A4");
    rig.expect(data("B", 2, 2), "B2");
    rig.expect(data("A", 5, 5), "A5");
}

#[test]
fn a_stray_high_number_does_not_keep_a_replaced_session_from_coming_back() {
    let mut rig = Rig::mold();
    rig.expect(data("A", 1, 1), "A1");
    rig.expect(data("B", 1, 1), "reset B, B1");
    rig.expect(heartbeat(session("A"), 900), "gap A2+898");
    rig.expect(data("A", 2, 2), "");
    rig.after_ms(500).expect(data("A", 3, 3), "");
    rig.after_ms(500).expect(data("A", 4, 4), "reset A, gap A2+2, A4");
}

#[test]
fn the_end_of_a_session_that_is_heard_after_its_reset_is_a_gap() {
    for (early, late) in [(A, B), (B, A)] {
        let mut rig = two_lines();
        rig.on(early).expect(one(1), "A1");
        rig.expect(data("B", 1, 1), "reset B, B1");
        rig.on(late).expect(data("A", 1, 3), "gap A2+2");
        rig.expect(data("A", 2, 3), "");
        rig.expect(end_of_session(session("A"), 6), "gap A4+2");
        rig.expect(data("B", 1, 2), "B2");
        assert_eq!((rig.counters.repeats.get(), rig.counters.gap_messages.get()), (4, 4));
    }
}

#[test]
fn a_replaced_session_that_goes_on_is_not_asked_for_from_its_start() {
    let mut rig = Rig::new("mold", REQUESTS);
    rig.expect(one(1), "A1");
    rig.expect(data("B", 1, 1), "reset B, B1");
    rig.expect(one(2), "gap A2+1");
    rig.after_ms(500).expect(one(3), "gap A3+1");
    rig.after_ms(500).expect(one(5), "reset A");
    assert_eq!(rig.requests(), [(4, 1)]);
}

#[test]
fn a_replaced_session_may_come_back_from_its_start() {
    let mut rig = two_lines();
    rig.expect(data("A", 1, 2), "A1, A2");
    rig.expect(data("B", 1, 1), "reset B, B1");
    rig.expect(one(3), "gap A3+1");
    rig.after_ms(1000).expect(one(1), "reset A, A1");
}

#[test]
fn a_copy_that_lags_does_not_bring_a_replaced_session_back() {
    let mut rig = Rig::new("mold", REQUESTS);
    rig.via(1).expect(data("A", 1, 5), &run("A", 1, 5));
    rig.via(2).expect(one(1), "");
    rig.via(1).expect(data("A", 6, 8), &run("A", 6, 8));
    rig.expect(data("B", 1, 1), "reset B, B1");
    for number in 2..=8 {
        rig.after_ms(600).via(2).expect(one(number), "");
    }
}

#[test]
fn a_copy_that_is_first_heard_after_the_last_message_is_known_as_one() {
    let mut rig = Rig::mold();
    rig.via(1).expect(data("A", 1, 8), &run("A", 1, 8));
    rig.via(2).expect(one(1), "");
    rig.via(1).expect(data("B", 1, 1), "reset B, B1");
    for number in 2..=8 {
        rig.after_ms(600).via(2).expect(one(number), "");
    }
}

#[test]
fn a_stray_high_number_on_a_line_that_then_dies_is_outlasted() {
    let mut rig = two_lines();
    rig.on(A).expect(one(1), "A1");
    rig.expect(data("B", 1, 1), "reset B, B1");
    rig.on(B).expect(heartbeat(session("A"), 900), "gap A2+898");
    for number in 2..12 {
        rig.on(A).expect(one(number), "");
        rig.after_ms(1000);
    }
    assert_eq!(rig.decode(&one(12)), ["reset A"]);
    assert_eq!(rig.after_ms(1000).expire(), ["gap A1+11", "A12"]);
}

#[test]
fn repeats_of_its_last_packet_do_not_bring_a_replaced_session_back() {
    let mut rig = Rig::mold();
    rig.expect(data("A", 1, 3), "A1, A2, A3");
    rig.expect(data("B", 1, 1), "reset B, B1");
    rig.expect(one(4), "gap A4+1");
    for _ in 0..5 {
        rig.after_ms(600).expect(one(4), "");
    }
}

#[test]
fn numbers_from_before_a_restart_are_no_gap_after_a_new_session() {
    let mut rig = two_lines();
    rig.on(A).expect(data("A", 500, 502), &run("A", 500, 502));
    rig.on(B).expect(one(500), "");
    rig.on(A).expect(end_of_session(session("A"), 503), "");
    rig.expect(data("A", 1, 2), "reset A, A1, A2");
    rig.expect(data("B", 1, 1), "reset B, B1");
    rig.on(B).expect(data("A", 501, 502), "");
    rig.expect(data("A", 1, 3), "gap A3+1");
}

#[test]
fn both_lines_count_as_soon_as_a_replaced_session_is_back() {
    let mut rig = two_lines();
    rig.on(A).expect(one(1), "A1");
    rig.on(B).expect(one(1), "");
    rig.on(A).expect(data("B", 1, 1), "reset B, B1");
    rig.expect(one(2), "gap A2+1");
    rig.after_ms(500).expect(one(3), "gap A3+1");
    rig.after_ms(500).expect(one(4), "reset A, A4");
    rig.on(B).expect(one(5), "A5");
}

#[test]
fn what_a_short_packet_lacks_is_no_repeat() {
    let mut rig = Rig::mold();
    rig.expect(data("A", 1, 3), "A1, A2, A3");
    rig.expect(data("B", 1, 1), "reset B, B1");
    let packet = data("A", 1, 3);
    rig.expect(&packet[..packet.len() - 1], "");
    assert_eq!(rig.counters.repeats.get(), 2);
}

/// The numbers of session A that an entry delivers or reports.
fn numbers(entry: &str) -> std::ops::Range<u64> {
    let (first, count) = match entry.strip_prefix("gap A") {
        Some(gap) => gap.split_once('+').unwrap(),
        None => entry.strip_prefix('A').map_or(("0", "0"), |number| (number, "1")),
    };
    let [first, count] = [first, count].map(|text| text.parse::<u64>().unwrap());
    first..first + count
}

proptest! {
    #![proptest_config(crate::feed::seeded())]

    #[test]
    fn a_line_that_lags_adds_nothing_when_a_replaced_session_restarts(
        lag_ms in 1..9000_u64,
        old_messages in 2..60_u64,
        pause_ms in 1000..4000_u64,
    ) {
        let replaced_ms = old_messages * 200;
        // A line that is first heard after a restart is taken to have the new numbering.
        let lag_ms = lag_ms.min(replaced_ms + pause_ms);
        let mut sent = Vec::from_iter((1..=old_messages).map(|it| ((it - 1) * 200, one(it))));
        sent.push((replaced_ms, data("B", 1, 1)));
        sent.extend((1..=60).map(|it| (replaced_ms + pause_ms + it * 200, one(it))));
        let on = |line, lag_ms| sent.iter().map(move |(ms, packet)| (ms + lag_ms, line, packet));
        let mut heard: Vec<_> = on(A, 0).chain(on(B, lag_ms)).collect();
        heard.sort_by_key(|&(ms, ..)| ms);

        let (mut rig, mut transcript, mut last_ms) = (two_lines(), Vec::new(), 0);
        for (ms, line, packet) in heard {
            transcript.extend(rig.after_ms(ms - last_ms).on(line).decode(packet));
            last_ms = ms;
        }
        let [old, new] = [old_messages, 60].map(|last| run("A", 1, last));
        prop_assert_eq!(transcript.join(", "), format!("{old}, reset B, B1, reset A, {new}"));
    }

    /// A packet of the history is a message, or else a heartbeat.
    #[test]
    fn no_history_on_two_lines_silences_a_sender_on_one(
        history in prop::collection::vec(
            (0..2_usize, 1..900_u64, 0..2_usize, any::<bool>(), 0..700_u64),
            0..12,
        ),
        start in 1..900_u64,
    ) {
        let mut rig = two_lines();
        for (name, number, line, is_message, pause_ms) in history {
            let name = ["A", "B"][name];
            let empty = heartbeat(session(name), number).to_vec();
            let packet = if is_message { data(name, number, number) } else { empty };
            rig.after_ms(pause_ms).on(Line::BOTH[line]).decode(&packet);
        }
        // Its line may be ignored for ten seconds, and then be behind for ten.
        for number in start..start + 24 {
            rig.after_ms(1000).on(A).decode(&one(number));
        }
        let last = start + 24;
        prop_assert!(rig.decode(&one(last)).contains(&format!("A{last}")), "stuck");
    }

    /// A step is a pause, and then the next message's copies. Some come with the one before.
    #[test]
    fn a_replaced_session_that_goes_on_has_each_number_once_and_in_order(
        steps in prop::collection::vec(
            (0..900_u64, prop::collection::vec((0..2_usize, any::<bool>()), 0..4)),
            1..30,
        ),
    ) {
        let mut rig = two_lines();
        rig.on(A).expect(one(5), "A5");
        rig.expect(data("B", 1, 1), "reset B, B1");
        let (mut transcript, mut number) = (Vec::new(), 6);
        for (pause_ms, copies) in steps {
            rig.after_ms(pause_ms);
            for (line, repeats_last) in copies {
                transcript.extend(rig.on(Line::BOTH[line]).decode(&one(number)));
                if repeats_last {
                    transcript.extend(rig.decode(&one(number - 1)));
                }
            }
            number += 1;
        }
        transcript.extend(rig.decode(&one(number)));
        transcript.extend(rig.after_ms(1000).expire());
        let accounted: Vec<_> = transcript.iter().flat_map(|entry| numbers(entry)).collect();
        prop_assert_eq!(accounted, Vec::from_iter(6..=number), "{:?}", transcript);
    }
}
