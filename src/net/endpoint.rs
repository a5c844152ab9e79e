//! All that it takes to reach a server.

use std::ffi::OsString;
use std::fmt;
use std::net::{Ipv6Addr, SocketAddr};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use percent_encoding::percent_decode_str;

#[cfg(feature = "tls")]
use super::tls::{Authorities, Trust};

const CLIENT_PORT: u16 = 4222;
pub(crate) const ROUTE_PORT: u16 = 6222;
pub(crate) const LEAF_PORT: u16 = 7422;

/// A server, and how each side proves who it is. Neither `Display` nor `Debug` shows a secret.
///
/// It parses from `[SCHEME://][TOKEN@ | USER:PASSWORD@]HOST[:PORT]`, with the credentials
/// percent-encoded. The schemes are `nats`, `tls`, `nats-route` and `nats-leaf`, and for a client
/// also `ws` and `wss`. Whether TLS begins before the server's `INFO` or after it is up to the server.
///
/// `shm://[TOKEN@ | USER:PASSWORD@]PATH` names the [`local_listen`](crate::Config::local_listen) of a
/// server on this host, whose messages are then read from shared memory. It never uses TLS.
///
/// ```
/// use labelcast::remote::Endpoint;
///
/// let server: Endpoint = "tls://ann:secret@example.com".parse()?;
/// assert_eq!(server.to_string(), "tls://example.com:4222");
/// # Ok::<(), labelcast::remote::EndpointError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Endpoint {
    /// A name or an address, without brackets.
    pub(crate) host: String,
    pub(crate) port: u16,
    /// A Unix socket, in place of those two.
    pub(crate) path: Option<PathBuf>,
    pub(crate) requires_tls: bool,
    pub(crate) is_websocket: bool,
    credentials: Credentials,
    #[cfg(feature = "tls")]
    trust: Trust,
}

/// What a client tells a server to be admitted. `Debug` shows only the kind.
#[derive(Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Credentials {
    /// Nothing.
    #[default]
    None,
    /// A secret that all clients share.
    Token(String),
    /// An account of one's own.
    User {
        /// The user's name.
        name: String,
        /// The password itself, not its hash.
        password: String,
    },
}

/// Why text is not a server's URL. It repeats none of the text, which may hold a secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct EndpointError(&'static str);

impl Endpoint {
    fn new(host: String, port: u16) -> Self {
        Self {
            host,
            port,
            path: None,
            requires_tls: false,
            is_websocket: false,
            credentials: Credentials::None,
            #[cfg(feature = "tls")]
            trust: Trust::default(),
        }
    }

    /// `default_port` applies unless the URL has a port, or a scheme that implies one.
    pub(crate) fn parse(url: &str, default_port: u16) -> Result<Self, EndpointError> {
        let (scheme, rest) = match url.split_once("://") {
            None => ("nats", url),
            Some(("shm", rest)) => return Self::parse_local(rest),
            Some((scheme, rest)) => (scheme, rest.strip_suffix('/').unwrap_or(rest)),
        };
        let default_port = match scheme {
            "nats" | "tls" => default_port,
            "nats-route" => ROUTE_PORT,
            "nats-leaf" => LEAF_PORT,
            "ws" => 80,
            "wss" => 443,
            _ => {
                let cure = "unknown scheme; use nats://, tls://, ws://, wss:// or shm://";
                return Err(EndpointError(cure));
            }
        };
        let (userinfo, authority) = rest.rsplit_once('@').unwrap_or(("", rest));
        let (host, port) = match authority.rsplit_once(':') {
            Some((host, port)) if !authority.ends_with(']') => (host, port.parse().ok()),
            _ => (authority, Some(default_port)),
        };
        let (Some(host), Some(port)) = (parse_host(host), port) else {
            return Err(EndpointError(
                "expected nats://HOST:PORT, with an IPv6 address in brackets",
            ));
        };
        let credentials = parse_userinfo(userinfo).map_err(EndpointError)?;
        let (requires_tls, is_websocket) =
            (matches!(scheme, "tls" | "wss"), scheme.starts_with("ws"));
        Ok(Self { requires_tls, is_websocket, credentials, ..Self::new(host.to_owned(), port) })
    }

