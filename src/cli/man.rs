use clap::CommandFactory;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, roman};

use super::status::{Result, Status};
use super::{Cli, output};

/// Print the manual page
#[derive(clap::Args)]
#[command(after_help = "Examples:
  block-ipam man | man -l -
  block-ipam man > /usr/local/share/man/man8/block-ipam.8")]
pub struct Args {}

/// One page with a subsection for each command, where clap would refer to a page for each.
pub fn run(_: Args) -> Result<Status> {
    let mut tool = Cli::command().disable_help_subcommand(true);
    tool.build();
    let man = Man::new(tool.clone()).section("8");
    let mut page = Vec::new();
    man.render_title(&mut page)?;
    man.render_name_section(&mut page)?;
    man.render_synopsis_section(&mut page)?;
    man.render_description_section(&mut page)?;
    let mut ending = Roff::new();
    ending.control("PP", []).text([roman(after_help(&tool))]);
    ending.control("SH", ["COMMANDS"]).to_writer(&mut page)?;

    for command in tool
        .get_subcommands()
        .filter(|command| !command.is_hide_set())
    {
        let man = Man::new(command.clone());
        let mut sections = Vec::new();
        man.render_synopsis_section(&mut sections)?;
        man.render_description_section(&mut sections)?;
        man.render_options_section(&mut sections)?;
        Roff::new()
            .control("SS", [command.get_name()])
            .to_writer(&mut page)?;
        for line in String::from_utf8(sections)?.lines() {
            page.extend(
                if line.starts_with(".SH ") {
                    ".PP"
                } else {
                    line
                }
                .bytes()
                .chain(*b"\n"),
            );
        }
        let mut examples = Roff::new();
        examples
            .control("PP", [])
            .control("nf", [])
            .text([roman(after_help(command))]);
        examples.control("fi", []).to_writer(&mut page)?;
    }
    output::print(page)?;
    Ok(Status::Fine)
}

fn after_help(command: &clap::Command) -> String {
    let text = command.get_after_help().or(command.get_after_long_help());
    text.map(ToString::to_string).unwrap_or_default()
}
