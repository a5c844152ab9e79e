//! A subscription to a durable consumer.

use std::time::{Duration, Instant};
use std::{fmt, mem, thread};

use serde_json::Value;

use super::api::{Api, REQUEST_TIMEOUT};
use super::delivery::{DELIVERY_SID, Delivery, DeliveryQueue};
use super::error::StreamError;
use super::info::ConsumerInfo;
use super::names::{check_name, check_subject};
use super::pull::{self, Puller};
use crate::remote::{Error, Message, Wait};

/// After this much silence the consumer is looked up, since deleting one may send nothing.
const SILENCE_MAX: Duration = pull::EXPIRY.saturating_add(Duration::from_secs(2));
/// How long a server may take to notice that a push consumer's subscriber has gone.
const UNBINDING_TIME: Duration = Duration::from_secs(2);
const UNBINDING_POLL: Duration = Duration::from_millis(10);

/// A subscription to a durable consumer, from [`Streams::subscribe`](super::Streams::subscribe).
///
/// It pulls, or answers flow control, inside [`Durable::recv_timeout`], and takes no message before
/// the first such call. It does not reconnect: after an outage, subscribe again. Dropping it does
/// what [`Durable::close`] does, and ignores any error.
pub struct Durable {
    api: Api,
    stream: String,
    consumer: ConsumerInfo,
    /// The subject of its SUB, until that is sent.
    subscription: Option<String>,
    queue: DeliveryQueue,
    /// How many more deliveries the caller may be given.
    wanted: u64,
    last_heard: Instant,
    /// False once it is closed, or its connection is lost.
    is_open: bool,
}

impl Durable {
    pub(super) fn new(api: Api, stream: &str, consumer: ConsumerInfo) -> Result<Self, StreamError> {
        let (subscription, puller) = match consumer.text("deliver_subject") {
            Some(subject) => (check_subject(subject)?.to_owned(), None),
            None => {
                let puller = Puller::new(&api.inbox, &consumer);
                (puller.subscription(), Some(puller))
            }
        };
        let queue = DeliveryQueue {
            consumer: check_name("consumer", &consumer.name)?.to_owned(),
            takes_acks: consumer.text("ack_policy").is_some_and(|policy| policy != "none"),
            puller,
            ..DeliveryQueue::default()
        };
        let mut durable = Self {
            api,
            stream: stream.to_owned(),
            consumer,
            subscription: Some(subscription),
            queue,
            wanted: u64::MAX,
            last_heard: Instant::now(),
            is_open: true,
        };
        if durable.consumer.push_bound && !durable.await_unbound()? {
            return Err(StreamError::Bound(durable.queue.consumer.clone()));
        }
        Ok(durable)
    }

    /// Gives no more than `count` further messages, and leaves the rest to the next subscriber.
    ///
    /// A push consumer sends ahead, so the surplus has to be handed back. This fails if it could
    /// then be lost: when the consumer takes no acknowledgements, or has a `max_deliver`.
    pub fn limit(&mut self, count: u64) -> Result<(), StreamError> {
        let redelivers = self.queue.takes_acks && self.consumer.limit("max_deliver").is_none();
        if self.consumer.is_push() && !redelivers {
            return Err(StreamError::Unsuitable(format!(
                "consumer {} pushes messages that it may not deliver again, so stopping at a count \
                 could lose some; give no count, or use a pull consumer",
                self.queue.consumer
            )));
        }
        self.wanted = count;
        Ok(())
    }

    /// The next message, or `None` if none comes in time or the limit is reached. With a timeout
    /// of zero, it gives only what has been read already.
    ///
    /// After a silence it asks whether the consumer still exists, which may outlast the timeout.
    pub fn recv_timeout(&mut self, timeout: Duration) -> Result<Option<Delivery>, StreamError> {
        let started = Instant::now();
        while self.wanted > 0 {
            if let Some(delivery) = self.queue.ready.pop_front() {
                self.wanted -= 1;
                return Ok(Some(delivery));
            }
            let time_left = timeout.saturating_sub(started.elapsed());
            if time_left.is_zero() {
                break;
            }
            if let Some(failure) = self.queue.failure.take() {
                return Err(failure);
            }
            if let Err(failure) = self.send_and_receive(time_left) {
                self.is_open &= !matches!(&failure, StreamError::Connection(it) if it.is_outage());
                self.queue.failure = Some(failure);
            }
        }
        Ok(None)
    }

