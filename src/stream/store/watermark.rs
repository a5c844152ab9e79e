//! The file `synced`, which says how far a stream's log has been synced.
//!
//! A log that has lost its end, or its last segment, looks just like one that a crash cut short.
//! Only a record kept elsewhere tells them apart. It is written after the sync that it records and
//! is never synced itself, so it may be stale, torn or missing, but is never ahead.

use super::frame::{FRAMING_VERSION, SegmentKey, open_frame};
use super::record::Writer;
use super::segment::StreamDirectory;
use super::{Lsn, Result};

const WATERMARK: &str = "synced";
const MAGIC: &[u8; 8] = b"LCSYNCED";
const HEADER_BYTES: usize = MAGIC.len() + 4;

impl StreamDirectory {
    pub(super) fn write_watermark(&self, synced: Lsn) {
        let mut bytes = MAGIC.to_vec();
        bytes.put_u32(FRAMING_VERSION);
        open_frame(&mut bytes);
        let framing = self.framing(SegmentKey::default());
        framing.close(&mut bytes[HEADER_BYTES..], HEADER_BYTES as u32, synced);
        self.volume.write_if_able(&self.path.join(WATERMARK), &bytes);
    }

    /// The start of the log, if the file is missing or damaged.
    pub(super) fn read_watermark(&self) -> Result<Lsn> {
        let bytes = self.volume.read_from(&self.path.join(WATERMARK), 0)?;
        let frames = bytes.get(HEADER_BYTES..).unwrap_or_default();
        let frame = self.framing(SegmentKey::default()).frame(frames, HEADER_BYTES as u32);
        Ok(frame.map_or(Lsn::default(), |frame| frame.synced))
    }
}
