//! A second network namespace for the load generator, so that its feed arrives by a device.
//!
//! Two veth pairs lead to it. The clients have one to themselves, which an XDP program on the
//! feed's does not slow down.

use std::fs::File;
use std::net::Ipv4Addr;
use std::process::Command;
use std::thread;

use anyhow::{Context, Result};
use labelcast::tooling::namespace;
use labelcast_perf::server::check_success;
use nix::sched::{CloneFlags, setns};

/// The server's end of a pair. The far end has the next address.
pub struct Link {
    pub name: &'static str,
    pub address: Ipv4Addr,
}

pub const FEED_LINK: Link = Link { name: "feed", address: Ipv4Addr::new(10, 77, 0, 1) };
pub const CLIENT_LINK: Link = Link { name: "clients", address: Ipv4Addr::new(10, 77, 1, 1) };

pub struct FarHost {
    namespace: File,
}

impl FarHost {
    /// The caller must be in a namespace of its own, where the near ends stay.
    pub fn create() -> Result<Self> {
        let near = std::process::id();
        let far = on_own_thread(|| {
            namespace::enter().context("cannot make a second network namespace")?;
            for Link { name, address } in [FEED_LINK, CLIENT_LINK] {
                ip(&format!("link add name {name} type veth peer name {name} netns {near}"))?;
                raise(name, Ipv4Addr::from_bits(address.to_bits() + 1))?;
            }
            Ok(Self { namespace: File::open("/proc/thread-self/ns/net")? })
        })?;
        [FEED_LINK, CLIENT_LINK].iter().try_for_each(|link| raise(link.name, link.address))?;
        Ok(far)
    }

    /// Sockets and processes that the job makes are on the far host.
    pub fn run<T: Send>(&self, job: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        on_own_thread(|| {
            setns(&self.namespace, CloneFlags::CLONE_NEWNET)?;
            job()
        })
    }
}

fn on_own_thread<T: Send>(job: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    thread::scope(|scope| scope.spawn(job).join()).expect("it does not panic")
}

fn raise(name: &str, address: Ipv4Addr) -> Result<()> {
    ip(&format!("address add {address}/24 dev {name}"))?;
    ip(&format!("link set {name} up"))
}

fn ip(arguments: &str) -> Result<()> {
    let output = Command::new("ip").args(arguments.split(' ')).output();
    check_success(&output.context("cannot run ip; install iproute2")?)
}
