//! A capture of IEX's TOPS feed, ready to be played in a loop. Its addresses are left behind.

use std::collections::HashMap;
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use indicatif::ProgressBar;
use labelcast::tooling::capture;
use labelcast::tooling::load::generator::WINDOW_BUFFER_BYTES;
use labelcast::tooling::load::mold;
use labelcast::{FeedDecoder, FeedEvent};

/// A message's type, and its symbol.
pub const TEMPLATE: &str = "iex.{ascii:0:1}.{ascii:10:8}";
/// Where IEX-TP has a datagram's first sequence number.
const SEQUENCE: Range<usize> = 24..32;

#[derive(Default)]
pub struct LoopedCapture {
    /// The datagrams, in parts that a feed's socket can hold.
    pub windows: Vec<Window>,
    pub messages: Vec<Message>,
    /// For each symbol, the pattern that takes all its messages.
    pub patterns: Vec<String>,
}

#[derive(Default)]
pub struct Window {
    datagrams: Vec<Vec<u8>>,
    pub messages: Range<usize>,
    buffer_charge: usize,
}

pub struct Message {
    pub label: String,
    pub payload: Vec<u8>,
    /// An index into the capture's patterns.
    pub symbol: usize,
}

impl LoopedCapture {
    pub fn load(path: &Path) -> Result<Self> {
        let mut decoder =
            FeedDecoder::new(&format!("iextp://127.0.0.1:1?label={TEMPLATE}").parse()?)?;
        let (mut looped, mut symbols) = (Self::default(), HashMap::new());
        let summary = capture::read(path, &ProgressBar::hidden(), |datagram| {
            ensure!(datagram.payload.len() >= SEQUENCE.end, "a datagram is not IEX-TP");
            let first = looped.messages.len();
            decoder.decode(datagram.payload, datagram.source, datagram.time, |event| {
                if let FeedEvent::Message { label, payload, .. } = event {
                    looped.add_message(label, payload, &mut symbols);
                }
            });
            looped.add_datagram(datagram.payload, first);
            Ok(())
        });
        summary.and_then(|summary| summary.conclude()).with_context(|| format!("{path:?}"))?;
        let counts = decoder.counts();
        let is_whole = counts.messages > 0 && counts.gaps + counts.repeats + counts.resets == 0;
        ensure!(is_whole, "{path:?} is not one IEX-TP session without gaps or repeats");
        Ok(looped)
    }

    /// A window's datagrams, numbered so that each lap continues the last.
    pub fn play(
        &self,
        window: &Window,
        lap: u64,
        mut send: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut copy = Vec::new();
        for datagram in &window.datagrams {
            copy.clone_from(datagram);
            let sequence = u64::from_le_bytes(copy[SEQUENCE].try_into()?);
            let sequence = sequence + lap * self.messages.len() as u64;
            copy[SEQUENCE].copy_from_slice(&sequence.to_le_bytes());
            send(&copy)?;
        }
        Ok(())
    }

    fn add_message(&mut self, label: &str, payload: &[u8], symbols: &mut HashMap<String, usize>) {
        let name = label.rsplit('.').next().unwrap_or_default();
        let symbol = *symbols.entry(name.to_owned()).or_insert_with(|| {
            self.patterns.push(format!("iex.*.{name}"));
            self.patterns.len() - 1
        });
        self.messages.push(Message { label: label.to_owned(), payload: payload.to_vec(), symbol });
    }

    /// Its messages are those from `first` on.
    fn add_datagram(&mut self, datagram: &[u8], first: usize) {
        let charge = mold::buffer_charge(datagram.len());
        if self.windows.last().is_none_or(|last| last.buffer_charge + charge > WINDOW_BUFFER_BYTES)
        {
            self.windows.push(Window { messages: first..first, ..Window::default() });
        }
        let window = self.windows.last_mut().expect("one is open");
        window.datagrams.push(datagram.to_vec());
        window.messages.end = self.messages.len();
        window.buffer_charge += charge;
    }
}
