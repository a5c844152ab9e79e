use crate::label::{LABEL_BYTES_MAX, Label, LabelError, SEGMENTS_MAX, check_label};

#[test]
fn any_other_byte_may_be_in_a_segment() {
    for text in ["a", "iex.T.AAPL", "$SYS.*.>", "caf\u{e9}.\u{a0}", r"a\b.[c].%2E"] {
        assert_eq!(text.parse::<Label>().unwrap().to_string(), text);
    }
    assert_eq!(check_label(b"a.\xff"), Ok(()));
}

#[test]
fn segments_are_not_empty() {
    for text in ["", ".", ".a", "a.", "a..b"] {
        assert_eq!(text.parse::<Label>(), Err(LabelError::EmptySegment), "{text}");
    }
}

#[test]
fn white_space_and_control_bytes_are_refused() {
    for byte in (0..=b' ').chain([0x7f]) {
        assert_eq!(check_label(&[b'a', byte]), Err(LabelError::SpaceOrControl { byte }));
    }
}

#[test]
fn a_fault_is_found_at_every_place_in_a_label_of_any_length() {
    for (len, at) in (2..=130).flat_map(|len| (0..len).map(move |at| (len, at))) {
        let with = |bytes: &[u8]| {
            let mut label = vec![b'a'; len];
            label[at..].iter_mut().zip(bytes).for_each(|(place, byte)| *place = *byte);
            check_label(&label)
        };
        for byte in [0, b' ', 0x7f] {
            assert_eq!(with(&[byte]), Err(LabelError::SpaceOrControl { byte }), "{at} of {len}");
        }
        assert_eq!(with(b".."), Err(LabelError::EmptySegment), "{at} of {len}");
        assert_eq!(with(b".").is_ok(), (1..len - 1).contains(&at), "{at} of {len}");
    }
}

#[test]
fn limits_are_inclusive() {
    assert_eq!(check_label(&[b'a'; LABEL_BYTES_MAX]), Ok(()));
    assert_eq!(check_label(&[b'a'; LABEL_BYTES_MAX + 1]), Err(LabelError::TooLong { bytes: 1025 }));

    let check_segments = |count| check_label(vec!["a"; count].join(".").as_bytes());
    assert_eq!(check_segments(SEGMENTS_MAX), Ok(()));
    assert_eq!(check_segments(SEGMENTS_MAX + 1), Err(LabelError::TooManySegments { segments: 65 }));
}

#[test]
fn a_signal_is_its_escaped_path_and_method() {
    for (path, method, label) in [
        ("foo/bar1/alarm", "chng", "foo.bar1.alarm.chng"),
        ("", "chng", "chng"),
        ("a.b/50%/c d/\t\x7f", "chng", "a%2Eb.50%25.c%20d.%09%7F.chng"),
        ("caf\u{e9}/*", "x.y/z", "caf\u{e9}.*.x%2Ey/z"),
    ] {
        assert_eq!(Label::signal(path, method).unwrap().as_str(), label);
    }
}

#[test]
fn a_signal_must_make_a_valid_label() {
    for (path, method) in [("/a", "m"), ("a/", "m"), ("a//b", "m"), ("/", "m"), ("a", "")] {
        assert_eq!(Label::signal(path, method), Err(LabelError::EmptySegment), "{path}");
    }
    assert_eq!(Label::signal(&".".repeat(341), "m"), Err(LabelError::TooLong { bytes: 1025 }));
}
