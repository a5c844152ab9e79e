//! A remainder as text that a sub-broker will take.
//!
//! A plain `SUB` here may be longer than a pattern may be, and need not be UTF-8. Such a remainder
//! is widened, so that no client can have the mount's request refused or its connection closed.

use crate::label::{PatternLimits, Step, spell};
use crate::link::widen::widen;
use crate::router::MATCH_PREFIX;

/// In the full language, and exact if it is within the default limits.
pub(crate) fn as_pattern(steps: &[Step]) -> Vec<u8> {
    spell(&within_limits(steps, usize::MAX))
}

/// The same, as the subject of a `SUB` to a labelcast.
pub(crate) fn as_match_subject(steps: &[Step], bytes_max: usize) -> Vec<u8> {
    [MATCH_PREFIX, &spell(&within_limits(steps, bytes_max - MATCH_PREFIX.len()))].concat()
}

pub(crate) fn as_subject(steps: &[Step], bytes_max: usize) -> Vec<u8> {
    widen(&within_limits(steps, bytes_max))
}

fn within_limits(steps: &[Step], bytes_max: usize) -> Vec<Step> {
    let is_text = |segment: &[u8]| {
        str::from_utf8(segment).is_ok() && !segment.iter().any(u8::is_ascii_control)
    };
    let readable = |step: &Step| match step {
        Step::Literal(segment) if !is_text(segment) => Step::Any,
        _ => step.clone(),
    };
    let limits = PatternLimits::default();
    let mut fitted: Vec<_> = steps.iter().take(limits.segments + 1).map(readable).collect();
    loop {
        let double_stars = fitted.iter().filter(|step| matches!(step, Step::Skip | Step::Rest));
        if fitted.len() <= limits.segments
            && double_stars.count() <= limits.double_stars
            && spell(&fitted).len() <= limits.bytes.min(bytes_max)
        {
            return fitted;
        }
        // A last `**` stands for one more step each time round.
        fitted.pop_if(|last| *last == Step::Rest);
        fitted.pop();
        fitted.pop_if(|last| *last == Step::Skip);
        fitted.push(Step::Rest);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::label::{Pattern, includes, subject_steps};

    #[test]
    fn any_subject_becomes_a_pattern_that_parses_and_loses_nothing() {
        let (long, deep) = (format!("a.{}.b", "?".repeat(600)), "x.".repeat(99) + "x");
        let cases: [(&[u8], String); 5] = [
            (b"a.b?.*", r"a.b\?.*".into()),
            (b"a.\xff.b\x01", "a.*.*".into()),
            (long.as_bytes(), "a.**".into()),
            (&[b'x'; 2000], "**".into()),
            (deep.as_bytes(), "x.".repeat(63) + "**"),
        ];
        for (subject, expected) in cases {
            let steps = subject_steps(subject).unwrap();
            assert_eq!(as_pattern(&steps), expected.as_bytes());
            assert!(includes(&Pattern::parse(&expected).unwrap().alternatives()[0], &steps));
            assert!(includes(&subject_steps(&as_subject(&steps, 100)).unwrap(), &steps));
        }
    }
}
