//! A disk that fails, fills up, and loses in a power cut whatever was not synced.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use fastrand::Rng;

use crate::stream::store::files::Files;
use crate::supervisor::lock;

/// Writes tear at multiples of this.
const SECTOR_BYTES: usize = 32;

#[derive(Clone, Default)]
struct Content {
    bytes: Vec<u8>,
    entries: BTreeMap<String, usize>,
}

#[derive(Clone)]
enum Change {
    Write(usize, Vec<u8>),
    Truncate(usize),
    Link(String, usize),
    Unlink(String),
    Rename(String, String, usize),
}

impl Content {
    fn apply(&mut self, change: &Change) {
        match change {
            Change::Write(offset, bytes) => {
                self.bytes.resize(self.bytes.len().max(offset + bytes.len()), 0);
                self.bytes[*offset..][..bytes.len()].copy_from_slice(bytes);
            }
            Change::Truncate(length) => self.bytes.resize(*length, 0),
            Change::Link(name, node) => drop(self.entries.insert(name.clone(), *node)),
            Change::Unlink(name) => drop(self.entries.remove(name)),
            Change::Rename(from, to, node) => {
                self.entries.remove(from);
                self.entries.insert(to.clone(), *node);
            }
        }
    }
}

/// A file or a directory.
#[derive(Clone, Default)]
struct Node {
    visible: Content,
    durable: Content,
    unsynced: Vec<Change>,
}

/// The whole disk at one moment. Node 0 is the root.
#[derive(Clone)]
pub(super) struct Image(Vec<Node>);

impl Default for Image {
    fn default() -> Self {
        Self(vec![Node::default()])
    }
}

impl Image {
    /// Keeps any subset of the unsynced changes, and of the sectors of each write.
    pub(super) fn cut_power(&mut self, rng: &mut Rng) {
        for node in &mut self.0 {
            let share = [0.0, 0.5, 0.9, 0.99, 1.0][rng.usize(..5)];
            for change in node.unsynced.drain(..) {
                let Change::Write(offset, bytes) = change else {
                    if rng.f64() < share {
                        node.durable.apply(&change);
                    }
                    continue;
                };
                for (index, sector) in bytes.chunks(SECTOR_BYTES).enumerate() {
                    let offset = offset + index * SECTOR_BYTES;
                    if rng.f64() < share {
                        node.durable.apply(&Change::Write(offset, sector.into()));
                    } else if offset >= node.durable.bytes.len() && rng.bool() {
                        let noise = sector.iter().map(|_| rng.u8(..)).collect();
                        node.durable.apply(&Change::Write(offset, noise));
                    }
                }
            }
            node.visible = node.durable.clone();
        }
    }

    fn find(&self, path: &Path) -> io::Result<usize> {
        path.iter().skip(1).try_fold(0, |node, name| {
            let child = self.0[node].visible.entries.get(name.to_str().unwrap());
            child.copied().ok_or(ErrorKind::NotFound.into())
        })
    }

    fn parent_and_name(&self, path: &Path) -> io::Result<(usize, String)> {
        let name = path.file_name().unwrap().to_str().unwrap();
        Ok((self.find(path.parent().unwrap())?, name.into()))
    }

    fn change(&mut self, node: usize, change: Change) {
        self.0[node].visible.apply(&change);
        self.0[node].unsynced.push(change);
    }

    fn make(&mut self, path: &Path) -> io::Result<usize> {
        let ((parent, name), node) = (self.parent_and_name(path)?, self.0.len());
        self.0.push(Node::default());
        self.change(parent, Change::Link(name, node));
        Ok(node)
    }

    fn bytes_under(&self, node: usize) -> usize {
        let content = &self.0[node].visible;
        content.bytes.len() + content.entries.values().map(|n| self.bytes_under(*n)).sum::<usize>()
    }

    /// Whether any file has `text`.
    pub(super) fn has(&self, text: &[u8]) -> bool {
        self.has_under(0, text)
    }

    fn has_under(&self, node: usize, text: &[u8]) -> bool {
        let content = &self.0[node].visible;
        memchr::memmem::find(&content.bytes, text).is_some()
            || content.entries.values().any(|node| self.has_under(*node, text))
    }

    pub(super) fn used_bytes(&self) -> usize {
        self.bytes_under(0)
    }
}

