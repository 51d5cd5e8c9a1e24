//! The copy of a network's configuration by which the commands find it.
//!
//! It takes no lock: it decides no lease, and whichever call writes last has a current one.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use tempfile::TempPath;

use super::error::Result;
use super::files::{is_still_at, private_file};
use super::folder::Store;
use crate::config::is_identifier;
use crate::host::{Doing, if_exists};

const FILE: &str = ".config.json";

impl Store {
    /// Writes only if it has changed, and only for a network that has state.
    pub fn save_config(&self, json: &[u8]) -> Result<()> {
        let path = self.saved_config_path();
        if fs::read(&path).is_ok_and(|saved| saved == json) {
            return Ok(());
        }
        let draft = path.with_added_extension("draft");
        let Some(mut file) = if_exists(private_file().open(&draft)).doing("write", &draft)? else {
            return Ok(());
        };
        // Of calls that come at once, one writes and the others leave it to that one.
        if file.try_lock().is_err() || !is_still_at(&file, &draft) {
            return Ok(());
        }
        let draft = TempPath::try_from_path(draft).doing("write", &path)?;
        (file.set_len(0).and_then(|()| file.write_all(json))).doing("write", &path)?;
        Ok(draft.persist(&path).doing("write", &path)?)
    }

    pub fn saved_config_path(&self) -> PathBuf {
        self.nodes.join(FILE)
    }

    /// The names of the networks that have state of ours in `data_dir`.
    pub fn networks_in(data_dir: &Path) -> Result<Vec<String>> {
        let mut names = Vec::new();
        let entries = if_exists(fs::read_dir(data_dir)).doing("list", data_dir)?;
        for entry in entries.into_iter().flatten() {
            let entry = entry.doing("list", data_dir)?;
            if entry.path().join("nodes").is_dir() {
                names.extend(
                    entry
                        .file_name()
                        .into_string()
                        .ok()
                        .filter(|it| is_identifier(it)),
                );
            }
        }
        names.sort();
        Ok(names)
    }
}
