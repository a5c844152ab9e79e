use super::{assert_selects, parse};
use crate::label::Pattern;

fn below(prefix: &str, text: &str) -> String {
    let remainders = parse(text).split(&prefix.parse().unwrap());
    remainders.iter().map(Pattern::as_str).collect::<Vec<_>>().join(" ")
}

#[test]
fn every_remainder_is_found() {
    for (pattern, remainders) in [
        ("site.ny.eq.*", "eq.*"),
        ("site.*.eq.AAPL", "eq.AAPL"),
        ("s*.[m-o]y.eq.A*", "eq.A*"),
        ("**.alarm.chng", "**.alarm.chng"),
        ("**.ny.eq.*", "**.ny.eq.* eq.*"),
        ("**.*.*.x", "**.*.*.x *.x x"),
        ("site.ldn.**", ""),
        ("site.ny", ""),
        ("site", ""),
        (r#"{"path":"site","method":"chng","property":"alarm"}"#, "**.alarm.chng"),
        (r#"{"property":"ny"}"#, "* **.ny.*"),
    ] {
        assert_eq!(below("site.ny", pattern), remainders, "{pattern}");
    }
}

#[test]
fn a_double_star_carries_on_below_and_keeps_its_kind() {
    for pattern in [">", "site.**", "site.ny.>", "site.**.**"] {
        assert_eq!(below("site.ny", pattern), "**", "{pattern}");
    }
    assert_selects(&below("site.ny", "site.**.z"), &["z", "a.z"], &["z.a"]);
    assert_selects(&below("site.ny", "site.ny.a.**"), &["a.b"], &["a"]);
}

#[test]
fn literal_text_stays_literal() {
    assert_selects(&below("a", r"a.{b}.\*.\>.c\?\\\["), &[r"{b}.*.>.c?\["], &[r"{b}.x.>.c?\["]);
    assert_selects(&below("a", "a.{*"), &["{x"], &["x"]);
    assert_selects(&below("a", r#"{"path":"a/*","method":">"}"#), &["*.>"], &["b.>", "*.b"]);
}
