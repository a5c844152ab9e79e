//! The flags that say how to reach a server, and the errors that they cure.

use std::path::PathBuf;

use anyhow::{Result, anyhow};
pub use labelcast::remote::{Client, Endpoint, Error, Message, Received, Wait};
use labelcast::remote::{Credentials, StreamError, Streams, TlsFault};

use crate::environment;
use crate::exit::BadUsage;

pub const DEFAULT_URL: &str = "nats://127.0.0.1:4222";
/// The label of loss notices. Subscribing to it also chooses dropping over being disconnected.
pub const LOSS_LABEL: &str = "$LC.loss";

/// Connects, or fails with the flags that would help.
pub fn connect(server: &Endpoint, name: &str) -> Result<Client> {
    Client::connect(server, name).map_err(name_flags)
}

/// The same, for a client that moves between these servers.
pub fn connect_to_any(servers: Vec<Endpoint>, name: &str) -> Result<Client> {
    Client::connect_to_any(servers, name).map_err(name_flags)
}

/// The same, for the JetStream API.
pub fn connect_to_streams(server: &Endpoint, name: &str) -> Result<Streams> {
    Streams::connect(server, name).map_err(name_flags)
}

/// A malformed name or subject is bad usage.
pub fn blame_usage(error: anyhow::Error) -> anyhow::Error {
    match error.downcast_ref() {
        Some(StreamError::Invalid(text)) => BadUsage(text.clone()).into(),
        _ => error,
    }
}

/// Refuses what reads as labelcast's pattern language, which a stream would take literally.
pub fn check_plain(subject: &str) -> Result<(), BadUsage> {
    let is_glob = |segment: &str| segment != "*" && segment.contains('*');
    if subject.starts_with('{') || subject.split('.').any(is_glob) {
        return Err(BadUsage(format!(
            "{subject:?} is a pattern, and streams take NATS subjects; \
             use only literal segments, * and a final >"
        )));
    }
    Ok(())
}

fn name_flags(error: Error) -> anyhow::Error {
    let flags = match error {
        Error::Unreachable { .. } | Error::TimedOut | Error::Malformed(_) => "--server",
        Error::Tls { fault: TlsFault::Host, .. } => "--server",
        Error::Tls { fault: TlsFault::Authorities, .. } => "--tls-ca",
        Error::Tls { fault: TlsFault::Identity, .. } => "--tls-cert and --tls-key",
        Error::Unauthorized(_) => "--token, or --user and --password",
        _ => return error.into(),
    };
    anyhow!("{error} ({flags})")
}

#[derive(clap::Args)]
#[command(next_help_heading = "Security")]
pub struct SecurityFlags {
    /// The server's token; LABELCAST_TOKEN keeps it out of the process list
    #[arg(global = true, long, allow_hyphen_values = true, conflicts_with_all = ["user", "password"])]
    token: Option<String>,
    /// The user to connect as [default: LABELCAST_USER]
    #[arg(global = true, long, value_name = "NAME")]
    user: Option<String>,
    /// The user's password; LABELCAST_PASSWORD keeps it out of the process list
    #[arg(global = true, long, allow_hyphen_values = true)]
    password: Option<String>,
    /// Require TLS, and trust the authorities in this PEM file instead of the system's
    #[arg(global = true, long, value_name = "FILE")]
    tls_ca: Option<PathBuf>,
    /// Require TLS, and present this PEM certificate chain
    #[arg(global = true, long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The PEM private key of --tls-cert
    #[arg(global = true, long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
}

impl SecurityFlags {
    /// `url` is parsed here because clap repeats a value that it refuses, password and all.
    pub fn endpoint(&self, url: &str) -> Result<Endpoint> {
        let mut server: Endpoint =
            url.parse().map_err(|cure| BadUsage(format!("--server: {cure}")))?;
        if let Some(authorities) = &self.tls_ca {
            server = server.tls_ca(authorities);
        }
        if let (Some(chain), Some(key)) = (&self.tls_cert, &self.tls_key) {
            server = server.tls_identity(chain, key);
        }
        let credentials = self.credentials(server.credentials().clone())?;
        Ok(server.with_credentials(credentials))
    }

    /// Flags win over the URL, and the URL over the environment.
    fn credentials(&self, in_url: Credentials) -> Result<Credentials, BadUsage> {
        let user =
            |name: String| match (&self.password, environment::secret(environment::PASSWORD)?) {
                (Some(password), _) => Ok(Credentials::User { name, password: password.clone() }),
                (None, Some(password)) => Ok(Credentials::User { name, password }),
                (None, None) => Err(BadUsage(
                    "a user needs a password; set LABELCAST_PASSWORD or --password".into(),
                )),
            };
        if let Some(token) = &self.token {
            return Ok(Credentials::Token(token.clone()));
        }
        if let Some(name) = &self.user {
            return user(name.clone());
        }
        match (in_url, &self.password) {
            (Credentials::None, _) => {}
            // Beside a password, a lone word in the URL is a name.
            (Credentials::Token(name) | Credentials::User { name, .. }, Some(_)) => {
                return user(name);
            }
            (in_url, _) => return Ok(in_url),
        }
        if let Some(name) = environment::secret(environment::USER)? {
            return user(name);
        }
        if self.password.is_some() {
            return Err(BadUsage("--password needs a user; set LABELCAST_USER or --user".into()));
        }
        Ok(environment::secret(environment::TOKEN)?.map_or(Credentials::None, Credentials::Token))
    }
}
