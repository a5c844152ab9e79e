//! Finds the device on which XDP sees an interface's frames, and the tags that they have there.

use super::ethtool::{self, TagOffloads};
use super::rule::Tags;
use super::{Geometry, Refusal};
use crate::sys::netlink::{self, Link};

#[derive(Clone, Debug)]
pub(crate) struct Device {
    pub index: u32,
    pub name: String,
    /// Whether frames may come straight from a sender on this host, as they do over veth.
    pub is_virtual: bool,
    pub(crate) hardware_address: [u8; 6],
    /// The XDP program that it has now.
    pub(super) program_id: Option<u32>,
    pub(super) queues_max: u32,
    mtu: u32,
}

impl Device {
    /// The device is the interface itself, or the one under it if it is a VLAN.
    pub(crate) fn under(interface_index: u32) -> Result<(Self, Tags), Refusal> {
        let links = netlink::links().map_err(|error| {
            Refusal::new(format!("cannot list the interfaces: {error}"), "allow AF_NETLINK")
        })?;
        Self::among(&links, interface_index, ethtool::tag_offloads)
    }

    fn among(
        links: &[Link],
        interface_index: u32,
        tag_offloads: impl Fn(u32) -> TagOffloads,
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
        let offloads = tag_offloads(link.index);
        if offloads.strips && (has_vlans || !offloads.filters && !link.is_virtual) {
            return Err(Refusal::new(
                format!("{name} strips VLAN tags, so XDP cannot tell one VLAN from another"),
                format!("ethtool -K {name} rxvlan off"),
            ));
        }
        let Link { index, is_virtual, program_id, receive_queues, mtu, .. } = *link;
        let queues_max = receive_queues.max(1);
        Ok((Self { index, name, is_virtual, hardware_address, program_id, queues_max, mtu }, tags))
    }

    /// How many queues receive now. If the driver does not say, it is the most that may.
    pub(crate) fn queues(&self) -> u32 {
        ethtool::receive_queues(self.index).map_or(self.queues_max, |it| it.min(self.queues_max))
    }

    pub(crate) fn geometry(&self, buffer_bytes: usize) -> Geometry {
        Geometry::new(self.mtu, buffer_bytes)
    }
}
