//! Opens a stream: loads its checkpoint, replays the log after it, and trims a torn tail.

use std::path::Path;

use super::checkpoint::CHECKPOINT;
use super::directory::directory_name;
use super::error::Remedy;
use super::frame::{FRAME_HEADER_BYTES, SEGMENT_HEADER_BYTES, SegmentKey};
use super::ids::{IdEntry, id_in};
use super::record::{Reader, Record};
use super::remove::Removals;
use super::stream::Environment;
use super::subjects::MessageRef;
use super::{Error, Lsn, Result, SavedConsumer, Stream};

impl Stream {
    pub(super) fn recover(directory: &Path, environment: &Environment) -> Result<Self> {
        let mut stream = Self::load_checkpoint(directory, environment)?;
        let names = environment.volume.list(directory)?;
        let files: Vec<_> =
            names.iter().filter_map(|name| SegmentKey::from_file_name(name)).collect();
        stream.check_directory_name()?;
        stream.check_segments(&files)?;
        stream.load_ids(&names)?;
        stream.find_first();
        let end = stream.replay().map_err(Error::without_purge)?;
        stream.check_torn(end, &files)?;
        // The checkpoint that was read must be durable before anything is removed because of it.
        environment.volume.sync_directory(directory)?;
        match stream.log.directory.write_patches() {
            Ok(()) => stream.log.directory.patches = Default::default(),
            Err(_) => stream.erasures.resume_patching(),
        }
        stream.remove_leftovers(end, &files)?;

        // The last process may have died before a sync, after a failed one, or amid a `configure`.
        stream.syncs.must_rewrite = true;
        let limited = stream.apply_limits();
        stream.removals = Removals::default();
        // Neither failure keeps the stream from being read or purged, and appends report both.
        if let Err(error) = stream.sync().and(limited) {
            tracing::error!("stream {:?} cannot take messages yet: {error}", stream.name);
        }
        Ok(stream)
    }

    /// Keeps a copy of a stream's directory from standing in for the stream.
    fn check_directory_name(&self) -> Result<()> {
        let (path, directory) = (&self.log.directory.path, directory_name(&self.name));
        if path.ends_with(&directory) {
            return Ok(());
        }
        Err(Error::Misplaced { path: path.join(CHECKPOINT), name: self.name.clone(), directory })
    }

    /// Checks what is cheap to check: that the segments which recovery may trim or delete are this
    /// stream's, every segment's length, and the active one's contents.
    fn check_segments(&self, files: &[SegmentKey]) -> Result<()> {
        let (directory, active) = (&self.log.directory, self.log.active());
        let mut header = Vec::new();
        for &key in files.iter().filter(|key| **key >= active.key || !self.is_listed(**key)) {
            directory.volume.read(&directory.path_of(key), 0, SEGMENT_HEADER_BYTES, &mut header)?;
            if directory.framing(key).has_foreign_header(&header) {
                return Err(directory.damaged(key, 0, Remedy::Mismatched));
            }
        }
        for segment in &self.log.segments {
            let length = directory.volume.length(&directory.path_of(segment.key))?;
            if length < segment.length.into() {
                let remedy =
                    if segment.key == active.key && directory.read_watermark()? > self.log.end() {
                        Remedy::Truncate(segment.length)
                    } else {
                        Remedy::Pad { length: segment.length, end_seq: segment.end_seq }
                    };
                return Err(self.lost_from(segment.key, length as u32, remedy));
            }
        }
        // As with damage in an older segment, the rest of the stream can still be served.
        if let Err(error) = directory.read_blocks(active, active.length) {
            tracing::error!("{error}");
        }
        Ok(())
    }

    fn is_listed(&self, key: SegmentKey) -> bool {
        self.log.segments.binary_search_by_key(&key, |segment| segment.key).is_ok()
    }

    /// For a segment that has nothing valid from `offset` on, or is not there at all.
    fn lost_from(&self, key: SegmentKey, offset: u32, remedy: Remedy) -> Error {
        let path = self.log.directory.path_of(key);
        match self.log.directory.volume.exists(&path) {
            Ok(false) => Error::Missing { path, remedy },
            _ => Error::damaged(&path, offset as usize, remedy),
        }
    }

    /// For damage in the log after the checkpoint.
    fn damaged_tail(&self, key: SegmentKey, offset: u32) -> Error {
        self.lost_from(key, offset, Remedy::Truncate(offset))
    }

