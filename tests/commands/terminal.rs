//! How output reaches a person: help, colour, pipes, completions and the manual.

use std::fs::{self, File};
use std::io;
use std::process::Command;

use serde_json::json;

use crate::support::{EXE, Network, Reply, run};
use crate::{add_pod, block_ipam, complains};

const COMMANDS: [&str; 12] = [
    "agent",
    "install",
    "uninstall",
    "show",
    "validate",
    "plan",
    "check",
    "gc",
    "release",
    "metrics",
    "completions",
    "man",
];

#[test]
fn no_command_is_a_usage_error_and_every_commands_help_has_examples() {
    complains(&block_ipam(&[]), 2, "Usage: block-ipam");
    complains(&block_ipam(&["shwo"]), 2, "'show'");
    assert!(
        block_ipam(&["--version"])
            .ok()
            .stdout
            .contains(env!("CARGO_PKG_VERSION"))
    );
    for command in COMMANDS {
        let help = block_ipam(&[command, "--help"]);
        assert!(
            help.ok()
                .stdout
                .contains(&format!("Examples:\n  block-ipam {command}")),
            "{help:#?}"
        );
    }
}

#[test]
#[ignore = "needs util-linux's script"]
fn colour_is_only_for_a_terminal_that_wants_it() {
    let network = Network::new(json!({"pools": "10.48.0.0/24"}));
    let line = format!(
        "'{EXE}' show --config '{}'",
        network.config_file().display()
    );
    let on_terminal = |no_color| {
        let mut script = Command::new("script");
        run(script
            .args(["-qec", &line, "/dev/null"])
            .env("TERM", "xterm")
            .env("NO_COLOR", no_color))
    };
    assert!(on_terminal("").contains("\x1b[1mNetwork net"));
    assert!(!on_terminal("1").contains('\x1b'));
    assert!(!network.cli(&["show"]).ok().stdout.contains('\x1b'));
}

#[test]
fn a_pods_name_cannot_steer_the_terminal() {
    let network = Network::new(json!({"pools": "10.48.0.0/24"}));
    add_pod(&network, "a", "shop", "web\x1b[2J\n\u{202e}x");
    for command in [
        "show --leases",
        "show --ip 10.48.0.2",
        "release --container a",
    ] {
        let reply = network.cli(&Vec::from_iter(command.split(' ')));
        assert!(
            reply.ok().stdout.contains(r"shop/web\u{1b}[2J\n\u{202e}x"),
            "{reply:#?}"
        );
    }
}

#[test]
fn a_closed_pipe_ends_quietly_and_a_full_disk_is_a_failure() {
    let network = Network::new(json!({"subnet": "10.48.0.0/24"}));
    let plain = |args: &[&str]| {
        let mut command = Command::new(EXE);
        command.args(args);
        command
    };
    let configured = [&["show"][..], &["show", "-o", "json"], &["metrics"]]
        .map(|args| network.cli_command(args));
    for mut command in configured
        .into_iter()
        .chain([plain(&["man"]), plain(&["completions", "zsh"])])
    {
        let (_, writer) = io::pipe().unwrap();
        assert_eq!(Reply::of(command.stdout(writer)).ok().stderr, "");
        let full = File::options().write(true).open("/dev/full").unwrap();
        complains(
            &Reply::of(command.stdout(full)),
            1,
            "cannot write to standard output",
        );
    }
}

#[test]
fn bash_completes_a_commands_flags() {
    let script = tempfile::NamedTempFile::new().unwrap();
    fs::write(&script, &block_ipam(&["completions", "bash"]).ok().stdout).unwrap();
    let complete = r#"source "$0"; read -r _ rest < <(complete -p block-ipam | grep -o -- '-F [^ ]*')
        COMP_WORDS=(block-ipam release --con) COMP_CWORD=2; "$rest" block-ipam --con release; echo "${COMPREPLY[@]}""#;
    let offered = run(Command::new("bash")
        .args(["-c", complete])
        .arg(script.path()));
    assert_eq!(offered, "--container --config --context\n");
}

#[test]
fn the_manual_is_one_page_with_every_command_and_its_flags() {
    let page = block_ipam(&["man"]).ok().stdout.clone();
    assert!(page.contains(".TH block-ipam 8"), "{page}");
    for command in COMMANDS {
        assert!(page.contains(&format!("\n.SS {command}\n")), "{command}");
    }
    assert!(page.contains(r"\-\-pods\-per\-node"));
}
