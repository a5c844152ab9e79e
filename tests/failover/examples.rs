//! Runs the examples, each on its unmodified NATS library, and collects what they print.

#[path = "../../examples/nats_client.rs"]
#[allow(dead_code, reason = "its `main` is not called")]
mod nats_client;

use std::io::{self, BufRead, BufReader, PipeWriter};
use std::process::Command;
use std::sync::mpsc::{self, Receiver};
use std::{fs, thread};

use tokio::sync::oneshot;

use crate::common::{PATIENCE, Process, crate_root, report_shortfall, tool};

#[derive(Clone, Copy, Debug)]
pub enum Language {
    Python,
    JavaScript,
    Rust,
}

impl Language {
    /// Call before entering a network, since it may have to download. If it fails, the test is
    /// reported as skipped, and must return.
    pub fn install_all() -> bool {
        [("python3", "python"), ("node", "javascript")].into_iter().all(|(program, language)| {
            let install =
                || Command::new(crate_root().join("examples/install")).arg(language).status();
            tool(program).is_some() && {
                let is_installed = install().is_ok_and(|status| status.success());
                if !is_installed {
                    report_shortfall(&format!(
                        "skipped, since `examples/install {language}` failed"
                    ));
                }
                is_installed
            }
        })
    }
}

/// It ends when dropped.
pub struct Example {
    pub language: Language,
    lines: Receiver<String>,
    _process: Option<Process>,
    _running: Option<oneshot::Sender<()>>,
}

impl Example {
    pub fn start(language: Language, args: &[&str]) -> Self {
        let ((output, stdout), (sender, lines)) = (io::pipe().unwrap(), mpsc::channel());
        let mut printed = BufReader::new(output).lines().map_while(Result::ok);
        thread::spawn(move || printed.try_for_each(|line| sender.send(line)));
        let (clients, examples) =
            (crate_root().join("target/clients"), crate_root().join("examples"));
        let mut command;
        match language {
            Language::Python => {
                command = Command::new(clients.join("python/bin/python"));
                command.arg(examples.join("python/client.py"));
            }
            // Node looks for modules where it runs, if its script is not a file.
            Language::JavaScript => {
                let script = fs::read_to_string(examples.join("javascript/client.js")).unwrap();
                command = Command::new("node");
                command.current_dir(clients.join("javascript"));
                command.args(["--input-type=module", "--eval", &script, "--"]);
            }
            Language::Rust => {
                let running = run_on_a_thread(args.iter().map(|&arg| arg.into()).collect(), stdout);
                return Self { language, lines, _process: None, _running: Some(running) };
            }
        }
        let process = Process::spawn(command.args(args).stdout(stdout));
        Self { language, lines, _process: Some(process), _running: None }
    }

    #[track_caller]
    pub fn line(&self) -> String {
        let line = self.lines.recv_timeout(PATIENCE);
        line.unwrap_or_else(|why| panic!("{:?} printed no more: {why}", self.language))
    }
}

/// Cargo does not build examples for one test, so this one is a module.
fn run_on_a_thread(args: Vec<String>, stdout: PipeWriter) -> oneshot::Sender<()> {
    let (running, stopped) = oneshot::channel();
    thread::spawn(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async {
            tokio::select! {
                outcome = nats_client::run(args.into_iter(), io::LineWriter::new(stdout)) => outcome.unwrap(),
                _ = stopped => {}
            }
        });
    });
    running
}
