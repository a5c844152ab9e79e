//! `labelcast serve`: the engine, until a signal stops it.

mod flags;
mod systemd;

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use labelcast::{Engine, Feed};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGUSR2};
use signal_hook::iterator::Signals;

pub use self::flags::Flags;
use crate::exit::blame_usage;
use crate::log::Log;

/// How often a lame duck looks whether its clients have gone.
const LAME_DUCK_POLL: Duration = Duration::from_millis(20);

/// Join feeds, and serve their labels to NATS clients
///
/// SIGHUP reloads users, permissions, certificates, feeds, mounts, relays and streams. SIGUSR2 asks
/// clients to move, and exits once they have gone. SIGTERM and SIGINT send what is queued, and exit.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    flags: Flags,
}

pub fn run(Args { flags }: &Args) -> Result<()> {
    // First of all, so that no signal finds its default action, which is to kill.
    let mut signals =
        Signals::new([SIGTERM, SIGINT, SIGHUP, SIGUSR2]).context("cannot catch signals")?;
    let settings = flags.settings()?;
    let log = Log::install(settings.log_level(), settings.log_format())
        .context("cannot start the log's thread")?;
    // A server that has lost a thread would look alive and deliver nothing.
    log.abort_on_panic();
    // Every connection is a descriptor. If this fails, the acceptor says so when it matters.
    _ = rlimit::increase_nofile_limit(u64::MAX);
    labelcast::tooling::heap::limit_slack();

    let engine = settings.to_config().and_then(Engine::start).map_err(blame_usage)?;
    announce(&engine, settings.feeds());
    systemd::ready();
    handle_signals(&mut signals, &engine, flags, &log);
    tracing::info!("stopping");
    systemd::stopping();
    Ok(engine.stop()?)
}

fn announce(engine: &Engine, feeds: &[Feed]) {
    for feed in feeds {
        tracing::info!(feed = feed.name(), address = %feed.address(), "joined");
    }
    if let Some(address) = engine.monitor_address() {
        tracing::info!(%address, "monitoring");
    }
    if let Some(address) = engine.cluster_address() {
        tracing::info!(%address, "accepting routes");
    }
    if let Some(address) = engine.leaf_address() {
        tracing::info!(%address, "accepting leaves");
    }
    if let Some(address) = engine.websocket_address() {
        tracing::info!(%address, "accepting WebSockets");
    }
    if let Some(path) = engine.local_path() {
        tracing::info!(path = %path.display(), "accepting local clients");
    }
    if let Some(address) = engine.client_address() {
        tracing::info!(%address, version = env!("CARGO_PKG_VERSION"), "listening");
    }
}

/// Acts on signals, and returns when it is time to stop.
fn handle_signals(signals: &mut Signals, engine: &Engine, flags: &Flags, log: &Log) {
    let (mut is_lame_duck, mut next_report) = (false, Instant::now());
    while !is_lame_duck || engine.connections() > 0 {
        let arrived = if is_lame_duck {
            if Instant::now() >= next_report {
                systemd::lame_duck(engine.connections());
                next_report = Instant::now() + systemd::LAME_DUCK_REPORT_INTERVAL;
            }
            thread::sleep(LAME_DUCK_POLL);
            signals.pending()
        } else {
            signals.wait()
        };
        for signal in arrived {
            match signal {
                SIGUSR2 if is_lame_duck => tracing::info!("the server is a lame duck already"),
                SIGHUP => reload(engine, flags, log),
                SIGUSR2 => {
                    is_lame_duck = true;
                    engine.begin_lame_duck();
                    tracing::info!(clients = engine.connections(), "waiting for clients to leave");
                }
                _ => return,
            }
        }
    }
}

fn reload(engine: &Engine, flags: &Flags, log: &Log) {
    systemd::reloading();
    let mut loaded = None;
    let outcome =
        engine.reload_with(|| anyhow::Ok(loaded.insert(flags.settings_for_reload()?).to_config()?));
    match outcome.map(|unapplied| (loaded.expect("they were loaded"), unapplied)) {
        Ok((settings, unapplied)) => {
            log.configure(settings.log_level(), settings.log_format());
            if !unapplied.is_empty() {
                let settings = unapplied.join(",");
                tracing::warn!(%settings, "these changes need a restart");
            }
            tracing::info!(feeds = settings.feeds().len(), "reloaded");
        }
        Err(error) if matches!(error.downcast_ref(), Some(labelcast::Error::PartlyReloaded(_))) => {
            tracing::error!("cannot reload wholly, and part has changed: {error}");
        }
        Err(error) => tracing::error!("cannot reload, so nothing has changed: {error:#}"),
    }
    systemd::ready();
}
