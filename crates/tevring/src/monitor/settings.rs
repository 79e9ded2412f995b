//! What is to be watched.

use std::time::Duration;

use crate::config::environment::read;
use crate::error::{Error, ErrorKind, Result};

/// The default is all off.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct Settings {
    /// A handler that runs for longer than this many nanoseconds is logged. 0 is off.
    pub stall: u64,
    /// Whether the figures are published.
    pub stats: bool,
}

impl Settings {
    /// `TEVRING_STALL`.
    pub fn stall_from_environment() -> Result<u64> {
        read("TEVRING_STALL", Self::parse_stall)
    }

    /// `TEVRING_STATS`.
    pub fn stats_from_environment() -> Result<bool> {
        read("TEVRING_STATS", |text| match text.trim().to_ascii_lowercase().as_str() {
            "on" | "1" | "true" | "yes" => Ok(true),
            "off" | "0" | "false" | "no" | "" => Ok(false),
            _ => Err(refusal(text, "neither on nor off", "write on or off")),
        })
    }

    /// Reads a span of time, in milliseconds unless it has a unit, or `off`.
    pub fn parse_stall(text: &str) -> Result<u64> {
        let lower = text.trim().to_lowercase();
        let (number, unit) = lower.split_at(lower.find(char::is_alphabetic).unwrap_or(lower.len()));
        let seconds_each = match unit {
            "off" | "" if number.is_empty() => return Ok(0),
            "us" | "\u{b5}s" | "\u{3bc}s" | "usec" | "usecs" | "microsecond" | "microseconds" => {
                1e-6
            }
            "" | "ms" | "msec" | "msecs" | "millis" | "millisecond" | "milliseconds" => 1e-3,
            "s" | "sec" | "secs" | "second" | "seconds" => 1.0,
            "m" | "min" | "mins" | "minute" | "minutes" => 60.0,
            _ => f64::NAN,
        };
        let seconds = number.trim_end().parse::<f64>().map(|count| count * seconds_each);
        let span = seconds.ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        span.map(Self::nanos).ok_or_else(|| {
            refusal(text, "not a span of time", "write it as in 100ms, 0.1s or 100, or write off")
        })
    }

    pub(crate) fn nanos(span: Duration) -> u64 {
        span.as_nanos().try_into().unwrap_or(u64::MAX)
    }
}

fn refusal(text: &str, fault: &str, advice: &'static str) -> Error {
    Error::new(ErrorKind::InvalidInput, format!("{text:?} is {fault}")).advise(advice)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_span_means_the_same() {
        let spellings =
            ["100", "100ms", " 100 MS ", "0.1s", ".1 Sec", "100000\u{b5}s", "100 milliseconds\r\n"];
        for text in spellings {
            assert_eq!(Settings::parse_stall(text).unwrap(), 100_000_000, "{text:?}");
        }
        for text in ["0", "0s", "OFF", " "] {
            assert_eq!(Settings::parse_stall(text).unwrap(), 0, "{text:?}");
        }
    }

    #[test]
    fn anything_else_is_refused_as_text() {
        for text in
            ["on", "ms", "-5", "0,1s", "1 000", "1h30m", "inf", "nan", "1e400", "5 off", "\x1b[2J"]
        {
            let message = Settings::parse_stall(text).unwrap_err().to_string();
            assert!(message.contains("100ms") && !message.contains('\x1b'), "{message}");
        }
    }
}
