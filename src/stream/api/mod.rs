//! The JetStream API: which request each subject is, and the shape of the answers.

mod consumers;
mod declare;
mod info_scan;
mod messages;
mod streams;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

pub(crate) use self::declare::check_declared;
pub(super) use self::info_scan::InfoScan;
use super::error::{Error, Result};
use super::json::{Object, encode};
use super::pending_replies::Reply;
use super::recording::Stream;
use super::service::Streams;
use super::time::Now;
use super::{Host, subject};
use crate::router::{Message, Requester};

/// What [`Streams::serve`] must be given.
pub(crate) const SUBJECTS: [&str; 3] = ["$JS.API.>", "$JS.ACK.>", "$JS.FC.>"];

const NAMES_PER_PAGE: usize = 1024;
const INFOS_PER_PAGE: usize = 256;

/// A request on its way to its handler. The names come from its subject, and may be empty.
struct Request<'a> {
    stream: &'a str,
    /// What follows the stream's name: a consumer's, and perhaps a filter, or else a subject.
    rest: &'a str,
    /// A return address, or nothing if it cannot be answered.
    reply: &'a [u8],
    requester: Requester<'a>,
    body: &'a [u8],
    now: Now,
    host: &'a mut dyn Host,
}

impl Request<'_> {
    fn read_body<T: DeserializeOwned>(&self) -> Result<T> {
        Object::parse(self.body)?.read()
    }

    fn check_may_write(&self) -> Result<()> {
        if self.requester.only_reads() { Err(Error::READ_ONLY) } else { Ok(()) }
    }
}

/// Logs a change with who asked for it. A macro, because the log limits lines by call site, and a
/// flood of one kind of change must not hide another.
macro_rules! audit {
    ($request:expr, $($fields:tt)+) => {{
        let (user, peer) = ($request.requester.name(), $request.requester.peer());
        let [user, peer] = [&*user, &*peer].map(|text| Some(text).filter(|it| !it.is_empty()));
        tracing::info!(stream = $request.stream, user, peer, $($fields)+);
    }};
}
use audit;

enum Answer {
    Now(Value),
    /// It is sent once all that has been done to the request's stream is on disk.
    OnceSafe(Value),
    /// The handler has replied, or has arranged to.
    Handled,
}

type Handler = fn(&mut Streams, &mut Request<'_>) -> Result<Answer>;

/// What a subject has after its verb.
#[derive(Clone, Copy)]
enum Arguments {
    None,
    Stream,
    Consumer,
    /// A stream, and then anything or nothing.
    Open,
}

/// Each verb, with the name in its answer's `type`.
const ROUTES: &[(&str, Arguments, &str, Handler)] = &[
    ("CONSUMER.MSG.NEXT", Arguments::Consumer, "", consumers::pull),
    ("DIRECT.GET", Arguments::Open, "", messages::get_directly),
    ("INFO", Arguments::None, "account_info", streams::account),
    ("STREAM.CREATE", Arguments::Stream, "stream_create", streams::create),
    ("STREAM.UPDATE", Arguments::Stream, "stream_update", streams::update),
    ("STREAM.INFO", Arguments::Stream, "stream_info", info_scan::info),
    ("STREAM.NAMES", Arguments::None, "stream_names", streams::names),
    ("STREAM.LIST", Arguments::None, "stream_list", streams::list),
    ("STREAM.DELETE", Arguments::Stream, "stream_delete", streams::delete),
    ("STREAM.PURGE", Arguments::Stream, "stream_purge", messages::purge),
    ("STREAM.MSG.GET", Arguments::Stream, "stream_msg_get", messages::get),
    ("STREAM.MSG.DELETE", Arguments::Stream, "stream_msg_delete", messages::delete),
    ("CONSUMER.CREATE", Arguments::Open, "consumer_create", consumers::create),
    ("CONSUMER.DURABLE.CREATE", Arguments::Consumer, "consumer_create", consumers::create_durable),
    ("CONSUMER.INFO", Arguments::Consumer, "consumer_info", consumers::info),
    ("CONSUMER.DELETE", Arguments::Consumer, "consumer_delete", consumers::delete),
    ("CONSUMER.NAMES", Arguments::Stream, "consumer_names", consumers::names),
    ("CONSUMER.LIST", Arguments::Stream, "consumer_list", consumers::list),
    ("CONSUMER.PAUSE", Arguments::Open, "consumer_pause", unsupported),
    ("CONSUMER.RESET", Arguments::Open, "consumer_reset", unsupported),
    ("CONSUMER.UNPIN", Arguments::Open, "consumer_unpin", unsupported),
    ("CONSUMER.LEADER.STEPDOWN", Arguments::Open, "consumer_leader_stepdown", unsupported),
    ("STREAM.LEADER.STEPDOWN", Arguments::Open, "stream_leader_stepdown", unsupported),
    ("STREAM.PEER.REMOVE", Arguments::Open, "stream_remove_peer", unsupported),
    ("STREAM.RESTORE", Arguments::Open, "stream_restore", unsupported),
    ("STREAM.SNAPSHOT", Arguments::Open, "stream_snapshot", unsupported),
    ("STREAM.TEMPLATE", Arguments::Open, "stream_template_info", unsupported),
];

struct ApiCall<'a> {
    kind: &'static str,
    handler: Handler,
    stream: &'a str,
    rest: &'a str,
}

