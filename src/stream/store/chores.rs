//! Decides when to checkpoint and compact, which is how space is reclaimed.

use std::time::{Duration, Instant};

use super::checkpoint::CHECKPOINT;
use super::compact::{self, Compacted};
use super::frame::Key;
use super::segment::{Folder, Segment};
use super::tasks::Task;
use super::{Error, Mark, Result, Storage, Stream};

/// How soon after some activity a stream gives back what it can.
const TIDY_DELAY: Duration = Duration::from_secs(5);
/// The log that a restart may have to replay, in segments or in checkpoints if those are larger.
const REPLAY_MAX: u64 = 8;
/// A busy stream writes a checkpoint to free this many times its size.
const CHECKPOINT_YIELD: u64 = 4;

#[derive(Default)]
pub(super) struct Chores {
    /// At most one runs, so the segments keep their indexes during a compaction.
    task: Option<Task<Result<Outcome>>>,
    /// A checkpoint that waits until the log is synced up to it.
    held: Option<(Mark, Vec<u8>)>,
    /// Files that the next checkpoint makes needless, with their lengths.
    garbage: Vec<(Key, u32)>,
    checkpointed: Mark,
    /// The length of the segments sealed since the last checkpoint.
    sealed_bytes: u64,
    /// Since the last review.
    pub(super) removed_bytes: u64,
    wants_review: bool,
    wants_checkpoint: bool,
    /// Whether small gains are worth having.
    is_thorough: bool,
    /// After a failure, nothing is tried until the next tidying.
    is_paused: bool,
    tidied: Mark,
    pub(super) tidy_at: Option<Instant>,
}

enum Outcome {
    Checkpointed(Mark),
    Compacted(Box<Compacted>),
}

impl Chores {
    pub(super) fn new(checkpointed: Mark) -> Self {
        Self { checkpointed, wants_review: true, ..Self::default() }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.task.is_none() && self.held.is_none()
    }

    pub(super) fn awaits_sync(&self) -> bool {
        self.held.is_some()
    }

    /// Notes that the last of `sealed` has just been sealed.
    pub(super) fn note_sealed(&mut self, sealed: &[Segment]) {
        self.sealed_bytes += sealed.last().map_or(0, |segment| u64::from(segment.length));
        self.wants_review = true;
    }
}

impl Stream {
    pub(super) fn request_checkpoint(&mut self) {
        self.chores.wants_checkpoint = self.log.changed > self.chores.checkpointed;
        (self.chores.wants_review, self.chores.is_paused) = (true, false);
    }

    pub(super) fn reclaim_after_purge(&mut self, removed_bytes: u64) {
        let is_full = self.log.folder.volume.is_full();
        if is_full || removed_bytes >= self.small_bytes() {
            self.be_thorough();
        }
        if is_full {
            // Whoever purges a full disk expects room once that is answered. `commit` reports errors.
            let _ = self.sync();
        }
    }

    /// Too little to be worth a file or a checkpoint.
    fn small_bytes(&self) -> u64 {
        u64::from(self.log.tuning.segment_bytes / 32)
    }

    fn be_thorough(&mut self) {
        let chores = &mut self.chores;
        (chores.is_thorough, chores.wants_review, chores.is_paused) = (true, true, false);
        let length = u64::from(self.log.end().offset());
        if length >= self.small_bytes() && self.log.active().live_bytes < length / 2 {
            self.roll();
        }
    }

    pub(super) fn do_chores(&mut self, now: Instant) {
        if self.chores.tidy_at.take_if(|time| *time <= now).is_some() {
            self.be_thorough();
            self.log.shrink();
            self.chores.tidied = self.log.changed;
        }
        let has_removed = self.chores.removed_bytes > 0;
        if self.chores.is_idle()
            && !self.chores.is_paused
            && (self.chores.wants_review || self.chores.removed_bytes >= self.small_bytes() * 4)
        {
            self.review();
        }
        let chores = &mut self.chores;
        if has_removed
            || chores.is_paused
            || chores.tidied != self.log.changed
            || !self.log.cache.is_empty()
        {
            chores.tidy_at.get_or_insert(now + TIDY_DELAY);
        }
        if let Some((mark, bytes)) = chores.held.take_if(|(mark, _)| *mark <= self.log.synced) {
            let (folder, garbage) = (self.log.folder.clone(), chores.garbage.clone());
            let reserve_bytes = self.log.tuning.reserve_bytes + bytes.len() as u64;
            chores.task = Some(Task::start(&self.queues.chores, move || {
                folder.volume.replace(&folder.path.join(CHECKPOINT), &bytes)?;
                remove_all(&folder, &garbage)?;
                folder.volume.grow_reserve(reserve_bytes);
                Ok(Outcome::Checkpointed(mark))
            }));
        }
    }

    /// Starts the most useful chore, if any is worth its cost.
    fn review(&mut self) {
        (self.chores.wants_review, self.chores.removed_bytes) = (false, 0);
        let active = self.log.active().key;
        let is_empty = |segment: &mut Segment| segment.live == 0 && segment.key != active;
        let emptied = self.log.segments.extract_if(.., is_empty);
        self.chores.garbage.extend(emptied.map(|segment| (segment.key, segment.length)));

        if self.storage == Storage::Memory {
            // Memory cannot fail to be freed.
            let _ = remove_all(&self.log.folder, &std::mem::take(&mut self.chores.garbage));
        } else if self.is_checkpoint_due() {
            if self.flush() {
                self.chores.held = Some((self.log.end(), self.encode_checkpoint()));
                (self.chores.wants_checkpoint, self.chores.sealed_bytes) = (false, 0);
            }
            self.chores.wants_review = true;
            return;
        }
        match compact::plan(&self.log, self.storage) {
            Some(plan) => {
                let work = move || plan.run().map(|done| Outcome::Compacted(Box::new(done)));
                self.chores.task = Some(Task::start(&self.queues.chores, work));
            }
            None => self.chores.is_thorough = false,
        }
    }

    fn is_checkpoint_due(&self) -> bool {
        let chores = &self.chores;
        let cost = self.estimate_checkpoint_bytes();
        let gain: u64 = chores.garbage.iter().map(|(_, length)| u64::from(*length)).sum();
        chores.wants_checkpoint
            || gain > cost * if chores.is_thorough { 1 } else { CHECKPOINT_YIELD }
            || gain > 0 && self.log.folder.volume.is_full()
            || chores.sealed_bytes >= REPLAY_MAX * cost.max(self.log.tuning.segment_bytes.into())
    }

    pub(super) fn collect_chore(&mut self, wait: bool) {
        let Some(outcome) = Task::collect(&mut self.chores.task, wait) else { return };
        self.chores.wants_review = true;
        match outcome {
            Ok(Outcome::Checkpointed(mark)) => {
                self.chores.checkpointed = mark;
                self.chores.garbage.clear();
            }
            Ok(Outcome::Compacted(compacted)) => {
                self.chores.garbage.extend(compacted.install(&mut self.log.segments));
            }
            Err(error) => {
                tracing::error!("cannot reclaim the space of stream {:?}: {error}", self.name);
                self.chores.is_paused = true;
                if let Error::Damaged { path, .. } = &error {
                    for segment in &mut self.log.segments {
                        segment.is_damaged |= path.ends_with(segment.key.file_name());
                    }
                }
            }
        }
    }
}

fn remove_all(folder: &Folder, files: &[(Key, u32)]) -> Result<()> {
    files.iter().try_for_each(|(key, _)| folder.volume.remove(&folder.path_of(*key)))
}
