//! What a client has subscribed to, and the notices that it owes its caller.

use std::collections::{BTreeMap, VecDeque};

use super::queue::{Queue, is_loss};
use super::{Error, Message};
use crate::position::{POSITION_HEADER, Stamp};
use crate::ring::LossCause;
use crate::router::{CONTROL_PREFIX, LOSS_SUBJECT, LossNotice, POSITION_SUBJECT};

pub(super) struct Plain {
    pub(super) subject: Box<[u8]>,
    pub(super) group: Option<Box<[u8]>>,
}

/// By sid.
#[derive(Default)]
pub(super) struct Subscriptions {
    /// A client that does not reconnect keeps only those to notices.
    pub(super) plain: BTreeMap<u64, Plain>,
    pub(super) queues: BTreeMap<u64, Queue>,
    notices: VecDeque<(u64, Vec<u8>)>,
    /// The notice that the caller may have borrowed.
    shown: Vec<u8>,
}

impl Subscriptions {
    pub(super) fn has(&self, sid: u64) -> bool {
        self.plain.contains_key(&sid) || self.queues.contains_key(&sid)
    }

    pub(super) fn remove(&mut self, sid: u64) {
        self.plain.remove(&sid);
        self.queues.remove(&sid);
        self.notices.retain(|&(to, _)| to != sid);
    }

    pub(super) fn need_labelcast(&self) -> bool {
        let is_special = |plain: &Plain| plain.subject.starts_with(CONTROL_PREFIX);
        !self.queues.is_empty() || self.plain.values().any(is_special)
    }

    /// Takes the words of an `-ERR`. A forbidden subject is not asked for again.
    pub(super) fn see_refusal(&mut self, reason: &[u8]) {
        if let Some(quoted) = reason.strip_prefix(b"Permissions Violation for Subscription to \"") {
            let is_named = |plain: &Plain| {
                quoted.strip_prefix(&*plain.subject).is_some_and(|rest| rest.starts_with(b"\""))
            };
            self.plain.retain(|_, plain| !is_named(plain));
        }
    }

    pub(super) fn see_pong(&mut self) {
        self.queues.values_mut().for_each(|queue| queue.bookmarks.end_resume());
    }

    /// A short cut for a message without headers. If it returns `false`, [`see`](Self::see) decides.
    #[inline(always)]
    pub(super) fn see_plain(&mut self, label: &[u8], sid: u64) -> bool {
        // Answers, notices and positions have labels that begin so.
        if self.has_notice() || matches!(label, [b'_' | b'$', ..]) {
            return false;
        }
        self.queues.get_mut(&sid).into_iter().for_each(|queue| queue.bookmarks.see_unplaced());
        true
    }

    /// Returns whether the message is for the caller.
    #[inline]
    pub(super) fn see(&mut self, message: &Message<'_>) -> Result<bool, Error> {
        let Some(queue) = self.queues.get_mut(&message.sid) else { return Ok(true) };
        let is_message = message.label != POSITION_SUBJECT.as_bytes();
        if let Some(stamp) = Stamp::parse(message.headers) {
            if queue.bookmarks.advance(&stamp, is_message) {
                self.report_outage(message.sid);
            }
        } else if message.label == queue.inbox.as_bytes() {
            let has_notices = queue.awaits_notices();
            if queue.answered(message)? {
                self.report_outage(message.sid);
            }
            if has_notices {
                self.report_answer(message);
            }
            return Ok(false);
        } else if message.label != LOSS_SUBJECT.as_bytes()
            && message.header(POSITION_HEADER).is_none()
        {
            queue.bookmarks.see_unplaced();
        }
        Ok(is_message)
    }

    /// A client that listens for loss gets the same notices from the server.
    fn report_answer(&mut self, answer: &Message<'_>) {
        if answer.payload.is_empty()
            || self.plain.values().any(|plain| is_loss(&plain.subject))
            || self.queues.values().any(Queue::listens_for_loss)
        {
            return;
        }
        let lines = answer.payload.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii);
        self.notices.extend(lines.filter(|it| !it.is_empty()).map(|it| (answer.sid, it.into())));
    }

    pub(super) fn report_outage(&mut self, sid: u64) {
        let mut json = Vec::new();
        LossNotice::new(LossCause::Outage, 0).write_json(&mut json);
        self.notices.push_back((sid, json));
    }

    #[inline]
    pub(super) fn has_notice(&self) -> bool {
        !self.notices.is_empty()
    }

    pub(super) fn next_notice(&mut self) -> Option<Message<'_>> {
        let sid;
        (sid, self.shown) = self.notices.pop_front()?;
        Some(self.shown_notice(sid))
    }

    pub(super) fn shown_notice(&self, sid: u64) -> Message<'_> {
        Message::new(LOSS_SUBJECT.as_bytes(), sid, &self.shown)
    }
}
