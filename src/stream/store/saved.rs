//! The states of a stream's consumers, which the store keeps without understanding them.

use super::record::Record;
use super::{Result, Stream};

/// A journal may grow to this, or to the size of its snapshot, before a new snapshot is due.
const JOURNAL_BYTES_MIN: usize = 4096;
const JOURNAL_ENTRIES_MAX: usize = 1024;

/// A consumer's state: a snapshot, and the entries added since.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct SavedConsumer {
    pub(crate) snapshot: Vec<u8>,
    pub(crate) journal: Vec<Vec<u8>>,
    journal_bytes: usize,
}

impl SavedConsumer {
    pub(super) fn new(snapshot: &[u8]) -> Self {
        Self { snapshot: snapshot.into(), ..Self::default() }
    }

    pub(super) fn push(&mut self, entry: &[u8]) {
        self.journal.push(entry.into());
        self.journal_bytes += entry.len();
    }

    pub(super) fn bytes(&self) -> usize {
        self.snapshot.len() + self.journal_bytes
    }
}

impl Stream {
    /// The consumers' states, by name.
    pub(crate) fn saved(&self) -> impl Iterator<Item = (&str, &SavedConsumer)> {
        self.saved.iter().map(|(name, saved)| (name.as_str(), saved))
    }

    /// Makes or replaces a consumer's snapshot, and empties its journal.
    pub(crate) fn save(&mut self, name: &str, snapshot: &[u8]) -> Result<()> {
        self.check_writable(name.len() + snapshot.len())?;
        self.saved.insert(name.into(), SavedConsumer::new(snapshot));
        self.log_record(&Record::Save { name, snapshot });
        self.end_synced_change();
        Ok(())
    }

    /// Adds to the journal of a saved consumer. Returns true when it is time for a new snapshot.
    pub(crate) fn journal(&mut self, name: &str, entry: &[u8]) -> Result<bool> {
        self.check_writable(name.len() + entry.len())?;
        let Some(saved) = self.saved.get_mut(name) else { return Ok(true) };
        saved.push(entry);
        let is_long = saved.journal.len() >= JOURNAL_ENTRIES_MAX
            || saved.journal_bytes >= saved.snapshot.len().max(JOURNAL_BYTES_MIN);
        self.log_record(&Record::Journal { name, entry });
        self.end_change();
        Ok(is_long)
    }

    /// Drops a consumer's state, even on a full disk.
    pub(crate) fn forget(&mut self, name: &str) {
        if self.saved.remove(name).is_some() {
            self.log_record(&Record::Forget { name });
            self.end_synced_change();
        }
    }
}
