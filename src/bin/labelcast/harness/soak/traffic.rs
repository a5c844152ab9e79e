//! Decides what is sent and what is lost on the way, and recognises it when it comes back.

use std::ops::RangeInclusive;

use anyhow::{Result, bail};
use fastrand::Rng;

use super::labels::{Label, Source};

/// A payload starts with its message's source and number.
const STAMP_BYTES: usize = 1 + size_of::<u64>();
const PAYLOAD_BYTES_MAX: usize = 8000;
const PACKET_MESSAGES: RangeInclusive<u64> = 1..=7;
/// One packet in this many is lost on one of two lines.
const LINE_LOSS_ODDS: u32 = 10;
/// One packet in this many is lost on all of its feed's lines.
const GAP_ODDS: u32 = 400;

/// A message. Its source and number decide the rest of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sent {
    pub number: u64,
    pub label: Label,
}

/// Messages that no line carried.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gap {
    pub source: Source,
    pub first: u64,
    pub messages: u64,
}

/// What goes in one datagram, or in one write of the publisher's.
pub struct Packet {
    pub source: Source,
    pub messages: Vec<Sent>,
    /// Whether line A carries it, and line B.
    pub lines: [bool; 2],
}

#[derive(Default)]
pub struct Burst {
    pub packets: Vec<Packet>,
    /// The messages that reach the server.
    pub arrivals: Vec<Sent>,
    pub gaps: Vec<Gap>,
}

/// What a source has sent so far.
#[derive(Clone, Copy, Default)]
pub struct SourceCounts {
    /// Lost or not. The first has the number 1.
    pub messages: u64,
    pub gaps: u64,
    pub gap_messages: u64,
    /// Packets that only one of two lines carried.
    pub line_losses: u64,
}

pub struct Traffic {
    seed: u64,
    rng: Rng,
    texts: Vec<String>,
    /// Payloads are cut from this.
    noise: Vec<u8>,
    /// A gap needs a packet before it, or it would go unseen or join the last.
    may_lose: [bool; 3],
    pub counts: [SourceCounts; 3],
}

impl Traffic {
    pub fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let noise = (0..2 * PAYLOAD_BYTES_MAX).map(|_| rng.u8(..)).collect();
        let texts = Label::all().map(|label| label.to_string()).collect();
        Self { seed: rng.u64(..), rng, texts, noise, may_lose: [false; 3], counts: <_>::default() }
    }

    pub fn burst(&mut self, packets: usize) -> Burst {
        let mut burst = Burst::default();
        for source in Source::ALL.into_iter().cycle().take(packets) {
            let (first, count) = (self.next_number(source), self.rng.u64(PACKET_MESSAGES));
            let sent = |number| Sent { number, label: self.content(source, number).0 };
            let messages: Vec<_> = (first..first + count).map(sent).collect();
            let lines = self.choose_lines(source);
            let counts = &mut self.counts[source as usize];
            counts.messages += count;
            if lines == [false; 2] {
                counts.gaps += 1;
                counts.gap_messages += count;
                burst.gaps.push(Gap { source, first, messages: count });
            } else {
                counts.line_losses += u64::from(lines[0] != lines[1]);
                burst.arrivals.extend(&messages);
            }
            burst.packets.push(Packet { source, messages, lines });
        }
        burst
    }

    /// Uses up a number of each source, for a message that is not the model's.
    pub fn skip_numbers(&mut self) {
        self.counts.iter_mut().for_each(|counts| counts.messages += 1);
    }

    /// The message's label, with its payload in `payload`.
    pub fn render(&self, sent: Sent, payload: &mut Vec<u8>) -> &[u8] {
        let source = sent.label.source();
        payload.clear();
        payload.push(source as u8);
        payload.extend_from_slice(&sent.number.to_le_bytes());
        payload.extend_from_slice(self.content(source, sent.number).1);
        self.texts[sent.label.index()].as_bytes()
    }

    /// The message that this is, if every byte is as it was sent.
    pub fn recognise(&self, text: &[u8], payload: &[u8]) -> Result<Sent> {
        if let Some(([source, number @ ..], body)) = payload.split_first_chunk::<STAMP_BYTES>()
            && let Some(&source) = Source::ALL.get(usize::from(*source))
            && let number = u64::from_le_bytes(*number)
            && let (label, sent_body) = self.content(source, number)
            && (text, body) == (self.texts[label.index()].as_bytes(), sent_body)
        {
            return Ok(Sent { number, label });
        }
        bail!("a message on {} is not as it was sent", text.escape_ascii())
    }

    fn next_number(&self, source: Source) -> u64 {
        self.counts[source as usize].messages + 1
    }

    fn choose_lines(&mut self, source: Source) -> [bool; 2] {
        let may_lose = std::mem::replace(&mut self.may_lose[source as usize], true);
        if source == Source::Publisher || !may_lose {
            [true; 2]
        } else if self.rng.u32(..GAP_ODDS) == 0 {
            self.may_lose[source as usize] = false;
            [false; 2]
        } else if source == Source::Dual && self.rng.u32(..LINE_LOSS_ODDS) == 0 {
            let is_on_a = self.rng.bool();
            [is_on_a, !is_on_a]
        } else {
            [true; 2]
        }
    }

    /// Sizes are on both sides of where the server stops copying a payload for each client.
    fn content(&self, source: Source, number: u64) -> (Label, &[u8]) {
        let mut rng = Rng::with_seed(self.seed ^ (number << 2 | source as u64));
        let bytes = match rng.u8(..100) {
            0 => rng.usize(..=PAYLOAD_BYTES_MAX - STAMP_BYTES),
            1..50 => rng.usize(..1400),
            _ => rng.usize(..100),
        };
        let label = Label::random(source, &mut rng).clustered();
        (label, &self.noise[rng.usize(..PAYLOAD_BYTES_MAX)..][..bytes])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_intact_message_is_recognised() {
        let (mut traffic, mut payload) = (Traffic::new(1), Vec::new());
        for sent in traffic.burst(30).arrivals {
            let label = traffic.render(sent, &mut payload);
            assert_eq!(traffic.recognise(label, &payload).unwrap(), sent);
            assert!(traffic.recognise(&label[1..], &payload).is_err());
            assert!(traffic.recognise(label, &payload[..payload.len() - 1]).is_err());
            *payload.last_mut().unwrap() ^= 1;
            assert!(traffic.recognise(label, &payload).is_err());
        }
    }
}
