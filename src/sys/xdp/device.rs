//! Finds the device on which XDP sees an interface's frames, and the tags that they have there.

use std::sync::LazyLock;

use super::ethtool::{self, TagOffloads};
use super::rule::Tags;
use super::{Geometry, Refusal, btf};
use crate::sys::netlink::{self, Link};

/// Since Linux 6.8 it gives the tag that a veth keeps beside a frame, where its peer put it.
static TAG_FUNCTION: LazyLock<Option<i32>> =
    LazyLock::new(|| btf::function_id("bpf_xdp_metadata_rx_vlan_tag"));

/// These get their frames from the kernel, which has taken the tags off.
const KINDS_WITHOUT_TAGS: [&str; 4] = ["bridge", "macvlan", "macvtap", "ipvlan"];

#[derive(Clone, Debug)]
pub(crate) struct Device {
    pub index: u32,
    pub name: String,
    /// Whether frames may come straight from a sender on this host, as they do over veth.
    pub is_virtual: bool,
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
        Self::among(&links, interface_index, ethtool::tag_offloads, || *TAG_FUNCTION)
    }

    fn among(
        links: &[Link],
        interface_index: u32,
        tag_offloads: impl Fn(u32) -> TagOffloads,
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
        let has_vlans =
            links.iter().any(|it| it.vlan.is_some_and(|vlan| vlan.parent_index == link.index));
        let (kind, offloads) = (link.kind.as_deref(), tag_offloads(link.index));
        let tag_function = (kind == Some("veth")).then(tag_function).flatten();
        let cure = match kind {
            Some(kind) if KINDS_WITHOUT_TAGS.contains(&kind) && has_vlans => {
                Some("put the VLANs on the card itself, or remove io=xdp".to_owned())
            }
            _ if !offloads.strips || tag_function.is_some() => None,
            Some("veth") if has_vlans => {
                Some(format!("ethtool -K {name} rxvlan off, and txvlan off on its peer"))
            }
            // Where the host has no VLAN, a card that filters lets no tagged frame in.
            _ if has_vlans || kind.is_none() && !offloads.filters => {
                Some(format!("ethtool -K {name} rxvlan off"))
            }
            _ => None,
        };
        if let Some(cure) = cure {
            let problem = format!("{name} strips VLAN tags, so XDP cannot tell VLANs apart");
            return Err(Refusal::new(problem, cure));
        }
        let device = Self {
            index: link.index,
            name,
            is_virtual: kind.is_some(),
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
        let find = |index| Device::among(&links, index, |_| TagOffloads::default(), || None);
        let inner = Tags::default().inside(0x8100, 20).unwrap();
        let (device, tags) = find(3).unwrap();
        assert_eq!((device.index, Some(tags)), (1, inner.inside(0x8100, 10)));
        assert_eq!(find(1).unwrap().1, Tags::default());
        assert!(find(4).unwrap_err().problem.contains("more than two"));
    }

    #[test]
    fn a_device_that_hides_tags_is_refused_where_they_could_matter() {
        for (kind, vlans, strips, filters, function, cure) in [
            (None, 1, false, false, None, ""),
            (None, 1, true, true, Some(1), "ethtool -K eth0 rxvlan off"),
            (None, 0, true, true, None, ""),
            (None, 0, true, false, None, "ethtool -K eth0 rxvlan off"),
            (Some("veth"), 1, true, false, Some(1), ""),
            (Some("veth"), 1, true, false, None, "txvlan off on its peer"),
            (Some("veth"), 0, true, false, None, ""),
            (Some("bridge"), 1, false, false, None, "on the card itself"),
            (Some("bridge"), 0, false, false, None, ""),
        ] {
            let (links, offloads) = (stack(kind, &[10][..vlans]), TagOffloads { strips, filters });
            let found = Device::among(&links, 1, |_| offloads, || function);
            let found = found.err().map(|refusal| refusal.cure).unwrap_or_default();
            assert!(
                found.contains(cure) && found.is_empty() == cure.is_empty(),
                "{kind:?} {found}"
            );
        }
    }
}
