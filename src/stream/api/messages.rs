//! Requests that read and remove a stream's messages.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;
use serde_json::json;

use super::{Answer, Request, audit, encode_response};
use crate::nats::time::{parse_timestamp, timestamp};
use crate::router::Message;
use crate::stream::error::{Error, Result};
use crate::stream::headers::{self, Status};
use crate::stream::json::{Object, excerpt};
use crate::stream::pending_replies::{Reply, ReplyFormat};
use crate::stream::recording::Stream;
use crate::stream::service::Streams;
use crate::stream::store::{self, Filter, Purge, Storage};
use crate::stream::{Host, subject};

/// Which message is wanted.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Selector {
    seq: u64,
    last_by_subj: String,
    next_by_subj: String,
    start_time: Option<String>,
}

impl Selector {
    fn parse(body: &[u8]) -> Result<Self> {
        let object = Object::parse(body)?;
        let unsupported = ["batch", "max_bytes", "multi_last", "no_hdr", "up_to_seq", "up_to_time"];
        object.refuse(&unsupported, Error::bad_request)?;
        let mut this: Self = object.read()?;
        // Go writes a time that is not set as the year 1. Alone, it selects the first message.
        if this.seq > 0 || !this.last_by_subj.is_empty() {
            this.start_time.take_if(|time| time.is_empty() || parse_timestamp(time) == Some(0));
        }
        Ok(this)
    }

    fn find<'a>(&self, log: &'a mut store::Stream) -> Result<store::Message<'a>> {
        let seq = match (self.seq, &*self.last_by_subj, &*self.next_by_subj, &self.start_time) {
            (1.., "", "", None) => Some(self.seq),
            (0, last, "", None) if !last.is_empty() => log.last_seq(&filter(last)?)?,
            (from, "", next, None) if !next.is_empty() => log.next_seq(&filter(next)?, from)?,
            (0, "", next, Some(time)) => {
                let time = parse_timestamp(time)
                    .ok_or_else(|| Error::bad_request("start_time must be in RFC 3339"))?;
                let from = log.seq_at_time(time)?;
                log.next_seq(&filter(next)?, from)?
            }
            _ => {
                return Err(Error::bad_request(
                    "give last_by_subj alone, or next_by_subj, or one of seq and start_time",
                ));
            }
        };
        log.get(seq.ok_or(Error::NO_MESSAGE)?)?.ok_or(Error::NO_MESSAGE)
    }
}

/// An empty subject selects everything.
pub(super) fn filter(subject: &str) -> Result<Filter> {
    match subject.is_empty() || subject::is_valid(subject) {
        true => Ok(Filter::new([subject])),
        false => Err(Error::bad_request(format!("invalid subject {:?}", excerpt(subject)))),
    }
}

pub(super) fn get(all: &mut Streams, request: &mut Request<'_>) -> Result<Answer> {
    let selector = Selector::parse(request.body)?;
    let stream = all.stream(request.stream)?;
    let stored = selector.find(&mut stream.log)?;
    let mut message = json!({
        "subject": String::from_utf8_lossy(stored.subject),
        "seq": stored.seq,
        "time": timestamp(stored.time),
    });
    for (key, bytes) in [("hdrs", stored.headers), ("data", stored.payload)] {
        if !bytes.is_empty() {
            message[key] = STANDARD.encode(bytes).into();
        }
    }
    let (seq, about) = (stored.seq, &stored.subject.to_vec());
    let body = encode_response("stream_msg_get", json!({"message": message}));
    send_stored(stream, seq, Reply { about, ..Reply::json(request.reply, &body) }, request.host);
    Ok(Answer::Handled)
}

pub(super) fn get_directly(all: &mut Streams, request: &mut Request<'_>) -> Result<Answer> {
    let status = match all.streams.get_mut(request.stream).filter(|it| it.config.allow_direct) {
        None => Status::no_responders(),
        Some(_) if request.rest.is_empty() && request.body.is_empty() => {
            Status::new("408 Empty Request")
        }
        Some(stream) => match send_directly(stream, request) {
            Ok(()) => return Ok(Answer::Handled),
            Err(Error { code: 404, .. }) => Status::new("404 Message Not Found"),
            Err(Error { code: 400, description, .. }) => {
                Status::new(format_args!("408 Bad Request - {description}"))
            }
            Err(error) => Status::new(format_args!("500 {}", error.description)),
        },
    };
    status.send(request.reply, request.host);
    Ok(Answer::Handled)
}

