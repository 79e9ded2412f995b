//! The live view, in a real pseudo-terminal.

use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use rustix::process::{Pid, Signal, WaitOptions, waitpid};
use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout};
use tevring::Feature;
use tevring_testkit::{Setup, spawn_child};

use crate::command::tevring;
use crate::full_screen::FullScreen;
use crate::publishers::{Folder, Publisher, signal};
use crate::terminal::{Program, Terminal};
use crate::untrusted::{ESCAPED, hostile};

const DOWN: &str = "\x1b[B";
const END: &str = "\x1b[F";
const HOME: &str = "\x1b[H";
const PAGE_DOWN: &str = "\x1b[6~";

fn open(columns: u16, rows: u16, arguments: &str) -> (Terminal, Program) {
    let mut terminal = Terminal::new(columns, rows);
    let program = terminal.start(&mut tevring(&format!("top --interval 100ms {arguments}")));
    terminal.wait_for("tevring top:");
    (terminal, program)
}

/// The row of "Running now" that has all these words.
fn running_row(text: &str, words: &[&str]) -> Option<u16> {
    let mut rows = text.lines().take_while(|row| !row.starts_with("Loops"));
    rows.position(|row| words.iter().all(|word| row.contains(word))).map(|row| row as u16)
}

pub fn a_hung_handler_shows_until_its_process_is_killed(setup: &Setup) {
    let (_folder, line) = (Folder::new(), line!() + 5);
    let child = Publisher::start(|ready| {
        let ctx = setup.builder().stats(true).build().unwrap();
        // It learns of a refusal only once it wants the ring.
        let _ = setup.ring_refused() && ctx.uses(Feature::IoUring);
        let _hang = ctx.after(Duration::ZERO, move |_| ready.hang());
        ctx.run().unwrap();
    });
    let (pid, location) = (child.pid.to_string(), format!("live.rs:{line}"));
    let (mut terminal, _top) = open(200, 24, &pid);
    terminal.wait_until(|terminal, text| {
        let row = running_row(text, &[&pid, "running", "a_hung_handler", "timer", &location]);
        let colour = row.map(|row| terminal.screen().cell(row, 1).unwrap().bgcolor());
        colour.is_some_and(|colour| colour != vt100::Color::Default)
    });
    terminal.wait_for(&format!("{} 100.0% 0", setup.context().backend()));
    if setup.ring_refused() {
        terminal.press("?");
        terminal.wait_for("On epoll: ");
        terminal.press(" ");
    }
    child.stop();
    // Its time goes on, into seconds.
    terminal.wait_until(|_, text| running_row(text, &["stopped", " s ", &location]).is_some());
    child.kill();
    terminal.wait_until(|_, text| text.contains("0 processes") && !text.contains("Running now"));
    terminal.wait_for(&format!("see `tevring trace {pid}`"));
}

#[track_caller]
fn wait_for_handlers(terminal: &mut Terminal, title: &str, expected: &[&str]) {
    terminal.wait_until(|_, text| {
        let Some((_, table)) = text.split_once(&format!("{title}\n")) else { return false };
        let rows = table.lines().filter_map(|row| row.split_once(" watch "));
        rows.map(|(start, _)| start.rsplit(' ').next().unwrap()).eq(expected.iter().copied())
    });
}

pub fn keys_sort_and_filter() {
    let (_folder, _child) = (Folder::new(), Publisher::with_three_handlers());
    let (mut terminal, _top) = open(100, 24, "--sort name --filter disk");
    wait_for_handlers(&mut terminal, "by name, with \"disk\"", &["slow", "zero"]);
    for (keys, title, expected) in [
        ("c", "by calls, with \"disk\"", &["zero", "slow"][..]),
        ("t", "by total, with \"disk\"", &["slow", "zero"]),
        ("m", "by median, with \"disk\"", &["slow", "zero"]),
        ("p", "by p99, with \"disk\"", &["slow", "zero"]),
        ("l", "by longest, with \"disk\"", &["slow", "zero"]),
        ("c\x1b", "by calls", &["many", "zero", "slow"]),
        // While a filter is typed, letters neither quit nor sort.
        ("/Anq", "by calls, with \"Anq\"", &[]),
        ("\x7f\rn", "by name, with \"An\"", &["many"]),
        ("/\x1b", "by name", &["many", "slow", "zero"]),
    ] {
        terminal.press(keys);
        wait_for_handlers(&mut terminal, title, expected);
    }
    terminal.press("?");
    terminal.wait_for("Sort by calls, total");
    terminal.press(" ");
    terminal.wait_for("Handlers of 1 process");
}

