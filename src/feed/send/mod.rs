//! Sends labelled messages to a feed.

mod builder;
mod error;
mod line;
mod responder;
mod retransmit_buffer;
mod session;
#[cfg(test)]
mod tests;

use std::sync::{Arc, Mutex};

pub use builder::FeedSenderBuilder;
pub use error::FeedSendError;
use line::LineSocket;
use session::SessionSender;

use super::format::MoldPacker;
use super::label::{check_feed_label, split_message};
use super::{Feed, FeedLimits};
use crate::supervisor::{Supervisor, lock};

const FIRST_SEQUENCE: u64 = 1;

/// Publishes to a `mold://` feed, or to a `udp://` feed of one message a datagram.
///
/// On a `mold://` feed it numbers its messages, and sends heartbeats from a thread of its own while
/// idle, so that receivers learn of every loss. Dropping it sends what is queued and ends the
/// session.
///
/// If the feed has `b`, every packet goes on both lines. If it has `rerequest`, the sender binds
/// that address and answers re-requests there, and dropping it [lingers](FeedSenderBuilder::linger).
///
/// ```
/// use labelcast::{Feed, FeedSender};
///
/// # let listener = std::net::UdpSocket::bind("127.0.0.1:0")?;
/// # let port = listener.local_addr()?.port();
/// let feed: Feed = format!("mold://127.0.0.1:{port}").parse()?;
/// let mut sender = FeedSender::open(&feed)?;
/// sender.send("px.AAPL", "189.30")?;
///
/// // Queued messages share datagrams, which is far faster.
/// sender.queue("px.MSFT", "402.15")?;
/// sender.queue("px.NVDA", "131.02")?;
/// sender.flush()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct FeedSender {
    framer: Framer,
    has_template: bool,
    message_bytes_max: usize,
    counts: Arc<Mutex<FeedSenderCounts>>,
    supervisor: Supervisor,
}

/// A [`FeedSender`]'s totals.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct FeedSenderCounts {
    /// Re-requests that got a reply.
    pub requests_answered: u64,
    /// Re-requests that got none: malformed, for another session, or outside the history.
    pub requests_unanswered: u64,
    /// Times that replies reached their rate limit, and paused.
    pub reply_pauses: u64,
    /// Datagrams that one line refused, while the other took them.
    pub line_failures: u64,
}

#[derive(Debug)]
enum Framer {
    Mold { packer: MoldPacker, sender: SessionSender },
    Udp { socket: LineSocket, datagram: Vec<u8> },
}

impl FeedSender {
    /// Opens a sender with the default settings and a fresh session.
    pub fn open(feed: &Feed) -> Result<Self, FeedSendError> {
        Self::builder(feed).open()
    }

    /// Starts from the default settings.
    pub fn builder(feed: &Feed) -> FeedSenderBuilder {
        FeedSenderBuilder::new(feed)
    }

    /// Sends a message now, after any that are queued.
    pub fn send(
        &mut self,
        label: impl AsRef<[u8]>,
        payload: impl AsRef<[u8]>,
    ) -> Result<(), FeedSendError> {
        self.queue(label, payload)?;
        self.flush()
    }

    /// Adds a message to the current datagram, which goes out when it is full or flushed.
    ///
    /// After an error the message is not queued. A `udp://` feed has no queue, and sends at once.
    pub fn queue(
        &mut self,
        label: impl AsRef<[u8]>,
        payload: impl AsRef<[u8]>,
    ) -> Result<(), FeedSendError> {
        if self.has_template {
            return Err(FeedSendError::HasTemplate);
        }
        let label = label.as_ref();
        check_feed_label(label, &FeedLimits::DEFAULT)
            .map_err(|reason| FeedSendError::bad_label(label, reason))?;
        self.push(&[label, b" ", payload.as_ref()])
    }

    /// Like [`send`](Self::send), for a message as [`queue_raw`](Self::queue_raw) takes it.
    pub fn send_raw(&mut self, message: impl AsRef<[u8]>) -> Result<(), FeedSendError> {
        self.queue_raw(message)?;
        self.flush()
    }

