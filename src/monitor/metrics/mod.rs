//! The counters, as Prometheus reads them.

mod clients;
mod engine;
mod exposition;
mod feeds;

pub(super) use self::exposition::{Exposition, Metric};
use super::stats::Stats;

pub(super) const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

pub(super) fn render(stats: &Stats) -> String {
    let mut out = Exposition::default();
    feeds::write(stats, &mut out);
    engine::write(stats, &mut out);
    clients::write(stats, &mut out);
    super::links::write_metrics(stats, &mut out);
    super::mounts::write_metrics(stats, &mut out);
    super::relays::write_metrics(stats, &mut out);
    super::streams::write_metrics(stats, &mut out);
    out.into_text()
}
