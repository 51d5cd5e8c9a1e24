//! Fuzzes block files: each input is read as it is, and again with valid checksums.

#![cfg_attr(fuzzing, no_main)]

#[cfg(fuzzing)]
libfuzzer_sys::fuzz_target!(|input| {
    use block_ipam::fuzz::block_file::{check_damaged, check_sealed};

    let scratch = tempfile::tempdir().unwrap();
    check_damaged(scratch.path(), input);
    check_sealed(scratch.path(), input);
});

#[cfg(not(fuzzing))]
fn main() {
    eprintln!("run scripts/fuzz");
}
