//! A feed's description, and the URL that it is written as.

#[cfg(test)]
mod tests;
mod values;

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use values::*;

use super::format::{LabelFunction, LabelWriter, Split, Template};
use super::{FeedError, FeedLimits, Line};
use crate::sys::udp::Endpoint;

#[rustfmt::skip]
const MOLD_OPTIONS: &[&str] = &[
    "name", "iface", "source", "buffer", "label", "max_silence",
    "b", "b_iface", "b_source", "gap_wait", "reorder_buffer", "rerequest",
];
const IEXTP_OPTIONS: &[&str] = MOLD_OPTIONS.split_last().unwrap().1;
const UDP_OPTIONS: &[&str] =
    &["name", "iface", "source", "buffer", "label", "skip", "split", "max_silence"];

const GAP_WAIT_DEFAULT: Duration = Duration::from_millis(50);
const REORDER_BUFFER_BYTES_DEFAULT: usize = 32 << 20;
const MAX_SILENCE_DEFAULT: Duration = Duration::from_secs(10);

/// Where a feed's datagrams arrive, how they are framed, and how their messages get labels.
///
/// A feed is written `SCHEME://ADDRESS:PORT?option=value&...`. The scheme is `mold` (MoldUDP64),
/// `iextp` (IEX-TP) or `udp`, and the address is a multicast group or a local unicast address.
/// Values are not percent-decoded.
///
/// | Option | Meaning |
/// | --- | --- |
/// | `name` | the feed's name in notices, logs and metrics |
/// | `iface` | the interface, by name or address |
/// | `source` | the only sender to accept on a group |
/// | `buffer` | the socket's receive buffer, such as `8MiB` |
/// | `label` | a template that builds labels; without one, a message is `LABEL PAYLOAD` |
/// | `max_silence` | how long a line may be silent before that is logged; `0` for never |
/// | `b`, `b_iface`, `b_source` | for `mold` and `iextp`: a redundant line, `ADDRESS:PORT` |
/// | `gap_wait` | for `mold` and `iextp`: how long later messages wait for a hole |
/// | `reorder_buffer` | for `mold` and `iextp`: the memory in which they wait |
/// | `rerequest` | for `mold`: the `HOST:PORT` of a request server |
/// | `skip`, `split` | for `udp`: a header's size; `lines`, `fixed:BYTES` or `length:TYPE:OFFSET` |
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
    rerequest: Option<String>,
    gap_wait: Option<Duration>,
    /// The most that may wait for holes.
    pub(super) reorder_buffer_bytes: usize,
    /// How long a line may be silent before that is logged, or zero if it never is.
    pub(super) max_silence: Duration,
    pub(crate) framing: Framing,
    pub(super) template: Option<Template>,
    pub(super) function: Option<LabelFunction>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Framing {
    Mold,
    IexTp,
    Udp { skip_bytes: u16, split: Split },
}

impl Feed {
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

    /// The only sender that is accepted, if the feed names one.
    pub fn source(&self) -> Option<IpAddr> {
        self.endpoint.source
    }

    /// The only sender that is accepted on the redundant line, if the feed names one.
    pub fn b_source(&self) -> Option<IpAddr> {
        self.b_endpoint.as_ref()?.source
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
        Self { template: None, function: Some(LabelFunction(Arc::new(function))), ..self }
    }

    /// Whether labels come from a template or a function, so that messages do not carry them.
    pub(crate) fn builds_labels(&self) -> bool {
        self.template.is_some() || self.function.is_some()
    }

    /// Whether a reload from one to the other changes nothing.
    pub(crate) fn is_same_as(&self, other: &Self) -> bool {
        self.url == other.url && self.function == other.function
    }

    /// The A line, and the B line if there is one.
    pub(crate) fn lines(&self) -> impl Iterator<Item = (Line, &Endpoint)> {
        Line::BOTH.into_iter().zip([&self.endpoint].into_iter().chain(&self.b_endpoint))
    }

    /// The request server's `HOST:PORT`, not yet resolved.
    pub(crate) fn rerequest(&self) -> Option<&str> {
        self.rerequest.as_deref()
    }

    /// Whether its sender numbers its messages.
    pub(crate) fn is_sequenced(&self) -> bool {
        !matches!(self.framing, Framing::Udp { .. })
    }

    /// How long later messages wait for a hole.
    pub(crate) fn gap_wait(&self) -> Duration {
        let can_recover = self.b_endpoint.is_some() || self.rerequest.is_some();
        self.gap_wait.unwrap_or(if can_recover { GAP_WAIT_DEFAULT } else { Duration::ZERO })
    }

    /// What is needed to open the feed's socket.
    pub(crate) fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    /// Refuses a template whose labels cannot keep within the limits.
    pub(crate) fn check_within(&self, limits: FeedLimits) -> Result<(), FeedError> {
        self.template.as_ref().map_or(Ok(()), |template| template.check_within(limits))
    }

