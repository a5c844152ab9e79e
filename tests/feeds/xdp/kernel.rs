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
    let mut channels = [SET_CHANNELS, 0, 0, 0, 0, queues, queues, 0, 0];
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    // SAFETY: zero is valid for an `ifreq`, and the kernel reads it and one `ethtool_channels`.
    unsafe {
        let mut request: libc::ifreq = mem::zeroed();
        request.ifr_name.iter_mut().zip(interface.bytes()).for_each(|(to, from)| *to = from as _);
        request.ifr_ifru.ifru_data = channels.as_mut_ptr().cast();
        Errno::result(libc::ioctl(socket.as_raw_fd(), libc::SIOCETHTOOL as _, &request)).map(drop)
    }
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
