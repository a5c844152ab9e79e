//! Digests of a feed's latest messages, which prove that an old number is a copy or that it is not.
//!
//! Each message has its own, since two lines may cut their packets differently. They lie in pages
//! of consecutive numbers, and the oldest page is reused first.

use std::collections::HashMap;
use std::ops::Range;

use super::NEAR;
use crate::feed::format::Packet;
use crate::feed::limits::INTERLEAVED_CHANNELS;

const PAGE_MESSAGES: usize = 256;
/// A message has this digest no more often than it has another message's.
const ABSENT: u64 = 0;

/// What is known of a packet's numbers in one numbering.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Evidence {
    /// They came before with the same bytes.
    Same,
    /// They came before with other bytes.
    Other,
    /// They have not come before: they are new, in a hole, or in a gap that was reported.
    Unseen,
    /// They are old, and their digests are gone or were never taken.
    Unknown,
}

/// A numbering's id, and a number divided by [`PAGE_MESSAGES`].
type Key = (u64, u64);

#[derive(Debug)]
pub(super) struct Digests {
    digests: Box<[u64]>,
    pages: Vec<Page>,
    indexes: HashMap<Key, usize, ahash::RandomState>,
    /// By a numbering's id, the page that was last written. It most often takes the next message too.
    latest: [usize; INTERLEAVED_CHANNELS],
    /// The page to take next.
    oldest: usize,
}

#[derive(Debug)]
struct Page {
    key: Key,
    /// From this number on, a message without a digest has not come.
    complete_from: u64,
}

impl Digests {
    /// Takes memory only as it is used.
    pub(super) fn new(bytes: usize) -> Self {
        let pages = bytes / size_of::<[u64; PAGE_MESSAGES]>();
        Self {
            digests: vec![ABSENT; pages * PAGE_MESSAGES].into(),
            pages: Vec::with_capacity(pages),
            // A table that is at most half full clears its tombstones in place, and never grows.
            indexes: HashMap::with_capacity_and_hasher(2 * pages, Default::default()),
            latest: [0; _],
            oldest: 0,
        }
    }

    /// The places for as many of these numbers as lie in one page. `high` is the number after the
    /// numbering's highest so far.
    #[inline]
    pub(super) fn places(&mut self, numbering: u64, numbers: Range<u64>, high: u64) -> &mut [u64] {
        let key = key(numbering, numbers.start);
        let way = numbering as usize % INTERLEAVED_CHANNELS;
        if self.pages.get(self.latest[way]).is_none_or(|page| page.key != key) {
            self.latest[way] = self.find_or_take(key, high.min(numbers.start));
        }
        &mut self.digests[span(self.latest[way], &numbers)]
    }

    /// Notes those of a packet's whole messages that are new, or have no digest yet.
    pub(super) fn record(&mut self, numbering: u64, packet: &Packet, high: u64) {
        // The pages of a short gap show later that its messages never came.
        let mut skipped = high.max(packet.first.saturating_sub(NEAR));
        while skipped < packet.first {
            skipped += self.places(numbering, skipped..packet.first, high).len() as u64;
        }
        let (mut number, end, mut body) = (packet.first, packet.check_body().0, packet.body);
        while number < end {
            let places = self.places(numbering, number..end, high);
            for (place, message) in
                places.iter_mut().zip(std::iter::from_fn(|| body.next_message()))
            {
                if *place == ABSENT || number >= high {
                    *place = digest(message);
                }
                number += 1;
            }
        }
    }

    /// Compares a packet's whole messages with those that had their numbers.
    pub(super) fn compare(&self, numbering: u64, packet: &Packet, high: u64) -> Evidence {
        let (mut number, end, mut body) = (packet.first, packet.end.min(high), packet.body);
        let (mut has_same, mut has_unknown) = (false, false);
        while number < end && !body.is_empty() {
            let index = self.indexes.get(&key(numbering, number));
            let (places, complete_from) = match index {
                Some(&index) => {
                    (&self.digests[span(index, &(number..end))], self.pages[index].complete_from)
                }
                None => (&[ABSENT; PAGE_MESSAGES][span(0, &(number..end))], u64::MAX),
            };
            let messages = std::iter::from_fn(|| body.next_message());
            for ((&known, message), number) in places.iter().zip(messages).zip(number..end) {
                match known {
                    ABSENT => has_unknown |= number < complete_from,
                    _ if known == digest(message) => has_same = true,
                    _ => return Evidence::Other,
                }
            }
            number += places.len() as u64;
        }
        match (has_same, has_unknown) {
            (true, _) => Evidence::Same,
            (false, true) => Evidence::Unknown,
            (false, false) => Evidence::Unseen,
        }
    }

    #[inline(never)]
    fn find_or_take(&mut self, key: Key, complete_from: u64) -> usize {
        if let Some(&index) = self.indexes.get(&key) {
            return index;
        }
        let (index, page) = (self.oldest, Page { key, complete_from });
        self.oldest = (index + 1) % (self.digests.len() / PAGE_MESSAGES);
        match self.pages.get_mut(index) {
            Some(old) => {
                self.indexes.remove(&std::mem::replace(old, page).key);
                self.digests[index * PAGE_MESSAGES..][..PAGE_MESSAGES].fill(ABSENT);
            }
            None => self.pages.push(page),
        }
        self.indexes.insert(key, index);
        index
    }
}

