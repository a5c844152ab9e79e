//! The streams of a server on a simulated disk, driven by a script.
//!
//! | Line | What happens |
//! | --- | --- |
//! | `$JS.… BODY` | a request, a pull or an acknowledgement |
//! | `SUBJECT PAYLOAD`, `SUBJECT NAME:VALUE;…|PAYLOAD` | a publish |
//! | `feed NUMBER SUBJECT PAYLOAD` | a feed's message |
//! | `loss JSON` | a loss notice |
//! | `wait MILLISECONDS` | time passes |
//!
//! After a line that starts with `~`, the next comes before any sync or delivery.

use std::collections::BTreeMap;
use std::time::{Duration, Instant, UNIX_EPOCH};

use serde_json::Value;

use super::{cut, model};
use crate::label::has_empty_segment;
use crate::position::Origin;
use crate::router::{LossNotice, Message, Permissions, Requester, Rules};
use crate::stream::store::tests::EditableDisk;
use crate::stream::{Host, InterestCheck, Now, ServiceLimits, Streams};

const INBOX: &[u8] = b"_INBOX.reply";
/// A script is too short to keep streams busy for longer.
const TURNS_MAX: usize = 200;

pub(crate) struct Service {
    pub(crate) streams: Streams,
    clients: Clients,
    start: Instant,
    pub(super) elapsed: Duration,
}

#[derive(Default)]
struct Clients {
    /// The subjects of each stream.
    recorded: BTreeMap<String, Vec<String>>,
    /// The payloads of the answers that are neither deliveries nor statuses.
    answers: Vec<Vec<u8>>,
    /// The ack subject and the headers of each delivery, if they are wanted.
    deliveries: Option<Vec<[String; 2]>>,
}

impl Service {
    /// The error is why the server would not start.
    pub(crate) fn start(disk: &EditableDisk, elapsed: Duration) -> Result<Self, String> {
        let settings = ServiceLimits {
            max_streams: 3,
            max_consumers: 6,
            max_message_ids: 16,
            max_subject_bytes: 1 << 16,
            max_memory_bytes: 4096,
            max_file_bytes: Some(1 << 20),
            max_answer_bytes: 1 << 20,
        };
        let (store, logs) = disk.open().map_err(|error| error.to_string())?;
        let (start, mut clients) = (Instant::now(), Clients::default());
        let mut streams = Streams::recover(store, logs, settings, now(start, elapsed))?;
        streams.resume(&mut clients)?;
        Ok(Self { streams, clients, start, elapsed })
    }

    pub(crate) fn stop(mut self) {
        self.streams.stop(now(self.start, self.elapsed), &mut self.clients);
        self.streams.close();
    }

