//! What a format knows of a message, which templates put in its label.

/// What a message is about. It gives a template's `{type}`, `{id}` and `{symbol}`, each of which is
/// `_` unless it is set.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Description<'a> {
    pub(crate) kind: Value<'a>,
    pub(crate) id: Id,
    /// The symbol, or for NMEA the talker. Empty if the message does not have it.
    name: &'a [u8],
    is_name_talker: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Value<'a> {
    Absent,
    Text(&'a [u8]),
    Number(u64),
    /// Written as two hex digits.
    Hex(u8),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Id {
    /// The message is about no instrument.
    None,
    Number(u64),
    /// Up to eight bytes of text, which stand for the symbol unless that is known.
    Code(u64),
    /// It is about one, but nothing shows which.
    Unknown,
}

impl<'a> Description<'a> {
    /// A message without a type, about no instrument.
    #[inline]
    pub const fn new() -> Self {
        Self { kind: Value::Absent, id: Id::None, name: &[], is_name_talker: false }
    }

    /// Its type, as text.
    #[inline]
    pub fn type_text(self, kind: &'a [u8]) -> Self {
        Self { kind: Value::Text(kind), ..self }
    }

    /// Its type, as a number.
    #[inline]
    pub fn type_number(self, kind: u64) -> Self {
        Self { kind: Value::Number(kind), ..self }
    }

    /// Its instrument. The symbol is the one that has been [learnt](crate::format::Delivery::learn)
    /// for this id, or that the feed's `symbols` file has.
    #[inline]
    pub fn id(self, id: u64) -> Self {
        Self { id: Id::Number(id), ..self }
    }

    /// Its instrument's symbol, where the message itself has that.
    #[inline]
    pub fn symbol(self, symbol: &'a [u8]) -> Self {
        Self { name: super::trim_padding(symbol), is_name_talker: false, ..self }
    }

    /// It is about an instrument that cannot be told, so clients get an `unlabelled` notice.
    #[inline]
    pub fn unknown(self) -> Self {
        Self { id: Id::Unknown, ..self }
    }

    #[inline]
    pub(crate) fn kind_hex(self, kind: u8) -> Self {
        Self { kind: Value::Hex(kind), ..self }
    }

    #[inline]
    pub(crate) fn code(self, code: u64) -> Self {
        Self { id: Id::Code(code), ..self }
    }

    #[inline]
    pub(crate) fn talker(self, talker: &'a [u8]) -> Self {
        Self { name: talker, is_name_talker: true, ..self }
    }

    #[inline(always)]
    pub(crate) fn facts(self, packet: [&'a [u8]; 2]) -> Facts<'a> {
        let (talker, symbol) =
            if self.is_name_talker { (self.name, &[][..]) } else { (&[][..], self.name) };
        Facts { kind: self.kind, id: self.id, talker, symbol, packet }
    }
}

impl Default for Description<'_> {
    fn default() -> Self {
        Self::new()
    }
}

/// All that a template can read besides the message.
pub(crate) struct Facts<'a> {
    pub kind: Value<'a>,
    pub id: Id,
    pub talker: &'a [u8],
    /// Empty if it is unknown.
    pub symbol: &'a [u8],
    /// The datagram's header, and as much as is sure to be left of what followed it.
    pub packet: [&'a [u8]; 2],
}

impl<'a> Facts<'a> {
    pub(crate) const NONE: Self = Self::of_packet(&[]);

    pub(crate) const fn of_packet(datagram: &'a [u8]) -> Self {
        Self {
            kind: Value::Absent,
            id: Id::None,
            talker: &[],
            symbol: &[],
            packet: [datagram, &[]],
        }
    }
}
