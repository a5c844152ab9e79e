//! The `[[streams]]` tables, which have the JetStream API's field names.

use serde_json::{Map, Value};

use super::Settings;
use super::entry::Entry;
use crate::Error;
use crate::config::syntax::{COUNT, Parsed, SIZE, TIME};
use crate::label::is_glob;
use crate::remote::StreamConfig;

#[derive(Clone, Copy)]
enum Kind {
    Text,
    Choice(&'static [&'static str]),
    Subjects,
    Switch,
    /// Each of these three may be -1, which is no limit.
    Count,
    Size,
    Time,
    Metadata,
}

const FIELDS: [(&str, Kind); 21] = [
    ("name", Kind::Text),
    ("description", Kind::Text),
    ("subjects", Kind::Subjects),
    ("storage", Kind::Choice(&["file", "memory"])),
    ("retention", Kind::Choice(&["limits", "workqueue"])),
    ("discard", Kind::Choice(&["old", "new"])),
    ("max_msgs", Kind::Count),
    ("max_msgs_per_subject", Kind::Count),
    ("max_consumers", Kind::Count),
    ("num_replicas", Kind::Count),
    ("max_bytes", Kind::Size),
    ("max_msg_size", Kind::Size),
    ("max_age", Kind::Time),
    ("duplicate_window", Kind::Time),
    ("discard_new_per_subject", Kind::Switch),
    ("no_ack", Kind::Switch),
    ("allow_direct", Kind::Switch),
    ("allow_rollup_hdrs", Kind::Switch),
    ("deny_delete", Kind::Switch),
    ("deny_purge", Kind::Switch),
    ("metadata", Kind::Metadata),
];

pub(super) fn keys() -> [&'static str; FIELDS.len()] {
    FIELDS.map(|(key, _)| key)
}

pub(super) fn apply(entry: Entry<'_>, settings: &mut Settings) -> Result<(), Error> {
    settings.config.streams.clear();
    settings.origins.push(entry.origin("streams", "streams are declared"));
    for item in entry.items() {
        let mut json = Map::new();
        for field in item.table("[[streams]], with a name and subjects")? {
            let (key, kind) = FIELDS[field.place_among(&keys(), "stream")?];
            json.insert(key.to_owned(), read(field, kind)?);
        }
        if !json.contains_key("name") {
            return Err(item.fault("this stream needs a name"));
        }
        let stream: StreamConfig =
            serde_json::from_value(json.into()).map_err(|error| item.fault(error))?;
        settings.origins.push(item.origin("streams", format_args!("stream {:?}:", stream.name)));
        settings.config.streams.push(stream);
    }
    Ok(())
}

fn read(field: Entry<'_>, kind: Kind) -> Result<Value, Error> {
    let limit = |parse: fn(&str) -> Parsed<u128>| {
        let number = match field.scalar()?.trim() {
            "-1" | "0" => return Ok(0.into()),
            text => parse(text).map_err(|cure| field.fault(cure))?,
        };
        i64::try_from(number)
            .map(Value::from)
            .map_err(|_| field.fault("it is too large; leave it out for no limit"))
    };
    Ok(match kind {
        Kind::Text => field.string()?.into(),
        Kind::Choice(words) => match field.string()?.trim().to_ascii_lowercase() {
            word if words.contains(&word.as_str()) => word.into(),
            _ => return Err(field.fault(format_args!("give one of {}", words.join(", ")))),
        },
        Kind::Subjects => field.items().map(subject).collect::<Result<_, _>>()?,
        Kind::Switch => field.switch()?.into(),
        Kind::Count => limit(|text| COUNT.parse(text).map(|count| count as u128))?,
        Kind::Size => limit(|text| SIZE.parse(text).map(|bytes| bytes as u128))?,
        Kind::Time => limit(|text| TIME.parse(text).map(|time| time.as_nanos()))?,
        Kind::Metadata => {
            let mut pairs = Map::new();
            add_metadata(field, "", &mut pairs)?;
            pairs.into()
        }
    })
}

/// The API would take a glob literally, and the stream would record nothing.
fn subject(item: Entry<'_>) -> Result<&str, Error> {
    let text = item.string()?.trim();
    if is_glob(text) {
        let cure = "use only literal segments, * and a final >";
        return Err(item
            .fault(format_args!("{text:?} is a pattern, and streams take NATS subjects; {cure}")));
    }
    Ok(text)
}

/// TOML reads `labelcast.positions` without quotes as a table in a table.
fn add_metadata(
    table: Entry<'_>,
    prefix: &str,
    pairs: &mut Map<String, Value>,
) -> Result<(), Error> {
    for pair in table.table("{ \"labelcast.positions\" = \"on\" }")? {
        let key = format!("{prefix}{}", pair.spelling);
        match pair.value.is_table() {
            true => add_metadata(pair, &format!("{key}."), pairs)?,
            false => drop(pairs.insert(key, pair.string()?.into())),
        }
    }
    Ok(())
}
