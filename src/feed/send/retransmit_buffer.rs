//! The packets that a sender has sent most recently, from which it answers re-requests.

use std::collections::VecDeque;

use crate::feed::format::{MoldPacker, MoldRequest, unpack};

/// What keeping a packet costs beyond its bytes: its place in a queue that may be half empty, and
/// the allocator's header.
const OVERHEAD_BYTES: usize = 2 * size_of::<SentPacket>() + 16;

#[derive(Debug)]
pub(super) struct RetransmitBuffer {
    /// Oldest first. A relay's have gaps between them.
    packets: VecDeque<SentPacket>,
    bytes: usize,
    bytes_max: usize,
}

#[derive(Debug)]
struct SentPacket {
    /// The number after that of its last message.
    end: u64,
    packet: Box<[u8]>,
}

impl RetransmitBuffer {
    pub(super) fn new(bytes_max: usize) -> Self {
        Self { packets: VecDeque::new(), bytes: 0, bytes_max }
    }

    /// Keeps the packet that follows the last, and forgets as many of the oldest as it must.
    pub(super) fn keep(&mut self, packet: &[u8], end: u64) {
        self.packets.push_back(SentPacket { end, packet: packet.into() });
        self.bytes += packet.len() + OVERHEAD_BYTES;
        while self.bytes > self.bytes_max
            && let Some(oldest) = self.packets.pop_front()
        {
            self.bytes -= oldest.packet.len() + OVERHEAD_BYTES;
        }
    }

    /// As much of what is asked for as one packet holds, unless none of it is here.
    ///
    /// Where the first messages are forgotten or were skipped it starts at the next that is kept, so
    /// that the receiver loses no more than it must. It ends at a gap.
    pub(super) fn reply(&self, request: MoldRequest, packet_bytes_max: u16) -> Option<MoldPacker> {
        let end = request.first.saturating_add(request.count.into());
        let start = self.packets.partition_point(|kept| kept.end <= request.first);
        let mut wanted = (self.packets.range(start..).flat_map(|kept| unpack(&kept.packet)))
            .skip_while(|&(number, _)| number < request.first)
            .take_while(|&(number, _)| number < end)
            .peekable();

        let first = wanted.peek()?.0;
        let mut reply = MoldPacker::new(request.session, first, packet_bytes_max);
        for ((number, message), expected) in wanted.zip(first..) {
            if number != expected || !reply.has_room(message.len()) {
                break;
            }
            reply.push(&[message]);
        }
        Some(reply)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SESSION: [u8; 10] = *b"TEST      ";
    const PACKET_BYTES: u16 = 100;

    #[test]
    fn replies_agree_with_a_list_of_every_message() {
        let mut random = fastrand::Rng::with_seed(0xFEED);
        let mut history = RetransmitBuffer::new(2_000);
        let mut packer = MoldPacker::new(SESSION, 1, PACKET_BYTES);
        let mut sent = Vec::new();
        // Each packet's first number, and its cost.
        let mut packets = Vec::new();

        for _ in 0..3_000 {
            let message = vec![random.u8(..); random.usize(0..=78)];
            if !packer.has_room(message.len()) || random.bool() {
                packer.take(|packet, end| {
                    packets.push((unpack(packet).next().unwrap().0, packet.len() + OVERHEAD_BYTES));
                    history.keep(packet, end);
                    assert_eq!(end, sent.len() as u64 + 1);
                });
                let mut bytes = 0;
                let kept = packets.iter().rev().take_while(|(_, cost)| {
                    bytes += cost;
                    bytes <= 2_000
                });
                let oldest = kept.last().map_or(1, |&(first, _)| first);

                let first = (sent.len() as u64 + 3).saturating_sub(random.u64(0..40));
                let request = MoldRequest { session: SESSION, first, count: random.u16(1..12) };
                let mut room = usize::from(PACKET_BYTES) - 20;
                let expected: Vec<(u64, Vec<u8>)> = (first.max(oldest)
                    ..first + u64::from(request.count))
                    .map_while(|number| {
                        let message: &Vec<u8> = sent.get(number as usize - 1)?;
                        room = room.checked_sub(2 + message.len())?;
                        Some((number, message.clone()))
                    })
                    .collect();
                let reply = history.reply(request, PACKET_BYTES).and_then(|mut reply| {
                    reply.take(|packet, _| unpack(packet).map(|(n, m)| (n, m.to_vec())).collect())
                });
                assert_eq!(reply, Some(expected).filter(|some| !some.is_empty()), "{request:?}");
            }
            packer.push(&[&message]);
            sent.push(message);
        }
        let last = MoldRequest { session: SESSION, first: u64::MAX, count: 9 };
        assert!(history.reply(last, PACKET_BYTES).is_none());
    }
}
