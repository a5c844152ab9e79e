//! A live message's position, time of receipt and age, as `sub` prints them.

use labelcast::tooling::escape::{push_json_string, push_text};

use crate::client::Message;

const NAMES: [&str; 3] = ["LC-Position", "LC-Time", "LC-Age"];

/// What is to be shown of them.
pub struct Place<'a> {
    position: Option<&'a str>,
    time_ns: Option<u64>,
    age_ms: Option<u64>,
}

impl<'a> Place<'a> {
    pub fn of(message: &Message<'a>, shows_position: bool) -> Self {
        let [position, time, age] = NAMES;
        let shown = |name| shows_position.then(|| message.header(name))?;
        Self {
            position: shown(position),
            time_ns: shown(time).and_then(|text| text.parse().ok()),
            age_ms: message.header(age).and_then(|text| text.parse().ok()),
        }
    }

    /// Puts `[POSITION] TIME ` before the line that begins at `start`.
    pub fn prefix_text(&self, out: &mut Vec<u8>, start: usize) {
        let Some((position, time_ns)) = self.position.zip(self.time_ns) else { return };
        let line_bytes = out.len() - start;
        out.push(b'[');
        push_text(out, position.as_bytes());
        out.extend_from_slice(format!("] {time_ns} ").as_bytes());
        out[start..].rotate_left(line_bytes);
    }

    /// Adds members to the object on the last line.
    pub fn extend_json(&self, out: &mut Vec<u8>) {
        out.truncate(out.len() - "}\n".len());
        if let Some(position) = self.position {
            out.extend_from_slice(b",\"position\":");
            push_json_string(out, position);
        }
        for (key, number) in [(",\"time_ns\":", self.time_ns), (",\"age_ms\":", self.age_ms)] {
            if let Some(number) = number {
                out.extend_from_slice(key.as_bytes());
                out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
            }
        }
        out.extend_from_slice(b"}\n");
    }
}

/// The header block without those three, or nothing if it had only them.
pub fn other_headers(message: &Message<'_>) -> Vec<u8> {
    let is_other = |line: &&[u8]| {
        let has_name = |name: &&str| {
            line.strip_prefix(name.as_bytes()).is_some_and(|rest| rest.starts_with(b":"))
        };
        !NAMES.iter().any(has_name)
    };
    let lines = message.headers.split_inclusive(|&byte| byte == b'\n');
    let block: Vec<_> = lines.filter(is_other).flatten().copied().collect();
    let is_emptied = block == b"NATS/1.0\r\n\r\n" && block != message.headers;
    if is_emptied { Vec::new() } else { block }
}
