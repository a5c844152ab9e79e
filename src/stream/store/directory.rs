//! The store's directory: its lock, its version, and a directory for each stream.

use std::fs::{self, File, TryLockError};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use sha2::{Digest, Sha256};

use super::checkpoint::CHECKPOINT;
use super::files::{Disk, Files, Memory};
use super::frame::{SegmentKey, VERSION};
use super::log::Log;
use super::segment::{Segment, StreamDirectory};
use super::stream::Environment;
use super::tasks::Pool;
use super::values::Tuning;
use super::volume::Volume;
use super::{Error, Limits, Result, Storage, Stream};
use crate::supervisor::Supervisor;
use crate::sys::descriptors::spare_after;

const FORMAT: &str = "format";
const FORMAT_PREFIX: &str = "labelcast store ";
const RESERVE: &str = "reserve";
const STREAMS: &str = "streams";
/// The extension of a stream's directory while it is being made or deleted.
const TEMPORARY: &str = "tmp";
const NAME_CHARS_MAX: usize = 48;
const HASH_DIGITS: usize = 32;

/// A locked store directory, and the threads that sync it.
pub(crate) struct Store {
    streams: PathBuf,
    environment: Environment,
    /// Dropped first: its threads must end before the lock goes.
    _pool: Pool,
    _lock: Option<File>,
}

