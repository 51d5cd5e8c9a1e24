//! The CPU time of child processes.

// The standard library has no `getrusage`, `/proc` counts in steps of 10 ms, and `scripts/bench`
// builds this without any crate.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_long};
use std::io;

const RUSAGE_CHILDREN: c_int = -1;

#[repr(C)]
#[derive(Default)]
struct Timeval {
    seconds: c_long,
    micros: c_long,
}

#[repr(C)]
#[derive(Default)]
struct Rusage {
    user: Timeval,
    system: Timeval,
    counters: [c_long; 14],
}

unsafe extern "C" {
    fn getrusage(who: c_int, usage: &mut Rusage) -> c_int;
}

/// User and system time, in milliseconds, of all the children that have been waited for.
pub fn of_children() -> io::Result<f64> {
    let mut usage = Rusage::default();
    // SAFETY: `Rusage` has the layout of Linux's `struct rusage`, and nothing else is written.
    if unsafe { getrusage(RUSAGE_CHILDREN, &mut usage) } != 0 {
        return Err(io::Error::last_os_error());
    }
    let millis = |time: Timeval| time.seconds as f64 * 1e3 + time.micros as f64 / 1e3;
    Ok(millis(usage.user) + millis(usage.system))
}
