//! What a relay sends, and where to.

use std::fmt;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::str::FromStr;

use bytesize::ByteSize;

use crate::error::Error;
use crate::feed::{Feed, FeedError, FeedSender, FeedSenderBuilder};
use crate::label::{Pattern, PatternLimits};
use crate::router::CONTROL_PREFIX;

const OPTIONS: &str =
    "name, iface, b, b_iface, rerequest, history, reply_rate, ttl, session, datagram_bytes";

/// Sends the payloads of the messages that a pattern matches to a `mold://` or `udp://` feed, byte
/// for byte.
///
/// It parses from `PATTERN=URL`. The URL is a [`Feed`]'s, and may also have the options `ttl`,
/// `session`, `datagram_bytes`, `history` and `reply_rate`, which are those of a
/// [`FeedSenderBuilder`]. Relays with the same URL are one feed, which has each message once.
///
/// What the relay loses, and what the feeds behind it lost, leaves a gap in a `mold://` feed's numbers.
///
/// ```
/// use labelcast::{Config, Relay};
///
/// let relay: Relay = "itch.*.AAPL=mold://127.0.0.1:6000?name=apple&ttl=4".parse()?;
/// Config::new().relay(relay).validate()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Relay {
    pattern: String,
    url: String,
    feed: Feed,
    sender: FeedSenderBuilder,
}

/// Why there is no such [`Relay`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct RelayError(String);

/// One URL, with the patterns of all the relays that have it.
#[derive(Clone)]
pub(crate) struct Destination {
    pub(crate) url: String,
    pub(crate) patterns: Vec<Pattern>,
    pub(super) sender: FeedSenderBuilder,
    feed: Feed,
}

impl Relay {
    /// The `name` option, or else `ADDRESS:PORT`.
    pub fn name(&self) -> &str {
        self.feed.name()
    }

    pub(crate) fn feed(&self) -> &Feed {
        &self.feed
    }

    /// Gathers the relays by URL, and checks them against each other and against the server's feeds.
    pub(crate) fn destinations(
        relays: &[Self],
        feeds: &[Feed],
        limits: PatternLimits,
    ) -> Result<Vec<Destination>, Error> {
        let mut destinations = Vec::<Destination>::new();
        for relay in relays {
            let Self { pattern, url, feed, sender } = relay.clone();
            let fail =
                |why: &dyn fmt::Display| Error::Config(format!("relay {:?}: {why}", relay.name()));
            let pattern = Pattern::parse_within(&pattern, limits).map_err(|error| fail(&error))?;
            if let Some(same) = destinations.iter_mut().find(|it| it.url == url) {
                same.patterns.push(pattern);
                continue;
            }
            let new = Destination { url, patterns: vec![pattern], sender, feed };
            if let Some(clash) = destinations.iter().find_map(|other| other.clash(&new)) {
                return Err(fail(&clash));
            }
            let hears_it = |feed: &&Feed| {
                feed.lines().any(|(_, line)| new.addresses().any(|to| reaches(to, line.address)))
            };
            if let Some(own) = feeds.iter().find(hears_it) {
                return Err(fail(&format_args!(
                    "it would feed its own server, whose feed {:?} has that address; send to \
                     another group or port",
                    own.name()
                )));
            }
            destinations.push(new);
        }
        Ok(destinations)
    }
}

impl Destination {
    pub(crate) fn name(&self) -> &str {
        self.feed.name()
    }

    pub(crate) fn shares_line(&self, other: &Self) -> bool {
        self.addresses().any(|own| other.addresses().any(|it| it == own))
    }

    pub(crate) fn shares_requests(&self, other: &Self) -> bool {
        self.feed.rerequest().is_some() && self.feed.rerequest() == other.feed.rerequest()
    }

