//! labelcast joins UDP multicast feeds and sends each client only the labels it asked for, so
//! that a slow client never delays the feed or anyone else.
//!
//! An [`Engine`] reads feeds and serves NATS clients. In the same process, a [`Subscriber`]
//! receives what it matches and a [`Publisher`] routes messages of its own. A [`FeedSender`]
//! sends a feed, and a [`Matcher`] is the engine's trie on its own. [`remote`] is a client of any
//! NATS server and its streams, and [`format`](mod@format) lets a program add a kind of feed.
//!
//! ```
//! use std::time::Duration;
//! use labelcast::{Config, Engine, Event, Feed, FeedSender};
//!
//! # let port = std::net::UdpSocket::bind("127.0.0.3:0")?.local_addr()?.port();
//! // A group, such as 239.1.1.1, goes in the same place as this unicast address.
//! let feed: Feed = format!("mold://127.0.0.3:{port}?name=prices").parse()?;
//! let engine = Engine::start(Config::new().feed(feed.clone()))?;
//! let mut subscriber = engine.subscriber()?;
//! subscriber.add("", ["px.A*"])?;
//!
//! let mut sender = FeedSender::open(&feed)?;
//! sender.send("px.MSFT", b"402.10")?;
//! sender.send("px.AAPL", b"187.25")?;
//!
//! match subscriber.recv_timeout(Duration::from_secs(10))? {
//!     Some(Event::Message(message)) => assert_eq!(message.label(), "px.AAPL"),
//!     other => panic!("{other:?}"),
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! The feature `cli`, which is on by default, builds the `labelcast` command. Embedders turn it
//! off with `default-features = false`.

#![warn(missing_debug_implementations, unnameable_types)]

#[cfg(not(all(target_os = "linux", target_pointer_width = "64")))]
compile_error!("labelcast runs on 64-bit Linux: it is built on recvmmsg, epoll and futexes");

// Each module depends only on those below it.
#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod fuzz;
#[cfg(feature = "_tooling")]
#[doc(hidden)]
pub mod tooling;

mod engine;

mod config;
mod monitor;

mod mount;
mod relay;
#[cfg(feature = "streams")]
mod stream;
/// A build without streams has only a monitor that lists none.
#[cfg(not(feature = "streams"))]
mod stream {
    pub(crate) mod stats;
}

mod link;

mod client;
mod feed;
pub mod remote;

mod auth;

mod net;

mod nats;

mod router;

mod mailbox;

mod error;

mod history;
mod label;
mod ring;

mod position;

mod counter;
#[cfg_attr(not(feature = "_tooling"), allow(dead_code, reason = "the commands use the rest"))]
mod escape;
mod supervisor;
mod sys;

pub use auth::User;
pub use config::{Config, Finding, Idle};
#[cfg(feature = "config-file")]
pub use config::{LogFormat, LogLevel, Settings};
pub use engine::{Engine, Event, Publisher, Subscriber};
pub use error::Error;
pub use feed::{Feed, FeedCounts, FeedDecoder, FeedError, FeedEvent, LabelWriter, format};
pub use feed::{FeedSendError, FeedSender, FeedSenderBuilder, FeedSenderCounts};
pub use label::{Label, LabelError, Pattern, PatternError};
pub use mount::{Mount, MountError};
#[cfg(feature = "tls")]
pub use net::tls::Tls;
pub use position::{Position, PositionError};
pub use relay::{Relay, RelayError};
pub use ring::LossCause;
pub use router::{Loss, MatchKey, Matcher, MatcherFull, Message, SubscribeOptions};
pub use supervisor::Panic;

/// Runs the manual's Rust blocks as doctests.
#[cfg(doctest)]
#[doc = include_str!("../docs/guides/embedding.md")]
struct EmbeddingManual;

#[cfg(doctest)]
#[doc = include_str!("../docs/guides/sending.md")]
struct SendingManual;
