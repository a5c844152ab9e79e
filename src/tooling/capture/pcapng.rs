//! Reads pcapng. The `pcap-file` crate refuses a whole file for a field that is of no use here,
//! such as a comment that is not UTF-8, so this looks only at what frames and their times need.

use std::fmt;
use std::io::{self, BufRead, BufReader, Read};
use std::time::Duration;

use super::frames::{Frame, RECORD_BYTES_MAX};
use super::packet::Skip;

const INTERFACES_MAX: usize = 4_096;
/// A block's type and its length, and the length again at its end.
const FRAMING_BYTES: usize = 12;

// Types of block.
const SECTION: u32 = 0x0A0D_0D0A;
const INTERFACE: u32 = 1;
const OBSOLETE_PACKET: u32 = 2;
const SIMPLE_PACKET: u32 = 3;
const ENHANCED_PACKET: u32 = 6;

// Options of an interface.
const END_OF_OPTIONS: u16 = 0;
const TIME_RESOLUTION: u16 = 9;
const TIME_OFFSET: u16 = 14;

const BAD_SECTION: &str = "a section has an unknown byte order or version";
const BAD_LENGTH: &str = "a block has an impossible length, or two that differ";

/// Why the rest of the file cannot be read.
pub enum Fault {
    Io(io::Error),
    Damage(String),
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

fn damage(cause: impl fmt::Display) -> Fault {
    Fault::Damage(cause.to_string())
}

pub struct Reader<R> {
    input: BufReader<R>,
    is_big_endian: bool,
    /// The body of the latest block.
    body: Vec<u8>,
    interfaces: Vec<Interface>,
    /// A simple block has no time of its own.
    last_time: Duration,
}

struct Interface {
    link_type: u16,
    /// 0 is no limit.
    snapshot_bytes: u32,
    ticks_per_second: u128,
    offset_seconds: i64,
}

impl<R: Read> Reader<R> {
    pub fn new(input: R) -> Self {
        Self {
            input: BufReader::new(input),
            is_big_endian: false,
            body: Vec::new(),
            interfaces: Vec::new(),
            last_time: Duration::ZERO,
        }
    }

    /// The next frame, or the reason why its block holds none.
    pub fn next_frame(&mut self) -> Result<Option<Result<Frame<'_>, Skip>>, Fault> {
        while !self.input.fill_buf()?.is_empty() {
            let kind = self.read_block()?;
            let mut fields = self.fields(&self.body);
            match kind {
                SECTION => {
                    let major_version = fields.u32().and_then(|_byte_order| fields.u16());
                    major_version
                        .filter(|&version| version == 1)
                        .ok_or_else(|| damage(BAD_SECTION))?;
                    self.interfaces.clear();
                }
                INTERFACE if self.interfaces.len() == INTERFACES_MAX => {
                    return Err(damage(format!("it describes over {INTERFACES_MAX} interfaces")));
                }
                INTERFACE => self
                    .interfaces
                    .push(Interface::parse(fields).ok_or_else(|| damage(BAD_LENGTH))?),
                OBSOLETE_PACKET | SIMPLE_PACKET | ENHANCED_PACKET => {
                    return Ok(Some(self.frame(kind).ok_or(Skip::Malformed)));
                }
                _ => {}
            }
        }
        Ok(None)
    }

    /// Returns the block's type.
    fn read_block(&mut self) -> Result<u32, Fault> {
        // The third word is needed first, since a section's says how to read its length.
        let mut head = [0; FRAMING_BYTES];
        self.input.read_exact(&mut head)?;
        if head.starts_with(&SECTION.to_be_bytes()) {
            self.is_big_endian = match &head[8..] {
                b"\x1a\x2b\x3c\x4d" => true,
                b"\x4d\x3c\x2b\x1a" => false,
                _ => return Err(damage(BAD_SECTION)),
            };
        }
        let mut fields = self.fields(&head);
        let (kind, length) = fields.u32().zip(fields.u32()).expect("the head has three words");
        // Some writers leave the padding out of the length.
        let padded = |length: u32| (length as usize).next_multiple_of(4);
        let body_bytes =
            padded(length).checked_sub(FRAMING_BYTES).ok_or_else(|| damage(BAD_LENGTH))?;
        if body_bytes > RECORD_BYTES_MAX {
            return Err(damage(format!(
                "a record claims to be over {} MiB",
                RECORD_BYTES_MAX >> 20
            )));
        }
        self.body.resize(body_bytes + 4, 0);
        self.body[..4].copy_from_slice(&head[8..]);
        self.input.read_exact(&mut self.body[4..])?;
        if self.fields(&self.body[body_bytes..]).u32().map(padded) != Some(padded(length)) {
            return Err(damage(BAD_LENGTH));
        }
        self.body.truncate(body_bytes);
        Ok(kind)
    }

