//! Finds the device on which XDP sees an interface's frames, and the tags that they have there.

use std::sync::LazyLock;

use super::rule::Tags;
use super::{Geometry, Refusal, btf, ethtool};
use crate::sys::netlink::{self, Link};

/// Since Linux 6.8 it gives the tag that a veth keeps beside a frame, where its peer put it.
static TAG_FUNCTION: LazyLock<Option<i32>> =
    LazyLock::new(|| btf::function_id("bpf_xdp_metadata_rx_vlan_tag"));

/// These get their frames from the kernel, which has taken the tags off. A VLAN is read as itself only
/// if its parent is in another namespace.
const STACKED_KINDS: [&str; 7] = ["vlan", "bond", "team", "bridge", "macvlan", "macvtap", "ipvlan"];

/// For each protocol of tags, the card's features that strip them and that filter by them.
const TAG_FEATURES: [(u16, &str, &str); 2] = [
    (0x8100, "rx-vlan-hw-parse", "rx-vlan-filter"),
    (0x88a8, "rx-vlan-stag-hw-parse", "rx-vlan-stag-filter"),
];

#[derive(Clone, Debug)]
pub(crate) struct Device {
    pub index: u32,
    pub name: String,
    /// Whether frames may come straight from a sender on this host, as they do over veth.
    pub is_virtual: bool,
    /// Whether it gets its frames from other devices. A bond would hand a native program on to
    /// those, where frames cannot reach its sockets.
    pub(super) is_stacked: bool,
    pub(super) hardware_address: [u8; 6],
    /// The XDP program that it has now.
    pub(super) program_id: Option<u32>,
    pub(super) queues_max: u32,
    pub(super) tag_function: Option<i32>,
    pub(super) has_vlans: bool,
    mtu: u32,
}

impl Device {
    /// The device is the interface itself, or the one under it if it is a VLAN.
    pub(crate) fn under(interface_index: u32) -> Result<(Self, Tags), Refusal> {
        let links = netlink::links().map_err(|error| {
            Refusal::new(format!("cannot list the interfaces: {error}"), "allow AF_NETLINK")
        })?;
        let features = |index| ethtool::active_features(index).unwrap_or_default();
        Self::among(&links, interface_index, features, || *TAG_FUNCTION)
    }

    fn among(
        links: &[Link],
        interface_index: u32,
        features: impl Fn(u32) -> Vec<String>,
        tag_function: impl Fn() -> Option<i32>,
    ) -> Result<(Self, Tags), Refusal> {
        let find = |index| {
            let link = links.iter().find(|link| link.index == index);
            link.ok_or_else(|| Refusal::new("the interface has gone", "try again"))
        };
        let (mut link, mut tags) = (find(interface_index)?, Tags::default());
        while let Some(vlan) = link.vlan {
            tags = tags.inside(vlan.protocol, vlan.id).ok_or_else(|| {
                Refusal::new("the interface has more than two VLAN tags", "remove io=xdp")
            })?;
            link = find(vlan.parent_index)?;
        }
        let name = link.name.clone();
        let Some(hardware_address) = link.ethernet_address else {
            return Err(Refusal::new(format!("{name} is not Ethernet"), "remove io=xdp"));
        };
        let master = link.master_index.map(find).transpose()?;
        if let Some(master) = master.filter(|master| master.kind.as_deref() != Some("vrf")) {
            let problem =
                format!("{name} is a port of {}, which would lose its frames", master.name);
            return Err(Refusal::new(problem, format!("set iface to {}", master.name)));
        }
        let vlans =
            links.iter().filter_map(|it| it.vlan.filter(|it| it.parent_index == link.index));
        let protocols: Vec<_> = vlans.map(|vlan| vlan.protocol).collect();
        let (kind, has_vlans) = (link.kind.as_deref(), !protocols.is_empty());
        let is_stacked = kind.is_some_and(|kind| STACKED_KINDS.contains(&kind));
        let tag_function = (kind == Some("veth")).then(tag_function).flatten();
        let cure = match (is_stacked, tag_function) {
            (true, _) => has_vlans.then(|| "put the VLANs on a card, or remove io=xdp".to_owned()),
            (false, Some(_)) => None,
            (false, None) => cure_for_stripping(link, &protocols, &features(link.index)),
        };
        if let Some(cure) = cure {
            let problem = format!("{name} strips VLAN tags, so XDP cannot tell VLANs apart");
            return Err(Refusal::new(problem, cure));
        }
        let device = Self {
            index: link.index,
            name,
            is_virtual: kind.is_some(),
            is_stacked,
            hardware_address,
            program_id: link.program_id,
            queues_max: link.receive_queues.max(1),
            tag_function,
            has_vlans,
            mtu: link.mtu,
        };
        Ok((device, tags))
    }

