//! The forms in which a message crosses a route or a leaf link.

use super::annotations::Annotations;
use super::frame::END;
use super::message::Message;
use super::target::Target;
use super::topology::Location;

/// The frames that a link's peer reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LinkForm {
    Leaf,
    Route,
    /// A route whose peer knows nothing of leaf origins.
    RouteWithoutOrigins,
}

impl LinkForm {
    const ALL: [Self; 3] = [Self::Leaf, Self::Route, Self::RouteWithoutOrigins];

    /// What comes before the label of a message that has only a payload, as a word and its length.
    #[inline]
    pub(super) fn plain_verb(self) -> (&'static [u8; 8], usize) {
        match self {
            Self::Leaf => (b"LMSG    ", 5),
            Self::Route | Self::RouteWithoutOrigins => (b"RMSG $G ", 8),
        }
    }
}

/// What the server at the far end of a link takes.
#[derive(Clone, Copy)]
pub(crate) struct FarEnd {
    pub(crate) form: LinkForm,
    /// It reads requesters, and gives a private answer to its recipient alone.
    pub(crate) is_labelcast: bool,
    pub(crate) takes_positions: bool,
    pub(crate) payload_bytes_max: usize,
}

/// What the target of a link's interest has, and a client's has not.
impl Target {
    const PAYLOAD_BYTES_MAX: usize = (1 << 28) - 1;

    pub(super) fn set_link(&self, location: Location, far_end: FarEnd, weight: u32) {
        let payload_bytes = far_end.payload_bytes_max.min(Self::PAYLOAD_BYTES_MAX) as u64;
        let flags = u64::from(far_end.takes_positions) << 3 | u64::from(far_end.is_labelcast) << 2;
        let bits = payload_bytes << 4 | flags | far_end.form as u64;
        self.set_words([location.to_bits(), bits << 32 | u64::from(weight)]);
    }

    #[inline]
    pub(super) fn location(&self) -> Location {
        Location::from_bits(self.words()[0])
    }

    #[inline]
    pub(super) fn far_end(&self) -> FarEnd {
        let bits = (self.words()[1] >> 32) as usize;
        let (form, is_labelcast) = (LinkForm::ALL[bits & 3], bits & 4 != 0);
        FarEnd { form, is_labelcast, takes_positions: bits & 8 != 0, payload_bytes_max: bits >> 4 }
    }

    pub(super) fn weight(&self) -> u32 {
        self.words()[1] as u32
    }
}

/// What a link's copy of a message has besides the message.
#[derive(Clone, Copy)]
pub(super) struct Envelope<'a> {
    pub(super) form: LinkForm,
    pub(super) takes_headers: bool,
    /// The leaf cluster that the message came from, or nothing. Only a `Route` is told.
    pub(super) origin: &'a [u8],
    /// The queue groups that the peer is to serve, each after a space.
    pub(super) queues: &'a [u8],
    pub(super) annotations: Annotations<'a>,
}

