//! Group commit: when a stream's changes are written and synced, and which may be answered.

use std::ops::{Range, RangeInclusive};
use std::time::{Duration, Instant};

use super::frame::SegmentKey;
use super::segment::StreamDirectory;
use super::tasks::Task;
use super::{Error, Lsn, Result, Storage, Stream};
use crate::supervisor::lock;

#[derive(Default)]
pub(super) struct Syncs {
    /// Zero syncs every change before it is answered.
    interval: Duration,
    /// Gives how far the log is synced, and the last sequence there.
    task: Option<Task<Result<(Lsn, u64)>>>,
    pub(super) synced_seq: u64,
    due_at: Option<Instant>,
    /// From the first to the last unsynced change that may not wait for the interval.
    urgent: Option<RangeInclusive<Lsn>>,
    write_fault: Option<Error>,
    sync_fault: Option<Error>,
    retry_at: Option<Instant>,
    /// A failed sync marks its pages clean, so another would succeed without storing them.
    pub(super) must_rewrite: bool,
}

impl Syncs {
    pub(super) fn new(interval: Duration, synced_seq: u64) -> Self {
        Self { interval, synced_seq, ..Self::default() }
    }

    #[inline]
    pub(super) fn check(&self) -> Result<()> {
        self.write_fault.as_ref().or(self.sync_fault.as_ref()).cloned().map_or(Ok(()), Err)
    }
}

impl Stream {
    /// The point after every change so far.
    pub(crate) fn lsn(&self) -> Lsn {
        self.log.changed
    }

    /// Whether the changes before `lsn` may be answered. With a sync interval, appends and journal
    /// entries need only be written; the rest is always synced.
    pub(crate) fn is_safe(&self, lsn: Lsn) -> bool {
        self.storage == Storage::Memory
            || lsn <= self.log.synced
            || !self.syncs.interval.is_zero()
                && lsn <= self.log.written
                && self.syncs.urgent.as_ref().is_none_or(|urgent| lsn < *urgent.start())
    }

    /// The last sequence that may be acknowledged and delivered.
    pub(crate) fn safe_seq(&self) -> u64 {
        match self.storage {
            Storage::Memory => self.log.last_seq(),
            Storage::File if self.syncs.interval.is_zero() => self.syncs.synced_seq,
            Storage::File => self.log.written_seq,
        }
    }

    /// Whether a power cut can take messages that have been acknowledged.
    pub(crate) fn answers_before_sync(&self) -> bool {
        self.storage == Storage::File && !self.syncs.interval.is_zero()
    }

    /// Whether every change so far is synced, with no work running on other threads.
    pub(crate) fn is_idle(&self) -> bool {
        !self.has_unsynced()
            && self.syncs.task.is_none()
            && self.syncs.check().is_ok()
            && self.maintenance.is_idle()
    }

    /// When `commit` next has work, if no sync ends and nothing is changed before then.
    pub(crate) fn deadline(&self) -> Option<Instant> {
        let due_at = self.syncs.due_at.filter(|_| self.syncs.task.is_none());
        self.syncs.retry_at.or([due_at, self.maintenance.cleanup_at].into_iter().flatten().min())
    }

    /// Writes what is buffered, collects a finished sync, starts the next and reclaims space. It
    /// never waits for a sync, and is cheap when there is nothing to do.
    ///
    /// After an error, what was not safe stays buffered and is tried again at `deadline`, so it may
    /// yet be stored. Until then this returns the error, and so do appends and saves.
    pub(crate) fn commit(&mut self, now: Instant) -> Result<()> {
        self.collect_sync(false);
        self.collect_maintenance(false);
        if self.syncs.check().is_ok() || self.syncs.retry_at.is_some_and(|time| time <= now) {
            self.syncs.retry_at = None;
            self.advance(now, false);
        }
        self.report(now)
    }

    /// Commits, and waits until the stream is idle. After a failure it tries again at once.
    pub(crate) fn sync(&mut self) -> Result<()> {
        let now = Instant::now();
        self.wait_for_tasks();
        loop {
            self.advance(now, true);
            let is_done = self.is_idle();
            self.wait_for_tasks();
            self.report(now)?;
            if is_done {
                return Ok(());
            }
        }
    }

    /// Syncs and checkpoints, so that the next start has nothing to replay. Call it at shutdown.
    pub(crate) fn close(&mut self) -> Result<()> {
        self.sync()?;
        self.request_checkpoint();
        self.sync()
    }

    pub(super) fn wait_for_tasks(&mut self) {
        self.collect_sync(true);
        self.collect_maintenance(true);
    }

