//! The subscriptions that take positions, and those of them that [resume](crate::router::Resumes).

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::Release;

use super::detach::all_steps;
use super::{Registry, SubscribeError};
use crate::label::{Pattern, Step};
use crate::position::Position;
use crate::ring::Slot;
use crate::router::by_slot::BySlot;
use crate::router::interest::Interest;
use crate::router::link_positions::LinkEnd;
use crate::router::progress::Follower;
use crate::router::resume::{
    AnswerAddress, EventKind, Fetch, HandOver, Muted, NAMED, OTHER, Page, PageRequest, Recipient,
    Request, ResumeEvent, WHOLE_LINK,
};
use crate::router::subscription::Subscription;
use crate::router::table::{MutedTarget, RoutingTable};
use crate::router::target::{Egress, TargetId};
use crate::router::topology::Location;
use crate::router::trie::Builder;
use crate::sys::clock::Time;

/// Producers send each of a client's followers a frame for each feed in each second.
pub(super) const FOLLOWERS_MAX: usize = 1024;
/// Stands for the generation that has yet to be published.
const NEXT: u64 = u64::MAX;

#[derive(Default)]
pub(super) struct Following {
    followers: BTreeMap<(Slot, TargetId), Follower>,
    /// The same as a snapshot has them, unless they have changed.
    published: Option<Arc<[Follower]>>,
    has_new_follower: bool,
    muted: BySlot<[MutedTarget]>,
    /// For each that is muted, who it is and the number of its last request.
    resumes: BTreeMap<(Slot, TargetId), (Recipient, u64)>,
    requests: u64,
    events: Vec<ResumeEvent>,
}

impl Following {
    pub(super) fn is_muted(&self, slot: Slot, target: TargetId) -> bool {
        self.resumes.contains_key(&(slot, target))
    }

    pub(super) fn note_edit(&mut self, slot: Slot, id: TargetId) {
        if self.is_muted(slot, id) {
            self.set_muted(slot, id, Some(MutedTarget { id, own_trie: None }));
        }
    }

    /// For a subscription that has ended. Its resume still has to pass on the notices until now.
    pub(super) fn end(&mut self, slot: Slot, target: TargetId) {
        self.unmute(slot, target);
        self.unfollow(slot, target);
    }

    /// The thread of a client's resumes knows when the client goes.
    pub(super) fn forget(&mut self, slot: Slot) {
        let all = (slot, 0)..=(slot, TargetId::MAX);
        if self.followers.extract_if(all.clone(), |_, _| true).count() > 0 {
            self.published = None;
        }
        if self.resumes.extract_if(all, |_, _| true).count() > 0 {
            self.muted.set(slot, None);
        }
        self.events.retain(|event| event.slot() != slot);
    }

    /// What the next snapshot has: the followers, those that are muted, and whether there are any.
    pub(super) fn publish(
        &mut self,
        routing: &RoutingTable,
        generation: u64,
    ) -> (Arc<[Follower]>, BySlot<[MutedTarget]>, bool) {
        let mut heads = None;
        for event in self.events.iter_mut().filter(|event| event.generation == NEXT) {
            event.generation = generation;
            if let EventKind::Request(request) = &mut event.kind {
                let all = || routing.history.heads().into();
                request.heads = Arc::clone(heads.get_or_insert_with(all));
            }
        }
        let followers = self.published.get_or_insert_with(|| {
            let followers = self.followers.values_mut().map(|follower| {
                follower.since = follower.since.min(generation);
                follower.clone()
            });
            followers.collect()
        });
        (Arc::clone(followers), self.muted.clone(), !self.resumes.is_empty())
    }

    /// Wakes the producers of quiet feeds for any new followers.
    pub(super) fn announce(&mut self, routing: &RoutingTable, generation: u64) {
        if std::mem::take(&mut self.has_new_follower) {
            routing.newest_follower.store(generation, Release);
            routing.wake_producers();
        }
    }

    fn follow(
        &mut self,
        slot: Slot,
        target: TargetId,
        resumed: Option<Arc<[Position]>>,
        link: Option<Location>,
    ) {
        self.followers
            .insert((slot, target), Follower { slot, target, since: NEXT, resumed, link });
        (self.published, self.has_new_follower) = (None, true);
    }

    fn unfollow(&mut self, slot: Slot, target: TargetId) {
        if self.followers.remove(&(slot, target)).is_some() {
            self.published = None;
        }
    }

