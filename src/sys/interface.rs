//! The host's network interfaces.

use std::net::{IpAddr, Ipv4Addr};
use std::num::NonZeroU32;
use std::{fmt, io};

use nix::ifaddrs::{InterfaceAddress, getifaddrs};
use nix::net::if_::{InterfaceFlags, if_nametoindex};

#[derive(Clone, Debug)]
pub(super) struct Interface {
    pub name: String,
    pub index: NonZeroU32,
    pub addresses: Vec<IpAddr>,
    pub is_up: bool,
    pub is_loopback: bool,
}

impl Interface {
    /// Every interface, including those that are down or have no address.
    pub(super) fn all() -> io::Result<Vec<Self>> {
        let mut interfaces = Vec::<Self>::new();
        for found in getifaddrs()?.filter_map(Self::from_entry) {
            match interfaces.iter_mut().find(|known| known.name == found.name) {
                Some(known) => known.addresses.extend(found.addresses),
                None => interfaces.push(found),
            }
        }
        Ok(interfaces)
    }

    /// The interface with this name or address. An address that named it becomes its first.
    pub(super) fn find(interfaces: &[Self], name_or_address: &str) -> Option<Self> {
        let Ok(address) = name_or_address.parse::<IpAddr>() else {
            return interfaces.iter().find(|interface| interface.name == name_or_address).cloned();
        };
        let mut found = interfaces.iter().find(|each| each.addresses.contains(&address))?.clone();
        found.addresses.sort_by_key(|&other| other != address);
        Some(found)
    }

    pub(super) fn first_ipv4(&self) -> Option<Ipv4Addr> {
        self.addresses.iter().find_map(|address| match address {
            IpAddr::V4(address) => Some(*address),
            IpAddr::V6(_) => None,
        })
    }

    /// An interface with the entry's one address, unless it has just been removed.
    fn from_entry(entry: InterfaceAddress) -> Option<Self> {
        let address = entry.address.and_then(|address| match address.as_sockaddr_in() {
            Some(v4) => Some(IpAddr::V4(v4.ip())),
            None => Some(IpAddr::V6(address.as_sockaddr_in6()?.ip())),
        });
        Some(Self {
            index: NonZeroU32::new(if_nametoindex(&*entry.interface_name).ok()?)?,
            name: entry.interface_name,
            addresses: address.into_iter().collect(),
            is_up: entry.flags.contains(InterfaceFlags::IFF_UP),
            is_loopback: entry.flags.contains(InterfaceFlags::IFF_LOOPBACK),
        })
    }
}

/// Shows `eth0 (10.0.0.5, fe80::5)`, or `eth1 (down)`.
impl fmt::Display for Interface {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut notes: Vec<_> = self.addresses.iter().map(IpAddr::to_string).collect();
        if !self.is_up {
            notes.push("down".into());
        }
        formatter.write_str(&self.name)?;
        if notes.is_empty() { Ok(()) } else { write!(formatter, " ({})", notes.join(", ")) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loopback_is_found_by_address_and_by_name() {
        let interfaces = Interface::all().unwrap();
        let loopback = Interface::find(&interfaces, "127.0.0.1").unwrap();
        assert!(loopback.is_loopback && loopback.is_up);
        assert_eq!(loopback.first_ipv4(), Some(Ipv4Addr::LOCALHOST));
        assert_eq!(Interface::find(&interfaces, &loopback.name).unwrap().index, loopback.index);
    }
}
