//! Decides when to checkpoint and compact, which is how space is reclaimed.

use std::ops::Range;
use std::time::{Duration, Instant};

use super::checkpoint::CHECKPOINT;
use super::compact::{self, Compacted};
use super::scan::ErasureScan;
use super::segment::{Segment, StreamDirectory};
use super::tasks::Task;
use super::{Error, Lsn, Result, Storage, Stream};

/// How soon after some activity a stream frees what memory and disk space it can.
const CLEANUP_DELAY: Duration = Duration::from_secs(5);
/// The most log that a restart replays, as a multiple of a segment's size, or of the checkpoint's
/// if that is larger.
const REPLAY_MAX: u64 = 8;
/// A busy stream writes a checkpoint only if that frees this many times its size.
const CHECKPOINT_GAIN_MIN: u64 = 4;

#[derive(Default)]
pub(super) struct Maintenance {
    /// At most one runs, so the segments keep their indexes during a compaction.
    task: Option<Task<Result<Outcome>>>,
    /// A task that waits until the log is synced up to a point.
    queued: Option<(Lsn, Work)>,
    /// Segments whose files the next checkpoint makes obsolete.
    pub(super) garbage: Vec<Segment>,
    checkpointed: Lsn,
    /// The length of the segments sealed since the last checkpoint.
    sealed_bytes: u64,
    /// Removed since a task was last scheduled.
    pub(super) removed_bytes: u64,
    needs_scheduling: bool,
    wants_checkpoint: bool,
    /// Whether to checkpoint even for a small gain.
    is_eager: bool,
    /// After a failure, nothing is tried until the next cleanup.
    is_paused: bool,
    /// Where the log ended at the last cleanup.
    cleanup_lsn: Lsn,
    pub(super) cleanup_at: Option<Instant>,
}

type Work = Box<dyn FnOnce() -> Result<Outcome> + Send>;

pub(super) enum Outcome {
    /// With the positions of the ids that it counts.
    Checkpointed(Lsn, Range<u64>),
    Scanned(Box<ErasureScan>),
    Compacted(Box<Compacted>),
}

impl Maintenance {
    pub(super) fn new(checkpointed: Lsn) -> Self {
        Self { checkpointed, needs_scheduling: true, ..Self::default() }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.task.is_none() && self.queued.is_none()
    }

    pub(super) fn awaits_sync(&self) -> bool {
        self.queued.is_some()
    }

    pub(super) fn start_after_sync(
        &mut self,
        lsn: Lsn,
        work: impl FnOnce() -> Result<Outcome> + Send + 'static,
    ) {
        self.queued = Some((lsn, Box::new(work)));
    }

    /// Has the next commit look for work, even if the last task failed.
    pub(super) fn resume(&mut self) {
        (self.needs_scheduling, self.is_paused) = (true, false);
    }

    pub(super) fn require_checkpoint(&mut self) {
        self.wants_checkpoint = true;
        self.resume();
    }

    /// Notes that the last of `sealed` has just been sealed.
    pub(super) fn note_sealed(&mut self, sealed: &[Segment]) {
        self.sealed_bytes += sealed.last().map_or(0, |segment| u64::from(segment.length));
        self.needs_scheduling = true;
    }
}

impl Stream {
    pub(super) fn request_checkpoint(&mut self) {
        self.maintenance.wants_checkpoint |= self.log.changed > self.maintenance.checkpointed;
        self.maintenance.resume();
    }

    pub(super) fn reclaim_after_purge(&mut self, removed_bytes: u64) {
        let is_full = self.log.directory.volume.is_full();
        if is_full || removed_bytes >= self.small_bytes() {
            self.reclaim_eagerly();
        }
        if is_full {
            // Whoever purges a full disk expects room once that is answered. `commit` reports
            // errors.
            let _ = self.sync();
        }
    }

    /// Too little to be worth a file or a checkpoint.
    fn small_bytes(&self) -> u64 {
        u64::from(self.log.tuning.segment_bytes / 32)
    }

    fn reclaim_eagerly(&mut self) {
        self.maintenance.is_eager = true;
        self.maintenance.resume();
        let length = u64::from(self.log.end().offset());
        if length >= self.small_bytes() && self.log.active().live_bytes < length / 2 {
            self.roll();
        }
    }

    pub(super) fn maintain(&mut self, now: Instant) {
        if self.maintenance.cleanup_at.take_if(|time| *time <= now).is_some() {
            self.reclaim_eagerly();
            self.log.shrink();
            self.maintenance.cleanup_lsn = self.log.changed;
        }
        let has_removed = self.maintenance.removed_bytes > 0;
        if self.maintenance.is_idle()
            && !self.maintenance.is_paused
            && (self.maintenance.needs_scheduling
                || self.maintenance.removed_bytes >= self.small_bytes() * 4)
        {
            self.schedule_task();
        }
        let maintenance = &mut self.maintenance;
        if has_removed
            || maintenance.is_paused
            || maintenance.cleanup_lsn != self.log.changed
            || !self.log.cache.is_empty()
        {
            maintenance.cleanup_at.get_or_insert(now + CLEANUP_DELAY);
        }
        if let Some((_, work)) = maintenance.queued.take_if(|(lsn, _)| *lsn <= self.log.synced) {
            maintenance.task = Some(Task::start(&self.queues.maintenance, work));
        }
    }

