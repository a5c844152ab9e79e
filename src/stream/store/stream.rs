//! One stream: its state, and how messages are added to it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::commit::Syncs;
use super::erase::Erasures;
use super::holes::Holes;
use super::id_files::IdFiles;
use super::ids::{IdDigest, IdEntry, Ids};
use super::log::Log;
use super::maintenance::Maintenance;
use super::record::{RECORD_BYTES_MAX, Record};
use super::remove::{FirstMessage, Removals};
use super::subjects::{MessageRef, SubjectId, Subjects};
use super::tasks::Queues;
use super::values::Tuning;
use super::volume::Volume;
use super::{Error, Limits, Message, Result, SavedConsumer, Storage, Totals};

/// What the streams of a store share.
pub(super) struct Environment {
    pub(super) volume: Arc<Volume>,
    pub(super) tuning: Tuning,
    pub(super) queues: Queues,
    pub(super) sync_interval: Duration,
}

pub(crate) struct Stream {
    pub(super) name: String,
    pub(super) storage: Storage,
    pub(super) limits: Limits,
    pub(super) metadata: Vec<u8>,
    pub(super) log: Log,
    pub(super) subjects: Subjects,
    subject_bytes_max: u64,
    pub(super) messages: u64,
    pub(super) bytes: u64,
    pub(super) saved: BTreeMap<String, SavedConsumer>,
    pub(super) holes: Holes,
    pub(super) sources: Vec<u8>,
    pub(super) ids: Ids,
    pub(super) id_files: IdFiles,
    pub(super) erasures: Erasures,
    pub(super) first_message: FirstMessage,
    pub(super) removals: Removals,
    /// Whether a failed read has kept the limits from being applied.
    pub(super) is_over_limits: bool,
    pub(super) expiry_retry_time: u64,
    pub(super) syncs: Syncs,
    pub(super) maintenance: Maintenance,
    pub(super) queues: Queues,
}

