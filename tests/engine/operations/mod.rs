//! Running a server for others: its file, reloads, signals, log, and the client's credentials.

mod check;
mod cores;
mod credentials;
mod events;
mod health;
mod large_messages;
mod log;
mod memory;
mod reload;
mod signals;
mod streams;
mod tools;

use std::fs;
use std::io::{self, BufRead, BufReader, PipeReader};
use std::process::{Command, Output};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

use crate::common::{Process, Server, labelcast, report_shortfall, wait_until};

const LABELCAST: &str = env!("CARGO_BIN_EXE_labelcast");

/// A directory with a server's files. Client commands run in it, and the server elsewhere.
struct Site(TempDir);

impl Site {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn path(&self, name: &str) -> String {
        self.0.path().join(name).to_str().unwrap().to_owned()
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
    }

    /// Writes `AUTHORITY.pem`, and `NAME.pem` and `NAME.key` for each holder, all for 127.0.0.1.
    fn issue(&self, authority: &str, holders: &[&str]) {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, authority);
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        self.write(&format!("{authority}.pem"), issuer.pem());
        for holder in holders {
            let key = KeyPair::generate().unwrap();
            let params = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
            self.write(&format!("{holder}.pem"), params.signed_by(&key, &issuer).unwrap().pem());
            self.write(&format!("{holder}.key"), key.serialize_pem());
        }
    }

    fn serve(&self, settings: &str, flags: &[&str]) -> Server {
        self.write("site.toml", settings);
        Server::start(&[&["--config", &self.path("site.toml")], flags].concat())
    }

    /// Returns what the server logged, once it has accepted or refused the settings.
    fn reload(&self, server: &Server, settings: &str) -> String {
        self.write("site.toml", settings);
        hang_up(server)
    }

    /// `line` is split at spaces. Leading `NAME=value` words are the environment, as in a shell.
    fn command(&self, line: &str) -> Command {
        let (mut command, mut words) = (labelcast(), line.split_whitespace().peekable());
        while let Some(variable) = words.next_if(|word| word.contains('=')) {
            command.envs(variable.split_once('='));
        }
        command.args(words).current_dir(&self.0);
        command
    }

    /// Runs a command, which must exit with `status`, say `words`, and give away no secret.
    #[track_caller]
    fn expect(&self, line: &str, status: i32, words: &str) -> String {
        let Output { status: exit, stdout, stderr } = self.command(line).output().unwrap();
        let said = String::from_utf8([stdout, stderr].concat()).unwrap();
        assert!(exit.code() == Some(status) && said.contains(words), "{line}: {exit}: {said}");
        assert!(!said.contains("SECRET"), "{line}: {said}");
        said
    }

    fn subscribe(&self, line: &str) -> Listener {
        let (output, stdout) = io::pipe().unwrap();
        let process = Process::spawn(self.command(line).stdout(stdout));
        process.logged_after("subscribed on ");
        Listener { process, output: BufReader::new(output) }
    }
}

/// A running `labelcast sub`.
struct Listener {
    process: Process,
    output: BufReader<PipeReader>,
}

impl Listener {
    /// The next message, which must have come without a reconnection.
    fn line(&mut self) -> String {
        let line = (&mut self.output).lines().next().expect("another line").unwrap();
        assert!(!self.process.log().contains("reconnecting"));
        line
    }
}

/// Starts a server through a command that ends in [`LABELCAST`], and that execs it.
fn serve_through(command: &mut Command, flags: &[&str]) -> Server {
    command.arg("serve").args(flags);
    if !flags.iter().any(|flag| flag.starts_with("--listen")) {
        command.args(["--listen=127.0.0.1:0", "--monitor=127.0.0.1:0"]);
    }
    Server::spawn(command)
}

/// Without namespaces the test is reported as skipped, and must return.
fn can_unshare() -> bool {
    let output = Command::new("unshare").args(["-Urmn", "true"]).output();
    let works = output.is_ok_and(|output| output.status.success());
    if !works {
        report_shortfall("skipped, since it needs unshare and user namespaces");
    }
    works
}

fn hang_up(server: &Server) -> String {
    let earlier = server.process.log().len();
    let news = || server.process.log().split_off(earlier);
    server.process.signal(libc::SIGHUP);
    wait_until("it has reloaded", || {
        news().contains(" reloaded") || news().contains("cannot reload")
    });
    news()
}

fn user(name: &str, rules: &str) -> String {
    format!("[[users]]\nname = '{name}'\npassword = 'SECRET-{name}'\n{rules}\n")
}

/// The flag that connects as a [`user`].
fn login(server: &Server, name: &str) -> String {
    format!("--server {name}:SECRET-{name}@{}", server.address)
}

const TLS: &str = "tls_cert = 'server.pem'\ntls_key = 'server.key'\n";
