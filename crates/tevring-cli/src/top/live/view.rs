//! What the live view holds, and what each key does to it.

use std::ops::Range;

use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use crate::records::text::Span;
use crate::top::report::Report;
use crate::top::selection::{Selection, Sort};
use crate::top::table::Table;
use crate::top::text;

/// What a key asks of the view's owner.
pub enum Request {
    Quit,
    Suspend,
    Sample,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Focus {
    Running,
    Loops,
    Handlers,
}

/// A table that scrolls.
#[derive(Default)]
pub struct Pane {
    pub table: Table,
    /// Each row's process.
    pids: Vec<Option<u32>>,
    pub cursor: usize,
    /// The rows that were last drawn.
    shown: Range<usize>,
}

impl Pane {
    /// The cursor stays with its process while others come and go.
    fn fill(&mut self, table: Table, pids: Vec<Option<u32>>) {
        let first_row = |pids: &[_], pid| pids.iter().position(|&it| it == Some(pid));
        if let Some(pid) = self.pid().filter(|_| self.cursor > 0)
            && let (Some(old), Some(new)) = (first_row(&self.pids, pid), first_row(&pids, pid))
        {
            let row = new + (self.cursor - old);
            self.cursor = if pids.get(row) == Some(&Some(pid)) { row } else { new };
        }
        (self.table, self.pids) = (table, pids);
        self.move_by(0);
    }

    fn pid(&self) -> Option<u32> {
        *self.pids.get(self.cursor)?
    }

    fn move_by(&mut self, rows: isize) {
        let last = self.table.rows.len().saturating_sub(1);
        self.cursor = self.cursor.saturating_add_signed(rows).min(last);
    }

    /// Scrolls as little as will show the cursor in `height` rows.
    pub fn scroll(&mut self, height: usize) -> Range<usize> {
        let rows = self.table.rows.len();
        let start = self.shown.start.max((self.cursor + 1).saturating_sub(height));
        let start = start.min(self.cursor).min(rows.saturating_sub(height));
        self.shown = start..rows.min(start + height);
        self.shown.clone()
    }
}

pub struct View {
    pub report: Report,
    pub selection: Selection,
    pub running: Pane,
    /// For each row of `running`.
    pub stalls: Vec<Option<Span>>,
    pub loops: Pane,
    pub handlers: Pane,
    pub focus: Focus,
    /// The only process whose handlers are shown.
    pub chosen: Option<u32>,
    pub is_typing: bool,
    pub shows_help: bool,
    pub busiest_first: bool,
}

impl View {
    pub fn new(report: Report, selection: Selection) -> Self {
        let mut view = Self {
            report,
            selection,
            running: Pane::default(),
            stalls: Vec::new(),
            loops: Pane::default(),
            handlers: Pane::default(),
            focus: Focus::Loops,
            chosen: None,
            is_typing: false,
            shows_help: false,
            busiest_first: false,
        };
        view.fill_processes();
        view.fill_handlers();
        view
    }

    pub fn update(&mut self, report: Report) {
        self.report = report;
        self.fill_processes();
        self.fill_handlers();
    }

    fn fill_processes(&mut self) {
        let (table, rows) = text::running(&self.report);
        self.stalls = rows.iter().map(|&(_, stall)| stall).collect();
        self.running.fill(table, rows.iter().map(|&(pid, _)| Some(pid)).collect());
        let mut processes: Vec<_> = self.report.processes.iter().collect();
        if self.busiest_first {
            processes.sort_by(|a, b| b.activity.busy_share.total_cmp(&a.activity.busy_share));
        }
        let (table, pids) = text::loops(&self.report.total, processes);
        self.loops.fill(table, pids);
    }

    fn fill_handlers(&mut self) {
        let Self { report, selection, .. } = self;
        report.handlers.sort_by(|one, other| selection.compare(one, other));
        let table = text::handlers(report.handlers.iter().filter(|it| selection.admits(it)));
        self.handlers.fill(table, Vec::new());
    }

    pub fn pane(&mut self, which: Focus) -> &mut Pane {
        match which {
            Focus::Running => &mut self.running,
            Focus::Loops => &mut self.loops,
            Focus::Handlers => &mut self.handlers,
        }
    }

    pub fn press(&mut self, key: KeyEvent) -> Option<Request> {
        match key.code {
            KeyCode::Char(letter) if key.modifiers.contains(KeyModifiers::CONTROL) => {
                match letter {
                    'c' => return Some(Request::Quit),
                    'z' => return Some(Request::Suspend),
                    // Some terminals send these for Backspace and Enter.
                    'h' => return self.press(KeyCode::Backspace.into()),
                    'j' => return self.press(KeyCode::Enter.into()),
                    _ => {}
                }
            }
            code if self.is_typing => self.edit_filter(code),
            KeyCode::Char('q') => return Some(Request::Quit),
            _ if self.shows_help => self.shows_help = false,
            KeyCode::Enter if self.focus != Focus::Handlers => {
                let pid = self.pane(self.focus).pid();
                return self.choose(pid);
            }
            KeyCode::Esc => {
                self.edit_filter(KeyCode::Esc);
                return self.choose(None);
            }
            code => self.obey(code),
        }
        None
    }

    fn choose(&mut self, pid: Option<u32>) -> Option<Request> {
        self.handlers.cursor = 0;
        (std::mem::replace(&mut self.chosen, pid) != pid).then_some(Request::Sample)
    }

    fn edit_filter(&mut self, code: KeyCode) {
        let filter = &mut self.selection.filter;
        match code {
            KeyCode::Char(letter) => filter.push(letter),
            KeyCode::Backspace => drop(filter.pop()),
            KeyCode::Esc => filter.clear(),
            _ => {}
        }
        self.is_typing &= !matches!(code, KeyCode::Enter | KeyCode::Esc);
        self.handlers.cursor = 0;
        self.fill_handlers();
    }

    fn obey(&mut self, code: KeyCode) {
        let next = |focus| match focus {
            Focus::Running => Focus::Loops,
            Focus::Loops => Focus::Handlers,
            Focus::Handlers => Focus::Running,
        };
        let pane = self.pane(self.focus);
        let page = pane.shown.len().max(1).cast_signed();
        match code {
            KeyCode::Up | KeyCode::Char('k') => pane.move_by(-1),
            KeyCode::Down | KeyCode::Char('j') => pane.move_by(1),
            KeyCode::PageUp => pane.move_by(-page),
            KeyCode::PageDown => pane.move_by(page),
            KeyCode::Home => pane.move_by(isize::MIN),
            KeyCode::End => pane.move_by(isize::MAX),
            KeyCode::Tab => self.focus = next(self.focus),
            KeyCode::BackTab => self.focus = next(next(self.focus)),
            KeyCode::Char('/') => self.is_typing = true,
            KeyCode::Char('?' | 'h') => self.shows_help = true,
            KeyCode::Char('b') => {
                self.busiest_first ^= true;
                self.fill_processes();
            }
            KeyCode::Char('c') => self.sort_by(Sort::Calls),
            KeyCode::Char('t') => self.sort_by(Sort::Total),
            KeyCode::Char('m') => self.sort_by(Sort::Median),
            KeyCode::Char('p') => self.sort_by(Sort::P99),
            KeyCode::Char('l') => self.sort_by(Sort::Longest),
            KeyCode::Char('n') => self.sort_by(Sort::Name),
            _ => {}
        }
    }

    fn sort_by(&mut self, sort: Sort) {
        (self.selection.sort, self.handlers.cursor) = (sort, 0);
        self.fill_handlers();
    }
}
