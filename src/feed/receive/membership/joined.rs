//! A feed whose sockets are open.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use mio::net::UdpSocket;

use super::ports::Ports;
use crate::error::{Error, explain};
use crate::feed::receive::xdp::Bypass;
use crate::feed::receive::{Input, Reader};
use crate::feed::{Decoder, Feed, FeedStats, Line};
use crate::sys::reverse_path;
use crate::sys::udp::{self, Endpoint};

#[derive(Clone)]
pub(super) struct JoinedFeed {
    pub feed: Feed,
    pub stats: Arc<FeedStats>,
    /// An index into the threads that read feeds.
    pub thread: usize,
    pub lines: Vec<JoinedLine>,
    pub since: Instant,
}

#[derive(Clone)]
pub(super) struct JoinedLine {
    pub line: Line,
    pub endpoint: Endpoint,
    /// `None` while its interface is gone.
    pub socket: Option<Arc<UdpSocket>>,
    pub bypass: Option<Bypass>,
    pub interface_index: Option<u32>,
    buffer_bytes: usize,
    /// The buffer to ask for, once a reload is sure to succeed.
    resize_to: Option<usize>,
    /// What `rp_filter` had dropped on the host when the line was joined, or last logged as silent.
    pub filter_drops: Option<u64>,
    /// Whether it was last logged as silent, or as impossible to join.
    pub is_logged_silent: bool,
    pub is_logged_failing: bool,
}

impl JoinedFeed {
    /// Opens a feed's sockets, except those that it can take from its predecessor. `outgoing` are
    /// the feeds that are to be closed.
    pub(super) fn open(
        feed: &Feed,
        predecessor: Option<&Self>,
        outgoing: &[Self],
        thread: usize,
        decoder: Decoder,
        default_buffer_bytes: usize,
        ports: &mut Ports<'_>,
    ) -> Result<(Self, Reader), Error> {
        let mut lines = Vec::new();
        for (line, endpoint) in feed.lines() {
            let mut joined = match predecessor.and_then(|old| old.open_line_at(endpoint)) {
                Some(old) => old.reuse(feed, line, endpoint, default_buffer_bytes)?,
                None => JoinedLine::open(feed, line, endpoint, default_buffer_bytes).map_err(
                    |error| {
                        explain_port_conflict(
                            error,
                            feed,
                            endpoint,
                            outgoing.iter().chain(predecessor),
                        )
                    },
                )?,
            };
            ports.connect(feed, &mut joined, thread)?;
            lines.push(joined);
        }
        let (requester, server) = open_requester(feed)?.unzip();
        let stats = Arc::new(FeedStats {
            name: feed.name().to_owned(),
            may_have_twins: feed.sequencing().gives_positions(),
            address: feed.address(),
            b_address: feed.b_address(),
            directory_address: feed.directory_address(),
            buffer_bytes: lines[0].buffer_bytes,
            max_silence: feed.max_silence,
            counters: Arc::clone(decoder.counters()),
        });
        let [a, b, directory] = Line::ALL.map(|line| {
            lines.iter().find(|it| it.line == line).map(JoinedLine::input).unwrap_or_default()
        });
        let inputs = [a, b, directory, Input::new(requester, None)];
        let mut reader = Reader::new(Arc::clone(&stats), inputs, server, decoder);
        reader.predecessor = predecessor.map(|old| Arc::clone(&old.stats));
        Ok((Self { feed: feed.clone(), stats, thread, lines, since: Instant::now() }, reader))
    }

    /// Whether it has a socket that the feed could use.
    pub(super) fn has_socket_for(&self, feed: &Feed) -> bool {
        // Many feeds may have one directory.
        let carries = |line| line != Line::Directory;
        let mut lines = feed.lines().filter(|&(line, _)| carries(line));
        lines.any(|(_, endpoint)| self.open_line_at(endpoint).is_some_and(|it| carries(it.line)))
    }

    /// Whether it is the feed with other settings, such as another interface or source.
    pub(super) fn is_version_of(&self, feed: &Feed) -> bool {
        self.feed.name() == feed.name() && self.feed.address() == feed.address()
    }

