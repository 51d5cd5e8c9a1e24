//! What must hold of each parser for any input. A `check` function panics if it does not.
//!
//! The tests here try a few thousand fixed inputs, and `scripts/fuzz` searches for others with the
//! targets in `fuzz/`. This module exists only in tests and under `--cfg fuzzing`.

pub mod block_file;
pub mod cni_args;
pub mod config;
#[cfg(test)]
mod index;
#[cfg(test)]
mod mutation;
pub mod roster;
mod sample;
pub mod selector;

use std::fmt::Display;

#[cfg(test)]
use mutation::{check_mutations, seeds};

/// What a parser made of an input.
#[derive(Debug, PartialEq)]
pub enum Outcome {
    Accepted,
    /// With an error, or as damaged.
    Refused,
}

fn refused(error: impl Display) -> Outcome {
    check_message(error);
    Outcome::Refused
}

/// A message ends up in a pod's events, so it must say something and be of bounded size.
fn check_message(message: impl Display) {
    let message = message.to_string();
    assert!((1..100_000).contains(&message.len()), "{message}");
}

#[test]
fn any_configuration_is_refused_or_gives_disjoint_pools_with_valid_blocks() {
    check_mutations(seeds("config"), config::check);
}

#[test]
fn any_cni_args_are_refused_or_leave_the_lease_readable() {
    check_mutations(seeds("cni_args"), cni_args::check);
}

#[test]
fn no_damage_to_a_block_file_reads_as_a_free_address() {
    let scratch = tempfile::tempdir().unwrap();
    let file = mutation::seed("block_file/sealed");
    check_mutations(vec![file], |input| {
        block_file::check_damaged(scratch.path(), input)
    });
}

#[test]
fn any_block_file_with_valid_checksums_is_read_without_a_panic() {
    let scratch = tempfile::tempdir().unwrap();
    check_mutations(seeds("block_file"), |input| {
        block_file::check_sealed(scratch.path(), input)
    });
}

#[test]
fn any_index_with_a_valid_checksum_is_read_without_a_panic() {
    let scratch = tempfile::tempdir().unwrap();
    let lines = String::from_utf8(mutation::seed("block_file/lines")).unwrap();
    // The index says the most about a block that is full.
    let full = block_file::seal(lines.replace("vacant", "leased").as_bytes());
    let index = index::IndexFile::new(scratch.path(), &full);
    check_mutations(vec![index.body()], |input| index.check(input));
}

#[test]
fn any_roster_is_refused_or_reads_back_as_written() {
    check_mutations(seeds("roster"), roster::check);
}

#[test]
fn any_selector_is_refused_or_combines_by_the_laws_of_logic() {
    check_mutations(seeds("selector"), selector::check);
}
