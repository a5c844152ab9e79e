//! One response queue, with calls that return once a change is in force.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::time::{Duration, Instant};

use super::client::Found;
use super::queue::{Action, Request};
use super::{Client, Endpoint, Error, Message, Received, Wait};
use crate::position::Position;
use crate::router::{CONFLATE_SUBJECT, LOSS_SUBJECT, SubscribeOptions};

const NOTICES: u64 = 0;
const QUEUE: u64 = 1;
const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);

/// Receives from a labelcast the messages that match its patterns, each once, and
/// [notices](Message::loss) of what it lost. It is to another process what
/// [`labelcast::Subscriber`](crate::Subscriber) is to the engine's own.
///
/// With an `shm://` endpoint it reads shared memory, which the server's receivers write directly.
/// It never delays a feed or a publisher: once it lags by the server's `client_buffer`, messages
/// are dropped and reported. When the server has gone, it yields what had arrived, and then
/// [`Error::Closed`]. It can then [`reconnect`](Self::reconnect).
///
/// ```
/// use std::time::Duration;
/// use labelcast::remote::Subscriber;
/// use labelcast::{Config, Engine};
///
/// # let directory = tempfile::tempdir()?;
/// # let path = directory.path().join("labelcast.sock");
/// let engine = Engine::start(Config::new().local_listen(&path))?;
///
/// let server = format!("shm://{}", path.display()).parse()?;
/// let mut subscriber = Subscriber::connect(&server, "strategy")?;
/// subscriber.set("tech", ["md.AAPL.*", "md.MSF?.trade"])?;
///
/// engine.publisher()?.publish("md.AAPL.trade", b"187.25")?;
/// let message = subscriber.recv_timeout(Duration::from_secs(10))?.expect("it has come");
/// assert_eq!(message.payload, b"187.25");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Subscriber {
    client: Client,
    name: String,
    /// Reading takes no clock, so this is the last time at which it surely had everything.
    connected_at: Instant,
    /// Its user may have feeds' notices, and it has asked for them.
    listens: bool,
    /// The answers that have yet to arrive, which only a call that timed out leaves.
    answers_owed: usize,
}

impl Subscriber {
    /// Connects with no patterns. The server's monitor lists it as `name`.
    ///
    /// A user with permissions must be allowed to subscribe to `_INBOX.*`, and to publish to the
    /// subjects of its requests, such as `$LC.set.TAG`. Without `$LC.loss` it gets no notices about
    /// feeds. If a reload later denies it `_INBOX.*`, its changes get no answers and time out.
    pub fn connect(server: &Endpoint, name: &str) -> Result<Self, Error> {
        Self::open(server, name, false)
    }

    /// The same, for one that needs only each label's latest value. Once it falls behind, the server
    /// keeps just the newest message of each label, and a notice counts those that it replaced. Its
    /// user must be allowed `$LC.loss`.
    pub fn connect_conflating(server: &Endpoint, name: &str) -> Result<Self, Error> {
        Self::open(server, name, true)
    }

    fn open(server: &Endpoint, name: &str, conflates: bool) -> Result<Self, Error> {
        let (connected_at, mut client) = (Instant::now(), connect_to_labelcast(server, name)?);
        client.open_queue(QUEUE);
        client.flush(ANSWER_TIMEOUT, |_| {})?;
        client.subscribe(
            if conflates { CONFLATE_SUBJECT } else { LOSS_SUBJECT.as_bytes() },
            NOTICES,
        )?;
        // Notices that come meanwhile are of losses that precede every pattern.
        let listens = match client.flush(ANSWER_TIMEOUT, |_| {}) {
            Err(Error::NotPermitted(_)) if !conflates => false,
            outcome => outcome.map(|()| true)?,
        };
        Ok(Self { client, name: name.to_owned(), connected_at, listens, answers_owed: 0 })
    }

    /// Moves to a server, which may be the same one, with all its tags and options. If it has asked for
    /// [positions](SubscribeOptions::positions), it resumes there with no hole and no repeat. Wherever
    /// that cannot be whole, it gets a notice, such as `outage`.
    ///
    /// If the server cannot be reached, nothing changes. Otherwise it has moved, and has a new
    /// [descriptor](AsFd), even if the server rejects its tags. Its user must be allowed to
    /// [`set`](Self::set) each of them. The replay has the patterns that were in force for the last
    /// message that it yielded, and later changes follow.
    pub fn reconnect(&mut self, server: &Endpoint) -> Result<(), Error> {
        let (now, found) = (Instant::now(), connect_to_labelcast(server, &self.name)?);
        let heard_at = std::mem::replace(&mut self.connected_at, now);
        self.answers_owed = self.client.move_to(found, heard_at);
        let mut outcome = Ok(());
        self.await_answers(|answer| {
            if outcome.is_ok() {
                outcome = answer.map(drop);
            }
        })?;
        outcome
    }

