use clap::CommandFactory;
use clap_complete::Shell;

use super::{Cli, Result, Status, output};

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
    output::print(script)?;
    Ok(Status::Fine)
}
