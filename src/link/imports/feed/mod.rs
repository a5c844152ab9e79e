//! All that links bring under one feed's name, and which of them supplies what.

mod queue;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use super::source::{Hole, Source, Standing};
use super::{Link, is_read_here};
use crate::feed::FeedList;
use crate::history::Index;
use crate::position::{Origin, Position};
use crate::router::topology::Side;
use crate::router::{ClaimState, Router, RoutingTable};
use crate::sys::clock::Time;

/// How far one twin may lag behind another before the other takes over.
pub(in crate::link) const PATIENCE: Duration = Duration::from_secs(1);
/// The same where the other lacks some of what lies between them, so that a takeover is an outage.
const LOSSY_PATIENCE: Duration = Duration::from_secs(8);

pub(super) struct Context<'a> {
    pub(super) routing: &'a RoutingTable,
    pub(super) index: &'a mut Index,
    pub(super) router: &'a mut Router,
    pub(super) now: Time,
    /// When this thread last came back from a stall, in which no twin could be heard.
    pub(super) woke_at: Time,
    pub(super) queue_bytes_max: usize,
}

impl Context<'_> {
    fn has_waited_since(&self, time: Time, source: &Source) -> bool {
        let patience = if source.has_missed { LOSSY_PATIENCE } else { PATIENCE };
        time.max(self.woke_at) + patience <= self.now
    }
}

pub(super) struct StreamId {
    pub(super) numbering: Box<[u8]>,
    index: usize,
}

/// One sender's messages. Two sites' senders may have one numbering, and are then two streams.
struct Stream {
    supplier: Supplier,
    /// This server reads a feed of that name, which has not been shown to be another.
    may_be_own: bool,
    /// A link supplies it under a [claim](crate::router::RoutingTable::claims).
    is_claimed: bool,
    /// The last that a link supplied, and which link that was.
    latest: Option<(Position, Arc<Link>)>,
    heard_at: Time,
    /// Its number at the last sweep.
    swept: Option<u64>,
}

#[derive(Clone)]
enum Supplier {
    Own,
    Link(Arc<Link>),
    Nobody,
}

pub(super) struct Feed {
    own_feeds: Arc<FeedList>,
    name: Box<[u8]>,
    streams: HashMap<Box<[u8]>, Vec<Stream>, ahash::RandomState>,
    sources: Vec<Source>,
}

impl Stream {
    fn new(supplier: Supplier, now: Time) -> Self {
        let may_be_own = matches!(supplier, Supplier::Own);
        Self { supplier, may_be_own, is_claimed: false, latest: None, heard_at: now, swept: None }
    }

    fn is_supplied_by(&self, link: &Arc<Link>) -> bool {
        matches!(&self.supplier, Supplier::Link(supplier) if Arc::ptr_eq(supplier, link))
    }

    /// Whether its link may supply a message. If not, this server's own feed has taken it back.
    fn keeps_claim(
        &mut self,
        origin: Origin<'_>,
        check: Option<u32>,
        context: &Context<'_>,
    ) -> bool {
        let state = self.is_claimed.then(|| context.routing.claims.extend(origin, check));
        self.is_claimed = state == Some(ClaimState::Held);
        if state == Some(ClaimState::TakenBack) {
            self.supplier = Supplier::Own;
        }
        state != Some(ClaimState::TakenBack)
    }

    fn has_passed(&self, origin: &Origin<'_>) -> bool {
        self.latest.as_ref().is_some_and(|(latest, _)| latest.distance_to(origin) <= 0)
    }
}

impl Feed {
    pub(super) fn new(own_feeds: Arc<FeedList>, name: &[u8]) -> Self {
        Self { own_feeds, name: name.into(), streams: HashMap::default(), sources: Vec::new() }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.streams.is_empty() && self.sources.is_empty()
    }

    #[inline]
    pub(super) fn admits(&mut self, link: &Arc<Link>, origin: &Origin<'_>, now: Time) -> bool {
        let source = self.source(link);
        let is_in_turn =
            self.sources[source].queue.is_empty() && self.sources[source].doubtful.is_empty();
        let stream = self.stream(source, origin.numbering, now);
        is_in_turn && stream.is_supplied_by(link) && !stream.is_claimed
    }

    /// Whether a link's notice must wait for the messages around it to be decided.
    pub(super) fn doubts(&mut self, link: &Arc<Link>) -> bool {
        let source = self.source(link);
        !self.sources[source].supplies || !self.sources[source].queue.is_empty()
    }

    #[inline]
    pub(super) fn note_routed(
        &mut self,
        link: &Arc<Link>,
        origin: Origin<'_>,
        check: Option<u32>,
        now: Time,
    ) {
        let source = self.source(link);
        self.sources[source].supplies = true;
        let stream = self.stream(source, origin.numbering, now);
        match &mut stream.latest {
            Some((latest, last)) if Arc::ptr_eq(last, link) => latest.set(origin, check),
            latest => *latest = Some((Position::new(origin, check), Arc::clone(link))),
        }
    }

