//! The executable's entry point.

fn main() -> std::process::ExitCode {
    block_ipam::run().into()
}
