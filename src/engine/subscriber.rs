//! A client in the engine's own process.

use std::fmt;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use super::shared::Shared;
use crate::client::inbox::Batch;
use crate::client::local::LocalClient;
use crate::client::local_screen::LocalScreen;
use crate::error::Error;
use crate::label::Pattern;
use crate::ring::Slot;
use crate::router::{Edit, Loss, Message, SubscribeOptions, TargetKind, Walker, frame};
use crate::supervisor::Phase;
use crate::sys::clock::Time;

const SEED_POLL_INTERVAL: Duration = Duration::from_millis(1);
/// How long a subscriber leaves the other threads to bring a move into force, before it looks again.
const MOVE_WAIT: Duration = Duration::from_micros(50);

/// What a [`Subscriber`] yields.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event<'a> {
    /// A message that matched, borrowed until the next call.
    Message(Message<'a>),
    /// Something is missing at this point.
    Loss(Loss),
}

/// Receives the messages that match its patterns, each once, and notices of what it lost.
///
/// Patterns are kept in independent lists, each named by a tag, which may be empty. A change is
/// all or nothing, and holds on every thread when the call returns.
///
/// It never delays a feed or a publisher: once it lags by the client buffer, messages are dropped
/// and reported. Subscribers that stop calling in a crowd are served from the history until they
/// have caught up, and cost the producers nothing meanwhile. After the engine stops it yields what
/// is queued, and then [`Error::Stopped`] or [`Error::Panicked`].
///
/// ```
/// use std::time::Duration;
/// use labelcast::{Config, Engine, Event, Message};
///
/// let engine = Engine::start(Config::new())?;
/// let mut subscriber = engine.subscriber()?;
/// subscriber.add("tech", ["md.AAPL.*", "md.MSF?.trade"])?;
///
/// engine.publisher()?.publish("md.AAPL.trade", b"187.25")?;
/// let event = subscriber.recv_timeout(Duration::from_secs(1))?;
/// assert_eq!(event, Some(Event::Message(Message::new("md.AAPL.trade", b"187.25"))));
/// # Ok::<(), labelcast::Error>(())
/// ```
pub struct Subscriber {
    shared: Arc<Shared>,
    client: LocalClient,
    batch: Batch,
    /// While it is owed last values, or has an interval.
    screen: Option<Box<LocalScreen>>,
    /// When its task is woken for the end of an interval.
    timer: Time,
}

impl Subscriber {
    pub(super) fn open(shared: Arc<Shared>) -> Result<Self, Error> {
        let client = LocalClient::open(&shared.local_clients, TargetKind::Subscriber)?;
        shared.tasks.add_subscriber(client.slot);
        Ok(Self { shared, client, batch: Batch::default(), screen: None, timer: Time::NEVER })
    }

    pub(super) fn slot(&self) -> Slot {
        self.client.slot
    }

