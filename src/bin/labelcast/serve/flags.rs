//! The flags of `serve` and `check`, and how they combine with the file.

use std::fs;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{Arg, ArgMatches, Command, value_parser};
use labelcast::{Feed, Mount, Relay, Settings};

use crate::environment;
use crate::exit::{BadUsage, blame_usage};

/// `--config`, and a flag for each of the library's settings.
pub struct Flags(ArgMatches);

impl clap::Args for Flags {
    fn augment_args(command: Command) -> Command {
        let config = Arg::new("config")
            .long("config")
            .short('c')
            .value_name("FILE")
            .value_parser(value_parser!(PathBuf))
            .help("A TOML file with a key for each of these flags, and for users and streams; a flag wins");
        // A feed's URL holds no secret, so clap may repeat a bad one.
        let parse_feeds = |flag: Arg| match flag.get_id().as_str() {
            "feeds" => flag.value_parser(value_parser!(Feed)),
            _ => flag,
        };
        command.arg(config).args(Settings::flags().iter().cloned().map(parse_feeds))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for Flags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self(matches.clone()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        self.0.clone_from(matches);
        Ok(())
    }
}

impl Flags {
    /// The defaults, then the file as it is now, then the environment, then the flags.
    pub fn settings(&self) -> Result<Settings> {
        let mut settings = Settings::for_serve()?;
        if let Some(path) = self.file() {
            settings.read_file(path).map_err(blame_usage)?;
        }
        // A script that failed to fetch its secret must not start an open server.
        if std::env::var_os(environment::TOKEN).is_some_and(|token| token.is_empty()) {
            let complaint =
                format!("{} is empty; give it a token, or unset it", environment::TOKEN);
            return Err(BadUsage(complaint).into());
        }
        if let Some(token) = environment::secret(environment::TOKEN)? {
            settings.set("token", &token).map_err(blame_usage)?;
        }
        for key in Settings::flags().iter().map(|flag| flag.get_id().as_str()) {
            if self.0.contains_id(key) {
                self.apply(key, &mut settings)?;
            }
        }
        Ok(settings)
    }

    /// The same, except that an empty file is refused: it would remove every user and feed.
    pub fn settings_for_reload(&self) -> Result<Settings> {
        if let Some(path) = self.file() {
            ensure!(
                !fs::metadata(path).is_ok_and(|file| file.len() == 0),
                "{} is empty, as after a failed save; if that is meant, put a comment in it",
                path.display()
            );
        }
        self.settings()
    }

    fn file(&self) -> Option<&PathBuf> {
        self.0.get_one("config")
    }

    fn apply(&self, key: &str, settings: &mut Settings) -> Result<()> {
        let texts = || self.0.get_many::<String>(key).into_iter().flatten();
        match key {
            "feeds" => settings.set_feeds(self.0.get_many(key).into_iter().flatten().cloned()),
            "mounts" => {
                let mounts: Result<Vec<Mount>, _> = texts().map(|text| text.parse()).collect();
                settings.set_mounts(mounts.map_err(|error| BadUsage(format!("mount: {error}")))?);
            }
            "relays" => {
                let relays: Result<Vec<Relay>, _> = texts().map(|text| text.parse()).collect();
                settings.set_relays(relays.map_err(|error| BadUsage(format!("relay: {error}")))?);
            }
            "routes" | "leaves" | "last_values" | "websocket_origins" => {
                settings.set_list(key, texts()).map_err(blame_usage)?
            }
            _ => texts().try_for_each(|text| settings.set(key, text)).map_err(blame_usage)?,
        }
        Ok(())
    }
}
