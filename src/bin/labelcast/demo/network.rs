//! Finds the demo's feed a place from which it can disturb nobody.

use std::env;
use std::net::{Ipv4Addr, UdpSocket};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use labelcast::Feed;

use crate::namespace;

pub enum Network {
    /// A namespace of the demo's own, with only a loopback interface.
    Private,
    /// The host's network, where the demo joins no group.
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

    pub fn feed(&self) -> Result<Feed> {
        let url = match self {
            Self::Private => "mold://239.1.1.1:5000?iface=lo".to_owned(),
            Self::Host { .. } => {
                let free = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?;
                format!("mold://{free}")
            }
        };
        Ok(url.parse()?)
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
