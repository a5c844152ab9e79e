//! A request's parameters. Unknown ones are ignored, since tools for NATS send many.

use percent_encoding::percent_decode_str;

use crate::label::{check_label, has_wildcard};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{name} cannot be {value:?}; {cure}")]
pub(super) struct BadQuery {
    name: &'static str,
    value: String,
    cure: String,
}

/// The text after the `?`.
#[derive(Clone, Copy)]
pub(super) struct Query<'a>(pub &'a str);

impl<'a> Query<'a> {
    pub(super) fn number(self, name: &'static str) -> Result<Option<u64>, BadQuery> {
        let parse = |value: &str| {
            let cure = "give a whole number, 0 or more".into();
            value.parse().map_err(|_| BadQuery { name, value: value.into(), cure })
        };
        self.get(name).map(parse).transpose()
    }

    pub(super) fn choice<T: Copy>(
        self,
        name: &'static str,
        choices: &[(&str, T)],
    ) -> Result<Option<T>, BadQuery> {
        let Some(value) = self.get(name) else { return Ok(None) };
        if let Some(&(_, choice)) = choices.iter().find(|(text, _)| *text == value) {
            return Ok(Some(choice));
        }
        let valid: Vec<_> = choices.iter().map(|&(text, _)| text).collect();
        Err(BadQuery {
            name,
            value: value.into(),
            cure: format!("use one of {}", valid.join(", ")),
        })
    }

    pub(super) fn text(self, name: &str) -> Option<String> {
        let value = self.get(name)?.replace('+', " ");
        Some(percent_decode_str(&value).decode_utf8_lossy().into_owned())
    }

    pub(super) fn label(self, name: &'static str) -> Result<Option<String>, BadQuery> {
        let Some(value) = self.text(name) else { return Ok(None) };
        let cure = match check_label(value.as_bytes()) {
            Err(error) => error.to_string(),
            Ok(()) if has_wildcard(value.as_bytes()) => "give one label, without wildcards".into(),
            Ok(()) => return Ok(Some(value)),
        };
        Err(BadQuery { name, value, cure })
    }

    /// An empty value counts as none.
    fn get(self, name: &str) -> Option<&'a str> {
        let mut pairs = self.0.split('&').filter_map(|pair| pair.split_once('='));
        pairs.find_map(|(key, value)| (key == name && !value.is_empty()).then_some(value))
    }
}
