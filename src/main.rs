use std::process::ExitCode;

fn main() -> ExitCode {
    block_ipam::run().into()
}
