//! The guarantees name real tests, the manual quotes real messages, and its links lead somewhere.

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
    let page = fs::read_to_string(path("docs/design/guarantees.md")).unwrap();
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
fn every_message_in_the_manual_is_in_the_source() {
    let files = snapshot(&path("src")).into_values().flatten();
    let source = String::from_utf8(files.collect()).unwrap();
    let source: String = source.split("\\\n").map(str::trim_start).collect();
    let page = fs::read_to_string(path("docs/reference/messages.md")).unwrap();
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
    assert!(pieces.len() > 50);
    pieces.retain(|piece| !source.contains(piece.trim()));
    assert!(pieces.is_empty(), "{pieces:#?}");
}

/// As GitHub makes one of a heading.
fn anchor(heading: &str) -> String {
    let is_kept = |letter: &char| letter.is_alphanumeric() || " -_".contains(*letter);
    let words: String = heading.chars().filter(is_kept).collect();
    words.trim().to_lowercase().replace(' ', "-")
}

#[test]
fn every_link_leads_to_a_file_and_a_heading_that_exist() {
    let mut pages = vec![path("README.md"), path("CHANGELOG.md")];
    for folder in ["docs", "docs/design", "docs/reference"] {
        let files = fs::read_dir(path(folder)).unwrap().flatten();
        pages.extend(files.map(|entry| entry.path()));
    }
    pages.retain(|page| page.extension().is_some_and(|end| end == "md"));
    let mut broken = Vec::new();
    for page in &pages {
        for rest in fs::read_to_string(page).unwrap().split("](").skip(1) {
            let (link, _) = rest.split_once(')').unwrap();
            let (file, wanted) = link.split_once('#').unwrap_or((link, ""));
            let target = match file {
                "" => page.clone(),
                _ => page.with_file_name(file),
            };
            let text = fs::read_to_string(&target).unwrap_or_default();
            let mut headings = text.lines().filter(|line| line.starts_with('#'));
            let is_there = wanted.is_empty() || headings.any(|line| anchor(line) == wanted);
            if !target.exists() || !is_there {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert!(pages.len() > 20 && broken.is_empty(), "{broken:#?}");
}
