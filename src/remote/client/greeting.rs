//! A connection from its dialling to the server's `INFO`, through TLS and WebSocket in any order.

use std::time::{Duration, Instant};

use mio::Interest;

use crate::net::{Endpoint, Transport};
use crate::remote::Error;
use crate::remote::blocking::{BlockingTransport, Wait};
use crate::remote::parser::{self, Malformed, Operation};

pub(super) const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);

/// The fields of INFO that matter here.
#[derive(serde::Deserialize)]
pub(super) struct ServerInfo {
    #[serde(default)]
    pub(super) server_id: String,
    pub(super) max_payload: usize,
    #[serde(default)]
    pub(super) headers: bool,
    #[serde(default)]
    tls_required: bool,
    #[serde(default)]
    tls_available: bool,
    /// The release, if the server is labelcast.
    pub(super) labelcast: Option<String>,
    #[serde(default)]
    pub(super) labelcast_resumes: bool,
}

pub(super) struct Greeted {
    pub(super) transport: BlockingTransport,
    pub(super) info: ServerInfo,
    /// What has come after the `INFO`.
    pub(super) input: Vec<u8>,
}

/// It dials a second time if it has taken a slow server for one that begins with TLS.
pub(super) fn dial(
    connect: impl Fn() -> Result<Transport, Error>,
    server: &Endpoint,
) -> Result<Greeted, Error> {
    let mut may_guess = true;
    loop {
        let mut transport = open(connect()?, server, std::mem::take(&mut may_guess))?;
        let mut input = transport.read_line(parser::LINE_MAX_BYTES + 1)?;
        let (info, info_bytes) = parse(&input).map_err(Error::Malformed)?;
        input.drain(..info_bytes);
        let inner = &transport.inner;
        let has_guessed = inner.is_handshaking();
        if inner.is_local() || server.is_websocket || inner.is_encrypted() && !has_guessed {
            return Ok(Greeted { transport, info, input });
        }
        if server.requires_tls || info.tls_required {
            if !info.tls_required && !info.tls_available {
                return Err(Error::TlsNotOffered);
            }
            // Whatever followed INFO came in the clear, and must not pass for the server's word.
            input.clear();
            transport.start_tls(server)?;
        } else if has_guessed {
            continue;
        }
        return Ok(Greeted { transport, info, input });
    }
}

/// Does what must come before the `INFO`.
fn open(inner: Transport, server: &Endpoint, may_guess: bool) -> Result<BlockingTransport, Error> {
    let began = Instant::now();
    let may_guess = may_guess && !inner.is_local() && !server.is_websocket;
    if !inner.is_local() {
        inner.stream.set_nodelay(true)?;
    }
    if may_guess {
        inner.wait(Interest::READABLE, Some(began + server.greeting_wait()))?;
    }
    let wait = Wait::UpTo(HANDSHAKE_TIMEOUT - began.elapsed().min(server.greeting_wait()));
    let mut transport = BlockingTransport::new(inner, wait);
    if may_guess {
        transport.guess_tls(server)?;
    } else if server.is_websocket {
        if server.requires_tls {
            transport.start_tls(server)?;
        }
        transport.start_websocket(server)?;
    }
    Ok(transport)
}

/// The server's first line, and its length.
fn parse(input: &[u8]) -> Result<(ServerInfo, usize), Malformed> {
    match parser::parse(input)? {
        Some((Operation::Info(json), length)) => {
            Ok((serde_json::from_slice(json).map_err(|_| Malformed::NoInfo)?, length))
        }
        _ => Err(Malformed::NoInfo),
    }
}
