//! The records inside frames, and the integers and strings that they are made of.

use std::time::Duration;

use super::frame::{FRAME_HEADER_BYTES, FRAME_TAG, SEGMENT_HEADER_BYTES, SEGMENT_MAGIC};
use super::{Filter, Hole, Limits, Message};

const MESSAGE: u8 = 1;
const REMOVE: u8 = 2;
const PURGE: u8 = 3;
const CONFIGURE: u8 = 4;
const SAVE: u8 = 5;
const JOURNAL: u8 = 6;
const FORGET: u8 = 7;
const SEAL: u8 = 8;
const ERASE: u8 = 9;
const HOLE: u8 = 10;
const SOURCES: u8 = 11;

const MESSAGE_HEADER_BYTES: usize = 27;
/// Keeps every offset in a segment within 32 bits.
pub(super) const RECORD_BYTES_MAX: usize = 256 << 20;

pub(super) enum Record<'a> {
    Message(Message<'a>),
    /// Says enough to be replayed without reading the message.
    Remove {
        seq: u64,
        size: u32,
        subject: &'a [u8],
        /// Its bytes must go too.
        erases: bool,
    },
    Purge {
        below: u64,
        filter: Filter,
    },
    Configure {
        limits: Limits,
        metadata: &'a [u8],
    },
    Save {
        name: &'a str,
        snapshot: &'a [u8],
    },
    Journal {
        name: &'a str,
        entry: &'a [u8],
    },
    Forget {
        name: &'a str,
    },
    Hole(Hole<'a>),
    Sources(&'a [u8]),
    /// Ends a segment, with the count of each subject in it.
    Seal {
        summary: &'a [u8],
    },
}

impl<'a> Record<'a> {
    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        match self {
            Self::Message(message) => out.put_message(message),
            Self::Remove { seq, size, subject, erases } => {
                out.put_record(if *erases { ERASE } else { REMOVE }, |out| {
                    out.put_u64(*seq);
                    out.put_u32(*size);
                    out.extend_from_slice(subject);
                });
            }
            Self::Purge { below, filter } => out.put_record(PURGE, |out| {
                out.put_u64(*below);
                filter.subjects().for_each(|subject| out.put_bytes(subject));
            }),
            Self::Configure { limits, metadata } => out.put_record(CONFIGURE, |out| {
                out.put_limits(limits);
                out.extend_from_slice(metadata);
            }),
            Self::Save { name, snapshot } => out.put_named(SAVE, name, snapshot),
            Self::Journal { name, entry } => out.put_named(JOURNAL, name, entry),
            Self::Forget { name } => out.put_named(FORGET, name, &[]),
            Self::Hole(Hole { first, last, notices }) => out.put_record(HOLE, |out| {
                out.put_u64(*first);
                out.put_u64(*last);
                out.extend_from_slice(notices);
            }),
            Self::Sources(sources) => out.put_record(SOURCES, |out| out.extend_from_slice(sources)),
            Self::Seal { summary } => out.put_record(SEAL, |out| out.extend_from_slice(summary)),
        }
    }

    /// Whether it may hold the subject of a removed message.
    pub(super) fn has_removed_subject(&self) -> bool {
        match self {
            Self::Purge { filter, .. } => filter.subjects().next().is_some(),
            _ => matches!(self, Self::Remove { .. }),
        }
    }

    pub(super) fn decode(reader: &mut Reader<'a>) -> Option<Self> {
        if reader.0.first() == Some(&MESSAGE) {
            return reader.message().map(Self::Message);
        }
        let (kind, mut body) = (reader.u8()?, Reader(reader.bytes()?));
        Some(match kind {
            REMOVE | ERASE => Self::Remove {
                seq: body.u64()?,
                size: body.u32()?,
                subject: body.0,
                erases: kind == ERASE,
            },
            PURGE => Self::Purge {
                below: body.u64()?,
                filter: Filter::new(std::iter::from_fn(|| body.bytes())),
            },
            CONFIGURE => Self::Configure { limits: body.limits()?, metadata: body.0 },
            SAVE => Self::Save { name: body.text()?, snapshot: body.0 },
            JOURNAL => Self::Journal { name: body.text()?, entry: body.0 },
            FORGET => Self::Forget { name: body.text()? },
            HOLE => Self::Hole(Hole { first: body.u64()?, last: body.u64()?, notices: body.0 }),
            SOURCES => Self::Sources(body.0),
            SEAL => Self::Seal { summary: body.0 },
            _ => return None,
        })
    }
}

/// The subjects of a seal's summary, with their counts.
pub(super) fn summary_counts(summary: &[u8]) -> impl Iterator<Item = (&[u8], u32)> {
    let mut reader = Reader(summary);
    std::iter::from_fn(move || Some((reader.bytes()?, reader.u32()?)))
}

/// The filters of the purge record that `encoded` starts with, where they lie in it.
pub(super) fn purged_subjects(encoded: &[u8]) -> Option<impl Iterator<Item = &[u8]>> {
    let mut body = Reader(Reader(encoded.strip_prefix(&[PURGE])?).bytes()?);
    body.u64()?;
    Some(std::iter::from_fn(move || body.bytes()))
}

/// What is left to decode. Every method gives `None` if that is too little.
pub(super) struct Reader<'a>(pub(super) &'a [u8]);

