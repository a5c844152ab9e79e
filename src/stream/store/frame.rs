//! Frames: the checksummed runs of records that a crash keeps or loses whole.

use crc32c::crc32c;

use super::Lsn;
use super::record::{Reader, Writer};

/// The format version of the store, and of its checkpoints.
pub(super) const VERSION: u32 = 3;
/// The version in the headers of segments and of `synced`. Every format has the same frames.
pub(super) const FRAMING_VERSION: u32 = 1;
/// Its first byte is no record's kind.
pub(super) const SEGMENT_MAGIC: &[u8; 8] = b"LCSEGMNT";
pub(super) const SEGMENT_HEADER_BYTES: usize = 32;
pub(super) const FRAME_TAG: u8 = 0xF7;
pub(super) const FRAME_HEADER_BYTES: usize = 21;
const CHECKED_BYTES: usize = FRAME_HEADER_BYTES - 4;

/// Names a segment's file. Compaction makes a new generation of its first input.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct SegmentKey {
    pub(super) number: u32,
    pub(super) generation: u32,
}

impl SegmentKey {
    pub(super) fn original(number: u32) -> Self {
        Self { number, generation: 0 }
    }

    pub(super) fn file_name(self) -> String {
        format!("{:010}-{}.seg", self.number, self.generation)
    }

    pub(super) fn from_file_name(name: &str) -> Option<Self> {
        let (number, generation) = name.strip_suffix(".seg")?.split_once('-')?;
        let key = Self { number: number.parse().ok()?, generation: generation.parse().ok()? };
        (key.file_name() == name).then_some(key)
    }
}

/// Makes and checks the frames of one file. A header's checksum covers the stream's random salt and
/// the frame's position, so neither a payload nor a misplaced block can pass for a frame.
#[derive(Clone, Copy, Default)]
pub(super) struct Framing {
    pub(super) salt: u64,
    pub(super) key: SegmentKey,
}

pub(super) struct Frame<'a> {
    /// How far the log was known to be durable when this was written.
    pub(super) synced: Lsn,
    pub(super) body: &'a [u8],
}

/// Leaves room for a header, and returns where it is.
pub(super) fn open_frame(bytes: &mut Vec<u8>) -> usize {
    bytes.extend_from_slice(&[FRAME_TAG; FRAME_HEADER_BYTES]);
    bytes.len() - FRAME_HEADER_BYTES
}

impl Framing {
    /// What a segment starts with. It names its stream and its key, so it can be read on its own.
    pub(super) fn segment_header(self) -> Vec<u8> {
        let mut header = SEGMENT_MAGIC.to_vec();
        header.put_u32(FRAMING_VERSION);
        header.put_u64(self.salt);
        header.put_u32(self.key.number);
        header.put_u32(self.key.generation);
        header.put_u32(crc32c(&header));
        header
    }

    /// Whether `bytes` start with the valid header of some other segment, which no crash leaves.
    pub(super) fn has_foreign_header(self, bytes: &[u8]) -> bool {
        bytes.get(..SEGMENT_HEADER_BYTES).is_some_and(|header| {
            let (fields, checksum) = header.split_at(SEGMENT_HEADER_BYTES - 4);
            checksum == crc32c(fields).to_le_bytes() && header != self.segment_header()
        })
    }

    /// Fills in the header of `frame`, which goes at `offset` in the file.
    pub(super) fn close(self, frame: &mut [u8], offset: u32, synced: Lsn) {
        let (header, body) = frame.split_at_mut(FRAME_HEADER_BYTES);
        header[1..5].copy_from_slice(&(body.len() as u32).to_le_bytes());
        header[5..13].copy_from_slice(&synced.0.to_le_bytes());
        header[13..17].copy_from_slice(&crc32c(body).to_le_bytes());
        let checksum = self.header_checksum(header, offset);
        header[CHECKED_BYTES..].copy_from_slice(&checksum.to_le_bytes());
    }

    fn header_checksum(self, header: &[u8], offset: u32) -> u32 {
        let mut input = [0; 20 + CHECKED_BYTES];
        input[..8].copy_from_slice(&self.salt.to_le_bytes());
        input[8..12].copy_from_slice(&self.key.number.to_le_bytes());
        input[12..16].copy_from_slice(&self.key.generation.to_le_bytes());
        input[16..20].copy_from_slice(&offset.to_le_bytes());
        input[20..].copy_from_slice(&header[..CHECKED_BYTES]);
        crc32c(&input)
    }

    /// The body's length, the synced LSN and the body's checksum, if `bytes` start with a header.
    fn header(self, bytes: &[u8], offset: u32) -> Option<(usize, Lsn, u32)> {
        let mut reader = Reader(bytes.strip_prefix(&[FRAME_TAG])?);
        let fields = (reader.u32()? as usize, Lsn(reader.u64()?), reader.u32()?);
        (reader.u32()? == self.header_checksum(bytes, offset)).then_some(fields)
    }

    /// The valid frame that `bytes`, read from `offset`, start with.
    pub(super) fn frame(self, bytes: &[u8], offset: u32) -> Option<Frame<'_>> {
        let (length, synced, checksum) = self.header(bytes, offset)?;
        let body = bytes[FRAME_HEADER_BYTES..].get(..length)?;
        (crc32c(body) == checksum).then_some(Frame { synced, body })
    }

    /// How many of a segment's `bytes`, read from `offset`, are valid.
    pub(super) fn valid_length(self, bytes: &[u8], offset: u32) -> usize {
        let mut length = match offset {
            0 if bytes.starts_with(&self.segment_header()) => SEGMENT_HEADER_BYTES,
            0 => return 0,
            _ => 0,
        };
        while let Some(frame) = self.frame(&bytes[length..], offset + length as u32) {
            length += FRAME_HEADER_BYTES + frame.body.len();
        }
        length
    }

    /// The greatest synced LSN of any header in `bytes`, whatever lies between them.
    pub(super) fn greatest_synced(self, bytes: &[u8], offset: u32) -> Lsn {
        memchr::memchr_iter(FRAME_TAG, bytes)
            .filter_map(|at| self.header(&bytes[at..], offset + at as u32))
            .map(|(_, synced, _)| synced)
            .max()
            .unwrap_or_default()
    }
}
