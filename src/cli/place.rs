//! Where on a node the executable goes: the flags that `install`, `uninstall` and `agent` share.

use std::path::PathBuf;

use super::status::Result;
use crate::host;
use crate::install::{Plugin, StandIn};

#[derive(clap::Args)]
pub struct Place {
    /// The runtime's plugin folder
    #[arg(long, value_name = "FOLDER", default_value = "/opt/cni/bin")]
    pub plugin_dir: PathBuf,

    /// The plugin whose place block-ipam has in that folder
    #[arg(long, value_name = "PLUGIN")]
    in_place_of: Option<Plugin>,

    /// Work on the node's files, from a privileged pod that has hostPID
    #[arg(long)]
    on_host: bool,
}

impl Place {
    /// Paths are the node's from here on.
    pub fn enter(&self) -> Result<()> {
        if self.on_host {
            host::enter_host_mounts()
                .map_err(|it| format!("--on-host needs a privileged pod with hostPID: {it}"))?;
        }
        Ok(())
    }

    pub fn stand_in(&self) -> Option<StandIn> {
        let folder = self.plugin_dir.clone();
        self.in_place_of.map(|plugin| StandIn { plugin, folder })
    }
}
