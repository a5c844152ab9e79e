//! What producers have routed lately, each message once.
//!
//! A producer appends to a [`Track`] of its own. A track is a chain of chunks, and all tracks take
//! theirs from one pool, in which the oldest is overwritten first. A reader pins a chunk while it
//! reads, and a writer passes over what is pinned. So no reader holds a writer up, and a reader
//! that comes too late finds that it was [overrun](Overrun).
//!
//! The `unsafe` blocks rely on every file of this module, and on nothing outside it.

mod chunks;
mod cursor;
mod index;
mod reader;
mod record;
#[cfg(test)]
mod tests;
mod writer;

pub(crate) use chunks::{History, Offset, Retention, Track};
pub(crate) use cursor::{Cursor, Entry, Item};
pub(crate) use index::{Index, Lookup, Place, Starts};
pub(crate) use reader::{Candidate, Entries, Overrun};
pub(crate) use record::{Fields, Record, Stamp};
pub(crate) use writer::Writer;
