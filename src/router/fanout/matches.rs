//! One message's matches, for code outside the router to look at and to narrow.

use super::frame_writer::FrameWriter;
use super::{Ingress, Router};
use crate::ring::Slot;
use crate::router::annotations::Annotations;
use crate::router::hooks::Hooks;
use crate::router::link_frame::FarEnd;
use crate::router::message::Message;
use crate::router::requester::Requester;
use crate::router::rules::Checker;
use crate::router::table::Snapshot;
use crate::router::target::{Egress, Target, TargetId, TargetKind};

/// A subscription, or an entry of a link's interest.
#[derive(Clone, Copy)]
pub(crate) struct Match<'r> {
    egress: Egress,
    /// `None` unless it is a link's.
    pub(crate) far_end: Option<FarEnd>,
    snapshot: &'r Snapshot,
}

impl<'r> Match<'r> {
    fn new(target: &Target, snapshot: &'r Snapshot) -> Self {
        let egress = target.egress();
        let far_end = egress.is_link().then(|| target.far_end());
        Self { egress, far_end, snapshot }
    }

    pub(crate) fn kind(self) -> TargetKind {
        self.egress.kind()
    }

    pub(crate) fn slot(self) -> Slot {
        self.egress.slot()
    }

    pub(crate) fn user(self) -> Requester<'r> {
        Requester(self.snapshot.users.get(self.slot()).unwrap_or_default().as_bytes())
    }

    /// Whether its labels are checked against its client's rules.
    #[cfg(feature = "streams")]
    pub(crate) fn is_guarded(self) -> bool {
        self.egress.has(Egress::GUARDED)
    }
}

pub(crate) struct Matches<'r> {
    ids: &'r mut Vec<TargetId>,
    snapshot: &'r Snapshot,
    checker: &'r mut Checker,
    frames: &'r mut FrameWriter,
    is_denied: &'r mut bool,
    /// How many have been sent something, and taken out.
    substituted: u64,
}

impl<'r> Matches<'r> {
    pub(crate) fn is_empty(&self) -> bool {
        self.ids.is_empty()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = Match<'r>> {
        self.ids.iter().map(|&id| self.get(id))
    }

    pub(crate) fn retain(&mut self, mut keep: impl FnMut(Match<'r>) -> bool) {
        let targets = &self.frames.routing.targets;
        self.ids.retain(|&id| keep(Match::new(targets.get(id), self.snapshot)));
    }

    /// Keeps one user's subscriptions, and the links whose far ends will do the same.
    pub(crate) fn keep_user(&mut self, user: &[u8]) {
        self.retain(|it| it.far_end.map_or_else(|| it.user().user() == user, |it| it.is_labelcast));
    }

    /// Whether a client's rules let it receive a label. It need not be among the matches.
    pub(crate) fn may_receive(&mut self, slot: Slot, label: &[u8]) -> bool {
        self.snapshot.rules.get(slot).is_none_or(|rules| self.checker.permits(rules, label))
    }

    #[cfg(feature = "streams")]
    pub(crate) fn any_may_receive(&mut self, label: &[u8]) -> bool {
        (0..self.ids.len()).any(|index| self.may_receive(self.get(self.ids[index]).slot(), label))
    }

    /// What waits in a client's rings.
    pub(crate) fn backlog_bytes(&self, slot: Slot) -> usize {
        self.frames.routing.fabric.bytes_held(slot)
    }

    pub(crate) fn backlog_bytes_max(&self) -> usize {
        self.frames.routing.fabric.client_bytes()
    }

    /// Makes the message one of [`Routed::denied`](super::Routed::denied).
    pub(crate) fn deny(&mut self) {
        *self.is_denied = true;
    }

    /// Has the control thread log that a link sent a message which no match may have.
    pub(crate) fn note_misdirected(&mut self, link: Slot) {
        self.frames.routing.misdirected.note(link);
        self.frames.control_has_work = true;
    }

    /// Takes out each match for which `substitute` has another message, and sends it that.
    pub(crate) fn substitute<'m>(
        &mut self,
        ingress: &Ingress<'_>,
        mut substitute: impl FnMut(&mut Self, Match<'r>) -> Option<Message<'m>>,
    ) {
        let annotations = Annotations { revealed: b"", ..ingress.annotations };
        let (ingress, mut last_link) = (&Ingress { annotations, ..*ingress }, None);
        let mut ids = std::mem::take(self.ids);
        // By slot, since a link gets one copy however many of its entries match.
        ids.sort_unstable_by_key(|&id| self.get(id).slot());
        self.frames.share = false;
        ids.retain(|&id| {
            let found = self.get(id);
            let Some(message) = substitute(self, found) else { return true };
            if found.egress.has(Egress::DEAD | Egress::GROUPED) {
                // A group's other members may still be given the original.
            } else if !found.egress.is_link() {
                self.substituted += u64::from(self.frames.deliver(id, &message, None, ingress));
            } else if !ingress.is_link() && last_link.replace(found.slot()) != Some(found.slot()) {
                self.frames.forward(id, &message, None, ingress, (b"", false));
                self.substituted += 1;
            }
            false
        });
        *self.ids = ids;
    }

    fn get(&self, id: TargetId) -> Match<'r> {
        Match::new(self.frames.routing.targets.get(id), self.snapshot)
    }

