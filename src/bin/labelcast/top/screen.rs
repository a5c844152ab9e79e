//! Lays the view out on a terminal of any size.

use labelcast::tooling::escape::printable;
use labelcast::tooling::units::{format_bytes, format_nanoseconds, format_rate};
use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Color, Modifier, Stylize};
use ratatui::text::{Line, Text};
use ratatui::widgets::{Block, BorderType, Paragraph, RenderDirection, Sparkline, Wrap};

use super::client::ClientPage;
use super::focus::Focus;
use super::history::{History, Point};
use super::view::View;

const CHARTS_HEIGHT: u16 = 5;
const CHART_WIDTH_MIN: u16 = 26;
/// On a shorter screen the tables need the room.
const CHARTS_SCREEN_HEIGHT_MIN: u16 = 22;
const FAILURE_HEIGHT: u16 = 2;

/// `failure` is why the last reading could not be taken. Older figures stay, dimmed.
pub fn draw(
    frame: &mut Frame<'_>,
    history: Option<&History>,
    focus: &Focus,
    failure: Option<&str>,
) {
    let failure_height = if failure.is_some() { FAILURE_HEIGHT } else { 0 };
    let [banner, body] = Layout::vertical([Length(failure_height), Fill(1)]).areas(frame.area());
    match history {
        Some(history) => match ClientPage::new(history, body.width.into()) {
            Some(page) if focus.opened.is_some() => {
                draw_client(frame, body, history, page, focus.row)
            }
            _ => draw_server(frame, body, history, focus),
        },
        None => frame.render_widget("waiting for the monitor; q leaves".dim(), body),
    }
    if let Some(failure) = failure {
        let text = Paragraph::new(printable(failure)).wrap(Wrap { trim: true });
        frame.render_widget(text.red().bold(), banner);
        frame.buffer_mut().set_style(body, Modifier::DIM);
    }
}

fn draw_client(frame: &mut Frame<'_>, area: Rect, history: &History, page: ClientPage, row: usize) {
    let mut lines =
        vec![View::new(history).title, "the arrow keys scroll, and Esc goes back".dim().into()];
    lines.extend(page.head);
    let room = usize::from(area.height).saturating_sub(lines.len());
    lines.extend(page.subscriptions.lines_at(Some(row), area.width.into(), room));
    frame.render_widget(Text::from(lines), area);
}

fn draw_server(frame: &mut Frame<'_>, area: Rect, history: &History, focus: &Focus) {
    let View { title, mut summary, feeds, links, mounts, streams, clients } = View::new(history);
    summary.insert(0, title);
    let has_charts = area.width >= CHART_WIDTH_MIN && area.height >= CHARTS_SCREEN_HEIGHT_MIN;
    let charts_height = if has_charts { CHARTS_HEIGHT } else { 0 };
    let [top, charts, tables] =
        Layout::vertical([Length(summary.len() as u16), Length(charts_height), Fill(1)])
            .areas(area);
    frame.render_widget(Text::from(summary), top);
    draw_charts(frame, charts, history);

    // Each table may have an equal share of the room, and whatever the others leave.
    let (width, height) = (usize::from(tables.width), usize::from(tables.height));
    let shown: Vec<_> =
        [feeds, links, mounts, streams, clients].into_iter().filter(|it| it.total > 0).collect();
    let mut lines = Vec::new();
    for (index, table) in shown.iter().enumerate() {
        let room = height - lines.len();
        let share = room / (shown.len() - index);
        let kept: usize = shown[index + 1..].iter().map(|later| later.height().min(share)).sum();
        // The clients' table is the last.
        let cursor = focus.place_among(&history.latest.clients.connections);
        lines.extend(table.lines_at(
            cursor.filter(|_| index + 1 == shown.len()),
            width,
            room - kept,
        ));
    }
    frame.render_widget(Text::from(lines), tables);
}

fn draw_charts(frame: &mut Frame<'_>, area: Rect, history: &History) {
    type Chart = (&'static str, Color, fn(&Point) -> u64, fn(f64) -> String);
    const CHARTS: [Chart; 4] = [
        ("in", Color::Cyan, |point| point.in_per_second, format_rate),
        ("out", Color::Blue, |point| point.out_per_second, format_rate),
        ("p99", Color::Magenta, |point| point.p99_ns, format_nanoseconds),
        ("lag", Color::Gray, |point| point.buffered_bytes, format_bytes),
    ];

    let count = CHARTS.len().min((area.width / CHART_WIDTH_MIN).into());
    let areas = Layout::horizontal(vec![Fill(1); count]).spacing(1).split(area);
    for ((name, colour, value, format), &area) in CHARTS.into_iter().zip(areas.iter()) {
        let block =
            Block::bordered().border_type(BorderType::Rounded).border_style(Color::DarkGray);
        let columns = block.inner(area).width.into();
        let values: Vec<_> = history.points.iter().take(columns).map(value).collect();
        let peak = format(values.iter().copied().max().unwrap_or_default() as f64);
        let block = block
            .title(format!(" {name} ").fg(colour))
            .title(Line::raw(format!(" peak {peak} ")).gray().right_aligned());
        let chart = Sparkline::default().data(values).direction(RenderDirection::RightToLeft);
        frame.render_widget(chart.block(block).fg(colour), area);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use ratatui::Terminal;
    use ratatui::backend::TestBackend;
    use serde_json::json;

    use super::*;
    use crate::top::sample::{Clients, Feeds, Mounts, Sample, Streams};

    fn crowded() -> Sample {
        let client = json!({
            "cid": 1, "ip": "::1", "port": 1, "subscriptions": 1,
            "pending_bytes": u64::MAX, "out_msgs": u64::MAX, "lost_msgs": u64::MAX,
        });
        let mut detail = client.clone();
        detail["subscriptions_list_detail"] =
            json!([{"subject": "q", "sid": "1", "msgs": 0, "tags": {"t": ["a.*", "b"]}}]);
        Sample {
            taken: Instant::now(),
            server: Default::default(),
            feeds: Feeds { total: 9, feeds: (0..9).map(|_| Default::default()).collect() },
            links: Default::default(),
            mounts: Mounts { total: 2, mounts: vec![Default::default()] },
            streams: Streams { total: 1, streams: vec![Default::default()] },
            clients: Clients {
                total: 99,
                connections: vec![serde_json::from_value(client).unwrap()],
            },
            opened: serde_json::from_value(json!({"connections": [detail], "total": 2})).unwrap(),
        }
    }

    #[test]
    fn every_size_of_terminal_is_drawn() {
        let mut history = History::new(crowded());
        history.push(crowded());
        for width in [0, 1, 2, 20, 78, 300] {
            for height in 0..26 {
                let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
                for (history, failure) in
                    [(Some(&history), None), (Some(&history), Some("gone")), (None, None)]
                {
                    for opened in [None, Some("1".to_owned())] {
                        let focus = Focus::new(opened);
                        terminal.draw(|frame| draw(frame, history, &focus, failure)).unwrap();
                    }
                }
            }
        }
    }
}
