//! The value of `--monitor`, and the requests made to it.

use std::fmt;
use std::io::{self, Read, Write};
use std::net::{Ipv6Addr, TcpStream, ToSocketAddrs};
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use serde::de::DeserializeOwned;

const DEFAULT_PORT: u16 = 8222;
const SILENCE_MAX: Duration = Duration::from_secs(3);
const RESPONSE_BYTES_MAX: u64 = 16 << 20;

/// `http://HOST:PORT`, in which the scheme and the port are optional.
#[derive(Clone, Debug)]
pub struct MonitorUrl {
    /// `HOST:PORT`, with an IPv6 address in brackets.
    authority: String,
}

impl MonitorUrl {
    pub fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        let response = self.exchange(path).map_err(|cause| {
            anyhow!("no answer from {self}: {cause}; is the server running with --monitor?")
        })?;
        decode(&response).map_err(|cause| {
            anyhow!(
                "cannot read {self}{path}: {cause}; give a labelcast server's --monitor address"
            )
        })
    }

    fn exchange(&self, path: &str) -> io::Result<Vec<u8>> {
        let mut stream = self.connect()?;
        stream.set_read_timeout(Some(SILENCE_MAX))?;
        let request = format!("GET {path} HTTP/1.0\r\nHost: {}\r\n\r\n", self.authority);
        stream.write_all(request.as_bytes())?;
        let mut response = Vec::new();
        match stream.take(RESPONSE_BYTES_MAX).read_to_end(&mut response) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                Err(io::ErrorKind::TimedOut.into())
            }
            // A port that speaks something else may greet us and then reset the connection.
            Err(error) if response.is_empty() => Err(error),
            _ => Ok(response),
        }
    }

    fn connect(&self) -> io::Result<TcpStream> {
        let mut outcome = Err(io::ErrorKind::AddrNotAvailable.into());
        for address in self.authority.to_socket_addrs()? {
            outcome = outcome.or_else(|_| TcpStream::connect_timeout(&address, SILENCE_MAX));
        }
        outcome
    }
}

fn decode<T: DeserializeOwned>(response: &[u8]) -> Result<T> {
    let mut headers = [httparse::EMPTY_HEADER; 64];
    let mut head = httparse::Response::new(&mut headers);
    let Ok(httparse::Status::Complete(head_bytes)) = head.parse(response) else {
        bail!("the answer is not HTTP");
    };
    match head.code.unwrap_or_default() {
        200 => Ok(serde_json::from_slice(&response[head_bytes..])?),
        status => bail!("the status is {status}"),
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