    /// Gives the sockets that it took from its predecessor their new buffers.
    pub(super) fn resize_buffers(&mut self) {
        for line in &mut self.lines {
            if let Some((socket, bytes)) = line.socket.as_ref().zip(line.resize_to.take())
                && let Err(error) = udp::resize_buffer(socket, bytes)
            {
                tracing::warn!(feed = self.feed.name(), %error, "cannot change a feed's buffer");
            }
        }
    }

    fn open_line_at(&self, endpoint: &Endpoint) -> Option<&JoinedLine> {
        self.lines.iter().find(|line| line.endpoint.has_place_of(endpoint) && line.socket.is_some())
    }
}

impl JoinedLine {
    pub(super) fn open(
        feed: &Feed,
        line: Line,
        endpoint: &Endpoint,
        default_buffer_bytes: usize,
    ) -> Result<Self, Error> {
        let buffer_bytes = endpoint.buffer_bytes.or(Some(default_buffer_bytes));
        let which = ["", ", b line", ", directory"][line as usize];
        let udp::Joined { socket, buffer_bytes, interface_index } =
            udp::join(&Endpoint { buffer_bytes, ..endpoint.clone() })
                .map_err(|error| explain(error, &format!("feed {:?}{which}", feed.name()), ""))?;
        warn_if_capped(feed, endpoint, buffer_bytes);
        Ok(Self {
            line,
            endpoint: endpoint.clone(),
            socket: Some(Arc::new(socket)),
            bypass: None,
            interface_index,
            buffer_bytes,
            resize_to: None,
            filter_drops: reverse_path::drops(),
            is_logged_silent: false,
            is_logged_failing: false,
        })
    }

    pub(super) fn input(&self) -> Input {
        Input::new(self.socket.clone(), self.bypass.clone())
    }

    /// The same socket for a line at the same place, which may want another buffer.
    fn reuse(
        &self,
        feed: &Feed,
        line: Line,
        endpoint: &Endpoint,
        default_buffer_bytes: usize,
    ) -> Result<Self, Error> {
        let mut new =
            Self { line, endpoint: endpoint.clone(), is_logged_silent: false, ..self.clone() };
        if endpoint.buffer_bytes != self.endpoint.buffer_bytes {
            let wanted_bytes = endpoint.buffer_bytes.unwrap_or(default_buffer_bytes);
            new.buffer_bytes = udp::grantable_buffer(endpoint.address, wanted_bytes)
                .map_err(|error| explain(error, &format!("feed {:?}", feed.name()), ""))?;
            new.resize_to = Some(wanted_bytes);
            warn_if_capped(feed, endpoint, new.buffer_bytes);
        }
        Ok(new)
    }
}

fn warn_if_capped(feed: &Feed, endpoint: &Endpoint, granted_bytes: usize) {
    if let Some(wanted_bytes) = endpoint.buffer_bytes.filter(|&wanted| granted_bytes < wanted) {
        tracing::warn!(
            feed = feed.name(),
            wanted_bytes,
            granted_bytes,
            "the kernel granted a smaller buffer; raise net.core.rmem_max or lower buffer"
        );
    }
}

/// The socket that asks the feed's request server, and that server's address.
fn open_requester(feed: &Feed) -> Result<Option<(Arc<UdpSocket>, SocketAddr)>, Error> {
    let Some(host) = feed.rerequest() else { return Ok(None) };
    let doing = format!("feed {:?} cannot send requests to {host}", feed.name());
    let server = udp::resolve(host)
        .map_err(|error| explain(error, &doing, "set rerequest to the server's address"))?;
    let socket = udp::open_requester(server).map_err(|error| explain(error, &doing, ""))?;
    Ok(Some((Arc::new(socket), server)))
}

/// An old socket stays open until a reload is sure to succeed, and two cannot share a unicast port.
fn explain_port_conflict<'a>(
    error: Error,
    feed: &Feed,
    endpoint: &Endpoint,
    outgoing: impl Iterator<Item = &'a JoinedFeed>,
) -> Error {
    let is_in_use = matches!(&error, Error::Io(cause) if cause.kind() == ErrorKind::AddrInUse);
    let mut old_lines = outgoing.flat_map(|old| &old.lines);
    if !(is_in_use && old_lines.any(|old| old.endpoint.address == endpoint.address)) {
        return error;
    }
    Error::Config(format!(
        "feed {:?}: a unicast feed cannot change its iface while it is open; \
         remove it in one reload and add it in the next",
        feed.name()
    ))
}
