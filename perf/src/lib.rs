//! The method that `perf/run` and `perf/peers/run` share: how a server is started and placed, and
//! how figures are reduced and shown.

pub mod hardware;
pub mod metric;
pub mod placement;
pub mod server;

use std::io::{self, ErrorKind};
use std::process::ExitCode;

use clap::ValueEnum;

/// The values that were named, or all if none was: in the order of declaration, and once each.
pub fn named_or_all<T: ValueEnum + PartialEq>(named: &[T]) -> Vec<T> {
    let all = T::value_variants().iter().cloned();
    all.filter(|value| named.is_empty() || named.contains(value)).collect()
}

/// Reports a failure after `prefix`. A reader that has seen enough, such as `head`, is none.
pub fn exit_code(prefix: &str, outcome: anyhow::Result<()>) -> ExitCode {
    let is_closed_pipe = |error: &io::Error| error.kind() == ErrorKind::BrokenPipe;
    match outcome {
        Err(error) if !error.downcast_ref().is_some_and(is_closed_pipe) => {
            eprintln!("{prefix}: {error:#}");
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}
