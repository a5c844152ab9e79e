//! A stream's settings.

use std::collections::BTreeMap;
use std::iter::zip;

use serde::{Deserialize, Serialize};

use super::error::{Error, Result, check_all};
use super::json::{Object, excerpt, is_default};
use super::store::{Limits, Storage};
use super::subject;
use super::time::duration;
use crate::nats::jetstream::{POSITIONS_KEY, is_name};

const DUPLICATE_WINDOW_NANOS: i64 = 120_000_000_000;

// These limits apply to consumers too.
pub(super) const DESCRIPTION_BYTES_MAX: usize = 4096;
pub(super) const DESCRIPTION_RULE: &str = "a description has at most 4096 bytes";
pub(super) const METADATA_RULE: &str = "metadata has at most 128 KiB of keys and values";

pub(super) fn is_too_much_metadata(metadata: &BTreeMap<String, String>) -> bool {
    metadata.iter().map(|(key, value)| key.len() + value.len()).sum::<usize>() > 128 << 10
}

const UNSUPPORTED: &[&str] = &[
    "allow_atomic",
    "allow_batched",
    "allow_msg_counter",
    "allow_msg_schedules",
    "compression",
    "consumer_limits",
    "first_seq",
    "mirror",
    "mirror_direct",
    "persist_mode",
    "placement",
    "republish",
    "sources",
    "subject_delete_marker_ttl",
    "subject_transform",
    "template_owner",
];

