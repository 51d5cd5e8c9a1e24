//! Makes the property tests' inputs, from the fuzzer's seeds and dictionary.

use std::cell::Cell;
use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{RngSeed, TestError, TestRunner};

use super::Outcome;

const CASES: u32 = 2000;

/// Checks the seeds as they are, then the same few thousand mutations of them on every run.
pub fn check_mutations(seeds: Vec<Vec<u8>>, check: impl Fn(&[u8]) -> Outcome) {
    for seed in &seeds {
        let outcome = check(seed);
        assert_eq!(outcome, Outcome::Accepted, "{}", seed.escape_ascii());
    }
    let inputs = (select(seeds), vec(edit(), 1..4)).prop_map(|(mut input, edits)| {
        edits.iter().for_each(|edit| edit.apply(&mut input));
        input
    });
    let mut runner = TestRunner::new(ProptestConfig {
        cases: CASES,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 1000,
        ..ProptestConfig::default()
    });
    let accepted = Cell::new(0);
    let result = runner.run(&inputs, |input| {
        if check(&input) == Outcome::Accepted {
            accepted.set(accepted.get() + 1);
        }
        Ok(())
    });
    if let Err(TestError::Fail(why, input)) = &result {
        panic!("b\"{}\": {why}", input.escape_ascii());
    }
    result.unwrap();
    // Otherwise the mutations are too rough to get past the first check, or too mild to fail any.
    let accepted = accepted.get();
    assert!((20..CASES).contains(&accepted), "{accepted} were accepted");
}

/// The files in src/fuzz/seeds/`target`, in the order of their names.
pub fn seeds(target: &str) -> Vec<Vec<u8>> {
    let entries = fs::read_dir(fuzz_folder().join("seeds").join(target)).unwrap();
    let mut paths = Vec::from_iter(entries.map(|entry| entry.unwrap().path()));
    paths.sort();
    paths.iter().map(|path| fs::read(path).unwrap()).collect()
}

pub fn seed(path: &str) -> Vec<u8> {
    fs::read(fuzz_folder().join("seeds").join(path)).unwrap()
}

fn fuzz_folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src/fuzz")
}

fn dictionary() -> Vec<Vec<u8>> {
    let text = fs::read_to_string(fuzz_folder().join("dictionary.txt")).unwrap();
    let quoted = text.lines().filter(|line| line.starts_with('"'));
    quoted.map(|it| unescape(it.trim_matches('"'))).collect()
}

/// Turns each `\xNN` into its byte.
fn unescape(word: &str) -> Vec<u8> {
    let percent_encoded = word.replace('%', "%25").replace("\\x", "%");
    percent_encoding::percent_decode_str(&percent_encoded).collect()
}

#[derive(Clone, Debug)]
enum Edit {
    Overwrite(Index, u8),
    Insert(Index, Vec<u8>),
    ReplaceWord(Index, Vec<u8>),
    /// Repeats a number of bytes a number of times. Zero times deletes them.
    Repeat(Index, usize, usize),
    Truncate(Index),
}

fn edit() -> impl Strategy<Value = Edit> {
    let at = any::<Index>;
    let word = select(dictionary());
    let byte = prop_oneof![any::<u8>(), b'0'..=b'9'];
    let times = prop_oneof![Just(0), 2..40usize];
    prop_oneof![
        3 => (at(), byte).prop_map(|(at, byte)| Edit::Overwrite(at, byte)),
        1 => (at(), word.clone()).prop_map(|(at, word)| Edit::Insert(at, word)),
        5 => (at(), word).prop_map(|(at, word)| Edit::ReplaceWord(at, word)),
        2 => (at(), 1..16usize, times).prop_map(|(at, bytes, times)| Edit::Repeat(at, bytes, times)),
        1 => at().prop_map(Edit::Truncate),
    ]
}

impl Edit {
    fn apply(&self, input: &mut Vec<u8>) {
        let bytes_at = |at: &Index, count: usize| {
            let start = at.index(input.len() + 1);
            start..input.len().min(start + count)
        };
        let (range, replacement) = match self {
            Edit::Overwrite(at, byte) => (bytes_at(at, 1), vec![*byte]),
            Edit::Insert(at, word) => (bytes_at(at, 0), word.clone()),
            Edit::ReplaceWord(at, word) => (word_at(input, bytes_at(at, 0).start), word.clone()),
            Edit::Repeat(at, count, times) => {
                let range = bytes_at(at, *count);
                (range.clone(), input[range].repeat(*times))
            }
            Edit::Truncate(at) => (bytes_at(at, input.len()), Vec::new()),
        };
        input.splice(range, replacement);
    }
}

fn word_at(input: &[u8], at: usize) -> Range<usize> {
    let is_in_word = |byte: &&u8| !b"\",;= \n[]{}".contains(byte);
    let before = input[..at].iter().rev().take_while(is_in_word).count();
    let after = input[at..].iter().take_while(is_in_word).count();
    at - before..at + after
}
