//! Settings as people write them: in a TOML file, and as the text of flags.

mod document;
mod entry;
mod source;
mod streams;
#[cfg(test)]
mod tests;
mod tls;
mod users;

use std::fmt;
use std::path::Path;

use self::source::Source;
use super::setting::Setting;
use super::table::SETTINGS;
use super::{Config, LogFormat, LogLevel};
use crate::error::Error;
use crate::feed::Feed;
use crate::mount::Mount;
use crate::net::{Endpoint, LEAF_PORT, ROUTE_PORT};
use crate::relay::Relay;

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
    origins: Vec<Origin>,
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
        Self { config: defaults, origins: Vec::new() }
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
        let Some(setting) = Setting::find(key).filter(|setting| !setting.is_list()) else {
            return Err(Error::Config(unknown_key(key, keys())));
        };
        setting
            .set(&mut self.config, value, &Path::to_owned)
            .map_err(|cure| Error::Config(format!("{key}: {cure}")))?;
        self.forget_origin(setting.key);
        Ok(())
    }

    /// Replaces one of the file's lists, `routes`, `leaves`, `last_values` or `websocket_origins`,
    /// with the texts of flags.
    pub fn set_list(
        &mut self,
        key: &str,
        values: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<(), Error> {
        let known = Setting::find(key).map_or("", |setting| setting.key);
        let texts = match known {
            "last_values" => Some(&mut self.config.last_values),
            "websocket_origins" => Some(&mut self.config.websocket_origins),
            _ => None,
        };
        if let Some(texts) = texts {
            *texts = values.into_iter().map(|it| it.as_ref().into()).collect();
            self.forget_origin(known);
            return Ok(());
        }
        let Some((list, default_port)) = self.server_list(known) else {
            let lists = ["routes", "leaves", "last_values", "websocket_origins"];
            return Err(Error::Config(unknown_key(key, lists)));
        };
        let mut servers = Vec::new();
        for urls in values {
            let parsed = parse_servers(urls.as_ref(), default_port);
            servers.extend(parsed.map_err(|cure| Error::Config(format!("{key}: {cure}")))?);
        }
        *list = servers;
        self.forget_origin(known);
        Ok(())
    }

    /// Replaces the feeds.
    pub fn set_feeds(&mut self, feeds: impl IntoIterator<Item = Feed>) {
        self.config.feeds = feeds.into_iter().collect();
        self.forget_origin("feeds");
    }

    /// Replaces the mounts.
    pub fn set_mounts(&mut self, mounts: impl IntoIterator<Item = Mount>) {
        self.config.mounts = mounts.into_iter().collect();
        self.forget_origin("mounts");
    }

    /// Replaces the relays.
    pub fn set_relays(&mut self, relays: impl IntoIterator<Item = Relay>) {
        self.config.relays = relays.into_iter().collect();
        self.forget_origin("relays");
    }

    /// The feeds so far.
    pub fn feeds(&self) -> &[Feed] {
        &self.config.feeds
    }

    /// The key `log_level`. An engine installs no logger, so this is for the program around it.
    pub fn log_level(&self) -> LogLevel {
        self.config.log_level
    }

    /// The key `log_format`, which is likewise for the program.
    pub fn log_format(&self) -> LogFormat {
        self.config.log_format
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
        let config = tls::assemble(self.config.clone());
        config.and_then(|config| check(&config).map(|()| config)).map_err(|error| self.trace(error))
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

    fn forget_origin(&mut self, key: &str) {
        self.origins.retain(|origin| origin.key != key);
    }

    /// The list of servers that has this key, and the port of a URL that names none.
    fn server_list(&mut self, key: &str) -> Option<(&mut Vec<Endpoint>, u16)> {
        match key {
            "routes" => Some((&mut self.config.routes, ROUTE_PORT)),
            "leaves" => Some((&mut self.config.leaves, LEAF_PORT)),
            _ => None,
        }
    }
}

impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Settings").field("config", &self.config).finish_non_exhaustive()
    }
}

/// Takes one URL or, as nats-server's flag does, several with commas between. An error repeats
/// nothing of the text, which may hold a secret.
fn parse_servers(urls: &str, default_port: u16) -> Result<Vec<Endpoint>, String> {
    let is_list = urls.split(',').all(|url| url.contains("://")) || !urls.contains('@');
    urls.split(|letter| is_list && letter == ',')
        .map(|url| Endpoint::parse(url.trim(), default_port).map_err(|error| error.to_string()))
        .collect()
}

fn keys() -> impl Iterator<Item = &'static str> {
    SETTINGS.iter().map(|setting| setting.key)
}

/// The complaint about a key that is not among `valid`.
fn unknown_key(spelling: &str, valid: impl IntoIterator<Item = &'static str>) -> String {
    let given = spelling.replace('-', "_").to_lowercase();
    let likeness = |name: &str| {
        strsim::normalized_damerau_levenshtein(&given, name) + strsim::jaro_winkler(&given, name)
    };
    let nearest = valid.into_iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    format!("unknown key {spelling:?}; the nearest valid key is {}", nearest.unwrap_or_default())
}
