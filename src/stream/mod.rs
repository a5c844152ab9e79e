//! Recorded streams: their files, their consumers, and the JetStream API.
//!
//! [`Streams`] takes messages and the time, and acts through a [`Host`]. It has no socket or clock.

pub(crate) mod agent;
mod api;
mod config;
mod consumer;
mod error;
mod headers;
mod holes;
mod host;
mod json;
mod owner;
mod pending_replies;
mod publish;
mod recording;
mod service;
mod settings;
pub(crate) mod stats;
pub(crate) mod store;
mod subject;
#[cfg(test)]
mod tests;
mod time;

pub(crate) use api::{SUBJECTS, check_declared, stream_asked_of};
pub(crate) use host::{Host, InterestCheck};
pub(crate) use service::Streams;
pub(crate) use settings::{ServiceLimits, StoreSettings};
pub(crate) use time::Now;
