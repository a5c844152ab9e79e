//! A feed's description, and the URL that it is written as.

mod options;
#[cfg(test)]
mod tests;
mod values;

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use super::format::{Custom, Format, Framing, Sequencing};
use super::label::{LabelFunction, LabelWriter, Labels};
use super::limits::ORDER_SHARES;
use super::tables::Listing;
use super::{FeedError, FeedLimits, Line};
use crate::error::Error;
use crate::sys::udp::Endpoint;

const GAP_WAIT_DEFAULT: Duration = Duration::from_millis(50);
/// A card's queues are served by several cores, so a datagram can overtake one on another queue.
const GAP_WAIT_XDP_DEFAULT: Duration = Duration::from_millis(5);
const REORDER_BUFFER_BYTES_DEFAULT: usize = 32 << 20;
const MAX_SILENCE_DEFAULT: Duration = Duration::from_secs(10);

/// Where a feed's datagrams arrive, how they are framed, and how their messages get labels.
///
/// A feed is written `SCHEME://ADDRESS:PORT?option=value&...`. The address is a multicast group or
/// a local unicast address. Values are not percent-decoded.
///
/// The schemes `itch`, `cme`, `pillar`, `pitch`, `memx`, `rtp` and `nmea` label their messages by
/// themselves. `mold` (MoldUDP64), `iextp` (IEX-TP) and `udp` take a template, and without one each
/// message is `LABEL PAYLOAD`.
///
/// | Option | Meaning |
/// | --- | --- |
/// | `name` | the feed's name in notices, logs and metrics |
/// | `iface` | the interface, by name or address |
/// | `source` | the only sender to accept on a group |
/// | `buffer` | the socket's receive buffer, such as `8MiB` |
/// | `io` | `socket`, or `xdp` to read through AF_XDP, which needs `iface` and privileges |
/// | `label`, `label.TYPE` | a template that builds labels, and one for a type of message |
/// | `max_silence` | how long a line may be silent before that is logged; `0` for never |
/// | `b`, `b_iface`, `b_source` | a redundant line, `ADDRESS:PORT` |
/// | `gap_wait`, `reorder_buffer` | how long later messages wait for a hole, and in how much memory |
/// | `rerequest` | for `mold` and `itch`: the `HOST:PORT` of a request server |
/// | `symbols`, `directory` | a file of `id,symbol` rows; another group to learn symbols from |
/// | `type` | for `mold`, `iextp` and `udp`: where a message has its type |
/// | `skip`, `split` | for `udp`: a header's size, and how to [cut](crate::format::Split) the rest |
/// | `seq`, `seq_counts`, `channel`, `unsequenced` | for `udp`: where its numbers are |
/// | `split`, `payload_type` | for `rtp`: how to cut the payload, and the only type to take |
///
/// ```
/// use labelcast::Feed;
///
/// let feed: Feed = "iextp://127.0.0.1:16642?name=iex&label=iex.{ascii:0:1}".parse()?;
/// assert_eq!(feed.name(), "iex");
/// assert_eq!(feed.address().port(), 16642);
/// # Ok::<(), labelcast::FeedError>(())
/// ```
#[derive(Clone, Debug)]
pub struct Feed {
    url: String,
    name: String,
    endpoint: Endpoint,
    pub(super) b_endpoint: Option<Endpoint>,
    directory: Option<Endpoint>,
    rerequest: Option<String>,
    gap_wait: Option<Duration>,
    /// The most that may wait for holes.
    pub(super) reorder_buffer_bytes: usize,
    /// How long a line may be silent before that is logged, or zero if it never is.
    pub(super) max_silence: Duration,
    pub(crate) framing: Framing,
    pub(super) labels: Labels,
    symbols: Option<PathBuf>,
    /// What that file held, once it has been read.
    pub(super) listing: Option<Arc<Listing>>,
}

impl Feed {
    /// A feed in a program's own format, which `make` makes each time that the feed is joined.
    ///
    /// The URL's scheme can be any name. The default label is that name, `{type}` and `{symbol}`,
    /// and the options are those of `pillar`. A [reload](crate::Engine::reload) leaves the feed
    /// alone only if it is given a clone of this one.
    pub fn with_format<F: Format>(
        url: &str,
        make: impl Fn() -> F + Send + Sync + 'static,
    ) -> Result<Self, FeedError> {
        options::parse(url, Some(Framing::Custom(Custom::new(make))))
    }

    /// The `name` option, or else `ADDRESS:PORT`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The group or unicast address, with its port.
    pub fn address(&self) -> SocketAddr {
        self.endpoint.address
    }

    /// The address of the redundant line, if there is one.
    pub fn b_address(&self) -> Option<SocketAddr> {
        self.b_endpoint.as_ref().map(|endpoint| endpoint.address)
    }

    /// The address that it learns symbols from besides its own, if there is one.
    pub fn directory_address(&self) -> Option<SocketAddr> {
        self.directory.as_ref().map(|endpoint| endpoint.address)
    }

