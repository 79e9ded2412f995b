//! Which records are a process's. Ids are reused, and any user can write a record that claims any.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::failure::Failure;
use crate::output::remark;
use crate::records::advice::{how_to_publish, why_nothing};
use crate::records::read::{self, Record};
use crate::records::system::{Status, earliest_start, reader};
use crate::records::text::counted;

/// For each user, so that nobody can crowd out another's.
const MOST_RECORDS: usize = 512;

pub struct Choice {
    /// At least one.
    pub records: Vec<Record>,
    /// What has become of their process, as in "has ended".
    pub state: &'static str,
}

pub fn choose(pid: u32, user: Option<u32>) -> Result<Choice, Failure> {
    let mut by_owner = read_by_owner(pid, user)?;
    let status = Status::of(pid).filter(|status| status.pid == pid);
    let owners: Vec<_> = by_owner.keys().copied().collect();
    let is_believed = |owner: u32| match status {
        _ if user.is_some() => true,
        Some(status) => status.accepts(owner),
        None => owners.len() == 1 || owner == reader(),
    };
    let mut records = Vec::new();
    for &owner in &owners {
        if is_believed(owner) {
            records.extend(by_owner.remove(&owner).into_iter().flatten());
        } else {
            let fact = status.map(|it| format!(", which is user {}'s", it.user));
            remark(&format!(
                "warning: a record of user {owner}'s claims process {pid}{}; \
                 it is left out unless you add --user {owner}",
                fact.unwrap_or_default()
            ));
        }
    }
    if records.is_empty() {
        return Err(Failure::Failed(match (user, status) {
            (Some(user), _) => {
                format!("user {user} has no record of process {pid} for you to read")
            }
            (None, None) if owners.len() > 1 => {
                format!("several users have a record of process {pid}; choose one with --user")
            }
            _ => format!("{}\n{}", why_nothing(pid), how_to_publish()),
        }));
    }
    let found = records.len();
    let state = keep_one_process(&mut records, status);
    if let earlier @ 1.. = found - records.len() {
        let earlier = counted(earlier, "record", "records");
        remark(&format!("warning: left out {earlier} of an earlier process {pid}"));
    }
    records.sort_by_key(|record| (record.snapshot.thread, record.snapshot.began));
    Ok(Choice { records, state })
}

fn read_by_owner(pid: u32, user: Option<u32>) -> Result<BTreeMap<u32, Vec<Record>>, Failure> {
    let (mut by_owner, mut too_many) = (BTreeMap::<_, Vec<_>>::new(), 0);
    let visit = |found: Result<Record, _>| match found {
        Ok(record) if user.is_some_and(|user| user != record.owner) => {}
        Ok(record) => {
            let records = by_owner.entry(record.owner).or_default();
            records.push(record);
            if records.len() > MOST_RECORDS {
                records.sort_by_key(|Record { snapshot, .. }| {
                    Reverse((snapshot.is_alive, !snapshot.running.is_empty(), snapshot.last_active))
                });
                records.pop();
                too_many += 1;
            }
        }
        Err(problem) => remark(&format!("warning: {problem}")),
    };
    read::each(|claimed| claimed == pid, visit)?;
    if too_many > 0 {
        remark(&format!("warning: left out the {too_many} least active threads"));
    }
    Ok(by_owner)
}

/// Keeps the live process's records if it has any, or else the latest process's. Gives its state.
fn keep_one_process(records: &mut Vec<Record>, status: Option<Status>) -> &'static str {
    if let Some(status) = status {
        let start = earliest_start(status.pid).unwrap_or(u64::MAX);
        let is_its = |Record { owner, snapshot, .. }: &Record| {
            status.accepts(*owner)
                && (snapshot.is_alive || (start..=snapshot.taken).contains(&snapshot.began))
        };
        if records.iter().any(is_its) {
            records.retain(is_its);
            return match records.iter().any(|record| record.snapshot.is_alive) {
                false => "is alive, but publishes no more",
                true if status.is_stopped => "is stopped",
                true => "is alive",
            };
        }
    }
    records.sort_by_key(|record| Reverse(record.snapshot.began));
    // An older record is another process's if its program differs, or its thread began again.
    let is_earlier = |&index: &usize| {
        let Record { owner, snapshot: old, .. } = &records[index];
        records[..index].iter().any(|Record { owner: new_owner, snapshot: new, .. }| {
            (owner, &old.program) != (new_owner, &new.program)
                || (old.thread == new.thread && old.last_active < new.began)
        })
    };
    records.truncate((1..records.len()).find(is_earlier).unwrap_or(records.len()));
    match status {
        _ if records.iter().any(|record| record.snapshot.is_alive) => {
            "is not the process that has this id here"
        }
        Some(_) => "has ended, and another process has its id now",
        None => "has ended",
    }
}
