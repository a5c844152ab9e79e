//! A file's text, in whatever encoding it was saved, and errors that point into it.

use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use crate::engine::error::{Error, explain};

/// Room for some 100,000 users. It keeps a wrong path, such as a capture's, from filling memory.
const FILE_BYTES_MAX: u64 = 16 << 20;

pub(super) struct Source {
    path: PathBuf,
    pub(super) text: String,
    /// The offset of each line's end.
    newlines: Vec<usize>,
}

impl Source {
    pub(super) fn read(path: &Path) -> Result<Self, Error> {
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(FILE_BYTES_MAX + 1).read_to_end(&mut bytes))
            .map_err(|error| {
                let doing = format!("cannot read {}", path.display());
                explain(error, &doing, "give the path of a TOML file that this user may read")
            })?;
        if bytes.len() as u64 > FILE_BYTES_MAX {
            let path = path.display();
            return Err(Error::Config(format!("{path} is over 16 MiB; give a file of settings")));
        }
        let (text, is_whole) = decode(&bytes);
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
        let newlines = memchr::memchr_iter(b'\n', text.as_bytes()).collect();
        let source = Self { path: path.to_owned(), text, newlines };
        if !is_whole {
            let cure = "this is neither UTF-8 nor UTF-16; save the file as UTF-8";
            return Err(source.fault(source.text.len(), cure));
        }
        Ok(source)
    }

    /// A path in the file, as seen from the working directory.
    pub(super) fn resolve(&self, path: &Path) -> PathBuf {
        self.path.parent().unwrap_or(Path::new("")).join(path)
    }

    /// The file and the line that hold this offset.
    pub(super) fn place(&self, offset: usize) -> String {
        let line = self.newlines.partition_point(|&end| end < offset) + 1;
        format!("{}, line {line}", self.path.display())
    }

    /// The line itself is never shown, since any line may hold a secret.
    pub(super) fn fault(&self, offset: usize, complaint: impl Display) -> Error {
        Error::Config(format!("{}: {complaint}", self.place(offset)))
    }

    /// The part of its line that comes before this offset.
    pub(super) fn line_before(&self, offset: usize) -> &str {
        self.before(offset).rsplit('\n').next().unwrap_or_default()
    }

    pub(super) fn line_at(&self, offset: usize) -> &str {
        let start = self.before(offset).len() - self.line_before(offset).len();
        self.text[start..].lines().next().unwrap_or_default()
    }

    fn before(&self, offset: usize) -> &str {
        &self.text[..self.text.floor_char_boundary(offset)]
    }
}

/// The text up to the first fault in its encoding, and whether that is all of it.
fn decode(bytes: &[u8]) -> (String, bool) {
    let unit: fn([u8; 2]) -> u16 = match bytes {
        [0xff, 0xfe, ..] | [1..=0x7f, 0, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] | [0, 1..=0x7f, ..] => u16::from_be_bytes,
        _ => {
            let valid = bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid());
            return (valid.to_owned(), valid.len() == bytes.len());
        }
    };
    let units = bytes.as_chunks().0.iter().copied().map(unit);
    let text: String = char::decode_utf16(units).map_while(Result::ok).collect();
    let is_whole = text.encode_utf16().count() * 2 == bytes.len();
    (text, is_whole)
}
