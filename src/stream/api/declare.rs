//! Makes and updates the streams that the settings declare, by the API's own requests.

use std::collections::{BTreeMap, HashSet};

use super::{Handler, Request, streams};
use crate::remote::StreamConfig;
use crate::router::Requester;
use crate::stream::config::Config;
use crate::stream::error::{Error, Result};
use crate::stream::json::encode;
use crate::stream::service::Streams;
use crate::stream::{Host, Now};

/// Each stream's settings and the bytes that it is charged, as they will be after the steps so far.
type Rehearsal<'a> = BTreeMap<&'a str, (&'a Config, u64)>;

/// The checks that need no store. An error names the stream.
pub(crate) fn check_declared(declared: &[StreamConfig]) -> std::result::Result<(), String> {
    let (configs, mut names) = (parse(declared)?, HashSet::new());
    configs.iter().enumerate().try_for_each(|(index, config)| {
        if !names.insert(&config.name) {
            return Err(about(&config.name, Error::bad_stream("it is declared twice; keep one")));
        }
        streams::check_fit(config, configs[..index].iter(), u64::MAX)
            .map_err(|it| about(&config.name, it))
    })
}

impl Streams {
    /// Deletes nothing. Short of a failing disk, it makes every change or none.
    pub(crate) fn declare(
        &mut self,
        declared: &[StreamConfig],
        now: Now,
        host: &mut dyn Host,
    ) -> std::result::Result<(), String> {
        for config in self.rehearse(&parse(declared)?)? {
            let (stream, body) = (config.name.as_str(), &encode(config));
            let handler: Handler =
                if self.streams.contains_key(stream) { streams::update } else { streams::create };
            let requester = Requester::default();
            let mut request = Request { stream, rest: "", reply: b"", requester, body, now, host };
            handler(self, &mut request).map_err(|error| about(stream, error))?;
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
                    "{}; declare it as it is, or delete it first",
                    error.description
                ))
            })?,
            None => streams::check_new(config, rehearsal.len(), self.settings.max_streams)?,
        }
        let others = rehearsal.values().filter(|(other, _)| other.name != config.name);
        let alike = others.clone().filter(|(other, _)| other.storage == config.storage);
        let charged = alike.map(|&(_, bytes)| bytes).fold(0, u64::saturating_add);
        let room =
            self.byte_limit(config.storage).map_or(u64::MAX, |limit| limit.saturating_sub(charged));
        streams::check_fit(config, others.map(|&(other, _)| other), room)?;
        Ok(config.limits().max_bytes.or(old.map(|old| old.log.totals().bytes)).unwrap_or(0))
    }
}

fn parse(declared: &[StreamConfig]) -> std::result::Result<Vec<Config>, String> {
    let parse = |it: &StreamConfig| {
        let limits = it.check_limits().map_err(|error| Error::bad_stream(error.to_string()));
        limits
            .and_then(|()| Config::parse(&it.name, &encode(it)))
            .map_err(|error| about(&it.name, error))
    };
    declared.iter().map(parse).collect()
}

fn about(stream: &str, error: Error) -> String {
    format!("stream {stream:?}: {}", error.description)
}
