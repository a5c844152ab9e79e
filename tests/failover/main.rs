//! Clients that move between twins: the library, `labelcast sub`, mounts and the examples.
//!
//! `LABELCAST_TEST_KILLS=100` sets how many servers are killed under the real capture.

#[path = "../common/mod.rs"]
mod common;

mod capture;
mod examples;
mod library;
mod mounts;
mod sub;
mod twins;
