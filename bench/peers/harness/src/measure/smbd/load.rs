//! One turn: a new connection, a warm-up, and a fixed number of requests.

use std::collections::HashMap;
use std::fs;
use std::ops::Range;
use std::rc::Rc;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use tevring_smb_client::{Client, File, Request, status};

use super::server::{ASYNC_SHARE, SHARE, Smbd};
use super::share::{self, Share};
use crate::contest::{CPU, FAULTS, Figures, Player};
use crate::host::cpu_time_at_rest;

#[derive(Clone, Copy, PartialEq)]
pub enum Work {
    Read,
    UncachedRead,
    Write,
    WriteAndFlush,
    List,
    AsyncList,
    Echo,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Terms {
    pub work: Work,
    pub size: usize,
    /// How many requests are kept in flight.
    pub depth: usize,
    /// Requests in a turn, or files in a listing.
    pub count: usize,
}

impl Terms {
    /// Enough for smbd to have started its threads and grown its heap.
    fn warm_up(&self) -> usize {
        self.count / 5
    }

    pub fn prepare(&self, share: &Share) -> Result<()> {
        match self.work {
            Work::Echo => Ok(()),
            Work::List | Work::AsyncList => {
                [self.warm_up(), self.count].into_iter().try_for_each(|n| share.make_files(n))
            }
            _ => share.make_file(self.size),
        }
    }
}

pub struct Load {
    pub terms: Terms,
    pub smbd: Rc<Smbd>,
    pub share: Rc<Share>,
}

impl Player for Load {
    fn take_turn(&mut self) -> Result<Figures> {
        let Terms { work, size, count, .. } = self.terms;
        let writes = matches!(work, Work::Write | Work::WriteAndFlush);
        if writes {
            self.share.next_edition();
        } else if work == Work::UncachedRead {
            self.share.evict_file()?;
        }
        let share = if work == Work::AsyncList { ASYNC_SHARE } else { SHARE };
        let figures = self.smbd.with_client(share, |client, smbd| self.measure(client, smbd))?;
        if writes {
            self.share.check_writes(self.terms.warm_up() + count, size)?;
        }
        Ok(figures)
    }
}

impl Load {
    /// smbd is idle at both ends, so its time is that of whole requests.
    fn measure(&self, client: &mut Client, smbd: u32) -> Result<Figures> {
        let (Terms { work, size, count, .. }, warm_up) = (self.terms, self.terms.warm_up());
        let file = (size > 0).then(|| client.open(share::FILE)).transpose()?;
        let mut run = |numbers: Range<usize>| match (file, work) {
            (Some(file), _) => self.transfer(client, file, numbers),
            (None, Work::Echo) => {
                numbers.into_iter().try_for_each(|_| Ok(client.call(Request::Echo).map(drop)?))
            }
            (None, _) => list(client, numbers.len()),
        };
        run(0..warm_up)?;
        let (cpu, faults, start) = (cpu_time_at_rest(smbd)?, page_faults(smbd)?, Instant::now());
        run(warm_up..warm_up + count)?;
        let (elapsed, cpu) = (start.elapsed(), cpu_time_at_rest(smbd)? - cpu);
        if work == Work::UncachedRead {
            ensure!(bytes_from_disk(smbd)? >= count * size, "the file stayed in the page cache");
        }
        let figures = [
            (CPU, cpu.as_nanos() as f64 / count as f64),
            ("rate", count as f64 / elapsed.as_secs_f64()),
            (FAULTS, (page_faults(smbd)? - faults) / count as f64),
        ];
        Ok(figures.map(|(name, value)| (name.into(), value)).into())
    }

    fn transfer(&self, client: &mut Client, file: File, mut numbers: Range<usize>) -> Result<()> {
        let Terms { work, size, depth, .. } = self.terms;
        let reads = matches!(work, Work::Read | Work::UncachedRead);
        let mut in_flight = HashMap::new();
        while !numbers.is_empty() || !in_flight.is_empty() {
            for number in numbers.by_ref().take(depth - in_flight.len()) {
                let offset = share::offset(number, size);
                let data = self.share.piece(offset, size);
                let request = match reads {
                    true => Request::Read { file, offset, len: size as u32 },
                    false => Request::Write { file, offset, data, through: false },
                };
                in_flight.insert(client.send(request)?, data);
            }
            let reply = client.receive()?;
            let data = in_flight.remove(&reply.id).context("a reply is to no request")?;
            ensure!(reply.status == status::SUCCESS, "a request failed: {:#x}", reply.status);
            ensure!(reply.count() == size, "{} bytes of {size} were moved", reply.count());
            ensure!(!reads || reply.data() == data, "wrong bytes were read");
            if work == Work::WriteAndFlush {
                client.call(Request::Flush(file))?;
            }
        }
        Ok(())
    }
}

fn list(client: &mut Client, count: usize) -> Result<()> {
    let mut entries = client.list(&count.to_string())?;
    entries.retain(|entry| entry.name != "." && entry.name != "..");
    entries.sort();
    ensure!(entries.into_iter().eq(share::entries(count)), "the listing is wrong");
    Ok(())
}

/// Those that needed no disk, in all threads.
fn page_faults(process: u32) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{process}/stat"))?;
    let count = status.rsplit_once(") ").and_then(|(_, fields)| fields.split(' ').nth(7));
    Ok(count.context("its page faults are not counted")?.parse()?)
}

fn bytes_from_disk(process: u32) -> Result<usize> {
    let totals = fs::read_to_string(format!("/proc/{process}/io"))?;
    let bytes = totals.lines().find_map(|line| line.strip_prefix("read_bytes: "));
    Ok(bytes.context("its reads are not counted")?.parse()?)
}