    fn drop_recorders_and_dead(&mut self) {
        self.retain(|it| !it.egress.has(Egress::DEAD) && it.kind() != TargetKind::Recorder);
    }
}

impl Router {
    /// Who would get a message that a recorder sent. This begins a batch, which must be
    /// [committed](Self::commit).
    #[cfg(feature = "streams")]
    pub(crate) fn with_matches<R>(
        &mut self,
        label: &[u8],
        inspect: impl FnOnce(&mut Matches<'_>) -> R,
    ) -> R {
        let snapshot = self.snapshot.take().unwrap_or_else(|| self.frames.routing.enter());
        self.walk.run(&snapshot.trie, &[label], |label| label);
        self.walk.collect(&snapshot.trie, 0, &mut self.matches);
        self.add_detached_matches(&snapshot, label);
        let mut matches = self.matches(&snapshot);
        matches.drop_recorders_and_dead();
        let result = inspect(&mut matches);
        self.snapshot = Some(snapshot);
        result
    }

    /// Takes out the matches that must not have a message, and serves the rest.
    #[inline(never)]
    pub(super) fn filter_and_serve(
        &mut self,
        snapshot: &Snapshot,
        message: &Message<'_>,
        ingress: &Ingress<'_>,
    ) -> u64 {
        let &Hooks { filter, revealed_label, .. } = &self.frames.routing.hooks;
        let revealed = match ingress.may_reveal(message) {
            true => revealed_label(message),
            false => ingress.annotations.revealed.into(),
        };
        let annotations = Annotations { revealed: &revealed, ..ingress.annotations };
        let ingress = &Ingress { annotations, ..*ingress };

        let mut matches = self.matches(snapshot);
        if ingress.is_recorder {
            matches.drop_recorders_and_dead();
        }
        if !annotations.recipient.is_empty() {
            matches.keep_user(annotations.recipient);
        }
        filter(&mut matches, message, ingress);
        let substituted = matches.substituted;

        if !ingress.hides_reply {
            return substituted + self.serve(snapshot, message, ingress);
        }
        let recorded = self.serve_recorders(message, ingress);
        substituted + recorded + self.serve(snapshot, &Message { reply: b"", ..*message }, ingress)
    }

    /// Gives the recorders a message whose reply subject nobody else may see, and leaves the other
    /// matches. Without a recorder it is a request that nobody may answer, and so nobody gets it.
    fn serve_recorders(&mut self, message: &Message<'_>, ingress: &Ingress<'_>) -> u64 {
        let (mut sent, mut has_subscribers) = (0, false);
        self.frames.share = false;
        self.matches.sort_unstable();
        self.matches.dedup();
        self.matches.retain(|&id| {
            let egress = self.frames.routing.targets.get(id).egress();
            if !egress.has(Egress::DEAD) && egress.kind() == TargetKind::Recorder {
                sent += u64::from(self.frames.deliver(id, message, None, ingress));
                return false;
            }
            has_subscribers |= !egress.has(Egress::DEAD);
            true
        });
        if sent == 0 {
            self.is_denied = has_subscribers;
            self.matches.clear();
        }
        sent
    }

    fn matches<'r>(&'r mut self, snapshot: &'r Snapshot) -> Matches<'r> {
        let Self { matches: ids, checker, frames, is_denied, .. } = self;
        snapshot.member_sets.expand(&frames.routing.targets, ids, usize::MAX, |_| true);
        Matches { ids, snapshot, checker, frames, is_denied, substituted: 0 }
    }
}