    /// How many queues receive now. If the driver does not say, it is the most that may.
    pub(crate) fn queues(&self) -> u32 {
        ethtool::receive_queues(self.index).map_or(self.queues_max, |it| it.min(self.queues_max))
    }

    pub(crate) fn geometry(&self, buffer_bytes: usize) -> Geometry {
        Geometry::new(self.mtu, buffer_bytes)
    }
}

/// Whether an interface, such as a macvlan, gets the same frames as the one under it.
pub(crate) fn shares_frames_with(upper_index: u32, lower_index: u32) -> bool {
    let shares = |link: &Link| {
        let is_stacked = link.kind.as_deref().is_some_and(|kind| STACKED_KINDS.contains(&kind));
        is_stacked && link.vlan.is_none() && link.parent_index == Some(lower_index)
    };
    netlink::links().unwrap_or_default().iter().any(|it| it.index == upper_index && shares(it))
}

/// `None` if it strips no tags that could come. `protocols` are those of its VLANs.
fn cure_for_stripping(link: &Link, protocols: &[u16], features: &[String]) -> Option<String> {
    let has = |feature: &str| features.iter().any(|it| it == feature);
    let stripped = || TAG_FEATURES.iter().filter(|(_, strips, _)| has(strips));
    // A card that filters lets in only the VLANs that the host has.
    let may_come = |(protocol, _, filters): &(u16, &str, &str)| {
        protocols.contains(protocol) || link.kind.is_none() && !has(filters)
    };
    stripped().any(may_come).then(|| {
        let settings: String = stripped().map(|(_, strips, _)| format!(" {strips} off")).collect();
        let peer = match link.kind.as_deref() {
            Some("veth") => ", and for its peer, txvlan off tx-vlan-stag-hw-insert off",
            _ => "",
        };
        format!("ethtool -K {}{settings}{peer}", link.name)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::netlink::Vlan;

    /// Interface 1, and on each the next, a VLAN with one of these ids.
    fn stack(kind: Option<&str>, ids: &[u16]) -> Vec<Link> {
        let (name, kind) = ("eth0".to_owned(), kind.map(str::to_owned));
        let base = Link { index: 1, name, kind, ethernet_address: Some([2; 6]), ..Link::default() };
        let vlans = (1..).zip(ids).map(|(parent_index, &id)| Link {
            index: parent_index + 1,
            vlan: Some(Vlan { parent_index, protocol: 0x8100, id }),
            ..Link::default()
        });
        [base].into_iter().chain(vlans).collect()
    }

    #[test]
    fn a_vlan_is_read_on_the_device_under_it() {
        let links = stack(None, &[10, 20, 30]);
        let find = |index| Device::among(&links, index, |_| Vec::new(), || None);
        let inner = Tags::default().inside(0x8100, 20).unwrap();
        let (device, tags) = find(3).unwrap();
        assert_eq!((device.index, Some(tags)), (1, inner.inside(0x8100, 10)));
        assert_eq!(find(1).unwrap().1, Tags::default());
        assert!(find(4).unwrap_err().problem.contains("more than two"));
    }

    #[test]
    fn a_device_that_hides_tags_is_refused_where_they_could_matter() {
        let (strips, filters) = ("rx-vlan-hw-parse", "rx-vlan-hw-parse rx-vlan-filter");
        let both = "rx-vlan-hw-parse rx-vlan-filter rx-vlan-stag-hw-parse";
        for (kind, vlans, features, function, cure) in [
            (None, 1, "", None, ""),
            (None, 1, filters, Some(1), "ethtool -K eth0 rx-vlan-hw-parse off"),
            (None, 0, filters, None, ""),
            (None, 0, strips, None, "ethtool -K eth0 rx-vlan-hw-parse off"),
            (None, 0, both, None, "rx-vlan-hw-parse off rx-vlan-stag-hw-parse off"),
            (None, 1, "rx-vlan-stag-hw-parse rx-vlan-stag-filter", None, ""),
            (Some("veth"), 1, strips, Some(1), ""),
            (Some("veth"), 1, strips, None, "for its peer"),
            (Some("veth"), 0, strips, None, ""),
            (Some("bridge"), 1, "", None, "on a card"),
            (Some("bridge"), 0, "", None, ""),
        ] {
            let features = |_| features.split(' ').map(str::to_owned).collect();
            let found = Device::among(&stack(kind, &[10][..vlans]), 1, features, || function);
            let found = found.err().map(|refusal| refusal.cure).unwrap_or_default();
            assert!(
                found.contains(cure) && found.is_empty() == cure.is_empty(),
                "{kind:?} {found}"
            );
        }
    }
}
