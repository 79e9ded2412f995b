//! `tevring probe`: what this kernel offers, and what to do if io_uring is unusable.

use serde::Serialize;
use tevring::{Feature, Probe, Support};

use crate::failure::Failure;
use crate::output::{self, Format, Screen};

pub const AFTER_HELP: &str = "\
A feature is present, absent, or disabled by TEVRING_DISABLE. The exit status is 0
whether or not io_uring is usable, as tevring works without it.

Examples:
  tevring probe
  tevring probe --json | jq -e .io_uring.usable
  TEVRING_DISABLE=defer_taskrun tevring probe";

/// The field names are those of the JSON output, and so a compatibility promise.
#[derive(Serialize)]
struct Report {
    kernel: String,
    auto_waits_in: &'static str,
    io_uring: Ring,
    features: Vec<FeatureReport>,
}

#[derive(Serialize)]
struct Ring {
    usable: bool,
    reason: Option<String>,
    errno: Option<i32>,
    advice: Option<String>,
}

#[derive(Serialize)]
struct FeatureReport {
    name: &'static str,
    status: &'static str,
    first_kernel: &'static str,
    summary: &'static str,
}

pub fn run(format: Format) -> Result<(), Failure> {
    let report = Report::new(&tevring::probe()?);
    match format {
        Format::Json => output::print_json(&report),
        Format::Text => output::print(&report.text(Screen::detect())),
    }
}

impl Report {
    fn new(probe: &Probe) -> Self {
        let error = probe.io_uring().err();
        let describe = |&feature: &Feature| FeatureReport {
            name: feature.name(),
            status: match probe.support(feature) {
                Support::Present => "present",
                Support::Disabled => "disabled",
                _ => "absent",
            },
            first_kernel: feature.first_kernel(),
            summary: feature.summary(),
        };
        Self {
            kernel: probe.kernel().to_owned(),
            auto_waits_in: probe.auto_waits_in().name(),
            io_uring: Ring {
                usable: error.is_none(),
                reason: error.map(|error| format!("{error:#}")),
                errno: error.and_then(tevring::Error::raw_os_error),
                advice: error.and_then(tevring::Error::advice).map(str::to_owned),
            },
            features: Feature::ALL.iter().map(describe).collect(),
        }
    }

    fn text(&self, screen: Screen) -> String {
        let mut text = format!("Kernel:      Linux {}\n", self.kernel);
        text += &format!("auto:        waits in {}\n", self.auto_waits_in);
        text += match self.io_uring.usable {
            true => "io_uring:    usable\n",
            false => "io_uring:    unusable\n",
        };
        if let Some(reason) = &self.io_uring.reason {
            text += &screen.paragraph("Why:         ", reason);
        }
        if let Some(advice) = &self.io_uring.advice {
            text += &screen.paragraph("What to do:  ", advice);
        }

        let names = self.features.iter().map(|feature| feature.name.len());
        let width = names.max().unwrap_or(0);
        let line = |name, status, since, summary| {
            screen.paragraph(&format!("{name:width$}  {status:8}  {since:5}  "), summary)
        };
        text += "\n";
        text += &line("Feature", "Status", "Since", "What it does");
        for feature in &self.features {
            text += &line(feature.name, feature.status, feature.first_kernel, feature.summary);
        }
        text
    }
}
