//! What the text of a subscription asks for.

use super::registry::SubscribeError;
use super::subjects::{CONFLATE_SUBJECT, LOSS_SUBJECT, split_pattern};
use crate::label::{Pattern, PatternLimits, Step, has_wildcard, subject_steps};

pub(super) enum Interest {
    /// Labels that match any of these alternatives.
    Labels(Vec<Vec<Step>>),
    Losses,
}

impl Interest {
    /// For subjects with spaces between them. If one cannot be read, they stand for every label.
    pub(super) fn alternatives_of_all(subjects: &[u8], limits: PatternLimits) -> Vec<Vec<Step>> {
        let read = |subject| Self::of_subject(subject, limits).map(Self::into_alternatives);
        let all: Result<Vec<_>, _> = subjects.split(|&byte| byte == b' ').map(read).collect();
        let mut all = all.map_or_else(|_| vec![vec![Step::Rest]], |all| all.concat());
        all.dedup();
        all
    }

    /// Reads the subject of a `SUB`, or the empty one of the library's subscriber.
    pub(super) fn of_subject(
        subject: &[u8],
        limits: PatternLimits,
    ) -> Result<Self, SubscribeError> {
        if let Some(split) = split_pattern(subject) {
            let (_, pattern) = split.map_err(SubscribeError::Interval)?;
            let text = str::from_utf8(pattern).map_err(|_| SubscribeError::Subject)?;
            return Ok(Self::of_pattern(&Pattern::parse_within(text, limits)?));
        }
        if subject.is_empty() || subject == LOSS_SUBJECT.as_bytes() || subject == CONFLATE_SUBJECT {
            return Ok(Self::Losses);
        }
        let steps = subject_steps(subject).ok_or(SubscribeError::Subject)?;
        // Two bytes of `*.` cost a whole node of the trie, where literal text costs its length.
        if steps.iter().filter(|step| **step == Step::Any).count() > limits.segments {
            return Err(SubscribeError::Wildcards(limits.segments));
        }
        Ok(Self::Labels(vec![steps]))
    }

    pub(super) fn of_pattern(pattern: &Pattern) -> Self {
        match pattern.as_str() {
            LOSS_SUBJECT => Self::Losses,
            _ => Self::Labels(pattern.alternatives().to_vec()),
        }
    }

    /// Reads again a pattern that is kept as text.
    pub(super) fn of_accepted_pattern(text: &str, limits: PatternLimits) -> Self {
        Self::of_pattern(&Pattern::parse_within(text, limits).expect("it was accepted before"))
    }

    /// What it has in a trie.
    pub(super) fn into_alternatives(self) -> Vec<Vec<Step>> {
        match self {
            Self::Labels(alternatives) => alternatives,
            Self::Losses => Vec::new(),
        }
    }

    /// Whether one label can match in several ways.
    pub(super) fn can_repeat(&self) -> bool {
        matches!(self, Self::Labels(all) if all.len() > 1 || all.iter().any(|steps| steps.contains(&Step::Skip)))
    }
}

/// Whether the subject of a `SUB` takes the subject of a reply, going by its own text alone.
pub(super) fn covers(subscribed: &[u8], reply: &[u8]) -> bool {
    if let Some(Ok((_, pattern))) = split_pattern(subscribed) {
        let pattern = str::from_utf8(pattern).ok().and_then(|text| Pattern::parse(text).ok());
        return pattern.is_some_and(|pattern| pattern.matches(&String::from_utf8_lossy(reply)));
    }
    // Only a literal subscription has tagged patterns, which could have matched in its stead.
    subscribed == reply || has_wildcard(subscribed)
}
