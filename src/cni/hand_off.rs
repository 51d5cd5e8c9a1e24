//! Hands the calls that we do not serve to Calico's own IPAM plugin.
//!
//! That is the executable `calico`, which acts by the name that it is called by. Unlike
//! `calico-ipam` it is never replaced by us, and always of the installed version.

use std::convert::Infallible;
use std::env;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use nix::sys::memfd::{MFdFlags, memfd_create};

use super::failure::Failure;
use crate::config::{Config, ConfigError};

const PROGRAM: &str = "calico";
/// Set for the program, in case it is block-ipam again.
const HANDED_OFF: &str = "BLOCK_IPAM_HANDED_OFF";

/// Why the call is Calico's to serve, if it is.
pub fn reason(config: &Result<Config, ConfigError>) -> Option<String> {
    match config {
        Err(etcd @ ConfigError::CalicoEtcd(_)) => Some(etcd.to_string()),
        // The name is all that Calico goes by, before it asks the API.
        Ok(config) if config.stands_in_for_calico_ipam => {
            let pod = super::env::pod().name;
            pod.starts_with("virt-launcher-").then(|| {
                format!(
                    "pod {pod:?} runs a KubeVirt VM, whose address only Calico's own plugin keeps"
                )
            })
        }
        _ => None,
    }
}

/// Becomes Calico's plugin, with `input` on its standard input. Returns only if it cannot.
pub fn exec(reason: String, input: &[u8]) -> Failure {
    let folders = env::var_os("CNI_PATH").unwrap_or_default();
    let folders = env::split_paths(&folders).filter(|it| !it.as_os_str().is_empty());
    let problem = match folders.map(|it| it.join(PROGRAM)).find(|it| it.is_file()) {
        _ if env::var_os(HANDED_OFF).is_some() => {
            format!("the {PROGRAM:?} in CNI_PATH is block-ipam; put Calico's own back")
        }
        None => format!("CNI_PATH has no {PROGRAM:?}; install Calico's CNI plugin"),
        Some(path) => {
            let Err(error) = replace_process(&path, input);
            format!("{path:?} cannot be run: {error}")
        }
    };
    Failure::HandOff { reason, problem }
}

fn replace_process(program: &Path, input: &[u8]) -> io::Result<Infallible> {
    let mut stdin = File::from(memfd_create("configuration", MFdFlags::MFD_CLOEXEC)?);
    stdin.write_all(input)?;
    stdin.rewind()?;
    let mut command = Command::new(program);
    command
        .arg0("calico-ipam")
        .env(HANDED_OFF, "1")
        .stdin(stdin);
    Err(command.exec())
}