fn route(subject: &str) -> Option<ApiCall<'_>> {
    let subject = subject.strip_prefix("$JS.API.")?;
    ROUTES.iter().find_map(|&(verb, names, kind, handler)| {
        let tail = subject.strip_prefix(verb)?;
        let tail = if tail.is_empty() { tail } else { tail.strip_prefix('.')? };
        let (stream, rest) = tail.split_once('.').unwrap_or((tail, ""));
        let fits = match names {
            Arguments::None => tail.is_empty(),
            Arguments::Stream => !stream.is_empty() && rest.is_empty(),
            Arguments::Consumer => !rest.is_empty() && !rest.contains('.'),
            Arguments::Open => !stream.is_empty(),
        };
        fits.then_some(ApiCall { kind, handler, stream, rest })
    })
}

/// The stream that a request is about. Its client expects it to have recorded all that the client
/// published before.
pub(crate) fn stream_asked_of(subject: &[u8]) -> Option<&str> {
    let subject = Some(subject).filter(|subject| subject.starts_with(b"$JS.API."))?;
    route(str::from_utf8(subject).ok()?).map(|route| route.stream).filter(|name| !name.is_empty())
}

impl Streams {
    /// Takes a message that carries one of [`SUBJECTS`].
    pub(crate) fn serve(&mut self, message: &Message<'_>, now: Now, host: &mut dyn Host) {
        let Ok(subject) = str::from_utf8(message.label) else { return };
        let reply = if subject::is_answerable(message.reply) { message.reply } else { b"" };
        let (requester, body) = (Requester::split(message.reply).1, message.payload);
        let mut request = Request { stream: "", rest: "", reply, requester, body, now, host };
        if let Some(names) = subject.strip_prefix("$JS.ACK.") {
            (request.stream, request.rest) = names.split_once('.').unwrap_or_default();
            consumers::acknowledge(self, &mut request);
        } else if let Some(names) = subject.strip_prefix("$JS.FC.") {
            (request.stream, request.rest) = names.split_once('.').unwrap_or_default();
            consumers::resume(self, &request);
        } else if let Some(route) = route(subject).filter(|_| !reply.is_empty()) {
            (request.stream, request.rest) = (route.stream, route.rest);
            let outcome = (route.handler)(self, &mut request);
            self.requests += u64::from(!route.kind.is_empty());
            self.answer(route.kind, outcome, request);
        }
    }

    fn answer(&mut self, kind: &str, outcome: Result<Answer>, request: Request<'_>) {
        let (body, stream) = match outcome {
            Ok(Answer::Handled) => return,
            Ok(Answer::Now(body)) => (body, None),
            Ok(Answer::OnceSafe(body)) => (body, self.streams.get_mut(request.stream)),
            Err(error) => {
                self.failed_requests += 1;
                (json!({"error": error}), None)
            }
        };
        let mut body = encode_response(kind, body);
        if body.len() > self.settings.max_answer_bytes {
            body = encode_response(kind, json!({"error": TOO_LONG}));
        }
        let reply = Reply::json(request.reply, &body);
        match stream {
            Some(stream) => stream.reply_when_safe(reply),
            None => reply.send(request.host),
        }
    }

    fn stream(&mut self, name: &str) -> Result<&mut Stream> {
        self.streams.get_mut(name).ok_or(Error::NO_STREAM)
    }
}

const TOO_LONG: Error = Error::fixed(
    500,
    10023,
    "the answer is over a quarter of total_buffer; ask for less, or raise total_buffer",
);

fn encode_response(kind: &str, mut body: Value) -> Vec<u8> {
    body["type"] = format!("io.nats.jetstream.api.v1.{kind}_response").into();
    encode(&body)
}

fn unsupported(_: &mut Streams, _: &mut Request<'_>) -> Result<Answer> {
    Err(Error::bad_request("labelcast does not support this request"))
}

/// A request for a part of a list.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Listing {
    offset: usize,
    subject: String,
}

impl Listing {
    fn page<T>(
        &self,
        key: &str,
        limit: usize,
        items: impl Iterator<Item = T>,
        describe: impl FnMut(T) -> Result<Value>,
    ) -> Result<Value> {
        let items: Vec<T> = items.collect();
        let (total, offset) = (items.len(), self.offset.min(items.len()));
        let page: Vec<_> =
            items.into_iter().skip(offset).take(limit).map(describe).collect::<Result<_>>()?;
        Ok(json!({"total": total, "offset": offset, "limit": limit, key: page}))
    }
}
