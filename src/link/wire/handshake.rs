//! The JSON of a link's `INFO` and `CONNECT`. A field that is empty, false or 0 is not sent.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::Fault;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Info {
    pub(crate) server_id: String,
    pub(crate) server_name: String,
    pub(crate) version: String,
    pub(crate) cluster: String,
    pub(crate) host: String,
    pub(crate) port: u16,
    /// In gossip, the URL at which to dial this server.
    pub(crate) ip: String,
    pub(crate) domain: String,
    pub(crate) proto: u32,
    /// A leaf hangs up on a hub that gives none.
    pub(crate) client_id: u64,
    pub(crate) max_payload: u64,
    pub(crate) headers: bool,
    pub(crate) lnoc: bool,
    pub(crate) lnocu: bool,
    /// It takes queue interest under `$LC.match`.
    pub(crate) labelcast_patterns: bool,
    /// The largest message that its links take. A server that gives it also reads requesters.
    pub(crate) labelcast_link_payload: usize,
    /// It takes positions and notices, and resumes.
    pub(crate) labelcast_positions: bool,
    /// The keys of the sequenced feeds that it reads.
    pub(crate) labelcast_feeds: Vec<u32>,
    /// And of those that it numbers itself.
    pub(crate) labelcast_other_feeds: Vec<u32>,
    /// When it started, in microseconds since 1970.
    pub(crate) labelcast_started: u64,
    /// It is a nats-server with JetStream.
    pub(crate) jetstream: bool,
    pub(crate) auth_required: bool,
    pub(crate) tls_required: bool,
    pub(crate) tls_verify: bool,
    pub(crate) tls_available: bool,
    /// The hub will answer `CONNECT` with a second `INFO`, which has `connect_info`.
    pub(crate) info_on_connect: bool,
    pub(crate) connect_info: bool,
    /// Lame duck mode.
    pub(crate) ldm: bool,
    /// Marks a route that is pinned to one account.
    pub(crate) route_account: String,
    pub(crate) connect_urls: Vec<String>,
    /// A leaf hangs up on a hub that has no such list. An empty one will do, and is sent.
    pub(crate) leafnode_urls: Option<Vec<String>>,
    /// Fields that mean nothing here, but must survive being passed on as gossip.
    #[serde(flatten)]
    pub(crate) other: Map<String, Value>,
}

impl Info {
    pub(crate) fn parse(json: &[u8]) -> Result<Self, Fault> {
        from_object(json)
    }

    /// Takes what a server may change in a later `INFO`.
    pub(crate) fn update(&mut self, later: Self) {
        (self.connect_urls, self.ldm) = (later.connect_urls, later.ldm);
        self.leafnode_urls = later.leafnode_urls.or(self.leafnode_urls.take());
    }

    pub(crate) fn line(&self) -> Vec<u8> {
        let mut json = without_defaults(self);
        json.extend(self.leafnode_urls.clone().map(|urls| ("leafnode_urls".into(), urls.into())));
        format!("INFO {}\r\n", Value::Object(json)).into_bytes()
    }
}

/// It holds secrets, and so has no `Debug`.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Connect {
    pub(crate) server_id: String,
    /// A route's server ID, or a leaf's server name.
    pub(crate) name: String,
    pub(crate) cluster: String,
    pub(crate) remote_account: String,
    /// Only a client has one.
    pub(crate) lang: String,
    pub(crate) version: String,
    pub(crate) user: String,
    pub(crate) pass: String,
    pub(crate) auth_token: String,
    pub(crate) headers: bool,
    pub(crate) lnoc: bool,
    /// A leaf's, in place of those in an `INFO`.
    pub(crate) labelcast_patterns: bool,
    pub(crate) labelcast_link_payload: usize,
    pub(crate) labelcast_positions: bool,
    pub(crate) labelcast_feeds: Vec<u32>,
    pub(crate) labelcast_other_feeds: Vec<u32>,
    pub(crate) tls_required: bool,
    /// The leaf does not want the interest of other leaves.
    pub(crate) isolate: bool,
}

impl Connect {
    pub(crate) fn parse(json: &[u8]) -> Result<Self, Fault> {
        from_object(json)
    }

    pub(crate) fn line(&self) -> Vec<u8> {
        let mut json = without_defaults(self);
        json.extend(["verbose", "pedantic"].map(|key| (key.into(), false.into())));
        format!("CONNECT {}\r\n", Value::Object(json)).into_bytes()
    }
}

/// A null is the same as an absent field.
fn from_object<T: DeserializeOwned>(json: &[u8]) -> Result<T, Fault> {
    let mut fields: Map<_, _> = serde_json::from_slice(json).map_err(|_| Fault::BadJson)?;
    fields.retain(|_, value| !value.is_null());
    T::deserialize(fields).map_err(|_| Fault::BadJson)
}

fn without_defaults(fields: &impl Serialize) -> Map<String, Value> {
    let Value::Object(mut json) = serde_json::json!(fields) else { unreachable!("it is a struct") };
    json.retain(|_, value| match value {
        Value::Null => false,
        Value::Bool(is_set) => *is_set,
        Value::Number(number) => number.as_u64() != Some(0),
        Value::String(text) => !text.is_empty(),
        Value::Array(items) => !items.is_empty(),
        Value::Object(_) => true,
    });
    json
}
