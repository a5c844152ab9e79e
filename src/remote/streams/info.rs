//! What the JetStream API says of streams and consumers.
//!
//! Each type serializes as the API's JSON, and keeps the keys that it has no field for.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Map, Value};

use super::StreamError;
use crate::nats::jetstream::POSITIONS_KEY;
use crate::nats::time::parse_timestamp;

/// A stream's settings. Past a limit its oldest messages go; `None` is no limit, and zero is
/// refused.
///
/// ```
/// let mut config = labelcast::remote::StreamConfig::new("PRICES", ["px.>"]);
/// config.max_messages_per_subject = Some(1);
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct StreamConfig {
    /// Without white space, or any of `. * > / \`.
    pub name: String,
    /// What it records, as NATS subjects.
    pub subjects: Vec<String>,
    /// Where it keeps that.
    pub storage: Storage,
    /// The most messages.
    #[serde(rename = "max_msgs", with = "limit")]
    pub max_messages: Option<u64>,
    /// The most messages of each subject.
    #[serde(rename = "max_msgs_per_subject", with = "limit")]
    pub max_messages_per_subject: Option<u64>,
    /// The most bytes.
    #[serde(with = "limit")]
    pub max_bytes: Option<u64>,
    /// How long a message is kept.
    #[serde(with = "nanoseconds")]
    pub max_age: Option<Duration>,
    /// It answers no publish, and so leaves requests to their services. Recording `>` needs this.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub no_ack: bool,
    #[serde(flatten)]
    other: Map<String, Value>,
}

impl StreamConfig {
    /// A stream in files, without limits.
    pub fn new(name: &str, subjects: impl IntoIterator<Item: Into<String>>) -> Self {
        let subjects = subjects.into_iter().map(Into::into).collect();
        Self { name: name.to_owned(), subjects, ..Self::default() }
    }

    /// Whether a message from a feed is stored with the headers `LC-Position` and `LC-Time`. Only
    /// labelcast does so.
    pub fn keeps_positions(&self) -> bool {
        self.other.get("metadata").is_some_and(|metadata| metadata[POSITIONS_KEY] == "on")
    }

    /// Sets [`keeps_positions`](Self::keeps_positions), which is part of the stream's metadata.
    pub fn set_keeps_positions(&mut self, is_on: bool) {
        if is_on != self.keeps_positions() {
            let mut metadata =
                self.other.remove("metadata").filter(Value::is_object).unwrap_or_default();
            metadata[POSITIONS_KEY] = if is_on { "on" } else { "off" }.into();
            self.other.insert("metadata".to_owned(), metadata);
        }
    }

    /// The API would read a zero as no limit at all.
    pub(crate) fn check_limits(&self) -> Result<(), StreamError> {
        let zeros = [
            ("max_messages", self.max_messages == Some(0)),
            ("max_messages_per_subject", self.max_messages_per_subject == Some(0)),
            ("max_bytes", self.max_bytes == Some(0)),
            ("max_age", self.max_age == Some(Duration::ZERO)),
        ];
        zeros.into_iter().find(|&(_, is_zero)| is_zero).map_or(Ok(()), |(name, _)| {
            Err(StreamError::Invalid(format!("{name} is zero; give more, or None for no limit")))
        })
    }
}

/// Where a stream keeps its messages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Storage {
    /// They outlive the server.
    #[default]
    File,
    /// They end with the server.
    Memory,
}

/// A stream at one moment.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StreamInfo {
    /// Its settings.
    pub config: StreamConfig,
    /// Its contents.
    pub state: StreamState,
    /// How many subjects matched when the last page of them was made; zero unless asked for.
    #[serde(rename = "total", default)]
    pub matching_subjects: u64,
    #[serde(flatten)]
    pub(super) other: Map<String, Value>,
}

