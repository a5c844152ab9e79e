//! The host's network interfaces.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::net::{IpAddr, Ipv4Addr};
use std::num::NonZeroU32;
use std::{fmt, io, ptr};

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
        let mut list = ptr::null_mut();
        // SAFETY: `list` is a valid place for the call to store its result.
        if unsafe { libc::getifaddrs(&mut list) } != 0 {
            return Err(io::Error::last_os_error());
        }

        let mut interfaces = Vec::<Self>::new();
        let mut next = list;
        // SAFETY: `next` is null or an entry of the list, which is freed only below.
        while let Some(entry) = unsafe { next.as_ref() } {
            next = entry.ifa_next;
            // SAFETY: the entry is one that `getifaddrs` made.
            let Some(found) = (unsafe { Self::from_entry(entry) }) else { continue };
            match interfaces.iter_mut().find(|known| known.name == found.name) {
                Some(known) => known.addresses.extend(found.addresses),
                None => interfaces.push(found),
            }
        }
        // SAFETY: `list` came from `getifaddrs`, and nothing borrows from it any more.
        unsafe { libc::freeifaddrs(list) };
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
    ///
    /// # Safety
    ///
    /// The entry must be part of a live list from `getifaddrs`.
    unsafe fn from_entry(entry: &libc::ifaddrs) -> Option<Self> {
        // SAFETY: every entry has a NUL-terminated name.
        let (name, index) =
            unsafe { (CStr::from_ptr(entry.ifa_name), libc::if_nametoindex(entry.ifa_name)) };
        // SAFETY: `ifa_addr` is null, or points to an address of the type that its family names.
        let address = unsafe {
            match entry.ifa_addr.as_ref().map(|address| i32::from(address.sa_family)) {
                Some(libc::AF_INET) => {
                    let address = entry.ifa_addr.cast::<libc::sockaddr_in>().read_unaligned();
                    Some(IpAddr::from(address.sin_addr.s_addr.to_ne_bytes()))
                }
                Some(libc::AF_INET6) => {
                    let address = entry.ifa_addr.cast::<libc::sockaddr_in6>().read_unaligned();
                    Some(IpAddr::from(address.sin6_addr.s6_addr))
                }
                _ => None,
            }
        };
        let has_flag = |flag: libc::c_int| entry.ifa_flags & flag.cast_unsigned() != 0;
        Some(Self {
            name: name.to_string_lossy().into_owned(),
            index: NonZeroU32::new(index)?,
            addresses: address.into_iter().collect(),
            is_up: has_flag(libc::IFF_UP),
            is_loopback: has_flag(libc::IFF_LOOPBACK),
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
