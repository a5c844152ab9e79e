//! Which links a message may go to, and which member of a queue group gets it.
//!
//! These rules are nats-server's. They are what keeps a message from arriving twice, or from
//! returning to the cluster that it came from.

use ahash::RandomState;

const SIDE_SHIFT: u32 = 62;
const ORIGIN_MASK: u64 = (1 << SIDE_SHIFT) - 1;
/// Set in an origin that is the hash of a name, and clear in one that is a link's number.
const NAMED: u64 = 1 << 61;

/// The kind of connection that something is behind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Side {
    /// A client or a feed of this server.
    Local,
    /// Another member of this cluster.
    Route,
    /// A leaf that dialled us.
    Down,
    /// A hub that we dialled.
    Up,
}

/// Where a message came from, or where a subscriber is: a side, and the cluster of origin.
///
/// The cluster is kept as a 61-bit hash, so that every thread can make one from a name on the
/// wire without a shared table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Location(u64);

impl Location {
    pub(crate) const LOCAL: Self = Self(0);

    /// Behind a route. `origin` is a leaf's cluster, or empty for the peer itself.
    #[inline]
    pub(crate) fn route(origin: &[u8]) -> Self {
        Self::new(Side::Route, if origin.is_empty() { 0 } else { named(origin, false) })
    }

    /// Behind a leaf. One that names no cluster is a cluster of its own.
    pub(crate) fn down(cluster: &[u8], link: u32) -> Self {
        Self::of_leaf_link(Side::Down, cluster, link)
    }

    /// Behind a hub. A hub is never taken for a leaf of the same name: that would hide a loop.
    pub(crate) fn up(cluster: &[u8], link: u32) -> Self {
        Self::of_leaf_link(Side::Up, cluster, link)
    }

    pub(crate) fn from_bits(bits: u64) -> Self {
        Self(bits)
    }

    pub(crate) fn to_bits(self) -> u64 {
        self.0
    }

    #[inline]
    pub(crate) fn side(self) -> Side {
        [Side::Local, Side::Route, Side::Down, Side::Up][(self.0 >> SIDE_SHIFT) as usize]
    }

    /// Whether the cluster has a name by which routes can know it.
    pub(crate) fn is_named(self) -> bool {
        self.0 & NAMED != 0
    }

    /// The same cluster, as seen through a route.
    pub(crate) fn routed(self) -> Self {
        Self::new(Side::Route, self.origin())
    }

    /// Whether a message from here goes to a plain subscription at `to`.
    #[inline]
    pub(crate) fn reaches(self, to: Self) -> bool {
        match (self.side(), to.side()) {
            (Side::Local, _) | (_, Side::Local) => true,
            (Side::Route, Side::Route | Side::Up) | (Side::Up, Side::Route) => false,
            _ => !self.shares_origin(to),
        }
    }

    /// How a queue member at `to` ranks for a message from here. The lowest rank is served.
    #[inline]
    pub(crate) fn rank(self, to: Self) -> Option<u8> {
        match (self.side(), to.side()) {
            (_, Side::Local) => Some(0),
            // The one exception to a single hop, for a member that has only just gone.
            (Side::Route, Side::Route) => (!self.shares_origin(to)).then_some(2),
            _ if !self.reaches(to) => None,
            (_, Side::Route) if to.origin() == 0 => Some(0),
            _ => Some(1),
        }
    }

    fn new(side: Side, origin: u64) -> Self {
        Self((side as u64) << SIDE_SHIFT | origin)
    }

    fn of_leaf_link(side: Side, cluster: &[u8], link: u32) -> Self {
        let is_hub = side == Side::Up;
        let origin = if cluster.is_empty() { u64::from(link) + 1 } else { named(cluster, is_hub) };
        Self::new(side, origin)
    }

    fn origin(self) -> u64 {
        self.0 & ORIGIN_MASK
    }

    fn shares_origin(self, other: Self) -> bool {
        self.origin() != 0 && self.origin() == other.origin()
    }
}

#[inline]
fn named(cluster: &[u8], is_hub: bool) -> u64 {
    // Fixed seeds will do: a peer that wants to pass for a cluster has only to give its name.
    const HASHER: RandomState = RandomState::with_seeds(1, 2, 3, 4);
    HASHER.hash_one((cluster, is_hub)) & ORIGIN_MASK | NAMED
}

