//! What the black-box tests share.
//!
//! | Variable | Effect |
//! | --- | --- |
//! | `LABELCAST_TEST_STRICT=1` | a test that would be skipped, or would do without multicast, fails |
//! | `NATS_SERVER` | the nats-server binary to compare with |
#![allow(dead_code, unused_imports, reason = "each test binary uses a part of this")]

mod connection;
mod environment;
pub mod exchanges;
pub mod iex;
mod isolation;
pub mod mold;
mod nats_server;
mod network;
mod process;
mod server;
mod wait;

pub use connection::{Connection, Delivery, Frame};
pub use environment::{allowed_cores, capture, crate_root, report_shortfall, tool};
pub use isolation::in_own_process;
pub use labelcast::tooling::unused_address;
pub use nats_server::NatsServer;
pub use network::{Group, Network, with_network};
pub use process::{Process, labelcast};
pub use server::{Server, Threads, get, metric};
pub use wait::{PATIENCE, block_on_tokio, holds_in_time, wait_for, wait_until};
