//! Rewrites neighbouring segments that are mostly dead as one that is not.

use ahash::HashMap;

use super::error::Remedy;
use super::frame::{SEGMENT_HEADER_BYTES, SegmentKey, open_frame};
use super::log::Log;
use super::record::{Reader, Record, Writer};
use super::segment::{Segment, StreamDirectory};
use super::{Lsn, Result, Storage};

/// Bounds what one compaction reads.
const INPUTS_MAX: usize = 16;

pub(super) struct Plan {
    directory: StreamDirectory,
    storage: Storage,
    block_bytes: usize,
    /// The index of the first input.
    start: usize,
    /// As they were when the plan was made.
    inputs: Vec<Segment>,
    first_seq: u64,
}

pub(super) struct Compacted {
    plan: Plan,
    output: Segment,
}

/// Takes the emptiest segment, and those of its neighbours that are cheap to take along.
pub(super) fn plan(log: &Log, storage: Storage) -> Option<Plan> {
    let (sealed, segment_bytes) = (log.sealed(), u64::from(log.tuning.segment_bytes));
    let is_wasteful = |segment: &Segment| {
        // Headers must not make an output look wasteful, or it would be compacted for ever.
        let length = u64::from(segment.seal_offset).saturating_sub(SEGMENT_HEADER_BYTES as u64);
        // One that is being consumed from the front will soon go as a whole.
        let is_draining = segment.start_seq() < log.first_seq && segment.dead.0.is_empty();
        segment.live_bytes < length / 2
            && length - segment.live_bytes >= segment_bytes / 64 + 64
            && (!is_draining || log.directory.volume.is_full())
    };
    let candidates =
        (0..sealed.len()).filter(|&i| !sealed[i].is_damaged && is_wasteful(&sealed[i]));
    let chosen = candidates.min_by_key(|&index| sealed[index].live_bytes)?;

    // A full disk has room for the smallest output at most.
    let inputs_max = if log.directory.volume.is_full() { 1 } else { INPUTS_MAX };
    let (mut run, mut live_bytes) = (chosen..chosen + 1, sealed[chosen].live_bytes);
    let mut take = |segment: &Segment| {
        let fits = !segment.is_damaged && live_bytes + segment.live_bytes <= segment_bytes / 2;
        live_bytes += if fits { segment.live_bytes } else { 0 };
        fits
    };
    while run.len() < inputs_max && run.start > 0 && take(&sealed[run.start - 1]) {
        run.start -= 1;
    }
    while run.len() < inputs_max && run.end < sealed.len() && take(&sealed[run.end]) {
        run.end += 1;
    }
    Some(Plan {
        directory: log.directory.clone(),
        storage,
        block_bytes: log.tuning.block_bytes as usize,
        start: run.start,
        inputs: sealed[run].to_vec(),
        first_seq: log.first_seq,
    })
}

impl Plan {
    /// Writes the output durably. It counts for nothing until a checkpoint lists it.
    pub(super) fn run(self) -> Result<Compacted> {
        let first = &self.inputs[0];
        let key = SegmentKey { generation: first.key.generation + 1, ..first.key };
        let mut output = Segment::new(key, first.start_seq(), first.blocks[0].time);
        let framing = self.directory.framing(key);
        let close = |bytes: &mut Vec<u8>, start: usize| {
            framing.close(&mut bytes[start..], start as u32, Lsn::default());
        };
        let mut counts = HashMap::<Box<[u8]>, u32>::default();
        let mut bytes = framing.segment_header();
        let mut frame_start = open_frame(&mut bytes);

        for input in &self.inputs {
            let records = self.directory.read_blocks(input, input.seal_offset)?;
            let mut reader = Reader(&records);
            let damaged = || self.directory.damaged(input.key, 0, Remedy::Purge(input.end_seq));
            let expected = (output.live + input.live, output.live_bytes + input.live_bytes);
            while reader.skip_to_message().ok_or_else(damaged)? {
                let message = reader.message().ok_or_else(damaged)?;
                if message.seq < self.first_seq || input.dead.contains(message.seq) {
                    continue;
                }
                if !(output.end_seq..input.end_seq).contains(&message.seq) {
                    return Err(damaged());
                }
                if bytes.len() - frame_start >= self.block_bytes {
                    close(&mut bytes, frame_start);
                    frame_start = open_frame(&mut bytes);
                    output.start_block(frame_start as u32);
                }
                bytes.put_message(&message);
                output.add(&message, self.storage.size_of(&message));
                match counts.get_mut(message.subject) {
                    Some(count) => *count += 1,
                    None => drop(counts.insert(message.subject.into(), 1)),
                }
            }
            // Or else the output could look as wasteful as its input, and be compacted for ever.
            if (output.live, output.live_bytes) != expected {
                return Err(damaged());
            }
        }
        close(&mut bytes, frame_start);

        let mut summary = Vec::new();
        for (subject, count) in &counts {
            summary.put_bytes(subject);
            summary.put_u32(*count);
        }
        let seal_offset = open_frame(&mut bytes);
        Record::Seal { summary: &summary }.encode(&mut bytes);
        close(&mut bytes, seal_offset);
        (output.seal_offset, output.length) = (seal_offset as u32, bytes.len() as u32);
        output.summarized = output.live;

        self.directory.volume.write_new(&self.directory.path_of(key), &bytes)?;
        self.directory.volume.sync_directory(&self.directory.path)?;
        Ok(Compacted { plan: self, output })
    }
}

impl Compacted {
    /// Puts the output in its inputs' place, less what has been removed in the meantime. Returns
    /// the inputs.
    pub(super) fn install(self, segments: &mut Vec<Segment>) -> Vec<Segment> {
        let Self { plan, mut output } = self;
        let run = plan.start..plan.start + plan.inputs.len();
        (output.live, output.live_bytes) = (0, 0);
        for (now, before) in segments[run.clone()].iter().zip(&plan.inputs) {
            output.has_removed_subjects |= now.live != before.live;
            output.live += now.live;
            output.live_bytes += now.live_bytes;
            output.dead.add_difference(&now.dead, &before.dead);
        }
        segments.splice(run, [output]).collect()
    }
}
