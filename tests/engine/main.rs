//! The engine from outside: through `labelcast serve`, and through the library.

#[path = "../common/mod.rs"]
mod common;
#[macro_use]
#[path = "../common/layouts.rs"]
mod layouts;

mod bench;
mod conflation;
mod conversation;
mod crowd;
mod feeds;
mod guessing;
mod in_force;
mod intervals;
mod last_values;
mod library;
mod limits;
mod monitor;
mod monitor_top;
mod operations;
mod pacing;
mod permissions;
mod positions;
mod protocol;
mod protocol_errors;
mod protocol_lifecycle;
mod queue;
mod reload;
mod resume;
mod revocation;
mod security;
mod security_kit;
mod serve;
mod slow_clients;
mod tagged;
mod tls;
mod tls_client;
mod tls_first;
mod violations;
mod websocket;
mod why;