    /// The only sender that is accepted, if the feed names one.
    pub fn source(&self) -> Option<IpAddr> {
        self.endpoint.source
    }

    /// The only sender that is accepted on the redundant line, if the feed names one.
    pub fn b_source(&self) -> Option<IpAddr> {
        self.b_endpoint.as_ref()?.source
    }

    /// Whether it has `io=xdp`, and so is read through AF_XDP.
    pub(crate) fn is_xdp(&self) -> bool {
        self.endpoint.is_xdp
    }

    /// Labels the feed's messages with a function, in place of any template.
    ///
    /// The whole message is the payload. The function runs on the thread that reads the feed, so it
    /// should not block or allocate. If it panics, or writes a label that a feed may not carry (an
    /// empty one, for example), the message is counted as malformed and skipped.
    ///
    /// ```
    /// use labelcast::Feed;
    ///
    /// let feed: Feed = "mold://127.0.0.1:26477".parse()?;
    /// let feed = feed.label_with(|message, label| match message {
    ///     [b'A', ..] if message.len() >= 32 => {
    ///         label.text("itch.add.").value(message[24..32].trim_ascii_end());
    ///     }
    ///     _ => _ = label.text("itch.other"),
    /// });
    /// # Ok::<(), labelcast::FeedError>(())
    /// ```
    #[must_use]
    pub fn label_with(
        self,
        function: impl Fn(&[u8], &mut LabelWriter<'_>) + Send + Sync + 'static,
    ) -> Self {
        Self { labels: Labels::Function(LabelFunction(Arc::new(function))), ..self }
    }

    /// Whether labels come from a template or a function, so that messages do not carry them.
    pub(crate) fn builds_labels(&self) -> bool {
        !matches!(self.labels, Labels::Carried)
    }

    /// Whether a reload from one to the other changes nothing.
    pub(crate) fn is_same_as(&self, other: &Self) -> bool {
        (&self.url, &self.framing, &self.labels, &self.listing)
            == (&other.url, &other.framing, &other.labels, &other.listing)
    }

    /// The A line, and any others.
    pub(crate) fn lines(&self) -> impl Iterator<Item = (Line, &Endpoint)> {
        let endpoints = [Some(&self.endpoint), self.b_endpoint.as_ref(), self.directory.as_ref()];
        Line::ALL.into_iter().zip(endpoints).filter_map(|(line, endpoint)| Some((line, endpoint?)))
    }

    /// The request server's `HOST:PORT`, not yet resolved.
    pub(crate) fn rerequest(&self) -> Option<&str> {
        self.rerequest.as_deref()
    }

    pub(crate) fn scheme(&self) -> &str {
        self.url.split_once("://").map_or("", |(scheme, _)| scheme)
    }

    pub(crate) fn sequencing(&self) -> Sequencing {
        self.framing.format().sequencing()
    }

    /// How many times [`FeedLimits::table_bytes`] its tables may take.
    pub(crate) fn table_shares(&self) -> usize {
        usize::from(self.framing.learns_symbols())
            + usize::from(self.framing.follows_orders()) * ORDER_SHARES
    }

    /// Says where a relative path in `symbols` leads.
    #[cfg_attr(not(feature = "config-file"), expect(dead_code))]
    pub(crate) fn resolve_paths(&mut self, resolve: impl Fn(&Path) -> PathBuf) {
        self.symbols = self.symbols.as_deref().map(resolve);
    }

    /// The same feed, with what its `symbols` file holds now.
    pub(crate) fn with_listing(&self) -> Result<Self, FeedError> {
        let listing = self.symbols.as_ref().map(|path| {
            let listing = Listing::read(path, self.framing.follows_orders());
            listing
                .map(Arc::new)
                .map_err(|fault| FeedError::BadSymbols { path: path.clone(), fault })
        });
        Ok(Self { listing: listing.transpose()?, ..self.clone() })
    }

    pub(crate) fn with_listing_or_error(&self) -> Result<Self, Error> {
        self.with_listing().map_err(|error| Error::Config(format!("feed {:?}: {error}", self.name)))
    }

    /// How long later messages wait for a hole.
    pub(crate) fn gap_wait(&self) -> Duration {
        let can_recover = self.b_endpoint.is_some() || self.rerequest.is_some();
        self.gap_wait.unwrap_or(match (can_recover, self.is_xdp()) {
            (true, _) => GAP_WAIT_DEFAULT,
            (false, true) => GAP_WAIT_XDP_DEFAULT,
            (false, false) => Duration::ZERO,
        })
    }

    /// What is needed to open the feed's socket.
    pub(crate) fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    /// Refuses a template whose labels cannot keep within the limits.
    pub(crate) fn check_within(&self, limits: FeedLimits) -> Result<(), FeedError> {
        self.labels.templates().try_for_each(|template| template.check_within(limits))
    }
}

impl FromStr for Feed {
    type Err = FeedError;

    fn from_str(url: &str) -> Result<Self, FeedError> {
        options::parse(url, None)
    }
}

/// Shows the URL as it was given.
impl fmt::Display for Feed {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&self.url)
    }
}
