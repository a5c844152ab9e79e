//! How the messages of one link enter the router.

use super::interest::Peer;
use super::wire::Dialect;
use crate::ring::Slot;
use crate::router::topology::Location;
use crate::router::{Annotations, Ingress};

#[derive(Clone)]
pub(super) struct Inlet {
    pub(super) slot: Slot,
    pub(super) dialect: Dialect,
    pub(super) location: Location,
    /// A leaf link's far cluster, which is the origin of all that comes over it.
    cluster: Box<[u8]>,
    is_labelcast: bool,
}

impl Inlet {
    pub(super) fn new(slot: Slot, peer: &Peer) -> Self {
        let (location, cluster) = (peer.location(slot), peer.cluster.clone());
        Self { slot, dialect: peer.dialect, location, cluster, is_labelcast: peer.takes_patterns }
    }

    /// For messages that name this origin and these queue groups.
    #[inline]
    pub(super) fn ingress<'a>(&'a self, origin: &'a [u8], queues: &'a [u8]) -> Ingress<'a> {
        let (location, origin) = match self.dialect {
            Dialect::Leaf => (self.location, &*self.cluster),
            _ => (Location::route(origin), origin),
        };
        Ingress {
            slot: Some(self.slot),
            location,
            origin,
            queues,
            annotations: Annotations::read(if self.is_labelcast { queues } else { b"" }),
            is_foreign: !self.is_labelcast,
            is_trusted: self.is_labelcast,
            ..Ingress::ENGINE
        }
    }
}
