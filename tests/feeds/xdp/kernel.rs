//! What the tests ask of the kernel besides `ip`, without the code under test.
#![allow(unsafe_code)]

use std::net::UdpSocket;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{io, mem};

use nix::errno::Errno;
use nix::net::if_::if_nametoindex;
use nix::sys::resource::{Resource, setrlimit};
use socket2::{Domain, Socket, Type};

/// Whether this process may use XDP.
pub fn probe() -> io::Result<()> {
    Socket::new(Domain::from(libc::AF_XDP), Type::RAW, None)?;
    load_passing_program().map(drop)
}

/// Somebody else's program, which stays until the result is dropped.
pub fn attach_passing_program(interface: &str) -> OwnedFd {
    const LINK_CREATE: u32 = 28;
    let program = load_passing_program().unwrap();
    bpf(LINK_CREATE, &[program.as_raw_fd() as u32, if_nametoindex(interface).unwrap(), 37]).unwrap()
}

fn load_passing_program() -> io::Result<OwnedFd> {
    const PROG_LOAD: u32 = 5;
    let instructions = [[0xb7, 0, 0, 0], 2_u32.to_ne_bytes(), [0x95, 0, 0, 0], [0; 4]];
    let [code, license] = [instructions.as_ptr().cast(), c"MIT".as_ptr()]
        .map(|start| bytemuck::cast::<u64, [u32; 2]>(start.expose_provenance() as u64));
    bpf(PROG_LOAD, [[6, 2], code, license].as_flattened())
}

fn bpf(command: u32, attributes: &[u32]) -> io::Result<OwnedFd> {
    // SAFETY: the kernel only reads the attributes and what they point to, and both commands
    // return a new descriptor.
    unsafe {
        let result =
            libc::syscall(libc::SYS_bpf, command, attributes.as_ptr(), size_of_val(attributes));
        Ok(OwnedFd::from_raw_fd(Errno::result(result)? as i32))
    }
}

pub fn has_program(interface: &str) -> bool {
    let output = Command::new("ip").args(["link", "show", interface]).output().unwrap();
    assert!(output.status.success());
    String::from_utf8_lossy(&output.stdout).contains("xdp")
}

/// As `ethtool -L INTERFACE rx N tx N`.
pub fn set_queues(interface: &str, queues: u32) -> nix::Result<()> {
    const SET_CHANNELS: u32 = 0x3d;
    ethtool(interface, [SET_CHANNELS, 0, 0, 0, 0, queues, queues]).map(drop)
}

/// Turns off every offload that can be, and so those of VLAN tags.
pub fn keep_tags_in_frames(interface: &str) {
    const GET_FEATURES: u32 = 0x3a;
    const SET_FEATURES: u32 = 0x3b;
    let [_, _, low, _, _, _, high, ..] = ethtool(interface, [GET_FEATURES, 2]).unwrap();
    ethtool(interface, [SET_FEATURES, 2, low, 0, high, 0]).unwrap();
}

/// Whether a program can ask a veth for a tag that is not in the frame.
pub fn veth_gives_tags() -> bool {
    let btf = std::fs::read("/sys/kernel/btf/vmlinux").unwrap_or_default();
    memchr::memmem::find(&btf, b"bpf_xdp_metadata_rx_vlan_tag").is_some()
}

fn ethtool<const N: usize>(interface: &str, words: [u32; N]) -> nix::Result<[u32; 10]> {
    let mut command = [0; 10];
    command[..N].copy_from_slice(&words);
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    // SAFETY: zero is valid for an `ifreq`, and the kernel uses it and at most ten words.
    unsafe {
        let mut request: libc::ifreq = mem::zeroed();
        request.ifr_name.iter_mut().zip(interface.bytes()).for_each(|(to, from)| *to = from as _);
        request.ifr_ifru.ifru_data = command.as_mut_ptr().cast();
        Errno::result(libc::ioctl(socket.as_raw_fd(), libc::SIOCETHTOOL as _, &request))?;
    }
    Ok(command)
}

/// Starts a program with only these capabilities, and this limit on locked memory.
pub fn restrict(command: &mut Command, capabilities: &'static [u64], locked_bytes: u64) {
    let restrict = move || {
        for capability in (0..64).filter(|it| !capabilities.contains(it)) {
            // SAFETY: the call takes no pointers. It fails only past the last capability.
            unsafe { libc::prctl(libc::PR_CAPBSET_DROP, capability) };
        }
        Ok(setrlimit(Resource::RLIMIT_MEMLOCK, locked_bytes, locked_bytes)?)
    };
    // SAFETY: it makes only system calls.
    unsafe { command.pre_exec(restrict) };
}
