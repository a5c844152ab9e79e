//! Serves many non-blocking NATS clients from one thread.

use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use anyhow::Result;
use mio::event::Event;
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};

use crate::remote::{Client, Message, Received};

/// Says which clients are ready, by the numbers under which they were registered.
pub struct Poller {
    poll: Poll,
    events: Events,
    interest: Interest,
}

impl Poller {
    pub fn new(clients_max: usize, interest: Interest) -> io::Result<Self> {
        Ok(Self { poll: Poll::new()?, events: Events::with_capacity(clients_max), interest })
    }

    /// What has already arrived raises an event too.
    pub fn register(&self, client: &Client, number: usize) -> io::Result<()> {
        let socket = &mut SourceFd(&client.as_raw_fd());
        self.poll.registry().register(socket, Token(number), self.interest)
    }

    pub fn deregister(&self, client: &Client) -> io::Result<()> {
        self.poll.registry().deregister(&mut SourceFd(&client.as_raw_fd()))
    }

    /// Waits up to `timeout` for at least one client to be ready.
    pub fn wait(&mut self, timeout: Duration) -> io::Result<impl Iterator<Item = (usize, &Event)>> {
        match self.poll.poll(&mut self.events, Some(timeout)) {
            Err(error) if error.kind() == ErrorKind::Interrupted => self.events.clear(),
            outcome => outcome?,
        }
        Ok(self.events.iter().map(|event| (event.token().0, event)))
    }
}

/// Reads all that a ready client has been sent, and then writes what it has queued. Each message is
/// passed on with the time at which it was read.
pub fn exchange(
    client: &mut Client,
    event: &Event,
    on_message: impl FnMut(&Message<'_>, Instant) -> Result<()>,
) -> Result<()> {
    exchange_if(client, event.is_readable(), event.is_read_closed(), on_message)
}

/// The same for a client that may have input, and may have been closed.
pub(super) fn exchange_if(
    client: &mut Client,
    mut may_hold_more: bool,
    is_closed: bool,
    mut on_message: impl FnMut(&Message<'_>, Instant) -> Result<()>,
) -> Result<()> {
    while may_hold_more {
        may_hold_more = match client.receive()? {
            Received::Nothing => break,
            // A close that came with the data raises no event of its own.
            Received::Everything => is_closed,
            Received::Part => true,
        };
        let arrived = Instant::now();
        while let Some(message) = client.next_message()? {
            on_message(&message, arrived)?;
        }
    }
    client.send()?;
    Ok(())
}
