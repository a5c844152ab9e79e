//! Cuts input into lines of bounded length, however an editor saved them.
//!
//! UTF-16 with a byte-order mark becomes UTF-8. All else is left alone: a payload is any bytes.

use std::io::{self, Read};
use std::ops::Range;

use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8};

const READ_BYTES: usize = 64 << 10;
const UTF8_MARK: &[u8] = "\u{feff}".as_bytes();

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadInput {
    #[error(
        "line {number} is over {bytes_max} bytes, the most that a message can hold; shorten it"
    )]
    TooLong { number: u64, bytes_max: usize },
    #[error("line {number} is not valid UTF-16; save the input again, as UTF-8")]
    BadUtf16 { number: u64 },
    #[error("line 1: the lines seem to end in CR alone; end them with LF or CR LF")]
    BareCarriageReturns,
}

/// Unlike `BufRead`, it reads only when told to, so its caller knows when input has run dry.
#[derive(Default)]
pub struct LineReader {
    buffer: Vec<u8>,
    unread: Range<usize>,
    line_bytes_max: usize,
    lines_taken: u64,
    has_ended: bool,
    utf16: Option<Decoder>,
    /// Whether what follows `unread` could not be decoded.
    is_malformed: bool,
}

impl LineReader {
    pub fn new(line_bytes_max: usize) -> Self {
        Self { line_bytes_max, ..Self::default() }
    }

    /// Whether a read has met the end of the input. Lines may still be waiting.
    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// Reads once. Take every line with [`LineReader::next_line`] before reading again.
    pub fn fill(&mut self, input: &mut impl Read) -> io::Result<()> {
        use io::ErrorKind::{Interrupted, WouldBlock};

        self.buffer.copy_within(self.unread.clone(), 0);
        self.unread = 0..self.unread.len();
        self.buffer.resize(self.buffer.len().max(self.unread.end + READ_BYTES), 0);
        let mut fresh = self.unread.end;
        match input.read(&mut self.buffer[self.unread.end..]) {
            Ok(0) => self.has_ended = true,
            Ok(bytes) => self.unread.end += bytes,
            Err(error) if matches!(error.kind(), Interrupted | WouldBlock) => {}
            Err(error) => return Err(error),
        }
        if self.lines_taken == 0 && self.utf16.is_none() {
            let marked = Encoding::for_bom(&self.buffer[..self.unread.end]).map(|found| found.0);
            (self.utf16, fresh) = (marked.filter(|&it| it != UTF_8).map(Encoding::new_decoder), 0);
        }
        self.decode_from(fresh);
        Ok(())
    }

    /// If the input is UTF-16, replaces the unread bytes from `start` on with their UTF-8.
    fn decode_from(&mut self, start: usize) {
        let Some(decoder) = &mut self.utf16 else { return };
        let input = self.buffer[start..self.unread.end].to_vec();
        let room = decoder.max_utf8_buffer_length_without_replacement(input.len());
        self.buffer.resize(start + room.expect("a read is far smaller than memory"), 0);
        let output = &mut self.buffer[start..];
        let (result, _, written) =
            decoder.decode_to_utf8_without_replacement(&input, output, self.has_ended);
        self.is_malformed = result != DecoderResult::InputEmpty;
        self.unread.end = start + written;
    }

    /// The next whole line that is not blank, without its end, and its number from 1.
    pub fn next_line(&mut self) -> Result<Option<(u64, &[u8])>, BadInput> {
        while !self.unread.is_empty() {
            let (number, unread) = (self.lines_taken + 1, &self.buffer[self.unread.clone()]);
            let newline = memchr::memchr(b'\n', unread);
            let line = &unread[..newline.unwrap_or(unread.len())];
            let line = line.strip_suffix(b"\r").unwrap_or(line);
            // On any line, since `cat` leaves the marks of its later files in place.
            let line = line.strip_prefix(UTF8_MARK).unwrap_or(line);
            if line.len() > self.line_bytes_max {
                return Err(BadInput::TooLong { number, bytes_max: self.line_bytes_max });
            }
            match newline {
                Some(at) => self.unread.start += at + 1,
                None if !self.has_ended || self.is_malformed => break,
                // A payload may hold a CR, but this is a whole file that would pass for one line.
                None if number == 1 && unread.ends_with(b"\r") && line.contains(&b'\r') => {
                    return Err(BadInput::BareCarriageReturns);
                }
                None => self.unread.start = self.unread.end,
            }
            self.lines_taken = number;
            if !line.trim_ascii().is_empty() {
                return Ok(Some((number, line)));
            }
        }
        match self.is_malformed {
            true => Err(BadInput::BadUtf16 { number: self.lines_taken + 1 }),
            false => Ok(None),
        }
    }
}

