//! `tevring run`: becomes another program, with the drop-in libtevent in place of the system's.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::path::{self, Path, PathBuf};
use std::process::Command;
use std::{env, io};

use serde::Serialize;
use tevring::monitor::Settings;
use tevring::{Backend, Readiness};

use crate::failure::Failure;
use crate::output::{self, Format};

pub const AFTER_HELP: &str = "\
The drop-in's folder goes first on LD_LIBRARY_PATH. It is TEVRING_DROPIN_DIR if that is set, or
else ../dropin (a build tree) or ../lib/tevring (an installation; also under lib64 or a multiarch
folder) from this command's folder. `make install` provides it; `cargo install` does not.
With --json, nothing runs: the plan is printed instead.

A program whose RPATH leads to another libtevent needs --preload. One that is set-user-ID, or has
a tevent built in, keeps its own. To be sure: grep libtevent.so /proc/PID/maps

Examples:
  tevring run -- smbd --foreground
  tevring run --backend io_uring -- smbclient //server/share
  tevring run --stats --stall 100ms -- sssd --interactive
  tevring run --json -- smbd

Exit status:
  The program's own, or
  1    The drop-in was not found, or cannot be used where it is
  2    A bad argument
  126  The program could not be run
  127  The program was not found";

const LIBRARY: &str = "libtevent.so.0";
const FOLDER_VARIABLE: &str = "TEVRING_DROPIN_DIR";
const HOW_TO_GET_IT: &str = "\
`cargo install` cannot provide it. In tevring's source tree, `make install` installs it with this
command. Or build it there with `make dropin`, and name target/dropin in";
/// The back ends that go by other names in tevent.
const TEVENT_BACKENDS: [&str; 2] = ["standard", "poll_mt"];

#[derive(clap::Args)]
pub struct Options {
    /// The default back end: standard (or auto), io_uring, epoll, poll or poll_mt
    #[arg(long, value_name = "NAME", value_parser = backend_name)]
    backend: Option<&'static str>,

    /// fresh, or batched for a program whose descriptors are all non-blocking
    #[arg(long, value_name = "MODE")]
    readiness: Option<Readiness>,

    /// Publish figures for `tevring top` and `tevring trace`
    #[arg(long)]
    stats: bool,

    /// Log each handler that runs for longer than this: 100ms, 0.1s or 100; or off
    #[arg(long, value_name = "SPAN", value_parser = stall_span)]
    stall: Option<String>,

    /// Also name the drop-in in LD_PRELOAD, which outranks a program's RPATH
    #[arg(long)]
    preload: bool,

    /// The program and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    #[arg(value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

type Environment = BTreeMap<&'static str, OsString>;

impl Options {
    pub fn run(self, format: Format) -> Result<(), Failure> {
        let folder = find_folder()?;
        let environment = self.environment(&folder)?;
        match format {
            Format::Json => print_plan(&folder.join(LIBRARY), &self.command, &environment),
            Format::Text => Err(exec(&self.command, &environment)),
        }
    }

    /// The variables to set. Inherited `TEVRING_*` ones pass unchecked: the drop-in
    /// logs a misspelt one and carries on, where failing here would stop a file server.
    fn environment(&self, folder: &Path) -> Result<Environment, Failure> {
        let mut environment = Environment::from([put_first("LD_LIBRARY_PATH", folder, ":;")?]);
        if self.preload {
            environment.extend([put_first("LD_PRELOAD", &folder.join(LIBRARY), ": ")?]);
        }
        environment.extend(self.backend.map(|name| ("TEVRING_BACKEND", name.into())));
        environment.extend(self.readiness.map(|mode| ("TEVRING_READINESS", mode.name().into())));
        environment.extend(self.stats.then(|| ("TEVRING_STATS", "on".into())));
        environment.extend(self.stall.as_ref().map(|span| ("TEVRING_STALL", span.into())));
        Ok(environment)
    }
}

fn backend_name(text: &str) -> Result<&'static str, String> {
    let names = || Backend::ALL.iter().map(|backend| backend.name()).chain(TEVENT_BACKENDS);
    let wanted = text.replace('-', "_");
    names()
        .find(|name| name.eq_ignore_ascii_case(&wanted))
        .ok_or_else(|| format!("the choices are {}", names().collect::<Vec<_>>().join(", ")))
}

