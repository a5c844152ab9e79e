//! What the declaration of a setting holds, and the macro that reads the table of them.

use std::path::{Path, PathBuf};

use super::Config;
use super::syntax::{Kind, Parsed};
use super::table::SETTINGS;
use crate::error::Error;

/// Turns a path as it is written into one that can be opened.
pub(super) type Resolve<'a> = &'a dyn Fn(&Path) -> PathBuf;

/// One entry of the table, for the code that treats all settings alike.
#[derive(Clone, Copy)]
pub(super) struct Setting {
    pub(super) key: &'static str,
    pub(super) heading: &'static str,
    /// The lines of its doc comment.
    pub(super) doc: &'static [&'static str],
    pub(super) kind: Kind,
    pub(super) value_name: &'static str,
    /// As a flag would have it.
    pub(super) default: Option<&'static str>,
    /// What users are told where no one value is the default.
    pub(super) default_in_words: Option<&'static str>,
    pub(super) serve_default: Option<&'static str>,
    pub(super) has_flag: bool,
    pub(super) is_reloadable: bool,
    pub(super) is_lowered_to_fit: bool,
    /// Parses a value into the field. The lists have readers of their own, in `file/`.
    pub(super) assign: fn(&mut Config, &str, Resolve<'_>) -> Parsed<()>,
    pub(super) check_range: fn(&Config) -> Result<(), Error>,
    pub(super) differs: fn(&Config, &Config) -> bool,
}

impl Setting {
    /// What holds unless a declaration says otherwise.
    pub(super) const BASE: Self = Self {
        key: "",
        heading: "",
        doc: &[],
        kind: Kind::List { singular: None },
        value_name: "",
        default: None,
        default_in_words: None,
        serve_default: None,
        has_flag: true,
        is_reloadable: false,
        is_lowered_to_fit: false,
        assign: |_, _, _| Err("it is a list".to_owned()),
        check_range: |_| Ok(()),
        differs: |_, _| true,
    };

    /// A key may be spelled as its flag is: with hyphens, and a list's in the singular.
    pub(super) fn find(spelling: &str) -> Option<&'static Self> {
        let name = spelling.replace('-', "_");
        SETTINGS.iter().find(|setting| setting.key == name || setting.singular() == name)
    }

    pub(super) fn singular(&self) -> &'static str {
        match self.kind {
            Kind::List { singular: Some(singular) } => singular,
            _ => self.key,
        }
    }

    pub(super) fn is_list(&self) -> bool {
        matches!(self.kind, Kind::List { .. })
    }

    /// Takes a value that the user gave.
    pub(super) fn set(&self, config: &mut Config, text: &str, resolve: Resolve<'_>) -> Parsed<()> {
        (self.assign)(config, text, resolve)?;
        config.budget.given.insert(self.key);
        Ok(())
    }
}

/// The options that may end a declaration.
impl Setting {
    /// `Engine::reload` puts a new value in force, and so does not name it as needing a restart.
    pub(super) const fn reloads(self) -> Self {
        Self { is_reloadable: true, ..self }
    }

    /// The memory budget may lower the default. `budget.rs` says by how much.
    pub(super) const fn lowered_to_fit(self) -> Self {
        Self { is_lowered_to_fit: true, ..self }
    }

    /// `labelcast serve` has another default than `Config::new`.
    pub(super) const fn serve_default(self, text: &'static str) -> Self {
        Self { serve_default: Some(text), ..self }
    }

    pub(super) const fn no_flag(self) -> Self {
        Self { has_flag: false, ..self }
    }

    /// A list whose flag has this name, and is repeated for each item.
    pub(super) const fn repeated(self, flag: &'static str, value_name: &'static str) -> Self {
        Self { kind: Kind::List { singular: Some(flag) }, value_name, ..self }
    }

    /// Which changes to a list need a restart.
    pub(super) const fn differs_if(self, differs: fn(&Config, &Config) -> bool) -> Self {
        Self { differs, ..self }
    }
}

/// Makes `Config`, its defaults, its builder methods and `SETTINGS`. `table.rs` explains the form.
macro_rules! settings {
    (
        $(#[$attribute:meta])*
        pub struct Config {
            $($(#[$other_attribute:meta])* $visibility:vis $other:ident: $other_type:ty,)*
        }
        $(
            [$heading:literal $(, builders: $condition:meta)?]
            $(
                $(#[doc = $doc:literal])+
                $key:ident $(($argument:ident: $argument_type:ty))?: $type:ty
                $(as $syntax:ident $(($range:expr))? $(= $default:literal)? $(else $words:literal)?)?
                $(, $option:ident $(($($value:expr),+))?)*;
            )+
        )+
    ) => {
        $(#[$attribute])*
        pub struct Config {
            $($(pub(crate) $key: $type,)+)+
            $($(#[$other_attribute])* $visibility $other: $other_type,)*
        }

        impl Default for Config {
            fn default() -> Self {
                let mut config = Self {
                    $($($key: Default::default(),)+)+
                    $($(#[$other_attribute])* $other: Default::default(),)*
                };
                for setting in SETTINGS {
                    if let Some(text) = setting.default {
                        (setting.assign)(&mut config, text, &Path::to_owned).expect(setting.key);
                    }
                }
                config
            }
        }

        $(
            $(#[$condition])?
            impl Config {
                $(builder! {
                    $(#[doc = $doc])+
                    #[doc = ""]
                    $(#[doc = default_doc!($($default)? $(else $words)?)])?
                    $(#[doc = option_doc!($option)])*
                    $key $(($argument: $argument_type))? $(as $syntax)?
                })+
            }
        )+

        pub(super) static SETTINGS: &[Setting] = &[$($(
            Setting {
                key: stringify!($key),
                heading: $heading,
                doc: &[$($doc),+],
                $(
                    kind: $syntax.kind,
                    value_name: $syntax.value_name,
                    $(default: Some(concat!($default)),)?
                    $(default_in_words: Some($words),)?
                    assign: |config, text, resolve| {
                        config.$key = $syntax.read(text, resolve)?.into();
                        Ok(())
                    },
                    $(check_range: |config| $syntax.check(stringify!($key), config.$key, $range),)?
                    differs: |old, new| old.$key != new.$key,
                )?
                ..Setting::BASE
            }
            $(.$option($($($value),+)?))*,
        )+)+];
    };
}

/// A declaration that names an argument gets a method.
macro_rules! builder {
    ($(#[$doc:meta])+ $key:ident($argument:ident: $type:ty) as $syntax:ident) => {
        $(#[$doc])+
        pub fn $key(mut self, $argument: $type) -> Self {
            self.$key = $syntax.convert($argument).into();
            self.budget.given.insert(stringify!($key));
            self
        }
    };
    ($(#[$doc:meta])+ $key:ident $(as $syntax:ident)?) => {};
}

macro_rules! default_doc {
    ($($default:literal)? else $words:literal) => {
        concat!(" The default is ", $words, ".")
    };
    ($default:literal) => {
        concat!(" The default is `", $default, "`.")
    };
    () => {
        ""
    };
}

macro_rules! option_doc {
    (reloads) => {
        " A [reload](crate::Engine::reload) can change it."
    };
    (lowered_to_fit) => {
        " It is lowered where memory is short, unless it is given."
    };
    ($other:ident) => {
        ""
    };
}

pub(super) use {builder, default_doc, option_doc, settings};
