//! Finds the feeds of `demo` and `soak` a place from which they can disturb nobody.

use std::net::SocketAddr;
use std::process::{Command, Stdio};
use std::{array, env};

use anyhow::{Context, Result};
use labelcast::tooling::{namespace, unused_address};

pub enum Network {
    /// A namespace of this process's own, with only a loopback interface.
    Private,
    /// The host's network, where no group is joined.
    Host { why: &'static str },
}

impl Network {
    /// Moves the process into a private network, if it can and may.
    pub fn choose(unicast: bool) -> Result<Self> {
        if unicast {
            return Ok(Self::Host { why: "as asked" });
        }
        if !can_enter_namespace() {
            return Ok(Self::Host { why: "as this system allows no network namespace" });
        }
        namespace::enter().context("cannot make a network namespace; try --unicast")?;
        Ok(Self::Private)
    }

    /// Addresses for `N` lines: groups in a private network, and unicast ones on the host's loopback.
    pub fn feed_addresses<const N: usize>(&self) -> [SocketAddr; N] {
        array::from_fn(|index| match self {
            Self::Private => ([239, 1, 1, 1 + index as u8], 5000).into(),
            Self::Host { .. } => unused_address(),
        })
    }

    /// What those addresses need among a feed URL's options.
    pub fn feed_option(&self) -> Option<&'static str> {
        matches!(self, Self::Private).then_some("iface=lo")
    }
}

/// A child tries first. Some systems, such as Ubuntu with AppArmor, grant the namespace but not
/// the right to bring its loopback up, and from there a process has no way back.
fn can_enter_namespace() -> bool {
    let probe = env::current_exe().and_then(|program| {
        Command::new(program).args(["demo", "--probe-namespace"]).stderr(Stdio::null()).status()
    });
    probe.is_ok_and(|status| status.success())
}
