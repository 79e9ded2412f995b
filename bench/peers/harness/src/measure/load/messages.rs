//! What the load sends, and the check of what comes back.

use std::sync::LazyLock;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use kit::files::{self, LARGE, SMALL};
use kit::noise::{self, WINDOWS};

const GET_GREETING: &[u8] = b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n";
const LONGEST_HEAD: usize = 1024;

/// The requests for the small files, and for the large.
static GET_FILE: LazyLock<[Vec<String>; 2]> = LazyLock::new(|| {
    let get = |name| format!("GET /{name} HTTP/1.1\r\nHost: localhost\r\n\r\n");
    let names = |size| (0..files::count(size)).map(move |index| files::name(size, index));
    [SMALL, LARGE].map(|size| names(size).map(get).collect())
});

/// One connection's messages. They differ from each other, and from those of other connections.
pub struct Exchange {
    window: usize,
    /// What has yet to come back.
    awaited: &'static [u8],
    /// What has come of an HTTP head, while it is unfinished.
    head: Vec<u8>,
    in_head: bool,
    pub sent_at: Instant,
}

impl Exchange {
    pub fn new(connection: u32) -> Self {
        let (window, sent_at) = (connection as usize % WINDOWS, Instant::now());
        Self { window, awaited: &[], head: Vec::new(), in_head: false, sent_at }
    }

    /// A message that should come back as it is.
    pub fn next_message(&mut self, size: usize) -> &'static [u8] {
        self.awaited = noise::window(self.advance(), size);
        self.awaited
    }

    pub fn last_message(&self, size: usize) -> &'static [u8] {
        noise::window(self.window, size)
    }

    pub fn expect(&mut self, message: &'static [u8]) {
        self.awaited = message;
    }

    pub fn get_greeting(&mut self, body: &'static [u8]) -> &'static [u8] {
        (self.awaited, self.in_head) = (body, true);
        GET_GREETING
    }

    pub fn get_file(&mut self, size: usize) -> &'static [u8] {
        let index = self.advance() % files::count(size);
        (self.awaited, self.in_head) = (files::contents(size, index), true);
        GET_FILE[usize::from(size == LARGE)][index].as_bytes()
    }

    /// Says whether `bytes` finish the message.
    pub fn receive(&mut self, bytes: &[u8]) -> Result<bool> {
        let bytes = if self.in_head { self.after_head(bytes)? } else { bytes };
        ensure!(self.awaited.starts_with(bytes), "the answer differs from what was expected");
        self.awaited = &self.awaited[bytes.len()..];
        Ok(self.awaited.is_empty())
    }

    fn advance(&mut self) -> usize {
        self.window = (self.window + 40_499) % WINDOWS;
        self.window
    }

    /// Heads differ between servers, so only the status and the length are checked.
    fn after_head<'a>(&mut self, bytes: &'a [u8]) -> Result<&'a [u8]> {
        let earlier = self.head.len();
        self.head.extend(&bytes[..bytes.len().min(LONGEST_HEAD)]);
        let Some(end) = self.head.windows(4).position(|four| four == b"\r\n\r\n") else {
            ensure!(self.head.len() < LONGEST_HEAD, "the answer's head has no end");
            return Ok(&[]);
        };
        let head = str::from_utf8(&self.head[..end]).context("the answer's head is not text")?;
        let mut fields = head.lines().filter_map(|line| line.split_once(':'));
        let length = fields.find(|(name, _)| name.eq_ignore_ascii_case("content-length"));
        let length = length.and_then(|(_, value)| value.trim().parse().ok());
        let as_asked = head.starts_with("HTTP/1.1 200 ") && length == Some(self.awaited.len());
        ensure!(as_asked, "the server answered {head:?}");
        self.head.clear();
        self.in_head = false;
        Ok(&bytes[end + 4 - earlier..])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether `answer` finishes a request for the greeting, when it comes in pieces of `size`.
    fn finishes(answer: &str, size: usize) -> Result<bool> {
        let mut exchange = Exchange::new(0);
        exchange.get_greeting(kit::serving::GREETING);
        answer.as_bytes().chunks(size).try_fold(false, |_, piece| exchange.receive(piece))
    }

    #[test]
    fn an_http_answer_is_checked_however_it_is_split() {
        let good = "HTTP/1.1 200 OK\r\nContent-Length: 13\r\nDate: now\r\n\r\nHello, world!";
        for size in 1..=good.len() {
            assert!(finishes(good, size).unwrap());
            assert!(!finishes(&good[..good.len() - 1], size).unwrap());
            for (right, wrong) in [("200", "404"), ("13", "14"), ("!", "?"), ("!", "!!")] {
                assert!(finishes(&good.replace(right, wrong), size).is_err(), "{wrong} passed");
            }
        }
    }
}
