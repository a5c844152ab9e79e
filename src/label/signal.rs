//! Signal filters: JSON objects that select a device tree's signals by path and method.
//!
//! `path` or `pattern` gives steps for the whole path. `property` narrows those to the paths that
//! end with it, and the method adds one last step.

use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::Value;

use super::error::{Cause, Excerpt, GlobError};
use super::escape::{escape_segment, is_reserved, path_segments};
use super::glob;
use super::pattern::PatternLimits;
use super::step::{Step, push_step};
use super::token::{Token, split_token};

/// Compiles a filter to the step sequences whose union it selects.
pub(super) fn compile(json: &str, limits: PatternLimits) -> Result<Vec<Vec<Step>>, Cause> {
    let filter = Filter::parse(json)?;
    let method = match filter.method.as_deref() {
        None => Step::Any,
        Some("") => return Err(Cause::EmptyMethod),
        Some(method) => literal(method),
    };
    let property = split_path("property", filter.property.as_deref())?;
    let tail_count = property.len() + 1;

    let path_steps = if filter.pattern.is_some() {
        let globs = split_path("pattern", filter.pattern.as_deref())?;
        limits.check_segments(&globs, tail_count)?;
        compile_globs(&globs)?
    } else {
        let path = split_path("path", filter.path.as_deref())?;
        limits.check_segments(&[], path.len() + tail_count)?;
        path.into_iter().map(literal).chain([Step::Skip]).collect()
    };

    let heads = heads_before(&path_steps, &property);
    let tail: Vec<_> = property.into_iter().map(literal).chain([method]).collect();
    Ok(heads.into_iter().map(|head| [head, &tail].concat()).collect())
}

/// Finds each leading part of `steps` that can be left over once the rest has taken `property`.
///
/// A path matches `steps` and ends with `property` exactly when it is a match for one of these
/// heads followed by `property`. For `a/**` and `a`, the heads are `a/**` and nothing at all.
///
/// This runs `steps` backwards as an NFA whose states are lengths, so however many ways there
/// are to overlap, there is at most one head of each length.
fn heads_before<'a>(steps: &'a [Step], property: &[&str]) -> Vec<&'a [Step]> {
    let mut heads = vec![steps];
    for name in property.iter().rev() {
        let segment = escape_segment(name);
        let mut shorter = Vec::new();
        for mut head in heads {
            if let [before @ .., Step::Skip] = head {
                // The skip takes this segment and stays, or leaves it to the step before.
                shorter.push(head);
                head = before;
            }
            if let [before @ .., last] = head
                && last.accepts(segment.as_bytes())
            {
                shorter.push(before);
            }
        }
        // Heads stay in order of falling length, so equal ones are neighbours.
        shorter.dedup_by_key(|head| head.len());
        heads = shorter;
    }
    heads
}

fn literal(name: &str) -> Step {
    Step::Literal(escape_segment(name).into_bytes().into())
}

fn split_path<'a>(key: &'static str, path: Option<&'a str>) -> Result<Vec<&'a str>, Cause> {
    let path = path.unwrap_or_default();
    let segments: Vec<_> = path_segments(path).collect();
    if segments.contains(&"") {
        return Err(Cause::EmptyPathSegment { key, path: Excerpt::of(path) });
    }
    Ok(segments)
}

fn compile_globs(globs: &[&str]) -> Result<Vec<Step>, Cause> {
    let mut steps = Vec::with_capacity(globs.len());
    for &glob in globs {
        let step = match glob {
            "**" => Step::Skip,
            _ => escape_glob(glob.as_bytes())
                .and_then(|escaped| glob::compile(&escaped))
                .map_err(|error| error.within(glob))?,
        };
        push_step(&mut steps, step);
    }
    Ok(steps)
}

/// Respells each literal byte that no segment can hold as the `%XX` that the label has instead.
/// `%` stays as it is, since globs see the label's bytes.
fn escape_glob(mut glob: &[u8]) -> Result<Vec<u8>, GlobError> {
    let mut escaped = Vec::with_capacity(glob.len());
    while let Some((token, rest)) = split_token(glob)? {
        let spelling = &glob[..glob.len() - rest.len()];
        match token {
            Token::Byte(byte) if is_reserved(byte) => {
                escaped.extend(percent_encoding::percent_encode_byte(byte).bytes())
            }
            Token::Set(_) if spelling.iter().copied().any(is_reserved) => {
                return Err(GlobError::ReservedByteInSet);
            }
            _ => escaped.extend(spelling),
        }
        glob = rest;
    }
    Ok(escaped)
}

#[derive(Default)]
struct Filter {
    method: Option<String>,
    path: Option<String>,
    property: Option<String>,
    pattern: Option<String>,
}

impl Filter {
    fn parse(json: &str) -> Result<Self, Cause> {
        let Entries(entries) = serde_json::from_str(json)
            .map_err(|error| Cause::InvalidJson { column: error.column() })?;
        let mut filter = Self::default();
        for (index, (key, value)) in entries.iter().enumerate() {
            let field = match key.as_str() {
                "method" => &mut filter.method,
                "path" => &mut filter.path,
                "property" => &mut filter.property,
                "pattern" => &mut filter.pattern,
                _ => return Err(Cause::UnknownKey { key: Excerpt::of(key) }),
            };
            if entries[..index].iter().any(|(earlier, _)| earlier == key) {
                return Err(Cause::RepeatedKey { key: Excerpt::of(key) });
            }
            *field = match value {
                Value::Null => None,
                Value::String(text) => Some(text.clone()),
                _ => return Err(Cause::NotAString { key: Excerpt::of(key) }),
            };
        }
        Ok(filter)
    }
}

/// A JSON object's entries as written. A map would hide a repeated key, and a derived
/// `Deserialize` would report a bad one in serde's words, at any length.
#[derive(Default)]
struct Entries(Vec<(String, Value)>);

impl<'de> Deserialize<'de> for Entries {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Entries {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut object: A) -> Result<Self, A::Error> {
        while let Some(entry) = object.next_entry()? {
            self.0.push(entry);
        }
        Ok(self)
    }
}
