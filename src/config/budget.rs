//! Lowers the defaults of all that takes memory, so that together they fit what the host allows.

use std::collections::BTreeSet;

use bytesize::ByteSize;
use mio::net::TcpStream;

use super::setting::Setting;
use super::{Config, GIB, Idle, KIB, MIB, TIB};
use crate::error::Error;
use crate::sys::host::Host;
use crate::sys::tcp::{self, SMALL_SOCKET_BYTES, UNSENT_BYTES_MAX};

/// One use of memory.
struct Share {
    /// The setting, or else the field of [`Budget`].
    name: &'static str,
    /// Its part of the budget, beside the other weights.
    weight: usize,
    /// The bytes of memory that each unit of its value can take.
    cost: fn(&Config) -> usize,
    /// It is never lowered below this.
    least: usize,
    value: fn(&mut Config) -> &mut usize,
}

const SHARES: [Share; 14] = [
    // The pool keeps its pages for a while, and conflation's tables take as many again.
    Share {
        name: "total_buffer",
        weight: 6,
        cost: |_| 2,
        least: 4 * MIB,
        value: |config| &mut config.total_buffer,
    },
    Share {
        name: "history_buffer",
        weight: 1,
        cost: |_| 1,
        least: MIB,
        value: |config| &mut config.history_buffer,
    },
    Share {
        name: "last_values_buffer",
        weight: 3,
        cost: |config| (!config.last_values.is_empty()).into(),
        least: MIB,
        value: |config| &mut config.last_values_buffer,
    },
    Share {
        name: "local_total_buffer",
        weight: 3,
        cost: |config| config.local_listen.is_some().into(),
        least: 4 * MIB,
        value: |config| &mut config.local_total_buffer,
    },
    Share {
        name: "max_connections",
        weight: 6,
        cost: |_| SMALL_SOCKET_BYTES,
        least: 64,
        value: |config| &mut config.max_connections,
    },
    // The index, and messages that are removed but not yet compacted, come on top.
    Share {
        name: "max_memory_store",
        weight: 3,
        cost: |config| if config.store.is_some() { 2 } else { 0 },
        least: MIB,
        value: |config| &mut config.max_memory_store,
    },
    // An entry of 24 bytes, and as much again in a table that has just grown under churn.
    Share {
        name: "max_message_ids",
        weight: 2,
        cost: |config| if config.store.is_some() { 48 } else { 0 },
        least: 10_000,
        value: |config| &mut config.max_message_ids,
    },
    Share {
        name: "max_subject_memory",
        weight: 3,
        cost: |config| config.store.is_some().into(),
        least: MIB,
        value: |config| &mut config.max_subject_memory,
    },
    // Links and mounts keep tables of the same patterns.
    Share {
        name: "pattern_bytes",
        weight: 3,
        cost: |config| if config.has_links() || !config.mounts.is_empty() { 2 } else { 1 },
        least: MIB,
        value: |config| &mut config.budget.pattern_bytes,
    },
    // Large messages are read in two buffers of this size.
    Share {
        name: "input_bytes",
        weight: 1,
        cost: |_| 2,
        least: MIB,
        value: |config| &mut config.budget.input_bytes,
    },
    Share {
        name: "large_sockets",
        weight: 1,
        cost: |_| UNSENT_BYTES_MAX,
        least: 1,
        value: |config| &mut config.budget.large_sockets,
    },
    // The kernel doubles a receive buffer.
    Share {
        name: "feed_buffer",
        weight: 1,
        cost: |config| 2 * config.feeds.iter().flat_map(|feed| feed.lines()).count().max(1),
        least: 256 * KIB,
        value: |config| &mut config.budget.feed_buffer,
    },
    Share {
        name: "feed_proof",
        weight: 1,
        cost: |config| config.feeds.iter().filter(|feed| feed.sequencing().is_some()).count(),
        least: 384 * KIB,
        value: |config| &mut config.budget.feed_proof,
    },
    Share {
        name: "feed_tables",
        weight: 4,
        cost: |config| config.feeds.iter().map(|feed| feed.table_shares()).sum(),
        least: MIB,
        value: |config| &mut config.budget.feed_tables,
    },
];

/// Fewer bytes than any subscription takes, so that their memory runs out before their number.
const SUBSCRIPTION_BYTES_MIN: usize = 128;

