//! The HTTP client of a server's monitor.

use std::fmt;
use std::net::{Ipv6Addr, SocketAddr};
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;
use ureq::{Agent, Error};

const DEFAULT_PORT: u16 = 8222;
const SILENCE_MAX: Duration = Duration::from_secs(3);
const RESPONSE_BYTES_MAX: u64 = 16 << 20;
const REFUSAL_BYTES_MAX: usize = 2048;

/// `http://HOST:PORT`, in which the scheme and the port are optional.
#[derive(Clone, Debug)]
pub struct MonitorUrl {
    /// `HOST:PORT`, with an IPv6 address in brackets.
    authority: String,
}

impl MonitorUrl {
    /// Fetches a route, such as `/varz`, and parses its JSON.
    pub fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        let cause = match self.fetch(path) {
            Ok((200, body)) => match serde_json::from_slice(&body) {
                Ok(value) => return Ok(value),
                Err(cause) => cause.to_string(),
            },
            // A monitor says why in a line.
            Ok((400 | 403, body)) if body.len() <= REFUSAL_BYTES_MAX && !body.starts_with(b"<") => {
                bail!("{self} refused: {}", String::from_utf8_lossy(&body).trim_end())
            }
            Ok((status, _)) => format!("the status is {status}"),
            Err(Error::Protocol(_)) => "the answer is not HTTP".to_owned(),
            Err(Error::Io(cause)) => return Err(self.no_answer(cause)),
            Err(Error::Timeout(_)) => return Err(self.no_answer("timed out")),
            Err(cause) => cause.to_string(),
        };
        bail!("cannot read {self}{path}: {cause}; give a labelcast server's --monitor address")
    }

    fn fetch(&self, path: &str) -> Result<(u16, Vec<u8>), Error> {
        // Only the address that the user named is contacted: no proxy, and no redirect.
        let config = Agent::config_builder()
            .proxy(None)
            .max_redirects(0)
            .http_status_as_error(false)
            .timeout_connect(Some(SILENCE_MAX))
            .timeout_per_read(Some(SILENCE_MAX));
        let mut response = config.build().new_agent().get(format!("{self}{path}")).call()?;
        let body = response.body_mut().with_config().limit(RESPONSE_BYTES_MAX).read_to_vec()?;
        Ok((response.status().as_u16(), body))
    }

    fn no_answer(&self, cause: impl fmt::Display) -> anyhow::Error {
        anyhow!("no answer from {self}: {cause}; is the server running with --monitor?")
    }
}

impl From<SocketAddr> for MonitorUrl {
    fn from(address: SocketAddr) -> Self {
        Self { authority: address.to_string() }
    }
}

impl FromStr for MonitorUrl {
    type Err = String;

    fn from_str(url: &str) -> Result<Self, String> {
        let authority = match url.split_once("://") {
            None => url,
            Some(("http", rest)) => rest.strip_suffix('/').unwrap_or(rest),
            Some((scheme, _)) => return Err(format!("unknown scheme {scheme}://; use http://")),
        };
        let (host, port) = match authority.rsplit_once(':') {
            Some((host, port)) if !authority.ends_with(']') => (host, port.parse().ok()),
            _ => (authority, Some(DEFAULT_PORT)),
        };
        match port {
            Some(port) if is_host(host) => Ok(Self { authority: format!("{host}:{port}") }),
            _ => Err("expected http://HOST:PORT, with an IPv6 address in brackets".to_owned()),
        }
    }
}

/// A text as the value of a parameter.
pub fn encode(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

fn is_host(text: &str) -> bool {
    let fits_a_name = |byte: u8| byte.is_ascii_alphanumeric() || b".-_".contains(&byte);
    match text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        Some(address) => address.parse::<Ipv6Addr>().is_ok(),
        None => !text.is_empty() && text.bytes().all(fits_a_name),
    }
}

impl fmt::Display for MonitorUrl {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "http://{}", self.authority)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_scheme_and_the_port_are_optional() {
        for (given, meant) in [
            ("localhost", "http://localhost:8222"),
            ("http://127.0.0.1:9/", "http://127.0.0.1:9"),
            ("[::1]", "http://[::1]:8222"),
        ] {
            assert_eq!(given.parse::<MonitorUrl>().unwrap().to_string(), meant);
        }
        for given in ["", "::1", "a:b", "nats://a", "http://a/varz", "a\r\nb:1"] {
            assert!(given.parse::<MonitorUrl>().is_err(), "{given}");
        }
    }
}