#[inline]
fn key(numbering: u64, number: u64) -> Key {
    (numbering, number / PAGE_MESSAGES as u64)
}

/// Where the page at `index` has these numbers, up to its end.
#[inline]
fn span(index: usize, numbers: &Range<u64>) -> Range<usize> {
    let offset = (numbers.start % PAGE_MESSAGES as u64) as usize;
    let count = (numbers.end - numbers.start).min((PAGE_MESSAGES - offset) as u64) as usize;
    let start = index * PAGE_MESSAGES + offset;
    start..start + count
}

/// One multiplication for each 16 bytes. It need not resist a forger, who could as well send the
/// next number.
#[inline(always)]
pub(crate) fn digest(message: &[u8]) -> u64 {
    // The last blocks overlap those before them, in place of padding.
    let state = match message.len() {
        65..=96 => mix(mix(SEED, &message[..64]), &message[message.len() - 32..]),
        33..=64 => mix(mix(SEED, &message[..32]), &message[message.len() - 32..]),
        16..=32 => mix(mix(SEED, &message[..16]), &message[message.len() - 16..]),
        8..16 => multiply(SEED, word(message), word(&message[message.len() - 8..])),
        0..8 => multiply(SEED, message.iter().fold(0, |all, &it| all << 8 | u64::from(it)), 0),
        _ => mix_long(message),
    };
    (state.0 ^ state.1).wrapping_add(message.len() as u64)
}

/// The halves of a product.
type State = (u64, u64);
/// The first digits of the fractions of pi and e, with the top bit set.
const SEED: State = (0xA43F_6A88_85A3_08D3, 0xB7E1_5162_8AED_2A6B);

/// Each multiplication waits for the one before it, so four pieces are mixed side by side.
fn mix_long(message: &[u8]) -> State {
    // A run of zeros wears a few bits off the state at each block, so it is renewed at every fourth.
    let mix_piece = |state: State, piece: &[u8; 64]| {
        let state = mix(state, piece);
        (state.0 ^ state.1, SEED.1)
    };
    let (fours, pieces) = message[..message.len() - 1].as_chunks::<64>().0.as_chunks::<4>();
    let mut state = SEED;
    if !fours.is_empty() {
        let [a, b, c, d] = fours.iter().fold([SEED; 4], |states, pieces| {
            std::array::from_fn(|lane| mix_piece(states[lane], &pieces[lane]))
        });
        state = multiply(multiply(SEED, a.0, b.0), c.0, d.0);
    }
    mix(pieces.iter().fold(state, mix_piece), &message[message.len() - 64..])
}

#[inline(always)]
fn mix(state: State, blocks: &[u8]) -> State {
    let blocks = blocks.as_chunks::<16>().0;
    blocks.iter().fold(state, |state, block| multiply(state, word(block), word(&block[8..])))
}

/// Both halves are carried on unfolded, in the order that makes a block three instructions on x86.
#[inline(always)]
fn multiply(state: State, left: u64, right: u64) -> State {
    let product = u128::from(state.0 ^ left) * u128::from(state.1 ^ right);
    ((product >> 64) as u64, product as u64)
}

#[inline(always)]
fn word(bytes: &[u8]) -> u64 {
    u64::from_le_bytes(*bytes.first_chunk().expect("eight bytes are left"))
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;
    use crate::feed::format::pack;

    #[test]
    fn every_bit_and_the_length_change_a_digest() {
        let mut digests = HashSet::from([ABSENT]);
        for length in (0..200).chain([1400]) {
            assert!(digests.insert(digest(&vec![0; length])));
            for bit in 0..8 * length {
                let mut message = vec![0; length];
                message[bit / 8] = 1 << (bit % 8);
                assert!(digests.insert(digest(&message)), "bit {bit} of {length} bytes");
            }
        }
    }

    #[test]
    fn sparse_messages_collide_no_more_than_chance_has_it() {
        let mut digests = Vec::new();
        for (length, fill) in [(32, 0), (64, 0xFF), (85, 0), (130, 0)] {
            for (high, low) in (0..8 * length).flat_map(|it| (0..it).map(move |low| (it, low))) {
                let mut message = vec![fill; length];
                [high, low].iter().for_each(|bit| message[bit / 8] ^= 1 << (bit % 8));
                digests.push(digest(&message));
            }
        }
        // Even 48 of the bits tell nearly a million messages apart.
        for mask in [u64::MAX << 16, u64::MAX >> 16] {
            let distinct: HashSet<_> = digests.iter().map(|digest| digest & mask).collect();
            assert_eq!(distinct.len(), digests.len());
        }
    }

    #[test]
    fn what_is_forgotten_is_unknown_even_when_its_page_is_taken_again() {
        let mut digests = Digests::new(2 * size_of::<[u64; PAGE_MESSAGES]>());
        let capacity = digests.indexes.capacity();
        let datagrams = [(1, "a"), (2, "b"), (3, "c"), (3, "x")]
            .map(|(number, message)| pack([b'S'; 10], number, [message]));
        let packets = datagrams.each_ref().map(|datagram| Packet::mold(datagram).unwrap());
        (0..100).for_each(|numbering| digests.record(numbering, &packets[0], 1));
        digests.record(0, &packets[2], 2);

        use Evidence::*;
        assert_eq!(packets.map(|it| digests.compare(0, &it, 4)), [Unknown, Unseen, Same, Other]);
        assert!(digests.indexes.capacity() <= capacity);
    }
}
