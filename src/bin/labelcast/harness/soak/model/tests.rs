//! Each way in which a server could wrong a client is caught.

use fastrand::Rng;

use self::Step::{Get, Hear, Pong, Stall};
use super::*;
use crate::harness::soak::labels::Label;

const SID: u64 = 1;
const GAP: &str = r#"{"cause":"gap","feed":"dual","first":4,"messages":2}"#;
const SLOW: &str = r#"{"cause":"slow","messages":1}"#;
const AT_LEAST: &str = r#"{"cause":"slow","messages":1,"exact":false}"#;
const CONFLATED: &str = r#"{"cause":"conflated","messages":1}"#;

#[derive(Clone, Copy)]
enum Step {
    Get(u64),
    Hear(&'static str),
    Stall,
    Pong,
}

/// Odd numbers have one label, and even ones another.
fn sent(number: u64) -> Sent {
    Sent { number, label: Label::random(Source::Dual, &mut Rng::with_seed(number % 2)) }
}

fn subscribed(hears_gaps: bool, conflates: bool) -> ClientModel {
    let mut model = ClientModel::new(hears_gaps, conflates);
    model.begin_change(SID, vec![Filter::everything()]);
    model.end_changes();
    model
}

/// Messages 1, 2, 3 and 6 reach the server, and `steps` happen to the client.
fn verdict(mut model: ClientModel, steps: &[Step]) -> String {
    let gaps = vec![Gap { source: Source::Dual, first: 4, messages: 2 }];
    model.expect(&Burst { packets: Vec::new(), arrivals: [1, 2, 3, 6].map(sent).into(), gaps });
    let mut judge = || {
        for step in steps {
            match *step {
                Get(number) => model.deliver(SID, sent(number))?,
                Hear(json) => model.accept_notice(json.as_bytes())?,
                Stall => model.is_behind = true,
                Pong => model.end_changes(),
            }
        }
        ensure!(model.is_settled(), model.shortfall());
        model.reconcile()
    };
    judge().map_or_else(|error| error.to_string(), |()| "right".to_owned())
}

#[track_caller]
fn check(model: impl Fn() -> ClientModel, cases: &[(&[Step], &str)]) {
    for (index, (steps, expected)) in cases.iter().enumerate() {
        let verdict = verdict(model(), steps);
        assert!(verdict.contains(expected), "case {index}: {verdict}");
    }
}

#[test]
fn each_message_must_come_once_and_in_order() {
    check(
        || subscribed(false, false),
        &[
            (&[Get(1), Get(2), Get(3), Get(6)], "right"),
            (&[Get(1), Get(3)], "no notice of 1 missing before it, starting at message 2"),
            (&[Get(1), Get(1)], "came twice"),
            (&[Get(1), Get(2), Get(3), Get(4)], "without matching"),
            (&[Get(1), Get(2), Get(3)], "of 4 messages that matched, 3 came"),
        ],
    );
}

#[test]
fn only_a_stalled_client_may_lose_and_it_must_be_told_exactly() {
    check(
        || subscribed(false, false),
        &[
            (&[Stall, Get(1), Hear(SLOW), Get(3), Hear(SLOW)], "right"),
            (&[Get(1), Hear(SLOW)], "should not have happened"),
            (&[Stall, Hear(CONFLATED)], "should not have happened"),
            (&[Stall, Hear(SLOW), Get(3)], "no notice of 1 missing"),
            (&[Stall, Hear(SLOW), Get(2), Get(1)], "out of order"),
            (&[Stall, Get(1), Get(2), Get(3), Get(6), Hear(SLOW)], "should not have happened"),
            (&[Stall, Hear(SLOW), Get(1), Get(2), Get(3), Get(6)], "0 messages never came, but 1"),
        ],
    );
}

#[test]
fn a_notice_that_is_not_exact_is_a_lower_bound() {
    check(
        || subscribed(false, false),
        &[
            (&[Stall, Hear(AT_LEAST), Get(6)], "right"),
            (&[Stall, Get(1), Get(2), Get(3), Hear(AT_LEAST)], "right"),
            (&[Hear(AT_LEAST)], "should not have happened"),
            (&[Stall, Get(3), Hear(AT_LEAST), Get(6)], "no notice of 2 missing"),
            (&[Stall, Hear(AT_LEAST), Get(3), Get(2)], "out of order"),
            (&[Stall, Hear(AT_LEAST), Get(3)], "; 6 (md."),
            (&[Stall, Hear(AT_LEAST), Get(1), Get(2), Get(3), Get(6)], "0 messages never came"),
        ],
    );
}

#[test]
fn later_messages_settle_a_lower_bound_and_counts_are_then_exact_again() {
    let burst = |numbers: [u64; 3]| Burst { arrivals: numbers.map(sent).into(), ..<_>::default() };
    let mut model = subscribed(false, false);
    model.is_behind = true;
    model.expect(&burst([1, 2, 3]));
    model.accept_notice(AT_LEAST.as_bytes()).unwrap();
    assert!(model.is_undecided() && !model.is_settled());

    model.expect(&burst([4, 5, 6]));
    assert!(!model.is_undecided() && !model.is_settled());
    (4..=6).try_for_each(|number| model.deliver(SID, sent(number))).unwrap();
    assert!(model.is_settled());
    model.reconcile().unwrap();
    assert_eq!((model.counts.slow, model.counts.uncounted), (1, 2));

    model.expect(&burst([7, 8, 9]));
    assert!(model.deliver(SID, sent(8)).unwrap_err().to_string().contains("no notice of 1"));
}

#[test]
fn conflation_must_keep_the_newest_message_of_each_label() {
    check(
        || subscribed(false, true),
        &[
            (&[Hear(CONFLATED), Get(2), Get(3), Get(6)], "right"),
            (&[Hear(CONFLATED), Get(1), Get(2), Get(6)], "without the newest"),
        ],
    );
}

#[test]
fn a_gap_must_be_reported_once_exactly_and_in_its_place() {
    let elsewhere = r#"{"cause":"gap","feed":"single","first":4,"messages":2}"#;
    let merged = r#"{"cause":"gap","messages":2}"#;
    check(
        || subscribed(true, false),
        &[
            (&[Get(1), Get(2), Get(3), Hear(GAP), Get(6)], "right"),
            (&[Stall, Get(1), Get(2), Get(3), Hear(merged), Get(6)], "right"),
            (&[Get(1), Get(2), Get(3), Get(6)], "no notice of the gap at 4"),
            (&[Stall, Get(1), Get(2), Get(3), Get(6)], "of 2 in gaps, 0 were reported"),
            (&[Hear(GAP), Hear(GAP)], "should not have happened"),
            (&[Stall, Hear(GAP), Hear(merged)], "should not have happened"),
            (&[Hear(elsewhere)], "should not have happened"),
        ],
    );
}

#[test]
fn a_change_that_races_messages_must_take_effect_at_one_point() {
    let changing = |mut model: ClientModel, filters| {
        model.begin_change(SID, filters);
        model
    };
    check(
        || changing(ClientModel::default(), vec![Filter::everything()]),
        &[(&[Get(3), Pong, Get(6)], "right"), (&[Get(1), Get(3)], "no notice of 1 missing")],
    );
    check(
        || changing(subscribed(false, false), Vec::new()),
        &[
            (&[Get(1), Get(2), Pong], "right"),
            (&[Get(1), Get(3)], "had been replaced"),
            (&[Get(1), Pong, Get(2)], "which has ended"),
        ],
    );
    check(
        || changing(subscribed(false, false), vec![Filter::everything()]),
        &[(&[Get(2)], "no notice of 1 missing")],
    );
}
