//! `/healthz`, which says whether to restart the server, and `/readyz`, whether to send it clients.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use serde_json::json;

use super::routes::Response;
use super::stats::Stats;
use crate::supervisor::Phase;

pub(super) fn liveness(stats: &Stats) -> Response {
    respond(panic(stats))
}

pub(super) fn readiness(stats: &Stats) -> Response {
    respond(unreadiness(stats))
}

pub(super) fn unreadiness(stats: &Stats) -> Option<String> {
    if stats.server.is_lame_duck.load(Relaxed) || stats.supervisor.has_reached(Phase::Draining) {
        return panic(stats).or_else(|| Some("the server is stopping".to_owned()));
    }
    let (feeds, now) = (stats.feeds.read(), Instant::now());
    let silent: Vec<_> = feeds.iter().filter(|it| !it.is_live(now)).map(|it| &*it.name).collect();
    (!silent.is_empty()).then(|| format!("these feeds have no live line: {}", silent.join(", ")))
}

/// Not its message, which may quote a client's.
fn panic(stats: &Stats) -> Option<String> {
    stats.supervisor.check().err().map(|panic| format!("thread {} panicked", panic.thread()))
}

fn respond(fault: Option<String>) -> Response {
    match fault {
        None => Response::terse_json("200 OK", &json!({"status": "ok"})),
        Some(error) => Response::terse_json(
            "503 Service Unavailable",
            &json!({"status": "error", "error": error}),
        ),
    }
}
