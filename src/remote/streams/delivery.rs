//! Sorts what a consumer sends into deliveries, and statuses to answer. It has no socket.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, SystemTime};

use serde_json::Value;

use super::error::StreamError;
use super::pull::Puller;
use crate::remote::Message;
use crate::ring::LossCause;
use crate::router::{LOSS_HEADER, Loss, LossNotice};

pub(super) const DELIVERY_SID: u64 = 1;

/// A stored message, as a consumer delivered it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Delivery {
    /// The subject that it was stored under.
    pub label: Vec<u8>,
    /// The whole block from `NATS/1.0` on, or nothing.
    pub headers: Vec<u8>,
    /// The body.
    pub payload: Vec<u8>,
    /// Its sequence number in the stream.
    pub sequence: u64,
    /// When it was stored.
    pub time: SystemTime,
    /// More than one if the consumer has delivered it before.
    pub attempt: u64,
    /// What the stream is missing between the consumer's last message and this one. Only labelcast
    /// reports it.
    pub losses: Vec<Loss>,
}

#[derive(Default)]
pub(super) struct DeliveryQueue {
    pub(super) consumer: String,
    pub(super) takes_acks: bool,
    pub(super) puller: Option<Puller>,
    pub(super) ready: VecDeque<Delivery>,
    /// The ack subject of each delivery that awaits one, by its stream sequence.
    pub(super) unacked: BTreeMap<u64, Vec<u8>>,
    /// Flow control: subjects that await an empty message.
    pub(super) flow_control_replies: Vec<Vec<u8>>,
    /// To be reported after what is `ready`.
    pub(super) failure: Option<StreamError>,
}

impl DeliveryQueue {
    pub(super) fn handle(&mut self, message: Message<'_>) {
        if message.sid != DELIVERY_SID {
            return;
        }
        // A stored message may have a status line of its own, so the ack subject decides.
        if let Some(ack) = message.reply
            && let Some([attempt, sequence, time_ns]) = parse_ack_subject(ack)
        {
            if let Some(puller) = &mut self.puller {
                puller.on_delivery(&message);
            }
            if self.takes_acks {
                self.unacked.insert(sequence, ack.to_vec());
            }
            self.ready.push_back(Delivery {
                label: message.label.to_vec(),
                headers: message.headers.to_vec(),
                payload: message.payload.to_vec(),
                sequence,
                time: SystemTime::UNIX_EPOCH + Duration::from_nanos(time_ns),
                attempt,
                losses: message.header(LOSS_HEADER).map(parse_losses).unwrap_or_default(),
            });
            return;
        }
        match (message.status(), &mut self.puller) {
            (Some((100, _)), _) => {
                let stalled_on = message.header("Nats-Consumer-Stalled").map(str::as_bytes);
                let subject = message.reply.or(stalled_on).filter(|it| it.starts_with(b"$JS.FC."));
                let subject = subject.filter(|it| !it.iter().any(u8::is_ascii_whitespace));
                self.flow_control_replies.extend(subject.map(<[u8]>::to_vec));
            }
            (Some((code, text)), Some(puller)) => {
                if let Err(error) = puller.on_status(message.label, code, text, &self.consumer) {
                    self.failure = Some(error);
                }
            }
            _ => {}
        }
    }
}

/// A notice that cannot be read, as a later release's might not be, is a loss all the same.
fn parse_losses(json: &str) -> Vec<Loss> {
    let unknown = || LossNotice { messages: None, ..LossNotice::new(LossCause::Unrecorded, 0) };
    let notices = serde_json::from_str(json).unwrap_or_else(|_| vec![Value::Null]).into_iter();
    notices.map(|it| Loss(serde_json::from_value(it).unwrap_or_else(|_| unknown()))).collect()
}

/// The attempt, the stream's sequence and the time, from either form of the subject.
fn parse_ack_subject(subject: &[u8]) -> Option<[u64; 3]> {
    let rest = str::from_utf8(subject.strip_prefix(b"$JS.ACK.")?).ok()?;
    // The longer form has a domain and an account before the stream and the consumer.
    let names = if rest.split('.').count() == 7 { 2 } else { 4 };
    let mut numbers = rest.split('.').skip(names).map(|number| number.parse().ok());
    Some([numbers.next()??, numbers.next()??, numbers.nth(1)??])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_forms_of_an_ack_subject_are_read() {
        for subject in ["$JS.ACK.S.D.2.30.4.500.6", "$JS.ACK._.hash.S.D.2.30.4.500.6.token"] {
            assert_eq!(parse_ack_subject(subject.as_bytes()), Some([2, 30, 500]));
        }
        for subject in ["$JS.FC.S.D.x", "$JS.ACK.S.D.2.30", "$JS.ACK.S.D.2.x.4.500.6"] {
            assert_eq!(parse_ack_subject(subject.as_bytes()), None);
        }
    }

    #[test]
    fn a_notice_that_cannot_be_read_is_still_a_loss() {
        let read = |json| Vec::from_iter(parse_losses(json).iter().map(Loss::to_string));
        let (gap, unknown) = (r#"{"cause":"gap","messages":7}"#, r#"{"cause":"unrecorded"}"#);
        assert_eq!(read(r#"[{"cause":"gap","messages":7},{"cause":"new"}]"#), [gap, unknown]);
        assert_eq!(read("[{"), [unknown]);
    }

    #[test]
    fn flow_control_is_answered_from_a_request_or_a_heartbeat() {
        let mut queue = DeliveryQueue::default();
        for (reply, headers) in [
            (Some(&b"$JS.FC.a"[..]), &b"NATS/1.0 100 FlowControl Request\r\n\r\n"[..]),
            (None, b"NATS/1.0 100 Idle Heartbeat\r\nNats-Last-Stream: 1\r\n\r\n"),
            (None, b"NATS/1.0 100 Idle Heartbeat\r\nNats-Consumer-Stalled: $JS.FC.b\r\n\r\n"),
        ] {
            queue.handle(Message { label: b"to", sid: DELIVERY_SID, reply, headers, payload: b"" });
        }
        assert_eq!(queue.flow_control_replies, [b"$JS.FC.a", b"$JS.FC.b"]);
        assert!(queue.ready.is_empty());
    }
}
