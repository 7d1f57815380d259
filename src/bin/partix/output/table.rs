//! Columns for people.

use unicode_width::UnicodeWidthStr;

use super::escape;

/// A longer cell pushes the rest of its own row along, and not that of every other.
const WIDEST_COLUMN: usize = 48;

#[derive(Clone, Copy)]
pub enum Column {
    Text(&'static str),
    Number(&'static str),
}

/// It may be printed in parts. Columns then keep their width, or grow.
pub struct Table<const N: usize> {
    columns: [Column; N],
    widths: [usize; N],
    rows: Vec<[String; N]>,
    has_heading: bool,
}

impl<const N: usize> Table<N> {
    pub fn new(columns: [Column; N]) -> Self {
        Self { columns, widths: [0; N], rows: Vec::new(), has_heading: false }
    }

    pub fn push(&mut self, cells: [String; N]) {
        if !std::mem::replace(&mut self.has_heading, true) {
            self.push(self.columns.map(|(Column::Text(name) | Column::Number(name))| name.into()));
        }
        let cells = cells.map(escape::text);
        for (width, cell) in self.widths.iter_mut().zip(&cells) {
            *width = cell.width().clamp(*width, WIDEST_COLUMN);
        }
        self.rows.push(cells);
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// The lines of the rows since the last call.
    pub fn take_lines(&mut self) -> String {
        let mut lines = String::new();
        for cells in self.rows.drain(..) {
            let mut spaces_due = 0;
            for ((cell, column), width) in cells.iter().zip(self.columns).zip(self.widths) {
                let padding = width.saturating_sub(cell.width());
                let (before, after) = match column {
                    Column::Text(_) => (0, padding),
                    Column::Number(_) => (padding, 0),
                };
                spaces_due += before;
                if !cell.is_empty() {
                    lines.extend(std::iter::repeat_n(' ', std::mem::take(&mut spaces_due)));
                    lines.push_str(cell);
                }
                spaces_due += after + 2;
            }
            lines.push('\n');
        }
        lines
    }
}
