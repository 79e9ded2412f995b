//! The command line that every benchmark takes.

use std::time::Duration;

use clap::{Args, value_parser};

use super::contract::{Benchmark, Labelled};
use super::timing::Clock;
use crate::failure::Failure;

#[derive(Args)]
#[group(skip)]
pub struct Options {
    /// Workloads to run, separated by commas [default: all]
    #[arg(short, long, alias = "workload", value_name = "NAMES", value_delimiter = ',')]
    pub(super) workloads: Vec<String>,

    /// Rows to measure, separated by commas; a name's first words choose every row that
    /// starts with them [default: all]
    #[arg(short, long, alias = "row", value_name = "NAMES", value_delimiter = ',')]
    pub(super) rows: Vec<String>,

    /// Rounds per workload [default: what fits in about 20 s overall, from 3 to 101]
    #[arg(short = 'n', long, value_name = "COUNT", value_parser = value_parser!(u32).range(1..=100_000))]
    pub(super) rounds: Option<u32>,

    /// How long each row is timed in a round, such as 500us, 10ms or 1s
    #[arg(short = 'l', long, value_name = "TIME", default_value = "10ms", value_parser = parse_length)]
    pub(super) round_length: Duration,
}

fn parse_length(text: &str) -> Result<Duration, String> {
    let seconds = [("us", 1e6), ("ms", 1e3), ("s", 1.0)]
        .into_iter()
        .find_map(|(unit, per_second)| {
            Some(text.strip_suffix(unit)?.parse::<f64>().ok()? / per_second)
        })
        .ok_or("expected a number and a unit (us, ms or s), such as 10ms")?;
    if !(100e-6..=10.0).contains(&seconds) {
        return Err("must be between 100us and 10s".into());
    }
    Ok(Duration::from_secs_f64(seconds))
}

/// The items that `wanted` names, and the one called `always`, in their own order.
pub fn select<'a, T: Labelled>(
    what: &str,
    items: &'a [T],
    wanted: &[String],
    always: Option<&str>,
) -> Result<Vec<&'a T>, Failure> {
    let names = || items.iter().map(|item| item.label().name);
    if let Some(unknown) = wanted.iter().find(|word| !names().any(|name| chooses(word, name))) {
        let choices = names().collect::<Vec<_>>().join("\n  ");
        return Err(Failure::Usage(format!(
            "unknown {what} '{unknown}'; the choices are:\n  {choices}"
        )));
    }
    let is_wanted = |name: &str| {
        wanted.is_empty() || always == Some(name) || wanted.iter().any(|word| chooses(word, name))
    };
    Ok(items.iter().filter(|item| is_wanted(item.label().name)).collect())
}

/// Whether `words` is `name` or its first words, in any letter case, with `-` or `_`.
fn chooses(words: &str, name: &str) -> bool {
    let normal = |text: &str| text.trim().to_lowercase().replace('_', "-") + "-";
    normal(name).starts_with(&normal(words))
}

/// The end of a benchmark's `--help`: its workloads, rows and `examples`.
pub fn help<B: Benchmark>(examples: &str) -> String {
    let manner = match B::CLOCK {
        Clock::ThreadCpu => "on one CPU (choose it\nwith taskset)",
        Clock::Elapsed => "and rates are by\nelapsed time",
    };
    format!(
        "Workloads:\n{}\nRows ({} is the baseline, and always runs):\n{}\n\
         A round gives each row one turn, in a changing order, {manner}. Rows ignore TEVRING_BACKEND and TEVRING_READINESS, and obey\n\
         TEVRING_DISABLE. A row that cannot run here says why; the exit status is 1\n\
         only if a row goes wrong or none can run.\n\n{examples}",
        listing(B::WORKLOADS),
        B::BASELINE,
        listing(B::ROWS),
    )
}

fn listing(items: &[impl Labelled]) -> String {
    let labels = || items.iter().map(Labelled::label);
    let width = labels().map(|label| label.name.len()).max().unwrap_or(0);
    labels().map(|label| format!("  {:width$}  {}\n", label.name, label.description)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lengths_need_a_unit_and_a_sane_size() {
        assert_eq!(parse_length("100us"), Ok(Duration::from_micros(100)));
        assert_eq!(parse_length("2.5ms"), Ok(Duration::from_micros(2500)));
        assert_eq!(parse_length("10s"), Ok(Duration::from_secs(10)));
        for bad in ["", "10", "ms", "0ms", "-1s", "11s", "NaNs", "infs", "1h"] {
            assert!(parse_length(bad).is_err(), "{bad:?} was accepted");
        }
    }

    #[test]
    fn only_whole_leading_words_choose_a_name() {
        assert!(chooses("IO-URING", "io_uring-owned-fresh"));
        assert!(chooses("poll-fresh", "poll-fresh"));
        assert!(!chooses("poll", "epoll-fresh"));
        assert!(!chooses("tokens-1", "tokens-100"));
        assert!(!chooses("", "poll-fresh"));
    }
}
