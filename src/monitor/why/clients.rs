//! Why one client would not get a label that has come.

use std::sync::Arc;
use std::time::Duration;

use bytesize::ByteSize;
use serde::Serialize;

use super::Reason;
use super::likeness::{self, Likeness, Written};
use crate::client::{ClientStats, Closed, Refusal};
use crate::error::Error;
use crate::monitor::inquiry::{ClientReach, Selection};
use crate::monitor::{Stats, subsz};
use crate::nats::time::{age, uptime};
use crate::ring::Pace;
use crate::router::{Allowance, SubscriptionView};
use crate::supervisor::lock;

/// The subjects and patterns that are searched for a near miss, of all clients together. The
/// monitor answers nobody else meanwhile.
const TEXTS_MAX: usize = 1 << 17;
const PAGE_SUBSCRIPTIONS_MAX: usize = 4096;
/// A client that keeps up has less than this waiting, unless its buffer is small.
const LAG_BYTES_MIN: usize = 4 << 20;
/// Unless one is asked about, a closed client is news only for so long.
const DEPARTURE_AGE_MAX: Duration = Duration::from_secs(600);
const DEPARTURES_MAX: usize = 3;

#[derive(Serialize)]
pub(super) struct Verdict {
    cid: u64,
    #[serde(skip_serializing_if = "String::is_empty")]
    name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    user: Option<String>,
    connected: bool,
    /// It has a subscription that matches, and may receive the label.
    receives: bool,
    reasons: Vec<Reason>,
}

pub(super) struct Examiner<'a> {
    stats: &'a Stats,
    label: &'a str,
    texts_left: usize,
    /// Those that are still to be searched, which share the texts that are left.
    clients_left: usize,
}

/// The nearest miss among one client's texts, their number, and whether they were all.
struct Search {
    nearest: Option<(Likeness, Reason)>,
    texts: usize,
    is_whole: bool,
}

impl<'a> Examiner<'a> {
    pub(super) fn new(stats: &'a Stats, label: &'a str, clients: &[Option<ClientReach>]) -> Self {
        let clients_left = clients.iter().flatten().filter(|it| it.matches.is_empty()).count();
        Self { stats, label, texts_left: TEXTS_MAX, clients_left }
    }

    pub(super) fn judge(
        &mut self,
        client: &Arc<ClientStats>,
        reach: &ClientReach,
    ) -> Result<Verdict, Error> {
        let ClientReach { is_permitted, matches } = reach;
        let mut reasons = Vec::new();
        if !is_permitted {
            let (user, label) = (client.user.as_deref().unwrap_or_default(), self.label);
            let cure = "change that user's subscribe rules, and reload";
            let text = format!("its user {user:?} has no permission to receive {label}; {cure}");
            reasons.push(Reason { reason: "permission", text });
        }
        if matches.is_empty() {
            reasons.push(self.missing_subscription(client)?);
        } else if *is_permitted {
            reasons.extend(self.slowness(client).into_iter().chain(thinning(matches)));
        }
        Ok(Verdict::new(client, *is_permitted && !matches.is_empty(), reasons))
    }

    fn missing_subscription(&mut self, client: &Arc<ClientStats>) -> Result<Reason, Error> {
        let share = self.texts_left / self.clients_left;
        self.clients_left -= 1;
        let refusals = lock(&client.refusals).clone();
        let refused = refusals.iter().rev().find(|it| {
            it.subject.as_ref().is_some_and(|subject| likeness::covers(subject, self.label))
        });
        if let Some(refusal) = refused {
            return Ok(Reason { reason: "refused", text: self.explain(refusal) });
        }
        let Search { nearest, texts, is_whole } = self.search(client, share)?;
        self.texts_left = self.texts_left.saturating_sub(texts);
        if let Some((_, reason)) = nearest {
            return Ok(reason);
        }
        if let Some(refusal) = refusals.iter().rev().find(|it| it.subject.is_none()) {
            let text = format!("nothing that it has matches, and {}", self.explain(refusal));
            return Ok(Reason { reason: "refused", text });
        }
        let text = match (client.subscriptions.get(), is_whole) {
            (0, _) => "it has no subscription".to_owned(),
            (_, true) => "it has no subscription that matches, or comes close".to_owned(),
            (count, false) => format!(
                "it has no subscription that matches; of its {count} subjects and patterns, {texts} \
                 were searched for a near miss"
            ),
        };
        Ok(Reason { reason: "not_subscribed", text })
    }