#[derive(Default)]
pub(super) struct State {
    pub(super) image: Image,
    pub(super) capacity: Option<usize>,
    /// The share of writes and syncs that fail.
    pub(super) failure_rate: f64,
    /// How many more changes and syncs there are before `crashed` is taken.
    pub(super) crash_after: Option<usize>,
    pub(super) crashed: Option<Image>,
    /// A byte of a file that cannot be read.
    pub(super) bad_sector: Option<(PathBuf, u64)>,
    pub(super) read_bytes: usize,
    pub(super) syncs: usize,
    seed: u64,
}

impl State {
    fn draw(&mut self) -> Rng {
        self.seed = Rng::with_seed(self.seed).u64(..);
        Rng::with_seed(self.seed)
    }

    fn fails(&mut self) -> bool {
        self.draw().f64() < self.failure_rate
    }
}

pub(super) struct Simulated(Mutex<State>);

impl Simulated {
    pub(super) fn new(image: Image, seed: u64) -> Arc<Self> {
        Arc::new(Self(Mutex::new(State { image, seed, ..State::default() })))
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.0)
    }

    fn step(&self) -> MutexGuard<'_, State> {
        let mut state = self.state();
        if state.crash_after == Some(0) {
            state.crashed = Some(state.image.clone());
        }
        state.crash_after = state.crash_after.and_then(|crash_after| crash_after.checked_sub(1));
        state
    }
}

impl Files for Simulated {
    fn read(&self, path: &Path, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        let mut state = self.state();
        let range = offset..offset + buffer.len() as u64;
        if state.bad_sector.as_ref().is_some_and(|(file, at)| file == path && range.contains(at)) {
            return Err(io::Error::from_raw_os_error(libc::EIO));
        }
        let bytes = &state.image.0[state.image.find(path)?].visible.bytes;
        let count = io::Read::read(&mut bytes.get(offset as usize..).unwrap_or_default(), buffer)?;
        state.read_bytes += count;
        Ok(count)
    }

    fn write(&self, path: &Path, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let (mut state, offset) = (self.step(), offset as usize);
        let node = state.image.find(path).or_else(|_| state.image.make(path))?;
        let end_max = state.capacity.map_or(usize::MAX, |capacity| {
            state.image.0[node].visible.bytes.len()
                + capacity.saturating_sub(state.image.used_bytes())
        });
        let (count, outcome) = if offset + bytes.len() > end_max {
            (end_max.saturating_sub(offset), Err(ErrorKind::StorageFull.into()))
        } else if state.fails() {
            (state.draw().usize(..=bytes.len()), Err(io::Error::other("failed write")))
        } else {
            (bytes.len(), Ok(()))
        };
        if count > 0 {
            state.image.change(node, Change::Write(offset, bytes[..count].into()));
        }
        outcome
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        let image = &mut self.step().image;
        image.find(path)?;
        let (parent, name) = image.parent_and_name(path)?;
        image.change(parent, Change::Unlink(name));
        Ok(())
    }

    /// As on Linux, a failed sync forgets its writes, which stay visible but never reach the disk.
    fn sync(&self, path: &Path) -> io::Result<()> {
        let mut state = self.step();
        let (index, fails) = (state.image.find(path)?, state.fails());
        state.syncs += 1;
        let node = &mut state.image.0[index];
        if fails {
            node.unsynced.retain(|change| !matches!(change, Change::Write(..)));
            return Err(io::Error::other("failed sync"));
        }
        node.unsynced.drain(..).for_each(|change| node.durable.apply(&change));
        Ok(())
    }

    fn sync_directory(&self, path: &Path) -> io::Result<()> {
        self.sync(path)
    }

    fn length(&self, path: &Path) -> io::Result<u64> {
        let image = &self.state().image;
        Ok(image.0[image.find(path)?].visible.bytes.len() as u64)
    }

    fn truncate(&self, path: &Path, length: u64) -> io::Result<()> {
        let image = &mut self.step().image;
        image.change(image.find(path)?, Change::Truncate(length as usize));
        Ok(())
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        assert_eq!(from.parent(), to.parent());
        let image = &mut self.step().image;
        let (node, (parent, name)) = (image.find(from)?, image.parent_and_name(from)?);
        image.change(parent, Change::Rename(name, image.parent_and_name(to)?.1, node));
        Ok(())
    }

    fn make_directory(&self, path: &Path) -> io::Result<()> {
        self.step().image.make(path).map(drop)
    }

    fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        let image = &self.state().image;
        Ok(image.0[image.find(path)?].visible.entries.keys().cloned().collect())
    }
}
