//! `/mounts`, and the mounts' metrics.

use super::listing::Listing;
use super::metrics::{Exposition, Metric};
use super::query::{BadQuery, Query};
use super::routes::Response;
use super::stats::Stats;
use crate::mount::stats::{MountState, MountStats};
use crate::supervisor::lock;

pub(super) fn describe(stats: &Stats, query: Query<'_>) -> Result<Response, BadQuery> {
    let mounts = lock(&stats.mounts).clone();
    Ok(Response::json(&Listing::new(stats, "mounts", query, &mounts, |mount| &**mount)?))
}

const METRICS: [Metric<MountStats>; 9] = [
    ("mount_up", "1 if it is subscribed.", |it| (it.status().state == MountState::Up).into()),
    ("mount_ring", "1 if it would close a ring.", |it| {
        (it.status().state == MountState::Ring).into()
    }),
    ("mount_subscriptions", "Remainders asked of the sub-broker.", |it| it.subscriptions.get()),
    ("mount_messages_total", "Messages received.", |it| it.messages.get()),
    ("mount_bytes_total", "Bytes of their labels, headers and payloads.", |it| it.bytes.get()),
    ("mount_discarded_total", "Messages over this server's limits.", |it| it.discarded.get()),
    ("mount_notices_total", "Loss notices from the sub-broker.", |it| it.notices.get()),
    ("mount_refusals_total", "Subscriptions that it refused.", |it| it.refusals.get()),
    ("mount_outages_total", "Times that the mount went down.", |it| it.outages.get()),
];

pub(super) fn write_metrics(stats: &Stats, out: &mut Exposition) {
    let mounts = lock(&stats.mounts).clone();
    let rows: Vec<_> = mounts.iter().map(|mount| (mount.prefix.as_str(), &**mount)).collect();
    out.table(&METRICS, "mount", &rows);
}
