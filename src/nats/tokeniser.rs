//! Cuts the NATS protocol into lines, fields and bodies, borrowing all of them. The grammars of
//! clients, links and servers are written on this.
//!
//! No state is kept between calls. An operation that is not all there yet is parsed again later,
//! which repeats the work of one control line at most.

use arrayvec::ArrayVec;
use memchr::memchr;

const NAME_BYTES_MAX: usize = "CONNECT".len();

#[derive(Clone, Copy, Debug)]
pub(crate) struct SizeLimits {
    pub(crate) line_bytes: usize,
    /// Headers included.
    pub(crate) payload_bytes: usize,
}

/// An operation and its length in bytes, or `None` if more bytes are needed.
pub(crate) type Parsed<Operation, Error> = Result<Option<(Operation, usize)>, Error>;

/// Each grammar turns this into its own error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TokenError {
    LineTooLong,
    /// A field is missing, left over, or not the number that it should be.
    BadFields,
    PayloadTooLarge,
    /// CR LF does not follow the payload.
    UnendedPayload,
}

/// What follows a message's line.
pub(crate) struct Body<'a> {
    pub(crate) headers: &'a [u8],
    pub(crate) payload: &'a [u8],
}

/// Reads one operation from the front of its input. `Ok(None)` means that more bytes are needed.
pub(crate) struct Tokeniser<'a> {
    input_bytes: usize,
    rest: &'a [u8],
}

impl<'a> Tokeniser<'a> {
    #[inline]
    pub(crate) fn new(input: &'a [u8]) -> Self {
        Self { input_bytes: input.len(), rest: input }
    }

    #[inline]
    pub(crate) fn bytes_taken(&self) -> usize {
        self.input_bytes - self.rest.len()
    }

    /// The control line, without its LF or CR LF. That end counts towards `bytes_max`.
    #[inline]
    pub(crate) fn line(&mut self, bytes_max: usize) -> Result<Option<&'a [u8]>, TokenError> {
        let searched = &self.rest[..self.rest.len().min(bytes_max)];
        let Some(newline) = memchr(b'\n', searched) else {
            let may_yet_end = searched.len() < bytes_max;
            return if may_yet_end { Ok(None) } else { Err(TokenError::LineTooLong) };
        };
        let line = &self.rest[..newline];
        self.rest = &self.rest[newline + 1..];
        Ok(Some(line.strip_suffix(b"\r").unwrap_or(line)))
    }

    /// The body whose sizes the line gave, and its CR LF. Bad sizes are refused before it arrives.
    #[inline]
    pub(crate) fn body(
        &mut self,
        header_bytes: u64,
        total_bytes: u64,
        bytes_max: usize,
    ) -> Result<Option<Body<'a>>, TokenError> {
        if header_bytes > total_bytes {
            return Err(TokenError::BadFields);
        }
        if total_bytes > bytes_max as u64 {
            return Err(TokenError::PayloadTooLarge);
        }
        match self.rest.split_at_checked(total_bytes as usize) {
            Some((content, [b'\r', b'\n', rest @ ..])) => {
                self.rest = rest;
                let (headers, payload) = content.split_at(header_bytes as usize);
                Ok(Some(Body { headers, payload }))
            }
            None | Some((_, [] | [b'\r'])) => Ok(None),
            Some(_) => Err(TokenError::UnendedPayload),
        }
    }
}

/// The fast path, which reads a plain message in one pass: upper case, single spaces, and all of
/// it there. After `None`, a grammar starts again with [`Tokeniser::line`].
impl<'a> Tokeniser<'a> {
    #[inline]
    pub(crate) fn exactly(&mut self, text: &[u8]) -> Option<()> {
        self.rest = self.rest.strip_prefix(text)?;
        Some(())
    }

    /// A subject and the space after it, or nothing is taken.
    #[inline]
    pub(crate) fn plain_subject(&mut self) -> Option<&'a [u8]> {
        let parts = self.rest.split_at(find_low_byte(self.rest)?);
        let (subject @ [_, ..], [b' ', rest @ ..]) = parts else { return None };
        self.rest = rest;
        Some(subject)
    }

    /// Up to nine digits, which cannot overflow.
    #[inline]
    pub(crate) fn plain_number(&mut self) -> Option<usize> {
        let (mut value, mut digits) = (0, 0);
        while let [digit @ b'0'..=b'9', rest @ ..] = self.rest
            && digits < 9
        {
            (value, digits, self.rest) = (value * 10 + usize::from(digit - b'0'), digits + 1, rest);
        }
        (digits > 0).then_some(value)
    }

    /// The size that ends the line, and then the payload, each with its CR LF.
    #[inline]
    pub(crate) fn plain_payload(&mut self, limits: SizeLimits) -> Option<&'a [u8]> {
        let size = self.plain_number()?;
        let line_bytes = self.bytes_taken();
        let (payload, rest) = self.rest.strip_prefix(b"\r\n")?.split_at_checked(size)?;
        self.rest = rest.strip_prefix(b"\r\n")?;
        (size <= limits.payload_bytes && line_bytes <= limits.line_bytes).then_some(payload)
    }
}

