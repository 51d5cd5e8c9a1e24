//! Calico's selectors. An input is a selector on its first line, then a `key=value` label a line.

use super::{Outcome, refused};
use crate::source::calico::{Labels, Selector};

/// A selector is refused at a place inside it, or obeys the laws of logic when it is combined.
pub fn check(input: &[u8]) -> Outcome {
    let input = String::from_utf8_lossy(input);
    let (text, labels) = input.split_once('\n').unwrap_or((&input, ""));
    let selector = match Selector::parse(text) {
        Ok(selector) => selector,
        Err(error) => {
            assert!(text.is_char_boundary(error.at));
            return refused(error);
        }
    };
    let pairs = labels.lines().filter_map(|line| line.split_once('='));
    let given = pairs.map(|(key, value)| (key.to_owned(), value.to_owned()));
    for labels in [given.collect(), Labels::new()] {
        let matched = selector.matches(&labels);
        assert!(matched || !selector.is_everything());
        if can_be_enclosed(text) {
            check_combinations(text, &labels, matched);
        }
    }
    Outcome::Accepted
}

/// `()` is not a selector, and one more pair of parentheses could pass the limit of 64 levels.
fn can_be_enclosed(text: &str) -> bool {
    !text.trim().is_empty() && text.matches('(').count() < 64
}

fn check_combinations(text: &str, labels: &Labels, matched: bool) {
    for (combined, expected) in [
        (format!(" ( {text} )\t"), matched),
        (format!("!({text})"), !matched),
        (format!("all() && {text}"), matched),
        (format!("{text} || !all()"), matched),
        // `&&` binds more tightly than `||`.
        (format!("all() || {text} && !all()"), true),
    ] {
        let selector = Selector::parse(&combined).unwrap();
        assert_eq!(selector.matches(labels), expected, "{combined}");
    }
}
