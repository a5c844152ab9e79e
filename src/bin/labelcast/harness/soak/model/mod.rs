//! The model of one client: what it is owed, what it got, and what it was told it lost.

mod subscription;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};

use self::subscription::Subscription;
use super::labels::{Filter, Source};
use super::traffic::{Burst, Gap, Sent};

/// Counts of deliveries, and of the messages in gap notices.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DeliveryCounts {
    pub matched: u64,
    /// Those of them that raced the change which made or ended their match.
    pub raced: u64,
    pub delivered: u64,
    pub slow: u64,
    pub conflated: u64,
    /// Losses beyond the lower bounds in notices that were not exact.
    pub uncounted: u64,
    /// Catch-ups that conflated and dropped nothing, and so had to end on each label's newest.
    pub pure_conflations: u64,
    pub gaps_made: u64,
    pub gaps_reported: u64,
}

impl DeliveryCounts {
    pub fn reported(&self) -> u64 {
        self.slow + self.conflated + self.uncounted
    }

    /// What has neither come nor been reported.
    pub fn outstanding(&self) -> u64 {
        self.matched.saturating_sub(self.delivered + self.reported())
    }

    pub fn plus(self, other: &Self) -> Self {
        Self {
            matched: self.matched + other.matched,
            raced: self.raced + other.raced,
            delivered: self.delivered + other.delivered,
            slow: self.slow + other.slow,
            conflated: self.conflated + other.conflated,
            uncounted: self.uncounted + other.uncounted,
            pure_conflations: self.pure_conflations + other.pure_conflations,
            gaps_made: self.gaps_made + other.gaps_made,
            gaps_reported: self.gaps_reported + other.gaps_reported,
        }
    }
}

#[derive(serde::Deserialize)]
struct Notice<'a> {
    cause: &'a str,
    #[serde(default)]
    messages: u64,
    link: Option<&'a str>,
    feed: Option<&'a str>,
    first: Option<u64>,
    exact: Option<bool>,
}

#[derive(Default)]
pub struct ClientModel {
    pub counts: DeliveryCounts,
    /// Whether it listens for loss.
    hears_gaps: bool,
    conflates: bool,
    /// Its buffer may have filled, and it has not caught up since. No other client may lose anything.
    pub is_behind: bool,
    /// A notice since the last reconciliation gave only a lower bound.
    is_inexact: bool,
    /// Whether a `slow` notice has come since the last burst was sent.
    has_just_lost: bool,
    subscriptions: BTreeMap<u64, Subscription>,
    /// Messages that later ones have passed, and so should have been reported.
    missed: u64,
    /// The counts at the last reconciliation.
    reconciled: DeliveryCounts,
    unreported_gaps: Vec<Gap>,
}

impl ClientModel {
    pub fn new(hears_gaps: bool, conflates: bool) -> Self {
        Self { hears_gaps, conflates, ..Self::default() }
    }

    /// Gives a subscription these patterns at some point between now and [`Self::end_changes`].
    /// With none, it ends.
    pub fn begin_change(&mut self, sid: u64, filters: Vec<Filter>) {
        self.subscriptions.entry(sid).or_default().begin_change(filters);
    }

    pub fn end_changes(&mut self) {
        self.subscriptions.retain(|_, subscription| subscription.end_change());
    }

    pub fn expect(&mut self, burst: &Burst) {
        self.has_just_lost = false;
        for subscription in self.subscriptions.values_mut() {
            self.counts.matched += subscription.expect(&burst.arrivals);
        }
        if self.hears_gaps {
            self.unreported_gaps.extend(&burst.gaps);
            self.counts.gaps_made += burst.gaps.iter().map(|gap| gap.messages).sum::<u64>();
        }
    }

    pub fn deliver(&mut self, sid: u64, sent: Sent) -> Result<()> {
        let Sent { number, label } = sent;
        let subscription = self.subscriptions.get_mut(&sid).with_context(|| {
            format!("message {number} ({label}) came on subscription {sid}, which has ended")
        })?;
        let found = subscription.deliver(sent)?;
        self.counts.delivered += 1;
        self.counts.matched += found.matched;
        self.counts.raced += found.matched;
        self.missed += found.missed;
        if let Some(Sent { number: first, label }) = found.first_missed {
            ensure!(
                self.is_inexact || self.missed <= self.counts.reported(),
                "message {number} came with no notice of {} missing before it, starting at \
                 message {first} ({label})",
                self.missed - self.counts.reported()
            );
        }
        // A client that is behind may be told of its gaps as one sum.
        let is_passed = |gap: &&Gap| gap.source == label.source() && gap.first < number;
        if !self.is_behind
            && let Some(gap) = self.unreported_gaps.iter().find(is_passed)
        {
            bail!("message {number} ({label}) came with no notice of the gap at {}", gap.first);
        }
        Ok(())
    }

