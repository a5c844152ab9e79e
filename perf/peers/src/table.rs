//! Gathers samples, and prints their medians and spreads as Markdown.

use std::fmt;

use labelcast::tooling::load::report::Percentiles;
use labelcast_perf::metric::{Unit, median};

/// Something that is measured, and so a table: its title and its kind.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Metric(pub &'static str, pub Unit);

/// In nanoseconds. It is the part of a report's percentiles that the tables show.
#[derive(Clone, Copy, serde::Serialize, serde::Deserialize)]
pub struct Latency {
    p50: u64,
    p99: u64,
}

impl From<Percentiles> for Latency {
    fn from(Percentiles { p50, p99, .. }: Percentiles) -> Self {
        Self { p50, p99 }
    }
}

/// A table for each metric, with a row for each case and a column for each side.
pub struct Section {
    title: &'static str,
    sides: Vec<&'static str>,
    runs: u32,
    samples: Vec<Sample>,
    /// Why figures differ in kind or are missing: a side, the reason, and the cases it holds for.
    notes: Vec<(&'static str, String, Vec<String>)>,
}

struct Sample {
    metric: Metric,
    case: String,
    side: &'static str,
    value: f64,
}

impl Section {
    /// The first of `sides` is held against the best of those that are not labelcast.
    pub fn new(title: &'static str, sides: Vec<&'static str>, runs: u32) -> Self {
        Self { title, sides, runs, samples: Vec::new(), notes: Vec::new() }
    }

    pub fn record(&mut self, metric: Metric, case: &str, side: &'static str, value: f64) {
        self.samples.push(Sample { metric, case: case.to_owned(), side, value });
    }

    pub fn record_latency(&mut self, case: &str, side: &'static str, latency: &Latency) {
        for (name, value) in [("p50", latency.p50), ("p99", latency.p99)] {
            let metric = Metric("Time from when a message was due", Unit::Nanoseconds);
            self.record(metric, &format!("{case}, {name}"), side, value as f64);
        }
    }

    pub fn note(&mut self, case: &str, side: &'static str, text: &str) {
        match self.notes.iter_mut().find(|note| note.0 == side && note.1 == text) {
            Some((.., cases)) if cases.iter().any(|known| known == case) => {}
            Some((.., cases)) => cases.push(case.to_owned()),
            None => self.notes.push((side, text.to_owned(), vec![case.to_owned()])),
        }
    }

    fn write_row(&self, f: &mut fmt::Formatter<'_>, metric: Metric, case: &str) -> fmt::Result {
        let (unit, mut medians) = (metric.1, Vec::new());
        write!(f, "| {case} |")?;
        for &side in &self.sides {
            let is_wanted =
                |it: &&Sample| it.metric == metric && it.case == case && it.side == side;
            let mut values: Vec<_> =
                self.samples.iter().filter(is_wanted).map(|it| it.value).collect();
            values.sort_by(f64::total_cmp);
            let Some(median) = median(values.iter().copied()) else {
                write!(f, " - |")?;
                continue;
            };
            medians.push((side, median));
            let [median, min, max] =
                [median, values[0], values[values.len() - 1]].map(|it| unit.format(it));
            write!(f, " {median} ({}–{}", bare(&min, &median), bare(&max, &median))?;
            if values.len() != self.runs as usize {
                write!(f, "; {} of {} runs", values.len(), self.runs)?;
            }
            write!(f, ") |")?;
        }
        let ours = medians.iter().find(|(side, _)| *side == self.sides[0]);
        let peers = medians
            .iter()
            .filter(|(side, _)| *side != self.sides[0] && !side.starts_with("labelcast"));
        let leads = peers.filter_map(|(side, theirs)| Some((lead(unit, ours?.1, *theirs), side)));
        match leads.min_by(|a, b| a.0.total_cmp(&b.0)) {
            Some((lead, side)) if lead < 1.0 => writeln!(f, " **{side}, {:.2}x** |", 1.0 / lead),
            Some((lead, _)) => writeln!(f, " {}, {lead:.2}x |", self.sides[0]),
            None => writeln!(f, " - |"),
        }
    }
}

impl fmt::Display for Section {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.samples.is_empty() && self.notes.is_empty() {
            return Ok(());
        }
        writeln!(f, "\n## {}", self.title)?;
        for metric in distinct(self.samples.iter().map(|sample| sample.metric)) {
            writeln!(f, "\n{}:\n\n| | {} | Ahead |", metric.0, self.sides.join(" | "))?;
            writeln!(f, "|{}", " --- |".repeat(self.sides.len() + 2))?;
            let samples = self.samples.iter().filter(|sample| sample.metric == metric);
            for case in distinct(samples.map(|sample| &sample.case)) {
                self.write_row(f, metric, case)?;
            }
        }
        if !self.notes.is_empty() {
            writeln!(f)?;
        }
        let mut notes = self.notes.iter();
        notes.try_for_each(|(side, text, cases)| {
            writeln!(f, "- {side} ({}): {text}.", cases.join("; "))
        })
    }
}

/// How many times better `ours` is.
fn lead(unit: Unit, ours: f64, theirs: f64) -> f64 {
    if unit == Unit::PerSecond { ours / theirs } else { theirs / ours }
}

/// `figure` without its unit, if that is also the unit of `beside`.
fn bare<'a>(figure: &'a str, beside: &str) -> &'a str {
    beside.find(' ').and_then(|space| figure.strip_suffix(&beside[space..])).unwrap_or(figure)
}

/// In the order in which they first come.
fn distinct<T: PartialEq>(items: impl Iterator<Item = T>) -> Vec<T> {
    let mut seen = Vec::new();
    for item in items {
        if !seen.contains(&item) {
            seen.push(item);
        }
    }
    seen
}

#[cfg(test)]
mod tests {
    use super::*;

    fn last_line(unit: Unit, ours: &[f64], theirs: &[f64]) -> String {
        let mut section = Section::new("", vec!["labelcast", "peer"], 3);
        for (side, values) in [("labelcast", ours), ("peer", theirs)] {
            values.iter().for_each(|value| section.record(Metric("", unit), "case", side, *value));
        }
        section.to_string().lines().next_back().unwrap().to_owned()
    }

    #[test]
    fn a_higher_rate_and_a_lower_time_are_ahead() {
        let (ours, theirs) = ([4e3, 900.0, 2e3], [1e3; 3]);
        assert_eq!(
            last_line(Unit::PerSecond, &ours, &theirs),
            "| case | 2.00 k/s (900 /s–4.00) | 1.00 k/s (1.00–1.00) | labelcast, 2.00x |"
        );
        assert!(last_line(Unit::Nanoseconds, &ours, &theirs).ends_with("| **peer, 2.00x** |"));
    }

    #[test]
    fn no_side_is_ahead_of_itself() {
        let mut section = Section::new("", vec!["peer"], 1);
        section.record(Metric("", Unit::PerSecond), "case", "peer", 1.0);
        assert!(section.to_string().ends_with(") | - |\n"));
    }

    #[test]
    fn missing_runs_are_shown() {
        assert_eq!(
            last_line(Unit::Nanoseconds, &[10.0, 20.0], &[]),
            "| case | 15.0 ns (10.0–20.0; 2 of 3 runs) | - | - |"
        );
    }
}