    /// Like [`queue`](Self::queue), for a message as it travels: any bytes if the feed has a
    /// `label` template, and otherwise `LABEL PAYLOAD`.
    pub fn queue_raw(&mut self, message: impl AsRef<[u8]>) -> Result<(), FeedSendError> {
        let message = message.as_ref();
        if !self.has_template
            && let Err(reason) = split_message(message, &FeedLimits::DEFAULT)
        {
            let label = message.split(|&byte| byte == b' ').next().unwrap_or_default();
            return Err(FeedSendError::bad_label(label, reason));
        }
        self.push(&[message])
    }

    /// Sends the queued messages. If that fails their numbers are spent, so receivers must ask
    /// for them or see a gap.
    pub fn flush(&mut self) -> Result<(), FeedSendError> {
        if let Framer::Mold { packer, sender } = &mut self.framer {
            sender.send(packer).map_err(FeedSendError::Send)?;
        }
        self.check_threads()
    }

    /// Queues any bytes that a datagram holds, whatever the feed's labels and `datagram_bytes`. Any
    /// error but `TooLarge` is of a datagram that was not sent, and the message has its number.
    #[inline]
    pub(crate) fn queue_unchecked(&mut self, message: &[u8]) -> Result<(), FeedSendError> {
        let overhead_bytes = match self.framer {
            Framer::Mold { .. } => MoldPacker::OVERHEAD_BYTES,
            Framer::Udp { .. } => 0,
        };
        let max_bytes = usize::from(MoldPacker::PACKET_BYTES_CEILING) - overhead_bytes;
        if message.len() > max_bytes {
            return Err(FeedSendError::TooLarge { bytes: message.len(), max_bytes });
        }
        let sent = match &mut self.framer {
            Framer::Mold { packer, sender } => {
                let sent =
                    if packer.has_room(message.len()) { Ok(()) } else { sender.send(packer) };
                packer.push(&[message]);
                sent
            }
            Framer::Udp { socket, .. } => socket.send(message),
        };
        sent.map_err(FeedSendError::Send)
    }

    /// Leaves a gap in the numbers, if the feed has any. Nothing may be queued.
    pub(crate) fn skip(&mut self, numbers: u32) {
        if let Framer::Mold { packer, sender } = &mut self.framer {
            sender.skip_to(packer.skip(numbers));
        }
    }

    /// The totals so far.
    pub fn counts(&self) -> FeedSenderCounts {
        *lock(&self.counts)
    }

    /// Does what dropping it does, and gives the final totals, or the error of the last flush.
    pub fn close(mut self) -> Result<FeedSenderCounts, FeedSendError> {
        let (flushed, counts) = (self.flush(), Arc::clone(&self.counts));
        drop(self);
        flushed.map(|()| *lock(&counts))
    }

    #[inline]
    fn check_threads(&self) -> Result<(), FeedSendError> {
        self.supervisor.check().map_err(|panic| FeedSendError::Panicked(panic.clone()))
    }

    #[inline]
    fn push(&mut self, parts: &[&[u8]]) -> Result<(), FeedSendError> {
        self.check_threads()?;
        let bytes = parts.iter().map(|part| part.len()).sum();
        if bytes > self.message_bytes_max {
            return Err(FeedSendError::TooLarge { bytes, max_bytes: self.message_bytes_max });
        }
        match &mut self.framer {
            Framer::Mold { packer, sender } => {
                if !packer.has_room(bytes) {
                    sender.send(packer).map_err(FeedSendError::Send)?;
                }
                packer.push(parts);
                Ok(())
            }
            Framer::Udp { socket, datagram } => {
                datagram.clear();
                parts.iter().for_each(|part| datagram.extend_from_slice(part));
                socket.send(datagram).map_err(FeedSendError::Send)
            }
        }
    }
}

impl Drop for FeedSender {
    fn drop(&mut self) {
        // A caller who wants to see this error calls `close`.
        let _ = self.flush();
    }
}
