use clap::CommandFactory;
use clap_complete::Shell;

use super::status::{Result, Status};
use super::{Cli, output};

/// Print a shell's completions
#[derive(clap::Args)]
#[command(after_help = "Examples:
  block-ipam completions bash > /etc/bash_completion.d/block-ipam
  block-ipam completions fish > ~/.config/fish/completions/block-ipam.fish")]
pub struct Args {
    /// The shell to complete in
    shell: Shell,
}

pub fn run(args: Args) -> Result<Status> {
    // Not straight to standard output: the generator panics if a write fails.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "block-ipam", &mut script);
    // For Bash, clap_complete 4.6 spells a hyphenated name one way where it sets the current
    // command and another where it matches it, so that no command's flags would complete.
    let mut script = String::from_utf8(script)?;
    if args.shell == Shell::Bash {
        script = script.replace("block__subcmd__ipam", "block__ipam");
    }
    output::print(script)?;
    Ok(Status::Fine)
}