    fn parse_local(rest: &str) -> Result<Self, EndpointError> {
        // Both a secret and a path may hold an `@`, and a secret must never pass for a path.
        let before_path = rest.rfind("@/").or_else(|| rest.rfind("@."));
        let at = before_path.or_else(|| rest.rfind('@').filter(|_| !rest.starts_with(['/', '.'])));
        let (userinfo, path) = at.map_or(("", rest), |at| (&rest[..at], &rest[at + 1..]));
        if path.is_empty() {
            return Err(EndpointError("expected shm://PATH, such as shm:///run/labelcast.sock"));
        }
        let path = Some(OsString::from_vec(percent_decode_str(path).collect()).into());
        let credentials = parse_userinfo(userinfo).map_err(EndpointError)?;
        Ok(Self { path, credentials, ..Self::new(String::new(), 0) })
    }

    /// Splits `URL,URL`. A comma that is followed by an `@` before any scheme is a password's, so
    /// a later URL with credentials needs its scheme.
    ///
    /// ```
    /// use labelcast::remote::Endpoint;
    ///
    /// let urls: Vec<_> = Endpoint::split_list("nats://u:p,q@a,b:4223,tls://u:p@c").collect();
    /// assert_eq!(urls, ["nats://u:p,q@a", "b:4223", "tls://u:p@c"]);
    /// ```
    pub fn split_list(list: &str) -> impl Iterator<Item = &str> {
        let separates = |&at: &usize| {
            let after = &list[at + 1..];
            !after.split_once("://").map_or(after, |(before, _)| before).contains('@')
        };
        let commas = list.match_indices(',').map(|(at, _)| at).filter(separates);
        let ends: Vec<_> = commas.chain([list.len()]).collect();
        ends.into_iter()
            .scan(0, |start, end| Some(list[std::mem::replace(start, end + 1)..end].trim_ascii()))
    }

    /// Compares the host and the port, or the path, as they are written.
    pub(crate) fn has_same_address(&self, other: &Self) -> bool {
        (&self.host, self.port, &self.path) == (&other.host, other.port, &other.path)
    }

    /// Whether it is `shm://` or a WebSocket, over which no server links to another.
    pub(crate) fn is_only_for_clients(&self) -> bool {
        self.path.is_some() || self.is_websocket
    }

    /// How long the server may be silent before it is [taken](super::Transport::guess_tls) to begin
    /// with TLS. Where TLS is not required, a wrong guess costs the connection, so the wait is nearly
    /// the 2 s for which a nats-server waits in turn.
    pub(crate) fn greeting_wait(&self) -> Duration {
        Duration::from_millis(if self.requires_tls { 50 } else { 1500 })
    }

    /// What the client will present.
    pub fn credentials(&self) -> &Credentials {
        &self.credentials
    }

    /// Presents these instead of the URL's.
    pub fn with_credentials(self, credentials: Credentials) -> Self {
        Self { credentials, ..self }
    }

    /// Requires TLS, and trusts the authorities in this PEM file instead of the system's.
    #[cfg(feature = "tls")]
    pub fn tls_ca(self, authorities: impl Into<PathBuf>) -> Self {
        let trust = Trust::new(Some(authorities.into()), self.trust.identity);
        Self { requires_tls: true, trust, ..self }
    }

    /// Requires TLS, and presents the certificate chain and private key in these PEM files.
    #[cfg(feature = "tls")]
    pub fn tls_identity(self, chain: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        let trust = Trust::new(self.trust.authorities, Some((chain.into(), key.into())));
        Self { requires_tls: true, trust, ..self }
    }

    /// Whom it trusts, read afresh. `None` if that cannot be read.
    #[cfg(feature = "tls")]
    pub(crate) fn authorities(&self) -> Option<Authorities> {
        match &self.trust.authorities {
            Some(path) => Authorities::read(path).ok(),
            None => Authorities::system(),
        }
    }

    /// A TLS session that has yet to shake hands. It uses no socket. The first call reads the
    /// PEM files, and this endpoint keeps what it read.
    #[cfg(feature = "tls")]
    pub(crate) fn tls_session(&self) -> Result<rustls::ClientConnection, super::TlsError> {
        self.trust.session(&self.host)
    }
}

impl FromStr for Endpoint {
    type Err = EndpointError;

    fn from_str(url: &str) -> Result<Self, EndpointError> {
        Self::parse(url, CLIENT_PORT)
    }
}

impl From<SocketAddr> for Endpoint {
    fn from(address: SocketAddr) -> Self {
        Self::new(address.ip().to_string(), address.port())
    }
}

