//! The two forms in which rings carry a message: as NATS sends it, and for the library.
//!
//! Both end with the payload and CR LF, so rings of either kind can share a long payload.

use arrayvec::ArrayVec;

use super::link_frame::LinkForm;
use super::message::Message;
use super::target::ShortSid;
use crate::position::Origin;
use crate::ring::{Mark, SHORT_FRAME_BYTES_MAX};
use crate::sys::memory::{copy_short, join_short, whole};

pub(super) const END: &[u8] = b"\r\n";

/// Calls `use_parts` with the pieces of a `MSG` or `HMSG`. The last two are the payload and
/// [`END`]. A client that has not asked for headers gets the payload alone.
pub(super) fn with_nats_parts<R>(
    message: &Message<'_>,
    sid: &[u8],
    takes_headers: bool,
    use_parts: impl FnOnce(&[&[u8]]) -> R,
) -> R {
    let &Message { label, reply, payload, .. } = message;
    let headers = if takes_headers { message.headers } else { b"" };
    let (mut header_digits, mut total_digits) = (itoa::Buffer::new(), itoa::Buffer::new());
    let total = total_digits.format(headers.len() + payload.len()).as_bytes();
    let (verb, header_size): (&[u8], &[u8]) = match headers.len() {
        0 => (b"MSG ", b""),
        size => (b"HMSG ", header_digits.format(size).as_bytes()),
    };
    let gap = |field: &[u8]| &b" "[..field.len().min(1)];
    #[rustfmt::skip]
    let parts = [
        verb, label, b" ", sid, gap(reply), reply, gap(header_size), header_size, b" ", total, END,
        headers, payload, END,
    ];
    use_parts(&parts)
}

/// Appends a `MSG` or `HMSG`.
pub(crate) fn write_nats(
    out: &mut Vec<u8>,
    message: &Message<'_>,
    sid: &[u8],
    takes_headers: bool,
) {
    with_nats_parts(message, sid, takes_headers, |parts| {
        parts.iter().for_each(|part| out.extend_from_slice(part));
    });
}

/// Appends the `HMSG` of a message with these headers in place of its own.
#[inline]
pub(super) fn write_with_headers(
    out: &mut Vec<u8>,
    message: &Message<'_>,
    sid: &[u8],
    headers: &[u8],
) {
    if let Some((frame, sid)) = PlainFrame::new(message).zip(ShortSid::new(sid))
        && let Some(bytes) = frame.len_with(sid, headers)
    {
        let start = out.len();
        out.resize(start + bytes + size_of::<u64>(), 0);
        frame.write_with(sid, headers, &mut out[start..]);
        return out.truncate(start + bytes);
    }
    write_nats(out, &message.with_headers(headers), sid, true);
}

/// A `MSG` or `HMSG` out of a ring. A ring's records cover whole runs of frames, since a length or
/// an offset for each frame would cost every client a store and a slice of its write.
pub(crate) struct NatsFrame<'a> {
    pub(crate) bytes: &'a [u8],
    /// With the space between them.
    pub(crate) label_and_sid: &'a [u8],
    pub(crate) has_reply: bool,
}

impl<'a> NatsFrame<'a> {
    /// The inverse of [`with_nats_parts`]. It takes the first of `frames`, which only this file
    /// may have written, and so checks nothing.
    pub(crate) fn split_off(frames: &mut &'a [u8]) -> Self {
        let line = &frames[..memchr::memchr(b'\n', frames).expect("a frame has a line") - 1];
        let (mut spaces, mut count) = ([0; 5], 0);
        for (at, _) in line.iter().enumerate().filter(|(_, byte)| **byte == b' ') {
            (spaces[count], count) = (at, count + 1);
        }
        let digits = line[spaces[count - 1] + 1..].iter();
        let total = digits.fold(0, |total, digit| total * 10 + usize::from(digit - b'0'));
        let bytes;
        (bytes, *frames) = frames.split_at(line.len() + END.len() + total + END.len());
        let has_reply = count > 3 + usize::from(line[0] == b'H');
        Self { bytes, label_and_sid: &line[spaces[0] + 1..spaces[2]], has_reply }
    }
}

/// The lengths of a local frame's numbering, label, reply subject, headers and payload.
type Lengths = [u32; 5];
/// A sequence number and a time, which only a frame with a numbering has.
type Numbers = [u64; 2];
/// Set in the first length of a recorder's frame that has no reply subject or headers. In place of
/// those two lengths it then has the message's offset in the history, doubled, plus one if
/// that is in its lane's second track.
const HAS_OFFSET: u32 = 1 << 31;
const OFFSET_BYTES: std::ops::Range<usize> = 8..16;

