//! Random reads, beside fio.

use anyhow::{Context, Result, ensure};
use kit::reads::{BLOCK, DEPTH, DIRECT_DEPTH, DIRECT_READS_IN_A_TURN, READS_IN_A_TURN};

use super::fixtures::cached_file;
use crate::contest::{self, CPU, Choice, Contender, Contest, Figures, Player, Role, Workload};
use crate::host::{self, Process};

struct Terms {
    direct: bool,
    depth: usize,
    reads: u64,
}

const CACHED: Terms = Terms { direct: false, depth: DEPTH, reads: READS_IN_A_TURN };
const DIRECT: Terms = Terms { direct: true, depth: DIRECT_DEPTH, reads: DIRECT_READS_IN_A_TURN };

const WORKLOADS: &[Workload<Terms>] = &[
    Workload::new(["4k", "Cached 4 KiB reads"], [3, 8], CACHED),
    Workload::new(["uncached", "Uncached 4 KiB reads"], [3, 7], DIRECT),
];

/// Submitting and reaping in batches, with none of fio's own bookkeeping that can be left out.
const TUNING: &str = "--registerfiles --fixedbufs --iodepth_batch_submit=32 \
    --iodepth_batch_complete_min=1 --norandommap --randrepeat=0 \
    --gtod_reduce=1 --disk_util=0 --invalidate=0";

enum Reader {
    Worker(Process),
    /// fio has no way to wait between turns, so each is a run of its own. It counts only the CPU
    /// time of the reads.
    Fio {
        cpu: usize,
        command: Vec<String>,
        reads: u64,
    },
}

fn roster(&Terms { direct, depth, reads }: &Terms) -> Vec<Contender> {
    let arguments = format!(
        "--name=reads --readonly --thread --output-format=json --ioengine=io_uring \
         --rw=randread --bs={BLOCK} --iodepth={depth} --iodepth_batch_complete_max={depth} \
         --direct={} --io_size={} {TUNING} --filename {{file}}",
        u8::from(direct),
        reads * BLOCK as u64
    );
    let ours = Contender::built("tevring", Role::Ours, "tevring");
    let fio = Contender::new("fio", Role::Peer, "fio", &arguments);
    if !direct {
        return vec![ours, fio];
    }
    let tasks = Contender { name: "async".into(), ..ours.clone() };
    let registered = Contender { name: ours.name.clone(), ..ours.with_flag("registered") };
    vec![registered, tasks.clone(), tasks.refused(), fio]
}

pub fn reads(choice: &Choice, cpu: usize) -> Result<Vec<Contest>> {
    let file = cached_file()?;
    contest::hold(choice, WORKLOADS, roster, |terms, contenders| {
        let task = if terms.direct {
            vec!["read-direct".into(), file.clone(), terms.depth.to_string()]
        } else {
            vec!["reads".into(), file.clone()]
        };
        let start = |contender: &&Contender| {
            let command = contender.command(&task);
            if contender.program.ends_with("fio") {
                return Ok(Reader::Fio { cpu, command, reads: terms.reads });
            }
            Process::start(cpu, &command).map(Reader::Worker)
        };
        contenders.iter().map(start).collect()
    })
}

impl Player for Reader {
    fn take_turn(&mut self) -> Result<Figures> {
        let (report, wanted) = match self {
            Self::Worker(process) => return process.take_turn(),
            Self::Fio { cpu, command, reads } => {
                (host::output_of(&mut host::command_on(*cpu, command))?, *reads)
            }
        };
        let report: serde_json::Value = serde_json::from_str(&report)?;
        let number = |path: &str| {
            let value = report.pointer(&format!("/jobs/0/{path}")).and_then(|value| value.as_f64());
            value.with_context(|| format!("fio's report has no {path}"))
        };
        let reads = number("read/total_ios")?;
        ensure!(reads >= wanted as f64, "fio made only {reads} reads");
        let busy = (number("usr_cpu")? + number("sys_cpu")?) / 100.0;
        Ok([(CPU.into(), busy * number("job_runtime")? * 1e6 / reads)].into())
    }
}