impl Store {
    /// Makes or opens the directory, and recovers its streams. Another thread calls `wake` when a
    /// sync ends; call `commit` then on the streams that are not idle.
    pub(crate) fn open(
        supervisor: &Supervisor,
        directory: &Path,
        sync_interval: Duration,
        wake: impl Fn() + Send + Sync + 'static,
    ) -> Result<(Self, Vec<Stream>)> {
        let directory = &std::path::absolute(directory).map_err(Error::io("find", directory))?;
        let missing: Vec<_> = directory.ancestors().take_while(|path| !path.exists()).collect();
        let made = fs::DirBuilder::new().recursive(true).mode(0o750).create(directory);
        made.map_err(Error::io("make", directory))?;
        // A lock on the directory itself needs no space, and has no file that could be deleted.
        let lock = File::open(directory).map_err(Error::io("open", directory))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => Error::Locked(directory.into()),
            TryLockError::Error(error) => Error::io("lock", directory)(error),
        })?;
        let disk = Arc::new(Disk::new(spare_after(&lock)));
        for parent in missing.iter().filter_map(|path| path.parent()) {
            disk.sync_directory(parent).map_err(Error::io("sync", parent))?;
        }
        let pool = Pool::start(supervisor, Arc::new(wake))
            .map_err(Error::io("start threads for", directory))?;
        let (store, streams) = Self::open_on(disk, directory, Tuning::FILE, sync_interval, pool)?;
        Ok((Self { _lock: Some(lock), ..store }, streams))
    }

    pub(super) fn open_on(
        files: Arc<dyn Files>,
        directory: &Path,
        tuning: Tuning,
        sync_interval: Duration,
        pool: Pool,
    ) -> Result<(Self, Vec<Stream>)> {
        let volume = Arc::new(Volume::new(files));
        let (names, streams) = (volume.list(directory)?, directory.join(STREAMS));
        let has = |wanted| names.iter().any(|name| name == wanted);
        let (format, line) = (directory.join(FORMAT), format!("{FORMAT_PREFIX}{VERSION}\n"));
        let mut version = VERSION;
        if has(FORMAT) {
            version = read_format(&volume, &format)?;
        } else if let Some(name) = [RESERVE, STREAMS].into_iter().find(|name| has(name)) {
            // A store has its `format` before these, so they may be somebody else's.
            return Err(Error::Foreign(directory.join(name)));
        } else {
            volume.replace(&format, line.as_bytes())?;
        }
        if !has(STREAMS) {
            volume.make_directory(&streams)?;
        }
        // The last process may have died before it could sync these.
        volume.sync_directory(directory)?;
        volume.sync_directory(&streams)?;
        let names = volume.list(&streams)?;
        let checkpoints = names.iter().map(|name| streams.join(name).join(CHECKPOINT));
        let largest = checkpoints.flat_map(|path| volume.length(&path)).max().unwrap_or(0);
        let reserve_bytes = tuning.reserve_bytes + largest;
        volume.keep_reserve(directory.join(RESERVE), reserve_bytes, tuning.retry_pause)?;

        let environment =
            Environment { volume, tuning, queues: pool.queues.clone(), sync_interval };
        let mut recovered = Vec::new();
        for name in names {
            let path = streams.join(&name);
            match name.split_once('.') {
                Some((stem, TEMPORARY)) if is_directory_name(stem) => {
                    environment.volume.remove(&path)?
                }
                None if is_directory_name(&name) => {
                    recovered.push(Stream::recover(&path, &environment)?)
                }
                _ => tracing::warn!("ignoring {path:?}, which is not a stream's directory"),
            }
        }
        if version < VERSION {
            // One byte changes, so this needs no room and cannot be torn.
            environment.volume.write(&format, 0, line.as_bytes())?;
            environment.volume.sync(&format)?;
            tracing::info!("the store now has format version {VERSION}, and had {version}");
        }
        Ok((Self { streams, environment, _pool: pool, _lock: None }, recovered))
    }

    /// Makes a stream, durably. Any name will do that no other stream has.
    pub(crate) fn create(
        &self,
        name: &str,
        storage: Storage,
        limits: Limits,
        metadata: &[u8],
    ) -> Result<Stream> {
        let environment = &self.environment;
        let (volume, tuning) = match storage {
            Storage::File => (environment.volume.clone(), environment.tuning),
            Storage::Memory => (
                Arc::new(Volume::new(Arc::new(Memory::default()))),
                environment.tuning.for_memory(),
            ),
        };
        let (path, key) = (self.streams.join(directory_name(name)), SegmentKey::original(1));
        let salt = ahash::RandomState::new().hash_one(name);
        let directory = StreamDirectory::new(volume.clone(), path.clone(), salt);
        let header = directory.framing(key).segment_header();
        let log = Log::new(directory, tuning, vec![Segment::new(key, 1, 0)], 1);
        let mut stream = Stream::new(name, storage, log, environment);
        (stream.limits, stream.metadata) = (limits, metadata.into());
        stream.check_writable(metadata.len())?;
        if storage == Storage::Memory {
            volume.write(&path.join(key.file_name()), 0, &header)?;
            return Ok(stream);
        }

        let temporary = path.with_extension(TEMPORARY);
        let make = || {
            volume.remove(&temporary)?;
            volume.make_directory(&temporary)?;
            volume.write_new(&temporary.join(key.file_name()), &header)?;
            volume.write_new(&temporary.join(CHECKPOINT), &stream.encode_checkpoint())?;
            volume.sync_directory(&temporary)?;
            self.rename(&temporary, &path)
        };
        make().map(|()| stream)
    }

    /// Deletes a stream, durably, even on a full disk. Drop it if this succeeds.
    pub(crate) fn delete(&self, stream: &mut Stream) -> Result<()> {
        if stream.storage == Storage::Memory {
            return Ok(());
        }
        stream.wait_for_tasks();
        let (volume, path) = (&self.environment.volume, &stream.log.directory.path);
        let temporary = path.with_extension(TEMPORARY);
        volume.remove(&temporary)?;
        self.rename(path, &temporary)?;
        if let Err(error) = volume.remove(&temporary) {
            tracing::warn!("{error}; the next start will try again");
        }
        Ok(())
    }

    /// Renames a stream's directory durably, or leaves it as it was.
    fn rename(&self, from: &Path, to: &Path) -> Result<()> {
        let volume = &self.environment.volume;
        volume.rename(from, to)?;
        volume.sync_directory(&self.streams).inspect_err(|_| {
            let _ = volume.rename(to, from).and_then(|()| volume.sync_directory(&self.streams));
        })
    }
}

fn read_format(volume: &Volume, path: &Path) -> Result<u32> {
    let text = volume.read_from(path, 0)?;
    let version = str::from_utf8(&text).ok().and_then(|text| text.strip_prefix(FORMAT_PREFIX));
    match version.and_then(|version| version.lines().next()?.parse().ok()) {
        Some(version @ 1..=VERSION) => Ok(version),
        Some(version) if version > VERSION => {
            Err(Error::NewerFormat { path: path.into(), version })
        }
        _ => Err(Error::NotFormat(path.into())),
    }
}

/// Enough of the name to recognize, and a hash that keeps it apart even where case is ignored.
pub(super) fn directory_name(name: &str) -> String {
    let plain = |c: char| if c.is_ascii_alphanumeric() { c } else { '_' };
    let readable: String = name.chars().take(NAME_CHARS_MAX).map(plain).collect();
    let hash = u128::from_be_bytes(bytemuck::pod_read_unaligned(&Sha256::digest(name)[..16]));
    format!("{readable}-{hash:0HASH_DIGITS$x}")
}

fn is_directory_name(name: &str) -> bool {
    name.split_once('-').is_some_and(|(_, hash)| {
        hash.len() == HASH_DIGITS && hash.bytes().all(|byte| byte.is_ascii_hexdigit())
    })
}
