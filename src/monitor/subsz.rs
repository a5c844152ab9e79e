//! `/subsz`: what clients subscribe to.

use std::collections::BTreeMap;
use std::ops::{Not, Range};
use std::time::SystemTime;

use serde::Serialize;

use super::inquiry::{Inquiry, Listed, Selection};
use super::listing::Page;
use super::query::{BadQuery, Query};
use super::routes::{Failure, Response};
use super::stats::Stats;
use crate::error::Error;
use crate::nats::time::timestamp_micros;
use crate::router::{Allowance, SubscriptionView};

/// What is said in place of subscriptions.
pub(super) const HIDDEN: &str = "this monitor is not on loopback, and so does not show what clients \
    subscribe to; set monitor_subscriptions if only operators can reach it, and reload";
/// Of each subscription, in one answer.
const PATTERNS_MAX: usize = 1024;

/// What the parameter `subs` asks for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Wanted {
    Subjects,
    Detail,
}

#[derive(Serialize)]
struct Subsz<'a> {
    server_id: &'a str,
    now: String,
    num_subscriptions: u64,
    #[serde(flatten)]
    page: Page,
    #[serde(skip_serializing_if = "Option::is_none")]
    subscriptions_list: Option<Vec<Subscription>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    subscriptions_hidden: Option<&'static str>,
}

#[derive(Serialize)]
pub(super) struct Subscription {
    // As in nats-server.
    pub(super) subject: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    qgroup: Option<String>,
    sid: String,
    msgs: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    max: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cid: Option<u64>,

    // Our own.
    #[serde(skip_serializing_if = "Not::not")]
    detached: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    num_patterns: Option<usize>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    tags: BTreeMap<String, Vec<String>>,
}

pub(super) fn describe(stats: &Stats, query: Query<'_>) -> Result<Response, Failure> {
    let (mut page, label) = (Page::new(query, 0)?, query.label("test")?);
    let is_asked = wanted(query)?.is_some() || label.is_some();
    let mut subscriptions_list = None;
    if is_asked && stats.shows_subscriptions() {
        let allowance = Allowance::new(pattern_range(query)?, usize::MAX, Allowance::BYTES_MAX);
        let id = query.number("cid")?;
        let client = id.and_then(|id| stats.read_client(id));
        let listed = match id.is_some() && client.is_none() {
            true => Listed::default(),
            false => {
                list(stats, Selection { client, label, subscriptions: page.range(), allowance })?
            }
        };
        if listed.bytes_left == 0 && !listed.page.is_empty() {
            page.limit = listed.page.len();
        }
        page.total = listed.total;
        subscriptions_list = Some(listed.into_entries());
    }
    Ok(Response::json(&Subsz {
        server_id: &stats.server.id,
        now: timestamp_micros(SystemTime::now()),
        num_subscriptions: stats.control.patterns.get(),
        page,
        subscriptions_hidden: (is_asked && subscriptions_list.is_none()).then_some(HIDDEN),
        subscriptions_list,
    }))
}

pub(super) fn wanted(query: Query<'_>) -> Result<Option<Wanted>, BadQuery> {
    let (subjects, detail) = (Some(Wanted::Subjects), Some(Wanted::Detail));
    let choices =
        [("detail", detail), ("1", subjects), ("true", subjects), ("0", None), ("false", None)];
    Ok(query.choice("subs", &choices)?.flatten())
}

fn pattern_range(query: Query<'_>) -> Result<Range<usize>, BadQuery> {
    let start = query.number("patterns_offset")?.unwrap_or(0) as usize;
    Ok(start..start.saturating_add(PATTERNS_MAX))
}

pub(super) fn list(stats: &Stats, selection: Selection) -> Result<Listed, Error> {
    stats.inquiries.ask(&stats.supervisor, |done| Inquiry::List { selection, done })
}

impl Listed {
    pub(super) fn into_entries(self) -> Vec<Subscription> {
        self.page.into_iter().map(|(id, view)| Subscription::new(Some(id), view)).collect()
    }
}

impl Subscription {
    pub(super) fn new(cid: Option<u64>, view: SubscriptionView) -> Self {
        Self {
            subject: view.subject,
            qgroup: view.queue_group,
            sid: view.sid,
            msgs: view.messages,
            max: view.limit,
            cid,
            detached: view.is_detached,
            num_patterns: Some(view.pattern_count).filter(|&count| count > 0),
            tags: view.tags.into_iter().collect(),
        }
    }
}
