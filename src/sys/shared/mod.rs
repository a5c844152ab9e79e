//! Memory that another process maps too, and the ways to hand it over and to learn of its owner's end.

mod liveness;
mod mapping;
mod passing;

pub(crate) use liveness::Liveness;
pub(crate) use mapping::{Mapping, MemoryFile};
pub(crate) use passing::{receive_with_descriptors, send_with_descriptors};
