//! Which answer each path gets.

use serde::Serialize;
use serde_json::json;

use super::query::{BadQuery, Query};
use super::stats::Stats;
use super::{connz, feedz, links, metrics, mounts, relays, streams, varz};
use crate::escape::printable_json;

const TEXT: &str = "text/plain; charset=utf-8";
const JSON: &str = "application/json";

const INDEX: &str = "\
labelcast monitor

/healthz   whether the server is well
/metrics   every counter, for Prometheus
/varz      the server: totals, limits, latency and the trie
/connz     the clients; takes offset, limit, cid, user and sort, as in /connz?sort=pending&limit=10
/feeds     the feeds; takes offset and limit
/links     the routes and leaf links; takes offset, limit and kind, as in /links?kind=leaf
/mounts    the mounts; takes offset and limit
/relays    the relays; takes offset and limit
/streams   the streams; takes offset and limit
";

pub(super) struct Response {
    pub status: &'static str,
    pub content_type: &'static str,
    pub body: String,
}

impl Response {
    pub(super) fn text(status: &'static str, body: impl Into<String>) -> Self {
        Self { status, content_type: TEXT, body: body.into() }
    }

    pub(super) fn json(document: &impl Serialize) -> Self {
        let json = serde_json::to_string_pretty(document).expect("every key is a string");
        Self { status: "200 OK", content_type: JSON, body: printable_json(&json) + "\n" }
    }
}

/// `target` is a path, with or without a query.
pub(super) fn answer(target: &str, stats: &Stats) -> Response {
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    route(path.trim_end_matches('/'), Query(query), stats)
        .unwrap_or_else(|error| Response::text("400 Bad Request", format!("{error}\n")))
}

fn route(path: &str, query: Query<'_>, stats: &Stats) -> Result<Response, BadQuery> {
    Ok(match path {
        "" => Response::text("200 OK", INDEX),
        "/healthz" => health(stats),
        "/metrics" => {
            let body = metrics::render(stats);
            Response { status: "200 OK", content_type: metrics::CONTENT_TYPE, body }
        }
        "/varz" => Response::json(&varz::describe(stats)),
        "/connz" => connz::describe(stats, query)?,
        "/feeds" | "/feedz" => feedz::describe(stats, query)?,
        "/links" => links::describe(stats, query)?,
        "/mounts" => mounts::describe(stats, query)?,
        "/relays" => relays::describe(stats, query)?,
        "/streams" => streams::describe(stats, query)?,
        _ => Response::text("404 Not Found", format!("there is no such page\n\n{INDEX}")),
    })
}

fn health(stats: &Stats) -> Response {
    let (status, body) = match stats.supervisor.check() {
        Ok(()) => ("200 OK", json!({"status": "ok"})),
        // Not its message, which may quote a client's.
        Err(panic) => (
            "503 Service Unavailable",
            json!({"status": "error", "error": format!("thread {} panicked", panic.thread())}),
        ),
    };
    Response { status, content_type: JSON, body: body.to_string() }
}
