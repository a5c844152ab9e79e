//! Requests about consumers, and what clients send to them.

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{Answer, INFOS_PER_PAGE, Listing, NAMES_PER_PAGE, Request, audit};
use crate::router::Message;
use crate::stream::config::Retention;
use crate::stream::consumer::{Ack, Config, Consumer};
use crate::stream::error::{Error, Result};
use crate::stream::headers::Status;
use crate::stream::json::Object;
use crate::stream::pending_replies::{Reply, ReplyFormat};
use crate::stream::recording::Stream;
use crate::stream::service::Streams;

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Action {
    #[default]
    #[serde(rename = "")]
    Either,
    Create,
    Update,
}

pub(super) fn create(all: &mut Streams, request: &mut Request<'_>) -> Result<Answer> {
    let (config, action) = read_config(request)?;
    install(all, config, action, request)
}

pub(super) fn create_durable(all: &mut Streams, request: &mut Request<'_>) -> Result<Answer> {
    let (config, action) = read_config(request)?;
    if config.durable_name.is_empty() {
        let text = "consumer expected to be durable but a durable name was not set";
        return Err(Error::fixed(400, 10018, text));
    }
    install(all, config, action, request)
}

/// Permissions see only the subject, so the body must agree with whatever that names.
fn read_config(request: &Request<'_>) -> Result<(Config, Action)> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Body {
        stream_name: String,
        config: Option<Map<String, Value>>,
        action: Action,
    }

    let refuse = |err_code, text| Err(Error::fixed(400, err_code, text));
    let body: Body = request.read_body()?;
    if body.stream_name != request.stream {
        return Err(Error::NAME_MISMATCH);
    }
    if body.config.is_none() {
        return refuse(10078, "consumer config required");
    }
    let mut config = Config::read(Object::new(body.config), request.now)?;
    let (name, filter) = request.rest.split_once('.').unwrap_or((request.rest, ""));
    if name.is_empty() && !config.durable_name.is_empty() {
        return refuse(10020, "a durable consumer needs its name in the request's subject");
    }
    if !name.is_empty() {
        if [&config.durable_name, &config.name].iter().any(|it| !it.is_empty() && *it != name) {
            return refuse(
                10017,
                "consumer name in subject does not match durable name in request",
            );
        }
        config.name = name.to_owned();
    }
    if !filter.is_empty() && filter != config.filter_subject {
        return match config.filter_subjects.is_empty() {
            true => refuse(10131, "the filter in the request's subject differs from its config's"),
            false => refuse(10137, "filter_subjects cannot go with a filter in the subject"),
        };
    }
    if config.name.is_empty() {
        config.name = (0..12).map(|_| fastrand::alphanumeric()).collect();
    }
    Ok((config, body.action))
}

fn install(
    all: &mut Streams,
    mut config: Config,
    action: Action,
    request: &mut Request<'_>,
) -> Result<Answer> {
    // Users who only read leave half of each limit to those who do more.
    let share = if request.requester.only_reads() { 2 } else { 1 };
    let is_server_full = all.consumer_count() * share >= all.settings.max_consumers;
    let stream = all.stream(request.stream)?;
    if let Some(old) = stream.consumers.get(&config.name) {
        check_may_use(old, request)?;
        // Permissions see only the subject, and this one does not name the consumer.
        if request.rest.is_empty()
            && request.requester.is_restricted()
            && !old.is_owned_by(request.requester)
        {
            let text = "to update another user's consumer, put its name in the request's subject";
            return Err(Error::forbidden(text));
        }
        // An update may give a durable by `name` alone, and it stays a durable.
        if config.durable_name.is_empty() && action != Action::Create {
            config.durable_name.clone_from(&old.config.durable_name);
        }
    }
    let owner = request.host.owner(request.requester);
    config.apply_defaults();
    config.check(&stream.config)?;
    if stream.config.retention == Retention::WorkQueue {
        // It would take messages out of the stream, or keep others' consumers from them.
        request.check_may_write()?;
        let others = stream.consumers.values().map(|other| &other.config);
        config.check_for_work_queue(others.filter(|other| other.name != config.name))?;
    }
    let limit = usize::try_from(stream.config.max_consumers);
    let is_full = is_server_full || limit.is_ok_and(|it| stream.consumers.len() * share >= it);
    let Stream { log, consumers, has_new_stats, .. } = stream;
    let name = config.name.clone();
    match consumers.get(&name) {
        Some(consumer) if consumer.config == config => {}
        Some(_) if action == Action::Create => {
            return Err(Error::fixed(400, 10148, "consumer already exists"));
        }
        Some(_) => {
            let update =
                |it: &mut Consumer| it.update(config, owner, log, request.now, request.host);
            consumers.update(&name, update).transpose()?;
            audit!(request, consumer = name, "updated a consumer");
        }
        None if action == Action::Update => {
            return Err(Error::fixed(400, 10149, "consumer does not exist"));
        }
        None if is_full => {
            let text = "maximum consumers limit reached; delete one, or raise max_consumers";
            return Err(Error::fixed(400, 10026, text));
        }
        None => {
            let consumer = Consumer::create(config, owner, log, request.now, request.host)?;
            if !consumer.config.durable_name.is_empty() {
                audit!(request, consumer = consumer.config.name, "created a consumer");
            }
            *has_new_stats = true;
            consumers.insert(name.clone(), consumer);
        }
    }
    let consumer = consumers.get_mut(&name).ok_or(Error::NO_CONSUMER)?;
    let info = consumer.info(log, request.now, request.host)?;
    Ok(if consumer.config.mem_storage { Answer::Now(info) } else { Answer::OnceSafe(info) })
}

