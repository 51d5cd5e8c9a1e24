//! Networks that no file has, found by their state.

use std::path::Path;

use super::files::contents;
use super::loaded::Loaded;
use crate::cli::status::Result;
use crate::config::{Field, Json, Locator};
use crate::store::Store;

/// Says no more than where the state is.
const UNKNOWN: &[u8] = br#"{"capabilities": {"ipRanges": true}, "ipam": {"type": "block-ipam"}}"#;

/// The network as its last ADD had it.
pub fn load(data_dir: &Path, name: &str) -> Result<Loaded> {
    let file = Store::at(&Locator::found(data_dir, name, None)).saved_config_path();
    let saved = file.exists().then(|| contents(&file)).transpose()?;
    // The state may be from before its first ADD saved one, or a power cut may have emptied it.
    let saved = (saved.as_ref()).and_then(|saved| Json::parse(saved.text.as_bytes()).ok());
    let is_known = saved.is_some();
    let json = saved.map_or_else(|| Json::parse(UNKNOWN), Ok)?;
    let root = Field::root(&json)?;
    let locator = Locator::found(data_dir, name, Locator::read(&root).ok());
    let mut loaded = Loaded::read(&file, &root, locator)?;
    loaded.is_saved = true;
    loaded.config.distrust();
    loaded.config.is_known = is_known;
    Ok(loaded)
}
