//! `labelcast why`: asks a server's monitor what becomes of a label.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::time::Duration;

use anyhow::Result;
use labelcast::Label;
use labelcast::tooling::escape::{printable_json, printable_message};
use labelcast::tooling::monitor::{MonitorUrl, encode};
use serde::Deserialize;
use serde_json::Value;

use crate::exit::{BadUsage, OutputFailed};
use crate::monitor::MonitorFlag;

/// The lines of each list, short of `--json`.
const LINES_MAX: usize = 20;
const PAGE_CLIENTS: u64 = 4096;

/// Say whether a label has come, who gets it, and why the other clients do not
///
/// It tells apart a silent feed, a missing link, a label that has not come, a permission, a refused
/// request, a glob in a plain SUB, a typo and a slow client.
#[derive(clap::Args)]
pub struct Args {
    /// One label, without wildcards, such as iex.T.AAPL
    label: Label,

    /// Ask only about the clients with this name, user or connection id
    #[arg(long, value_name = "NAME_OR_CID")]
    client: Option<String>,

    #[command(flatten)]
    monitor: MonitorFlag,

    /// Print the monitor's whole answer
    #[arg(long)]
    json: bool,
}

#[derive(Deserialize)]
struct Answer {
    carried: Option<Carried>,
    reasons: Vec<Reason>,
    num_subscriptions: usize,
    subscriptions: Vec<Subscription>,
    clients: Vec<Client>,
}

#[derive(Deserialize)]
struct Carried {
    feed: String,
    messages: u64,
    age_ms: u64,
}

#[derive(Deserialize)]
struct Reason {
    reason: String,
    text: String,
}

#[derive(Deserialize)]
struct Subscription {
    kind: String,
    name: Option<String>,
    cid: Option<u64>,
    subject: String,
    msgs: u64,
    #[serde(default)]
    tags: BTreeMap<String, Vec<String>>,
}

#[derive(Deserialize)]
struct Client {
    cid: u64,
    name: Option<String>,
    connected: bool,
    receives: bool,
    reasons: Vec<Reason>,
}

pub fn run(args: &Args) -> Result<()> {
    let monitor = args.monitor.url()?;
    if args.label.segments().any(|segment| matches!(segment, "*" | ">")) {
        return Err(BadUsage(format!("{}: give one label, without wildcards", args.label)).into());
    }
    let answer = ask(&monitor, args)?;
    let lines = match args.json {
        true => vec![printable_json(&answer.to_string())],
        false => {
            let lines =
                describe(&args.label, serde_json::from_value(answer)?, args.client.is_some());
            lines.iter().map(|line| printable_message(line)).collect()
        }
    };
    let mut stdout = io::stdout().lock();
    Ok(lines.iter().try_for_each(|line| writeln!(stdout, "{line}")).map_err(OutputFailed)?)
}

/// Joins the pages of clients.
fn ask(monitor: &MonitorUrl, args: &Args) -> Result<Value> {
    let [label, client] =
        [args.label.as_str(), args.client.as_deref().unwrap_or_default()].map(encode);
    let page = |offset: u64| -> Result<Value> {
        monitor.get(&format!(
            "/why?label={label}&client={client}&offset={offset}&limit={PAGE_CLIENTS}"
        ))
    };
    let mut answer = page(0)?;
    let total = answer["total"].as_u64().unwrap_or(0);
    for offset in (0..total).step_by(PAGE_CLIENTS as usize).skip(1) {
        let mut next = page(offset)?;
        for key in ["clients", "subscriptions"] {
            if let (Some(all), Some(more)) = (answer[key].as_array_mut(), next[key].as_array_mut())
            {
                all.append(more);
            }
        }
        answer["limit"] = total.into();
    }
    Ok(answer)
}

fn describe(label: &Label, mut answer: Answer, has_chosen: bool) -> Vec<String> {
    let mut lines = vec![label.to_string()];
    lines.extend(answer.carried.map(|Carried { feed, messages, age_ms }| {
        let age = humantime::format_duration(Duration::from_millis(age_ms));
        format!("  the feed {feed:?} carried it {age} ago; messages in the history: {messages}")
    }));
    lines.extend(answer.reasons.iter().map(|reason| format!("  {}", reason.text)));

    let (count, shown) = (answer.num_subscriptions, answer.subscriptions.iter().take(LINES_MAX));
    let scope = if has_chosen { ", of all clients" } else { "" };
    lines.extend([String::new(), format!("subscriptions that match{scope}: {count}")]);
    let is_withheld =
        |cid| answer.clients.iter().any(|client| Some(client.cid) == cid && !client.receives);
    lines.extend(shown.clone().map(|it| describe_subscription(it, is_withheld(it.cid))));
    let listed = if has_chosen { answer.subscriptions.len() } else { answer.num_subscriptions };
    lines.extend(more(listed.saturating_sub(shown.len())));

    // Those that never asked for the label come last, and those that get it need no word.
    answer.clients.retain(|client| has_chosen || !client.reasons.is_empty());
    answer.clients.sort_by_key(|client| {
        (client.reasons.iter().all(|it| it.reason == "not_subscribed"), !client.connected)
    });
    for client in answer.clients.iter().take(LINES_MAX) {
        let verdict = match (client.receives, client.reasons.is_empty()) {
            _ if !client.connected => "has gone",
            (true, true) => "gets it whenever it comes",
            (true, false) => "may not get all of it",
            (false, _) => "does not get it",
        };
        let who = who("client", Some(client.cid), client.name.as_deref());
        lines.extend([String::new(), format!("{who} {verdict}")]);
        lines.extend(client.reasons.iter().map(|reason| format!("  {}", reason.text)));
    }
    let unseen = answer.clients.len().saturating_sub(LINES_MAX);
    if unseen > 0 {
        lines.extend([
            String::new(),
            format!("{unseen} more clients are not shown; choose one with --client"),
        ]);
    }
    lines
}

fn describe_subscription(subscription: &Subscription, is_withheld: bool) -> String {
    let Subscription { kind, name, cid, subject, msgs, tags } = subscription;
    let patterns = tags.iter().map(|(tag, patterns)| match tag.as_str() {
        "" => patterns.join(" "),
        _ => format!("{} in the tag {tag:?}", patterns.join(" ")),
    });
    let what = if tags.is_empty() { subject.clone() } else { Vec::from_iter(patterns).join(", ") };
    let remark = match kind.as_str() {
        _ if is_withheld => "; a permission withholds it".to_owned(),
        // A response queue's count has the answers to its requests too.
        "client" if tags.is_empty() => format!("; messages so far: {msgs}"),
        _ => String::new(),
    };
    format!("  {}: {what}{remark}", who(kind, *cid, name.as_deref()))
}

fn who(kind: &str, cid: Option<u64>, name: Option<&str>) -> String {
    let parts = [
        Some(kind.to_owned()),
        cid.map(|cid| cid.to_string()),
        name.map(|name| format!("\"{name}\"")),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(" ")
}

fn more(count: usize) -> Option<String> {
    (count > 0).then(|| format!("  and {count} more"))
}
