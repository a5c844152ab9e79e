//! Reading requests as nats-server does, and writing answers.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::error::{Error, Result};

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
        match keys.iter().find(|&&key| self.0.get(key).is_some_and(is_set)) {
            Some(key) => Err(error(format!("labelcast does not support {key}; leave it out"))),
            None => Ok(()),
        }
    }

    pub(super) fn read<T: DeserializeOwned>(self) -> Result<T> {
        serde_json::from_value(Value::Object(self.0)).map_err(invalid)
    }
}

fn is_set(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::Bool(flag) => *flag,
        Value::Number(number) => number.as_f64() != Some(0.0),
        Value::String(text) => !matches!(text.as_str(), "" | "none" | "default"),
        Value::Array(items) => !items.is_empty(),
        Value::Object(members) => members.values().any(is_set),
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