    fn mute(&mut self, slot: Slot, muted: MutedTarget, mut request: Request) {
        (self.requests, request.number) = (self.requests + 1, self.requests);
        let target = muted.id;
        self.resumes.insert((slot, target), (request.recipient.clone(), request.number));
        self.set_muted(slot, target, Some(muted));
        let (muted, kind) = (Muted { slot, target }, EventKind::Request(Box::new(request)));
        self.events.push(ResumeEvent { muted, generation: NEXT, kind });
    }

    fn unmute(&mut self, slot: Slot, target: TargetId) {
        if self.resumes.remove(&(slot, target)).is_some() {
            self.set_muted(slot, target, None);
            self.events.push(ResumeEvent {
                muted: Muted { slot, target },
                generation: NEXT,
                kind: EventKind::End,
            });
        }
    }

    fn set_muted(&mut self, slot: Slot, id: TargetId, muted: Option<MutedTarget>) {
        let others = self.muted.get(slot).into_iter().flatten().filter(|other| other.id != id);
        let all: Arc<[_]> = others.cloned().chain(muted).collect();
        self.muted.set(slot, (!all.is_empty()).then_some(all));
    }
}

impl Registry {
    pub(crate) fn check_room_for_positions(
        &mut self,
        slot: Slot,
        sid: &[u8],
    ) -> Result<(), SubscribeError> {
        let own = self.live(slot, sid).map(|subscription| subscription.target);
        let all = self.following.followers.range((slot, 0)..=(slot, TargetId::MAX));
        let others = all.filter(|(key, _)| Some(key.1) != own).count();
        (others < FOLLOWERS_MAX).then_some(()).ok_or(SubscribeError::Followers)
    }

    /// Says whether a response queue's messages carry their positions.
    pub(crate) fn set_positions(&mut self, slot: Slot, sid: &[u8], is_on: bool) {
        let Some(&mut Subscription { target: id, .. }) = self.live(slot, sid) else { return };
        if self.routing.targets.get(id).takes_positions() == is_on {
            return;
        }
        self.reselect(slot, sid);
        let target = self.routing.targets.get(id);
        // The request came with headers, whatever the client had said before its `SUB`.
        target.add_flags(Egress::ONCE | Egress::HEADERS);
        target.set_takes_positions(is_on);
        self.notes_publishing = true;
        match is_on {
            true => self.following.follow(slot, id, None, None),
            false => self.following.unfollow(slot, id),
        }
        self.changed = true;
    }

    /// Mutes a response queue, whose tag has just been given the patterns that a request `named`.
    pub(crate) fn resume(
        &mut self,
        slot: Slot,
        sid: &[u8],
        (tag, named): (&[u8], &[Pattern]),
        positions: Vec<Position>,
        answer: Option<AnswerAddress>,
    ) {
        self.reselect(slot, sid);
        let limits = self.limits.pattern;
        let Some(subscription) = self.live(slot, sid) else { return };
        let (mut builder, mut has_others) = (Builder::new(), false);
        builder.globs_per_anchor_max = usize::MAX;
        let mut insert = |interest: Interest, value| {
            builder.insert(&interest.into_alternatives(), value).expect("it has no limit");
        };
        named.iter().for_each(|pattern| insert(Interest::of_pattern(pattern), NAMED));
        let texts: HashSet<_> = named.iter().map(Pattern::as_str).collect();
        for (own_tag, all) in subscription.extras.iter().flat_map(|extras| &extras.tags) {
            for text in all.iter().filter(|text| **own_tag != *tag || !texts.contains(&***text)) {
                insert(Interest::of_accepted_pattern(text, limits), OTHER);
                has_others = true;
            }
        }
        insert(
            Interest::of_subject(&subscription.subject, limits).expect("it was accepted"),
            OTHER,
        );
        let (id, trie) = (subscription.target, Arc::new(builder.trie()));
        if let Some(follower) = self.following.followers.get_mut(&(slot, id)) {
            follower.resumed = Some(positions.as_slice().into());
        }
        let published_at = self.routing.publishing.latest(named);
        let named = has_others.then(|| Arc::clone(&trie));
        let request = Request {
            named,
            answer,
            published_at,
            ..Request::new(Recipient::Queue(sid.into()), positions)
        };
        self.following.mute(slot, MutedTarget { id, own_trie: Some(trie) }, request);
        self.changed = true;
    }

