//! Cached random reads, beside fio.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use kit::reads::{BLOCK, BLOCKS, DEPTH, READS_IN_A_TURN, stamp};

use crate::contest::{
    self, CPU, Choice, Contender, Contest, Figures, Player, Role, Workload, in_repository,
};
use crate::host::{self, Process};

const WORKLOADS: &[Workload<()>] = &[Workload::new(["4k", "Cached 4 KiB reads"], [3, 8], ())];

/// Submitting and reaping in batches, with none of fio's own bookkeeping that can be left out.
const TUNING: &str = "--registerfiles --fixedbufs --iodepth_batch_submit=32 \
    --iodepth_batch_complete_min=1 --iodepth_batch_complete_max=64 --norandommap --randrepeat=0 \
    --gtod_reduce=1 --disk_util=0 --invalidate=0";

enum Reader {
    Worker(Process),
    /// fio has no way to wait between turns, so each is a run of its own. It counts only the CPU
    /// time of the reads.
    Fio {
        cpu: usize,
        command: Vec<String>,
    },
}

pub fn reads(choice: &Choice, cpu: usize) -> Result<Vec<Contest>> {
    let file = cached_file()?;
    let roster = |(): &()| {
        let arguments = format!(
            "--name=reads --readonly --thread --output-format=json --ioengine=io_uring \
             --rw=randread --bs={BLOCK} --iodepth={DEPTH} --io_size={} {TUNING} --filename {{file}}",
            READS_IN_A_TURN * BLOCK as u64
        );
        let fio =
            Contender { name: "fio".into(), role: Role::Peer, program: "fio".into(), arguments };
        vec![Contender::built("tevring", Role::Ours, "tevring"), fio]
    };
    let start = |contender: &&Contender| {
        let command = contender.command(&["reads".into(), file.clone()]);
        if contender.program.ends_with("fio") {
            return Ok(Reader::Fio { cpu, command });
        }
        Process::start(cpu, &command).map(Reader::Worker)
    };
    contest::hold(choice, WORKLOADS, roster, |(), contenders| {
        contenders.iter().map(start).collect()
    })
}

/// Makes the file unless it is there, and reads it into the page cache.
pub fn cached_file() -> Result<String> {
    let path = in_repository("target/peers/blocks");
    if !fs::metadata(&path).is_ok_and(|file| file.len() == BLOCKS * BLOCK as u64) {
        write_blocks(&path).with_context(|| format!("cannot write {}", path.display()))?;
    }
    io::copy(&mut File::open(&path)?, &mut io::sink())?;
    Ok(path.to_string_lossy().into())
}

fn write_blocks(path: &Path) -> io::Result<()> {
    let mut file = BufWriter::new(File::create(path)?);
    (0..BLOCKS).try_for_each(|block| file.write_all(&stamp(block).repeat(BLOCK / 8)))?;
    // Otherwise it would be written back during the turns.
    file.into_inner()?.sync_all()
}

impl Player for Reader {
    fn take_turn(&mut self) -> Result<Figures> {
        let report = match self {
            Self::Worker(process) => return process.take_turn(),
            Self::Fio { cpu, command } => host::output_of(&mut host::command_on(*cpu, command))?,
        };
        let report: serde_json::Value = serde_json::from_str(&report)?;
        let number = |path: &str| {
            let value = report.pointer(&format!("/jobs/0/{path}")).and_then(|value| value.as_f64());
            value.with_context(|| format!("fio's report has no {path}"))
        };
        let reads = number("read/total_ios")?;
        ensure!(reads >= READS_IN_A_TURN as f64, "fio made only {reads} reads");
        let busy = (number("usr_cpu")? + number("sys_cpu")?) / 100.0;
        Ok([(CPU.into(), busy * number("job_runtime")? * 1e6 / reads)].into())
    }
}
