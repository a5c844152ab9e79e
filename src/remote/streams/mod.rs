//! Streams and their consumers, on any server with the JetStream API.

mod api;
mod delivery;
mod durable;
mod error;
mod info;
mod names;
mod pages;
mod pull;

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};

use self::api::Api;
pub use self::delivery::Delivery;
pub use self::durable::Durable;
pub use self::error::StreamError;
pub use self::info::{ConsumerInfo, Storage, StreamConfig, StreamInfo, StreamState};
use self::names::{check_name, check_subject};
use super::{Client, Endpoint, Error};
use crate::escape::printable_message;

const CONSUMER_EXISTS: u32 = 10148;

/// A connection that manages streams, and can become a subscription to one. Its calls block.
#[derive(Debug)]
pub struct Streams {
    api: Api,
}

/// Where in its stream a new consumer begins.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Start {
    /// At the oldest message.
    #[default]
    First,
    /// At the last message of each subject.
    LastPerSubject,
    /// After all that is there.
    New,
}

/// The messages that a purge leaves, of those that its filter matches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Keep {
    /// None.
    #[default]
    Nothing,
    /// This many of the newest.
    Newest(u64),
    /// Those from this sequence number on.
    From(u64),
}

/// One page of a list of streams or consumers.
#[derive(Deserialize)]
#[serde(bound = "T: Deserialize<'de>")]
struct Page<T> {
    total: usize,
    #[serde(alias = "streams", alias = "consumers", default, deserialize_with = "info::or_empty")]
    items: Vec<T>,
}

impl Streams {
    /// Connects as [`Client::connect`] does.
    pub fn connect(server: &Endpoint, name: &str) -> Result<Self, Error> {
        Ok(Self { api: Api::new(Client::connect(server, name)?) })
    }

    /// Makes a stream. One that exists with the same settings is no error.
    pub fn create(&mut self, config: &StreamConfig) -> Result<StreamInfo, StreamError> {
        config.subjects.iter().try_for_each(|subject| check_subject(subject).map(drop))?;
        config.check_limits()?;
        self.request_info("STREAM.CREATE", &config.name, &json!(config))
    }

    /// Every stream, sorted by name.
    pub fn list(&mut self) -> Result<Vec<StreamInfo>, StreamError> {
        self.request_list("STREAM.LIST", &[], |stream: &StreamInfo| &stream.config.name)
    }

    /// A stream's settings and state, without its subjects.
    pub fn info(&mut self, stream: &str) -> Result<StreamInfo, StreamError> {
        self.request_info("STREAM.INFO", stream, &Value::Null)
    }

    /// A stream's info, with every subject that matches `filter` in [`StreamState::subjects`].
    ///
    /// The server sends them a page at a time, and the stream may change in between. The result is
    /// the last page's info, with the subjects of all pages. It has every subject that was there
    /// throughout, and may have any that came or went meanwhile.
    pub fn subjects(&mut self, stream: &str, filter: &str) -> Result<StreamInfo, StreamError> {
        let filter = check_subject(filter)?;
        pages::gather(|offset| {
            let request = json!({ "subjects_filter": filter, "offset": offset });
            self.request_info("STREAM.INFO", stream, &request)
        })
    }

    /// Removes the messages that match `filter`, less those to keep, and returns how many went.
    pub fn purge(&mut self, stream: &str, filter: &str, keep: Keep) -> Result<u64, StreamError> {
        #[derive(Deserialize)]
        struct Answer {
            #[serde(default)]
            purged: u64,
        }
        let (stream, filter) = (check_name("stream", stream)?, check_subject(filter)?);
        let mut request = if filter == ">" { json!({}) } else { json!({ "filter": filter }) };
        match keep {
            Keep::Nothing => {}
            Keep::Newest(count) => request["keep"] = count.into(),
            // nats-server would take either number as a request to purge everything.
            Keep::From(0 | 1) => return self.info(stream).map(|_| 0),
            Keep::From(sequence) => request["seq"] = sequence.into(),
        }
        Ok(self.api.request::<Answer>("STREAM.PURGE", &[stream], &request)?.purged)
    }

    /// Deletes a stream, with its messages and consumers.
    pub fn delete(&mut self, stream: &str) -> Result<(), StreamError> {
        let names = [check_name("stream", stream)?];
        self.api.request::<IgnoredAny>("STREAM.DELETE", &names, &Value::Null).map(drop)
    }

