//! Searches segments for the bytes of erased messages, and makes the patches that remove them.

use std::collections::BTreeSet;
use std::ops::Range;

use ahash::HashSet;

use super::frame::{FRAME_HEADER_BYTES, SEGMENT_HEADER_BYTES, SegmentKey};
use super::log::Log;
use super::patch::Patch;
use super::record::{Reader, Record, purged_subjects, summary_counts};
use super::segment::{Segment, StreamDirectory};
use super::{Error, Result};

/// How many segments' worth one step reads, before other streams' tasks get their turn.
const STEP_SEGMENTS: usize = 2;

pub(super) struct ErasureScan {
    directory: StreamDirectory,
    step_bytes: usize,
    first_seq: u64,
    seqs: BTreeSet<u64>,
    /// Those of the erased messages' subjects that no other message has.
    subjects: HashSet<Box<[u8]>>,
    /// What is left to read.
    targets: Vec<Target>,
    pub(super) patches: Vec<Patch>,
    /// The sealed segments that name no removed message once patched, with their counts then.
    pub(super) cleared: Vec<(SegmentKey, u32)>,
}

struct Target {
    segment: Segment,
    is_sealed: bool,
    /// It is about to be deleted, so damage in it hides nothing.
    is_garbage: bool,
    /// All of it is read, and not only the blocks of the erased messages.
    is_whole: bool,
}

impl ErasureScan {
    /// The log must have been flushed, and be synced to its present end before the first step.
    pub(super) fn new(
        log: &Log,
        garbage: &[Segment],
        seqs: BTreeSet<u64>,
        subjects: HashSet<Box<[u8]>>,
    ) -> Self {
        let listed = log.segments.iter().map(|segment| (segment, false));
        let segments = listed.chain(garbage.iter().map(|segment| (segment, true)));
        let targets = segments.filter_map(|(segment, is_garbage)| {
            let is_whole = segment.has_removed_subjects && !is_garbage && !subjects.is_empty();
            (is_whole || has_any(&seqs, &(segment.start_seq()..segment.end_seq))).then(|| {
                let (mut segment, is_sealed) = (segment.clone(), segment.key != log.active().key);
                if !is_sealed {
                    (segment.seal_offset, segment.length) =
                        (log.end().offset(), log.end().offset());
                }
                Target { segment, is_sealed, is_garbage, is_whole }
            })
        });
        Self {
            targets: targets.collect(),
            directory: log.directory.clone(),
            step_bytes: STEP_SEGMENTS * log.tuning.segment_bytes as usize,
            first_seq: log.first_seq,
            seqs,
            subjects,
            patches: Vec::new(),
            cleared: Vec::new(),
        }
    }

    pub(super) fn is_done(&self) -> bool {
        self.targets.is_empty()
    }

    pub(super) fn step(&mut self) -> Result<()> {
        let mut read_bytes = 0;
        while read_bytes < self.step_bytes
            && let Some(target) = self.targets.pop()
        {
            read_bytes += self.search(&target)?;
        }
        Ok(())
    }

    /// Returns how much it read.
    fn search(&mut self, target: &Target) -> Result<usize> {
        let segment = &target.segment;
        let blocks = segment.blocks.iter().enumerate().map(|(index, block)| {
            (segment.block_range(index), block.seq..segment.block_end_seq(index))
        });
        let mut parts: Vec<_> =
            blocks.chain([(segment.seal_offset..segment.length, 0..0)]).collect();
        parts.retain(|(range, seqs)| {
            !range.is_empty() && (target.is_whole || has_any(&self.seqs, seqs))
        });

        let mut names_removed = false;
        for (range, unread) in &mut parts {
            match self.search_frames(segment, range.clone(), &mut unread.start) {
                Ok(found) => names_removed |= found,
                // Damage elsewhere must not keep every later message from being erased.
                Err(error)
                    if error.is_loss() && (target.is_garbage || !has_any(&self.seqs, unread)) =>
                {
                    names_removed = true;
                }
                Err(error) => return Err(error),
            }
        }
        if target.is_whole && target.is_sealed && !names_removed {
            self.cleared.push((segment.key, segment.live));
        }
        Ok(parts.iter().map(|(range, _)| range.len()).sum())
    }

