//! Clients that read the server's shared memory.

#[path = "../common/mod.rs"]
mod common;
#[macro_use]
#[path = "../common/layouts.rs"]
mod layouts;

mod access;
mod delivery;
mod ends;
mod neighbours;
mod site;
mod waiting;
