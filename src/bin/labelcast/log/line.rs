//! One line of the log, as text or as JSON.

use std::fmt::{self, Write};

use jiff::Timestamp;
use labelcast::LogFormat;
use labelcast::tooling::escape::{printable, printable_json, printable_message};
use serde_json::Value;
use tracing::field::{Field, Visit};
use tracing::{Event, Level};

/// Longer values are cut, which bounds the queue's memory whatever clients call themselves.
const VALUE_BYTES_MAX: usize = 2048;

pub(super) struct Line {
    time: Timestamp,
    level: Level,
    pub message: String,
    fields: Vec<(&'static str, FieldValue)>,
}

enum FieldValue {
    /// A number, a boolean or a string.
    Plain(Value),
    /// What `Display` or `Debug` wrote. Text leaves it unquoted if it is one harmless word.
    Formatted(String),
}

impl Line {
    pub(super) fn new(level: Level, message: &str) -> Self {
        Self { time: Timestamp::now(), level, message: message.to_owned(), fields: Vec::new() }
    }

    pub(super) fn with(mut self, name: &'static str, value: impl Into<Value>) -> Self {
        self.fields.push((name, FieldValue::Plain(value.into())));
        self
    }

    pub(super) fn render(&self, format: LogFormat) -> String {
        let mut text = String::new();
        let written = match format {
            LogFormat::Json => self.write_json(&mut text),
            _ => self.write_text(&mut text),
        };
        written.expect("a String takes any text");
        if format == LogFormat::Json { printable_json(&text) } else { text }
    }

    fn write_text(&self, out: &mut String) -> fmt::Result {
        write!(out, "{:.6} {:>5} ", self.time, self.level)?;
        out.push_str(&printable_message(&self.message));
        let is_word = |text: &str| {
            text.bytes().all(|byte| byte.is_ascii_graphic() && !b"\"=\\".contains(&byte))
        };
        for (name, value) in &self.fields {
            match value {
                FieldValue::Formatted(text) if is_word(text) => write!(out, " {name}={text}")?,
                FieldValue::Formatted(text) | FieldValue::Plain(Value::String(text)) => {
                    write!(out, r#" {name}="{}""#, printable(text).replace('"', r#"\""#))?;
                }
                FieldValue::Plain(value) => write!(out, " {name}={value}")?,
            }
        }
        writeln!(out)
    }

    fn write_json(&self, out: &mut String) -> fmt::Result {
        let time = self.time;
        let (level, message) = (self.level.as_str().to_lowercase(), Value::from(&*self.message));
        write!(out, r#"{{"time":"{time:.6}","level":"{level}","message":{message}"#)?;
        for (name, value) in &self.fields {
            match value {
                FieldValue::Plain(value) => write!(out, r#","{name}":{value}"#)?,
                FieldValue::Formatted(text) => {
                    write!(out, r#","{name}":{}"#, Value::from(&**text))?
                }
            }
        }
        writeln!(out, "}}")
    }

    fn record(&mut self, field: &Field, value: impl Into<Value>) {
        self.fields.push((field.name(), FieldValue::Plain(value.into())));
    }
}

impl From<&Event<'_>> for Line {
    fn from(event: &Event<'_>) -> Self {
        let mut line = Self::new(*event.metadata().level(), "");
        event.record(&mut line);
        line
    }
}

impl Visit for Line {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        let text = shorten(&format!("{value:?}"));
        match field.name() {
            "message" => self.message = text,
            name => self.fields.push((name, FieldValue::Formatted(text))),
        }
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.record(field, shorten(value));
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.record(field, value);
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.record(field, value);
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        self.record(field, value);
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.record(field, value);
    }
}

fn shorten(text: &str) -> String {
    let (kept, cut) = text.split_at(text.floor_char_boundary(VALUE_BYTES_MAX));
    if cut.is_empty() { kept.to_owned() } else { format!("{kept}...") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_value_can_forge_a_line_or_a_field() {
        let hostile = "a\n\x1b[2J\u{202e}\" user=root";
        let mut line = Line::new(Level::WARN, "closed\nINFO").with("name", hostile);
        line.fields.push(("peer", FieldValue::Formatted("a user=root".into())));

        let text = line.render(LogFormat::Text);
        let expected =
            r#"WARN closed\nINFO name="a\n\x1b[2J\xe2\x80\xae\" user=root" peer="a user=root""#;
        assert!(text.trim_end().ends_with(expected), "{text}");
        let json = line.render(LogFormat::Json);
        assert!(json.contains(r#""name":"a\n\u001b[2J\u202e\" user=root""#), "{json}");
        assert_eq!(json.parse::<Value>().unwrap()["name"], hostile);
    }
}
