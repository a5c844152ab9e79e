//! A link's plain interest that there is no room to hold exactly. As with IP routes, wider
//! subjects aggregate it: `px.>` stands for `px.a` and `px.b`.

use ahash::HashMap;

use super::topic::Name;
use super::{Effects, HeldInterest};
use crate::ring::Slot;
use crate::router::topology::Location;

/// Past this many first segments, the aggregate is `>`.
const AGGREGATES_MAX: usize = 256;

#[derive(Default)]
pub(super) struct Overflow {
    /// A hash of each entry, since a peer may repeat a line, or end what it never began.
    entries: HashMap<u64, Width>,
    aggregates: HashMap<Name, Aggregate>,
}

#[derive(Clone, Copy)]
enum Width {
    FirstSegment,
    Everything,
}

struct Aggregate {
    id: u64,
    entries: u64,
}

/// An entry that there is no room for, and where its aggregate is held.
#[derive(Clone, Copy)]
pub(super) struct Excess<'a> {
    pub(super) subject: &'a [u8],
    /// Distinguishes it from the link's other entries for that subject.
    pub(super) key: Location,
    pub(super) link: Slot,
    pub(super) far: Location,
}

/// Not even `>` could be held.
pub(super) struct NoRoom;

impl Overflow {
    pub(super) fn aggregates(&self) -> impl ExactSizeIterator<Item = &Name> {
        self.aggregates.keys()
    }

    pub(super) fn has(&self, excess: Excess<'_>) -> bool {
        !self.entries.is_empty() && self.entries.contains_key(&self.hash(excess))
    }

    /// Returns the aggregate if it is new, under `id`. Past `entries_max` the entry is not
    /// remembered, so its aggregate lasts as long as the link.
    pub(super) fn add(
        &mut self,
        excess: Excess<'_>,
        id: u64,
        entries_max: usize,
        effects: &mut impl Effects,
    ) -> Result<Option<Name>, NoRoom> {
        for width in [Width::FirstSegment, Width::Everything] {
            let name = width.aggregate(excess.subject);
            let begins = !self.aggregates.contains_key(&name);
            let is_allowed =
                matches!(width, Width::Everything) || self.aggregates.len() < AGGREGATES_MAX;
            if begins && !(is_allowed && hold(&name, (id, 1), excess, effects)) {
                continue;
            }
            let unused = Aggregate { id, entries: 0 };
            self.aggregates.entry(name.clone()).or_insert(unused).entries += 1;
            if self.entries.len() < entries_max {
                self.entries.insert(self.hash(excess), width);
            }
            return Ok(begins.then_some(name));
        }
        Err(NoRoom)
    }

    /// Returns the aggregate if this was its last entry.
    pub(super) fn remove(
        &mut self,
        excess: Excess<'_>,
        effects: &mut impl Effects,
    ) -> Option<Name> {
        let name = self.entries.remove(&self.hash(excess))?.aggregate(excess.subject);
        let aggregate = self.aggregates.get_mut(&name)?;
        aggregate.entries -= 1;
        if aggregate.entries > 0 {
            return None;
        }
        hold(&name, (aggregate.id, 0), excess, effects);
        self.aggregates.remove(&name);
        if self.entries.is_empty() {
            self.entries.shrink_to_fit();
        }
        Some(name)
    }

    fn hash(&self, Excess { subject, key, .. }: Excess<'_>) -> u64 {
        self.entries.hasher().hash_one((subject, key))
    }
}

impl Width {
    fn aggregate(self, subject: &[u8]) -> Name {
        match (self, memchr::memchr(b'.', subject)) {
            (Self::FirstSegment, Some(dot)) => Name::new(&[&subject[..=dot], b">"].concat(), b""),
            (Self::FirstSegment, None) if subject != b">" => Name::new(b"*", b""),
            _ => Name::new(b">", b""),
        }
    }
}

fn hold(
    aggregate: &Name,
    (id, weight): (u64, u32),
    Excess { link, far, .. }: Excess<'_>,
    effects: &mut impl Effects,
) -> bool {
    let subject = aggregate.subject();
    let is_last_resort = subject == b">";
    effects
        .hold(link, HeldInterest { id, subject, queue: b"", location: far, weight, is_last_resort })
}