    /// Applies the valid frames after the checkpoint, and returns where they end.
    fn replay(&mut self) -> Result<Lsn> {
        let mut offset = self.log.end().offset();
        'segments: loop {
            let key = self.log.active().key;
            let framing = self.log.directory.framing(key);
            let bytes =
                self.log.directory.volume.read_from(&self.log.directory.path_of(key), offset)?;
            let mut rest = &bytes[..];
            if offset == 0 {
                let Some(frames) = rest.strip_prefix(&*framing.segment_header()) else {
                    return Ok(Lsn::new(key.number, 0));
                };
                (rest, offset) = (frames, SEGMENT_HEADER_BYTES as u32);
                self.log.note_written();
            }
            while let Some(frame) = framing.frame(rest, offset) {
                let length = FRAME_HEADER_BYTES + frame.body.len();
                // Believing it would let later changes be answered without a sync.
                if frame.synced > Lsn::new(key.number, offset + length as u32) {
                    return Err(self.damaged_tail(key, offset));
                }
                self.log.synced = self.log.synced.max(frame.synced);
                if let Some(Record::Seal { .. }) = Record::decode(&mut Reader(frame.body)) {
                    self.subjects.take_summary();
                    self.log.start_segment(offset, offset + length as u32);
                    self.maintenance.note_sealed(self.log.sealed());
                    offset = 0;
                    continue 'segments;
                }
                self.log.tail.extend_from_slice(&rest[..length]);
                let mut reader = Reader(frame.body);
                while !reader.0.is_empty() {
                    let applied = Record::decode(&mut reader).and_then(|record| self.apply(record));
                    applied.ok_or_else(|| self.damaged_tail(key, offset))??;
                    self.log.changed = self.log.end();
                }
                self.log.note_written();
                (rest, offset) = (&rest[length..], offset + length as u32);
                // A frame that follows a sync vouches for the messages before it.
                if self.log.changed <= self.log.synced {
                    self.syncs.synced_seq = self.log.last_seq();
                }
            }
            return Ok(Lsn::new(key.number, offset));
        }
    }

    /// Gives `None` for a record that cannot follow what came before.
    fn apply(&mut self, record: Record<'_>) -> Option<Result<()>> {
        self.log.active_mut().has_removed_subjects |= record.has_removed_subject();
        match record {
            Record::Message(message) if message.seq == self.log.last_seq() + 1 => {
                self.count_message(&message, self.subjects.find(message.subject));
                if let Some(digest) = self.digest(id_in(message.headers)) {
                    self.ids.push(IdEntry::new(digest, message.seq, message.time));
                }
            }
            Record::Remove { seq, size, subject, erases } => {
                self.discard(self.subjects.find(subject)?, MessageRef { seq, size }).ok()?;
                self.erasures.waiting.extend(erases.then(|| (seq, subject.into())));
            }
            Record::Purge { below, filter } => {
                return Some(self.remove_matching(&filter, below, &mut 0));
            }
            Record::Configure { limits, metadata } => {
                (self.limits, self.metadata) = (limits, metadata.into());
            }
            Record::Save { name, snapshot } => {
                self.saved.insert(name.into(), SavedConsumer::new(snapshot));
            }
            Record::Journal { name, entry } => self.saved.get_mut(name)?.push(entry),
            Record::Forget { name } => drop(self.saved.remove(name)?),
            Record::Hole(hole) => self.insert_hole(hole)?,
            Record::Sources(sources) => self.sources = sources.into(),
            Record::Message(_) | Record::Seal { .. } => return None,
        }
        Some(Ok(()))
    }

    /// Fails if the log cannot have been torn at `end`. Unsynced writes reach the disk in any
    /// order, so a valid frame further on proves nothing, unless it says that `end` had been
    /// synced.
    fn check_torn(&self, end: Lsn, files: &[SegmentKey]) -> Result<()> {
        let (directory, torn) = (&self.log.directory, self.log.active().key);
        let mut synced = directory.read_watermark()?;
        for &key in files.iter().filter(|key| **key >= torn) {
            let offset = if key == torn { end.offset() } else { 0 };
            let bytes = directory.volume.read_from(&directory.path_of(key), offset)?;
            synced = synced.max(directory.framing(key).greatest_synced(&bytes, offset));
        }
        if synced > end {
            return Err(self.damaged_tail(torn, end.offset()));
        }
        Ok(())
    }

    /// Removes the torn tail, and the files that the checkpoint has no use for.
    fn remove_leftovers(&self, end: Lsn, files: &[SegmentKey]) -> Result<()> {
        let directory = &self.log.directory;
        let (volume, path) = (&directory.volume, directory.path_of(self.log.active().key));
        let torn_bytes = volume.length(&path)?.saturating_sub(end.offset().into());
        if torn_bytes > 0 {
            tracing::warn!(
                "trimmed a torn tail of {torn_bytes} bytes from {} at offset {}",
                path.display(),
                end.offset()
            );
            volume.truncate(&path, end.offset())?;
        }
        // Or else a later crash could bring trimmed frames back among new ones.
        if files.contains(&self.log.active().key) {
            volume.sync(&path)?;
        }
        let mut strays = files.iter().filter(|key| !self.is_listed(**key)).peekable();
        if strays.peek().is_some() {
            strays.try_for_each(|key| volume.remove(&directory.path_of(*key)))?;
            volume.sync_directory(&directory.path)?;
        }
        Ok(())
    }
}
