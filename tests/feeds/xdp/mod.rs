//! `io=xdp`, on pairs of veth interfaces.

mod changes;
mod damage;
mod drops;
mod kernel;
mod order;
mod reading;
mod refusals;
mod vlans;
mod wire;

use serde_json::{Value, json};

use crate::common::{Connection, Server, report_shortfall};
use crate::far_host::{FarHost, with_far_host};

const GROUP: &str = "239.77.0.1:5000";
const OTHER_GROUP: &str = "239.77.0.2:5000";
const GROUP_V6: &str = "[ff15::77]:5000";
const FOUR_QUEUES: &str = "numrxqueues 4 numtxqueues 4";

/// As [`with_far_host`], on a host that allows XDP.
fn with_xdp(test: impl FnOnce(&FarHost)) {
    with_far_host(|far| match kernel::probe() {
        Ok(()) => test(far),
        Err(error) => report_shortfall(&format!("skipped, since it needs AF_XDP: {error}")),
    });
}

/// A feed on `near0`, whose name is `f` unless the options give one.
fn url(scheme: &str, address: &str, options: &str) -> String {
    let name = if options.contains("name=") { "" } else { "name=f&" };
    format!("{scheme}://{address}?iface=near0&io=xdp&{name}{options}")
}

/// Waits until so many datagrams have come through AF_XDP, and so many by the ordinary sockets.
#[track_caller]
fn expect_paths(server: &Server, by_xdp: u64, by_socket: u64) {
    server.wait_for_metric("feed_line_datagrams_total", by_xdp + by_socket);
    server.wait_for_metric("feed_line_xdp_datagrams_total", by_xdp);
}

#[track_caller]
fn expect_lines(client: &mut Connection, lines: &[&str]) {
    lines.iter().for_each(|line| assert_eq!(client.message().line(), *line));
}

fn overrun(feed: &str, datagrams: u64) -> Value {
    json!({"cause": "overrun", "feed": feed, "datagrams": datagrams})
}