/// The shares that no setting gives, and which of the others were given.
#[derive(Clone, Debug)]
pub(crate) struct Budget {
    /// For all subscriptions and tagged patterns.
    pub(crate) pattern_bytes: usize,
    /// For the large messages that clients have sent only part of.
    input_bytes: usize,
    /// How many connections at one time get full-sized buffers in the kernel.
    pub(crate) large_sockets: usize,
    /// The receive buffer of a line whose URL has none.
    pub(crate) feed_buffer: usize,
    /// For each sequenced feed's digests and quarantine.
    pub(crate) feed_proof: usize,
    /// For the symbols of each feed that learns them, and again for each share of its orders.
    pub(crate) feed_tables: usize,
    /// The keys of the settings that were given a value.
    pub(super) given: BTreeSet<&'static str>,
    /// The settings whose defaults were lowered, with their values.
    pub(crate) lowered: Vec<(&'static str, usize)>,
}

impl Default for Budget {
    fn default() -> Self {
        Self {
            pattern_bytes: TIB,
            input_bytes: GIB / 2,
            large_sockets: 1 << 22,
            feed_buffer: crate::sys::udp::BUFFER_BYTES_DEFAULT,
            feed_proof: crate::feed::FeedLimits::DEFAULT.proof_bytes,
            feed_tables: crate::feed::FeedLimits::DEFAULT.table_bytes,
            given: BTreeSet::new(),
            lowered: Vec::new(),
        }
    }
}

impl Budget {
    /// Whether a setting differs in `other` only because this one has been fitted.
    pub(super) fn explains(&self, setting: &str, other: &Self) -> bool {
        self.lowered.iter().any(|&(name, _)| name == setting) && !other.given.contains(setting)
    }

    fn may_lower(&self, name: &str) -> bool {
        !self.given.contains(name) && Setting::find(name).is_none_or(|it| it.is_lowered_to_fit)
    }
}

impl Config {
    /// The same settings, with defaults that fit this much memory.
    pub(crate) fn fitted_to(mut self, memory_bytes: Option<usize>) -> Self {
        let Some(memory_bytes) = memory_bytes else { return self };
        // The last quarter is for the program, its threads, and the store's files.
        let mut left = memory_bytes / 4 * 3;
        let mut open = Vec::new();
        for share in &SHARES {
            let wish = (share.cost)(&self).saturating_mul(*(share.value)(&mut self));
            if !self.budget.may_lower(share.name) {
                left = left.saturating_sub(wish);
            } else if wish > 0 {
                open.push((share, wish));
            }
        }
        // A generous setting is seldom used in full, and must not starve all the others.
        left = left.max(memory_bytes / 4);
        // The modest come first, and what they leave goes to the rest.
        open.sort_by_key(|&(share, wish)| wish / share.weight);
        let mut weights: usize = open.iter().map(|(share, _)| share.weight).sum();
        for (share, wish) in open {
            let cost = (share.cost)(&self);
            let most = (wish.min(left / weights * share.weight) / cost).max(share.least);
            (left, weights) = (left.saturating_sub(most * cost), weights - share.weight);
            self.lower(share.name, share.value, most);
        }

        if self.budget.lowered.iter().any(|&(name, _)| name == "total_buffer") {
            let most = (self.total_buffer / 4).max(2 * MIB);
            self.lower("client_buffer", |config| &mut config.client_buffer, most);
        }
        let most = self.budget.pattern_bytes / SUBSCRIPTION_BYTES_MIN;
        self.lower("max_subscriptions", |config| &mut config.max_subscriptions, most);
        // No user can give these.
        self.budget.lowered.retain(|(name, _)| {
            !["pattern_bytes", "input_bytes", "large_sockets", "feed_proof"].contains(name)
        });
        self
    }

    /// How much of the total buffer takes memory at the start.
    pub(crate) fn prefault_bytes(&self, host: &Host) -> Result<usize, Error> {
        let memory = host.memory_bytes.unwrap_or(usize::MAX);
        match (self.prefault_buffer.map(|bytes| bytes.min(self.total_buffer)), self.idle) {
            (Some(0), _) | (None, Idle::Park) => Ok(0),
            (None, Idle::Spin) => Ok(self.total_buffer.min(memory / 2)),
            (Some(bytes), _) if bytes < memory => Ok(bytes),
            (Some(_), _) => Err(Error::Config(format!(
                "prefault_buffer would take all {} of memory; lower it",
                ByteSize(memory as u64)
            ))),
        }
    }

