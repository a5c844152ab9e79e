//! The targets that depend on each other: repeats, the members of queue groups, and links, each of
//! which gets one copy that names all the groups that it was chosen for.

use super::Ingress;
use super::frame_writer::FrameWriter;
use super::lottery::{Lottery, Offer};
use crate::ring::Slot;
use crate::router::frame::PlainFrame;
use crate::router::groups::{self, GroupNumber};
use crate::router::hooks::Hooks;
use crate::router::message::Message;
use crate::router::rules::Checker;
use crate::router::target::{Target, TargetId};
use crate::router::topology::{self, Side};

/// A peer closes a link on a line over 64 KiB. The groups that do not fit lose the message.
const QUEUES_BYTES_MAX: usize = 32 << 10;

pub(super) struct Selector {
    /// One message's targets, each with its group or 0.
    pub(super) candidates: Vec<(GroupNumber, TargetId)>,
    /// The links that get the message, once for each reason.
    forwards: Vec<(Slot, GroupNumber, TargetId)>,
    /// The groups of which a member got the last message.
    pub(super) served: Vec<GroupNumber>,
    name: Vec<u8>,
    queues: Vec<u8>,
    pub(super) lottery: Lottery,
}

impl Selector {
    pub(super) fn new() -> Self {
        Self {
            candidates: Vec::with_capacity(1024),
            forwards: Vec::with_capacity(1024),
            served: Vec::with_capacity(1024),
            name: Vec::with_capacity(4096),
            queues: Vec::with_capacity(QUEUES_BYTES_MAX),
            lottery: Lottery::new(),
        }
    }

    /// Serves each candidate without a group once, and one member of each group. Returns how many
    /// frames that was.
    #[inline(never)]
    pub(super) fn serve(
        &mut self,
        frames: &mut FrameWriter,
        checker: &mut Checker,
        offer: &Offer<'_>,
        plain: Option<&PlainFrame<'_>>,
    ) -> u64 {
        let Offer { message, ingress, .. } = *offer;
        self.candidates.sort_unstable();
        self.candidates.dedup();
        self.lottery.begin_message(frames.writer.now);
        let mut sent = 0;
        for members in self.candidates.chunk_by(|a, b| a.0 != 0 && a.0 == b.0) {
            let (group, first) = members[0];
            if group == 0 {
                let target = frames.routing.targets.get(first);
                if !target.egress().is_link() {
                    sent += u64::from(frames.deliver(first, message, plain, ingress));
                } else if is_owed(target, message, ingress, &frames.routing.hooks) {
                    self.forwards.push((target.egress().slot(), group, first));
                }
                continue;
            }
            if ingress.is_link() {
                groups::copy_name(&frames.routing.targets, group, &mut self.name);
                if !topology::lists(ingress.queues, &self.name) {
                    continue;
                }
            }
            self.served.push(group);
            self.lottery.open(group, members.iter().map(|&(_, id)| id));
            loop {
                let Some(id) = self.lottery.draw(offer, frames, checker) else {
                    self.served.pop();
                    break;
                };
                let egress = frames.routing.targets.get(id).egress();
                if egress.is_link() {
                    self.forwards.push((egress.slot(), group, id));
                    break;
                }
                if frames.deliver(id, message, plain, ingress) {
                    sent += 1;
                    break;
                }
                self.lottery.disqualify();
            }
        }
        self.candidates.clear();

        self.forwards.sort_unstable();
        for reasons in self.forwards.chunk_by(|a, b| a.0 == b.0) {
            self.queues.clear();
            for &(_, group, _) in reasons.iter().filter(|reason| reason.1 != 0) {
                groups::copy_name(&frames.routing.targets, group, &mut self.name);
                if self.queues.len() + self.name.len() >= QUEUES_BYTES_MAX {
                    frames.counters.dropped.add(1);
                    sent += 1;
                    continue;
                }
                self.queues.push(b' ');
                self.queues.extend_from_slice(&self.name);
            }
            frames.forward(
                reasons[0].2,
                message,
                plain,
                ingress,
                (&self.queues, reasons[0].1 != 0),
            );
            sent += 1;
        }
        self.forwards.clear();
        sent
    }
}

impl Selector {
    /// How many of the groups that a message names got nothing, though they have members elsewhere
    /// that may have wanted it. A nats-server knows only the widened patterns of the members here.
    pub(super) fn count_misses(
        &mut self,
        matches: &[TargetId],
        frames: &FrameWriter,
        queues: &[u8],
    ) -> u64 {
        let (targets, served) = (&frames.routing.targets, self.served.len());
        for target in matches.iter().map(|&id| targets.get(id)).filter(|it| it.egress().is_link()) {
            if target.group() != 0 && !self.served.contains(&target.group()) {
                groups::copy_name(targets, target.group(), &mut self.name);
                self.served.extend(topology::lists(queues, &self.name).then(|| target.group()));
            }
        }
        (self.served.len() - served) as u64
    }
}

/// Whether a link's interest outside any group is owed the message.
#[inline]
pub(super) fn is_owed(
    link: &Target,
    message: &Message<'_>,
    ingress: &Ingress<'_>,
    hooks: &Hooks,
) -> bool {
    ingress.location.reaches(link.location()) && may_carry(link, message, hooks)
}

#[inline]
pub(super) fn may_carry(link: &Target, message: &Message<'_>, hooks: &Hooks) -> bool {
    link.location().side() == Side::Route || !hooks.stays_off_leaves(message.label)
}
