//! Every setting, declared once.
//!
//! ```text
//! /// How far one client may lag.
//! client_buffer(bytes: usize): usize as SIZE(16 * KIB..=TIB) = "64MiB", lowered_to_fit;
//! ```
//!
//! | Part | Gives |
//! | --- | --- |
//! | the doc comment | the method's rustdoc; its first paragraph is also the flag's help |
//! | `client_buffer` | the field of `Config`, the key of the file, and the flag |
//! | `(bytes: usize)` | the builder method. Without it, `builder.rs` has the method, if there is one |
//! | `: usize` | the field's type |
//! | `as SIZE(range)` | the syntax, from `syntax.rs`, and the values allowed. A list has neither |
//! | `= "64MiB"` | the default, as a flag would have it |
//! | `else "words"` | what users are told instead, where no one value is the default |
//! | `, lowered_to_fit` | any options, which are methods of `Setting` |

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::budget::Budget;
use super::check::{SLOTS_MAX, addresses_differ};
use super::cores::CoreChoice;
use super::log::{LogFormat, LogLevel};
use super::setting::{Setting, builder, default_doc, option_doc, settings};
use super::syntax::*;
use super::{GIB, Idle, KIB, MIB, TIB};
use crate::auth::{Secret, User};
use crate::feed::Feed;
use crate::label::LABEL_BYTES_CEILING;
use crate::mount::Mount;
use crate::net::Endpoint;
#[cfg(feature = "tls")]
use crate::net::tls::Tls;
use crate::relay::Relay;
use crate::remote::StreamConfig;

const ZERO: Duration = Duration::ZERO;
const MILLISECOND: Duration = Duration::from_millis(1);
const SECOND: Duration = Duration::from_secs(1);
const DAY: Duration = Duration::from_hours(24);