    /// Why the two cannot run together, and the cure.
    fn clash(&self, other: &Self) -> Option<&'static str> {
        let session = self.sender.given_session();
        if self.name() == other.name() {
            Some("another URL has this name; write the two alike, or give one a name=")
        } else if self.shares_requests(other) {
            Some("another URL has this rerequest address; give each its own")
        } else if self.shares_line(other)
            && session.is_some()
            && session == other.sender.given_session()
        {
            Some(
                "another URL has this address and session, and receivers would take its messages \
                 for repeats; write the two alike, or give each its own session",
            )
        } else {
            None
        }
    }

    pub(super) fn addresses(&self) -> impl Iterator<Item = SocketAddr> {
        [self.feed.address()].into_iter().chain(self.feed.b_address())
    }
}

/// Whether a socket that is bound to `line` may get what is sent to `to`. Interfaces do not count,
/// since the network may join them.
fn reaches(to: SocketAddr, line: SocketAddr) -> bool {
    let [to_host, line_host] = [to, line].map(|address| address.ip().to_canonical());
    let is_own = |host: IpAddr| UdpSocket::bind((host, 0)).is_ok();
    to.port() == line.port()
        && (to_host == line_host
            || line_host.is_unspecified() && is_own(to_host)
            || to_host.is_unspecified() && !line_host.is_multicast())
}

impl FromStr for Relay {
    type Err = RelayError;

    fn from_str(text: &str) -> Result<Self, RelayError> {
        let fail = |why: &dyn fmt::Display| RelayError(why.to_string());
        // Both a pattern and a URL may have an `=`.
        let split = text.find("://").and_then(|scheme_end| text[..scheme_end].rfind('='));
        let (pattern, url) =
            split.map(|at| (text[..at].trim(), text[at + 1..].trim())).ok_or_else(|| {
                fail(&"expected PATTERN=URL, such as px.*=mold://239.2.1.1:6000?iface=eth2")
            })?;
        check_pattern(pattern).map_err(|cure| fail(&format_args!("{pattern:?}: {cure}")))?;
        if !["mold://", "itch://", "udp://"].iter().any(|scheme| url.starts_with(scheme)) {
            return Err(fail(&format_args!("cannot relay to {url:?}; use mold:// or udp://")));
        }
        let (address, options) = url.split_once('?').unwrap_or((url, ""));
        let (own, of_feed): (Vec<_>, Vec<_>) = options
            .split('&')
            .filter(|option| !option.is_empty())
            .partition(|option| sender_option(option).is_some());
        let separator = if of_feed.is_empty() { "" } else { "?" };
        let feed = format!("{address}{separator}{}", of_feed.join("&"));
        let feed: Feed = feed.parse().map_err(|error| match error {
            FeedError::UnknownOption { option, .. } => {
                fail(&format_args!("unknown relay option {option:?}; the options are {OPTIONS}"))
            }
            error => fail(&error),
        })?;
        let mut sender = FeedSender::builder(&feed);
        for (name, set, value) in own.into_iter().filter_map(sender_option) {
            sender = set(sender, value).map_err(|cure| fail(&format_args!("{name}: {cure}")))?;
        }
        sender
            .check()
            .map_err(|error| fail(&error.to_string().replace("history_bytes", "history")))?;
        Ok(Self { pattern: pattern.to_owned(), url: url.to_owned(), feed, sender })
    }
}

/// Refuses what is a pattern, but would match nothing of what was meant.
fn check_pattern(pattern: &str) -> Result<(), &'static str> {
    if pattern.as_bytes().starts_with(CONTROL_PREFIX) {
        return Err("a relay takes a pattern as it is; leave out $LC. and its verb");
    }
    let (mut depth, mut is_escaped) = (0, false);
    for byte in pattern.bytes() {
        match byte {
            _ if std::mem::take(&mut is_escaped) => {}
            b'\\' => is_escaped = true,
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth -= 1,
            b',' if depth == 0 => {
                return Err("a relay has one pattern; give one relay for each, with the same URL");
            }
            _ => {}
        }
    }
    Ok(())
}

type Setter = fn(FeedSenderBuilder, &str) -> Result<FeedSenderBuilder, &'static str>;