impl Stream {
    /// A stream of the log's messages, whose subjects are yet to be filled in.
    pub(super) fn new(name: &str, storage: Storage, log: Log, environment: &Environment) -> Self {
        Self {
            name: name.into(),
            storage,
            limits: Limits::default(),
            metadata: Vec::new(),
            subjects: Subjects::default(),
            subject_bytes_max: u64::MAX,
            messages: log.segments.iter().map(|segment| u64::from(segment.live)).sum(),
            bytes: log.segments.iter().map(|segment| segment.live_bytes).sum(),
            saved: BTreeMap::new(),
            holes: Holes::default(),
            sources: Vec::new(),
            ids: Ids::default(),
            id_files: IdFiles::default(),
            erasures: Erasures::default(),
            first_message: FirstMessage::default(),
            removals: Removals::default(),
            is_over_limits: false,
            expiry_retry_time: 0,
            syncs: Syncs::new(environment.sync_interval, log.last_seq()),
            maintenance: Maintenance::new(log.end()),
            queues: environment.queues.clone(),
            log,
        }
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn metadata(&self) -> &[u8] {
        &self.metadata
    }

    pub(crate) fn totals(&self) -> Totals {
        let last_seq = self.log.last_seq();
        Totals {
            messages: self.messages,
            bytes: self.bytes,
            first_seq: if last_seq == 0 { 0 } else { self.log.first_seq },
            first_time: if self.messages == 0 { 0 } else { self.first_message.time },
            last_seq,
            last_time: self.log.active().last_time,
            subjects: self.subjects.len() as u64,
        }
    }

    /// The memory that its subjects count for.
    pub(crate) fn subject_bytes(&self) -> u64 {
        let max = self.limits.max_per_subject.filter(|max| *max > 1).unwrap_or(0);
        self.subjects.memory_bytes(max.min(self.log.tuning.lookahead as u64) as usize) as u64
    }

    /// While its subjects count for this much, a message with a new one is refused.
    pub(crate) fn limit_subjects(&mut self, bytes: u64) {
        self.subject_bytes_max = bytes;
    }

    /// Replaces the limits and the metadata together, and removes what the limits exclude.
    pub(crate) fn configure(&mut self, limits: Limits, metadata: &[u8]) -> Result<()> {
        self.check_writable(metadata.len())?;
        (self.limits, self.metadata) = (limits, metadata.into());
        self.log_record(&Record::Configure { limits, metadata });
        // The settings stand even if this fails, and the next append reports why.
        let _ = self.apply_limits();
        self.end_synced_change();
        Ok(())
    }

    /// Stores a message and applies the limits. A time before the last message's is raised to it.
    /// After an error nothing was stored. `digest` is of the id in the headers.
    pub(crate) fn append_with_id(
        &mut self,
        subject: &[u8],
        headers: &[u8],
        payload: &[u8],
        time: u64,
        digest: Option<IdDigest>,
    ) -> Result<u64> {
        let active = self.log.active();
        let (seq, time) = (active.end_seq, time.max(active.last_time));
        let message = Message { seq, time, subject, headers, payload };
        let (known, replaced) = self.admit(&message)?;
        if digest.is_some() {
            self.make_room_for_id()?;
        }

        self.log.push_message(&message);
        if let Some(digest) = digest {
            self.add_id(IdEntry::new(digest, seq, time));
        }
        let id = self.count_message(&message, known);
        let evicted = replaced.map_or(Ok(()), |replaced| self.evict(id, replaced));
        self.is_over_limits = evicted.and_then(|()| self.trim_oldest()).is_err();
        self.end_change();
        Ok(seq)
    }

    /// Fails as an append would, but for its id.
    pub(crate) fn check_append(
        &mut self,
        subject: &[u8],
        headers: &[u8],
        payload: &[u8],
    ) -> Result<()> {
        self.admit(&Message { seq: 0, time: 0, subject, headers, payload }).map(drop)
    }

    /// Gives the message's subject, if the stream has it, and the message that it would replace.
    #[inline(always)]
    fn admit(&mut self, message: &Message<'_>) -> Result<(Option<SubjectId>, Option<MessageRef>)> {
        self.check_writable(message.headers.len() + message.payload.len())?;
        if message.subject.len() > usize::from(u16::MAX) {
            return Err(Error::TooLarge);
        }
        if self.is_over_limits {
            self.apply_limits()?;
        }
        let known = self.subjects.find(message.subject);
        let replaced = self.check_limits(known, self.storage.size_of(message))?;
        if known.is_none() && self.subject_bytes() >= self.subject_bytes_max {
            return Err(Error::TooManySubjects);
        }
        Ok((known, replaced))
    }

    /// Decides whether a message may be stored, and which of its subject's it would replace.
    #[inline]
    fn check_limits(
        &mut self,
        subject: Option<SubjectId>,
        size: u32,
    ) -> Result<Option<MessageRef>> {
        let Limits { max_messages, max_bytes, max_per_subject, discard_new, .. } = self.limits;
        let count = subject.map_or(0, |id| self.subjects[id].count);
        let replaced = match subject {
            _ if max_per_subject.is_none_or(|max| count < max) => None,
            Some(id) if !self.limits.discard_new_per_subject => Some(self.oldest_of(id)?),
            _ => return Err(Error::TooManyForSubject),
        };
        // What must stay beside the new message.
        let (messages, bytes) = match replaced {
            _ if !discard_new => (0, 0),
            Some(MessageRef { size, .. }) => {
                (self.messages.saturating_sub(1), self.bytes.saturating_sub(size.into()))
            }
            None => (self.messages, self.bytes),
        };
        if max_messages.is_some_and(|max| messages >= max) {
            return Err(Error::TooManyMessages);
        }
        if max_bytes.is_some_and(|max| bytes + u64::from(size) > max) {
            return Err(Error::TooManyBytes);
        }
        Ok(replaced)
    }

    /// Accounts for a message at the end of the log.
    #[inline]
    pub(super) fn count_message(
        &mut self,
        message: &Message<'_>,
        subject: Option<SubjectId>,
    ) -> SubjectId {
        let entry = MessageRef::of(message, self.storage);
        let id = subject.unwrap_or_else(|| self.subjects.insert_new(message.subject, entry.seq));
        // Under a limit of one, a subject's last message is its first as well.
        let looks_ahead = self.limits.max_per_subject.is_some_and(|max| max > 1);
        let lookahead = if looks_ahead { self.log.tuning.lookahead } else { 0 };
        self.subjects.add(id, entry, true, lookahead);
        self.log.active_mut().add(message, entry.size);
        if self.messages == 0 {
            self.log.first_seq = entry.seq;
            (self.first_message.entry, self.first_message.time) = (Some((id, entry)), message.time);
        }
        self.messages += 1;
        self.bytes += u64::from(entry.size);
        id
    }

    #[inline]
    pub(super) fn check_writable(&self, bytes: usize) -> Result<()> {
        if bytes > RECORD_BYTES_MAX {
            return Err(Error::TooLarge);
        }
        self.syncs.check()?;
        self.log.directory.volume.check_room()
    }

    /// Logs what recovery will need, if there will be one.
    pub(super) fn log_record(&mut self, record: &Record<'_>) {
        if self.storage == Storage::File {
            self.log.push(record);
        }
    }
}
