//! The executable's entry point.

// Rust's own start-up reads /proc/self/maps and sets up a stack for overflow messages, which is a
// measurable part of a call. With glibc the standard library works without it.
#![cfg_attr(all(target_env = "gnu", not(test)), no_main)]

// SAFETY: nothing else in the executable is named `main`, and this is the signature that C's
// start-up code calls. There is no safe way to define it.
#[cfg(all(target_env = "gnu", not(test)))]
#[allow(unsafe_code)]
#[unsafe(no_mangle)]
extern "C" fn main(_: std::ffi::c_int, _: *const *const std::ffi::c_char) -> std::ffi::c_int {
    let status = block_ipam::run();
    // SAFETY: it takes no pointer, and all output has been written. No safe call ends a process
    // without C's exit handlers, which have nothing to do here and take a twentieth of a call.
    unsafe { nix::libc::_exit(status.into()) }
}

#[cfg(not(all(target_env = "gnu", not(test))))]
fn main() -> std::process::ExitCode {
    block_ipam::run().into()
}
