//! Streams on disk and in memory.
//!
//! A stream is one log that holds its messages, its removals, its holes, its metadata and its
//! consumers' states, so one sync covers them all and a crash leaves a prefix of what was done. Every
//! change shows in reads at once and is buffered. [`Stream::commit`] writes the buffer and has other
//! threads sync it; a change may be answered once its [`Lsn`] is safe.
//!
//! A checkpoint holds the state at some point of the log, and recovery replays the rest. A file is
//! deleted only when a checkpoint that does not need it is durable.
//!
//! Times are nanoseconds since 1970. `docs/reference/store-format.md` describes the files.

mod checkpoint;
mod commit;
mod compact;
mod directory;
mod erase;
mod error;
mod files;
mod filter;
mod frame;
mod holes;
mod id_files;
mod ids;
mod log;
mod maintenance;
mod patch;
mod purge;
mod query;
mod record;
mod recover;
mod remove;
mod saved;
mod scan;
mod search;
mod segment;
mod stream;
mod subjects;
mod tasks;
#[cfg(any(test, fuzzing))]
pub(crate) mod tests;
mod values;
mod volume;
mod watermark;

pub(crate) use directory::Store;
pub(crate) use error::{Error, Result};
pub(crate) use filter::Filter;
pub(crate) use holes::Hole;
pub(crate) use ids::id_in;
pub(crate) use saved::SavedConsumer;
pub(crate) use search::Cursor;
pub(crate) use stream::Stream;
pub(crate) use values::{Limits, Lsn, Message, Purge, Storage, Totals};
