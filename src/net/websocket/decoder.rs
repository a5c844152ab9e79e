//! Turns frames into the bytes that they carry, in place and in pieces of any size.

use std::io::{self, Cursor};

use arrayvec::ArrayVec;
use tungstenite::protocol::frame::FrameHeader;
use tungstenite::protocol::frame::coding::{Control, Data, OpCode};

use super::Role;

pub(super) const HEADER_BYTES_MAX: usize = 14;
const CONTROL_BYTES_MAX: usize = 125;
/// Libraries send all that they have queued as one frame, so `max_payload` is no bound. This one
/// has room for the largest message that any server takes.
pub(super) const FRAME_BYTES_MAX: u64 = 66 << 20;

/// A breach of RFC 6455, which ends the connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum FrameFault {
    #[error("a WebSocket frame of over 66 MiB; have it flush more often")]
    TooLarge,
    #[error("a WebSocket frame with an unknown opcode, or with a bit of an extension")]
    Reserved,
    #[error("a WebSocket frame that is masked if it should not be, or the reverse")]
    Mask,
    #[error("a WebSocket control frame that is fragmented, or has a wrong length")]
    Control,
    #[error("a WebSocket fragment out of turn")]
    Fragment,
}

impl FrameFault {
    pub(crate) fn within(error: &io::Error) -> Option<Self> {
        error.get_ref()?.downcast_ref().copied()
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum End {
    Closed,
    Failed(FrameFault),
}

pub(super) struct Decoder {
    expects_masks: bool,
    /// The start of a header, or of a control frame's payload.
    partial: ArrayVec<u8, CONTROL_BYTES_MAX>,
    frame: Option<Frame>,
    is_in_message: bool,
    /// The payload of the last ping that has had no answer.
    pub(super) ping: Option<Box<[u8]>>,
    /// Nothing after it is looked at.
    pub(super) end: Option<End>,
}

/// One whose header has been read.
struct Frame {
    opcode: OpCode,
    bytes_left: usize,
    /// Turned, so that its first byte is for the next of the payload.
    mask: Option<[u8; 4]>,
}

impl Decoder {
    pub(super) fn new(role: Role) -> Self {
        Self {
            expects_masks: role == Role::Server,
            partial: ArrayVec::new(),
            frame: None,
            is_in_message: false,
            ping: None,
            end: None,
        }
    }

    /// Takes all of `bytes`, moves their payload to the front, and returns its length.
    pub(super) fn decode(&mut self, bytes: &mut [u8]) -> usize {
        let (mut from, mut to) = (0, 0);
        while from < bytes.len() && self.end.is_none() {
            if let Some(frame) = &mut self.frame {
                let piece = from..bytes.len().min(from + frame.bytes_left);
                frame.mask.iter_mut().for_each(|mask| apply_mask(&mut bytes[piece.clone()], mask));
                (from, frame.bytes_left) = (piece.end, frame.bytes_left - piece.len());
                if let OpCode::Data(_) = frame.opcode {
                    bytes.copy_within(piece.clone(), to);
                    to += piece.len();
                } else {
                    self.partial.extend(bytes[piece].iter().copied());
                }
            } else {
                match self.read_header(&bytes[from..]) {
                    Ok(used) => from += used,
                    Err(fault) => self.end = Some(End::Failed(fault)),
                }
            }
            if let Some(Frame { opcode, .. }) = self.frame.take_if(|frame| frame.bytes_left == 0) {
                match opcode {
                    OpCode::Control(Control::Ping) => self.ping = Some(self.partial[..].into()),
                    OpCode::Control(Control::Close) => self.end = Some(End::Closed),
                    _ => {}
                }
                self.partial.clear();
            }
        }
        to
    }

    /// Returns how many of the bytes belong to the header.
    fn read_header(&mut self, bytes: &[u8]) -> Result<usize, FrameFault> {
        let before = self.partial.len();
        self.partial.extend(bytes.iter().copied().take(HEADER_BYTES_MAX - before));
        let mut cursor = Cursor::new(&self.partial);
        let parsed = FrameHeader::parse(&mut cursor).map_err(|_| FrameFault::Reserved)?;
        let Some((header, length)) = parsed else { return Ok(self.partial.len() - before) };
        let used = cursor.position() as usize - before;
        self.check(&header, length)?;
        if let OpCode::Data(_) = header.opcode {
            self.is_in_message = !header.is_final;
        }
        self.partial.clear();
        let FrameHeader { opcode, mask, .. } = header;
        self.frame = Some(Frame { opcode, bytes_left: length as usize, mask });
        Ok(used)
    }

    fn check(&self, header: &FrameHeader, length: u64) -> Result<(), FrameFault> {
        match header.opcode {
            _ if header.rsv1 || header.rsv2 || header.rsv3 => Err(FrameFault::Reserved),
            _ if header.mask.is_some() != self.expects_masks => Err(FrameFault::Mask),
            OpCode::Control(Control::Close) if length == 1 => Err(FrameFault::Control),
            OpCode::Control(_) if !header.is_final || length > CONTROL_BYTES_MAX as u64 => {
                Err(FrameFault::Control)
            }
            OpCode::Data(kind) if (kind == Data::Continue) != self.is_in_message => {
                Err(FrameFault::Fragment)
            }
            _ if length > FRAME_BYTES_MAX => Err(FrameFault::TooLarge),
            _ => Ok(()),
        }
    }
}

/// Leaves the mask ready for the bytes that follow.
pub(super) fn apply_mask(bytes: &mut [u8], mask: &mut [u8; 4]) {
    let (words, rest) = bytes.as_chunks_mut();
    for word in words {
        *word = (u32::from_ne_bytes(*word) ^ u32::from_ne_bytes(*mask)).to_ne_bytes();
    }
    rest.iter_mut().zip(*mask).for_each(|(byte, key)| *byte ^= key);
    mask.rotate_left(rest.len());
}
