//! Calico's selector language, in which an IPPool chooses its nodes and namespaces.
//!
//! ```text
//! selector = [ any ]
//! any      = all { "||" all }
//! all      = term { "&&" term }
//! term     = { "!" } ( "has(" LABEL ")" | "all()" | "global()" | "(" any ")"
//!          | LABEL ( "==" | "!=" | "contains" | "starts with" | "ends with" ) STRING
//!          | LABEL ( "in" | "not in" ) "{" [ STRING { "," STRING } [ "," ] ] "}" )
//! ```

use std::collections::BTreeMap;

pub type Labels = BTreeMap<String, String>;

/// Parsing, matching and dropping recurse only at parentheses, so this limit bounds the stack.
const MAX_DEPTH: usize = 64;
const MAX_LABEL: usize = 512;
const BLANK: [char; 2] = [' ', '\t'];

#[derive(Debug, thiserror::Error)]
#[error("expected {expected} at byte {at}")]
pub struct BadSelector {
    expected: &'static str,
    pub at: usize,
}

type Result<T> = std::result::Result<T, BadSelector>;

#[derive(Debug)]
pub enum Selector {
    Any(Vec<Selector>),
    All(Vec<Selector>),
    Not(Box<Selector>),
    /// The label is there, and its value passes the test.
    Label(String, Test),
}

#[derive(Debug)]
pub enum Test {
    Present,
    In(Vec<String>),
    Contains(String),
    StartsWith(String),
    EndsWith(String),
}

impl Selector {
    pub const EVERYTHING: Selector = Selector::All(Vec::new());

    pub fn parse(text: &str) -> Result<Selector> {
        let mut parser = Parser {
            length: text.len(),
            rest: text,
        };
        if parser.is_done() {
            return Ok(Selector::EVERYTHING);
        }
        let selector = parser.any(0)?;
        if !parser.is_done() {
            return parser.fail("\"&&\", \"||\" or the end");
        }
        Ok(selector)
    }

    /// Whether it is empty or `all()`, so that no labels need fetching.
    pub fn is_everything(&self) -> bool {
        match self {
            Selector::All(terms) => terms.iter().all(Selector::is_everything),
            Selector::Any(terms) => terms.iter().any(Selector::is_everything),
            Selector::Not(_) | Selector::Label(..) => false,
        }
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        match self {
            Selector::Any(terms) => terms.iter().any(|term| term.matches(labels)),
            Selector::All(terms) => terms.iter().all(|term| term.matches(labels)),
            Selector::Not(term) => !term.matches(labels),
            Selector::Label(key, test) => labels.get(key).is_some_and(|value| match test {
                Test::Present => true,
                Test::In(values) => values.contains(value),
                Test::Contains(part) => value.contains(part),
                Test::StartsWith(part) => value.starts_with(part),
                Test::EndsWith(part) => value.ends_with(part),
            }),
        }
    }

    fn negated_if(self, negated: bool) -> Selector {
        if negated {
            Selector::Not(Box::new(self))
        } else {
            self
        }
    }
}

struct Parser<'a> {
    length: usize,
    rest: &'a str,
}

