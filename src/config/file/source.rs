//! A file's text, and errors that point into it.

use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use crate::error::{Error, explain};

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
        // A byte-order mark overrides the encoding.
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
        let newlines = memchr::memchr_iter(b'\n', text.as_bytes()).collect();
        let source = Self { path: path.to_owned(), text, newlines };
        // TOML has no zero bytes, and UTF-16 that lacks its mark is full of them.
        let is_bad = |it| it == '\0' || is_malformed && it == char::REPLACEMENT_CHARACTER;
        if let Some(offset) = source.text.find(is_bad) {
            let cause = "this is neither UTF-8 nor UTF-16 with a byte-order mark";
            return Err(source.fault(offset, format!("{cause}; save the file as UTF-8")));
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
