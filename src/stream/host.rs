//! What streams need of the engine, so that they can be tested without one.

use crate::router::{Message, Permissions, Requester, Rules};

/// Says whether anyone subscribes to a push consumer's subject at present.
pub(crate) type InterestCheck = Box<dyn Fn() -> bool + Send>;

/// The engine, as streams see it. An error is a text for the client.
///
/// An inbox, and the label of what is sent, is a [return address](Requester::split). What goes
/// there reaches other users only where the requester could have published it.
pub(crate) trait Host {
    fn send(&mut self, message: &Message<'_>);

    /// Sends an answer that reveals a message stored under `label`, to those who may receive that
    /// label. Returns whether there were any.
    fn send_about(&mut self, answer: &Message<'_>, label: &[u8]) -> bool;

    /// Sends an answer to no user but its requester, if that is known.
    fn send_privately(&mut self, answer: &Message<'_>);

    /// How many more bytes a subscriber of `inbox` should be sent for now. `None` without one.
    fn room(&mut self, inbox: &[u8]) -> Option<usize>;

    /// Whether the requester, or every subscriber of `inbox`, may not be sent a message stored
    /// under `label`. The inbox's [`room`](Self::room) must have been asked in the same turn.
    fn withholds(&mut self, inbox: &[u8], label: &[u8]) -> bool;

    /// `None` for a user with permissions that this server does not know.
    fn permissions(&self, requester: Requester<'_>) -> Option<Permissions>;

    /// The text of a [`Requester`] that a consumer can keep, across reloads and restarts.
    fn owner(&self, requester: Requester<'_>) -> String;

    fn permits(&mut self, rules: &Rules, label: &[u8]) -> bool;

    /// From now on, passes what carries these subjects to `Streams::record`, and every loss notice
    /// to `Streams::note_loss`.
    fn record(&mut self, stream: &str, subjects: &[String]) -> Result<(), String>;

    fn stop_recording(&mut self, stream: &str);

    /// Whether this server reads any feed but the one of this name, as positions have it.
    fn reads_other_feeds(&self, feed: &[u8]) -> bool;

    /// The first of a feed's numbers that this server routed, with any label, if that is known.
    fn first_number(&self, numbering: &[u8]) -> Option<u64>;

    /// The same for the last, once the server has stopped routing.
    fn last_number(&self, numbering: &[u8]) -> Option<u64>;

    fn watch(&mut self, subject: &str, queue_group: Option<&str>) -> Result<InterestCheck, String>;

    /// Whether any [`InterestCheck`] may have changed its answer since the last call.
    fn take_interest_news(&mut self) -> bool;
}