fn check_may_use(consumer: &Consumer, request: &Request<'_>) -> Result<()> {
    match request.requester.only_reads() && !consumer.is_owned_by(request.requester) {
        true => Err(Error::forbidden("this user may use only its own consumers; make one")),
        false => Ok(()),
    }
}

pub(super) fn info(all: &mut Streams, request: &mut Request<'_>) -> Result<Answer> {
    let Stream { log, consumers, .. } = all.stream(request.stream)?;
    let consumer = consumers.get_mut(request.rest).ok_or(Error::NO_CONSUMER)?;
    check_may_use(consumer, request)?;
    consumer.info(log, request.now, request.host).map(Answer::Now)
}

pub(super) fn delete(all: &mut Streams, request: &mut Request<'_>) -> Result<Answer> {
    let Stream { log, consumers, has_new_stats, .. } = all.stream(request.stream)?;
    consumers.get(request.rest).map_or(Ok(()), |consumer| check_may_use(consumer, request))?;
    let mut consumer = consumers.remove(request.rest).ok_or(Error::NO_CONSUMER)?;
    *has_new_stats = true;
    consumer.delete(log, request.host);
    if !consumer.config.durable_name.is_empty() {
        audit!(request, consumer = request.rest, "deleted a consumer");
    }
    let body = json!({"success": true});
    Ok(if consumer.config.mem_storage { Answer::Now(body) } else { Answer::OnceSafe(body) })
}

pub(super) fn names(all: &mut Streams, request: &mut Request<'_>) -> Result<Answer> {
    let listing: Listing = request.read_body()?;
    let names = all.stream(request.stream)?.consumers.names();
    listing.page("consumers", NAMES_PER_PAGE, names, |name| Ok(json!(name))).map(Answer::Now)
}

pub(super) fn list(all: &mut Streams, request: &mut Request<'_>) -> Result<Answer> {
    let listing: Listing = request.read_body()?;
    let Stream { log, consumers, .. } = all.stream(request.stream)?;
    let mut usable: Vec<_> =
        consumers.values_mut().filter(|it| check_may_use(it, request).is_ok()).collect();
    usable.sort_unstable_by(|a, b| a.config.name.cmp(&b.config.name));
    let describe = |consumer: &mut Consumer| consumer.info(log, request.now, request.host);
    listing.page("consumers", INFOS_PER_PAGE, usable.into_iter(), describe).map(Answer::Now)
}

pub(super) fn pull(all: &mut Streams, request: &mut Request<'_>) -> Result<Answer> {
    let Request { reply, body, now, .. } = *request;
    if let Some(Stream { log, consumers, .. }) = all.streams.get_mut(request.stream)
        && let Some(consumer) = consumers.get_mut(request.rest)
    {
        match check_may_use(consumer, request) {
            Ok(()) => consumer.pull(reply, body, log, now.time, request.host),
            Err(error) => ReplyFormat::Direct.send_error(reply, &error, request.host),
        }
    } else {
        Status::no_responders().send(reply, request.host);
    }
    Ok(Answer::Handled)
}

/// The rest of the subject is the consumer, the times delivered, the stream's sequence, and more.
pub(super) fn acknowledge(all: &mut Streams, request: &mut Request<'_>) {
    let Request { reply, now, .. } = *request;
    let mut tokens = request.rest.split('.');
    let (name, seq) = (tokens.next(), tokens.nth(1).and_then(|seq| seq.parse().ok()));
    let found = all.streams.get_mut(request.stream).zip(name.zip(seq));
    let Some((stream, (name, seq))) = found else { return refuse_ack(request) };
    let consumer = stream.consumers.get_mut(name).filter(|it| check_may_use(it, request).is_ok());
    let Some(consumer) = consumer else { return refuse_ack(request) };
    let Some(ack) = Ack::parse(request.body) else { return };
    let is_finished = consumer.acknowledge(seq, ack, now.time);
    let is_removed = is_finished
        && stream.config.retention == Retention::WorkQueue
        && stream.log.remove(seq).unwrap_or_else(|error| {
            let stream = request.stream;
            tracing::error!(
                stream,
                seq,
                "an acknowledged message stays in its work queue: {error}"
            );
            false
        });
    match ack {
        _ if reply.is_empty() => {}
        Ack::Next(body) => consumer.pull(reply, body, &mut stream.log, now.time, request.host),
        _ if consumer.save_progress(&mut stream.log).is_ok() => {
            let (format, message) = (ReplyFormat::AckConfirmation, Message::plain(reply, b""));
            stream.reply_when_safe(Reply { format, message, about: b"" });
        }
        _ => {}
    }
    if is_removed {
        stream.notify_removals();
    }
}

fn refuse_ack(request: &mut Request<'_>) {
    if !request.reply.is_empty() {
        Status::no_responders().send(request.reply, request.host);
    }
}

/// A client's answer to a request for flow control.
pub(super) fn resume(all: &mut Streams, request: &Request<'_>) {
    if let Some((name, id)) = request.rest.split_once('.')
        && let Some(stream) = all.streams.get_mut(request.stream)
        && let Some(consumer) = stream.consumers.get_mut(name)
        && check_may_use(consumer, request).is_ok()
    {
        consumer.resume(id);
    }
}