impl Credentials {
    /// Adds them to the JSON object of a CONNECT.
    pub(crate) fn add_to(&self, options: &mut serde_json::Value) {
        match self {
            Self::None => {}
            Self::Token(token) => options["auth_token"] = token.as_str().into(),
            Self::User { name, password } => {
                options["user"] = name.as_str().into();
                options["pass"] = password.as_str().into();
            }
        }
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::None => "None",
            Self::Token(_) => "Token(..)",
            Self::User { .. } => "User { .. }",
        })
    }
}

fn parse_userinfo(userinfo: &str) -> Result<Credentials, &'static str> {
    let decode = |text| match percent_decode_str(text).decode_utf8() {
        Ok(text) => Ok(text.into_owned()),
        Err(_) => Err("the credentials are not UTF-8 once decoded; write a % as %25"),
    };
    Ok(match userinfo.split_once(':') {
        None if userinfo.is_empty() => Credentials::None,
        None => Credentials::Token(decode(userinfo)?),
        Some((name, password)) => {
            Credentials::User { name: decode(name)?, password: decode(password)? }
        }
    })
}

fn parse_host(host: &str) -> Option<&str> {
    if let Some(bracketed) = host.strip_prefix('[') {
        return bracketed.strip_suffix(']').filter(|address| address.parse::<Ipv6Addr>().is_ok());
    }
    let fits_a_name = |byte: u8| byte.is_ascii_alphanumeric() || b".-_".contains(&byte);
    (!host.is_empty() && host.bytes().all(fits_a_name)).then_some(host)
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port, .. } = self;
        let scheme = match (self.is_websocket, self.requires_tls) {
            (false, false) => "nats",
            (false, true) => "tls",
            (true, false) => "ws",
            (true, true) => "wss",
        };
        if let Some(path) = &self.path {
            write!(f, "shm://{}", path.display())
        } else if host.contains(':') {
            write!(f, "{scheme}://[{host}]:{port}")
        } else {
            write!(f, "{scheme}://{host}:{port}")
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_scheme_and_the_port_are_optional() {
        for (given, whole) in [
            ("nats://localhost:1/", "nats://localhost:1"),
            ("127.0.0.2:5", "nats://127.0.0.2:5"),
            ("tls://user:secret@a", "tls://a:4222"),
            ("localhost", "nats://localhost:4222"),
            ("nats-route://a", "nats://a:6222"),
            ("nats-leaf://a", "nats://a:7422"),
            ("ws://a:8080/", "ws://a:8080"),
            ("wss://a", "wss://a:443"),
            ("[::1]", "nats://[::1]:4222"),
            ("nats://[::1]:7", "nats://[::1]:7"),
        ] {
            assert_eq!(Endpoint::from_str(given).unwrap().to_string(), whole);
        }
    }

    #[test]
    fn credentials_are_percent_decoded() {
        let credentials = |url| Endpoint::from_str(url).unwrap().credentials;
        assert!(credentials("nats://t%2Fk@a") == Credentials::Token("t/k".into()));
        let (name, password) = ("u".into(), "p:@/ ".into());
        assert!(credentials("u:p:@/%20@a:1") == Credentials::User { name, password });
    }

    #[test]
    fn a_path_is_told_from_the_credentials_before_it() {
        let user = Credentials::User { name: "u".into(), password: "p/@x".into() };
        for (url, path, credentials) in [
            ("shm:///run/a.sock", "/run/a.sock", Credentials::None),
            ("shm:///run/labelcast@1/a%20b", "/run/labelcast@1/a b", Credentials::None),
            ("shm://a.sock", "a.sock", Credentials::None),
            ("shm://u:p/@x@/run/a@b", "/run/a@b", user.clone()),
            ("shm://u:p/@x@../a", "../a", user),
            ("shm:///token@/a", "/a", Credentials::Token("/token".into())),
            ("shm://token@a", "a", Credentials::Token("token".into())),
        ] {
            let endpoint = Endpoint::from_str(url).unwrap();
            assert_eq!(endpoint.to_string(), format!("shm://{path}"));
            assert!(endpoint.credentials == credentials, "{url}");
        }
        assert!(Endpoint::from_str("shm://").is_err() && Endpoint::from_str("shm://t@").is_err());
    }

    #[test]
    fn debug_shows_no_secret() {
        for url in ["secret@a", "user:secret@a"] {
            assert!(!format!("{:?}", Endpoint::from_str(url)).contains("secret"));
        }
    }

    #[test]
    fn anything_else_is_refused() {
        for given in ["", ":1", "a:", "a:65536", "http://a", "::1", "[::1", "[a]:1", "a/b", "u@"] {
            assert!(Endpoint::from_str(given).is_err(), "{given}");
        }
    }
}