/// Gives such a frame its offset, without making it longer.
#[inline]
pub(super) fn set_offset(frame: &mut [u8], Mark { track, offset }: Mark) {
    let first = bytemuck::pod_read_unaligned::<u32>(&frame[..4]) | HAS_OFFSET;
    frame[..4].copy_from_slice(&first.to_ne_bytes());
    frame[OFFSET_BYTES].copy_from_slice(&(2 * offset + track as u64 % 2).to_ne_bytes());
}

/// Which of its lane's tracks has the local frame at the start of `bytes`, and where, if it says.
pub(crate) fn read_offset(bytes: &[u8]) -> Option<(usize, u64)> {
    let has_offset = bytemuck::pod_read_unaligned::<u32>(&bytes[..4]) & HAS_OFFSET != 0;
    let word: u64 = bytemuck::pod_read_unaligned(&bytes[OFFSET_BYTES]);
    has_offset.then_some((word as usize % 2, word / 2))
}

/// As [`with_local_parts`], for a frame with an offset.
pub(super) fn with_offset_parts<R>(
    message: &Message<'_>,
    mark: Mark,
    use_parts: impl FnOnce(&[&[u8]]) -> R,
) -> R {
    with_local_parts(message, |parts| {
        let mut lengths = [0; size_of::<Lengths>()];
        lengths.copy_from_slice(parts[0]);
        set_offset(&mut lengths, mark);
        let rest = parts[1..].iter().copied();
        use_parts(&ArrayVec::<_, 8>::from_iter([&lengths[..]].into_iter().chain(rest)))
    })
}

/// Calls `use_parts` with the pieces of a local frame: its lengths, any numbers, its fields, and
/// [`END`].
pub(super) fn with_local_parts<R>(
    message: &Message<'_>,
    use_parts: impl FnOnce(&[&[u8]]) -> R,
) -> R {
    let &Message { label, reply, headers, payload, origin } = message;
    let lengths: Lengths =
        [origin.numbering, label, reply, headers, payload].map(|it| it.len() as u32);
    let numbers: Numbers = [origin.sequence, origin.received_ns];
    let numbers = if origin.is_some() { bytemuck::bytes_of(&numbers) } else { &[] };
    let lengths = bytemuck::bytes_of(&lengths);
    use_parts(&[lengths, numbers, origin.numbering, label, reply, headers, payload, END])
}

/// Appends a local frame.
pub(crate) fn write_local(out: &mut Vec<u8>, message: &Message<'_>) {
    with_local_parts(message, |parts| parts.iter().for_each(|part| out.extend_from_slice(part)));
}

pub(super) fn local_len(message: &Message<'_>) -> usize {
    with_local_parts(message, |parts| parts.iter().map(|part| part.len()).sum())
}

/// Reads the local frame at the start of `bytes`, and returns its length too.
#[inline]
pub(crate) fn read_local(bytes: &[u8]) -> (Message<'_>, usize) {
    let (lengths, mut rest) = bytes.split_at(size_of::<Lengths>());
    let mut lengths: Lengths = bytemuck::pod_read_unaligned(lengths);
    if lengths[0] & HAS_OFFSET != 0 {
        lengths = [lengths[0] & !HAS_OFFSET, lengths[1], 0, 0, lengths[4]];
    }
    let mut take = |length: usize| rest.split_off(..length).expect("the frame is whole");
    let [sequence, received_ns]: Numbers = match lengths[0] {
        0 => [0; 2],
        _ => bytemuck::pod_read_unaligned(take(size_of::<Numbers>())),
    };
    let [numbering, label, reply, headers, payload] = lengths.map(|length| take(length as usize));
    let origin = Origin { numbering, sequence, received_ns };
    (Message { label, reply, headers, payload, origin }, bytes.len() - rest.len() + END.len())
}

/// For each size: a space, its digits and CR LF, with the length of that in the last byte.
static SIZE_TEXTS: [u64; SHORT_FRAME_BYTES_MAX] = {
    let (mut texts, mut size) = ([0; SHORT_FRAME_BYTES_MAX], 0);
    while size < SHORT_FRAME_BYTES_MAX {
        // Built backwards, so each byte pushes the later ones up the word.
        let (mut text, mut len, mut rest) = (u16::from_le_bytes(*b"\r\n") as u64, 3, size as u64);
        while rest > 0 || len == 3 {
            (text, len, rest) = (text << 8 | (b'0' as u64 + rest % 10), len + 1, rest / 10);
        }
        texts[size] = len << 56 | text << 8 | b' ' as u64;
        size += 1;
    }
    texts
};

/// A short `MSG` without a reply subject, worked out once for all its subscribers.
pub(super) struct PlainFrame<'a> {
    label: &'a [u8],
    payload: &'a [u8],
    /// A space, the payload's size, and CR LF.
    size_text: u64,
    size_text_len: usize,
}