    pub fn accept_notice(&mut self, json: &[u8]) -> Result<()> {
        let is_true = serde_json::from_slice(json).is_ok_and(|notice| self.count_notice(&notice));
        let DeliveryCounts { matched, delivered, gaps_made, gaps_reported, .. } = self.counts;
        ensure!(
            is_true && delivered + self.counts.reported() <= matched && gaps_reported <= gaps_made,
            "the notice {} tells of a loss that should not have happened",
            String::from_utf8_lossy(json)
        );
        Ok(())
    }

    /// Returns whether this client could be owed such a notice.
    fn count_notice(&mut self, notice: &Notice<'_>) -> bool {
        let &Notice { cause, messages, link, feed, first, exact } = notice;
        match (cause, feed.and_then(Source::named).zip(first)) {
            ("slow", _) if self.is_behind => {
                self.counts.slow += messages;
                self.is_inexact |= exact == Some(false);
                self.has_just_lost = true;
            }
            ("conflated", _) if self.conflates => self.counts.conflated += messages,
            // The leaf publishes probes, so the hub rightly says that its death may have cost some.
            ("outage", _) if link.map_or(self.is_behind, |link| link == "leaf") => {}
            ("gap", None) if self.is_behind => self.counts.gaps_reported += messages,
            ("gap", Some((source, first))) => {
                let told = Gap { source, first, messages };
                let Some(index) = self.unreported_gaps.iter().position(|gap| *gap == told) else {
                    return false;
                };
                self.unreported_gaps.remove(index);
                self.counts.gaps_reported += messages;
            }
            _ => return false,
        }
        true
    }

    pub fn is_settled(&self) -> bool {
        let is_complete =
            self.counts.outstanding() == 0 || self.is_inexact && self.awaited().is_none();
        is_complete && self.counts.gaps_reported == self.counts.gaps_made
    }

    /// After a lower bound, only later messages can show whether the last ones were lost too.
    pub fn is_undecided(&self) -> bool {
        self.is_inexact && self.has_just_lost
    }

    fn awaited(&self) -> Option<Sent> {
        self.subscriptions.values().find_map(Subscription::awaited)
    }

    /// For a client that is settled, once no more is being sent.
    pub fn reconcile(&mut self) -> Result<()> {
        let has_dropped = self.is_inexact || self.counts.slow > self.reconciled.slow;
        if std::mem::take(&mut self.is_inexact) {
            self.counts.uncounted += self.counts.outstanding();
        }
        let has_conflated = self.counts.conflated > self.reconciled.conflated;
        self.counts.pure_conflations += u64::from(has_conflated && !has_dropped);
        let has_lost_its_last = self.missed < self.counts.reported();
        for subscription in self.subscriptions.values_mut() {
            if has_lost_its_last {
                self.missed += subscription.give_up().missed;
            }
            if let Some(label) = subscription.stale.drain().next().filter(|_| !has_dropped) {
                bail!("conflation left it without the newest message on {label}");
            }
        }
        let (missed, reported) = (self.missed, self.counts.reported());
        ensure!(missed == reported, "{missed} messages never came, but {reported} were reported");
        (self.is_behind, self.reconciled) = (false, self.counts);
        self.unreported_gaps.clear();
        Ok(())
    }

    /// Why it is not settled.
    pub fn shortfall(&self) -> String {
        let DeliveryCounts { matched, delivered, gaps_made, gaps_reported, .. } = self.counts;
        let example =
            self.awaited().map(|Sent { number, label }| format!("; {number} ({label}) is owed"));
        format!(
            "of {matched} messages that matched, {delivered} came and {} were reported lost{}; \
             of {gaps_made} in gaps, {gaps_reported} were reported",
            self.counts.reported(),
            example.unwrap_or_default()
        )
    }
}
