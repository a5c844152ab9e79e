//! A server of any make, in any role. Each has a loopback address of its own, so that it can be
//! restarted on the same ports.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs};

use serde_json::Value;
use tempfile::NamedTempFile;

use crate::client::Client;
use crate::common::{Process, crate_root, labelcast, report_shortfall, wait_until};

const CLIENT_PORT: u16 = 14222;
const ROUTE_PORT: u16 = 16222;
const LEAF_PORT: u16 = 17422;
const MONITOR_PORT: u16 = 18222;

static NATS_SERVERS: LazyLock<Option<[PathBuf; 3]>> = LazyLock::new(|| {
    let names = ["NATS_SERVER_NEW", "NATS_SERVER", "NATS_SERVER_OLD"];
    if let [Some(newest), Some(new), Some(old)] = names.map(env::var_os) {
        return Some([newest, new, old].map(PathBuf::from));
    }
    let directory = crate_root().join("target/nats");
    let all = ["nats-server-new", "nats-server", "nats-server-old"].map(|it| directory.join(it));
    let has_all = || all.iter().all(|binary| binary.is_file());
    if !has_all() {
        _ = Command::new(crate_root().join("scripts/get-nats-servers")).arg(&directory).output();
    }
    has_all().then_some(all)
});

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Make {
    /// The latest release of nats-server.
    Newest,
    /// nats-server 2.10.
    New,
    /// nats-server 2.9.
    Old,
    Labelcast,
}

/// Without all three nats-servers the test is reported as skipped, and must return.
pub fn has_nats_servers() -> bool {
    if NATS_SERVERS.is_none() {
        report_shortfall(
            "skipped in part or whole; set NATS_SERVER, NATS_SERVER_NEW and NATS_SERVER_OLD",
        );
    }
    NATS_SERVERS.is_some()
}

/// Those that this host has.
pub fn makes() -> Vec<Make> {
    let all = [Make::Labelcast, Make::Newest, Make::New, Make::Old];
    all[..if has_nats_servers() { all.len() } else { 1 }].to_vec()
}

/// The same, without labelcast.
pub fn nats_makes() -> Vec<Make> {
    makes().split_off(1)
}

/// Labelcast at either end, with each make at the other.
pub fn pairs() -> Vec<(Make, Make)> {
    let both_ways =
        makes().into_iter().flat_map(|it| [(Make::Labelcast, it), (it, Make::Labelcast)]);
    both_ways.skip(1).collect()
}

#[derive(Clone)]
pub struct Plan {
    pub make: Make,
    pub ip: Ipv4Addr,
    /// Where it listens, which is `ip` unless it has a network to itself.
    host: Ipv4Addr,
    name: String,
    cluster: Option<String>,
    routes: Vec<String>,
    hubs: Vec<String>,
    flags: Vec<String>,
    /// For a nats-server: further settings, by the block that they go in.
    settings: Vec<(&'static str, String)>,
}

impl Make {
    pub fn named(self, name: &str) -> Plan {
        let ip = labelcast::tooling::unused_host();
        let (cluster, routes, hubs, flags, settings) = Default::default();
        Plan { make: self, ip, host: ip, name: name.into(), cluster, routes, hubs, flags, settings }
    }
}

impl Plan {
    /// In a network namespace that has this address.
    pub fn alone_at(self, ip: Ipv4Addr) -> Self {
        Self { ip, host: Ipv4Addr::UNSPECIFIED, ..self }
    }

    pub fn cluster(self, name: &str) -> Self {
        Self { cluster: Some(name.into()), ..self }
    }

    /// Joins the cluster of `seed`.
    pub fn beside(self, seed: &Plan) -> Self {
        Self {
            cluster: seed.cluster.clone(),
            ..self.route(format!("nats://{}", seed.route_address()))
        }
    }

    pub fn route(mut self, url: String) -> Self {
        self.routes.push(url);
        self
    }

    pub fn below(self, hub: &Plan) -> Self {
        self.hub(format!("nats://{}", hub.leaf_address()))
    }

    pub fn hub(mut self, url: String) -> Self {
        self.hubs.push(url);
        self
    }

    /// For labelcast.
    pub fn flags(mut self, flags: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.flags.extend(flags.into_iter().map(Into::into));
        self
    }

    /// For a nats-server. `block` is `cluster`, `leafnodes`, `remote`, or empty for the top.
    pub fn setting(mut self, block: &'static str, text: impl Into<String>) -> Self {
        self.settings.push((block, text.into()));
        self
    }

    pub fn client_address(&self) -> SocketAddr {
        (self.ip, CLIENT_PORT).into()
    }

    pub fn route_address(&self) -> SocketAddr {
        (self.ip, ROUTE_PORT).into()
    }

