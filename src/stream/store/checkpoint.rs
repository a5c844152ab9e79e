//! The checkpoint: all that is known of a stream at one point of its log.

use std::path::Path;

use super::error::Remedy;
use super::frame::{
    FRAME_HEADER_BYTES, Framing, SEGMENT_HEADER_BYTES, SegmentKey, VERSION, open_frame,
};
use super::id_files::IdFiles;
use super::log::Log;
use super::patch::Patch;
use super::record::{Reader, Writer};
use super::segment::{Block, Segment, SeqSet, StreamDirectory};
use super::stream::Environment;
use super::subjects::{MessageRef, Subject};
use super::{Error, Hole, Lsn, Result, SavedConsumer, Storage, Stream};

pub(super) const CHECKPOINT: &str = "checkpoint";
const MAGIC: &[u8; 8] = b"LCCHKPNT";
const HEADER_BYTES: usize = MAGIC.len() + 4;
/// No stream reaches this, and counting on from it cannot overflow.
const SEQ_MAX: u64 = u64::MAX / 2;

impl Stream {
    pub(super) fn estimate_checkpoint_bytes(&self) -> u64 {
        let segments = self.log.segments.iter();
        let segments: usize = segments.map(|s| 20 * s.blocks.len() + 16 * s.dead.0.len()).sum();
        let saved: usize = self.saved.values().map(SavedConsumer::bytes).sum();
        let holes = self.hole_bytes() + self.sources.len();
        (self.metadata.len() + segments + saved + holes + 64 * self.subjects.len()) as u64
    }

    /// The log must have been flushed.
    pub(super) fn encode_checkpoint(&self) -> Vec<u8> {
        let mut out = Vec::with_capacity(self.estimate_checkpoint_bytes() as usize + 4096);
        out.extend_from_slice(MAGIC);
        out.put_u32(VERSION);
        open_frame(&mut out);
        out.put_bytes(self.name.as_bytes());
        out.put_u64(self.log.directory.salt);
        out.put_u64(self.log.first_seq);
        out.put_u32(self.log.segments.len() as u32);
        for segment in self.log.sealed() {
            put_segment(&mut out, segment, segment.length);
        }
        put_segment(&mut out, self.log.active(), self.log.end().offset());
        out.put_limits(&self.limits);
        out.put_bytes(&self.metadata);
        out.put_u32(self.subjects.len() as u32);
        for subject in self.subjects.iter() {
            out.put_bytes(&subject.name);
            out.put_u64(subject.count);
            out.put_u32(subject.active_count);
            out.put_u64(subject.start_seq());
            out.put_u64(subject.last.seq);
            out.put_u32(subject.last.size);
        }
        out.put_u32(self.saved.len() as u32);
        for (name, saved) in &self.saved {
            out.put_bytes(name.as_bytes());
            out.put_bytes(&saved.snapshot);
            out.put_u32(saved.journal.len() as u32);
            saved.journal.iter().for_each(|entry| out.put_bytes(entry));
        }
        out.put_u64(self.ids.positions.start);
        out.put_u64(self.ids.positions.end);
        out.push(self.id_files.is_incomplete.into());
        out.put_u32(self.erasures.waiting.len() as u32);
        for (seq, subject) in &self.erasures.waiting {
            out.put_u64(*seq);
            out.put_bytes(subject);
        }
        out.put_u32(self.log.directory.patches.len() as u32);
        self.log.directory.patches.iter().for_each(|patch| put_patch(&mut out, patch));
        out.put_u32(self.holes.len() as u32);
        for Hole { first, last, notices } in self.holes_from(0) {
            out.put_u64(first);
            out.put_u64(last);
            out.put_bytes(notices);
        }
        out.put_bytes(&self.sources);
        Framing::default().close(&mut out[HEADER_BYTES..], HEADER_BYTES as u32, Lsn::default());
        out
    }

