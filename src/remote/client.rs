//! A connection to a server.

mod failover;
mod greeting;
mod look_ahead;
mod published;
mod tagged;

use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::time::{Duration, Instant};
use std::{fmt, io};

#[cfg(feature = "tls")]
use rustls::{client::danger::ServerCertVerifier, pki_types::UnixTime};

use self::failover::Failover;
use self::greeting::{Greeted, HANDSHAKE_TIMEOUT};
pub(super) use self::look_ahead::Found;
use self::published::Published;
use super::Error;
use super::blocking::{BlockingTransport, Wait};
use super::parser::{self, Message, Operation};
use super::queue::is_loss;
use super::shared_input::SharedInput;
use super::subscriptions::{Plain, Subscriptions};
use crate::net::{Endpoint, Transport, connect_to_any};

/// The input buffer starts at this size, and grows only for a message that does not fit.
const INPUT_BYTES: usize = 64 << 10;

/// What one read found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Received {
    /// The wait ran out.
    Nothing,
    /// All that had arrived, so an edge-triggered poll will report whatever comes next.
    Everything,
    /// More may be waiting.
    Part,
}

/// The field of a later INFO that matters here.
#[derive(serde::Deserialize)]
struct ServerNews {
    #[serde(default)]
    ldm: bool,
}

/// A client of a NATS-protocol server. One made by [`Client::connect`] ends with its connection,
/// and one made by [`Client::connect_to_any`] reconnects and resumes by itself.
///
/// [`Client::subscribe`], [`Client::publish`] and their like only queue; [`Client::send`] writes.
/// [`Client::receive`] reads; [`Client::next_message`] yields what was read, without a copy. The
/// same calls serve a blocking program and an event loop, as [`Wait`] decides.
///
/// With an `shm://` endpoint it reads shared memory, and its policy is to drop. Unless it listens
/// for loss, the notices of its own losses have the sid 0.
pub struct Client {
    server: Endpoint,
    transport: BlockingTransport,
    input: Vec<u8>,
    unparsed: Range<usize>,
    /// How far the input has been searched for an answer.
    looked_at: usize,
    output: Vec<u8>,
    /// How much of `output` has been written.
    sent_bytes: usize,
    unanswered_pings: usize,
    published: Published,
    subscriptions: Subscriptions,
    failover: Option<Box<Failover>>,
    max_payload_bytes: usize,
    is_labelcast: bool,
    /// A server that does not would ignore `LC-After`, and say nothing.
    pub(crate) server_resumes: bool,
    pub(crate) server_id: String,
    #[cfg(feature = "tls")]
    connected_at: UnixTime,
}

impl Client {
    /// Connects, and returns once the server has accepted the client, which its monitor will list
    /// as `name`. Calls block for a few seconds at most until [`Client::set_wait`] says otherwise.
    pub fn connect(server: &Endpoint, name: &str) -> Result<Self, Error> {
        let connect =
            |addresses: Vec<_>| connect_to_any(&addresses, HANDSHAKE_TIMEOUT, Transport::connect);
        Self::over(server, name, || match &server.path {
            Some(path) => Transport::connect_locally(path, HANDSHAKE_TIMEOUT),
            None => server.resolve().and_then(connect),
        })
    }

    /// The same, over a socket that `connect` makes.
    pub(crate) fn over(
        server: &Endpoint,
        name: &str,
        connect: impl Fn() -> io::Result<Transport>,
    ) -> Result<Self, Error> {
        let connect = || connect().map_err(|cause| Error::unreachable(server, cause));
        let Greeted { mut transport, info, mut input } = greeting::dial(connect, server)?;
        let (is_local, uses_tls) = (transport.inner.is_local(), transport.inner.is_encrypted());
        let unparsed = 0..input.len();
        transport.set_wait(Wait::UpTo(HANDSHAKE_TIMEOUT))?;
        input.resize(input.len().max(INPUT_BYTES), 0);
        let mut client = Self {
            server: server.clone(),
            transport,
            input,
            unparsed,
            looked_at: 0,
            output: Vec::new(),
            sent_bytes: 0,
            unanswered_pings: 0,
            published: Published::default(),
            subscriptions: Subscriptions::default(),
            failover: None,
            max_payload_bytes: info.max_payload,
            is_labelcast: info.labelcast.is_some(),
            server_resumes: info.labelcast_resumes,
            server_id: info.server_id,
            #[cfg(feature = "tls")]
            connected_at: UnixTime::now(),
        };
        let mut options = serde_json::json!({
            "name": name, "lang": "rust", "version": env!("CARGO_PKG_VERSION"), "protocol": 1,
            "verbose": false, "pedantic": false, "tls_required": uses_tls,
            "headers": info.headers, "no_responders": info.headers,
        });
        server.credentials().add_to(&mut options);
        if is_local {
            options["labelcast_shm"] = true.into();
        }
        client.queue([b"CONNECT ", options.to_string().as_bytes(), b"\r\n"]);
        if is_local {
            client.map_shared_memory()?;
        }
        client.flush(HANDSHAKE_TIMEOUT, |_| {})?;
        Ok(client)
    }