    /// Returns whether the frames in `range` will still name a removed message. Even after an
    /// error, the erased messages below `next_seq` have their patches.
    fn search_frames(
        &mut self,
        segment: &Segment,
        range: Range<u32>,
        next_seq: &mut u64,
    ) -> Result<bool> {
        let start = range.start.max(SEGMENT_HEADER_BYTES as u32);
        let (key, mut bytes) = (segment.key, Vec::new());
        self.directory.read(key, start..range.end, &mut bytes)?;
        let (framing, mut offset, mut names_removed) = (self.directory.framing(key), start, false);
        while offset < range.end {
            let rest = &mut bytes[(offset - start) as usize..];
            let damaged = || -> Error { self.directory.damaged_block(segment, offset as usize) };
            let frame = framing.frame(rest, offset).ok_or_else(damaged)?;
            let (synced, length) = (frame.synced, FRAME_HEADER_BYTES + frame.body.len());
            let (texts, end_seq) =
                self.erased_in(frame.body, segment, &mut names_removed).ok_or_else(damaged)?;
            let range_of = |text: &[u8]| {
                let start = offset + (text.as_ptr().addr() - rest.as_ptr().addr()) as u32;
                start..start + text.len() as u32
            };
            let zeros: Vec<_> =
                texts.into_iter().filter(|it| !it.is_empty()).map(range_of).collect();
            if !zeros.is_empty() {
                let mut patch = Patch { key, offset, header: [0; FRAME_HEADER_BYTES], zeros };
                patch.header.copy_from_slice(&rest[..FRAME_HEADER_BYTES]);
                patch.apply(rest, offset);
                framing.close(&mut rest[..length], offset, synced);
                patch.header.copy_from_slice(&rest[..FRAME_HEADER_BYTES]);
                self.patches.push(patch);
            }
            offset += length as u32;
            *next_seq = end_seq.max(*next_seq);
        }
        Ok(names_removed)
    }

    /// The parts of a frame's body that must go, and the sequence after its last message, or 0.
    fn erased_in<'a>(
        &self,
        body: &'a [u8],
        segment: &Segment,
        names_removed: &mut bool,
    ) -> Option<(Vec<&'a [u8]>, u64)> {
        let (mut reader, mut texts, mut end_seq) = (Reader(body), Vec::new(), 0);
        let mut of_removed = |texts: &mut Vec<_>, subject: &'a [u8]| {
            if self.subjects.contains(subject) {
                texts.push(subject);
            } else {
                *names_removed |= subject.iter().any(|byte| *byte != 0);
            }
        };
        while !reader.0.is_empty() {
            let encoded = reader.0;
            let record = Record::decode(&mut reader)?;
            if let Record::Message(message) = &record {
                end_seq = message.seq.saturating_add(1);
            }
            match record {
                Record::Message(it) if it.seq < self.first_seq || segment.dead.contains(it.seq) => {
                    of_removed(&mut texts, it.subject);
                    if self.seqs.contains(&it.seq) {
                        texts.extend([it.headers, it.payload]);
                    }
                }
                Record::Remove { subject, .. } => of_removed(&mut texts, subject),
                Record::Purge { .. } => {
                    purged_subjects(encoded)?.for_each(|subject| of_removed(&mut texts, subject));
                }
                Record::Seal { summary } => {
                    let subjects = summary_counts(summary).map(|(subject, _)| subject);
                    texts.extend(subjects.filter(|subject| self.subjects.contains(*subject)));
                }
                _ => {}
            }
        }
        Some((texts, end_seq))
    }
}

fn has_any(seqs: &BTreeSet<u64>, range: &Range<u64>) -> bool {
    seqs.range(range.start..).next().is_some_and(|seq| *seq < range.end)
}
