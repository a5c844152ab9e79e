//! Looks for a label in the history. Nothing else remembers labels, so that feeds pay nothing.

use std::collections::BTreeSet;
use std::iter::zip;
use std::time::{Duration, SystemTime};

use memchr::memmem::Finder;
use percent_encoding::percent_decode;
use serde::Serialize;

use crate::history::{Cursor, Entry, History, Item, Track};
use crate::monitor::Stats;
use crate::nats::time::{age, nanos};

const SIMILAR_MAX: usize = 5;

#[derive(Serialize)]
pub(super) struct Sightings {
    pub(super) carried: Option<Carried>,
    /// How far back the history has every message of the feeds.
    pub(super) history_ms: u64,
    /// That is since the start.
    pub(super) history_is_whole: bool,
    /// The most alike come first.
    pub(super) similar_labels: Vec<String>,
}

#[derive(Serialize)]
pub(super) struct Carried {
    messages: u64,
    /// The rest is of the last message.
    pub(super) feed: String,
    age_ms: u64,
    pub(super) by_link: bool,
}

impl Sightings {
    pub(super) fn search(stats: &Stats, label: &str) -> Self {
        let (label, finder) = (label.as_bytes(), Finder::new(label));
        let now_ns = nanos(SystemTime::now());
        let age_of = |received_ns| Duration::from_nanos(now_ns.saturating_sub(received_ns));
        let (mut messages, mut last) = (0, (0, Vec::new(), 0));
        let mut similar = [BTreeSet::new(), BTreeSet::new()];
        let (mut span, mut history_is_whole) = (age(stats.server.started), true);
        for track in 0..stats.history.tracks() {
            let mut oldest_ns = None;
            let is_whole = scan(&stats.history, track, |entry| {
                let Item::Message(fields, origin) = entry.item else { return };
                if !origin.is_some() {
                    return;
                }
                oldest_ns.get_or_insert(origin.received_ns);
                if fields.label == label {
                    messages += 1;
                    if origin.received_ns >= last.0 {
                        (last.0, last.2) = (origin.received_ns, entry.via);
                        origin.feed().clone_into(&mut last.1);
                    }
                } else if let Some(rank) = similarity(fields.label, &finder)
                    && similar[rank].len() < SIMILAR_MAX
                {
                    similar[rank].insert(String::from_utf8_lossy(fields.label).into_owned());
                }
            });
            if !is_whole {
                history_is_whole = false;
                // What is younger than `history` goes only when the memory is full.
                let is_full = stats.history.bytes_in_use() > stats.history.bytes_max() / 2;
                let kept = oldest_ns.filter(|_| is_full).map_or(Duration::MAX, age_of);
                span = span.min(stats.history.age()).min(kept);
            }
        }
        let similar_labels = similar.into_iter().flatten().take(SIMILAR_MAX).collect();
        let (received_ns, feed, via) = last;
        let carried = (messages > 0).then(|| Carried {
            messages,
            feed: percent_decode(&feed).decode_utf8_lossy().into_owned(),
            age_ms: age_of(received_ns).as_millis() as u64,
            by_link: via != 0,
        });
        Self { carried, history_ms: span.as_millis() as u64, history_is_whole, similar_labels }
    }
}

/// 0 if `seen` has the label in it or differs only in case. 1 if it differs in one byte, or lacks the
/// last segments.
fn similarity(seen: &[u8], finder: &Finder<'_>) -> Option<usize> {
    let label = finder.needle();
    if seen.eq_ignore_ascii_case(label) || finder.find(seen).is_some() {
        return Some(0);
    }
    let is_near =
        seen.len() == label.len() && zip(seen, label).filter(|(a, b)| a != b).nth(1).is_none();
    (is_near || label.strip_prefix(seen).is_some_and(|rest| rest.starts_with(b"."))).then_some(1)
}

/// Visits what a track has now. Returns whether that is all that it ever had.
fn scan(history: &History, track: Track, mut visit: impl FnMut(Entry<'_>)) -> bool {
    let (mut cursor, head, mut is_whole) = (Cursor::at(0), history.head(track), true);
    while cursor.offset() < head {
        match history.read(track, cursor) {
            Ok(Some(pinned)) => {
                let mut entries = pinned.entries();
                entries.by_ref().for_each(&mut visit);
                cursor = entries.cursor();
            }
            Ok(None) => break,
            Err(overrun) => (cursor, is_whole) = (Cursor::at(overrun.resume_at), false),
        }
    }
    is_whole
}
