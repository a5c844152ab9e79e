//! What is counted of routes and leaf links.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde::Serialize;

use crate::client::{ClientStats, Closed};
use crate::counter::Counter;
use crate::router::topology::Side;
use crate::supervisor::lock;

const LOST_LINKS_KEPT: usize = 16;
/// After this, a peer that has not come back is taken to be gone for good.
const LOST_LINK_AGE_MAX: Duration = Duration::from_secs(3600);

/// What is at the far end of a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LinkKind {
    Route,
    Leaf,
    Hub,
}

impl LinkKind {
    pub(crate) const ALL: [Self; 3] = [Self::Route, Self::Leaf, Self::Hub];

    pub(crate) fn name(self) -> &'static str {
        ["route", "leaf", "hub"][self as usize]
    }
}

impl From<Side> for LinkKind {
    fn from(side: Side) -> Self {
        match side {
            Side::Local | Side::Route => Self::Route,
            Side::Down => Self::Leaf,
            Side::Up => Self::Hub,
        }
    }
}

pub(crate) struct LinkStats {
    pub(crate) kind: LinkKind,
    pub(crate) server_id: String,
    pub(crate) cluster: String,
    pub(crate) is_dialled: bool,
    /// The entries of interest that have been announced to it.
    pub(crate) announced: Counter,
    pub(crate) connection: Arc<ClientStats>,
}

/// A peer to which there should be a link, and is none.
#[derive(Clone, Serialize)]
pub(crate) struct Dialling {
    pub(crate) kind: &'static str,
    pub(crate) url: String,
    /// Rather than learnt from another member.
    pub(crate) configured: bool,
    pub(crate) failures: u32,
    pub(crate) error: Option<String>,
}

/// One that its peer had dialled. Only the peer knows whether it should be there.
#[derive(Clone)]
pub(crate) struct LostLink {
    pub(crate) kind: LinkKind,
    pub(crate) name: String,
    pub(crate) time: Instant,
}

pub(crate) type Total = (&'static str, &'static str, fn(&ClientStats) -> u64);

pub(crate) const TOTALS: [Total; 5] = [
    ("link_messages_in_total", "Messages read from links.", |it| it.traffic.messages_in.get()),
    ("link_messages_out_total", "Messages written to links.", |it| it.traffic.delivered.get()),
    ("link_bytes_in_total", "Bytes read from links.", |it| it.traffic.bytes_in.get()),
    ("link_bytes_out_total", "Bytes written to links.", |it| it.traffic.bytes_out.get()),
    ("links_opened_total", "Links made.", |_| 1),
];

pub(crate) const CLOSED_REASONS: [&str; 5] = ["peer", "slow", "stale", "protocol", "revoked"];

#[derive(Default)]
pub(crate) struct LinksStats {
    /// The control thread waits for this lock, so hold it only to copy.
    pub(crate) list: Mutex<LinkList>,
    pub(crate) dialling: Mutex<Vec<Dialling>>,
    /// Oldest first.
    lost: Mutex<VecDeque<LostLink>>,
    pub(crate) refused: Counter,
    pub(crate) discarded: Counter,
}

#[derive(Clone, Default)]
pub(crate) struct LinkList {
    pub(crate) open: BTreeMap<u64, Arc<LinkStats>>,
    /// The totals of links that have gone, by kind.
    pub(crate) past: [[u64; TOTALS.len()]; LinkKind::ALL.len()],
    pub(crate) closed: [[u64; CLOSED_REASONS.len()]; LinkKind::ALL.len()],
}

impl LinksStats {
    pub(crate) fn open(&self, link: &Arc<LinkStats>) {
        lock(&self.list).open.insert(link.connection.id, Arc::clone(link));
    }

    pub(crate) fn close(&self, link: &LinkStats, reason: Closed, is_revoked: bool) {
        if !link.is_dialled {
            let (mut lost, name) = (lock(&self.lost), link.connection.name.clone());
            lost.retain(|earlier| earlier.name != name);
            if lost.len() == LOST_LINKS_KEPT {
                lost.pop_front();
            }
            lost.push_back(LostLink { kind: link.kind, name, time: Instant::now() });
        }
        let mut list = lock(&self.list);
        list.open.remove(&link.connection.id);
        for (past, (.., total)) in list.past[link.kind as usize].iter_mut().zip(TOTALS) {
            *past += total(&link.connection);
        }
        let reason = match reason {
            _ if is_revoked => 4,
            Closed::ByPeer => 0,
            Closed::Slow => 1,
            Closed::Stale => 2,
            _ => 3,
        };
        list.closed[link.kind as usize][reason] += 1;
    }

    /// Those whose peers have no link now.
    pub(crate) fn lately_lost(&self) -> Vec<LostLink> {
        let mut lost = Vec::from(lock(&self.lost).clone());
        let open: Vec<_> = lock(&self.list).open.values().cloned().collect();
        lost.retain(|it| {
            it.time.elapsed() < LOST_LINK_AGE_MAX
                && open.iter().all(|link| link.connection.name != it.name)
        });
        lost
    }

    pub(crate) fn count(&self, is_counted: fn(LinkKind) -> bool) -> usize {
        lock(&self.list).open.values().filter(|link| is_counted(link.kind)).count()
    }
}
