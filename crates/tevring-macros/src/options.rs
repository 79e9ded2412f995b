//! What stands between an attribute's parentheses.

use proc_macro2::TokenStream;
use syn::ext::IdentExt;
use syn::parse::{ParseStream, Parser};
use syn::{Error, Ident, Lit, LitStr, Path, Result, Token};

/// The launcher's limit.
const MOST_THREADS: usize = 1024;

const RUNS_ONCE: &str = "tevring's tasks stay on their thread. Remove this option to run on one, or \
    write `threads = N` or `threads = \"all\"` to run the function once on each of several";

#[derive(Clone, Copy)]
pub enum Threads {
    All,
    Exactly(usize),
}

#[derive(Default)]
pub struct Options {
    pub threads: Option<Threads>,
    pub pin: bool,
    pub tokio: bool,
    pub virtual_clock: bool,
    pub crate_path: Option<Path>,
    given: Vec<Ident>,
}

impl Options {
    pub fn parse(tokens: TokenStream, has_tokio: bool) -> Result<Self> {
        let mut options = Self::default();
        let list = |input: ParseStream<'_>| {
            while !input.is_empty() {
                options.parse_one(input)?;
                if !input.is_empty() {
                    input.parse::<Token![,]>()?;
                }
            }
            Ok(())
        };
        list.parse2(tokens)?;
        options.check(has_tokio)?;
        Ok(options)
    }

    fn parse_one(&mut self, input: ParseStream<'_>) -> Result<()> {
        let name = Ident::parse_any(input)?;
        let refuse = |why: &str| Err(Error::new(name.span(), why));
        if self.given.contains(&name) {
            return refuse(&format!("`{name}` is given twice"));
        }
        match name.to_string().as_str() {
            "threads" => self.threads = Some(threads(&name, input)?),
            "pin" => self.pin = switch(&name, input)?,
            "tokio" => self.tokio = switch(&name, input)?,
            "virtual_clock" | "start_paused" => {
                if self.given.iter().any(|it| it == "virtual_clock" || it == "start_paused") {
                    return refuse("`start_paused` and `virtual_clock` are the same; keep one");
                }
                self.virtual_clock = switch(&name, input)?;
            }
            "crate" => self.crate_path = Some(path(&name, input)?),
            "flavor" => match value(input) {
                Some(Lit::Str(it)) if matches!(&*it.value(), "current_thread" | "local") => {}
                Some(Lit::Str(it)) if it.value() == "multi_thread" => return refuse(RUNS_ONCE),
                _ => return refuse("write `flavor = \"current_thread\"`, or leave it out"),
            },
            "worker_threads" => match value(input) {
                Some(Lit::Int(count)) if count.base10_digits() == "1" => {}
                _ => return refuse(RUNS_ONCE),
            },
            _ => {
                let known = "`threads`, `pin`, `tokio`, `virtual_clock` and `crate`";
                return refuse(&format!("unknown option `{name}`; the options are {known}"));
            }
        }
        self.given.push(name);
        Ok(())
    }

    /// Refuses options that do not go together.
    fn check(&self, has_tokio: bool) -> Result<()> {
        let has_threads = self.threads.is_some();
        for name in &self.given {
            let why = match name.to_string().as_str() {
                "tokio" if self.tokio && !has_tokio => {
                    "this needs tevring's `tokio` feature; add it to `features` in Cargo.toml"
                }
                "pin" if self.pin && !has_threads => {
                    "`pin` needs `threads = N` or `threads = \"all\"`"
                }
                "flavor" | "worker_threads" if has_threads => {
                    "this means one thread; remove it or `threads`"
                }
                "virtual_clock" | "start_paused" if self.virtual_clock && has_threads => {
                    "a virtual clock would jump while one thread waits for another; remove it or `threads`"
                }
                "start_paused" if self.virtual_clock && self.tokio => {
                    "tokio's timers keep to real time here; write `virtual_clock` if only tevring's need to jump"
                }
                _ => continue,
            };
            return Err(Error::new(name.span(), why));
        }
        Ok(())
    }
}

fn value(input: ParseStream<'_>) -> Option<Lit> {
    input.parse::<Token![=]>().and_then(|_| input.parse()).ok()
}

/// A bare name means true.
fn switch(name: &Ident, input: ParseStream<'_>) -> Result<bool> {
    if input.is_empty() || input.peek(Token![,]) {
        return Ok(true);
    }
    let Some(Lit::Bool(it)) = value(input) else {
        return Err(Error::new(name.span(), format!("write `{name}`, or `{name} = false`")));
    };
    Ok(it.value)
}

fn threads(name: &Ident, input: ParseStream<'_>) -> Result<Threads> {
    let threads = match value(input) {
        Some(Lit::Str(it)) => (it.value() == "all").then_some(Threads::All),
        Some(Lit::Int(it)) => it
            .base10_parse()
            .ok()
            .filter(|it| (1..=MOST_THREADS).contains(it))
            .map(Threads::Exactly),
        _ => None,
    };
    let why =
        format!("write `threads = N`, with N from 1 to {MOST_THREADS}, or `threads = \"all\"`");
    threads.ok_or_else(|| Error::new(name.span(), why))
}

fn path(name: &Ident, input: ParseStream<'_>) -> Result<Path> {
    let path = input.parse::<Token![=]>().and_then(|_| match input.peek(LitStr) {
        true => input.parse::<LitStr>()?.parse(),
        false => input.parse(),
    });
    path.map_err(|_| Error::new(name.span(), "write `crate = \"path::to::tevring\"`"))
}
