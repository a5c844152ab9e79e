//! A position as clients see it and hand it back.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use percent_encoding::percent_decode_str;

use super::origin::{self, NO_SESSION, Origin};
use super::scale::{Scale, WHOLE_PACKET, split_place};
use crate::sys::memory::equal_short;

const SESSION_BYTES_MAX: usize = 160;

/// A message's place in its feed. Two servers that read one sequenced feed under one name give a
/// message the same position, so a client can [resume](crate::SubscribeOptions::after) on either.
///
/// It displays as the header `LC-Position` does, and parses from that.
///
/// ```
/// let position: labelcast::Position = "iex 1150681088 1301 0x8003/1 5f0c91ab".parse()?;
/// assert_eq!((&*position.feed(), position.sequence()), ("iex", 1301));
/// # Ok::<(), labelcast::PositionError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Position {
    numbering: String,
    sequence: u64,
    /// One that was typed may have none.
    check: Option<u32>,
}

/// Text that is not a [`Position`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "{0}; give a position whole, as the header LC-Position had it: FEED SESSION SEQUENCE and any further fields"
)]
pub struct PositionError(&'static str);

impl Position {
    pub(crate) fn new(origin: Origin<'_>, check: Option<u32>) -> Self {
        // With room for the feed's later sessions, so that a receiver need not allocate for them.
        let mut numbering = String::with_capacity(origin.numbering.len() + SESSION_BYTES_MAX);
        numbering.push_str(&String::from_utf8_lossy(origin.numbering));
        Self { numbering, sequence: origin.sequence, check }
    }

    /// The feed's name. That of a feed below a mount follows the mount's prefix and a slash.
    pub fn feed(&self) -> Cow<'_, str> {
        decoded(self.field(0))
    }

    /// The session that numbered it, which may be empty.
    pub fn session(&self) -> Cow<'_, str> {
        decoded(Some(self.field(1)).filter(|it| *it != NO_SESSION).unwrap_or_default())
    }

    /// Its number in that session, or that of its packet where the sender numbers packets.
    pub fn sequence(&self) -> u64 {
        self.origin().number()
    }

    /// Its sequence in a numbering that it [may be of](Self::may_be_of). A packet's number that was
    /// typed by itself stands for all of the packet.
    #[inline]
    pub(crate) fn sequence_in(&self, scale: Scale) -> u64 {
        match self.origin().scale().counts_packets() {
            true => self.sequence,
            false => scale.join(self.sequence, WHOLE_PACKET),
        }
    }

    /// How far a message of its numbering is after it.
    #[inline]
    pub(crate) fn distance_to(&self, origin: &Origin<'_>) -> i128 {
        origin.lead_over(self.sequence_in(origin.scale()))
    }

    /// The mount and the feed, as a loss notice names them.
    pub(crate) fn mount_and_feed(&self) -> (Option<Cow<'_, str>>, Cow<'_, str>) {
        let (mount, feed) = origin::split_mount(self.field(0));
        (mount.map(decoded), decoded(feed))
    }

    /// Becomes another, without allocating if the numbering is the same.
    #[inline]
    pub(crate) fn set(&mut self, origin: Origin<'_>, check: Option<u32>) {
        if !equal_short(self.numbering.as_bytes(), origin.numbering) {
            self.numbering.clear();
            self.numbering.push_str(&String::from_utf8_lossy(origin.numbering));
        }
        (self.sequence, self.check) = (origin.sequence, check);
    }

    /// Whether it is of this numbering, or was typed without that one's channel.
    pub(crate) fn may_be_of(&self, numbering: &[u8]) -> bool {
        let rest = numbering.strip_prefix(self.numbering.as_bytes());
        rest.is_some_and(|rest| rest.is_empty() || self.check.is_none() && rest[0] == b' ')
    }

    /// Whether a notice that names this session, perhaps with its channel, is of its numbering.
    pub(crate) fn has_session(&self, text: &str) -> bool {
        let rest = text.strip_prefix(&*self.session());
        rest.is_some_and(|rest| rest.is_empty() || rest.strip_prefix('/') == Some(self.field(2)))
    }

    /// With no time of receipt.
    pub(crate) fn origin(&self) -> Origin<'_> {
        Origin { numbering: self.numbering.as_bytes(), sequence: self.sequence, received_ns: 0 }
    }

    pub(crate) fn check(&self) -> Option<u32> {
        self.check
    }

    /// The same position, as the server that has this mount names it.
    #[cfg(test)]
    fn mounted(&self, prefix: &str) -> Self {
        let mut numbering = Vec::new();
        origin::write_mounted(prefix, self.numbering.as_bytes(), &mut numbering);
        Self::new(Origin { numbering: &numbering, ..self.origin() }, self.check)
    }

    fn field(&self, index: usize) -> &str {
        self.numbering.split(' ').nth(index).unwrap_or_default()
    }
}

