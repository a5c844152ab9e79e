//! What the far ends of links want. Each entry is a subscription of its link's slot.

use super::{Registry, SubscribeError};
use crate::ring::Slot;
use crate::router::link_frame::FarEnd;
use crate::router::link_positions::LinkEnd;
use crate::router::standby::Standby;
use crate::router::subscription::{Subscribe, Subscription};
use crate::router::target::TargetKind;
use crate::router::topology::Location;

/// One entry of a link's interest.
#[derive(Clone, Copy)]
pub(crate) struct LinkInterest<'a> {
    /// Tells it from the link's others. Only the low 56 bits count.
    pub(crate) id: u64,
    pub(crate) subject: &'a [u8],
    /// Empty without one.
    pub(crate) queue_group: &'a [u8],
    pub(crate) location: Location,
    /// The members that it stands for. 0 ends it.
    pub(crate) weight: u32,
}

impl Registry {
    /// Has producers keep what a link that was down needs to know.
    pub(crate) fn expect_links(&mut self) {
        (self.notes_publishing, self.changed) = (true, true);
    }

    pub(crate) fn feeds_standing_by(&self) -> usize {
        self.standby.1.iter().filter(|standby| standby.takeover.is_none()).count()
    }

    pub(crate) fn set_standby(&mut self, standby: Standby) {
        let others = self.standby.1.iter().filter(|other| other.feed != standby.feed).cloned();
        let others: Vec<_> = others.collect();
        self.standby = (self.standby.0 + 1, others.into_iter().chain([standby]).collect());
        self.changed = true;
    }

    /// Says whether a link is told of loss, and how.
    pub(crate) fn set_link_listener(&mut self, slot: Slot, end: Option<LinkEnd>) {
        if end.is_some() || self.listening_links.iter().any(|link| link.slot == slot) {
            let others = self.listening_links.iter().copied().filter(|link| link.slot != slot);
            (self.listening_links, self.changed) = (others.chain(end).collect(), true);
        }
    }

    /// Sets room for one entry aside, if the link has none and the engine has some.
    pub(crate) fn reserve_for_link(&mut self, slot: Slot) {
        let reserve = &mut self.clients.entry(slot).or_default().reserve;
        *reserve = reserve.or_else(|| self.targets.create(&self.routing.targets, (0, 0), 0, b""));
    }

    /// Leaves that room to the very next subscription.
    pub(crate) fn release_reserve(&mut self, slot: Slot) {
        if let Some(target) = self.clients.get_mut(&slot).and_then(|link| link.reserve.take()) {
            self.targets.recycle(&self.routing.targets, target);
        }
    }

    /// Adds an entry, changes its weight, or ends it.
    pub(crate) fn set_link_interest(
        &mut self,
        slot: Slot,
        (far_end, headers): (FarEnd, bool),
        LinkInterest { id, subject, queue_group, location, weight }: LinkInterest<'_>,
    ) -> Result<(), SubscribeError> {
        // Short enough to take no spare target.
        let sid = &id.to_le_bytes()[..7];
        if weight == 0 {
            self.end(slot, sid);
            return Ok(());
        }
        if self.live(slot, sid).is_none() {
            let request = Subscribe {
                sid: sid.into(),
                subject: subject.into(),
                queue_group: (!queue_group.is_empty()).then(|| queue_group.into()),
                kind: TargetKind::Link,
                headers,
                echo: false,
            };
            self.subscribe(slot, &request)?;
        }
        let Some(&mut Subscription { target, .. }) = self.live(slot, sid) else { return Ok(()) };
        // No producer sees a new target before the next publication.
        self.routing.targets.get(target).set_link(location, far_end, weight);
        Ok(())
    }
}