    fn map_shared_memory(&mut self) -> Result<(), Error> {
        // A server that has refused the connection may have said why.
        _ = self.write();
        let line = self.input[std::mem::take(&mut self.unparsed)].to_vec();
        let shared = SharedInput::accept(&self.transport.inner, line, HANDSHAKE_TIMEOUT)?;
        self.transport.shared = Some(Box::new(shared));
        Ok(())
    }

    /// Whether the verifier accepts the certificate that the server showed. It is judged as of the
    /// handshake, so that one that has expired since costs no outage.
    #[cfg(feature = "tls")]
    pub(crate) fn is_trusted_by(&self, verifier: &dyn ServerCertVerifier, host: &str) -> bool {
        let chain = self.transport.inner.peer_certificates();
        crate::net::tls::is_server_trusted(verifier, chain, host, self.connected_at)
    }

    /// The server that it is connected to, or was last.
    pub fn server(&self) -> &Endpoint {
        &self.server
    }

    /// Whether the server knows `$LC`: the full pattern language, tags and loss notices.
    pub fn is_labelcast(&self) -> bool {
        self.is_labelcast
    }

    /// The largest payload that the server takes.
    pub fn max_payload_bytes(&self) -> usize {
        self.max_payload_bytes
    }

    /// Chooses between blocking and returning at once.
    pub fn set_wait(&mut self, wait: Wait) -> Result<(), Error> {
        let wait = self.failover.as_mut().map_or(wait, |failover| failover.set_wait(wait));
        Ok(self.transport.set_wait(wait)?)
    }

    /// Queues a SUB. The caller chooses the `sid`, which its messages will carry.
    pub fn subscribe(&mut self, subject: &[u8], sid: u64) -> Result<(), Error> {
        self.add_subscription(check_field(subject)?, None, sid);
        Ok(())
    }

    /// Queues a SUB whose messages are shared among all the subscribers that name `group`.
    pub fn subscribe_in_group(
        &mut self,
        subject: &[u8],
        group: &[u8],
        sid: u64,
    ) -> Result<(), Error> {
        self.add_subscription(check_field(subject)?, Some(check_field(group)?), sid);
        Ok(())
    }

    fn add_subscription(&mut self, subject: &[u8], group: Option<&[u8]>, sid: u64) {
        // A server ignores a sid that is in use.
        if (self.failover.is_some() || is_loss(subject)) && !self.subscriptions.has(sid) {
            let plain = Plain { subject: subject.into(), group: group.map(Into::into) };
            self.subscriptions.plain.insert(sid, plain);
        }
        self.queue_subscription(subject, group, sid);
    }

    /// For fields that are known to hold no white space.
    pub(crate) fn queue_subscription(&mut self, subject: &[u8], group: Option<&[u8]>, sid: u64) {
        self.queue([b"SUB ", subject, b" "]);
        if let Some(group) = group {
            self.queue([group, b" "]);
        }
        self.queue([itoa::Buffer::new().format(sid).as_bytes(), b"\r\n"]);
    }

    /// Queues a line of this length that does nothing, to learn whether the server takes one.
    pub(crate) fn queue_idle_line(&mut self, bytes: usize) {
        self.queue([b"UNSUB ", &b"-".repeat(bytes - "UNSUB ".len()), b"\r\n"]);
    }

    /// Queues an UNSUB, which also ends a response queue and its tags.
    pub fn unsubscribe(&mut self, sid: u64) {
        self.subscriptions.remove(sid);
        self.queue([b"UNSUB ", itoa::Buffer::new().format(sid).as_bytes(), b"\r\n"]);
    }

