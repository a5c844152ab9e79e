//! Settings as people write them: in a TOML file, and as the text of flags.

mod document;
mod keys;
mod links;
mod source;
#[cfg(test)]
mod tests;
mod users;
mod values;

use std::fmt;
use std::path::{Path, PathBuf};

use self::source::Source;
use super::{Config, Error};
use crate::{Feed, Tls};

/// How much `labelcast serve` logs. Each level includes those before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum LogLevel {
    /// Nothing.
    Off,
    /// Failures.
    Error,
    /// Loss, refusals and outages.
    Warn,
    /// Starts, stops and reloads.
    #[default]
    Info,
    /// Details for finding a fault.
    Debug,
    /// Everything.
    Trace,
}

/// How `labelcast serve` writes its log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum LogFormat {
    /// The time, the level, the message, and then `key=value` pairs.
    #[default]
    Text,
    /// A JSON object a line.
    Json,
}

/// A [`Config`] in the making, from a file and from text. What is given later wins.
///
/// ```
/// use labelcast::{Config, Settings};
///
/// let mut settings = Settings::new(Config::new());
/// settings.set("client_buffer", "8MiB")?;
/// settings.set("ping_interval", "30s")?;
/// let config = settings.to_config()?;
/// # Ok::<(), labelcast::Error>(())
/// ```
#[derive(Clone)]
pub struct Settings {
    config: Config,
    tls: TlsFiles,
    cluster_tls: TlsFiles,
    leaf_tls: TlsFiles,
    /// Whom a leaf trusts to be its hub.
    leaf_tls_ca: Option<PathBuf>,
    log_level: LogLevel,
    log_format: LogFormat,
    origins: Vec<Origin>,
}

/// These make a `Tls` only together, and each may come from a different place.
#[derive(Clone, Default)]
struct TlsFiles {
    cert: Option<PathBuf>,
    key: Option<PathBuf>,
    client_ca: Option<PathBuf>,
}

/// Where a file gave a setting, so that a fault found only in the whole can be traced to a line.
#[derive(Clone)]
struct Origin {
    key: &'static str,
    /// The text by which an error refers to the setting.
    mention: String,
    place: String,
}

impl Config {
    /// Reads and [validates](Config::validate) the TOML file that `labelcast serve --config` takes.
    /// What the file leaves out is as in [`Config::new`].
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, Error> {
        let mut settings = Settings::new(Self::new());
        settings.read_file(path)?;
        settings.to_config()
    }
}

impl Settings {
    /// Starts from these defaults.
    pub fn new(defaults: Config) -> Self {
        Self {
            config: defaults,
            tls: TlsFiles::default(),
            cluster_tls: TlsFiles::default(),
            leaf_tls: TlsFiles::default(),
            leaf_tls_ca: None,
            log_level: LogLevel::default(),
            log_format: LogFormat::Text,
            origins: Vec::new(),
        }
    }

    /// Takes the settings in a TOML file, or none of them. An error names the line and the key.
    pub fn read_file(&mut self, path: impl AsRef<Path>) -> Result<(), Error> {
        let source = Source::read(path.as_ref())?;
        let mut changed = self.clone();
        document::apply(&source, &mut changed)?;
        *self = changed;
        Ok(())
    }

    /// Sets one of the file's keys that take a single value, from the text that a flag would have.
    pub fn set(&mut self, key: &str, value: &str) -> Result<(), Error> {
        let Some(known) = keys::find(key) else {
            return Err(Error::Config(keys::unknown(key, keys::names())));
        };
        known.set(self, value).map_err(|cure| Error::Config(format!("{key}: {cure}")))?;
        self.origins.retain(|origin| origin.key != known.name);
        Ok(())
    }

