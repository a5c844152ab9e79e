//! The commands that put a server under load. Their generator is `labelcast::tooling::load`.

pub mod bench;
pub mod demo;
mod network;
mod numbered;
pub mod soak;
