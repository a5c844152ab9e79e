//! Moves a client to another server, and has it go on there from where it was.

use std::collections::BTreeSet;
use std::mem;
use std::time::{Duration, Instant};

use super::{Client, HANDSHAKE_TIMEOUT, Received};
use crate::net::Endpoint;
use crate::remote::queue::{Queue, Restoration, is_loss};
use crate::remote::redial::{Candidates, Redial, most_telling};
use crate::remote::{Error, Wait};

const SILENCE_MAX: Duration = Duration::from_secs(8);
/// The socket blocks for no longer, so that silence and another server's answer are noticed.
const TICK: Duration = Duration::from_millis(100);
/// A connection that ends sooner counts as a failed attempt, so that the next waits.
const STEADY_AFTER: Duration = Duration::from_secs(1);

pub(super) struct Failover {
    servers: Vec<Endpoint>,
    name: String,
    /// The caller's, of which the socket's is a slice.
    wait: Wait,
    silence_max: Duration,
    connected_at: Instant,
    /// When the server last sent something, and when it was first owed an answer since.
    heard_at: Instant,
    owes_since: Option<Instant>,
    /// Since when the socket has taken nothing.
    stuck_since: Option<Instant>,
    pub(super) is_lame_duck: bool,
    redial: Option<Redial>,
    failures: u32,
    /// Why there is no connection.
    outage: Option<Error>,
    /// The sids that will have missed something.
    broken: Vec<u64>,
    reconnects: u64,
    /// How many published messages the caller must be told may be lost.
    pub(super) unconfirmed: u64,
}

impl Failover {
    /// Returns the wait for the socket.
    pub(super) fn set_wait(&mut self, wait: Wait) -> Wait {
        self.wait = wait;
        if let Wait::UpTo(time) = wait { Wait::UpTo(time.min(TICK)) } else { wait }
    }

    fn time_left(&self, began: Instant) -> Duration {
        let Wait::UpTo(time) = self.wait else { return Duration::ZERO };
        time.saturating_sub(began.elapsed())
    }

    /// Whether the server has owed an answer for too long.
    fn runs_out_of_patience(&mut self) -> bool {
        self.owes_since.get_or_insert_with(Instant::now).elapsed() >= self.silence_max / 2
    }

    /// Takes the outcome of a write that left something over.
    fn is_stuck_for_good(&mut self, is_stuck: bool) -> bool {
        self.stuck_since = is_stuck.then(|| self.stuck_since.unwrap_or_else(Instant::now));
        self.stuck_since.is_some_and(|since| since.elapsed() >= self.silence_max)
    }
}

