//! A second network namespace, joined to the test's own by pairs of veth interfaces.
//!
//! Link `N` has the interfaces `nearN` and `farN`, on 10.77.N.0/24 and fd77:N::/64. The near host
//! is number 1 on each, and the far host has the numbers 2 and 3.

use std::io::Write;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, Sender};
use std::{fs, thread};

use socket2::{Domain, Socket, Type};

use crate::common::{report_shortfall, tool, with_network};

type Job = Box<dyn FnOnce() + Send>;

pub struct FarHost {
    jobs: Sender<Job>,
}

/// Runs a test in a namespace of its own, beside a far host, or reports that it cannot.
pub fn with_far_host(test: impl FnOnce(&FarHost)) {
    with_network(|network| {
        if !network.has_multicast() {
            return report_shortfall("skipped, since it needs network namespaces");
        }
        if tool("ip").is_none() {
            return;
        }
        if let Err(error) = try_script("ip -batch", "link add name probe type veth\nlink del probe")
        {
            return report_shortfall(&format!("skipped, since there is no veth: {error}"));
        }
        let (jobs, inbox) = mpsc::channel::<Job>();
        thread::spawn(move || with_network(|_| inbox.into_iter().for_each(|job| job())));
        test(&FarHost { jobs });
    });
}

impl FarHost {
    /// Sockets, threads and processes that the job makes stay on the far host.
    pub fn run<T: Send + 'static>(&self, job: impl FnOnce() -> T + Send + 'static) -> T {
        let (done, outcome) = mpsc::channel();
        self.jobs.send(Box::new(move || _ = done.send(job()))).unwrap();
        outcome.recv().unwrap()
    }

    /// `options` are for the near end, such as `index 50`.
    pub fn connect(&self, link: u8, options: &str) {
        self.connect_with(link, options, "");
    }

    pub fn connect_with(&self, link: u8, near: &str, far: &str) {
        let thread = self.run(|| fs::read_link("/proc/thread-self").unwrap());
        let id = thread.file_name().unwrap().display();
        ip(&format!(
            "link add name near{link} {near} type veth peer name far{link} {far} netns {id}"
        ));
        let bring_up = move |side: &str, hosts: &[u8]| {
            let addresses = hosts.iter().map(|host| {
                format!(
                    "address add 10.77.{link}.{host}/24 dev {side}{link}\n\
                     address add fd77:{link}::{host}/64 dev {side}{link} nodad\n"
                )
            });
            ip(&format!("{}link set {side}{link} up", addresses.collect::<String>()));
        };
        bring_up("near", &[1]);
        self.run(move || bring_up("far", &[2, 3]));
    }

    /// A socket at one of the far host's addresses, whose datagrams leave by that link.
    pub fn socket(&self, link: u8, address: &str) -> UdpSocket {
        let address = SocketAddr::new(address.parse::<IpAddr>().unwrap(), 0);
        self.run(move || {
            let socket = Socket::new(Domain::for_address(address), Type::DGRAM, None).unwrap();
            socket.bind_device(Some(format!("far{link}").as_bytes())).unwrap();
            // An IPv6 address takes a moment to become usable.
            crate::common::wait_until("it binds", || socket.bind(&address.into()).is_ok());
            socket.into()
        })
    }
}

#[track_caller]
pub fn ip(commands: &str) {
    try_script("ip -batch", commands).unwrap();
}

/// Gives a script to a program, with its flag for reading one. An error is what it said.
pub fn try_script(command: &str, script: &str) -> Result<(), String> {
    let (program, flag) = command.split_once(' ').unwrap();
    let mut command = Command::new(program);
    command.args([flag, "-"]).stdin(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    writeln!(child.stdin.take().unwrap(), "{script}").unwrap();
    let output = child.wait_with_output().unwrap();
    output.status.success().then_some(()).ok_or(String::from_utf8_lossy(&output.stderr).into())
}
