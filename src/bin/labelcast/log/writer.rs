//! The thread that writes the log, and reports what is missing from it.

use std::io::Write;
use std::sync::atomic::Ordering;
use std::time::Instant;

use crossbeam::channel::Receiver;
use tracing::Level;

use super::Shared;
use super::limiter::WINDOW;
use super::line::Line;

pub(super) enum Command {
    Write(Line),
    /// There is now a count of suppressed lines to report when it is due.
    Wake,
    Finish,
}

pub(super) fn run(shared: &Shared, queue: &Receiver<Command>, mut output: impl Write) {
    // A closed standard error is no reason to stop serving.
    let mut write = |line: Line| _ = output.write_all(line.render(shared.format.load()).as_bytes());
    let mut is_finishing = false;
    while !is_finishing {
        // No timer runs unless a report is pending, so an idle server stays asleep.
        let command = match shared.limiter.next_report() {
            Some(due) => queue.recv_deadline(due).ok(),
            None => queue.recv().ok(),
        };
        match command {
            Some(Command::Write(line)) => write(line),
            Some(Command::Finish) => is_finishing = true,
            Some(Command::Wake) | None => {}
        }
        let until = if is_finishing { Instant::now() + WINDOW } else { Instant::now() };
        for report in shared.limiter.take_reports(until) {
            let line = Line::new(report.level, "suppressed similar lines");
            write(line.with("count", report.count).with("first", report.first_message));
        }
        if queue.is_empty() || is_finishing {
            let count = shared.overflowed.swap(0, Ordering::Relaxed);
            if count > 0 {
                let message = "dropped lines, since standard error was not read in time";
                write(Line::new(Level::WARN, message).with("count", count));
            }
        }
    }
}