    /// The stream in `directory` as of its checkpoint.
    pub(super) fn load_checkpoint(directory: &Path, environment: &Environment) -> Result<Self> {
        let path = directory.join(CHECKPOINT);
        if !environment.volume.exists(&path)? {
            return Err(Error::Missing { path, remedy: Remedy::Restore });
        }
        let bytes = environment.volume.read_from(&path, 0)?;
        let damaged = |offset| Error::damaged(&path, offset, Remedy::Restore);
        let version = match bytes.strip_prefix(MAGIC).and_then(|rest| Reader(rest).u32()) {
            Some(version @ 1..=VERSION) => version,
            Some(version) if version > VERSION => return Err(Error::NewerFormat { path, version }),
            _ => return Err(damaged(0)),
        };
        let frame = Framing::default().frame(&bytes[HEADER_BYTES..], HEADER_BYTES as u32);
        let mut reader = Reader(frame.ok_or_else(|| damaged(HEADER_BYTES))?.body);
        let stream =
            decode(&mut reader, version, directory, environment).filter(|_| reader.0.is_empty());
        stream.ok_or_else(|| damaged(HEADER_BYTES + FRAME_HEADER_BYTES))
    }
}

fn decode(
    reader: &mut Reader<'_>,
    version: u32,
    directory: &Path,
    environment: &Environment,
) -> Option<Stream> {
    let (name, salt, first_seq) = (reader.text()?, reader.u64()?, reader.u64()?);
    let segments = reader.list(|reader| segment(reader, version));
    let segments = segments.filter(|segments: &Vec<_>| is_consistent_log(segments, first_seq))?;
    let directory = StreamDirectory::new(environment.volume.clone(), directory.into(), salt);
    let log = Log::new(directory, environment.tuning, segments, first_seq);
    let mut stream = Stream::new(name, Storage::File, log, environment);
    stream.limits = reader.limits()?;
    stream.metadata = reader.bytes()?.into();
    let listed = reader.u32()?;
    for _ in 0..listed {
        stream.subjects.insert(Subject {
            name: reader.bytes()?.into(),
            count: reader.u64().filter(|count| (1..=stream.messages).contains(count))?,
            active_count: reader.u32()?,
            unseen_seq: reader.u64()?,
            last: MessageRef { seq: reader.u64()?, size: reader.u32()? },
            oldest: Default::default(),
        });
    }
    stream.saved = reader.list(|reader| {
        let (name, mut saved) = (reader.text()?, SavedConsumer::new(reader.bytes()?));
        reader.list::<_, ()>(|reader| reader.bytes().map(|entry| saved.push(entry)))?;
        Some((name.into(), saved))
    })?;
    if version == 1 {
        stream.id_files.is_incomplete = true;
    } else {
        let ids = Some(reader.u64()?..reader.u64()?);
        let ids = ids.filter(|ids| ids.start <= ids.end && ids.end <= SEQ_MAX)?;
        stream.id_files = IdFiles::new(ids, reader.u8()? != 0);
        stream.erasures.waiting = reader.list(|it| Some((it.u64()?, it.bytes()?.into())))?;
        stream.log.directory.patches = reader.list(patch)?;
    }
    if version >= 3 {
        reader.list::<_, ()>(|it| {
            stream.insert_hole(Hole { first: it.u64()?, last: it.u64()?, notices: it.bytes()? })
        })?;
        stream.sources = reader.bytes()?.into();
    }
    (stream.subjects.len() == listed as usize && subjects_add_up(&stream)).then_some(stream)
}

/// A checksum shows only that a file is unchanged, not that its contents make sense.
fn is_consistent_log(segments: &[Segment], first_seq: u64) -> bool {
    let Some((active, sealed)) = segments.split_last() else { return false };
    active.key.generation == 0
        && active.end_seq <= SEQ_MAX
        && (1..=active.end_seq).contains(&first_seq)
        && is_consistent_segment(active, active.length)
        && sealed.iter().all(|segment| is_consistent_segment(segment, segment.seal_offset))
        && segments.is_sorted_by(|a, b| a.key.number < b.key.number && a.end_seq <= b.start_seq())
}