    /// Queues a PUB. After an error, nothing of it is queued.
    #[inline]
    pub fn publish(
        &mut self,
        label: &[u8],
        reply: Option<&[u8]>,
        payload: &[u8],
    ) -> Result<(), Error> {
        let (bytes, max_bytes) = (payload.len(), self.max_payload_bytes);
        if bytes > max_bytes {
            return Err(Error::PayloadTooLarge { bytes, max_bytes });
        }
        let (label, reply) = (check_field(label)?, reply.map(check_field).transpose()?);
        self.queue([b"PUB ", label, b" "]);
        if let Some(reply) = reply {
            self.queue([reply, b" "]);
        }
        self.queue([itoa::Buffer::new().format(bytes).as_bytes(), b"\r\n", payload, b"\r\n"]);
        self.published.add();
        Ok(())
    }

    /// Queues a PING. Its answer means that the server has acted on all that came before.
    pub fn ping(&mut self) {
        self.queue([b"PING\r\n"]);
        self.unanswered_pings += 1;
        self.published.see_ping();
    }

    /// Whether [`Client::next_message`] has yet to come across the answer to a PING.
    pub fn awaits_pong(&self) -> bool {
        self.unanswered_pings > 0
    }

    #[inline(always)]
    fn queue<const N: usize>(&mut self, parts: [&[u8]; N]) {
        for part in parts {
            self.output.extend_from_slice(part);
        }
    }

    /// Writes what is queued. Returns false if the wait ran out with some of it left.
    pub fn send(&mut self) -> Result<bool, Error> {
        if self.failover.is_some() { self.send_or_reconnect() } else { self.write() }
    }

    fn write(&mut self) -> Result<bool, Error> {
        while self.sent_bytes < self.output.len()
            && let Some(bytes) = self.transport.write(&self.output[self.sent_bytes..])?
        {
            self.sent_bytes += bytes;
        }
        // Moving no more than was written keeps the cost of a long backlog linear.
        if self.sent_bytes >= self.output.len() / 2 {
            self.output.drain(..self.sent_bytes);
            self.sent_bytes = 0;
        }
        Ok(self.output.is_empty() && self.transport.flush()?)
    }

    /// Reads once. Take every message with [`Client::next_message`] before reading again.
    pub fn receive(&mut self) -> Result<Received, Error> {
        if self.failover.is_some() { self.receive_or_reconnect() } else { self.read() }
    }

    fn read(&mut self) -> Result<Received, Error> {
        if self.unparsed.start > 0 {
            self.input.copy_within(self.unparsed.clone(), 0);
            self.looked_at = self.looked_at.saturating_sub(self.unparsed.start);
            self.unparsed = 0..self.unparsed.len();
        }
        if let Some(outcome) = self.transport.read_shared(&mut self.input, &mut self.unparsed.end) {
            return outcome
                .map(|has_read| if has_read { Received::Part } else { Received::Nothing });
        }
        if self.unparsed.end == self.input.len() {
            self.input.resize(self.input.len() * 2, 0);
        }
        let Some(read) = self.transport.read(&mut self.input[self.unparsed.end..])? else {
            return Ok(Received::Nothing);
        };
        self.unparsed.end += read.bytes;
        Ok(if read.is_drained { Received::Everything } else { Received::Part })
    }

    /// The next whole message that has been read. This queues the answers to the server's PINGs,
    /// so even a client that only listens must call [`Client::send`] afterwards.
    #[inline]
    pub fn next_message(&mut self) -> Result<Option<Message<'_>>, Error> {
        if let Some(failover) = self.failover.as_mut().filter(|it| it.unconfirmed > 0) {
            return Err(Error::Unconfirmed { messages: std::mem::take(&mut failover.unconfirmed) });
        }
        while !self.subscriptions.has_notice()
            && let Some((operation, length)) =
                parser::parse(&self.input[self.unparsed.clone()]).map_err(Error::Malformed)?
        {
            self.unparsed.start += length;
            match operation {
                Operation::Message(message) if self.subscriptions.see(&message)? => {
                    return Ok(Some(message));
                }
                Operation::Ping => self.output.extend_from_slice(b"PONG\r\n"),
                Operation::Pong => {
                    self.subscriptions.see_pong();
                    self.unanswered_pings = self.unanswered_pings.saturating_sub(1);
                    if self.unanswered_pings == 0 {
                        self.published.confirm();
                    }
                }
                Operation::Info(json) => {
                    let news = serde_json::from_slice(json).is_ok_and(|it: ServerNews| it.ldm);
                    self.failover.iter_mut().for_each(|failover| failover.is_lame_duck |= news);
                }
                Operation::Message(_) | Operation::Ok => {}
                Operation::Err(reason) => match Error::refusal(reason) {
                    // The close follows.
                    error if error.is_outage() && self.failover.is_some() => {}
                    error => {
                        self.subscriptions.see_refusal(reason);
                        return Err(error);
                    }
                },
            }
        }
        Ok(self.subscriptions.next_notice())
    }

    /// Returns once the server has acted on all that is queued, passing on the messages that come
    /// meanwhile. For a blocking client: `timeout` is checked each time that a wait ends.
    pub fn flush(
        &mut self,
        timeout: Duration,
        mut on_message: impl FnMut(Message<'_>),
    ) -> Result<(), Error> {
        let started = Instant::now();
        self.ping();
        loop {
            while let Some(message) = self.next_message()? {
                on_message(message);
            }
            self.send()?;
            if !self.awaits_pong() {
                return Ok(());
            }
            if started.elapsed() >= timeout {
                return Err(Error::TimedOut);
            }
            self.receive()?;
        }
    }
}

