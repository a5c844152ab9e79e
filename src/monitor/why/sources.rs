//! Why a label may not reach this server at all.

use std::time::{Duration, Instant};

use super::Reason;
use super::sightings::{Carried, Sightings};
use crate::link::stats::LostLink;
use crate::monitor::Stats;
use crate::mount::stats::MountState;
use crate::nats::time::uptime;
use crate::supervisor::lock;

/// `matched` is the most messages that a subscription to just this label has had.
pub(super) fn faults(
    stats: &Stats,
    label: &str,
    sightings: &Sightings,
    matched: u64,
) -> Vec<Reason> {
    let (carried, now, mut reasons) = (sightings.carried.as_ref(), Instant::now(), Vec::new());
    let feeds = stats.feeds.read();
    // Once a feed has carried the label, the others are no suspects.
    let suspects = feeds.iter().filter(|feed| carried.is_none_or(|it| it.feed == feed.name));
    for feed in suspects {
        let (name, silence) = (&feed.name, feed.counters.silence(now));
        let how = match silence {
            None => "it has never had a datagram".to_owned(),
            Some(silence) if !feed.is_live(now) => {
                format!("its last datagram came {} ago", uptime(silence))
            }
            Some(_) => continue,
        };
        let cure = "run labelcast check, and check its sender, its interface and the firewall";
        let text = format!("the feed {name:?} is silent: {how}; {cure}");
        reasons.push(Reason { reason: "feed_silent", text });
    }
    // A mount's feeds have its prefix, and a slash.
    if let Some(Carried { feed, by_link: false, .. }) = carried
        && !feed.contains('/')
        && feeds.iter().all(|it| it.name != *feed)
    {
        let text = format!("a reload has removed the feed {feed:?}; put it back, and reload");
        reasons.push(Reason { reason: "feed_silent", text });
    }
    if carried.is_none_or(|it| it.by_link) {
        reasons.extend(stats.links.lately_lost().into_iter().map(|LostLink { kind, name, time }| {
            let (kind, age) = (kind.name(), uptime(now.saturating_duration_since(time)));
            let text = format!("the link from the {kind} {name:?} ended {age} ago, and it has not dialled again; see its log");
            Reason { reason: "link_missing", text }
        }));
        reasons.extend(lock(&stats.links.dialling).iter().map(|peer| {
            let (kind, url) = (peer.kind, &peer.url);
            let cause = peer.error.as_deref().unwrap_or("it has yet to answer");
            let text = format!("the link to the {kind} {url} is missing: {cause}");
            Reason { reason: "link_missing", text }
        }));
    }
    for mount in lock(&stats.mounts).iter() {
        let (prefix, status) = (&mount.prefix, mount.status());
        if status.state != MountState::Up
            && label.strip_prefix(prefix).is_some_and(|it| it.starts_with('.'))
        {
            let cause = status.error.as_deref().unwrap_or("it has yet to connect");
            reasons.push(Reason {
                reason: "mount_down",
                text: format!("the mount {prefix} is down: {cause}"),
            });
        }
    }
    if carried.is_none() {
        let has_peers = stats.links.count(|_| true) > 0 || !lock(&stats.mounts).is_empty();
        let value_age = stats.values.as_ref().and_then(|values| values.age_of(label.as_bytes()));
        let trace = match value_age {
            Some(age) => Some(format!("its last value is {} old", uptime(age))),
            None => {
                (matched > 0).then(|| format!("a subscription has had {matched} of its messages"))
            }
        };
        let text = absence(sightings, trace, !feeds.is_empty(), has_peers);
        reasons.push(Reason { reason: "not_carried", text });
    }
    reasons
}

/// `trace` shows that the label has come all the same.
fn absence(
    sightings: &Sightings,
    trace: Option<String>,
    has_feeds: bool,
    has_peers: bool,
) -> String {
    let span = humantime::format_duration(Duration::from_millis(sightings.history_ms / 100 * 100));
    let mut text = match (has_feeds, sightings.history_is_whole) {
        (false, _) => "this server reads no feed, and has had the label from no other's".to_owned(),
        (true, true) => {
            format!("the label has never come from a feed, in the {span} since the start")
        }
        (true, false) => {
            format!("no feed has carried the label in the last {span}, which is all of the history")
        }
    };
    if let Some(trace) = trace {
        let how = if sightings.history_is_whole { "from" } else { "earlier or from" };
        return format!("{text}; but it has come {how} a client, since {trace}");
    }
    if has_peers {
        text += "; other servers send only what is wanted here, so ask there too";
    }
    if sightings.similar_labels.is_empty() {
        return text + "; what clients publish is not looked at";
    }
    format!("{text}; these have come: {}", sightings.similar_labels.join(", "))
}