    /// Starts the most useful task, if any is worth its cost.
    fn schedule_task(&mut self) {
        (self.maintenance.needs_scheduling, self.maintenance.removed_bytes) = (false, 0);
        let active = self.log.active().key;
        let is_empty = |segment: &mut Segment| segment.live == 0 && segment.key != active;
        let emptied = self.log.segments.extract_if(.., is_empty);
        self.maintenance.garbage.extend(emptied);

        if !std::mem::take(&mut self.erasures.yields) && self.advance_erasures() {
            self.maintenance.needs_scheduling = true;
            return;
        }
        if self.storage == Storage::Memory {
            // Memory cannot fail to be freed.
            let _ = remove_all(&self.log.directory, &std::mem::take(&mut self.maintenance.garbage));
        } else if self.is_checkpoint_due() {
            self.queue_checkpoint();
            self.maintenance.needs_scheduling = true;
            return;
        }
        match compact::plan(&self.log, self.storage) {
            Some(plan) => {
                let work = move || plan.run().map(|done| Outcome::Compacted(Box::new(done)));
                self.maintenance.task = Some(Task::start(&self.queues.maintenance, work));
            }
            None => {
                self.maintenance.is_eager = false;
                self.maintenance.needs_scheduling = self.advance_erasures();
            }
        }
    }

    /// The checkpoint also completes a round of erasures whose patches are ready.
    pub(super) fn queue_checkpoint(&mut self) {
        if !self.flush() {
            return;
        }
        if let Err(error) = self.write_ids() {
            return self.note_failure(&error);
        }
        let (lsn, bytes) = (self.log.end(), self.encode_checkpoint());
        let (directory, garbage) = (self.log.directory.clone(), self.maintenance.garbage.clone());
        let (ids, saved_ids) = (self.ids.positions.clone(), self.id_files.saved.clone());
        let keys = self.log.segments.iter().map(|segment| segment.key);
        let listed: Option<Vec<_>> = self.erasures.is_patching().then(|| keys.collect());
        let reserve_bytes = self.log.tuning.reserve_bytes + bytes.len() as u64;
        self.maintenance.start_after_sync(lsn, move || {
            directory.sync_ids(saved_ids.end.max(ids.start)..ids.end)?;
            directory.volume.replace(&directory.path.join(CHECKPOINT), &bytes)?;
            directory.write_patches()?;
            remove_all(&directory, &garbage)?;
            if let Some(listed) = listed {
                directory.remove_unlisted(&listed)?;
            }
            if ids.start > saved_ids.start {
                directory.remove_ids_below(ids.start)?;
            }
            directory.volume.grow_reserve(reserve_bytes);
            Ok(Outcome::Checkpointed(lsn, ids))
        });
        (self.maintenance.wants_checkpoint, self.maintenance.sealed_bytes) = (false, 0);
    }

    fn is_checkpoint_due(&self) -> bool {
        // The erasure's own checkpoint deletes the garbage, once that has been overwritten.
        if self.erasures.is_pending() && !self.cannot_erase() {
            return false;
        }
        let maintenance = &self.maintenance;
        let cost = self.estimate_checkpoint_bytes();
        let gain: u64 = maintenance.garbage.iter().map(|segment| u64::from(segment.length)).sum();
        maintenance.wants_checkpoint
            || gain > cost * if maintenance.is_eager { 1 } else { CHECKPOINT_GAIN_MIN }
            || gain > 0 && self.log.directory.volume.is_full()
            || maintenance.sealed_bytes
                >= REPLAY_MAX * cost.max(self.log.tuning.segment_bytes.into())
    }

    pub(super) fn collect_maintenance(&mut self, wait: bool) {
        let Some(outcome) = Task::collect(&mut self.maintenance.task, wait) else { return };
        self.maintenance.needs_scheduling = true;
        match outcome {
            Ok(Outcome::Checkpointed(lsn, ids)) => {
                (self.maintenance.checkpointed, self.id_files.saved) = (lsn, ids);
                self.maintenance.garbage.clear();
                self.note_checkpointed();
            }
            Ok(Outcome::Scanned(scan)) => self.note_scanned(scan),
            Ok(Outcome::Compacted(compacted)) => {
                self.maintenance.garbage.extend(compacted.install(&mut self.log.segments));
            }
            Err(error) => self.note_failure(&error),
        }
    }

    fn note_failure(&mut self, error: &Error) {
        let what = if self.erasures.is_pending() { "erase messages" } else { "reclaim the space" };
        tracing::error!("cannot {what} of stream {:?}: {error}", self.name);
        self.maintenance.is_paused = true;
        self.id_files.rewind();
        self.erasures.note_failure(error);
        if let Error::Damaged { path, .. } = error {
            for segment in &mut self.log.segments {
                segment.is_damaged |= path.ends_with(segment.key.file_name());
            }
        }
    }
}

fn remove_all(directory: &StreamDirectory, segments: &[Segment]) -> Result<()> {
    segments.iter().try_for_each(|segment| directory.volume.remove(&directory.path_of(segment.key)))
}
