//! `/mounts`, and the mounts' metrics.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use serde::Serialize;

use super::metrics::Exposition;
use super::query::{BadQuery, Page, Query};
use super::stats::Stats;
use super::time::timestamp;
use crate::counter::Counter;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum MountState {
    /// Its first attempt is under way.
    #[default]
    Connecting,
    Up,
    Down,
    /// It is kept down, since it would close a ring.
    Ring,
}

#[derive(Clone, Default, Serialize)]
struct Status {
    state: MountState,
    since: String,
    exact: bool,
    error: Option<String>,
}

#[derive(Default)]
pub(crate) struct MountStats {
    prefix: String,
    /// Without credentials.
    url: String,
    status: Mutex<Status>,
    /// The remainders that the sub-broker has answered for.
    pub(crate) subscriptions: Counter,
    pub(crate) messages: Counter,
    pub(crate) bytes: Counter,
    pub(crate) discarded: Counter,
    pub(crate) notices: Counter,
    pub(crate) refusals: Counter,
    pub(crate) outages: Counter,
}

impl MountStats {
    pub(crate) fn new(prefix: String, url: String) -> Self {
        let status = Mutex::new(Status { since: now(), ..Status::default() });
        Self { prefix, url, status, ..Self::default() }
    }

    pub(crate) fn set_up(&self, exact: bool) {
        *self.status() = Status { state: MountState::Up, since: now(), exact, error: None };
    }

    /// Returns whether the reason is news.
    pub(crate) fn set_failed(&self, state: MountState, why: &str) -> bool {
        self.subscriptions.set(0);
        let mut status = self.status();
        if status.state != state {
            (status.state, status.since, status.exact) = (state, now(), false);
        }
        status.error.replace(why.to_owned()).is_none_or(|before| before != why)
    }

    fn status(&self) -> MutexGuard<'_, Status> {
        self.status.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Serialize)]
pub(super) struct Mountz<'a> {
    server_id: &'a str,
    now: String,
    num_mounts: usize,
    #[serde(flatten)]
    page: Page,
    mounts: Vec<Mount>,
}

#[derive(Serialize)]
struct Mount {
    prefix: String,
    url: String,
    #[serde(flatten)]
    status: Status,
    subscriptions: u64,
    messages: u64,
    bytes: u64,
    discarded: u64,
    notices: u64,
    refusals: u64,
    outages: u64,
}

pub(super) fn describe<'a>(stats: &'a Stats, query: Query<'_>) -> Result<Mountz<'a>, BadQuery> {
    let mounts = read(stats);
    let page = Page::new(query, mounts.len())?;
    let entry = |mount: &Arc<MountStats>| Mount {
        prefix: mount.prefix.clone(),
        url: mount.url.clone(),
        status: mount.status().clone(),
        subscriptions: mount.subscriptions.get(),
        messages: mount.messages.get(),
        bytes: mount.bytes.get(),
        discarded: mount.discarded.get(),
        notices: mount.notices.get(),
        refusals: mount.refusals.get(),
        outages: mount.outages.get(),
    };
    let mounts: Vec<_> = page.of(&mounts).map(entry).collect();
    Ok(Mountz { server_id: &stats.server.id, now: now(), num_mounts: mounts.len(), page, mounts })
}

type Metric = (&'static str, &'static str, fn(&MountStats) -> u64);

const METRICS: [Metric; 9] = [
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
    let mounts = read(stats);
    for (name, help, value) in METRICS.into_iter().filter(|_| !mounts.is_empty()) {
        let is_counter = name.ends_with("_total");
        let mut family = if is_counter { out.counter(name, help) } else { out.gauge(name, help) };
        mounts.iter().for_each(|mount| family.sample(&[("mount", &mount.prefix)], value(mount)));
    }
}

fn read(stats: &Stats) -> Vec<Arc<MountStats>> {
    stats.mounts.lock().unwrap_or_else(PoisonError::into_inner).clone()
}

fn now() -> String {
    timestamp(SystemTime::now())
}
