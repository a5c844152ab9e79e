//! A mount, as it is configured.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use crate::error::Error;
use crate::label::{Label, has_wildcard};
use crate::net::Endpoint;

/// Another broker, whose label `L` appears here as `PREFIX.L` whenever someone here wants it.
///
/// It parses from `PREFIX=URL`, with the URL of an [`Endpoint`]. That may be followed by the
/// names of PEM files, any of which makes TLS a must: `?ca=FILE&cert=FILE&key=FILE`. Neither
/// `Display` nor `Debug` shows a secret. The URLs of [twins](Mount::twin) follow after commas, each
/// with its scheme.
///
/// ```
/// use labelcast::{Config, Mount};
///
/// let mount: Mount = "site.ny=nats://top:secret@127.0.0.1:4223".parse()?;
/// assert_eq!(mount.to_string(), "site.ny=nats://127.0.0.1:4223");
/// let config = Config::new().mount(mount);
/// # Ok::<(), labelcast::MountError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mount {
    pub(super) prefix: Label,
    /// The sub-broker, and then its twins.
    pub(super) servers: Vec<Endpoint>,
}

/// Why there is no such [`Mount`]. It repeats nothing that may be a secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct MountError(String);

impl Mount {
    /// Mounts the broker that has its client port at `server`.
    ///
    /// # Errors
    ///
    /// If the prefix has a `*` or `>` segment, starts with `$`, or is under `_INBOX`.
    pub fn new(prefix: Label, server: Endpoint) -> Result<Self, MountError> {
        let text = prefix.as_str();
        if has_wildcard(text.as_bytes()) {
            return Err(refusal("the prefix has a wildcard; name one place, such as site.ny"));
        }
        if text.starts_with('$') || prefix.segments().next() == Some("_INBOX") {
            return Err(refusal("labels under $ and _INBOX are reserved; choose another prefix"));
        }
        Ok(Self { prefix, servers: vec![server] })
    }

    /// Adds a broker that reads the same feeds. The mount uses one at a time, and when that fails it
    /// resumes on the next.
    #[must_use]
    pub fn twin(mut self, server: Endpoint) -> Self {
        self.servers.push(server);
        self
    }

    /// The mount point.
    pub fn prefix(&self) -> &Label {
        &self.prefix
    }

    /// Checks that the prefixes differ, and that the PEM files can be used.
    pub(crate) fn check_all(mounts: &[Self]) -> Result<(), Error> {
        let mut prefixes = std::collections::HashSet::new();
        mounts.iter().try_for_each(|Self { prefix, servers }| {
            let fail = |why: &dyn fmt::Display| Error::Config(format!("mount {prefix}: {why}"));
            if !prefixes.insert(prefix) {
                return Err(fail(&"two mounts have this prefix; give each its own"));
            }
            if servers.iter().any(Endpoint::is_only_for_clients) {
                return Err(fail(&"an shm:// or ws:// URL is for clients; use nats://"));
            }
            let mut encrypted = servers.iter().filter(|server| server.requires_tls);
            // A copy, so that the files are read afresh for each connection.
            #[cfg(feature = "tls")]
            return encrypted.try_for_each(|it| {
                it.clone().tls_session().map(drop).map_err(|error| fail(&error))
            });
            #[cfg(not(feature = "tls"))]
            encrypted.try_for_each(|_| Err(fail(&NO_TLS)))
        })
    }
}

impl FromStr for Mount {
    type Err = MountError;

    fn from_str(text: &str) -> Result<Self, MountError> {
        Self::parse(text, &Path::to_owned)
    }
}

impl Mount {
    /// `resolve` says where a file is.
    pub(crate) fn parse(text: &str, resolve: Resolve<'_>) -> Result<Self, MountError> {
        // A bare URL may have an `=` too, in its password or its options.
        let parts = text.split_once('=').filter(|(prefix, _)| !prefix.contains("://"));
        let (prefix, urls) = parts
            .ok_or_else(|| refusal("expected PREFIX=URL, such as site.ny=nats://HOST:4222"))?;
        let prefix = prefix.parse().map_err(|error| refusal(format!("as a prefix, {error}")))?;
        // A password or a file's name may hold a comma.
        let starts_url = |&at: &usize| {
            ["nats://", "tls://"].iter().any(|it| urls[at + 1..].trim_start().starts_with(it))
        };
        let mut ends =
            urls.match_indices(',').map(|(at, _)| at).filter(starts_url).chain([urls.len()]);
        let mut end = ends.next().expect("the text ends");
        let mut mount = Self::new(prefix, parse_url(urls[..end].trim_end(), resolve)?)?;
        for next_end in ends {
            mount = mount.twin(parse_url(urls[end + 1..next_end].trim(), resolve)?);
            end = next_end;
        }
        Ok(mount)
    }

