//! The engine, as streams see it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Acquire;

use arrayvec::ArrayVec;

use super::authority::{self, Destination};
use super::recorder::{Deferred, Recorders};
use super::tap::{InterestWatch, Tap};
use super::{Context, numbers};
use crate::client::local::LocalCommand;
use crate::error::Error;
use crate::label::has_empty_segment;
use crate::nats::jetstream::{NOT_RECORDED, drop_readers, shown};
use crate::position::escaped;
use crate::router::{
    Annotations, Ingress, LABELS_MAX, LOSS_SUBJECT, Matches, Message, Permissions, Requester,
    Router, Rules,
};
use crate::stream::{Host, InterestCheck};
use crate::sys::clock::Time;

/// What is gathered for one commit, unless the turn ends first.
const OUTGOING_BYTES_MAX: usize = 128 << 10;
/// A client is sent deliveries until its backlog is this long.
const WINDOW_BYTES_MAX: usize = 2 << 20;
/// The same, once half of `total_buffer` is in use.
const SCARCE_WINDOW_BYTES: usize = 16 << 10;

const STORE: Ingress<'static> = Ingress { is_recorder: true, is_trusted: true, ..Ingress::ENGINE };

/// It holds the trie only within a call. Changes to subscriptions wait for whoever holds it, and
/// must not wait for a disk.
pub(super) struct EngineHost {
    context: Arc<Context>,
    router: Router,
    pub(super) recorders: Recorders,
    /// Requests that waited for a stream that has been deleted.
    pub(super) orphans: VecDeque<Deferred>,
    /// The messages to route, end to end, and the lengths of each one's four fields and of its
    /// recipient.
    outgoing: Vec<u8>,
    lengths: Vec<[usize; 5]>,
    /// Set once `room` has met, in this turn, an inbox whose subscribers all have subscribe rules.
    /// Until then, no delivery need be checked.
    pub(super) has_met_rules: bool,
    /// Shared by all watches.
    interest_news: Arc<AtomicBool>,
}

impl EngineHost {
    pub(super) fn new(context: Arc<Context>, router: Router) -> Self {
        let (recorders, orphans) = (Recorders::default(), VecDeque::new());
        let (outgoing, lengths, interest_news) = (Vec::new(), Vec::new(), Arc::default());
        Self {
            context,
            router,
            recorders,
            orphans,
            outgoing,
            lengths,
            has_met_rules: false,
            interest_news,
        }
    }

    /// The streams that may have messages or requests waiting.
    pub(super) fn take_busy(&mut self) -> Vec<Arc<str>> {
        self.context.wake_queue().ready.drain(|slot| self.recorders.wake_slot(slot));
        self.recorders.take_busy()
    }

    /// Tells publishers that their messages were not recorded.
    pub(super) fn refuse(&mut self, replies: &[Box<[u8]>]) {
        for reply in replies.iter().filter(|reply| !has_empty_segment(Requester::split(reply).0)) {
            self.send(&Message::plain(reply, NOT_RECORDED));
        }
    }

    /// Routes what has been sent.
    pub(super) fn flush(&mut self) {
        if self.lengths.is_empty() {
            return;
        }
        self.router.set_time(Time::now());
        self.router.begin_turn();
        let mut rest = &self.outgoing[..];
        let (mut batch, mut ingress) = (ArrayVec::<_, LABELS_MAX>::new(), STORE);
        for lengths in &self.lengths {
            let [label, reply, headers, payload, recipient] =
                lengths.map(|length| rest.split_off(..length).unwrap_or_default());
            if batch.is_full() || recipient != ingress.annotations.recipient {
                self.router.route_all(&batch.take(), &ingress);
                ingress.annotations.recipient = recipient;
            }
            batch.push(Message { reply, headers, ..Message::plain(label, payload) });
        }
        self.router.route_all(&{ batch }, &ingress);
        self.router.commit();
        self.lengths.clear();
        self.outgoing.clear();
    }

    /// Returns whether anyone wanted it.
    fn send_at_once(&mut self, answer: &Message<'_>, annotations: Annotations<'_>) -> bool {
        self.flush();
        self.router.set_time(Time::now());
        let answer = Message { label: Requester::split(answer.label).0, ..*answer };
        let routed = self.router.route_from(&[answer], &Ingress { annotations, ..STORE });
        self.router.commit();
        routed.was_wanted(0)
    }

    /// The subject and the recipient of a message whose label is a return address.
    #[inline]
    fn resolve<'a>(&mut self, message: &Message<'a>) -> (&'a [u8], &'a [u8]) {
        match Requester::split(message.label) {
            (subject, requester) if !requester.is_restricted() => (subject, b""),
            _ => {
                let to = Destination::of(&self.context, message.label);
                (to.subject, to.recipient(shown_label(message), &mut self.router))
            }
        }
    }

    fn set_subjects(&mut self, stream: &str, subjects: &[String]) -> Result<(), Error> {
        // Nobody knows the labels of what a notice is about, so every stream hears of it.
        let subjects = &[subjects, &[LOSS_SUBJECT.to_owned()]].concat();
        if let Some(recorder) = self.recorders.get(stream) {
            return recorder.tap.set_subjects(subjects);
        }
        let mut tap = Tap::open(&self.context)?;
        tap.set_subjects(subjects)?;
        self.recorders.add(stream, tap);
        Ok(())
    }
}

