//! smbd under a client's load, with and without the drop-in and the VFS module.

mod load;
mod server;
mod share;

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;

use anyhow::{Context, Result};

use self::load::{Load, Terms, Work};
use self::server::Smbd;
use self::share::Share;
use crate::contest::{self, Choice, Contender, Contest, Role, Workload, in_repository};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

/// `rounds` are for each of three starts.
const fn row(names: [&'static str; 2], rounds: u32, terms: Terms) -> Workload<Terms> {
    Workload::new(names, [3, rounds], terms)
}

const fn of(work: Work, size: usize, depth: usize, count: usize) -> Terms {
    Terms { work, size, depth, count }
}

#[rustfmt::skip]
const WORKLOADS: &[Workload<Terms>] = &[
    row(["read-4k", "Read 4 KiB"], 7, of(Work::Read, 4 * KIB, 1, 600)),
    row(["read-4k-16", "Read 4 KiB, depth 16"], 7, of(Work::Read, 4 * KIB, 16, 1200)),
    row(["read-1m", "Read 1 MiB, depth 4"], 7, of(Work::Read, MIB, 4, 60)),
    row(["write-4k", "Write 4 KiB"], 9, of(Work::Write, 4 * KIB, 1, 500)),
    row(["write-1m", "Write 1 MiB, depth 4"], 9, of(Work::Write, MIB, 4, 60)),
    row(["uncached", "Uncached read 4 KiB"], 7, of(Work::UncachedRead, 4 * KIB, 1, 200)),
    row(["uncached-16", "Uncached read 4 KiB, depth 16"], 7, of(Work::UncachedRead, 4 * KIB, 16, 600)),
    row(["flush", "Write 4 KiB and flush"], 7, of(Work::WriteAndFlush, 4 * KIB, 1, 50)),
    row(["list", "List 2,000 files"], 5, of(Work::List, 0, 1, share::MANY)),
    row(["list-async", "List 2,000 files, async dosmode"], 5, of(Work::AsyncList, 0, 1, share::MANY)),
    row(["echo", "Echo"], 14, of(Work::Echo, 0, 1, 1500)),
];

/// [`Smbd::start`] says what a contender's program and arguments mean here.
fn roster(terms: &Terms) -> Vec<Contender> {
    const MODULE: &str = "SMB_MODULE={program}; vfs objects = tevring";
    let folder = in_repository("target/dropin");
    let stock = |name, role, settings| Contender::new(name, role, "", settings);
    let module = |name, more: &str| {
        let file = in_repository("target/vfs/tevring.so");
        Contender::new(name, Role::Ours, file, &format!("{MODULE}; {more}"))
    };
    let mut roster = vec![
        stock("default", Role::Peer, ""),
        Contender::new("dropin", Role::Ours, &folder, "LD_LIBRARY_PATH={program}"),
    ];
    if terms.work == Work::Echo {
        return roster;
    }
    // Where the ring is blocked, default smbd pays for the filter too.
    roster.push(stock("default", Role::Peer, "").refused());
    if !matches!(terms.work, Work::List | Work::AsyncList) {
        roster.push(stock("vfs_io_uring", Role::Peer, "vfs objects = io_uring"));
        roster.push(stock("blocking", Role::Yardstick, "aio read size = 0; aio write size = 0"));
    }
    let on_dropin = module("module-dropin", &format!("LD_LIBRARY_PATH={}", folder.display()));
    roster.extend([module("module", ""), module("module", "").refused(), on_dropin]);
    if terms.work == Work::Write {
        let at_once = module("at-once", "tevring:write at once = yes");
        roster.extend([at_once.clone(), at_once.refused()]);
    }
    roster
}

pub fn measure(choice: &Choice, cpu: usize) -> Result<Vec<Contest>> {
    hold(choice, cpu, WORKLOADS, roster)
}

/// smbd on the drop-in, without `variables` and with them.
pub fn monitored(choice: &Choice, cpu: usize, variables: &[&str]) -> Result<Vec<Contest>> {
    const ROW: &[Workload<Terms>] =
        &[row(["smbd", "smbd, read 4 KiB"], 50, of(Work::Read, 4 * KIB, 1, 600))];
    let with = |name, more: &[&str]| {
        let settings = format!("LD_LIBRARY_PATH={{program}}; {}", more.join("; "));
        Contender::new(name, Role::Ours, in_repository("target/dropin"), &settings)
    };
    hold(choice, cpu, ROW, |_| vec![with("off", &[]), with("on", variables)])
}

/// Each turn has a new process, which inherits its layout from a listening smbd. So each start has
/// its own listeners. Those are slow to start, and serve all the rows.
fn hold(
    choice: &Choice,
    cpu: usize,
    workloads: &[Workload<Terms>],
    roster: impl Fn(&Terms) -> Vec<Contender>,
) -> Result<Vec<Contest>> {
    let share = Rc::new(Share::new()?);
    let servers = RefCell::new(HashMap::new());
    let server = |contender: &Contender, start: u32| -> Result<Rc<Smbd>> {
        let (mut servers, key) = (servers.borrow_mut(), (contender.name.clone(), start));
        if !servers.contains_key(&key) {
            let smbd = Smbd::start(contender, share.folder(), cpu);
            let smbd = smbd.with_context(|| format!("{} failed", contender.name))?;
            servers.insert(key.clone(), Rc::new(smbd));
        }
        Ok(servers[&key].clone())
    };
    let previous = Cell::new(None);
    contest::hold(choice, workloads, roster, |&terms, contenders| {
        let start = match previous.get() {
            Some((same, start)) if same == terms => start + 1,
            _ => terms.prepare(&share).map(|()| 0)?,
        };
        previous.set(Some((terms, start)));
        let load = |each: &&Contender| {
            Ok(Load { terms, smbd: server(each, start)?, share: share.clone() })
        };
        contenders.iter().map(load).collect()
    })
}
