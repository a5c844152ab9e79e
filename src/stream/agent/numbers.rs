//! Which numbers of a feed this server has routed, as far as the history still shows.

use crate::history::{Cursor, History, Item, Offset, Track};

/// A feed that is not in so many of a track's chunks is not looked for further.
const CHUNKS_MAX: usize = 4;

/// The first since the server started.
pub(super) fn first(history: &History, numbering: &[u8]) -> Option<u64> {
    (0..history.tracks()).filter_map(|it| find(history, it, 0, numbering, true)).min()
}

pub(super) fn last(history: &History, numbering: &[u8]) -> Option<u64> {
    let start = |track| history.chunk_start(history.head(track));
    (0..history.tracks()).filter_map(|it| find(history, it, start(it), numbering, false)).max()
}

fn find(
    history: &History,
    track: Track,
    from: Offset,
    numbering: &[u8],
    wants_first: bool,
) -> Option<u64> {
    let (mut cursor, mut last) = (Cursor::at(from), None);
    for _ in 0..CHUNKS_MAX {
        let Some(pinned) = history.read(track, cursor).ok()? else { break };
        let mut entries = pinned.entries();
        let mut numbers = entries.by_ref().filter_map(|entry| match entry.item {
            Item::Message(_, origin) if origin.numbering == numbering => Some(origin.sequence),
            _ => None,
        });
        if wants_first && let Some(first) = numbers.next() {
            return Some(first);
        }
        last = numbers.last().or(last);
        cursor = entries.cursor();
    }
    last
}
