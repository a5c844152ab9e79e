//! Keeps the screen up to date until the user leaves.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use labelcast::tooling::monitor::MonitorUrl;
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event};
use signal_hook::consts::{SIGINT, SIGQUIT, SIGTERM};

use super::client::ClientPage;
use super::focus::Focus;
use super::history::History;
use super::sample::Sample;
use super::screen;

/// How long a reading or a signal may wait while we listen for keys.
const KEY_WAIT: Duration = Duration::from_millis(50);

pub fn run(monitor: MonitorUrl, interval: Duration, client: Option<String>) -> Result<()> {
    let is_signalled = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGQUIT, SIGTERM] {
        signal_hook::flag::register(signal, Arc::clone(&is_signalled))?;
    }
    let (reader, focus) = (Reader::spawn(monitor, interval, client.clone()), Focus::new(client));
    // This also installs a panic hook that restores the terminal.
    let outcome = ratatui::try_init()
        .context("cannot take over the terminal; pipe the output for a plain snapshot")
        .and_then(|mut terminal| watch(&mut terminal, &reader, focus, &is_signalled));
    let restored = ratatui::try_restore().context("cannot restore the terminal");
    outcome.and(restored)
}

/// On a thread of its own, a monitor that hangs cannot hold up the keys.
struct Reader {
    readings: Receiver<Result<Sample>>,
    /// Takes the client to open from now on, and has it read at once.
    client: Sender<Option<String>>,
}

impl Reader {
    fn spawn(monitor: MonitorUrl, interval: Duration, mut opened: Option<String>) -> Self {
        let ((sender, readings), (client, choices)) = (mpsc::sync_channel(1), mpsc::channel());
        thread::spawn(move || {
            while sender.send(Sample::read(&monitor, opened.as_deref())).is_ok() {
                opened = choices.recv_timeout(interval).unwrap_or(opened);
            }
        });
        Self { readings, client }
    }
}

fn watch(
    terminal: &mut DefaultTerminal,
    reader: &Reader,
    mut focus: Focus,
    is_signalled: &AtomicBool,
) -> Result<()> {
    let mut history: Option<History> = None;
    let mut failure = None;
    let mut needs_drawing = true;
    while !is_signalled.load(Relaxed) {
        if needs_drawing {
            terminal
                .draw(|frame| screen::draw(frame, history.as_ref(), &focus, failure.as_deref()))?;
        }
        needs_drawing = event::poll(KEY_WAIT)?;
        if needs_drawing && !handle_keys(&mut focus, history.as_ref(), reader)? {
            break;
        }
        let reading = match reader.readings.try_recv() {
            Ok(reading) => reading,
            Err(TryRecvError::Empty) => continue,
            Err(TryRecvError::Disconnected) => bail!("the thread that reads the monitor has died"),
        };
        needs_drawing = true;
        failure = reading.as_ref().err().map(|error| format!("{error:#}"));
        match (reading, &mut history) {
            (Ok(sample), Some(history)) => history.push(sample),
            (Ok(sample), None) => history = Some(History::new(sample)),
            (Err(_), _) => {}
        }
    }
    Ok(())
}

/// Takes all that wait, so that a held key does not run on after a slow drawing. Returns false if one
/// means to leave.
fn handle_keys(focus: &mut Focus, history: Option<&History>, reader: &Reader) -> Result<bool> {
    let clients = history.map_or(&[][..], |it| &it.latest.clients.connections);
    let page = history.and_then(|history| ClientPage::new(history, 0));
    let (rows, was_opened) =
        (page.map_or(0, |it| it.subscriptions.rows.len()), focus.opened.clone());
    while event::poll(Duration::ZERO)? {
        if let Event::Key(key) = event::read()?
            && !focus.handle_key(key, clients, rows)
        {
            return Ok(false);
        }
    }
    if focus.opened != was_opened {
        _ = reader.client.send(focus.opened.clone());
    }
    Ok(true)
}
