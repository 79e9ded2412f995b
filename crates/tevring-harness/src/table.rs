//! Numbers and tables, for a terminal or as Markdown.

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

/// How many decimals show `value` in three digits, once it is rounded.
pub fn decimals_for_three_digits(value: f64) -> usize {
    usize::from(value < 99.95) + usize::from(value < 9.995)
}

/// Three significant digits and a metric prefix.
pub fn short_amount(value: f64) -> String {
    let (scale, prefix) = [(1e9, "G"), (1e6, "M"), (1e3, "k")]
        .into_iter()
        .find(|(scale, _)| value >= scale * 0.9995)
        .unwrap_or((1.0, ""));
    let scaled = value / scale;
    let decimals = decimals_for_three_digits(scaled);
    format!("{scaled:.decimals$}{prefix}")
}

/// Rows of cells, each after a label. The first row holds the headings.
pub struct Table(Vec<Vec<String>>);

impl Table {
    /// `corner` is the heading of the labels.
    pub fn new(corner: &str, headings: impl IntoIterator<Item = impl ToString>) -> Self {
        let mut table = Self(Vec::new());
        table.row(corner, headings);
        table
    }

    /// Adds a row, which may have fewer cells than there are headings.
    pub fn row(&mut self, label: &str, cells: impl IntoIterator<Item = impl ToString>) {
        let cells = cells.into_iter().map(|cell| cell.to_string());
        self.0.push([label.into()].into_iter().chain(cells).collect());
    }

    /// Each row ends its line.
    pub fn markdown(&self) -> String {
        let mut lines: Vec<_> =
            self.0.iter().map(|row| format!("| {} |\n", row.join(" | "))).collect();
        lines.insert(1, "|---".repeat(self.0[0].len()) + "|\n");
        lines.concat()
    }

    /// A line for each row, with its cells padded: those of the first and last columns on the
    /// right, and the others on the left.
    pub fn aligned(&self) -> Vec<String> {
        let last = self.0[0].len() - 1;
        let pad = |(column, cell): (usize, &String)| {
            let widths = self.0.iter().filter_map(|row| Some(row.get(column)?.chars().count()));
            let width = widths.max().unwrap_or(0);
            if column == 0 || column == last {
                format!("  {cell:<width$}")
            } else {
                format!("  {cell:>width$}")
            }
        };
        self.0.iter().map(|row| row.iter().enumerate().map(pad).collect()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amounts_keep_three_digits() {
        let values = [0.0, 0.257, 7.894, 78.94, 789.4, 7894.0, 999_600.0, -123_456.0];
        let expected = ["0.00", "0.26", "7.89", "78.9", "789", "7,890", "1,000,000", "-123,000"];
        assert_eq!(values.map(amount), expected);
        let values = [7.0, 812.4, 9_996.0, 45_670.0, 999_400.0, 999_600.0, 2.5e9];
        let expected = ["7.00", "812", "10.0k", "45.7k", "999k", "1.00M", "2.50G"];
        assert_eq!(values.map(short_amount), expected);
    }

    #[test]
    fn a_table_has_two_forms() {
        let mut table = Table::new("a", ["µs", "c"]);
        table.row("one", ["1", "22"]);
        assert_eq!(table.markdown(), "| a | µs | c |\n|---|---|---|\n| one | 1 | 22 |\n");
        assert_eq!(table.aligned(), ["  a    µs  c ", "  one   1  22"]);
    }
}
