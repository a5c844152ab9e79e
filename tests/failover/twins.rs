//! Two servers that read one feed, and keep their ports across restarts.

use crate::common::{Group, Network, Server, mold, report_shortfall, with_network};

/// Two servers can read one feed only by multicast.
pub fn with_multicast(test: impl FnOnce(&mut Network)) {
    with_network(|network| match network.has_multicast() {
        true => test(network),
        false => report_shortfall("skipped, since twins need multicast"),
    })
}

pub struct Twins {
    pub servers: [Server; 2],
    flags: [Vec<String>; 2],
    is_up: [bool; 2],
}

impl Twins {
    /// `flags` is given each twin's number. The ports are free, since the network is the test's own.
    pub fn start(flags: impl Fn(usize) -> Vec<String>) -> Self {
        let flags = [0, 1].map(|twin| {
            [flags(twin), vec!["--cores=none".into(), format!("--listen=127.0.0.1:422{twin}")]]
                .concat()
        });
        Self { servers: flags.each_ref().map(|flags| serve(flags)), flags, is_up: [true; 2] }
    }

    /// With a comma between them.
    pub fn urls(&self) -> String {
        self.servers.each_ref().map(Server::url).join(",")
    }

    pub fn kill(&mut self, twin: usize) {
        self.servers[twin].stop(libc::SIGKILL);
        self.is_up[twin] = false;
    }

    pub fn restart(&mut self, twin: usize) {
        self.servers[twin] = serve(&self.flags[twin]);
        self.is_up[twin] = true;
    }

    /// With their numbers.
    pub fn running(&self) -> impl Iterator<Item = (usize, &Server)> {
        self.servers.iter().enumerate().filter(|&(twin, _)| self.is_up[twin])
    }
}

fn serve(flags: &[String]) -> Server {
    Server::start(&Vec::from_iter(flags.iter().map(String::as_str)))
}

/// A MoldUDP64 feed named `px`, whose messages have their numbers as payloads.
pub struct Prices {
    group: Group,
    sent: u64,
}

impl Prices {
    pub fn new(network: &mut Network) -> Self {
        Self { group: network.group(), sent: 0 }
    }

    pub fn flag(&self, name: &str) -> String {
        format!("--feed={}", self.group.url("mold", &format!("name={name}")))
    }

    pub fn twins(&self, flags: &[&str]) -> Twins {
        Twins::start(|_| flags.iter().map(|&flag| flag.into()).chain([self.flag("px")]).collect())
    }

    /// Leaves a gap.
    pub fn lose(&mut self, count: u64) {
        self.sent += count;
    }

    /// The labels have spaces between them.
    pub fn send(&mut self, labels: &str) {
        for label in labels.split(' ') {
            self.sent += 1;
            self.group.send(mold::packet("S", self.sent, &[format!("{label} {}", self.sent)]));
        }
    }
}
