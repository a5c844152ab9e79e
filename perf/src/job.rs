//! A workload as one comparison runs it.

use clap::Parser;
use labelcast::tooling::load::overrides::Overrides;
use labelcast::tooling::load::workload::{Pace, Preset, Workload};

use crate::side::NatsSettings;

/// nats-server caches the matches of this many subjects.
const NATS_CACHE_ENTRIES: u32 = 1024;

pub struct Job {
    /// What makes `workload` of its preset, for the load generator and for the floor.
    pub flags: Vec<String>,
    pub workload: Workload,
    pub uses_tls: bool,
    pub uses_websocket: bool,
    /// Whether the generator is on a far host, beyond veth.
    pub crosses_veth: bool,
    /// Whether an idle server keeps polling.
    pub spins: bool,
}

#[derive(Parser)]
#[command(no_binary_name = true)]
struct Flags {
    #[command(flatten)]
    overrides: Overrides,
}

impl Job {
    /// `flags` are those with which `labelcast bench` changes a workload.
    pub fn new(preset: Preset, flags: &[&str]) -> Self {
        let workload = Flags::parse_from(flags).overrides.apply(preset).expect("the flags agree");
        let spins = matches!(workload.pace, Pace::Rate(_));
        let flags = flags.iter().map(ToString::to_string).collect();
        Self { flags, workload, uses_tls: false, uses_websocket: false, crosses_veth: false, spins }
    }

    pub fn is_timed(&self) -> bool {
        matches!(self.workload.pace, Pace::Rate(_))
    }

    /// Whether connecting and subscribing take longer than measuring.
    pub fn has_slow_set_up(&self) -> bool {
        self.workload.assignment().subscribed_labels >= 1_000_000 || self.workload.clients >= 10_000
    }

    /// The choice to make without trials: a cache that cannot hold the labels only costs.
    pub fn likely_nats_settings(&self) -> NatsSettings {
        if self.workload.labels <= NATS_CACHE_ENTRIES { &[] } else { &["disable_sublist_cache"] }
    }
}