impl Parser<'_> {
    fn any(&mut self, depth: usize) -> Result<Selector> {
        let mut terms = vec![self.all(depth)?];
        while self.eat("||") {
            terms.push(self.all(depth)?);
        }
        Ok(Selector::Any(terms))
    }

    fn all(&mut self, depth: usize) -> Result<Selector> {
        let mut terms = vec![self.term(depth)?];
        while self.eat("&&") {
            terms.push(self.term(depth)?);
        }
        Ok(Selector::All(terms))
    }

    fn term(&mut self, depth: usize) -> Result<Selector> {
        let mut negated = false;
        while self.eat("!") {
            negated = !negated;
        }
        let enclosed = if self.eat("has(") {
            Selector::Label(self.label()?, Test::Present)
        } else if self.eat("all(") || self.eat("global(") {
            Selector::EVERYTHING
        } else if !self.eat("(") {
            return Ok(self.comparison()?.negated_if(negated));
        } else if depth < MAX_DEPTH {
            self.any(depth + 1)?
        } else {
            return self.fail("at most 64 levels of parentheses");
        };
        self.expect(")", "\")\"")?;
        Ok(enclosed.negated_if(negated))
    }

    fn comparison(&mut self) -> Result<Selector> {
        let key = self.label()?;
        let (test, negated) = if self.eat("==") {
            (Test::In(vec![self.string()?]), false)
        } else if self.eat("!=") {
            (Test::In(vec![self.string()?]), true)
        } else if self.eat_words(&["contains"]) {
            (Test::Contains(self.string()?), false)
        } else if self.eat_words(&["starts", "with"]) {
            (Test::StartsWith(self.string()?), false)
        } else if self.eat_words(&["ends", "with"]) {
            (Test::EndsWith(self.string()?), false)
        } else if self.eat_words(&["in"]) {
            (Test::In(self.set()?), false)
        } else if self.eat_words(&["not", "in"]) {
            (Test::In(self.set()?), true)
        } else {
            return self.fail("an operator");
        };
        Ok(Selector::Label(key, test).negated_if(negated))
    }

    fn set(&mut self) -> Result<Vec<String>> {
        self.expect("{", "\"{\"")?;
        let mut values = Vec::new();
        while !self.eat("}") {
            values.push(self.string()?);
            if !self.eat(",") {
                self.expect("}", "\",\" or \"}\"")?;
                break;
            }
        }
        Ok(values)
    }

    fn label(&mut self) -> Result<String> {
        self.skip_blanks();
        let rest = self.rest.trim_start_matches(is_in_label);
        let label = &self.rest[..self.rest.len() - rest.len()];
        if !(1..=MAX_LABEL).contains(&label.len()) {
            return self.fail("a label of 1 to 512 characters");
        }
        self.rest = rest;
        Ok(label.to_owned())
    }

    fn string(&mut self) -> Result<String> {
        self.skip_blanks();
        let quoted = |quote| self.rest.strip_prefix(quote)?.split_once(quote);
        let Some((value, rest)) = quoted('"').or_else(|| quoted('\'')) else {
            return self.fail("a quoted string");
        };
        self.rest = rest;
        Ok(value.to_owned())
    }

    /// Takes an operator made of words. Blanks between them are optional (`notin`), but the last
    /// may not be the start of a longer word (`index` is not `in`).
    fn eat_words(&mut self, words: &[&str]) -> bool {
        let before = self.rest;
        let found = words.iter().all(|word| self.eat(word)) && !self.rest.starts_with(is_in_label);
        if !found {
            self.rest = before;
        }
        found
    }

    fn eat(&mut self, token: &str) -> bool {
        self.skip_blanks();
        let Some(rest) = self.rest.strip_prefix(token) else {
            return false;
        };
        self.rest = rest;
        true
    }

    fn expect(&mut self, token: &str, expected: &'static str) -> Result<()> {
        if self.eat(token) {
            Ok(())
        } else {
            self.fail(expected)
        }
    }

    fn is_done(&mut self) -> bool {
        self.skip_blanks();
        self.rest.is_empty()
    }

    fn skip_blanks(&mut self) {
        self.rest = self.rest.trim_start_matches(BLANK);
    }

    fn fail<T>(&self, expected: &'static str) -> Result<T> {
        Err(BadSelector {
            expected,
            at: self.length - self.rest.len(),
        })
    }
}

fn is_in_label(character: char) -> bool {
    character.is_ascii_alphanumeric() || "_./-".contains(character)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn deep_or_long_selectors_cannot_exhaust_the_stack() {
        let nested = |depth| format!("{}has(a){}", "!(".repeat(depth), ")".repeat(depth));
        let labels = Labels::from([("a".into(), String::new())]);
        assert!(
            Selector::parse(&nested(MAX_DEPTH))
                .unwrap()
                .matches(&labels)
        );
        assert!(Selector::parse(&nested(MAX_DEPTH + 1)).is_err());
        assert!(Selector::parse(&nested(200_000)).is_err());
        for prefix in ["!!", "has(a) && ", "has(b) || "] {
            let long = prefix.repeat(100_000) + "has(a)";
            assert!(Selector::parse(&long).unwrap().matches(&labels));
        }
    }

    #[test]
    fn only_a_selector_that_needs_no_labels_is_everything() {
        for (text, expected) in [
            ("", true),
            ("(all()) && global()", true),
            ("!all()", false),
            ("all() && has(a)", false),
        ] {
            assert_eq!(
                Selector::parse(text).unwrap().is_everything(),
                expected,
                "{text}"
            );
        }
    }
}
