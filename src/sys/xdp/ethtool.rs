//! Asks a driver what `ethtool` would.
#![allow(unsafe_code)]

use std::mem;
use std::os::fd::AsRawFd;

use nix::net::if_::if_indextoname;
use socket2::{Domain, Socket, Type};

const GET_FEATURES: u32 = 0x3a;
const GET_CHANNELS: u32 = 0x3c;
const RX_VLAN_OFFLOAD: u32 = 1 << 8;
const RX_VLAN_FILTER: u32 = 1 << 9;

/// What a card does with VLAN tags before XDP sees a frame.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct TagOffloads {
    pub strips: bool,
    /// It drops the frames of VLANs that the host has no interface for.
    pub filters: bool,
}

/// How many queues receive now, if the driver says.
pub(super) fn receive_queues(interface_index: u32) -> Option<u32> {
    let [_, _, _, _, _, receiving, _, _, combined] = ask(interface_index, GET_CHANNELS, 0)?;
    Some(receiving + combined).filter(|&queues| queues > 0)
}

pub(super) fn tag_offloads(interface_index: u32) -> TagOffloads {
    let active = ask(interface_index, GET_FEATURES, 1).map_or(0, |answer| answer[4]);
    TagOffloads { strips: active & RX_VLAN_OFFLOAD != 0, filters: active & RX_VLAN_FILTER != 0 }
}

/// The answer is an `ethtool_channels`, or an `ethtool_gfeatures` with so many `blocks`.
fn ask(interface_index: u32, command: u32, blocks: u32) -> Option<[u32; 9]> {
    let name = if_indextoname(interface_index).ok()?;
    let socket = Socket::new(Domain::IPV4, Type::DGRAM, None).ok()?;
    let mut answer = [command, blocks, 0, 0, 0, 0, 0, 0, 0];
    // SAFETY: `ifreq` holds only integers and raw pointers, for which zero is valid.
    let mut request: libc::ifreq = unsafe { mem::zeroed() };
    for (to, &from) in request.ifr_name.iter_mut().zip(name.as_bytes()) {
        *to = from as libc::c_char;
    }
    request.ifr_ifru.ifru_data = answer.as_mut_ptr().cast();
    // SAFETY: the kernel writes nine words of channels, or six with one block of features.
    let result =
        unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCETHTOOL as _, &raw mut request) };
    (result == 0).then_some(answer)
}