/// What is left of a line, whose fields are separated by runs of blanks. It is read from both
/// ends, since the optional fields of a message are in the middle.
pub(crate) struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    #[inline]
    pub(crate) fn new(line: &'a [u8]) -> Self {
        Self(&line[..line.iter().rposition(|byte| !is_blank(byte)).map_or(0, |last| last + 1)])
    }

    #[inline]
    pub(crate) fn first(&mut self) -> Result<&'a [u8], TokenError> {
        let field = self.take_first(is_blank);
        if field.is_empty() { Err(TokenError::BadFields) } else { Ok(field) }
    }

    /// As [`Fields::first`], but a carriage return is part of the field. Empty if none is left.
    #[inline]
    pub(crate) fn first_with_cr(&mut self) -> &'a [u8] {
        self.take_first(|byte| matches!(byte, b' ' | b'\t'))
    }

    #[inline]
    fn take_first(&mut self, separates: impl Fn(&u8) -> bool) -> &'a [u8] {
        let rest = &self.0[self.0.iter().take_while(|byte| separates(byte)).count()..];
        let skipped = find_low_byte(rest).unwrap_or(rest.len() / 8 * 8);
        let end = rest[skipped..].iter().position(separates).map_or(rest.len(), |at| skipped + at);
        self.0 = &rest[end..];
        &rest[..end]
    }

    #[inline]
    pub(crate) fn last(&mut self) -> Result<&'a [u8], TokenError> {
        let (rest, field) =
            self.0.split_at(self.0.iter().rposition(is_blank).map_or(0, |blank| blank + 1));
        *self = Self::new(rest);
        if field.is_empty() { Err(TokenError::BadFields) } else { Ok(field) }
    }

    #[inline]
    pub(crate) fn rest(&self) -> &'a [u8] {
        &self.0[self.0.iter().take_while(|byte| is_blank(byte)).count()..]
    }

    /// The rest as the text of an `-ERR`, without its quotes.
    pub(crate) fn unquoted(&self) -> &'a [u8] {
        match self.rest() {
            [b'\'', text @ .., b'\''] | text => text,
        }
    }

    #[inline]
    pub(crate) fn has_cr(&self) -> bool {
        memchr(b'\r', self.0).is_some()
    }

    /// Fails if a field is left over.
    #[inline]
    pub(crate) fn end(self) -> Result<(), TokenError> {
        if self.0.is_empty() { Ok(()) } else { Err(TokenError::BadFields) }
    }
}

/// The word in upper case, to match on. It is empty if the word is longer than any operation's.
#[inline]
pub(crate) fn operation_name(word: &[u8]) -> ArrayVec<u8, NAME_BYTES_MAX> {
    let word = if word.len() <= NAME_BYTES_MAX { word } else { b"" };
    word.iter().map(u8::to_ascii_uppercase).collect()
}

#[inline]
pub(crate) fn number(field: &[u8]) -> Result<u64, TokenError> {
    let value = field.iter().try_fold(0_u64, |value, byte| {
        let digit = byte.checked_sub(b'0').filter(|&digit| digit < 10)?;
        value.checked_mul(10)?.checked_add(digit.into())
    });
    value.filter(|_| !field.is_empty()).ok_or(TokenError::BadFields)
}

/// The first space or control byte. This looks at eight bytes at a time, and at none left over.
#[inline]
fn find_low_byte(bytes: &[u8]) -> Option<usize> {
    const ONES: u64 = u64::from_le_bytes([1; 8]);
    bytes.as_chunks().0.iter().enumerate().find_map(|(index, chunk)| {
        let word = u64::from_le_bytes(*chunk);
        // The lowest byte below 0x21 is flagged exactly. False flags come only above it.
        let flags = word.wrapping_sub(ONES * 0x21) & !word & (ONES << 7);
        (flags != 0).then(|| index * 8 + flags.trailing_zeros() as usize / 8)
    })
}

/// Not `is_ascii_whitespace`: to nats-server, a form feed is part of a subject.
#[inline]
pub(super) fn is_blank(byte: &u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\r')
}
