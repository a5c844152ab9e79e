//! Makes a panic in any thread the last line of the log, and the end of the process.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::panic::{self, PanicHookInfo};
use std::sync::Arc;
use std::{process, thread};

use tracing::Level;

use super::line::Line;
use super::{Log, WRITER_NAME};

impl Log {
    /// The line is written at any log level. The standard hook would write it itself, and so
    /// wait for ever on a standard error that nobody reads.
    pub fn abort_on_panic(&self) {
        let (shared, standard_hook) = (Arc::clone(&self.shared), panic::take_hook());
        panic::set_hook(Box::new(move |panic| {
            match thread::current().name().unwrap_or_default() {
                WRITER_NAME => standard_hook(panic),
                name => shared.finish(Some(describe(name, panic))),
            }
            process::abort();
        }));
    }
}

fn describe(thread: &str, panic: &PanicHookInfo<'_>) -> Line {
    let line = Line::new(Level::ERROR, "aborting, since a thread panicked; report this as a bug")
        .with("thread", thread)
        .with("panic", panic.payload_as_str())
        .with("at", panic.location().map(ToString::to_string));
    let backtrace = Backtrace::capture();
    match backtrace.status() {
        BacktraceStatus::Captured => line.with("backtrace", backtrace.to_string()),
        _ => line,
    }
}

#[cfg(test)]
mod tests {
    use std::env;
    use std::io::{self, Write};
    use std::os::fd::OwnedFd;
    use std::os::unix::net::UnixStream;
    use std::os::unix::process::ExitStatusExt;
    use std::process::{Child, Command, Stdio};
    use std::time::{Duration, Instant};

    use labelcast::{LogFormat, LogLevel};
    use serde_json::Value;

    use super::*;

    const IS_CHILD: &str = "LABELCAST_TEST_IS_CHILD";

    /// Runs the calling test again in a child, where this call panics in a thread.
    fn panicking_child(stderr: Stdio) -> Child {
        if env::var_os(IS_CHILD).is_some() {
            rlimit::Resource::CORE.set(0, 0).unwrap();
            let log = Log::install(LogLevel::Info, LogFormat::Json).unwrap();
            log.abort_on_panic();
            tracing::info!("before");
            let doomed = thread::Builder::new().name("doomed".into());
            _ = doomed.spawn(|| panic!("a bug")).unwrap().join();
            process::exit(0);
        }
        let mut command = Command::new(env::current_exe().unwrap());
        command.args([thread::current().name().unwrap(), "--exact"]).env(IS_CHILD, "1");
        command.env("RUST_BACKTRACE", "0").stdout(Stdio::null()).stderr(stderr).spawn().unwrap()
    }

    #[test]
    fn a_panic_follows_the_queued_lines_and_aborts() {
        let output = panicking_child(Stdio::piped()).wait_with_output().unwrap();
        assert_eq!(output.status.signal(), Some(libc::SIGABRT));
        let log = String::from_utf8(output.stderr).unwrap();
        let lines: Vec<Value> = log.lines().map(|line| line.parse().unwrap()).collect();
        let [before, last] = &lines[..] else { panic!("{log}") };
        assert_eq!(before["message"], "before");
        assert_eq!([&last["thread"], &last["panic"]], ["doomed", "a bug"]);
    }

    #[test]
    fn a_panic_aborts_though_nobody_reads_the_log() {
        let (mut full, _unread) = UnixStream::pair().unwrap();
        full.set_nonblocking(true).unwrap();
        let error = std::iter::repeat_with(|| full.write(&[0; 4096])).find_map(Result::err);
        assert_eq!(error.unwrap().kind(), io::ErrorKind::WouldBlock);
        full.set_nonblocking(false).unwrap();

        let mut child = panicking_child(OwnedFd::from(full).into());
        let deadline = Instant::now() + Duration::from_secs(60);
        while child.try_wait().unwrap().is_none() && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(10));
        }
        child.kill().unwrap();
        assert_eq!(child.wait().unwrap().signal(), Some(libc::SIGABRT));
    }
}
