//! The builder methods that do more than assign one field. `table.rs` makes the others.

use super::Config;
use super::cores::CoreChoice;
use crate::auth::{Secret, User};
use crate::feed::Feed;
use crate::mount::Mount;
use crate::net::Endpoint;
#[cfg(feature = "tls")]
use crate::net::tls::Tls;
use crate::relay::Relay;

impl Config {
    /// The default settings.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a feed.
    pub fn feed(mut self, feed: Feed) -> Self {
        self.feeds.push(feed);
        self
    }

    /// Adds a mount.
    pub fn mount(mut self, mount: Mount) -> Self {
        self.mounts.push(mount);
        self
    }

    /// Adds a relay. Each URL counts as a connection.
    pub fn relay(mut self, relay: Relay) -> Self {
        self.relays.push(relay);
        self
    }

    /// Declares a stream, which needs a [`store`](Self::store). It is made or updated before any
    /// feed is read, and at each [reload](crate::Engine::reload). It is never deleted.
    #[cfg(feature = "streams")]
    pub fn stream(mut self, stream: crate::remote::StreamConfig) -> Self {
        self.streams.push(stream);
        self
    }

    /// Keeps the last value of each label that these patterns match, and those of earlier calls,
    /// for the clients that [ask](crate::SubscribeOptions::last).
    pub fn last_values(mut self, patterns: impl IntoIterator<Item: AsRef<str>>) -> Self {
        self.last_values.extend(patterns.into_iter().map(|text| text.as_ref().to_owned()));
        self
    }

    /// Admits browsers to [`websocket_listen`](Self::websocket_listen) only from pages of these
    /// origins, and those of earlier calls. Each is such as `https://prices.example.com`, and `*` is
    /// every page. Without any, pages on this host's loopback are admitted.
    pub fn websocket_origins(mut self, origins: impl IntoIterator<Item: AsRef<str>>) -> Self {
        self.websocket_origins.extend(origins.into_iter().map(|text| text.as_ref().to_owned()));
        self
    }

    /// Pins a thread to each of these cores: receivers to the first, and workers to the rest.
    /// With one core, one thread does both jobs. Any core of the process's cpuset will do, even
    /// outside its affinity mask.
    pub fn cores(self, cores: impl IntoIterator<Item = usize>) -> Self {
        Self { cores: Vec::from_iter(cores).into(), ..self }
    }

    /// Chooses the [`cores`](Self::cores) at the start, as `labelcast serve` does: up to 8 of the
    /// affinity mask, within the CPU quota, and none that another engine on the host is pinned to.
    /// If too few are free, no thread is pinned.
    pub fn automatic_cores(self) -> Self {
        Self { cores: CoreChoice::Automatic, ..self }
    }

    /// Admits clients that give this token, and lets them do anything. It may be a bcrypt hash.
    pub fn token(self, token: impl Into<String>) -> Self {
        Self { token: Some(Secret(token.into())), ..self }
    }

    /// Adds a user. With a user or a token, every client must authenticate.
    pub fn user(mut self, user: User) -> Self {
        self.users.push(user);
        self
    }

    /// Requires TLS of every client.
    #[cfg(feature = "tls")]
    pub fn tls(self, tls: Tls) -> Self {
        Self { tls: Some(tls), ..self }
    }

    /// Adds a member of the cluster to dial, for as long as it takes. It tells of the others.
    pub fn route(mut self, member: Endpoint) -> Self {
        self.routes.push(member);
        self
    }

    /// What routes must present, and what this server presents where a URL has no credentials.
    /// A bcrypt hash serves for the first alone.
    pub fn cluster_credentials(self, user: impl Into<String>, password: impl Into<String>) -> Self {
        let password = Secret(password.into());
        Self { cluster_user: Some(user.into()), cluster_password: Some(password), ..self }
    }

    /// Encrypts routes. Each end presents its certificate, and checks the other's against the
    /// [`client_ca`](Tls::client_ca), which is required.
    #[cfg(feature = "tls")]
    pub fn cluster_tls(self, tls: Tls) -> Self {
        Self { cluster_tls: Some(tls), ..self }
    }

    /// Makes the server a leaf of this hub. Of several hubs in one cluster it uses one at a time.
    ///
    /// ```
    /// use labelcast::{Config, Engine};
    ///
    /// let hub = Engine::start(Config::new().leaf_listen("127.0.0.1:0".parse()?))?;
    /// let leaf = Engine::start(Config::new().leaf(hub.leaf_address().unwrap().into()))?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn leaf(mut self, hub: Endpoint) -> Self {
        self.leaves.push(hub);
        self
    }

    /// What leaves must present. The password may be a bcrypt hash. Without this, a leaf must
    /// authenticate as a client that may do anything.
    pub fn leaf_credentials(self, user: impl Into<String>, password: impl Into<String>) -> Self {
        Self { leaf_user: Some(user.into()), leaf_password: Some(Secret(password.into())), ..self }
    }

    /// Requires TLS of every leaf.
    #[cfg(feature = "tls")]
    pub fn leaf_tls(self, tls: Tls) -> Self {
        Self { leaf_tls: Some(tls), ..self }
    }
}
