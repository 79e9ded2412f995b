//! `tevring generate`: the man page and shell completions, from the definitions that parse arguments.

use std::io::{self, Write};

use clap::{Command, ValueEnum};
use clap_complete::Shell;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, roman};

use crate::failure::Failure;
use crate::output::{self, Format};

pub const AFTER_HELP: &str = "\
`make install` puts all four in place. They have no JSON form.

Examples:
  tevring generate man | man -l -
  tevring generate bash > ~/.local/share/bash-completion/completions/tevring
  tevring generate fish > ~/.config/fish/completions/tevring.fish";

#[derive(clap::Args)]
pub struct Options {
    /// The man page, or the completions for a shell
    #[arg(value_name = "WHAT")]
    document: Document,
}

#[derive(Clone, Copy, ValueEnum)]
enum Document {
    Man,
    Bash,
    Zsh,
    Fish,
}

impl Options {
    pub fn run(self, command: Command, format: Format) -> Result<(), Failure> {
        if format == Format::Json {
            return Err(Failure::Usage("`tevring generate` does not take --json".into()));
        }
        let text = match self.document {
            Document::Man => man_page(command).expect("writing to memory cannot fail"),
            Document::Bash => completions(command, Shell::Bash),
            Document::Zsh => completions(command, Shell::Zsh),
            Document::Fish => completions(command, Shell::Fish),
        };
        output::print(&String::from_utf8_lossy(&text))
    }
}

fn completions(mut command: Command, shell: Shell) -> Vec<u8> {
    let (name, mut script) = (command.get_name().to_owned(), Vec::new());
    clap_complete::generate(shell, &mut command, name, &mut script);
    script
}

/// One page, with a section for each subcommand.
fn man_page(command: Command) -> io::Result<Vec<u8>> {
    let mut command = command.disable_help_subcommand(true);
    command.build();
    let mut page = Vec::new();
    // An empty date would be left out, and the later fields would move up.
    let man = Man::new(command.clone()).title("TEVRING").date("\"\"").manual("User Commands");
    man.render_title(&mut page)?;
    man.render_name_section(&mut page)?;
    write_reference(&command, &mut page)?;
    write_subcommands(&command, &mut page)?;
    Ok(page)
}

fn write_subcommands(parent: &Command, page: &mut Vec<u8>) -> io::Result<()> {
    for command in parent.get_subcommands() {
        let name = command.get_bin_name().unwrap_or(command.get_name());
        let about = command.get_about().map(ToString::to_string).unwrap_or_default();
        Roff::new().control("SH", [name]).text([roman(about)]).to_writer(page)?;
        let mut reference = Vec::new();
        write_reference(command, &mut reference)?;
        page.write_all(String::from_utf8_lossy(&reference).replace("\n.SH ", "\n.SS ").as_bytes())?;
        write_subcommands(command, page)?;
    }
    Ok(())
}

fn write_reference(command: &Command, page: &mut Vec<u8>) -> io::Result<()> {
    let man = Man::new(command.clone());
    man.render_synopsis_section(page)?;
    man.render_options_section(page)?;
    let Some(notes) = command.get_after_help() else {
        return Ok(());
    };
    // The notes hold tables, which clap_mangen would refill as paragraphs.
    let mut roff = Roff::new();
    roff.control("SH", ["NOTES"]).control("nf", []);
    for line in notes.to_string().lines() {
        roff.text([roman(line)]);
    }
    roff.control("fi", []).to_writer(page)
}
