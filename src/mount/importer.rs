//! Gives what a sub-broker sends to the router, under the mount's prefix.

use std::ops::Range;

use arrayvec::ArrayVec;

use crate::label::{Label, has_empty_segment};
use crate::nats::SizeLimits;
use crate::remote;
use crate::ring::LossCause;
use crate::router::{Ingress, LABELS_MAX, LossNotice, Message, Router};
use crate::sys::clock::Time;

pub(super) struct Importer {
    router: Router,
    limits: SizeLimits,
    /// The labels, headers and payloads of a batch, one after another.
    bytes: Vec<u8>,
    batch: ArrayVec<[Range<usize>; 3], LABELS_MAX>,
}

impl Importer {
    pub(super) fn new(router: Router, limits: SizeLimits) -> Self {
        Self { router, limits, bytes: Vec::new(), batch: ArrayVec::new() }
    }

    /// Call after each read, and [`commit`](Self::commit) before the next.
    pub(super) fn begin(&mut self) {
        self.router.begin_turn();
        self.router.set_time(Time::now());
    }

    /// Returns false for a message that no client could have published here.
    #[inline]
    pub(super) fn push(&mut self, prefix: &Label, message: &remote::Message<'_>) -> bool {
        let &remote::Message { label, headers, payload, .. } = message;
        if prefix.as_str().len() + label.len() >= self.limits.line_bytes
            || headers.len() + payload.len() > self.limits.payload_bytes
            || has_empty_segment(label)
            || memchr::memchr(b'\r', label).is_some()
        {
            return false;
        }
        if self.batch.is_full() {
            self.route();
        }
        let mut append = |parts: &[&[u8]]| {
            let start = self.bytes.len();
            parts.iter().for_each(|part| self.bytes.extend_from_slice(part));
            start..self.bytes.len()
        };
        let label = append(&[prefix.as_str().as_bytes(), b".", label]);
        self.batch.push([label, append(&[headers]), append(&[payload])]);
        true
    }

    /// Says that the mount has missed messages, and how many if that is known.
    pub(super) fn announce_outage(&mut self, prefix: &Label, messages: Option<u64>) {
        let mount = Some(prefix.as_str().into());
        self.announce(&LossNotice { mount, messages, ..LossNotice::new(LossCause::Outage, 0) });
    }

    /// Passes on a sub-broker's notice, naming the mount at which the loss was.
    pub(super) fn pass_on(&mut self, prefix: &Label, json: &[u8]) {
        let Ok(mut notice) = serde_json::from_slice::<LossNotice<'_>>(json) else {
            return self.announce_outage(prefix, None);
        };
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
        let message = |ranges: [Range<usize>; 3]| {
            let [label, headers, payload] = ranges.map(|range| &self.bytes[range]);
            Message::plain(label, payload).with_headers(headers)
        };
        let messages: ArrayVec<_, LABELS_MAX> = self.batch.drain(..).map(message).collect();
        self.router.route_all(&messages, &Ingress::ENGINE);
        drop(messages);
        self.bytes.clear();
    }
}
