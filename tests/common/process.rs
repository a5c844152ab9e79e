//! A child process whose log is kept, and which ends with the test.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use super::wait::{wait_for, wait_until};

/// The binary under test.
pub fn labelcast() -> Command {
    Command::new(env!("CARGO_BIN_EXE_labelcast"))
}

pub struct Process {
    child: Child,
    log: Arc<Mutex<String>>,
    log_reader: JoinHandle<()>,
}

impl Process {
    /// Takes its standard error as the log.
    pub fn spawn(command: &mut Command) -> Self {
        let mut child = command.stderr(Stdio::piped()).spawn().expect("the program starts");
        let lines = BufReader::new(child.stderr.take().unwrap()).lines().map_while(Result::ok);
        let log = Arc::<Mutex<String>>::default();
        let written = Arc::clone(&log);
        let log_reader = thread::spawn(move || {
            lines.for_each(|line| written.lock().unwrap().extend([line.as_str(), "\n"]));
        });
        Self { child, log, log_reader }
    }

    /// Leaves its standard error as the command has it.
    pub fn spawn_unlogged(command: &mut Command) -> Self {
        let child = command.spawn().expect("the program starts");
        Self { child, log: Arc::default(), log_reader: thread::spawn(|| {}) }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn log(&self) -> String {
        self.log.lock().unwrap().clone()
    }

    /// The word that follows `marker`, once the log has it.
    #[track_caller]
    pub fn logged_after(&self, marker: &str) -> String {
        wait_for(&format!("the log has {marker:?}"), || {
            let has_ended = self.log_reader.is_finished();
            let log = self.log();
            let rest = log.split_once(marker).map(|(_, rest)| rest);
            assert!(rest.is_some() || !has_ended, "it ended without logging {marker:?}");
            rest?.split(char::is_whitespace).next().map(str::to_owned)
        })
    }

    #[allow(unsafe_code)]
    pub fn signal(&self, signal: libc::c_int) {
        // SAFETY: the call takes no pointers.
        assert_eq!(unsafe { libc::kill(self.id() as libc::pid_t, signal) }, 0);
    }

    /// Returns once none of its threads runs. `SIGCONT` undoes it.
    pub fn pause(&self) {
        self.signal(libc::SIGSTOP);
        wait_until("it is paused", || {
            self.thread_status("State").iter().all(|state| state.starts_with('T'))
        });
    }

    /// The memory that it has written to.
    pub fn resident_kib(&self) -> usize {
        self.thread_status("RssAnon")[0].trim_end_matches(" kB").parse().unwrap()
    }

    /// One field of `/proc/PID/task/TID/status`, for each thread.
    pub fn thread_status(&self, field: &str) -> Vec<String> {
        let value = |status: String| {
            let line = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
            line.unwrap().trim().to_owned()
        };
        let threads = fs::read_dir(format!("/proc/{}/task", self.id())).unwrap();
        threads
            .map(|at| value(fs::read_to_string(at.unwrap().path().join("status")).unwrap()))
            .collect()
    }

    /// Waits for its end, after which the log is complete.
    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        wait_for("the process ends", || {
            self.child.try_wait().unwrap().filter(|_| self.log_reader.is_finished())
        })
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
        if thread::panicking() {
            eprintln!("log of process {}:\n{}", self.id(), self.log());
        }
    }
}
