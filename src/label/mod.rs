//! Labels, and the patterns that select them.
//!
//! There are three ways to write a selection: a plain NATS subject, the full pattern language,
//! and a JSON signal filter. All three compile to sequences of [`Step`]s, so nothing outside this
//! module knows which was used. `docs/reference/patterns.md` describes the languages.

mod error;
mod escape;
mod glob;
mod name;
mod pattern;
mod relation;
mod signal;
mod split;
mod step;
#[cfg(test)]
mod tests;
mod token;

pub use error::PatternError;
pub(crate) use glob::{Glob, glob_matches};
pub(crate) use name::{
    LABEL_BYTES_CEILING, LABEL_BYTES_MAX, SEGMENTS_MAX, check_label, has_empty_segment,
    has_wildcard, is_short_and_valid,
};
pub use name::{Label, LabelError};
pub use pattern::Pattern;
pub(crate) use pattern::PatternLimits;
pub(crate) use pattern::is_glob;
pub(crate) use relation::{includes, may_overlap};
pub(crate) use split::remainders;
pub(crate) use step::{ShortBytes, Step, spell, steps_match, subject_steps};
