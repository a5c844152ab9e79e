//! The ids of the messages in a stream's duplicate window.

use hashlink::LinkedHashMap;

use super::config::Config;
use super::store;
use crate::nats::header;

pub(super) const ID: &str = "Nats-Msg-Id";

/// For each stream. Past it, the oldest ids are forgotten before their time.
const BYTES_MAX: usize = 256 << 20;
/// About what an id takes beside its text: a node, a place in the table, and two allocations.
const OVERHEAD_BYTES: usize = 96;
/// How often ids that are forgotten early are logged, at most.
const WARNING_PERIOD_NANOS: u64 = 60_000_000_000;

#[derive(Default)]
pub(super) struct Ids {
    /// Each with its message's sequence and time, oldest first.
    recent: LinkedHashMap<Box<[u8]>, (u64, u64)>,
    bytes: usize,
    /// The id of the last message, which may be none.
    last: Vec<u8>,
    next_warning: u64,
}

impl Ids {
    /// Reads the ids in the window. After an error it has those before the damage.
    pub(super) fn recover(
        &mut self,
        log: &mut store::Stream,
        config: &Config,
        wall: u64,
    ) -> store::Result<()> {
        log.headers_since(wall.saturating_sub(config.duplicate_window as u64), |message| {
            let id = header(message.headers, ID).unwrap_or_default();
            self.note(id, message.seq, message.time, config);
        })?;
        let last = log.get(log.totals().last_seq)?;
        self.last = last.and_then(|last| header(last.headers, ID)).unwrap_or_default().to_vec();
        Ok(())
    }

    /// The sequence of the message that had this id.
    pub(super) fn find(&self, id: &[u8]) -> Option<u64> {
        self.recent.get(id).map(|&(seq, _)| seq)
    }

    pub(super) fn last(&self) -> &[u8] {
        &self.last
    }

    pub(super) fn expire(&mut self, config: &Config, wall: u64) {
        let oldest = wall.saturating_sub(config.duplicate_window as u64);
        while self.recent.front().is_some_and(|(_, &(_, time))| time <= oldest) {
            self.forget_oldest();
        }
    }

    /// Takes each stored message's id, which may be empty.
    #[inline]
    pub(super) fn note(&mut self, id: &[u8], seq: u64, time: u64, config: &Config) {
        self.last.clear();
        if !id.is_empty() {
            self.remember(id, seq, time, config);
        }
    }

    fn remember(&mut self, id: &[u8], seq: u64, time: u64, config: &Config) {
        self.last.extend_from_slice(id);
        if self.recent.insert(id.into(), (seq, time)).is_none() {
            self.bytes += OVERHEAD_BYTES + id.len();
        }
        if self.bytes > BYTES_MAX && time >= self.next_warning {
            self.next_warning = time.saturating_add(WARNING_PERIOD_NANOS);
            tracing::warn!(
                stream = config.name,
                ids = self.recent.len(),
                "a stream has more ids than it can remember, and forgets the oldest early; \
                 shorten duplicate_window"
            );
        }
        while self.bytes > BYTES_MAX {
            self.forget_oldest();
        }
    }

    fn forget_oldest(&mut self) {
        if let Some((id, _)) = self.recent.pop_front() {
            self.bytes -= OVERHEAD_BYTES + id.len();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn past_the_limit_the_oldest_are_forgotten() {
        let (mut ids, config) = (Ids::default(), Config::default());
        ids.note(b"a", 1, 1, &config);
        ids.note(b"b", 2, 2, &config);
        // As if the rest of the room were taken.
        let others = BYTES_MAX - ids.bytes;
        ids.bytes += others;
        ids.note(b"c", 3, 3, &config);
        assert_eq!([b"a", b"b", b"c"].map(|id| ids.find(id)), [None, Some(2), Some(3)]);
        ids.expire(&config, 3);
        assert_eq!((ids.find(b"c"), ids.bytes), (None, others));
    }
}