fn decoded(field: &str) -> Cow<'_, str> {
    percent_decode_str(field).decode_utf8_lossy()
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = Vec::new();
        self.origin().write_position(self.check, &mut text);
        f.write_str(&String::from_utf8_lossy(&text))
    }
}

impl FromStr for Position {
    type Err = PositionError;

    fn from_str(text: &str) -> Result<Self, PositionError> {
        if text.bytes().any(|byte| byte == b',' || !matches!(byte, b' '..=b'~')) {
            return Err(PositionError("it has a comma, or a byte that is not printable ASCII"));
        }
        let mut fields = text.split_ascii_whitespace().peekable();
        let [Some(feed), Some(session), Some(sequence)] = [(); 3].map(|()| fields.next()) else {
            return Err(PositionError("it has fewer than three fields"));
        };
        let sequence = (sequence.parse().ok().filter(|_| !sequence.starts_with('+')))
            .ok_or(PositionError("its third field is not a sequence number"))?;
        let channel = fields.next_if(|field| field.contains('/'));
        let is_check = |field: &&str| field.len() == 8 && !field.starts_with('+');
        let check = fields.next().map(|field| {
            let check =
                Some(field).filter(is_check).and_then(|it| u32::from_str_radix(it, 16).ok());
            check
                .filter(|_| fields.peek().is_none())
                .ok_or(PositionError("its end has been changed"))
        });
        let (marks, place) = split_place(channel.unwrap_or_default().as_bytes())
            .ok_or(PositionError("its place in the packet has been changed"))?;
        let sequence = Scale::of(marks).join(sequence, place);
        let channel = channel.map(|channel| &channel[..marks.len()]);
        let numbering: Vec<_> = [feed, session].into_iter().chain(channel).collect();
        Ok(Self { numbering: numbering.join(" "), sequence, check: check.transpose()? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn position(feed: &str, session: &str, channel: &str) -> Position {
        let mut numbering = Vec::new();
        origin::write_numbering(feed, session, channel, &mut numbering);
        let origin = Origin { numbering: &numbering, sequence: 7, received_ns: 1 };
        Position::new(origin, Some(origin.check(b"px.A", b"1.5")))
    }

    #[test]
    fn any_name_survives_the_trip_through_a_header() {
        for (feed, session, channel, text) in [
            ("iex", "1150681088", "0x8003/1", "iex 1150681088 7 0x8003/1"),
            ("239.1.1.1:5000", "", "", "239.1.1.1:5000 - 7"),
            ("a b,c/é", "-", "", "a%20b%2Cc%2F%C3%A9 %2D 7"),
            ("f", " A%00", "", "f %20A%2500 7"),
        ] {
            let made = position(feed, session, channel);
            // The check is part of the protocol between releases.
            assert_eq!(made.to_string(), format!("{text} 39a2a5a2"));
            assert_eq!(made.to_string().parse(), Ok(made.clone()));
            assert_eq!((&*made.feed(), &*made.session()), (feed, session));
            assert_eq!(made.mount_and_feed(), (None, feed.into()));
            assert_eq!(text.parse(), Ok(Position { check: None, ..made }));
        }
    }

    #[test]
    fn a_packet_gives_its_number_and_the_place_follows() {
        let scale = Scale::new(u32::MAX.into(), true);
        for (text, place) in [
            ("cme - 7 /~32#2 39a2a5a2", 2),
            ("cme - 7 /~32#", WHOLE_PACKET),
            ("cme - 7", WHOLE_PACKET),
        ] {
            let position: Position = text.parse().unwrap();
            assert_eq!((position.to_string().as_str(), position.sequence()), (text, 7));
            assert!(position.may_be_of(b"cme - /~32#"));
            assert_eq!(position.sequence_in(scale), scale.join(7, place));
        }
    }

    #[test]
    fn mounts_name_a_feed_by_its_path_and_keep_its_check() {
        let below = position("a/b", "S", "0x1/2");
        let above = below.mounted("rack/1").mounted("site.ny");
        assert_eq!(above.mount_and_feed(), (Some("site.ny.rack/1".into()), "a/b".into()));
        assert_eq!(Some(above.origin().check(b"site.ny.rack/1.px.A", b"1.5")), below.check());
    }

    #[test]
    fn what_is_not_a_position_is_refused() {
        #[rustfmt::skip]
        let texts = [
            "", "iex", "iex S", "iex S x", "iex S -1", "iex S +1", "iex S 18446744073709551616",
            "iex S 1 5f0c91a", "iex S 1 +f0c91ab", "iex S 1 5f0c91ab more", "iex S 1,", "é S 1",
            "cme - 1 /#x", "cme - 1 /#65536",
        ];
        for text in texts {
            assert!(text.parse::<Position>().is_err(), "{text}");
        }
    }
}
