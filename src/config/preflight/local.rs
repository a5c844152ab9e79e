//! Whether clients on this host could be served through shared memory.

use std::fs;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use nix::unistd::{AccessFlags, access};
use socket2::SockAddr;

use super::Finding;
use crate::Config;
use crate::config::threads::ThreadPlan;

pub(super) fn examine(config: &Config, threads: &[ThreadPlan]) -> [Option<Finding>; 2] {
    let receivers = threads.iter().filter(|thread| thread.reads_feeds).count();
    let sizes = config.segment_sizes(receivers).err().map(|error| {
        let text = error.to_string();
        let (problem, cure) = text.split_once("; ").unwrap_or((&text, ""));
        Finding::fatal(problem, cure)
    });
    [sizes, config.local_listen.as_deref().and_then(socket)]
}

fn socket(path: &Path) -> Option<Finding> {
    let problem = |fault: &str| format!("local_listen is {}, which {fault}", path.display());
    if SockAddr::unix(path).is_err() {
        return Some(Finding::fatal(problem("is too long for a socket"), "use at most 107 bytes"));
    }
    if fs::symlink_metadata(path).is_ok_and(|file| !file.file_type().is_socket()) {
        return Some(Finding::fatal(problem("exists and is no socket"), "name a new file"));
    }
    // Only a warning, since systemd makes a unit's directory when it starts the unit.
    let directory = std::path::absolute(path).ok()?.parent()?.to_owned();
    let error = access(&directory, AccessFlags::W_OK).err()?;
    Some(Finding::warning(
        problem(&format!("this user cannot make: {}", error.desc())),
        format!("see that {} exists, and that the server may write to it", directory.display()),
    ))
}
