//! The forms in which a message crosses a route or a leaf link.

use super::frame::END;
use super::message::Message;
use super::reach::Place;
use super::target::Target;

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

/// What the target of a link's interest has, and a client's has not.
impl Target {
    pub(super) fn set_link(&self, place: Place, form: LinkForm, weight: u32) {
        self.set_notes([place.to_bits(), (form as u64) << 32 | u64::from(weight)]);
    }

    #[inline]
    pub(super) fn place(&self) -> Place {
        Place::from_bits(self.notes()[0])
    }

    #[inline]
    pub(super) fn form(&self) -> LinkForm {
        LinkForm::ALL[(self.notes()[1] >> 32) as usize]
    }

    pub(super) fn weight(&self) -> u32 {
        self.notes()[1] as u32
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
}

impl Envelope<'_> {
    /// Whether it adds nothing to the frame.
    #[inline]
    pub(super) fn is_blank(&self) -> bool {
        self.queues.is_empty() && !self.names_origin()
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
        let marker: &[u8] = match (reply.is_empty(), self.queues.is_empty()) {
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
        #[rustfmt::skip]
        let parts = [
            verb, origin, account, label, marker, reply, self.queues, gap, header_size, b" ", total,
            END, headers, payload, END,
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
        let envelope = Envelope { form, takes_headers: true, origin, queues };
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
