//! Bar charts as SVG. Each has a background of its own, so it reads the same on any page.

use std::fmt;

use tevring_harness::{Summary, amount};

use crate::contest::{Contest, Role};

const PANEL_WIDTH: usize = 420;
const NAME_WIDTH: usize = 150;
const LONGEST_BAR: f64 = 210.0;
const LINE: usize = 20;
const MARGIN: usize = 16;

pub struct Chart {
    pub title: &'static str,
    pub key: &'static str,
    /// They are laid out two abreast, each on a scale of its own that starts at zero.
    pub panels: Vec<Panel>,
}

pub struct Panel {
    pub title: String,
    pub bars: Vec<(String, Role, Summary)>,
}

impl Chart {
    pub fn of_costs(title: &'static str, panels: Vec<Panel>) -> Self {
        let key =
            "Shorter is better. Blue is tevring, and yellow a yardstick. Lines span the quartiles.";
        Self { title, key, panels }
    }
}

impl Panel {
    /// A bar for each entry's `figure`, in units of `unit`.
    pub fn new(title: &str, contest: &Contest, figure: &str, unit: f64) -> Self {
        let bars = contest.entries.iter().filter_map(|entry| {
            let summary = Summary::of(entry.series(figure).into_iter().map(|value| value / unit));
            Some((entry.name.clone(), entry.role, summary?))
        });
        Self { title: title.into(), bars: bars.collect() }
    }

    fn height(&self) -> usize {
        (self.bars.len() + 2) * LINE
    }

    fn draw(&self, out: &mut fmt::Formatter<'_>, left: usize, top: usize) -> fmt::Result {
        writeln!(out, r#"<g transform="translate({left} {top})">"#)?;
        writeln!(out, r#"<text x="{NAME_WIDTH}" y="12" font-weight="bold">{}</text>"#, self.title)?;
        let largest = self.bars.iter().map(|(.., bar)| bar.upper_quartile).fold(0.0, f64::max);
        let x = |value: f64| NAME_WIDTH + (value / largest * LONGEST_BAR).round() as usize;
        for (index, (name, role, bar)) in self.bars.iter().enumerate() {
            let colour = match role {
                Role::Ours => "#2f81f7",
                Role::Peer => "#afb8c1",
                Role::Yardstick => "#e3b341",
            };
            let y = (index + 1) * LINE + LINE / 2;
            let (end, low, high) = (x(bar.median), x(bar.lower_quartile), x(bar.upper_quartile));
            let (name_end, baseline, value) = (NAME_WIDTH - 6, y + 4, amount(bar.median));
            writeln!(
                out,
                r#"<text x="{name_end}" y="{baseline}" text-anchor="end">{name}</text>"#
            )?;
            writeln!(
                out,
                r#"<path d="M{NAME_WIDTH} {y}H{end}" stroke="{colour}" stroke-width="14"/>"#
            )?;
            writeln!(
                out,
                r##"<path d="M{low} {y}H{high}" stroke="#1f2328" stroke-width="1.5"/>"##
            )?;
            writeln!(out, r#"<text x="{}" y="{baseline}">{value}</text>"#, high + 6)?;
        }
        writeln!(out, "</g>")
    }
}

impl fmt::Display for Chart {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let height_of = |row: &[Panel]| row.iter().map(Panel::height).max().unwrap_or(0);
        let mut top = MARGIN + 5 * LINE / 2;
        let height = top + self.panels.chunks(2).map(height_of).sum::<usize>();
        let (width, Self { title, key, .. }) = (self.panels.len().min(2) * PANEL_WIDTH, self);
        writeln!(
            out,
            r##"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="12" fill="#1f2328">
<title>{title}</title>
<rect width="{width}" height="{height}" rx="8" fill="#f6f8fa"/>
<text x="{MARGIN}" y="28" font-size="15" font-weight="bold">{title}</text>
<text x="{MARGIN}" y="46">{key}</text>"##
        )?;
        for row in self.panels.chunks(2) {
            for (column, panel) in row.iter().enumerate() {
                panel.draw(out, column * PANEL_WIDTH, top)?;
            }
            top += height_of(row);
        }
        writeln!(out, "</svg>")
    }
}