settings! {
    /// The settings of an [`Engine`](crate::Engine). They are checked when it starts.
    ///
    /// A new one has no feed, no listener and no monitor, and pins no thread.
    ///
    /// The defaults of the buffers, of `max_connections` and of `max_subscriptions` are for a large
    /// host. At the start they are lowered until together they fit the host's memory, the cgroup's
    /// limit and `ulimit -v`. A value that is given is never lowered.
    ///
    /// ```
    /// use labelcast::{Config, Idle};
    ///
    /// let config = Config::new()
    ///     .feed("mold://127.0.0.1:5000?name=prices".parse()?)
    ///     .listen("127.0.0.1:4222".parse()?)
    ///     .cores([2, 3])
    ///     .idle(Idle::Spin)
    ///     .client_buffer(8 << 20);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[derive(Clone, Debug)]
    #[must_use]
    pub struct Config {
        pub(crate) budget: Budget,
        // `Settings` makes each of these from three keys, which may come from different places.
        #[cfg(feature = "tls")]
        pub(super) tls: Option<Tls>,
        #[cfg(feature = "tls")]
        pub(super) cluster_tls: Option<Tls>,
        #[cfg(feature = "tls")]
        pub(super) leaf_tls: Option<Tls>,
    }

    ["General"]
    /// A feed, such as 'mold://239.1.1.1:5000?name=prices&iface=eth1'.
    feeds: Vec<Feed>, repeated("feed", "URL"), reloads;
    /// A broker whose labels appear here under PREFIX, such as site.ny=nats://HOST:4222.
    mounts: Vec<Mount>, repeated("mount", "PREFIX=URL"), reloads;
    /// Send what a pattern matches to a feed, such as 'px.*=mold://239.2.1.1:6000?iface=eth2'.
    relays: Vec<Relay>, repeated("relay", "PATTERN=URL"), reloads;
    /// The name that clients are told.
    name(name: impl Into<String>): Option<String> as NAME else "a random id";
    /// Where NATS clients connect.
    listen(address: SocketAddr): Option<SocketAddr> as ADDRESS, serve_default("127.0.0.1:4222");
    /// A Unix socket for clients on this host, which then read shared memory.
    ///
    /// Their URL is `shm://PATH`. The socket's owner and its group may connect.
    local_listen(path: impl Into<PathBuf>): Option<PathBuf> as SOCKET;
    /// Where browsers and other clients connect by WebSocket.
    ///
    /// It has the TLS, the users and the limits of [`listen`](Self::listen).
    websocket_listen(address: SocketAddr): Option<SocketAddr> as ADDRESS;
    /// The origin of pages that may connect there, such as 'https://HOST'; by default, loopback.
    websocket_origins: Vec<String>, repeated("websocket_origin", "ORIGIN"), reloads;
    /// Where to serve `/healthz`, `/metrics` and the rest of the monitor.
    monitor(address: SocketAddr): Option<SocketAddr> as ADDRESS;
    /// Have the monitor show what clients subscribe to, even if it is not on loopback.
    ///
    /// The monitor has no authentication.
    monitor_subscriptions(is_shown: bool): bool as SWITCH = false, reloads;

    ["Cluster"]
    /// A member of the cluster, such as nats://HOST:6222, which tells of the others.
    routes: Vec<Endpoint>, repeated("route", "URL"),
        differs_if(|old, new| addresses_differ(&old.routes, &new.routes));
    /// The name that all members of the cluster have.
    ///
    /// No other cluster may have it.
    cluster_name(name: impl Into<String>): Option<String> as NAME else "`labelcast`";
    /// Join a cluster, and accept its members' routes here.
    ///
    /// ```
    /// use labelcast::{Config, Engine};
    ///
    /// let member = || Config::new().cluster_name("east").cluster_listen(([127, 0, 0, 1], 0).into());
    /// let seed = Engine::start(member())?;
    /// let second = Engine::start(member().route(seed.cluster_address().unwrap().into()))?;
    /// # Ok::<(), labelcast::Error>(())
    /// ```
    cluster_listen(address: SocketAddr): Option<SocketAddr> as ADDRESS;
    /// Where other members dial this one.
    ///
    /// It is a `HOST:PORT`.
    cluster_advertise(address: impl Into<String>): Option<String> as HOST_PORT
        else "`cluster_listen`";
    /// Where other members' clients can reach this one.
    ///
    /// It is a `HOST:PORT`.
    client_advertise(address: impl Into<String>): Option<String> as HOST_PORT else "`listen`";
    /// The user that routes must give, and that this member gives.
    cluster_user: Option<String> as NAME, reloads;
    /// That user's password; the file keeps it out of the process list.
    cluster_password: Option<Secret> as PASSWORD, reloads;
    /// Encrypt routes, with this PEM certificate chain at both ends.
    cluster_tls_cert: Option<PathBuf> as FILE, reloads;
    /// The PEM private key of `cluster_tls_cert`.
    cluster_tls_key: Option<PathBuf> as FILE, reloads;
    /// The PEM authorities of the members' certificates.
    cluster_tls_ca: Option<PathBuf> as FILE, reloads;
    /// Admit routes without credentials, though clients must authenticate.
    ///
    /// It says that only members can reach the route port. Without it such a server does not
    /// start, since a route may do anything.
    cluster_trusted(is_trusted: bool): bool as SWITCH = false, reloads;

    ["Leaves"]
    /// A hub to be a leaf of, such as nats://USER:PASSWORD@HOST:7422.
    leaves: Vec<Endpoint>, repeated("leaf", "URL"),
        differs_if(|old, new| addresses_differ(&old.leaves, &new.leaves));
    /// Be a hub, and accept leaves here.
    leaf_listen(address: SocketAddr): Option<SocketAddr> as ADDRESS;
    /// Where leaves can reach this hub.
    ///
    /// It is a `HOST:PORT`.
    leaf_advertise(address: impl Into<String>): Option<String> as HOST_PORT else "`leaf_listen`";
    /// The user that leaves must give.
    leaf_user: Option<String> as NAME else "what clients must", reloads;
    /// That user's password, or its bcrypt hash.
    leaf_password: Option<Secret> as PASSWORD, reloads;
    /// Require TLS of leaves, with this PEM certificate chain, which hubs are shown too.
    leaf_tls_cert: Option<PathBuf> as FILE, reloads;
    /// The PEM private key of `leaf_tls_cert`.
    leaf_tls_key: Option<PathBuf> as FILE, reloads;
    /// Require certificates of leaves, signed by an authority in this PEM file.
    leaf_tls_client_ca: Option<PathBuf> as FILE, reloads;
    /// Have leaves begin with TLS, before `INFO`.
    leaf_tls_first(is_first: bool): bool as SWITCH = false, reloads;
    /// Require TLS of hubs, and trust the authorities in this PEM file, not the system's.
    leaf_tls_ca: Option<PathBuf> as FILE, reloads;

    ["Threads"]
    /// The cores to pin threads to, such as 2,4-7, or none.
    cores: CoreChoice as CORES else "up to 8 that no other server has";
    /// Whether a thread without work sleeps, or polls for the lowest latency.
    ///
    /// It holds for receivers and workers.
    idle(idle: Idle): Idle as IDLE = "park";
    /// Threads that read feeds.
    ///
    /// There is never more than one for each feed.
    receivers(count: usize): Option<usize> as COUNT(1..=1024)
        else "one for each feed, up to half the cores";
    /// Threads that serve clients.
    ///
    /// They run on the cores that receivers leave.
    workers(count: usize): Option<usize> as COUNT(1..=1024) else "the other cores";

    ["Security"]
    /// The token that clients must give; LABELCAST_TOKEN keeps it out of the process list.
    token: Option<Secret> as TOKEN, reloads;
    /// Those who may connect, and what each may do.
    users: Vec<User>, no_flag, reloads;
    /// Require TLS, with this PEM certificate chain.
    tls_cert: Option<PathBuf> as FILE, reloads;
    /// The PEM private key of `tls_cert`.
    tls_key: Option<PathBuf> as FILE, reloads;
    /// Require client certificates, signed by an authority in this PEM file.
    tls_client_ca: Option<PathBuf> as FILE, reloads;
    /// Begin with TLS, and send `INFO` only inside it.
    ///
    /// Clients must then begin with TLS too, which most libraries call "handshake first".
    tls_first(is_first: bool): bool as SWITCH = false, reloads;

    ["Streams", builders: cfg(feature = "streams")]
    /// Keep streams in this directory, and serve the JetStream API.
    ///
    /// The directory is made if need be.
    store(directory: impl Into<PathBuf>): Option<PathBuf> as DIRECTORY;
    /// Streams to make or update, at the start and at each reload.
    streams: Vec<StreamConfig>, no_flag, reloads;
    /// Acknowledge before syncing, and sync this often.
    ///
    /// A power cut may then lose what was acknowledged.
    store_sync_interval(time: Duration): Duration as TIME(ZERO..=DAY) = "0s"
        else "0s, which syncs first";
    /// Streams at one time.
    ///
    /// Each counts as a connection.
    max_streams(count: usize): usize as COUNT(1..=1 << 20) = 1024;
    /// Consumers of all streams together.
    max_consumers(count: usize): usize as COUNT(1..=1 << 24) = 16384;
    /// Message ids that all streams remember.
    ///
    /// These are the `Nats-Msg-Id`s in their duplicate windows. Past the limit, a message with a
    /// new id is refused.
    max_message_ids(count: usize): usize as COUNT(1..=1 << 30) = 14000000, lowered_to_fit;
    /// The memory for the subjects of all streams.
    ///
    /// Each takes about 350 bytes. Past the limit, a message with a new subject is refused.
    max_subject_memory(bytes: usize): usize as SIZE(1..=1 << 50) = "1TiB" else "what fits",
        lowered_to_fit;
    /// The size of all streams in memory.
    max_memory_store(bytes: usize): usize as SIZE(0..=1 << 50) = "1GiB", lowered_to_fit;
    /// The size of all streams in files.
    max_file_store(bytes: usize): Option<usize> as SIZE(0..=1 << 60) else "what the disk holds";

    ["Last values"]
    /// A pattern whose labels' last values are kept, such as 'iex.[QT].*'.
    last_values: Vec<String>, repeated("last_values", "PATTERN"),
        differs_if(|old, new| old.last_values != new.last_values);
    /// The most memory that last values take.
    last_values_buffer(bytes: usize): usize as SIZE(KIB..=TIB) = "256MiB", lowered_to_fit;

    ["Limits"]
    /// How far one client may lag.
    client_buffer(bytes: usize): usize as SIZE(16 * KIB..=TIB) = "64MiB", lowered_to_fit;
    /// How far all clients together may lag.
    total_buffer(bytes: usize): usize as SIZE(256 * KIB..=TIB) = "1GiB", lowered_to_fit;
    /// How much of `total_buffer` takes memory at the start.
    ///
    /// The rest takes it when first used, which delays every client of the thread that uses it.
    /// Unless it is given, it is at most half of the host's or the cgroup's memory.
    prefault_buffer(bytes: usize): Option<usize> as SIZE(0..=TIB)
        else "none, but all with `idle` spin";
    /// The size of each ring in a local client's shared memory.
    ///
    /// It is rounded up to a power of two. What does not fit waits in the server, up to
    /// `client_buffer`.
    local_buffer(bytes: usize): usize as SIZE(64 * KIB..=GIB) = "256KiB";
    /// The shared memory of all local clients together.
    local_total_buffer(bytes: usize): usize as SIZE(128 * KIB..=TIB) = "1GiB", lowered_to_fit;
    /// How long messages are kept in the history.
    history(time: Duration): Duration as TIME(SECOND..=DAY) = "30s";
    /// The most memory that the history takes.
    history_buffer(bytes: usize): usize as SIZE(MIB..=512 * GIB) = "256MiB", lowered_to_fit;
    /// Clients at one time.
    ///
    /// Both connections and [`Subscriber`](crate::Subscriber)s count.
    max_connections(count: usize): usize as COUNT(1..=SLOTS_MAX) = 65536, lowered_to_fit;
    /// Routes and leaf links at one time.
    max_links(count: usize): usize as COUNT(1..=1 << 20) = 4096;
    /// The longest line that a client may send.
    max_control_line(bytes: usize): usize as SIZE(64..=MIB) = "4KiB";
    /// The largest payload that a client may publish.
    ///
    /// Its headers count too. The limit is lowered to a quarter of `total_buffer`, if that is less.
    max_payload(bytes: usize): usize as SIZE(1..=64 * MIB) = "1MiB";
    /// Subscriptions and tagged patterns of one client or link.
    max_patterns(count: usize): usize as COUNT(1..=1 << 30) = 1000000;
    /// Subscriptions of all clients together.
    max_subscriptions(count: usize): usize as COUNT(1..=1 << 30) = 16777216, lowered_to_fit;
    /// [`Publisher`](crate::Publisher)s at one time.
    max_publishers(count: usize): usize as COUNT(0..=1024) = 16, serve_default("0"), no_flag;
    /// The longest label of a feed, or pattern.
    max_label_bytes(bytes: usize): usize as SIZE(16..=LABEL_BYTES_CEILING) = 1024;
    /// Segments in a feed's label, or in a pattern.
    max_label_segments(count: usize): usize as COUNT(1..=2048) = 64;
    /// How often one pattern may use `**`.
    max_double_stars(count: usize): usize as COUNT(0..=64) = 8;
    /// Globs, of all clients, that differ only in their wildcards.
    ///
    /// The limit is for each place in the trie. A segment that has their literal text is tried against each.
    max_globs(count: usize): usize as COUNT(1..=1 << 20) = 256;
    /// Senders tracked on one feed.
    max_senders(count: usize): usize as COUNT(1..=1 << 20) = 1024;

    ["Timers"]
    /// How long a client has to send `CONNECT`.
    ///
    /// The limit is on its first line, whatever that is.
    connect_timeout(time: Duration): Duration as TIME(MILLISECOND..=DAY) = "5s";
    /// How long a TLS handshake may take.
    tls_timeout(time: Duration): Duration as TIME(MILLISECOND..=DAY) = "5s";
    /// How often clients are pinged.
    ping_interval(time: Duration): Duration as TIME(MILLISECOND..=DAY) = "2m";
    /// How often routes and leaf links are pinged.
    link_ping_interval(time: Duration): Duration as TIME(MILLISECOND..=DAY) = "10s";
    /// Unanswered pings after which a client or link is closed.
    max_pings_out(count: usize): usize as COUNT(1..=1 << 20) = 2;
    /// How long after SIGUSR2 the first client is closed.
    ///
    /// In a program the time counts from [`begin_lame_duck`](crate::Engine::begin_lame_duck). Until
    /// it is up, clients may leave by themselves.
    lame_duck_grace(time: Duration): Duration as TIME(ZERO..=DAY) = "10s";
    /// The time over which clients are closed, after `lame_duck_grace`.
    lame_duck_duration(time: Duration): Duration as TIME(ZERO..=DAY) = "20s";

    ["Log"]
    /// The least that is logged.
    log_level: LogLevel as LOG_LEVEL = "info", reloads;
    /// How lines are written to standard error.
    log_format: LogFormat as LOG_FORMAT = "text", reloads;
}
