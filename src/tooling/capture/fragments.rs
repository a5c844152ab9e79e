//! Puts fragmented datagrams together again.

use std::time::Duration;

use etherparse::defrag::IpDefragBuf;
use hashlink::LinkedHashMap;

use super::packet::{Fragment, Packet, Route, Skip};

/// At up to 64 KiB each.
const PENDING_MAX: usize = 256;
/// As long as Linux waits.
const AGE_MAX: Duration = Duration::from_secs(30);
/// A datagram is given up once this many have begun after it. A fast sender's 16-bit numbers come
/// round within seconds, and a newer datagram would then fill the hole with the wrong bytes.
const SUCCESSORS_MAX: u64 = 4_096;

#[derive(Default)]
pub struct Reassembler {
    /// Oldest first.
    pending: LinkedHashMap<(Route, u32), Pending>,
    begun: u64,
    completed: u64,
}

struct Pending {
    buffer: IpDefragBuf,
    time: Duration,
    ordinal: u64,
}

impl Reassembler {
    /// Gives the IP payload that this fragment completes.
    pub fn add(
        &mut self,
        packet: &Packet<'_>,
        fragment: Fragment,
        time: Duration,
    ) -> Result<Option<Vec<u8>>, Skip> {
        self.forget_stale(time);
        let key = (packet.route, fragment.id);
        if !self.pending.contains_key(&key) {
            if self.pending.len() == PENDING_MAX {
                self.pending.pop_front();
            }
            let buffer = IpDefragBuf::new(packet.route.protocol, Vec::new(), Vec::new());
            self.pending.insert(key, Pending { buffer, time, ordinal: self.begun });
            self.begun += 1;
        }

        let buffer = &mut self.pending[&key].buffer;
        buffer.add(fragment.offset, fragment.has_more, packet.payload).or(Err(Skip::Malformed))?;
        if buffer.is_complete()
            && let Some(done) = self.pending.remove(&key)
        {
            self.completed += 1;
            return Ok(Some(done.buffer.take_bufs().0));
        }
        Ok(None)
    }

    /// The datagrams that were given up, or still lack a fragment.
    pub fn incomplete(&self) -> u64 {
        self.begun - self.completed
    }

    fn forget_stale(&mut self, now: Duration) {
        while let Some((_, oldest)) = self.pending.front()
            && (oldest.time.abs_diff(now) > AGE_MAX || self.begun - oldest.ordinal > SUCCESSORS_MAX)
        {
            self.pending.pop_front();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Adds the first or the second half of a datagram of 16 bytes.
    fn add(reassembler: &mut Reassembler, id: u32, half: u16, seconds: u64) -> bool {
        let route = Route::new(0);
        let fragment = Fragment { id, offset: half.try_into().unwrap(), has_more: half == 0 };
        let packet = Packet { route, fragment: Some(fragment), payload: &[0; 8], depth: 0 };
        reassembler.add(&packet, fragment, Duration::from_secs(seconds)).unwrap().is_some()
    }

    #[test]
    fn the_oldest_is_given_up_at_the_limit() {
        let mut reassembler = Reassembler::default();
        (0..=256).for_each(|id| assert!(!add(&mut reassembler, id, 0, 0)));
        assert!(add(&mut reassembler, 1, 1, 0));
        assert!(!add(&mut reassembler, 0, 1, 0));
        assert_eq!((reassembler.pending.len(), reassembler.incomplete()), (256, 257));
    }

    #[test]
    fn a_number_that_comes_round_does_not_complete_the_old_datagram() {
        let mut reassembler = Reassembler::default();
        add(&mut reassembler, 0, 1, 0);
        assert!(!add(&mut reassembler, 0, 0, 31));
        for id in 1..=4_096 {
            assert!(!add(&mut reassembler, id, 0, 31) && add(&mut reassembler, id, 1, 31));
        }
        assert!(!add(&mut reassembler, 0, 1, 31));
    }
}
