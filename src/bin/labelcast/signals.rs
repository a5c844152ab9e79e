//! Puts off SIGINT and SIGTERM until a command has tidied up. A second signal kills it at once, in
//! case the tidying hangs.

use std::io;
use std::os::unix::net::UnixStream;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result, ensure};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::{flag, low_level};

const SIGNALS: [libc::c_int; 2] = [SIGINT, SIGTERM];

/// The number of the signal that came, or 0.
static CAUGHT: LazyLock<Arc<AtomicUsize>> = LazyLock::new(Arc::default);

/// From now on, the first signal is only noted.
pub fn catch() -> Result<()> {
    let has_come = Arc::<AtomicBool>::default();
    let register = |signal| {
        flag::register_conditional_default(signal, Arc::clone(&has_come))?;
        flag::register(signal, Arc::clone(&has_come))?;
        flag::register_usize(signal, Arc::clone(&CAUGHT), signal as usize).map(drop)
    };
    SIGNALS.into_iter().try_for_each(register).context("cannot catch signals")
}

/// As [`catch`], with a socket that is readable once a signal has come.
pub fn catch_with_socket() -> Result<UnixStream> {
    catch()?;
    let open = || -> io::Result<_> {
        let (reader, writer) = UnixStream::pair()?;
        for signal in SIGNALS {
            low_level::pipe::register(signal, writer.try_clone()?)?;
        }
        Ok(reader)
    };
    open().context("cannot catch signals")
}

pub fn is_caught() -> bool {
    CAUGHT.load(SeqCst) != 0
}

/// Fails once a signal has come.
pub fn check() -> Result<()> {
    ensure!(!is_caught(), "interrupted");
    Ok(())
}

/// Dies of the signal, if one came, so that nobody takes the work for finished.
pub fn reraise() {
    if let signal @ 1.. = CAUGHT.load(SeqCst) {
        _ = low_level::emulate_default_handler(signal as libc::c_int);
    }
}
