//! The JSON of `INFO` and `CONNECT`.

use std::net::IpAddr;
use std::ops::Not;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Violation;

/// Clients switch features on by the version in `INFO`, so it names the nats-server whose
/// protocol we speak, not labelcast's own release.
pub(crate) const COMPATIBLE_VERSION: &str = "2.10.27";

#[derive(Serialize)]
pub(crate) struct Info<'a> {
    pub(crate) server_id: &'a str,
    pub(crate) server_name: &'a str,
    pub(crate) host: IpAddr,
    pub(crate) port: u16,
    pub(crate) max_payload: usize,
    pub(crate) client_id: u64,
    pub(crate) client_ip: IpAddr,
    #[serde(skip_serializing_if = "Not::not")]
    pub(crate) jetstream: bool,
    #[serde(skip_serializing_if = "Not::not")]
    pub(crate) auth_required: bool,
    #[serde(skip_serializing_if = "Not::not")]
    pub(crate) tls_required: bool,
    /// The client must present a certificate.
    #[serde(skip_serializing_if = "Not::not")]
    pub(crate) tls_verify: bool,
    /// Lame duck mode: the server is about to close its connections.
    #[serde(skip_serializing_if = "Not::not")]
    pub(crate) ldm: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) cluster: Option<&'a str>,
    /// Where a client can reach the cluster's members.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) connect_urls: Vec<String>,
}

impl Info<'_> {
    pub(crate) fn line(&self) -> Vec<u8> {
        let mut json = serde_json::json!(self);
        json["version"] = COMPATIBLE_VERSION.into();
        json["labelcast"] = env!("CARGO_PKG_VERSION").into();
        json["labelcast_resumes"] = true.into();
        json["proto"] = 1.into();
        json["headers"] = true.into();
        // These mean nothing here, but nats-server always sends them, and a library may count on it.
        json["go"] = "none".into();
        json["xkey"] = "".into();
        // The level of the JetStream API in the compatible version.
        json["api_lvl"] = 0.into();
        format!("INFO {json}\r\n").into_bytes()
    }
}

/// Who a client says that it is. It holds secrets, and so has no `Debug`.
#[derive(Default, Deserialize)]
pub(crate) struct Hello {
    pub(crate) name: Option<String>,
    pub(crate) lang: Option<String>,
    pub(crate) version: Option<String>,
    /// 1 if it takes an `INFO` at any time.
    pub(crate) protocol: Option<i64>,
    pub(crate) user: Option<String>,
    pub(crate) pass: Option<String>,
    pub(crate) auth_token: Option<String>,
    /// It will read shared memory, which only a local client can.
    pub(crate) labelcast_shm: Option<bool>,
}

impl Hello {
    pub(crate) fn parse(json: &[u8]) -> Result<Self, Violation> {
        from_object(json)
    }
}

/// By way of a map, so that an array is refused and the last of a repeated key counts.
fn from_object<T: DeserializeOwned>(json: &[u8]) -> Result<T, Violation> {
    serde_json::from_slice::<serde_json::Map<_, _>>(json)
        .and_then(T::deserialize)
        .map_err(|_| Violation::BadConnect)
}

/// What a client has asked for. Until its `CONNECT`, it has the defaults.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ConnectOptions {
    pub(crate) verbose: bool,
    pub(crate) pedantic: bool,
    pub(crate) echo: bool,
    pub(crate) headers: bool,
    pub(crate) no_responders: bool,
}

/// A null is the same as an absent field, and unknown fields are ignored.
#[derive(Default, Deserialize)]
struct Fields {
    verbose: Option<bool>,
    pedantic: Option<bool>,
    echo: Option<bool>,
    headers: Option<bool>,
    no_responders: Option<bool>,
    protocol: Option<i64>,
}

impl ConnectOptions {
    pub(crate) fn parse(json: &[u8]) -> Result<Self, Violation> {
        let fields: Fields = from_object(json)?;
        if !matches!(fields.protocol, None | Some(0 | 1)) {
            return Err(Violation::BadProtocol);
        }
        let options = Self::from(fields);
        if options.no_responders && !options.headers {
            return Err(Violation::NoRespondersWithoutHeaders);
        }
        Ok(options)
    }
}

impl From<Fields> for ConnectOptions {
    fn from(fields: Fields) -> Self {
        Self {
            verbose: fields.verbose.unwrap_or(true),
            pedantic: fields.pedantic.unwrap_or(true),
            echo: fields.echo.unwrap_or(true),
            headers: fields.headers.unwrap_or(false),
            no_responders: fields.no_responders.unwrap_or(false),
        }
    }
}

impl Default for ConnectOptions {
    fn default() -> Self {
        Fields::default().into()
    }
}
