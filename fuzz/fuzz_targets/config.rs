//! Fuzzes the configuration.

#![cfg_attr(fuzzing, no_main)]

#[cfg(fuzzing)]
libfuzzer_sys::fuzz_target!(|input| {
    block_ipam::fuzz::config::check(input);
});

#[cfg(not(fuzzing))]
fn main() {
    eprintln!("run scripts/fuzz");
}
