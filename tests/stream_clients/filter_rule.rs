//! Which subjects an existing durable may be subscribed to with.

use labelcast::remote::StreamError;
use serde_json::json;

use crate::site::{KINDS, Kind, Site, next};

on_both_servers!(the_library_follows_the_table, the_command_follows_the_table, lists_of_filters);

/// A consumer's filter, the subject to subscribe with, and whether that is allowed.
type Row = (&'static str, &'static str, bool);

/// A stream's subjects, a label that it records, and its rows.
#[rustfmt::skip]
const TABLE: [(&[&str], &str, &[Row]); 4] = [
    (&["foo"], "foo", &[
        ("foo", "foo", true), (">", ">", true), ("*", "*", true), ("", "foo", true),
        (">", "foo", true), ("*", "foo", false),
    ]),
    (&["foo", "bar"], "foo", &[
        ("foo", "foo", true), (">", ">", true), ("*", "*", true),
        ("", "foo", false), (">", "foo", false), ("*", "foo", false),
    ]),
    (&["foo.>"], "foo.A", &[
        ("foo.A", "foo.A", true), (">", ">", true),
        ("", "foo.A", false), (">", "foo.A", false), ("foo.>", "foo.A", false),
    ]),
    (&["foo.*"], "foo.A", &[
        ("foo.A", "foo.A", true), (">", ">", true),
        ("", "foo.A", false), (">", "foo.A", false), ("foo.*", "foo.A", false),
    ]),
];

/// `read_one` takes a durable and a subject, and gives a message's label or an error's text.
fn follow_the_table(
    site: &mut Site,
    read_one: impl Fn(&Site, &str, &str) -> Result<String, String>,
) {
    assert_eq!(TABLE.iter().map(|(_, _, rows)| rows.len()).sum::<usize>(), 22);
    for (subjects, label, rows) in TABLE {
        site.add_stream("S", subjects);
        site.store_numbers(label, [1]);
        for (index, &(filter, subject, is_allowed)) in rows.iter().enumerate() {
            for kind in KINDS {
                let name = format!("{kind:?}{index}");
                let row = format!("{subjects:?}, {kind:?}, {filter:?}, {subject:?}");
                site.add_durable("S", &name, kind, json!({ "filter_subject": filter }));
                let before = site.consumer("S", &name);
                let outcome = read_one(site, &name, subject);
                if is_allowed {
                    assert_eq!(outcome.as_deref(), Ok(label), "{row}");
                    site.await_settled("S", &name);
                    assert_eq!(site.consumer("S", &name)["config"], before["config"], "{row}");
                } else {
                    let error = outcome.expect_err(&row);
                    let filter = if filter.is_empty() { "empty" } else { filter };
                    let expected = format!(
                        "the subject {subject} does not match the filter of consumer {name}, \
                         which is {filter}"
                    );
                    assert!(error.contains(&expected), "{row}: {error}");
                    assert_eq!(site.consumer("S", &name), before, "{row}");
                }
            }
        }
        site.start_over();
    }
}

fn the_library_follows_the_table(site: &mut Site) {
    follow_the_table(site, |site, name, subject| {
        let mut durable = site.subscribe("S", name, subject).map_err(|error| error.to_string())?;
        let delivery = next(&mut durable);
        durable.ack([&delivery]).unwrap();
        Ok(String::from_utf8(delivery.label).unwrap())
    });
}

fn the_command_follows_the_table(site: &mut Site) {
    follow_the_table(site, |site, name, subject| {
        let line = format!("sub --count 1 --stream S --durable {name} {subject}");
        let output = site.command(&line).output().unwrap();
        let [out, said] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
        match (output.status.code(), out.strip_suffix(" 1\n")) {
            (Some(0), Some(label)) => Ok(label.to_owned()),
            (Some(1), None) => Err(said),
            _ => panic!("{line}: {:?} {out} {said}", output.status),
        }
    });
}

fn lists_of_filters(site: &mut Site) {
    site.add_stream("S", &["foo.*"]);
    site.add_durable("S", "none", Kind::Pull, json!({}));
    site.add_durable("S", "one", Kind::Pull, json!({ "filter_subjects": ["foo.A"] }));
    site.add_durable("S", "two", Kind::Pull, json!({ "filter_subjects": ["foo.A", "foo.B"] }));
    let allowed = |name| {
        let is_allowed = |subject: &&str| match site.subscribe("S", name, subject) {
            Err(StreamError::Mismatch { .. }) => false,
            outcome => outcome.map(|_| true).unwrap(),
        };
        Vec::from_iter([">", "foo.*", "foo.A"].into_iter().filter(is_allowed))
    };
    assert_eq!(allowed("none"), [">", "foo.*"]);
    assert_eq!(allowed("one"), ["foo.A"]);
    assert!(allowed("two").is_empty());
}
