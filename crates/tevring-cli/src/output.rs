//! Standard output: text that fits the terminal, or JSON.

use std::env;
use std::io::{self, BufWriter, Write};

use serde::Serialize;

use crate::failure::Failure;

/// Raised only when a JSON field is removed or changes its meaning.
const SCHEMA_VERSION: u32 = 1;

/// The form a command's result takes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Text,
    Json,
}

/// Writes `text` at once. Unlike `print!`, it does not panic on a closed pipe.
pub fn print(text: &str) -> Result<(), Failure> {
    stream(|stdout| stdout.write_all(text.as_bytes()))
}

/// The same, for output that is too large to put together first.
pub fn stream(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<(), Failure> {
    let mut stdout = BufWriter::new(io::stdout().lock());
    let written = write(&mut stdout).and_then(|()| stdout.flush());
    written.map_err(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => Failure::OutputClosed,
        _ => Failure::Failed(format!("cannot write to standard output: {error}")),
    })
}

/// Writes a line to standard error. `eprintln!` would panic if that were closed.
pub fn remark(line: &str) {
    let _ = writeln!(io::stderr(), "{line}");
}

/// Writes `report` as a JSON object, after the fields that every command's output starts with.
pub fn print_json(report: &impl Serialize) -> Result<(), Failure> {
    #[derive(Serialize)]
    struct Document<T> {
        schema_version: u32,
        tevring_version: &'static str,
        #[serde(flatten)]
        report: T,
    }

    let document = Document {
        schema_version: SCHEMA_VERSION,
        tevring_version: env!("CARGO_PKG_VERSION"),
        report,
    };
    stream(|stdout| {
        serde_json::to_writer_pretty(&mut *stdout, &document)?;
        writeln!(stdout)
    })
}

/// What text output may use.
#[derive(Clone, Copy)]
pub struct Screen {
    pub width: usize,
    pub unicode: bool,
}

impl Screen {
    /// Asks the terminal, or else `COLUMNS`, and the locale.
    pub fn detect() -> Self {
        let terminal = rustix::termios::tcgetwinsize(io::stdout()).ok();
        let width = terminal
            .map(|size| usize::from(size.ws_col))
            .filter(|&width| width > 0)
            .or_else(|| env::var("COLUMNS").ok()?.parse().ok())
            .unwrap_or(80);
        let unicode = ["LC_ALL", "LC_CTYPE", "LANG"]
            .into_iter()
            .find_map(|name| env::var(name).ok().filter(|locale| !locale.is_empty()))
            .is_some_and(|locale| locale.to_lowercase().replace('-', "").contains("utf8"));
        Self { width: width.clamp(40, 120), unicode }
    }

    /// `lead`, then `text` broken at spaces, with later lines indented to match.
    pub fn paragraph(self, lead: &str, text: &str) -> String {
        let indent = lead.chars().count();
        let mut lines = String::from(lead);
        let mut column = indent;
        for word in text.split_whitespace() {
            let length = word.chars().count();
            if column > indent && column + 1 + length > self.width {
                lines += &format!("\n{:indent$}", "");
                column = indent;
            } else if column > indent {
                lines.push(' ');
                column += 1;
            }
            lines += word;
            column += length;
        }
        lines + "\n"
    }
}

#[cfg(test)]
mod tests {
    use super::Screen;

    #[test]
    fn paragraphs_break_at_spaces_and_keep_their_indent() {
        let screen = Screen { width: 12, unicode: false };
        assert_eq!(
            screen.paragraph("Key: ", "one two three unbreakable"),
            "Key: one two\n     three\n     unbreakable\n"
        );
    }
}
