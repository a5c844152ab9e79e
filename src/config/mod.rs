//! An engine's settings: how they are read and checked, and what follows from them.
//!
//! Start at `table.rs`, which declares each setting once.

mod budget;
mod builder;
mod changes;
mod check;
pub(crate) mod cores;
#[cfg(feature = "config-file")]
mod file;
#[cfg(feature = "cli")]
mod flags;
mod log;
mod parts;
mod preflight;
mod security;
#[cfg_attr(not(feature = "cli"), allow(dead_code, reason = "some of it is only for flags"))]
mod setting;
#[cfg_attr(not(feature = "cli"), allow(dead_code, reason = "some of it is only for flags"))]
mod syntax;
#[cfg_attr(not(feature = "config-file"), allow(dead_code, reason = "some keys need a file"))]
mod table;
#[cfg(all(test, feature = "config-file"))]
mod tests;
pub(crate) mod threads;

pub(crate) use self::changes::ListChanges;
#[cfg(feature = "config-file")]
pub use self::file::Settings;
#[cfg(feature = "config-file")]
pub use self::log::{LogFormat, LogLevel};
pub use self::preflight::Finding;
pub use self::table::Config;
pub use self::threads::Idle;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
const GIB: usize = 1 << 30;
const TIB: usize = 1 << 40;