impl Client {
    /// Connects to the first of `servers` that accepts, and from then on reconnects by itself.
    ///
    /// When its server closes, falls silent or becomes a lame duck, the client moves to the next
    /// one that accepts, and subscribes again. Its [response queues](Client::set_patterns) have
    /// positions, and resume with no hole and no repeat on any server that reads the same feeds.
    /// Where that cannot be whole, the caller is told:
    ///
    /// - A subscription that may have missed something gets a [notice](crate::remote::Message::loss),
    ///   even if it did not ask for any. That is an `outage` for a plain SUB, and for a queue that
    ///   has no position or has had a published message.
    /// - If what the client published may not have arrived, [`Client::next_message`] gives
    ///   [`Error::Unconfirmed`]. Nothing is published twice.
    ///
    /// The work is done within [`Client::receive`] and [`Client::send`], which keep to their
    /// [`Wait`], and fail only if every server refuses the client. An event loop must call `receive`
    /// on a timer too, and poll the new descriptor whenever [`Client::reconnects`] has grown.
    ///
    /// ```
    /// use std::time::Duration;
    /// use labelcast::remote::{Client, Endpoint};
    /// use labelcast::{Config, Engine, SubscribeOptions};
    ///
    /// let twin = || Engine::start(Config::new().listen(([127, 0, 0, 1], 0).into()));
    /// let twins = [twin()?, twin()?];
    /// let servers = twins.each_ref().map(|twin| Endpoint::from(twin.client_address().unwrap()));
    ///
    /// let mut client = Client::connect_to_any(servers, "desk")?;
    /// client.set_patterns(1, "watchlist", ["px.A*", "$LC.loss"], &SubscribeOptions::new())?;
    /// client.flush(Duration::from_secs(10), |message| match message.loss() {
    ///     Some(loss) => println!("lost: {loss}"),
    ///     None => println!("{:?} at {:?}", message.payload, message.position()),
    /// })?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn connect_to_any(
        servers: impl IntoIterator<Item = Endpoint>,
        name: &str,
    ) -> Result<Self, Error> {
        let (servers, name) = (servers.into_iter().collect(), name.to_owned());
        let candidates = Candidates { servers, name, need_labelcast: false };
        let mut client = candidates.try_each(|| true).map_err(most_telling)?;
        client.failover = Some(Box::new(Failover {
            servers: candidates.servers,
            name: candidates.name,
            wait: Wait::Never,
            silence_max: SILENCE_MAX,
            connected_at: Instant::now(),
            heard_at: Instant::now(),
            owes_since: None,
            stuck_since: None,
            is_lame_duck: false,
            redial: None,
            failures: 0,
            outage: None,
            broken: Vec::new(),
            reconnects: 0,
            unconfirmed: 0,
        }));
        client.set_wait(Wait::UpTo(HANDSHAKE_TIMEOUT))?;
        Ok(client)
    }

    /// How long a client that reconnects bears with a silent server, which it pings halfway. It is
    /// 8 s at first. Keep it well under the servers' `history`.
    pub fn set_max_silence(&mut self, time: Duration) {
        self.failover.iter_mut().for_each(|failover| failover.silence_max = time);
    }

    /// How often it has connected again.
    pub fn reconnects(&self) -> u64 {
        self.failover.as_ref().map_or(0, |failover| failover.reconnects)
    }

    /// What ended the connection, for as long as a client that reconnects has no other.
    pub fn outage(&self) -> Option<&Error> {
        self.failover.as_ref()?.outage.as_ref()
    }

    fn failover(&mut self) -> &mut Failover {
        self.failover.as_mut().expect("only a client that reconnects comes here")
    }

    /// Also returns, with nothing, as soon as the connection has ended or been replaced.
    pub(super) fn receive_or_reconnect(&mut self) -> Result<Received, Error> {
        let began = Instant::now();
        if self.outage().is_some() {
            return self.reconnect(began).map(|_| Received::Nothing);
        }
        loop {
            if self.failover().is_lame_duck && self.leave_lame_duck()? {
                return Ok(Received::Nothing);
            }
            match self.read_or_ping() {
                Ok(Received::Nothing) if !self.failover().time_left(began).is_zero() => {}
                Err(error) => return self.survive(error).map(|()| Received::Nothing),
                outcome => return outcome,
            }
        }
    }

    fn read_or_ping(&mut self) -> Result<Received, Error> {
        let received = self.read()?;
        let failover = self.failover();
        if received != Received::Nothing {
            (failover.heard_at, failover.owes_since) = (Instant::now(), None);
        } else if failover.heard_at.elapsed() >= failover.silence_max / 2 {
            let needs_ping = failover.owes_since.is_none();
            if failover.runs_out_of_patience() {
                return Err(Error::TimedOut);
            }
            if needs_ping {
                self.ping();
            }
            self.write()?;
        }
        Ok(received)
    }

    pub(super) fn send_or_reconnect(&mut self) -> Result<bool, Error> {
        let began = Instant::now();
        if self.outage().is_some() && !self.reconnect(began)? {
            return Ok(false);
        }
        loop {
            let unsent_bytes = self.output.len() - self.sent_bytes;
            let outcome = self.write();
            let is_stuck = self.output.len() - self.sent_bytes == unsent_bytes;
            let failover = self.failover();
            let error = match outcome {
                Ok(true) => {
                    failover.stuck_since = None;
                    return Ok(true);
                }
                Ok(false) if failover.is_stuck_for_good(is_stuck) => Error::TimedOut,
                Ok(false) if failover.time_left(began).is_zero() => return Ok(false),
                Ok(false) => continue,
                Err(error) => error,
            };
            return self.survive(error).map(|()| false);
        }
    }

    /// Begins an outage, if the client reconnects and that may help.
    pub(super) fn survive(&mut self, error: Error) -> Result<(), Error> {
        if self.failover.is_none() || !error.is_outage() {
            return Err(error);
        }
        self.transport.inner.end_output();
        self.start_over();
        let failover = self.failover();
        let was_steady = failover.connected_at.elapsed() >= STEADY_AFTER;
        failover.failures = if was_steady { 0 } else { failover.failures.min(2) + 1 };
        failover.outage = Some(error);
        self.search()
    }

    /// Looks for a server, unless that is under way. The present one comes last.
    fn search(&mut self) -> Result<(), Error> {
        let need_labelcast = self.subscriptions.need_labelcast();
        let failover = self.failover.as_mut().expect("only a client that reconnects comes here");
        if failover.redial.is_none() {
            let mut servers = failover.servers.clone();
            let present = servers.iter().position(|server| server.has_same_address(&self.server));
            servers.rotate_left(present.map_or(0, |at| at + 1));
            let candidates = Candidates { servers, name: failover.name.clone(), need_labelcast };
            failover.redial = Some(Redial::start(candidates, failover.failures)?);
        }
        Ok(())
    }

    fn take_found(&mut self, timeout: Duration) -> Result<Option<Self>, Error> {
        self.search()?;
        let failover = self.failover();
        let found = failover.redial.as_ref().and_then(|redial| redial.wait(timeout));
        if let Some(outcome) = &found {
            failover.redial = None;
            failover.failures = failover.failures.saturating_add(outcome.is_err().into());
        }
        found.transpose()
    }

    /// Returns whether the outage is over.
    fn reconnect(&mut self, began: Instant) -> Result<bool, Error> {
        let timeout = self.failover().time_left(began);
        let Some(found) = self.take_found(timeout)? else { return Ok(false) };
        self.adopt(found).map(|()| true)
    }

    /// The client stays until it has somewhere to go, and what it has published is confirmed.
    fn leave_lame_duck(&mut self) -> Result<bool, Error> {
        self.search()?;
        if !self.failover().redial.as_ref().is_some_and(Redial::has_ended) {
            return Ok(false);
        }
        if self.published.unconfirmed() > 0 {
            if !self.awaits_pong() {
                self.ping();
            }
            return self.write().map(|_| false).or_else(|error| self.survive(error).map(|()| true));
        }
        // A refusal matters only once this server has gone.
        let Ok(Some(found)) = self.take_found(Duration::ZERO) else { return Ok(false) };
        self.start_over();
        self.adopt(found).map(|()| true)
    }

    fn start_over(&mut self) {
        self.failover().unconfirmed += mem::take(&mut self.published).unconfirmed();
        let heard_at = self.failover().heard_at;
        self.failover().broken = self.queue_restoration(heard_at);
    }

    /// Goes on over `found`, for a caller that chooses its servers itself and publishes nothing.
    /// Returns how many answers the queues are then owed.
    pub(in crate::remote) fn move_to(&mut self, found: Self, heard_at: Instant) -> usize {
        let broken = self.queue_restoration(heard_at);
        self.take_connection(found, broken);
        self.subscriptions.queues.values().map(Queue::answers_owed).sum()
    }

    /// Forgets the connection, and queues all that the next one needs, ahead of what the caller adds.
    /// Returns the sids that will have missed something.
    fn queue_restoration(&mut self, heard_at: Instant) -> Vec<u64> {
        (self.unparsed, self.sent_bytes, self.unanswered_pings) = (0..0, 0, 0);
        self.output.clear();
        let (mut subscriptions, mut broken) = (mem::take(&mut self.subscriptions), Vec::new());
        for (&sid, plain) in &subscriptions.plain {
            self.queue_subscription(&plain.subject, plain.group.as_deref(), sid);
            broken.extend((!is_loss(&plain.subject)).then_some(sid));
        }
        for (&sid, queue) in &mut subscriptions.queues {
            let Restoration { requests, is_whole } =
                queue.restore(heard_at, self.max_payload_bytes);
            self.queue_subscription(queue.inbox.as_bytes(), None, sid);
            requests.iter().for_each(|request| self.queue_tagged(request, queue));
            broken.extend((!is_whole).then_some(sid));
        }
        self.subscriptions = subscriptions;
        self.ping();
        broken
    }

    fn take_connection(&mut self, found: Self, broken: Vec<u64>) {
        let mut old = mem::replace(self, found);
        self.output.extend_from_slice(&old.output);
        (self.unanswered_pings, self.published) = (old.unanswered_pings, old.published);
        (self.subscriptions, self.failover) = (old.subscriptions, old.failover.take());
        let mut broken = BTreeSet::from_iter(broken);
        broken.extend(self.subscriptions.queues.keys().filter(|_| !self.server_resumes));
        for sid in broken {
            if self.subscriptions.has(sid) {
                self.subscriptions.report_outage(sid);
            }
        }
    }

    fn adopt(&mut self, found: Self) -> Result<(), Error> {
        let broken = mem::take(&mut self.failover().broken);
        self.take_connection(found, broken);
        let (failover, now) = (self.failover(), Instant::now());
        (failover.connected_at, failover.heard_at) = (now, now);
        (failover.owes_since, failover.stuck_since) = (None, None);
        (failover.outage, failover.is_lame_duck) = (None, false);
        failover.reconnects += 1;
        let wait = failover.wait;
        self.set_wait(wait)?;
        self.write().map(drop).or_else(|error| self.survive(error))
    }
}