    fn set_option(&mut self, option: &str, value: &str) -> Result<(), FeedError> {
        let bad = |cure| FeedError::BadValue { option: option.into(), value: value.into(), cure };
        let misplaced = |only_for| FeedError::MisplacedOption { option: option.into(), only_for };
        let address = self.address().ip();

        match (option, &mut self.framing) {
            ("name", _) => self.name = parse_text(value).map_err(bad)?,
            ("iface", _) => self.endpoint.interface = Some(parse_text(value).map_err(bad)?),
            ("source", _) if !address.is_multicast() => return Err(misplaced("multicast groups")),
            ("source", _) => {
                self.endpoint.source = Some(parse_source(value, address).map_err(bad)?)
            }
            ("buffer", _) => self.endpoint.buffer_bytes = Some(parse_buffer(value).map_err(bad)?),
            ("max_silence", _) => self.max_silence = parse_max_silence(value).map_err(bad)?,
            ("label", _) => {
                self.template = Some(Template::parse(value).map_err(|why| bad(why.to_string()))?);
            }
            ("skip", Framing::Udp { skip_bytes, .. }) => {
                *skip_bytes = parse_skip(value).map_err(bad)?;
            }
            ("split", Framing::Udp { split, .. }) => *split = parse_split(value).map_err(bad)?,
            ("skip" | "split", _) => return Err(misplaced("udp:// feeds")),
            ("b" | "b_iface" | "b_source" | "gap_wait" | "reorder_buffer", Framing::Udp { .. }) => {
                return Err(misplaced("mold:// and iextp:// feeds, which number their messages"));
            }
            ("b", _) => {
                let address = parse_address(value).ok_or_else(|| bad(ADDRESS_CURE.into()))?;
                self.b_endpoint = Some(Endpoint { address, source: None, ..self.endpoint.clone() });
            }
            ("b_iface" | "b_source", _) => {
                let b = self.b_endpoint.as_mut().ok_or_else(|| misplaced("feeds with a b line"))?;
                let group = b.address.ip();
                match option {
                    "b_iface" => b.interface = Some(parse_text(value).map_err(bad)?),
                    _ if !group.is_multicast() => return Err(misplaced("multicast groups")),
                    _ => b.source = Some(parse_source(value, group).map_err(bad)?),
                }
            }
            ("gap_wait", _) => self.gap_wait = Some(parse_gap_wait(value).map_err(bad)?),
            ("reorder_buffer", _) => {
                self.reorder_buffer_bytes = parse_reorder_buffer(value).map_err(bad)?;
            }
            ("rerequest", Framing::Mold) => self.rerequest = Some(parse_host(value).map_err(bad)?),
            ("rerequest", _) => return Err(misplaced("mold:// feeds")),
            (_, framing) => {
                let valid = match framing {
                    Framing::Mold => MOLD_OPTIONS,
                    Framing::IexTp => IEXTP_OPTIONS,
                    Framing::Udp { .. } => UDP_OPTIONS,
                };
                return Err(FeedError::UnknownOption { option: option.into(), valid });
            }
        }
        Ok(())
    }
}

impl FromStr for Feed {
    type Err = FeedError;

    fn from_str(url: &str) -> Result<Self, FeedError> {
        let (scheme, rest) = url.split_once("://").ok_or_else(|| FeedError::NotUrl(url.into()))?;
        let (address, query) = rest.split_once('?').unwrap_or((rest, ""));
        let framing = match scheme {
            "mold" => Framing::Mold,
            "iextp" => Framing::IexTp,
            "udp" => Framing::Udp { skip_bytes: 0, split: Split::Whole },
            _ => return Err(FeedError::UnknownScheme(scheme.into())),
        };
        let address =
            parse_address(address).ok_or_else(|| FeedError::BadAddress(address.into()))?;

        let mut feed = Self {
            url: url.into(),
            name: address.to_string(),
            endpoint: Endpoint::new(address),
            b_endpoint: None,
            rerequest: None,
            gap_wait: None,
            reorder_buffer_bytes: REORDER_BUFFER_BYTES_DEFAULT,
            framing,
            max_silence: MAX_SILENCE_DEFAULT,
            template: None,
            function: None,
        };
        let pairs = query.split('&').filter(|pair| !pair.is_empty());
        let mut pairs: Vec<_> =
            pairs.map(|pair| pair.split_once('=').unwrap_or((pair, ""))).collect();
        // The B line starts as a copy of the A line, and its own options then change it.
        pairs.sort_by_key(|&(option, _)| (option.starts_with("b_"), option == "b"));
        for (index, &(option, value)) in pairs.iter().enumerate() {
            if pairs[..index].iter().any(|&(earlier, _)| earlier == option) {
                return Err(FeedError::RepeatedOption(option.into()));
            }
            feed.set_option(option, value)?;
        }
        if feed.b_endpoint.as_ref() == Some(&feed.endpoint) {
            return Err(FeedError::BadValue {
                option: "b".into(),
                value: address.to_string(),
                cure: "that is the first line; give another address, b_iface or b_source".into(),
            });
        }
        if feed.rerequest.is_some() && feed.gap_wait().is_zero() {
            return Err(FeedError::BadValue {
                option: "gap_wait".into(),
                value: "0".into(),
                cure: "no reply could come in time; raise it, or remove rerequest".into(),
            });
        }
        Ok(feed)
    }
}

/// Shows the URL as it was given.
impl fmt::Display for Feed {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&self.url)
    }
}
