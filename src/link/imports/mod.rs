//! The feeds that one worker's links bring in: each message once, whichever links have it, and an
//! `outage` for what none of them can give.
//!
//! Of the links that bring one numbering, one **supplies** it, and its messages are routed as they
//! come. A feed that this server reads itself comes before any link. The messages of the others
//! wait in a queue until the history proves each a copy. One that it does not prove in time is
//! routed, and its link takes over.

mod doubt;
mod feed;
mod outages;
mod source;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

pub(super) use self::doubt::Doubt;
pub(super) use self::feed::PATIENCE;
use self::feed::{Context, Feed};
use self::outages::{Ending, Outages};
pub(super) use self::outages::{IN_FLIGHT_TIME, notice as outage};
use super::identity::{Identity, sequenced_feeds};
use super::inlet::Inlet;
use super::twins::Twins;
use super::wire::ResumeLine;
use crate::feed::FeedList;
use crate::history::Index;
use crate::position::{self, Origin};
use crate::ring::LossCause;
use crate::router::{LastValues, LossNotice, Message, Router, RoutingTable};
use crate::sys::clock::Time;
use crate::sys::udp::wall_clock_ns;

/// How often a queue that waits for the history looks again.
const POLL_INTERVAL: Duration = Duration::from_millis(1);
/// A thread that takes this long between steps has not been listening.
const STALL_TIME: Duration = Duration::from_millis(250);
const SEED_POLL_INTERVAL: Duration = Duration::from_millis(10);
const SWEEP_INTERVAL: Duration = Duration::from_millis(100);
/// A peer may name any number of feeds. Further ones are routed, but neither compared nor resumed.
const FEEDS_MAX: usize = 4096;

/// One link, as its session and the imports share it.
pub(super) struct Link {
    pub(super) inlet: Inlet,
    pub(super) peer: Identity,
}

/// What a link's session has seen of its traffic.
#[derive(Clone, Copy, Default)]
pub(super) struct Activity {
    pub(super) heard_at: Time,
    /// When it last brought a message without a position.
    pub(super) published_at: Option<Time>,
    /// When all that was queued for it had last been written, if that is not so now.
    pub(super) behind_since: Option<Time>,
}

pub(crate) struct Imports {
    routing: Arc<RoutingTable>,
    own_feeds: Arc<FeedList>,
    index: Index,
    feeds: HashMap<Box<[u8]>, Feed, ahash::RandomState>,
    outages: Outages,
    pub(crate) twins: Twins,
    /// Links that have closed since the last step.
    closed: Vec<(Arc<Link>, Activity)>,
    queue_bytes_max: usize,
    /// When it last stepped, if anything was left waiting then.
    waiting_since: Option<Time>,
    woke_at: Time,
    next_check: Time,
    next_sweep: Time,
    /// The last link that brought last values, and when to look whether they have changed any.
    seeded: Option<(Arc<Link>, Time)>,
}

impl Imports {
    pub(crate) fn new(routing: Arc<RoutingTable>, own_feeds: Arc<FeedList>) -> Self {
        Self {
            index: Index::new(Arc::clone(&routing.history), 0..routing.history.tracks()),
            queue_bytes_max: routing.fabric.client_bytes(),
            outages: Outages::new(routing.history.age()),
            twins: Twins::new(Arc::clone(&routing)),
            routing,
            own_feeds,
            feeds: HashMap::default(),
            closed: Vec::new(),
            waiting_since: None,
            woke_at: Time::default(),
            next_check: Time::NEVER,
            next_sweep: Time::NEVER,
            seeded: None,
        }
    }

    pub(super) fn last_values(&self) -> Option<&Arc<LastValues>> {
        self.routing.last_values.as_ref()
    }

    /// When a [step](Self::step) next has something to do.
    #[inline]
    pub(crate) fn due(&self) -> Time {
        let seeds = self.seeded.as_ref().map_or(Time::NEVER, |it| it.1);
        self.next_check
            .min(self.next_sweep)
            .min(self.outages.due())
            .min(self.twins.due())
            .min(seeds)
    }