impl<'a> Reader<'a> {
    #[inline]
    fn take(&mut self, count: usize) -> Option<&'a [u8]> {
        self.0.split_off(..count)
    }

    #[inline]
    pub(super) fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.take(N)?.try_into().ok()
    }

    pub(super) fn u8(&mut self) -> Option<u8> {
        self.array().map(u8::from_le_bytes)
    }

    #[inline]
    pub(super) fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_le_bytes)
    }

    #[inline]
    pub(super) fn u64(&mut self) -> Option<u64> {
        self.array().map(u64::from_le_bytes)
    }

    pub(super) fn bytes(&mut self) -> Option<&'a [u8]> {
        let length = self.u32()?;
        self.take(length as usize)
    }

    pub(super) fn text(&mut self) -> Option<&'a str> {
        str::from_utf8(self.bytes()?).ok()
    }

    /// A count, and that many items.
    pub(super) fn list<T, C: FromIterator<T>>(
        &mut self,
        mut item: impl FnMut(&mut Self) -> Option<T>,
    ) -> Option<C> {
        (0..self.u32()?).map(|_| item(self)).collect()
    }

    pub(super) fn limits(&mut self) -> Option<Limits> {
        let mut limit = || self.u64().map(|value| (value != u64::MAX).then_some(value));
        Some(Limits {
            max_messages: limit()?,
            max_bytes: limit()?,
            max_age: limit()?.map(Duration::from_nanos),
            max_per_subject: limit()?,
            discard_new: self.u8()? != 0,
            discard_new_per_subject: self.u8()? != 0,
        })
    }

    #[inline]
    pub(super) fn message(&mut self) -> Option<Message<'a>> {
        let mut header = Reader(&self.take(MESSAGE_HEADER_BYTES)?[1..]);
        let subject_bytes = header.array().map(u16::from_le_bytes)?;
        let (header_bytes, payload_bytes) = (header.u32()?, header.u32()?);
        Some(Message {
            seq: header.u64()?,
            time: header.u64()?,
            subject: self.take(subject_bytes.into())?,
            headers: self.take(header_bytes as usize)?,
            payload: self.take(payload_bytes as usize)?,
        })
    }

    /// Passes the headers and other records before a message, and says whether there is one.
    #[inline]
    pub(super) fn skip_to_message(&mut self) -> Option<bool> {
        loop {
            match self.0.first() {
                None => return Some(false),
                Some(&MESSAGE) => return Some(true),
                Some(&FRAME_TAG) => self.take(FRAME_HEADER_BYTES)?,
                Some(&byte) if byte == SEGMENT_MAGIC[0] => self.take(SEGMENT_HEADER_BYTES)?,
                Some(_) => self.u8().and_then(|_| self.bytes())?,
            };
        }
    }
}

/// The counterpart of [`Reader`].
pub(super) trait Writer {
    fn put_u32(&mut self, value: u32);
    fn put_u64(&mut self, value: u64);
    fn put_bytes(&mut self, bytes: &[u8]);
    fn put_limits(&mut self, limits: &Limits);
    fn put_message(&mut self, message: &Message<'_>);
    fn put_record(&mut self, kind: u8, body: impl FnOnce(&mut Self));
    fn put_named(&mut self, kind: u8, name: &str, bytes: &[u8]);
}

impl Writer for Vec<u8> {
    fn put_u32(&mut self, value: u32) {
        self.extend_from_slice(&value.to_le_bytes());
    }

    fn put_u64(&mut self, value: u64) {
        self.extend_from_slice(&value.to_le_bytes());
    }

    fn put_bytes(&mut self, bytes: &[u8]) {
        self.put_u32(bytes.len() as u32);
        self.extend_from_slice(bytes);
    }

    fn put_limits(&mut self, limits: &Limits) {
        let Limits { max_messages, max_bytes, max_per_subject, .. } = *limits;
        for limit in [max_messages, max_bytes, limits.max_age_ns(), max_per_subject] {
            self.put_u64(limit.unwrap_or(u64::MAX));
        }
        self.extend([limits.discard_new, limits.discard_new_per_subject].map(u8::from));
    }

    #[inline]
    fn put_message(&mut self, message: &Message<'_>) {
        let mut header = [MESSAGE; MESSAGE_HEADER_BYTES];
        header[1..3].copy_from_slice(&(message.subject.len() as u16).to_le_bytes());
        header[3..7].copy_from_slice(&(message.headers.len() as u32).to_le_bytes());
        header[7..11].copy_from_slice(&(message.payload.len() as u32).to_le_bytes());
        header[11..19].copy_from_slice(&message.seq.to_le_bytes());
        header[19..].copy_from_slice(&message.time.to_le_bytes());
        self.extend_from_slice(&header);
        self.extend_from_slice(message.subject);
        self.extend_from_slice(message.headers);
        self.extend_from_slice(message.payload);
    }

    fn put_record(&mut self, kind: u8, body: impl FnOnce(&mut Self)) {
        self.extend_from_slice(&[kind, 0, 0, 0, 0]);
        let start = self.len();
        body(self);
        let length = (self.len() - start) as u32;
        self[start - 4..start].copy_from_slice(&length.to_le_bytes());
    }

    fn put_named(&mut self, kind: u8, name: &str, bytes: &[u8]) {
        self.put_record(kind, |out| {
            out.put_bytes(name.as_bytes());
            out.extend_from_slice(bytes);
        });
    }
}