fn stall_span(text: &str) -> Result<String, tevring::Error> {
    Settings::parse_stall(text).map(|_| text.into())
}

fn variable(name: &str) -> Option<OsString> {
    env::var_os(name).filter(|value| !value.is_empty())
}

/// The drop-in's folder, as an absolute path because servers change directory.
fn find_folder() -> Result<PathBuf, Failure> {
    let lost = |error| Failure::Failed(format!("cannot tell where to find the drop-in: {error}"));
    let (folders, advice) = if let Some(folder) = variable(FOLDER_VARIABLE) {
        (vec![path::absolute(folder).map_err(lost)?], "Correct or unset")
    } else {
        let command = env::current_exe().map_err(lost)?;
        let prefix = command.ancestors().nth(2).unwrap_or(Path::new("/"));
        (usual_folders(prefix), HOW_TO_GET_IT)
    };

    let mut tried = String::new();
    for folder in folders {
        let library = folder.join(LIBRARY);
        // The dynamic linker would pass over an unreadable library without a word.
        match check_readable(&library) {
            Ok(()) => return Ok(folder),
            Err(error) => tried += &format!("  {}: {error}\n", library.display()),
        }
    }
    Err(Failure::Failed(format!(
        "cannot find the drop-in library. Tried:\n{tried}{advice} {FOLDER_VARIABLE}."
    )))
}

/// Where `make` and `make install` put the drop-in. `packaging/layout.sh` allows these alone.
fn usual_folders(prefix: &Path) -> Vec<PathBuf> {
    let multiarch = format!("lib/{}-linux-gnu/tevring", env::consts::ARCH);
    ["dropin", "lib/tevring", "lib64/tevring", &multiarch].map(|folder| prefix.join(folder)).into()
}

fn check_readable(file: &Path) -> io::Result<()> {
    if !file.metadata()?.is_file() {
        return Err(io::Error::other("not a regular file"));
    }
    std::fs::File::open(file).map(drop)
}

/// The list in the variable `name`, with `path` in front. Such lists have no way to quote.
fn put_first(
    name: &'static str,
    path: &Path,
    separators: &str,
) -> Result<(&'static str, OsString), Failure> {
    let text = path.to_string_lossy();
    if let Some(separator) = text.chars().find(|&letter| separators.contains(letter)) {
        return Err(Failure::Failed(format!(
            "{name} cannot hold {text} because of its {separator:?}; move the drop-in"
        )));
    }
    let mut list = OsString::from(path);
    // An empty entry would stand for the working directory.
    if let Some(rest) = variable(name) {
        list.extend([OsStr::new(":"), &rest]);
    }
    Ok((name, list))
}

fn print_plan(
    library: &Path,
    command: &[OsString],
    environment: &Environment,
) -> Result<(), Failure> {
    /// The field names are those of the JSON output, and so a compatibility promise.
    #[derive(Serialize)]
    struct Plan {
        library: String,
        command: Vec<String>,
        environment: BTreeMap<&'static str, String>,
    }

    output::print_json(&Plan {
        library: library.display().to_string(),
        command: command.iter().map(|word| word.display().to_string()).collect(),
        environment: (environment.iter())
            .map(|(&name, value)| (name, value.display().to_string()))
            .collect(),
    })
}

/// Returns only on failure. `exec` restores the default action of SIGPIPE, which Rust ignores.
fn exec(command: &[OsString], environment: &Environment) -> Failure {
    let program = &command[0];
    let error = Command::new(program).args(&command[1..]).envs(environment).exec();
    let message = format!("cannot run {}: {error}", program.display());
    match error.kind() {
        io::ErrorKind::NotFound => Failure::NoSuchProgram(message),
        _ => Failure::CannotExecute(message),
    }
}