    /// Does a little of what is due. The caller commits the router.
    pub(crate) fn step(&mut self, router: &mut Router, now: Time) {
        router.set_time(now);
        if self.waiting_since.is_some_and(|last| last + STALL_TIME < now) {
            self.woke_at = now;
        }
        if self.twins.due() <= now {
            self.twins.step(&mut self.index, router, (now, self.woke_at));
        }
        self.announce_seeds(router, now);
        let Self { routing, index, feeds, outages, queue_bytes_max, .. } = self;
        let context = &mut Context {
            routing,
            index,
            router,
            now,
            woke_at: self.woke_at,
            queue_bytes_max: *queue_bytes_max,
        };
        for (link, activity) in self.closed.drain(..) {
            let streams =
                feeds.values_mut().filter_map(|feed| feed.close(&link, context)).collect();
            outages.begin(Ending { link, activity, streams }, context);
        }
        if self.next_check <= now {
            let checks = feeds.values_mut().filter_map(|feed| feed.check(context));
            let pause = |has_more| if has_more { now } else { now + POLL_INTERVAL };
            self.next_check = checks.map(pause).min().unwrap_or(Time::NEVER);
        }
        outages.expire(context, |stream| {
            feeds.get_mut(position::feed_of(&stream.numbering)).is_some_and(|it| it.settle(stream))
        });
        if self.next_sweep <= now {
            let has_more = feeds.values_mut().fold(false, |any, feed| feed.sweep(context) | any);
            feeds.retain(|_, feed| !feed.is_empty());
            self.next_sweep = if has_more { now + SWEEP_INTERVAL } else { Time::NEVER };
        }
        self.waiting_since = (self.next_check.min(self.twins.due()) != Time::NEVER).then_some(now);
    }

    pub(super) fn watch_seeds(&mut self, link: &Arc<Link>, now: Time) {
        self.seeded = Some((Arc::clone(link), now + SEED_POLL_INTERVAL));
    }

    fn announce_seeds(&mut self, router: &mut Router, now: Time) {
        let Some((link, _)) = self.seeded.take_if(|it| it.1 <= now) else { return };
        let Some(values) = self.last_values().cloned() else { return };
        if !values.seeds.are_settled() {
            self.watch_seeds(&link, now);
        }
        if let Some(notice) = values.seeds.take_notice() {
            let notice = LossNotice { link: Some(link.peer.name.as_str().into()), ..notice };
            router.announce_from(&notice, link.inlet.location);
        }
    }

    /// Tells junior twins of the last messages, so that none serves them again.
    pub(crate) fn finish(&mut self, router: &mut Router) {
        self.twins.finish(&mut self.index, router);
        router.commit();
    }

    /// Whether a link's messages of this numbering may be routed as they come.
    #[inline]
    pub(super) fn admits(&mut self, link: &Arc<Link>, origin: &Origin<'_>, now: Time) -> bool {
        self.feed(origin.feed(), now).is_none_or(|feed| feed.admits(link, origin, now))
    }

    /// Takes the last of some that were admitted and have been routed.
    #[inline]
    pub(super) fn note_routed(&mut self, link: &Arc<Link>, message: &Message<'_>, now: Time) {
        if let Some(feed) = self.feeds.get_mut(message.origin.feed()) {
            feed.note_routed(link, message.origin, Some(message.check()), now);
        }
    }

    /// Takes whole frames or lines of one feed, to be routed in order unless they prove to be copies.
    pub(super) fn enqueue(&mut self, link: &Arc<Link>, feed: &[u8], bytes: &[u8], now: Time) {
        self.next_check = now;
        self.waiting_since.get_or_insert(now);
        self.feed(feed, now).into_iter().for_each(|feed| feed.enqueue(link, bytes, now));
    }

    /// Whether all that a link had brought by this time has left its queues.
    pub(super) fn has_decided(&self, link: &Arc<Link>, time: Time) -> bool {
        self.feeds.values().filter_map(|feed| feed.queued_since(link)).all(|since| since > time)
    }

