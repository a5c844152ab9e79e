//! Erasure: the removal of a message, and then of its bytes from every file.
//!
//! It goes in rounds, each for all the messages that wait. Once their removal is synced, another
//! thread scans the segments and makes patches. A checkpoint then takes the patches in place of
//! the messages, and after it they are written. Whatever a crash interrupts, recovery finishes.

use std::sync::Arc;

use super::frame::SegmentKey;
use super::maintenance::Outcome;
use super::scan::ErasureScan;
use super::segment::StreamDirectory;
use super::{Error, Lsn, Result, Storage, Stream};

/// A checkpoint lists those that wait.
const WAITING_MAX: usize = 1 << 16;

#[derive(Default)]
pub(super) struct Erasures {
    /// The sequence and subject of each message that has no patches yet.
    pub(super) waiting: Vec<(u64, Box<[u8]>)>,
    round: Round,
    /// The erasures before this are complete.
    done: Lsn,
    /// Why the last attempt failed, until one succeeds or another erasure is asked for.
    pub(super) fault: Option<Error>,
    /// Another task goes next, so that a run of erasures does not keep space from being reclaimed.
    pub(super) yields: bool,
}

/// The phase of the current round, with the LSN up to which it erases.
#[derive(Clone, Copy, Default)]
enum Round {
    #[default]
    None,
    /// With how many of the waiting messages it covers.
    Scanning(Lsn, usize),
    /// The next checkpoint completes it.
    Patching(Lsn),
}

impl Erasures {
    pub(super) fn is_pending(&self) -> bool {
        !self.waiting.is_empty() || self.is_patching()
    }

    pub(super) fn is_patching(&self) -> bool {
        matches!(self.round, Round::Patching(_))
    }

    /// For patches that recovery found, and could not write.
    pub(super) fn resume_patching(&mut self) {
        self.round = Round::Patching(Lsn::default());
    }

    pub(super) fn note_failure(&mut self, error: &Error) {
        if let Round::Scanning(..) = self.round {
            (self.round, self.yields) = (Round::None, true);
        }
        self.fault = self.is_pending().then(|| error.clone());
    }
}

impl Stream {
    /// Removes one message, and says whether it was there. Its headers and payload are in no file
    /// once [`lsn`](Self::lsn) [is erased](Self::is_erased), and nor is its subject unless
    /// another message has it.
    pub(crate) fn erase(&mut self, seq: u64) -> Result<bool> {
        if self.erasures.waiting.len() >= WAITING_MAX {
            return Err(Error::TooManyErasures);
        }
        let was_there = self.remove_one(seq, self.storage == Storage::File)?;
        if was_there {
            self.erasures.fault = None;
            self.maintenance.resume();
        }
        Ok(was_there)
    }

    /// Whether the erasure that ended at `lsn` is complete.
    pub(crate) fn is_erased(&self, lsn: Lsn) -> bool {
        self.storage == Storage::Memory || lsn <= self.erasures.done
    }

    /// Whether the last attempt to erase failed. It is repeated every few seconds.
    pub(crate) fn cannot_erase(&self) -> bool {
        self.erasures.fault.is_some()
    }

    /// Starts the next task of an erasure, and says whether one is pending.
    pub(super) fn advance_erasures(&mut self) -> bool {
        if self.erasures.is_patching() {
            self.queue_checkpoint();
        } else if !self.erasures.waiting.is_empty() && self.flush() {
            let waiting = &self.erasures.waiting;
            let seqs = waiting.iter().map(|(seq, _)| *seq).collect();
            let subjects = waiting.iter().map(|(_, subject)| subject);
            let gone = subjects.filter(|it| self.subjects.find(it).is_none()).cloned().collect();
            let scan = ErasureScan::new(&self.log, &self.maintenance.garbage, seqs, gone);
            self.erasures.round = Round::Scanning(self.log.end(), waiting.len());
            self.queue_scan(self.log.end(), Box::new(scan));
        }
        self.erasures.is_pending()
    }

    fn queue_scan(&mut self, lsn: Lsn, mut scan: Box<ErasureScan>) {
        let step = move || scan.step().map(|()| Outcome::Scanned(scan));
        self.maintenance.start_after_sync(lsn, step);
    }

    pub(super) fn note_scanned(&mut self, mut scan: Box<ErasureScan>) {
        let Round::Scanning(lsn, count) = self.erasures.round else { return };
        if !scan.is_done() {
            return self.queue_scan(lsn, scan);
        }
        for &(key, live) in &scan.cleared {
            if let Ok(index) = self.log.segments.binary_search_by_key(&key, |it| it.key) {
                // Unless it has lost another message meanwhile.
                let segment = &mut self.log.segments[index];
                segment.has_removed_subjects = segment.live != live;
            }
        }
        scan.patches.sort_by_key(|patch| (patch.key, patch.offset));
        self.log.directory.patches = scan.patches.into();
        self.erasures.waiting.drain(..count);
        self.erasures.round = Round::Patching(lsn);
    }

    pub(super) fn note_checkpointed(&mut self) {
        let erasures = &mut self.erasures;
        if let Round::Patching(lsn) = erasures.round {
            (erasures.round, erasures.done, erasures.fault) = (Round::None, lsn, None);
            erasures.yields = true;
            self.log.directory.patches = Arc::default();
        }
    }
}

impl StreamDirectory {
    /// Durably removes the segments up to the last of `listed` that are not among them. A
    /// compaction that failed may have left a copy of a message that nothing knows of.
    pub(super) fn remove_unlisted(&self, listed: &[SegmentKey]) -> Result<()> {
        let names = self.volume.list(&self.path)?;
        for key in names.iter().filter_map(|name| SegmentKey::from_file_name(name)) {
            if listed.binary_search(&key).is_err_and(|index| index < listed.len()) {
                self.volume.remove(&self.path_of(key))?;
            }
        }
        self.volume.sync_directory(&self.path)
    }
}
