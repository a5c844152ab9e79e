//! The backlog of a client that wants only the newest message of each subscription and label.

use hashlink::LinkedHashMap;

use crate::ring::{LossCause, Losses};
use crate::router::frame::NatsFrame;

/// What the map and the allocator add to an entry's own bytes.
const ENTRY_OVERHEAD_BYTES: usize = 128;
/// A message's key is its label, a space and its sid. Every other key begins with a space.
const LOSSES_KEY: &[u8] = b" ";

/// One thing to send.
pub(super) enum Entry {
    /// A whole frame.
    Message(Box<[u8]>),
    /// The JSON of a producer's notice.
    Notice(Box<[u8]>),
    /// All that found no room, in the place of the first of it.
    Lost(Box<Losses>),
    Replies(Box<[u8]>),
}

impl Entry {
    fn bytes(&self, key: &[u8]) -> usize {
        let body = match self {
            Self::Message(body) | Self::Notice(body) | Self::Replies(body) => body.len(),
            Self::Lost(_) => size_of::<Losses>(),
        };
        ENTRY_OVERHEAD_BYTES + key.len() + body
    }
}

/// Entries in the order of their last update.
#[derive(Default)]
pub(super) struct ConflationTable {
    entries: LinkedHashMap<Box<[u8]>, Entry, ahash::RandomState>,
    bytes_max: usize,
    unkeyed: u64,
    /// Its client only has intervals, so it replaces nothing.
    pub(super) keeps_all: bool,
    pub(super) bytes: usize,
    pub(super) reply_bytes: usize,
    pub(super) messages: u64,
    /// Messages replaced since the client was last told.
    pub(super) replaced: u64,
}

/// What adding frames has cost.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Cost {
    pub(super) replaced: u64,
    pub(super) dropped: u64,
}

impl ConflationTable {
    pub(super) fn new(bytes_max: usize) -> Self {
        Self { bytes_max, ..Self::default() }
    }

    /// Takes whole `MSG` and `HMSG` frames, as the router wrote them.
    pub(super) fn add_frames(&mut self, mut frames: &[u8]) -> Cost {
        let (replaced_before, mut dropped) = (self.replaced, 0);
        while !frames.is_empty() {
            let frame = NatsFrame::split_off(&mut frames);
            // Each request is owed its own answer, so none replaces another.
            let key = (!frame.has_reply && !self.keeps_all).then_some(frame.label_and_sid);
            if !self.add_frame(key, frame.bytes) {
                dropped += 1;
                self.add_loss(LossCause::Slow, 1);
            }
        }
        Cost { replaced: self.replaced - replaced_before, dropped }
    }

    /// Returns whether there was room.
    pub(super) fn add_notice(&mut self, json: &[u8]) -> bool {
        let has_room = self.bytes < self.bytes_max;
        if has_room {
            self.push(None, Entry::Notice(json.into()));
        }
        has_room
    }

    pub(super) fn add_loss(&mut self, cause: LossCause, amount: u64) {
        if !self.entries.contains_key(LOSSES_KEY) {
            self.push(Some(LOSSES_KEY), Entry::Lost(Box::default()));
        }
        if let Some(Entry::Lost(losses)) = self.entries.get_mut(LOSSES_KEY) {
            losses.add(cause, amount);
        }
    }

    /// Replies are never dropped. The connection is not read while it has too many.
    pub(super) fn add_replies(&mut self, replies: Vec<u8>) {
        if !replies.is_empty() {
            self.reply_bytes += replies.len();
            self.push(None, Entry::Replies(replies.into()));
        }
    }

    pub(super) fn pop(&mut self) -> Option<Entry> {
        let (key, entry) = self.entries.pop_front()?;
        self.bytes -= entry.bytes(&key);
        match &entry {
            Entry::Message(_) => self.messages -= 1,
            Entry::Replies(replies) => self.reply_bytes -= replies.len(),
            Entry::Notice(_) | Entry::Lost(_) => {}
        }
        Some(entry)
    }

