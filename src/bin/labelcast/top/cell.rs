//! Values as they are shown. Red is trouble now; yellow is a warning, or trouble in the past.

use std::time::Duration;

use labelcast::tooling::escape::printable;
use labelcast::tooling::units::{format_bytes, format_rate};
use ratatui::style::{Color, Stylize};
use ratatui::text::Span;

use super::history::Trend;

const NAME_CHARACTERS_MAX: usize = 28;
const REMARK_CHARACTERS_MAX: usize = 48;
/// Sequenced feeds send a heartbeat every second.
const SILENCE_WARNING: Duration = Duration::from_secs(3);
const SILENCE_ALARM: Duration = Duration::from_secs(10);
const FULLNESS_WARNING: f64 = 0.1;
const FULLNESS_ALARM: f64 = 0.5;
const BAR_WIDTH: usize = 10;

pub type Cell = Span<'static>;

pub fn is_alarm(cell: &Cell) -> bool {
    cell.style.fg == Some(Color::Red)
}

pub fn unknown() -> Cell {
    "-".dim()
}

pub fn name(text: &str) -> Cell {
    shortened(text, NAME_CHARACTERS_MAX)
}

pub fn remark(text: &str) -> Cell {
    shortened(text, REMARK_CHARACTERS_MAX)
}

fn shortened(text: &str, characters_max: usize) -> Cell {
    let mut text = printable(text);
    if text.chars().count() > characters_max {
        text = text.chars().take(characters_max - 1).chain(['…']).collect();
    }
    text.into()
}

/// Exact while it is short, and then such as `12.3 M`.
pub fn count(count: u64) -> Cell {
    match count {
        ..100_000 => count.to_string().into(),
        _ => format_rate(count as f64).trim_end_matches("/s").to_owned().into(),
    }
}

pub fn rate(trend: Trend) -> Cell {
    match trend.per_second {
        None => unknown(),
        Some(0.0) => "0 /s".dim(),
        Some(per_second) => format_rate(per_second).into(),
    }
}

pub fn byte_rate(trend: Trend) -> Cell {
    match trend.per_second {
        None => unknown(),
        Some(0.0) => "0 B/s".dim(),
        Some(per_second) => format!("{}/s", format_bytes(per_second)).into(),
    }
}

/// A count of things that should not happen.
pub fn faults(trend: Trend) -> Cell {
    match trend {
        Trend { total: 0, .. } => count(0).dim(),
        Trend { total, per_second: Some(rate) } if rate > 0.0 => count(total).red().bold(),
        Trend { total, .. } => count(total).yellow(),
    }
}

pub fn silence(silence: Option<Duration>) -> Cell {
    let Some(silence) = silence else { return "never".red().bold() };
    let text = match silence.as_secs() {
        0 => "now".to_owned(),
        seconds @ ..120 => format!("{seconds} s ago"),
        seconds @ ..7200 => format!("{} min ago", seconds / 60),
        seconds => format!("{} h ago", seconds / 3600),
    };
    graded(text, silence >= SILENCE_WARNING, silence >= SILENCE_ALARM)
}

/// A buffer's use, as a size and as a bar.
pub fn fullness(bytes: u64, limit_bytes: u64) -> [Cell; 2] {
    let share = (bytes as f64 / limit_bytes.max(1) as f64).min(1.0);
    let filled = (share * BAR_WIDTH as f64).round() as usize;
    let bar = "■".repeat(filled) + &"·".repeat(BAR_WIDTH - filled);
    [format_bytes(bytes as f64), bar]
        .map(|text| graded(text, share >= FULLNESS_WARNING, share >= FULLNESS_ALARM))
}

fn graded(text: String, is_warning: bool, is_alarm: bool) -> Cell {
    match (is_alarm, is_warning) {
        (true, _) => text.red().bold(),
        (_, true) => text.yellow(),
        _ => text.green(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fault_is_an_alarm_only_while_it_grows() {
        let colour = |total, per_second| faults(Trend { total, per_second }).style.fg;
        assert_eq!(colour(0, Some(0.0)), None);
        assert_eq!(colour(5, Some(0.0)), Some(Color::Yellow));
        assert_eq!(colour(5, Some(0.1)), Some(Color::Red));
    }

    #[test]
    fn a_name_is_escaped_and_cut() {
        assert_eq!(name("a\x1b[2J\n\u{9b}").content, r"a\x1b[2J\n\xc2\x9b");
        assert_eq!(name(&"é".repeat(100)).width(), NAME_CHARACTERS_MAX);
    }
}
