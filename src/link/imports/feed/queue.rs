//! Decides what becomes of each message, notice and position that waits in a link's queue.

use std::sync::Arc;

use super::{Context, Feed, Stream, Supplier};
use crate::link::imports::source::Verdict;
use crate::link::imports::{Link, outages};
use crate::link::wire::{self, Delivery, Operation};
use crate::nats::SizeLimits;
use crate::position::{Origin, Position};
use crate::ring::LossCause;
use crate::router::{LossNotice, Router};
use crate::sys::clock::Time;

/// How many of one queue's messages a step decides.
const STEP_MESSAGES: usize = 128;

impl Feed {
    /// As [`check`](Self::check), for one source. If it `is_last`, nothing waits for the history.
    pub(super) fn check_source(
        &mut self,
        index: usize,
        is_last: bool,
        context: &mut Context<'_>,
    ) -> Option<bool> {
        // Only then has the history all that other links have supplied.
        context.router.commit();
        let source = &mut self.sources[index];
        let is_full = source.queue_bytes + source.doubtful.len() > context.queue_bytes_max;
        let Some((came_at, bytes)) = source.queue.pop_front() else {
            // A twin's notice matters only if that twin takes over.
            let is_twin = !source.supplies && source.standings.values().any(|it| it.is_proven);
            if source.doubtful.is_empty() || is_twin && !is_full {
                return None;
            }
            let is_due = source.supplies
                || is_last
                || is_full
                || context.has_waited_since(source.doubted_at, source);
            is_due.then(|| self.route_doubtful(index, context));
            return Some(false);
        };
        let is_due = is_last || is_full || context.has_waited_since(came_at, source);
        let (link, mut taken, mut can_go_on) = (Arc::clone(&source.link), source.taken, true);
        for _ in 0..STEP_MESSAGES {
            let Some((operation, frame)) = next_operation(&link, &bytes[taken..]) else { break };
            match self.decide(index, (operation, frame), is_due, context) {
                Ok(()) => taken += frame.len(),
                Err(verdict) => {
                    can_go_on = verdict == Verdict::Undecided;
                    break;
                }
            }
        }
        let source = &mut self.sources[index];
        source.queue_bytes -= taken - source.taken;
        source.taken = if taken == bytes.len() { 0 } else { taken };
        if taken < bytes.len() {
            source.queue.push_front((came_at, bytes));
        }
        Some(can_go_on)
    }