    /// Without credentials, and with commas between them.
    pub(super) fn urls(&self) -> String {
        Vec::from_iter(self.servers.iter().map(Endpoint::to_string)).join(",")
    }
}

fn parse_url(url: &str, resolve: Resolve<'_>) -> Result<Endpoint, MountError> {
    let starts_options = |&at: &usize| {
        let after = &url[at + 1..];
        !after.contains('@') || OPTIONS.iter().any(|name| after.starts_with(name))
    };
    let options_at = url.match_indices('?').map(|(at, _)| at).find(starts_options);
    let server = url[..options_at.unwrap_or(url.len())].parse().map_err(refusal)?;
    match options_at {
        Some(at) => with_files(server, &url[at + 1..], resolve),
        None => Ok(server),
    }
}

type Resolve<'a> = &'a dyn Fn(&Path) -> PathBuf;

const OPTIONS: [&str; 3] = ["ca=", "cert=", "key="];
#[cfg(not(feature = "tls"))]
const NO_TLS: &str = "it needs TLS; build labelcast with the feature `tls`";

#[cfg(feature = "tls")]
fn with_files(
    server: Endpoint,
    options: &str,
    resolve: Resolve<'_>,
) -> Result<Endpoint, MountError> {
    let mut files = [None; OPTIONS.len()];
    for option in options.split('&') {
        let mut slots = OPTIONS.iter().zip(&mut files);
        match slots.find_map(|(name, slot)| Some((option.strip_prefix(name)?, slot))) {
            Some((file, slot @ None)) if !file.is_empty() => *slot = Some(file),
            _ => return Err(refusal("the options are ca=FILE, cert=FILE and key=FILE, once each")),
        }
    }
    let [authorities, chain, key] = files.map(|file| file.map(Path::new).map(resolve));
    let server = authorities.into_iter().fold(server, Endpoint::tls_ca);
    match (chain, key) {
        (Some(chain), Some(key)) => Ok(server.tls_identity(chain, key)),
        (None, None) => Ok(server),
        _ => Err(refusal("cert= and key= go together; give both")),
    }
}

#[cfg(not(feature = "tls"))]
fn with_files(_: Endpoint, _: &str, _: Resolve<'_>) -> Result<Endpoint, MountError> {
    Err(refusal(NO_TLS))
}

fn refusal(why: impl ToString) -> MountError {
    MountError(why.to_string())
}

impl fmt::Display for Mount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}", self.prefix, self.urls())
    }
}

#[cfg(all(test, feature = "tls"))]
mod tests {
    use super::*;

    #[test]
    fn passwords_and_file_names_may_hold_the_separators() {
        let mount: Mount = "a.b=nats://u:p=?@h:1?key=k@2&ca=c&cert=x=y".parse().unwrap();
        let server: Endpoint = "u:p=?@h:1".parse().unwrap();
        assert_eq!(mount.servers, [server.tls_ca("c").tls_identity("x=y", "k@2")]);
        assert_eq!(mount.to_string(), "a.b=tls://h:1");
        let twins: Mount = "a=u:p,q@h?ca=x,y,nats://u:p@i,tls://j".parse().unwrap();
        assert_eq!(twins.to_string(), "a=tls://h:4222,nats://i:4222,tls://j:4222");
    }

    #[test]
    fn an_error_names_the_cure_and_no_secret() {
        for (text, words) in [
            ("nats://u:secret@h", "expected PREFIX=URL"),
            ("nats://u:secret=@h", "expected PREFIX=URL"),
            ("=nats://u:secret@h", "empty segment"),
            ("a.*=nats://u:secret@h", "wildcard"),
            ("$LC=nats://u:secret@h", "reserved"),
            ("a=http://u:secret@h", "use nats://"),
            ("a=", "expected nats://HOST:PORT"),
            ("a=h?token=secret", "the options are"),
            ("a=h?ca=a&ca=b", "once each"),
            ("a=h?cert=c", "give both"),
        ] {
            let error = text.parse::<Mount>().unwrap_err().to_string();
            assert!(error.contains(words) && !error.contains("secret"), "{text}: {error}");
        }
    }
}
