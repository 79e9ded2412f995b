//! A real pseudo-terminal, and what its screen shows.

use std::fs::File;
use std::io::{Read, Write};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, Signal, kill_process};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{Winsize, tcgetattr, tcsetwinsize};

const PATIENCE: Duration = Duration::from_secs(20);

pub struct Terminal {
    controller: File,
    /// The program's end.
    pub device: File,
    parser: vt100::Parser,
    first_modes: String,
}

/// A program on a terminal, which is killed when this is dropped.
pub struct Program(pub Child);

impl Drop for Program {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl Terminal {
    pub fn new(columns: u16, rows: u16) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let controller = File::from(openpt(flags).unwrap());
        unlockpt(&controller).unwrap();
        let device = File::from(ioctl_tiocgptpeer(&controller, flags).unwrap());
        let parser = vt100::Parser::new(rows.try_into().unwrap(), columns.try_into().unwrap(), 0);
        let first_modes = modes(&device);
        let terminal = Self { controller, device, parser, first_modes };
        terminal.set_size(columns, rows);
        terminal
    }

    /// Starts `command` in a session of its own, where it finds no other terminal.
    #[allow(unsafe_code)]
    pub fn start(&self, command: &mut Command) -> Program {
        use std::os::unix::process::CommandExt;
        let device = || self.device.try_clone().unwrap();
        command.stdin(device()).stdout(device()).stderr(device());
        // SAFETY: it only makes a system call.
        unsafe { command.pre_exec(|| Ok(rustix::process::setsid().map(drop)?)) };
        Program(command.env("TERM", "xterm").env_remove("NO_COLOR").spawn().unwrap())
    }

    fn set_size(&self, columns: u16, rows: u16) {
        let size = Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
        tcsetwinsize(&self.controller, size).unwrap();
    }

    /// Changes the program's idea of the size, and blanks the screen, which stays as large as it was.
    pub fn resize(&mut self, program: &Program, columns: u16, rows: u16) {
        self.parser.process(b"\x1b[2J");
        self.set_size(columns, rows);
        kill_process(Pid::from_child(&program.0), Signal::WINCH).unwrap();
    }

    pub fn press(&mut self, keys: &str) {
        self.controller.write_all(keys.as_bytes()).unwrap();
    }

    pub fn screen(&self) -> &vt100::Screen {
        self.parser.screen()
    }

    /// Takes in what is written, until there is a pause.
    pub fn read(&mut self) {
        let (mut bytes, pause) = ([0; 4096], Timespec { tv_sec: 0, tv_nsec: 10_000_000 });
        while poll(&mut [PollFd::new(&self.controller, PollFlags::IN)], Some(&pause)).unwrap() > 0 {
            let count = self.controller.read(&mut bytes).unwrap();
            self.parser.process(&bytes[..count]);
        }
    }

    /// Reads until `is_there`, which is given the screen's rows with single spaces between words.
    #[track_caller]
    pub fn wait_until(&mut self, is_there: impl Fn(&Self, &str) -> bool) {
        let start = Instant::now();
        loop {
            self.read();
            let rows: Vec<_> = self.screen().rows(0, u16::MAX).collect();
            let words = rows.iter().map(|row| row.split_whitespace().collect::<Vec<_>>().join(" "));
            if is_there(self, &words.collect::<Vec<_>>().join("\n")) {
                return;
            }
            assert!(start.elapsed() < PATIENCE, "the screen shows:\n{}", rows.join("\n"));
        }
    }

    #[track_caller]
    pub fn wait_for(&mut self, phrase: &str) {
        self.wait_until(|_, text| text.contains(phrase));
    }

    pub fn is_taken(&self) -> bool {
        self.screen().alternate_screen() && modes(&self.device) != self.first_modes
    }

    pub fn is_restored(&self) -> bool {
        let screen = self.screen();
        !screen.alternate_screen()
            && !screen.hide_cursor()
            && modes(&self.device) == self.first_modes
    }
}

fn modes(device: &File) -> String {
    format!("{:?}", tcgetattr(device).unwrap())
}