impl<'a> PlainFrame<'a> {
    /// Returns one if the message is of that kind, and is short with any sid.
    #[inline]
    pub(super) fn new(message: &Message<'a>) -> Option<Self> {
        const OVERHEAD_MAX: usize = "MSG ".len() + 2 * size_of::<u64>() + END.len();
        let &Message { label, reply, headers, payload, .. } = message;
        let is_short = label.len() + payload.len() + OVERHEAD_MAX <= SHORT_FRAME_BYTES_MAX;
        let size_text = *SIZE_TEXTS.get(payload.len())?;
        let size_text_len = (size_text >> 56) as usize;
        (is_short && reply.len() + headers.len() == 0).then_some(Self {
            label,
            payload,
            size_text,
            size_text_len,
        })
    }

    #[inline]
    pub(super) fn len(&self, sid: ShortSid) -> usize {
        let line = "MSG ".len() + self.label.len() + 1 + sid.len() + self.size_text_len;
        line + self.payload.len() + END.len()
    }

    /// Stores the short fields as whole words, so `out` needs sixteen bytes to spare.
    #[inline(always)]
    pub(super) fn write(&self, sid: ShortSid, out: &mut [u8]) {
        let (sid_text, size_text) = (sid.after_space(), self.size_text.to_le_bytes());
        let (sid, size) = ((&sid_text[..], 1 + sid.len()), (&size_text[..], self.size_text_len));
        let [verb, label, payload, end] = [b"MSG ", self.label, self.payload, END].map(whole);
        join_short([verb, label, sid, size, payload, end], out);
    }

    /// The length of the same as an `HMSG`, or `None` if its headers make it too long.
    #[inline]
    pub(super) fn len_with(&self, sid: ShortSid, headers: &[u8]) -> Option<usize> {
        let text_len = |size: usize| SIZE_TEXTS.get(size).map(|text| (text >> 56) as usize);
        let body = headers.len() + self.payload.len();
        let sizes = text_len(headers.len())? - END.len() + text_len(body)?;
        let bytes = "HMSG ".len() + self.label.len() + 1 + sid.len() + sizes + body + END.len();
        (bytes <= SHORT_FRAME_BYTES_MAX).then_some(bytes)
    }

    /// Writes that `HMSG`. `out` needs eight bytes to spare.
    #[inline(always)]
    pub(super) fn write_with(&self, sid: ShortSid, headers: &[u8], out: &mut [u8]) {
        let mut at = 0;
        let mut put = |bytes: &[u8], advance: usize| {
            copy_short(bytes, &mut out[at..at + bytes.len()]);
            at += advance;
        };
        let sizes = [headers.len(), headers.len() + self.payload.len()];
        let [header_size, total] = sizes.map(|size| SIZE_TEXTS[size]);
        put(b"HMSG ", 5);
        put(self.label, self.label.len());
        put(&sid.after_space(), 1 + sid.len());
        put(&header_size.to_le_bytes(), (header_size >> 56) as usize - END.len());
        put(&total.to_le_bytes(), (total >> 56) as usize);
        put(headers, headers.len());
        put(self.payload, self.payload.len());
        put(END, END.len());
    }

    /// `None` if its position makes it too long.
    #[inline]
    pub(super) fn local_len(&self, origin: &Origin<'_>) -> Option<usize> {
        let position =
            if origin.is_some() { size_of::<Numbers>() + origin.numbering.len() } else { 0 };
        let bytes =
            size_of::<Lengths>() + position + self.label.len() + self.payload.len() + END.len();
        (bytes <= SHORT_FRAME_BYTES_MAX).then_some(bytes)
    }

    /// The same as a local frame.
    #[inline(always)]
    pub(super) fn write_local(&self, origin: &Origin<'_>, out: &mut [u8]) {
        // Each is a part of its own. An array of them would be loaded straight after it was stored,
        // and that load would wait for every earlier store to reach its cache line.
        let Self { label, payload, .. } = *self;
        let length = |field: &[u8]| (field.len() as u32).to_ne_bytes();
        let (first, second, last) = (length(origin.numbering), length(label), length(payload));
        let (lengths, fields) = out.split_at_mut(size_of::<Lengths>());
        join_short([whole(&first), whole(&second), whole(&[0; 8]), whole(&last)], lengths);
        if origin.is_some() {
            let (sequence, time) =
                (origin.sequence.to_ne_bytes(), origin.received_ns.to_ne_bytes());
            join_short(
                [&sequence, &time, origin.numbering, label, payload, END].map(whole),
                fields,
            );
        } else {
            join_short([label, payload, END].map(whole), fields);
        }
    }