fn is_consistent_segment(segment: &Segment, blocks_end: u32) -> bool {
    let Segment { ref blocks, length, end_seq, live, live_bytes, .. } = *segment;
    let (first, last) = (blocks[0], blocks[blocks.len() - 1]);
    (first.offset == 0 && first.seq > 0)
        && blocks.is_sorted_by(|a, b| a.offset < b.offset && a.seq <= b.seq)
        && (last.offset <= blocks_end && last.seq <= end_seq)
        && (SEGMENT_HEADER_BYTES as u32..=length).contains(&blocks_end)
        && u64::from(live) <= (end_seq - first.seq).min(length.into())
        // A message counts for a few bytes more than its record takes.
        && live_bytes <= 2 * u64::from(length)
}

fn subjects_add_up(stream: &Stream) -> bool {
    let (subjects, active) = (&stream.subjects, stream.log.active());
    let sum = |count: fn(&Subject) -> u64| subjects.iter().map(count).fold(0, u64::saturating_add);
    sum(|it| it.count) == stream.messages
        && sum(|it| it.active_count.into()) == u64::from(active.live)
        && subjects.iter().all(|it| it.last.seq < active.end_seq && it.unseen_seq <= active.end_seq)
}

fn put_segment(out: &mut Vec<u8>, segment: &Segment, length: u32) {
    out.put_u32(segment.key.number);
    out.put_u32(segment.key.generation);
    out.put_u32(length);
    out.put_u32(segment.seal_offset);
    out.put_u64(segment.end_seq);
    out.put_u64(segment.last_time);
    out.put_u32(segment.live);
    out.put_u64(segment.live_bytes);
    out.put_u32(segment.summarized);
    out.push(segment.has_headers.into());
    out.push(segment.has_removed_subjects.into());
    out.put_u32(segment.blocks.len() as u32);
    for block in &segment.blocks {
        out.put_u32(block.offset);
        out.put_u64(block.seq);
        out.put_u64(block.time);
    }
    out.put_u32(segment.dead.0.len() as u32);
    for (index, word) in &segment.dead.0 {
        out.put_u64(*index);
        out.put_u64(*word);
    }
}

fn segment(reader: &mut Reader<'_>, version: u32) -> Option<Segment> {
    let block =
        |r: &mut Reader<'_>| Some(Block { offset: r.u32()?, seq: r.u64()?, time: r.u64()? });
    Some(Segment {
        key: SegmentKey { number: reader.u32()?, generation: reader.u32()? },
        length: reader.u32()?,
        seal_offset: reader.u32()?,
        end_seq: reader.u64()?,
        last_time: reader.u64()?,
        live: reader.u32()?,
        live_bytes: reader.u64()?,
        summarized: reader.u32()?,
        has_headers: reader.u8()? != 0,
        has_removed_subjects: version == 1 || reader.u8()? != 0,
        blocks: reader.list(block).filter(|blocks: &Vec<_>| !blocks.is_empty())?,
        dead: SeqSet(reader.list(|reader| Some((reader.u64()?, reader.u64()?)))?),
        is_damaged: false,
    })
}

fn put_patch(out: &mut Vec<u8>, patch: &Patch) {
    out.put_u32(patch.key.number);
    out.put_u32(patch.key.generation);
    out.put_u32(patch.offset);
    out.extend_from_slice(&patch.header);
    out.put_u32(patch.zeros.len() as u32);
    for run in &patch.zeros {
        out.put_u32(run.start);
        out.put_u32(run.end);
    }
}

fn patch(reader: &mut Reader<'_>) -> Option<Patch> {
    let run = |r: &mut Reader<'_>| Some(r.u32()?..r.u32()?).filter(|run| !run.is_empty());
    Some(Patch {
        key: SegmentKey { number: reader.u32()?, generation: reader.u32()? },
        offset: reader.u32()?,
        header: reader.array()?,
        zeros: reader.list(run)?,
    })
}
