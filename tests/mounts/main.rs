//! Mounts from outside: trees of real servers.
#![cfg(feature = "cli")]

#[path = "../common/mod.rs"]
mod common;

mod faults;
mod kit;
mod library;
mod nats_server;
mod neighbours;
mod rings;
mod security;
mod settings;
mod tree;
mod wire;
