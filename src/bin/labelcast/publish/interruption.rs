//! Puts off SIGINT and SIGTERM until a feed's session has been ended.

use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::{flag, low_level};

/// Its descriptor is readable once a signal has come. A second signal kills the process at once.
pub struct Interruption {
    /// The signal's number, or 0.
    signal: Arc<AtomicUsize>,
    bell: UnixStream,
}

impl Interruption {
    pub fn catch() -> io::Result<Self> {
        let (bell, ringer) = UnixStream::pair()?;
        let (caught, has_come) = (Arc::<AtomicUsize>::default(), Arc::<AtomicBool>::default());
        for signal in [SIGINT, SIGTERM] {
            flag::register_conditional_default(signal, Arc::clone(&has_come))?;
            flag::register(signal, Arc::clone(&has_come))?;
            flag::register_usize(signal, Arc::clone(&caught), signal as usize)?;
            low_level::pipe::register(signal, ringer.try_clone()?)?;
        }
        Ok(Self { signal: caught, bell })
    }

    /// Fails once a signal has come.
    pub fn check(&self) -> anyhow::Result<()> {
        anyhow::ensure!(self.signal.load(SeqCst) == 0, "interrupted");
        Ok(())
    }

    /// Dies of the signal, if one came, so that nobody takes the input for wholly sent.
    pub fn obey(self) {
        if let signal @ 1.. = self.signal.load(SeqCst) {
            let _ = low_level::emulate_default_handler(signal as i32);
        }
    }
}

impl AsRawFd for Interruption {
    fn as_raw_fd(&self) -> RawFd {
        self.bell.as_raw_fd()
    }
}