    pub(super) fn enqueue(&mut self, link: &Arc<Link>, bytes: &[u8], now: Time) {
        let source = self.source(link);
        self.sources[source].queue.push_back((now, bytes.to_vec()));
        self.sources[source].queue_bytes += bytes.len();
    }

    /// When the oldest of what waits in a link's queue came.
    pub(super) fn queued_since(&self, link: &Arc<Link>) -> Option<Time> {
        let source = self.sources.iter().find(|source| Arc::ptr_eq(&source.link, link))?;
        source.queue.front().map(|run| run.0)
    }

    /// The position after which a new link is to give this feed, if its peer is likely to have it.
    pub(super) fn ask(&mut self, name: &[u8], link: &Arc<Link>) -> Option<Position> {
        let streams = self.streams.values().flat_map(|streams| streams.iter().enumerate());
        let ranked = streams.filter_map(|(index, stream)| {
            let (position, last) =
                stream.latest.as_ref().filter(|_| !matches!(stream.supplier, Supplier::Own))?;
            let replaces = link.peer.replaces(&last.peer);
            // A twin that has gone on to a later session has left nothing of this one to fetch.
            let is_owed = replaces && !self.is_brought(position.origin().numbering, index);
            (replaces || !link.peer.imports(name)).then_some((
                (is_owed, stream.heard_at),
                index,
                position,
            ))
        });
        let (_, stream, position) = ranked.max_by_key(|it| it.0)?;
        let (position, source) = (position.clone(), self.source(link));
        let standing = Standing { stream, is_proven: false, is_refused: false };
        self.sources[source].standings.insert(position.origin().numbering.into(), standing);
        Some(position)
    }

    /// Whether this is the first that a link shows or tells of it, in a numbering that no other has shown.
    pub(super) fn is_news(&mut self, link: &Arc<Link>, numbering: &[u8]) -> bool {
        let index = self.source(link);
        let source = &mut self.sources[index];
        !std::mem::replace(&mut source.is_accounted_for, true)
            && source.standings.is_empty()
            && !self.streams.contains_key(numbering)
    }

    /// Notes that a link's messages have a hole. Returns whether no other link can fill it.
    pub(super) fn missed(&mut self, link: &Arc<Link>, now: Time) -> bool {
        let index = self.source(link);
        let source = &mut self.sources[index];
        source.is_accounted_for = true;
        if source.standings.is_empty() && is_read_here(&self.own_feeds, &self.name) {
            source.hole.get_or_insert(Hole { told_at: now, position: None });
            return false;
        }
        source.standings.values_mut().for_each(|standing| standing.is_refused = true);
        source.has_missed = source.standings.iter().any(|(numbering, standing)| {
            let stream = &self.streams[numbering][standing.stream];
            !matches!(stream.supplier, Supplier::Nobody) && !stream.is_supplied_by(link)
        });
        !source.has_missed
    }

    /// Lets go of a link. Returns the stream that it was the last to bring, unless this server's own
    /// feed has that.
    pub(super) fn close(
        &mut self,
        link: &Arc<Link>,
        context: &mut Context<'_>,
    ) -> Option<StreamId> {
        let index = self.sources.iter().position(|source| Arc::ptr_eq(&source.link, link))?;
        // What a twin was ahead by, its twin will bring. Anybody else's would be lost.
        let is_twin = |it: &Source| !it.supplies && it.standings.values().any(|it| it.is_proven);
        while !is_twin(&self.sources[index]) && self.check_source(index, true, context).is_some() {}
        self.sources[index].settle_hole(true, context);
        let (source, mut last) = (self.sources.swap_remove(index), None::<(Time, StreamId)>);
        for (numbering, standing) in source.standings {
            let stream = &mut self.streams.get_mut(&numbering)?[standing.stream];
            if stream.is_supplied_by(link) {
                stream.is_claimed = false;
                stream.supplier = if stream.may_be_own { Supplier::Own } else { Supplier::Nobody };
            }
            let is_covered = stream.may_be_own && standing.is_proven;
            if !is_covered && last.as_ref().is_none_or(|last| last.0 < stream.heard_at) {
                last = Some((stream.heard_at, StreamId { numbering, index: standing.stream }));
            }
        }
        last.map(|(_, stream)| stream)
    }

    /// Whether some link brings all of a stream. If none does, its position is of no more use.
    pub(super) fn settle(&mut self, id: &StreamId) -> bool {
        let is_supplied = self.is_brought(&id.numbering, id.index);
        if !is_supplied && let Some(streams) = self.streams.get_mut(&id.numbering) {
            streams[id.index].latest = None;
        }
        is_supplied
    }

    fn is_brought(&self, numbering: &[u8], stream: usize) -> bool {
        let mut whole = self.sources.iter().filter(|source| !source.has_missed);
        let brings = |it: &Standing| it.stream == stream && !it.is_refused;
        whole.any(|source| source.standings.get(numbering).is_some_and(brings))
    }

