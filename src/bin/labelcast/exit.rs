//! How a command's outcome becomes an exit status and a line on standard error.

use std::io::{self, Write};
use std::process::ExitCode;

use labelcast::tooling::escape::printable_message;

/// Arguments that each parse, but make no sense together.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BadUsage(pub String);

/// A failed write to standard output. It has a type of its own so that a reader that has seen
/// enough, such as `head`, is not confused with a broken socket.
#[derive(Debug, thiserror::Error)]
#[error("cannot write to standard output")]
pub struct OutputFailed(#[source] pub io::Error);

/// Reports a failure, and gives the status: 0 done, 1 failed, 2 bad usage.
pub fn conclude(outcome: anyhow::Result<()>) -> ExitCode {
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    if let Some(OutputFailed(cause)) = error.downcast_ref()
        && cause.kind() == io::ErrorKind::BrokenPipe
    {
        return ExitCode::SUCCESS;
    }
    // It may quote a file or a peer, so its further lines are indented, and none passes for another.
    let text = format!("{error:#}");
    let lines: Vec<_> = text.lines().map(|line| printable_message(line.trim_start())).collect();
    // If standard error is closed too, the status has to speak for itself.
    let _ = writeln!(io::stderr(), "labelcast: {}", lines.join("\n  "));
    if error.is::<BadUsage>() { ExitCode::from(2) } else { ExitCode::FAILURE }
}

/// A bad setting is bad usage, whether a flag or the file gave it.
pub fn blame_usage(error: labelcast::Error) -> anyhow::Error {
    match error {
        labelcast::Error::Config(text) => BadUsage(text).into(),
        other => other.into(),
    }
}
