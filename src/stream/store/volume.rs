//! Files with errors that name them, and a reserve of space for a full disk.
//!
//! Freeing space takes some: a purge must be logged and checkpointed before its files may go. So a
//! write that finds the disk full empties the reserve file and tries again, and new data is refused
//! until the reserve is whole.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::files::Files;
use super::{Error, Result};
use crate::supervisor::lock;

pub(super) struct Volume {
    files: Arc<dyn Files>,
    reserve: Mutex<Reserve>,
    /// Whether the reserve has been drawn on.
    is_full: AtomicBool,
}

#[derive(Default)]
struct Reserve {
    path: PathBuf,
    wanted_bytes: u64,
    held_bytes: u64,
    retry_pause: Duration,
    /// When and why it last could not be refilled.
    refusal: Option<(Instant, Error)>,
}

impl Volume {
    pub(super) fn new(files: Arc<dyn Files>) -> Self {
        Self { files, reserve: Mutex::default(), is_full: AtomicBool::new(false) }
    }

    /// Sets space aside in the file `path`. If there is not enough, the disk counts as full: to
    /// make do with less would let each restart eat into what a purge needs.
    pub(super) fn keep_reserve(
        &self,
        path: PathBuf,
        wanted_bytes: u64,
        retry_pause: Duration,
    ) -> Result<()> {
        let held_bytes = self.files.length(&path).unwrap_or(0);
        let mut reserve = lock(&self.reserve);
        *reserve = Reserve { path, wanted_bytes, held_bytes, retry_pause, refusal: None };
        match self.fill(&mut reserve) {
            Err(error) if is_out_of_space(&error) => self.note_full(&reserve, &error),
            filled => filled.map_err(Error::io("write", &reserve.path))?,
        }
        Ok(())
    }

    /// Enlarges the reserve if there is room.
    pub(super) fn grow_reserve(&self, wanted_bytes: u64) {
        let mut reserve = lock(&self.reserve);
        let before = reserve.wanted_bytes;
        if wanted_bytes > before && !self.is_full() {
            reserve.wanted_bytes = wanted_bytes;
            if self.fill(&mut reserve).is_err() {
                (reserve.wanted_bytes, reserve.held_bytes) =
                    (before, reserve.held_bytes.min(before));
                // If this fails the reserve is merely larger.
                let _ = self.files.truncate(&reserve.path, reserve.held_bytes);
            }
        }
    }

    fn fill(&self, reserve: &mut Reserve) -> io::Result<()> {
        let (mut noise, mut rng) = (vec![0; 16 << 10], fastrand::Rng::new());
        while reserve.held_bytes < reserve.wanted_bytes {
            let count = (reserve.wanted_bytes - reserve.held_bytes).min(noise.len() as u64);
            // Zeros would hold no space on a file system that compresses.
            rng.fill(&mut noise);
            self.files.write(&reserve.path, reserve.held_bytes, &noise[..count as usize])?;
            reserve.held_bytes += count;
        }
        Ok(())
    }

    #[inline]
    pub(super) fn is_full(&self) -> bool {
        self.is_full.load(Relaxed)
    }

    /// Fails if the disk has no room for new data.
    #[inline]
    pub(super) fn check_room(&self) -> Result<()> {
        if self.is_full() { self.refill() } else { Ok(()) }
    }

    #[cold]
    fn refill(&self) -> Result<()> {
        let mut reserve = lock(&self.reserve);
        if let Some((time, error)) = &reserve.refusal
            && time.elapsed() < reserve.retry_pause
        {
            return Err(error.clone());
        }
        let filled = self.fill(&mut reserve);
        let filled = filled.map_err(Error::io("write in", parent(&reserve.path)));
        reserve.refusal = filled.clone().err().map(|error| (Instant::now(), error));
        if filled.is_ok() && self.is_full.swap(false, Relaxed) {
            tracing::info!("the store {} has room again", parent(&reserve.path).display());
        }
        filled
    }

    fn with_reserve(&self, attempt: impl Fn() -> io::Result<()>) -> io::Result<()> {
        let error = match attempt() {
            Err(error) if is_out_of_space(&error) => error,
            outcome => return outcome,
        };
        // The lock keeps a refill from taking the space back before the second attempt.
        let mut reserve = lock(&self.reserve);
        if self.files.truncate(&reserve.path, 0).is_err() {
            return Err(error);
        }
        reserve.held_bytes = 0;
        self.note_full(&reserve, &error);
        attempt()
    }

