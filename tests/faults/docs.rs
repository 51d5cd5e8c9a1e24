//! The guarantees name real tests, and the troubleshooting page quotes real messages.

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::snapshot;

fn path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(name)
}

/// What stands between backticks.
fn quoted(text: &str) -> impl Iterator<Item = &str> {
    text.split('`').skip(1).step_by(2)
}

fn is_test(name: &str) -> bool {
    let (module, function) = name.rsplit_once("::").unwrap();
    let file = match module {
        "fuzz" => "src/fuzz.rs".to_owned(),
        "simulation" => "src/simulation/mod.rs".to_owned(),
        _ => format!("tests/{}.rs", module.replace("::", "/")),
    };
    let source = fs::read_to_string(path(&file)).unwrap_or_default();
    let tests = source.split("#[test]").skip(1);
    let mut signatures = tests.filter_map(|test| Some(test.split_once("fn ")?.1));
    signatures.any(|rest| rest.starts_with(&format!("{function}(")))
}

#[test]
fn every_guarantee_names_tests_that_exist() {
    let page = fs::read_to_string(path("docs/guarantees.md")).unwrap();
    let numbered = |section: &&str| section.starts_with(|first: char| first.is_ascii_digit());
    let guarantees = Vec::from_iter(page.split("\n## ").filter(numbered));
    assert!(!guarantees.is_empty());
    let mut missing = Vec::new();
    for guarantee in guarantees {
        let tests = Vec::from_iter(quoted(guarantee).filter(|name| name.contains("::")));
        assert!(!tests.is_empty(), "no test holds {guarantee}");
        missing.extend(tests.into_iter().filter(|name| !is_test(name)));
    }
    assert!(missing.is_empty(), "{missing:#?}");
}

#[test]
fn every_message_in_troubleshooting_is_in_the_source() {
    let files = snapshot(&path("src")).into_values().flatten();
    let source = String::from_utf8(files.collect()).unwrap();
    let source: String = source.split("\\\n").map(str::trim_start).collect();
    let page = fs::read_to_string(path("docs/troubleshooting.md")).unwrap();
    let (mut column, mut pieces) = (None, Vec::new());
    for line in page.lines() {
        let mut cells = line.split('|');
        match column.filter(|_| line.starts_with('|')) {
            Some(column) => {
                let messages = quoted(cells.nth(column).unwrap());
                pieces.extend(messages.flat_map(|message| message.split('…')));
            }
            None => column = cells.position(|cell| cell == " Message "),
        }
    }
    assert!(pieces.len() > 100);
    pieces.retain(|piece| !source.contains(piece.trim()));
    assert!(pieces.is_empty(), "{pieces:#?}");
}
