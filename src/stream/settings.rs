//! The settings of the store.

use std::path::PathBuf;
use std::time::Duration;

pub(crate) struct StoreSettings {
    pub(crate) directory: PathBuf,
    /// Zero syncs before every acknowledgement.
    pub(crate) sync_interval: Duration,
    pub(crate) limits: ServiceLimits,
}

pub(crate) struct ServiceLimits {
    pub(crate) max_streams: usize,
    pub(crate) max_consumers: usize,
    pub(crate) max_message_ids: u64,
    pub(crate) max_subject_bytes: u64,
    pub(crate) max_memory_bytes: u64,
    pub(crate) max_file_bytes: Option<u64>,
    /// The longest answer that can reach a client.
    pub(crate) max_answer_bytes: usize,
}
