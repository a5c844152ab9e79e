//! Where messages are missing from a stream, and where its messages come from. The store keeps
//! both without understanding them, and no limit, purge or compaction removes them.

use std::collections::BTreeMap;

use super::record::Record;
use super::{Result, Stream};

/// What a hole counts for besides its notices.
const HOLE_OVERHEAD_BYTES: usize = 48;

/// Something is missing just before the message `first`, just before `last`, and perhaps between
/// them. The two differ only if holes have been merged. Neither message need be there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Hole<'a> {
    pub(crate) first: u64,
    pub(crate) last: u64,
    pub(crate) notices: &'a [u8],
}

#[derive(Default)]
pub(super) struct Holes {
    /// Each one's `first` and notices, by its `last`. None overlaps another.
    by_last: BTreeMap<u64, (u64, Box<[u8]>)>,
    bytes: usize,
}

impl Holes {
    pub(super) fn len(&self) -> usize {
        self.by_last.len()
    }
}

impl Stream {
    /// In order, those that reach `seq` or lie after it.
    pub(crate) fn holes_from(&self, seq: u64) -> impl Iterator<Item = Hole<'_>> {
        let holes = self.holes.by_last.range(seq..);
        holes.map(|(&last, (first, notices))| Hole { first: *first, last, notices })
    }

    /// About the memory that its holes take.
    pub(crate) fn hole_bytes(&self) -> usize {
        self.holes.bytes
    }

    /// Adds a hole in place of those that it overlaps. It must lie no later than the next message.
    pub(crate) fn put_hole(&mut self, hole: Hole<'_>) -> Result<()> {
        self.check_writable(hole.notices.len())?;
        self.insert_hole(hole).expect("it lies within the stream");
        self.log_record(&Record::Hole(hole));
        self.end_change();
        Ok(())
    }

    /// Gives `None` for a hole that the stream cannot have.
    pub(super) fn insert_hole(&mut self, Hole { first, last, notices }: Hole<'_>) -> Option<()> {
        ((1..=last).contains(&first) && last <= self.log.last_seq() + 1).then_some(())?;
        let Holes { by_last, bytes } = &mut self.holes;
        while let Some((&key, (_, old))) = by_last.range(first..).next().filter(|it| it.1.0 <= last)
        {
            *bytes -= HOLE_OVERHEAD_BYTES + old.len();
            by_last.remove(&key);
        }
        *bytes += HOLE_OVERHEAD_BYTES + notices.len();
        by_last.insert(last, (first, notices.into()));
        Some(())
    }

    /// Empty until they are first set.
    pub(crate) fn sources(&self) -> &[u8] {
        &self.sources
    }

    /// If the change `is_urgent`, no later one is answered before a sync, whatever the interval.
    pub(crate) fn set_sources(&mut self, sources: &[u8], is_urgent: bool) -> Result<()> {
        self.check_writable(sources.len())?;
        self.sources = sources.into();
        self.log_record(&Record::Sources(sources));
        if is_urgent {
            self.end_synced_change()
        } else {
            self.end_change()
        }
        Ok(())
    }
}
