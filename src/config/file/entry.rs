//! One key of a TOML document, with the place that an error about it names.

use std::collections::HashMap;
use std::fmt::Display;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::source::Source;
use super::{Origin, keys, unknown_key};
use crate::Error;
use crate::config::setting::Setting;

/// A key and its value, or one item of its list.
#[derive(Clone, Copy)]
pub(super) struct Entry<'a> {
    pub(super) source: &'a Source,
    /// The key as it is written.
    pub(super) spelling: &'a str,
    offset: usize,
    pub(super) value: &'a DeValue<'a>,
}

/// A table's keys in the order of the file, so that the first fault is the one reported.
pub(super) fn entries<'a>(
    source: &'a Source,
    table: &'a DeTable<'a>,
) -> Result<Vec<Entry<'a>>, Error> {
    let entries = table.iter().map(|(key, value)| Entry {
        source,
        spelling: key.get_ref(),
        offset: key.span().start,
        value: value.get_ref(),
    });
    let mut entries: Vec<_> = entries.collect();
    entries.sort_by_key(|entry| entry.offset);
    let mut spellings = HashMap::new();
    for entry in &entries {
        if let Some(earlier) = spellings.insert(entry.name(), entry.spelling) {
            return Err(entry.fault(format_args!("it is already given as {earlier}; keep one")));
        }
    }
    Ok(entries)
}

/// The key that a spelling means.
pub(super) fn canonical(spelling: &str) -> String {
    Setting::find(spelling).map_or_else(|| spelling.replace('-', "_"), |it| it.key.to_owned())
}

impl<'a> Entry<'a> {
    pub(super) fn name(self) -> String {
        canonical(self.spelling)
    }

    pub(super) fn fault(self, complaint: impl Display) -> Error {
        let key = self.spelling.escape_debug();
        self.source.fault(self.offset, format_args!("{key}: {complaint}"))
    }

    pub(super) fn unknown(self, valid: impl IntoIterator<Item = &'static str>) -> Error {
        self.source.fault(self.offset, unknown_key(self.spelling, valid))
    }

    /// Which of a table's keys it is. The table is that of a `user` or a `stream`.
    pub(super) fn place_among(self, valid: &[&'static str], table: &str) -> Result<usize, Error> {
        let name = self.name();
        match valid.iter().position(|key| *key == name) {
            Some(place) => Ok(place),
            // TOML gives every key below a heading to that heading's table.
            None if keys().any(|key| key == name) => Err(self.fault(format_args!(
                "here it belongs to a {table}; move it above the first [[{table}s]]"
            ))),
            None => Err(self.unknown(valid.iter().copied())),
        }
    }

    pub(super) fn origin(self, key: &'static str, mention: impl Display) -> Origin {
        Origin { key, mention: mention.to_string(), place: self.source.place(self.offset) }
    }

    /// The items of a list. Anything else is a list of one.
    pub(super) fn items(self) -> impl Iterator<Item = Self> {
        let list = self.value.as_array();
        let item = move |item: &'a Spanned<DeValue<'a>>| Self {
            offset: item.span().start,
            value: item.get_ref(),
            ..self
        };
        list.into_iter().flatten().map(item).chain(list.is_none().then_some(self))
    }

    /// The keys of a table, such as `example`.
    pub(super) fn table(self, example: &str) -> Result<Vec<Self>, Error> {
        let table = self.value.as_table();
        entries(self.source, table.ok_or_else(|| self.mistyped(&format!("a table: {example}")))?)
    }

    pub(super) fn string(self) -> Result<&'a str, Error> {
        self.value.as_str().ok_or_else(|| self.mistyped("text in quotes"))
    }

    pub(super) fn switch(self) -> Result<bool, Error> {
        self.value.as_bool().ok_or_else(|| self.mistyped("true or false"))
    }

    /// A string or a number, as a flag would have it.
    pub(super) fn scalar(self) -> Result<String, Error> {
        match self.value {
            DeValue::String(text) => Ok(text.to_string()),
            DeValue::Integer(number) => i128::from_str_radix(number.as_str(), number.radix())
                .map(|number| number.to_string())
                .map_err(|_| self.fault("the number is too large; give a smaller one")),
            _ => Err(self.mistyped("a whole number, or text in quotes")),
        }
    }

    fn mistyped(self, wanted: &str) -> Error {
        self.fault(format_args!(
            "a TOML {} does not fit here; give {wanted}",
            self.value.type_str()
        ))
    }
}
