//! What can go wrong in a store.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::frame::VERSION;

pub(crate) type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("another process is using the store {0}; stop it, or choose another directory")]
    Locked(PathBuf),
    #[error(
        "{path} has store format version {version}, and this labelcast reads up to version \
         {VERSION}; use a newer labelcast, or restore the file if none has been here"
    )]
    NewerFormat { path: PathBuf, version: u32 },
    #[error(
        "{0} is in the way, and there is no file `format` to say that it is a store's; choose \
         another directory, or if this one is a store, restore that file"
    )]
    Foreign(PathBuf),
    #[error(
        "{0} is damaged at offset 0, or is not a store's; restore it, or choose another directory"
    )]
    NotFormat(PathBuf),
    #[error(
        "{path} is of the stream {name:?}, whose directory is {directory}; put it back there, or \
         move its directory away"
    )]
    Misplaced { path: PathBuf, name: String, directory: String },
    #[error("{path} is damaged at offset {offset}; {remedy}")]
    Damaged { path: PathBuf, offset: u64, remedy: Remedy },
    #[error("{path} is missing; {remedy}")]
    Missing { path: PathBuf, remedy: Remedy },
    #[error("cannot {action} {path}: {cause}{}", advice(cause))]
    Io { action: &'static str, path: PathBuf, cause: Arc<io::Error> },
    #[error("maximum messages exceeded")]
    TooManyMessages,
    #[error("maximum bytes exceeded")]
    TooManyBytes,
    #[error("maximum messages per subject exceeded")]
    TooManyForSubject,
    #[error(
        "the stream remembers as many message ids as it may; send the message again later, shorten \
         duplicate_window, or raise max_message_ids"
    )]
    TooManyIds,
    #[error(
        "the stream has no memory for another subject; purge some, or raise max_subject_memory"
    )]
    TooManySubjects,
    #[error("too many deleted messages wait to be erased; ask again later, or set no_erase")]
    TooManyErasures,
    #[error("message is too large to store")]
    TooLarge,
}

const RESTORE: &str = "restore the stream's directory from a backup";

/// What an operator can do about damage.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Remedy {
    #[error("{RESTORE}, or move the directory away to do without the stream")]
    Restore,
    #[error(
        "it does not belong with the checkpoint beside it, or has been renamed; put the right \
         files back, {RESTORE}, or move the directory away to do without the stream"
    )]
    Mismatched,
    /// The damage is in a block that ends before this sequence.
    #[error(
        "{RESTORE}, or give up the messages below {0} with `labelcast stream purge STREAM --before \
         {0}`"
    )]
    Purge(u64),
    /// A segment is shorter than the checkpoint says.
    #[error(
        "{RESTORE}, or give up the messages below {end_seq}: run `truncate -s {length} FILE`, start \
         the server, and run `labelcast stream purge STREAM --before {end_seq}`"
    )]
    Pad { length: u32, end_seq: u64 },
    /// The damage is in the log after the checkpoint, which is valid up to this offset.
    #[error(
        "{RESTORE}, or give up all that was stored from there on: run `truncate -s {0} FILE`, and \
         delete the file `synced` and the segments with higher numbers"
    )]
    Truncate(u32),
    #[error("that is only its summary, and no message is lost")]
    NotNeeded,
}

fn advice(cause: &io::Error) -> &'static str {
    match cause.kind() {
        ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem => {
            "; the server's user must be able to read and write all of the store"
        }
        _ if is_out_of_descriptors(cause) => "; raise ulimit -n, or lower max_connections",
        _ => "",
    }
}

pub(super) fn is_out_of_descriptors(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE))
}

impl Error {
    pub(super) fn damaged(path: &Path, offset: usize, remedy: Remedy) -> Self {
        Self::Damaged { path: path.into(), offset: offset as u64, remedy }
    }

    /// For damage that keeps the server from starting, so that nobody could purge it.
    pub(super) fn without_purge(mut self) -> Self {
        if let Self::Damaged { remedy: remedy @ Remedy::Purge(_), .. } = &mut self {
            *remedy = Remedy::Restore;
        }
        self
    }

    /// Whether what was to be read is lost: its bytes are wrong, or the disk cannot give them.
    pub(super) fn is_loss(&self) -> bool {
        match self {
            Self::Io { cause, .. } => cause.raw_os_error() == Some(libc::EIO),
            _ => matches!(self, Self::Damaged { .. }),
        }
    }

    /// For `map_err`.
    pub(super) fn io(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { action, path: path.into(), cause: Arc::new(cause) }
    }
}