fn send_directly(stream: &mut Stream, request: &mut Request<'_>) -> Result<()> {
    let selector = match (request.rest, request.body) {
        ("", body) => Selector::parse(body)?,
        (subject, b"") => Selector { last_by_subj: subject.to_owned(), ..Selector::default() },
        _ => return Err(Error::bad_request("a request that names its subject takes no body")),
    };
    let stored = selector.find(&mut stream.log)?;
    let (seq, about, payload) = (stored.seq, stored.subject.to_vec(), stored.payload.to_vec());
    let (seq_text, time_text, mut block) = (seq.to_string(), timestamp(stored.time), Vec::new());
    let added = [
        ("Nats-Stream", request.stream.as_bytes()),
        ("Nats-Subject", &about),
        ("Nats-Sequence", seq_text.as_bytes()),
        ("Nats-Time-Stamp", time_text.as_bytes()),
    ];
    headers::extend(&mut block, stored.headers, &added);
    let message = Message::plain(request.reply, &payload).with_headers(&block);
    let reply = Reply { format: ReplyFormat::Direct, message, about: &about };
    send_stored(stream, seq, reply, request.host);
    Ok(())
}

/// Sends an answer that holds the message `seq`, once that is on disk.
fn send_stored(stream: &mut Stream, seq: u64, reply: Reply<'_>, host: &mut dyn Host) {
    /// Each answer that waits for the disk is a copy of its message.
    const PENDING_REPLY_BYTES_MAX: usize = 64 << 20;
    const BEHIND: Error = Error::fixed(503, 10077, "the message is not on disk yet; ask again");
    match seq <= stream.log.safe_seq() {
        true => reply.send(host),
        false if stream.pending_replies.bytes() >= PENDING_REPLY_BYTES_MAX => {
            reply.fail(&BEHIND, host)
        }
        false => stream.reply_when_safe(reply),
    }
}

pub(super) fn delete(all: &mut Streams, request: &mut Request<'_>) -> Result<Answer> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Body {
        seq: u64,
        no_erase: bool,
    }

    request.check_may_write()?;
    let Body { seq, no_erase } = request.read_body()?;
    let stream = all.stream(request.stream)?;
    if stream.config.sealed {
        return Err(Error::SEALED);
    }
    if stream.config.deny_delete {
        return Err(Error::fixed(500, 10057, "message delete not permitted"));
    }
    let last_seq = stream.log.totals().last_seq;
    // As in nats-server, a stream in memory says only that it is not found.
    if seq > last_seq && stream.config.storage == Storage::File {
        return Err(Error::fixed(500, 10057, "the sequence is past the stream's end"));
    }
    let was_there = if no_erase { stream.log.remove(seq) } else { stream.log.erase(seq) };
    if !was_there? {
        return Err(Error::new(400, 10043, format!("sequence {seq} not found")));
    }
    let (lsn, success) = (stream.log.lsn(), json!({"success": true}));
    after_removal(stream);
    audit!(request, seq, "deleted a message");
    if no_erase {
        return Ok(Answer::OnceSafe(success));
    }
    if seq == last_seq {
        // Or else the error for a wrong `Nats-Expected-Last-Msg-Id` would quote the erased id.
        stream.last_id.clear();
    }
    let body = encode_response("stream_msg_delete", success);
    stream.erasing.push(lsn, Reply::json(request.reply, &body));
    Ok(Answer::Handled)
}

pub(super) fn purge(all: &mut Streams, request: &mut Request<'_>) -> Result<Answer> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Body {
        filter: String,
        seq: u64,
        keep: u64,
    }

    request.check_may_write()?;
    let body: Body = request.read_body()?;
    let extent = match (body.seq, body.keep) {
        (0, 0) => Purge::All,
        (seq, 0) => Purge::Below(seq),
        (0, keep) => Purge::Keep(keep),
        _ => return Err(Error::bad_request("give seq or keep, not both")),
    };
    let stream = all.stream(request.stream)?;
    if stream.config.sealed {
        return Err(Error::SEALED);
    }
    if stream.config.deny_purge {
        return Err(Error::fixed(500, 10110, "stream purge not permitted"));
    }
    let purged = stream.log.purge(&filter(&body.filter)?, extent)?;
    after_removal(stream);
    audit!(request, filter = excerpt(&body.filter), purged, "purged a stream");
    Ok(Answer::OnceSafe(json!({"success": true, "purged": purged})))
}

fn after_removal(stream: &mut Stream) {
    stream.notify_removals();
    if stream.is_failing {
        // This may have made room on a full disk. If not, the next commit says so.
        _ = stream.log.sync();
    }
}