    pub fn leaf_address(&self) -> SocketAddr {
        (self.ip, LEAF_PORT).into()
    }

    /// Returns once it accepts clients.
    pub fn start(&self) -> Node {
        let file = NamedTempFile::new().unwrap();
        let (mut command, ready) = match self.make {
            Make::Labelcast => (self.labelcast(), "listening address="),
            make => {
                fs::write(&file, self.nats_settings()).unwrap();
                let binaries = NATS_SERVERS.as_ref().expect("the test has looked for them");
                let mut command = Command::new(&binaries[make as usize]);
                command.arg("-c").arg(file.path());
                (command, "Server is ready")
            }
        };
        let process = Process::spawn(&mut command);
        process.logged_after(ready);
        let node = Node { plan: self.clone(), process };
        if self.make != Make::Labelcast && self.cluster.is_some() {
            node.wait_for_log("Listening for route connections");
        }
        node
    }

    fn labelcast(&self) -> Command {
        let (mut command, host) = (labelcast(), self.host);
        command.args(["serve", "--cores=none", "--workers=2", "--name", &self.name]);
        command.arg(format!("--listen={host}:{CLIENT_PORT}"));
        command.arg(format!("--monitor={host}:{MONITOR_PORT}"));
        command.arg(format!("--leaf-listen={host}:{LEAF_PORT}"));
        if let Some(cluster) = &self.cluster {
            command.args(["--cluster-name", cluster]);
            command.arg(format!("--cluster-listen={host}:{ROUTE_PORT}"));
        }
        command.args(self.routes.iter().flat_map(|url| ["--route", url]));
        command.args(self.hubs.iter().flat_map(|url| ["--leaf", url])).args(&self.flags);
        command
    }

    fn nats_settings(&self) -> String {
        let Self { host, name, routes, .. } = self;
        let more = |block| {
            let texts = self.settings.iter().filter(|it| it.0 == block);
            texts.map(|it| format!("{}\n", it.1)).collect::<String>()
        };
        let remote = |url| format!("{{ url: {url:?}\n{} }}\n", more("remote"));
        let mut text = format!(
            "server_name: {name:?}\nlisten: \"{host}:{CLIENT_PORT}\"\n\
             http: \"{host}:{MONITOR_PORT}\"\n{}\
             leafnodes {{ listen: \"{host}:{LEAF_PORT}\"\n{}remotes: [{}] }}\n",
            more(""),
            more("leafnodes"),
            self.hubs.iter().map(remote).collect::<String>(),
        );
        if let Some(cluster) = &self.cluster {
            // Its connections come from 127.0.0.1, where it does not listen.
            let advertise = match host.is_unspecified() {
                true => String::new(),
                false => format!("advertise: \"{}\"\n", self.route_address()),
            };
            text += &format!(
                "cluster {{ name: {cluster:?}\nlisten: \"{host}:{ROUTE_PORT}\"\n{advertise}\
                 routes: {routes:?}\n{} }}\n",
                more("cluster"),
            );
        }
        text
    }
}

/// It is killed when dropped.
pub struct Node {
    pub plan: Plan,
    pub process: Process,
}

impl std::ops::Deref for Node {
    type Target = Plan;

    fn deref(&self) -> &Plan {
        &self.plan
    }
}

impl Node {
    pub fn client(&self) -> Client {
        Client::connect(self.client_address(), "")
    }

    /// Returns what starts it again.
    pub fn kill(self) -> Plan {
        self.plan.clone()
    }

    pub fn get(&self, path: &str) -> String {
        let mut stream = TcpStream::connect((self.ip, MONITOR_PORT)).unwrap();
        stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).unwrap();
        response.split_once("\r\n\r\n").expect("an HTTP response").1.to_owned()
    }

    pub fn json(&self, path: &str) -> Value {
        serde_json::from_str(&self.get(path)).unwrap()
    }

    /// One series of labelcast's, such as `links{kind="leaf"}`.
    #[track_caller]
    pub fn metric(&self, series: &str) -> u64 {
        let (text, start) = (self.get("/metrics"), format!("labelcast_{series} "));
        text.lines().find_map(|line| line.strip_prefix(&start)).expect(&text).parse().unwrap()
    }

    /// Waits until labelcast's links are to exactly these names, which are in order.
    #[track_caller]
    pub fn wait_for_links(&self, names: &[&str]) {
        wait_until(&format!("{} has links to {names:?}", self.name), || {
            let page = self.json("/links");
            let links = page["links"].as_array().unwrap().iter();
            let mut present: Vec<_> = links.map(|link| link["name"].as_str().unwrap()).collect();
            present.sort_unstable();
            present == names
        });
    }

    #[track_caller]
    pub fn wait_for_log(&self, words: &str) {
        self.process.logged_after(words);
    }
}
