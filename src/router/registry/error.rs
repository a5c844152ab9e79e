//! Why the registry refuses a change.

use super::{FOLLOWERS_MAX, LISTENERS_MAX};
use crate::label::PatternError;
use crate::router::trie::MatcherFull;

#[derive(Debug, thiserror::Error)]
pub(crate) enum SubscribeError {
    #[error("the subject has an empty token, or tokens after '>'; remove them")]
    Subject,
    #[error("queue groups that begin with $LC.from, $LC.for or $LC.about are reserved; rename it")]
    ReservedGroup,
    #[error(transparent)]
    Pattern(#[from] PatternError),
    #[error("one client may have {0} patterns; remove some, or raise max_patterns")]
    Patterns(usize),
    #[error("a subject may have {0} wildcards; use fewer, or raise max_label_segments")]
    Wildcards(usize),
    #[error("the engine has no room for another subscription; raise max_subscriptions")]
    Subscriptions,
    #[error("one client may listen for loss on {LISTENERS_MAX} subscriptions; use fewer")]
    Listeners,
    #[error("one client may have positions on {FOLLOWERS_MAX} response queues; use fewer")]
    Followers,
    #[error(
        "this user may receive nothing that matches; ask for other labels, or allow these in its \
         subscribe rules"
    )]
    NotPermitted,
    #[error(
        "this user may receive only some of what matches, and a plain subject must be allowed \
         whole; subscribe to $LC.match.{0} to get those, or allow {0} in its subscribe rules"
    )]
    PartlyPermitted(String),
    #[error("this server keeps no last values; set last_values")]
    NoLastValues,
    #[error("{0}")]
    Interval(String),
    #[error("this queue has an UNSUB count already; give it its interval first")]
    IntervalAfterLimit,
    #[error("a queue group has no last values and no interval; leave the group out")]
    GroupedScreen,
    #[error(transparent)]
    Trie(#[from] MatcherFull),
}

impl SubscribeError {
    pub(crate) fn is_over_limit(&self) -> bool {
        match self {
            Self::Subject | Self::ReservedGroup => false,
            Self::NotPermitted | Self::PartlyPermitted(_) => false,
            Self::NoLastValues | Self::Interval(_) => false,
            Self::IntervalAfterLimit | Self::GroupedScreen => false,
            Self::Pattern(error) => error.is_over_limit(),
            _ => true,
        }
    }
}
