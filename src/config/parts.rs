//! Gives each part of the engine the settings that concern it.

use super::{Config, KIB, MIB};
use crate::auth::PortSettings;
use crate::error::Error;
use crate::feed::FeedLimits;
use crate::label::{Pattern, PatternLimits};
use crate::link::LinkSettings;
use crate::nats::SizeLimits;
use crate::relay::{Destination, Relay};
use crate::ring::SegmentSizes;
use crate::router::RegistryLimits;
#[cfg(feature = "streams")]
use crate::stream::{ServiceLimits, StoreSettings};

/// A stream's delivery has headers that its publisher did not send.
const HEADER_ALLOWANCE_BYTES: usize = 64 * KIB;

impl Config {
    /// Whether anything may connect, or is dialled, that a worker would serve.
    pub(crate) fn has_connections(&self) -> bool {
        self.listen.or(self.websocket_listen).is_some()
            || self.local_listen.is_some()
            || self.has_links()
    }

    /// For a server with so many threads that read feeds.
    pub(crate) fn segment_sizes(&self, receivers: usize) -> Result<SegmentSizes, Error> {
        if self.local_listen.is_none() {
            return Ok(SegmentSizes::default());
        }
        let (ring_bytes, total_bytes) =
            (self.local_buffer.next_power_of_two(), self.local_total_buffer);
        let least = (1 + receivers) * ring_bytes;
        if total_bytes < least {
            return Err(Error::Config(format!(
                "local_total_buffer is {total_bytes}, and one client takes {least}; raise it, or lower \
                 local_buffer"
            )));
        }
        Ok(SegmentSizes { ring_bytes, total_bytes, receivers })
    }

    pub(crate) fn has_links(&self) -> bool {
        self.cluster_listen.is_some() || self.leaf_listen.is_some() || !self.leaves.is_empty()
    }

    /// Links have slots of their own, so that clients cannot crowd them out.
    pub(crate) fn slots(&self) -> usize {
        let slots = self.max_connections + if self.has_links() { self.max_links } else { 0 };
        // The router keeps the last number for itself.
        slots.min(super::check::SLOTS_MAX - 1)
    }

    /// A message that the pool could not hold would cost every subscriber its connection.
    fn message_bytes_max(&self) -> usize {
        self.total_buffer / 4
    }

    pub(crate) fn size_limits(&self) -> SizeLimits {
        let payload_bytes = self.max_payload.min(self.message_bytes_max());
        SizeLimits { line_bytes: self.max_control_line, payload_bytes }
    }

    pub(crate) fn link_size_limits(&self) -> SizeLimits {
        // Not `max_payload`: a peer's may be higher, and a stream's answers are not held to it.
        let payload_bytes = (64 * MIB).min(self.message_bytes_max()) + HEADER_ALLOWANCE_BYTES;
        SizeLimits { payload_bytes, ..self.size_limits() }
    }

    pub(crate) fn feed_limits(&self) -> FeedLimits {
        FeedLimits {
            label_bytes: self.max_label_bytes,
            label_segments: self.max_label_segments,
            senders: self.max_senders,
            proof_bytes: self.budget.feed_proof,
            table_bytes: self.budget.feed_tables,
        }
    }

    pub(crate) fn registry_limits(&self) -> RegistryLimits {
        let pattern = PatternLimits {
            bytes: self.max_label_bytes,
            segments: self.max_label_segments,
            double_stars: self.max_double_stars,
        };
        RegistryLimits {
            pattern,
            patterns_per_client: self.max_patterns,
            globs_per_anchor: self.max_globs,
            pattern_bytes: self.budget.pattern_bytes,
        }
    }

    pub(crate) fn kept_patterns(&self) -> Result<Vec<Pattern>, Error> {
        let parse = |text: &String| {
            Pattern::parse_within(text.trim_ascii(), self.registry_limits().pattern)
                .map_err(|error| Error::Config(format!("last_values: {text:?}: {error}")))
        };
        self.last_values.iter().map(parse).collect()
    }

    /// Where the relays send to. The limits on their patterns are those of `running`.
    pub(crate) fn destinations(&self, running: &Self) -> Result<Vec<Destination>, Error> {
        Relay::destinations(&self.relays, &self.feeds, running.registry_limits().pattern)
    }

    pub(crate) fn link_settings(&self) -> LinkSettings {
        LinkSettings {
            cluster_name: self.cluster_name.clone(),
            client_advertise: self.client_advertise.clone(),
            max_links: self.max_links,
            cluster: PortSettings {
                listen: self.cluster_listen,
                advertise: self.cluster_advertise.clone(),
                user: self.cluster_user.clone(),
                password: self.cluster_password.clone(),
                #[cfg(feature = "tls")]
                tls: self.cluster_tls.clone(),
                #[cfg(feature = "tls")]
                is_tls_first: true,
                dial: self.routes.clone(),
            },
            leaf: PortSettings {
                listen: self.leaf_listen,
                advertise: self.leaf_advertise.clone(),
                user: self.leaf_user.clone(),
                password: self.leaf_password.clone(),
                #[cfg(feature = "tls")]
                tls: self.leaf_tls.clone(),
                #[cfg(feature = "tls")]
                is_tls_first: self.leaf_tls_first,
                dial: self.leaves.clone(),
            },
        }
    }

    /// `None` if the engine has no store.
    #[cfg(feature = "streams")]
    pub(crate) fn store_settings(&self) -> Option<StoreSettings> {
        Some(StoreSettings {
            directory: self.store.clone()?,
            sync_interval: self.store_sync_interval,
            limits: ServiceLimits {
                max_streams: self.max_streams,
                max_consumers: self.max_consumers,
                max_message_ids: self.max_message_ids as u64,
                max_subject_bytes: self.max_subject_memory as u64,
                max_memory_bytes: self.max_memory_store as u64,
                max_file_bytes: self.max_file_store.map(|bytes| bytes as u64),
                max_answer_bytes: self.message_bytes_max().min(u32::MAX as usize),
            },
        })
    }
}
