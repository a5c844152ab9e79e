//! Whether a subject or a pattern that does not match a label looks as if it was meant to.

use std::iter::zip;

use super::Reason;
use crate::label::{Pattern, is_glob, steps_match, subject_steps};
use crate::router::{SubscriptionView, pattern_of};

/// A longer segment may have two wrong letters, and any other one.
const SHORT_SEGMENT_BYTES_MAX: usize = 6;
/// Comparing two segments takes the product of their lengths.
const SEGMENT_BYTES_MAX: usize = 64;

/// The surest comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Likeness {
    /// A plain subject would match as a pattern.
    Glob,
    /// It has a dot where the label has an escaped one.
    Escape,
    Case,
    Spelling,
    /// It has segments too few or too many.
    Depth,
}

/// A text as a client wrote it.
pub(super) struct Written<'a> {
    text: &'a str,
    is_pattern: bool,
    tag: Option<&'a str>,
    /// What has matched something is no typo.
    has_matched: bool,
}

/// Whether the subject of a `SUB` would match, or was meant to as a pattern.
pub(super) fn covers(subject: &str, label: &str) -> bool {
    Written::of_subject(subject, false).matches(label) || matches_as_pattern(subject, label)
}

impl<'a> Written<'a> {
    /// Its subject, and then its tagged patterns.
    pub(super) fn all_of(view: &'a SubscriptionView) -> impl Iterator<Item = Self> {
        let tagged = view.tags.iter().flat_map(|(tag, texts)| {
            texts.iter().map(|text| Self {
                text,
                is_pattern: true,
                tag: Some(tag),
                has_matched: false,
            })
        });
        [Self::of_subject(&view.subject, view.messages > 0)].into_iter().chain(tagged)
    }

    fn of_subject(subject: &'a str, has_matched: bool) -> Self {
        let pattern = pattern_of(subject);
        Self {
            text: pattern.unwrap_or(subject),
            is_pattern: pattern.is_some(),
            tag: None,
            has_matched,
        }
    }

    pub(super) fn likeness(&self, label: &str) -> Option<Likeness> {
        if !self.is_pattern && is_glob(self.text) && matches_as_pattern(self.text, label) {
            return Some(Likeness::Glob);
        }
        if label.contains("%2E") && self.matches(&label.replace("%2E", ".")) {
            return Some(Likeness::Escape);
        }
        let (mut own, label): (Vec<_>, Vec<_>) =
            (self.text.split('.').collect(), label.split('.').collect());
        if own.len() <= label.len() && own.pop_if(|last| matches!(*last, ">" | "**")).is_some() {
            own.resize(label.len(), "*");
        }
        let likeness = if own.len() == label.len() {
            let wrong: Vec<_> = zip(own, label).filter(|(own, label)| !fits(own, label)).collect();
            match wrong[..] {
                _ if wrong.iter().all(|(own, label)| own.eq_ignore_ascii_case(label)) => {
                    Likeness::Case
                }
                [(own, label)] if is_misspelt(own, label) => Likeness::Spelling,
                _ => return None,
            }
        } else {
            let [mut own_left, mut label_left] = [own.iter(), label.iter()];
            let is_within = match own.len() < label.len() {
                true => own_left.all(|own| label_left.any(|label| fits(own, label))),
                false => label_left.all(|label| own_left.any(|own| fits(own, label))),
            };
            // Wildcards alone fit anything.
            let shares_a_word =
                own.iter().any(|own| *own != "*" && label.iter().any(|it| fits(own, it)));
            (is_within && shares_a_word).then_some(Likeness::Depth)?
        };
        (!self.has_matched).then_some(likeness)
    }

    pub(super) fn explain(&self, likeness: Likeness, label: &str) -> Reason {
        let text = self.text;
        let what = match self.tag {
            Some(tag) => format!("its pattern {text} in the tag {tag:?}"),
            None => format!("its subscription to {text}"),
        };
        let how = match likeness {
            Likeness::Glob => {
                let text = format!(
                    "{what} is a glob in a plain SUB, which takes it literally; subscribe to \
                     $LC.match.{text}"
                );
                return Reason { reason: "glob", text };
            }
            Likeness::Escape => "a dot inside a segment is written %2E",
            Likeness::Case => "the case differs",
            Likeness::Spelling => "the spelling differs slightly",
            Likeness::Depth => "the number of segments differs, and * stands for just one",
        };
        Reason { reason: "typo", text: format!("{what} may be a typo for {label}: {how}") }
    }

    fn matches(&self, label: &str) -> bool {
        match self.is_pattern {
            true => matches_as_pattern(self.text, label),
            false => subject_steps(self.text.as_bytes())
                .is_some_and(|it| steps_match(&it, label.as_bytes())),
        }
    }
}

fn matches_as_pattern(text: &str, label: &str) -> bool {
    Pattern::parse(text).is_ok_and(|pattern| pattern.matches(label))
}

fn fits(own: &str, label: &str) -> bool {
    own == label || own == "*" || is_glob(own) && matches_as_pattern(own, label)
}

/// Of two letters or fewer, one that differs makes another name.
fn is_misspelt(own: &str, label: &str) -> bool {
    let edits_max = if label.len() > SHORT_SEGMENT_BYTES_MAX { 2 } else { 1 };
    (3..=SEGMENT_BYTES_MAX).contains(&own.len().max(label.len()))
        && own.len().abs_diff(label.len()) <= edits_max
        && strsim::osa_distance(&own.to_ascii_lowercase(), &label.to_ascii_lowercase()) <= edits_max
}

#[cfg(test)]
mod tests {
    use super::Likeness::*;
    use super::*;

    #[test]
    fn near_misses_are_told_apart_and_other_names_are_none() {
        for (subject, label, expected) in [
            ("px.AA*", "px.AAPL", Some(Glob)),
            ("**.AAPL", "iex.T.AAPL", Some(Glob)),
            ("px.[A-M]*.trade", "px.AAPL.trade", Some(Glob)),
            ("iex.*.BRK.A", "iex.T.BRK%2EA", Some(Escape)),
            ("PX.aapl", "px.AAPL", Some(Case)),
            ("px.APPL", "px.AAPL", Some(Spelling)),
            ("px.AALP.>", "px.AAPL.trade.odd", Some(Spelling)),
            ("$LC.every.1s.pc.AAPL", "px.AAPL", None),
            ("$LC.last.price.A*", "prices.AAPL", Some(Spelling)),
            ("iex.*", "iex.T.AAPL", Some(Depth)),
            ("AAPL", "iex.T.AAPL", Some(Depth)),
            ("px.AAPL.>", "px.AAPL", Some(Depth)),
            ("px.MSFT", "px.AAPL", None),
            ("px.M*", "px.AAPL", None),
            ("iex.Q.AAPL", "iex.T.AAPL", None),
            ("_INBOX.a.*", "px.AAPL", None),
            ("_INBOX.*.*", "px.AAPL", None),
            ("*", "px.AAPL", None),
            ("$LC.loss", "px.AAPL", None),
        ] {
            assert_eq!(Written::of_subject(subject, false).likeness(label), expected, "{subject}");
        }
        assert_eq!(Written::of_subject("px.AAP", true).likeness("px.AAPL"), None);
    }
}
