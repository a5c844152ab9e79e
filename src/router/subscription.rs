//! One subscription as the control thread keeps it, and the changes that can be made to it.

use std::collections::{BTreeSet, HashMap};

use super::slow_path::Detachment;
use super::target::{TargetId, TargetKind};
use crate::label::{Pattern, ShortBytes};

/// A request for a new subscription.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Subscribe {
    pub(crate) sid: ShortBytes,
    /// Empty for the library's subscriber, which wants nothing at first but loss notices.
    pub(crate) subject: Box<[u8]>,
    pub(crate) queue_group: Option<Box<[u8]>>,
    pub(crate) kind: TargetKind,
    /// Whether a client, or a link's peer, takes headers. The other kinds always do.
    pub(crate) headers: bool,
    pub(crate) echo: bool,
}

/// A change to the patterns of one tag.
#[derive(Debug)]
pub(crate) enum Edit {
    Add(Vec<Pattern>),
    Remove(Vec<Pattern>),
    Set(Vec<Pattern>),
}

/// A tag's patterns, as text. They are parsed again to be removed, which costs less than keeping
/// them compiled.
pub(super) type Texts = BTreeSet<Box<str>>;

/// One client's subscriptions.
pub(super) type BySid = HashMap<ShortBytes, Subscription, ahash::RandomState>;

pub(super) struct Subscription {
    pub(super) target: TargetId,
    /// 0 while it is on the fast path.
    pub(super) detachment: Detachment,
    /// The last detachment, of any client, before it began.
    pub(super) born_after: Detachment,
    /// Its client had so many copies of it already that it stays on the slow path.
    pub(super) is_surplus: bool,
    pub(super) subject: Box<[u8]>,
    pub(super) extras: Option<Box<Extras>>,
}

/// What few subscriptions have.
#[derive(Default)]
pub(super) struct Extras {
    pub(super) queue_group: Option<Box<[u8]>>,
    /// The number of messages after which it ends, or 0.
    pub(super) limit: i64,
    /// It was detached when it got that limit, and stays so.
    pub(super) is_limited_on_slow_path: bool,
    /// It has an interval.
    pub(super) is_throttled: bool,
    /// The reader of its rings knows of it, and so must hear of its `UNSUB`.
    pub(super) has_had_orders: bool,
    pub(super) tags: HashMap<Box<[u8]>, Texts>,
    /// In all the tags.
    pub(super) tagged_patterns: usize,
}

impl Subscription {
    pub(super) fn extras(&mut self) -> &mut Extras {
        self.extras.get_or_insert_default()
    }

    pub(super) fn texts(&self, tag: &[u8]) -> Option<&Texts> {
        self.extras.as_ref()?.tags.get(tag)
    }

    /// The patterns of all its tags.
    pub(super) fn tagged_texts(&self) -> impl Iterator<Item = &str> {
        self.extras.iter().flat_map(|it| it.tags.values().flatten()).map(|text| &**text)
    }

    pub(super) fn queue_group(&self) -> Option<&[u8]> {
        self.extras.as_ref()?.queue_group.as_deref()
    }

    /// The memory that its queue group and its tags take, beside their patterns.
    pub(super) fn name_bytes(&self) -> usize {
        let tags = self.extras.iter().flat_map(|extras| extras.tags.keys().map(|tag| &**tag));
        self.queue_group().into_iter().chain(tags).map(name_bytes).sum()
    }

    pub(super) fn is_throttled(&self) -> bool {
        self.extras.as_ref().is_some_and(|extras| extras.is_throttled)
    }

    pub(super) fn has_tags(&self) -> bool {
        self.extras.as_ref().is_some_and(|extras| !extras.tags.is_empty())
    }
}

/// A name is kept up to three times, with a table entry and a node.
pub(super) fn name_bytes(name: &[u8]) -> usize {
    256 + 3 * name.len()
}

impl Edit {
    pub(crate) fn patterns(&self) -> &[Pattern] {
        let (Self::Add(patterns) | Self::Remove(patterns) | Self::Set(patterns)) = self;
        patterns
    }

    /// What must be added to `present`, and what must be removed from it, without repeats.
    pub(super) fn difference(self, present: Option<&Texts>) -> (Vec<Pattern>, Vec<Box<str>>) {
        let has = |pattern: &Pattern| present.is_some_and(|texts| texts.contains(pattern.as_str()));
        let distinct = |patterns: Vec<Pattern>| patterns.into_iter().collect::<BTreeSet<_>>();
        let absent = |wanted: BTreeSet<Pattern>| wanted.into_iter().filter(|p| !has(p)).collect();
        match self {
            Self::Add(patterns) => (absent(distinct(patterns)), Vec::new()),
            Self::Remove(patterns) => {
                let found = distinct(patterns).into_iter().filter(has);
                (Vec::new(), found.map(|pattern| pattern.as_str().into()).collect())
            }
            Self::Set(patterns) => {
                let wanted = distinct(patterns);
                let unwanted =
                    present.into_iter().flatten().filter(|text| !wanted.contains(&***text));
                let unwanted = unwanted.cloned().collect();
                (absent(wanted), unwanted)
            }
        }
    }
}
