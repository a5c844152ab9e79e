//! Reads the values of some patterns, in slices between which the table may change.

use std::sync::{Arc, TryLockError};
use std::time::Duration;

use super::scope::{Extent, Scope};
use super::table::{Entry, Table};
use super::{AGE_HEADER, LastValues};
use crate::ring::{LossCause, Slot};
use crate::router::loss::LossNotice;
use crate::router::message::Message;
use crate::router::rules::Checker;
use crate::router::table::RoutingTable;
use crate::router::trie::Walk;
use crate::sys::clock::Time;

/// A slice looks at so many labels, or gives about so many bytes, which takes some microseconds.
const SLICE_LABELS: usize = 128;
const SLICE_BYTES: usize = 16 << 10;

/// One reader's way through the table, in the order of the labels' bytes.
#[derive(Default)]
pub(crate) struct ValueWalk {
    scope: Scope,
    /// It passes over the values that were routed by this generation or a later one.
    until: u64,
    span: usize,
    /// Where in that span it goes on, unless this is empty.
    next_label: Vec<u8>,
    /// The labels that it matched, and whose last messages are not known.
    unkept: u64,
    /// It may have matched labels that the table lacks.
    is_inexact: bool,
}

/// How a slice ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Slice {
    /// It did nothing, because the keeper is writing.
    Locked,
    Partly,
    Done,
}

/// One thread's working memory for walks.
pub(crate) struct Walker {
    routing: Arc<RoutingTable>,
    values: Arc<LastValues>,
    walk: Walk,
    checker: Checker,
}

impl ValueWalk {
    /// For a reader that gets all from the generation `until` on as live messages. It may begin
    /// once the keeper [has passed](LastValues::has_passed) that. With `u64::MAX` it
    /// gives every value.
    pub(crate) fn new(scope: Scope, until: u64) -> Self {
        Self { scope, until, span: 0, next_label: Vec::new(), unkept: 0, is_inexact: false }
    }

    pub(crate) fn until(&self) -> u64 {
        self.until
    }

    pub(crate) fn bytes(&self) -> usize {
        self.scope.bytes()
    }

    /// What it could not give, once it is done.
    pub(crate) fn notice(&self) -> Option<LossNotice<'static>> {
        (self.unkept > 0 || self.is_inexact).then(|| LossNotice {
            exact: self.is_inexact.then_some(false),
            ..LossNotice::new(LossCause::Unkept, self.unkept)
        })
    }

    /// Visits the next labels of its spans, until `visit` has had enough.
    fn advance(
        &mut self,
        table: &Table,
        mut visit: impl FnMut(&Scope, &[u8], Option<&Entry>) -> bool,
    ) {
        while let Some((start, extent)) = self.scope.span(self.span) {
            let mut wants_more = true;
            if extent == Extent::Literal {
                wants_more = visit(&self.scope, start, table.get(start));
            } else {
                self.is_inexact |= table.lacks_labels;
                let from = std::mem::take(&mut self.next_label);
                let rest = table.starting_at(if from.is_empty() { start } else { &from });
                for (label, entry) in rest.take_while(|(label, _)| label.starts_with(start)) {
                    if !wants_more {
                        self.next_label = label.to_vec();
                        return;
                    }
                    wants_more = visit(&self.scope, label, Some(entry));
                }
                // An empty span is work too.
                wants_more = wants_more && visit(&self.scope, b"", None);
            }
            self.span += 1;
            if !wants_more {
                return;
            }
        }
    }
}

impl Walker {
    /// `None` if no values are kept.
    pub(crate) fn new(routing: &Arc<RoutingTable>) -> Option<Self> {
        let (values, routing) = (routing.last_values.clone()?, Arc::clone(routing));
        Some(Self { routing, values, walk: Walk::default(), checker: Checker::default() })
    }

    pub(crate) fn values(&self) -> &LastValues {
        &self.values
    }

    pub(crate) fn routing(&self) -> &RoutingTable {
        &self.routing
    }

    /// Gives `take` a walk's next values with their ages, as far as the rules of the client or the
    /// link in `slot` permit them. It never waits.
    pub(crate) fn slice(
        &mut self,
        walk: &mut ValueWalk,
        slot: Slot,
        mut take: impl FnMut(&Message<'_>, Duration),
    ) -> Slice {
        let table = match self.values.table.try_read() {
            Ok(table) => table,
            Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
            Err(TryLockError::WouldBlock) => return Slice::Locked,
        };
        let snapshot = self.routing.enter();
        let (rules, now, until) = (snapshot.rules.get(slot), Time::now(), walk.until);
        let (mut labels, mut bytes, mut unkept, mut is_inexact) = (0, 0, 0, false);
        walk.advance(&table, |scope, label, entry| {
            let is_wanted = !label.is_empty()
                && scope.matches(label, &mut self.walk)
                && rules.is_none_or(|rules| self.checker.permits(rules, label));
            match entry.map(|entry| (entry, table.value(entry))) {
                _ if !is_wanted => {}
                None => is_inexact |= table.lacks_labels,
                Some((entry, _)) if entry.generation >= until => {}
                Some((_, None)) => unkept += 1,
                Some((entry, Some(value))) => {
                    take(&value, entry.age(now));
                    bytes += label.len() + value.content_bytes();
                }
            }
            labels += 1;
            labels < SLICE_LABELS && bytes < SLICE_BYTES
        });
        self.routing.leave(snapshot);
        walk.unkept += unkept;
        walk.is_inexact |= is_inexact || self.values.seeds.lack_a_hub();
        if walk.scope.span(walk.span).is_some() { Slice::Partly } else { Slice::Done }
    }
}

impl Message<'_> {
    /// Writes its headers to `block`, with those of its position if it `has_position`, and `LC-Age`.
    pub(crate) fn write_value_headers(
        &self,
        age: Duration,
        has_position: bool,
        block: &mut Vec<u8>,
    ) {
        block.clear();
        match self.headers {
            others if has_position && self.origin.is_some() => {
                self.origin.write_headers(self.check(), others, block);
                block.truncate(block.trim_ascii_end().len());
            }
            [] => block.extend_from_slice(b"NATS/1.0"),
            others => block.extend_from_slice(others.trim_ascii_end()),
        }
        let mut digits = itoa::Buffer::new();
        for part in ["\r\n", AGE_HEADER, ": ", digits.format(age.as_millis() as u64), "\r\n\r\n"] {
            block.extend_from_slice(part.as_bytes());
        }
    }
}
