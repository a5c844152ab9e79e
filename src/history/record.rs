//! What a chunk holds: records, each a fixed header and a body.

use bytemuck::{Pod, Zeroable};

use crate::sys::memory::{copy_short, join_short, whole};

pub(super) const HEADER_BYTES: usize = size_of::<Header>();

/// A message's body is its label, reply subject, headers and payload. Any other record has no
/// label, and has its kind in place of the length of the headers.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
struct Header {
    generation: u32,
    body_bytes: u32,
    label_bytes: u16,
    reply_bytes: u16,
    headers_bytes: u16,
}

const STAMP: u16 = 0;
const NUMBERING: u16 = 1;
const NOTICE: u16 = 2;
const HOLE: u16 = 3;
const ASIDE: u16 = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Record<'a> {
    Message(Fields<'a>),
    /// That of the messages up to the next, and never beyond its chunk. Empty for none.
    Numbering(&'a [u8]),
    /// It holds as far as a numbering does.
    Stamp(Stamp),
    /// A loss notice, as the router wrote it.
    Notice(&'a [u8]),
    /// Some messages found no room here.
    Hole,
    /// A message that only the keeper of last values may take, as the router wrote it.
    Aside(&'a [u8]),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Fields<'a> {
    /// Never empty.
    pub(crate) label: &'a [u8],
    pub(crate) reply: &'a [u8],
    pub(crate) headers: &'a [u8],
    pub(crate) payload: &'a [u8],
}

/// A message's number, and when it came. Each later one has the next number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
#[repr(C, packed)]
pub(crate) struct Stamp {
    pub(crate) sequence: u64,
    /// By the kernel, in nanoseconds since 1970.
    pub(crate) received_ns: u64,
    /// The `Time` at which this server read it.
    pub(crate) read_at: u64,
    /// How long it had been on this host by then.
    pub(crate) waited_ns: u32,
    /// The router's word for the link that brought it, or 0.
    pub(crate) via: u64,
}

impl<'a> Fields<'a> {
    #[inline]
    pub(crate) fn plain(label: &'a [u8], payload: &'a [u8]) -> Self {
        Self { label, reply: b"", headers: b"", payload }
    }
}

impl<'a> Record<'a> {
    /// With its header. A record whose lengths the header cannot hold is longer than any chunk.
    #[inline(always)]
    pub(super) fn bytes(&self) -> usize {
        HEADER_BYTES
            + match self {
                Self::Message(Fields { label, reply, headers, payload }) => {
                    let fits = (label.len() | reply.len() | headers.len()) <= u16::MAX.into()
                        && !label.is_empty();
                    if fits {
                        label.len() + reply.len() + headers.len() + payload.len()
                    } else {
                        usize::MAX / 4
                    }
                }
                Self::Numbering(text) | Self::Notice(text) | Self::Aside(text) => text.len(),
                Self::Stamp(_) => size_of::<Stamp>(),
                Self::Hole => 0,
            }
    }

    /// `out` has exactly its [bytes](Self::bytes).
    #[inline(always)]
    pub(super) fn write(&self, generation: u32, out: &mut [u8]) {
        let (header, body) = out.split_at_mut(HEADER_BYTES);
        let body_bytes = body.len() as u32;
        if let Self::Message(Fields { label, reply: [], headers: [], payload }) = *self {
            let label_bytes = label.len() as u16;
            *bytemuck::from_bytes_mut(header) =
                Header { generation, body_bytes, label_bytes, ..Header::zeroed() };
            return join_short([label, payload].map(whole), body);
        }
        let mut other = |kind, bytes| {
            body.copy_from_slice(bytes);
            (0, 0, kind)
        };
        let (label_bytes, reply_bytes, headers_bytes) = match self {
            Self::Numbering(text) => other(NUMBERING, text),
            Self::Stamp(stamp) => other(STAMP, bytemuck::bytes_of(stamp)),
            Self::Hole => other(HOLE, b""),
            Self::Aside(frame) => other(ASIDE, frame),
            Self::Notice(json) => other(NOTICE, json),
            Self::Message(Fields { label, reply, headers, payload }) => {
                let (label_space, rest) = body.split_at_mut(label.len());
                let (reply_space, rest) = rest.split_at_mut(reply.len());
                let (headers_space, payload_space) = rest.split_at_mut(headers.len());
                copy_short(label, label_space);
                reply_space.copy_from_slice(reply);
                headers_space.copy_from_slice(headers);
                copy_short(payload, payload_space);
                (label.len() as u16, reply.len() as u16, headers.len() as u16)
            }
        };
        let fields = Header { generation, body_bytes, label_bytes, reply_bytes, headers_bytes };
        header.copy_from_slice(bytemuck::bytes_of(&fields));
    }

    /// Takes the first record off `records`, and returns it with its generation.
    #[inline(always)]
    pub(super) fn split_off(records: &mut &'a [u8]) -> Option<(Self, u32)> {
        let (header, rest) = records.split_first_chunk::<HEADER_BYTES>()?;
        let header: Header = bytemuck::cast(*header);
        let body;
        (body, *records) = rest.split_at(header.body_bytes as usize);
        Some((header.record(body), header.generation))
    }

    /// The same, after setting the record's generation.
    #[inline(always)]
    pub(super) fn split_off_under(generation: u32, records: &mut &'a mut [u8]) -> Option<Self> {
        let (header, rest) = std::mem::take(records).split_first_chunk_mut::<HEADER_BYTES>()?;
        let fields: Header = bytemuck::cast(*header);
        header[..size_of::<u32>()].copy_from_slice(&generation.to_ne_bytes());
        let body;
        (body, *records) = rest.split_at_mut(fields.body_bytes as usize);
        Some(fields.record(body))
    }
}

impl Header {
    #[inline(always)]
    fn record(self, body: &[u8]) -> Record<'_> {
        match (self.label_bytes, self.headers_bytes) {
            (1.., _) => {
                let (label, rest) = body.split_at(self.label_bytes.into());
                let (reply, rest) = rest.split_at(self.reply_bytes.into());
                let (headers, payload) = rest.split_at(self.headers_bytes.into());
                Record::Message(Fields { label, reply, headers, payload })
            }
            (0, STAMP) => Record::Stamp(bytemuck::pod_read_unaligned(body)),
            (0, NUMBERING) => Record::Numbering(body),
            (0, NOTICE) => Record::Notice(body),
            (0, ASIDE) => Record::Aside(body),
            (0, _) => Record::Hole,
        }
    }
}
