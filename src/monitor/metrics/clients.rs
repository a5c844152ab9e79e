//! Metrics for the few clients that are in most trouble, so that series do not grow with clients.

use std::cmp::Reverse;

use super::exposition::Exposition;
use crate::monitor::stats::Stats;

const CLIENTS_MAX: usize = 10;

struct Laggard<'a> {
    id: String,
    name: &'a str,
    lag_bytes: usize,
    lost: u64,
    delivered: u64,
}

impl Laggard<'_> {
    fn labels(&self) -> [(&str, &str); 2] {
        [("cid", &self.id), ("name", self.name)]
    }
}

pub(super) fn write(stats: &Stats, out: &mut Exposition) {
    let clients = stats.read_clients();
    let mut troubled: Vec<_> = clients
        .iter()
        .map(|client| (client, client.lag_bytes(), client.lost()))
        .filter(|&(_, lag_bytes, lost)| lag_bytes > 0 || lost > 0)
        .collect();
    troubled.sort_by_key(|&(_, lag_bytes, lost)| Reverse((lag_bytes, lost)));
    troubled.truncate(CLIENTS_MAX);
    let laggards: Vec<_> = troubled
        .into_iter()
        .map(|(client, lag_bytes, lost)| Laggard {
            id: client.id.to_string(),
            name: &client.name,
            lag_bytes,
            lost,
            delivered: client.traffic.delivered.get(),
        })
        .collect();

    let lag_bytes_max = laggards.first().map_or(0, |client| client.lag_bytes);
    out.gauge("client_lag_max_bytes", "The largest backlog.").sample(&[], lag_bytes_max);
    let mut family = out.gauge("client_lag_bytes", "Backlogs of the clients that lag most.");
    laggards.iter().for_each(|client| family.sample(&client.labels(), client.lag_bytes));
    let mut family = out.counter("client_deliveries_total", "Deliveries to those clients.");
    laggards.iter().for_each(|client| family.sample(&client.labels(), client.delivered));
    let mut family = out.counter("client_deliveries_lost_total", "Deliveries that they lost.");
    laggards.iter().for_each(|client| family.sample(&client.labels(), client.lost));
}
