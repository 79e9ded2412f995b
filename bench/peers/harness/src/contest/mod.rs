//! A contest: programs that take turns at one workload, in the rounds of [`tevring_harness`].

mod choice;
mod results;
mod roster;
mod workload;

use std::time::Instant;

use anyhow::{Context, Result};
use tevring_harness::rounds;

pub use self::choice::Choice;
pub use self::results::{CPU, Contest, Entry, FAULTS, Figures, MEMORY};
pub use self::roster::{Contender, Role, in_repository};
use self::workload::Schedule;
pub use self::workload::Workload;

/// A running contender.
pub trait Player {
    fn take_turn(&mut self) -> Result<Figures>;
}

/// Runs the chosen workloads, and prints each one's results. `start` gives a player for each
/// contender, in the same order.
pub fn hold<Terms, P: Player>(
    choice: &Choice,
    workloads: &[Workload<Terms>],
    roster: impl Fn(&Terms) -> Vec<Contender>,
    start: impl Fn(&Terms, &[&Contender]) -> Result<Vec<P>>,
) -> Result<Vec<Contest>> {
    choice.check_contenders(workloads.iter().flat_map(|workload| roster(&workload.terms)))?;
    let mut random = fastrand::Rng::with_seed(choice.seed);
    let mut hold_one = |workload: &Workload<Terms>| {
        let roster = choice.contenders(roster(&workload.terms))?;
        let start = |contenders: &[&Contender]| start(&workload.terms, contenders);
        let entries = play(&roster, choice.schedule(workload.schedule), &mut random, start)
            .with_context(|| format!("in the workload {}", workload.name))?;
        let contest = Contest { name: workload.name.into(), title: workload.title.into(), entries };
        println!("{contest}");
        Ok(contest)
    };
    choice.workloads(workloads)?.into_iter().map(&mut hold_one).collect()
}

fn play<P: Player>(
    roster: &[Contender],
    schedule: Schedule,
    random: &mut fastrand::Rng,
    start: impl Fn(&[&Contender]) -> Result<Vec<P>>,
) -> Result<Vec<Entry>> {
    let mut entries: Vec<Entry> =
        roster.iter().map(|each| Entry::new(&each.name, each.role)).collect();
    for _ in 0..schedule.starts {
        let mut order: Vec<usize> = (0..roster.len()).collect();
        random.shuffle(&mut order);
        let players = start(&order.iter().map(|&index| &roster[index]).collect::<Vec<_>>())?;
        let began = Instant::now();
        let go_on = |done, players: &[rounds::Entry<P, _, _>]| {
            let in_time = done == 0 || began.elapsed() < schedule.time_limit;
            done < schedule.rounds && in_time && players.iter().all(|each| each.contender.is_ok())
        };
        let (_, players) = rounds::run(players.into_iter().map(Ok), P::take_turn, go_on);
        for (index, player) in order.into_iter().zip(players) {
            player.contender.with_context(|| format!("{} failed", roster[index].name))?;
            entries[index].turns.extend(player.samples);
        }
    }
    Ok(entries)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Reports its contender's name, and how many turns it had before.
    struct Counter(f64, f64);

    impl Player for Counter {
        fn take_turn(&mut self) -> Result<Figures> {
            self.1 += 1.0;
            Ok([("name".into(), self.0), ("earlier".into(), self.1 - 1.0)].into())
        }
    }

    #[test]
    fn shuffled_turns_reach_their_own_entries_without_the_warm_up() {
        let roster = ["0", "1", "2", "3"].map(|name| Contender::built(name, Role::Peer, name));
        let start = |contenders: &[&Contender]| {
            contenders.iter().map(|contender| Ok(Counter(contender.name.parse()?, 0.0))).collect()
        };
        let schedule = Schedule { starts: 3, rounds: 2, time_limit: std::time::Duration::MAX };
        let entries = play(&roster, schedule, &mut fastrand::Rng::with_seed(1), start).unwrap();
        for (index, entry) in entries.iter().enumerate() {
            assert_eq!(entry.series("name"), [index as f64; 6]);
            assert_eq!(entry.series("earlier"), [1.0, 2.0, 1.0, 2.0, 1.0, 2.0]);
        }
    }
}
