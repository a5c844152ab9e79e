//! The files that keep ids once the log may have let go of their messages.
//!
//! Each id has a fixed slot, so writing it again does no harm. Only a checkpoint syncs them, and
//! says which are valid; recovery finds the later ones in the log.

use std::ops::Range;
use std::path::PathBuf;

use crc32c::{crc32c, crc32c_append};

use super::ids::{IdEntry, Ids, digest, id_in};
use super::segment::StreamDirectory;
use super::{Result, Storage, Stream};

const PREFIX: &str = "ids-";
const ENTRY_BYTES: usize = size_of::<IdEntry>();
const SLOT_BYTES: usize = ENTRY_BYTES + 4;
const FILE_SLOTS: u64 = 1 << 16;
/// Ids are written as they come, so that a checkpoint needs little room for them on a full disk.
const BATCH: u64 = 1024;

#[derive(Default)]
pub(super) struct IdFiles {
    /// What the last checkpoint counts.
    pub(super) saved: Range<u64>,
    written: u64,
    /// The files may lack ids that stored messages have: they are damaged, or the stream is of
    /// format 1.
    pub(super) is_incomplete: bool,
}

impl IdFiles {
    pub(super) fn new(saved: Range<u64>, is_incomplete: bool) -> Self {
        Self { written: saved.end, saved, is_incomplete }
    }

    /// For after a failed sync, which forgets what was written.
    pub(super) fn rewind(&mut self) {
        self.written = self.saved.end;
    }
}

impl Stream {
    /// Notes the id of the message just added.
    pub(super) fn add_id(&mut self, entry: IdEntry) {
        self.ids.push(entry);
        if self.ids.positions.end.is_multiple_of(BATCH) && self.storage == Storage::File {
            // The next checkpoint tries again, and reports a failure.
            let _ = self.write_ids();
        }
    }

    pub(super) fn write_ids(&mut self) -> Result<()> {
        let (directory, held) = (&self.log.directory, &self.ids.positions);
        for run in by_file(self.id_files.written.max(held.start)..held.end) {
            let mut bytes = Vec::new();
            for (position, entry) in run.clone().zip(self.ids.entries(run.clone())) {
                bytes.extend_from_slice(bytemuck::bytes_of(entry));
                bytes.extend(directory.slot_checksum(position, bytemuck::bytes_of(entry)));
            }
            directory.volume.write(&directory.ids_path(run.start), offset_of(run.start), &bytes)?;
            self.id_files.written = run.end;
        }
        Ok(())
    }

    /// Reads the ids that the checkpoint counts. `names` are the files in the stream's directory.
    pub(super) fn load_ids(&mut self, names: &[String]) -> Result<()> {
        let (directory, saved) = (self.log.directory.clone(), self.id_files.saved.clone());
        let mut bytes = Vec::new();
        self.ids = Ids::starting_at(saved.start);
        for first in names.iter().filter_map(|name| first_position(name)) {
            let run = first.max(saved.start)..first.saturating_add(FILE_SLOTS).min(saved.end);
            let (path, length) = (directory.ids_path(first), run.clone().count() * SLOT_BYTES);
            match directory.volume.read(&path, offset_of(run.start), length, &mut bytes) {
                Err(error) if error.is_loss() => continue,
                read => read?,
            }
            for (position, slot) in run.zip(bytes.chunks_exact(SLOT_BYTES)) {
                let (entry, checksum) = slot.split_at(ENTRY_BYTES);
                if checksum == directory.slot_checksum(position, entry) {
                    self.ids.push(bytemuck::pod_read_unaligned(entry));
                }
            }
        }
        if self.ids.positions != saved {
            tracing::error!(
                "{} of the ids in {}/{PREFIX}* are damaged or missing; where their messages have \
                 been removed, repeats will be stored",
                saved.end - self.ids.positions.end,
                directory.path.display(),
            );
            self.replace_ids(self.ids.entries(self.ids.positions.clone()).copied().collect());
            self.id_files.is_incomplete = true;
        }
        Ok(())
    }

    /// If the files lack ids, takes them from the messages stored at or after `time`. After an
    /// error it has those before the damage.
    pub(crate) fn complete_ids(&mut self, time: u64) -> Result<()> {
        if !self.id_files.is_incomplete {
            return Ok(());
        }
        let mut entries: Vec<_> = self.ids.entries(self.ids.positions.clone()).copied().collect();
        let (salt, last_seq) = (self.log.directory.salt, self.log.last_seq());
        let read = self.headers_since(time, |message| {
            let digest = digest(salt, id_in(message.headers));
            entries.extend(digest.map(|digest| IdEntry::new(digest, message.seq, message.time)));
        });
        entries.sort_by_key(|entry| entry.seq(last_seq));
        entries.dedup_by_key(|entry| entry.seq(last_seq));
        self.id_files.is_incomplete = read.is_err();
        if !entries.is_empty() {
            self.replace_ids(entries);
            self.maintenance.require_checkpoint();
        }
        read
    }

    /// They take new positions, since the checkpoint vouches for the old ones.
    fn replace_ids(&mut self, entries: Vec<IdEntry>) {
        self.ids = Ids::starting_at(self.ids.positions.end.max(self.id_files.saved.end));
        entries.into_iter().for_each(|entry| self.ids.push(entry));
    }
}

impl StreamDirectory {
    pub(super) fn sync_ids(&self, positions: Range<u64>) -> Result<()> {
        if positions.is_empty() {
            return Ok(());
        }
        by_file(positions).try_for_each(|run| self.volume.sync(&self.ids_path(run.start)))?;
        self.volume.sync_directory(&self.path)
    }

    /// Removes the files that hold only ids below `position`.
    pub(super) fn remove_ids_below(&self, position: u64) -> Result<()> {
        let names = self.volume.list(&self.path)?;
        let firsts = names.iter().filter_map(|name| first_position(name));
        let mut obsolete = firsts.filter(|first| first / FILE_SLOTS < position / FILE_SLOTS);
        obsolete.try_for_each(|first| self.volume.remove(&self.ids_path(first)))
    }

    fn ids_path(&self, position: u64) -> PathBuf {
        self.path.join(format!("{PREFIX}{:010}", position / FILE_SLOTS))
    }

    fn slot_checksum(&self, position: u64, entry: &[u8]) -> [u8; 4] {
        let prefix = [self.salt.to_le_bytes(), position.to_le_bytes()];
        crc32c_append(crc32c(prefix.as_flattened()), entry).to_le_bytes()
    }
}

fn first_position(name: &str) -> Option<u64> {
    let digits = name.strip_prefix(PREFIX).filter(|digits| digits.len() == 10)?;
    Some(digits.parse::<u64>().ok()? * FILE_SLOTS)
}

fn offset_of(position: u64) -> u32 {
    (position % FILE_SLOTS) as u32 * SLOT_BYTES as u32
}

/// Cuts `positions` where one file ends and the next begins.
fn by_file(mut positions: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    std::iter::from_fn(move || {
        let start = positions.start;
        positions.start = (start + 1).next_multiple_of(FILE_SLOTS).min(positions.end);
        Some(start..positions.start).filter(|run| !run.is_empty())
    })
}
