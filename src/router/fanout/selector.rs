//! The targets that depend on each other: repeats, the members of queue groups, and links, each of
//! which gets one copy that names all the groups that it was chosen for.

use super::Ingress;
use super::frame_writer::FrameWriter;
use crate::ring::Slot;
use crate::router::frame::PlainFrame;
use crate::router::groups::{self, GroupNumber};
use crate::router::hooks::Hooks;
use crate::router::message::Message;
use crate::router::target::{Target, TargetId};
use crate::router::topology::{self, Location, Side};

/// A peer closes a link on a line over 64 KiB. The groups that do not fit lose the message.
const QUEUES_BYTES_MAX: usize = 32 << 10;

pub(super) struct Selector {
    /// One message's targets, each with its group or 0.
    pub(super) candidates: Vec<(GroupNumber, TargetId)>,
    /// The links that get the message, once for each reason.
    forwards: Vec<(Slot, GroupNumber, TargetId)>,
    name: Vec<u8>,
    queues: Vec<u8>,
    random: fastrand::Rng,
}

impl Selector {
    pub(super) fn new() -> Self {
        Self {
            candidates: Vec::with_capacity(1024),
            forwards: Vec::with_capacity(1024),
            name: Vec::with_capacity(4096),
            queues: Vec::with_capacity(QUEUES_BYTES_MAX),
            random: fastrand::Rng::new(),
        }
    }

    /// Serves each candidate without a group once, and one member of each group. Returns how many
    /// frames that was.
    #[inline(never)]
    pub(super) fn serve(
        &mut self,
        frames: &mut FrameWriter,
        message: &Message<'_>,
        plain: Option<&PlainFrame<'_>>,
        ingress: &Ingress<'_>,
    ) -> u64 {
        self.candidates.sort_unstable();
        self.candidates.dedup();
        let mut sent = 0;
        for mut members in self.candidates.chunk_by_mut(|a, b| a.0 != 0 && a.0 == b.0) {
            let group = members[0].0;
            if group != 0 && ingress.is_link() {
                groups::copy_name(&frames.routing.targets, group, &mut self.name);
                if !topology::lists(ingress.queues, &self.name) {
                    continue;
                }
            }
            while let Some(index) = choose(frames, members, message, ingress, &mut self.random) {
                let id = members[index].1;
                let egress = frames.routing.targets.get(id).egress();
                if egress.is_link() {
                    self.forwards.push((egress.slot(), group, id));
                    break;
                }
                if frames.deliver(id, message, plain, ingress) {
                    sent += 1;
                    break;
                }
                // It has had its last message, so another member takes this one.
                members.swap(0, index);
                members = &mut members[1..];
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
            frames.forward(reasons[0].2, message, plain, ingress, &self.queues);
            sent += 1;
        }
        self.forwards.clear();
        sent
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
fn may_carry(link: &Target, message: &Message<'_>, hooks: &Hooks) -> bool {
    link.location().side() == Side::Route || !hooks.stays_off_leaves(message.label)
}

/// `members` are those of one group, or else one target without a group.
fn choose(
    frames: &FrameWriter,
    members: &[(GroupNumber, TargetId)],
    message: &Message<'_>,
    ingress: &Ingress<'_>,
    random: &mut fastrand::Rng,
) -> Option<usize> {
    let (targets, hooks) = (&frames.routing.targets, &frames.routing.hooks);
    let &(group, first) = members.first()?;
    let is_link = |id| targets.get(id).egress().is_link();
    if group == 0 {
        return (!is_link(first) || is_owed(targets.get(first), message, ingress, hooks))
            .then_some(0);
    }
    if !members.iter().any(|&(_, id)| is_link(id)) {
        return Some(random.usize(..members.len()));
    }
    // A member here that passed the message over may do so for good, since its pattern is narrower
    // than its links were told. Servers with such members would hand the message round for ever.
    let avoids_routes =
        ingress.location.side() == Side::Route && groups::has_local_members(targets, group);
    let weigh = |&(_, id): &(GroupNumber, TargetId)| {
        let target = targets.get(id);
        if !is_link(id) {
            return (Location::LOCAL, 1);
        }
        let is_avoided = avoids_routes && target.location().side() == Side::Route;
        let is_open = !is_avoided && may_carry(target, message, hooks);
        (target.location(), if is_open { target.weight() } else { 0 })
    };
    topology::draw(ingress.location, members.iter().map(weigh), random)
}
