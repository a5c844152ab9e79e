//! `labelcast serve`, on free ports.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::{Command, ExitStatus};

use super::connection::Connection;
use super::environment::allowed_cores;
use super::process::{Process, labelcast};
use super::wait::{PATIENCE, holds_in_time};

#[derive(Clone, Copy, Debug)]
pub enum Threads {
    /// One core, on which receiver and worker share a thread.
    Shared,
    /// Two receivers and two workers. Connections go to the workers in turn.
    Several,
}

impl Threads {
    pub fn flags(self) -> Vec<String> {
        match self {
            Self::Shared => {
                let core = fastrand::choice(allowed_cores()).unwrap();
                vec![format!("--cores={core}")]
            }
            Self::Several => vec!["--receivers=2".into(), "--workers=2".into()],
        }
    }
}

/// It is killed when dropped, and shows its log if the test has failed.
pub struct Server {
    pub process: Process,
    pub address: SocketAddr,
    pub monitor: SocketAddr,
}

impl Server {
    /// Returns once it accepts clients.
    pub fn start(flags: &[&str]) -> Self {
        let ports = ["--listen=127.0.0.1:0", "--monitor=127.0.0.1:0"].into_iter();
        let ports = ports.filter(|port| {
            let name = port.split('=').next().unwrap();
            !flags.iter().any(|flag| flag.starts_with(name))
        });
        Self::spawn(labelcast().arg("serve").args(ports).args(flags))
    }

    /// The command must serve with a client port and a monitor.
    pub fn spawn(command: &mut Command) -> Self {
        let process = Process::spawn(command);
        let address = process.logged_after("listening address=").parse().unwrap();
        let monitor = process.logged_after("monitoring address=").parse().unwrap();
        Self { process, address, monitor }
    }

    pub fn start_on(threads: Threads, flags: &[&str]) -> Self {
        let threads = threads.flags();
        Self::start(&threads.iter().map(String::as_str).chain(flags.to_vec()).collect::<Vec<_>>())
    }

    pub fn url(&self) -> String {
        format!("nats://{}", self.address)
    }

    pub fn websocket_address(&self) -> SocketAddr {
        self.process.logged_after("accepting WebSockets address=").parse().unwrap()
    }

    pub fn connect(&self) -> Connection {
        Connection::connect(self.address)
    }

    /// Sends a signal, and waits for the end.
    pub fn stop(&mut self, signal: libc::c_int) -> ExitStatus {
        self.process.signal(signal);
        self.process.wait()
    }

    /// The status and the body of the monitor's answer.
    pub fn get(&self, path: &str) -> (u16, String) {
        get(self.monitor, path)
    }

    /// The sum of a metric's series. The name is without `labelcast_`, and may be followed by one
    /// label that the series must have: `connections_closed_total reason="slow"`.
    #[track_caller]
    pub fn metric(&self, query: &str) -> u64 {
        metric(self.monitor, query)
    }

    #[track_caller]
    pub fn wait_for_metric(&self, query: &str, value: u64) {
        if !holds_in_time(|| self.metric(query) == value) {
            assert_eq!(self.metric(query), value, "{query}");
        }
    }
}

/// As [`Server::get`], for any monitor.
pub fn get(monitor: SocketAddr, path: &str) -> (u16, String) {
    let mut stream = TcpStream::connect(monitor).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(format!("GET {path} HTTP/1.0\r\nHost: test\r\n\r\n").as_bytes()).unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).unwrap();
    let (head, body) = response.split_once("\r\n\r\n").expect("an HTTP response");
    (head.split(' ').nth(1).unwrap().parse().unwrap(), body.to_owned())
}

/// As [`Server::metric`], for any engine's monitor.
#[track_caller]
pub fn metric(monitor: SocketAddr, query: &str) -> u64 {
    let (name, label) = query.split_once(' ').unwrap_or((query, ""));
    let (_, text) = get(monitor, "/metrics");
    let values = text.lines().filter_map(|line| {
        let rest = line.strip_prefix("labelcast_")?.strip_prefix(name)?;
        let (labels, value) = rest.rsplit_once(' ')?;
        let is_wanted = rest.starts_with([' ', '{']) && labels.contains(label);
        is_wanted.then(|| value.parse::<u64>().unwrap())
    });
    let Some(sum) = values.reduce(|a, b| a + b) else { panic!("no {query} in:\n{text}") };
    sum
}
