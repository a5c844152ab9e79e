//! Plain tables, whose columns are as wide as their cells.

use std::array;

use ratatui::text::Span;

/// One long cell does not widen its column beyond this.
const WIDTH_MAX: usize = 60;

/// A column's title. Text is aligned to the left, and numbers to the right.
#[derive(Clone, Copy)]
pub enum Column {
    Text(&'static str),
    Number(&'static str),
}

/// The titles and the rows, a line each. Cells from the network must have been escaped.
pub fn render<const N: usize>(
    columns: [Column; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let titles = columns.map(|(Column::Text(title) | Column::Number(title))| title.to_owned());
    render_untitled(columns, [titles].into_iter().chain(rows))
}

/// The rows alone.
pub fn render_untitled<const N: usize>(
    columns: [Column; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let rows: Vec<_> = rows.into_iter().collect();
    let widths: [usize; N] = array::from_fn(|index| {
        rows.iter().map(|row| width(&row[index])).max().unwrap_or(0).min(WIDTH_MAX)
    });
    let mut text = String::new();
    for row in &rows {
        let cells = row.iter().zip(columns).zip(widths).map(|((cell, column), room)| {
            let padding = room.saturating_sub(width(cell));
            match column {
                Column::Text(_) => format!("{cell}{:padding$}  ", ""),
                Column::Number(_) => format!("{:padding$}{cell}  ", ""),
            }
        });
        text += cells.collect::<String>().trim_end_matches(' ');
        text += "\n";
    }
    text
}

/// In a terminal's columns.
fn width(cell: &str) -> usize {
    if cell.is_ascii() { cell.len() } else { Span::raw(cell).width() }
}
