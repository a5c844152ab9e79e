use std::collections::{BTreeSet, HashSet};

use super::{assert_malformed, assert_over_limit, assert_selects, literal, parse};
use crate::label::{Pattern, PatternLimits, Step, subject_steps};

#[test]
fn wildcards_take_whole_segments() {
    assert_selects("iex.T.AAPL", &["iex.T.AAPL"], &["iex.t.AAPL", "iex.T", "iex.T.AAPL.x"]);
    assert_selects("a.*", &["a.b"], &["a", "a.b.c"]);
    assert_selects("a.**", &["a.b", "a.b.c"], &["a"]);
    assert_selects("a.>", &["a.b", "a.b.c"], &["a"]);
    assert_selects("a.**.z", &["a.z", "a.b.c.z", "a.z.z"], &["a.z.b", "a"]);
    assert_selects("**.z", &["z", "a.z"], &["z.a"]);
    assert_selects("**", &["a", "a.b"], &["", "a.", ".a", "a..b"]);
}

#[test]
fn globs_stay_inside_one_segment() {
    assert_selects("a.b*", &["a.b", "a.bcd"], &["a.cb", "a.b.c"]);
    assert_selects("a.?x", &["a.bx"], &["a.x", "a.bbx"]);
    assert_selects("a.[b-d]", &["a.b", "a.c", "a.d"], &["a.a", "a.e", "a.-", "a.bb"]);
    assert_selects("a.[!b]", &["a.c", "a.!"], &["a.b", "a.cc"]);
    for glob in ["a*b", "a?b", "a[!x]b", "a[+-9]b"] {
        assert_selects(glob, &["a0b"], &["a.b"]);
    }
}

#[test]
fn globs_see_bytes() {
    assert_selects("??", &["\u{e9}"], &["e"]);
    assert_selects("BRK???A", &["BRK%2EA"], &["BRK.A"]);
}