    fn note_full(&self, reserve: &Reserve, error: &io::Error) {
        if !self.is_full.swap(true, Relaxed) {
            let store = parent(&reserve.path).display();
            tracing::error!(
                "the store {store} refuses new messages: {error}; purge or delete a stream, or \
                 free space on its disk"
            );
        }
    }

    pub(super) fn write(&self, path: &Path, offset: u32, bytes: &[u8]) -> Result<()> {
        self.with_reserve(|| self.files.write(path, offset.into(), bytes))
            .map_err(Error::io("write", path))
    }

    /// Overwrites the start of a file that is not essential, and ignores errors.
    pub(super) fn write_if_able(&self, path: &Path, bytes: &[u8]) {
        let _ = self.files.write(path, 0, bytes);
    }

    /// Makes a file afresh and syncs it, but not its name.
    pub(super) fn write_new(&self, path: &Path, bytes: &[u8]) -> Result<()> {
        // Lengths and offsets have 32 bits, so it could never be read back.
        if u32::try_from(bytes.len()).is_err() {
            return Err(Error::io("write", path)(ErrorKind::FileTooLarge.into()));
        }
        self.remove(path)?;
        let written = self.write(path, 0, bytes).and_then(|()| self.sync(path));
        written.inspect_err(|_| drop(self.remove(path)))
    }

    /// Replaces a file atomically and durably.
    pub(super) fn replace(&self, path: &Path, bytes: &[u8]) -> Result<()> {
        let temporary = path.with_extension("tmp");
        self.write_new(&temporary, bytes)?;
        self.rename(&temporary, path)?;
        self.sync_directory(parent(path))
    }

    /// Reads up to `length` bytes into `buffer`. A missing file reads as an empty one.
    pub(super) fn read(
        &self,
        path: &Path,
        offset: u32,
        length: usize,
        buffer: &mut Vec<u8>,
    ) -> Result<()> {
        buffer.resize(length, 0);
        let count = missing_as(0, self.files.read(path, offset.into(), buffer));
        buffer.truncate(count.map_err(Error::io("read", path))?);
        Ok(())
    }

    pub(super) fn read_from(&self, path: &Path, offset: u32) -> Result<Vec<u8>> {
        // No file of the store is longer, so what lies beyond is not its own.
        let length = self.length(path)?.min(u32::MAX.into()).saturating_sub(offset.into());
        let mut bytes = Vec::new();
        self.read(path, offset, length as usize, &mut bytes)?;
        Ok(bytes)
    }

    pub(super) fn exists(&self, path: &Path) -> Result<bool> {
        missing_as(false, self.files.length(path).map(|_| true)).map_err(Error::io("read", path))
    }

    /// Zero for a missing file.
    pub(super) fn length(&self, path: &Path) -> Result<u64> {
        missing_as(0, self.files.length(path)).map_err(Error::io("read", path))
    }

    /// Removes a file or a directory, if it is there.
    pub(super) fn remove(&self, path: &Path) -> Result<()> {
        missing_as((), self.files.remove(path)).map_err(Error::io("remove", path))?;
        lock(&self.reserve).refusal = None;
        Ok(())
    }

    pub(super) fn sync(&self, path: &Path) -> Result<()> {
        self.files.sync(path).map_err(Error::io("sync", path))
    }

    pub(super) fn sync_directory(&self, path: &Path) -> Result<()> {
        self.files.sync_directory(path).map_err(Error::io("sync", path))
    }

    pub(super) fn truncate(&self, path: &Path, length: u32) -> Result<()> {
        self.files.truncate(path, length.into()).map_err(Error::io("trim", path))
    }

    pub(super) fn rename(&self, from: &Path, to: &Path) -> Result<()> {
        self.with_reserve(|| self.files.rename(from, to)).map_err(Error::io("rename", from))
    }

    pub(super) fn make_directory(&self, path: &Path) -> Result<()> {
        self.files.make_directory(path).map_err(Error::io("make", path))
    }

    /// The names in a directory, sorted.
    pub(super) fn list(&self, path: &Path) -> Result<Vec<String>> {
        let mut names = self.files.list(path).map_err(Error::io("list", path))?;
        names.sort();
        Ok(names)
    }
}

fn is_out_of_space(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
}

fn missing_as<T>(value: T, result: io::Result<T>) -> io::Result<T> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(value),
        other => other,
    }
}

fn parent(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}
