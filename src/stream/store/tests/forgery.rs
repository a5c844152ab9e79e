//! A store whose files can be edited, with or without their checksums showing it.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::rig::{Rig, SMALL};
use super::simulated::{Image, Simulated};
use crate::stream::store::files::Files;
use crate::stream::store::frame::{FRAME_HEADER_BYTES, Framing, SEGMENT_HEADER_BYTES, SegmentKey};
use crate::stream::store::record::Reader;
use crate::stream::store::values::Tuning;
use crate::stream::store::{Lsn, Result, Store, Stream};

/// Where the one frame of `checkpoint` and of `synced` is.
const LONE_FRAME_OFFSET: usize = 12;

#[derive(Clone, Copy)]
pub(crate) enum Edit {
    /// A value, and how many bytes get it.
    Fill(u8, usize),
    Add(u8),
    Truncate,
    Remove,
}

pub(crate) struct EditableDisk(Arc<Simulated>);

impl Default for EditableDisk {
    fn default() -> Self {
        Self::of(Image::default())
    }
}

impl EditableDisk {
    pub(super) fn of(image: Image) -> Self {
        Self(Simulated::new(image, 0))
    }

    /// Its tasks run when a stream waits for them.
    pub(crate) fn open(&self) -> Result<(Store, Vec<Stream>)> {
        // Without a pause, a stream whose syncs keep failing would pass for one that spins.
        let tuning = Tuning { retry_pause: Duration::from_secs(1), ..SMALL };
        let (rig, streams) = Rig::open_with(self.0.clone(), tuning, Duration::ZERO)?;
        Ok((rig.store, streams))
    }

    /// A copy with edits to the first stream's files. Each names a file by its place in the sorted
    /// list, and an offset. Both wrap around.
    pub(crate) fn edited(
        &self,
        edits: impl IntoIterator<Item = (usize, usize, Edit)>,
        is_resealed: bool,
    ) -> Self {
        let copy = Self::of(self.0.state().image.clone());
        let paths = self.paths();
        for (file, offset, edit) in edits {
            let path = &paths[file % paths.len()];
            let mut bytes = copy.read(path);
            let Some(offset) = offset.checked_rem(bytes.len()) else { continue };
            match edit {
                Edit::Fill(value, count) => {
                    bytes[offset..].iter_mut().take(count).for_each(|byte| *byte = value);
                }
                Edit::Add(amount) => bytes[offset] = bytes[offset].wrapping_add(amount),
                Edit::Truncate | Edit::Remove => bytes.truncate(offset),
            }
            if is_resealed {
                self.reseal(path, &mut bytes);
            }
            copy.0.remove(path).unwrap();
            if !matches!(edit, Edit::Remove) {
                copy.0.write(path, 0, &bytes).unwrap();
                copy.0.sync(path).unwrap();
            }
        }
        copy
    }

    /// The segments, and then `checkpoint` and `synced`.
    pub(super) fn paths(&self) -> Vec<PathBuf> {
        let list = |path: &Path| -> Vec<_> {
            self.0.list(path).unwrap().iter().map(|name| path.join(name)).collect()
        };
        list(&list(Path::new("/streams"))[0])
    }

    pub(super) fn read(&self, path: &Path) -> Vec<u8> {
        let mut bytes = vec![0; self.0.length(path).unwrap_or(0) as usize];
        _ = self.0.read(path, 0, &mut bytes);
        bytes
    }

    /// Makes valid frames of what an edited file has where this disk's file has frames.
    fn reseal(&self, path: &Path, edited: &mut [u8]) {
        let salt = Reader(&self.read(&self.paths()[0])[12..]).u64().unwrap();
        let name = path.file_name().unwrap().to_str().unwrap();
        let (framing, start) = match SegmentKey::from_file_name(name) {
            Some(key) => (Framing { salt, key }, SEGMENT_HEADER_BYTES),
            None if name == "synced" => {
                (Framing { salt, key: SegmentKey::default() }, LONE_FRAME_OFFSET)
            }
            None => (Framing::default(), LONE_FRAME_OFFSET),
        };
        for Range { start, end } in frames(framing, &self.read(path), start) {
            let Some(frame) = edited.get_mut(start..end) else { break };
            let synced = Lsn(Reader(&frame[5..]).u64().unwrap());
            framing.close(frame, start as u32, synced);
        }
    }
}

fn frames(framing: Framing, bytes: &[u8], mut end: usize) -> impl Iterator<Item = Range<usize>> {
    std::iter::from_fn(move || {
        let start = end;
        end += FRAME_HEADER_BYTES + framing.frame(&bytes[start..], start as u32)?.body.len();
        Some(start..end)
    })
}
