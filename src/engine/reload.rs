//! Puts new settings in force, all or none, and logs what that has changed.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use super::Engine;
use crate::config::{Config, ListChanges};
use crate::error::Error;
use crate::supervisor::lock;

impl Engine {
    /// Puts the token, users, permissions, certificates, feeds, mounts, relays and streams of
    /// `config` in force, and logs what differed. On any error but
    /// [`PartlyReloaded`](Error::PartlyReloaded), nothing has changed. Returns the names of the other settings that differ, which take
    /// a new engine.
    ///
    /// By then it has closed the clients and links that the new settings would not admit, and no
    /// others. That takes one bcrypt check for each connected user whose hash has changed.
    /// Authentication, TLS and client certificates cannot be turned off.
    /// A feed, a mount or a relay whose URL is the same is not disturbed, but a feed's `symbols` file
    /// is read again.
    pub fn reload(&self, config: Config) -> Result<Vec<&'static str>, Error> {
        self.reload_with(|| Ok(config))
    }

    /// The same, with settings that have yet to be read. If `load` fails, the monitor shows a failed
    /// reload too.
    pub fn reload_with<E: From<Error>>(
        &self,
        load: impl FnOnce() -> Result<Config, E>,
    ) -> Result<Vec<&'static str>, E> {
        let config = load();
        let (mut applied, stats) = (lock(&self.applied), &self.shared.stats);
        let outcome = config.and_then(|config| Ok(self.apply(config, &mut applied)?));
        stats.reload_failures.add(outcome.is_err().into());
        stats.has_reload_failed.store(outcome.is_err(), Relaxed);
        if outcome.is_ok() {
            *lock(&stats.reloaded) = Some(Instant::now());
        }
        outcome
    }

    fn apply(&self, config: Config, applied: &mut Config) -> Result<Vec<&'static str>, Error> {
        self.health()?;
        let (running, stats) = (&self.shared.config, &self.shared.stats);
        let (mut feeds, mut mounts, mut relays) =
            (lock(&self.feeds), lock(&self.mounts), lock(&self.relays));
        let (old_security, old_feeds) = (self.shared.security.load_full(), stats.feeds.read());
        config.check()?;
        config.check_link_ports(running)?;
        config.check_feeds(running.feed_limits())?;
        let mut security = config.load_security()?;
        security.prepare_reload(&old_security)?;
        let joined = feeds.prepare(&config.feeds, running.feed_limits())?;
        mounts.prepare(&config.mounts)?;
        let destinations = config.destinations(running)?;
        let new_relays = relays.prepare(&destinations)?;

        // First, since it may still refuse, and so that a new stream misses nothing of a new feed.
        self.declare_streams(&config)?;
        let mut keys = applied.reloaded_differences(&config);
        keys.extend(security.renewed_certificates(&old_security));
        feeds.install(joined, &stats.feeds, &self.shared.supervisor).map_err(partly)?;
        mounts.install(&config.mounts);
        stats.may_show_subscriptions.store(config.may_show_subscriptions(running), Relaxed);
        self.replace_security(security).map_err(partly)?;
        // Last, since one that ends lingers. A new one has been queueing its messages.
        let relayed = relays.install(&destinations, new_relays);

        let feeds =
            ListChanges::between([&old_feeds, &stats.feeds.read()], |it| &it.name, Arc::ptr_eq);
        [("feeds", feeds)].into_iter().chain(applied.list_changes(&config)).for_each(log_list);
        for stream in applied.streams.iter().map(|it| &it.name) {
            if config.streams.iter().all(|it| it.name != *stream) {
                tracing::info!(stream, "a stream is no longer declared, and goes on recording");
            }
        }
        if !keys.is_empty() {
            tracing::info!(settings = keys.join(","), "a reload changed settings");
        }
        *applied = config;
        relayed.map(|()| running.fixed_differences(applied)).map_err(partly)
    }

    fn declare_streams(&self, config: &Config) -> Result<(), Error> {
        match &self.store {
            _ if config.streams.is_empty() => Ok(()),
            Some(store) => {
                store.ask(&self.shared.supervisor, |done| (config.streams.clone(), done))
            }
            None => Err(Error::Config(
                "streams are declared, and the server has no store; restart it with one".to_owned(),
            )),
        }
    }
}

fn partly(error: Error) -> Error {
    match error {
        Error::Stopped | Error::Panicked(_) => error,
        _ => Error::PartlyReloaded(error.to_string()),
    }
}

fn log_list((list, changes): (&str, ListChanges)) {
    let ListChanges { added, removed, changed } = changes;
    let [added, removed, changed] =
        [added, removed, changed].map(|names| (!names.is_empty()).then(|| names.join(",")));
    if added.is_some() || removed.is_some() || changed.is_some() {
        tracing::info!(added, removed, changed, "a reload changed {list}");
    }
}
