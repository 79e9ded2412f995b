//! `tevring bench xattr`: what an extended attribute costs, and how much of that the loop pays.

use std::fmt::Debug;
use std::fs::{self, File};
use std::path::PathBuf;
use std::time::Duration;
use std::{env, io};

use rustix::fs::{XattrFlags, fgetxattr, fsetxattr};
use tevring::op::{GetXattr, SetXattr};
use tevring::{Backend, Descriptor, Feature};

use super::harness::{
    self, Benchmark, Clock, Comparison, Contender, Named, Problem, Repeated, Repeater, Sample,
    Setting, builder_for, require, time_each,
};
use crate::failure::Failure;
use crate::output::Format;

pub const NOTES: &str = "\
One call runs at a time, on a temporary file that is unlinked as soon as it is made.
Hold-up is the mean time for which a call keeps the loop from other work: all of a
system call, but only the loop thread's CPU time for the ring and the pool. On a slow
file system the first grows, and the others do not.

Examples:
  tevring bench xattr
  tevring bench xattr --directory /srv/share --workloads set
  tevring bench xattr --json | jq '.workloads[].rows[] | {name, hold_up_seconds}'";

const NAME: &str = "user.tevring";
const VALUE: [u8; 64] = [0x5a; 64];

#[derive(clap::Args)]
pub struct Options {
    /// Where to make the temporary file [default: TMPDIR, or /tmp]
    #[arg(short, long, value_name = "DIR")]
    directory: Option<PathBuf>,

    #[command(flatten)]
    common: harness::Options,
}

impl Options {
    pub fn run(self, format: Format) -> Result<(), Failure> {
        let directory = self.directory.unwrap_or_else(env::temp_dir);
        harness::run(&Xattr { directory }, &self.common, format)
    }
}

pub struct Xattr {
    directory: PathBuf,
}

#[derive(Clone, Copy)]
pub enum Call {
    Get,
    Set,
}

impl Benchmark for Xattr {
    type Workload = Named<Call>;
    /// The back end, unless it is the plain system call.
    type Row = Named<Option<Backend>>;
    type Fixture = (Call, File);

    const NAME: &str = "xattr";
    const WORKLOADS: &[Named<Call>] = &[
        Named::new("get", Call::Get, "fgetxattr of a 64-byte value"),
        Named::new("set", Call::Set, "fsetxattr of a 64-byte value that changes"),
    ];
    const ROWS: &[Self::Row] = &[
        Named::new("system-call", None, "The plain call, which blocks the loop"),
        Named::new("ring", Some(Backend::IoUring), "An operation that a kernel worker runs"),
        Named::new("pool", Some(Backend::Epoll), "An operation that the thread pool runs"),
    ];
    const UNIT: &str = "calls";
    const BASELINE: &str = "system-call";
    const COMPARISONS: &[Comparison] =
        &[Comparison::new("ring-vs-pool", ["ring", "pool"], "the ring against the pool")];
    const CLOCK: Clock = Clock::Elapsed;

    fn parameters(&self) -> Vec<(&'static str, serde_json::Value)> {
        vec![("directory", self.directory.to_string_lossy().into())]
    }

    fn fixture(&self, workload: &Named<Call>) -> Result<Self::Fixture, Problem> {
        let file = self.temporary_file().map_err(|error| Problem::Unavailable {
            reason: format!(
                "cannot make a file with an extended attribute in {}: {error}",
                self.directory.display()
            ),
            advice: Some("give a --directory that is writable and has user attributes".into()),
        })?;
        Ok((workload.spec, file))
    }

    fn contender(
        &self,
        &(call, ref file): &Self::Fixture,
        row: &Self::Row,
    ) -> Result<Box<dyn Contender>, Problem> {
        let file = file.try_clone().map_err(Problem::cannot("duplicate the file"))?;
        let Some(backend) = row.spec else {
            return Ok(Box::new(SystemCalls { call, file, value: VALUE }));
        };
        let context = builder_for(backend).build().map_err(Problem::refused)?;
        if backend == Backend::IoUring {
            require(&context, &[Feature::XattrOps])?;
        }
        let (file, buffers) = (context.descriptor(file), vec![VALUE.to_vec()]);
        Ok(match call {
            Call::Get => Box::new(Operations(Repeater::new(context, Gets(file), buffers))),
            Call::Set => Box::new(Operations(Repeater::new(context, Sets(file), buffers))),
        })
    }
}

impl Xattr {
    fn temporary_file(&self) -> io::Result<File> {
        let path = self.directory.join(format!(".tevring-xattr-{:x}", fastrand::u64(..)));
        let file = File::create_new(&path)?;
        fs::remove_file(&path)?;
        fsetxattr(&file, NAME, &VALUE, XattrFlags::CREATE)?;
        Ok(file)
    }
}

/// File systems skip a write of the value that they already have.
fn change(value: &mut [u8]) {
    value[0] = value[0].wrapping_add(1);
}

fn check_value<V: AsRef<[u8]> + Debug>(result: io::Result<V>) -> Result<V, Problem> {
    match result {
        Ok(value) if value.as_ref() == VALUE => Ok(value),
        other => Err(Problem::Failed(format!("getting the attribute gave {other:?}"))),
    }
}

fn cannot_set(error: impl Into<io::Error>) -> Problem {
    Problem::Failed(format!("setting the attribute failed: {}", error.into()))
}

struct SystemCalls {
    call: Call,
    file: File,
    value: [u8; VALUE.len()],
}

impl Contender for SystemCalls {
    fn take_turn(&mut self, length: Duration) -> Result<Sample, Problem> {
        let Self { call, file, value } = self;
        let sample = time_each(length, || match call {
            Call::Get => {
                let length = fgetxattr(&*file, NAME, &mut *value);
                check_value(length.map(|length| &value[..length]).map_err(Into::into)).map(drop)
            }
            Call::Set => {
                change(value);
                fsetxattr(&*file, NAME, value, XattrFlags::empty()).map_err(cannot_set)
            }
        })?;
        Ok(Sample { hold_up: Some(sample.elapsed), ..sample })
    }

    fn setting(&self) -> Option<Setting> {
        None
    }
}

/// While it sleeps, the loop is free for other events.
struct Operations<J: Repeated>(Repeater<J>);

impl<J: Repeated> Contender for Operations<J> {
    fn take_turn(&mut self, length: Duration) -> Result<Sample, Problem> {
        let sample = self.0.take_turn(length)?;
        Ok(Sample { hold_up: Some(sample.cpu_time), ..sample })
    }

    fn setting(&self) -> Option<Setting> {
        self.0.setting()
    }
}

struct Gets(Descriptor);

impl Repeated for Gets {
    type Operation = GetXattr;
    type Buffer = Vec<u8>;

    fn start(&self, _: usize, buffer: Vec<u8>) -> GetXattr {
        GetXattr::of(&self.0, NAME).reusing(buffer)
    }

    fn finish(&self, result: io::Result<Vec<u8>>) -> Result<Vec<u8>, Problem> {
        check_value(result)
    }
}

struct Sets(Descriptor);

impl Repeated for Sets {
    type Operation = SetXattr<Vec<u8>>;
    type Buffer = Vec<u8>;

    fn start(&self, _: usize, mut value: Vec<u8>) -> Self::Operation {
        change(&mut value);
        SetXattr::of(&self.0, NAME, value)
    }

    fn finish(&self, (result, value): (io::Result<usize>, Vec<u8>)) -> Result<Vec<u8>, Problem> {
        result.map(|_| value).map_err(cannot_set)
    }
}