    /// Mutes a new link to a labelcast, until its peer has said where to [begin](Self::resume_link).
    pub(crate) fn open_link(&mut self, end: LinkEnd) {
        let request =
            Request { is_placeholder: true, ..Request::new(Recipient::Link(end), Vec::new()) };
        self.following.mute(end.slot, MutedTarget { id: WHOLE_LINK, own_trie: None }, request);
        self.set_link_listener(end.slot, Some(end));
    }

    /// `since` is when the peer last heard from this server, if it has lost a link to it. With
    /// `replays`, it gets the feeds that it has no position of from then on.
    pub(crate) fn resume_link(
        &mut self,
        slot: Slot,
        positions: Vec<Position>,
        since: Option<Time>,
        replays: bool,
    ) {
        let Some((recipient, _)) = self.following.resumes.get(&(slot, WHOLE_LINK)).cloned() else {
            return;
        };
        let subscriptions =
            self.clients.get(&slot).into_iter().flat_map(|it| it.subscriptions.values());
        let subjects = subscriptions.map(|subscription| &*subscription.subject);
        let has_missed =
            since.is_some_and(|since| self.routing.publishing.may_match(subjects, since));
        let since = since.filter(|_| replays);
        let request = Request { since, has_missed, ..Request::new(recipient, positions) };
        self.following.mute(slot, MutedTarget { id: WHOLE_LINK, own_trie: None }, request);
        self.changed = true;
    }

    pub(crate) fn hand_over(
        &mut self,
        &HandOver { muted: Muted { slot, target }, number }: &HandOver,
    ) {
        let found = self.following.resumes.get(&(slot, target));
        let Some((recipient, _)) = found.filter(|(_, last)| *last == number).cloned() else {
            return;
        };
        self.following.unmute(slot, target);
        match recipient {
            Recipient::Link(end) => self.following.follow(slot, target, None, Some(end.location)),
            Recipient::Queue(sid) => {
                if let Some(follower) = self.following.followers.remove(&(slot, target)) {
                    self.following.follow(slot, target, follower.resumed, None);
                }
                self.reselect(slot, &sid);
            }
        }
        self.changed = true;
    }

    /// What a resume matches, unless that has more than so many patterns.
    pub(crate) fn alternatives_of(
        &self,
        muted: Muted,
        patterns_max: usize,
    ) -> Option<Vec<Vec<Step>>> {
        let (recipient, _) = self.following.resumes.get(&(muted.slot, muted.target))?;
        let subscriptions = &self.clients.get(&muted.slot)?.subscriptions;
        let steps = |subscription| all_steps(subscription, self.limits.pattern);
        match recipient {
            Recipient::Queue(sid) => {
                let queue = subscriptions.get(sid)?;
                (queue.extras.as_ref()?.tagged_patterns <= patterns_max).then(|| steps(queue))
            }
            Recipient::Link(_) => {
                let plain = subscriptions.values().filter(|it| it.queue_group().is_none());
                (subscriptions.len() <= patterns_max).then(|| plain.flat_map(steps).collect())
            }
        }
    }

    /// What a linked server's subjects match. One that is over a limit here matches everything.
    pub(crate) fn read_subjects(&self, subjects: &[u8]) -> Vec<Vec<Step>> {
        Interest::alternatives_of_all(subjects, self.limits.pattern)
    }

    /// The link that last brought the feed of a position.
    pub(crate) fn supplier_of(&self, position: &Position) -> Option<Slot> {
        self.routing
            .board
            .latest(position.origin().feed(), |track| !RoutingTable::is_feed_track(track))?
            .link
    }

    pub(crate) fn take_page(&mut self, request: PageRequest, page: Page) {
        let kind = EventKind::Page(request.number, Box::new(page));
        self.following.events.push(ResumeEvent { muted: request.muted, generation: NEXT, kind });
    }

    /// Has a link's worker make a page, once the interest that came before the request is in force.
    pub(crate) fn fetch(&mut self, link: Slot, fetch: Fetch) {
        let (muted, kind) =
            (Muted { slot: link, target: WHOLE_LINK }, EventKind::Fetch(Box::new(fetch)));
        self.following.events.push(ResumeEvent { muted, generation: NEXT, kind });
    }

    /// Those of the last generation, to be passed on once that is in force.
    pub(crate) fn take_resume_events(&mut self) -> Vec<ResumeEvent> {
        std::mem::take(&mut self.following.events)
    }
}
