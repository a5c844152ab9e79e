//! Opens a capture, unpacks it if it is gzipped, and tells its format by its first bytes.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, IsTerminal, Read};
use std::os::fd::AsFd;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use flate2::bufread::MultiGzDecoder;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

const STANDARD_INPUT: &str = "-";
const BUFFER_BYTES: usize = 256 << 10;
/// The most that is read ahead, so that the bar shows where a slow replay really is.
const READ_BYTES_MAX: usize = 8 << 10;

#[derive(Clone, Copy)]
pub enum Format {
    Pcap,
    PcapNg,
}

impl Format {
    pub fn name(self) -> &'static str {
        match self {
            Self::Pcap => "pcap",
            Self::PcapNg => "pcapng",
        }
    }
}

/// The bytes of a capture.
pub struct Input {
    pub format: Format,
    pub is_gzipped: bool,
    /// Whether a read has met the end.
    pub has_ended: bool,
    bytes: Box<dyn Read>,
}

impl Input {
    pub fn open(path: &Path, progress_bar: &ProgressBar) -> Result<Self> {
        let file = match path == STANDARD_INPUT {
            true => File::from(io::stdin().as_fd().try_clone_to_owned()?),
            false => File::open(path)?,
        };
        ensure!(!file.is_terminal(), "it is a terminal; name a capture file, or pipe one in");
        let metadata = file.metadata()?;
        if metadata.is_file() {
            progress_bar.set_length(metadata.len());
        }

        let (magic, bytes) = peek(BufReader::with_capacity(BUFFER_BYTES, file))?;
        let bytes = progress_bar.wrap_read(bytes);
        let is_gzipped = magic.starts_with(b"\x1f\x8b");
        let (magic, bytes): (_, Box<dyn Read>) =
            if is_gzipped { unpack(bytes)? } else { (magic, Box::new(bytes)) };
        Ok(Self { format: format_of(&magic)?, is_gzipped, has_ended: false, bytes })
    }
}

impl Read for Input {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = buffer.len().min(READ_BYTES_MAX);
        let outcome = self.bytes.read(&mut buffer[..length]);
        self.has_ended |= match &outcome {
            Ok(bytes) => *bytes == 0,
            Err(error) => error.kind() == io::ErrorKind::UnexpectedEof,
        };
        outcome
    }
}

/// Whether a second pass would see the same bytes, as it would not on a pipe.
pub fn is_rereadable(path: &Path) -> bool {
    // Where there is no file to ask about, opening it gives the better error.
    path != STANDARD_INPUT
        && path.metadata().map_or(true, |found| found.is_file() || found.is_dir())
}

/// A bar for [`read`](super::read), shown only on a terminal.
pub fn progress_bar(path: &Path, doing: &'static str) -> ProgressBar {
    let template = match is_rereadable(path) {
        true => "{prefix} {bar:30} {percent:>3}% {elapsed} {msg}",
        false => "{prefix} {spinner} {bytes} {elapsed} {msg}",
    };
    ProgressBar::no_length()
        .with_style(ProgressStyle::with_template(template).expect("the template is valid"))
        .with_prefix(doing)
        .with_finish(ProgressFinish::AndClear)
}

fn unpack(bytes: impl BufRead + 'static) -> Result<(Vec<u8>, Box<dyn Read>)> {
    match peek(MultiGzDecoder::new(bytes)) {
        Ok((magic, bytes)) => Ok((magic, Box::new(bytes))),
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
            bail!("it is gzipped, and cut short before its first frame")
        }
        Err(error) => bail!("it is gzipped, but cannot be unpacked: {error}"),
    }
}

type Peeked<R> = io::Chain<Cursor<Vec<u8>>, R>;

/// The first four bytes, and a reader that still starts with them.
fn peek<R: Read>(mut bytes: R) -> io::Result<(Vec<u8>, Peeked<R>)> {
    let mut magic = Vec::new();
    bytes.by_ref().take(4).read_to_end(&mut magic)?;
    Ok((magic.clone(), Cursor::new(magic).chain(bytes)))
}

fn format_of(magic: &[u8]) -> Result<Format> {
    let unpacker = match magic {
        b"\xa1\xb2\xc3\xd4" | b"\xd4\xc3\xb2\xa1" | b"\xa1\xb2\x3c\x4d" | b"\x4d\x3c\xb2\xa1" => {
            return Ok(Format::Pcap);
        }
        b"\n\r\r\n" => return Ok(Format::PcapNg),
        b"\x28\xb5\x2f\xfd" => "zstdcat",
        b"\xfd7zX" => "xzcat",
        b"\x04\x22\x4d\x18" => "lz4cat",
        b"PK\x03\x04" => "unzip -p",
        [b'B', b'Z', b'h', ..] => "bzcat",
        [0x1f, 0x8b, ..] => "zcat",
        [] => bail!("it is empty, and not a pcap or pcapng capture"),
        _ => bail!(
            "it is not a pcap or pcapng capture, as tcpdump -w writes; it starts with \"{}\"",
            magic.escape_ascii()
        ),
    };
    bail!("it is compressed; unpack it with {unpacker}, into a file or a pipe to `-`")
}
