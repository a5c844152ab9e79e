//! Labels and keys, read sixteen bytes at a time.

use std::hash::{BuildHasher, Hasher};

use super::walk::LABELS_MAX;
use crate::sys::memory::copy_short;
use crate::sys::vector::bytes_equal_to;

pub(super) const CHUNK_BYTES: usize = size_of::<u128>();

/// A batch's labels, each followed by a dot, and then a chunk of padding. The copy is cheaper
/// than minding a label's end at every load.
pub(super) struct Labels(Vec<u8>);

impl Labels {
    pub(super) fn with_capacity(bytes: usize) -> Self {
        Self(vec![0; bytes + CHUNK_BYTES])
    }

    pub(super) fn capacity(&self) -> usize {
        self.0.len() - CHUNK_BYTES
    }

    /// Replaces the labels, and says by its index where each ends: one past its dot, where the next
    /// begins.
    #[inline]
    pub(super) fn fill<'a>(
        &mut self,
        labels: impl Iterator<Item = (usize, &'a [u8])>,
        ends: &mut [u32; LABELS_MAX],
    ) -> Text<'_> {
        let mut start = 0;
        for (index, label) in labels {
            let dot = start + label.len();
            if self.0.len() <= dot + CHUNK_BYTES {
                self.grow(dot);
            }
            let (space, after) = self.0[start..=dot].split_at_mut(label.len());
            copy_short(label, space);
            after[0] = b'.';
            start = dot + 1;
            ends[index] = u32::try_from(start).expect("a batch of labels is shorter than 4 GiB");
        }
        Text(&self.0)
    }

    #[cold]
    fn grow(&mut self, bytes: usize) {
        self.0.resize(2 * (bytes + CHUNK_BYTES), 0);
    }
}

/// Segments that all end with a dot. A chunk can be read from any place in them.
#[derive(Clone, Copy)]
pub(super) struct Text<'a>(pub(super) &'a [u8]);

impl Text<'_> {
    #[inline(always)]
    pub(super) fn chunk(self, at: u32) -> u128 {
        bytemuck::pod_read_unaligned::<u128>(&self.0[at as usize..at as usize + CHUNK_BYTES])
            .to_le()
    }

    /// The start of the segment after the one at `start`.
    #[inline(always)]
    pub(super) fn next_segment(self, start: u32) -> u32 {
        let mut at = start;
        loop {
            let bytes = bytes_before_dot(self.chunk(at));
            at += bytes as u32;
            if bytes < CHUNK_BYTES {
                return at + 1;
            }
        }
    }
}

/// Hashes keys, which clients choose, with a seed that they do not know.
#[derive(Clone, Default)]
pub(super) struct Seed(ahash::RandomState);

impl Seed {
    /// Hashes the segment at `start`.
    #[inline(always)]
    pub(super) fn segment(&self, text: Text<'_>, start: u32) -> u32 {
        self.until_dot(|offset| text.chunk(start + offset as u32))
    }

    /// The same hash, of a key's first segment.
    pub(super) fn first_segment(&self, key: &[u8]) -> u32 {
        let chunk = |offset: usize| {
            let (mut chunk, len) = ([b'.'; CHUNK_BYTES], CHUNK_BYTES.min(key.len() - offset));
            chunk[..len].copy_from_slice(&key[offset..][..len]);
            u128::from_le_bytes(chunk)
        };
        self.until_dot(chunk)
    }

    pub(super) fn whole(&self, key: &[u8]) -> u32 {
        self.0.hash_one(key) as u32
    }

    /// Hashes `len` bytes at `start`. Most anchors are short, and a segment is searched for many.
    #[inline(always)]
    pub(super) fn anchor_at(&self, text: Text<'_>, start: u32, len: usize) -> u32 {
        match len < CHUNK_BYTES {
            true => self.short(first_bytes(text.chunk(start), len), len),
            false => self.whole(&text.0[start as usize..][..len]),
        }
    }

    /// The same hash, of a key.
    pub(super) fn anchor(&self, key: &[u8]) -> u32 {
        let mut chunk = [0; CHUNK_BYTES];
        match chunk[..CHUNK_BYTES - 1].get_mut(..key.len()) {
            Some(bytes) => bytes.copy_from_slice(key),
            None => return self.whole(key),
        }
        self.short(u128::from_le_bytes(chunk), key.len())
    }

    #[inline(always)]
    fn short(&self, chunk: u128, len: usize) -> u32 {
        // With the length, so that trailing zeros count.
        let mut hasher = self.0.build_hasher();
        hasher.write_u128(chunk | (len as u128) << (u128::BITS - 8));
        hasher.finish() as u32
    }

    #[inline(always)]
    pub(super) fn words(&self, [first, second, third]: [u64; 3]) -> u32 {
        self.0.hash_one((u128::from(first) << 64 | u128::from(second), third)) as u32
    }

    pub(super) fn value(&self, value: u32) -> u32 {
        self.0.hash_one(value) as u32
    }

    #[inline(always)]
    fn until_dot(&self, chunk_at: impl Fn(usize) -> u128) -> u32 {
        let (mut hasher, mut offset, mut chunk) = (self.0.build_hasher(), 0, chunk_at(0));
        let mut bytes = bytes_before_dot(chunk);
        while bytes == CHUNK_BYTES {
            std::hint::cold_path();
            hasher.write_u128(chunk);
            offset += CHUNK_BYTES;
            chunk = chunk_at(offset);
            bytes = bytes_before_dot(chunk);
        }
        // With the dot, so that trailing zeros count.
        hasher.write_u128(first_bytes(chunk, bytes + 1));
        hasher.finish() as u32
    }
}

/// Clears all but the first `count` bytes.
#[inline(always)]
pub(super) fn first_bytes(chunk: u128, count: usize) -> u128 {
    static MASKS: [u128; CHUNK_BYTES + 1] = {
        let (mut masks, mut count) = ([0; CHUNK_BYTES + 1], 1);
        while count <= CHUNK_BYTES {
            masks[count] = masks[count - 1] << 8 | 0xff;
            count += 1;
        }
        masks
    };
    chunk & MASKS[count.min(CHUNK_BYTES)]
}

#[inline(always)]
fn bytes_before_dot(chunk: u128) -> usize {
    (bytes_equal_to(chunk, b'.') | 1 << CHUNK_BYTES).trailing_zeros() as usize
}
