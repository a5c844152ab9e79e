//! A small HTTP server: one request to a connection, and a limit on everything.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use mio::net::{TcpListener, TcpStream};
use mio::{Events, Interest, Poll, Token, Waker};

use super::routes::{self, Response};
use super::stats::Stats;
use crate::supervisor::Phase;

const LISTENER: Token = Token(0);
const WAKER: Token = Token(1);
const REQUEST_BYTES_MAX: usize = 16 << 10;
/// Past this many, a new connection replaces the oldest, so idle ones cannot keep a probe out.
const EXCHANGES_MAX: usize = 64;
const EXCHANGE_TIME_MAX: Duration = Duration::from_secs(10);
const ACCEPT_RETRY_AFTER: Duration = Duration::from_millis(100);

pub(crate) struct Monitor {
    poll: Poll,
    /// A wake-up is lost if its waker is dropped first.
    _waker: Arc<Waker>,
    listener: TcpListener,
    address: SocketAddr,
    stats: Arc<Stats>,
    /// Tokens only rise, so the first is the oldest.
    exchanges: BTreeMap<Token, Exchange>,
    last_token: Token,
}

struct Exchange {
    stream: TcpStream,
    deadline: Instant,
    request: Vec<u8>,
    response: Option<io::Cursor<Vec<u8>>>,
}

impl Monitor {
    pub(crate) fn new(mut listener: TcpListener, stats: Arc<Stats>) -> io::Result<Self> {
        let poll = Poll::new()?;
        poll.registry().register(&mut listener, LISTENER, Interest::READABLE)?;
        let waker = Arc::new(Waker::new(poll.registry(), WAKER)?);
        let address = listener.local_addr()?;
        stats.supervisor.wake_on_phase(&waker);
        let exchanges = BTreeMap::new();
        Ok(Self { poll, _waker: waker, listener, address, stats, exchanges, last_token: WAKER })
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.address
    }

    pub(crate) fn run(mut self) {
        let mut events = Events::with_capacity(EXCHANGES_MAX);
        let is_loopback = self.address.ip().to_canonical().is_loopback();
        while !self.stats.supervisor.has_reached(Phase::Gone) {
            let retry = self.accept();
            let now = Instant::now();
            self.exchanges.retain(|_, exchange| exchange.deadline > now);
            let expiry = self.exchanges.values().next().map(|oldest| oldest.deadline - now);
            // With a live poll and room for events, the only error is an interrupting signal.
            _ = self.poll.poll(&mut events, retry.or(expiry));
            for token in events.iter().map(mio::event::Event::token) {
                let exchange = self.exchanges.get_mut(&token);
                let outcome = exchange.map(|it| it.advance(&self.stats, is_loopback));
                if !matches!(outcome, Some(Err(error)) if error.kind() == io::ErrorKind::WouldBlock)
                {
                    self.exchanges.remove(&token);
                }
            }
        }
    }

    /// Returns how soon it must be called again, even without an event.
    fn accept(&mut self) -> Option<Duration> {
        for _ in 0..EXCHANGES_MAX / 4 {
            let mut stream = match self.listener.accept() {
                Ok((stream, _)) => stream,
                Err(error) => {
                    return (error.kind() != io::ErrorKind::WouldBlock)
                        .then_some(ACCEPT_RETRY_AFTER);
                }
            };
            self.last_token.0 += 1;
            let interest = Interest::READABLE | Interest::WRITABLE;
            if self.poll.registry().register(&mut stream, self.last_token, interest).is_ok() {
                let deadline = Instant::now() + EXCHANGE_TIME_MAX;
                self.exchanges.insert(
                    self.last_token,
                    Exchange { stream, deadline, request: Vec::new(), response: None },
                );
            }
            if self.exchanges.len() > EXCHANGES_MAX {
                self.exchanges.pop_first();
            }
        }
        Some(Duration::ZERO)
    }
}

impl Exchange {
    /// Goes on until the response is sent, or the socket would block.
    fn advance(&mut self, stats: &Stats, is_loopback: bool) -> io::Result<()> {
        loop {
            if let Some(response) = &mut self.response {
                let unsent = &response.get_ref()[response.position() as usize..];
                if unsent.is_empty() {
                    return Ok(());
                }
                let sent = self.stream.write(unsent)?;
                response.set_position(response.position() + sent as u64);
                continue;
            }
            let mut chunk = [0; 4096];
            match self.stream.read(&mut chunk)? {
                0 => return Ok(()),
                count => self.request.extend_from_slice(&chunk[..count]),
            }
            self.response = respond(&self.request, stats, is_loopback).map(io::Cursor::new);
        }
    }
}

/// `None` until the request is all there.
pub(crate) fn respond(request: &[u8], stats: &Stats, is_loopback: bool) -> Option<Vec<u8>> {
    let mut headers = [httparse::EMPTY_HEADER; 100];
    let mut parsed = httparse::Request::new(&mut headers);
    let Response { status, content_type, body } = match parsed.parse(request) {
        Ok(httparse::Status::Partial) if request.len() < REQUEST_BYTES_MAX => return None,
        Ok(httparse::Status::Partial) => {
            Response::text("431 Request Header Fields Too Large", "send at most 16 KiB\n")
        }
        Err(error) => Response::text("400 Bad Request", format!("{error}\n")),
        Ok(_) if !matches!(parsed.method, Some("GET" | "HEAD")) => {
            Response::text("405 Method Not Allowed", "use GET\n")
        }
        Ok(_) if is_loopback && parsed.headers.iter().any(names_a_domain) => Response::text(
            "403 Forbidden",
            "a monitor on loopback refuses a domain name in Host, so that no web page can read it; \
             ask for localhost or for its address\n",
        ),
        Ok(_) => routes::answer(parsed.path?, stats),
    };
    let (length, body) = (body.len(), if parsed.method == Some("HEAD") { "" } else { &body });
    // Bodies quote clients and requests, so no browser may take one for HTML.
    let response = format!(
        "HTTP/1.1 {status}\r\nContent-Type: {content_type}\r\nContent-Length: {length}\r\n\
         X-Content-Type-Options: nosniff\r\nAllow: GET, HEAD\r\nConnection: close\r\n\r\n{body}"
    );
    Some(response.into_bytes())
}

/// Whether it is a `Host` that a stranger could own. By pointing such a name at loopback (DNS
/// rebinding), a web page would get the operator's browser to read the monitor for it.
fn names_a_domain(header: &httparse::Header<'_>) -> bool {
    if !header.name.eq_ignore_ascii_case("host") {
        return false;
    }
    // Of an IPv6 address this leaves a part without dots.
    let authority = String::from_utf8_lossy(header.value).to_ascii_lowercase();
    let host = authority.split(':').next().unwrap_or_default();
    let is_localhost = host.trim_end_matches('.').rsplit('.').next() == Some("localhost");
    host.contains('.') && !is_localhost && host.parse::<Ipv4Addr>().is_err()
}
