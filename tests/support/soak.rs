//! Keeps the evidence of a randomised test that fails, since it may not fail again.

use std::panic::{self, AssertUnwindSafe};
use std::path::Path;
use std::{env, fs};

/// Runs `test` with `SOAK_SEED`, or else `usual_seed`. A failure leaves the seed and the message in
/// a file under `target`.
pub fn with_seed(name: &str, usual_seed: u64, test: impl FnOnce(u64)) {
    let seed = env::var("SOAK_SEED").map_or(usual_seed, |text| text.parse().expect("SOAK_SEED"));
    let Err(failure) = panic::catch_unwind(AssertUnwindSafe(|| test(seed))) else {
        return;
    };
    let formatted = failure.downcast_ref::<String>().map(String::as_str);
    let message = formatted.or(failure.downcast_ref::<&str>().copied());
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{name}-{seed}.failed"));
    let report = format!("SOAK_SEED={seed}\n{}\n", message.unwrap_or("no message"));
    fs::write(&path, report).unwrap();
    panic!(
        "{name} failed; its seed and its message are in {}",
        path.display()
    );
}
