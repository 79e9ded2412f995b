//! A TCP server that sends every line back, written on descriptor watches.
//!
//! ```text
//! cargo run --example line_echo -- 127.0.0.1:7000
//! ```
//!
//! It prints the address it bound, and serves until SIGINT or SIGTERM.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::ExitCode;
use std::rc::Rc;
use std::time::Duration;

use tevring::{Context, Interest, Signal};

/// The longest line that is echoed, in bytes, its newline included.
const MAX_LINE: usize = 4096;
const REFUSAL: &[u8] = b"error: line too long\n";
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Serves on the address given as the only argument.
pub fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let [address] = arguments.as_slice() else {
        eprintln!("usage: line_echo ADDRESS:PORT (port 0 picks a free one)");
        return ExitCode::from(2);
    };
    let address = address.to_string_lossy();
    if let Err(error) = serve(&address) {
        eprintln!("line_echo: cannot serve on {address}: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn serve(address: &str) -> io::Result<()> {
    let context = Context::new()?;
    for signal in [Signal::INT, Signal::TERM] {
        context.signal(signal, |context, _| context.stop())?.detach();
    }
    let listener = TcpListener::bind(address)?;
    listener.set_nonblocking(true)?;
    let bound = listener.local_addr()?;
    accept_clients(&context, Rc::new(listener))?;
    writeln!(io::stdout(), "listening on {bound}")?;
    Ok(context.run()?)
}

fn accept_clients(context: &Context, listener: Rc<TcpListener>) -> io::Result<()> {
    let watch = context.watch(listener, Interest::READ, |context, event| {
        let accepted = event.source().accept();
        match accepted.and_then(|(stream, _)| serve_client(context, stream)) {
            // Out of descriptors, the listener stays ready: to go on watching it would spin.
            Err(error) if !is_transient(&error) && error.kind() != ErrorKind::ConnectionAborted => {
                event.cancel();
                accept_later(context, Rc::clone(event.source()), &error);
            }
            _ => {}
        }
    })?;
    watch.detach();
    Ok(())
}

fn accept_later(context: &Context, listener: Rc<TcpListener>, cause: &io::Error) {
    eprintln!("line_echo: not accepting for {ACCEPT_PAUSE:?}: {cause}");
    let timer = context.after(ACCEPT_PAUSE, move |context| {
        if let Err(error) = accept_clients(context, Rc::clone(&listener)) {
            accept_later(context, listener, &error);
        }
    });
    timer.detach();
}

fn serve_client(context: &Context, stream: TcpStream) -> io::Result<()> {
    stream.set_nonblocking(true)?;
    let mut client = Client::default();
    // The watch owns the stream, so cancelling it closes the connection.
    let watch = context.watch(stream, Interest::READ, move |_, event| {
        let broken = client.exchange(event.source()).is_err_and(|error| !is_transient(&error));
        let next = client.waits_for();
        if broken || next.is_empty() || event.set_interest(next).is_err() {
            event.cancel();
        }
    })?;
    watch.detach();
    Ok(())
}

fn is_transient(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted)
}

/// One connection. It is not read while replies are unsent, which bounds both
/// buffers and lets TCP slow down a client that sends faster than it reads.
#[derive(Default)]
struct Client {
    line: Vec<u8>,
    replies: Vec<u8>,
    finished_sending: bool,
}

impl Client {
    fn waits_for(&self) -> Interest {
        if !self.replies.is_empty() {
            Interest::WRITE
        } else if self.finished_sending {
            Interest::NONE
        } else {
            Interest::READ
        }
    }

    /// One read and one write at most: the watch runs again while there is
    /// more to do, after the other clients have had their turn.
    fn exchange(&mut self, mut stream: &TcpStream) -> io::Result<()> {
        if self.waits_for().is_readable() {
            let mut buffer = [0; MAX_LINE];
            let count = stream.read(&mut buffer)?;
            self.receive(&buffer[..count]);
        }
        if self.waits_for().is_writable() {
            let count = stream.write(&self.replies)?;
            self.replies.drain(..count);
        }
        Ok(())
    }

    fn receive(&mut self, bytes: &[u8]) {
        if bytes.is_empty() {
            self.finished_sending = true;
            self.answer_line();
        }
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            // Once a line is over the limit, the rest of it is thrown away.
            if self.line.len() <= MAX_LINE {
                self.line.extend_from_slice(piece);
            }
            if piece.ends_with(b"\n") {
                self.answer_line();
            }
        }
    }

    fn answer_line(&mut self) {
        let fits = self.line.len() <= MAX_LINE;
        let reply = if fits { &self.line } else { REFUSAL };
        self.replies.extend_from_slice(reply);
        self.line.clear();
    }
}