/// A limit of -1 is none. Durations are nanoseconds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Config {
    pub(super) name: String,
    #[serde(skip_serializing_if = "is_default")]
    description: String,
    pub(super) subjects: Vec<String>,
    pub(super) retention: Retention,
    pub(super) max_consumers: i64,
    max_msgs: i64,
    max_bytes: i64,
    max_age: i64,
    max_msgs_per_subject: i64,
    pub(super) max_msg_size: i32,
    discard: Discard,
    #[serde(skip_serializing_if = "is_default")]
    discard_new_per_subject: bool,
    pub(super) storage: Storage,
    num_replicas: i64,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) no_ack: bool,
    pub(super) duplicate_window: i64,
    pub(super) allow_direct: bool,
    pub(super) sealed: bool,
    pub(super) deny_delete: bool,
    pub(super) deny_purge: bool,
    pub(super) allow_rollup_hdrs: bool,
    #[serde(skip_serializing_if = "is_default")]
    metadata: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Retention {
    #[default]
    Limits,
    /// A message goes once it is acknowledged.
    WorkQueue,
    Interest,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Discard {
    #[default]
    Old,
    New,
}

impl Config {
    /// Reads a request about the stream `name`, fills in the defaults, and checks it.
    pub(super) fn parse(name: &str, body: &[u8]) -> Result<Self> {
        let object = Object::parse(body)?;
        object.refuse(UNSUPPORTED, Error::bad_stream)?;
        // nats-py asks for this with every key-value bucket. A publish that uses it is refused.
        if !name.starts_with("KV_") {
            object.refuse(&["allow_msg_ttl"], Error::bad_stream)?;
        }
        let mut config: Self = object.read()?;
        if config.name != name {
            return Err(Error::NAME_MISMATCH);
        }
        if !is_name(name) {
            let (code, err_code) =
                if name.contains(['/', '\\']) { (400, 10128) } else { (500, 10052) };
            return Err(Error::new(code, err_code, subject::NAME_RULE));
        }
        config.apply_defaults();
        config.check()?;
        config.check_subjects()?;
        if config.sealed {
            config.seal();
        }
        Ok(config)
    }

    pub(super) fn limits(&self) -> Limits {
        let limit = |value: i64| u64::try_from(value).ok();
        Limits {
            max_messages: limit(self.max_msgs),
            max_bytes: limit(self.max_bytes),
            max_age: duration(self.max_age),
            max_per_subject: limit(self.max_msgs_per_subject),
            discard_new: self.discard == Discard::New,
            discard_new_per_subject: self.discard_new_per_subject,
        }
    }

    /// Whether each message from a feed is stored with `LC-Position` and `LC-Time`.
    pub(super) fn keeps_positions(&self) -> bool {
        self.metadata.get(POSITIONS_KEY).is_some_and(|value| value == "on")
    }

    /// Whether it is a key-value bucket or an object store.
    pub(super) fn is_bucket(&self) -> bool {
        self.subjects.iter().all(|it| it.starts_with("$KV.") || it.starts_with("$O."))
    }

    /// The settings as answers give them, with those that clients expect and that never vary.
    pub(super) fn describe(&self) -> serde_json::Value {
        let mut config = serde_json::json!(self);
        config["compression"] = "none".into();
        config["mirror_direct"] = false.into();
        config["consumer_limits"] = serde_json::json!({});
        config
    }

    pub(super) fn check_update(&self, new: &Self) -> Result<()> {
        let counts = |it: Limits| {
            [it.max_messages, it.max_bytes, it.max_per_subject].map(|max| max.unwrap_or(u64::MAX))
        };
        let is_lower = zip(counts(new.limits()), counts(self.limits())).any(|(new, old)| new < old);
        let changes = [
            (self.storage != new.storage, "change storage type"),
            (self.retention != new.retention, "change retention policy"),
            (self.max_consumers != new.max_consumers, "change max_consumers"),
            (self.sealed && !new.sealed, "unseal a sealed stream"),
            (self.sealed && is_lower, "lower the limits of a sealed stream"),
            (self.deny_delete && !new.deny_delete, "cancel deny_delete"),
            (self.deny_purge && !new.deny_purge, "cancel deny_purge"),
        ];
        check_all(changes).map_err(|what| {
            Error::bad_stream(format!("stream configuration update can not {what}"))
        })
    }

    fn apply_defaults(&mut self) {
        if self.subjects.is_empty() {
            self.subjects.push(self.name.clone());
        }
        let Self { max_consumers, max_msgs, max_bytes, max_msgs_per_subject, .. } = self;
        for limit in [max_consumers, max_msgs, max_bytes, max_msgs_per_subject] {
            *limit = if *limit > 0 { *limit } else { -1 };
        }
        if self.max_msg_size <= 0 {
            self.max_msg_size = -1;
        }
        if self.max_age == -1 {
            self.max_age = 0;
        }
        if self.num_replicas == 0 {
            self.num_replicas = 1;
        }
        if self.duplicate_window == 0 {
            self.duplicate_window = match self.max_age {
                1..DUPLICATE_WINDOW_NANOS => self.max_age,
                _ => DUPLICATE_WINDOW_NANOS,
            };
        }
    }

    /// Turns off what would remove a message, as nats-server does.
    fn seal(&mut self) {
        (self.max_age, self.discard) = (0, Discard::New);
        (self.deny_delete, self.deny_purge, self.allow_rollup_hdrs) = (true, true, false);
    }

    fn check(&self) -> Result<()> {
        if self.num_replicas != 1 {
            let text = "labelcast keeps one copy of a stream; set num_replicas to 1";
            return Err(Error::fixed(500, 10074, text));
        }
        let faults = [
            (
                self.retention == Retention::Interest,
                "labelcast does not support interest retention; use limits or workqueue",
            ),
            (
                self.max_age != 0 && self.max_age < 100_000_000,
                "max_age must be 0 or at least 100ms, which the API writes as 100000000",
            ),
            (self.description.len() > DESCRIPTION_BYTES_MAX, DESCRIPTION_RULE),
            (is_too_much_metadata(&self.metadata), METADATA_RULE),
            (
                self.metadata.get(POSITIONS_KEY).is_some_and(|it| it != "on" && it != "off"),
                r#"the metadata labelcast.positions has an unknown value; give "on" or "off""#,
            ),
            (self.duplicate_window < 0, "duplicate_window cannot be negative"),
            (
                self.max_age > 0 && self.duplicate_window > self.max_age,
                "duplicate_window cannot be longer than max_age",
            ),
            (
                self.discard_new_per_subject
                    && (self.discard != Discard::New || self.max_msgs_per_subject < 0),
                "discard_new_per_subject needs discard new and max_msgs_per_subject",
            ),
            (
                self.allow_rollup_hdrs && self.deny_purge,
                "a rollup is a purge, so allow_rollup_hdrs cannot go with deny_purge",
            ),
        ];
        check_all(faults).map_err(Error::bad_stream)
    }

    fn check_subjects(&self) -> Result<()> {
        let refuse = |text: String| Err(Error::bad_stream(text));
        if self.subjects.len() > subject::LIST_MAX {
            let limit = subject::LIST_MAX;
            return refuse(format!("a stream has at most {limit} subjects; use wildcards"));
        }
        for subject in &self.subjects {
            let shown = excerpt(subject);
            if !subject::is_valid(subject) {
                return refuse(format!("invalid subject {shown:?}"));
            }
            if subject::is_reserved(subject.as_bytes()) {
                return refuse(format!(
                    "subject {shown:?} is under $JS or $LC, which are the server's own"
                ));
            }
            if subject == ">" && !self.no_ack {
                return refuse(
                    "capturing all subjects requires no-ack to be true, \
                     or the stream would answer every request"
                        .to_owned(),
                );
            }
        }
        subject::overlapping(&self.subjects).map_or(Ok(()), |(a, b)| {
            refuse(format!("subject {:?} overlaps with {:?}", excerpt(a), excerpt(b)))
        })
    }
}
