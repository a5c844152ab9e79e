//! What can go wrong with an engine and its handles.

use std::io;

use crate::label::{LabelError, PatternError};
use crate::supervisor::{Panic, Supervisor};

/// An error of an [`Engine`](crate::Engine), a [`Subscriber`](crate::Subscriber) or a
/// [`Publisher`](crate::Publisher). Its text names the cause and the cure.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting is out of range, or does not fit this host.
    #[error("{0}")]
    Config(String),
    /// The system refused a socket, a thread or memory.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// A pattern is malformed.
    #[error(transparent)]
    Pattern(#[from] PatternError),
    /// A label or a reply subject is malformed.
    #[error(transparent)]
    Label(#[from] LabelError),
    /// A message is one that cannot be published.
    #[error("{0}")]
    Message(String),
    /// A limit has been reached.
    #[error("{0}")]
    Limit(String),
    /// A reload has put part of the new settings in force, and then a disk or a socket has failed.
    #[error("{0}; correct that, and reload again")]
    PartlyReloaded(String),
    /// The engine has stopped.
    #[error("the engine has stopped")]
    Stopped,
    /// The engine has stopped itself, because one of its threads panicked.
    #[error("the engine has stopped because {0}; start a new one, and report this as a bug")]
    Panicked(Panic),
}

impl Supervisor {
    pub(crate) fn health(&self) -> Result<(), Error> {
        self.check().map_err(|panic| Error::Panicked(panic.clone()))
    }

    /// The error for a call that finds the engine stopped.
    #[cold]
    pub(crate) fn why_stopped(&self) -> Error {
        self.health().err().unwrap_or(Error::Stopped)
    }
}

/// Says what was being done, and perhaps what to do about it, and keeps the error's kind.
pub(crate) fn explain(error: impl Into<io::Error>, doing: &str, cure: &str) -> Error {
    let error = error.into();
    let separator = if cure.is_empty() { "" } else { "; " };
    io::Error::new(error.kind(), format!("{doing}: {error}{separator}{cure}")).into()
}