/// Draws one of a group's members by weight, from those of the best rank, and returns its index.
/// A member of weight 0 is passed over.
#[inline]
pub(crate) fn draw(
    from: Location,
    members: impl Iterator<Item = (Location, u32)> + Clone,
    random: &mut fastrand::Rng,
) -> Option<usize> {
    let ranked = members.enumerate().filter(|(_, (_, weight))| *weight > 0).filter_map(
        |(index, (location, weight))| Some((index, from.rank(location)?, u64::from(weight))),
    );
    let (mut best, mut total) = (u8::MAX, 0);
    for (_, rank, weight) in ranked.clone() {
        if rank < best {
            (best, total) = (rank, 0);
        }
        total += if rank == best { weight } else { 0 };
    }
    let mut offset = (total > 0).then(|| random.u64(..total))?;
    // Weights may change between the passes. Then the last of the best is as good as any.
    let mut drawn = None;
    for (index, _, weight) in ranked.filter(|&(_, rank, _)| rank == best) {
        drawn = Some(index);
        let Some(left) = offset.checked_sub(weight) else { break };
        offset = left;
    }
    drawn
}

/// Whether a message's list of queue groups has `name`.
pub(crate) fn lists(queues: &[u8], name: &[u8]) -> bool {
    queues.split(|byte| matches!(byte, b' ' | b'\t')).any(|listed| listed == name)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shares(from: Location, members: &[(Location, u32)]) -> Vec<usize> {
        let (mut random, mut counts) = (fastrand::Rng::with_seed(1), vec![0; members.len()]);
        for _ in 0..10_000 {
            if let Some(index) = draw(from, members.iter().copied(), &mut random) {
                counts[index] += 1;
            }
        }
        counts.iter().map(|count| (count + 500) / 1000).collect()
    }

    #[test]
    fn no_message_returns_to_its_cluster_or_takes_a_second_route() {
        let (peer, routed_a) = (Location::route(b""), Location::route(b"a"));
        let (a, b, hub) =
            (Location::down(b"a", 1), Location::down(b"b", 2), Location::up(b"hub", 3));
        let all = [Location::LOCAL, peer, routed_a, a, b, hub];
        let reached = |from: Location| all.map(|to| u8::from(from.reaches(to)));
        assert_eq!(reached(Location::LOCAL), [1, 1, 1, 1, 1, 1]);
        assert_eq!(reached(peer), [1, 0, 0, 1, 1, 0]);
        assert_eq!(reached(routed_a), [1, 0, 0, 0, 1, 0]);
        assert_eq!(reached(Location::down(b"a", 9)), [1, 1, 0, 0, 1, 1]);
        assert_eq!(reached(hub), [1, 0, 0, 1, 1, 0]);
    }

    #[test]
    fn leaves_without_a_cluster_are_told_apart() {
        let (one, other) = (Location::down(b"", 0), Location::down(b"", 1));
        assert!(one.reaches(other) && one.reaches(Location::route(b"")) && !one.reaches(one));
    }

    #[test]
    fn the_own_cluster_comes_first_and_leaves_share_by_weight() {
        let leaves = [
            (Location::down(b"a", 1), 1),
            (Location::route(b"b"), 3),
            (Location::down(b"c", 2), 6),
        ];
        let cluster = [(Location::LOCAL, 1), (Location::route(b""), 4)];
        let all = [&leaves[..], &cluster].concat();
        assert_eq!(shares(Location::LOCAL, &leaves), [1, 3, 6]);
        assert_eq!(shares(Location::LOCAL, &all), [0, 0, 0, 2, 8]);
        assert_eq!(shares(Location::route(b""), &all), [0, 0, 0, 10, 0]);
        assert_eq!(shares(Location::route(b"c"), &leaves), [10, 0, 0]);
        assert_eq!(shares(Location::route(b""), &leaves[1..2]), [10]);
        assert_eq!(shares(Location::up(b"hub", 3), &leaves[1..2]), [0]);
        assert_eq!(shares(Location::LOCAL, &[(Location::LOCAL, 0), leaves[0]]), [0, 10]);
    }
}
