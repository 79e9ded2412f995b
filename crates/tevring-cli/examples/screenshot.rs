//! Runs a command in a terminal, and prints its screen as SVG once that shows a phrase.
//!
//! Usage: `screenshot COLUMNS ROWS PHRASE COMMAND [ARG...]`. `make top-picture` uses it.

#[allow(dead_code)]
#[path = "../tests/monitor/terminal.rs"]
mod terminal;

use std::process::Command;

use vt100::{Cell, Color};

const CELL_WIDTH: usize = 8;
const CELL_HEIGHT: usize = 18;
const MARGIN: usize = 12;
const BACKGROUND: &str = "#1b1f27";
const FOREGROUND: &str = "#d5d9e0";
const PALETTE: [&str; 8] =
    ["#000000", "#c0392b", "#98c379", "#e5c07b", "#61afef", "#c678dd", "#56c8d8", "#ffffff"];

#[derive(PartialEq)]
struct Look {
    ink: &'static str,
    paper: &'static str,
    is_bold: bool,
}

impl Look {
    fn of(cell: &Cell) -> Self {
        let colour = |colour, usual| match colour {
            Color::Idx(index) => PALETTE[usize::from(index % 8)],
            _ => usual,
        };
        let ink = colour(cell.fgcolor(), if cell.dim() { "#8a919e" } else { FOREGROUND });
        let paper = colour(cell.bgcolor(), BACKGROUND);
        let (ink, paper) = if cell.inverse() { (paper, ink) } else { (ink, paper) };
        Self { ink, paper, is_bold: cell.bold() }
    }
}

fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [columns, rows, phrase, program, rest @ ..] = &arguments[..] else {
        panic!("usage: screenshot COLUMNS ROWS PHRASE COMMAND [ARG...]");
    };
    let [columns, rows] = [columns, rows].map(|it| it.parse::<u16>().expect("a size is a number"));
    let mut terminal = terminal::Terminal::new(columns, rows);
    let _program = terminal.start(Command::new(program).args(rest));
    terminal.wait_for(phrase);

    let width = usize::from(columns) * CELL_WIDTH + 2 * MARGIN;
    let height = usize::from(rows) * CELL_HEIGHT + 2 * MARGIN;
    println!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" role="img""#
    );
    println!(r#" font-family="DejaVu Sans Mono, Menlo, Consolas, monospace" font-size="13.3">"#);
    println!(r#"<rect width="{width}" height="{height}" rx="6" fill="{BACKGROUND}"/>"#);
    for row in 0..rows {
        let cells = (0..columns).filter_map(|column| terminal.screen().cell(row, column));
        print_row(&cells.collect::<Vec<_>>(), MARGIN + usize::from(row) * CELL_HEIGHT);
    }
    println!("</svg>");
}

/// Each word is placed by itself, so that the columns line up in any font.
fn print_row(cells: &[&Cell], top: usize) {
    let is_blank = |cell: &Cell| cell.contents().trim().is_empty();
    let mut x = MARGIN;
    for run in cells.chunk_by(|one, other| Look::of(one) == Look::of(other)) {
        let (Look { ink, paper, is_bold }, width) = (Look::of(run[0]), run.len() * CELL_WIDTH);
        if paper != BACKGROUND {
            println!(
                r#"<rect x="{x}" y="{top}" width="{width}" height="{CELL_HEIGHT}" fill="{paper}"/>"#
            );
        }
        let mut words = String::new();
        for word in run.chunk_by(|one, other| is_blank(one) == is_blank(other)) {
            if !is_blank(word[0]) {
                let text: String = word.iter().map(|cell| cell.contents()).collect();
                let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
                words += &format!(r#"<tspan x="{x}">{text}</tspan>"#);
            }
            x += word.len() * CELL_WIDTH;
        }
        if !words.is_empty() {
            let weight = if is_bold { r#" font-weight="bold""# } else { "" };
            println!(r#"<text y="{}" fill="{ink}"{weight}>{words}</text>"#, top + 14);
        }
    }
}