    /// Routes, drops or doubts what comes next in a queue, or else says why it must wait.
    fn decide(
        &mut self,
        index: usize,
        (operation, frame): (Operation<'_>, &[u8]),
        is_due: bool,
        context: &mut Context<'_>,
    ) -> Result<(), Verdict> {
        let message = match &operation {
            Operation::Message(delivery) => delivery.message,
            Operation::Progress { position, .. } => {
                self.take_progress(index, position, frame, context);
                return Ok(());
            }
            other => {
                let notice = if let Operation::Loss(json) = other {
                    serde_json::from_slice(json).ok()
                } else {
                    None
                };
                if notice.is_some_and(|it: LossNotice<'_>| it.cause == LossCause::Reset) {
                    self.note_reset(&Arc::clone(&self.sources[index].link));
                }
                self.doubt(index, frame, context.now);
                return Ok(());
            }
        };
        let (origin, link) = (message.origin, Arc::clone(&self.sources[index].link));
        let stream = self.stream(index, origin.numbering, context.now);
        let (has_passed, is_orphan) =
            (stream.has_passed(&origin), matches!(stream.supplier, Supplier::Nobody));
        let check = Some(message.check());
        if !stream.is_supplied_by(&link) || !stream.keeps_claim(origin, check, context) {
            let source = &mut self.sources[index];
            let verdict = match source.compare(&message, context) {
                _ if is_orphan && !has_passed => Verdict::Unseen,
                Verdict::Unseen if is_due => source.look_up(&message, context),
                verdict => verdict,
            };
            let standing = source.standings.get_mut(origin.numbering).expect("it has joined");
            let verdict =
                if verdict == Verdict::Unseen && has_passed { Verdict::Passed } else { verdict };
            match verdict {
                Verdict::Copy => {
                    (standing.is_proven, source.supplies, source.has_missed) = (true, false, false);
                    source.doubtful.clear();
                    context.router.counters().copies.add(1);
                    return Ok(());
                }
                // Its twin has reported that hole, or had not been asked for the label yet.
                Verdict::Passed if standing.is_proven => return Ok(()),
                // The peer was asked for later numbers, so its sender has begun again unseen.
                Verdict::Passed | Verdict::Differs if is_orphan && !standing.is_proven => {
                    source.has_missed = true;
                    self.take_over(index, origin, check, context);
                }
                Verdict::Passed => {
                    self.doubt(index, frame, context.now);
                    return Ok(());
                }
                Verdict::Differs if !standing.is_proven => {
                    let streams = self.streams.get_mut(origin.numbering).expect("it has joined");
                    (standing.stream, standing.is_proven) = (streams.len(), false);
                    streams.push(Stream::new(Supplier::Link(link), context.now));
                }
                Verdict::Unseen | Verdict::Differs if is_due || is_orphan => {
                    self.take_over(index, origin, check, context)
                }
                _ => return Err(verdict),
            }
        }
        self.route_doubtful(index, context);
        self.route(index, operation, context);
        Ok(())
    }

    fn take_progress(
        &mut self,
        index: usize,
        position: &Position,
        line: &[u8],
        context: &mut Context<'_>,
    ) {
        let (origin, link) = (position.origin(), Arc::clone(&self.sources[index].link));
        if let Some(hole) = &mut self.sources[index].hole {
            hole.position = Some(position.clone());
        }
        let own = context.routing.own_position(&self.name);
        let stream = self.stream(index, origin.numbering, context.now);
        if stream.latest.as_ref().map(|it| &it.0).into_iter().chain(&own).any(|it| it == position) {
            let source = &mut self.sources[index];
            source.standings.get_mut(origin.numbering).expect("it has joined").is_proven = true;
            source.has_missed = false;
            return;
        }
        if matches!(stream.supplier, Supplier::Nobody) && !stream.has_passed(&origin) {
            self.take_over(index, origin, None, context);
        } else if !stream.is_supplied_by(&link) || !stream.keeps_claim(origin, None, context) {
            return;
        }
        self.route_doubtful(index, context);
        next_operation(&link, line).into_iter().for_each(|(it, _)| self.route(index, it, context));
    }

    fn take_over(
        &mut self,
        index: usize,
        origin: Origin<'_>,
        check: Option<u32>,
        context: &mut Context<'_>,
    ) {
        let link = Arc::clone(&self.sources[index].link);
        let has_missed = std::mem::take(&mut self.sources[index].has_missed);
        let is_proven = self.sources[index].standings[origin.numbering].is_proven;
        let stream = self.stream(index, origin.numbering, context.now);
        stream.is_claimed = stream.may_be_own;
        if stream.is_claimed {
            context.routing.claims.begin(origin, is_proven);
            context.routing.claims.extend(origin, check);
        }
        if has_missed {
            outages::announce(stream.latest.as_ref().map_or(&link, |it| &it.1), context.router);
        }
        stream.supplier = Supplier::Link(link);
    }

    fn doubt(&mut self, index: usize, frame: &[u8], now: Time) {
        let source = &mut self.sources[index];
        if source.doubtful.is_empty() {
            source.doubted_at = now;
        }
        source.doubtful.extend_from_slice(frame);
    }

    /// Routes all that must come before a source's next message.
    fn route_doubtful(&mut self, index: usize, context: &mut Context<'_>) {
        let source = &mut self.sources[index];
        source.settle_hole(true, context);
        let (doubtful, link) = (std::mem::take(&mut source.doubtful), Arc::clone(&source.link));
        let mut rest = &doubtful[..];
        while let Some((operation, frame)) = next_operation(&link, rest) {
            rest = &rest[frame.len()..];
            match operation {
                // The stream has gone past it, and must not seem to go back.
                Operation::Message(delivery) => route_message(&link, &delivery, context.router),
                notice => self.route(index, notice, context),
            }
        }
    }

    fn route(&mut self, index: usize, operation: Operation<'_>, context: &mut Context<'_>) {
        let link = Arc::clone(&self.sources[index].link);
        match operation {
            Operation::Message(delivery) => {
                route_message(&link, &delivery, context.router);
                self.note_routed(
                    &link,
                    delivery.message.origin,
                    Some(delivery.message.check()),
                    context.now,
                );
            }
            Operation::Progress { position, received_ns } => {
                let origin = Origin { received_ns, ..position.origin() };
                context.router.note_progress_from(
                    origin,
                    position.check().unwrap_or_default(),
                    &link.inlet.ingress(b"", b""),
                );
                self.note_routed(&link, origin, position.check(), context.now);
            }
            Operation::Loss(json) => {
                let notice = serde_json::from_slice::<LossNotice<'_>>(json).ok();
                if let Some(notice) = notice.and_then(|notice| self.unfilled(notice)) {
                    context.router.announce_from(&notice, link.inlet.location);
                }
            }
            _ => {}
        }
    }

    /// What is left of a gap, without the numbers that another link has brought or has told of.
    fn unfilled<'n>(&self, notice: LossNotice<'n>) -> Option<LossNotice<'n>> {
        let sole = self.streams.values().filter(|streams| streams.len() == 1);
        sole.filter_map(|it| it[0].latest.as_ref())
            .try_fold(notice, |notice, it| notice.after(&it.0))
    }
}

/// Reads again what the link's session has read once.
fn next_operation<'b>(link: &Link, bytes: &'b [u8]) -> Option<(Operation<'b>, &'b [u8])> {
    let limits = SizeLimits { line_bytes: usize::MAX / 2, payload_bytes: usize::MAX / 2 };
    let (operation, length) = wire::parse(bytes, link.inlet.dialect, limits).ok()??;
    Some((operation, &bytes[..length]))
}

fn route_message(link: &Link, delivery: &Delivery<'_>, router: &mut Router) {
    // A route's queue groups were served when it came.
    let queues = if link.inlet.dialect == wire::Dialect::Leaf { delivery.queues } else { b"" };
    router.route_all(&[delivery.message], &link.inlet.ingress(delivery.origin, queues));
}
