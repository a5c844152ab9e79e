//! Prometheus's text format. The `prometheus-client` crate cannot write summaries.

use std::fmt::{self, Display};

use crate::escape::printable_message;

const PREFIX: &str = "labelcast_";

/// A name, a description, and how to read the value.
pub(in crate::monitor) type Metric<T> = (&'static str, &'static str, fn(&T) -> u64);

#[derive(Default)]
pub(in crate::monitor) struct Exposition {
    text: String,
}

/// A metric whose description has been written, and whose samples follow.
pub(in crate::monitor) struct Family<'a> {
    text: &'a mut String,
    name: &'a str,
}

impl Exposition {
    pub(in crate::monitor) fn counter<'a>(&'a mut self, name: &'a str, help: &str) -> Family<'a> {
        self.describe("counter", name, help)
    }

    pub(in crate::monitor) fn gauge<'a>(&'a mut self, name: &'a str, help: &str) -> Family<'a> {
        self.describe("gauge", name, help)
    }

    pub(in crate::monitor) fn summary<'a>(&'a mut self, name: &'a str, help: &str) -> Family<'a> {
        self.describe("summary", name, help)
    }

    /// Samples each metric for each row. A name that ends in `_total` is a counter.
    pub(in crate::monitor) fn table<T>(
        &mut self,
        metrics: &[Metric<T>],
        label: &str,
        rows: &[(&str, &T)],
    ) {
        for (name, help, value) in metrics.iter().filter(|_| !rows.is_empty()) {
            let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
            let mut family = self.describe(kind, name, help);
            rows.iter().for_each(|(text, row)| family.sample(&[(label, text)], value(row)));
        }
    }

    pub(in crate::monitor) fn into_text(self) -> String {
        self.text
    }

    fn describe<'a>(&'a mut self, kind: &str, name: &'a str, help: &str) -> Family<'a> {
        self.text += &format!("# HELP {PREFIX}{name} {help}\n# TYPE {PREFIX}{name} {kind}\n");
        Family { text: &mut self.text, name }
    }
}

impl Family<'_> {
    pub(in crate::monitor) fn sample(&mut self, labels: &[(&str, &str)], value: impl Display) {
        self.text.extend([PREFIX, self.name]);
        for (index, (label, text)) in labels.iter().enumerate() {
            // The format itself has no escape for a control other than a line feed.
            let text = printable_message(text).replace('\\', r"\\").replace('"', r#"\""#);
            self.text.extend([if index == 0 { "{" } else { "," }, label, "=\"", &text, "\""]);
        }
        let close = if labels.is_empty() { "" } else { "}" };
        self.text.extend([close, " ", &value.to_string(), "\n"]);
    }

    /// Ends a summary.
    pub(in crate::monitor) fn totals(self, sum: Seconds, count: u64) {
        let name = self.name;
        *self.text += &format!("{PREFIX}{name}_sum {sum}\n{PREFIX}{name}_count {count}\n");
    }
}

pub(in crate::monitor) struct Seconds(pub f64);

impl Seconds {
    pub(in crate::monitor) fn from_nanos(nanos: u64) -> Self {
        Self(nanos as f64 / 1e9)
    }
}

impl Display for Seconds {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0 == f64::INFINITY { formatter.write_str("+Inf") } else { self.0.fmt(formatter) }
    }
}