    fn report(&mut self, now: Instant) -> Result<()> {
        let outcome = self.syncs.check();
        let retry_at = self.syncs.retry_at.unwrap_or(now + self.log.tuning.retry_pause);
        self.syncs.retry_at = outcome.is_err().then_some(retry_at);
        outcome
    }

    fn has_unsynced(&self) -> bool {
        self.storage == Storage::File && self.log.changed > self.log.synced
    }

    fn advance(&mut self, now: Instant, expedite: bool) {
        if self.storage == Storage::File && !self.flush() {
            return;
        }
        self.maintain(now);
        let is_awaited = self.maintenance.awaits_sync() || self.syncs.sync_fault.is_some();
        if self.syncs.task.is_some() || !self.has_unsynced() && !is_awaited {
            return;
        }
        // An interval too long for the clock never elapses.
        self.syncs.due_at = self.syncs.due_at.or(now.checked_add(self.syncs.interval));
        let is_due = self.syncs.due_at.is_some_and(|time| time <= now);
        if is_due || expedite || is_awaited || self.syncs.urgent.is_some() {
            self.syncs.due_at = None;
            let (directory, range) =
                (self.log.directory.clone(), self.log.synced..self.log.written);
            self.syncs.must_rewrite |= directory.syncs.take_fault().is_err();
            let (rewrite, outcome) = (self.syncs.must_rewrite, (range.end, self.log.written_seq));
            let work = move || sync_range(&directory, range, rewrite).map(|()| outcome);
            self.syncs.task = Some(Task::start(&self.queues.syncs, work));
        }
    }

    fn collect_sync(&mut self, wait: bool) {
        let syncs = &mut self.syncs;
        let Some(outcome) = Task::collect(&mut syncs.task, wait) else { return };
        syncs.must_rewrite = outcome.is_err();
        syncs.sync_fault = outcome.clone().err();
        if let Ok((synced, seq)) = outcome {
            syncs.synced_seq = seq;
            let urgent = syncs.urgent.take().filter(|urgent| *urgent.end() > synced);
            syncs.urgent = urgent.map(|urgent| synced.max(*urgent.start())..=*urgent.end());
            self.log.push_synced(synced);
        }
    }

    /// Writes what is buffered, and says whether that worked.
    pub(super) fn flush(&mut self) -> bool {
        self.syncs.write_fault = self.log.flush().err();
        self.syncs.write_fault.is_none()
    }

    /// Ends a change that a crash must not split.
    #[inline]
    pub(super) fn end_change(&mut self) {
        if self.log.is_block_full() {
            self.log.close_frame();
            if self.syncs.write_fault.is_none()
                && self.log.unwritten_bytes() >= self.log.tuning.buffer_bytes
            {
                self.flush();
            }
        }
        if self.log.end().offset() >= self.log.tuning.segment_bytes
            && self.syncs.write_fault.is_none()
        {
            self.roll();
        }
    }

    /// Ends a change that is answered only after a sync, whatever the interval.
    pub(super) fn end_synced_change(&mut self) {
        if self.storage == Storage::File {
            let lsn = self.lsn();
            let start = self.syncs.urgent.as_ref().map_or(lsn, |urgent| *urgent.start());
            self.syncs.urgent = Some(start..=lsn);
        }
        self.end_change();
    }

    /// Seals the active segment and starts the next.
    pub(super) fn roll(&mut self) {
        if self.flush() {
            self.log.seal(&self.subjects.take_summary());
            self.maintenance.note_sealed(self.log.sealed());
            self.flush();
        }
    }
}

fn sync_range(directory: &StreamDirectory, range: Range<Lsn>, rewrite: bool) -> Result<()> {
    let _guard = lock(&directory.syncs.mutex);
    directory.syncs.take_fault()?;
    let numbers = range.start.segment_number()..=range.end.segment_number();
    for number in numbers.clone() {
        let key = SegmentKey::original(number);
        let path = directory.path_of(key);
        if rewrite {
            let start = if number == *numbers.start() { range.start.offset() } else { 0 };
            let end = match number == *numbers.end() {
                true => range.end.offset(),
                false => directory.volume.length(&path)? as u32,
            };
            directory.volume.write(&path, start, &directory.read_whole(key, start..end)?)?;
        }
        directory.volume.sync(&path)?;
    }
    if numbers.start() != numbers.end() {
        directory.volume.sync_directory(&directory.path)?;
    }
    directory.write_watermark(range.end);
    Ok(())
}
