//! Why a call about streams failed.

use crate::escape::printable_message;
use crate::remote::Error;

/// Why a call of [`Streams`](super::Streams) or [`Durable`](super::Durable) failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StreamError {
    /// The connection failed, or the user lacks a permission.
    #[error(transparent)]
    Connection(#[from] Error),
    /// A name, a subject or a limit is malformed. Nothing was sent.
    #[error("{0}")]
    Invalid(String),
    /// The server does not serve the JetStream API.
    #[error("the server has no streams; start labelcast with --store, or nats-server with -js")]
    NotEnabled,
    /// No stream has this name.
    #[error("there is no stream {0}; check the name, or add the stream")]
    NoStream(String),
    /// The stream has no consumer of this name, or has it no longer.
    #[error("there is no consumer {0}; check the name, and that it was not deleted")]
    NoConsumer(String),
    /// The subject breaks the rule of [`Streams::subscribe`](super::Streams::subscribe).
    #[error(
        "the subject {subject} does not match the filter of consumer {consumer}, which is {}",
        describe_mismatch(filters)
    )]
    #[non_exhaustive]
    Mismatch {
        /// The consumer's name.
        consumer: String,
        /// What was asked for.
        subject: String,
        /// What the consumer has.
        filters: Vec<String>,
    },
    /// Someone else is subscribed to this push consumer.
    #[error("consumer {0} already has a subscriber; stop that one, or use another consumer")]
    Bound(String),
    /// The consumer cannot serve this call. The text has the cause and the remedy.
    #[error("{0}")]
    Unsuitable(String),
    /// Any other refusal.
    #[error("the server refused: {description}")]
    #[non_exhaustive]
    Refused {
        /// As in HTTP.
        code: u16,
        /// JetStream's own number for the error, or zero.
        err_code: u32,
        /// The server's words, without control characters.
        description: String,
    },
    /// The answer is not what the JetStream API specifies.
    #[error("the server's answer makes no sense: {0}")]
    BadAnswer(String),
}

fn describe_mismatch(filters: &[String]) -> String {
    let remedy = match filters {
        [] => return "empty and counts as >; subscribe with >, or use another consumer".into(),
        [_] => "subscribe with that same text, or use another consumer",
        _ => "use a consumer with a single filter",
    };
    format!("{}; {remedy}", printable_message(&filters.join(" and ")))
}
