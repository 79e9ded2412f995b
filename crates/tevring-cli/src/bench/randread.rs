//! `tevring bench randread`: random reads of a file, which is only ever opened for reading.

use std::cell::RefCell;
use std::fs::{self, File};
use std::io::{self, Read as _, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, FileTypeExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::value_parser;
use rustix::fs::{Mode, OFlags};
use tevring::Backend::{self, Epoll, IoUring};
use tevring::op::Read;
use tevring::{Buffer, Descriptor};

use super::harness::{
    self, Benchmark, Clock, Comparison, Contender, Named, Problem, Repeated, Repeater, Sample,
    Setting, builder_for, time_each,
};
use crate::failure::Failure;
use crate::output::Format;

pub const NOTES: &str = "\
The file is never written to. The cached rows keep to its first 256 MiB, which are read
beforehand; the others use all of it, with O_DIRECT. Holes in a sparse file never reach
the device. Polling needs a device with poll queues, such as NVMe with nvme.poll_queues set.

Examples:
  tevring bench randread disk.img
  tevring bench randread disk.img --depth 128 --rows direct,polled
  tevring bench randread /dev/nvme0n1 --depth 1 --json";

const BLOCK: usize = 4096;
const CACHED_BLOCKS: u64 = (256 << 20) / BLOCK as u64;

#[derive(clap::Args)]
pub struct Options {
    /// A regular file or block device of at least 4 KiB
    file: PathBuf,

    /// Reads in flight at once, for the ring and the pool
    #[arg(short, long, value_name = "N", default_value_t = 32, value_parser = value_parser!(u16).range(1..=4096))]
    depth: u16,

    #[command(flatten)]
    common: harness::Options,
}

impl Options {
    pub fn run(self, format: Format) -> Result<(), Failure> {
        let blocks = count_blocks(&self.file).map_err(|error| {
            Failure::Failed(format!("cannot read {}: {error}", self.file.display()))
        })?;
        harness::run(&RandRead { path: self.file, blocks, depth: self.depth }, &self.common, format)
    }
}

fn count_blocks(path: &Path) -> io::Result<u64> {
    // Opening anything else may block, or have an effect.
    let kind = fs::metadata(path)?.file_type();
    if !kind.is_file() && !kind.is_block_device() {
        return Err(io::Error::other("it is not a regular file or a block device"));
    }
    match File::open(path)?.seek(SeekFrom::End(0))? / BLOCK as u64 {
        0 => Err(io::Error::other("it is smaller than one block of 4 KiB")),
        blocks => Ok(blocks),
    }
}

pub struct RandRead {
    path: PathBuf,
    blocks: u64,
    depth: u16,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Route {
    Cached,
    Direct,
    Polled,
}

/// The route, and the back end unless it is plain `pread`.
type Row = Named<(Route, Option<Backend>)>;

impl Benchmark for RandRead {
    type Workload = Named<()>;
    type Row = Row;
    type Fixture = ();

    const NAME: &str = "randread";
    const WORKLOADS: &[Named<()>] = &[Named::new("4k", (), "Reads of 4 KiB at random offsets")];
    #[rustfmt::skip]
    const ROWS: &[Row] = &[
        Row::new("cached-pread", (Route::Cached, None), "From the page cache, one system call at a time"),
        Row::new("cached-ring", (Route::Cached, Some(IoUring)), "From the page cache, with a registered file and buffers"),
        Row::new("cached-pool", (Route::Cached, Some(Epoll)), "From the page cache, as it is done without the ring"),
        Row::new("direct-pread", (Route::Direct, None), "From the device, one system call at a time"),
        Row::new("direct-ring", (Route::Direct, Some(IoUring)), "From the device, with a registered file and buffers"),
        Row::new("direct-pool", (Route::Direct, Some(Epoll)), "From the device, as it is done without the ring"),
        Row::new("polled-ring", (Route::Polled, Some(IoUring)), "direct-ring with IOPOLL in place of interrupts"),
    ];
    const UNIT: &str = "reads";
    const BASELINE: &str = "cached-pread";
    #[rustfmt::skip]
    const COMPARISONS: &[Comparison] = &[
        Comparison::new("ring-vs-pread-direct", ["direct-ring", "direct-pread"], "the ring against pread, both direct"),
        Comparison::new("ring-vs-pool-direct", ["direct-ring", "direct-pool"], "the ring against the pool, both direct"),
        Comparison::new("polled-vs-direct", ["polled-ring", "direct-ring"], "polling against interrupts"),
    ];
    const CLOCK: Clock = Clock::Elapsed;

    fn parameters(&self) -> Vec<(&'static str, serde_json::Value)> {
        vec![
            ("file", self.path.to_string_lossy().into()),
            ("blocks", self.blocks.into()),
            ("depth", self.depth.into()),
        ]
    }

    fn fixture(&self, _: &Named<()>) -> Result<(), Problem> {
        let warm = || {
            let mut cached = File::open(&self.path)?.take(CACHED_BLOCKS * BLOCK as u64);
            io::copy(&mut cached, &mut io::sink())
        };
        warm().map(drop).map_err(Problem::cannot("read the file into the cache"))
    }

    fn contender(&self, (): &(), row: &Row) -> Result<Box<dyn Contender>, Problem> {
        let (route, backend) = row.spec;
        let (file, offsets) = self.open(route)?;
        let Some(backend) = backend else {
            return Ok(Box::new(Pread { file, offsets, block: Box::new(Block([0; BLOCK])) }));
        };
        let builder = builder_for(backend).io_poll(route == Route::Polled);
        let context = builder.build().map_err(Problem::refused)?;
        let file = context.register_files([file]).map_err(Problem::refused)?.remove(0);
        let buffers =
            context.register_buffers(self.depth.into(), BLOCK).map_err(Problem::refused)?;
        Ok(Box::new(Repeater::new(context, Reads { file, offsets }, buffers)))
    }
}

impl RandRead {
    fn open(&self, route: Route) -> Result<(File, Offsets), Problem> {
        let (flags, blocks, action) = match route {
            Route::Cached => (OFlags::empty(), self.blocks.min(CACHED_BLOCKS), "open the file"),
            _ => (OFlags::DIRECT, self.blocks, "open the file with O_DIRECT"),
        };
        let flags = flags | OFlags::RDONLY | OFlags::CLOEXEC;
        let file = rustix::fs::open(&self.path, flags, Mode::empty());
        Ok((file.map_err(Problem::cannot(action))?.into(), Offsets::new(blocks)))
    }
}

/// Random offsets of whole blocks. Rows are seeded apart, so that none warms a device's cache for
/// another.
struct Offsets {
    blocks: u64,
    random: RefCell<fastrand::Rng>,
}

impl Offsets {
    fn new(blocks: u64) -> Self {
        Self { blocks, random: RefCell::default() }
    }

    fn next(&self) -> u64 {
        self.random.borrow_mut().u64(..self.blocks) * BLOCK as u64
    }
}

fn check(result: io::Result<usize>) -> Result<(), Problem> {
    match result {
        Ok(BLOCK) => Ok(()),
        Ok(length) => Err(Problem::Failed(format!("a read gave {length} bytes: the file shrank"))),
        Err(error) if error.kind() == io::ErrorKind::Unsupported => {
            Err(Problem::unavailable(error.to_string()))
        }
        Err(error) => Err(Problem::Failed(format!("a read failed: {error}"))),
    }
}

/// Aligned for `O_DIRECT`.
#[repr(align(4096))]
struct Block([u8; BLOCK]);

struct Pread {
    file: File,
    offsets: Offsets,
    block: Box<Block>,
}

impl Contender for Pread {
    fn take_turn(&mut self, length: Duration) -> Result<Sample, Problem> {
        time_each(length, || check(self.file.read_at(&mut self.block.0, self.offsets.next())))
    }

    fn setting(&self) -> Option<Setting> {
        None
    }
}

struct Reads {
    file: Descriptor,
    offsets: Offsets,
}

impl Repeated for Reads {
    type Operation = Read<Buffer>;
    type Buffer = Buffer;

    fn start(&self, _: usize, buffer: Buffer) -> Self::Operation {
        Read::new(&self.file, buffer).at(self.offsets.next())
    }

    fn finish(&self, (result, buffer): (io::Result<usize>, Buffer)) -> Result<Buffer, Problem> {
        check(result).map(|()| buffer)
    }
}