/// What a stream holds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct StreamState {
    /// How many messages.
    pub messages: u64,
    /// Their size as stored.
    pub bytes: u64,
    /// The oldest one's sequence number.
    #[serde(rename = "first_seq")]
    pub first_sequence: u64,
    /// Times stay as the server spelt them, so that the JSON does.
    first_ts: String,
    /// The last sequence number given out.
    #[serde(rename = "last_seq")]
    pub last_sequence: u64,
    last_ts: String,
    /// How many different subjects the messages have.
    #[serde(rename = "num_subjects")]
    pub subject_count: u64,
    /// How many consumers, durable or not.
    pub consumer_count: u64,
    /// How many messages it has ever failed to record. Its sequences have no gap where they were.
    /// Only labelcast counts them.
    #[serde(skip_serializing_if = "is_zero")]
    pub missed: u64,
    /// Its disk fails or is full, or a consumer has stopped at damage; the server's log says which.
    /// Only labelcast reports it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub failing: bool,
    /// Each subject's count of messages, from [`Streams::subjects`](super::Streams::subjects).
    #[serde(skip_serializing_if = "BTreeMap::is_empty", deserialize_with = "or_empty")]
    pub subjects: BTreeMap<String, u64>,
    #[serde(flatten)]
    other: Map<String, Value>,
}

impl StreamState {
    /// When the oldest message was stored, if there is one.
    pub fn first_time(&self) -> Option<SystemTime> {
        time(&self.first_ts).filter(|_| self.messages > 0)
    }

    /// When the last sequence number was given out, if the server knows.
    pub fn last_time(&self) -> Option<SystemTime> {
        time(&self.last_ts)
    }
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

fn time(text: &str) -> Option<SystemTime> {
    let nanos = parse_timestamp(text).filter(|nanos| *nanos > 0)?;
    Some(SystemTime::UNIX_EPOCH + Duration::from_nanos(nanos))
}

/// A consumer at one moment.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ConsumerInfo {
    /// Its name within the stream.
    pub name: String,
    /// Messages that it has yet to deliver.
    #[serde(rename = "num_pending", default)]
    pub pending: u64,
    /// Messages that it has delivered, and that await acknowledgement.
    #[serde(rename = "num_ack_pending", default)]
    pub unacknowledged: u64,
    #[serde(default)]
    pub(super) created: String,
    #[serde(default)]
    pub(super) push_bound: bool,
    config: Map<String, Value>,
    #[serde(flatten)]
    other: Map<String, Value>,
}

impl ConsumerInfo {
    /// The subjects that it delivers. With none, it delivers the whole stream.
    pub fn filters(&self) -> Vec<String> {
        let several = self.config.get("filter_subjects").and_then(Value::as_array);
        let several = several.into_iter().flatten().filter_map(Value::as_str);
        let all = self.text("filter_subject").into_iter().chain(several);
        all.filter(|filter| !filter.is_empty()).map(str::to_owned).collect()
    }

    /// Whether it sends without being asked, as opposed to answering pulls.
    pub fn is_push(&self) -> bool {
        self.text("deliver_subject").is_some()
    }

    /// A setting, unless it is absent or empty.
    pub(super) fn text(&self, key: &str) -> Option<&str> {
        self.config.get(key)?.as_str().filter(|text| !text.is_empty())
    }

    /// A setting, unless it is absent, zero or negative.
    pub(super) fn limit(&self, key: &str) -> Option<u64> {
        self.config.get(key)?.as_u64().filter(|limit| *limit > 0)
    }
}

/// Go writes an empty collection as `null`.
pub(super) fn or_empty<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    from: D,
) -> Result<T, D::Error> {
    Option::deserialize(from).map(Option::unwrap_or_default)
}

mod limit {
    use super::*;

    pub fn serialize<S: Serializer>(limit: &Option<u64>, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_i64(limit.map_or(-1, |limit| limit.try_into().unwrap_or(i64::MAX)))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Option<u64>, D::Error> {
        Ok(u64::try_from(i64::deserialize(from)?).ok().filter(|limit| *limit > 0))
    }
}

mod nanoseconds {
    use super::*;

    pub fn serialize<S: Serializer>(time: &Option<Duration>, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_i64(time.map_or(0, |time| time.as_nanos().try_into().unwrap_or(i64::MAX)))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Duration>, D::Error> {
        Ok(limit::deserialize(from)?.map(Duration::from_nanos))
    }
}
