//! A producer in the engine's own process.

use std::fmt;
use std::sync::Arc;

use arrayvec::ArrayVec;

use super::shared::Shared;
use crate::error::Error;
use crate::label::check_label;
use crate::position::Origin;
use crate::ring::Writers;
use crate::router::{Ingress, LABELS_MAX, Message, Router, is_control};
use crate::supervisor::{Phase, lock};
use crate::sys::clock::Time;

const COMMIT_MESSAGES_MAX: usize = 1024;

/// The lanes that are kept for publishers.
pub(super) struct PublisherLanes {
    unused: Writers,
    /// The routers of publishers that were dropped.
    spare: Vec<Router>,
}

impl PublisherLanes {
    pub(super) fn new(lanes: Writers) -> Self {
        Self { unused: lanes, spare: Vec::new() }
    }
}

/// Routes messages in the calling thread, straight into the rings of those who want them.
///
/// It takes no lock and never waits for a subscriber. Each of them gets one publisher's messages
/// in order.
///
/// ```
/// use labelcast::{Config, Engine, Message};
///
/// let engine = Engine::start(Config::new())?;
/// let mut publisher = engine.publisher()?;
/// publisher.publish("px.AAPL", b"187.25")?;
/// publisher.publish_all(&[Message::new("px.MSFT", b"402.10"), Message::new("px.ZM", b"64.08")])?;
/// # Ok::<(), labelcast::Error>(())
/// ```
pub struct Publisher {
    shared: Arc<Shared>,
    /// `None` only while it is being dropped.
    router: Option<Router>,
}

impl Publisher {
    pub(super) fn open(shared: Arc<Shared>) -> Result<Self, Error> {
        let mut lanes = lock(&shared.publisher_lanes);
        let router = match lanes.spare.pop() {
            Some(router) => router,
            None if lanes.unused.is_empty() => {
                let limit = shared.config.max_publishers;
                return Err(Error::Limit(format!(
                    "there are {limit} publishers already; drop one, or raise max_publishers"
                )));
            }
            None => shared.router(lanes.unused.open()?),
        };
        drop(lanes);
        Ok(Self { shared, router: Some(router) })
    }

    /// Publishes one message.
    pub fn publish(&mut self, label: &str, payload: &[u8]) -> Result<(), Error> {
        self.publish_all(&[Message::new(label, payload)])
    }

    /// Publishes messages in order, which is several times faster than one at a time. If any of
    /// them is invalid, none is published.
    pub fn publish_all(&mut self, messages: &[Message<'_>]) -> Result<(), Error> {
        let max_payload = self.shared.config.size_limits().payload_bytes;
        messages.iter().try_for_each(|message| check(message, max_payload))?;
        let Self { shared, router } = self;
        // A batch that a panic left open would hold up every change for ever.
        let routed = shared.supervisor.guard(|| route(shared, router.as_mut(), messages));
        routed.map_err(Error::Panicked)?
    }
}

fn route(
    shared: &Shared,
    router: Option<&mut Router>,
    messages: &[Message<'_>],
) -> Result<(), Error> {
    let router = router.filter(|_| !shared.supervisor.has_reached(Phase::Draining));
    let router = router.ok_or_else(|| shared.supervisor.why_stopped())?;
    // Only connections and last values need the time, so without them the clock is not worth reading.
    let keeps_values = shared.routing.last_values.is_some();
    if keeps_values || shared.config.has_connections() {
        router.set_time(Time::now());
    }
    // Subscribers see nothing of a batch, and changes wait for it, until it is committed.
    for batch in messages.chunks(COMMIT_MESSAGES_MAX) {
        router.begin_turn();
        if batch.iter().any(|message| message.origin.is_some()) {
            // Published again, a feed's message is a new one, which has no position.
            for some in batch.chunks(LABELS_MAX) {
                let anew = some.iter().map(|&message| Message { origin: Origin::NONE, ..message });
                router.route_all(&anew.collect::<ArrayVec<_, LABELS_MAX>>(), &Ingress::ENGINE);
            }
        } else {
            router.route_all(batch, &Ingress::ENGINE);
        }
        router.commit();
    }
    Ok(())
}

/// NATS clients get these fields as they are, so none may be able to break a frame.
fn check(message: &Message<'_>, max_payload: usize) -> Result<(), Error> {
    let &Message { label, reply, headers, payload, .. } = message;
    check_label(label)?;
    if is_control(label) {
        return Err(Error::Message("labels under $LC are the engine's own; choose another".into()));
    }
    if !reply.is_empty() {
        check_label(reply)?;
    }
    let is_block = headers.starts_with(b"NATS/1.0") && headers.ends_with(b"\r\n\r\n");
    if !headers.is_empty() && !is_block {
        return Err(Error::Message(
            "the headers are no NATS header block; begin with NATS/1.0 and end with an empty line"
                .into(),
        ));
    }
    let bytes = headers.len() + payload.len();
    if bytes > max_payload {
        return Err(Error::Limit(format!(
            "the message has {bytes} bytes but the limit is {max_payload}; raise max_payload"
        )));
    }
    Ok(())
}

impl Drop for Publisher {
    fn drop(&mut self) {
        lock(&self.shared.publisher_lanes).spare.extend(self.router.take());
    }
}

impl fmt::Debug for Publisher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Publisher").finish_non_exhaustive()
    }
}
