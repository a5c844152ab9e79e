//! The lines of interest that wait for a link's socket.
//!
//! Clients can subscribe and unsubscribe faster than a link takes the lines. So a long backlog is
//! cut down to its net effect, which names only the entries that the peer has or should have.

use std::ops::Range;

use ahash::HashMap;

use super::interest::parse_announcement;
use super::wire::{Dialect, LOOP_PREFIX};
use crate::client::Replies;

/// A backlog is compacted at this size, and then each time that it has doubled.
const COMPACT_FROM_BYTES: usize = 8 << 20;

/// Whole lines, in order.
#[derive(Default)]
pub(crate) struct Lines {
    bytes: Vec<u8>,
    /// The offsets of the lines that begin an entry. A queue group's first looks like any other.
    beginnings: Vec<usize>,
}

impl Lines {
    pub(crate) fn push(&mut self, line: &[u8], begins: bool) {
        self.next_line(begins).extend_from_slice(line);
    }

    /// The buffer, to which the caller appends one whole line.
    pub(super) fn next_line(&mut self, begins: bool) -> &mut Vec<u8> {
        self.beginnings.extend(begins.then_some(self.bytes.len()));
        &mut self.bytes
    }
}

/// What is known of the lines among a link's replies.
#[derive(Default)]
pub(super) struct Backlog {
    beginnings: Vec<usize>,
    line_bytes: usize,
    compacted_bytes: usize,
}

/// The lines of one entry.
struct EntryLines {
    /// The peer does not have the entry yet.
    is_new: bool,
    is_probe: bool,
    end: Option<Range<usize>>,
    /// Its present weight, if no end has followed that.
    weight: Option<Range<usize>>,
}

impl Backlog {
    pub(super) fn push(&mut self, lines: &Lines, dialect: Dialect, replies: &mut Replies) {
        // Only a link's final `-ERR` waits behind its messages, and nothing is sent after that.
        let Some(waiting) = replies.unbarred() else { return };
        self.beginnings.extend(lines.beginnings.iter().map(|start| waiting.len() + start));
        self.line_bytes += lines.bytes.len();
        let is_long = waiting.len() >= COMPACT_FROM_BYTES.max(2 * self.compacted_bytes);
        waiting.extend_from_slice(&lines.bytes);
        if is_long {
            let Lines { bytes, beginnings } = compact(waiting, &self.beginnings, dialect);
            self.line_bytes = self.line_bytes.saturating_sub(waiting.len() - bytes.len());
            (self.beginnings, self.compacted_bytes, *waiting) = (beginnings, bytes.len(), bytes);
        }
    }

    /// Call after each write. Returns how many bytes of `replies` are not such lines.
    pub(super) fn note_written(&mut self, replies: &Replies) -> usize {
        if replies.len() == 0 && self.line_bytes > 0 {
            *self = Self::default();
        }
        replies.len().saturating_sub(self.line_bytes)
    }
}

/// Announces the entries that stay before it ends any, so that a label that is wanted throughout is
/// never missed.
fn compact(bytes: &[u8], beginnings: &[usize], dialect: Dialect) -> Lines {
    let (mut kept, mut entries, mut indexes) = (Lines::default(), Vec::new(), HashMap::default());
    let (mut beginnings, mut start) = (beginnings.iter().peekable(), 0);
    for newline in memchr::memchr_iter(b'\n', bytes) {
        let line = std::mem::replace(&mut start, newline + 1)..newline + 1;
        let is_new = beginnings.next_if_eq(&&line.start).is_some();
        let Some(said) = parse_announcement(&bytes[line.clone()], dialect) else {
            kept.push(&bytes[line], false);
            continue;
        };
        let origin = if dialect == Dialect::Route { said.origin } else { b"" };
        let is_probe = said.subject.starts_with(LOOP_PREFIX);
        let index = *indexes.entry((origin, said.subject, said.queue)).or_insert_with(|| {
            entries.push(EntryLines { is_new, is_probe, end: None, weight: None });
            entries.len() - 1
        });
        let entry = &mut entries[index];
        entry.weight = (said.weight > 0).then(|| line.clone());
        if said.weight == 0 && !entry.is_new {
            entry.end = Some(line);
        }
    }
    // But a probe ends first, since that may be what makes room at a peer that has a limit.
    for entry in entries.iter_mut().filter(|it| it.is_probe && it.weight.is_none()) {
        entry.end.take().into_iter().for_each(|end| kept.push(&bytes[end], false));
    }
    for EntryLines { is_new, end, weight, .. } in &entries {
        let Some(weight) = weight else { continue };
        // Without `lnocu`, only an end makes the peer forget the entry's origin.
        if let Some(end) = end.clone().filter(|_| dialect == Dialect::RouteLnoc) {
            kept.push(&bytes[end], false);
        }
        kept.push(&bytes[weight.clone()], *is_new);
    }
    let ended = entries.into_iter().filter(|entry| entry.weight.is_none());
    ended.filter_map(|entry| entry.end).for_each(|end| kept.push(&bytes[end], false));
    kept
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn a_compacted_backlog_has_the_same_effect_in_one_line_for_each_entry() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut here, mut there) = (BTreeMap::new(), BTreeMap::new());
        for _ in 0..300 {
            let mut lines = Lines::default();
            for _ in 0..random.usize(1..4) {
                for _ in 0..random.usize(..60) {
                    let name = ["a q", "a r", "b q", "$LDS.c q"][random.usize(..4)].to_owned();
                    match random.u32(..3) {
                        0 if here.remove(&name).is_some() => {
                            lines.push(format!("LS- {name}\r\n").as_bytes(), false)
                        }
                        0 => lines.push(b"PONG\r\n", false),
                        weight => {
                            let line = format!("LS+ {name} {weight}\r\n");
                            lines.push(line.as_bytes(), here.insert(name, weight).is_none());
                        }
                    }
                }
                let pongs = |lines: &Lines| lines.bytes.iter().filter(|&&it| it == b'P').count();
                let compacted = compact(&lines.bytes, &lines.beginnings, Dialect::Leaf);
                assert_eq!(pongs(&compacted), pongs(&lines));
                lines = compacted;
            }
            let said = str::from_utf8(&lines.bytes).unwrap().lines().filter(|it| *it != "PONG");
            assert!(said.clone().count() <= 4);
            for (verb, rest) in said.map(|line| line.split_at(4)) {
                match rest.rsplit_once(' ').filter(|_| verb == "LS+ ") {
                    Some((name, weight)) => {
                        _ = there.insert(name.to_owned(), weight.parse().unwrap())
                    }
                    None => assert!(there.remove(rest).is_some(), "{rest} was never announced"),
                }
            }
            assert_eq!(there, here);
        }
    }
}
