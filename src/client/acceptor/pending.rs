//! A connection from its arrival until it has said who it is.

use std::borrow::Cow;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Instant;

use crate::auth::{Admission, Listener, Login, Origin, Page, PendingLogin, Revocation, Security};
use crate::client::{ClientUrls, Refused};
use crate::nats::{self, Hello, Operation, SizeLimits, Violation};
use crate::net::{ConnectionPermit, FrameFault, Peer, Progress, Transport, upgrade};

pub(crate) struct PendingConnection {
    pub(crate) transport: Transport,
    pub(crate) permit: ConnectionPermit,
    pub(crate) id: u64,
    pub(crate) peer: Peer,
    /// All that it has sent, `CONNECT` included. A worker acts on it.
    pub(crate) input: Vec<u8>,
    pub(crate) hello: Hello,
    /// The addresses of the cluster as they were before it was greeted.
    pub(crate) urls: Arc<ClientUrls>,
    pub(super) state: State,
    /// What it must do before it is sent `INFO`.
    pub(super) opening: Opening,
    pub(super) page: Option<Page>,
    pub(super) deadline: Instant,
    /// That of the settings with which its TLS began.
    pub(super) generation: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Opening {
    Nothing,
    Tls,
    /// After TLS, if the port has that.
    WebSocket,
}

pub(super) enum State {
    TlsHandshake,
    /// Its request for a WebSocket is awaited.
    Upgrade,
    Connect,
    /// Its credentials are with the authenticator.
    Password {
        _pending: PendingLogin,
    },
}

/// Why a pending connection is turned away.
pub(super) enum Rejection {
    /// It left by itself.
    Gone,
    Refused {
        reason: Refused,
        reply: Cow<'static, [u8]>,
        detail: String,
    },
}

impl Rejection {
    pub(super) fn new(reason: Refused, reply: &'static [u8], detail: impl ToString) -> Self {
        Self::Refused { reason, reply: reply.into(), detail: detail.to_string() }
    }

    /// Of a request for a WebSocket, whose sender is shown `text`.
    pub(super) fn by_http(
        reason: Refused,
        status: &str,
        text: &str,
        detail: impl ToString,
    ) -> Self {
        let reply = upgrade::refusal(status, text).into();
        Self::Refused { reason, reply, detail: detail.to_string() }
    }

    pub(super) fn unauthorised(detail: &str) -> Self {
        Self::new(Refused::Authentication, nats::AUTHORIZATION_VIOLATION, detail)
    }
}

impl From<io::Error> for Rejection {
    fn from(error: io::Error) -> Self {
        match FrameFault::within(&error) {
            Some(fault) => Self::new(Refused::Protocol, b"", format_args!("it sent {fault}")),
            None if error.kind() == ErrorKind::InvalidData => {
                let cure = "have it use TLS, and check the certificates at both ends";
                Self::new(Refused::Tls, b"", format_args!("TLS failed: {error}; {cure}"))
            }
            None => Self::Gone,
        }
    }
}

impl From<Revocation> for Rejection {
    fn from(revocation: Revocation) -> Self {
        let reason = if revocation == Revocation::Page { Refused::Origin } else { Refused::Tls };
        Self::new(reason, b"", revocation.cause())
    }
}

impl PendingConnection {
    pub(super) fn login(&self) -> Login {
        let Hello { user, pass, auth_token, .. } = &self.hello;
        Login::new(user.as_deref(), pass.as_deref(), auth_token.as_deref())
    }

    pub(crate) fn admission(&self) -> Admission {
        let mut admission =
            Admission::new(Origin::Accepted(Listener::Client), self.login(), &self.transport);
        admission.page.clone_from(&self.page);
        admission
    }

    /// Reads until the first line is there, or is too long to be one.
    pub(super) fn read(&mut self, limits: SizeLimits) -> Result<Progress, Rejection> {
        let bytes_max = match self.state {
            State::Upgrade => upgrade::HEAD_BYTES_MAX,
            _ => limits.line_bytes + 2,
        };
        Ok(self.transport.read_line(&mut self.input, bytes_max)?)
    }

    /// What it has sent after its first line.
    pub(super) fn rest(&self) -> &[u8] {
        self.input.splitn(2, |&byte| byte == b'\n').nth(1).unwrap_or_default()
    }

    /// Whether it has hung up after its first line, and left nothing to act on but a `PING`.
    pub(super) fn has_given_up(&mut self, limits: SizeLimits) -> bool {
        loop {
            if !nats::PING.starts_with(self.rest()) {
                return false;
            }
            match self.read(limits) {
                Ok(Progress::Line) => {}
                outcome => return outcome.is_err(),
            }
        }
    }

    /// Fills in `hello`. Without authentication `CONNECT` is optional, as it is in nats-server,
    /// and errors are left to the worker.
    pub(super) fn parse_hello(
        &mut self,
        limits: SizeLimits,
        security: &Security,
    ) -> Result<(), Rejection> {
        let violation = |violation: Violation| {
            Rejection::new(
                Refused::Protocol,
                violation.reply(),
                format_args!("it sent {violation}"),
            )
        };
        let hello = match nats::parse(&self.input, limits) {
            Ok(Some((Operation::Connect { json }, _))) => Hello::parse(json).map_err(violation),
            Err(Violation::LineTooLong) => Err(violation(Violation::LineTooLong)),
            _ => Err(Rejection::unauthorised("it did not begin with CONNECT")),
        };
        self.hello = if security.access.is_required() { hello? } else { hello.unwrap_or_default() };
        Ok(())
    }

    /// The rejection for having reached the deadline.
    pub(super) fn timed_out(&self, security: &Security) -> Rejection {
        let late = if security.access.is_required() {
            nats::AUTHENTICATION_TIMEOUT
        } else {
            nats::STALE_CONNECTION
        };
        let (reply, detail) = match self.state {
            State::TlsHandshake if self.opening == Opening::Tls => (
                &b""[..],
                "it did not finish TLS within tls_timeout; with tls_first, clients must begin with \
                 TLS, so turn on its library's \"handshake first\"",
            ),
            State::TlsHandshake => (&b""[..], "its TLS handshake took longer than tls_timeout"),
            State::Upgrade => (
                &b""[..],
                "it asked for no WebSocket within connect_timeout; give it a ws:// URL, or the \
                 address in listen",
            ),
            State::Connect => (late, "it sent no CONNECT within connect_timeout"),
            State::Password { .. } => {
                (late, "too many bcrypt checks were waiting; lower the hashes' cost")
            }
        };
        Rejection::new(Refused::Timeout, reply, detail)
    }
}
