//! Which answer each path gets.

use serde::Serialize;

use super::query::{BadQuery, Query};
use super::stats::Stats;
use super::{connz, feedz, health, links, metrics, mounts, relays, streams, subsz, varz, why};
use crate::error::Error;
use crate::escape::printable_json;

const TEXT: &str = "text/plain; charset=utf-8";
const JSON: &str = "application/json";

const INDEX: &str = "\
labelcast monitor

/healthz   whether the server is well
/readyz    whether it should get clients: every feed has a live line
/metrics   every counter, for Prometheus
/varz      the server: totals, limits, latency and the trie
/connz     the clients; takes offset, limit, cid, user, client, sort and subs, as in /connz?subs=detail
/subsz     their subscriptions; takes subs, offset, limit, cid and test, as in /subsz?subs=1
/why       who gets a label, and why the others do not; takes label and client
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

/// Why a request gets no page.
#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error(transparent)]
    BadQuery(#[from] BadQuery),
    #[error("give a label, as in /why?label=px.AAPL")]
    NoLabel,
    #[error("{}", subsz::HIDDEN)]
    Hidden,
    /// Not the cause, which may quote a client.
    #[error("the server has stopped")]
    Stopped(#[from] Error),
}

impl Response {
    pub(super) fn text(status: &'static str, body: impl Into<String>) -> Self {
        Self { status, content_type: TEXT, body: body.into() }
    }

    pub(super) fn json(document: &impl Serialize) -> Self {
        let json = serde_json::to_string_pretty(document).expect("every key is a string");
        Self { status: "200 OK", content_type: JSON, body: printable_json(&json) + "\n" }
    }

    pub(super) fn terse_json(status: &'static str, document: &serde_json::Value) -> Self {
        Self { status, content_type: JSON, body: printable_json(&document.to_string()) }
    }
}

/// `target` is a path, with or without a query.
pub(super) fn answer(target: &str, stats: &Stats) -> Response {
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    route(path.trim_end_matches('/'), Query(query), stats).unwrap_or_else(|failure| {
        let status = match failure {
            Failure::BadQuery(_) | Failure::NoLabel => "400 Bad Request",
            Failure::Hidden => "403 Forbidden",
            Failure::Stopped(_) => "503 Service Unavailable",
        };
        Response::text(status, format!("{failure}\n"))
    })
}

fn route(path: &str, query: Query<'_>, stats: &Stats) -> Result<Response, Failure> {
    Ok(match path {
        "" => Response::text("200 OK", INDEX),
        "/healthz" => health::liveness(stats),
        "/readyz" => health::readiness(stats),
        "/metrics" => {
            let body = metrics::render(stats);
            Response { status: "200 OK", content_type: metrics::CONTENT_TYPE, body }
        }
        "/varz" => Response::json(&varz::describe(stats)),
        "/connz" => connz::describe(stats, query)?,
        "/subsz" | "/subscriptionsz" => subsz::describe(stats, query)?,
        "/why" => why::describe(stats, query)?,
        "/feeds" | "/feedz" => feedz::describe(stats, query)?,
        "/links" => links::describe(stats, query)?,
        "/mounts" => mounts::describe(stats, query)?,
        "/relays" => relays::describe(stats, query)?,
        "/streams" => streams::describe(stats, query)?,
        _ => Response::text("404 Not Found", format!("there is no such page\n\n{INDEX}")),
    })
}
