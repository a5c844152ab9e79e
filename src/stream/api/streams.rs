//! Requests that make, change, list and delete streams.

use serde_json::{Value, json};

use super::{Answer, INFOS_PER_PAGE, Listing, NAMES_PER_PAGE, Request, audit};
use crate::stream::config::Config;
use crate::stream::error::{Error, Result};
use crate::stream::recording::Stream;
use crate::stream::service::Streams;
use crate::stream::store::Storage;
use crate::stream::subject::overlap;

pub(super) fn account(all: &mut Streams, _: &mut Request<'_>) -> Result<Answer> {
    let used = |storage| all.sum(storage, |stream| stream.log.totals().bytes);
    let reserved = |storage| all.sum(storage, |it| it.config.limits().max_bytes.unwrap_or(0));
    Ok(Answer::Now(json!({
        "memory": used(Storage::Memory),
        "storage": used(Storage::File),
        "reserved_memory": reserved(Storage::Memory),
        "reserved_storage": reserved(Storage::File),
        "streams": all.streams.len(),
        "consumers": all.consumer_count(),
        "api": {"total": all.requests, "errors": all.failed_requests},
        "limits": {
            "max_memory": all.settings.max_memory_bytes,
            "max_storage": all.settings.max_file_bytes.map_or(json!(-1), Value::from),
            "max_streams": all.settings.max_streams,
            "max_consumers": all.settings.max_consumers,
            "max_ack_pending": -1,
            "memory_max_stream_bytes": -1,
            "storage_max_stream_bytes": -1,
            "max_bytes_required": false,
        },
    })))
}

pub(super) fn create(all: &mut Streams, request: &mut Request<'_>) -> Result<Answer> {
    request.check_may_write()?;
    let (name, config) = (request.stream, Config::parse(request.stream, request.body)?);
    if let Some(stream) = all.streams.get(name).filter(|_| !config.sealed) {
        let text = "stream name already in use with a different configuration";
        return match stream.config == config {
            true => Ok(Answer::Now(stream.info(request.now))),
            false => Err(Error::fixed(400, 10058, text)),
        };
    }
    check_new(&config, all.streams.len(), all.settings.max_streams)?;
    check_fit_now(all, &config)?;
    let created = request.host.record(name, &config.subjects).map_err(Error::bad_stream);
    let created = created.and_then(|()| Stream::create(&all.store, config, request.now));
    let stream = created.inspect_err(|_| request.host.stop_recording(name))?;
    audit!(request, "created a stream");
    let mut info = stream.info(request.now);
    info["did_create"] = true.into();
    all.streams.insert(name.to_owned(), stream);
    Ok(Answer::Now(info))
}

pub(super) fn update(all: &mut Streams, request: &mut Request<'_>) -> Result<Answer> {
    request.check_may_write()?;
    let (name, config) = (request.stream, Config::parse(request.stream, request.body)?);
    check_update(all.stream(name)?, &config)?;
    check_fit_now(all, &config)?;
    let stream = all.stream(name)?;
    request.host.record(name, &config.subjects).map_err(Error::bad_stream)?;
    if let Err(error) = stream.configure(config) {
        _ = request.host.record(name, &stream.config.subjects);
        return Err(error.into());
    }
    audit!(request, "updated a stream");
    Ok(Answer::OnceSafe(stream.info(request.now)))
}

pub(super) fn check_new(config: &Config, streams: usize, streams_max: usize) -> Result<()> {
    if config.sealed {
        let text = "stream configuration for create can not be sealed; seal it with an update";
        return Err(Error::bad_stream(text));
    }
    if streams >= streams_max {
        let text = "maximum number of streams reached; delete one, or raise max_streams";
        return Err(Error::fixed(400, 10027, text));
    }
    Ok(())
}

pub(super) fn check_update(stream: &Stream, config: &Config) -> Result<()> {
    stream.config.check_update(config)?;
    let mut consumers = stream.consumers.values().map(|consumer| &consumer.config);
    consumers.find(|it| it.delivers_to_any(&config.subjects)).map_or(Ok(()), |looping| {
        Err(Error::bad_stream(format!(
            "consumer {:?} delivers to one of these subjects, which would form a cycle",
            looping.name
        )))
    })
}

fn check_fit_now(all: &Streams, config: &Config) -> Result<()> {
    let others = all.streams.values().map(|it| &it.config).filter(|it| it.name != config.name);
    let claimed = all.streams.get(&config.name).map_or(0, Stream::charged_bytes);
    check_fit(config, others, all.free_bytes(config.storage).saturating_add(claimed))
}

/// Checks a stream's settings against the other streams, and the bytes that they leave.
pub(super) fn check_fit<'a>(
    config: &Config,
    mut others: impl Iterator<Item = &'a Config>,
    room: u64,
) -> Result<()> {
    if let Some(other) = others.find(|other| config.subjects.iter().any(|it| takes(other, it))) {
        return Err(Error::overlap(&other.name));
    }
    if config.limits().max_bytes.is_some_and(|wanted| wanted > room) {
        let (err_code, kind, setting) = match config.storage {
            Storage::File => (10047, "storage", "max_file_store"),
            Storage::Memory => (10028, "memory", "max_memory_store"),
        };
        let text = format!(
            "insufficient {kind} resources available; lower max_bytes to {room}, or raise {setting}"
        );
        return Err(Error::new(500, err_code, text));
    }
    Ok(())
}

fn takes(config: &Config, subject: &str) -> bool {
    config.subjects.iter().any(|own| overlap(own, subject))
}

pub(super) fn delete(all: &mut Streams, request: &mut Request<'_>) -> Result<Answer> {
    request.check_may_write()?;
    let stream = all.streams.get_mut(request.stream).ok_or(Error::NO_STREAM)?;
    all.store.delete(&mut stream.log)?;
    request.host.stop_recording(request.stream);
    if let Some(stream) = all.streams.remove(request.stream) {
        stream.on_delete(request.host);
    }
    audit!(request, "deleted a stream");
    Ok(Answer::Now(json!({"success": true})))
}

pub(super) fn names(all: &mut Streams, request: &mut Request<'_>) -> Result<Answer> {
    let mut page = page(all, request, NAMES_PER_PAGE, |stream| json!(stream.config.name))?;
    if page["streams"] == json!([]) {
        page["streams"] = Value::Null;
    }
    Ok(Answer::Now(page))
}

pub(super) fn list(all: &mut Streams, request: &mut Request<'_>) -> Result<Answer> {
    page(all, request, INFOS_PER_PAGE, |stream| stream.info(request.now)).map(Answer::Now)
}

fn page(
    all: &Streams,
    request: &Request<'_>,
    limit: usize,
    describe: impl Fn(&Stream) -> Value,
) -> Result<Value> {
    let listing: Listing = request.read_body()?;
    let is_wanted =
        |it: &&Stream| listing.subject.is_empty() || takes(&it.config, &listing.subject);
    listing.page("streams", limit, all.streams.values().filter(is_wanted), |it| Ok(describe(it)))
}
