//! Whether reverse-path filtering keeps a feed's datagrams from its socket. Only IPv4 has it.

use std::fs;
use std::net::{IpAddr, Ipv4Addr};

use super::host::number_after;
use super::interface::Interface;
use super::netlink::route_interface;
use super::udp::{self, Endpoint};

/// An address for documentation, which only a default route covers. Nothing is sent to it.
const DISTANT_SENDER: IpAddr = IpAddr::V4(Ipv4Addr::new(198, 51, 100, 1));
const STRICT: usize = 1;

/// The filter on a line's interface, where it could drop the feed.
#[derive(Debug)]
pub(crate) struct ReversePathFilter {
    /// Whether the filter drops the line's `source`, or a distant sender if the line names none.
    /// Otherwise it drops only a sender whose own route uses another interface.
    pub(crate) lacks_route: bool,
    pub(crate) problem: String,
    pub(crate) cure: String,
}

impl ReversePathFilter {
    pub(crate) fn on(endpoint: &Endpoint) -> Option<Self> {
        let address = Some(endpoint.address.ip()).filter(IpAddr::is_ipv4)?;
        // XDP takes a frame before the filter sees it.
        if endpoint.is_xdp {
            return None;
        }
        let index = udp::current_interface(endpoint).ok()?;
        let interface = Interface::all().ok()?.into_iter().find(|it| match index {
            Some(index) => it.index.get() == index,
            None => it.addresses.contains(&address),
        });
        let interface = interface.filter(|it| !it.is_loopback)?;
        let name = &interface.name;
        let setting =
            |scope| number_after(format!("/proc/sys/net/ipv4/conf/{scope}/rp_filter"), "");
        let mode = setting("all").max(setting(name)).filter(|&mode| mode > 0)?;

        let route = route_interface(endpoint.source.unwrap_or(DISTANT_SENDER));
        // Without an address on the interface, the loose mode is as strict as the other.
        let passes_loose = route.is_some() && interface.first_ipv4().is_some();
        let passes_any_sender = mode != STRICT && passes_loose;
        let passes = passes_any_sender || route == Some(interface.index.get());
        if passes_any_sender || passes && endpoint.source.is_some() {
            return None;
        }
        let sender = endpoint.source.map_or("a sender".to_owned(), |source| source.to_string());
        let problem = match endpoint.source {
            Some(_) => format!("rp_filter on {name} drops {sender}, as no route to it uses {name}"),
            None => {
                format!("rp_filter on {name} drops a sender unless the route to it uses {name}")
            }
        };
        // The kernel goes by the higher of the two settings. To sysctl, a slash is a name's dot.
        let own = format!("net.ipv4.conf.{}.rp_filter", name.replace('.', "/"));
        let relax = match passes_loose {
            true => format!("{own}=2"),
            false => format!("net.ipv4.conf.all.rp_filter=0 {own}=0"),
        };
        let cure = format!("add a route to {sender} by {name}, or sysctl -w {relax}");
        Some(Self { lacks_route: !passes, problem, cure })
    }
}

/// How many packets the filter has dropped, on all interfaces.
pub(crate) fn drops() -> Option<u64> {
    let text = fs::read_to_string("/proc/thread-self/net/netstat").ok()?;
    let mut rows = text.lines().filter(|line| line.starts_with("TcpExt:"));
    let mut columns = rows.next()?.split(' ').zip(rows.next()?.split(' '));
    columns.find(|&(name, _)| name == "IPReversePathFilter")?.1.parse().ok()
}