/// What the target `lines` in `fuzz/` asserts.
#[cfg(any(test, fuzzing))]
pub mod fuzz {
    use super::*;

    /// Each line as `NUMBER:TEXT`, and then any error. Reads of every size must agree.
    pub fn check(input: &[u8]) -> Vec<String> {
        let outcomes = (1..=input.len().clamp(1, 32)).map(|read_bytes| {
            let (mut lines, mut found, mut rest) = (LineReader::new(8), Vec::new(), input);
            while !lines.has_ended() {
                lines.fill(&mut (&mut rest).take(read_bytes as u64)).unwrap();
                while let Some(line) = lines.next_line().transpose() {
                    match line {
                        Ok((number, line)) => {
                            found.push(format!("{number}:{}", line.escape_ascii()))
                        }
                        Err(error) => return [found, vec![format!("{error:?}")]].concat(),
                    }
                }
            }
            found
        });
        outcomes
            .reduce(|first, other| {
                assert_eq!(first, other);
                first
            })
            .unwrap()
    }
}

#[cfg(test)]
mod tests {
    use super::fuzz::check as read;
    use super::*;

    #[test]
    fn the_seeds_pass() {
        let seeds = concat!(env!("CARGO_MANIFEST_DIR"), "/fuzz/seeds/lines");
        for path in std::fs::read_dir(seeds).unwrap().map(|seed| seed.unwrap().path()) {
            assert!(read(&std::fs::read(&path).unwrap())[0].starts_with("1:"), "{path:?}");
        }
    }

    #[test]
    fn line_ends_marks_and_blank_lines_are_not_content() {
        assert_eq!(
            read(b"\xef\xbb\xbfa 345678\r\n\r\n \t\nb 2\nc"),
            ["1:a 345678", "4:b 2", "5:c"]
        );
        assert!(read(b"").is_empty() && read(b"\xef\xbb\xbf\n").is_empty());
    }

    #[test]
    fn a_payload_is_any_bytes() {
        assert_eq!(read(b"a \0\xff\r \n"), [r"1:a \x00\xff\r "]);
    }

    #[test]
    fn a_long_line_is_refused_after_those_before_it() {
        assert_eq!(read(b"a\n123456789\nb\n"), ["1:a", "TooLong { number: 2, bytes_max: 8 }"]);
    }

    #[test]
    fn an_endless_line_is_refused_before_it_fills_memory() {
        let mut lines = LineReader::new(8);
        lines.fill(&mut io::repeat(b'x')).unwrap();
        assert_eq!(lines.next_line(), Err(BadInput::TooLong { number: 1, bytes_max: 8 }));
    }

    #[test]
    fn text_that_would_be_misread_is_refused() {
        assert_eq!(read(b"a 1\rb 2\r"), ["BareCarriageReturns"]);
        assert_eq!(read(b"\xff\xfea\0\n\0b\0\0\xd8\n\0"), ["1:a", "BadUtf16 { number: 2 }"]);
        assert_eq!(read(b"\xff\xfea\0\n"), ["BadUtf16 { number: 1 }"]);
    }

    #[test]
    fn utf16_with_a_mark_reads_as_its_utf8() {
        let text = "\u{feff}a 東京\r\n\r\n\u{feff}b 📈\nc \u{a0a}";
        for unit in [u16::to_le_bytes, u16::to_be_bytes] {
            let utf16: Vec<_> = text.encode_utf16().flat_map(unit).collect();
            assert_eq!(read(&utf16), read(text.as_bytes()));
            assert_eq!(read(&utf16).len(), 3);
        }
        assert_eq!(read(b"a\n\xff\xfeb"), ["1:a", r"2:\xff\xfeb"]);
    }
}
