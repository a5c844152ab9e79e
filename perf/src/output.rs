//! Prints results, as text or as JSON.

use std::io::{self, Write};

use crate::record::{self, Case, Conditions, Failure, Figure, Record};
use crate::testbed::Placement;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Output {
    Text,
    Json,
}

impl Output {
    /// A workload's records must come together.
    pub fn print(self, records: &[Record]) -> io::Result<()> {
        let out = &mut io::stdout().lock();
        if self == Self::Json {
            return records
                .iter()
                .try_for_each(|it| writeln!(out, "{}", serde_json::to_string(it)?));
        }
        for group in records.chunk_by(|a, b| a.workload() == b.workload()) {
            if let Some(workload) = group[0].workload() {
                print_table(out, workload, &record::figures(group).collect::<Vec<_>>())?;
            }
            group.iter().try_for_each(|record| print_note(out, record))?;
        }
        Ok(())
    }
}

fn print_table(out: &mut impl Write, workload: &str, figures: &[&Figure]) -> io::Result<()> {
    let has_calm = figures.iter().any(|figure| figure.ratio_to_own_calm.is_some());
    let points = figures.iter().filter_map(|figure| figure.case.point.as_ref());
    let point_width = points.map(|point| point.len() + 2).max().unwrap_or(0);
    let row = |name: &str, cells: [String; 7]| {
        let [median, min, max, runs, nats, floor, calm] = cells;
        let (last, width) = (if has_calm { calm } else { floor }, 18 + point_width);
        format!("{name:width$}{median:>11}{min:>11}{max:>11}{runs:>6}{nats:>10}{last:>10}")
    };
    let heading = ["median", "min", "max", "runs", "x nats", "x floor", "x calm"].map(String::from);
    writeln!(out, "\n{}", row(workload, heading))?;

    // A sweep comes point by point, and reads better metric by metric.
    let mut sorted = figures.to_vec();
    sorted.sort_by_key(|figure| figures.iter().position(|first| first.metric == figure.metric));
    for of_metric in sorted.chunk_by(|a, b| a.metric == b.metric) {
        writeln!(out, "  {}", of_metric[0].title)?;
        for of_point in of_metric.chunk_by(|a, b| a.case == b.case) {
            let mut point = of_point[0].case.point.as_deref();
            for figure in of_point {
                let point = point.take().unwrap_or_default();
                let name = format!("    {point:point_width$}{}", figure.side);
                writeln!(out, "{}", row(&name, cells(figure)))?;
            }
        }
    }
    Ok(())
}

fn cells(figure: &Figure) -> [String; 7] {
    [
        figure.unit.format(figure.median),
        figure.unit.format(figure.min),
        figure.unit.format(figure.max),
        figure.samples.len().to_string(),
        format_ratio(figure.ratio_to_nats),
        format_ratio(figure.ratio_to_floor),
        format_ratio(figure.ratio_to_own_calm),
    ]
}

fn print_note(out: &mut impl Write, record: &Record) -> io::Result<()> {
    let at = |case: &Case| case.point.as_ref().map_or(String::new(), |it| format!("at {it}, "));
    match record {
        Record::Figure(_) | Record::Curve { .. } => Ok(()),
        Record::Conditions(conditions) => print_conditions(out, conditions),
        Record::NatsSettings { case, settings } => {
            writeln!(out, "  {}nats ran with {}", at(case), format_settings(settings))
        }
        Record::Remark { case, text } => writeln!(out, "  {}{text}", at(case)),
        Record::Failure(Failure { case, side, placement, trial_of, cause }) => {
            let occasion = match (trial_of, placement) {
                (Some(settings), _) => &format!("in a trial of {}", format_settings(settings)),
                (None, Placement::OneCore) => "on one core",
                (None, Placement::CoreEach) => "with a core each",
                (None, Placement::FreeCore) => "with a core free",
            };
            writeln!(out, "  {}{side} FAILED {occasion}: {cause}", at(case))
        }
    }
}

fn print_conditions(out: &mut impl Write, conditions: &Conditions) -> io::Result<()> {
    let Conditions { multicast, peer, runs, server_core, generator_core, hardware } = conditions;
    let feed = match multicast {
        true => "multicast, in a network namespace of its own",
        false => "unicast to 127.0.0.1, for want of a network namespace",
    };
    let second_core = match generator_core {
        Some(core) => format!("with a core each, the generator on {core}"),
        None => "with no second core, latency and the wall clock are left out".to_owned(),
    };
    writeln!(out, "hardware  {hardware}")?;
    writeln!(out, "cores     the server on {server_core}; {second_core}")?;
    writeln!(out, "feed      {feed}")?;
    writeln!(out, "peer      {}", peer.as_deref().unwrap_or("none"))?;
    writeln!(out, "runs      {runs} of each side")
}

fn format_ratio(ratio: Option<f64>) -> String {
    match ratio {
        None => "-".to_owned(),
        Some(ratio) if ratio < 0.001 => format!("{ratio:.1e}"),
        Some(ratio) if ratio < 0.1 => format!("{ratio:.4}"),
        Some(ratio) if ratio < 100.0 => format!("{ratio:.2}"),
        Some(ratio) => format!("{ratio:.0}"),
    }
}

fn format_settings(settings: &[String]) -> String {
    if settings.is_empty() { "its defaults".to_owned() } else { settings.join(" and ") }
}