    /// A stream's consumers, sorted by name.
    pub fn consumers(&mut self, stream: &str) -> Result<Vec<ConsumerInfo>, StreamError> {
        let names = [check_name("stream", stream)?];
        self.request_list("CONSUMER.LIST", &names, |consumer: &ConsumerInfo| &consumer.name)
    }

    /// Makes a durable pull consumer of `filter`, with explicit acknowledgements. Returns false,
    /// and changes nothing, if the stream has a consumer of this name already.
    pub fn create_durable(
        &mut self,
        stream: &str,
        name: &str,
        filter: &str,
        start: Start,
    ) -> Result<bool, StreamError> {
        let filter = check_subject(filter)?;
        // Older servers ignore the action, and would update it.
        match self.consumer(stream, name) {
            Err(StreamError::NoConsumer(_)) => {}
            outcome => return outcome.map(|_| false),
        }
        let recorded = self.info(stream)?.config.subjects;
        if !recorded.is_empty() && !recorded.iter().any(|subject| names::overlap(subject, filter)) {
            return Err(StreamError::Unsuitable(format!(
                "the subject {filter} does not match anything that stream {stream} records; \
                 choose from {}",
                printable_message(&recorded.join(" and "))
            )));
        }
        let policy = match start {
            Start::First => "all",
            Start::LastPerSubject => "last_per_subject",
            Start::New => "new",
        };
        let config = json!({
            "durable_name": name, "filter_subject": filter,
            "deliver_policy": policy, "ack_policy": "explicit",
        });
        let request = json!({ "stream_name": stream, "config": config, "action": "create" });
        match self.api.request::<IgnoredAny>("CONSUMER.DURABLE.CREATE", &[stream, name], &request) {
            Err(StreamError::Refused { err_code: CONSUMER_EXISTS, .. }) => Ok(false),
            outcome => outcome.map(|_| true),
        }
    }

    /// Deletes a consumer, and with it its position in the stream.
    pub fn delete_consumer(&mut self, stream: &str, name: &str) -> Result<(), StreamError> {
        let names = [check_name("stream", stream)?, check_name("consumer", name)?];
        self.api.request::<IgnoredAny>("CONSUMER.DELETE", &names, &Value::Null).map(drop)
    }

    /// Subscribes to an existing consumer, push or pull. `subject` says what the caller expects
    /// of it, and must be the same text as:
    ///
    /// - the consumer's filter, where none counts as `>`; or
    /// - the stream's only subject, if the filter is `>` or there is none.
    ///
    /// Otherwise, and always for a consumer with several filters, the error is
    /// [`StreamError::Mismatch`] and the consumer is untouched.
    pub fn subscribe(
        mut self,
        stream: &str,
        durable: &str,
        subject: &str,
    ) -> Result<Durable, StreamError> {
        let subject = check_subject(subject)?;
        let consumer = self.consumer(stream, durable)?;
        let filters = consumer.filters();
        let recorded = || self.info(stream).map(|info| info.config.subjects);
        if !names::may_subscribe(subject, &filters, recorded)? {
            let (consumer, subject) = (durable.to_owned(), subject.to_owned());
            return Err(StreamError::Mismatch { consumer, subject, filters });
        }
        Durable::new(self.api, stream, consumer)
    }

    fn consumer(&mut self, stream: &str, name: &str) -> Result<ConsumerInfo, StreamError> {
        let names = [check_name("stream", stream)?, check_name("consumer", name)?];
        self.api.request("CONSUMER.INFO", &names, &Value::Null)
    }

    fn request_info(
        &mut self,
        action: &str,
        stream: &str,
        request: &Value,
    ) -> Result<StreamInfo, StreamError> {
        let mut info: StreamInfo =
            self.api.request(action, &[check_name("stream", stream)?], request)?;
        info.other.retain(|key, _| !matches!(key.as_str(), "type" | "offset" | "limit"));
        Ok(info)
    }

    fn request_list<T: DeserializeOwned>(
        &mut self,
        action: &str,
        names: &[&str],
        name_of: impl Fn(&T) -> &String,
    ) -> Result<Vec<T>, StreamError> {
        let mut all = Vec::new();
        loop {
            let page: Page<T> = self.api.request(action, names, &json!({ "offset": all.len() }))?;
            let is_empty = page.items.is_empty();
            all.extend(page.items);
            if is_empty || all.len() >= page.total {
                all.sort_by(|a, b| name_of(a).cmp(name_of(b)));
                all.dedup_by(|a, b| name_of(a) == name_of(b));
                return Ok(all);
            }
        }
    }
}