    /// Decides some of what waits. Returns whether it could go on at once, unless nothing waits.
    pub(super) fn check(&mut self, context: &mut Context<'_>) -> Option<bool> {
        (0..self.sources.len()).filter_map(|index| self.check_source(index, false, context)).max()
    }

    /// Goes back to this server's own feed once that has caught up with a link that has no claim, and
    /// forgets ended sessions. Returns whether it should be called again even if nothing comes.
    pub(super) fn sweep(&mut self, context: &mut Context<'_>) -> bool {
        for source in &mut self.sources {
            let is_due = |hole: &Hole| hole.told_at + LOSSY_PATIENCE <= context.now;
            source.settle_hole(source.hole.as_ref().is_some_and(is_due), context);
        }
        for (numbering, streams) in &mut self.streams {
            for stream in streams.iter_mut().filter(|it| {
                it.may_be_own && !it.is_claimed && !matches!(it.supplier, Supplier::Own)
            }) {
                let own = context.routing.own_position(&self.name);
                if own.is_some_and(|it| {
                    *it.origin().numbering == **numbering
                        && stream.swept.is_some_and(|swept| it.origin().lead_over(swept) >= 0)
                }) {
                    stream.supplier = Supplier::Own;
                }
                stream.swept = stream.latest.as_ref().map(|it| it.0.origin().sequence);
            }
        }
        let heard_at =
            |streams: &[Stream]| streams.iter().map(|it| it.heard_at).max().unwrap_or_default();
        let (newest, age) =
            (self.streams.values().map(|it| heard_at(it)).max(), context.routing.history.age());
        let is_used = !self.sources.is_empty();
        self.streams.retain(|numbering, streams| {
            let is_awaited =
                streams.iter().any(|it| it.latest.is_some() && Some(it.heard_at) == newest);
            let is_kept = heard_at(streams) + 2 * age > context.now
                || is_awaited
                || is_used && Some(heard_at(streams)) == newest;
            self.sources
                .iter_mut()
                .filter(|_| !is_kept)
                .for_each(|it| _ = it.standings.remove(numbering));
            is_kept
        });
        let is_lively = |it: &Stream| it.may_be_own && it.heard_at + PATIENCE > context.now;
        self.streams.values().flatten().any(is_lively)
            || self.sources.iter().any(|source| source.hole.is_some())
    }

    #[inline]
    fn source(&mut self, link: &Arc<Link>) -> usize {
        let found = self.sources.iter().position(|source| Arc::ptr_eq(&source.link, link));
        found.unwrap_or_else(|| {
            let is_contested = link.peer.reads(&self.name)
                && (is_read_here(&self.own_feeds, &self.name)
                    || self.sources.iter().any(|it| it.supplies));
            self.sources.push(Source::new(Arc::clone(link), !is_contested));
            self.sources.len() - 1
        })
    }

    /// The one that a source brings under a numbering.
    #[inline]
    fn stream(&mut self, source: usize, numbering: &[u8], now: Time) -> &mut Stream {
        let known = self.sources[source].standings.get_mut(numbering).map(|standing| {
            standing.is_refused = false;
            standing.stream
        });
        let index = known.unwrap_or_else(|| self.join(source, numbering, now));
        let stream = &mut self.streams.get_mut(numbering).expect("a standing has a stream")[index];
        stream.heard_at = now;
        stream
    }

    #[cold]
    fn join(&mut self, source: usize, numbering: &[u8], now: Time) -> usize {
        let Source { link, standings, has_missed, .. } = &mut self.sources[source];
        let streams = self.streams.entry(numbering.into()).or_insert_with(|| {
            let is_own = is_read_here(&self.own_feeds, &self.name);
            vec![Stream::new(
                if is_own { Supplier::Own } else { Supplier::Link(Arc::clone(link)) },
                now,
            )]
        });
        let was_its =
            |it: &Stream| it.latest.as_ref().is_some_and(|it| link.peer.replaces(&it.1.peer));
        let stream = streams.iter().position(was_its).unwrap_or(0);
        // It was asked for no position, so only a copy can show that it goes on from another link's
        // last message. A route's member has answered for the links beyond it.
        *has_missed |= standings.is_empty()
            && streams[stream].latest.is_some()
            && link.inlet.location.side() != Side::Route
            && link.peer.imports(&self.name);
        standings
            .insert(numbering.into(), Standing { stream, is_proven: false, is_refused: false });
        stream
    }

    /// A sender that begins again proves nothing by what it sent before.
    pub(super) fn note_reset(&mut self, link: &Arc<Link>) {
        let index = self.source(link);
        for (numbering, standing) in &mut self.sources[index].standings {
            standing.is_proven = false;
            let stream =
                &mut self.streams.get_mut(numbering).expect("it has joined")[standing.stream];
            if stream.is_supplied_by(link) || matches!(stream.supplier, Supplier::Nobody) {
                stream.latest = None;
            }
        }
    }
}
