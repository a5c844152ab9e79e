//! Checks that each client gets exactly the messages it is owed: once, intact and in order.

use std::collections::VecDeque;

use ahash::RandomState;

use super::labels::Labels;
use super::traffic::{MessageSpec, Payloads, read_stamp};
use super::workload::{Assignment, Workload};
use crate::remote::Message;

/// How a server broke its promise.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Violation {
    #[error(
        "client {client} got message {sequence} with {missing} before it lost or out of order, \
         starting at message {first} ({label})"
    )]
    Skipped { client: usize, sequence: u64, missing: usize, first: u64, label: String },
    #[error("client {client} got a message on {label} twice, or without being owed it")]
    Unexpected { client: usize, label: String },
    #[error("client {client} got message {sequence} ({label}) with its {part} changed")]
    Altered { client: usize, sequence: u64, label: String, part: &'static str },
    #[error(
        "{missing} of {expected} deliveries never came, starting at message {first} ({label}) \
         for client {client}"
    )]
    Undelivered { missing: u64, expected: u64, client: usize, first: u64, label: String },
}

/// A delivery that a client has yet to get.
#[derive(Clone, Copy)]
struct Owed {
    draw: MessageSpec,
    /// By the time that the message is back, its label would be a cache miss.
    label_hash: u64,
}

/// The deliveries that have been sent for and have not arrived.
pub struct Verifier<'a> {
    labels: &'a Labels,
    payloads: Payloads,
    assignment: Assignment,
    /// For each client, oldest first.
    owed: Vec<VecDeque<Owed>>,
    hasher: RandomState,
    expected: u64,
    delivered: u64,
}

impl<'a> Verifier<'a> {
    pub fn new(workload: &Workload, labels: &'a Labels) -> Self {
        Self {
            labels,
            payloads: Payloads::new(workload),
            assignment: workload.assignment(),
            owed: vec![VecDeque::new(); workload.clients as usize],
            hasher: RandomState::new(),
            expected: 0,
            delivered: 0,
        }
    }

    /// Notes that a message is on its way to its label's subscribers.
    #[inline]
    pub fn expect(&mut self, draw: MessageSpec) {
        let label_hash = self.hasher.hash_one(self.labels.get(draw.label));
        for client in self.assignment.of(draw.label) {
            self.owed[client].push_back(Owed { draw, label_hash });
            self.expected += 1;
        }
    }

    /// Checks a delivery off, and returns its sequence number.
    #[inline]
    pub fn accept(&mut self, client: usize, message: &Message<'_>) -> Result<u64, Violation> {
        let Owed { draw, label_hash } = match self.owed.get(client).and_then(VecDeque::front) {
            Some(next) if read_stamp(message.payload) == Some(next.draw.sequence) => *next,
            _ => return Err(self.out_of_turn(client, message)),
        };
        if let Some(part) = self.altered_part(draw, label_hash, message) {
            let (sequence, label) = (draw.sequence, self.label_of(draw));
            return Err(Violation::Altered { client, sequence, label, part });
        }
        self.owed[client].pop_front();
        self.delivered += 1;
        Ok(draw.sequence)
    }

