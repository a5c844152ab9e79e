//! The tagged requests that carry a difference to a labelcast.
//!
//! A request is all or nothing, so the patterns of one that fails are sent again singly, without
//! waiting for each answer. Patterns that are refused below thus cost the others a round trip or so.

use std::collections::VecDeque;

use super::subscriptions::{Difference, Text};
use crate::router::SubscribeOptions;

const ADD: &[u8] = b"$LC.add";
const REMOVE: &[u8] = b"$LC.remove";
/// Longer requests would keep the sub-broker's other clients waiting for their changes.
const BODY_BYTES_MAX: usize = 64 << 10;
/// No request is sent while this many patterns await their answers.
const PATTERNS_IN_FLIGHT: usize = 4096;

#[derive(Default)]
pub(crate) struct Requests {
    waiting: VecDeque<Request>,
    /// They are answered in this order.
    in_flight: VecDeque<Request>,
    patterns_in_flight: usize,
}

struct Request {
    subject: &'static [u8],
    patterns: Vec<Text>,
    /// A whole block, or nothing.
    headers: String,
}

impl Request {
    fn new(subject: &'static [u8], patterns: Vec<Text>) -> Self {
        Self { subject, patterns, headers: String::new() }
    }

    fn with_options(patterns: Vec<Text>, options: &SubscribeOptions) -> Self {
        Self { subject: ADD, patterns, headers: options.header_block() }
    }
}

impl Requests {
    /// The subjects to which a mount must be permitted to publish.
    pub(crate) const SUBJECTS: [&[u8]; 2] = [ADD, REMOVE];

    pub(crate) fn is_idle(&self) -> bool {
        self.waiting.is_empty() && self.in_flight.is_empty()
    }

    /// Turns positions on, ahead of all that waits.
    pub(super) fn ask_for_positions(&mut self) {
        self.waiting
            .push_front(Request::with_options(Vec::new(), &SubscribeOptions::new().positions()));
    }

    /// Queues one request with all the additions, so that what it replays is in order. Returns
    /// false if they do not fit in one.
    pub(super) fn resume(
        &mut self,
        first: &Difference,
        options: &SubscribeOptions,
        max_payload: usize,
    ) -> bool {
        let patterns = first.added.iter().map(|(pattern, _)| Text::clone(pattern)).collect();
        let request = Request::with_options(patterns, options);
        let body_bytes: usize = request.patterns.iter().map(|pattern| pattern.len() + 1).sum();
        let fits = request.headers.len() + body_bytes <= max_payload;
        self.waiting.extend(fits.then_some(request));
        fits
    }

    /// Additions go first, so that a label that both old and new patterns match is never missed.
    /// Returns the additions that are too long for any request.
    pub(crate) fn queue(&mut self, difference: Difference, max_payload: usize) -> Vec<Text> {
        let mut too_long = Vec::new();
        for (subject, entries) in [(ADD, difference.added), (REMOVE, difference.removed)] {
            let mut room = 0;
            for (pattern, _) in entries {
                if pattern.len() >= max_payload {
                    too_long.extend((subject == ADD).then_some(pattern));
                    continue;
                }
                if pattern.len() >= room {
                    self.waiting.push_back(Request::new(subject, Vec::new()));
                    room = max_payload.min(BODY_BYTES_MAX);
                }
                room = room.saturating_sub(pattern.len() + 1);
                self.waiting.back_mut().expect("there is room in it").patterns.push(pattern);
            }
        }
        too_long
    }

    /// The subject, the headers and the body of the next request, unless it must wait for an answer.
    pub(crate) fn next(&mut self) -> Option<(&'static [u8], String, Vec<u8>)> {
        // An addition that fails is sent again, and no removal may overtake it.
        let request = self.waiting.pop_front_if(|next| {
            self.patterns_in_flight < PATTERNS_IN_FLIGHT
                && self.in_flight.back().is_none_or(|last| last.subject == next.subject)
        })?;
        // The line end comes first, or a pattern could lose a leading byte-order mark.
        let lines = request.patterns.iter().flat_map(|pattern| b"\n".iter().chain(&**pattern));
        let next = (request.subject, request.headers.clone(), lines.copied().collect());
        self.patterns_in_flight += request.patterns.len();
        self.in_flight.push_back(request);
        Some(next)
    }

    /// Returns the pattern that could not be added, once that is known.
    pub(crate) fn answered(&mut self, has_succeeded: bool) -> Option<Text> {
        let Request { subject, mut patterns, .. } = self.in_flight.pop_front()?;
        self.patterns_in_flight -= patterns.len();
        match patterns.len() {
            _ if has_succeeded => {}
            // What cannot be removed was never added.
            1 => return patterns.pop().filter(|_| subject == ADD),
            _ => patterns
                .into_iter()
                .for_each(|pattern| self.waiting.push_front(Request::new(subject, vec![pattern]))),
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(number: u64) -> (Text, u64) {
        (Text::from(number.to_string().as_bytes()), number)
    }

    /// Returns the subject of each pattern that was taken, those refused, and the round trips.
    fn converse(
        requests: &mut Requests,
        max_payload: usize,
        is_refused: impl Fn(u64) -> bool,
    ) -> (Vec<&'static [u8]>, Vec<Text>, usize) {
        let (mut taken, mut refused, mut round_trips) = (Vec::new(), Vec::new(), 0);
        while !requests.is_idle() {
            round_trips += 1;
            for (subject, _, body) in std::iter::from_fn(|| requests.next()).collect::<Vec<_>>() {
                assert!(body.len() <= max_payload);
                let lines = str::from_utf8(&body).unwrap().split_whitespace();
                let succeeds = !lines.clone().any(|line| is_refused(line.parse().unwrap()));
                taken.extend(lines.filter(|_| succeeds).map(|_| subject));
                refused.extend(requests.answered(succeeds));
            }
        }
        refused.sort();
        (taken, refused, round_trips)
    }

    #[test]
    fn only_the_patterns_at_fault_are_left_out() {
        let (mut requests, long) = (Requests::default(), entry(1_000_000_000));
        let added = (0..100).map(entry).chain([long.clone()]).collect();
        let removed = vec![entry(100), entry(101), long.clone()];
        assert_eq!(requests.queue(Difference { added, removed }, 10), [long.0]);
        let (taken, refused, _) = converse(&mut requests, 10, |it| [7, 99, 101].contains(&it));
        assert_eq!(refused, [entry(7).0, entry(99).0]);
        assert_eq!(taken, [&[ADD; 98][..], &[REMOVE]].concat());
    }

    #[test]
    fn many_refusals_take_few_round_trips() {
        let mut requests = Requests::default();
        let added = (0..100_000).map(entry).collect();
        requests.queue(Difference { added, removed: Vec::new() }, 1 << 20);
        let (taken, refused, round_trips) = converse(&mut requests, 1 << 20, |it| it % 2 == 0);
        assert_eq!((taken.len(), refused.len()), (50_000, 50_000));
        assert!(round_trips < 50, "{round_trips}");
    }
}
