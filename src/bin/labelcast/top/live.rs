//! Keeps the screen up to date until the user leaves.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use labelcast::tooling::monitor::MonitorUrl;
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers};
use signal_hook::consts::{SIGINT, SIGQUIT, SIGTERM};

use super::history::History;
use super::sample::Sample;
use super::screen;

/// How long a reading or a signal may wait while we listen for keys.
const KEY_WAIT: Duration = Duration::from_millis(50);

pub fn run(monitor: MonitorUrl, interval: Duration) -> Result<()> {
    let is_signalled = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGQUIT, SIGTERM] {
        signal_hook::flag::register(signal, Arc::clone(&is_signalled))?;
    }
    let readings = spawn_reader(monitor, interval);
    // This also installs a panic hook that restores the terminal.
    let outcome = ratatui::try_init()
        .context("cannot take over the terminal; pipe the output for a plain snapshot")
        .and_then(|mut terminal| watch(&mut terminal, &readings, &is_signalled));
    let restored = ratatui::try_restore().context("cannot restore the terminal");
    outcome.and(restored)
}

/// On a thread of its own, a monitor that hangs cannot hold up the keys.
fn spawn_reader(monitor: MonitorUrl, interval: Duration) -> Receiver<Result<Sample>> {
    let (sender, readings) = mpsc::sync_channel(1);
    thread::spawn(move || {
        while sender.send(Sample::read(&monitor)).is_ok() {
            thread::sleep(interval);
        }
    });
    readings
}

fn watch(
    terminal: &mut DefaultTerminal,
    readings: &Receiver<Result<Sample>>,
    is_signalled: &AtomicBool,
) -> Result<()> {
    let mut history: Option<History> = None;
    let mut failure = None;
    let mut needs_drawing = true;
    while !is_signalled.load(Relaxed) {
        if needs_drawing {
            terminal.draw(|frame| screen::draw(frame, history.as_ref(), failure.as_deref()))?;
        }
        needs_drawing = event::poll(KEY_WAIT)?;
        if needs_drawing && matches!(event::read()?, Event::Key(key) if means_leave(key)) {
            break;
        }
        let reading = match readings.try_recv() {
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

fn means_leave(key: KeyEvent) -> bool {
    match key.code {
        KeyCode::Char('q' | 'Q') | KeyCode::Esc => true,
        KeyCode::Char('c') => key.modifiers.contains(KeyModifiers::CONTROL),
        _ => false,
    }
}
