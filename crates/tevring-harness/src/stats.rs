//! Medians and quartiles, which a few disturbed rounds do not move.

use std::fmt;

use serde::Serialize;

/// The middle of a set of figures, and the bounds of its middle half.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Summary {
    /// Half of the figures are below this.
    pub median: f64,
    /// A quarter are below this.
    pub lower_quartile: f64,
    /// A quarter are above this.
    pub upper_quartile: f64,
}

impl Summary {
    /// `None` if there are no values.
    pub fn of(values: impl IntoIterator<Item = f64>) -> Option<Self> {
        let mut sorted: Vec<f64> = values.into_iter().collect();
        sorted.sort_by(f64::total_cmp);
        let last = sorted.len().checked_sub(1)?;
        let quantile = |share: f64| {
            let rank = share * last as f64;
            let (below, above) = (sorted[rank.floor() as usize], sorted[rank.ceil() as usize]);
            below + (above - below) * rank.fract()
        };
        Some(Self {
            median: quantile(0.5),
            lower_quartile: quantile(0.25),
            upper_quartile: quantile(0.75),
        })
    }

    /// Divides round by round, which cancels whatever slowed both sides of a round.
    pub fn of_ratios(rates: &[f64], against: &[f64]) -> Option<Self> {
        Self::of(rates.iter().zip(against).map(|(rate, other)| rate / other))
    }

    /// Half the distance between the quartiles, as a share of the median.
    pub fn spread(self) -> f64 {
        (self.upper_quartile - self.lower_quartile) / 2.0 / self.median
    }
}

/// The median, then the quartiles, with two decimals unless the format gives a precision.
impl fmt::Display for Summary {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { median, lower_quartile, upper_quartile } = self;
        let decimals = out.precision().unwrap_or(2);
        write!(out, "{median:.decimals$} ({lower_quartile:.decimals$}-{upper_quartile:.decimals$})")
    }
}

#[cfg(test)]
mod tests {
    use super::Summary;

    fn quartiles(summary: Option<Summary>) -> [f64; 3] {
        let summary = summary.unwrap();
        [summary.lower_quartile, summary.median, summary.upper_quartile]
    }

    #[test]
    fn nothing_has_no_summary() {
        assert_eq!(Summary::of([]), None);
        assert_eq!(Summary::of_ratios(&[1.0], &[]), None);
    }

    #[test]
    fn one_value_is_all_three_quartiles() {
        assert_eq!(quartiles(Summary::of([7.0])), [7.0; 3]);
    }

    #[test]
    fn quartiles_interpolate_between_ranks() {
        assert_eq!(quartiles(Summary::of([4.0, 1.0, 3.0, 2.0])), [1.75, 2.5, 3.25]);
    }

    #[test]
    fn an_outlier_moves_nothing() {
        assert_eq!(quartiles(Summary::of([1e9, 1.0, 3.0, 2.0, 4.0])), [2.0, 3.0, 4.0]);
    }

    #[test]
    fn ratios_are_paired_by_round() {
        // The ratio of the two medians would be 1.5.
        let summary = Summary::of_ratios(&[20.0, 200.0, 30.0], &[10.0, 100.0, 20.0]);
        assert_eq!(quartiles(summary), [1.75, 2.0, 2.0]);
    }

    #[test]
    fn spread_is_relative_to_the_median() {
        assert_eq!(Summary::of([50.0, 90.0, 100.0, 110.0, 500.0]).unwrap().spread(), 0.1);
    }
}
