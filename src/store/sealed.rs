//! Caches that are overwritten in place, since ext4 flushes a file that is truncated or replaced.
//! Eight bytes of checksum come first, so a torn write reads as no cache.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh64::xxh64;

use super::files::private_file;

/// `layout` is changed with `T`, so that one release passes over another's cache.
pub fn open<'a, T: Deserialize<'a>>(file: &'a [u8], layout: u64) -> Option<T> {
    let (checksum, bytes) = file.split_first_chunk()?;
    let (value, end_of_older) = postcard::take_from_bytes(bytes).ok()?;
    let bytes = &bytes[..bytes.len() - end_of_older.len()];
    Some(value).filter(|_| *checksum == xxh64(bytes, layout).to_le_bytes())
}

pub fn write(path: &Path, value: &impl Serialize, layout: u64) -> io::Result<()> {
    write_to(&private_file().open(path)?, value, layout)
}

pub fn write_to(file: &File, value: &impl Serialize, layout: u64) -> io::Result<()> {
    let bytes = postcard::to_allocvec(value).map_err(io::Error::other)?;
    let sealed = [&xxh64(&bytes, layout).to_le_bytes(), &*bytes].concat();
    file.write_all_at(&sealed, 0)
}
