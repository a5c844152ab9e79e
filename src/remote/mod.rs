//! A client of any server that speaks the NATS protocol.
//!
//! ```
//! use std::time::Duration;
//! use labelcast::remote::{Client, Endpoint};
//! use labelcast::{Config, Engine};
//!
//! let engine = Engine::start(Config::new().listen("127.0.0.1:0".parse()?))?;
//! let server = Endpoint::from(engine.client_address().unwrap());
//!
//! let mut client = Client::connect(&server, "example")?;
//! client.subscribe(b"px.*", 1)?;
//! client.publish(b"px.AAPL", None, b"187.25")?;
//! let mut payloads = Vec::new();
//! client.flush(Duration::from_secs(10), |message| payloads.push(message.payload.to_vec()))?;
//! assert_eq!(payloads, [b"187.25"]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A [`Subscriber`] only receives, and is the simplest way to read a labelcast's shared memory.
//! [`Client::connect_to_any`] makes one that moves between servers, and resumes where it was.
//! [`Streams`] manages the streams of any server with the JetStream API, and a [`Durable`] reads one.

mod blocking;
mod client;
mod error;
pub(crate) mod parser;
mod queue;
mod redial;
mod shared_input;
mod streams;
mod subscriber;
mod subscriptions;

pub use blocking::Wait;
pub use client::{Client, Received};
pub use error::Error;
pub use parser::{Malformed, Message};
pub use streams::{
    ConsumerInfo, Delivery, Durable, Keep, Start, Storage, StreamConfig, StreamError, StreamInfo,
    StreamState, Streams,
};
pub use subscriber::Subscriber;

pub use crate::net::{Credentials, Endpoint, EndpointError, TlsFault};

/// Runs the manual's Rust blocks as doctests.
#[cfg(all(doctest, feature = "streams"))]
#[doc = include_str!("../../docs/guides/streams.md")]
struct StreamManual;

#[cfg(doctest)]
#[doc = include_str!("../../docs/guides/high-availability.md")]
struct FailoverManual;

#[cfg(doctest)]
#[doc = include_str!("../../docs/guides/same-host.md")]
struct SameHostManual;
