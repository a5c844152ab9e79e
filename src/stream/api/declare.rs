//! Makes and updates the streams that the settings declare, by the API's own requests.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::{Handler, Request, streams};
use crate::Error as Refusal;
use crate::remote::StreamConfig;
use crate::router::Requester;
use crate::stream::config::Config;
use crate::stream::error::{Error, Result};
use crate::stream::json::encode;
use crate::stream::service::Streams;
use crate::stream::settings::ServiceLimits;
use crate::stream::store::Storage;
use crate::stream::{Host, Now};

/// Each stream's settings and the bytes that it is charged, as they will be after the steps so far.
type Rehearsal<'a> = BTreeMap<&'a str, (&'a Config, u64)>;

/// The checks that need no store. An error names the stream.
pub(crate) fn check_declared(
    declared: &[StreamConfig],
    limits: &ServiceLimits,
) -> std::result::Result<(), String> {
    let (configs, mut names) = (parse(declared)?, HashSet::new());
    configs.iter().enumerate().try_for_each(|(index, config)| {
        if !names.insert(&config.name) {
            return Err(about(&config.name, Error::bad_stream("it is declared twice; keep one")));
        }
        let earlier = configs[..index].iter();
        let claims = earlier.clone().map(|it| (it, it.limits().max_bytes.unwrap_or(0)));
        streams::check_new(config, index, limits.max_streams)
            .and_then(|()| {
                streams::check_fit(config, earlier, room(limits, config.storage, claims))
            })
            .map_err(|it| about(&config.name, it))
    })
}

/// The bytes of one kind of storage that these streams' claims leave.
fn room<'a>(
    limits: &ServiceLimits,
    storage: Storage,
    claims: impl Iterator<Item = (&'a Config, u64)>,
) -> u64 {
    let alike = claims.filter(|(it, _)| it.storage == storage).map(|(_, bytes)| bytes);
    limits.bytes_of(storage).map_or(u64::MAX, |limit| alike.fold(limit, u64::saturating_sub))
}

impl Streams {
    /// Deletes no stream. Short of a failing disk, it makes every change or none.
    pub(crate) fn declare(
        &mut self,
        declared: &[StreamConfig],
        now: Now,
        host: &mut dyn Host,
    ) -> std::result::Result<(), Refusal> {
        let mut configs = parse(declared).map_err(Refusal::Config)?;
        configs.retain_mut(|config| self.keep_guards(config));
        let changes = self.rehearse(&configs).map_err(Refusal::Config)?;
        let outcome = self.widen(&changes, host).map_err(Refusal::Config).and_then(|()| {
            let apply = |config: &&Config| self.apply(config, now, host);
            changes.iter().try_for_each(apply).map_err(Refusal::PartlyReloaded)
        });
        for Config { name, .. } in changes.iter().filter(|_| outcome.is_err()) {
            match self.streams.get(name) {
                Some(stream) => _ = host.record(name, &stream.config.subjects),
                None => host.stop_recording(name),
            }
        }
        outcome
    }

    /// What the API has sealed or denied cannot be undone, and must not stop a start. Returns whether
    /// the stream may be changed at all.
    fn keep_guards(&self, config: &mut Config) -> bool {
        let Some(old) = self.streams.get(&config.name).map(|it| &it.config) else { return true };
        if old.sealed {
            tracing::warn!(stream = old.name, "a declared stream is sealed, and stays as it is");
        }
        config.deny_delete |= old.deny_delete;
        config.deny_purge |= old.deny_purge;
        config.allow_rollup_hdrs &= !config.deny_purge;
        !old.sealed
    }

    /// Has each stream record its new subjects beside its old ones. A subject that moves is then in
    /// both streams for a moment, and never in neither.
    fn widen(&self, changes: &[&Config], host: &mut dyn Host) -> std::result::Result<(), String> {
        changes.iter().try_for_each(|Config { name, subjects, .. }| {
            let old = self.streams.get(name).into_iter().flat_map(|it| &it.config.subjects);
            let both: BTreeSet<_> = old.chain(subjects).cloned().collect();
            host.record(name, &Vec::from_iter(both))
                .map_err(|it| about(name, Error::bad_stream(it)))
        })
    }

    fn apply(
        &mut self,
        config: &Config,
        now: Now,
        host: &mut dyn Host,
    ) -> std::result::Result<(), String> {
        let (stream, body, requester) =
            (config.name.as_str(), &encode(config), Requester::default());
        let old = self.streams.get(stream).map(|it| (it.config.clone(), it.log.totals().messages));
        let handler: Handler = if old.is_some() { streams::update } else { streams::create };
        let mut request = Request { stream, rest: "", reply: b"", requester, body, now, host };
        handler(self, &mut request).map_err(|error| about(stream, error))?;
        if let Some((old, messages)) = old {
            tracing::info!(
                stream,
                fields = differences(&old, config),
                "the settings changed a stream"
            );
            let removed = messages.saturating_sub(self.streams[stream].log.totals().messages);
            if removed > 0 {
                tracing::warn!(stream, removed, "a stream's new limits removed messages");
            }
        }
        Ok(())
    }

    /// Finds an order for the changes, since one stream may take a subject or room that another gives up.
    fn rehearse<'a>(&self, declared: &'a [Config]) -> std::result::Result<Vec<&'a Config>, String> {
        let present =
            self.streams.iter().map(|(name, it)| (name.as_str(), (&it.config, it.charged_bytes())));
        let mut rehearsal: Rehearsal<'_> = present.collect();
        let differs =
            |new: &&Config| self.streams.get(&new.name).is_none_or(|old| old.config != **new);
        let (mut waiting, mut order): (Vec<_>, _) =
            (declared.iter().filter(differs).collect(), Vec::new());
        while !waiting.is_empty() {
            let (before, mut obstacle) = (waiting.len(), String::new());
            waiting.retain(|&config| match self.try_change(config, &rehearsal) {
                Ok(bytes) => {
                    rehearsal.insert(&config.name, (config, bytes));
                    order.push(config);
                    false
                }
                Err(error) => {
                    obstacle = about(&config.name, error);
                    true
                }
            });
            if waiting.len() == before {
                return Err(obstacle);
            }
        }
        Ok(order)
    }

    /// Returns the bytes that the stream would be charged.
    fn try_change(&self, config: &Config, rehearsal: &Rehearsal<'_>) -> Result<u64> {
        let old = self.streams.get(&config.name);
        match old {
            Some(old) => streams::check_update(old, config).map_err(|error| {
                Error::bad_stream(format!(
                    "{}; declare it as it is, remove its table, or delete it first",
                    error.description
                ))
            })?,
            None => streams::check_new(config, rehearsal.len(), self.settings.max_streams)?,
        }
        let others = rehearsal.values().filter(|(other, _)| other.name != config.name);
        let room = room(&self.settings, config.storage, others.clone().copied());
        streams::check_fit(config, others.map(|&(other, _)| other), room)?;
        Ok(config.limits().max_bytes.or(old.map(|old| old.log.totals().bytes)).unwrap_or(0))
    }
}

fn parse(declared: &[StreamConfig]) -> std::result::Result<Vec<Config>, String> {
    let parse = |it: &StreamConfig| {
        if it.subjects.is_empty() {
            // The API's default would replace those of a stream that exists.
            return Err(about(&it.name, Error::bad_stream("it has no subjects; give it some")));
        }
        let limits = it.check_limits().map_err(|error| Error::bad_stream(error.to_string()));
        limits
            .and_then(|()| Config::parse(&it.name, &encode(it)))
            .map_err(|error| about(&it.name, error))
    };
    declared.iter().map(parse).collect()
}

/// The names of the fields that differ.
fn differences(old: &Config, new: &Config) -> String {
    let [old, new] = [old, new].map(Config::describe);
    let keys = [&old, &new].into_iter().filter_map(|it| it.as_object()).flat_map(|it| it.keys());
    let changed: BTreeSet<_> =
        keys.map(String::as_str).filter(|&key| old[key] != new[key]).collect();
    Vec::from_iter(changed).join(",")
}

fn about(stream: &str, error: Error) -> String {
    let cure = match error.is_overlap() {
        true => "; change the subjects of one, in two steps if they are to swap",
        false => "",
    };
    format!("stream {stream:?}: {}{cure}", error.description)
}
