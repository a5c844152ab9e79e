//! Routes and leaf links, between real processes of labelcast and of three nats-servers.
#![cfg(feature = "cli")]

#[path = "../common/mod.rs"]
mod common;

mod addresses;
mod client;
mod node;
mod peer;

mod answers;
mod authority;
mod faults;
mod feed_kit;
mod first_sight;
mod jetstream_cluster;
mod last_values;
mod limits;
mod messages;
mod operations;
mod origins;
mod packets;
mod partition;
mod patterns;
mod positions;
mod queues;
mod revocation;
mod security;
mod streams;
mod twins;