    /// Returns the answers that are JSON.
    pub(crate) fn run(&mut self, line: &[u8]) -> Vec<Value> {
        let hurried = line.strip_prefix(b"~");
        let (label, body) = cut(hurried.unwrap_or(line), b' ');
        let now = now(self.start, self.elapsed);
        if label == b"wait" {
            let milliseconds = String::from_utf8_lossy(body).parse::<u32>().unwrap_or(0);
            self.elapsed += Duration::from_millis(milliseconds.into());
        } else if label == b"loss" {
            if let Ok(notice) = serde_json::from_slice::<LossNotice<'static>>(body) {
                self.clients
                    .recorded
                    .keys()
                    .for_each(|it| self.streams.note_loss(it, notice.clone()));
            }
        } else if label == b"feed" {
            let (number, rest) = cut(body, b' ');
            let sequence = String::from_utf8_lossy(number).parse().unwrap_or(0);
            let (origin, (label, payload)) =
                (Origin { numbering: b"f S", sequence, received_ns: 1 }, cut(rest, b' '));
            if is_routable(label) {
                self.route(Message { origin, ..Message::plain(label, payload) }, now);
            }
        } else if !is_routable(label) {
            // No connection would have routed it.
        } else if label.starts_with(b"$JS.") {
            let request = Message { reply: INBOX, ..Message::plain(label, body) };
            self.streams.serve(&request, now, &mut self.clients);
        } else {
            self.publish(label, body, now);
        }
        if hurried.is_none() {
            self.settle();
        }
        let answers = self.clients.answers.drain(..).filter(|answer| !answer.is_empty());
        answers.map(|answer| serde_json::from_slice(&answer).unwrap()).collect()
    }

    /// The ack subject and the headers of each delivery since the last call. The first gives none.
    #[cfg(test)]
    pub(crate) fn take_deliveries(&mut self) -> Vec<[String; 2]> {
        self.clients.deliveries.replace(Vec::new()).unwrap_or_default()
    }

    /// Makes a request that has exactly one answer.
    pub(crate) fn ask(&mut self, request: &str) -> Value {
        self.run(b"wait 0");
        let answers = self.run(format!("$JS.API.{request}").as_bytes());
        let [answer] = answers.try_into().unwrap();
        answer
    }

    fn publish(&mut self, label: &[u8], body: &[u8], now: Now) {
        let block;
        let mut message = Message { reply: INBOX, ..Message::plain(label, body) };
        if body.contains(&b'|') {
            let (fields, payload) = cut(body, b'|');
            let lines: Vec<_> = fields.split(|&byte| byte == b';').collect();
            block = [b"NATS/1.0\r\n", &*lines.join(&b"\r\n"[..]), b"\r\n\r\n"].concat();
            (message.headers, message.payload) = (&block, payload);
        }
        self.route(message, now);
    }

    fn route(&mut self, message: Message<'_>, now: Now) {
        for (name, subjects) in &self.clients.recorded {
            if subjects.iter().any(|it| model::subject_matches(it.as_bytes(), message.label)) {
                self.streams.record(name, [message].into_iter(), now, &self.clients);
            }
        }
    }

    /// Takes turns until nothing is due at once. A server that never gets there spins.
    fn settle(&mut self) {
        let now = now(self.start, self.elapsed);
        let names: Vec<_> = self.clients.recorded.keys().cloned().collect();
        let is_settled = (0..TURNS_MAX).any(|_| {
            names.iter().for_each(|name| self.streams.sync(name, &mut self.clients));
            self.streams.run_once(now, &mut self.clients) > now.time
        });
        assert!(is_settled);
    }
}

fn is_routable(label: &[u8]) -> bool {
    !has_empty_segment(label) && !label.iter().any(|byte| b"\t\r".contains(byte))
}

fn now(start: Instant, elapsed: Duration) -> Now {
    // 2020-09-13T12:26:40Z.
    Now::new(UNIX_EPOCH + Duration::from_secs(1_600_000_000) + elapsed, start + elapsed)
}

impl Host for Clients {
    fn send(&mut self, message: &Message<'_>) {
        let Message { label, reply, headers, payload, .. } = *message;
        if headers.is_empty() && reply.is_empty() && label == INBOX {
            self.answers.push(payload.into());
        }
        if let Some(deliveries) =
            self.deliveries.as_mut().filter(|_| reply.starts_with(b"$JS.ACK."))
        {
            deliveries.push([reply, headers].map(|it| String::from_utf8_lossy(it).into()));
        }
        let is_block = headers.starts_with(b"NATS/1.0") && headers.ends_with(b"\r\n\r\n");
        assert!(is_block || headers.is_empty() || !reply.is_empty(), "{message:?}");
    }

    fn send_about(&mut self, answer: &Message<'_>, _: &[u8]) -> bool {
        self.send(answer);
        true
    }

    fn send_privately(&mut self, answer: &Message<'_>) {
        self.send(answer);
    }

    fn room(&mut self, _: &[u8]) -> Option<usize> {
        Some(1 << 20)
    }

    fn withholds(&mut self, _: &[u8], label: &[u8]) -> bool {
        label.ends_with(b".secret")
    }

    fn permissions(&self, _: Requester<'_>) -> Option<Permissions> {
        Some(Permissions::default())
    }

    fn owner(&self, _: Requester<'_>) -> String {
        String::new()
    }

    fn permits(&mut self, _: &Rules, _: &[u8]) -> bool {
        true
    }

    fn record(&mut self, stream: &str, subjects: &[String]) -> Result<(), String> {
        self.recorded.insert(stream.into(), subjects.into());
        Ok(())
    }

    fn stop_recording(&mut self, stream: &str) {
        self.recorded.remove(stream);
    }

    fn reads_other_feeds(&self, _: &[u8]) -> bool {
        false
    }

    fn first_number(&self, _: &[u8]) -> Option<u64> {
        None
    }

    fn last_number(&self, _: &[u8]) -> Option<u64> {
        None
    }

    fn watch(&mut self, subject: &str, _: Option<&str>) -> Result<InterestCheck, String> {
        let is_bound = !subject.starts_with("unbound");
        Ok(Box::new(move || is_bound))
    }

    fn take_interest_news(&mut self) -> bool {
        false
    }
}