    fn explain(&self, refusal: &Refusal) -> String {
        match lock(&self.stats.reloaded).is_some_and(|reload| refusal.time < reload) {
            true => format!(
                "before the last reload its {refusal}; if that is done, have it subscribe again"
            ),
            false => format!("its {refusal}"),
        }
    }

    fn search(&self, client: &Arc<ClientStats>, texts_max: usize) -> Result<Search, Error> {
        let (mut nearest, mut texts, mut start, mut is_whole) = (None, 0, 0, true);
        loop {
            let room = texts_max.saturating_sub(texts);
            let selection = Selection {
                client: Some(Arc::clone(client)),
                label: None,
                subscriptions: start..start + room.min(PAGE_SUBSCRIPTIONS_MAX),
                allowance: Allowance::new(0..room, room, Allowance::BYTES_MAX),
            };
            let listed = subsz::list(self.stats, selection)?;
            for (_, view) in &listed.page {
                let before = texts;
                for written in Written::all_of(view) {
                    texts += 1;
                    let likeness = written.likeness(self.label);
                    if let Some(new) =
                        likeness.filter(|new| nearest.as_ref().is_none_or(|(old, _)| new < old))
                    {
                        nearest = Some((new, written.explain(new, self.label)));
                    }
                }
                is_whole &= texts - before > view.pattern_count;
            }
            start += listed.page.len();
            if listed.page.is_empty() || start >= listed.total {
                return Ok(Search { nearest, texts, is_whole: is_whole && start >= listed.total });
            }
        }
    }

    fn slowness(&self, client: &ClientStats) -> Option<Reason> {
        let (lag, lost, limit) =
            (client.lag_bytes(), client.lost(), self.stats.server.client_buffer);
        let is_stalled = self.stats.fabric.pace(client.slot) == Pace::Stalled && lag > 0;
        let state = match is_stalled || lag >= LAG_BYTES_MIN.min(limit / 4) {
            true => {
                format!("it is slow: {} wait for it to read them, and it", ByteSize(lag as u64))
            }
            false if lost > 0 => "it has been slow: it".to_owned(),
            false => return None,
        };
        let text =
            format!("{state} has lost {lost} messages; have it read faster, or subscribe to less");
        Some(Reason { reason: "slow", text })
    }
}

/// Whether each subscription that matches gets only some of the label's messages, by its own choice.
fn thinning(matches: &[SubscriptionView]) -> Option<Reason> {
    if !matches.iter().all(|it| it.queue_group.is_some() || it.has_interval) {
        return None;
    }
    Some(match &matches.first()?.queue_group {
        Some(group) => Reason {
            reason: "queue_group",
            text: format!("it is in the queue group {group:?}, where one member gets each message"),
        },
        None => Reason {
            reason: "interval",
            text: "it has asked for an interval, and gets only the newest message of each"
                .to_owned(),
        },
    })
}

/// The last connection of each name that this server has closed lately.
pub(super) fn departed(stats: &Stats, named: Option<&str>) -> Vec<Verdict> {
    let mut verdicts = Vec::<Verdict>::new();
    for departure in lock(&stats.departures).iter().rev() {
        let is_news = verdicts.len() < DEPARTURES_MAX && age(departure.time) < DEPARTURE_AGE_MAX;
        if named.is_none() && !is_news {
            break;
        }
        let client = &departure.client;
        let is_repeat = verdicts.iter().any(|it| !it.name.is_empty() && it.name == client.name);
        if is_repeat || named.is_some_and(|name| !client.is_called(name)) {
            continue;
        }
        let is_slow = matches!(departure.reason, Closed::Slow | Closed::Costly);
        let (reason, how) = if is_slow { ("slow", " as slow") } else { ("closed", "") };
        let text =
            format!("it was closed{how} {} ago: {}", uptime(age(departure.time)), departure.cause);
        let reasons = vec![Reason { reason, text }];
        verdicts.push(Verdict { connected: false, ..Verdict::new(client, false, reasons) });
    }
    verdicts
}

impl Verdict {
    fn new(client: &ClientStats, receives: bool, reasons: Vec<Reason>) -> Self {
        Self {
            cid: client.id,
            name: client.name.clone(),
            user: client.user.clone(),
            connected: true,
            receives,
            reasons,
        }
    }
}
