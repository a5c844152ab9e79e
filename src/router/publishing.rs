//! When anything was last published under each first segment, roughly.
//!
//! Published messages have no positions, so a link or a client that was away cannot fetch them.
//! This tells whether it may have missed any. Segments that share a bucket only make that answer
//! cautious.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::message::Message;
use super::subjects::{is_inbox, is_system};
use crate::label::{Pattern, Step};
use crate::sys::clock::Time;

const BUCKETS: usize = 1024;
/// Times are rounded up to this many nanoseconds, so that threads seldom write to a bucket.
const STEP_NANOS: u64 = 1 << 24;

pub(super) struct Publishing(Box<[AtomicU64; BUCKETS]>);

impl Publishing {
    pub(super) fn new() -> Self {
        Self(Box::new([const { AtomicU64::new(0) }; BUCKETS]))
    }

    /// A lost request or answer shows as a timeout, and a stream delivers again.
    #[inline]
    pub(super) fn note(&self, messages: &[Message<'_>], now: Time) {
        let now = now.0 | (STEP_NANOS - 1);
        for &Message { label, origin, .. } in messages {
            if !(origin.is_some() || is_inbox(label) || is_system(label)) {
                let bucket = &self.0[bucket(label)];
                if bucket.load(Relaxed) < now {
                    bucket.store(now, Relaxed);
                }
            }
        }
    }

    /// When anything that these patterns match may last have been published, if ever.
    pub(super) fn latest(&self, patterns: &[Pattern]) -> Option<Time> {
        let time = |bucket: &AtomicU64| bucket.load(Relaxed);
        let of_any = self.0.iter().map(time).max().unwrap_or(0);
        let times =
            patterns.iter().flat_map(Pattern::alternatives).map(|steps| match steps.first() {
                Some(Step::Literal(first)) => time(&self.0[bucket(first)]),
                _ => of_any,
            });
        times.max().filter(|&time| time > 0).map(Time)
    }

    /// Whether anything that these NATS subjects match may have been published since a time.
    pub(super) fn may_match<'s>(
        &self,
        mut subjects: impl Iterator<Item = &'s [u8]>,
        since: Time,
    ) -> bool {
        let is_recent = |bucket: &AtomicU64| bucket.load(Relaxed) > since.0;
        self.0.iter().any(is_recent)
            && subjects.any(|subject| {
                // A queue member's pattern is spelled under `$LC`.
                matches!(subject, [b'*' | b'>', ..] | [b'$', b'L', b'C', b'.', ..])
                    || is_recent(&self.0[bucket(subject)])
            })
    }
}

/// By the first eight bytes of the first segment.
#[inline]
fn bucket(label: &[u8]) -> usize {
    let head = label.iter().take(8).take_while(|&&byte| byte != b'.');
    let word = head.fold(0, |word, &byte| word << 8 | u64::from(byte));
    (word.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - BUCKETS.ilog2())) as usize
}
