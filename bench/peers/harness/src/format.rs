//! Numbers and Markdown tables.

use std::fmt;

use crate::contest::Summary;

/// Three significant digits, with commas between thousands.
pub fn amount(value: f64) -> String {
    let magnitude = value.abs().max(0.1).log10().floor() as i32;
    if magnitude < 3 || !value.is_finite() {
        return format!("{value:.*}", (2 - magnitude.clamp(0, 2)) as usize);
    }
    let step = 10f64.powi(magnitude - 2);
    let mut digits = format!("{:.0}", (value.abs() / step).round() * step);
    for comma in (1..digits.len()).rev().skip(2).step_by(3) {
        digits.insert(comma, ',');
    }
    if value < 0.0 { format!("-{digits}") } else { digits }
}

/// The median, then the quartiles. The third decimal shows which side of a target it is on.
pub fn ratio(summary: Summary) -> String {
    format!("{:.3} {}", summary.median, quartiles(summary))
}

pub fn short_ratio(summary: Summary) -> String {
    format!("{:.2} {}", summary.median, quartiles(summary))
}

fn quartiles(summary: Summary) -> String {
    format!("({:.2}–{:.2})", summary.lower_quartile, summary.upper_quartile)
}

/// The alternate form, `{:#}`, lines its columns up.
pub struct Table(Vec<Vec<String>>);

impl Table {
    pub fn new(corner: &str, headings: impl IntoIterator<Item = impl ToString>) -> Self {
        let mut table = Self(Vec::new());
        table.row(corner, headings);
        table
    }

    pub fn row(&mut self, label: &str, cells: impl IntoIterator<Item = impl ToString>) {
        let cells = cells.into_iter().map(|cell| cell.to_string());
        self.0.push([label.into()].into_iter().chain(cells).collect());
    }
}

impl fmt::Display for Table {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let widest = |column: usize| {
            let widths = self.0.iter().filter_map(|row| Some(row.get(column)?.chars().count()));
            widths.max().filter(|_| out.alternate()).unwrap_or(0)
        };
        let widths: Vec<usize> = (0..self.0[0].len()).map(widest).collect();
        for (index, row) in self.0.iter().enumerate() {
            row.iter()
                .zip(&widths)
                .try_for_each(|(cell, width)| write!(out, "| {cell:width$} "))?;
            writeln!(out, "|")?;
            if index == 0 {
                widths
                    .iter()
                    .try_for_each(|width| write!(out, "|{}", "-".repeat(width.max(&1) + 2)))?;
                writeln!(out, "|")?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn amounts_keep_three_digits() {
        let values = [0.0, 0.257, 7.894, 78.94, 789.4, 7894.0, 999_600.0, -123_456.0];
        let expected = ["0.00", "0.26", "7.89", "78.9", "789", "7,890", "1,000,000", "-123,000"];
        assert_eq!(values.map(super::amount), expected);
    }
}
