//! A nats-server's `max_subscriptions` counts a leaf link's entries. It does not say what the limit
//! is, nor which entry it has refused. So `>` takes the place of all the plain ones, until there are
//! so few that they are sure to fit.

use super::Table;
use crate::link::interest::Effects;
use crate::link::interest::topic::Name;
use crate::link::wire::Dialect;
use crate::ring::Slot;

#[derive(Default)]
pub(super) struct PeerLimit {
    /// The most entries that were announced to the peer, less those that it refused.
    room: usize,
    is_reached: bool,
}

impl PeerLimit {
    /// Whether `name` goes unannounced, since `>` matches it.
    pub(super) fn hides(&self, name: &Name) -> bool {
        self.is_reached && !name.has_queue()
    }

    pub(super) fn note_announced(&mut self, announced: usize) {
        if !self.is_reached {
            self.room = self.room.max(announced);
        }
    }

    /// Whether the entries are now so few that they are sure to fit.
    pub(super) fn has_room_again(&self, announced: usize) -> bool {
        self.is_reached && announced <= self.room / 2
    }
}

impl Table {
    /// The peer has refused one entry at its limit.
    pub(crate) fn peer_is_full(&mut self, id: Slot, effects: &mut impl Effects) {
        let Some(link) = self.links.get_mut(&id) else { return };
        link.limit.room = link.limit.room.saturating_sub(1);
        if link.peer.dialect != Dialect::Leaf || std::mem::replace(&mut link.limit.is_reached, true)
        {
            return;
        }
        // The probe was the first entry, so its end is sure to make room, and costs no message.
        let everything = Name::new(b">", b"");
        let (plain, queues): (Vec<_>, Vec<_>) =
            self.offered_to(id).partition(|(name, _)| !name.has_queue());
        let ends = plain.into_iter().filter(|(name, _)| *name != everything).map(|it| (it.0, 0));
        let first = [(self.own_probe.clone(), 0), (everything.clone(), 1)];
        reannounce(id, first.into_iter().chain(ends).chain(queues), effects);
    }

    /// Announces the exact entries again, in place of `>`.
    pub(super) fn narrow(&mut self, id: Slot, effects: &mut impl Effects) {
        let Some(link) = self.links.get_mut(&id) else { return };
        link.limit = PeerLimit { room: link.announced, is_reached: false };
        let everything = Name::new(b">", b"");
        let mut lines: Vec<_> = self.offered_to(id).filter(|(name, _)| !name.has_queue()).collect();
        lines.push((self.own_probe.clone(), 1));
        if lines.iter().all(|(name, _)| *name != everything) {
            lines.push((everything, 0));
        }
        reannounce(id, lines, effects);
    }

    /// A leaf link's entries, with their weights.
    fn offered_to(&self, id: Slot) -> impl Iterator<Item = (Name, u64)> {
        let (peer, far) = (&self.links[&id].peer, self.links[&id].far);
        self.topics.iter().filter_map(move |(name, topic)| {
            let location =
                topic.locations().find(|&location| name.is_offered(location, peer, far))?;
            Some((name.clone(), topic.tally().entry_weight(name, location, peer, far)))
        })
    }
}

fn reannounce(
    link: Slot,
    entries: impl IntoIterator<Item = (Name, u64)>,
    effects: &mut impl Effects,
) {
    for (name, weight) in entries {
        effects.announce(link, name.announcement(b"", weight), Dialect::Leaf, false);
    }
}
