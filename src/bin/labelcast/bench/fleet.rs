//! All the connections of a run, served by one thread.

use std::io;
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use fastrand::Rng;
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};

use super::labels::Labels;
use super::workload::{SUBSCRIBER_NAME_PREFIX, Workload};
use crate::client::{self, Client, Endpoint, Message, Received, Wait};

/// The subscribers, a publisher, and the clients that never read.
pub struct Fleet {
    poll: Poll,
    events: Events,
    /// The subscribers by number, and then the publisher.
    clients: Vec<Client>,
    stalled: Vec<Client>,
}

impl Fleet {
    /// Connects the publisher, and this many subscribers that have no subscriptions yet.
    pub fn bare(server: &Endpoint, subscribers: u32) -> Result<Self> {
        // If that is not enough, a connection will say so.
        _ = rlimit::increase_nofile_limit(u64::MAX);
        let poll = Poll::new()?;
        let names = (0..subscribers).map(|number| format!("{SUBSCRIBER_NAME_PREFIX}{number}"));
        let mut clients = Vec::new();
        for name in names.chain(["bench-publisher".to_owned()]) {
            let mut client = client::connect(server, &name)?;
            client.set_wait(Wait::Never)?;
            let (socket, token) = (client.as_raw_fd(), Token(clients.len()));
            let interest = Interest::READABLE | Interest::WRITABLE;
            poll.registry().register(&mut SourceFd(&socket), token, interest)?;
            clients.push(client);
        }
        Ok(Self {
            poll,
            events: Events::with_capacity(clients.len()),
            clients,
            stalled: Vec::new(),
        })
    }

    /// Connects a workload's clients, and queues the subscriptions of those that read.
    pub fn connect(
        server: &Endpoint,
        workload: &Workload,
        labels: &Labels,
        timeout: Duration,
    ) -> Result<Self> {
        let mut fleet = Self::bare(server, workload.clients)?;
        let (audiences, mut rng) = (workload.audiences(), Rng::with_seed(workload.seed));
        for label in 0..audiences.subscribed_labels {
            for client in audiences.of(label) {
                fleet.clients[client].subscribe(&labels.pattern(label, &mut rng), label.into())?;
            }
        }

        for _ in 0..workload.stalled_clients {
            let mut client = client::connect(server, "bench-stalled")?;
            client.subscribe(b"md.>", 0)?;
            client.flush(timeout, |_| {})?;
            fleet.stalled.push(client);
        }
        Ok(fleet)
    }

    pub fn subscribers(&mut self) -> &mut [Client] {
        self.clients.split_last_mut().expect("there is a publisher").1
    }

    pub fn publisher(&mut self) -> &mut Client {
        self.clients.last_mut().expect("there is a publisher")
    }

    /// Sends a PING on every connection that reads.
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
        match self.poll.poll(&mut self.events, Some(timeout)) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => return Ok(()),
            outcome => outcome?,
        }
        for event in &self.events {
            let Token(number) = event.token();
            let client = &mut self.clients[number];
            let who = || format!("client {number}");
            let mut may_hold_more = event.is_readable();
            while may_hold_more {
                may_hold_more = match client.receive().with_context(who)? {
                    Received::Nothing => false,
                    // A close that came with the data raises no event of its own.
                    Received::Everything => event.is_read_closed(),
                    Received::Part => true,
                };
                let arrived = Instant::now();
                while let Some(message) = client.next_message().with_context(who)? {
                    on_message(number, &message, arrived)?;
                }
            }
            client.send().with_context(who)?;
        }
        Ok(())
    }
}
