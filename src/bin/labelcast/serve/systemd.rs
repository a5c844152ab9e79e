//! Tells systemd what the server is doing. Without `NOTIFY_SOCKET`, nothing is sent.

use std::time::Duration;

use sd_notify::NotifyState;

pub const LAME_DUCK_REPORT_INTERVAL: Duration = Duration::from_secs(1);
/// How long systemd is to wait after each report. It covers the stop that follows the last.
const STOP_EXTENSION_MICROS: u32 = 60_000_000;

pub fn ready() {
    notify(&[NotifyState::Ready]);
}

pub fn reloading() {
    // `Type=notify-reload` uses the time to tell this reload from an earlier one.
    let now = NotifyState::monotonic_usec_now();
    notify(&[NotifyState::Reloading].into_iter().chain(now).collect::<Vec<_>>());
}

/// A lame duck is not `STOPPING`: systemd would start its time-out, and a stop would send no signal.
/// Where a stop began the lame duck, the extension lets it take as long as its settings say.
pub fn lame_duck(clients: usize) {
    let status = format!("lame duck, waiting for clients to leave: {clients}");
    notify(&[NotifyState::Status(&status), NotifyState::ExtendTimeoutUsec(STOP_EXTENSION_MICROS)]);
}

pub fn stopping() {
    notify(&[NotifyState::Stopping]);
}

fn notify(states: &[NotifyState<'_>]) {
    if let Err(error) = sd_notify::notify(states) {
        tracing::warn!(%error, "cannot notify the service manager; check NOTIFY_SOCKET");
    }
}