/// Keeps the subscribers that a delivery for this recipient, or for nobody in particular, reaches.
fn keep_audience(matches: &mut Matches<'_>, recipient: &[u8]) {
    if recipient.is_empty() { drop_readers(matches) } else { matches.keep_user(recipient) }
}

/// The stored label under which a client sees a delivery, or nothing for any other message.
fn shown_label<'a>(message: &Message<'a>) -> &'a [u8] {
    shown(message).map_or(b"", |delivery| delivery.label)
}

impl Host for EngineHost {
    fn send(&mut self, message: &Message<'_>) {
        let &Message { reply, headers, payload, .. } = message;
        if payload.len() >= OUTGOING_BYTES_MAX {
            self.send_about(message, b"");
            return;
        }
        let (subject, recipient) = self.resolve(message);
        self.lengths.push([subject, reply, headers, payload, recipient].map(|field| {
            self.outgoing.extend_from_slice(field);
            field.len()
        }));
        if self.outgoing.len() >= OUTGOING_BYTES_MAX {
            self.flush();
        }
    }

    fn send_about(&mut self, answer: &Message<'_>, label: &[u8]) -> bool {
        let to = Destination::of(&self.context, answer.label);
        if !to.may_see(label, &mut self.router) {
            return false;
        }
        let recipient = to.recipient(shown_label(answer), &mut self.router);
        self.send_at_once(answer, Annotations { recipient, revealed: label, ..Annotations::NONE })
    }

    fn send_privately(&mut self, answer: &Message<'_>) {
        let recipient = Requester::split(answer.label).1.user();
        self.send_at_once(answer, Annotations { recipient, ..Annotations::NONE });
    }

    fn room(&mut self, inbox: &[u8]) -> Option<usize> {
        let (subject, recipient) = self.resolve(&Message::plain(inbox, b""));
        let audience = self.router.with_matches(subject, |matches| {
            keep_audience(matches, recipient);
            let each = matches.iter().map(|it| (matches.backlog_bytes(it.slot()), it.is_guarded()));
            each.reduce(|a, b| (a.0.min(b.0), a.1 && b.1))
        });
        self.router.commit();
        let (backlog, has_rules) = audience?;
        self.has_met_rules |= has_rules;
        let Context { clients, client_buffer, total_buffer, .. } = &*self.context;
        let mut window = WINDOW_BYTES_MAX.min(client_buffer / 2).min(total_buffer / 8);
        if clients.fabric.bytes_in_use() > total_buffer / 2 {
            window = window.min(SCARCE_WINDOW_BYTES);
        }
        // What is yet to be routed may be for the same client.
        if self.outgoing.len() > window / 4 {
            self.flush();
            return self.room(inbox);
        }
        Some(window.saturating_sub(backlog))
    }

    fn withholds(&mut self, inbox: &[u8], label: &[u8]) -> bool {
        if !(self.has_met_rules || Requester::split(inbox).1.is_restricted()) {
            return false;
        }
        let to = Destination::of(&self.context, inbox);
        let recipient = to.recipient(label, &mut self.router);
        let is_withheld = !to.may_see(label, &mut self.router)
            || self.router.with_matches(to.subject, |matches| {
                let has_subscribers = !matches.is_empty();
                keep_audience(matches, recipient);
                has_subscribers && !matches.any_may_receive(label)
            });
        self.router.commit();
        is_withheld
    }

    fn permissions(&self, requester: Requester<'_>) -> Option<Permissions> {
        authority::permissions(&self.context, requester)
    }

    fn owner(&self, requester: Requester<'_>) -> String {
        authority::owner(&self.context, requester)
    }

    fn permits(&mut self, rules: &Rules, label: &[u8]) -> bool {
        self.router.permits(rules, label)
    }

    fn record(&mut self, stream: &str, subjects: &[String]) -> Result<(), String> {
        self.set_subjects(stream, subjects).map_err(|error| error.to_string())
    }

    fn stop_recording(&mut self, stream: &str) {
        self.orphans.extend(self.recorders.remove(stream));
        self.context.stats.hide(stream);
    }

    fn reads_other_feeds(&self, feed: &[u8]) -> bool {
        self.context.feeds.read().iter().any(|it| escaped(&it.name) != feed)
    }

    fn first_number(&self, numbering: &[u8]) -> Option<u64> {
        let first = || numbers::first(&self.context.history, numbering);
        // A producer commits its rings before its history, and may be preempted in between.
        first().or_else(|| {
            _ = self.context.clients.ask(|done| LocalCommand::AwaitBatches { done });
            first()
        })
    }

    fn last_number(&self, numbering: &[u8]) -> Option<u64> {
        // While another thread routes, the recorders may not have had all that the history shows.
        let is_alone = self.context.clients.supervisor.producers() == 1;
        is_alone.then(|| numbers::last(&self.context.history, numbering))?
    }

    fn watch(&mut self, subject: &str, queue_group: Option<&str>) -> Result<InterestCheck, String> {
        let (subject, queue_group) = (subject.as_bytes(), queue_group.map(str::as_bytes));
        let watch = InterestWatch::new(&self.context, subject, queue_group, &self.interest_news);
        let watch = watch.map_err(|error| error.to_string())?;
        Ok(Box::new(move || watch.has_interest()))
    }

    fn take_interest_news(&mut self) -> bool {
        self.interest_news.swap(false, Acquire)
    }
}
