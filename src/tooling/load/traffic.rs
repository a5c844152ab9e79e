//! The messages of a run, drawn from its seed.

use std::ops::RangeInclusive;

use fastrand::Rng;

use super::workload::Workload;

/// A payload starts with its message's sequence number, so it is never shorter than this.
pub const STAMP_BYTES: usize = size_of::<u64>();

/// One message, in enough detail to render it and to recognise it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MessageSpec {
    /// Counts from 0.
    pub sequence: u64,
    pub label: u32,
    pub payload_bytes: u32,
}

/// An endless supply of messages.
#[derive(Clone)]
pub struct Traffic {
    rng: Rng,
    drawn: u64,
    labels: u32,
    subscribed_labels: u32,
    payload_bytes: RangeInclusive<u32>,
}

impl Traffic {
    pub fn new(workload: &Workload) -> Self {
        let sizes = &workload.payload_bytes;
        Self {
            rng: Rng::with_seed(workload.seed).fork(),
            drawn: 0,
            labels: workload.labels,
            subscribed_labels: workload.assignment().subscribed_labels,
            payload_bytes: *sizes.start() as u32..=*sizes.end() as u32,
        }
    }

    /// How many messages have been drawn, which is also the next one's sequence number.
    pub fn drawn(&self) -> u64 {
        self.drawn
    }

    /// Draws a message with any label.
    #[inline]
    pub fn draw(&mut self) -> MessageSpec {
        self.draw_below(self.labels)
    }

    /// Draws a message that some client will receive.
    pub fn draw_subscribed(&mut self) -> MessageSpec {
        self.draw_below(self.subscribed_labels)
    }

    #[inline]
    fn draw_below(&mut self, labels: u32) -> MessageSpec {
        let sequence = self.drawn;
        self.drawn += 1;
        let payload_bytes = self.rng.u32(self.payload_bytes.clone());
        MessageSpec { sequence, label: self.rng.u32(..labels), payload_bytes }
    }
}

/// Renders payloads and recognises them: a sequence number, then a fixed filler.
pub struct Payloads(Vec<u8>);

impl Payloads {
    pub fn new(workload: &Workload) -> Self {
        Self((b'a'..=b'z').cycle().take(*workload.payload_bytes.end()).collect())
    }

    #[inline]
    pub fn render(&mut self, draw: MessageSpec) -> &[u8] {
        write_stamp(&mut self.0, draw.sequence);
        &self.0[..draw.payload_bytes as usize]
    }

    /// Whether all that follows the sequence number is as it was sent.
    #[inline]
    pub fn is_intact(&self, payload: &[u8], draw: MessageSpec) -> bool {
        payload.get(STAMP_BYTES..) == Some(&self.0[STAMP_BYTES..draw.payload_bytes as usize])
    }
}

/// Puts a number at the start of a payload.
#[inline]
pub fn write_stamp(payload: &mut [u8], stamp: u64) {
    payload[..STAMP_BYTES].copy_from_slice(&stamp.to_le_bytes());
}

#[inline]
pub fn read_stamp(payload: &[u8]) -> Option<u64> {
    payload.first_chunk().copied().map(u64::from_le_bytes)
}

#[cfg(test)]
mod tests {
    use super::super::workload::Preset;
    use super::*;

    fn first_draws(workload: &Workload) -> Vec<MessageSpec> {
        let mut traffic = Traffic::new(workload);
        (0..10_000).map(|_| traffic.draw()).collect()
    }

    #[test]
    fn the_seed_decides_the_traffic() {
        let mixed = Preset::Mixed.workload();
        assert_eq!(first_draws(&mixed), first_draws(&mixed));
        assert_ne!(first_draws(&mixed), first_draws(&Workload { seed: 2, ..mixed }));
    }

    #[test]
    fn a_tenth_of_sift_reaches_somebody() {
        let sift = Preset::Sift.workload();
        let is_heard = |draw: &MessageSpec| sift.assignment().of(draw.label).count() == 1;
        let heard = first_draws(&sift).into_iter().filter(is_heard).count();
        assert!((900..1100).contains(&heard), "{heard}");

        let mut traffic = Traffic::new(&sift);
        assert!((0..100).all(|_| is_heard(&traffic.draw_subscribed())));
    }
}
