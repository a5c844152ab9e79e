//! Requests to the JetStream API, and their answers.

use std::time::{Duration, Instant};

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::error::StreamError;
use crate::escape::printable_message;
use crate::remote::{Client, Error, Message, Wait};

/// How long a server may take over a request. Sorting millions of subjects takes seconds.
pub(super) const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const RESPONSE_SID: u64 = 0;

const NOT_ENABLED: [u32; 2] = [10039, 10076];
const NO_STREAM: u32 = 10059;
const NO_CONSUMER: u32 = 10014;

/// What every response may have.
#[derive(Deserialize)]
struct Envelope {
    error: Option<ApiError>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ApiError {
    code: u16,
    err_code: u32,
    description: String,
}

#[derive(Debug)]
pub(super) struct Api {
    pub(super) client: Client,
    pub(super) inbox: String,
    requests: u64,
}

impl Api {
    pub(super) fn new(mut client: Client) -> Self {
        let inbox = format!("_INBOX.{:032x}", fastrand::u128(..));
        client.queue_subscription(format!("{inbox}.*").as_bytes(), None, RESPONSE_SID);
        Self { client, inbox, requests: 0 }
    }

    /// Asks `$JS.API.ACTION.STREAM.CONSUMER`, with as many `names` as the action has.
    pub(super) fn request<T: DeserializeOwned>(
        &mut self,
        action: &str,
        names: &[&str],
        body: &Value,
    ) -> Result<T, StreamError> {
        self.request_with(action, names, body, |_| {})
    }

    /// The same, passing on what other subscriptions bring meanwhile.
    pub(super) fn request_with<T: DeserializeOwned>(
        &mut self,
        action: &str,
        names: &[&str],
        body: &Value,
        mut on_message: impl FnMut(Message<'_>),
    ) -> Result<T, StreamError> {
        // A subject for each request keeps a late answer from passing for the next one's.
        self.requests += 1;
        let reply = format!("{}.{}", self.inbox, self.requests);
        let subject = [&["$JS.API", action], names].concat().join(".");
        let body = if body.is_null() { String::new() } else { body.to_string() };
        self.client.publish(subject.as_bytes(), Some(reply.as_bytes()), body.as_bytes())?;

        let started = Instant::now();
        loop {
            while let Some(message) = self.client.next_message()? {
                if message.sid != RESPONSE_SID {
                    on_message(message);
                } else if message.label == reply.as_bytes() {
                    return parse_response(&message, names);
                }
            }
            self.send()?;
            if started.elapsed() >= REQUEST_TIMEOUT {
                return Err(Error::TimedOut.into());
            }
            self.client.receive()?;
        }
    }

    /// Writes all that is queued, and leaves the client blocking.
    pub(super) fn send(&mut self) -> Result<(), Error> {
        self.client.set_wait(Wait::UpTo(REQUEST_TIMEOUT))?;
        if self.client.send()? { Ok(()) } else { Err(Error::TimedOut) }
    }
}

fn parse_response<T: DeserializeOwned>(
    answer: &Message<'_>,
    names: &[&str],
) -> Result<T, StreamError> {
    if let Some((503, _)) = answer.status() {
        return Err(StreamError::NotEnabled);
    }
    let bad =
        |cause: serde_json::Error| StreamError::BadAnswer(printable_message(&cause.to_string()));
    let envelope: Envelope = serde_json::from_slice(answer.payload).map_err(bad)?;
    let Some(ApiError { code, err_code, description }) = envelope.error else {
        return serde_json::from_slice(answer.payload).map_err(bad);
    };
    Err(match (err_code, names) {
        _ if NOT_ENABLED.contains(&err_code) => StreamError::NotEnabled,
        (NO_STREAM, &[stream, ..]) => StreamError::NoStream(stream.to_owned()),
        (NO_CONSUMER, &[_, consumer]) => StreamError::NoConsumer(consumer.to_owned()),
        _ => StreamError::Refused { code, err_code, description: printable_message(&description) },
    })
}