pub fn enter_shows_one_process() {
    let _folder = Folder::new();
    let (idle, hung) = (Publisher::idle_after(&["idle"]), Publisher::hung_in("hung"));
    let (mut terminal, _top) = open(100, 30, "--sort name");
    wait_for_handlers(&mut terminal, "of 2 processes, by name", &["hung", "idle"]);
    terminal.wait_for("epoll 0.0%");
    terminal.press(&format!("b{DOWN}\r"));
    wait_for_handlers(&mut terminal, &format!("of process {}, by name", hung.pid), &["hung"]);
    terminal.press("j\r");
    wait_for_handlers(&mut terminal, &format!("of process {}, by name", idle.pid), &["idle"]);
    terminal.press("\t\t\r");
    wait_for_handlers(&mut terminal, &format!("of process {}, by name", hung.pid), &["hung"]);
    hung.kill();
    wait_for_handlers(&mut terminal, "which has ended, by name", &[]);
    terminal.press("\x1b");
    wait_for_handlers(&mut terminal, "of 1 process, by name", &["idle"]);
}

pub fn processes_come_and_go_and_scroll() {
    let _folder = Folder::new();
    let (mut terminal, _top) = open(100, 24, "--sort name");
    terminal.wait_for("TEVRING_STATS=on");
    let start = |number| Publisher::idle_after(&[&format!("handler_{number:02}")]);
    let mut children: Vec<_> = (0..40).map(start).collect();
    children.sort_by_key(|child| child.pid);
    terminal.wait_until(|_, text| text.contains("of 41)") && text.contains("of 40)"));
    let wait_for_cursor = |terminal: &mut Terminal, pid: u32, rows: &str| {
        let marks = [format!("\n>{pid} "), format!("\n> {pid} ")];
        terminal
            .wait_until(|_, text| marks.iter().any(|it| text.contains(it)) && text.contains(rows));
    };
    terminal.press(END);
    wait_for_cursor(&mut terminal, children[39].pid, "-41 of 41)");
    terminal.press(HOME);
    terminal.wait_for("Loops (rows 1-");
    terminal.press(&DOWN.repeat(3));
    wait_for_cursor(&mut terminal, children[2].pid, "Loops (rows 1-");
    children.remove(0).kill();
    wait_for_cursor(&mut terminal, children[1].pid, "39 processes");
    terminal.press(&format!("\t{}", PAGE_DOWN.repeat(20)));
    terminal.wait_for("-39 of 39)");
    children.drain(1..).for_each(|child| _ = child.kill());
    terminal.wait_until(|_, text| text.contains("1 process,") && text.contains("watch idle.c:1"));
    terminal.wait_for("(1 of 39; press ?)");
}

pub fn any_size_will_do() {
    let (_folder, _child) = (Folder::new(), Publisher::hung_in("hung_here"));
    let (mut terminal, mut top) = open(140, 40, "");
    for (columns, rows) in [(80, 24), (40, 10), (30, 5), (20, 2), (20, 1)] {
        terminal.resize(&top, columns, rows);
        terminal.wait_until(|terminal, text| {
            let shown = terminal.screen().rows(0, u16::MAX).zip(0..);
            let mut used = shown.map(|(row, number)| (row.trim_end().len(), number));
            used.all(|(width, number)| width == 0 || width <= columns.into() && number < rows)
                && running_row(text, &["hung_here"]).is_some()
        });
    }
    for size in 0..14 {
        terminal.resize(&top, size, size);
        for keys in ["\t", END, "/x", "\x7f\r?", " "] {
            terminal.press(keys);
            terminal.read();
        }
    }
    terminal.resize(&top, 140, 40);
    terminal.wait_for("1 2 3 4 asked for");
    terminal.press("q");
    assert!(top.0.wait().unwrap().success());
}

