//! The floor: what the kernel costs any server that turns datagrams into NATS messages.
//!
//! One thread reads datagrams, takes each message's clients from the digits in its label, copies it
//! once for each, and writes. It matches nothing, checks no sequence numbers, and ignores SUB.

mod batch;
mod connection;
mod relay;

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use anyhow::{Error, Result};
use labelcast::tooling::load::overrides::Overrides;
use labelcast::tooling::load::workload::{Preset, Workload};
use mio::net::{TcpListener, UdpSocket};
use mio::{Events, Interest, Poll, Token};
use socket2::{Domain, Socket, Type};

use self::batch::DatagramBatch;
use self::connection::Connection;
use self::relay::Relay;

/// As its first argument, this makes the harness's executable the floor.
pub const COMMAND: &str = "serve-floor";

const LISTENER: Token = Token(usize::MAX);
const FEED: Token = Token(usize::MAX - 1);
const BATCH_DATAGRAMS: usize = 64;
const SOCKET_BUFFER_BYTES: usize = 16 << 20;
/// When spinning, the feed is read this many times for each look at the other sockets.
const SPINS_PER_POLL: usize = 1024;

#[derive(clap::Parser)]
pub struct Options {
    workload: Preset,
    #[arg(long)]
    listen: SocketAddr,
    #[arg(long)]
    feed: SocketAddr,
    #[arg(long)]
    spin: bool,
    #[command(flatten)]
    overrides: Overrides,
}

/// Serves until it is killed.
pub fn serve(options: &Options) -> Result<()> {
    let workload = options.overrides.apply(options.workload).map_err(Error::msg)?;
    let mut floor = Floor::open(options, &workload)?;
    let mut events = Events::with_capacity(256);
    let (timeout, spins) =
        if options.spin { (Some(Duration::ZERO), SPINS_PER_POLL) } else { (None, 1) };
    loop {
        floor.poll.poll(&mut events, timeout)?;
        for event in &events {
            match event.token() {
                LISTENER => floor.accept()?,
                FEED => {}
                Token(index) => floor.serve_connection(index),
            }
        }
        for _ in 0..spins {
            floor.drain_feed()?;
        }
    }
}

/// It does not block.
pub fn open_feed(address: SocketAddr) -> io::Result<UdpSocket> {
    let socket = Socket::new(Domain::IPV4, Type::DGRAM.nonblocking(), None)?;
    socket.set_recv_buffer_size(SOCKET_BUFFER_BYTES)?;
    socket.bind(&address.into())?;
    if let IpAddr::V4(group) = address.ip()
        && group.is_multicast()
    {
        socket.join_multicast_v4(&group, &Ipv4Addr::LOCALHOST)?;
    }
    Ok(UdpSocket::from_std(socket.into()))
}

struct Floor {
    poll: Poll,
    listener: TcpListener,
    feed: UdpSocket,
    batch: DatagramBatch,
    relay: Relay,
    connections: Vec<Connection>,
}

impl Floor {
    fn open(options: &Options, workload: &Workload) -> io::Result<Self> {
        let (poll, mut feed) = (Poll::new()?, open_feed(options.feed)?);
        // Being polled for makes each datagram dearer to deliver, and a spinner has no need of it.
        if !options.spin {
            poll.registry().register(&mut feed, FEED, Interest::READABLE)?;
        }
        let mut listener = TcpListener::bind(options.listen)?;
        poll.registry().register(&mut listener, LISTENER, Interest::READABLE)?;

        // Enough for a full frame, or for the largest message with its label and headers.
        let slot_bytes = (workload.payload_bytes.end() + 512).max(1536);
        let batch = DatagramBatch::new(BATCH_DATAGRAMS, slot_bytes);
        Ok(Self {
            poll,
            listener,
            feed,
            batch,
            relay: Relay::new(workload),
            connections: Vec::new(),
        })
    }

    fn accept(&mut self) -> io::Result<()> {
        loop {
            let mut stream = match self.listener.accept() {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(()),
                accepted => accepted?.0,
            };
            stream.set_nodelay(true)?;
            let token = Token(self.connections.len());
            let interest = Interest::READABLE | Interest::WRITABLE;
            self.poll.registry().register(&mut stream, token, interest)?;
            self.connections.push(Connection::new(stream));
        }
    }

    fn serve_connection(&mut self, index: usize) {
        if let Some(subscriber) = self.connections[index].serve() {
            self.relay.assign(subscriber, index);
        }
    }

    /// Empties the socket before it writes, since a write costs far more than its bytes do.
    fn drain_feed(&mut self) -> io::Result<()> {
        loop {
            let datagrams = self.batch.receive(&self.feed)?;
            let was_full = datagrams.len() == BATCH_DATAGRAMS;
            for datagram in datagrams {
                self.relay.forward(datagram, &mut self.connections).ok_or_else(|| {
                    io::Error::other("a datagram is not from the expected workload")
                })?;
            }
            if !was_full {
                self.relay.flush(&mut self.connections);
                return Ok(());
            }
        }
    }
}
