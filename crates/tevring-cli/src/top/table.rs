//! Columns of text that fit a width.

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

const GAP: &str = "  ";
const CUT: &str = "..";

/// What a column holds, which decides how it gives way.
#[derive(Clone, Copy, PartialEq)]
pub enum Content {
    /// On the right, and never cut.
    Number,
    /// It may be cut down to this width, and keeps its start.
    Text(usize),
    /// The same, and keeps its end.
    Path(usize),
}

pub struct Column {
    pub heading: &'static str,
    pub content: Content,
    /// Where there is no room, the lowest goes first.
    pub importance: u8,
}

#[derive(Default)]
pub struct Table {
    pub columns: &'static [Column],
    pub rows: Vec<Vec<String>>,
}

impl Table {
    /// Each column's width, which is 0 if it has no room.
    pub fn fit(&self, room: usize) -> Vec<usize> {
        let widest = |(index, column): (usize, &Column)| {
            self.rows.iter().map(|row| row[index].width()).fold(column.heading.len(), usize::max)
        };
        let wanted: Vec<_> = self.columns.iter().enumerate().map(widest).collect();
        let least = |(column, &wanted): (&Column, &usize)| match column.content {
            Content::Number => wanted,
            Content::Text(least) | Content::Path(least) => wanted.min(least),
        };
        let mut widths: Vec<_> = self.columns.iter().zip(&wanted).map(least).collect();
        let used = |widths: &[usize]| {
            let shown = widths.iter().filter(|&&width| width > 0);
            shown.map(|width| width + GAP.len()).sum::<usize>().saturating_sub(GAP.len())
        };
        let mut order: Vec<_> = (0..widths.len()).collect();
        order.sort_by_key(|&index| self.columns[index].importance);
        for &index in order.iter().take(order.len().saturating_sub(1)) {
            if used(&widths) > room {
                widths[index] = 0;
            }
        }
        for &index in order.iter().rev() {
            if widths[index] > 0 {
                let spare = room.saturating_sub(used(&widths));
                widths[index] = wanted[index].min(widths[index].saturating_add(spare));
            }
        }
        widths
    }

    pub fn heading(&self, widths: &[usize]) -> String {
        self.line(self.columns.iter().map(|column| column.heading), widths)
    }

    pub fn row(&self, index: usize, widths: &[usize]) -> String {
        self.line(self.rows[index].iter().map(String::as_str), widths)
    }

    fn line<'a>(&self, cells: impl Iterator<Item = &'a str>, widths: &[usize]) -> String {
        let shown = cells.zip(self.columns).zip(widths).filter(|(_, width)| **width > 0);
        let cells = shown.map(|((text, column), &width)| {
            let text = shorten(text, width, column.content);
            let padding = " ".repeat(width.saturating_sub(text.width()));
            if column.content == Content::Number { padding + &text } else { text + &padding }
        });
        cells.collect::<Vec<_>>().join(GAP).trim_end().into()
    }

    /// All of it, with nothing cut.
    pub fn lines(&self) -> impl Iterator<Item = String> {
        let widths = self.fit(usize::MAX);
        let heading = self.heading(&widths);
        [heading].into_iter().chain((0..self.rows.len()).map(move |row| self.row(row, &widths)))
    }
}

fn shorten(text: &str, width: usize, content: Content) -> String {
    if text.width() <= width {
        return text.into();
    }
    let mut used = CUT.len();
    let fits = |letter: &char| {
        used += letter.width().unwrap_or(0);
        used <= width
    };
    if let Content::Path(_) = content {
        let end: Vec<_> = text.chars().rev().take_while(fits).collect();
        CUT.chars().chain(end.into_iter().rev()).collect()
    } else {
        text.chars().take_while(fits).chain(CUT.chars()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_narrow_table_cuts_texts_and_then_drops_columns() {
        let columns = &[
            Column { heading: "N", content: Content::Number, importance: 1 },
            Column { heading: "NAME", content: Content::Text(6), importance: 2 },
            Column { heading: "AT", content: Content::Path(6), importance: 0 },
        ];
        let rows = vec![["123", "日本語の名", "src/main.c:7"].map(String::from).into()];
        let table = Table { columns, rows };
        assert_eq!(
            [80, 25, 20, 15, 0].map(|room| table.row(0, &table.fit(room))),
            [
                "123  日本語の名  src/main.c:7",
                "123  日本語の名  ..in.c:7",
                "123  日本..   ...c:7",
                "123  日本語の名",
                "日本.."
            ]
        );
    }
}