pub fn names_stay_text() {
    let folder = Folder::new();
    let child = hostile(&folder);
    std::fs::write(folder.record_of(child.pid).with_file_name("1.1.1"), "").unwrap();
    let (mut terminal, _top) = open(200, 24, "");
    let names = format!("{ESCAPED} watch {ESCAPED}");
    terminal.wait_until(|_, text| {
        running_row(text, &[&format!("{ESCAPED} running"), &names]).is_some()
    });
    terminal.wait_for("the record is truncated");
}

pub fn every_way_out_restores_the_terminal() {
    let (_folder, _child) = (Folder::new(), Publisher::hung_in("hung"));
    let keys = ["q", "\x03", "/\x03", "?q"].map(|keys| (keys, None));
    // Half a key must not hold a signal up.
    let signals = [Signal::TERM, Signal::INT, Signal::HUP].map(|signal| ("\x1b[", Some(signal)));
    for (keys, sent) in keys.into_iter().chain(signals) {
        let (mut terminal, mut top) = open(80, 24, "");
        assert!(terminal.is_taken());
        terminal.press(keys);
        terminal.read();
        sent.into_iter().for_each(|sent| signal(top.0.id(), sent));
        terminal.wait_until(|terminal, text| terminal.is_restored() && text.trim().is_empty());
        let status = top.0.wait().unwrap();
        assert_eq!((status.success(), status.signal()), (sent.is_none(), sent.map(Signal::as_raw)));
    }
}

pub fn a_suspended_view_gives_the_terminal_back() {
    let (_folder, _child) = (Folder::new(), Publisher::hung_in("hung"));
    let (mut terminal, top) = open(80, 24, "");
    terminal.press("\x1a");
    terminal.wait_until(|terminal, _| terminal.is_restored());
    let (_, status) =
        waitpid(Some(Pid::from_child(&top.0)), WaitOptions::UNTRACED).unwrap().unwrap();
    assert!(status.stopped());
    signal(top.0.id(), Signal::CONT);
    terminal.wait_until(|terminal, text| terminal.is_taken() && text.contains("hung.c:7"));
}

/// No input makes the command panic, so this runs its `FullScreen` in a child.
pub fn a_panic_restores_the_terminal() {
    let mut terminal = Terminal::new(80, 24);
    let child = spawn_child(|| {
        rustix::process::setsid().unwrap();
        let device = &terminal.device;
        dup2_stdin(device).and(dup2_stdout(device)).and(dup2_stderr(device)).unwrap();
        std::panic::set_hook(Box::new(|_| eprintln!("the message")));
        let mut screen = FullScreen::enter().unwrap();
        screen.draw(|frame| frame.render_widget("the view", frame.area())).unwrap();
        std::io::Read::read_exact(&mut std::io::stdin(), &mut [0]).unwrap();
        panic!();
    });
    terminal.wait_until(|terminal, text| terminal.is_taken() && text.contains("the view"));
    terminal.press("x");
    assert_eq!(child.wait().code(), Some(101));
    terminal.wait_until(|terminal, text| terminal.is_restored() && text.trim() == "the message");
}

/// It is not the controlling terminal, so no SIGHUP comes.
pub fn a_lost_terminal_ends_the_view() {
    let _folder = Folder::new();
    let (terminal, mut top) = open(80, 24, "");
    drop(terminal);
    assert!(matches!(top.0.wait().unwrap().code(), Some(0 | 1)));
}

pub fn a_silent_process_fails_before_the_view_opens() {
    let (_folder, mut terminal) = (Folder::new(), Terminal::new(100, 24));
    let mut top = terminal.start(&mut tevring(&format!("top {}", std::process::id())));
    assert_eq!(top.0.wait().unwrap().code(), Some(1));
    terminal
        .wait_until(|terminal, text| terminal.is_restored() && text.contains("publishes nothing"));
}
