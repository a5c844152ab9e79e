//! What comes before a client's first line: `INFO`, TLS and the request for a WebSocket, in the
//! order that its port has them.

use std::io::{self, ErrorKind};
use std::time::Instant;

use super::Acceptor;
use super::pending::{Opening, PendingConnection, Rejection, State};
use crate::auth::Page;
use crate::client::{Refused, shortened};
use crate::nats::{self, Hello};
use crate::net::{Accepted, Role, upgrade};
use crate::sys::descriptors;

/// Clients may not have the last descriptors, which the monitor and a reload need.
const DESCRIPTORS_KEPT: u64 = 16;

impl Acceptor {
    pub(super) fn open(&mut self, accepted: Accepted) -> io::Result<()> {
        let Accepted { listener, mut transport, peer } = accepted;
        let id = self.pending.register(&mut transport)?;
        let security = self.context.security.load();
        let urls = self.context.server.client_urls.load_full();
        let has_tls = security.tls.is_required && !transport.is_local();
        let opening = match self.websocket_listener == Some(listener) {
            true => Opening::WebSocket,
            false if has_tls && security.tls.is_first => Opening::Tls,
            false => Opening::Nothing,
        };
        if opening == Opening::Nothing {
            transport.write_lines(&self.context.server.line(&security, id, peer, false))?;
        }
        let permit = match descriptors::spare_after(&transport.stream) {
            ..DESCRIPTORS_KEPT => Err("few descriptors are left; raise the limit on open files"),
            _ => self.context.connection_limit.take().ok_or("max_connections is reached; raise it"),
        };
        let permit = match permit {
            Ok(permit) => permit,
            Err(detail) => {
                self.reject(transport, peer, None, over_limit(opening, has_tls, detail));
                return Ok(());
            }
        };
        let (state, timeout) = match opening {
            _ if has_tls => (State::TlsHandshake, self.context.tls_timeout),
            Opening::WebSocket => (State::Upgrade, self.context.connect_timeout),
            _ => (State::Connect, self.context.connect_timeout),
        };
        if has_tls {
            security.tls.start(&mut transport)?;
        }
        self.keep(PendingConnection {
            transport,
            permit,
            id,
            peer,
            input: Vec::new(),
            hello: Hello::default(),
            urls,
            state,
            opening,
            page: None,
            deadline: Instant::now() + timeout,
            generation: security.generation,
        });
        Ok(())
    }

    /// Returns whether TLS is up.
    pub(super) fn shake_hands(
        &self,
        connection: &mut PendingConnection,
    ) -> Result<bool, Rejection> {
        match connection.transport.complete_tls() {
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(false),
            outcome => outcome?,
        }
        connection.deadline = Instant::now() + self.context.connect_timeout;
        match connection.opening {
            Opening::Nothing => connection.state = State::Connect,
            Opening::Tls => self.greet(connection)?,
            Opening::WebSocket => connection.state = State::Upgrade,
        }
        Ok(true)
    }

    /// Answers the request for a WebSocket, if it is all there.
    pub(super) fn upgrade(&self, connection: &mut PendingConnection) -> Result<(), Rejection> {
        let request = upgrade::read_request(&connection.input).map_err(|cause| {
            let detail = format!("it asked for no WebSocket ({cause}); give it a ws:// URL");
            let text = "This port serves NATS over WebSocket, and no pages.";
            Rejection::by_http(Refused::Protocol, "400 Bad Request", text, detail)
        })?;
        let Some(request) = request else { return Ok(()) };
        let browser = connection.peer.address().ip();
        connection.page = request.origin.map(|it| Page::new(&it, browser));
        if let Some(page) = &connection.page
            && !self.context.security.load().pages.has(page)
        {
            let origin = shortened(page.origin());
            let detail = format!("its page is from {origin:?}; add that to websocket_origins");
            let text = "This page's origin is not in the server's websocket_origins.";
            return Err(Rejection::by_http(Refused::Origin, "403 Forbidden", text, detail));
        }
        connection.transport.write_lines(&request.response)?;
        connection.transport.start_websocket(Role::Server);
        connection.input = Vec::new();
        connection.deadline = Instant::now() + self.context.connect_timeout;
        self.greet(connection)
    }

    fn greet(&self, connection: &mut PendingConnection) -> Result<(), Rejection> {
        let PendingConnection { transport, id, peer, .. } = connection;
        let security = self.context.security.load();
        let line = self.context.server.line(&security, *id, *peer, transport.is_websocket());
        connection.state = State::Connect;
        Ok(transport.write_lines(&line)?)
    }
}

fn over_limit(opening: Opening, has_tls: bool, detail: &str) -> Rejection {
    match opening {
        Opening::Nothing => Rejection::new(Refused::Limit, nats::TOO_MANY_CONNECTIONS, detail),
        // A handshake would take what there is none of.
        _ if has_tls => Rejection::new(Refused::Limit, b"", detail),
        _ => {
            let text = "The server has no room for another connection.";
            Rejection::by_http(Refused::Limit, "503 Service Unavailable", text, detail)
        }
    }
}
