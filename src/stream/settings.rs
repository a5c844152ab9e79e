//! The settings of the store.

use std::path::PathBuf;
use std::time::Duration;

use super::store::Storage;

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

impl ServiceLimits {
    pub(super) fn bytes_of(&self, storage: Storage) -> Option<u64> {
        match storage {
            Storage::File => self.max_file_bytes,
            Storage::Memory => Some(self.max_memory_bytes),
        }
    }
}
