//! A record's names and numbers, as text that is safe to show.

use std::fmt::Display;

use serde::{Serialize, Serializer};

/// `text`, with an escape such as `\u{1b}` for whatever a terminal would obey or hide.
pub fn printable(text: impl Display) -> String {
    let mut shown = String::new();
    for letter in text.to_string().chars() {
        match letter {
            ' '..='~' => shown.push(letter),
            _ => shown.extend(letter.escape_debug()),
        }
    }
    shown
}

/// As in "1 loop" and "2 loops".
pub fn counted(count: usize, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}

/// Nanoseconds. People see three digits and a unit, and programs see seconds.
#[derive(Clone, Copy, Debug, Default, Eq, Ord, PartialEq, PartialOrd)]
pub struct Span(pub u64);

impl Span {
    pub fn seconds(self) -> f64 {
        self.0 as f64 / 1e9
    }
}

impl Serialize for Span {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_f64(self.seconds())
    }
}

impl Display for Span {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let units = [(1e3, "us"), (1e6, "ms"), (1e9, "s"), (6e10, "min"), (3.6e12, "h")];
        if self.0 < 1000 {
            return write!(out, "{} ns", self.0);
        }
        let mut amounts = units.iter().map(|&(size, unit)| (self.0 as f64 / size, unit));
        let days = (self.0 as f64 / 8.64e13, "d");
        let (amount, unit) = amounts.find(|&(amount, _)| amount < 999.5).unwrap_or(days);
        let decimals = tevring_harness::decimals_for_three_digits(amount);
        write!(out, "{amount:.decimals$} {unit}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spans_have_three_digits_and_a_unit() {
        let spans = [999, 1000, 99_960, 999_600, 12_340_000_000, 1_200_000_000_000, u64::MAX];
        assert_eq!(
            spans.map(|nanos| Span(nanos).to_string()),
            ["999 ns", "1.00 us", "100 us", "1.00 ms", "12.3 s", "20.0 min", "213504 d"]
        );
    }

    #[test]
    fn only_what_is_not_plain_text_is_escaped() {
        assert_eq!(printable("f<'a>(\"é\\日\")"), "f<'a>(\"é\\日\")");
        assert_eq!(
            printable("\x1b\n\x7f\u{9b}\u{202e}\u{2066}\u{2028}\u{200b}"),
            r"\u{1b}\n\u{7f}\u{9b}\u{202e}\u{2066}\u{2028}\u{200b}"
        );
    }
}
