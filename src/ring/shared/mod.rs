//! Rings that a client in another process reads.
//!
//! Such a client has a **segment** of shared memory, with a **direct ring** for each lane and one
//! **pipe**. The pipe stands in for a socket: the client's worker writes to it all that it would
//! send, so replies, resumes, last values and the slow path work as they do for any client. A
//! producer writes a frame to its direct ring instead, whenever that keeps the order. Otherwise it
//! **spills** the frame to the client's ordinary ring, for the worker.
//!
//! Two rules keep the order:
//!
//! - A producer writes directly only if the worker has put all its spills in the pipe, and has
//!   nothing that must go first. Each run of frames names the place in the pipe that it follows.
//! - The client reads a run as soon as it has reached that place, and before any more of the pipe.
//!
//! The client can write only its cursors. The server checks each one that it loads, and a false one
//! spoils nothing but that client's own input.

mod direct;
mod layout;
mod pipe;
mod reader;
mod segment;

pub(crate) use pipe::PipeWriter;
pub(crate) use reader::{BadSegment, Piece, SegmentReader};
pub(super) use segment::{Lease, Segment, Written};
pub(crate) use segment::{NewSegment, SegmentSizes, Segments};