    #[inline]
    pub(super) fn link_len(&self, form: LinkForm) -> usize {
        form.plain_verb().1 + self.label.len() + self.size_text_len + self.payload.len() + END.len()
    }

    /// The same for a link, whose frame has no sid.
    #[inline]
    pub(super) fn write_to_link(&self, form: LinkForm, out: &mut [u8]) {
        let (mut at, (verb, verb_len)) = (0, form.plain_verb());
        let mut put = |bytes: &[u8], advance: usize| {
            out[at..at + bytes.len()].copy_from_slice(bytes);
            at += advance;
        };
        put(verb, verb_len);
        put(self.label, self.label.len());
        put(&self.size_text.to_le_bytes(), self.size_text_len);
        put(self.payload, self.payload.len());
        put(END, END.len());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ORIGIN: Origin<'_> = Origin { numbering: b"f S", sequence: 7, received_ns: 9 };

    fn nats(message: &Message<'_>, sid: &[u8], takes_headers: bool) -> String {
        let mut out = Vec::new();
        write_nats(&mut out, message, sid, takes_headers);
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn nats_frames_have_only_the_fields_in_use() {
        let plain = Message::new("a.b", b"hi");
        let full = plain.with_reply("r").with_headers(b"NATS/1.0\r\n\r\n");
        assert_eq!(nats(&plain, b"7", true), "MSG a.b 7 2\r\nhi\r\n");
        assert_eq!(nats(&full, b"7", true), "HMSG a.b 7 r 12 14\r\nNATS/1.0\r\n\r\nhi\r\n");
        assert_eq!(nats(&full, b"7", false), "MSG a.b 7 r 2\r\nhi\r\n");
    }

    #[test]
    fn the_fast_encoders_agree_with_the_general_ones() {
        for (size, sid) in (0..=1010).zip(["1", "42", "1234567"].into_iter().cycle()) {
            let payload: Vec<u8> = (b'a'..=b'w').cycle().take(size).collect();
            let message = Message::new("a.b", &payload);
            let frame = PlainFrame::new(&message).unwrap();
            let short = ShortSid::new(sid.as_bytes()).unwrap();
            let mut out = vec![0; frame.len(short) + 16];
            frame.write(short, &mut out);
            assert_eq!(&out[..frame.len(short)], nats(&message, sid.as_bytes(), true).as_bytes());
            let (headers, mut fast) = (b"NATS/1.0\r\nA: b\r\n\r\n", Vec::new());
            write_with_headers(&mut fast, &message, sid.as_bytes(), headers);
            assert_eq!(fast, nats(&message.with_headers(headers), sid.as_bytes(), true).as_bytes());
            for origin in [Origin::NONE, ORIGIN] {
                let general = with_local_parts(&Message { origin, ..message }, |it| it.concat());
                let Some(bytes) = frame.local_len(&origin) else { continue };
                out.resize(bytes, 0);
                frame.write_local(&origin, &mut out);
                assert_eq!(out, general);
            }
        }
    }

    #[test]
    fn nats_frames_split_where_they_were_joined() {
        let plain = Message::new("a.b", b"MSG c 8 0\r\n");
        for message in [plain, plain.with_headers(b"NATS/1.0\r\n\r\n")] {
            for (message, has_reply) in [(message, false), (message.with_reply("9"), true)] {
                let one = nats(&message, b"7", true).into_bytes();
                let mut frames = &one.repeat(2)[..];
                let frame = NatsFrame::split_off(&mut frames);
                assert_eq!((frame.bytes, frames), (&one[..], &one[..]));
                assert_eq!((frame.label_and_sid, frame.has_reply), (&b"a.b 7"[..], has_reply));
            }
        }
    }

    #[test]
    fn an_offset_takes_no_room() {
        let message = Message { origin: ORIGIN, ..Message::new("a.b", b"hi") };
        let bytes =
            with_offset_parts(&message, Mark { track: 5, offset: 1 << 62 }, |parts| parts.concat());
        assert_eq!(read_local(&bytes), (message, local_len(&message)));
        assert_eq!(read_offset(&bytes), Some((1, 1 << 62)));
        assert_eq!(read_offset(&with_local_parts(&message, |parts| parts.concat())), None);
    }

    #[test]
    fn a_local_frame_reads_back() {
        let message = Message::new("a.b", b"hi").with_reply("r").with_headers(b"NATS/1.0\r\n\r\n");
        for origin in [Origin::NONE, ORIGIN] {
            let bytes = with_local_parts(&Message { origin, ..message }, |parts| parts.concat());
            let (read, length) = read_local(&bytes);
            assert_eq!((read, read.origin, length), (message, origin, bytes.len()));
        }
    }
}