    /// Replaces one of the file's lists of URLs, `routes` or `leaves`, with the texts of flags.
    pub fn set_list(
        &mut self,
        key: &str,
        values: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<(), Error> {
        let Some(list) = links::find(key) else {
            return Err(Error::Config(keys::unknown(key, links::names())));
        };
        let mut config = self.config.clone();
        (list.clear)(&mut config);
        for value in values {
            (list.add)(&mut config, value.as_ref().trim())
                .map_err(|cure| Error::Config(format!("{key}: {cure}")))?;
        }
        self.config = config;
        self.origins.retain(|origin| origin.key != list.name);
        Ok(())
    }

    /// Replaces the feeds.
    pub fn set_feeds(&mut self, feeds: impl IntoIterator<Item = Feed>) {
        self.config.feeds = feeds.into_iter().collect();
        self.origins.retain(|origin| origin.key != "feeds");
    }

    /// Replaces the mounts.
    pub fn set_mounts(&mut self, mounts: impl IntoIterator<Item = super::Mount>) {
        self.config.mounts = mounts.into_iter().collect();
        self.origins.retain(|origin| origin.key != "mounts");
    }

    /// The feeds so far.
    pub fn feeds(&self) -> &[Feed] {
        &self.config.feeds
    }

    /// The key `log_level`. An engine installs no logger, so this is for the program around it.
    pub fn log_level(&self) -> LogLevel {
        self.log_level
    }

    /// The key `log_format`, which is likewise for the program.
    pub fn log_format(&self) -> LogFormat {
        self.log_format
    }

    /// Puts the settings together, and [validates](Config::validate) them.
    pub fn to_config(&self) -> Result<Config, Error> {
        self.assemble(Config::validate)
    }

    /// Opens none of the files that the settings name.
    #[cfg(any(test, fuzzing))]
    pub(crate) fn to_config_for_any_host(&self) -> Result<Config, Error> {
        self.assemble(Config::check)
    }

    fn assemble(&self, check: fn(&Config) -> Result<(), Error>) -> Result<Config, Error> {
        let assemble = || {
            let tls = self.tls.assemble("tls", "client_ca")?;
            let config =
                self.secure_links(tls.into_iter().fold(self.config.clone(), Config::tls))?;
            check(&config).map(|()| config)
        };
        assemble().map_err(|error| self.trace(error))
    }

    /// Adds the place in the file of the first setting that the error mentions.
    fn trace(&self, error: Error) -> Error {
        let text = error.to_string();
        let is_in_word = |next: char| next.is_alphanumeric() || next == '_';
        let mentions = self.origins.iter().filter_map(|origin| {
            let (at, _) = text.match_indices(&origin.mention).find(|(at, mention)| {
                !text[..*at].ends_with(is_in_word)
                    && !text[at + mention.len()..].starts_with(is_in_word)
            })?;
            Some((at, &origin.place))
        });
        match mentions.min() {
            Some((_, place)) => Error::Config(format!("{place}: {text}")),
            None => error,
        }
    }

    fn change(&mut self, change: impl FnOnce(Config) -> Config) {
        self.config = change(std::mem::take(&mut self.config));
    }
}

impl TlsFiles {
    /// Its keys are `{prefix}_cert`, `{prefix}_key` and `{prefix}_{authority}`.
    fn assemble(&self, prefix: &str, authority: &str) -> Result<Option<Tls>, Error> {
        Err(Error::Config(match (&self.cert, &self.key, &self.client_ca) {
            (None, None, None) => return Ok(None),
            (Some(certificate), Some(key), authority) => {
                let tls = Tls::new(certificate, key);
                return Ok(Some(authority.iter().fold(tls, |tls, path| tls.client_ca(path))));
            }
            (Some(_), None, _) => {
                format!("{prefix}_cert is set without its key; set {prefix}_key too")
            }
            (None, Some(_), _) => {
                format!("{prefix}_key is set without its certificate; set {prefix}_cert too")
            }
            (None, None, Some(_)) => {
                format!("{prefix}_{authority} needs TLS; set {prefix}_cert and {prefix}_key too")
            }
        }))
    }
}

impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Settings").field("config", &self.config).finish_non_exhaustive()
    }
}