    #[inline]
    fn altered_part(
        &self,
        draw: MessageSpec,
        label_hash: u64,
        message: &Message<'_>,
    ) -> Option<&'static str> {
        if self.hasher.hash_one(message.label) != label_hash {
            Some("label")
        } else if message.sid != u64::from(draw.label) {
            Some("sid")
        } else if message.reply.is_some() || !message.headers.is_empty() {
            Some("reply subject or headers")
        } else if !self.payloads.is_intact(message.payload, draw) {
            Some("payload")
        } else {
            None
        }
    }

    #[cold]
    fn out_of_turn(&self, client: usize, message: &Message<'_>) -> Violation {
        if let Some(sequence) = read_stamp(message.payload)
            && let Some(owed) = self.owed.get(client)
            && let Ok(missing) = owed.binary_search_by_key(&sequence, |each| each.draw.sequence)
        {
            let (first, label) = (owed[0].draw.sequence, self.label_of(owed[0].draw));
            return Violation::Skipped { client, sequence, missing, first, label };
        }
        Violation::Unexpected { client, label: message.label.escape_ascii().to_string() }
    }

    pub fn delivered(&self) -> u64 {
        self.delivered
    }

    pub fn is_settled(&self) -> bool {
        self.delivered == self.expected
    }

    /// The earliest message that is still awaited, and a client that awaits it.
    pub fn oldest_owed(&self) -> Option<(usize, MessageSpec)> {
        let fronts = self.owed.iter().enumerate();
        fronts
            .filter_map(|(client, owed)| Some((client, owed.front()?.draw)))
            .min_by_key(|(_, draw)| draw.sequence)
    }

    /// What is missing, if nothing more is going to come.
    pub fn shortfall(&self) -> Option<Violation> {
        self.oldest_owed().map(|(client, draw)| Violation::Undelivered {
            missing: self.expected - self.delivered,
            expected: self.expected,
            client,
            first: draw.sequence,
            label: self.label_of(draw),
        })
    }

    fn label_of(&self, draw: MessageSpec) -> String {
        self.labels.get(draw.label).escape_ascii().to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::super::workload::Preset;
    use super::*;

    /// Sends messages 0, 2 and 4 to client 0, and 1 and 3 to client 1. Then makes `deliveries`,
    /// as (client, sequence) and through `tamper`, and returns the verdict.
    fn judge(deliveries: &[(usize, u64)], tamper: fn(&mut Message<'_>)) -> Result<(), Violation> {
        let workload = Workload { clients: 2, labels: 5, ..Preset::Select.workload() };
        let (labels, mut payloads) = (Labels::new(&workload), Payloads::new(&workload));
        let draw = |sequence| MessageSpec { sequence, label: sequence as u32, payload_bytes: 64 };
        let mut verifier = Verifier::new(&workload, &labels);
        (0..5).for_each(|sequence| verifier.expect(draw(sequence)));
        for &(client, sequence) in deliveries {
            let (label, payload) = (labels.get(sequence as u32), payloads.render(draw(sequence)));
            let mut message = Message::new(label, sequence, payload);
            tamper(&mut message);
            verifier.accept(client, &message)?;
        }
        assert_eq!(verifier.is_settled(), verifier.shortfall().is_none());
        verifier.shortfall().map_or(Ok(()), Err)
    }

    fn complaint(deliveries: &[(usize, u64)]) -> String {
        judge(deliveries, |_| {}).unwrap_err().to_string()
    }

    #[test]
    fn order_matters_only_within_a_client() {
        assert_eq!(judge(&[(1, 1), (1, 3), (0, 0), (0, 2), (0, 4)], |_| {}), Ok(()));
    }

    #[test]
    fn a_hole_is_named() {
        assert_eq!(
            complaint(&[(0, 4)]),
            "client 0 got message 4 with 2 before it lost or out of order, \
             starting at message 0 (md.v0.s0000000.quote)"
        );
    }

    #[test]
    fn a_lost_tail_is_named() {
        assert_eq!(
            complaint(&[(0, 0), (0, 2), (1, 1)]),
            "2 of 5 deliveries never came, starting at message 3 (md.v3.s0000003.quote) for client 1"
        );
    }

    #[test]
    fn repeats_and_strays_are_refused() {
        for deliveries in [&[(0, 0), (0, 0)][..], &[(1, 1), (1, 3), (1, 3)], &[(1, 2)], &[(2, 0)]] {
            assert!(complaint(deliveries).contains("twice, or without being owed"));
        }
    }

    #[test]
    fn any_change_is_refused() {
        let altered = |tamper| match judge(&[(0, 0)], tamper) {
            Err(Violation::Altered { part, .. }) => part,
            other => panic!("{other:?}"),
        };
        assert_eq!(altered(|message| message.label = b"md"), "label");
        assert_eq!(altered(|message| message.sid += 1), "sid");
        assert_eq!(altered(|message| message.reply = Some(b"a")), "reply subject or headers");
        assert_eq!(altered(|message| message.payload = &message.payload[..63]), "payload");
        assert_eq!(altered(|message| message.payload = &[0; 64]), "payload");
    }
}
