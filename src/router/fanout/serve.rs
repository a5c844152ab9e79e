//! Serves all the matches of one message, each as its conditions allow.

use super::lottery::Offer;
use super::{Ingress, PREFETCH_AHEAD, Router, selector};
use crate::router::frame::PlainFrame;
use crate::router::hooks::Hooks;
use crate::router::message::Message;
use crate::router::rules::{Checker, Rules};
use crate::router::table::Snapshot;
use crate::router::target::{Egress, TargetId};

/// From this size a payload is stored once for all its targets. That takes whole blocks, so
/// a shorter one would pin more than twice its size.
const SHARED_PAYLOAD_BYTES_MIN: usize = 2048;

impl Router {
    /// Serves the targets in `matches`, and returns how many wanted the message.
    #[inline(always)]
    pub(super) fn fan_out(
        &mut self,
        snapshot: &Snapshot,
        message: &Message<'_>,
        ingress: &Ingress<'_>,
    ) -> u64 {
        self.frames.position_headers.is_current = false;
        self.matches
            .iter()
            .take(PREFETCH_AHEAD)
            .for_each(|&id| self.frames.routing.targets.prefetch(id));
        if ingress.needs_filter(message) {
            return self.filter_and_serve(snapshot, message, ingress);
        }
        self.serve(snapshot, message, ingress)
    }

    #[inline(never)]
    pub(super) fn serve(
        &mut self,
        snapshot: &Snapshot,
        message: &Message<'_>,
        ingress: &Ingress<'_>,
    ) -> u64 {
        let plain = PlainFrame::new(message);
        let (plain, verdict, mut sent) = (plain.as_ref(), &mut (std::ptr::null(), false), 0);
        // The loop works out much of the frame in advance, which does not pay for a single match.
        if let [id] = self.matches[..] {
            self.frames.share = false;
            sent += u64::from(self.serve_one(id, snapshot, message, plain, ingress, verdict));
        } else {
            self.frames.share = message.payload.len() >= SHARED_PAYLOAD_BYTES_MIN;
            for index in 0..self.matches.len() {
                if let Some(&later) =
                    self.matches.get(index + PREFETCH_AHEAD).or(self.upcoming.get(index))
                {
                    self.frames.routing.targets.prefetch(later);
                }
                let id = self.matches[index];
                sent += u64::from(self.serve_one(id, snapshot, message, plain, ingress, verdict));
            }
        }
        self.selector.served.clear();
        if !self.selector.candidates.is_empty() {
            let offer = Offer { snapshot, message, ingress };
            sent += self.selector.serve(&mut self.frames, &mut self.checker, &offer, plain);
        }
        if ingress.is_foreign && !ingress.queues.is_empty() {
            self.group_misses +=
                self.selector.count_misses(&self.matches, &self.frames, ingress.queues);
        }
        self.frames.writer.end_sharing();
        sent
    }

    /// Returns whether the target wanted the message, unless it leaves that to the selector.
    /// `verdict` is that of the last rules, which often serves again: one user's clients share theirs.
    #[inline(always)]
    fn serve_one(
        &mut self,
        id: TargetId,
        snapshot: &Snapshot,
        message: &Message<'_>,
        plain: Option<&PlainFrame<'_>>,
        ingress: &Ingress<'_>,
        verdict: &mut (*const Rules, bool),
    ) -> bool {
        if plain.is_some_and(|frame| self.frames.deliver_plain(id, frame)) {
            return true;
        }
        let (target, hooks) = (self.frames.routing.targets.get(id), &self.frames.routing.hooks);
        let egress = target.egress();
        if egress.has(Egress::CONDITIONAL) {
            if egress.has(Egress::DEAD)
                || egress.has(Egress::NO_ECHO) && ingress.slot == Some(egress.slot())
            {
                return false;
            }
            if snapshot.has_muted
                && message.origin.is_some()
                && !egress.has(Egress::GROUPED)
                && snapshot.mutes(egress.slot(), id)
            {
                self.muted_matches += 1;
                self.frames.writer.count_skipped(egress.slot());
                return false;
            }
            if egress.has(Egress::GUARDED)
                && let Some(rules) = snapshot.rules.get(egress.slot())
            {
                if !std::ptr::eq(verdict.0, rules) {
                    *verdict =
                        (rules, permits_message(&mut self.checker, rules, message, ingress, hooks));
                }
                if !verdict.1 {
                    return false;
                }
            }
            let (is_link, many) = (egress.is_link(), self.matches.len() > 1);
            if many && (is_link || egress.has(Egress::ONCE | Egress::GROUPED))
                || egress.has(Egress::GROUPED) && (is_link || ingress.is_link())
                || egress.is_member_set()
            {
                self.selector.candidates.push((target.group(), id));
                return false;
            }
            if is_link {
                let is_owed = selector::is_owed(target, message, ingress, hooks);
                if is_owed {
                    self.frames.forward(id, message, plain, ingress, (b"", false));
                }
                return is_owed;
            }
        }
        self.frames.deliver(id, message, plain, ingress)
    }
}

/// Whether rules permit a message's label, and any other that it shows or reveals.
#[inline(never)]
pub(super) fn permits_message(
    checker: &mut Checker,
    rules: &Rules,
    message: &Message<'_>,
    ingress: &Ingress<'_>,
    hooks: &Hooks,
) -> bool {
    let other = hooks.shown(message).map_or(ingress.annotations.revealed, |shown| shown.label);
    checker.permits(rules, message.label) && (other.is_empty() || checker.permits(rules, other))
}
