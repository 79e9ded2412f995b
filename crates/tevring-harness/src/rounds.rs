//! Interleaved rounds.

/// One contender, and the result of each of its turns.
pub struct Entry<C, S, E> {
    /// Its first error retires it.
    pub contender: Result<C, E>,
    /// The same index means the same round in every entry that has not retired.
    pub samples: Vec<S>,
}

/// Runs rounds for as long as `go_on` says and a contender is left, and returns how many it ran.
///
/// `go_on` is told the number so far. One more round comes first and is not counted: it pays for
/// whatever is made on first use.
pub fn run<C, S, E>(
    contenders: impl IntoIterator<Item = Result<C, E>>,
    mut take_turn: impl FnMut(&mut C) -> Result<S, E>,
    mut go_on: impl FnMut(u32, &[Entry<C, S, E>]) -> bool,
) -> (u32, Vec<Entry<C, S, E>>) {
    let enter = |contender| Entry { contender, samples: Vec::new() };
    let mut entries: Vec<_> = contenders.into_iter().map(enter).collect();
    let mut sample = |entry: &mut Entry<C, S, E>| {
        let result = take_turn(entry.contender.as_mut().ok()?);
        result.map_err(|error| entry.contender = Err(error)).ok()
    };
    entries.iter_mut().for_each(|entry| drop(sample(entry)));

    let mut rounds = 0;
    while entries.iter().any(|entry| entry.contender.is_ok()) && go_on(rounds, &entries) {
        for index in turn_order(rounds as usize, entries.len()) {
            let sample = sample(&mut entries[index]);
            entries[index].samples.extend(sample);
        }
        rounds += 1;
    }
    (rounds, entries)
}

/// Rotates, so that every contender gets every place, and alternates direction, so that none
/// always follows the same neighbour and a steady drift cancels out.
fn turn_order(round: usize, count: usize) -> impl Iterator<Item = usize> {
    (0..count).map(move |turn| {
        let place = if round.is_multiple_of(2) { turn } else { count - 1 - turn };
        (place + round / 2) % count
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_contender_gets_every_place_equally_often() {
        for count in 1..=6 {
            let mut visits = vec![vec![0; count]; count];
            for round in 0..2 * count {
                let mut order: Vec<usize> = turn_order(round, count).collect();
                for (place, &contender) in order.iter().enumerate() {
                    visits[contender][place] += 1;
                }
                order.sort_unstable();
                assert!(order.into_iter().eq(0..count));
            }
            assert_eq!(visits, vec![vec![2; count]; count]);
        }
    }

    #[test]
    fn the_warm_up_is_left_out_and_an_error_retires_only_its_own_contender() {
        let count = |counter: &mut u32| {
            *counter += 1;
            if *counter == 13 { Err("unlucky") } else { Ok(*counter) }
        };
        let (rounds, entries) = run([Ok(0), Ok(10), Err("absent")], count, |done, _| done < 3);
        let ends: Vec<_> = entries.iter().map(|each| (each.contender, &each.samples[..])).collect();
        assert_eq!(rounds, 3);
        assert_eq!(ends, [(Ok(4), &[2, 3, 4][..]), (Err("unlucky"), &[12]), (Err("absent"), &[])]);
    }
}
