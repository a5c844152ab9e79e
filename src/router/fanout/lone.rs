//! The commonest work of all, in a loop of its own: plain messages that each have one match.

use super::Router;
use crate::history::Offset;
use crate::router::frame::PlainFrame;
use crate::router::message::Message;
use crate::router::trie::{LABELS_MAX, bits, first_labels};

impl Router {
    /// Serves the batch from `start` on, and returns the index of the first message that needs more,
    /// with a bit for each that it served. The batch must need nothing but its matches served, and
    /// no subscription may be muted.
    #[inline(never)]
    pub(super) fn serve_lone_matches(
        &mut self,
        messages: &[Message<'_>],
        offsets: Option<&[Offset; LABELS_MAX]>,
        start: usize,
    ) -> (usize, u64) {
        let matched = self.walk.matched_labels() & u64::MAX << start;
        for index in bits(matched) {
            let message = &messages[index];
            if let Some(offsets) = offsets {
                self.frames.writer.mark.offset = offsets[index];
            }
            let is_served = !self.must_drain()
                && self.walk.sole_value(index).is_some_and(|id| {
                    PlainFrame::new(message)
                        .is_some_and(|frame| self.frames.deliver_lone(id, &frame, &message.origin))
                });
            if !is_served {
                return (index, matched & first_labels(index));
            }
        }
        (messages.len(), matched)
    }
}