    /// Adds patterns to a tag. One that is there already is no error.
    pub fn add(
        &self,
        tag: &str,
        patterns: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<(), Error> {
        self.client.edit(tag, Edit::Add(self.parse(patterns)?))
    }

    /// Removes patterns from a tag, comparing their text. One that is absent is no error.
    pub fn remove(
        &self,
        tag: &str,
        patterns: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<(), Error> {
        self.client.edit(tag, Edit::Remove(self.parse(patterns)?))
    }

    /// Replaces a tag's patterns in one step: what both lists match is neither missed nor repeated.
    pub fn set(
        &self,
        tag: &str,
        patterns: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<(), Error> {
        self.client.edit(tag, Edit::Set(self.parse(patterns)?))
    }

    /// An [`add`](Self::add) with options, which hold for all of the subscriber's tags.
    ///
    /// Asking for last values where none are [kept](crate::Config::last_values) is an
    /// [`Error::Config`], as are an interval out of range and [`after`](SubscribeOptions::after). Values
    /// that were not kept give a [`Loss`] after the others. The call waits while a hub or a member
    /// is sending its own values.
    ///
    /// ```
    /// use std::time::Duration;
    /// use labelcast::{Config, Engine, Event, SubscribeOptions};
    ///
    /// let engine = Engine::start(Config::new().last_values(["px.*"]))?;
    /// engine.publisher()?.publish("px.AAPL", b"187.25")?;
    ///
    /// let mut screen = engine.subscriber()?;
    /// let options = SubscribeOptions::new().last().every(Duration::from_millis(250));
    /// screen.add_with("", ["px.A*"], &options)?;
    /// let Some(Event::Message(price)) = screen.try_recv()? else { unreachable!() };
    /// assert!(price.payload() == b"187.25" && price.age().is_some());
    /// # Ok::<(), labelcast::Error>(())
    /// ```
    pub fn add_with(
        &mut self,
        tag: &str,
        patterns: impl IntoIterator<Item: AsRef<str>>,
        options: &SubscribeOptions,
    ) -> Result<(), Error> {
        self.edit_with(tag, Edit::Add(self.parse(patterns)?), options)
    }

    /// A [`set`](Self::set) with options, as for [`add_with`](Self::add_with).
    pub fn set_with(
        &mut self,
        tag: &str,
        patterns: impl IntoIterator<Item: AsRef<str>>,
        options: &SubscribeOptions,
    ) -> Result<(), Error> {
        self.edit_with(tag, Edit::Set(self.parse(patterns)?), options)
    }

    /// A tag's patterns, sorted by their bytes.
    pub fn list(&self, tag: &str) -> Result<Vec<String>, Error> {
        self.client.list(tag)
    }

    /// Removes all of a tag's patterns.
    pub fn clear(&self, tag: &str) -> Result<(), Error> {
        self.client.edit(tag, Edit::Set(Vec::new()))
    }

    /// How far behind it is, in bytes of its buffer. It loses messages when this reaches
    /// [`client_buffer`](crate::Config::client_buffer), and it is 0 once all have been taken.
    pub fn lag_bytes(&self) -> usize {
        let taken = self.batch.frames.len() - self.batch.next_frame;
        self.client.lag_bytes() + taken
    }

    /// The next event, if there is one now. It makes no system call, unless the subscriber is
    /// served from the history. Then it may wait for a lock, or for a producer to end its batch.
    /// It may also wait a moment for the last values that it has asked for.
    pub fn try_recv(&mut self) -> Result<Option<Event<'_>>, Error> {
        Ok(self.is_surely_ready()?.then(|| self.next_event()))
    }

    /// The next event, sleeping for up to `timeout` until there is one.
    pub fn recv_timeout(&mut self, timeout: Duration) -> Result<Option<Event<'_>>, Error> {
        let mut began = None;
        while !self.is_ready()? {
            let left = timeout.saturating_sub(began.get_or_insert_with(Instant::now).elapsed());
            if left.is_zero() {
                return self.try_recv();
            }
            if !self.is_ready_or_armed(None)? {
                let left = left.min(Time::now().until(self.interval_due()));
                self.client.context.fabric.sleep(self.client.slot, left);
            }
        }
        Ok(Some(self.next_event()))
    }

    /// The next event, on any executor. Dropping the future loses nothing.
    ///
    /// ```
    /// # use labelcast::{Config, Engine, Event};
    /// # futures::executor::block_on(async {
    /// # let engine = Engine::start(Config::new())?;
    /// # let mut subscriber = engine.subscriber()?;
    /// subscriber.add("", ["**.alarm"])?;
    /// engine.publisher()?.publish("site.pump.alarm", b"on")?;
    /// if let Event::Message(message) = subscriber.recv().await? {
    ///     assert_eq!(message.payload(), b"on");
    /// }
    /// # Ok::<(), labelcast::Error>(()) }).unwrap();
    /// ```
    pub async fn recv(&mut self) -> Result<Event<'_>, Error> {
        std::future::poll_fn(|context| {
            if !self.is_ready()? {
                self.shared.tasks.register(self.client.slot, context.waker());
                if !self.is_ready_or_armed(Some(self.shared.tasks.wake_queue))? {
                    self.set_timer(self.interval_due());
                    return Poll::Pending;
                }
            }
            Poll::Ready(Ok::<(), Error>(()))
        })
        .await?;
        Ok(self.next_event())
    }

