//! Drives a puppet.
//!
//! A command is a JSON object, whose `do` is `connect`, `subscribe`, `publish`, `request`, `flush`
//! or `drain`. A report is an object whose `from` is `answer` (one for each command),
//! `status` (the library's events), or the name of a subscription.

use std::collections::{HashMap, VecDeque};
use std::io::{self, BufRead, BufReader, PipeWriter, Write};
use std::net::SocketAddr;
use std::sync::mpsc::{self, Receiver};
use std::thread;

use serde_json::{Value, json};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

use crate::common::{PATIENCE, Process};
use crate::puppet;

#[derive(Clone, Copy, PartialEq)]
pub enum Library {
    Rust,
    Python,
    /// nats-core, the successor of nats-py.
    PythonCore,
    JavaScript,
    C,
}

enum Puppet {
    Thread(UnboundedSender<Value>),
    Script(Process, PipeWriter),
}

pub struct Client {
    puppet: Puppet,
    reports: Receiver<Value>,
    /// Reports that came while another was awaited, by their source.
    held: HashMap<String, VecDeque<Value>>,
}

impl Client {
    /// `options` may have `echo`, `user`, `password`, `ca`, `tls_first`, and a `url` for a WebSocket.
    #[track_caller]
    pub fn connect(library: Library, address: SocketAddr, options: Value) -> Self {
        let (client, answer) = Self::try_connect(library, address, options);
        assert_eq!(answer["error"], Value::Null);
        client
    }

    pub fn try_connect(library: Library, address: SocketAddr, mut options: Value) -> (Self, Value) {
        let (reporter, reports) = mpsc::channel();
        let puppet = if let Some(mut command) = library.script("puppet") {
            let ((stdin, input), (output, stdout)) = (io::pipe().unwrap(), io::pipe().unwrap());
            thread::spawn(move || {
                let mut lines = BufReader::new(output).lines().map_while(Result::ok);
                lines.try_for_each(|line| reporter.send(serde_json::from_str(&line).unwrap()))
            });
            // A WebSocket in Node takes no authority of its own.
            command.envs(options["ca"].as_str().map(|path| ("NODE_EXTRA_CA_CERTS", path)));
            Puppet::Script(Process::spawn(command.stdin(stdin).stdout(stdout)), input)
        } else {
            let (input, commands) = unbounded_channel();
            thread::spawn(|| puppet::run(commands, reporter));
            Puppet::Thread(input)
        };
        let mut client = Self { puppet, reports, held: HashMap::new() };
        if options["url"].is_null() {
            options["url"] = format!("nats://{address}").into();
        }
        client.begin("connect", options);
        let answer = client.next("answer");
        (client, answer)
    }

    /// Sends a command, and leaves its answer to be read.
    pub fn begin(&mut self, verb: &str, mut command: Value) {
        command["do"] = verb.into();
        match &mut self.puppet {
            Puppet::Thread(input) => input.send(command).unwrap(),
            Puppet::Script(_, input) => input.write_all(format!("{command}\n").as_bytes()).unwrap(),
        }
    }

    #[track_caller]
    pub fn run(&mut self, verb: &str, command: Value) {
        self.begin(verb, command);
        assert_eq!(self.next("answer"), json!({}), "{verb}");
    }

    /// The subscription is named after its subject, and is in force on return.
    #[track_caller]
    pub fn subscribe(&mut self, subject: &str) {
        self.run("subscribe", json!({"name": subject, "subject": subject}));
        self.round_trip();
    }

    #[track_caller]
    pub fn publish(&mut self, subject: &str, data: &str) {
        self.run("publish", json!({"subject": subject, "data": data}));
    }

    /// By a request, since not every library's flush waits for the server.
    #[track_caller]
    pub fn round_trip(&mut self) {
        self.begin("request", json!({"subject": "nobody", "data": ""}));
        assert_eq!(self.next("answer"), json!({"error": "no responders"}));
    }

    /// Keeps the library from reading its socket while `meanwhile` runs.
    pub fn stalled(&mut self, meanwhile: impl FnOnce()) {
        if let Puppet::Script(process, _) = &self.puppet {
            process.pause();
            meanwhile();
            process.signal(libc::SIGCONT);
        } else {
            self.run("stall", json!({}));
            meanwhile();
            self.run("resume", json!({}));
        }
    }

    /// The next report from this source.
    #[track_caller]
    pub fn next(&mut self, source: &str) -> Value {
        loop {
            if let Some(report) = self.held.get_mut(source).and_then(VecDeque::pop_front) {
                return report;
            }
            self.receive();
        }
    }

    /// The subject and the payload of a subscription's next message, with a space between.
    #[track_caller]
    pub fn line(&mut self, name: &str) -> String {
        let message = self.next(name);
        ["subject", "data"].map(|key| message[key].as_str().unwrap()).join(" ")
    }

    /// Waits until these subscriptions have `total` messages between them, and takes them.
    #[track_caller]
    pub fn shares(&mut self, names: &[&str], total: usize) -> Vec<VecDeque<Value>> {
        while names.iter().filter_map(|&name| self.held.get(name)).flatten().count() < total {
            self.receive();
        }
        names.iter().map(|&name| self.held.remove(name).unwrap_or_default()).collect()
    }

    /// Skips events until one has this text, in lower case.
    #[track_caller]
    pub fn wait_for_status(&mut self, text: &str) {
        while !self.next("status")["text"].as_str().unwrap().to_lowercase().contains(text) {}
    }

    /// Fails if the library has reported a reconnection that no test has waited for.
    #[track_caller]
    pub fn assert_never_reconnected(&mut self) {
        self.round_trip();
        let events = self.held.remove("status").unwrap_or_default();
        assert!(events.iter().all(|event| event["text"] != "reconnected"), "{events:?}");
    }

    #[track_caller]
    fn receive(&mut self) {
        let Ok(mut report) = self.reports.recv_timeout(PATIENCE) else {
            panic!("no report came; the events were {:?}", self.held.get("status"))
        };
        let source = report.as_object_mut().unwrap().remove("from").unwrap();
        self.held.entry(source.as_str().unwrap().into()).or_default().push_back(report);
    }
}
