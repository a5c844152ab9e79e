//! A sender's settings, and the opening of its sockets.

use std::io;
use std::net::UdpSocket;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::line::LineSocket;
use super::responder::{Responder, ResponderSettings};
use super::session::{SessionSender, SessionSockets};
use super::{FIRST_SEQUENCE, FeedSendError, FeedSender, FeedSenderCounts, Framer};
use crate::feed::Feed;
use crate::feed::format::{Framing, MoldPacker, MoldSession, Udp};
use crate::supervisor::Supervisor;
use crate::sys::host::Host;
use crate::sys::udp::{self, Endpoint};

/// What an Ethernet frame holds after the IPv4 and UDP headers.
const DATAGRAM_BYTES_DEFAULT: usize = 1_472;
const DATAGRAM_BYTES_MIN: u16 = 32;
const DATAGRAM_BYTES_MAX: u16 = MoldPacker::PACKET_BYTES_CEILING;
/// Room for the largest datagram, and its bookkeeping.
const HISTORY_BYTES_MIN: usize = 128 << 10;
const HISTORY_BYTES_DEFAULT: usize = 64 << 20;

/// The settings of a [`FeedSender`].
///
/// ```
/// use labelcast::{Feed, FeedSender};
///
/// # let listener = std::net::UdpSocket::bind("127.0.0.1:0")?;
/// # let port = listener.local_addr()?.port();
/// let feed: Feed = format!("mold://127.0.0.1:{port}").parse()?;
/// let sender = FeedSender::builder(&feed).session("20260105A").datagram_bytes(8_972).open()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct FeedSenderBuilder {
    feed: Feed,
    ttl: u8,
    session: Option<String>,
    datagram_bytes: usize,
    heartbeat_interval: Duration,
    history_bytes: Option<usize>,
    reply_rate: u32,
    linger: Duration,
    /// Whether a setting was given that would do nothing without `rerequest`.
    expects_requests: bool,
    announces_start: bool,
}

impl FeedSenderBuilder {
    pub(super) fn new(feed: &Feed) -> Self {
        Self {
            feed: feed.clone(),
            ttl: 1,
            session: None,
            datagram_bytes: DATAGRAM_BYTES_DEFAULT,
            heartbeat_interval: Duration::from_secs(1),
            history_bytes: None,
            reply_rate: 10_000,
            linger: Duration::from_secs(1),
            expects_requests: false,
            announces_start: false,
        }
    }

    /// How far multicast may travel: 0 is this host, and the default of 1 is the local network.
    ///
    /// With 0 the sender joins the group, as Linux keeps such datagrams off the wire only while
    /// the host is a member. The TTL has no effect on a unicast address.
    pub fn ttl(mut self, ttl: u8) -> Self {
        self.ttl = ttl;
        self
    }

    /// Names the MoldUDP64 session, in 1 to 10 bytes. The default is random.
    ///
    /// Receivers tell senders apart by session, so no two on a feed may share one.
    pub fn session(mut self, session: impl Into<String>) -> Self {
        self.session = Some(session.into());
        self
    }

    /// The largest datagram to send, up to 65,507 bytes. The default of 1,472 fills an Ethernet
    /// frame over IPv4; the kernel sends larger ones in fragments.
    pub fn datagram_bytes(mut self, bytes: usize) -> Self {
        self.datagram_bytes = bytes;
        self
    }

    /// How long the sender may be silent before it sends a heartbeat. The default is a second.
    pub fn heartbeat_interval(mut self, interval: Duration) -> Self {
        self.heartbeat_interval = interval;
        self
    }

    /// With `rerequest`: the most memory that sent packets may take, from 128 KiB. The oldest are
    /// forgotten first. The default is 64 MiB, or a quarter of the memory limit if that is less.
    pub fn history_bytes(mut self, bytes: usize) -> Self {
        (self.history_bytes, self.expects_requests) = (Some(bytes), true);
        self
    }

    /// With `rerequest`: the most replies a second, to all receivers together. A reply is one
    /// datagram. The default is 10,000.
    pub fn reply_rate(mut self, per_second: u32) -> Self {
        (self.reply_rate, self.expects_requests) = (per_second, true);
        self
    }

    /// With `rerequest`: dropping the sender blocks until it has answered no request for this
    /// long, or for ten times as long in all, so that receivers can recover its last messages.
    /// The default is a second.
    pub fn linger(mut self, time: Duration) -> Self {
        self.linger = time;
        self
    }

    /// Begins with heartbeats whatever the feed, so that a gap before the first message shows.
    pub(crate) fn announce_start(self) -> Self {
        Self { announces_start: true, ..self }
    }

    /// Chooses the random session now, and returns it, unless one was given.
    pub(crate) fn choose_session(&mut self) -> Option<String> {
        self.session.is_none().then(|| self.session.insert(random_session()).clone())
    }

    pub(crate) fn given_session(&self) -> Option<&str> {
        self.session.as_deref()
    }

    /// Finds out whether the `rerequest` address can be bound, and leaves it free.
    pub(crate) fn try_request_address(&self) -> Result<(), FeedSendError> {
        let Some(address) = self.feed.rerequest() else { return Ok(()) };
        let bound = udp::first_address(address).and_then(UdpSocket::bind);
        bound
            .map(drop)
            .map_err(|error| FeedSendError::CannotAnswer { address: address.into(), error })
    }