#[test]
fn position_decides_what_is_special_in_a_set() {
    assert_selects("[]a]", &["]", "a"], &["b"]);
    assert_selects("[!]a]", &["b"], &["]", "a"]);
    assert_selects("[^a]", &["b", "^"], &["a"]);
    assert_selects("[a!^]", &["a", "!", "^"], &["b"]);
    assert_selects("[-a]", &["-", "a"], &["A"]);
    assert_selects("[a-]", &["-", "a"], &["b"]);
    assert_selects("[a-c-e]", &["b", "-", "e"], &["d"]);
    assert_selects("[[?**]", &["[", "?", "*"], &["a"]);
    assert_selects(r"[a\-c\]\\]", &["a", "-", "]", r"\"], &["b"]);
    assert_selects("[[:]", &["[", ":"], &["a"]);
    assert_selects(r"[\[:a:]", &["[", ":", "a"], &["b"]);
}

#[test]
fn a_segment_without_wildcards_is_a_literal() {
    for (text, segment) in [
        (r"\*", "*"),
        (r"\*\*", "**"),
        (r"\>", ">"),
        (r"\{a}", "{a}"),
        (r"\a\\", r"a\"),
        ("a>b", "a>b"),
        ("a]", "a]"),
    ] {
        assert_eq!(parse(text).alternatives(), [vec![literal(segment)]], "{text}");
    }
    assert_selects(r"\**", &["*", "*a"], &["a"]);
}

#[test]
fn neighbouring_double_stars_merge() {
    assert_eq!(parse("**.**.*").alternatives(), [vec![Step::Skip, Step::Any]]);
    assert_eq!(parse("a.**.**").alternatives(), [vec![literal("a"), Step::Rest]]);
    assert_eq!(parse("**.**.>").alternatives(), [vec![Step::Rest]]);
}

#[test]
fn a_glob_knows_its_literal_ends() {
    for (text, prefix, suffix) in
        [("ab*cd", "ab", "cd"), ("*a*", "", ""), (r"\*a?b[cd]\[", "*a", "["), ("a[b]", "a", "")]
    {
        let pattern = parse(text);
        let Step::Glob(glob) = &pattern.alternatives()[0][0] else { panic!("{text} is a glob") };
        assert_eq!(glob.as_bytes(), text.as_bytes());
        let runs = glob.literal_runs();
        assert_eq!(
            [&runs[0], &runs[runs.len() - 1]],
            [prefix.as_bytes(), suffix.as_bytes()],
            "{text}"
        );
    }
}

#[test]
fn malformed_patterns_name_their_fault() {
    let faults: &[(&[&str], &str)] = &[
        (&["", ".a", "a.", "a..b"], "empty segment"),
        (&["a.>.b", ">.>"], "`>` before its last segment"),
        (&["a**", "**a", "a.***"], "`**` beside other text"),
        (&["a.[b", "[]", "[!]", r"[a\]"], "unclosed `[`; close it"),
        (&["[a.b]"], "a dot always ends a segment"),
        (&["[[:alpha:]]", "[!a[:digit:]b]", "[[=a=]]"], "named class"),
        (&["[d-b]"], "runs backwards"),
        (&[r"a\", r"a.\\\"], r"ends with `\`"),
        (&[r"a\.b"], "`%2E`"),
        (&["a b", " a", "a\r\n", "\0", "\x7f", r"a\ b", " {}"], "white space or control"),
    ];
    for (texts, words) in faults {
        for text in *texts {
            assert_malformed(text, words);
        }
    }
}

#[test]
fn quoted_text_is_escaped_and_shortened() {
    assert_malformed("\u{e9}\r\n", r"`\xc3\xa9\x0d\x0a`");
    assert_malformed(&format!("{}[", "a".repeat(999)), &format!("`{}`... has", "a".repeat(48)));
}

#[test]
fn limits_are_inclusive() {
    let repeated = |segment, count| vec![segment; count].join(".");
    for text in ["a".repeat(1024), repeated("a", 64), repeated("**", 8) + ".>"] {
        assert_eq!(parse(&text).as_str(), text);
    }
    assert_over_limit(&"a".repeat(1025), "1025 bytes but the limit is 1024");
    assert_over_limit(&repeated("a", 65), "65 segments but the limit is 64");
    assert_over_limit(&repeated("**", 9), "9 `**` but the limit is 8");
}

#[test]
fn limits_can_be_changed() {
    let limits = PatternLimits { bytes: 6, segments: 2, double_stars: 1 };
    assert!(Pattern::parse_within("**.abc", limits).is_ok());
    for text in ["abcdefg", "a.b.c", "**.**"] {
        assert!(Pattern::parse_within(text, limits).unwrap_err().is_over_limit(), "{text}");
    }
}

#[test]
fn patterns_that_defeat_naive_backtracking_finish() {
    let segment = "a".repeat(1000);
    assert_selects(&("*a".repeat(400) + "b"), &[&format!("{segment}b")], &[&segment]);
    let label = ["a"; 63].join(".");
    assert_selects(&("**.a.".repeat(8) + "b"), &[&format!("{label}.b")], &[&label]);
}

#[test]
fn patterns_are_identified_by_their_text() {
    let patterns = ["a.>", "a.**", "a.>", "B"].map(parse);
    assert!(HashSet::from(patterns.clone()).contains("a.**"));
    assert!(BTreeSet::from(patterns).iter().map(Pattern::to_string).eq(["B", "a.**", "a.>"]));
    assert_ne!(parse("a.>"), parse("a.**"));
}

#[test]
fn a_plain_subject_has_only_the_wildcards_of_nats() {
    assert_eq!(subject_steps(b"a.*.>"), Some(vec![literal("a"), Step::Any, Step::Rest]));
    for token in ["**", "b*", "?", "[a", r"\", ">>", "{}"] {
        assert_eq!(subject_steps(token.as_bytes()), Some(vec![literal(token)]));
    }
    assert_eq!(subject_steps(b"\xff"), Some(vec![Step::Literal(vec![0xff].into())]));
    for subject in ["", ".a", "a.", "a..b", ">.a", "a.>."] {
        assert_eq!(subject_steps(subject.as_bytes()), None, "{subject}");
    }
}

#[test]
#[cfg(feature = "streams")]
fn a_subject_keeps_its_meaning_as_a_pattern() {
    for subject in ["a.*.>", "*", "{a}.**.b*", r"a?.[x].\", "a>.>b.*.*", "ü.!"] {
        let pattern = Pattern::from_subject(subject, Default::default()).unwrap();
        let steps = crate::label::subject_steps(subject.as_bytes()).unwrap();
        assert_eq!(pattern.alternatives(), [steps], "{subject}");
    }
}
