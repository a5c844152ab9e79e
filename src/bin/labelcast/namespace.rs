//! A private network, in which multicast can reach nothing but the programs that share it.
//!
//! Other targets include this file with `#[path]`, so it uses only `std` and `libc`.
#![allow(unsafe_code)]

use std::net::{Ipv4Addr, UdpSocket};
use std::os::fd::AsRawFd;
use std::{fs, io, mem};

/// Moves the calling thread into a new network namespace, and brings its loopback interface up.
///
/// Threads and processes that it starts afterwards are inside too. Without `CAP_SYS_ADMIN` this
/// needs a new user namespace, which the kernel grants only to a process with a single thread.
pub fn enter() -> io::Result<()> {
    match unshare(libc::CLONE_NEWNET) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied && is_single_threaded() => {
            enter_unprivileged()?;
        }
        outcome => outcome?,
    }
    raise_loopback()
}

fn is_single_threaded() -> bool {
    fs::read_dir("/proc/self/task").is_ok_and(|threads| threads.count() == 1)
}

fn enter_unprivileged() -> io::Result<()> {
    // SAFETY: these calls take no arguments and cannot fail.
    let (user, group) = unsafe { (libc::geteuid(), libc::getegid()) };
    unshare(libc::CLONE_NEWUSER | libc::CLONE_NEWNET)?;
    // Being root inside lets child processes keep their capabilities over the new network.
    fs::write("/proc/self/uid_map", format!("0 {user} 1"))?;
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/gid_map", format!("0 {group} 1"))
}

fn unshare(namespaces: libc::c_int) -> io::Result<()> {
    // SAFETY: the call takes no pointers, and new namespaces leave open descriptors valid.
    check(unsafe { libc::unshare(namespaces) })
}

fn raise_loopback() -> io::Result<()> {
    let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?;
    // SAFETY: `ifreq` holds only integers and raw pointers, for which zero is valid.
    let mut request: libc::ifreq = unsafe { mem::zeroed() };
    request.ifr_name[..2].copy_from_slice(&b"lo".map(|byte| byte as libc::c_char));
    request.ifr_ifru.ifru_flags = (libc::IFF_UP | libc::IFF_MULTICAST) as libc::c_short;
    // SAFETY: SIOCSIFFLAGS reads one `ifreq`, and this one outlives the call.
    check(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request) })
}

fn check(status: libc::c_int) -> io::Result<()> {
    if status < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
