//! Drawing the live view. It uses only ASCII of its own, so any locale will do.

use std::collections::BTreeSet;

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::Style;
use ratatui::text::Line;
use ratatui::widgets::{Paragraph, Wrap};

use super::view::{Focus, View};
use crate::records::advice::how_to_publish;
use crate::records::text::{Span, counted, printable};
use crate::top::report::Report;
use crate::top::text;

/// A handler that has run for this long stands out.
const LONG: Span = Span(100_000_000);
const HINTS: &str = "q quit  ? help  c t m p l n sort  / filter  Tab pane  Enter one process";
const TITLE: Style = Style::new().bold();
const HEADING: Style = Style::new().reversed();
const NOTE: Style = Style::new().yellow();

pub fn draw(frame: &mut Frame<'_>, view: &mut View) {
    // On a very small screen, what is running comes before all else.
    let height = frame.area().height;
    let notes = if height >= 12 && !view.shows_help { notes(&view.report) } else { Vec::new() };
    let [top, body, bottom, last] = Layout::vertical([
        Constraint::Length((height >= 3).into()),
        Constraint::Fill(1),
        Constraint::Length(notes.len() as u16),
        Constraint::Length((height >= 6 || view.is_typing).into()),
    ])
    .areas(frame.area());
    let summary = format!("tevring top: {}", text::summary(&view.report));
    frame.render_widget(Line::styled(summary, TITLE), top);
    frame.render_widget(Paragraph::new(notes).style(NOTE), bottom);
    if view.is_typing {
        let prompt = Line::raw(format!("Filter: {}", printable(&view.selection.filter)));
        let column = prompt.width().min(last.width.saturating_sub(1).into());
        frame.set_cursor_position((column as u16, last.y));
        frame.render_widget(prompt, last);
    } else {
        frame.render_widget(Line::styled(HINTS, Style::new().dim()), last);
    }
    if view.shows_help {
        prose(frame, body, help(&view.report));
    } else if view.report.processes.is_empty() {
        prose(frame, body, format!("\nWaiting for a process to publish.\n\n{}", how_to_publish()));
    } else {
        panes(frame, body, view);
    }
}

fn prose(frame: &mut Frame<'_>, area: Rect, text: String) {
    frame.render_widget(Paragraph::new(text).wrap(Wrap { trim: false }), area);
}

fn notes(report: &Report) -> Vec<Line<'static>> {
    let note = |first: Option<String>, count: usize| {
        let more = if count > 1 { format!("(1 of {count}; press ?) ") } else { String::new() };
        first.map(|first| Line::raw(more + &first))
    };
    let ended = text::ended(report);
    let problem = report.problems.first().map(|it| format!("{} ({})", it.error, it.path));
    let ended = note(ended.first().map(|it| text::ended_line(it)), ended.len());
    ended.into_iter().chain(note(problem, report.problem_count)).collect()
}

fn help(report: &Report) -> String {
    let threads = report.processes.iter().flat_map(|process| &process.threads);
    let fallbacks: BTreeSet<_> = (threads.flat_map(|thread| &thread.loops))
        .filter_map(|it| Some(format!("On {}: {}", it.backend, it.fallback_reason.as_ref()?)))
        .collect();
    let problems = fallbacks.into_iter().chain(report.problems.iter().map(ToString::to_string));
    let records = problems.chain(text::ended(report).into_iter().map(text::ended_line));
    format!("\n{}\n\n{}", text::KEYS, records.collect::<Vec<_>>().join("\n"))
}

/// The lines of each pane. What is running has a steady size, so that the others do not jump.
fn heights(room: usize, view: &View) -> [usize; 3] {
    /// A gap, a title and the headings.
    const ABOVE_ROWS: usize = 3;
    let usual = (room / 5).max(3);
    let most = if view.focus == Focus::Running { usual.max(room / 2) } else { usual };
    let running = (view.running.table.rows.len() + 2).clamp(usual.min(5), most).min(room);
    let rest = room - running;
    let [loops, handlers] =
        [&view.loops, &view.handlers].map(|it| it.table.rows.len() + ABOVE_ROWS);
    let loops = match view.focus {
        _ if rest >= 8 => loops.min((rest / 2).max(rest.saturating_sub(handlers))),
        Focus::Handlers => 0,
        _ => rest,
    };
    [running, loops, rest - loops]
}

fn panes(frame: &mut Frame<'_>, area: Rect, view: &mut View) {
    let heights = heights(area.height.into(), view).map(|it| Constraint::Length(it as u16));
    let areas = Layout::vertical(heights).areas::<3>(area);
    for (which, area) in [Focus::Running, Focus::Loops, Focus::Handlers].into_iter().zip(areas) {
        let lines = pane(view, which, area.width.into(), area.height.into());
        lines.into_iter().zip(area.rows()).for_each(|(line, row)| frame.render_widget(line, row));
    }
}

fn pane(view: &mut View, which: Focus, width: usize, height: usize) -> Vec<Line<'static>> {
    let has_gap = height >= 5 && which != Focus::Running;
    let [has_title, has_heading] = [height >= 3, height >= 2];
    let above = usize::from(has_gap) + usize::from(has_title) + usize::from(has_heading);
    let (mut title, has_focus) = (title(view, which), view.focus == which);
    let pane = view.pane(which);
    let (shown, count) = (pane.scroll(height - above), pane.table.rows.len());
    if shown.len() < count {
        title += &format!(" (rows {}-{} of {count})", shown.start + 1, shown.end);
    }
    let (widths, cursor) = (pane.table.fit(width.saturating_sub(1)), pane.cursor);
    let mut lines = Vec::new();
    lines.extend(has_gap.then(Line::default));
    lines.extend(
        has_title.then(|| Line::styled(title, if has_focus { TITLE.cyan() } else { TITLE })),
    );
    lines.extend(
        has_heading.then(|| Line::styled(format!(" {}", pane.table.heading(&widths)), HEADING)),
    );
    if count == 0 {
        let nothing =
            if which == Focus::Running { text::NOTHING_RUNNING } else { text::NO_HANDLERS };
        lines.push(Line::styled(format!(" {nothing}"), Style::new().dim()));
    }
    for row in shown {
        let is_current = has_focus && row == cursor;
        let style = match which {
            Focus::Running if view.stalls[row] >= Some(LONG) => {
                Style::new().bold().white().on_red()
            }
            Focus::Running if view.stalls[row].is_none() => NOTE,
            _ if is_current => Style::new().cyan(),
            _ => Style::new(),
        };
        let (mark, cells) =
            (if is_current { '>' } else { ' ' }, view.pane(which).table.row(row, &widths));
        lines.push(Line::styled(format!("{mark}{cells}"), style));
    }
    lines
}

fn title(view: &View, which: Focus) -> String {
    match which {
        Focus::Running => "Running now".into(),
        Focus::Loops if view.busiest_first => "Loops, the busiest process first".into(),
        Focus::Loops => "Loops".into(),
        Focus::Handlers => {
            let processes = &view.report.processes;
            let whose = match view.chosen {
                Some(pid) if processes.iter().any(|it| it.pid == pid) => format!("process {pid}"),
                Some(pid) => format!("process {pid}, which has ended"),
                None => counted(processes.len(), "process", "processes"),
            };
            let mut title = format!("Handlers of {whose}, by {}", view.selection.sort);
            if !view.selection.filter.is_empty() {
                title += &format!(", with \"{}\"", printable(&view.selection.filter));
            }
            title
        }
    }
}
