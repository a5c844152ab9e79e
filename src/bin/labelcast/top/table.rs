//! A table that gives up its least useful columns, and its last rows, to fit.

use ratatui::style::Stylize;
use ratatui::text::{Line, Span};

/// A blank line, and the columns' titles.
pub const HEAD_LINES: usize = 2;
const GAP: usize = 2;

pub struct Column {
    title: &'static str,
    /// Wide enough for the usual values, so that the columns stay still.
    width_min: usize,
    is_text: bool,
    /// The column with the highest rank is the first to go.
    rank: u8,
}

impl Column {
    pub const fn text(title: &'static str, width_min: usize, rank: u8) -> Self {
        Self { title, width_min, is_text: true, rank }
    }

    pub const fn number(title: &'static str, width_min: usize, rank: u8) -> Self {
        Self { title, width_min, is_text: false, rank }
    }
}

pub struct Table {
    pub columns: &'static [Column],
    pub rows: Vec<Vec<Span<'static>>>,
    /// How many rows the server has, which may be more than it sent.
    pub total: usize,
}

impl Table {
    /// How many lines it would like.
    pub fn height(&self) -> usize {
        if self.total == 0 { 0 } else { HEAD_LINES + self.total }
    }

    pub fn lines(&self, width: usize, height: usize) -> Vec<Line<'static>> {
        self.lines_at(None, width, height)
    }

    /// The same, scrolled so that the row under a cursor is shown, and marked.
    pub fn lines_at(
        &self,
        cursor: Option<usize>,
        width: usize,
        height: usize,
    ) -> Vec<Line<'static>> {
        let room = height.saturating_sub(HEAD_LINES);
        if self.total == 0 || room == 0 {
            return Vec::new();
        }
        let has_footer = room > 1 && self.total > room.min(self.rows.len());
        let count = self.rows.len().min(room - usize::from(has_footer));
        let first = cursor.map_or(0, |at| (at + 1).min(self.rows.len()).saturating_sub(count));
        let rows = &self.rows[first..first + count];
        let layout = self.layout(rows, width);

        let titles: Vec<_> = self.columns.iter().map(|column| Span::raw(column.title)).collect();
        let mut lines = vec![Line::default(), self.line(&titles, &layout).reversed()];
        lines.extend(rows.iter().zip(first..).map(|(row, at)| match self.line(row, &layout) {
            line if cursor == Some(at) => line.bold().underlined(),
            line => line,
        }));
        if has_footer {
            lines.push(Line::raw(format!("and {} more", self.total - rows.len())).dim());
        }
        lines
    }

    /// The index and the width of each column that fits.
    fn layout(&self, rows: &[Vec<Span<'_>>], width: usize) -> Vec<(usize, usize)> {
        let measure = |(index, column): (usize, &Column)| {
            let least = column.width_min.max(column.title.len());
            (index, rows.iter().map(|row| row[index].width()).fold(least, usize::max))
        };
        let mut layout: Vec<_> = self.columns.iter().enumerate().map(measure).collect();
        while layout.iter().map(|(_, width)| width + GAP).sum::<usize>().saturating_sub(GAP) > width
            && let Some(least_useful) =
                (1..layout.len()).max_by_key(|&place| self.columns[layout[place].0].rank)
        {
            layout.remove(least_useful);
        }
        layout
    }

    fn line(&self, cells: &[Span<'static>], layout: &[(usize, usize)]) -> Line<'static> {
        let spaces = |count| Span::raw(" ".repeat(count));
        let spans = layout.iter().flat_map(|&(index, width)| {
            let cell = cells[index].clone();
            let padding = width - cell.width();
            let before = if self.columns[index].is_text { 0 } else { padding };
            [spaces(before), cell, spaces(padding - before + GAP)]
        });
        spans.collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(width: usize, height: usize) -> Vec<String> {
        const COLUMNS: &[Column] =
            &[Column::text("NAME", 0, 0), Column::number("A", 3, 2), Column::number("B", 0, 1)];
        let rows = [["東京都", "1", "20"], ["b", "2", "3"], ["c", "4", "5"]];
        let rows = rows.map(|row| row.map(Span::raw).to_vec()).to_vec();
        let lines = Table { columns: COLUMNS, rows, total: 3 }.lines(width, height);
        lines.iter().skip(1).map(|line| line.to_string().trim_end().to_owned()).collect()
    }

    #[test]
    fn it_gives_up_columns_by_rank_and_says_how_many_rows_are_left_out() {
        assert_eq!(shown(15, 5)[..3], ["NAME      A   B", "東京都    1  20", "b         2   3"]);
        assert_eq!(shown(14, 4), ["NAME     B", "東京都  20", "and 2 more"]);
        assert_eq!(shown(0, 3), ["NAME", "東京都"]);
        assert!(shown(80, 2).is_empty());
    }
}
