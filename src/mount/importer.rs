//! Gives what a sub-broker sends to the router, under the mount's prefix.

use std::ops::Range;
use std::time::Duration;

use arrayvec::ArrayVec;

use crate::label::{Label, has_empty_segment};
use crate::nats::SizeLimits;
use crate::position::{Origin, Stamp};
use crate::remote;
use crate::ring::LossCause;
use crate::router::{Ingress, LABELS_MAX, LossNotice, Message, Router};
use crate::sys::clock::Time;

pub(super) struct Importer {
    router: Router,
    limits: SizeLimits,
    /// The labels, headers, payloads and numberings of a batch, one after another.
    bytes: Vec<u8>,
    batch: ArrayVec<Imported, LABELS_MAX>,
    /// Its messages have positions, and none has headers. Any other batch loses its `LC-` headers.
    is_trusted: bool,
}

struct Imported {
    parts: [Range<usize>; 4],
    sequence: u64,
    received_ns: u64,
}

impl Importer {
    pub(super) fn new(router: Router, limits: SizeLimits) -> Self {
        Self { router, limits, bytes: Vec::new(), batch: ArrayVec::new(), is_trusted: false }
    }

    /// Call after each read, and [`commit`](Self::commit) before the next.
    pub(super) fn begin(&mut self) {
        self.router.begin_turn();
        self.router.set_time(Time::now());
    }

    /// Returns false for a message that no client could have published here. With a `stamp`, which
    /// its headers were, it keeps its position.
    #[inline]
    pub(super) fn push(
        &mut self,
        prefix: &Label,
        message: &remote::Message<'_>,
        stamp: Option<&Stamp<'_>>,
    ) -> bool {
        let &remote::Message { label, headers, payload, .. } = message;
        let headers = if stamp.is_some() { b"" } else { headers };
        if prefix.as_str().len() + label.len() >= self.limits.line_bytes
            || headers.len() + payload.len() > self.limits.payload_bytes
            || has_empty_segment(label)
            || memchr::memchr(b'\r', label).is_some()
        {
            return false;
        }
        let is_trusted = stamp.is_some() || self.is_trusted && headers.is_empty();
        if self.batch.is_full() || is_trusted != self.is_trusted {
            self.route();
            self.is_trusted = is_trusted;
        }
        let mut append = |parts: &[&[u8]]| {
            let start = self.bytes.len();
            parts.iter().for_each(|part| self.bytes.extend_from_slice(part));
            start..self.bytes.len()
        };
        let label = append(&[prefix.as_str().as_bytes(), b".", label]);
        let (headers, payload) = (append(&[headers]), append(&[payload]));
        stamp.inspect(|it| it.write_mounted_numbering(prefix.as_str(), &mut self.bytes));
        let numbering = payload.end..self.bytes.len();
        let (sequence, received_ns) = stamp.map_or((0, 0), |it| (it.sequence, it.received_ns));
        self.batch.push(Imported {
            parts: [label, headers, payload, numbering],
            sequence,
            received_ns,
        });
        true
    }

    /// Passes on a sub-broker's word that a feed has moved on.
    pub(super) fn note_progress(&mut self, prefix: &Label, stamp: &Stamp<'_>) {
        self.route();
        stamp.write_mounted_numbering(prefix.as_str(), &mut self.bytes);
        let &Stamp { sequence, received_ns, .. } = stamp;
        // Like a label's, the limit ends a journey round a loop that went unseen.
        if let Some(check) = stamp.check().filter(|_| self.bytes.len() < self.limits.line_bytes) {
            self.router
                .note_progress(Origin { numbering: &self.bytes, sequence, received_ns }, check);
        }
        self.bytes.clear();
    }

    /// Tells the clients that take positions how far the feeds below have come, when that is due.
    pub(super) fn report_progress(&mut self) {
        self.router.report_progress(Time::now());
    }

    pub(super) fn progress_timeout(&self) -> Option<Duration> {
        self.router.progress_timeout()
    }

    /// Says that the mount has missed messages, and how many if that is known.
    pub(super) fn announce_outage(&mut self, prefix: &Label, messages: Option<u64>) {
        let mount = Some(prefix.as_str().into());
        self.announce(&LossNotice { mount, messages, ..LossNotice::new(LossCause::Outage, 0) });
    }

    /// Passes on a sub-broker's notice, naming the mount at which the loss was.
    pub(super) fn pass_on(&mut self, prefix: &Label, mut notice: LossNotice<'_>) {
        // To a client here, these two would mean that it was slow itself.
        if matches!(notice.cause, LossCause::Slow | LossCause::Conflated) {
            notice.cause = LossCause::Outage;
        }
        let path = notice.mount.map_or_else(|| prefix.to_string(), |own| format!("{prefix}.{own}"));
        // Like a label's, the limit ends a journey round a loop that went unseen.
        if path.len() < self.limits.line_bytes {
            self.announce(&LossNotice { mount: Some(path.into()), ..notice });
        }
    }

    pub(super) fn commit(&mut self) {
        self.route();
        self.router.commit();
    }

    fn announce(&mut self, notice: &LossNotice<'_>) {
        self.route();
        self.router.announce(notice);
    }

    fn route(&mut self) {
        let message = |Imported { parts, sequence, received_ns }| {
            let [label, headers, payload, numbering] = parts.map(|range| &self.bytes[range]);
            let origin = Origin { numbering, sequence, received_ns };
            Message { origin, ..Message::plain(label, payload).with_headers(headers) }
        };
        let messages: ArrayVec<_, LABELS_MAX> = self.batch.drain(..).map(message).collect();
        self.router
            .route_all(&messages, &Ingress { is_trusted: self.is_trusted, ..Ingress::ENGINE });
        drop(messages);
        self.bytes.clear();
    }
}
