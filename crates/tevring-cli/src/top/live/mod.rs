//! The live view: samples, keys and signals in, frames out.

mod draw;
mod terminal;
mod view;

use std::io::{self, IsTerminal};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant};

use ratatui::crossterm::event::{self, Event};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP};
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;

use self::terminal::FullScreen;
use self::view::{Request, View};
use super::report::Report;
use super::sample::{Detail, Sampler};
use super::selection::Selection;
use crate::failure::Failure;

/// The first sample has only averages since each loop began, so the second comes early.
const FIRST_INTERVAL: Duration = Duration::from_millis(250);

enum Input {
    Terminal(io::Result<Event>),
    Signal(i32),
}

struct Live {
    sampler: Sampler,
    interval: Duration,
    view: View,
    inputs: Receiver<Input>,
}

fn unusable(error: io::Error) -> Failure {
    Failure::Failed(format!("cannot use the terminal: {error}; try --once"))
}

pub fn run(
    sampler: Sampler,
    first: Report,
    selection: Selection,
    interval: Duration,
) -> Result<(), Failure> {
    let (sender, inputs) = mpsc::channel();
    forward_signals(sender.clone()).map_err(unusable)?;
    let mut screen = FullScreen::enter().map_err(unusable)?;
    forward_keys(sender).map_err(unusable)?;
    let mut live = Live { sampler, interval, view: View::new(first, selection), inputs };
    while let Some(signal) = live.show(screen)? {
        // It returns only from a stop, once the shell has continued us.
        emulate_default_handler(signal).map_err(unusable)?;
        screen = FullScreen::enter().map_err(unusable)?;
    }
    Ok(())
}

fn forward_signals(sender: Sender<Input>) -> io::Result<()> {
    let mut signals = Signals::new([SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP])?;
    let forward = move || signals.forever().try_for_each(|it| sender.send(Input::Signal(it)));
    thread::Builder::new().spawn(forward).map(drop)
}

/// On a thread, since crossterm does not return from half a key, or from a terminal that has gone.
fn forward_keys(sender: Sender<Input>) -> io::Result<()> {
    let forward = move || {
        loop {
            let event = event::read();
            let has_failed = event.is_err();
            if sender.send(Input::Terminal(event)).is_err() || has_failed {
                break;
            }
        }
    };
    thread::Builder::new().spawn(forward).map(drop)
}

impl Live {
    /// Goes on until the user quits, or a signal needs the terminal back.
    fn show(&mut self, mut screen: FullScreen) -> Result<Option<i32>, Failure> {
        let mut next_sample = Instant::now() + self.interval.min(FIRST_INTERVAL);
        while io::stdout().is_terminal() {
            screen.draw(|frame| draw::draw(frame, &mut self.view)).map_err(unusable)?;
            let first = self.inputs.recv_timeout(next_sample - Instant::now()).ok();
            for input in first.into_iter().chain(self.inputs.try_iter()) {
                let request = match input {
                    Input::Signal(signal) => return Ok(Some(signal)),
                    Input::Terminal(Ok(Event::Key(key))) => self.view.press(key),
                    Input::Terminal(Ok(_)) => None,
                    Input::Terminal(Err(error)) => return Err(unusable(error)),
                };
                match request {
                    Some(Request::Quit) => return Ok(None),
                    Some(Request::Suspend) => return Ok(Some(SIGTSTP)),
                    Some(Request::Sample) => next_sample = Instant::now(),
                    None => {}
                }
            }
            if Instant::now() >= next_sample {
                let detail = self.view.chosen.map_or(Detail::Sum, Detail::SumOf);
                self.view.update(self.sampler.sample(detail)?);
                next_sample = Instant::now() + self.interval;
            }
        }
        Ok(None)
    }
}
