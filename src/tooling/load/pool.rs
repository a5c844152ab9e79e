//! A fixed set of connections, served by one thread.

use std::time::{Duration, Instant};

use anyhow::Result;
use mio::Interest;

use super::poller::{Poller, exchange};
use super::workload::SUBSCRIBER_NAME_PREFIX;
use crate::remote::{self, Client, Message, Wait};

/// Subscribers, numbered from 0, and perhaps a publisher.
pub struct ClientPool {
    poller: Poller,
    /// The subscribers by number, and then the publisher.
    clients: Vec<Client>,
    subscribers: usize,
}

impl ClientPool {
    pub fn new(mut clients: Vec<Client>, publisher: Option<Client>) -> Result<Self> {
        let subscribers = clients.len();
        clients.extend(publisher);
        let poller = Poller::new(clients.len(), Interest::READABLE | Interest::WRITABLE)?;
        for (number, client) in clients.iter_mut().enumerate() {
            client.set_wait(Wait::Never)?;
            poller.register(client, number)?;
        }
        Ok(Self { poller, clients, subscribers })
    }

    /// Connects a benchmark's subscribers and its publisher. `connect` is given each one's name.
    pub fn connect(subscribers: u32, connect: impl Fn(&str) -> Result<Client>) -> Result<Self> {
        // If that is not enough, a connection will say so.
        _ = rlimit::increase_nofile_limit(u64::MAX);
        let names = (0..subscribers).map(|number| format!("{SUBSCRIBER_NAME_PREFIX}{number}"));
        let subscribers = names.map(|name| connect(&name)).collect::<Result<_>>()?;
        Self::new(subscribers, Some(connect("bench-publisher")?))
    }

    pub fn subscribers(&mut self) -> &mut [Client] {
        &mut self.clients[..self.subscribers]
    }

    /// Panics if the pool was made without one.
    pub fn publisher(&mut self) -> &mut Client {
        &mut self.clients[self.subscribers]
    }

    /// Sends a PING on every connection.
    pub fn ping(&mut self) -> Result<()> {
        for client in &mut self.clients {
            client.ping();
            client.send()?;
        }
        Ok(())
    }

    /// How many connections still await their PONG.
    pub fn unanswered(&self) -> usize {
        self.clients.iter().filter(|client| client.awaits_pong()).count()
    }

    /// Waits up to `timeout` for a socket to be ready, then serves all that are. Each message is
    /// passed on with its client's number and the time at which it was read.
    pub fn serve(
        &mut self,
        timeout: Duration,
        mut on_message: impl FnMut(usize, &Message<'_>, Instant) -> Result<()>,
    ) -> Result<()> {
        for (number, event) in self.poller.wait(timeout)? {
            let client = &mut self.clients[number];
            match exchange(client, event, |message, at| on_message(number, message, at)) {
                Err(error) if error.is::<remote::Error>() => {
                    return Err(error.context(format!("client {number}")));
                }
                outcome => outcome?,
            }
        }
        Ok(())
    }
}