    /// Opens the sockets and, for a `mold://` feed, starts the heartbeats.
    pub fn open(self) -> Result<FeedSender, FeedSendError> {
        let (is_mold, session, datagram_bytes) = self.check()?;
        let (socket, counts) = (self.open_line(self.feed.endpoint())?, Arc::default());
        let supervisor = Supervisor::default();
        let (framer, overhead_bytes) = if is_mold {
            let b_endpoint = self.feed.b_endpoint.as_ref();
            let b = b_endpoint.map(|endpoint| self.open_line(endpoint)).transpose()?;
            let mut sockets = SessionSockets::new(socket, b, session, Arc::clone(&counts));
            let responder = self.start_responder(&supervisor, session, datagram_bytes, &counts)?;
            if self.announces_start || !self.feed.gap_wait().is_zero() {
                sockets.send_start();
            }
            let sender = SessionSender::start(
                &supervisor,
                sockets,
                self.heartbeat_interval,
                responder,
                self.linger,
            )
            .map_err(|error| self.cannot_open(error))?;
            let packer = MoldPacker::new(session, FIRST_SEQUENCE, datagram_bytes);
            (Framer::Mold { packer, sender }, MoldPacker::OVERHEAD_BYTES)
        } else {
            (Framer::Udp { socket, datagram: Vec::new() }, 0)
        };
        Ok(FeedSender {
            framer,
            has_template: self.feed.builds_labels(),
            message_bytes_max: self.datagram_bytes - overhead_bytes,
            counts,
            supervisor,
        })
    }

    /// Opens only the socket, for a program that frames its own datagrams. It is connected to the
    /// feed's address, by the feed's interface and with this TTL.
    pub fn open_socket(&self) -> Result<UdpSocket, FeedSendError> {
        self.connect(self.feed.endpoint())
    }

    /// Like [`open_socket`](Self::open_socket), for the feed's second line if it has one.
    pub fn open_b_socket(&self) -> Result<Option<UdpSocket>, FeedSendError> {
        self.feed.b_endpoint.as_ref().map(|endpoint| self.connect(endpoint)).transpose()
    }

    /// Returns whether the feed is MoldUDP64, a session, and the size of datagrams.
    pub(crate) fn check(&self) -> Result<(bool, MoldSession, u16), FeedSendError> {
        let is_mold = match self.feed.framing {
            Framing::Mold | Framing::Itch => true,
            Framing::Udp(ref udp) if *udp == Udp::PLAIN => false,
            _ => return Err(FeedSendError::UnsupportedFraming(self.feed.to_string())),
        };
        let checked = (is_mold, self.checked_session()?, self.checked_datagram_bytes()?);
        self.check_ranges().map(|()| checked)
    }

    fn open_line(&self, endpoint: &Endpoint) -> Result<LineSocket, FeedSendError> {
        LineSocket::open(endpoint, self.ttl).map_err(|error| self.cannot_open(error))
    }

    fn connect(&self, endpoint: &Endpoint) -> Result<UdpSocket, FeedSendError> {
        udp::connect(endpoint, self.ttl).map_err(|error| self.cannot_open(error.into()))
    }

    fn start_responder(
        &self,
        supervisor: &Supervisor,
        session: MoldSession,
        datagram_bytes: u16,
        counts: &Arc<Mutex<FeedSenderCounts>>,
    ) -> Result<Option<Responder>, FeedSendError> {
        let Some(address) = self.feed.rerequest() else { return Ok(None) };
        let history_bytes = self.history_bytes.unwrap_or_else(|| {
            let memory_bytes = Host::observe().usable_bytes().unwrap_or(usize::MAX);
            (memory_bytes / 4).clamp(HISTORY_BYTES_MIN, HISTORY_BYTES_DEFAULT)
        });
        let replies_per_second = self.reply_rate;
        let settings =
            ResponderSettings { session, datagram_bytes, history_bytes, replies_per_second };
        udp::first_address(address)
            .and_then(|address| Responder::start(supervisor, address, settings, Arc::clone(counts)))
            .map(Some)
            .map_err(|error| FeedSendError::CannotAnswer { address: address.into(), error })
    }

    fn check_ranges(&self) -> Result<(), FeedSendError> {
        let fault = if self.heartbeat_interval.is_zero() {
            "heartbeat_interval must be above zero".into()
        } else if self.reply_rate == 0 {
            "reply_rate must be above zero; to answer nothing, leave rerequest out".into()
        } else if let Some(bytes @ ..HISTORY_BYTES_MIN) = self.history_bytes {
            format!("history_bytes is {bytes}, but must be at least 128KiB")
        } else if self.expects_requests && self.feed.rerequest().is_none() {
            "history_bytes and reply_rate need rerequest=HOST:PORT in the feed's URL".into()
        } else {
            return Ok(());
        };
        Err(FeedSendError::BadSetting(fault))
    }

    fn cannot_open(&self, error: io::Error) -> FeedSendError {
        FeedSendError::Open { feed: self.feed.name().into(), error }
    }

    fn checked_session(&self) -> Result<MoldSession, FeedSendError> {
        let name = self.session.clone().unwrap_or_else(random_session);
        let mut session: MoldSession = [b' '; _];
        if name.is_empty() || name.len() > session.len() {
            let fault = format!("session is {name:?}, but must have 1 to {} bytes", session.len());
            return Err(FeedSendError::BadSetting(fault));
        }
        session[..name.len()].copy_from_slice(name.as_bytes());
        Ok(session)
    }

    fn checked_datagram_bytes(&self) -> Result<u16, FeedSendError> {
        match u16::try_from(self.datagram_bytes) {
            Ok(bytes @ DATAGRAM_BYTES_MIN..=DATAGRAM_BYTES_MAX) => Ok(bytes),
            _ => Err(FeedSendError::BadSetting(format!(
                "datagram_bytes is {}, but must be from {DATAGRAM_BYTES_MIN} to {DATAGRAM_BYTES_MAX}",
                self.datagram_bytes
            ))),
        }
    }
}

fn random_session() -> String {
    std::iter::repeat_with(fastrand::alphanumeric).take(size_of::<MoldSession>()).collect()
}