/// The name, the meaning and the value of an option that only a sender has.
fn sender_option(option: &str) -> Option<(&str, Setter, &str)> {
    fn size(text: &str) -> Result<usize, &'static str> {
        let size = text.parse::<ByteSize>().map_err(|_| "give a size, such as 1472 or 64MiB")?;
        Ok(size.as_u64() as usize)
    }
    let (name, value) = option.split_once('=')?;
    let set: Setter = match name {
        "ttl" => |it, text| Ok(it.ttl(text.parse().map_err(|_| "give a number from 0 to 255")?)),
        "session" => |it, text| Ok(it.session(text)),
        "datagram_bytes" => |it, text| Ok(it.datagram_bytes(size(text)?)),
        "history" => |it, text| Ok(it.history_bytes(size(text)?)),
        "reply_rate" => {
            |it, text| Ok(it.reply_rate(text.parse().map_err(|_| "give a whole number")?))
        }
        _ => return None,
    };
    Some((name, set, value))
}

/// Shows `PATTERN=URL`.
impl fmt::Display for Relay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}", self.pattern, self.url)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plan(relays: &[&str], feed: &str) -> Result<Vec<Destination>, String> {
        let relays: Result<Vec<Relay>, _> = relays.iter().map(|text| text.parse()).collect();
        let (relays, feeds) = (relays.map_err(|error| error.to_string())?, [feed.parse().unwrap()]);
        Relay::destinations(&relays, &feeds, PatternLimits::default()).map_err(|it| it.to_string())
    }

    #[test]
    fn a_relay_into_any_line_of_its_own_server_is_refused() {
        let feed = "itch://239.1.1.1:5000?b=239.1.2.1:5001&directory=0.0.0.0:5002";
        for (url, is_loop) in [
            ("mold://239.1.1.1:5000?iface=other", true),
            ("udp://239.1.2.1:5001", true),
            ("mold://239.9.9.9:1?b=239.1.1.1:5000", true),
            ("mold://127.0.0.2:5002", true),
            ("mold://239.1.1.1:5001", false),
            ("mold://239.1.1.2:5000", false),
            ("mold://192.0.2.1:5002", false),
        ] {
            let refusal = plan(&[&format!(">={url}")], feed).err();
            assert_eq!(refusal.is_some_and(|it| it.contains("its own server")), is_loop, "{url}");
        }
    }

    #[test]
    fn patterns_with_one_url_make_one_feed() {
        let relays =
            ["a=b=udp://127.0.0.1:1?ttl=2", "c=udp://127.0.0.1:2", " d = udp://127.0.0.1:1?ttl=2"];
        let planned = plan(&relays, "udp://127.0.0.1:3").unwrap();
        let patterns = planned.iter().map(|it| it.patterns.iter().map(Pattern::as_str).collect());
        assert_eq!(patterns.collect::<Vec<Vec<_>>>(), [vec!["a=b", "d"], vec!["c"]]);
    }

    #[test]
    fn a_fault_is_named() {
        for (relays, words) in [
            (&["mold://127.0.0.1:1?name=a"][..], "expected PATTERN=URL"),
            (&["a..b=mold://127.0.0.1:1"], "relay \"127.0.0.1:1\": "),
            (&["a=iextp://127.0.0.1:1"], "use mold://"),
            (&["a=mold://127.0.0.1:1?ttl=256"], "ttl: give a number"),
            (&["a=mold://127.0.0.1:1?history=1MiB"], "need rerequest"),
            (&["a=mold://127.0.0.1:1?tll=2"], "reply_rate, ttl"),
            (&["a,b=mold://127.0.0.1:1"], "one relay for each"),
            (&["$LC.match.a=mold://127.0.0.1:1"], "leave out $LC."),
            (
                &["a=mold://127.0.0.1:1?session=S", "b=mold://127.0.0.1:1?session=S&name=b"],
                "repeats",
            ),
            (
                &["a=mold://127.0.0.1:1?rerequest=h:1", "b=mold://127.0.0.1:2?rerequest=h:1"],
                "its own",
            ),
            (&["a=mold://127.0.0.1:1", "b=udp://127.0.0.1:1"], "another URL has this name"),
        ] {
            let complaint = plan(relays, "udp://127.0.0.1:3").err().unwrap();
            assert!(complaint.contains(words), "{complaint}");
        }
    }
}
