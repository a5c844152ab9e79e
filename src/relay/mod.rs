//! Relays, which send what their patterns match out again as a feed.
//!
//! The engine gives each a subscriber and a thread, so a relay is a client like any other.

mod outlet;
mod settings;
pub(crate) mod stats;

pub(crate) use self::outlet::Outlet;
pub(crate) use self::settings::Destination;
pub use self::settings::{Relay, RelayError};
