//! The page of one client: who it is, what it was refused, and what it subscribes to.

use std::collections::BTreeMap;

use anyhow::Result;
use labelcast::tooling::escape::printable_message;
use labelcast::tooling::monitor::{MonitorUrl, encode};
use ratatui::style::Stylize;
use ratatui::text::Line;
use serde::Deserialize;

use super::cell::{self, Cell};
use super::history::History;
use super::sample::Client;
use super::table::{Column, Table};
use super::view;

const COLUMNS: &[Column] = &[
    Column::text("SUBSCRIPTION", 24, 0),
    Column::text("SID", 3, 4),
    Column::text("QUEUE GROUP", 0, 3),
    Column::number("MATCHES", 8, 2),
    Column::number("MATCHED", 7, 1),
];

/// The answer of `/connz` about it.
#[derive(Deserialize)]
pub struct Opened {
    /// Empty if it has gone.
    connections: Vec<Detail>,
    /// The clients that have the name.
    total: usize,
    subscriptions_hidden: Option<String>,
}

#[derive(Deserialize)]
struct Detail {
    #[serde(flatten)]
    client: Client,
    authorized_user: Option<String>,
    #[serde(default)]
    subscriptions_list_detail: Vec<Subscription>,
    #[serde(default)]
    refusals: Vec<String>,
}

#[derive(Deserialize)]
struct Subscription {
    subject: String,
    sid: String,
    qgroup: Option<String>,
    msgs: u64,
    #[serde(default)]
    tags: BTreeMap<String, Vec<String>>,
}

pub struct ClientPage {
    pub head: Vec<Line<'static>>,
    pub subscriptions: Table,
}

impl Opened {
    /// `client` is a name, a user or an id.
    pub fn read(monitor: &MonitorUrl, client: &str) -> Result<Self> {
        monitor.get(&format!("/connz?subs=detail&limit=1&client={}", encode(client)))
    }
}

impl ClientPage {
    /// `None` unless the last reading has opened a client.
    pub fn new(history: &History, width: usize) -> Option<Self> {
        let opened = history.latest.opened.as_ref()?;
        let mut page = Self {
            head: Vec::new(),
            subscriptions: Table { columns: COLUMNS, rows: Vec::new(), total: 0 },
        };
        let Some(detail) = opened.connections.first() else {
            page.head = vec![Line::default(), "no such client is connected".red().into()];
            return Some(page);
        };
        let before = history
            .previous
            .as_ref()
            .and_then(|sample| sample.opened.as_ref()?.connections.first());
        let before = before.filter(|before| before.client.cid == detail.client.cid);
        let row = view::client_row(history, &detail.client, before.map(|it| &it.client));
        page.head = Table { columns: view::CLIENT_COLUMNS, rows: vec![row], total: 1 }
            .lines(width, usize::MAX);
        let user = detail
            .authorized_user
            .iter()
            .map(|user| ["user ".dim(), cell::name(user)].into_iter().collect());
        let refusals = detail.refusals.iter().map(|text| printable_message(text).red().into());
        let hidden =
            opened.subscriptions_hidden.iter().map(|text| printable_message(text).yellow().into());
        let others = (opened.total > 1).then(|| {
            format!("this is the first of {} such clients; open another by its id", opened.total)
                .yellow()
                .into()
        });
        page.head.extend(others.into_iter().chain(user).chain(refusals).chain(hidden));

        let earlier: BTreeMap<_, _> = before
            .iter()
            .flat_map(|it| &it.subscriptions_list_detail)
            .map(|it| (&it.sid, it))
            .collect();
        let mut subscriptions: Vec<_> = detail.subscriptions_list_detail.iter().collect();
        subscriptions.sort_by_key(|it| (&it.subject, &it.sid));
        let rows = subscriptions
            .into_iter()
            .flat_map(|it| rows(history, it, earlier.get(&it.sid).copied()));
        page.subscriptions.rows = rows.collect();
        if opened.subscriptions_hidden.is_none() {
            page.subscriptions.total =
                page.subscriptions.rows.len().max(detail.client.subscriptions as usize);
        }
        Some(page)
    }
}

/// Its own, and one for each tagged pattern.
fn rows(
    history: &History,
    subscription: &Subscription,
    before: Option<&Subscription>,
) -> Vec<Vec<Cell>> {
    let Subscription { subject, sid, qgroup, msgs, tags } = subscription;
    let own = vec![
        printable_message(subject).into(),
        cell::name(sid),
        cell::name(qgroup.as_deref().unwrap_or_default()),
        cell::rate(history.trend(subscription, before, |it| it.msgs)),
        if *msgs == 0 { cell::count(0).yellow() } else { cell::count(*msgs) },
    ];
    let tagged = tags.iter().flat_map(|(tag, patterns)| {
        patterns.iter().map(move |pattern| {
            let mut row = vec![Cell::default(); COLUMNS.len()];
            row[0] = printable_message(&format!("  {tag}: {pattern}")).cyan();
            row
        })
    });
    [own].into_iter().chain(tagged).collect()
}