    fn frame(&mut self, kind: u32) -> Option<Frame<'_>> {
        let mut fields = Fields { bytes: &self.body, is_big_endian: self.is_big_endian };
        let interface = match kind {
            SIMPLE_PACKET => 0,
            OBSOLETE_PACKET => fields.u16().zip(fields.u16()).map(|(id, _drops)| id.into())?,
            _ => fields.u32()?,
        };
        let description = self.interfaces.get(interface as usize)?;
        let (captured_bytes, wire_bytes) = if kind == SIMPLE_PACKET {
            let (wire_bytes, limit) = (fields.u32()?, description.snapshot_bytes);
            let present_bytes = wire_bytes.min(fields.bytes.len() as u32);
            (if limit == 0 { present_bytes } else { present_bytes.min(limit) }, wire_bytes)
        } else {
            let ticks = u64::from(fields.u32()?) << 32 | u64::from(fields.u32()?);
            self.last_time = description.time(ticks);
            (fields.u32()?, fields.u32()?)
        };
        Some(Frame {
            time: self.last_time,
            interface,
            link_type: description.link_type,
            is_clipped: captured_bytes < wire_bytes,
            bytes: fields.bytes.get(..captured_bytes as usize)?,
        })
    }

    fn fields<'a>(&self, bytes: &'a [u8]) -> Fields<'a> {
        Fields { bytes, is_big_endian: self.is_big_endian }
    }
}

impl Interface {
    fn parse(mut fields: Fields<'_>) -> Option<Self> {
        let (link_type, _reserved, snapshot_bytes) = (fields.u16()?, fields.u16()?, fields.u32()?);
        let mut this =
            Self { link_type, snapshot_bytes, ticks_per_second: 1_000_000, offset_seconds: 0 };
        while let Some((code, mut value)) = fields.option() {
            match (code, value.bytes) {
                (TIME_RESOLUTION, &[resolution, ..]) => {
                    let base: u128 = if resolution & 0x80 == 0 { 10 } else { 2 };
                    this.ticks_per_second = base.saturating_pow((resolution & 0x7F).into());
                }
                (TIME_OFFSET, _) => {
                    this.offset_seconds = value.take().map_or(0, i64::from_be_bytes)
                }
                _ => {}
            }
        }
        Some(this)
    }

    /// What is finer than a nanosecond is cut off.
    fn time(&self, ticks: u64) -> Duration {
        let time =
            Duration::from_nanos_u128(u128::from(ticks) * 1_000_000_000 / self.ticks_per_second);
        let offset = Duration::from_secs(self.offset_seconds.unsigned_abs());
        if self.offset_seconds < 0 {
            time.saturating_sub(offset)
        } else {
            time.saturating_add(offset)
        }
    }
}

/// What is still to be read of a block.
#[derive(Clone, Copy)]
struct Fields<'a> {
    bytes: &'a [u8],
    is_big_endian: bool,
}

impl Fields<'_> {
    fn u16(&mut self) -> Option<u16> {
        self.take().map(u16::from_be_bytes)
    }

    fn u32(&mut self) -> Option<u32> {
        self.take().map(u32::from_be_bytes)
    }

    /// An integer's bytes, in big-endian order.
    fn take<const BYTES: usize>(&mut self) -> Option<[u8; BYTES]> {
        let (&(mut integer), rest) = self.bytes.split_first_chunk::<BYTES>()?;
        self.bytes = rest;
        if !self.is_big_endian {
            integer.reverse();
        }
        Some(integer)
    }

    /// The next option's code and value. One that runs past the block ends the list.
    fn option(&mut self) -> Option<(u16, Self)> {
        let code = self.u16().filter(|&code| code != END_OF_OPTIONS)?;
        let length = usize::from(self.u16()?);
        let (padded, rest) = self.bytes.split_at_checked(length.next_multiple_of(4))?;
        self.bytes = rest;
        Some((code, Self { bytes: &padded[..length], ..*self }))
    }
}
