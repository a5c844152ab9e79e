//! Metrics for the few clients that are in most trouble, so that series do not grow with clients.

use std::cmp::Reverse;

use super::exposition::{Exposition, Family};
use crate::client::ClientStats;
use crate::monitor::stats::Stats;

const CLIENTS_MAX: usize = 10;

/// A client, with its lag in bytes and its lost messages as they were when it was ranked.
type Laggard<'a> = (&'a ClientStats, u64, u64);

pub(super) fn write(stats: &Stats, out: &mut Exposition) {
    let clients = stats.read_clients();
    let mut troubled: Vec<_> = clients
        .iter()
        .map(|client| (&**client, client.lag_bytes() as u64, client.lost()))
        .filter(|&(_, lag_bytes, lost)| lag_bytes > 0 || lost > 0)
        .collect();
    troubled.sort_by_key(|&(_, lag_bytes, lost)| Reverse((lag_bytes, lost)));
    troubled.truncate(CLIENTS_MAX);

    let lag_bytes_max = troubled.first().map_or(0, |&(_, lag_bytes, _)| lag_bytes);
    out.gauge("client_lag_max_bytes", "The largest backlog.").sample(&[], lag_bytes_max);
    let sample = |mut family: Family<'_>, value: fn(&Laggard<'_>) -> u64| {
        for laggard @ (client, ..) in &troubled {
            family
                .sample(&[("cid", &client.id.to_string()), ("name", &client.name)], value(laggard));
        }
    };
    let family = out.gauge("client_lag_bytes", "Backlogs of the clients that lag most.");
    sample(family, |&(_, lag_bytes, _)| lag_bytes);
    let family = out.counter("client_deliveries_total", "Deliveries to those clients.");
    sample(family, |(client, ..)| client.delivered());
    let family = out.counter("client_deliveries_lost_total", "Deliveries that they lost.");
    sample(family, |&(.., lost)| lost);

    let mut costly: Vec<_> = clients.iter().map(|it| (it, it.cost_thousandths.get())).collect();
    costly.retain(|&(_, cost)| cost > 0);
    costly.sort_by_key(|&(_, cost)| Reverse(cost));
    let help = "Matches for each routed message, of the clients that cost most.";
    let mut family = out.gauge("client_cost", help);
    for (client, _) in costly.into_iter().take(CLIENTS_MAX) {
        family.sample(&[("cid", &client.id.to_string()), ("name", &client.name)], client.cost());
    }
}
