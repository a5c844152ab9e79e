//! Checks an engine's settings, at the start and at a reload.

use std::collections::HashSet;

use super::setting::Setting;
use super::table::SETTINGS;
use super::{Config, cores};
use crate::error::Error;
use crate::feed::FeedLimits;
use crate::mount::Mount;
use crate::net::Endpoint;
use crate::sys::host::Host;

const NAME_BYTES_MAX: usize = 256;
pub(super) const SLOTS_MAX: usize = 1 << 22;

impl Config {
    /// Checks all that [`Engine::start`](crate::Engine::start) does, short of opening sockets:
    /// ranges, memory, cores, feeds, users and certificates.
    pub fn validate(&self) -> Result<(), Error> {
        self.check()?;
        let host = Host::observe();
        self.clone().fitted_to(host.usable_bytes()).prefault_bytes(&host)?;
        self.load_security()?;
        self.feeds.iter().try_for_each(|feed| feed.with_listing_or_error().map(drop))?;
        cores::wanted(self, &host).map(drop)
    }

    /// The checks that need nothing of the host. An error begins with the setting's name.
    pub(crate) fn check(&self) -> Result<(), Error> {
        Mount::check_all(&self.mounts)?;
        SETTINGS.iter().try_for_each(|setting| (setting.check_range)(self))?;
        if self.name.as_ref().is_some_and(|name| !(1..=NAME_BYTES_MAX).contains(&name.len())) {
            return Err(Error::Config(format!(
                "name is empty or too long; give up to {NAME_BYTES_MAX} bytes"
            )));
        }
        if self.slots() > SLOTS_MAX {
            return Err(Error::Config(format!(
                "max_connections and max_links come to more than {SLOTS_MAX}; lower one"
            )));
        }
        self.kept_patterns()?;
        self.destinations(self)?;
        if !self.streams.is_empty() && self.store.is_none() {
            return Err(Error::Config(
                "streams are declared without a store; set store".to_owned(),
            ));
        }
        #[cfg(feature = "streams")]
        self.check_streams().map_err(Error::Config)?;
        self.link_settings().check()?;
        self.check_link_ports(self)?;
        self.check_feeds(self.feed_limits())
    }

    #[cfg(feature = "streams")]
    pub(super) fn check_streams(&self) -> Result<(), String> {
        let Some(store) = self.store_settings() else { return Ok(()) };
        crate::stream::check_declared(&self.streams, &store.limits)
    }

    pub(crate) fn check_feeds(&self, limits: FeedLimits) -> Result<(), Error> {
        let mut names = HashSet::new();
        self.feeds.iter().try_for_each(|feed| {
            let name = feed.name();
            if !names.insert(name) {
                return Err(Error::Config(duplicate_feed(name)));
            }
            feed.check_within(limits)
                .map_err(|error| Error::Config(format!("feed {name:?}: {error}")))
        })
    }

    /// The keys that differ in `new`, of those that a reload cannot change.
    pub(crate) fn fixed_differences(&self, new: &Self) -> Vec<&'static str> {
        let needs_restart = |setting: &&Setting| {
            !setting.is_reloadable
                && (setting.differs)(self, new)
                && !self.budget.explains(setting.key, &new.budget)
        };
        SETTINGS.iter().filter(needs_restart).map(|setting| setting.key).collect()
    }
}

pub(super) fn duplicate_feed(name: &str) -> String {
    format!("two feeds are named {name:?}; give each its own with the option name=")
}

/// A reload can change the credentials and the TLS in a URL, but not the address.
pub(super) fn addresses_differ(old: &[Endpoint], new: &[Endpoint]) -> bool {
    old.len() != new.len() || old.iter().zip(new).any(|(old, new)| !old.has_same_address(new))
}
