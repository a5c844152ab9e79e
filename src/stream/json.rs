//! Reading requests as nats-server does, and writing answers.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::error::{Error, Result};
use crate::nats::time::parse_timestamp;

/// A request's members, less those that are null.
pub(super) struct Object(Map<String, Value>);

impl Object {
    /// An empty body is an empty object.
    pub(super) fn parse(body: &[u8]) -> Result<Self> {
        match body.trim_ascii() {
            b"" => Ok(Self(Map::new())),
            text => Ok(Self::new(serde_json::from_slice(text).map_err(invalid)?)),
        }
    }

    pub(super) fn new(members: Option<Map<String, Value>>) -> Self {
        let mut members = members.unwrap_or_default();
        members.retain(|_, value| !value.is_null());
        Self(members)
    }

    /// Names the first of `keys` that asks for anything. Clients send many that are switched off.
    pub(super) fn refuse(&self, keys: &[&str], error: fn(String) -> Error) -> Result<()> {
        match keys.iter().find(|&&key| self.0.get(key).is_some_and(|it| is_set(key, it))) {
            Some(key) => Err(error(format!("labelcast does not support {key}; leave it out"))),
            None => Ok(()),
        }
    }

    /// Drops a time that is not after `limit`, in nanoseconds since 1970.
    pub(super) fn drop_time_until(&mut self, key: &str, limit: u64) {
        let time = self.0.get(key).and_then(Value::as_str).and_then(parse_timestamp);
        if time.is_some_and(|time| time <= limit) {
            self.0.remove(key);
        }
    }

    pub(super) fn read<T: DeserializeOwned>(self) -> Result<T> {
        serde_json::from_value(Value::Object(self.0)).map_err(invalid)
    }
}

/// Whether a value asks for anything that leaving its key out would not.
fn is_set(key: &str, value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::Bool(flag) => *flag,
        // A limit of -1 is none, and every stream begins at 1.
        Value::Number(number) => number.as_f64() > Some(if key == "first_seq" { 1.0 } else { 0.0 }),
        Value::String(text) => !text.is_empty() && !is_neutral(key, text),
        Value::Array(items) => items.iter().any(|item| is_set(key, item)),
        Value::Object(members) => members.iter().any(|(key, member)| is_set(key, member)),
    }
}

/// Whether a text means "off". That depends on the key: a stream may well be called `default`.
fn is_neutral(key: &str, text: &str) -> bool {
    match key {
        "compression" | "persist_mode" | "priority_policy" => matches!(text, "none" | "default"),
        "sample_freq" => text.trim_end_matches('%').parse() == Ok(0),
        // Go writes a time that is not set as the year 1.
        "pause_until" | "up_to_time" => parse_timestamp(text) == Some(0),
        _ => false,
    }
}

fn invalid(error: serde_json::Error) -> Error {
    let cause = error.to_string();
    Error::new(400, 10025, format!("invalid JSON: {}", excerpt(&cause)))
}

/// As much of a client's text as an error should repeat.
pub(super) fn excerpt(text: &str) -> &str {
    &text[..text.floor_char_boundary(256)]
}

pub(super) fn encode(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("every key is a string")
}

/// For settings that answers leave out unless they are set.
pub(super) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
