//! The rings between producing threads and clients, and the wake-ups that go with them.
//!
//! There is a single-producer, single-consumer ring for each pair of a [`Lane`] (a producing
//! thread) and a [`Slot`] (a client). A ring is a chain of blocks from one pool. It holds frames
//! as they will go on the wire, so a worker writes to its socket straight from the blocks. A
//! drained ring gives its last block back, and then costs one cache line.
//!
//! A client in another process also has rings in [shared memory](shared), which a producer prefers.
//!
//! The `unsafe` blocks of the two ends rely on every file of this module, and on nothing outside
//! it. A caller that misuses what is exported here may get a panic or a wrong stream of frames,
//! but no data race. There is one exception: a reader that has a segment, or keeps its blocks, must
//! not be recycled while a producer may still push to its slot.

mod ends;
mod fabric;
mod pool;
mod reader;
mod ready;
mod record;
mod release;
mod shared;
#[cfg(test)]
mod shared_tests;
#[cfg(test)]
mod tests;
mod wake;
mod writer;

pub(crate) use ends::{Readers, Rings, Writers};
pub(crate) use fabric::{Fabric, Lane, Pace, Sizes, Slot};
pub(crate) use reader::{Reader, Report};
pub(crate) use ready::ReadySet;
pub use record::LossCause;
pub(crate) use record::{Losses, Mark, Span, Spans};
pub(crate) use release::Release;
pub(crate) use shared::{
    BadSegment, NewSegment, Piece, PipeWriter, SegmentReader, SegmentSizes, Segments,
};
pub(crate) use wake::{Doorbell, WakeQueue};
pub(crate) use writer::{SHORT_FRAME_BYTES_MAX, Writer};