    /// Takes a notice, and the line that brought it.
    pub(super) fn take_notice(
        &mut self,
        link: &Arc<Link>,
        (notice, line): (&LossNotice<'_>, &[u8]),
        router: &mut Router,
    ) {
        let (name, now) = (notice.feed_key(), router.time());
        let must_wait = |feed: &Vec<u8>| self.feed(feed, now).is_some_and(|it| it.doubts(link));
        match name.clone().filter(must_wait) {
            Some(feed) => self.enqueue(link, &feed, line, now),
            None => {
                let feed = name.filter(|_| notice.cause == LossCause::Reset);
                feed.and_then(|it| self.feeds.get_mut(&it[..]))
                    .into_iter()
                    .for_each(|it| it.note_reset(link));
                router.announce_from(notice, link.inlet.location)
            }
        }
    }

    /// What a link that has just come up is to be asked for.
    pub(super) fn resume_line(
        &mut self,
        link: &Arc<Link>,
        opened_at: Time,
    ) -> (ResumeLine, Option<Doubt>) {
        let positions = self.feeds.iter_mut().filter_map(|(name, feed)| feed.ask(name, link));
        let positions = positions.collect();
        let closing = self.closed.iter().map(|(old, activity)| (&**old, activity));
        let closing = closing.filter(|(old, _)| link.peer.replaces(&old.peer));
        let earliest = closing
            .chain(self.outages.unresumed(&link.peer))
            .map(|(old, activity)| (activity.heard_at, old.peer.id != link.peer.id))
            .min();
        let Some((heard_at, is_another)) = earliest else {
            return (ResumeLine { silence: None, has_outstayed: false, positions }, None);
        };
        let (away, silence) = (heard_at.until(Time::now()), Some(heard_at.until(opened_at)));
        let has_outstayed = self.outages.is_absent(&link.peer);
        let doubt = Doubt::new(wall_clock_ns(), away, is_another, has_outstayed);
        (ResumeLine { silence, has_outstayed, positions }, Some(doubt))
    }

    /// Takes a message or a position from a link that has returned, before anything else does.
    pub(super) fn check_start(
        &mut self,
        (link, doubt): (&Arc<Link>, &Doubt),
        (origin, is_message): (&Origin<'_>, bool),
        router: &mut Router,
    ) {
        let Some(feed) = self.feed(origin.feed(), router.time()) else { return };
        if feed.is_news(link, origin.numbering)
            && doubt.covers(origin, is_message, link.peer.imports(origin.feed()))
        {
            self.missed(link, origin.feed(), router);
        }
    }

    /// From when the last link to this peer had messages that were never written.
    pub(super) fn take_unsent_since(&mut self, link: &Link) -> Option<Time> {
        self.outages.take_unsent_since(&link.peer)
    }

    /// Takes a peer's word that it cannot give all that it was asked for, of a feed or otherwise.
    pub(super) fn missed(&mut self, link: &Arc<Link>, feed: &[u8], router: &mut Router) {
        let feed = (!feed.is_empty()).then(|| self.feed(feed, router.time())).flatten();
        if feed.is_none_or(|feed| feed.missed(link, router.time())) {
            self.outages.confirm(link, router);
        }
    }

    pub(super) fn resumed(&mut self, link: &Link) {
        self.outages.end(&link.peer);
    }

    pub(super) fn close(&mut self, link: Arc<Link>, activity: Activity) {
        self.twins.close(&link);
        self.closed.push((link, activity));
        (self.next_check, self.next_sweep) = Default::default();
    }

    #[inline]
    fn feed(&mut self, name: &[u8], now: Time) -> Option<&mut Feed> {
        if !self.feeds.contains_key(name) && self.feeds.len() < FEEDS_MAX {
            self.feeds.insert(name.into(), Feed::new(Arc::clone(&self.own_feeds), name));
        }
        self.next_sweep = self.next_sweep.min(now + SWEEP_INTERVAL);
        self.feeds.get_mut(name)
    }
}

fn is_read_here(own_feeds: &FeedList, feed: &[u8]) -> bool {
    sequenced_feeds(own_feeds).any(|name| name == feed)
}
