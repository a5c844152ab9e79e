//! One packet never ends a numbering that goes on arriving.

use Line::{A, B};

use super::*;

const FAR: u64 = 1_000_000_000_000;

#[test]
fn a_stray_leaves_the_feed_undisturbed_on_either_line() {
    let strays = [
        (data("X", 1, 1), 1),
        (one(FAR), 1),
        (other(1, 1), 1),
        (other(3, 3), 1),
        (heartbeat(session("A"), FAR).into(), 0),
        (end_of_session(session("A"), FAR).into(), 0),
    ];
    for ((stray, unverified), line) in strays.iter().flat_map(|it| [(it, A), (it, B)]) {
        let (mut rig, mut transcript) = (two_lines(), Vec::new());
        for number in 1..=30 {
            transcript.extend(rig.after_ms(100).on(A).decode(&one(number)));
            transcript.extend(rig.on(B).decode(&one(number)));
            if number == 3 {
                (0..2).for_each(|_| transcript.extend(rig.on(line).decode(stray)));
            }
        }
        let notices: Vec<_> =
            transcript.extract_if(.., |it| it.starts_with("unverified")).collect();
        assert_eq!(transcript.join(", "), run("A", 1, 30), "{stray:?} on {line:?}");
        assert_eq!(notices.len(), *unverified, "{stray:?} on {line:?}");
    }
}

#[test]
fn a_corrupt_copy_on_the_b_line_is_no_restart() {
    let mut rig = two_lines();
    send_both(&mut rig, 1);
    rig.on(A).expect(data("A", 2, 4), "A2, A3, A4");
    [other(2, 2), one(3)].iter().for_each(|packet| rig.on(B).expect(packet, ""));
    rig.expect_in_the_end("unverified 1");
}

fn send_both(rig: &mut Rig, number: u64) {
    rig.on(A).expect(one(number), &format!("A{number}"));
    rig.on(B).expect(one(number), "");
}

#[test]
fn a_long_gap_is_believed_at_the_next_packet_or_when_nothing_else_comes() {
    let mut rig = Rig::mold();
    rig.expect(one(1), "A1");
    rig.expect(one(5000), "");
    rig.expect(one(5001), "gap A2+4998, A5000, A5001");
    rig.expect(heartbeat(session("A"), 9002), "");
    rig.expect_in_the_end("gap A5002+4000");
}

#[test]
fn a_feed_that_was_silent_while_a_stray_was_believed_loses_nothing() {
    for stray in [data("X", 1, 1), other(1, 1)] {
        let mut rig = two_lines();
        (1..=2).for_each(|number| send_both(&mut rig, number));
        rig.on(B).expect(&stray, "");
        assert_eq!(rig.after_ms(1000).expire().len(), 2);
        rig.on(A).expect(one(3), "");
        rig.expect(one(4), "reset A, A3, A4");
        send_both(&mut rig, 5);
    }
}

#[test]
fn a_far_number_is_not_believed_by_itself_even_on_an_idle_feed() {
    for (stray, notice) in [(one(FAR), "unverified 1"), (heartbeat(session("A"), FAR).into(), "")] {
        let mut rig = Rig::mold();
        rig.expect(one(1), "A1");
        rig.after_ms(5000).expect(stray, "");
        rig.expect_in_the_end(notice);
        rig.expect(one(2), "A2");
    }
}

#[test]
fn far_numbers_are_believed_only_if_the_feed_does_not_go_on() {
    for goes_on in [true, false] {
        let mut rig = two_lines();
        send_both(&mut rig, 1);
        [FAR, FAR + 1].iter().for_each(|&number| rig.on(B).expect(one(number), ""));
        if goes_on {
            rig.on(A).expect(one(2), "A2");
            rig.expect_in_the_end("unverified 2");
        } else {
            rig.expect_in_the_end(&format!("gap A2+{}, {}", FAR - 2, run("A", FAR, FAR + 1)));
        }
    }
}

#[test]
fn a_feed_goes_on_from_where_it_was_after_strays_that_were_taken_for_a_long_gap() {
    for line in [A, B] {
        let mut rig = two_lines();
        send_both(&mut rig, 7);
        [9000, 9001].iter().for_each(|&number| rig.on(B).expect(one(number), ""));
        rig.after_ms(50).on(line).expect(one(8), "gap A8+8992, A9000, A9001");
        rig.expect(one(9), "");
        rig.expect_in_the_end("reset A, A8, A9");
        send_both(&mut rig, 10);
    }
}

#[test]
fn an_idle_feed_goes_on_from_where_it_was_after_a_stray_that_skipped_a_little() {
    let mut rig = Rig::mold();
    rig.expect(one(5000), "A5000");
    rig.expect(other(5100, 5100), "gap A5001+99, x5100");
    rig.after_ms(1000).expect(one(5001), "");
    rig.expect(one(5002), "reset A, A5001, A5002");
    rig.expect(data("A", 5003, 5100), &run("A", 5003, 5100));
    rig.via(2).expect(one(5100), "");
    rig.expect_in_the_end("");
}

#[test]
fn no_number_of_far_strays_silences_a_feed() {
    let mut rig = two_lines();
    send_both(&mut rig, 1);
    for number in (FAR..).step_by(2).take(30) {
        rig.after_ms(100).decode(&one(number));
    }
    rig.after_ms(1000).expire();
    rig.on(A).expect(one(2), "");
    rig.expect(one(3), "reset A, A2, A3");
}

#[test]
fn a_feed_goes_on_after_dozens_of_strays_that_skipped_millions() {
    let mut rig = two_lines();
    send_both(&mut rig, 1);
    (5_000_000..5_000_050).for_each(|number| _ = rig.on(B).decode(&one(number)));
    let mut transcript = Vec::new();
    for number in 2..=30 {
        transcript.extend(rig.after_ms(100).on(A).decode(&one(number)));
    }
    let resumed = transcript.rsplit(|it| it == "reset A").next().unwrap();
    assert_eq!(resumed.join(", "), run("A", 2, 30));
}

#[test]
fn true_copies_after_a_corrupt_one_are_no_restart_though_the_feed_falls_silent() {
    let mut rig = two_lines();
    (1..=4).for_each(|number| send_both(&mut rig, number));
    [other(2, 2), one(3), one(4)].iter().for_each(|packet| rig.on(B).expect(packet, ""));
    rig.expect_in_the_end("unverified 1");
}

#[test]
fn a_session_that_outlasts_a_few_packets_of_another_loses_nothing() {
    let mut rig = two_lines();
    (1..=2).for_each(|number| send_both(&mut rig, number));
    rig.expect(data("X", 1, 1), "");
    rig.expect(data("X", 2, 2), "reset X, X1, X2");
    (3..=4).for_each(|number| rig.on(A).expect(one(number), ""));
    rig.expect_in_the_end("reset A, A3, A4");
}

#[test]
fn a_stray_heartbeat_before_the_first_message_costs_nothing() {
    for number in [100, FAR] {
        let mut rig = two_lines();
        rig.on(B).expect(heartbeat(session("A"), number), "");
        (1..=3).for_each(|number| send_both(&mut rig, number));
        rig.expect_in_the_end("");
    }
}
