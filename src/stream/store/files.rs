//! The file system as the store sees it, on disk and in memory.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use hashlink::LruCache;

use super::error::is_out_of_descriptors;
use crate::supervisor::lock;

/// The most files kept open, however many streams and segments there are.
const OPEN_FILES_MAX: u64 = 64;

/// Files by path. Nothing is durable until it is synced: a file's contents by `sync`, and its name
/// by `sync_directory` on its parent.
pub(super) trait Files: Send + Sync {
    /// Fills the buffer, unless the file ends first. Returns how much was read.
    fn read(&self, path: &Path, offset: u64, buffer: &mut [u8]) -> io::Result<usize>;
    /// Makes the file if need be. After an error, some of it may have been written.
    fn write(&self, path: &Path, offset: u64, bytes: &[u8]) -> io::Result<()>;
    /// Removes a file, or a directory and all it holds.
    fn remove(&self, path: &Path) -> io::Result<()>;
    fn sync(&self, path: &Path) -> io::Result<()>;
    fn sync_directory(&self, path: &Path) -> io::Result<()>;
    fn length(&self, path: &Path) -> io::Result<u64>;
    fn truncate(&self, path: &Path, length: u64) -> io::Result<()>;
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    fn make_directory(&self, path: &Path) -> io::Result<()>;
    fn list(&self, path: &Path) -> io::Result<Vec<String>>;
}

pub(super) struct Disk {
    open: Mutex<LruCache<PathBuf, Arc<File>>>,
}

impl Disk {
    /// It leaves most of the process's `spare_descriptors` for sockets.
    pub(super) fn new(spare_descriptors: u64) -> Self {
        let capacity = (spare_descriptors / 4).clamp(1, OPEN_FILES_MAX);
        Self { open: Mutex::new(LruCache::new(capacity as usize)) }
    }

    fn open(&self, path: &Path, create: bool) -> io::Result<Arc<File>> {
        if let Some(file) = lock(&self.open).get(path) {
            return Ok(file.clone());
        }
        let mut options = File::options();
        options.read(true).write(true).create(create).mode(0o640);
        let file = Arc::new(self.with_descriptor(|| options.open(path))?);
        lock(&self.open).insert(path.into(), file.clone());
        Ok(file)
    }

    /// While the process is out of descriptors, closes the file least lately used and tries again.
    fn with_descriptor<T>(&self, attempt: impl Fn() -> io::Result<T>) -> io::Result<T> {
        loop {
            let outcome = attempt();
            let is_short = outcome.as_ref().is_err_and(is_out_of_descriptors);
            if !is_short || lock(&self.open).remove_lru().is_none() {
                return outcome;
            }
        }
    }

    fn close_under(&self, path: &Path) {
        lock(&self.open).retain(|open, _| !open.starts_with(path));
    }
}

impl Files for Disk {
    fn read(&self, path: &Path, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        let file = self.open(path, false)?;
        let mut filled = 0;
        while filled < buffer.len() {
            match file.read_at(&mut buffer[filled..], offset + filled as u64) {
                Ok(0) => break,
                Ok(count) => filled += count,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(filled)
    }

    fn write(&self, path: &Path, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.open(path, true)?.write_all_at(bytes, offset)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.close_under(path);
        if fs::symlink_metadata(path)?.is_dir() {
            self.with_descriptor(|| fs::remove_dir_all(path))
        } else {
            fs::remove_file(path)
        }
    }

    fn sync(&self, path: &Path) -> io::Result<()> {
        self.open(path, false)?.sync_data()
    }

    fn sync_directory(&self, path: &Path) -> io::Result<()> {
        self.with_descriptor(|| File::open(path))?.sync_all()
    }

    fn length(&self, path: &Path) -> io::Result<u64> {
        Ok(fs::metadata(path)?.len())
    }

    fn truncate(&self, path: &Path, length: u64) -> io::Result<()> {
        self.open(path, false)?.set_len(length)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.close_under(from);
        self.close_under(to);
        fs::rename(from, to)
    }

    fn make_directory(&self, path: &Path) -> io::Result<()> {
        fs::DirBuilder::new().mode(0o750).create(path)
    }

    fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        let entries = self.with_descriptor(|| fs::read_dir(path))?;
        entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into())).collect()
    }
}

/// The segments of one stream in memory. It is never recovered, so it has no directories.
#[derive(Default)]
pub(super) struct Memory {
    files: Mutex<HashMap<PathBuf, Vec<u8>>>,
}

impl Files for Memory {
    fn read(&self, path: &Path, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        let files = lock(&self.files);
        let file = files.get(path).ok_or(io::ErrorKind::NotFound)?;
        io::Read::read(&mut file.get(offset as usize..).unwrap_or_default(), buffer)
    }

    fn write(&self, path: &Path, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let mut files = lock(&self.files);
        let mut file = io::Cursor::new(files.entry(path.into()).or_default());
        file.set_position(offset);
        io::Write::write_all(&mut file, bytes)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        lock(&self.files).remove(path);
        Ok(())
    }

    fn sync(&self, _: &Path) -> io::Result<()> {
        Ok(())
    }

    fn sync_directory(&self, _: &Path) -> io::Result<()> {
        Ok(())
    }

    fn length(&self, _: &Path) -> io::Result<u64> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn truncate(&self, _: &Path, _: u64) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn rename(&self, _: &Path, _: &Path) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn make_directory(&self, _: &Path) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn list(&self, _: &Path) -> io::Result<Vec<String>> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
