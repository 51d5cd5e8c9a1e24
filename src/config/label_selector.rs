//! Kubernetes's label selectors, as `kubectl -l` takes them.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use super::field::excerpt;

#[derive(Debug)]
pub struct LabelSelector {
    text: String,
    /// Each is a label's key and a test of its value. All must hold.
    requirements: Vec<(String, Test)>,
}

#[derive(Debug)]
enum Test {
    Present,
    Absent,
    In(Vec<String>),
    NotIn(Vec<String>),
    Above(i64),
    Below(i64),
}

impl LabelSelector {
    pub fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        self.requirements.iter().all(|(key, test)| {
            let value = labels.get(key);
            let number = || value?.parse::<i64>().ok();
            match test {
                Test::Present => value.is_some(),
                Test::Absent => value.is_none(),
                Test::In(values) => value.is_some_and(|it| values.contains(it)),
                Test::NotIn(values) => !value.is_some_and(|it| values.contains(it)),
                Test::Above(bound) => number().is_some_and(|it| it > *bound),
                Test::Below(bound) => number().is_some_and(|it| it < *bound),
            }
        })
    }
}

impl fmt::Display for LabelSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text.fmt(f)
    }
}

impl FromStr for LabelSelector {
    type Err = String;

    fn from_str(text: &str) -> Result<LabelSelector, String> {
        let mut is_in_list = false;
        let parts = text.split(|letter| {
            is_in_list = letter == '(' || is_in_list && letter != ')';
            letter == ',' && !is_in_list
        });
        Ok(LabelSelector {
            requirements: parts.map(requirement).collect::<Result<_, _>>()?,
            text: text.to_owned(),
        })
    }
}

fn requirement(text: &str) -> Result<(String, Test), String> {
    let text = text.trim();
    if let Some(name) = text.strip_prefix('!') {
        return Ok((key(name.trim())?, Test::Absent));
    }
    let end = text.find(|it: char| it.is_whitespace() || "=!<>(".contains(it));
    let (name, rest) = text.split_at(end.unwrap_or(text.len()));
    let after = |operator| rest.trim().strip_prefix(operator).map(str::trim);
    let test = if rest.is_empty() {
        Test::Present
    } else if let Some(word) = after("==").or_else(|| after("=")) {
        Test::In(vec![value(word)?])
    } else if let Some(word) = after("!=") {
        Test::NotIn(vec![value(word)?])
    } else if let Some(list) = after("in") {
        Test::In(values(list)?)
    } else if let Some(list) = after("notin") {
        Test::NotIn(values(list)?)
    } else if let Some(word) = after(">") {
        Test::Above(number(word)?)
    } else if let Some(word) = after("<") {
        Test::Below(number(word)?)
    } else {
        return Err(wrong(rest.trim(), "=, !=, in, notin, > or < with a value"));
    };
    Ok((key(name)?, test))
}

fn key(word: &str) -> Result<String, String> {
    let is_domain_part = |part: &str| {
        has_plain_ends(part)
            && (part.bytes()).all(|it| matches!(it, b'a'..=b'z' | b'0'..=b'9' | b'-'))
    };
    let is_valid = match word.split_once('/') {
        Some((domain, name)) => {
            domain.len() <= 253 && domain.split('.').all(is_domain_part) && is_name(name)
        }
        None => is_name(word),
    };
    if !is_valid {
        return Err(wrong(word, "a label's key"));
    }
    Ok(word.to_owned())
}

fn value(word: &str) -> Result<String, String> {
    if !word.is_empty() && !is_name(word) {
        return Err(wrong(word, "a label's value, which has no quotes"));
    }
    Ok(word.to_owned())
}

fn values(list: &str) -> Result<Vec<String>, String> {
    let inner = list.strip_prefix('(').and_then(|it| it.strip_suffix(')'));
    let inner = inner.ok_or_else(|| wrong(list, "a list such as (a, b)"))?;
    inner.split(',').map(|word| value(word.trim())).collect()
}

fn number(word: &str) -> Result<i64, String> {
    value(word)?.parse().map_err(|_| wrong(word, "a number"))
}

fn is_name(word: &str) -> bool {
    let is_allowed = |it: char| it.is_ascii_alphanumeric() || "-_.".contains(it);
    word.len() <= 63 && has_plain_ends(word) && word.chars().all(is_allowed)
}

fn has_plain_ends(word: &str) -> bool {
    let is_plain = |it: char| it.is_ascii_alphanumeric();
    word.starts_with(is_plain) && word.ends_with(is_plain)
}

fn wrong(word: &str, expected: &str) -> String {
    format!("{:?} is not {expected}", excerpt(word))
}