impl Envelope<'_> {
    pub(super) fn blank(form: LinkForm) -> Self {
        Self { form, takes_headers: true, origin: b"", queues: b"", annotations: Annotations::NONE }
    }

    /// Whether it adds nothing to the frame.
    #[inline]
    pub(super) fn is_blank(&self) -> bool {
        !self.lists_groups() && !self.names_origin()
    }

    /// Whether the frame's first line is one that every peer takes.
    #[inline]
    pub(super) fn has_room_for(&self, message: &Message<'_>) -> bool {
        /// The verb, the account, the annotations' prefixes and the sizes take the rest of
        /// nats-server's 64 KiB.
        const FIELD_BYTES_MAX: usize = (64 << 10) - 96;
        let Annotations { requester, recipient, revealed } = self.annotations;
        let fields = [
            message.label,
            message.reply,
            message.origin.numbering,
            self.origin,
            self.queues,
            requester.0,
            recipient,
            revealed,
        ];
        fields.iter().map(|field| field.len()).sum::<usize>() <= FIELD_BYTES_MAX
    }

    #[inline]
    fn lists_groups(&self) -> bool {
        !(self.queues.is_empty() && self.annotations.is_empty())
    }

    #[inline]
    fn names_origin(&self) -> bool {
        self.form == LinkForm::Route && !self.origin.is_empty()
    }

    /// Calls `use_parts` with the pieces of the frame. The last two are the payload and [`END`].
    pub(super) fn with_parts<R>(
        &self,
        message: &Message<'_>,
        use_parts: impl FnOnce(&[&[u8]]) -> R,
    ) -> R {
        let &Message { label, reply, payload, .. } = message;
        let headers = if self.takes_headers { message.headers } else { b"" };
        let [verb, origin, account]: [&[u8]; 3] = match (self.form, headers.is_empty()) {
            _ if self.names_origin() => [b"LMSG ", self.origin, b" $G "],
            (LinkForm::Leaf, true) => [b"LMSG ", b"", b""],
            (LinkForm::Leaf, false) => [b"HMSG ", b"", b""],
            (_, true) => [b"RMSG ", b"", b"$G "],
            (_, false) => [b"HMSG ", b"", b"$G "],
        };
        let marker: &[u8] = match (reply.is_empty(), !self.lists_groups()) {
            (true, true) => b"",
            (false, true) => b" ",
            (true, false) => b" |",
            (false, false) => b" + ",
        };
        let (mut header_digits, mut total_digits) = (itoa::Buffer::new(), itoa::Buffer::new());
        let (gap, header_size): (&[u8], &[u8]) = match self.names_origin() || !headers.is_empty() {
            true => (b" ", header_digits.format(headers.len()).as_bytes()),
            false => (b"", b""),
        };
        let total = total_digits.format(headers.len() + payload.len()).as_bytes();
        let [n0, n1, n2, n3, n4, n5, n6, n7, n8] = self.annotations.parts();
        #[rustfmt::skip]
        let parts = [
            verb, origin, account, label, marker, reply, self.queues,
            n0, n1, n2, n3, n4, n5, n6, n7, n8,
            gap, header_size, b" ", total, END, headers, payload, END,
        ];
        use_parts(&parts)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::router::frame::PlainFrame;

    fn frame(form: LinkForm, origin: &str, queues: &str, message: Message<'_>) -> String {
        let (origin, queues) = (origin.as_bytes(), queues.as_bytes());
        let envelope =
            Envelope { form, takes_headers: true, origin, queues, annotations: Annotations::NONE };
        String::from_utf8(envelope.with_parts(&message, |parts| parts.concat())).unwrap()
    }

    #[test]
    fn each_form_has_only_the_fields_in_use() {
        use LinkForm::{Leaf, Route, RouteWithoutOrigins};
        let plain = Message::new("a", b"hi");
        let (asking, headed) = (plain.with_reply("r"), plain.with_headers(b"NATS/1.0\r\n\r\n"));
        for (form, origin, queues, message, line) in [
            (Leaf, "east", "", plain, "LMSG a 2"),
            (Leaf, "", "", asking, "LMSG a r 2"),
            (Leaf, "", " p q", plain, "LMSG a | p q 2"),
            (Leaf, "", " q", headed.with_reply("r"), "HMSG a + r q 12 14"),
            (Route, "", "", plain, "RMSG $G a 2"),
            (Route, "", "", headed, "HMSG $G a 12 14"),
            (Route, "east", " q", asking, "LMSG east $G a + r q 0 2"),
            (Route, "east", "", headed, "LMSG east $G a 12 14"),
            (RouteWithoutOrigins, "east", "", plain, "RMSG $G a 2"),
        ] {
            let headers = str::from_utf8(message.headers).unwrap();
            assert_eq!(frame(form, origin, queues, message), format!("{line}\r\n{headers}hi\r\n"));
        }
    }

    #[test]
    fn the_fast_encoder_agrees_with_the_general_one() {
        for (size, form) in (0..=1010).zip(LinkForm::ALL.into_iter().cycle()) {
            let payload = vec![b'x'; size];
            let message = Message::new("a", &payload);
            let fast = PlainFrame::new(&message).unwrap();
            let mut out = vec![0; fast.link_len(form) + 8];
            fast.write_to_link(form, &mut out);
            assert_eq!(&out[..fast.link_len(form)], frame(form, "", "", message).as_bytes());
        }
    }
}
