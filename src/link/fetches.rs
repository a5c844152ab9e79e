//! The control thread's part in [pages](crate::router::Page): it asks the link that brings a feed,
//! for a resume here or for a server further on, and passes the answer back.

use std::collections::HashMap;

use super::identity::feed_key;
use super::widen::spell_within;
use super::wire::{FetchLine, OwnedPage};
use crate::ring::Slot;
use crate::router::topology::{Location, Side};
use crate::router::{Fetch, LinkEnd, Page, PageEnd, PageRequest, Registry};

/// A request with more asks for every label, and the asker picks its own.
const SUBJECT_BYTES_MAX: usize = 256 << 10;
/// Links form a tree, so only a loop that is being closed has a longer way.
const HOPS_MAX: u64 = 32;
const PENDING_MAX: usize = 1 << 17;

enum Asker {
    Resume(PageRequest),
    /// With its own number for the request.
    Link(Slot, u64),
}

#[derive(Default)]
pub(super) struct Fetches {
    /// The links to labelcasts.
    ends: Vec<LinkEnd>,
    /// The keys of the feeds that each one's peer reads.
    feeds: HashMap<Slot, Vec<u32>>,
    /// This server has a hub that is out of reach, or may have yet to find its cluster.
    pub(super) awaits_links: bool,
    /// Each with the link that was asked.
    pending: HashMap<u64, (Slot, Asker)>,
    last_id: u64,
    /// They must follow the interest that their pages are to match.
    pub(super) unsent: Vec<(Slot, Vec<u8>)>,
}

impl Fetches {
    pub(super) fn join(&mut self, end: LinkEnd, feeds: Vec<u32>) {
        self.feeds.insert(end.slot, feeds);
        self.ends.push(end);
    }

    pub(super) fn leave(&mut self, registry: &mut Registry, slot: Slot) {
        self.feeds.remove(&slot);
        self.ends.retain(|end| end.slot != slot);
        self.pending
            .retain(|_, (_, asker)| !matches!(asker, Asker::Link(link, _) if *link == slot));
        let failed: Vec<_> = self.pending.extract_if(|_, (asked, _)| *asked == slot).collect();
        failed.into_iter().for_each(|(_, (_, asker))| self.refuse(registry, asker, Page::later()));
        self.unsent.retain(|(link, _)| *link != slot);
    }

    pub(super) fn ask(&mut self, registry: &mut Registry, request: PageRequest) {
        let alternatives = registry.alternatives_of(request.muted, SUBJECT_BYTES_MAX / 16);
        let subjects =
            alternatives.map_or_else(|| b">".to_vec(), |all| spell_within(&all, SUBJECT_BYTES_MAX));
        let (position, bytes) = (request.position.clone(), request.bytes.max(subjects.len()));
        let from = self.location_of(request.muted.slot());
        self.pass_on(
            registry,
            FetchLine { id: 0, hops: 0, bytes, position, subjects },
            from,
            Asker::Resume(request),
        );
    }

    /// `is_read` says whether this server reads the feed itself.
    pub(super) fn take_request(
        &mut self,
        registry: &mut Registry,
        slot: Slot,
        line: FetchLine,
        is_read: bool,
    ) {
        if is_read {
            let alternatives = registry.read_subjects(&line.subjects);
            return registry
                .fetch(slot, Fetch::new(line.id, line.position, line.bytes, &alternatives));
        }
        let (from, asker) = (self.location_of(slot), Asker::Link(slot, line.id));
        self.pass_on(
            registry,
            FetchLine { hops: line.hops.saturating_add(1), ..line },
            from,
            asker,
        );
    }

    pub(super) fn take_page(&mut self, registry: &mut Registry, slot: Slot, page: &OwnedPage) {
        if self.pending.get(&page.id).is_none_or(|(asked, _)| *asked != slot) {
            return;
        }
        match self.pending.remove(&page.id).map(|(_, asker)| asker) {
            Some(Asker::Resume(request)) => {
                let page = page
                    .read(&request.position)
                    .unwrap_or_else(|| Page::unknown(&request.position));
                registry.take_page(request, page);
            }
            Some(Asker::Link(link, id)) => {
                self.unsent.push((link, page.end.frame(id, &page.notice, &page.body)))
            }
            None => {}
        }
    }

    fn location_of(&self, slot: Slot) -> Location {
        self.ends.iter().find(|end| end.slot == slot).map_or(Location::LOCAL, |end| end.location)
    }

    fn pass_on(&mut self, registry: &mut Registry, line: FetchLine, from: Location, asker: Asker) {
        let supplier = registry.supplier_of(&line.position);
        let ends =
            || self.ends.iter().filter(|end| line.hops < HOPS_MAX && end.location.reaches(from));
        let key = feed_key(line.position.origin().feed());
        // A feed that nobody is known to read is most likely a hub's.
        let end = ends()
            .find(|end| Some(end.slot) == supplier)
            .or_else(|| ends().find(|end| self.feeds[&end.slot].contains(&key)))
            .or_else(|| ends().find(|it| it.location.side() == Side::Up));
        match end.filter(|_| self.pending.len() < PENDING_MAX) {
            Some(&LinkEnd { slot, .. }) => {
                self.last_id += 1;
                self.pending.insert(self.last_id, (slot, asker));
                self.unsent.push((slot, FetchLine { id: self.last_id, ..line }.line()));
            }
            None if end.is_some()
                || self.awaits_links
                || supplier.is_some_and(|it| self.ends.iter().all(|end| end.slot != it)) =>
            {
                self.refuse(registry, asker, Page::later())
            }
            None => self.refuse(registry, asker, Page::unknown(&line.position)),
        }
    }

    fn refuse(&mut self, registry: &mut Registry, asker: Asker, page: Page) {
        match asker {
            Asker::Resume(request) => registry.take_page(request, page),
            Asker::Link(link, id) => {
                let notice = page.notice.map(|it| it.to_json()).unwrap_or_default();
                self.unsent.push((link, PageEnd::frame(page.end, id, &notice, b"")));
            }
        }
    }
}