    /// Tells the consumer that these messages are dealt with, in one write. A message that is not
    /// acknowledged comes again after the consumer's `ack_wait`, or to the next subscriber.
    pub fn ack<'a>(
        &mut self,
        deliveries: impl IntoIterator<Item = &'a Delivery>,
    ) -> Result<(), StreamError> {
        for delivery in deliveries {
            if let Some(subject) = self.queue.unacked.remove(&delivery.sequence) {
                self.api.client.publish(&subject, None, b"")?;
            }
        }
        Ok(self.api.send().inspect_err(|_| self.is_open = false)?)
    }

    /// Unsubscribes, hands back every message that was not acknowledged, and returns once the
    /// server has had all the acknowledgements.
    pub fn close(mut self) -> Result<(), StreamError> {
        self.finish()
    }

    /// Sends what is due, and reads once.
    fn send_and_receive(&mut self, timeout: Duration) -> Result<(), StreamError> {
        let client = &mut self.api.client;
        if let Some(subject) = self.subscription.take().map(String::into_bytes) {
            match self.consumer.text("deliver_group").map(check_subject).transpose()? {
                Some(group) => {
                    client.subscribe_in_group(&subject, group.as_bytes(), DELIVERY_SID)?
                }
                None => client.subscribe(&subject, DELIVERY_SID)?,
            }
        }
        for subject in self.queue.flow_control_replies.drain(..) {
            client.publish(&subject, None, b"")?;
        }
        let pull = self.queue.puller.as_mut().and_then(|it| it.next_request(self.wanted));
        if let Some((reply, request)) = pull {
            let subject =
                format!("$JS.API.CONSUMER.MSG.NEXT.{}.{}", self.stream, self.queue.consumer);
            let body = request.to_string();
            client.publish(subject.as_bytes(), Some(reply.as_bytes()), body.as_bytes())?;
            self.last_heard = Instant::now();
        }
        self.api.send()?;

        let client = &mut self.api.client;
        client.set_wait(Wait::UpTo(timeout.min(Duration::from_secs(1))))?;
        client.receive()?;
        if self.handle_input()? {
            self.last_heard = Instant::now();
        } else if self.last_heard.elapsed() > SILENCE_MAX {
            self.consumer_info()?;
            self.queue.puller.iter_mut().for_each(Puller::abandon);
            // Whatever followed the answer has been read too.
            self.handle_input()?;
            self.last_heard = Instant::now();
        }
        Ok(())
    }

    /// Says whether there was any message.
    fn handle_input(&mut self) -> Result<bool, Error> {
        let mut has_any = false;
        while let Some(message) = self.api.client.next_message()? {
            self.queue.handle(message);
            has_any = true;
        }
        Ok(has_any)
    }

    /// Fails if the consumer is gone, even if another has taken its name.
    fn consumer_info(&mut self) -> Result<ConsumerInfo, StreamError> {
        let names = [self.stream.as_str(), self.consumer.name.as_str()];
        let on_message = |message: Message<'_>| self.queue.handle(message);
        let now: ConsumerInfo =
            self.api.request_with("CONSUMER.INFO", &names, &Value::Null, on_message)?;
        if now.created != self.consumer.created {
            return Err(StreamError::NoConsumer(self.queue.consumer.clone()));
        }
        Ok(now)
    }

    /// Waits until a push consumer has no subscriber, unless it is meant to have several.
    fn await_unbound(&mut self) -> Result<bool, StreamError> {
        let is_exclusive = self.consumer.is_push() && self.consumer.text("deliver_group").is_none();
        let started = Instant::now();
        while is_exclusive && self.consumer_info()?.push_bound {
            if started.elapsed() > UNBINDING_TIME {
                return Ok(false);
            }
            thread::sleep(UNBINDING_POLL);
        }
        Ok(true)
    }

    fn finish(&mut self) -> Result<(), StreamError> {
        if self.subscription.is_some() {
            return Ok(());
        }
        if !mem::take(&mut self.is_open) {
            return Err(Error::Closed.into());
        }
        // Unsubscribing at once would strand what is on its way until `ack_wait` has passed.
        self.api.send()?;
        if self.consumer.is_push() && self.queue.takes_acks {
            self.await_idle()?;
        }
        self.api.client.unsubscribe(DELIVERY_SID);
        self.flush()?;
        // Otherwise what is handed back might be sent straight to where nobody listens.
        self.await_unbound()?;
        for subject in mem::take(&mut self.queue.unacked).values() {
            self.api.client.publish(subject, None, b"-NAK")?;
        }
        Ok(self.flush()?)
    }

    /// Waits until the consumer has sent all that it may without further acknowledgements.
    fn await_idle(&mut self) -> Result<(), StreamError> {
        let (started, mut last_seen) = (Instant::now(), None);
        while started.elapsed() < UNBINDING_TIME {
            let now = self.consumer_info()?;
            let seen = Some((now.unacknowledged, self.queue.ready.len()));
            if seen == mem::replace(&mut last_seen, seen) {
                break;
            }
            thread::sleep(UNBINDING_POLL);
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<(), Error> {
        self.api.client.flush(REQUEST_TIMEOUT, |message| self.queue.handle(message))
    }
}

impl fmt::Debug for Durable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Durable")
            .field("stream", &self.stream)
            .field("consumer", &self.consumer.name)
            .finish_non_exhaustive()
    }
}

impl Drop for Durable {
    fn drop(&mut self) {
        _ = self.finish();
    }
}