    fn add_frame(&mut self, key: Option<&[u8]>, frame: &[u8]) -> bool {
        // As in a ring, one message may cross the limit, so that any message fits an empty table.
        let has_room = self.bytes < self.bytes_max;
        let Some((key, Entry::Message(old))) =
            key.and_then(|key| Some((key, self.entries.get_mut(key)?)))
        else {
            if has_room {
                self.messages += 1;
                self.push(key, Entry::Message(frame.into()));
            }
            return has_room;
        };
        if old.len() == frame.len() {
            old.copy_from_slice(frame);
        } else {
            // A full table still takes updates, until they have grown it by a quarter.
            let bytes = self.bytes - old.len() + frame.len();
            if bytes > self.bytes.max(self.bytes_max + self.bytes_max / 4) && !has_room {
                return false;
            }
            (self.bytes, *old) = (bytes, frame.into());
        }
        self.entries.to_back(key);
        self.replaced += 1;
        true
    }

    fn push(&mut self, key: Option<&[u8]>, entry: Entry) {
        let key: Box<[u8]> = key.map(Into::into).unwrap_or_else(|| {
            self.unkeyed += 1;
            [&b" "[..], &self.unkeyed.to_ne_bytes()].concat().into()
        });
        self.bytes += entry.bytes(&key);
        self.entries.insert(key, entry);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::router::{Message, frame};

    fn encode(message: Message<'_>, sid: &str) -> Vec<u8> {
        let mut out = Vec::new();
        frame::write_nats(&mut out, &message, sid.as_bytes(), true);
        out
    }

    #[test]
    fn it_agrees_with_a_list_from_which_old_messages_are_struck() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut table, mut model) = (ConflationTable::new(1 << 20), Vec::new());
            for _ in 0..100 {
                let (label, sid) =
                    (["a", "a.b", "c"][random.usize(..3)], ["1", "2"][random.usize(..2)]);
                let payload = "MSG a 1 0\r\n".repeat(random.usize(..3));
                let mut message = Message::new(label, payload.as_bytes());
                if random.bool() {
                    message = message.with_headers(b"NATS/1.0\r\n\r\n");
                }
                let key = (random.u8(..5) > 0).then_some((label, sid));
                let frame =
                    encode(if key.is_some() { message } else { message.with_reply("7") }, sid);
                let before = model.len();
                model.retain(|(other, _)| key.is_none() || *other != key);
                let replaced = (before - model.len()) as u64;
                assert_eq!(table.add_frames(&frame), Cost { replaced, dropped: 0 }, "seed {seed}");
                model.push((key, frame));
                while random.u8(..4) == 0 && !model.is_empty() {
                    let expected = model.remove(0).1;
                    assert!(matches!(table.pop(), Some(Entry::Message(it)) if *it == expected));
                }
                assert_eq!(table.messages, model.len() as u64, "seed {seed}");
            }
            while table.pop().is_some() {}
            assert_eq!(table.bytes, 0);
        }
    }

    #[test]
    fn a_full_table_takes_updates_and_keeps_one_entry_for_what_it_drops() {
        let mut table = ConflationTable::new(1);
        let frame = |label, payload: &str| encode(Message::new(label, payload.as_bytes()), "1");
        table.add_frames(&frame("a", "0"));
        for _ in 0..3 {
            let frames = [frame("b", "0"), frame("a", "1"), frame("a", "too long")].concat();
            assert_eq!(table.add_frames(&frames), Cost { replaced: 1, dropped: 2 });
        }
        assert!(matches!(table.pop(), Some(Entry::Lost(losses)) if losses[LossCause::Slow] == 6));
        assert!(matches!(table.pop(), Some(Entry::Message(it)) if *it == frame("a", "1")));
        assert!(table.pop().is_none());
    }
}
