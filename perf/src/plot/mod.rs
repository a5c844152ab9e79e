//! Draws results as SVG, in tones that can be read on a light page and on a dark one.

mod chart;

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use labelcast::tooling::load::report::Curve;
use labelcast::tooling::load::workload::Preset;
use labelcast_perf::metric::{MESSAGES_BY_CPU, median};

use self::chart::{Axis, Panel, Plot, Point};
use crate::choice::name_of;
use crate::record::{self, Record};
use crate::side::Side;
use crate::sweep::Sweep;

/// Draws each plot that `records` have the figures for.
pub fn draw(records: &[Record], directory: &Path) -> Result<()> {
    let plots = [("throughput.svg", throughput(records)), ("latency.svg", latency(records))];
    let plots: Vec<_> = plots.into_iter().filter(|(_, plot)| !plot.is_empty()).collect();
    ensure!(!plots.is_empty(), "there is nothing to plot; run subscriptions or stalled");
    fs::create_dir_all(directory).with_context(|| format!("cannot make {directory:?}"))?;
    for (name, plot) in plots {
        let path = directory.join(name);
        fs::write(&path, plot.to_svg()?).with_context(|| format!("cannot write {path:?}"))?;
        eprintln!("perf: drew {}", path.display());
    }
    Ok(())
}

fn throughput(records: &[Record]) -> Plot {
    // Of two measurements of one point, the later stands.
    let mut points = BTreeMap::new();
    for figure in record::figures(records) {
        let count = figure.case.point.as_ref().map(|it| it.replace(',', "").parse::<u32>());
        if figure.case.workload == name_of(Sweep::Subscriptions)
            && figure.metric == MESSAGES_BY_CPU.key
            && let Some(Ok(count)) = count
        {
            let point = Point { x: count.into(), y: figure.median, spread: figure.min..figure.max };
            points.insert((figure.side, count), point);
        }
    }
    let mut panel = Panel::new("Messages for each second of the server's CPU time");
    for ((side, _), point) in points {
        panel.lines.entry(side).or_default().push(point);
    }
    let label = |count| short(count, &["", " k", " M"]);
    Plot {
        panels: vec![panel],
        x: Axis { title: "subscriptions", label },
        y: Axis { title: "messages a second", label },
    }
}

fn latency(records: &[Record]) -> Plot {
    let panels = [(Preset::Calm, "Every client reads"), (Preset::Stalled, "50 more never read")];
    let panels = panels.map(|(preset, title)| {
        let mut runs = BTreeMap::<Side, Vec<&Curve>>::new();
        for record in records {
            if let Record::Curve { case, side, percentiles_ns } = record
                && case.workload == preset.to_string()
            {
                runs.entry(*side).or_default().push(percentiles_ns);
            }
        }
        let lines = runs.into_iter().map(|(side, runs)| (side, median_curve(&runs))).collect();
        Panel { lines, ..Panel::new(title) }
    });
    let percentile = |one_in: f64| ((1e4 - 1e4 / one_in).round() / 100.0).to_string();
    Plot {
        panels: panels.into_iter().filter(|panel| !panel.lines.is_empty()).collect(),
        x: Axis { title: "percentile", label: percentile },
        y: Axis {
            title: "healthy clients' latency",
            label: |nanoseconds| short(nanoseconds, &[" ns", " µs", " ms", " s"]),
        },
    }
}

/// A percentile's place is one over the share of deliveries that were later still.
fn median_curve(runs: &[&Curve]) -> Vec<Point> {
    let point = |(index, &(percentile, _)): (usize, &(f64, u64))| {
        let values = || runs.iter().map(|run| run[index].1 as f64);
        let spread = values().reduce(f64::min)?..values().reduce(f64::max)?;
        Some(Point { x: 100.0 / (100.0 - percentile), y: median(values())?, spread })
    };
    runs[0].iter().enumerate().filter_map(point).collect()
}

/// A round number, in whichever of `units`, a thousand apart, suits.
fn short(value: f64, units: &[&str]) -> String {
    let step = ((value.round().log10() + 1e-9) as usize / 3).min(units.len() - 1);
    format!("{:.0}{}", value / 1000f64.powi(step as i32), units[step])
}