    fn edit_with(
        &mut self,
        tag: &str,
        edit: Edit,
        options: &SubscribeOptions,
    ) -> Result<(), Error> {
        options.check().map_err(Error::Config)?;
        if !options.after.is_empty() {
            let cure = "a subscriber in the process cannot resume; use remote::Client for that";
            return Err(Error::Config(cure.to_owned()));
        }
        let values = self.shared.routing.last_values.as_ref().filter(|_| options.last);
        while values.is_some_and(|values| values.seeds.are_awaited()) {
            std::thread::sleep(SEED_POLL_INTERVAL);
        }
        let orders = self.client.edit_with(tag, edit, options.clone())?;
        if !orders.is_empty() {
            let new = || Box::new(LocalScreen::new(Walker::new(&self.shared.routing)));
            self.screen.get_or_insert_with(new).take_orders(orders, &self.client);
        }
        Ok(())
    }

    fn interval_due(&self) -> Time {
        self.screen.as_ref().map_or(Time::NEVER, |screen| screen.due())
    }

    fn set_timer(&mut self, due: Time) {
        let before = std::mem::replace(&mut self.timer, due);
        if before.min(due) != Time::NEVER {
            self.shared.tasks.move_timer(self.shared.fabric(), self.client.slot, before, due);
        }
    }

    fn parse(&self, patterns: impl IntoIterator<Item: AsRef<str>>) -> Result<Vec<Pattern>, Error> {
        let limits = self.client.context.pattern_limits;
        patterns
            .into_iter()
            .map(|text| Ok(Pattern::parse_within(text.as_ref().trim_ascii(), limits)?))
            .collect()
    }

    #[inline]
    fn is_ready(&mut self) -> Result<bool, Error> {
        if self.batch.is_empty() { self.refill() } else { Ok(true) }
    }

    /// Is `false` only if nothing that was published before the call is left.
    #[inline]
    fn is_surely_ready(&mut self) -> Result<bool, Error> {
        Ok(self.is_ready()? || self.batch.held_up_in.is_some() && self.wait_for_moves()?)
    }

    /// The round that was held up may be older than the call, but the next one is not.
    #[cold]
    fn wait_for_moves(&mut self) -> Result<bool, Error> {
        let last = self.batch.held_up_in.map(|round| round + 1);
        while self.batch.held_up_in.is_some() && self.batch.held_up_in <= last {
            std::thread::sleep(MOVE_WAIT);
            if self.refill()? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn refill(&mut self) -> Result<bool, Error> {
        // Read first, so that whatever was routed before the stop is seen below.
        let has_stopped = self.has_stopped();
        match &mut self.screen {
            None => self.client.refill(&mut self.batch),
            Some(screen) => {
                screen.refill(&self.client, &mut self.batch, has_stopped);
                self.screen.take_if(|screen| screen.is_idle());
            }
        }
        match self.batch.is_empty() {
            true if has_stopped => Err(self.shared.supervisor.why_stopped()),
            is_empty => Ok(!is_empty),
        }
    }

    /// What a detached subscriber is owed may wait for the control thread's last turn.
    fn has_stopped(&self) -> bool {
        let supervisor = &self.shared.supervisor;
        supervisor.has_reached(Phase::Stopped)
            && (!self.shared.fabric().is_detached(self.client.slot)
                || supervisor.has_reached(Phase::Gone)
                || supervisor.check().is_err())
    }

    /// Asks to be woken, by way of `wake_queue` if there is one, and then looks once more.
    fn is_ready_or_armed(&mut self, wake_queue: Option<usize>) -> Result<bool, Error> {
        self.client.context.fabric.assign(self.client.slot, wake_queue);
        self.client.arm();
        self.is_ready()
    }

    /// The batch must not be empty.
    #[inline]
    fn next_event(&mut self) -> Event<'_> {
        let Batch { frames, next_frame, losses, losses_lead, .. } = &mut self.batch;
        if *next_frame == frames.len() || *losses_lead && !losses.is_empty() {
            return Event::Loss(losses.pop_front().expect("the batch is not empty"));
        }
        let (message, length) = frame::read_local(&frames[*next_frame..]);
        *next_frame += length;
        Event::Message(message)
    }
}

impl Drop for Subscriber {
    fn drop(&mut self) {
        self.set_timer(Time::NEVER);
        self.shared.tasks.forget(self.client.slot);
    }
}

impl fmt::Debug for Subscriber {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subscriber").finish_non_exhaustive()
    }
}
