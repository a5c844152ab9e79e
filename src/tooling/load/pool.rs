//! A fixed set of connections, served by one thread.

use std::time::{Duration, Instant};

use anyhow::Result;
use mio::Interest;

use super::poller::{Poller, exchange, exchange_if};
use super::workload::SUBSCRIBER_NAME_PREFIX;
use crate::remote::{self, Client, Message, Wait};

/// Subscribers, numbered from 0, and perhaps a publisher.
pub struct ClientPool {
    /// `None` if each client is asked in turn.
    poller: Option<Poller>,
    /// The subscribers by number, and then the publisher.
    clients: Vec<Client>,
    subscribers: usize,
}

impl ClientPool {
    pub fn new(clients: Vec<Client>, publisher: Option<Client>) -> Result<Self> {
        Self::with_poller(clients, publisher, true)
    }

    /// Connects a benchmark's subscribers and its publisher. `connect` is given each one's name. A
    /// pool that `spins` polls shared memory, as its users would, and so never sleeps.
    pub fn connect(
        subscribers: u32,
        spins: bool,
        connect: impl Fn(&str) -> Result<Client>,
    ) -> Result<Self> {
        // If that is not enough, a connection will say so.
        _ = rlimit::increase_nofile_limit(u64::MAX);
        let names = (0..subscribers).map(|number| format!("{SUBSCRIBER_NAME_PREFIX}{number}"));
        let subscribers = names.map(|name| connect(&name)).collect::<Result<_>>()?;
        let publisher = connect("bench-publisher")?;
        let has_poller = !spins || publisher.server().path.is_none();
        Self::with_poller(subscribers, Some(publisher), has_poller)
    }

    fn with_poller(
        mut clients: Vec<Client>,
        publisher: Option<Client>,
        has_poller: bool,
    ) -> Result<Self> {
        let subscribers = clients.len();
        clients.extend(publisher);
        let interest = Interest::READABLE | Interest::WRITABLE;
        let poller = has_poller.then(|| Poller::new(clients.len(), interest)).transpose()?;
        for (number, client) in clients.iter_mut().enumerate() {
            client.set_wait(Wait::Never)?;
            poller.iter().try_for_each(|poller| poller.register(client, number))?;
        }
        Ok(Self { poller, clients, subscribers })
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
        let blame = |number, error: anyhow::Error| match error.is::<remote::Error>() {
            true => error.context(format!("client {number}")),
            false => error,
        };
        let Some(poller) = &mut self.poller else {
            return self.clients.iter_mut().enumerate().try_for_each(|(number, client)| {
                exchange_if(client, true, false, |message, at| on_message(number, message, at))
                    .map_err(|error| blame(number, error))
            });
        };
        poller.wait(timeout)?.try_for_each(|(number, event)| {
            exchange(&mut self.clients[number], event, |message, at| {
                on_message(number, message, at)
            })
            .map_err(|error| blame(number, error))
        })
    }
}
