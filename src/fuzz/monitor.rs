//! Requests to the monitor of a server that has three clients.

use std::sync::{Arc, LazyLock};
use std::time::SystemTime;

use serde_json::Value;

use super::node::rings;
use super::wire::cuts;
use crate::client::{ClientStats, ServerInfo};
use crate::monitor::{Stats, respond};
use crate::supervisor::Supervisor;

static STATS: LazyLock<Stats> = LazyLock::new(|| {
    let server = ServerInfo {
        id: "id".into(),
        name: "\"name\"\n".into(),
        cluster: None,
        started: SystemTime::now(),
        address: None,
        websocket_address: None,
        max_connections: 3,
        max_payload: 1,
        max_control_line: 1,
        client_buffer: 1,
        total_buffer: 1,
        has_jetstream: false,
        client_urls: Default::default(),
        auth_required: false.into(),
        tls_required: false.into(),
        is_lame_duck: false.into(),
    };
    let fabric = rings().fabric;
    let routing = crate::router::RoutingTable::small(&fabric, 1, crate::nats::jetstream::HOOKS);
    // There is no control thread, so what needs one gets 503.
    let (inquiries, supervisor) = (crate::mailbox::Mailbox::new(|| {}).0, Supervisor::default());
    supervisor.enter(crate::supervisor::Phase::Stopped);
    let stats = Stats::new(Arc::new(server), &routing, 1, inquiries, supervisor);
    stats.may_show_subscriptions.store(true, std::sync::atomic::Ordering::Relaxed);
    let client = |slot| ClientStats {
        name: "\\\n".into(),
        ..ClientStats::new(u64::from(slot) + 1, crate::net::Peer::Local { pid: 1 }, slot, &fabric)
    };
    stats.clients.lock().unwrap().extend((0..3).map(client).map(|it| (it.id, Arc::new(it))));
    stats
});

/// The response is sound HTTP, with the same status however the request is split. Returns whether
/// that is 200.
pub(super) fn check(request: &[u8]) -> bool {
    let status_of =
        |request| respond(request, &STATS, true).map(|response| check_response(&response));
    let status = status_of(request);
    if let Some(early) = cuts(request.len()).find_map(|cut| status_of(&request[..cut])) {
        assert_eq!(Some(early), status);
    }
    status == Some(200)
}

fn check_response(bytes: &[u8]) -> u16 {
    let mut headers = [httparse::EMPTY_HEADER; 8];
    let mut response = httparse::Response::new(&mut headers);
    let body = &bytes[response.parse(bytes).unwrap().unwrap()..];
    let header = |name| response.headers.iter().find(|it| it.name == name).unwrap().value;
    // That of a HEAD is empty.
    if !body.is_empty() {
        assert_eq!(header("Content-Length"), body.len().to_string().as_bytes());
        if header("Content-Type") == b"application/json" {
            check_page(&serde_json::from_slice(body).unwrap());
        }
    }
    response.code.unwrap()
}

fn check_page(page: &Value) {
    if let Some(connections) = page["connections"].as_array() {
        let [total, offset, limit] = ["total", "offset", "limit"].map(|key| page[key].as_u64());
        let left = total.unwrap().saturating_sub(offset.unwrap());
        assert_eq!(connections.len() as u64, left.min(limit.unwrap()));
    }
}
