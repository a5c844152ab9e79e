//! A position as the engine carries it, and the text that names a numbering.
//!
//! A **numbering** is `FEED SESSION`, and then any channel or marks of its [`Scale`]. Its fields are
//! percent-encoded. The engine compares it as bytes, and knows nothing of formats.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode, percent_encode};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::{POSITION_HEADER, Scale, TIME_HEADER};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b':');
/// Stands between a mount's prefix and the name of a feed below it. A name's own are escaped.
const MOUNT_END: u8 = b'/';
pub(super) const NO_SESSION: &str = "-";

/// Where in which feed a message lay, and when it came.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Origin<'a> {
    /// Empty for a message that came from no feed.
    pub(crate) numbering: &'a [u8],
    /// The sender's number, with any place in the packet as the [`Scale`] has it.
    pub(crate) sequence: u64,
    /// By the kernel, in nanoseconds since 1970.
    pub(crate) received_ns: u64,
}

impl<'a> Origin<'a> {
    pub(crate) const NONE: Self = Self { numbering: b"", sequence: 0, received_ns: 0 };

    #[inline]
    pub(crate) fn is_some(&self) -> bool {
        !self.numbering.is_empty()
    }

    /// Still encoded.
    #[inline]
    pub(crate) fn feed(&self) -> &'a [u8] {
        feed_of(self.numbering)
    }

    /// Still encoded. Empty for a message that came from no feed.
    #[inline]
    pub(crate) fn session(&self) -> &'a [u8] {
        feed_of(self.numbering.get(self.feed().len() + 1..).unwrap_or_default())
    }

    #[inline]
    pub(crate) fn scale(&self) -> Scale {
        Scale::of(self.numbering)
    }

    /// The sender's own number.
    #[inline]
    pub(crate) fn number(&self) -> u64 {
        self.scale().split(self.sequence).0
    }

    /// How far it is after another sequence of its numbering.
    #[inline]
    pub(crate) fn lead_over(&self, sequence: u64) -> i128 {
        self.scale().distance(sequence, self.sequence)
    }

    /// Tells the message from another that a sender gave the same number. It must never change,
    /// since twins of different releases compare it. Mounts' prefixes do not count.
    #[inline]
    pub(crate) fn check(&self, label: &[u8], payload: &[u8]) -> u32 {
        check_of(label, self.prefix_bytes(), payload)
    }

    /// How much of a label mounts have added.
    #[inline]
    pub(super) fn prefix_bytes(&self) -> usize {
        memchr::memchr(MOUNT_END, self.feed())
            .map_or(0, |end| percent_decode(&self.numbering[..=end]).count())
    }

    /// The feed and the session, and then any channel with the space before it.
    #[inline]
    pub(super) fn split_channel(&self) -> (&'a [u8], &'a [u8]) {
        let session_end = memchr::memchr_iter(b' ', self.numbering).nth(1);
        self.numbering.split_at(session_end.unwrap_or(self.numbering.len()))
    }

    /// Appends `FEED SESSION SEQUENCE`, then any channel and place, and then the check.
    #[inline]
    pub(crate) fn write_position(&self, check: Option<u32>, out: &mut Vec<u8>) {
        let (names, channel) = self.split_channel();
        out.extend_from_slice(names);
        out.push(b' ');
        let (number, place) = self.scale().split(self.sequence);
        out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
        out.extend_from_slice(channel);
        if let Some(place) = place {
            out.extend_from_slice(itoa::Buffer::new().format(place).as_bytes());
        }
        if let Some(check) = check {
            out.push(b' ');
            out.extend_from_slice(&check_digits(check));
        }
    }

    /// Appends a header block: the fields of `others`, which may be empty, and the two of a position.
    #[inline]
    pub(crate) fn write_headers(&self, check: u32, others: &[u8], out: &mut Vec<u8>) {
        out.extend_from_slice(if others.is_empty() {
            b"NATS/1.0"
        } else {
            others.trim_ascii_end()
        });
        ["\r\n", POSITION_HEADER, ": "].iter().for_each(|it| out.extend_from_slice(it.as_bytes()));
        self.write_position(Some(check), out);
        let mut digits = itoa::Buffer::new();
        for part in ["\r\n", TIME_HEADER, ": ", digits.format(self.received_ns), "\r\n\r\n"] {
            out.extend_from_slice(part.as_bytes());
        }
    }
}

#[inline]
pub(super) fn check_of(label: &[u8], prefix_bytes: usize, payload: &[u8]) -> u32 {
    xxh3_64_with_seed(payload, xxh3_64(label.get(prefix_bytes..).unwrap_or(label))) as u32
}

#[inline]
pub(super) fn check_digits(check: u32) -> [u8; 8] {
    std::array::from_fn(|index| b"0123456789abcdef"[(check >> (28 - 4 * index)) as usize & 15])
}

/// A numbering's first field.
#[inline]
pub(crate) fn feed_of(numbering: &[u8]) -> &[u8] {
    &numbering[..memchr::memchr(b' ', numbering).unwrap_or(numbering.len())]
}

/// Appends a numbering. `channel` is empty, or has a slash and needs no escapes.
pub(crate) fn write_numbering(feed: &str, session: &str, channel: &str, out: &mut Vec<u8>) {
    write_escaped(feed, out);
    out.push(b' ');
    match session {
        "" => out.extend_from_slice(NO_SESSION.as_bytes()),
        NO_SESSION => out.extend_from_slice(b"%2D"),
        _ => write_escaped(session, out),
    }
    out.extend((!channel.is_empty()).then_some(b' ').into_iter().chain(channel.bytes()));
}

/// Appends what a numbering is called above a mount. Two sites' feeds may have one name, and a client keeps
/// one position for each name.
#[inline]
pub(super) fn write_mounted(prefix: &str, numbering: &[u8], out: &mut Vec<u8>) {
    write_escaped(prefix, out);
    out.push(if feed_of(numbering).contains(&MOUNT_END) { b'.' } else { MOUNT_END });
    out.extend_from_slice(numbering);
}

/// The mount's prefix, if it has one, and the feed's own name, both still encoded.
pub(super) fn split_mount(feed: &str) -> (Option<&str>, &str) {
    feed.split_once(char::from(MOUNT_END)).map_or((None, feed), |(mount, name)| (Some(mount), name))
}

/// A feed's name as positions have it.
pub(crate) fn escaped(feed: &str) -> Vec<u8> {
    feed_key(None, feed)
}

/// The same for a feed that may be below a mount.
pub(crate) fn feed_key(mount: Option<&str>, feed: &str) -> Vec<u8> {
    let mut out = Vec::new();
    if let Some(mount) = mount {
        write_escaped(mount, &mut out);
        out.push(MOUNT_END);
    }
    write_escaped(feed, &mut out);
    out
}

/// Whether another server's text makes positions that clients can hand back.
pub(crate) fn is_numbering(text: &[u8]) -> bool {
    let is_field = |field: &[u8]| {
        !field.is_empty() && field.iter().all(|it| it.is_ascii_graphic() && *it != b',')
    };
    let fields: Vec<_> = text.splitn(4, |&byte| byte == b' ').collect();
    fields.iter().all(|field| is_field(field))
        && (fields.len() == 2 || fields.len() == 3 && fields[2].contains(&b'/'))
}

fn write_escaped(text: &str, out: &mut Vec<u8>) {
    percent_encode(text.as_bytes(), ESCAPED).for_each(|it| out.extend_from_slice(it.as_bytes()));
}
