//! What the `labelcast` command shares with `perf/`, the tests and the fuzz targets.
//!
//! This is not part of the library's API, and may change in any release. The engine uses none of
//! it, and it uses only the engine's public API.
#![allow(missing_debug_implementations, reason = "this is not public API")]

pub mod capture;
pub mod escape {
    pub use crate::escape::*;
}
pub mod heap;
pub mod load;
pub mod monitor;
pub mod namespace;
pub mod process;
pub mod units;

pub use crate::sys::loopback::{unused_address, unused_host};
