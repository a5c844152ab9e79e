//! `/why`: whether a label has come, who would get it, and why the others would not.

mod clients;
mod likeness;
mod sightings;
mod sources;

use std::time::SystemTime;

use serde::Serialize;

use self::clients::Verdict;
use self::sightings::Sightings;
use super::inquiry::Inquiry;
use super::listing::Page;
use super::query::Query;
use super::routes::{Failure, Response};
use super::stats::Stats;
use super::subsz::Subscription;
use crate::label::Pattern;
use crate::nats::time::timestamp_micros;
use crate::router::{SubscriptionView, TargetKind};
use crate::supervisor::lock;

#[derive(Serialize)]
struct Why<'a> {
    server_id: &'a str,
    now: String,
    label: &'a str,
    #[serde(flatten)]
    sightings: Sightings,
    /// Those that hold for every client.
    reasons: Vec<Reason>,
    num_subscriptions: usize,
    subscriptions: Vec<Match>,
    /// Of the connected clients.
    #[serde(flatten)]
    page: Page,
    clients: Vec<Verdict>,
}

#[derive(Serialize)]
struct Reason {
    reason: &'static str,
    /// The cause, and its cure.
    text: String,
}

#[derive(Serialize)]
struct Match {
    kind: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<String>,
    #[serde(flatten)]
    subscription: Subscription,
}

pub(super) fn describe(stats: &Stats, query: Query<'_>) -> Result<Response, Failure> {
    if !stats.shows_subscriptions() {
        return Err(Failure::Hidden);
    }
    let label = &query.label("label")?.ok_or(Failure::NoLabel)?;
    let named = query.text("client");
    let mut connected = stats.read_clients();
    connected.retain(|client| named.as_ref().is_none_or(|name| client.is_called(name)));
    let page = Page::new(query, connected.len())?;
    let connected: Vec<_> = connected.into_iter().skip(page.offset).take(page.limit).collect();
    let inquiry = |done| Inquiry::Reach { label: label.clone(), clients: connected.clone(), done };
    let reach = stats.inquiries.ask(&stats.supervisor, inquiry)?;

    let views = reach.clients.iter().flatten().flat_map(|client| &client.matches);
    let matched = views
        .filter(|it| it.subject == *label && it.pattern_count == 0)
        .map(|it| it.messages)
        .max();
    let (mut verdicts, mut subscriptions) = (Vec::new(), Vec::new());
    let mut examiner = clients::Examiner::new(stats, label, &reach.clients);
    for (client, reach) in connected.iter().zip(reach.clients) {
        let Some(reach) = reach else { continue };
        verdicts.push(examiner.judge(client, &reach)?);
        let name = || Some(client.name.clone()).filter(|name| !name.is_empty());
        let own = reach.matches.into_iter();
        subscriptions
            .extend(own.map(|view| Match::new("client", name(), Some(client.id), view, label)));
    }
    let is_first_page = page.offset == 0;
    if is_first_page {
        verdicts.extend(clients::departed(stats, named.as_deref()));
    }
    for (link, view) in reach.others.into_iter().filter(|_| is_first_page) {
        let relay = lock(&stats.relays).iter().find(|it| it.slot == view.slot).cloned();
        let (kind, name) = match (view.kind, relay) {
            (TargetKind::Link, _) => ("link", link),
            (TargetKind::Recorder, _) => ("stream", None),
            (_, Some(relay)) => ("relay", Some(relay.name.clone())),
            _ => ("subscriber", None),
        };
        subscriptions.push(Match::new(kind, name, None, view, label));
    }

    let sightings = Sightings::search(stats, label);
    let mut reasons = sources::faults(stats, label, &sightings, matched.unwrap_or(0));
    if let Some(name) = named.filter(|_| page.total == 0) {
        let text = format!("no client has the name, user or cid {name:?}; see /connz and the log");
        reasons.push(Reason { reason: "not_connected", text });
    }
    Ok(Response::json(&Why {
        server_id: &stats.server.id,
        now: timestamp_micros(SystemTime::now()),
        label,
        sightings,
        reasons,
        num_subscriptions: reach.matches,
        subscriptions,
        page,
        clients: verdicts,
    }))
}

impl Match {
    /// Of its tagged patterns, it keeps those that match.
    fn new(
        kind: &'static str,
        name: Option<String>,
        cid: Option<u64>,
        mut view: SubscriptionView,
        label: &str,
    ) -> Self {
        view.tags.retain_mut(|(_, texts)| {
            texts.retain(|text| Pattern::parse(text).is_ok_and(|it| it.matches(label)));
            !texts.is_empty()
        });
        Self { kind, name, subscription: Subscription::new(cid, view) }
    }
}
