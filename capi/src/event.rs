//! A message, as C sees it.

use std::ffi::c_char;
use std::time::UNIX_EPOCH;

use labelcast::remote::Message;

/// A message, or a notice of loss. A notice has the label `$LC.loss`, and its payload is JSON.
///
/// Its texts do not end with a zero byte, and are valid until the next call with its subscriber.
#[repr(C)]
pub struct Event {
    /// What it is about.
    pub label: *const c_char,
    /// In bytes, like the other lengths.
    pub label_len: usize,
    /// Any bytes, at any alignment.
    pub payload: *const c_char,
    /// It may be 0.
    pub payload_len: usize,
    /// Its place in its feed.
    pub position: *const c_char,
    /// 0 unless it is from a feed, and positions were asked for.
    pub position_len: usize,
    /// When the server's kernel received it, in nanoseconds since 1970. 0 without a position.
    pub received_ns: u64,
    /// How old it was when it was sent, if it is a last value. Otherwise -1.
    pub age_ms: i64,
    /// Room for the fields of later releases.
    pub reserved: [u64; 4],
}

impl Event {
    #[inline]
    pub(crate) fn new(message: &Message<'_>) -> Self {
        let plain = Self {
            label: message.label.as_ptr().cast(),
            label_len: message.label.len(),
            payload: message.payload.as_ptr().cast(),
            payload_len: message.payload.len(),
            position: c"".as_ptr(),
            position_len: 0,
            received_ns: 0,
            age_ms: -1,
            reserved: [0; 4],
        };
        if message.headers.is_empty() {
            return plain;
        }
        let position = message.header("LC-Position");
        let received = message.received_at().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        Self {
            position: position.map_or(plain.position, |text| text.as_ptr().cast()),
            position_len: position.map_or(0, str::len),
            received_ns: received.map_or(0, |since| since.as_nanos() as u64),
            age_ms: message.age().map_or(-1, |age| age.as_millis() as i64),
            ..plain
        }
    }
}
