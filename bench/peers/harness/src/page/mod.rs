//! docs/performance.md: measures its sections, and rewrites what stands between its markers and
//! the README's.

mod chart;
mod findings;
mod headlines;
mod machine;
mod markers;
mod sections;
mod targets;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use self::findings::Findings;
use self::sections::Section;
use crate::contest::{Contest, in_repository};

const PAGE: &str = "performance.md";

#[derive(clap::Args)]
pub struct Options {
    /// The others are kept as they are [default: all]
    sections: Vec<Section>,

    /// One round of everything, to see that it works. The figures mean nothing
    #[arg(long, requires = "docs")]
    quick: bool,

    /// The folder that holds performance.md, and may hold a README.md [default: the repository's]
    #[arg(long, value_name = "DIR")]
    docs: Option<PathBuf>,
}

impl Options {
    /// Each section is saved as soon as it is measured, and one that fails does not stop the rest.
    pub fn run(self) -> Result<()> {
        let readme =
            self.docs.as_ref().map_or(in_repository("README.md"), |docs| docs.join("README.md"));
        let docs = self.docs.unwrap_or_else(|| in_repository("docs"));
        let sections = match self.sections[..] {
            [] => Section::value_variants(),
            _ => &self.sections,
        };
        // A missing marker should show now, and not after minutes of measuring.
        let page = read(&docs.join(PAGE))?;
        let names = sections.iter().map(|section| section.name());
        for name in names.chain(["machine".into(), "targets".into()]) {
            markers::find(&page, &name)?;
        }

        let mut failed = Vec::new();
        for &section in sections {
            let (name, start) = (section.name(), Instant::now());
            match section.measure(self.quick).and_then(|found| save(&docs, section, &found)) {
                Ok(()) => println!("Wrote the section {name}, in {:.0?}.\n", start.elapsed()),
                Err(error) => {
                    eprintln!("The section {name} is unchanged: {error:#}");
                    failed.push(name);
                }
            }
        }
        save_headlines(&docs, &readme)?;
        ensure!(failed.is_empty(), "these sections failed: {}", failed.join(", "));
        Ok(())
    }
}

/// The rows that `contests` would put in the table of targets.
pub fn print_tevent_targets(contests: &[Contest]) {
    let (name, targets) = (Section::Tevent.name(), sections::tevent(contests).targets);
    if !targets.is_empty() {
        print!("{}", targets::table("", std::slice::from_ref(&name), &name, &targets));
    }
}

fn read(path: &Path) -> Result<String> {
    fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
}

fn save_headlines(docs: &Path, readme: &Path) -> Result<()> {
    let Some((block, chart)) = headlines::from_targets(&read(&docs.join(PAGE))?) else {
        return Ok(());
    };
    fs::create_dir_all(docs.join("charts"))?;
    fs::write(docs.join(headlines::CHART), chart.to_string())?;
    if readme.exists() {
        let mut text = read(readme)?;
        markers::replace(&mut text, "headlines", &block)?;
        fs::write(readme, text)?;
    }
    Ok(())
}

fn save(docs: &Path, section: Section, findings: &Findings) -> Result<()> {
    let name = section.name();
    let mut blocks: Vec<String> = findings.tables.iter().map(|table| table.markdown()).collect();
    if let Some(chart) = &findings.chart {
        fs::create_dir_all(docs.join("charts"))?;
        fs::write(docs.join(format!("charts/{name}.svg")), chart.to_string())?;
        blocks.insert(0, format!("![{}](charts/{name}.svg)\n", chart.title));
    }
    let mut page = read(&docs.join(PAGE))?;
    let order: Vec<String> = Section::value_variants().iter().map(|each| each.name()).collect();
    let old_targets = &page[markers::find(&page, "targets")?];
    let targets = targets::table(old_targets, &order, &name, &findings.targets);
    markers::replace(&mut page, "targets", &targets)?;
    markers::replace(&mut page, "machine", &machine::describe()?)?;
    markers::replace(&mut page, &name, &blocks.join("\n"))?;
    findings.targets.iter().for_each(|target| println!("{}", target.row(&name)));
    Ok(fs::write(docs.join(PAGE), page)?)
}