/// A blank would shift the line's other fields, and a line end would begin another command.
#[inline]
fn check_field(field: &[u8]) -> Result<&[u8], Error> {
    let has_blank = field.iter().fold(false, |found, &byte| found | (byte <= b' '));
    if has_blank || field.is_empty() {
        return Err(Error::BadSubject(field.escape_ascii().to_string()));
    }
    Ok(field)
}

/// Over shared memory, it says only that [`Client::receive`] is worth calling. Once it has been asked
/// for, a `receive` that finds nothing makes a system call.
impl AsFd for Client {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.transport.shared.iter().for_each(|shared| shared.watch());
        self.transport.inner.stream.as_fd()
    }
}

impl AsRawFd for Client {
    fn as_raw_fd(&self) -> RawFd {
        self.as_fd().as_raw_fd()
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("server_id", &self.server_id).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;
    use std::thread::{self, JoinHandle};

    use super::*;

    /// A server that answers each PING with the next of `answers`, and returns what it was sent.
    fn scripted_server(answers: Vec<String>) -> (Endpoint, JoinHandle<Vec<String>>) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = listener.local_addr().unwrap().into();
        let server = thread::spawn(move || {
            let (stream, _) = listener.accept().unwrap();
            write!(&stream, "INFO {{\"max_payload\":4}}\r\n").unwrap();
            let mut answers = answers.iter();
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            lines
                .inspect(|line| {
                    if line == "PING" {
                        write!(&stream, "{}", answers.next().unwrap()).unwrap();
                    }
                })
                .collect()
        });
        (url, server)
    }

    #[test]
    fn converses_and_takes_a_message_larger_than_its_buffer() {
        let large = "x".repeat(3 * INPUT_BYTES);
        let delivery = format!("PING\r\nMSG a 1 {}\r\n{large}\r\nPONG\r\n", large.len());
        let (url, server) = scripted_server(vec!["PONG\r\n".into(), delivery]);

        let mut client = Client::connect(&url, "test").unwrap();
        client.subscribe(b"a", 1).unwrap();
        for bad in [&b""[..], b"a b", b"a\tb", b"a 1\r\nSUB >"] {
            let outcomes = [
                client.subscribe(bad, 2),
                client.subscribe_in_group(bad, b"g", 2),
                client.subscribe_in_group(b"a", bad, 2),
                client.publish(bad, None, b""),
                client.publish(b"a", Some(bad), b""),
            ];
            assert!(outcomes.iter().all(|it| matches!(it, Err(Error::BadSubject(_)))));
        }
        client.publish(b"a", Some(b"b"), b"1234").unwrap();
        assert!(matches!(client.publish(b"a", None, b"12345"), Err(Error::PayloadTooLarge { .. })));
        client.unsubscribe(1);
        let mut payloads = Vec::new();
        client.flush(HANDSHAKE_TIMEOUT, |message| payloads.push(message.payload.to_vec())).unwrap();
        drop(client);

        assert_eq!(payloads, [large.as_bytes()]);
        let lines = server.join().unwrap();
        assert_eq!(lines[1..], ["PING", "SUB a 1", "PUB a b 4", "1234", "UNSUB 1", "PING", "PONG"]);
    }

    #[test]
    fn a_refused_handshake_gives_the_reason() {
        let (url, _server) = scripted_server(vec!["-ERR 'Authorization Violation'\r\n".into()]);
        let error = Client::connect(&url, "test").unwrap_err();
        assert!(error.to_string().starts_with("the server refused: Authorization Violation;"));
    }
}
