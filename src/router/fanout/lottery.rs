//! Draws the member of a queue group that gets a message.

use std::time::Duration;

use super::Ingress;
use super::frame_writer::FrameWriter;
use super::selector::may_carry;
use super::serve::permits_message;
use crate::router::groups::{self, GroupNumber};
use crate::router::members::MemberSet;
use crate::router::message::Message;
use crate::router::rules::Checker;
use crate::router::table::Snapshot;
use crate::router::target::{Egress, TargetId};
use crate::router::topology::{self, Location, Side};
use crate::sys::clock::Time;

/// How many members in a row are passed over for having no room, and how many of a set may prove
/// unfit before all of it is looked at.
const TRIES_MAX: u32 = 8;

/// For a moment, a feed's messages go to this many of a set's members at most. Each member costs a
/// block, a wake-up and a write, which a fast feed would otherwise pay for every message.
const WINDOW_MEMBERS: usize = 16;
/// The window moves on after this time or this many messages, whichever comes first.
const WINDOW_TIME: Duration = Duration::from_millis(1);
const WINDOW_MESSAGES: u32 = 256;

/// One message, as it is offered to a group.
pub(super) struct Offer<'a> {
    pub(super) snapshot: &'a Snapshot,
    pub(super) message: &'a Message<'a>,
    pub(super) ingress: &'a Ingress<'a>,
}

pub(super) struct Lottery {
    /// Sets, links, and members that may have the message.
    entrants: Vec<TargetId>,
    group: GroupNumber,
    /// The index of the last winner, unless it came from a set.
    last: Option<usize>,
    unfit: u32,
    stalled: u32,
    /// Where the window begins in any set, as a fraction of 2^32.
    window_start: u32,
    window_messages_left: u32,
    window_ends_at: Time,
    random: fastrand::Rng,
    /// How many members have been looked at.
    #[cfg(test)]
    pub(super) examined: u64,
}

impl Lottery {
    pub(super) fn new() -> Self {
        Self {
            entrants: Vec::with_capacity(1024),
            group: 0,
            last: None,
            unfit: 0,
            stalled: 0,
            window_start: 0,
            window_messages_left: 0,
            window_ends_at: Time::default(),
            random: fastrand::Rng::new(),
            #[cfg(test)]
            examined: 0,
        }
    }

    pub(super) fn begin_message(&mut self, now: Time) {
        if self.window_messages_left == 0 || now >= self.window_ends_at {
            self.window_start = self.random.u32(..);
            (self.window_messages_left, self.window_ends_at) = (WINDOW_MESSAGES, now + WINDOW_TIME);
        }
        self.window_messages_left -= 1;
    }

    pub(super) fn open(&mut self, group: GroupNumber, entrants: impl Iterator<Item = TargetId>) {
        self.entrants.clear();
        self.entrants.extend(entrants);
        (self.group, self.unfit, self.stalled) = (group, 0, 0);
    }

    /// A member or a link that may have the message. All members are equally likely, whichever
    /// set they are in, since a draw that is of no use is made again from the start.
    pub(super) fn draw(
        &mut self,
        offer: &Offer<'_>,
        frames: &FrameWriter,
        checker: &mut Checker,
    ) -> Option<TargetId> {
        let (routing, sets) = (&*frames.routing, &offer.snapshot.member_sets);
        loop {
            if self.unfit == TRIES_MAX {
                self.unfit += 1;
                sets.expand(&routing.targets, &mut self.entrants, usize::MAX, |id| {
                    #[cfg(test)]
                    (self.examined += 1);
                    offer.is_fit(id, frames, checker)
                });
            }
            let index = self.draw_entrant(offer, frames)?;
            let mut id = self.entrants[index];
            #[cfg(test)]
            (self.examined += self.entrants.len() as u64);
            self.last = Some(index);
            if routing.targets.get(id).egress().is_member_set() {
                self.last = None;
                let set = sets.of(routing.targets.get(id));
                let member = set.map(|set| self.draw_member(set, offer));
                let Some(member) = member.filter(|&id| offer.is_fit(id, frames, checker)) else {
                    self.unfit += 1;
                    continue;
                };
                id = member;
            } else if self.entrants.len() == 1 {
                return Some(id);
            }
            let egress = routing.targets.get(id).egress();
            if egress.is_link()
                || self.stalled == TRIES_MAX
                || routing.fabric.has_room(egress.slot())
            {
                return Some(id);
            }
            self.stalled += 1;
        }
    }

    /// Says that the last winner has had its last message, so that another may take this one.
    pub(super) fn disqualify(&mut self) {
        match self.last {
            Some(index) => _ = self.entrants.swap_remove(index),
            None => self.unfit += 1,
        }
    }

    fn draw_member(&mut self, set: &MemberSet, offer: &Offer<'_>) -> TargetId {
        // Requests and clients' messages may be long jobs, which are best spread widely.
        let is_feed = offer.ingress.slot.is_none() && offer.message.reply.is_empty();
        if !is_feed || self.unfit + self.stalled > 0 || set.len() <= WINDOW_MEMBERS {
            return set.get(self.random.usize(..set.len()));
        }
        let start = ((u64::from(self.window_start) * set.len() as u64) >> 32) as usize;
        let index = start + self.random.usize(..WINDOW_MEMBERS);
        set.get(index.checked_sub(set.len()).unwrap_or(index))
    }

    fn draw_entrant(&mut self, offer: &Offer<'_>, frames: &FrameWriter) -> Option<usize> {
        let (targets, hooks) = (&frames.routing.targets, &frames.routing.hooks);
        let Offer { snapshot, message, ingress } = *offer;
        if matches!(self.entrants[..], [only] if !targets.get(only).egress().is_link()) {
            return Some(0);
        }
        // A member here that passed the message over may do so for good, since its pattern is
        // narrower than its links were told. Servers with such members would hand the message
        // round for ever.
        let avoids_routes = ingress.location.side() == Side::Route
            && groups::has_local_members(targets, self.group);
        let weigh = |&id: &TargetId| {
            let target = targets.get(id);
            if !target.egress().is_link() {
                let members = snapshot.member_sets.of(target).map_or(1, MemberSet::len);
                return (Location::LOCAL, members as u32);
            }
            let is_avoided = avoids_routes && target.location().side() == Side::Route;
            let is_open = !is_avoided && may_carry(target, message, hooks);
            (target.location(), if is_open { target.weight() } else { 0 })
        };
        topology::draw(ingress.location, self.entrants.iter().map(weigh), &mut self.random)
    }
}

impl Offer<'_> {
    /// Whether a member of a set may have the message. The fan-out has checked all other targets.
    fn is_fit(&self, member: TargetId, frames: &FrameWriter, checker: &mut Checker) -> bool {
        let Self { snapshot, message, ingress } = *self;
        let egress = frames.routing.targets.get(member).egress();
        let is_echo = egress.has(Egress::NO_ECHO) && ingress.slot == Some(egress.slot());
        let rules = egress.has(Egress::GUARDED).then(|| snapshot.rules.get(egress.slot()));
        !egress.has(Egress::DEAD)
            && !is_echo
            && rules.flatten().is_none_or(|rules| {
                permits_message(checker, rules, message, ingress, &frames.routing.hooks)
            })
    }
}