    /// Adds patterns to a tag, which may be empty. One that is there already is no error.
    ///
    /// A change is all or nothing. Messages that arrive while it is made are kept for later calls.
    pub fn add(
        &mut self,
        tag: &str,
        patterns: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<(), Error> {
        self.add_with(tag, patterns, &SubscribeOptions::new())
    }

    /// Removes patterns from a tag, comparing their text. One that is absent is no error.
    pub fn remove(
        &mut self,
        tag: &str,
        patterns: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<(), Error> {
        self.ask(Request::new(Action::Remove, tag, patterns, &SubscribeOptions::new())).map(drop)
    }

    /// Replaces a tag's patterns in one step: what both lists match is neither missed nor repeated.
    pub fn set(
        &mut self,
        tag: &str,
        patterns: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<(), Error> {
        self.set_with(tag, patterns, &SubscribeOptions::new())
    }

    /// An [`add`](Self::add) with options, which hold for all of the subscriber's tags.
    pub fn add_with(
        &mut self,
        tag: &str,
        patterns: impl IntoIterator<Item: AsRef<str>>,
        options: &SubscribeOptions,
    ) -> Result<(), Error> {
        self.ask(Request::new(Action::Add, tag, patterns, options)).map(drop)
    }

    /// A [`set`](Self::set) with options, as for [`add_with`](Self::add_with).
    pub fn set_with(
        &mut self,
        tag: &str,
        patterns: impl IntoIterator<Item: AsRef<str>>,
        options: &SubscribeOptions,
    ) -> Result<(), Error> {
        self.ask(Request::new(Action::Set, tag, patterns, options)).map(drop)
    }

    /// A tag's patterns, sorted by their bytes.
    pub fn list(&mut self, tag: &str) -> Result<Vec<String>, Error> {
        let list = self.ask(Request::new(Action::List, tag, [""; 0], &SubscribeOptions::new()))?;
        Ok(String::from_utf8_lossy(&list).lines().map(str::to_owned).collect())
    }

    /// Removes all of a tag's patterns.
    pub fn clear(&mut self, tag: &str) -> Result<(), Error> {
        self.ask(Request::new(Action::Clear, tag, [""; 0], &SubscribeOptions::new())).map(drop)
    }

    /// How far it has yielded each feed, once a request has asked for
    /// [positions](SubscribeOptions::positions). Another process can hand them to
    /// [`SubscribeOptions::after`]. A feed that it has not yet heard of has none, and cannot be resumed.
    pub fn positions(&self) -> Vec<Position> {
        self.client.positions(QUEUE)
    }

    /// The next message or notice, if there is one now.
    ///
    /// Over shared memory it makes no system call while it keeps up, unless its
    /// [descriptor](AsFd) has been asked for. In that case, call it until it gives `None`, and then
    /// wait until the descriptor is readable.
    #[inline]
    pub fn try_recv(&mut self) -> Result<Option<Message<'_>>, Error> {
        self.recv_timeout(Duration::ZERO)
    }

    /// The same, sleeping for up to `timeout` until there is one. `Duration::MAX` is for ever.
    #[inline]
    pub fn recv_timeout(&mut self, timeout: Duration) -> Result<Option<Message<'_>>, Error> {
        let mut began = None;
        loop {
            match self.client.find_message() {
                // The queue's copy of a notice, if a pattern asks for them too.
                Ok(Some(found)) if self.listens && self.is_repeat(&found) => continue,
                Ok(Some(found)) => return Ok(Some(self.client.message_at(&found))),
                // The call that made the request has said so.
                Err(Error::Rejected { .. }) => continue,
                outcome => _ = outcome?,
            }
            let wait = match timeout {
                Duration::ZERO => Wait::Never,
                _ => Wait::UpTo(timeout.saturating_sub(elapsed(&mut began))),
            };
            if self.exchange(wait)? == Received::Nothing {
                return Ok(None);
            }
        }
    }

    #[inline]
    fn is_repeat(&self, found: &Found) -> bool {
        matches!(found, Found::Input { sid: QUEUE, .. })
            && self.client.message_at(found).label == LOSS_SUBJECT.as_bytes()
    }

    /// Writes what is queued, and reads once.
    #[inline]
    fn exchange(&mut self, wait: Wait) -> Result<Received, Error> {
        self.client.set_wait(wait)?;
        // What the server sent before it went is still to be read, and then comes the end.
        _ = self.client.send();
        self.client.receive()
    }

    /// Returns the answer's body. The answer stays in the input, to take effect in its place.
    fn ask(&mut self, request: Request) -> Result<Vec<u8>, Error> {
        self.answers_owed += self.client.edit(QUEUE, request.clone())?;
        let mut last = Ok(Vec::new());
        self.await_answers(|answer| last = answer)?;
        last.map_err(|error| request.explain(error))
    }

    fn await_answers(
        &mut self,
        mut on_answer: impl FnMut(Result<Vec<u8>, Error>),
    ) -> Result<(), Error> {
        let mut began = None;
        loop {
            while let Some(answer) = self.client.look_ahead_for_answer(QUEUE)? {
                self.answers_owed = self.answers_owed.saturating_sub(1);
                if answer.is_err() {
                    self.client.foresee_rejection(QUEUE, self.answers_owed);
                }
                on_answer(answer);
                if self.answers_owed == 0 {
                    // The PONG makes the descriptor readable, for the sake of what was read meanwhile.
                    self.client.ping();
                    _ = self.client.send();
                    return Ok(());
                }
            }
            let left = ANSWER_TIMEOUT.checked_sub(elapsed(&mut began)).ok_or(Error::TimedOut)?;
            self.exchange(Wait::UpTo(left))?;
        }
    }
}

fn connect_to_labelcast(server: &Endpoint, name: &str) -> Result<Client, Error> {
    Some(Client::connect(server, name)?).filter(Client::is_labelcast).ok_or(Error::NotLabelcast)
}

/// The first call starts the clock.
fn elapsed(began: &mut Option<Instant>) -> Duration {
    began.get_or_insert_with(Instant::now).elapsed()
}

/// It becomes readable when there may be something to receive, or the server has gone.
impl AsFd for Subscriber {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.client.as_fd()
    }
}

impl AsRawFd for Subscriber {
    fn as_raw_fd(&self) -> RawFd {
        self.client.as_raw_fd()
    }
}