    /// Whether the history takes its memory at the start too. Only feeds are sure to use it.
    pub(crate) fn prefaults_history(&self, host: &Host) -> Result<bool, Error> {
        let fits = self.history_buffer <= host.memory_bytes.unwrap_or(usize::MAX) / 4;
        Ok(self.idle == Idle::Spin
            && !self.feeds.is_empty()
            && fits
            && self.prefault_bytes(host)? > 0)
    }

    /// Gives a new connection's socket its share, by how many `others` there are. However they come
    /// and go, no more than `large_sockets` have full-sized buffers at one time.
    pub(crate) fn fit_socket(&self, stream: &TcpStream, others: usize) {
        if others >= self.budget.large_sockets {
            // A socket that has failed holds nothing.
            _ = tcp::keep_small(stream);
        }
    }

    /// How many incomplete large messages each of so many workers may hold.
    pub(crate) fn large_messages_for_each(&self, workers: usize) -> usize {
        (self.budget.input_bytes / self.size_limits().payload_bytes / workers.max(1)).max(1)
    }

    fn lower(&mut self, name: &'static str, value: fn(&mut Self) -> &mut usize, most: usize) {
        if self.budget.may_lower(name) && most < *value(self) {
            *value(self) = most;
            self.budget.lowered.push((name, most));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::table::SETTINGS;

    fn at_worst(config: &mut Config) -> usize {
        SHARES.iter().map(|share| (share.cost)(config) * *(share.value)(config)).sum()
    }

    fn with_everything() -> Config {
        let feed = |port| format!("udp://127.0.0.1:{port}").parse().unwrap();
        let mut config = (1..=8).map(feed).fold(Config::new(), Config::feed);
        config.store = Some("store".into());
        config.last_values([">"]).local_listen("socket").leaf_listen(([127, 0, 0, 1], 0).into())
    }

    #[test]
    fn all_defaults_together_fit_three_quarters_of_any_memory() {
        for memory in (7..=20).map(|power| MIB << power) {
            for config in [Config::new(), with_everything(), Config::new().total_buffer(memory / 8)]
            {
                let mut config = config.fitted_to(Some(memory));
                assert!(at_worst(&mut config) <= memory / 4 * 3, "{memory}: {config:?}");
                config.check().unwrap();
            }
        }
        Config::new().fitted_to(Some(0)).check().unwrap();
    }

    #[test]
    fn a_large_host_keeps_every_default_that_has_a_size_of_its_own() {
        let mut storeless = with_everything();
        storeless.store = None;
        assert_eq!(storeless.fitted_to(Some(20 * GIB)).budget.lowered, []);
        let lowered = with_everything().fitted_to(Some(29 * GIB)).budget.lowered;
        assert!(matches!(lowered[..], [("max_subject_memory", GIB..)]), "{lowered:?}");
    }

    #[test]
    fn every_default_that_is_declared_to_fit_is_lowered() {
        let lowered = with_everything().fitted_to(Some(0)).budget.lowered;
        for key in SETTINGS.iter().filter(|it| it.is_lowered_to_fit).map(|it| it.key) {
            assert!(lowered.iter().any(|it| it.0 == key), "give {key} a share in budget.rs");
        }
    }

    #[test]
    fn what_is_given_stands_and_what_it_spares_goes_to_the_rest() {
        let fit = |config: Config| config.fitted_to(Some(256 * MIB));
        let config = fit(Config::new().total_buffer(GIB).max_subscriptions(1 << 24));
        assert_eq!((config.total_buffer, config.max_subscriptions), (GIB, 1 << 24));
        assert!(config.max_connections > 300);
        let thrifty = fit(Config::new().max_connections(10));
        assert!(thrifty.total_buffer > fit(Config::new()).total_buffer);
    }

    #[test]
    fn a_reload_asks_for_a_restart_only_if_a_setting_has_changed() {
        let running = with_everything().fitted_to(Some(256 * MIB));
        assert_eq!(running.fixed_differences(&with_everything()), [""; 0]);
        let raised = with_everything().total_buffer(GIB);
        assert_eq!(running.fixed_differences(&raised), ["total_buffer"]);
    }
}
