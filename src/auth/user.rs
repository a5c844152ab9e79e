//! A user's settings.

use std::collections::BTreeSet;
use std::fmt;

use sha2::{Digest as _, Sha256};

use crate::label::Pattern;
use crate::router::{MatcherFull, Permissions, Requester, Rules};

/// A password or a token, which `Debug` does not show.
#[derive(Clone, PartialEq, Eq, serde::Deserialize)]
#[serde(transparent)]
pub(crate) struct Secret(pub(crate) String);

impl Secret {
    /// Whether it begins as a bcrypt hash does.
    pub(crate) fn is_hash(&self) -> bool {
        ["$2a$", "$2b$", "$2x$", "$2y$"].iter().any(|prefix| self.0.starts_with(prefix))
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct AllowDeny {
    pub(super) allow: Option<Vec<Pattern>>,
    pub(super) deny: Vec<Pattern>,
}

/// Someone who may connect, and the labels that they may publish and receive.
///
/// A label is permitted if it matches an allowing pattern and no denying one. Until an `allow_`
/// method is called everything is allowed; after it, only what it was given.
///
/// ```
/// use labelcast::{Config, User};
///
/// let trader = User::new("trader", "$2b$04$8Ye6hCYnJbvLBXO0ywnrZ.pW5cKeBvdOsQDXnTcvMfS.P5bUQYq7O")
///     .allow_subscribe(["md.>".parse()?, "_INBOX.>".parse()?])
///     .deny_subscribe(["md.*.depth".parse()?])
///     .allow_publish([]);
/// Config::new().user(trader).validate()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct User {
    pub(crate) name: String,
    pub(crate) password: Secret,
    pub(super) publish: AllowDeny,
    pub(super) subscribe: AllowDeny,
    pub(super) only_reads_streams: bool,
}

impl User {
    /// `password` is a bcrypt hash if it begins as one does (`$2b$`), and otherwise plain text.
    pub fn new(name: impl Into<String>, password: impl Into<String>) -> Self {
        let (publish, subscribe) = Default::default();
        Self {
            name: name.into(),
            password: Secret(password.into()),
            publish,
            subscribe,
            only_reads_streams: false,
        }
    }

    /// Lets the user change no stream, and use no consumer but those that it made itself. Its
    /// permissions must still allow each request. The default is `false`.
    pub fn read_only_streams(self, only_reads_streams: bool) -> Self {
        Self { only_reads_streams, ..self }
    }

    /// Adds to the labels that the user may publish.
    pub fn allow_publish(mut self, patterns: impl IntoIterator<Item = Pattern>) -> Self {
        self.publish.allow.get_or_insert_default().extend(patterns);
        self
    }

    /// Adds to the labels that the user may not publish.
    pub fn deny_publish(mut self, patterns: impl IntoIterator<Item = Pattern>) -> Self {
        self.publish.deny.extend(patterns);
        self
    }

    /// Adds to the labels that the user may receive.
    pub fn allow_subscribe(mut self, patterns: impl IntoIterator<Item = Pattern>) -> Self {
        self.subscribe.allow.get_or_insert_default().extend(patterns);
        self
    }

    /// Adds to the labels that the user may not receive.
    pub fn deny_subscribe(mut self, patterns: impl IntoIterator<Item = Pattern>) -> Self {
        self.subscribe.deny.extend(patterns);
        self
    }

    /// The error is why its lists could not be compiled.
    pub(super) fn permissions(&self) -> Result<Permissions, MatcherFull> {
        let compile = |lists: &AllowDeny| Rules::compile(lists.allow.as_deref(), &lists.deny);
        let (publish, subscribe) = (compile(&self.publish)?, compile(&self.subscribe)?);
        let is_restricted = publish.is_some() || subscribe.is_some() || self.only_reads_streams;
        let digest = is_restricted.then(|| self.digest());
        let user = Requester::of_user(&self.name, self.only_reads_streams, digest);
        Ok(Permissions { publish, subscribe, user: Some(user.into()) })
    }

    /// The same on every server that gives the user the same lists, in any order.
    fn digest(&self) -> u64 {
        fn texts(patterns: &[Pattern]) -> BTreeSet<&str> {
            patterns.iter().map(Pattern::as_str).collect()
        }
        let lists = [&self.publish, &self.subscribe]
            .map(|lists| (lists.allow.as_deref().map(texts), texts(&lists.deny)));
        let digest = Sha256::digest(serde_json::json!(lists).to_string());
        u64::from_be_bytes(*digest.first_chunk().expect("a digest has 32 bytes"))
    }
}
