//! Names and subjects: which are well formed, and which a durable may be subscribed to with.

use super::error::StreamError;
use crate::label::{may_overlap, subject_steps};
use crate::nats::jetstream::is_name;

const SUBJECT_BYTES_MAX: usize = 1024;

pub(super) fn check_name<'a>(kind: &str, name: &'a str) -> Result<&'a str, StreamError> {
    if !is_name(name) {
        return Err(StreamError::Invalid(format!(
            "{} cannot name a {kind}; use 1 to 255 bytes, without white space or any of . * > / \\",
            quoted(name)
        )));
    }
    Ok(name)
}

pub(super) fn check_subject(subject: &str) -> Result<&str, StreamError> {
    let remedy = if subject.len() > SUBJECT_BYTES_MAX {
        "keep it to 1024 bytes"
    } else if subject.contains(|c: char| c == ' ' || c.is_control()) {
        "leave out white space and control characters"
    } else if subject.split('.').any(str::is_empty) {
        "leave no segment empty"
    } else if subject.rsplit('.').skip(1).any(|segment| segment == ">") {
        "use > only as the last segment"
    } else {
        return Ok(subject);
    };
    Err(StreamError::Invalid(format!("{} is not a subject; {remedy}", quoted(subject))))
}

fn quoted(text: &str) -> String {
    let (shown, rest) = text.split_at(text.floor_char_boundary(80));
    format!("{shown:?}{}", if rest.is_empty() { "" } else { "..." })
}

/// Whether some label matches both of these NATS subjects.
pub(super) fn overlap(a: &str, b: &str) -> bool {
    let steps = subject_steps(a.as_bytes()).zip(subject_steps(b.as_bytes()));
    steps.is_some_and(|(a, b)| may_overlap(&a, &b))
}

/// The filter-subject rule. The stream's subjects are asked for only if they decide it.
pub(super) fn may_subscribe<E>(
    subject: &str,
    filters: &[String],
    stream_subjects: impl FnOnce() -> Result<Vec<String>, E>,
) -> Result<bool, E> {
    let filter = match filters {
        [] => ">",
        [only] => only,
        _ => return Ok(false),
    };
    Ok(subject == filter || filter == ">" && stream_subjects()? == [subject])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn subjects_overlap_when_a_label_fits_both() {
        for (a, b, expected) in [
            ("a.b", "a.b", true),
            ("a.*", "*.b", true),
            ("a.>", "*.b.c", true),
            ("a.>", "a", false),
            ("a.*", "a.b.c", false),
            ("a.b", "a.c", false),
        ] {
            assert_eq!((overlap(a, b), overlap(b, a)), (expected, expected), "{a} {b}");
        }
    }
}
