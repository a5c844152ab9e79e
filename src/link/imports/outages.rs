//! Decides when a lost link is an `outage`.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use super::feed::{Context, StreamId};
use super::{Activity, Link};
use crate::link::identity::Identity;
use crate::ring::LossCause;
use crate::router::{LossNotice, Router};
use crate::sys::clock::Time;

/// A link that brought a published message this shortly before its end may have had more on the way.
/// One that was written this shortly before a link fell behind may have stayed in its socket.
pub(in crate::link) const IN_FLIGHT_TIME: Duration = Duration::from_millis(250);
/// Past this, the oldest is given up early.
const LOST_MAX: usize = 1 << 14;

/// A link that has closed.
pub(super) struct Ending {
    pub(super) link: Arc<Link>,
    pub(super) activity: Activity,
    /// The latest numbering of each feed that it brought.
    pub(super) streams: Vec<StreamId>,
}

struct Lost {
    ending: Ending,
    /// By then the history has nothing more of it.
    deadline: Time,
    /// Its peer, or one that replaces it, has been asked for what it lost.
    is_resumed: bool,
    is_announced: bool,
}

pub(super) struct Outages {
    history_age: Duration,
    /// The oldest first.
    lost: Vec<Lost>,
    /// Those that passed their deadlines with nothing to announce. Something may have been published
    /// or have begun by the time that they return.
    absent: VecDeque<Lost>,
}

impl Outages {
    pub(super) fn new(history_age: Duration) -> Self {
        Self { history_age, lost: Vec::new(), absent: VecDeque::new() }
    }

    #[inline]
    pub(super) fn due(&self) -> Time {
        self.lost.first().map_or(Time::NEVER, |lost| lost.deadline)
    }

    pub(super) fn begin(&mut self, ending: Ending, context: &mut Context<'_>) {
        let Activity { heard_at, published_at, .. } = ending.activity;
        let takes_positions = ending.link.peer.takes_positions;
        let is_announced = !takes_positions
            || published_at.is_some_and(|at| at + IN_FLIGHT_TIME > heard_at.max(context.now));
        if is_announced {
            announce(&ending.link, context.router);
        }
        if let Some(oldest) = self.lost.len().checked_sub(LOST_MAX) {
            self.lost[oldest].deadline = context.now;
        }
        let deadline = context.now + self.history_age;
        let lost = Lost { ending, deadline, is_resumed: false, is_announced };
        self.lost.extend(takes_positions.then_some(lost));
    }

    /// Gives up on links that have stayed away. `is_supplied` says whether a stream goes on anyway.
    pub(super) fn expire(
        &mut self,
        context: &mut Context<'_>,
        mut is_supplied: impl FnMut(&StreamId) -> bool,
    ) {
        let expired = self.lost.iter().take_while(|lost| lost.deadline <= context.now).count();
        for mut lost in self.lost.drain(..expired).filter(|lost| !lost.is_resumed) {
            let streams = std::mem::take(&mut lost.ending.streams);
            let has_stopped = streams.iter().filter(|stream| !is_supplied(stream)).count() > 0;
            if lost.is_announced {
                continue;
            }
            if has_stopped || lost.ending.activity.published_at.is_some() {
                announce(&lost.ending.link, context.router);
            } else {
                self.absent.push_back(lost);
            }
        }
        self.absent.drain(..self.absent.len().saturating_sub(LOST_MAX));
    }

    /// The lost links that a link to this peer is to carry on from.
    pub(super) fn unresumed(
        &mut self,
        peer: &Identity,
    ) -> impl Iterator<Item = (&Link, &Activity)> {
        let lost = self.replaced_by(peer).filter(|lost| !lost.is_resumed);
        lost.map(|lost| (&*lost.ending.link, &lost.ending.activity))
    }

    pub(super) fn is_absent(&self, peer: &Identity) -> bool {
        self.absent.iter().any(|lost| peer.replaces(&lost.ending.link.peer))
    }

    pub(super) fn take_unsent_since(&mut self, peer: &Identity) -> Option<Time> {
        let times =
            self.replaced_by(peer).filter_map(|lost| lost.ending.activity.behind_since.take());
        times.min().map(|time| time.before(IN_FLIGHT_TIME))
    }

    /// Announces that a link has lost something, under the name of any that it replaces.
    pub(super) fn confirm(&mut self, link: &Link, router: &mut Router) {
        let lost = self.replaced_by(&link.peer).filter(|lost| !lost.is_resumed).last();
        let name = lost.map_or(&link.peer.name, |lost| {
            lost.is_announced = true;
            &lost.ending.link.peer.name
        });
        router.announce_from(&notice(name, None), link.inlet.location);
    }

    pub(super) fn end(&mut self, peer: &Identity) {
        self.replaced_by(peer).for_each(|lost| lost.is_resumed = true);
        self.absent.retain(|lost| !lost.is_resumed);
    }

    fn replaced_by(&mut self, peer: &Identity) -> impl Iterator<Item = &mut Lost> {
        self.absent
            .iter_mut()
            .chain(&mut self.lost)
            .filter(|lost| peer.replaces(&lost.ending.link.peer))
    }
}

pub(in crate::link) fn notice(link: &str, messages: Option<u64>) -> LossNotice<'_> {
    LossNotice { link: Some(link.into()), messages, ..LossNotice::new(LossCause::Outage, 0) }
}

pub(super) fn announce(link: &Link, router: &mut Router) {
    router.announce_from(&notice(&link.peer.name, None), link.inlet.location);
}
