//! A store on a simulated disk, whose tasks run only when the test says.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::simulated::{Image, Simulated};
use crate::stream::store::tasks::{Jobs, Pool};
use crate::stream::store::values::Tuning;
use crate::stream::store::{Cursor, Filter, Limits, Result, Storage, Store, Stream, id_in};

pub(super) const SMALL: Tuning = Tuning {
    segment_bytes: 2048,
    block_bytes: 200,
    buffer_bytes: 400,
    lookahead: 2,
    reserve_bytes: 2048,
    retry_pause: Duration::ZERO,
};

pub(super) struct Rig {
    pub(super) disk: Arc<Simulated>,
    pub(super) store: Store,
    /// The queued syncs, and the queued maintenance tasks.
    queues: [Jobs; 2],
}

impl Rig {
    pub(super) fn open_with(
        disk: Arc<Simulated>,
        tuning: Tuning,
        interval: Duration,
    ) -> Result<(Self, Vec<Stream>)> {
        let (pool, queues) = Pool::without_threads();
        let (store, streams) =
            Store::open_on(disk.clone(), Path::new("/"), tuning, interval, pool)?;
        Ok((Self { disk, store, queues }, streams))
    }

    pub(super) fn open(image: Image) -> Result<(Self, Vec<Stream>)> {
        Self::open_with(Simulated::new(image, 0), SMALL, Duration::ZERO)
    }

    /// A new store with one stream in files.
    pub(super) fn new(limits: Limits) -> (Self, Stream) {
        let (rig, _) = Self::open(Image::default()).unwrap();
        let stream = rig.store.create("S", Storage::File, limits, b"").unwrap();
        (rig, stream)
    }

    /// The same without limits, after a [`fill`] on three subjects.
    pub(super) fn filled(count: u64) -> (Self, Stream) {
        let (rig, mut stream) = Self::new(Limits::default());
        fill(&mut stream, count, 3);
        (rig, stream)
    }

    pub(super) fn image(&self) -> Image {
        self.disk.state().image.clone()
    }

    pub(super) fn run_syncs(&self) {
        self.queues[0].try_iter().flatten().for_each(|job| job.run());
    }

    pub(super) fn run_maintenance(&self) {
        self.queues[1].try_iter().flatten().for_each(|job| job.run());
    }
}

impl Stream {
    pub(super) fn append(
        &mut self,
        subject: &[u8],
        headers: &[u8],
        payload: &[u8],
        time: u64,
    ) -> Result<u64> {
        self.append_with_id(subject, headers, payload, time, self.digest(id_in(headers)))
    }
}

/// Appends messages that carry their own sequences, on `subjects` subjects in turn, and syncs.
pub(super) fn fill(stream: &mut Stream, count: u64, subjects: u64) {
    for _ in 0..count {
        append_next(stream, subjects).unwrap();
        if stream.totals().last_seq.is_multiple_of(5) {
            stream.sync().unwrap();
        }
    }
    stream.sync().unwrap();
}

pub(super) fn append_next(stream: &mut Stream, subjects: u64) -> Result<u64> {
    let seq = stream.totals().last_seq + 1;
    stream.append(format!("s.{}", seq % subjects).as_bytes(), b"", &payload(seq), seq)
}

pub(super) fn payload(seq: u64) -> Vec<u8> {
    format!("{seq:040}").into()
}

/// The sequences of what `fill` stored, up to the first error. Every payload is checked.
pub(super) fn read_all(stream: &mut Stream) -> (Vec<u64>, Result<()>) {
    let (mut cursor, mut seqs, last) = (Cursor::at(0), Vec::new(), stream.totals().last_seq);
    while cursor.next_seq() <= last {
        match stream.read(&mut cursor, Filter::ALL, last) {
            Ok(message) => seqs.extend(message.map(|message| {
                assert_eq!(message.payload, payload(message.seq));
                message.seq
            })),
            Err(error) => return (seqs, Err(error)),
        }
    }
    (seqs, Ok(()))
}

pub(super) fn segment_paths(stream: &Stream) -> Vec<PathBuf> {
    stream.log.segments.iter().map(|segment| stream.log.directory.path_of(segment.key)).collect()
}
