use serde_json::json;

use super::{assert_malformed, assert_over_limit, assert_selects, literal, parse};
use crate::label::Step;

#[test]
fn every_key_must_hold() {
    assert_selects(
        r#"{"path":"foo","method":"chng","property":"alarm"}"#,
        &["foo.bar1.alarm.chng", "foo.bar.baz.alarm.chng", "foo.alarm.chng"],
        &["foo.bar1.temp.chng", "foo.bar1.alarm.mod"],
    );
}

#[test]
fn every_key_is_optional() {
    for filter in ["{}", r#"{ "path": null, "pattern": null }"#, r#"{"path":"","property":""}"#] {
        assert_selects(filter, &["chng", "a.b.mod"], &[]);
    }
    assert_selects(r#"{"method":"chng"}"#, &["chng", "a.chng"], &["chng.mod"]);
}

#[test]
fn path_and_property_are_whole_segments_of_the_path() {
    assert_selects(r#"{"path":"foo"}"#, &["foo.chng", "foo.a.chng"], &["food.chng", "foo"]);
    assert_selects(r#"{"property":"a/b"}"#, &["a.b.m", "x.a.b.m"], &["xa.b.m", "a.b", "b.m"]);
}

#[test]
fn property_may_overlap_path() {
    let filter = r#"{"path":"a/b","property":"b/c"}"#;
    assert_selects(filter, &["a.b.c.m", "a.b.b.c.m", "a.b.x.b.c.m"], &["a.b.x.c.m", "b.c.m"]);
    let [a, b, c] = ["a", "b", "c"].map(literal);
    assert_eq!(
        parse(filter).alternatives(),
        [
            vec![a.clone(), b.clone(), Step::Skip, b.clone(), c.clone(), Step::Any],
            vec![a, b, c, Step::Any],
        ]
    );
}

#[test]
fn pattern_is_a_glob_over_the_whole_path() {
    assert_selects(r#"{"pattern":"a/**"}"#, &["a.m", "a.b.c.m"], &["a", "b.m"]);
    assert_selects(r#"{"pattern":"**/b?"}"#, &["b1.m", "a.b1.m"], &["b1.a.m"]);
    assert_selects(r#"{"pattern":""}"#, &["m"], &["a.m"]);
    assert_selects(r#"{"pattern":"a/>"}"#, &["a.>.m"], &["a.b.m"]);
    assert_selects(r#"{"pattern":"a","path":"/b"}"#, &["a.m"], &["b.m"]);
}

#[test]
fn a_contradiction_selects_nothing() {
    assert!(parse(r#"{"pattern":"a/b*","property":"c"}"#).alternatives().is_empty());
}

#[test]
fn overlaps_do_not_multiply() {
    let pattern = ["**/*/*/*"; 8].join("/");
    let filter = json!({ "pattern": pattern, "property": (["a"; 31].join("/")) });
    // The property can start at the last `**`, or at any of the 7 * 4 steps before it bar the
    // first of each three `*`, which the `**` beside it covers.
    assert_eq!(parse(&filter.to_string()).alternatives().len(), 1 + 7 * 3);
}

#[test]
fn names_are_escaped_as_in_the_label() {
    assert_selects(r#"{"path":"a.b/5%","method":"x y"}"#, &["a%2Eb.5%25.x%20y"], &["a.b.5%.x"]);
    assert_selects(r#"{"path":"*","property":"**"}"#, &["*.**.m"], &["a.b.m"]);
    for glob in ["v1.*", r"v1\.*", "v1%2E*", "v1???0"] {
        assert_selects(&json!({ "pattern": glob }).to_string(), &["v1%2E0.m"], &["v1.0.m"]);
    }
    assert_selects(r#"{"pattern":"a b\t"}"#, &["a%20b%09.m"], &[]);
}

#[test]
fn malformed_filters_name_their_fault() {
    for (filter, words) in [
        ("{", "not valid JSON"),
        ("{}x", "not valid JSON at column 3"),
        (r#"{"pa\nth":"a"}"#, r"unknown key `pa\x0ath`"),
        (r#"{"path":null,"path":"a"}"#, "`path` twice"),
        (r#"{"method":1}"#, "`method` is not a string"),
        (r#"{"method":""}"#, "method is empty"),
        (r#"{"path":"/a"}"#, "path `/a` has an empty segment"),
        (r#"{"property":"a/"}"#, "property `a/` has an empty segment"),
        (r#"{"pattern":"a//b"}"#, "pattern `a//b` has an empty segment"),
        (r#"{"pattern":"a**"}"#, "`**` beside other text"),
        (r#"{"pattern":"[a/b]"}"#, "unclosed `[`"),
        (r#"{"pattern":"[a.]"}"#, "out of the brackets"),
    ] {
        assert_malformed(filter, words);
    }
}

#[test]
fn limits_count_what_is_written_and_the_method() {
    let filter = |key: &str, segment, count| json!({ key: vec![segment; count].join("/") });
    for key in ["path", "property", "pattern"] {
        assert_selects(&filter(key, "a", 63).to_string(), &[&["a"; 64].join(".")], &[]);
        assert_over_limit(&filter(key, "a", 64).to_string(), "65 segments");
    }
    assert_over_limit(&filter("pattern", "**", 9).to_string(), "9 `**`");
    assert_over_limit(&filter("path", "abcdefgh", 200).to_string(), "bytes");
}
