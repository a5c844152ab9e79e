//! What `labelcast serve` takes from the table: its flags, and its own defaults.

use std::sync::LazyLock;

use clap::builder::PossibleValuesParser;
use clap::{Arg, ArgAction};

use super::setting::Setting;
use super::syntax::Kind;
use super::table::SETTINGS;
use super::{Config, Settings};
use crate::error::Error;

#[doc(hidden)]
impl Settings {
    /// Starts from the defaults of `labelcast serve`.
    pub fn for_serve() -> Result<Self, Error> {
        let mut settings = Self::new(Config::new().automatic_cores());
        for setting in SETTINGS {
            setting.serve_default.map_or(Ok(()), |text| settings.set(setting.key, text))?;
        }
        Ok(settings)
    }

    /// The flags, each with its key as its id. Their values stay text, so that one parser reads
    /// flags and the file, and so that clap does not repeat a secret in a complaint.
    pub fn flags() -> &'static [Arg] {
        static FLAGS: LazyLock<Vec<Arg>> =
            LazyLock::new(|| SETTINGS.iter().filter(|it| it.has_flag).map(flag).collect());
        &FLAGS
    }
}

fn flag(setting: &Setting) -> Arg {
    let flag = Arg::new(setting.key)
        .long(&*flag_name(setting).leak())
        .value_name(setting.value_name)
        .help(help(setting))
        .help_heading(Some(setting.heading).filter(|heading| *heading != "General"));
    match setting.kind {
        Kind::List { .. } if setting.singular() == setting.key => flag.action(ArgAction::Append),
        Kind::List { .. } => {
            flag.action(ArgAction::Append).alias(&*setting.key.replace('_', "-").leak())
        }
        Kind::Secret => flag.allow_hyphen_values(true),
        Kind::Switch => flag.num_args(0..=1).default_missing_value("true"),
        Kind::Choice(words) => flag.value_parser(PossibleValuesParser::new(words)),
        Kind::Scalar | Kind::Text | Kind::Path | Kind::Cores => flag,
    }
}

fn flag_name(setting: &Setting) -> String {
    setting.singular().replace('_', "-")
}

fn help(setting: &Setting) -> String {
    let paragraph: String = setting.doc.iter().copied().take_while(|it| !it.is_empty()).collect();
    let suffix = match (setting.default_in_words, setting.serve_default.or(setting.default)) {
        _ if setting.is_list() => "; repeatable".to_owned(),
        _ if setting.kind == Kind::Switch => String::new(),
        (None, None) => String::new(),
        (None, Some(value)) if setting.is_lowered_to_fit => {
            format!(" [default: {value}, or what fits]")
        }
        (Some(default), _) | (None, Some(default)) => format!(" [default: {default}]"),
    };
    let markdown = format!("{}{suffix}", paragraph.trim().trim_end_matches('.'));
    // Backticks go, and a key that stood alone between them is spelled as its flag.
    let plain = |piece: &str| match Setting::find(piece) {
        Some(other) => format!("--{}", flag_name(other)),
        None => piece.to_owned(),
    };
    markdown.split('`').map(plain).collect()
}
